"""Kernels for sm_90, with the instructions as TileLang spells them."""

import textwrap

from helpers import tiles

SM_90 = 'T.func_attr({"target": T.target("cuda -arch=sm_90")})\n'


def on_hopper(body, threads=128, **params):
    head, rest = tiles(body, threads, **params).split(":\n", 1)
    return f"{head}:\n    {SM_90}{rest}"


def tensor_map(name, shape, box, swizzle=0, kind=6, size=2, steps=None):
    """`shape` and `box` are in NumPy's order, of a dense tensor."""
    strides = [size]
    for length in shape[:0:-1]:
        strides.append(strides[-1] * length)
    numbers = *shape[::-1], *strides, *box[::-1], *(steps or [1] * len(box))[::-1], 0, swizzle, 2, 0
    return f"T.create_tma_descriptor({kind}, {len(shape)}, {name}.data, {', '.join(map(str, numbers))})"


def without(text, label):
    """Take out the statement that a comment labels."""
    (line,) = (each for each in text.splitlines() if each.endswith(f"# {label}"))
    return text.replace(line, line[: len(line) - len(line.lstrip())] + "pass")


def _product(kind, left, right, sums, keeps="1"):
    layouts = "True, True" if kind == "ss" else "True"
    operands = f"{left}, {right}.data, 0, {sums}.data, 0, {keeps}, 1, 1"
    return f'T.ptx_wgmma_{kind}("m64n16k16", {layouts}, "fp16", "fp16", "fp32", {operands})'


_WORDS = ", ".join(
    f'T.pack_b16(T.Cast("float16", sums[{at}]), T.Cast("float16", sums[{at + 1}]))' for at in range(0, 8, 2)
)
_SETUP = """
    full = T.alloc_shared((2,), "uint64")
    empty = T.alloc_shared((2,), "uint64")
    a = T.alloc_shared((2, 1024), "float16")
    b = T.alloc_shared((2, 256), "float16")
    out = T.alloc_shared((64, 16), "float16")
    sums = T.alloc_local((8,), "float32")
    da = T.alloc_buffer((1,), "uint64", scope="local.descriptor.wgmma")
    db = T.alloc_buffer((1,), "uint64", scope="local.descriptor.wgmma")
    if T.tl_shuffle_elect(0):
        for s in range(2):
            T.ptx_init_barrier_thread_count(full[s], 1)
            T.ptx_init_barrier_thread_count(empty[s], 128)
"""
_EPILOGUE = f"""
        T.ptx_stmatrix(0, 4, T.access_ptr(out[tx // 32 * 16 + tx % 16, tx % 32 // 16 * 8], 8, 2), {_WORDS}, "m8n8")
        T.tvm_storage_sync("shared", 1, 128)  # before the store
        if T.tl_shuffle_elect(128):
            T.fence_proxy_async()  # proxy fence
            T.tma_store({tensor_map("C", (50, 16), (64, 16))}, T.address_of(out[0, 0]), 0, 0, 0, 0)
            T.tma_store_arrive()  # commit of the store
            T.tma_store_wait(0, T.bool(True))  # wait for the store
"""
_A, _B = tensor_map("A", (50, 56), (64, 16), 1), tensor_map("B", (16, 56), (16, 16), 1)

GEMM = on_hopper(
    f"""{_SETUP}
    T.tvm_storage_sync("shared")  # after the setup
    if tx >= 128:
        if T.tl_shuffle_elect(128):
            for k in range(4):
                T.mbarrier_wait_parity(empty[k % 2], k // 2 ^ 1)  # wait for a free stage
                T.ptx_arrive_barrier_expect_tx(full[k % 2], 2560)  # expected bytes
                T.tma_load({_A}, full[k % 2], T.address_of(a[k % 2, 0]), k * 16, 0, 0)
                T.tma_load({_B}, full[k % 2], T.address_of(b[k % 2, 0]), k * 16, 0, 0)
    else:
        for i in range(8):
            sums[i] = T.float32(0)
        for k in range(4):
            T.mbarrier_wait_parity(full[k % 2], k // 2)  # wait for a full stage
            T.initialize_wgmma_descriptor(da[0], T.address_of(a[0, 0]), 3, 1, 16)
            T.increase_descriptor_offset(da[0], k % 2 * 2048)
            T.initialize_wgmma_descriptor(db[0], T.address_of(b[k % 2, 0]), 3, 1, 16)
            T.warpgroup_fence_operand("float32", sums.data, 0, 8)
            T.warpgroup_arrive()  # register fence
            {_product("ss", "da.data, 0", "db", "sums")}
            T.warpgroup_commit_batch()  # commit of the product
            T.warpgroup_wait(0)  # wait for the product
            T.ptx_arrive_barrier(empty[k % 2])  # release of the stage
{_EPILOGUE}""",
    256,
    A=((50, 56), "float16"),
    B=((16, 56), "float16"),
    C=((50, 16), "float16"),
)
"""C = A @ B.T, with a producer and a consumer around two stages. The last tiles hang over the edges."""

