# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        X = T.match_buffer(X_handle, (8, 64), "int32", strides=(64, 1))
        Y = T.match_buffer(Y_handle, (8,), "int32", strides=(1,))
        # with T.sblock("root"):
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                s = T.handle("int32", "shared.dyn")
                T.sblock_attr({"layout_map": {s: metadata["tl.Layout"][0]}, "tl.launch_threads": [32, 1, 1]})
                s_1 = T.sblock_alloc_buffer((8, 64), "int32", data=s, scope="shared.dyn")
                for i in T.parallel(8):
                    for j in T.parallel(64):
                        s_1[i, j] = X[i, j] * (i % 2)
                for i in T.parallel(8):
                    Y[i] = T.if_then_else(T.any_of(T.access_ptr(s_1[i, 0], 64, 1), 64), 1, 0)

# Metadata omitted. Use show_meta=True in script() method to show it.