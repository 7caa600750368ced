# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32})})
        X = T.match_buffer(X_handle, (128,), strides=(1,))
        Y = T.match_buffer(Y_handle, (128,), strides=(1,))
        with T.sblock("root"):
            T.reads()
            T.writes()
            f = T.Buffer((128,), scope="local.fragment")
            T.sblock_attr({"layout_map": {f: metadata["tl.Fragment"][0]}})
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 64)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"layout_map": {f: metadata["tl.Fragment"][0]}, "tl.launch_threads": [64, 1, 1]})
                f = T.sblock_alloc_buffer((128,), data=f.data, scope="local.fragment")
                T.fill(T.region(f[0], 2, 128), 0)
                for i in T.parallel(40, annotations={"parallel_loop_layout": metadata["tl.Fragment"][1], "parallel_loop_predicate": tx < 40}):
                    f[i] = T.float32(3.0)
                for i in T.parallel(128, annotations={"parallel_loop_layout": metadata["tl.Fragment"][0], "parallel_loop_predicate": tx < 40}):
                    Y[i] = f[i] + X[i]

# Metadata omitted. Use show_meta=True in script() method to show it.