"""Races that need repeated indices, a long memory of loads, or a stage that has no barriers yet."""

import pytest
from helpers import indent, kernel, nest, tiles

from irtool import api

GRID = [("b", 2, "blockIdx.x"), ("t", 32, "threadIdx.x")]
THREADS = [("t", 64, "threadIdx.x")]
REVERSE = "for i in range(64):\n    B[i] = A[63 - i]"


def code(text, source=None):
    (verdict,) = api.check(api.parse(text), against=source and api.parse(source))
    return verdict.error and verdict.error.code


def on_vectors(body):
    return kernel(body, A=(64,), B=(64,))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r[0] = O[I[tx]]\nr[1] = r[0] * 2\nO[I[tx]] = r[1] + A[tx]", "race"),
        ("j: T.let[T.int32] = I[tx]\nold: T.let[T.float32] = O[j]\nO[j] = T.max(old, A[tx])", "race"),
        ("if O[I[tx]] < A[tx]:\n    O[I[tx]] = A[tx]", "race"),
        ("V = T.decl_buffer((32,), data=O.data)\nO[I[tx]] = V[I[tx]] + A[tx]", "race"),
        ("r[0] = A[tx]\nO[I[tx]] = r[0]", None),
        ('r[0] = O[tx]\nT.tvm_storage_sync("shared")\nO[I[tx]] = r[0] + A[tx]', None),
    ],
)
def test_a_scatter_that_builds_on_the_old_value_gets_repeated_indices(body, expected):
    assert code(tiles(f"r = T.alloc_local((2,))\n{body}", 32, A=(32,), I=((32,), "int32"), O=(32,))) == expected


def test_a_scatter_that_lost_its_atomic_races():
    params = {"A": (32,), "I": ((32,), "int32"), "O": (32,)}
    source = tiles("T.atomic_add_elem_op(T.address_of(O[I[tx]]), A[tx])", 32, **params)
    assert code(source) is None
    assert code(tiles("O[I[tx]] = O[I[tx]] + A[tx]", 32, **params), source) == "race"


@pytest.mark.parametrize("loads", [10, 70, 300])
@pytest.mark.parametrize(("waiting", "expected"), [("tx // 32 != 1", "race"), ("tx // 32 != 3", None)])
def test_a_load_is_remembered_however_many_follow(loads, waiting, expected):
    count = 96 if expected is None else 64
    body = f"""
        S = T.alloc_shared((2,))
        r = T.alloc_local((1,))
        if tx < 2:
            S[tx] = A[tx]
        T.tvm_storage_sync("shared")
        r[0] = S[0]
        for k in range({loads}):
            r[0] = T.max(r[0] * T.float32(0.5), S[1])
        if {waiting}:
            T.tvm_storage_sync("shared", 1, {count})
        if tx == 0:
            S[0] = T.float32(77)
        B[tx] = r[0]
    """
    assert code(tiles(body, 96, A=(2,), B=(96,))) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("B[b * 32 + t] = A[63 - b * 32 - t]", None),
        ("B[b * 32 + t] = 0\nB[63 - b * 32 - t] = A[b * 32 + t]", "race"),
        ("B[b * 32 + t] = 0\nB[b * 32 + 31 - t] = A[32 - b * 32 + t]", None),
        ("B[b * 32 + t] = A[b * 32 + t]\nB[b * 32 + t] = B[63 - b * 32 - t]", "race"),
        ("B[b * 32] = A[t]\nB[b * 32 + t] = A[63 - b * 32 - t]", "race"),
        ("B[b * 32] = A[0]\nB[b * 32 + t] = A[63 - b * 32 - t]", None),
        ("S = T.alloc_shared((32,))\nS[t] = A[32 - b * 32 + t]\nB[b * 32 + t] = S[31 - t]", None),
        ("S = T.alloc_shared((1,))\nS[0] = A[t]\nB[b * 32 + t] = A[63 - b * 32 - t]", "race"),
    ],
)
def test_a_scheduled_stage_is_blamed_only_for_what_no_barrier_mends(body, expected):
    assert code(on_vectors(nest(GRID, body)), on_vectors(REVERSE)) == expected


@pytest.mark.parametrize(
    ("key", "barrier", "expected"),
    [("hand_threaded", "", "race"), ("hand_threaded", 'T.tvm_storage_sync("shared")\n', None), ("other", "", None)],
)
def test_hand_threaded_code_must_have_its_barriers(key, barrier, expected):
    body = f't = T.launch_thread("threadIdx.x", 64)\nS = T.alloc_shared((64,))\nS[t] = A[t]\n{barrier}B[t] = S[63 - t]'
    region = f'with T.attr(0, "{key}", 0):\n{indent(body)}'
    assert code(on_vectors(f'with T.sblock("all"):\n{indent(region)}'), on_vectors(REVERSE)) == expected


def test_a_cross_thread_reduction_is_no_race():
    block = """with T.sblock("sum"):
    k = T.axis.reduce(64, t)
    with T.init():
        B[0] = T.float32(0)
    B[0] = B[0] + A[k]"""
    stage, source = (kernel(nest(loops, block), A=(64,), B=(1,)) for loops in (THREADS, [("t", 64, "")]))
    assert code(stage, source) is None


def test_the_dump_that_brings_a_race_between_blocks_is_named(tmp_path):
    racy = "B[b * 32 + t] = 0\nB[63 - b * 32 - t] = A[b * 32 + t]"
    launched = f'b = T.launch_thread("blockIdx.x", 2)\nt = T.launch_thread("threadIdx.x", 32)\n{racy}'
    for name, body in {"0_input": REVERSE, "1_Bind": nest(GRID, racy), "2_ThreadSync": launched}.items():
        (tmp_path / f"{name}.tir").write_text(on_vectors(body))
    (verdict,) = api.check(tmp_path)
    assert (verdict.rows[verdict.bad].stage.name, verdict.error.code) == ("1_Bind", "race")


@pytest.mark.parametrize(("stride", "expected"), [(2, "race"), (4, None)])
@pytest.mark.parametrize("threads", [1, 4, 32])
@pytest.mark.parametrize(
    "body",
    [
        "for i in T.parallel(8):\n    for j in T.parallel(4):\n        B[i * {0} + j] = A[i, j]",
        "for i in T.parallel(8):\n    for j in range(4):\n        B[i * {0} + j] = A[i, j]",
        "V = T.decl_buffer((8, 4), data=B.data, strides=({0}, 1))\nT.copy(A[0:8, 0:4], V[0:8, 0:4])",
    ],
)
def test_windows_that_overlap_race_in_a_source_and_in_a_stage(body, threads, stride, expected):
    text = tiles(body.format(stride), threads, A=(8, 4), B=(32,))
    source = kernel(f"for i, j in T.grid(8, 4):\n    B[i * {stride} + j] = A[i, j]", A=(8, 4), B=(32,))
    assert (code(text), code(text, source)) == (expected, expected)


def test_a_race_between_blocks_is_blamed_on_the_source_and_not_on_the_barriers():
    (verdict,) = api.check(api.parse(on_vectors(nest(GRID, "B[t] = A[b * 32 + t]"))))
    assert (verdict.error.code, verdict.bad) == ("race", 0)
