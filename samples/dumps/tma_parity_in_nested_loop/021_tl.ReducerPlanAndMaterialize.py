# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_90", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32})})
        X = T.match_buffer(X_handle, (2, 3, 128), strides=(384, 128, 1))
        Y = T.match_buffer(Y_handle, (2, 3, 128), strides=(384, 128, 1))
        with T.sblock("root"):
            T.reads()
            T.writes()
            s = T.Buffer((128,), scope="shared.dyn")
            T.sblock_attr({"layout_map": {s: metadata["tl.Layout"][0]}})
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 128)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"layout_map": {s: metadata["tl.Layout"][0]}, "tl.launch_threads": [128, 1, 1]})
                s = T.sblock_alloc_buffer((128,), data=s.data, scope="shared.dyn")
                for row, k in T.grid(2, 3):
                    T.copy(T.region(X[row, k, 0], 1, 1, 1, 128), T.region(s[0], 2, 128), prefer_instruction="tma")
                    for i in T.parallel(128, annotations={"parallel_loop_layout": metadata["tl.Fragment"][0], "parallel_loop_requires_padding_guard": T.bool(True)}):
                        Y[row, k, i] = s[127 - i]

# Metadata omitted. Use show_meta=True in script() method to show it.