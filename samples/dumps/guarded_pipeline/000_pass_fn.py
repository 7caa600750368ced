# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        X = T.match_buffer(X_handle, (16, 111), strides=(111, 1))
        Y = T.match_buffer(Y_handle, (16, 32), strides=(32, 1))
        # with T.sblock("root"):
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"tl.launch_threads": [128, 1, 1]})
                s = T.sblock_alloc_buffer((16, 32), scope="shared.dyn")
                total = T.sblock_alloc_buffer((16, 32), scope="local.fragment")
                T.fill(T.region(total[0, 0], 2, 16, 32), 0)
                for k in T.serial(4, annotations={"num_stages": 2}):
                    if k % 2 == 0:
                        T.copy(T.region(X[0, k * 32], 1, 16, 32), T.region(s[0, 0], 2, 16, 32))
                        for i in T.parallel(16):
                            for j in T.parallel(32):
                                total[i, j] = total[i, j] + s[(i + 1) % 16, j] * T.Cast("float32", k + 1)
                T.copy(T.region(total[0, 0], 1, 16, 32), T.region(Y[0, 0], 2, 16, 32))