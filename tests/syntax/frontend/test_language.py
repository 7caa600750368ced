"""TileLang as people type it computes what NumPy does, and what TileLang's own print of it does."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_values, check, fault, reread, whole_numbers
from typed_programs import HEAD, PROGRAMS, read, typed

from irtool import api

A = whole_numbers((8, 16))
PYTHON = os.environ.get("IRTOOL_TILELANG_PYTHON") or (importlib.util.find_spec("tilelang") and sys.executable)


@pytest.mark.parametrize("name", PROGRAMS)
def test_values(name):
    module = reread(read(PROGRAMS[name].text))
    for passes in ("none", None):
        assert_values(api.run(module, {"A": A}, passes), {"B": PROGRAMS[name].expected(A)})


@pytest.mark.skipif(not PYTHON, reason="needs TileLang, here or in the Python that IRTOOL_TILELANG_PYTHON names")
def test_tilelang_prints_a_function_with_the_same_values(tmp_path):
    for at, each in enumerate(PROGRAMS.values()):
        (tmp_path / f"kernel{at}.py").write_text(each.text)
    script = (
        f"for at in range({len(PROGRAMS)}): open(f'{{at}}.tir', 'w').write(__import__(f'kernel{{at}}').main.script())"
    )
    subprocess.run([PYTHON, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    for at, (name, each) in enumerate(PROGRAMS.items()):
        printed = api.load(tmp_path / f"{at}.tir")
        first, second = (param.name for param in printed.functions[0].params)
        np.testing.assert_array_equal(api.run(printed, {first: A}, "none").arrays[second], each.expected(A), name)


def test_a_launch_is_read_as_tilelang_prints_it():
    text = f"""{HEAD}
n = T.dynamic("n")
unused = T.symbolic("unused")

@T.prim_func
def scale(X: T.Tensor((n, 64), T.half), by: T.float32):
    with T.Kernel(n, 2) as (row, half):
        for j in T.Parallel(32):
            x = T.alloc_local((1,), T.float32)
            X[row, half * 32 + j] *= by
"""
    assert api.text(read(text)) == (
        "@T.prim_func(s_tir=True)\n"
        'def scale(X: T.Buffer(("n", 64), "float16"), by: T.float32):\n'
        "    n = T.int32()\n"
        '    for row in T.thread_binding(n, thread="blockIdx.x"):\n'
        '        for half in T.thread_binding(2, thread="blockIdx.y"):\n'
        '            tx = T.launch_thread("threadIdx.x", 128)\n'
        '            with T.sblock("tilelang_root"):\n'
        "                T.reads()\n"
        "                T.writes()\n"
        '                x = T.sblock_alloc_buffer((1,), scope="local")\n'
        "                for j in T.parallel(32):\n"
        '                    X[row, half * 32 + j] = T.Cast("float16", T.Cast("float32", X[row, half * 32 + j]) * by)\n'
    )
    assert api.text(api.parse(text)) == api.text(read(text))  # whatever the file's name


@pytest.mark.parametrize(("domain", "blocks", "group"), [((3, 5), 4, 2), ((2, 3, 4), 5, 8), ((7,), 9, 8)])
def test_persistent_blocks_take_each_tile_once(domain, blocks, group):
    names = ", ".join("ijk"[: len(domain)])
    body = f"for {names} in T.Persistent({list(domain)}, {blocks}, bx, {group}):\n    B[{names}] += 1"
    text = typed(body, threads=1, B=(domain, "int32")).replace("T.Kernel(1", f"T.Kernel({blocks}")
    check(api.text(read(text)), {"B": np.zeros(domain, "int32")}, {"B": np.ones(domain)})


def test_a_pointer_parameter_becomes_its_tensor():
    text = typed("B[0] = X[1]", threads=1, P="ptr", B=(1,))
    text = text.replace("    with T.Kernel", "    X = T.make_tensor(P, (2,), T.float32)\n    with T.Kernel")
    assert_values(api.run(read(text), {"P": np.array([3, 4], "float32")}), {"B": [4]})


def test_what_has_no_bearing_on_values_is_passed_over_with_a_note():
    body = "T.annotate_layout({B: tilelang.layout.make_swizzled_layout(B)})\nT.print(B)\nT.clear(B)"
    module = read(typed(body, B=(4,)))
    assert api.text(module) == api.text(read(typed("T.clear(B)", B=(4,))))
    assert module.source.notes == [
        "kernel.py:9 gives a layout, but irtool infers its own",
        "kernel.py:10 prints, which irtool passes over",
    ]


BEFORE = """
from helpers import imported_macro
def plain(out):
    T.clear(out)
