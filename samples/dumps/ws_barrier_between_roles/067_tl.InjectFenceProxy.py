# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(X: T.handle("float32", "global"), Y: T.handle("float32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_90", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0]})
        X_1 = T.decl_buffer((128,), data=X)
        Y_1 = T.decl_buffer((128,), data=Y)
        bx = T.launch_thread("blockIdx.x", 1)
        full = T.alloc_buffer((1,), "uint64", scope="shared.barrier")
        s = T.alloc_buffer((128,), scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 256)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        full_1 = T.decl_buffer((1,), "uint64", data=full.data, scope="shared.barrier")
        s_1 = T.decl_buffer((128,), data=s.data, scope="shared.dyn")
        if T.tl_shuffle_elect(0):
            T.ptx_init_barrier_thread_count(full_1[0], 128)
        T.ptx_fence_barrier_init()
        T.tvm_storage_sync("shared")
        if tx < 128:
            T.attr(0, "warp_specialize", 1)
            T.mbarrier_wait_parity(full_1[0], 0)
            Y_1[tx] = s_1[127 - tx]
        if 128 <= tx:
            T.attr(0, "warp_specialize", 1)
            s_1[tx - 128] = X_1[tx - 128] * T.float32(2.0)
            T.ptx_arrive_barrier(full_1[0])

    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_90", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1], "tma_descriptor_args": {}})
        X = T.match_buffer(X_handle, (128,), strides=(1,))
        Y = T.match_buffer(Y_handle, (128,), strides=(1,))
        Module.main_kernel(X.data, Y.data)