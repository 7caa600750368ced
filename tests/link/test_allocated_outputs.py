"""Packed functions that allocate their outputs, as those of TileLang do with `out_idx`."""

import numpy as np

from irtool import api

ANCHOR = 'T.handle_add_byte_offset(T.tvm_struct_get(args, 1, 15, "handle"), T.int64(24))'
STORAGE = "callee_allocated_output_storage"


def unpack(name, handle):
    return f"""
    {name}_handle: T.handle = {handle}
    assert 1 == T.tvm_struct_get({name}_handle, 0, 4, "int32"), "rank"
    assert T.tvm_struct_get({name}_handle, 0, 9, "int32") == dev_id, "device"
    {name}_shape = T.decl_buffer((1,), "int64", data=T.tvm_struct_get({name}_handle, 0, 2, "handle"))
    assert T.Cast("int32", {name}_shape[0]) == 4, "shape"
    {name} = T.decl_buffer((4,), data=T.tvm_struct_get({name}_handle, 0, 1, "handle"))"""


TEXT = f"""
@T.prim_func
def main(self_handle: T.handle, args: T.handle, num_args: T.int32, result: T.handle) -> T.int32:
    T.func_attr({{"calling_conv": 1, "tilelang_callee_allocated_outputs": 1}})
    assert num_args == 2, "count"
    anchor_type: T.int32 = T.tvm_struct_get(args, 1, 13, "int32")
    assert anchor_type == 70, "anchor"
    dev_id: T.int32 = T.tvm_struct_get({ANCHOR}, 0, 9, "int32")
    {unpack("A", 'T.tvm_struct_get(args, 0, 15, "handle")')}
    {STORAGE}: T.handle = T.tvm_stack_alloca("tvm_ffi_any", 1)
    status: T.int32 = T.call_extern("int32", "TVMFFIEnvTensorAlloc", T.handle_add_byte_offset({STORAGE}, T.int64(8)))
    if status != 0:
        return status
    {unpack("B", f'T.handle_add_byte_offset(T.tvm_struct_get({STORAGE}, 0, 15, "handle"), T.int64(24))')}
    for i in range(4):
        B[i] = A[3 - i]
    T.tvm_struct_set(result, 0, 13, 70)
    T.tvm_struct_set(result, 0, 15, T.tvm_struct_get({STORAGE}, 0, 15, "handle"))
    return 0
"""


def test_an_allocated_output_is_the_last_parameter():
    module = api.parse(TEXT)
    assert [param.name for param in module.functions[0].params] == ["A", "B"]
    assert api.run(module, {"A": np.arange(4)}, "none").arrays["B"].tolist() == [3, 2, 1, 0]
