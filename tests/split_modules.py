"""One small kernel, at each step from its source to the host code that TVM ends with."""

from helpers import indent

CUDA = 'T.target({"arch": "sm_80", "keys": ["cuda", "gpu"], "kind": "cuda"})'
LLVM = 'T.target({"keys": ["cpu"], "kind": "llvm"})'

SOURCE = f"""
@T.prim_func(s_tir=True)
def scale(A: T.Buffer(("n", 8), "float32"), B: T.Buffer((n, 8), "float32"), by: T.float32):
    T.func_attr({{"target": {CUDA}}})
    for i in T.thread_binding(n, thread="blockIdx.x"):
        for j in T.thread_binding(8, thread="threadIdx.x"):
            B[i, j] = A[i, j] * by
"""

KERNEL = f"""
@T.prim_func(s_tir=True)
def scale_kernel(A_ptr: T.handle("float32", "global"), B_ptr: T.handle("float32", "global"), by: T.float32, n: T.int32):
    T.func_attr({{"calling_conv": 2, "target": {CUDA}, "tirx.kernel_launch_params": ["blockIdx.x", "threadIdx.x"]}})
    size = T.int32()
    A = T.decl_buffer((size,), data=A_ptr)
    B = T.decl_buffer((n * 8,), data=B_ptr)
    with T.launch_thread("blockIdx.x", n) as i:
        j = T.launch_thread("threadIdx.x", 8)
        B[i * 8 + j] = A[i * 8 + j] * by
"""

LAUNCH = (
    'T.call_ffi_kernel("scale_kernel", A.data, B.data, by, n, n, 8, launch_params=["blockIdx.x", "threadIdx.x"], '
    'ret_ty="int32")'
)
HOST = SOURCE.partition("    for i")[0] + indent(LAUNCH)

_STACKED = (
    ("A.data", 4),
    ("B.data", 4),
    ('T.Cast("float64", by)', 3),
    *[('T.Cast("int64", n)', 1)] * 2,
    ("T.int64(8)", 1),
)
LOWERED_LAUNCH = "\n".join(
    [
        'stack: T.let[T.handle] = T.tvm_stack_alloca("tvm_ffi_any", 7)',
        "if T.isnullptr(A.data):\n    T.tvm_throw_last_error()",
        *(
            f"T.tvm_struct_set(stack, {at}, {field}, {value})"
            for at, (own, tag) in enumerate(_STACKED)
            for field, value in ((13, tag), (14, 0), (15, own))
        ),
        'T.call_packed_lowered("scale_kernel", stack, 0, 6)',
    ]
)


def _tensor(name, at):
    get = f"T.tvm_struct_get({name}_handle, 0"
    return f"""
{name}_type_index: T.let[T.int32] = T.tvm_struct_get(args, {at}, 13, "int32")
assert {name}_type_index == 7 or {name}_type_index >= 64, ("TypeError", ["Bad ", metadata["ir.StringImm"][0]])
{name}_handle: T.let[T.handle] = T.tvm_struct_get(args, {at}, 15, T.handle().ty)
assert 2 == {get}, 4, "int32"), "ndim"
assert {get}, 5, "uint8") == T.uint8(2) and {get}, 6, "uint8") == T.uint8(32), "dtype"
assert {get}, 7, "uint16") == T.uint16(1), "lanes"
{name}_shape: T.let[T.handle("int64", "global")] = {get}, 2, T.handle("int64", "global").ty)
assert T.Cast("int32", T.tvm_struct_get({name}_shape, 1, 17, "int64")) == 8, "shape"
"""


def _declared(name):
    data = f'T.reinterpret(T.handle("float32", "global").ty, T.tvm_struct_get({name}_handle, 0, 1, T.handle().ty))'
    return f"{name} = T.decl_buffer((n, 8), data={data})"


def packed(launch=LAUNCH):
    body = f"""
T.func_attr({{"calling_conv": 1, "target": {LLVM}}})
assert num_args == 3, "count"
{_tensor("A", 0)}
{_tensor("B", 1)}
by: T.let[T.float32] = T.Cast("float32", T.tvm_struct_get(args, 2, 15, "float64"))
n: T.let[T.int32] = T.Cast("int32", T.tvm_struct_get(A_shape, 0, 17, "int64"))
assert n == T.Cast("int32", T.tvm_struct_get(B_shape, 0, 17, "int64")), "shape"
T.attr("default", "device_type", 2)
{_declared("A")}
{_declared("B")}
T.call_packed("__tvm_set_device", 2, 0)
{launch}
return 0
"""
    head = "def scale(self_handle: T.handle, args: T.handle, num_args: T.int32, result: T.handle) -> T.int32:"
    return f"@T.prim_func(s_tir=True)\n{head}\n{indent(body)}"


RELAX = """
@R.function
def forward(
    x: R.Tensor(("n", 8), dtype="float32"), *, by=2.0
) -> R.Tensor(("n", 8), dtype="float32"):
    cls = Module
    with R.dataflow():
        y = R.call_tir(cls.scale, (x,), out_sinfo=R.Tensor((n, 8), dtype="float32"))
        R.output(y)
    return y
"""


def module(*members):
    return "@I.ir_module\nclass Module:\n" + "\n".join(map(indent, members))
