import re

import numpy as np
import pytest
import tile_programs
from helpers import FRAGMENT, barriers, check, fault, indent, kernel, seeds, tiles, whole_numbers

from irtool import api


@pytest.mark.parametrize("seed", seeds(60))
def test_generated_programs(seed):
    text, inputs, expected = tile_programs.tile_program(seed)
    target = ("cuda:sm_90", "cuda:sm_75", "rocm")[seed % 3]
    assert api.run(check(text, inputs, expected, target=target), inputs).warnings == []
    if seed % 4 == 0:
        assert api.check(api.parse(text), target=target, trials=8)[0].error is None


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        (kind, dtype)
        for dtype in ("int8", "int64", "uint32", "uint64", "float16", "bfloat16", "float64", "bool")
        for kind in ("max", "min", "abssum", "bitand")[: 3 if "float" in dtype else 4]
    ],
)
def test_idle_threads_give_the_identity(kind, dtype):
    limits = np.iinfo(dtype) if "int" in dtype else None
    edge = (
        {"max": limits.min, "min": limits.max, "bitand": limits.max}.get(kind, 1) if limits else 1 - 2 * (kind == "max")
    )
    a = np.full(5, edge * (dtype != "bool" or kind != "max"), "float32" if dtype == "bfloat16" else dtype)
    body = f'x = T.alloc_buffer(5, "{dtype}", {FRAGMENT})\nT.copy(A, x)\nT.reduce(x, B, "{kind}", 0)'
    want = a.sum(dtype=a.dtype) if kind == "abssum" else a[0]
    check(tiles(body, 7, A=((5,), dtype), B=((1,), dtype)), {"A": a}, {"B": [want]})


def test_half_precision_accumulates_in_float32():
    body = f'x = T.alloc_buffer(4096, "float16", {FRAGMENT})\nT.copy(A, x)\nT.reduce(x, B, "sum", 0)\nT.cumsum(x, C, 0)'
    text = tiles(body, 1, A=((4096,), "float16"), B=((1,), "float16"), C=((4096,), "float16"))
    check(text, {"A": np.ones(4096, "float16")}, {"B": [4096], "C": np.arange(1, 4097).astype("float16")})


def test_a_tile_may_hang_over_a_symbolic_edge():
    body = f"""
        x = T.alloc_buffer((4, 64), {FRAGMENT})
        y = T.alloc_buffer(4, {FRAGMENT})
        T.fill(y, 0)
        for k in range(T.ceildiv(n, 64)):
            T.copy(A[0:4, k * 64:k * 64 + 64], x)
            T.reduce(x, y, "sum", -1, clear=False)
        for i in T.parallel(4):
            for j in T.parallel(n):
                B[i, j] = A[i, j] - y[i]
    """
    a = whole_numbers((3, 150))
    check(tiles(body, A=(3, "n"), B=(3, "n")), {"A": a}, {"B": a - a.sum(axis=1, keepdims=True)})


@pytest.mark.parametrize("scope", ["shared", "local.fragment"])
def test_a_copy_goes_by_the_operand_nearer_to_the_threads(scope):
    body = f"""
        x = T.alloc_buffer((4, 16), scope="{scope}")
        for k in range(T.ceildiv(n, 4)):
            T.copy(A[k * 4:T.min(k * 4 + 4, n), 0:10], x)
            T.reduce(x, C[k, 0:16], "sum", 0)
            T.copy(x, B[k * 4:T.min(k * 4 + 4, n), 0:10])
    """
    a = whole_numbers((7, 10))
    sums = np.pad(a, ((0, 1), (0, 6))).reshape(2, 4, 16).sum(axis=1)
    check(tiles(body, A=("n", 10), B=("n", 10), C=(2, 16)), {"A": a}, {"B": a, "C": sums})


def test_a_recurrence_over_rows_stays_in_registers():
    body = f"""
        x = T.alloc_buffer((16, 64), {FRAGMENT})
        h = T.alloc_buffer(64, {FRAGMENT})
        T.copy(A, x)
        T.fill(h, 0)
        for t in range(16):
            for j in T.parallel(64):
                h[j] = h[j] + x[t, j]
                x[t, j] = h[j]
        T.copy(x, B)
    """
    a = whole_numbers((16, 64))
    assert "shared" not in api.text(check(tiles(body, A=a.shape, B=a.shape), {"A": a}, {"B": a.cumsum(axis=0)}))


