# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(X: T.handle("int32", "global"), Y: T.handle("int32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_80", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0]})
        Y_1 = T.decl_buffer((8,), "int32", data=Y)
        X_1 = T.decl_buffer((512,), "int32", data=X)
        bx = T.launch_thread("blockIdx.x", 1)
        s = T.alloc_buffer((512,), "int32", scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 32)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        s_1 = T.decl_buffer((512,), "int32", data=s.data, scope="shared.dyn")
        for i in T.unroll(4):
            s_1[tx % 16 // 8 * 256 + i * 64 + tx // 16 * 32 + (tx % 8 // 4 + i // 2) % 2 * 16 + (tx % 4 // 2 + i % 2) % 2 * 8 + (tx // 16 + tx % 2) % 2 * 4:tx % 16 // 8 * 256 + i * 64 + tx // 16 * 32 + (tx % 8 // 4 + i // 2) % 2 * 16 + (tx % 4 // 2 + i % 2) % 2 * 8 + (tx // 16 + tx % 2) % 2 * 4 + 4] = X_1[i * 128 + tx * 4:i * 128 + tx * 4 + 4] * T.Broadcast(tx // 16, 4)
        T.tvm_storage_sync("shared.dyn")
        if tx < 8:
            Y_1[tx] = T.if_then_else(T.any_of(T.tvm_access_ptr(T.type_annotation("int32"), s.data, tx * 36, 64, 1), 64), 1, 0)

    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1], "tma_descriptor_args": {}})
        X = T.match_buffer(X_handle, (8, 64), "int32", strides=(64, 1))
        Y = T.match_buffer(Y_handle, (8,), "int32", strides=(1,))
        Module.main_kernel(X.data, Y.data)