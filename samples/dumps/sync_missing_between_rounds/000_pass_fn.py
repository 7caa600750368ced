# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        X = T.match_buffer(X_handle, (2, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (64,), strides=(1,))
        # with T.sblock("root"):
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"tl.launch_threads": [64, 1, 1]})
                s = T.sblock_alloc_buffer((64,), scope="shared.dyn")
                for k in range(2):
                    for i in T.parallel(64):
                        s[(i + k * 32) % 64] = X[k, i]
                T.copy(T.region(s[0], 1, 64), T.region(Y[0], 2, 64))