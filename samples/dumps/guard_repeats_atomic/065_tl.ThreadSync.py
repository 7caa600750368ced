# from tvm.script import ir as I
# from tvm.script import tirx as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def main_kernel(Next: T.handle("int32", "global"), Slots: T.handle("int32", "global"), X: T.handle("int32", "global")):
        T.func_attr({"target": T.target({"arch": "sm_80", "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_global_func": True, "tirx.noalias": True, "tl.non_restrict_params": [], "tl.readonly_param_indices": [2]})
        X_1 = T.decl_buffer((32,), "int32", data=X)
        Slots_1 = T.decl_buffer((128,), "int32", data=Slots)
        Next_1 = T.decl_buffer((32,), "int32", data=Next)
        bx = T.launch_thread("blockIdx.x", 1)
        t = T.launch_thread("threadIdx.x", 32)
        ty = T.launch_thread("threadIdx.y", 1)
        tz = T.launch_thread("threadIdx.z", 1)
        Next_1[t] = 0
        if 0 <= T.atomic_add_ret_elem_op(T.tvm_access_ptr(T.type_annotation("int32"), Next, t, 1, 3), 1):
            if T.atomic_add_ret_elem_op(T.tvm_access_ptr(T.type_annotation("int32"), Next, t, 1, 3), 1) < 4:
                Slots_1[T.Cast("int64", t) * T.int64(4) + T.Cast("int64", T.atomic_add_ret_elem_op(T.tvm_access_ptr(T.type_annotation("int32"), Next, T.Cast("int64", t), T.int64(1), T.int64(3)), T.int64(1)))] = X_1[t]

    @T.prim_func
    def main(X_handle: T.handle, Next_handle: T.handle, Slots_handle: T.handle):
        T.func_attr({"target": T.target({"arch": "sm_80", "host": {"keys": ["cpu"], "kind": "c", "tag": ""}, "keys": ["cuda", "gpu"], "kind": "cuda", "max_num_threads": 1024, "tag": "", "thread_warp_size": 32}), "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1, 2], "tma_descriptor_args": {}})
        X = T.match_buffer(X_handle, (32,), "int32", strides=(1,))
        Next = T.match_buffer(Next_handle, (32,), "int32", strides=(1,))
        Slots = T.match_buffer(Slots_handle, (32, 4), "int32", strides=(4, 1))
        Module.main_kernel(Next.data, Slots.data, X.data)