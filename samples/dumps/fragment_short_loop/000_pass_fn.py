# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        X = T.match_buffer(X_handle, (128,), strides=(1,))
        Y = T.match_buffer(Y_handle, (128,), strides=(1,))
        # with T.sblock("root"):
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"tl.launch_threads": [64, 1, 1]})
                f = T.sblock_alloc_buffer((128,), scope="local.fragment")
                T.fill(T.region(f[0], 2, 128), 0)
                for i in T.parallel(40):
                    f[i] = T.float32(3.0)
                for i in T.parallel(128):
                    Y[i] = f[i] + X[i]