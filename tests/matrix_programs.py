"""Kernels on tensor cores and with asynchronous copies. Each maker returns a text, its inputs and its outputs."""

import numpy as np
from helpers import indent, kernel, tiles, whole_numbers

WMMA_SHAPES = [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
WMMA_TYPES = [
    ("float16", "float16"),
    ("float16", "float32"),
    ("bfloat16", "float32"),
    ("int8", "int32"),
    ("uint8", "int32"),
]
WMMA = [*((*types, shape) for types in WMMA_TYPES for shape in WMMA_SHAPES), ("float64", "float64", (8, 8, 4))]
MMA = [
    ("float16", "float16", (16, 8, 8)),
    ("float16", "float16", (16, 8, 16)),
    ("float16", "float32", (16, 8, 8)),
    ("float16", "float32", (16, 8, 16)),
    ("bfloat16", "float32", (16, 8, 8)),
    ("bfloat16", "float32", (16, 8, 16)),
    ("float32", "float32", (16, 8, 4)),
    ("float32", "float32", (16, 8, 8)),
    ("float64", "float64", (8, 8, 4)),
    ("int8", "int32", (8, 8, 16)),
    ("int8", "int32", (16, 8, 16)),
    ("uint8", "int32", (16, 8, 32)),
    ("float8_e4m3fn", "float32", (16, 8, 32)),
    ("float8_e5m2", "float32", (16, 8, 32)),
]
SYNC = 'T.tvm_storage_sync("shared")'


def numbers(shape, dtype, seed=0):
    """Return values that even a float8 holds, and whose products add up exactly."""
    held = "float32" if dtype.startswith(("bfloat", "float8")) else dtype
    return whole_numbers(shape, held, seed, 0 if dtype == "uint8" else -4, 4)


def wmma(dtype, total, shape, orders="row col row"):
    """Two warps each add a product to their own matrix of `C`. All three have rows of 48 elements in memory."""
    (m, n, k), (a_order, b_order, c_order) = shape, orders.split()
    body = f"""
    ty = T.launch_thread("threadIdx.y", 2)
    a = T.alloc_buffer(({m * k},), "{dtype}", scope="wmma.matrix_a")
    b = T.alloc_buffer(({k * n},), "{dtype}", scope="wmma.matrix_b")
    c = T.alloc_buffer(({2 * m * n},), "{total}", scope="wmma.accumulator")
    T.tvm_load_matrix_sync(a.data, {m}, {n}, {k}, 0, A.access_ptr("r", offset=ty * 1536), 48, "{a_order}_major")
    T.tvm_load_matrix_sync(b.data, {m}, {n}, {k}, 0, T.address_of(B[0, 16]), 48, "{b_order}_major")
    T.tvm_load_matrix_sync(c.data, {m}, {n}, {k}, 1, T.address_of(C[ty, 0, 0]), 48, "{c_order}_major")
    T.tvm_mma_sync(c.data, 0, a.data, 0, b.data, 0, c.data, 1)
    T.tvm_store_matrix_sync(c.data, {m}, {n}, {k}, 0, T.address_of(C[ty, 0, 0]), 48, "{c_order}_major")
    """
    text = tiles(body, 32, A=((2, 32, 48), dtype), B=((32, 48), dtype), C=((2, 32, 48), total))
    A, B, C = numbers((2, 32, 48), dtype), numbers((32, 48), dtype, 1), numbers((2, 32, 48), total, 2)

    def matrix(array, order, rows, columns):
        return (array if order == "row" else array.swapaxes(-1, -2))[..., :rows, :columns]

    want = C.copy()
    matrix(want, c_order, m, n)[...] += matrix(A, a_order, m, k).astype(C.dtype) @ matrix(B[:, 16:], b_order, k, n)
    return text, {"A": A, "B": B, "C": C}, {"C": want}


def _matched(name, region, dtype, scope):
    strides = f'strides=("{name}_s0", "{name}_s1")'
    return f'{name} = T.match_buffer({region}, (16, 16), "{dtype}", {strides}, scope="{scope}", offset_factor=16)'


def _numbered(name):
    """Return a fragment, as TVM's intrinsics number it."""
    offset, stride = f"{name}.elem_offset", f"{name}.strides[0]"
    return f"{offset} // {stride} // 16 * ({stride} // 16) + {offset} % {stride} // 16"


def _tile(buffer, row, column):
    return f"{buffer}[{row} * 16:{row} * 16 + 16, {column} * 16:{column} * 16 + 16]"


def _moved(verb, fragment, scope, dtype, memory, space, tile, order="row_major"):
    pointer = f'm.access_ptr("{"w" if verb == "store" else "r"}"), m.strides[0]'
    return f"""with T.sblock("{verb}"):
    {_matched("f", _tile(fragment, *tile), dtype, scope)}
    {_matched("m", _tile(memory, *tile), dtype, space)}
    T.tvm_{verb}_matrix_sync(f.data, 16, 16, 16, {_numbered("f")}, {pointer}, "{order}")"""


def _staged(source, rows):
    return f"""for i in range({rows // 2}):
    for y in T.thread_binding(2, thread="threadIdx.y"):
        for x in T.thread_binding(32, thread="threadIdx.x"):
            with T.sblock("stage"):
                T.sblock_attr({{"buffer_dim_align": [[0, 0, 16, 8]]}})
                {source}_shared[b{source} * {rows} + i * 2 + y, k0 * 32 + x] = (
                    {source}[b{source} * {rows} + i * 2 + y, k0 * 32 + x])"""


def scheduled_wmma():
    """`A @ B.T` as a schedule has it: with symbolic sizes, whole-tensor caches, and a reduction that has an init."""
    row, column, step = "(bA * 2 + ty)", "(bB * 2 + j)", "(k0 * 2 + k1)"
    body = f"""
p, q, r = T.int32(), T.int32(), T.int32()
A_shared = T.sblock_alloc_buffer((p * 32, r * 32), "float16", scope="shared")
B_shared = T.sblock_alloc_buffer((q * 32, r * 32), "float16", scope="shared")
A_tiles = T.sblock_alloc_buffer((p * 32, r * 32), "float16", scope="wmma.matrix_a")
B_tiles = T.sblock_alloc_buffer((q * 32, r * 32), "float16", scope="wmma.matrix_b")
C_tiles = T.sblock_alloc_buffer((p * 32, q * 32), scope="wmma.accumulator")
for bA in T.thread_binding(p, thread="blockIdx.x"):
    for bB in T.thread_binding(q, thread="blockIdx.y"):
        for ty in T.thread_binding(2, thread="threadIdx.y"):
            for k0 in T.serial(r, annotations={{"software_pipeline_stage": [0, 0, 1],
                    "software_pipeline_order": [0, 1, 2]}}):
{indent(_staged("A", 32), 4)}
{indent(_staged("B", 32), 4)}
                for k1, j in T.grid(2, 2):
{indent(_moved("load", "A_tiles", "wmma.matrix_a", "float16", "A_shared", "shared", (row, step)), 5)}
{indent(_moved("load", "B_tiles", "wmma.matrix_b", "float16", "B_shared", "shared", (column, step), "col_major"), 5)}
                    with T.sblock("update"):
                        vi = T.axis.spatial(p * 2, {row})
                        vj = T.axis.spatial(q * 2, {column})
                        vk = T.axis.reduce(r * 2, {step})
                        {_matched("a", _tile("A_tiles", "vi", "vk"), "float16", "wmma.matrix_a")}
                        {_matched("b", _tile("B_tiles", "vj", "vk"), "float16", "wmma.matrix_b")}
                        {_matched("c", _tile("C_tiles", "vi", "vj"), "float32", "wmma.accumulator")}
                        with T.init():
                            T.tvm_fill_fragment(c.data, 16, 16, 16, {_numbered("c")}, T.float32(1.0))
                        T.tvm_mma_sync({", ".join(f"{name}.data, {_numbered(name)}" for name in "cabc")})
            for j in range(2):
{indent(_moved("store", "C_tiles", "wmma.accumulator", "float32", "C", "global", (row, column)), 4)}
"""
    shapes = {"A": ("p * 32", "r * 32"), "B": ("q * 32", "r * 32")}
    text = kernel(body, **{name: (shape, "float16") for name, shape in shapes.items()}, C=("p * 32", "q * 32"))
    A, B = numbers((64, 96), "float16"), numbers((32, 96), "float16", 1)
    return text, {"A": A, "B": B}, {"C": A.astype("float32") @ B.T + 1}


def mma(dtype, total, shape):
    """Each lane loads its own elements, by the formulas of the PTX manual."""
    (m, n, k), size = shape, 1 if dtype.startswith(("float8", "int8", "uint8")) else int(dtype[-2:]) // 8
    packed, halves = max(1, 4 // size), m // 8
    along = f"tx % 4 * {packed} + i % {packed}"
    place = "tx // 4 + i // 2 * 8, tx % 4 * 2 + i % 2"
    body = f"""
    a = T.alloc_local(({m * k // 32},), "{dtype}")
    b = T.alloc_local(({k * n // 32},), "{dtype}")
    c = T.alloc_local(({1 + m * n // 32},), "{total}")
    for i in range({m * k // 32}):
        a[i] = A[tx // 4 + i // {packed} % {halves} * 8, i // {packed * halves} * {4 * packed} + {along}]
    for i in range({k * n // 32}):
        b[i] = B[i // {packed} * {4 * packed} + {along}, tx // 4]
    for i in range({m * n // 32}):
        c[i + 1] = C[{place}]
    T.ptx_legacy.mma("m{m}n{n}k{k}", "row", "col", "{dtype}", "{dtype}", "{total}",
        a.data, 0, b.data, 0, c.data, 1, False)
    for i in range({m * n // 32}):
        C[{place}] = c[i + 1]
    """
    A, B, C = numbers((m, k), dtype), numbers((k, n), dtype, 1), numbers((m, n), total, 2)
    text = tiles(body, 32, A=((m, k), dtype), B=((k, n), dtype), C=((m, n), total))
    if dtype.startswith("float8"):
        text = text.replace(
            "    tx = ", '    T.func_attr({"target": T.target({"arch": "sm_89", "kind": "cuda"})})\n    tx = '
        )
    return text, {"A": A, "B": B, "C": C}, {"C": A.astype(C.dtype) @ B.astype(C.dtype) + C}


def ldmatrix(count, is_transposed):
    """The lanes point at the rows in a shuffled order, and store what they get."""
    body = f"""
    tile = T.alloc_shared((32, 8), "float16")
    own = T.alloc_local(({2 * count},), "float16")
    for j in range(8):
        tile[tx, j] = A[tx, j]
    {SYNC}
    T.ptx_legacy.ldmatrix({is_transposed}, {count}, ".b16", own.data, 0, tile.data, tx * 5 % 32 * 8)
    for i in range({2 * count}):
        B[tx, i] = own[i]
    """
    A, lane, slot = np.arange(256, dtype="float16").reshape(32, 8), np.arange(32)[:, None], np.arange(2 * count)
    row, column = (lane // 4, lane % 4 * 2 + slot % 2)[:: -1 if is_transposed else 1]
    text = tiles(body, 32, A=((32, 8), "float16"), B=((32, 2 * count), "float16"))
    return text, {"A": A}, {"B": A[(slot // 2 * 8 + row) * 5 % 32, column]}


def in_warp_memory(dtype):
    """Each of two warps multiplies its 16 rows, with TVM's macros and the scope `warp`. `B` is not transposed."""
    k, slots, total = (16, 8, "float32") if dtype == "float16" else (32, 16, "int32")
    b_offset = "tx % 16 * 16 + tx // 16 * 8" if dtype == "float16" else "16"
    types = f'"{dtype}", "{dtype}", "{total}"'
    body = f"""
    A_shared = T.alloc_shared((32, {k}), "{dtype}")
    B_shared = T.alloc_shared(({k}, 16), "{dtype}")
    a = T.alloc_buffer((32, {slots}), "{dtype}", scope="warp")
    b = T.alloc_buffer(({32 * slots},), "{dtype}", scope="warp")
    c = T.alloc_buffer((2, 32, 8), "{total}", scope="warp")
    for ty in T.thread_binding(2, thread="threadIdx.y"):
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            for i in range({k // 2}):
                A_shared[tx, i * 2 + ty] = A[tx, i * 2 + ty]
            for i in range({k // 4}):
                B_shared[i * 4 + ty * 2 + tx // 16, tx % 16] = B[i * 4 + ty * 2 + tx // 16, tx % 16]
        with T.sblock("product"):
            rows = T.match_buffer(A_shared[ty * 16:ty * 16 + 16, 0:{k}], (16, {k}), "{dtype}",
                strides=("s0", "s1"), scope="shared", offset_factor=16)
            sums = T.match_buffer(c[ty, 0:32, 0:8], (32, 8), "{total}", scope="warp", offset_factor=1)
            out = T.match_buffer(C[ty * 16:ty * 16 + 16, 0:16], (16, 16), "{total}",
                strides=("d0", "d1"), offset_factor=1)
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                T.cuda.mma_fill_legacy(8, sums.data, sums.elem_offset)
                T.ptx_legacy.ldmatrix(False, 4, ".b16", a.data, tx * {slots},
                    rows.access_ptr("r"), tx % 16 * rows.strides[0] + tx // 16 * {k // 2})
                T.ptx_legacy.ldmatrix(True, 4, ".b16", b.data, tx * {slots}, B_shared.access_ptr("r"), {b_offset})
                for j in range(2):
                    T.ptx_legacy.mma("m16n8k{k}", "row", "col", {types}, a.data, tx * {slots},
                        b.data, tx * {slots} + j * {slots // 2}, sums.data, sums.elem_offset + tx * 8 + j * 4, False)
                T.cuda.mma_store_legacy(16, 16, out.access_ptr("w"), sums.data, sums.elem_offset, out.strides[0])
    """
    A, B = numbers((32, k), dtype), numbers((k, 16), dtype, 1)
    text = kernel(body, A=((32, k), dtype), B=((k, 16), dtype), C=((32, 16), total))
    return text, {"A": A, "B": B}, {"C": A.astype(total) @ B.astype(total)}


def logical_accumulators():
    """A product of 32 x 8 and 8 x 16 into `m16n8k8.matrixC`, which a loop outside any lane's copies out."""
    body = """
    a = T.alloc_buffer((32, 8), "float16", scope="m16n8k8.matrixA")
    b = T.alloc_buffer((8, 16), "float16", scope="m16n8k8.matrixB")
    c = T.alloc_buffer((32, 16), scope="m16n8k8.matrixC")
    staged = T.alloc_shared((48, 8), "float16")
    for bx in T.thread_binding(1, thread="blockIdx.x"):
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            for j in range(8):
                staged[tx, j] = A[tx, j]
                if tx < 16:
                    staged[32 + tx, j] = B[j, tx]
            for i, j, v in T.grid(4, 2, 2):
                c[i * 8 + tx // 4, j * 8 + tx % 4 * 2 + v] = T.Cast("float32", i)
            T.ptx_legacy.ldmatrix(False, 4, ".b16", a.data, 0, staged.data, tx * 8)
            T.ptx_legacy.ldmatrix(False, 2, ".b16", b.data, 0, staged.data, 256 + tx % 16 * 8)
            for i, j in T.grid(2, 2):
                T.ptx_legacy.mma("m16n8k8", "row", "col", "fp16", "fp16", "fp32",
                    a.data, i * 4, b.data, j * 2, c.data, i * 8 + j * 4, False)
        for i, j in T.grid(32, 16):
            C[i, j] = c[i, j]
    """
    A, B = numbers((32, 8), "float16"), numbers((8, 16), "float16", 1)
    text = kernel(body, A=((32, 8), "float16"), B=((8, 16), "float16"), C=(32, 16))
    return text, {"A": A, "B": B}, {"C": A.astype("float32") @ B + np.arange(32)[:, None] // 8}


def _reversed_rows(text, width):
    """A pipeline reverses each of the 5 rows of `A`, and takes what is past thread 59 as zeros."""
    A = whole_numbers((5, 60 * width))
    return text, {"A": A}, {"B": np.pad(A, ((0, 0), (0, 4 * width)))[:, ::-1]}


def pipeline(width=4):
    """Two buffers take turns, as instructions with their barriers."""

    def copy(row):
        slot, source = f"{row} % 2 * {64 * width} + tx * {width}", f"{row} * {60 * width} + tx * {width}"
        return f'T.s_tir.cp_async_raw("float32", rows.data, {slot}, A.data, {source}, {4 * width}, tx < 60)'

    body = f"""
    rows = T.alloc_shared((2, {64 * width}))
    {copy("0")}
    T.ptx_commit_group()
    for i in range(5):
        if i < 4:
            {copy("(i + 1)")}
        T.ptx_commit_group()  # in the loop
        T.ptx_wait_group(1)
        {SYNC}  # after the wait
        for j in range({width}):
            B[i, tx * {width} + j] = rows[i % 2, {64 * width - 1} - tx * {width} - j]
        {SYNC}  # before the next copy
    """
    return _reversed_rows(tiles(body, 64, A=(5, 60 * width), B=(5, 64 * width)), width)


def scoped_pipeline(width=4):
    """The same as a software pipeline is printed: in attributes, and with no barriers yet."""

    def copy(row):
        value = f"T.if_then_else(tx < 60, A[{row}, tx * {width} + v], T.float32(0.0))"
        return f"""with T.attr({{"async_commit_queue_scope": 0}}):
    with T.attr({{"async_scope": 1}}):
        for v in T.vectorized({width}):
            rows[{row} % 2, tx * {width} + v] = {value}"""

    body = f"""
for tx in T.thread_binding(64, thread="threadIdx.x"):
    rows = T.alloc_shared((2, {64 * width}))
{indent(copy("0"))}
    for i in range(5):
        if i < 4:
{indent(copy("(i + 1)"), 3)}
        with T.attr({{"async_wait_queue_scope": 0, "async_wait_inflight_count": T.min(1, 4 - i)}}):
            for j in range({width}):
                B[i, tx * {width} + j] = rows[i % 2, {64 * width - 1} - tx * {width} - j]
"""
    return _reversed_rows(kernel(body, A=(5, 60 * width), B=(5, 64 * width)), width)
