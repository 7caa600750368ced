# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(Pick_handle: T.handle, X_handle: T.handle, Y_handle: T.handle):
        Pick = T.match_buffer(Pick_handle, (4, 32), "int32", strides=(32, 1))
        X = T.match_buffer(X_handle, (64,), strides=(1,))
        Y = T.match_buffer(Y_handle, (4, 32), strides=(32, 1))
        # with T.sblock("root"):
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"tl.launch_threads": [32, 1, 1]})
                pick = T.sblock_alloc_buffer((32,), "int32", scope="shared.dyn")
                s = T.sblock_alloc_buffer((32,), scope="shared.dyn")
                for k in T.serial(4, annotations={"num_stages": 2}):
                    T.copy(T.region(Pick[k, 0], 1, 1, 32), T.region(pick[0], 2, 32))
                    for i in T.parallel(32):
                        s[i] = X[pick[i] % 64]
                    for i in T.parallel(32):
                        Y[k, i] = s[i]