@pytest.mark.parametrize(
    ("shape", "view", "stays"),
    [((8, 64), (8, 4, 16), True), ((512,), (32, 16), True), ((8, 64), (32, 1, 16), False), ((2, 6, 8), (6, 16), False)],
)
def test_a_reshaped_fragment(shape, view, stays):
    a = whole_numbers(shape)
    peaks, names = a.reshape(view).max(axis=-1), "ijk"[: len(shape)]
    step = f"y[{', '.join(names)}] = x[{', '.join(names)}] * 2"
    for name, size in zip(names[::-1], shape[::-1], strict=True):
        step = f"for {name} in T.parallel({size}):\n{indent(step)}"
    body = "".join(f"{name} = T.alloc_buffer({shape}, {FRAGMENT})\n" for name in "xy")
    body += f"T.copy(A, x)\ngroups = T.Buffer({view}, data=x.data, {FRAGMENT})\n"
    body += f'T.reduce(groups, C, "max", -1)\n{step}T.copy(y, B)'
    lowered = check(tiles(body, A=shape, B=shape, C=peaks.shape), {"A": a}, {"B": a * 2, "C": peaks})
    assert not stays or "shared" not in api.text(lowered)


def test_a_variable_starts_at_zero_and_private_memory_is_each_thread_s():
    body = """
        v = T.alloc_buffer(1, "int32", scope="local.var")
        own = T.alloc_local(2, "int32")
        T.copy(A[tx * 2:tx * 2 + 2], own)
        for i in T.parallel(2):
            v[0] += own[i]
        B[tx] = v[0]
    """
    a = whole_numbers(128, "int32")
    check(tiles(body, A=((128,), "int32"), B=((64,), "int32")), {"A": a}, {"B": a.reshape(64, 2).sum(axis=1)})


def test_two_groups_reduce_at_once_on_barriers_of_their_own():
    body = f"""
        x = T.alloc_buffer(2048, {FRAGMENT})
        y = T.alloc_buffer(2048, {FRAGMENT})
        if tx < 64:
            T.copy(A[0, 0:2048], x)
            T.reduce(x, B[0], "sum", 0)
        else:
            T.copy(A[1, 0:2048], y)
            T.reduce(y, B[1], "sum", 0)
    """
    a = whole_numbers((2, 2048))
    text = api.text(check(tiles(body, 160, A=(2, 2048), B=(2,)), {"A": a}, {"B": a.sum(axis=1)}))
    assert re.findall(r'sync\("shared"(.*)\)', text) == [", 1, 64", ", 2, 96"]


def test_a_softmax_needs_no_memory_but_registers():
    body = f"""
        x = T.alloc_buffer((7, 100), {FRAGMENT})
        peak = T.alloc_buffer(7, {FRAGMENT})
        T.fill(peak, 0)
        T.copy(A, x)
        T.reduce(x, peak, "max", 1, False)
        for i in T.parallel(7):
            for j in T.parallel(100):
                B[i, j] = x[i, j] - peak[i]
    """
    a = whole_numbers((7, 100))
    lowered = check(tiles(body, A=(7, 100), B=(7, 100)), {"A": a}, {"B": a - a.max(axis=1, keepdims=True)})
    assert (barriers(lowered), "shared" in api.text(lowered)) == ([], False)


def with_layouts(first, second=""):
    layouts = [f", layout=T.Fragment({each})" if each else "" for each in (first, second)]
    lines = [f"{name} = T.alloc_buffer((8, 8), {FRAGMENT}{each})" for name, each in zip("xy", layouts, strict=True)]
    return tiles("\n".join([*lines, "T.copy(A, x)", "T.copy(x, y)", "T.copy(y, B)"]), A=(8, 8), B=(8, 8))


@pytest.mark.parametrize(
    "layout",
    [
        "lambda i, j: (j * 8 + i, 0)",
        "lambda i, j: (i, 7 - j)",
        "lambda i, j, r: (r * 16 + j % 2 * 8 + i, j // 2), replicate=4",
        "lambda i, j: ((i * 8 + j) // 2 % 16, (i * 8 + j) // 32 * 2 + j % 2)",
    ],
)
def test_a_written_layout_is_kept_and_handed_on(layout):
    a = whole_numbers((8, 8))
    assert barriers(check(with_layouts(layout), {"A": a}, {"B": a})) == []
    assert f"T.Fragment({layout})" in api.text(api.lower(api.parse(with_layouts(layout)), "infer-layouts").module)


