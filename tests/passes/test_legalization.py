"""TileLang's meaning for indices outside a buffer, and what it assumes."""

import numpy as np
import pytest
from helpers import assert_values, check, fault, indent, tiles, whole_numbers

from irtool import api

A = whole_numbers((3, 50))


def program(body, name="tilelang_root", **params):
    return tiles(f'with T.sblock("{name}"):\n{indent(body)}', **params)


@pytest.mark.parametrize("passes", [None, "lower-tile-ops,default"])
def test_a_negative_index_counts_from_the_end(passes):
    body = "for i in T.parallel(3):\n    B[i, -2] = A[i, -1] + A[-3, i - 50]"
    b = np.zeros((3, 4))
    b[:, -2] = A[:, -1] + A[0, :3]
    check(program(body, A=A.shape, B=b.shape), {"A": A, "B": np.zeros((3, 4))}, {"B": b}, passes=passes)


@pytest.mark.parametrize("backend", ["sim", "c"])
def test_every_global_access_is_guarded(backend):
    body = "for i in range(4):\n    B[i, tx] = A[i, tx - 1] + A[i, tx + 1]"
    padded = np.pad(A, ((0, 0), (1, 1)))
    results = api.run(api.parse(program(body, A=A.shape, B=A.shape)), {"A": A}, backend=backend)
    assert_values(results, {"B": padded[:, :-2] + padded[:, 2:]})


def test_no_other_function_gets_guards():
    text = program("B[tx] = A[2, tx]", "root", A=A.shape, B=(64,))
    assert fault(api.run, api.parse(text), {"A": A})[::2] == ("out-of-bounds", "A[2, tx]")


def test_accesses_that_are_inside_get_no_guard():
    lowered = api.lower(api.parse(program("if tx < 50:\n    B[tx] = A[2, tx]", A=A.shape, B=(50,))))
    assert "legalize-accesses" not in [stage.name for stage in lowered.stages]


def test_the_simulator_tests_an_assumption_and_emitted_code_does_not():
    module = api.parse(program("T.assume(n < 9)\nB[tx] = n", B=((64,), "int32"), n="int32"))
    assert_values(api.run(module, {"n": 8}), {"B": np.full(64, 8)})
    assert fault(api.run, module, {"n": 9})[0] == "illegal"
    assert "< 9" not in api.emit(module)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_running_maximum(reverse):
    body = f"""
        x = T.alloc_buffer((3, 50), scope="shared")
        T.copy(A, x)
        T.cummax(x, B, 1, {reverse})
    """
    step = -1 if reverse else 1
    expected = np.maximum.accumulate(A[:, ::step] - 20, axis=1)[:, ::step]
    check(program(body, A=A.shape, B=A.shape), {"A": A - 20}, {"B": expected})
