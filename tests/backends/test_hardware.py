"""The simulator's lane layouts and float8 conversions, and the rules of atomics, against a GPU."""

import numpy as np
import pytest
from helpers import whole_numbers
from number_programs import around_ties

from irtool.interp.numerics import as_memory, convert, from_memory, to_memory
from irtool.ir.types import FLOAT8_E4M3FN, FLOAT8_E5M2, find_dtype
from irtool.ops.mma import Product, loaded_layout
from irtool.runtime import cuda, device, nvrtc, remote
from irtool.runtime.messages import Call, Work

pytestmark = pytest.mark.gpu

FLOAT8 = {"e4m3": FLOAT8_E4M3FN, "e5m2": FLOAT8_E5M2}


@pytest.fixture
def probe(gpu):
    """Run a body in one block, on arrays `a`, `b`, ... of 32-bit words. Return what the last one then holds."""

    def run(least_sm, body, *arrays, threads=32):
        if (sm := cuda.find_device().sm) < least_sm:
            pytest.skip(f"it needs sm_{least_sm}")
        parameters = ", ".join(f"unsigned* {name}" for name in "abcd"[: len(arrays)])
        source = f'extern "C" __global__ void probe({parameters}) {{ const int t = threadIdx.x; {body} }}'
        call = Call("probe", (1, 1, 1), (threads, 1, 1), 0, tuple(range(len(arrays))))
        work = Work(nvrtc.compile_cuda(source, sm), [call], [each.tobytes() for each in arrays], [len(arrays) - 1], 0)
        return np.frombuffer(remote.call(device.execute, work, 30)[0], arrays[-1].dtype).reshape(arrays[-1].shape)

    return run


def encoded(values, kind):
    if kind in FLOAT8:
        return as_memory(values, FLOAT8[kind])
    if kind == "bf16":
        return (values.astype("float32").view("uint32") >> 16).astype("uint16")
    return values.astype({"f16": "float16", "tf32": "float32", "s8": "int8"}[kind])


def held(matrix, layout):
    """Return each lane's elements of a matrix."""
    return matrix[layout.position(np.arange(32)[:, None], np.arange(layout.slots))]


def registers(name, count, constraint="r"):
    cast = "((float*){})" if constraint.endswith("f") else "{}"
    return ", ".join(f'"{constraint}"({cast.format(name)}[t * {count} + {at}])' for at in range(count))


def operands(start, count):
    return "{" + ", ".join(f"%{start + at}" for at in range(count)) + "}"


@pytest.mark.parametrize(
    ("kind", "k", "packed", "least_sm"),
    [
        ("f16", 8, 2, 75),
        ("f16", 16, 2, 80),
        ("bf16", 16, 2, 80),
        ("tf32", 4, 1, 80),
        ("tf32", 8, 1, 80),
        ("s8", 16, 4, 80),
        ("s8", 32, 4, 80),
        ("e4m3", 32, 4, 89),
        ("e5m2", 32, 4, 89),
    ],
)
def test_mma(kind, k, packed, least_sm, probe):
    wide, dtype, constraint = ("s32", "int32", "+r") if kind == "s8" else ("f32", "float32", "+f")
    A, B, C = (whole_numbers(shape, dtype, at, -7, 7) for at, shape in enumerate([(16, k), (k, 8), (16, 8)]))
    count = k // packed // 4
    lists = operands(0, 4), operands(4, 2 * count), operands(4 + 2 * count, count), operands(0, 4)
    body = f"""asm("mma.sync.aligned.m16n8k{k}.row.col.{wide}.{kind}.{kind}.{wide} {", ".join(lists)};"
        : {registers("c", 4, constraint)} : {registers("a", 2 * count)}, {registers("b", count)});"""
    a, b, c = Product(16, 8, k, *[find_dtype(f"uint{32 // packed}")] * 3).layouts
    fragments = encoded(held(A, a), kind), encoded(held(B, b), kind), held(C, c)
    np.testing.assert_array_equal(probe(least_sm, body, *fragments), held(A @ B + C, c))


def matrix_fragments(rows, count, is_transposed):
    """Lane `8 * m + r` gives the address of row `r` of matrix `m`. Each lane gets two elements of each matrix."""
    return held(rows[: 8 * count].T if is_transposed else rows, loaded_layout(count, 2, bool(is_transposed)))


TILE = """__shared__ __align__(16) unsigned tile[128];
    const unsigned address = __cvta_generic_to_shared(&tile[t * 5 % 32 * 4]);"""
ROW_OF_LANE = np.arange(32) * 5 % 32


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("way", ["", ".trans"])
def test_ldmatrix(count, way, probe):
    tile = np.arange(256, dtype="uint16").reshape(32, 8)
    body = f"""{TILE} for (int i = t; i < 128; i += 32) tile[i] = a[i];
        __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{way}.shared.b16 {operands(0, count)}, [%{count}];"
            : {registers("b", count, "=r")} : "r"(address) : "memory");"""
    want = matrix_fragments(tile[ROW_OF_LANE], count, way)
    np.testing.assert_array_equal(probe(75, body, tile, np.zeros_like(want)), want)


