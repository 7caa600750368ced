# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl.has_tma": T.bool(False)})
        X = T.match_buffer(X_handle, (128,), strides=(1,))
        Y = T.match_buffer(Y_handle, (128,), strides=(1,))
        with T.sblock("root"):
            T.reads()
            T.writes()
            f = T.Buffer((1,), scope="local")
            T.sblock_attr({"layout_map": {f: metadata["tl.Fragment"][0]}})
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 64)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"layout_map": {f: metadata["tl.Fragment"][0]}, "tl.launch_threads": [64, 1, 1]})
                f = T.sblock_alloc_buffer((1,), data=f.data, scope="local")
                if tx < 40 and (tx < 64 and tx >= 0):
                    for i in T.unroll(1):
                        f[0] = T.Cast("float32", 0)
                if tx < 40:
                    for i in T.unroll(1):
                        if tx < 40:
                            f[0] = T.float32(3.0)
                if tx < 40:
                    for i in T.unroll(1):
                        Y[tx] = f[0] + X[tx]

# Metadata omitted. Use show_meta=True in script() method to show it.