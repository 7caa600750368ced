# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl.has_tma": T.bool(False)})
        X = T.match_buffer(X_handle, (8, 64), "int32", strides=(64, 1))
        Y = T.match_buffer(Y_handle, (8,), "int32", strides=(1,))
        with T.sblock("root"):
            T.reads()
            T.writes()
            s = T.Buffer((2, 1, 256), "int32", scope="shared.dyn")
            T.sblock_attr({"layout_map": {s: metadata["tl.Layout"][0]}})
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 32)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"layout_map": {s: metadata["tl.Layout"][0]}, "tl.launch_threads": [32, 1, 1]})
                s = T.sblock_alloc_buffer((2, 1, 256), "int32", data=s.data, scope="shared.dyn")
                for i in T.unroll(4):
                    for vec in T.vectorized(4):
                        s[tx % 16 // 8, 0, (i * 4 + vec) // 4 * 64 + tx // 16 * 32 + ((i * 4 + vec) // 8 + tx % 8 // 4) % 2 * 16 + ((i * 4 + vec) % 8 // 4 + tx % 4 // 2) % 2 * 8 + (tx // 16 + tx % 2) % 2 * 4 + (i * 4 + vec) % 4] = X[(i * 4 + vec) // 4 * 2 + tx // 16, tx % 16 * 4 + (i * 4 + vec) % 4] * (((i * 4 + vec) // 4 * 128 + tx * 4 + (i * 4 + vec) % 4) % 512 // 64 % 2)
                if tx < 8:
                    for i in T.unroll(1):
                        if tx < 8:
                            Y[tx] = T.if_then_else(T.any_of(T.access_ptr(s[0, 0, tx * 32 + tx % 8 * 4], 64, 1), 64), 1, 0)

# Metadata omitted. Use show_meta=True in script() method to show it.