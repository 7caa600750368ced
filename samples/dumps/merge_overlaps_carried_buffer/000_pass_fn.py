# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle, Z_handle: T.handle):
        X = T.match_buffer(X_handle, (4, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (4, 64), strides=(64, 1))
        Z = T.match_buffer(Z_handle, (4, 64), strides=(64, 1))
        # with T.sblock("root"):
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            t: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            tz: T.int32 = T.launch_thread_idx(2)
            with T.sblock("tilelang_root"):
                T.reads()
                T.writes()
                T.sblock_attr({"tl.launch_threads": [64, 1, 1]})
                running = T.sblock_alloc_buffer((64,), scope="shared.dyn")
                scratch = T.sblock_alloc_buffer((64,), scope="shared.dyn")
                for k in range(4):
                    if k == 0:
                        running[t] = T.float32(0.0)
                    running[t] = running[t] + X[k, t]
                    Y[k, t] = running[t]
                    scratch[t] = X[k, t] * T.float32(2.0)
                    Z[k, t] = scratch[63 - t]