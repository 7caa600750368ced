# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(X: T.handle("float32", "global"), Y: T.handle("float32", "global"), Z: T.handle("float32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_80", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0]})
        Z_1 = T.decl_buffer((256,), data=Z)
        Y_1 = T.decl_buffer((256,), data=Y)
        X_1 = T.decl_buffer((256,), data=X)
        bx = T.launch_thread("blockIdx.x", 1)
        buf_dyn_shmem = T.alloc_buffer((256,), "uint8", scope="shared.dyn")
        running: T.handle("float32", "shared.dyn") = T.handle_add_byte_offset(buf_dyn_shmem.data, 0)
        scratch: T.handle("float32", "shared.dyn") = T.handle_add_byte_offset(buf_dyn_shmem.data, 0)
        t = T.launch_thread("threadIdx.x", 64)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        for k in range(4):
            running_1 = T.decl_buffer((64,), data=running, scope="shared.dyn")
            scratch_1 = T.decl_buffer((64,), data=scratch, scope="shared.dyn")
            T.tvm_storage_sync("shared.dyn")
            if k == 0:
                running_1[t] = T.float32(0.0)
            running_1[t] = running_1[t] + X_1[k * 64 + t]
            Y_1[k * 64 + t] = running_1[t]
            scratch_1[t] = X_1[k * 64 + t] * T.float32(2.0)
            T.tvm_storage_sync("shared.dyn")
            Z_1[k * 64 + t] = scratch_1[63 - t]

    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle, Z_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1, 2], "tma_descriptor_args": {}})
        X = T.match_buffer(X_handle, (4, 64), strides=(64, 1))
        Y = T.match_buffer(Y_handle, (4, 64), strides=(64, 1))
        Z = T.match_buffer(Z_handle, (4, 64), strides=(64, 1))
        Module.main_kernel(X.data, Y.data, Z.data)