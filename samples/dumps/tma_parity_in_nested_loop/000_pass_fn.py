# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        X = T.match_buffer(X_handle, (2, 3, 128), strides=(384, 128, 1))
        Y = T.match_buffer(Y_handle, (2, 3, 128), strides=(384, 128, 1))
        # with T.sblock("root"):
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"tl.launch_threads": [128, 1, 1]})
                s = T.sblock_alloc_buffer((128,), scope="shared.dyn")
                for row, k in T.grid(2, 3):
                    T.copy(T.region(X[row, k, 0], 1, 1, 1, 128), T.region(s[0], 2, 128), prefer_instruction="tma")
                    for i in T.parallel(128):
                        Y[row, k, i] = s[127 - i]