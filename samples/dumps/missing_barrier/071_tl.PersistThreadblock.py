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

    @T.prim_func
    def main(self_handle: T.handle, args: T.handle, num_args: T.int32, result: T.handle("void", "global")) -> T.int32:
        T.func_attr({"calling_conv": 1, "global_symbol": "__tvm_ffi_main", "target": T.target({"keys": ["cpu"], "kind": "c", "tag": ""}), "thread_extent": {}, "tirx.is_entry_func": True, "tl.has_tma": T.bool(False), "tl.readonly_param_indices": [0, 1], "tma_descriptor_args": {}})
        assert num_args == 2, ("RuntimeError", ["main: num_args should be 2"])
        assert not T.isnullptr(args), ("RuntimeError", ["main: args pointer is NULL"])
        X_handle_type_index: T.int32 = T.tvm_struct_get(args, 0, 13, "int32")
        assert X_handle_type_index == 0 or X_handle_type_index == 4 or X_handle_type_index == 7 or 64 <= X_handle_type_index, ("RuntimeError", ["kernel main input X expected pointer or tensor handle"])
        Y_handle_type_index: T.int32 = T.tvm_struct_get(args, 1, 13, "int32")
        assert Y_handle_type_index == 0 or Y_handle_type_index == 4 or Y_handle_type_index == 7 or 64 <= Y_handle_type_index, ("RuntimeError", ["kernel main input Y expected pointer or tensor handle"])
        X_handle: T.handle = T.Select(X_handle_type_index == 70, T.handle_add_byte_offset(T.tvm_struct_get(args, 0, 15, "handle"), 24), T.tvm_struct_get(args, 0, 15, "handle"))
        Y_handle: T.handle = T.Select(Y_handle_type_index == 70, T.handle_add_byte_offset(T.tvm_struct_get(args, 1, 15, "handle"), 24), T.tvm_struct_get(args, 1, 15, "handle"))
        main_X_is_null: T.bool = T.isnullptr(X_handle)
        assert not main_X_is_null, ("RuntimeError", ["main.X is expected to have non-NULL pointer"])
        main_Y_is_null: T.bool = T.isnullptr(Y_handle)
        assert not main_Y_is_null, ("RuntimeError", ["main.Y is expected to have non-NULL pointer"])
        main_X_shape: T.handle("int64", "global") = T.tvm_struct_get(X_handle, 0, 2, "handle")
        main_X_shape_1 = T.decl_buffer((2,), "int64", data=main_X_shape)
        main_Y_shape: T.handle("int64", "global") = T.tvm_struct_get(Y_handle, 0, 2, "handle")
        main_Y_shape_1 = T.decl_buffer((2,), "int64", data=main_Y_shape)
        assert T.tvm_struct_get(X_handle, 0, 4, "int32") == 2, ("RuntimeError", ["kernel main input X ndim mismatch, expected 2"])
        main_X_strides: T.handle("int64", "global") = T.tvm_struct_get(X_handle, 0, 3, "handle")
        main_X_strides_1 = T.decl_buffer((2,), "int64", data=main_X_strides)
        dev_id: T.int32 = T.tvm_struct_get(X_handle, 0, 9, "int32")
        X: T.handle("float32", "global") = T.tvm_struct_get(X_handle, 0, 1, "handle")
        T.attr(X, "storage_alignment", 64)
        assert T.tvm_struct_get(Y_handle, 0, 4, "int32") == 2, ("RuntimeError", ["kernel main input Y ndim mismatch, expected 2"])
        main_Y_strides: T.handle("int64", "global") = T.tvm_struct_get(Y_handle, 0, 3, "handle")
        main_Y_strides_1 = T.decl_buffer((2,), "int64", data=main_Y_strides)
        Y: T.handle("float32", "global") = T.tvm_struct_get(Y_handle, 0, 1, "handle")
        T.attr(Y, "storage_alignment", 64)
        T.attr("default", "device_id", dev_id)
        T.attr("default", "device_type", 2)
        assert T.tvm_struct_get(X_handle, 0, 5, "uint8") == T.uint8(2) and T.tvm_struct_get(X_handle, 0, 6, "uint8") == T.uint8(32) and T.tvm_struct_get(X_handle, 0, 7, "uint16") == T.uint16(1), ("RuntimeError", ["kernel main input X dtype mismatch, expected float32"])
        assert T.Cast("int32", main_X_shape_1[0]) == 6, ("RuntimeError", ["kernel main input X shape[0] violates packed ABI constraint"])
        assert T.Cast("int32", main_X_shape_1[1]) == 64, ("RuntimeError", ["kernel main input X shape[1] violates packed ABI constraint"])
        assert T.if_then_else(T.isnullptr(main_X_strides), 1, T.Cast("int32", main_X_strides_1[1])) == 1, ("RuntimeError", ["kernel main input X strides[1] violates packed ABI constraint"])
        assert T.if_then_else(T.isnullptr(main_X_strides), 1, T.Cast("int32", main_X_strides_1[0])) == 64, ("RuntimeError", ["kernel main input X strides[0] violates packed ABI constraint"])
        assert T.uint64(0) == T.tvm_struct_get(X_handle, 0, 8, "uint64"), ("RuntimeError", ["kernel main input X byte_offset violates packed ABI constraint"])
        assert T.tvm_struct_get(X_handle, 0, 10, "int32") == 2, ("RuntimeError", ["kernel main input X device_type mismatch, expected cuda"])
        assert not T.isnullptr(X), ("RuntimeError", ["kernel main input X data pointer is NULL"])
        assert T.tvm_struct_get(Y_handle, 0, 5, "uint8") == T.uint8(2) and T.tvm_struct_get(Y_handle, 0, 6, "uint8") == T.uint8(32) and T.tvm_struct_get(Y_handle, 0, 7, "uint16") == T.uint16(1), ("RuntimeError", ["kernel main input Y dtype mismatch, expected float32"])
        assert T.Cast("int32", main_Y_shape_1[0]) == 6, ("RuntimeError", ["kernel main input Y shape[0] violates packed ABI constraint"])
        assert T.Cast("int32", main_Y_shape_1[1]) == 64, ("RuntimeError", ["kernel main input Y shape[1] violates packed ABI constraint"])
        assert T.if_then_else(T.isnullptr(main_Y_strides), 1, T.Cast("int32", main_Y_strides_1[1])) == 1, ("RuntimeError", ["kernel main input Y strides[1] violates packed ABI constraint"])
        assert T.if_then_else(T.isnullptr(main_Y_strides), 1, T.Cast("int32", main_Y_strides_1[0])) == 64, ("RuntimeError", ["kernel main input Y strides[0] violates packed ABI constraint"])
        assert T.uint64(0) == T.tvm_struct_get(Y_handle, 0, 8, "uint64"), ("RuntimeError", ["kernel main input Y byte_offset violates packed ABI constraint"])
        assert T.tvm_struct_get(Y_handle, 0, 9, "int32") == T.tvm_struct_get(X_handle, 0, 9, "int32"), ("RuntimeError", ["kernel main input Y device_id violates packed ABI constraint"])
        assert T.tvm_struct_get(Y_handle, 0, 10, "int32") == 2, ("RuntimeError", ["kernel main input Y device_type mismatch, expected cuda"])
        assert not T.isnullptr(Y), ("RuntimeError", ["kernel main input Y data pointer is NULL"])
        X_1 = T.decl_buffer((6, 64), data=X, strides=(64, 1))
        Y_1 = T.decl_buffer((6, 64), data=Y, strides=(64, 1))
        T.call_packed("__tvm_set_device", 2, dev_id)
        with T.attr(0, "compute_scope", "main_compute_"):
            T.call_packed("main_kernel", X, Y, 1, 64, 1, 1, 2048)
        return 0