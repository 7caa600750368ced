# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func
    def main_kernel(X: T.handle("float32", "global"), Y: T.handle("float32", "global")):
        T.func_attr({"calling_conv": 2, "dyn_shared_memory_buf": 2048, "target": T.target({"arch": "sm_80", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "thread_extent": {"blockIdx.x": 1, "threadIdx.x": 64, "threadIdx.y": 1, "threadIdx.z": 1}, "tirx.is_global_func": T.bool(True), "tirx.kernel_launch_params": ["blockIdx.x", "threadIdx.x", "threadIdx.y", "threadIdx.z", "tirx.use_dyn_shared_memory"], "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0]})
        Y_1 = T.decl_buffer((384,), data=Y)
        X_1 = T.decl_buffer((384,), data=X)
        bx = T.launch_thread("blockIdx.x", 1)
        s = T.alloc_buffer((512,), scope="shared.dyn")
        tx = T.launch_thread("threadIdx.x", 64)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        s_1 = T.decl_buffer((512,), data=s.data, scope="shared.dyn")
        for i in T.unroll(2):
            T.attr(0, "lexical_alloc_scope", 1)
            s_local_cast = T.alloc_buffer((4,), scope="local")
            s_local_cast[0:4] = T.Broadcast(T.float32(0.0), 4)
            s_1[i * 256 + tx * 4:i * 256 + tx * 4 + 4] = s_local_cast[0:4]
        T.tvm_storage_sync("shared.dyn")
        for k in range(6):
            s_1[k * 64 + tx + 128] = s_1[k * 64 + 63 - tx] + X_1[k * 64 + tx]
        T.tvm_storage_sync("shared.dyn")
        for i in T.unroll(3):
            Y_1[i * 128 + tx * 2:i * 128 + tx * 2 + 2] = s_1[i * 128 + tx * 2 + 128:i * 128 + tx * 2 + 128 + 2]