def branches(x):
    return 1 if x > 0 else 0
@T.macro
def first(x):
    y = x[0] + 1
    return y
"""


@pytest.mark.parametrize(
    ("body", "code", "message", "place"),
    [
        ("imported_macro(B)", "unsupported", "`imported_macro` is Python code, which irtool never", "imported_macro"),
        ("x = imported_macro()", "unsupported", "`imported_macro` is Python code", "imported_macro"),
        ("s = T.PersistentTileScheduler(4)", "unsupported", "`T.PersistentTileScheduler` is Python code", "T.Pers"),
        ("try:\n    B[0] = 1\nfinally:\n    pass", "unsupported", "this statement is Python code", "try:"),
        ("x = T.alloc_tmem((4, 4), T.float32)", "unsupported", "`T.alloc_tmem` is not supported", "T.alloc_tmem"),
        ("T.clc_try_cancel(B[0])", "unsupported", "`T.clc_try_cancel` is not supported", "T.clc_try_cancel"),
        ("T.copy(B, B, annotations={'new': 1})", "unsupported", "the option `new` is not supported", "T.copy"),
        ("if B[0] > 0:\n    return", "unsupported", "a `return` cannot stand in a branch", "return"),
        ("for x in [1]:\n    if B[0] > 0:\n        break", "unsupported", "a `break` of a Python loop", "break"),
        ("plain(B)", "illegal", "TileLang would drop this", "T.clear(out)"),
        ("[T.clear(x) for x in (B,)]", "illegal", "TileLang would drop this", "[T.clear"),
        ("B[0] = B[1] > 0 and first(B) > 0", "illegal", "a macro cannot stand behind `and`", "y = x[0] + 1"),
        ("x = 0\nfor i in range(4):\n    x += B[i]\nB[0] = x", "illegal", "`x` has its value from a block that", "x"),
        (
            "xs = []\nfor i in range(4):\n    xs.append(i)\nfor i in range(4):\n    B[i] = xs[0]",
            "illegal",
            "this uses",
            "B[i] = xs",
        ),
        ("B[0] = branches(B[1])", "type", "only a kernel or a macro can branch", "1 if x > 0"),
        ("B[0] = max(B[1], 0)", "type", "Python's `max` cannot take a value of the running kernel", "max("),
        ("for i in range(2):\n    B[i] = [1, 2][i]", "type", "an index into a list must be a constant", "[1, 2][i]"),
        ("n = 0\nwhile n < 4:\n    n += 1", "type", "this test is always true", "while n < 4:"),
        ("B[0, 0] = 1", "type", "`B` has 1 dimension", "B[0, 0]"),
        ("B += 1", "type", "expected a number or an expression", "B += 1"),
        ("T.copy(B, T.alloc_shared((5,), T.float32))", "type", "`B` and `buffer` have different shapes", "T.copy"),
        ("T.copy(B)", "type", "`T.copy` cannot take these arguments: missing a required argument: 'dst'", "T.copy"),
        ("T.reduce_summ(B, B)", "type", "unknown name `T.reduce_summ`", "T.reduce_summ"),
        ("B[0] = colum", "type", "unknown name `colum`", "colum"),
        ("B[0] = 1 // 0", "type", "Python raises ZeroDivisionError here", "1 // 0"),
        ("first()", "type", "`first` needs its `x`", "first()"),
    ],
)
def test_a_refusal_is_at_its_line(body, code, message, place):
    found = fault(read, typed(body, BEFORE, B=(4,)))
    assert (found[0], found[1][: len(message)], found[2][: len(place)]) == (code, message, place)


def test_a_fault_of_a_run_points_into_the_macro():
    before = "@T.macro\ndef put(out, é):\n    out[é - é] = é"
    text = typed("S = T.alloc_shared((1,), T.int32)\nput(S, T.get_thread_binding())\nB[0] = S[0]", before, B=(1,))
    assert fault(api.run, read(text))[::2] == ("race", "out[é - é]")
