# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_90", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tl.has_tma": T.bool(True), "tl.smem_alignment_map": {"s": 128}, "tl_tiled_ws_applied": 1})
        X = T.match_buffer(X_handle, (48, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (64, 48), strides=(48, 1))
        bx = T.launch_thread("blockIdx.x", 2)
        tx = T.launch_thread("threadIdx.x", 160)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        mbarrier = T.alloc_buffer((4,), "uint64", scope="shared.barrier")
        mbarrier_1 = T.decl_buffer((4,), "uint64", data=mbarrier.data, scope="shared.barrier")
        s = T.alloc_buffer((2, 24, 32), scope="shared.dyn")
        s_1 = T.decl_buffer((2, 24, 32), data=s.data, scope="shared.dyn")
        if T.tl_shuffle_elect(0):
            T.ptx_init_barrier_thread_count(mbarrier_1[0], 1)
            T.ptx_init_barrier_thread_count(mbarrier_1[1], 1)
            T.ptx_init_barrier_thread_count(mbarrier_1[2], 32)
            T.ptx_init_barrier_thread_count(mbarrier_1[3], 32)
        T.ptx_fence_barrier_init()
        T.tvm_storage_sync("shared")
        T.attr([128, 32], "kWarpSpecializationScope", 0)
        if tx < 128:
            if tx < 32:
                for k in range(2):
                    T.mbarrier_wait_parity(mbarrier_1[k + 2], 1)
                    if T.tl_shuffle_elect(32):
                        T.ptx_arrive_barrier_expect_tx(mbarrier_1[k], 3072)
                        T.tma_load(T.create_tma_descriptor(7, 2, X.data, 64, 48, 4, 256, 32, 24, 1, 1, 0, 0, 2, 0), mbarrier_1[k], T.tvm_access_ptr(T.type_annotation("float32"), s.data, k * 768, 768, 2), k * 32, bx * 24, 0)
        else:
            for k in range(2):
                t = T.alloc_buffer((24,), scope="local")
                t_1 = T.decl_buffer((24,), data=t.data, scope="local")
                T.mbarrier_wait_parity(mbarrier_1[k], 0)
                for i in T.unroll(24):
                    t_1[((i * 32 + tx - 128) // 24 * 24 + (i * 32 + tx + 16) % 24) // 32] = s_1[k, (i * 32 + tx + 16) % 24, (i * 32 + tx - 128) // 24]
                T.ptx_arrive_barrier(mbarrier_1[k + 2])
                for i in T.unroll(24):
                    Y[k * 32 + (i * 32 + tx - 128) // 24, bx * 24 + (i * 32 + tx + 16) % 24] = t_1[((i * 32 + tx - 128) // 24 * 24 + (i * 32 + tx + 16) % 24) // 32]