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
                full = T.handle("uint64", "shared.barrier")
                T.sblock_attr({"barrier_init": {full: [128]}, "tl.launch_threads": [256, 1, 1]})
                s = T.sblock_alloc_buffer((128,), scope="shared.dyn")
                full_1 = T.sblock_alloc_buffer((1,), "uint64", data=full, scope="shared.barrier")
                if tx >= 0 and tx < 128:
                    T.attr(0, "warp_specialize", 1)
                    T.mbarrier_wait_parity(full_1[0], 0)
                    for i in T.parallel(128):
                        Y[i] = s[127 - i]
                if tx >= 128 and tx < 256:
                    T.attr(0, "warp_specialize", 1)
                    for i in T.parallel(128):
                        s[i] = X[i] * T.float32(2.0)
                    T.ptx_arrive_barrier(full_1[0])