# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(X: T.handle("float32", "global"), Y: T.handle("float32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_80", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0]})
        Y_1 = T.decl_buffer((64,), data=Y)
        X_1 = T.decl_buffer((128,), data=X)
        bx = T.launch_thread("blockIdx.x", 1)
        s = T.alloc_buffer((64,), scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 64)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        s_1 = T.decl_buffer((64,), data=s.data, scope="shared.dyn")
        for k in range(2):
            s_1[(k * 32 + tx) % 64] = X_1[k * 64 + tx]
        T.tvm_storage_sync("shared.dyn")
        Y_1[tx] = s_1[tx]

    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1], "tma_descriptor_args": {}})
        X = T.match_buffer(X_handle, (2, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (64,), strides=(1,))
        Module.main_kernel(X.data, Y.data)