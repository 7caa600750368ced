# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(First: T.handle("float32", "global"), X: T.handle("float32", "global"), Y: T.handle("float32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_90", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0, 1]})
        Y_1 = T.decl_buffer((512,), data=Y)
        First_1 = T.decl_buffer((128,), data=First)
        bx = T.launch_thread("blockIdx.x", 1)
        mbarrier = T.alloc_buffer((4,), "uint64", scope="shared.barrier")
        s = T.alloc_buffer((128,), scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 256)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        mbarrier_1 = T.decl_buffer((4,), "uint64", data=mbarrier.data, scope="shared.barrier")
        s_1 = T.decl_buffer((128,), data=s.data, scope="shared.dyn")
        if T.tl_shuffle_elect(0):
            T.ptx_init_barrier_thread_count(mbarrier_1[0], 1)
            T.ptx_init_barrier_thread_count(mbarrier_1[1], 1)
            T.ptx_init_barrier_thread_count(mbarrier_1[2], 128)
            T.ptx_init_barrier_thread_count(mbarrier_1[3], 128)
        T.ptx_fence_barrier_init()
        T.tvm_storage_sync("shared")
        if tx < 128:
            s_1[tx] = First_1[tx]
        T.attr([128, 128], "kWarpSpecializationScope", 0)
        T.tvm_storage_sync("shared.dyn")
        if tx < 128:
            if tx < 32:
                T.fence_proxy_async()
                for k in range(4):
                    T.mbarrier_wait_parity(mbarrier_1[k % 2 + 2], T.bitwise_xor(k // 2, 1))
                    if T.tl_shuffle_elect(32):
                        T.ptx_arrive_barrier_expect_tx(mbarrier_1[k % 2], 512)
                        T.tma_load(T.tvm_access_ptr(T.type_annotation("float32"), s.data, 0, 128, 2), T.tvm_access_ptr(T.type_annotation("float32"), X, k * 128, 128, 1), mbarrier_1[k % 2], 512, 0)
        else:
            for k in range(4):
                T.mbarrier_wait_parity(mbarrier_1[k % 2], k // 2)
                Y_1[k * 128 + tx - 128] = s_1[tx - 128] + T.float32(1.0)
                T.ptx_arrive_barrier(mbarrier_1[k % 2 + 2])

    @T.prim_func
    def main(First_handle: T.handle, X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_90", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(True), "tl.readonly_param_indices": [0, 1, 2], "tl_tiled_ws_applied": 1, "tma_descriptor_args": {}})
        First = T.match_buffer(First_handle, (128,), strides=(1,))
        X = T.match_buffer(X_handle, (4, 128), strides=(128, 1))
        Y = T.match_buffer(Y_handle, (4, 128), strides=(128, 1))
        Module.main_kernel(First.data, X.data, Y.data)