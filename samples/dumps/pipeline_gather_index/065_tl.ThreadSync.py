# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(Pick: T.handle("int32", "global"), X: T.handle("float32", "global"), Y: T.handle("float32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_80", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0, 1]})
        Y_1 = T.decl_buffer((128,), data=Y)
        X_1 = T.decl_buffer((64,), data=X)
        bx = T.launch_thread("blockIdx.x", 1)
        buf_dyn_shmem = T.alloc_buffer((384,), "uint8", scope="shared.dyn")
        pick: T.handle("int32", "shared.dyn") = T.handle_add_byte_offset(buf_dyn_shmem.data, 0)
        s: T.handle("float32", "shared.dyn") = T.handle_add_byte_offset(buf_dyn_shmem.data, 128)
        tx = T.launch_thread("threadIdx.x", 32)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        pick_1 = T.decl_buffer((32,), "int32", data=pick, scope="shared.dyn")
        s_1 = T.decl_buffer((64,), data=s, scope="shared.dyn")
        T.ptx_cp_async(T.tvm_access_ptr(T.type_annotation("int32"), pick, tx, 1, 2), T.tvm_access_ptr(T.type_annotation("int32"), Pick, tx, 1, 1), 1)
        T.ptx_commit_group()
        T.ptx_wait_group(0)
        T.tvm_storage_sync("shared")
        s_1[tx] = X_1[pick_1[tx] % 64]
        for k in T.serial(3, annotations={"tl_pipelined_num_stages": 2}):
            T.tvm_storage_sync("shared.dyn")
            T.ptx_cp_async(T.tvm_access_ptr(T.type_annotation("int32"), pick, tx, 1, 2), T.tvm_access_ptr(T.type_annotation("int32"), Pick, k * 32 + tx + 32, 1, 1), 1)
            T.ptx_commit_group()
            T.ptx_wait_group(1)
            T.tvm_storage_sync("shared")
            s_1[(k + 1) % 2 * 32 + tx] = X_1[pick_1[tx] % 64]
            Y_1[k * 32 + tx] = s_1[k % 2 * 32 + tx]
        Y_1[tx + 96] = s_1[tx + 32]

    @T.prim_func
    def main(Pick_handle: T.handle, X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1, 2], "tma_descriptor_args": {}})
        Pick = T.match_buffer(Pick_handle, (4, 32), "int32", strides=(32, 1))
        X = T.match_buffer(X_handle, (64,), strides=(1,))
        Y = T.match_buffer(Y_handle, (4, 32), strides=(32, 1))
        Module.main_kernel(Pick.data, X.data, Y.data)