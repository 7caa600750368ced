# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl.has_tma": T.bool(False)})
        X = T.match_buffer(X_handle, (6, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (6, 64), strides=(64, 1))
        with T.sblock("root"):
            T.reads()
            T.writes()
            T.sblock_attr({"layout_map": {}})
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 64)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"layout_map": {}, "tl.launch_threads": [64, 1, 1]})
                s = T.sblock_alloc_buffer((8, 64), scope="shared.dyn")
                for i in T.unroll(2):
                    with T.sblock("decoupled_cast"):
                        T.reads()
                        T.writes()
                        T.sblock_attr({"lexical_alloc_scope": 1})
                        s_local_cast = T.alloc_buffer((4,), scope="local")
                        for vec in T.vectorized(4):
                            s_local_cast[vec] = T.float32(0.0)
                        for vec in T.vectorized(4):
                            s[i * 4 + tx // 16, tx % 16 * 4 + vec] = s_local_cast[vec]
                for k in range(6):
                    for i in T.unroll(1):
                        s[k + 2, tx] = s[k, 63 - tx] + X[k, tx]
                for i in T.unroll(3):
                    for vec in T.vectorized(2):
                        Y[i * 2 + tx // 32, tx % 32 * 2 + vec] = s[i * 2 + tx // 32 + 2, tx % 32 * 2 + vec]