# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(First_handle: T.handle, X_handle: T.handle, Y_handle: T.handle):
        First = T.match_buffer(First_handle, (128,), strides=(1,))
        X = T.match_buffer(X_handle, (4, 128), strides=(128, 1))
        Y = T.match_buffer(Y_handle, (4, 128), strides=(128, 1))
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
                for i in T.parallel(128):
                    s[i] = First[i]
                for k in T.serial(4, annotations={"num_stages": 2}):
                    for i in T.parallel(128):
                        Y[k, i] = s[i] + T.float32(1.0)
                    T.copy(T.region(X[k, 0], 1, 1, 128), T.region(s[0], 2, 128))