ATTENTION = on_hopper(
    f"""{_SETUP}
    scores = T.alloc_local((8,), "float32")
    weights = T.alloc_local((8,), "float16")
    if tx < 128:
        for i in range(8):
            a[0, i // 4 * 512 + tx // 2 * 8 + tx % 2 * 4 + i % 4] = Q[tx // 2, i // 4 * 8 + tx % 2 * 4 + i % 4]
        T.fence_proxy_async()  # fence of the queries
        T.tvm_storage_sync("shared", 1, 128)  # after the queries
        T.initialize_wgmma_descriptor(da[0], T.address_of(a[0, 0]), 0, 64, 8)
        for k in range(3):
            if tx == 0:
                T.mbarrier_expect_tx(full[0], 1024)  # expected bytes
                T.tma_load({tensor_map("K", (48, 16), (16, 16), 1)}, full[0], T.address_of(b[0, 0]), 0, k * 16, 0)
                T.tma_load({tensor_map("V", (16, 48), (16, 16), 1)}, full[0], T.address_of(b[1, 0]), k * 16, 0, 0)
                T.ptx_arrive_barrier(full[0])  # arrival of the loader
            T.mbarrier_wait_parity(full[0], k % 2)  # wait for a full stage
            T.initialize_wgmma_descriptor(db[0], T.address_of(b[0, 0]), 3, 1, 16)
            T.warpgroup_arrive()  # fence of the scores
            {_product("ss", "da.data, 0", "db", "scores", "0")}
            T.warpgroup_commit_batch()  # commit of the scores
            T.warpgroup_wait(0)  # wait for the scores
            for i in range(8):
                weights[i] = T.Cast("float16", T.max(scores[i], T.float32(0)))
            T.increase_descriptor_offset(db[0], 512)
            T.warpgroup_arrive()  # fence of the weights
            {_product("rs", "weights.data, 0", "db", "sums", "k > 0")}
            T.warpgroup_commit_batch()  # commit of the sums
            T.wait_wgmma(0)  # wait for the sums
{_EPILOGUE}""",
    Q=((64, 16), "float16"),
    K=((48, 16), "float16"),
    V=((16, 48), "float16"),
    C=((50, 16), "float16"),
)
"""C = relu(Q @ K.T) @ V.T, for the first 50 queries. Ordinary stores stage those, with no swizzle.

The loader belongs to the only warpgroup, so its own wait for the products frees the stage.
"""

_MMA = (
    'T.ptx_mma("float32", "m16n8k16", "row", "col", "fp16", "fp16", "fp32", x.data, 0, y.data, 0, sums.data, 0, False)'
)
_REFILL = """\
for v in T.vectorized(8):
    T.ptx_cp_async(T.access_ptr(a[{0} % 2, tx // 2, tx % 2 * 8 + v], 1, 2), T.access_ptr(A[tx // 2, {0} * 16 + tx % 2 * 8 + v], 1, 1), 1)
T.ptx_cp_async(T.address_of(b[{0} % 2, tx // 8, tx % 8 * 2]), T.address_of(B[tx // 8, {0} * 16 + tx % 8 * 2]), 2, tx // 8 < 7)
"""  # noqa: E501

AMPERE_GEMM = tiles(
    f"""
a = T.alloc_shared((2, 32, 16), "float16")
b = T.alloc_shared((2, 8, 16), "float16")
x = T.alloc_local((8,), "float16")
y = T.alloc_local((4,), "float16")
sums = T.alloc_local((4,), "float32")
for i in range(4):
    sums[i] = T.float32(0)
{_REFILL.format(0)}
T.ptx_commit_group()  # first commit
for k in range(4):
    T.tvm_storage_sync("shared")  # before the refill
    if k < 3:
{textwrap.indent(_REFILL.format("(k + 1)"), " " * 8)}
    T.ptx_commit_group()  # commit
    T.ptx_wait_group(1)  # wait
    T.tvm_storage_sync("shared")  # after the wait
    T.ptx_ldmatrix(T.bool(False), 4, T.access_ptr(a[k % 2, tx // 32 * 16 + tx % 16, tx % 32 // 16 * 8], 8, 1), x.data)
    T.ptx_ldmatrix(T.bool(False), 2, T.address_of(b[k % 2, tx % 8, tx % 16 // 8 * 8]), T.address_of(y[0]))
    {_MMA}
for i in range(4):
    C[tx // 32 * 16 + i // 2 * 8 + tx % 32 // 4, tx % 4 * 2 + i % 2] = sums[i]
""",
    A=((32, 64), "float16"),
    B=((7, 64), "float16"),
    C=(32, 8),
)
"""C = A @ B.T and a column of zeros, for sm_80, with two stages of `cp.async`."""