@pytest.mark.parametrize(
    ("layout", "code", "message"),
    [
        ("lambda i, j: (i, j // 2)", "illegal", "this layout puts both `x[0, 0]` and `x[0, 1]` in slot 0 of thread 0"),
        ("lambda i, j: (i * 16 + j, 0)", "illegal", "this layout puts `x[4, 0]` in slot 0 of thread 64"),
        ("lambda i, j: (i // j, j)", "illegal", "this layout has no value for some element"),
        ("lambda i, j: (i ^ j, j)", "unsupported", "a layout's thread must be a sum of digits of its indices"),
        ("lambda i: (i, 0)", "type", "expected a lambda from 2 indices to (thread, slot)"),
        ("lambda i, j: (i + tx, j)", "type", "a thread and a slot are int32s"),
    ],
)
def test_a_written_layout_is_verified(layout, code, message):
    found = fault(lambda: api.lower(api.parse(with_layouts(layout))))
    assert (found[0], found[1][: len(message)]) == (code, message)


def test_written_layouts_that_conflict_are_both_shown():
    with pytest.raises(api.Diagnostic) as caught:
        api.lower(api.parse(with_layouts("lambda i, j: (i, j)", "lambda i, j: (j, i)")))
    labels = {text for _, text in caught.value.labels}
    assert labels == {"", "T.Fragment(lambda i, j: (i, j))", "T.Fragment(lambda i, j: (j, i))"}


@pytest.mark.parametrize(
    ("statement", "code", "place"),
    [
        ("T.tcgen05_gemm(x, x, x)", "unsupported", "T.tcgen05_gemm(x, x, x)"),
        ("T.tma_load(x, A)", "unsupported", "T.tma_load(x, A)"),
        ('T.reduce(x, y, "bitor", 1)', "type", 'T.reduce(x, y, "bitor", 1)'),
        ('T.reduce(x, y, "sum", 2)', "type", 'T.reduce(x, y, "sum", 2)'),
        ('T.reduce(x, y, "sum", 0)', "type", 'T.reduce(x, y, "sum", 0)'),
        ('T.reduce(x, y, "mean", 1)', "unsupported", '"mean"'),
        ('T.reduce(x, y, "variance", 1, False)', "type", 'T.reduce(x, y, "variance", 1, False)'),
        ("T.copy(A, x[0:2, 0:8])", "type", "T.copy(A, x[0:2, 0:8])"),
        ("T.copy(x[0:4, 0:8], x[0:4, 4:8])", "type", "T.copy(x[0:4, 0:8], x[0:4, 4:8])"),
        ("if tx % 2 == 0:\n    T.fill(x, 0)", "unsupported", "T.fill(x, 0)"),
        ("for i in T.parallel(4):\n    for j in T.parallel(8):\n        y[i] += x[i, j]", "race", "y[i] += x[i, j]"),
    ],
)
def test_what_is_refused(statement, code, place):
    text = tiles(f"x = T.alloc_buffer((4, 8), {FRAGMENT})\ny = T.alloc_buffer(4, {FRAGMENT})\n{statement}", A=(4, 8))
    assert fault(lambda: api.lower(api.parse(text)))[::2] == (code, place)


def test_tilelang_s_handles_and_omitted_layouts(irtool, tmp_path):
    body = """
        for bx in T.thread_binding(1, thread="blockIdx.x"):
            tx: T.int32 = T.launch_thread_idx(0)
            ty: T.int32 = T.launch_thread_idx(1)
            with T.sblock("tilelang_root"):
                x = T.handle("float32", "local.fragment")
                T.sblock_attr({"layout_map": {x: metadata["tl.Fragment"][0]}, "tl.launch_threads": [16, 3, 1]})
                x_1 = T.sblock_alloc_buffer((8,), data=x, scope="local.fragment")
                T.attr(None, "threadblock_swizzle_pattern", T.tvm_tuple("rasterization2DRow", 10))
                T.copy(T.region(A[1, 0], 1, 1, 8), T.region(x_1[0], 2, 8), -1, T.bool(False), 0)
                T.cumsum(x_1[0:8], B[0:8], 0, T.bool(True))
    """
    a = whole_numbers((2, 8))
    check(kernel(body, A=(2, 8), B=(8,)), {"A": a}, {"B": a[1, ::-1].cumsum()[::-1]})
    (tmp_path / "a.tir").write_text(kernel(body, A=(2, 8), B=(8,)))
    assert irtool("fmt", "a.tir")[2] == "note: a.tir:8 omits a layout, so irtool infers its own\n"


@pytest.mark.parametrize(
    ("passes", "needed"),
    [("lower-tile-ops", "infer-layouts"), ("infer-layouts,simplify", "lower-tile-ops")],
)
def test_a_pass_run_too_early_names_the_one_that_it_needs(passes, needed):
    assert fault(api.lower, api.parse(with_layouts("")), passes)[1].endswith(f"must come after {needed}")
