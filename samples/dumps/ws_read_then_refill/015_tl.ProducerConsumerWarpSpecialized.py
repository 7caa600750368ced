# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(First_handle: T.handle, X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_90", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl_tiled_ws_applied": 1})
        First = T.match_buffer(First_handle, (128,), strides=(1,))
        X = T.match_buffer(X_handle, (4, 128), strides=(128, 1))
        Y = T.match_buffer(Y_handle, (4, 128), strides=(128, 1))
        # with T.sblock("root"):
        bx = T.launch_thread("blockIdx.x", 1)
        tx = T.launch_thread("threadIdx.x", 256)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        with T.sblock("tilelang_root"):
            T.reads()
            T.writes()
            mbarrier = T.handle("uint64", "shared.barrier")
            T.sblock_attr({"barrier_init": {mbarrier: [1, 1, 128, 128]}, "tl.launch_threads": [128, 1, 1]})
            s = T.sblock_alloc_buffer((128,), scope="shared.dyn")
            mbarrier_1 = T.sblock_alloc_buffer((4,), "uint64", data=mbarrier, scope="shared.barrier")
            for i in T.parallel(128):
                s[i] = First[i]
            T.attr([128, 128], "kWarpSpecializationScope", 0)
            if tx < 128:
                if tx < 32:
                    for k in range(4):
                        T.mbarrier_wait_parity(mbarrier_1[2 + k % 2], T.bitwise_xor(k // 2 % 2, 1))
                        T.tma_copy(T.region(X[k, 0], 1, 1, 128), T.region(s[0], 2, 128), barrier=mbarrier_1[k % 2], is_tma_copy=1, emit_arrive=1, tl.pipeline_mbar_phase_expr=k // 2 % 2)
            else:
                for k in range(4):
                    T.mbarrier_wait_parity(mbarrier_1[k % 2], k // 2 % 2)
                    for i in T.parallel(128):
                        Y[k, i] = s[i] + T.float32(1.0)
                    T.ptx_arrive_barrier(mbarrier_1[2 + k % 2])