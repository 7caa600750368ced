# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        X = T.match_buffer(X_handle, (48, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (64, 48), strides=(48, 1))
        # with T.sblock("root"):
        for bx in T.thread_binding(2, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"tl.launch_threads": [32, 1, 1]})
                s = T.sblock_alloc_buffer((24, 32), scope="shared.dyn")
                t = T.sblock_alloc_buffer((32, 24), scope="local.fragment")
                for k in T.serial(2, annotations={"num_stages": 2}):
                    T.copy(T.region(X[bx * 24, k * 32], 1, 24, 32), T.region(s[0, 0], 2, 24, 32))
                    for j in T.parallel(32):
                        for i in T.parallel(24):
                            t[j, i] = s[i, j]
                    T.copy(T.region(t[0, 0], 1, 32, 24), T.region(Y[k * 32, bx * 24], 2, 32, 24))