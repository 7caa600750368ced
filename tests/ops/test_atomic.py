"""Atomics: their values at every stage, their order, the barriers around them, and what is refused."""

import numpy as np
import pytest
from helpers import barriers, check, fault, is_blamed, kernel, nest, seeds, tiles
from operation_programs import COMBINERS, scatter, tickets

from irtool import api

ADD = "T.atomic_add_elem_op(T.access_ptr({}, 1, 3), {})"
DRAW = "T.atomic_add_ret_elem_op(T.access_ptr(N[0], 1, 3), 1)"


def in_threads(body, **params):
    return kernel(nest([("tx", 64, "threadIdx.x")], body), N=((1,), "int32"), **params)


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("name", COMBINERS)
def test_scattered_updates(name, seed):
    check(*scatter(name, "int32", seed))


@pytest.mark.parametrize("seed", seeds(10))
def test_each_ticket_is_drawn_once(seed):
    check(*tickets(seed))


def test_threads_that_hold_copies_of_a_fragment_update_once():
    body = f"""x = T.alloc_buffer((4, 64), scope="local.fragment")
y = T.alloc_buffer((4,), scope="local.fragment")
T.copy(A, x)
T.reduce(x, y, "sum", dim=1)
T.atomicadd(y, B)
for i in T.parallel(4):
    y[i] = y[i] * 2
    {ADD.format("B[i]", "y[i]")}
T.atomicadd(1, B)"""
    inputs = {"A": np.ones((4, 64), "float32"), "B": np.zeros(4, "float32")}
    check(tiles(body, A=(4, 64), B=(4,)), inputs, {"B": [193] * 4})


@pytest.mark.parametrize(
    ("second", "count", "total"),
    [
        (ADD.format("N[0]", 2), 0, 192),
        ("T.atomic_min_elem_op(T.access_ptr(N[0], 1, 3), 60 + tx)", 1, 60),
        ("if tx == 0:\n    N[0] = N[0] * 2", 1, 128),
        (ADD.format("N[0]", "N[0]"), 2, 64 + 64 * 64),
    ],
)
def test_only_atomics_that_commute_need_no_barrier(second, count, total):
    text = in_threads(f"{ADD.format('N[0]', 1)}\n{second}")
    assert len(barriers(check(text, {"N": np.zeros(1, "int32")}, {"N": [total]}))) == count


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ('T.call_extern("handle", "AtomicAdd", N[0], 1)', ADD.format("N[0]", 1)),
        ('N[0] = T.call_extern("int32", "AtomicAddRet", N[0], 1) + 1', f"N[0] = {DRAW} + 1"),
        ("T.atomicadd(1, T.region(N[0], 2, 1), T.uint1(False), 0)", "T.atomicadd(1, N)"),
    ],
)
def test_the_spellings_of_tilelang_0_1_7(older, newer):
    assert api.text(api.parse(in_threads(older))) == api.text(api.parse(in_threads(newer)))


def test_an_atomic_races_with_a_plain_access():
    text = tiles(f"{ADD.format('N[0]', 1)}\nB[tx] = N[0]", N=((1,), "int32"), B=((64,), "int32"))
    assert fault(api.run, api.parse(text), {"N": np.zeros(1, "int32")})[0] == "race"


def test_check_finds_an_update_that_is_lost():
    source, wrong = (in_threads(f"if tx < {count}:\n    {ADD.format('N[0]', 1)}") for count in (64, 63))
    assert not is_blamed(source)
    assert is_blamed(wrong, source)


@pytest.mark.parametrize(
    ("body", "code", "at"),
    [
        (f"while {DRAW} < 9:\n    pass", "unsupported", DRAW),
        (f"N[0] = T.if_then_else(tx < 3, {DRAW}, 0)", "unsupported", DRAW),
        (f"if tx < 3 and {DRAW} < 9:\n    pass", "unsupported", DRAW),
        (ADD.format("N[0]", "1, 4"), "unsupported", ADD.format("N[0]", "1, 4")),
        (ADD.format("S[0]", 1), "unsupported", "S[0]"),
        ("T.atomic_or_elem_op(F[0], 1)", "unsupported", "F[0]"),
        (f"x = T.alloc_local((1,))\n{ADD.format('x[0]', 1)}", "type", ADD.format("x[0]", 1)),
    ],
)
def test_what_is_refused(body, code, at):
    assert fault(api.parse, in_threads(body, S=((1,), "int8"), F=(1,)))[::2] == (code, at)


def test_an_atomic_outside_the_loop_over_threads_is_refused():
    body = f"{ADD.format('N[0]', 1)}\n" + nest([("tx", 32, "threadIdx.x")], "B[bx, tx] = 0")
    module = api.parse(kernel(nest([("bx", 2, "blockIdx.x")], body), N=((1,), "int32"), B=(2, 32)))
    assert fault(api.lower, module)[::2] == ("unsupported", ADD.format("N[0]", 1))
