# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(X: T.handle("float32", "global"), Y: T.handle("float32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_90", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0]})
        Y_1 = T.decl_buffer((768,), data=Y)
        bx = T.launch_thread("blockIdx.x", 1)
        X_to_s_mbarrier = T.alloc_buffer((1,), "uint64", scope="shared.barrier")
        s = T.alloc_buffer((128,), scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 128)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        X_to_s_mbarrier_1 = T.decl_buffer((1,), "uint64", data=X_to_s_mbarrier.data, scope="shared.barrier")
        if T.tl_shuffle_elect(0):
            T.ptx_init_barrier_thread_count(X_to_s_mbarrier_1[0], 1)
        T.ptx_fence_barrier_init()
        T.tvm_storage_sync("shared")
        for row, k in T.grid(2, 3):
            s_1 = T.decl_buffer((128,), data=s.data, scope="shared.dyn")
            T.tvm_storage_sync("shared.dyn")
            if T.tl_shuffle_elect(128):
                T.ptx_arrive_barrier_expect_tx(X_to_s_mbarrier_1[0], 512)
                T.tma_load(T.tvm_access_ptr(T.type_annotation("float32"), s.data, 0, 128, 2), T.tvm_access_ptr(T.type_annotation("float32"), X, row * 384 + k * 128, 128, 1), X_to_s_mbarrier_1[0], 512, 0)
            T.mbarrier_wait_parity(X_to_s_mbarrier_1[0], k % 2)
            T.tvm_storage_sync("shared.dyn")
            Y_1[row * 384 + k * 128 + tx] = s_1[127 - tx]

    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_90", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(True), "tl.readonly_param_indices": [0, 1], "tma_descriptor_args": {}})
        X = T.match_buffer(X_handle, (2, 3, 128), strides=(384, 128, 1))
        Y = T.match_buffer(Y_handle, (2, 3, 128), strides=(384, 128, 1))
        Module.main_kernel(X.data, Y.data)