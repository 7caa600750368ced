# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32})})
        X = T.match_buffer(X_handle, (8, 64), "int32", strides=(64, 1))
        Y = T.match_buffer(Y_handle, (8,), "int32", strides=(1,))
        with T.sblock("root"):
            T.reads()
            T.writes()
            s = T.Buffer((8, 64), "int32", scope="shared.dyn")
            T.sblock_attr({"layout_map": {s: metadata["tl.Layout"][0]}})
            bx = T.launch_thread("blockIdx.x", 1)
            tx = T.launch_thread("threadIdx.x", 32)
            ty = T.launch_thread("threadIdx.y", 1)
            tz = T.launch_thread("threadIdx.z", 1)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"layout_map": {s: metadata["tl.Layout"][0]}, "tl.launch_threads": [32, 1, 1]})
                s = T.sblock_alloc_buffer((8, 64), "int32", data=s.data, scope="shared.dyn")
                for i_j_fused in T.parallel(512, annotations={"parallel_loop_layout": metadata["tl.Fragment"][0], "parallel_loop_requires_padding_guard": T.bool(True)}):
                    s[i_j_fused % 512 // 64, i_j_fused % 64] = X[i_j_fused % 512 // 64, i_j_fused % 64] * (i_j_fused % 512 // 64 % 2)
                for i in T.parallel(8, annotations={"parallel_loop_layout": metadata["tl.Fragment"][1], "parallel_loop_predicate": tx < 8, "parallel_loop_requires_padding_guard": T.bool(True)}):
                    Y[i] = T.if_then_else(T.any_of(T.access_ptr(s[i, 0], 64, 1), 64), 1, 0)

# Metadata omitted. Use show_meta=True in script() method to show it.