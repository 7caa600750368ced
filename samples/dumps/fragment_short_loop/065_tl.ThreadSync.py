# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(X: T.handle("float32", "global"), Y: T.handle("float32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_80", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [0]})
        X_1 = T.decl_buffer((128,), data=X)
        Y_1 = T.decl_buffer((128,), data=Y)
        bx = T.launch_thread("blockIdx.x", 1)
        f = T.alloc_buffer((1,), scope="local")
        tx = T.launch_thread("threadIdx.x", 64)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        f_1 = T.decl_buffer((1,), data=f.data, scope="local")
        if tx < 40:
            f_1[0] = T.float32(0.0)
        if tx < 40:
            f_1[0] = T.float32(3.0)
        if tx < 40:
            Y_1[tx] = f_1[0] + X_1[tx]

    @T.prim_func
    def main(X_handle: T.handle, Y_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1], "tma_descriptor_args": {}})
        X = T.match_buffer(X_handle, (128,), strides=(1,))
        Y = T.match_buffer(Y_handle, (128,), strides=(1,))
        Module.main_kernel(X.data, Y.data)