@pytest.mark.parametrize("way", ["", ".trans"])
def test_stmatrix(way, probe):
    tile = np.arange(256, dtype="uint16").reshape(32, 8)
    body = f"""{TILE} asm volatile("stmatrix.sync.aligned.m8n8.x4{way}.shared.b16 [%4], {operands(0, 4)};"
            :: {registers("a", 4)}, "r"(address) : "memory");
        __syncwarp();
        for (int i = t; i < 128; i += 32) b[i] = tile[i];"""
    np.testing.assert_array_equal(probe(90, body, matrix_fragments(tile[ROW_OF_LANE], 4, way), 0 * tile), tile)


@pytest.mark.parametrize(("m", "n"), [(16, 16), (32, 8), (8, 32)])
@pytest.mark.parametrize("order", ["row", "col"])
def test_wmma_works_on_whole_matrices_with_a_stride(m, n, order, probe):
    A, B, C = (whole_numbers((40, 40), dtype, at) for at, dtype in enumerate(["float16", "float16", "float32"]))
    shape, pair = f"sync.aligned.m{m}n{n}k16", f"{order}.{order}"
    a, b, c = ("{" + ", ".join(f"{name}{at}" for at in range(8)) + "}" for name in "abc")
    body = f"""asm volatile("{{ .reg .b32 a<8>, b<8>; .reg .f32 c<8>;"
        "wmma.load.a.{shape}.{order}.f16 {a}, [%0], 40;"
        "wmma.load.b.{shape}.{order}.f16 {b}, [%1], 40;"
        "wmma.load.c.{shape}.{order}.f32 {c}, [%2], 40;"
        "wmma.mma.{shape}.{pair}.f32.f32 {c}, {a}, {b}, {c};"
        "wmma.store.d.{shape}.{order}.f32 [%2], {c}, 40; }}" :: "l"(a), "l"(b), "l"(c) : "memory");"""
    got = probe(70, body, *(each if order == "row" else each.T.copy() for each in (A, B, C)))
    C[:m, :n] += A[:m, :16].astype("float32") @ B[:16, :n]
    np.testing.assert_array_equal(got if order == "row" else got.T, C)


@pytest.mark.parametrize("kind", ["e4m3", "e5m2"])
def test_float8_rounds_to_even_and_saturates(kind, probe):
    given = around_ties(FLOAT8[kind].name, "float32")
    want = to_memory(convert(given, FLOAT8[kind]), FLOAT8[kind]).astype("uint32")
    body = f"""for (int i = t; i < {len(want)}; i += 32) {{ unsigned short pair;
        asm("cvt.rn.satfinite.{kind}x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(((float*)a)[i])); b[i] = pair; }}"""
    np.testing.assert_array_equal(probe(89, body, given, 0 * want), want)


@pytest.mark.parametrize("kind", ["e4m3", "e5m2"])
def test_every_float8_widens_exactly(kind, probe):
    body = f'asm("cvt.rn.f16x2.{kind}x2 %0, %1;" : "=r"(b[t]) : "h"(((unsigned short*)a)[t]));'
    got = probe(89, body, np.arange(256, dtype="uint8"), np.zeros(256, "float16"), threads=128)
    np.testing.assert_array_equal(got, from_memory(np.arange(256, dtype="uint8"), FLOAT8[kind]))


def test_atomics_on_one_cell_run_in_some_order(probe):
    """Each thread gets the old value, so the threads' results must link up into one chain."""
    got = probe(50, "a[t + 1] = atomicExch(a, t + 1);", np.zeros(257, "uint32"), threads=256).tolist()
    chain = [got[0]]
    while chain[-1] and len(chain) < 300:
        chain.append(got[chain[-1]])
    assert sorted(chain) == [*range(257)]


@pytest.mark.parametrize(("call", "want"), [("atomicInc(a, 9)", 32 % 10), ("atomicDec(a, 9)", -32 % 10)])
def test_an_atomic_counter_wraps_after_its_bound(call, want, probe):
    assert probe(50, f"{call};", np.zeros(1, "uint32")).tolist() == [want]


def test_an_atomic_float_sum_flushes_subnormals_in_global_memory_only(probe):
    body = """__shared__ float cell; cell = 0;
        atomicAdd(&cell, ((float*)a)[0]); atomicAdd((float*)b, ((float*)a)[0]); ((float*)b)[1] = cell;"""
    tiny = np.array([1e-40], "float32")
    assert probe(50, body, tiny, np.zeros(2, "float32"), threads=1).tolist() == [0, tiny[0]]
