"""Calls of a module's own functions, `return`, let expressions, and builtins that irtool only reads."""

import numpy as np
import pytest
from helpers import check, fault, indent, kernel, tiles, whole_numbers
from split_modules import module

from irtool import api
from irtool.diagnostics import Source

A = whole_numbers((8,), "int32", low=0)
INTS = {"A": ((8,), "int32"), "B": ((8,), "int32")}


def private(signature, body):
    return f"@T.prim_func(private=True, s_tir=True)\ndef {signature}:\n{indent(body)}"


def as_written(text):
    return api.text(api.whole(api.read(Source("text", text), None, {}, links=False)))


FIRST_ABOVE = private(
    'first_above(X: T.Buffer((8,), "int32"), least: T.int32) -> T.int32',
    "for k in range(8):\n    if X[k] > least:\n        return k\nreturn -1",
)
ADD_TO = private(
    'add_to(pointer: T.handle("int32", "global"), amount: T.int32)',
    'X = T.decl_buffer((1,), "int32", data=pointer)\nif amount == 0:\n    return\nX[0] = X[0] + amount',
)


def test_a_call_gives_the_value_that_a_loop_returns():
    text = module(FIRST_ABOVE, tiles("B[tx] = Module.first_above(A.data, A[tx]) * 2", 8, **INTS))
    check(text, {"A": A}, {"B": [2 * (np.argmax(each < A) if (each < A).any() else -1) for each in A]})


@pytest.mark.parametrize(
    "pointer",
    [
        "T.address_of(B[tx])",
        'T.tvm_access_ptr(T.type_annotation("int32"), B.data, tx, 1, 3)',
        'T.tvm_access_ptr(T.type_annotation("int32"), T.address_of(B[1]), tx - 1, 1, 3)',
    ],
)
def test_a_call_writes_through_a_pointer(pointer):
    body = f"B[tx] = 1\nModule.add_to({pointer}, A[tx])\nModule.add_to({pointer}, tx)"
    check(module(ADD_TO, tiles(body, 8, **INTS)), {"A": A}, {"B": 1 + A + np.arange(8)})


def test_an_external_call_of_a_module_s_function_is_a_call():
    body = 'B[tx] = 0\nT.call_extern("int32", "add_to", T.address_of(B[tx]), A[tx])'
    check(module(ADD_TO, tiles(body, 8, **INTS)), {"A": A}, {"B": A})


def test_a_call_that_may_not_run_is_refused():
    text = module(FIRST_ABOVE, tiles("B[tx] = T.if_then_else(tx < 4, Module.first_above(A.data, 3), 0)", 8, **INTS))
    assert fault(api.parse, text)[:2] == ("unsupported", "this call may run never, or more than once")


def test_recursion_is_refused():
    text = module(private("again(n: T.int32)", "Module.again(n - 1)"), kernel("Module.again(3)", **INTS))
    assert fault(api.parse, text)[:2] == ("unsupported", "`again` calls itself, which is not supported")


@pytest.mark.parametrize(("depth", "calls"), [(8, 8), (40, 1)])
def test_too_many_calls_are_refused(depth, calls):
    levels = [private(f"f{at}()", f"Module.f{at + 1}()\n" * calls) for at in range(depth)]
    assert fault(api.parse, module(*levels, private(f"f{depth}()", "pass")), function="f0")[0] == "limit"


def test_a_wrong_number_of_arguments_is_located():
    text = module(ADD_TO, kernel("Module.add_to(B.data)", **INTS))
    assert fault(api.parse, text) == ("type", "`add_to` takes 2 arguments, not 1", "Module.add_to(B.data)")


def test_a_thread_that_returns_does_no_more():
    body = """
    B[tx] = 0
    if A[tx] > 6:
        return
    for k in range(8):
        if k == A[tx]:
            T.thread_return()
        B[tx] = B[tx] + 2
    B[tx] = -1
    """
    check(tiles(body, 8, **INTS), {"A": A}, {"B": np.where(A > 6, 0, 2 * A)})


def test_the_host_returns_before_a_launch():
    loop = 'for i in T.thread_binding(8, thread="blockIdx.x"):\n    B[i] = A[i] + {}'
    text = kernel(f"{loop.format(1)}\nif n > 2:\n    return 0\n{loop.format(2)}", **INTS, n="int32")
    for n, added in ((3, 1), (2, 2)):
        check(text, {"A": A, "n": np.int32(n)}, {"B": A + added})


def test_let_expressions_nest_and_may_share_a_variable():
    line = "B[tx] = T.Let(x * T.Let(x + 1, where={x: x * 2}) + x, where={x: A[tx]})"
    text = kernel(f'x = T.int32()\ntx = T.launch_thread("threadIdx.x", 8)\n{line}', **INTS)
    check(text, {"A": A}, {"B": A * (2 * A + 1) + A})
    assert f"    {line}\n" in as_written(text)


def test_launches_that_share_a_thread_variable_are_printed_so():
    launch = "with T.launch_thread(tx, 8):\n    B[tx] = {}[tx] + 1"
    text = kernel(f'tx = T.env_thread("threadIdx.x")\n{launch.format("A")}\n{launch.format("B")}', **INTS)
    assert as_written(text) == text
    check(text, {"A": A}, {"B": A + 2})


@pytest.mark.parametrize(
    "line",
    [
        'T.evaluate(T.cuda.nanosleep(A.data, "text", [1, A[0]], scope="cta"))',
        'T.evaluate(T.call_packed("log", T.tvm_stack_make_shape(8), A))',
        'B[0] = T.call_extern("int32", "peek", T.address_of(A[3]))',
        'C = T.decl_buffer((8,), data=T.lookup_param("weights"))',
    ],
)
def test_what_has_no_meaning_here_is_printed_and_never_run(line):
    text = kernel(line, **INTS)
    assert as_written(text) == text
    assert fault(api.parse, text)[0] == "unsupported"


def test_a_type_error_around_an_unknown_builtin_is_not_the_user_s():
    text = kernel("B[0] = T.Select(T.cuda.vote(1), 1, 0)", **INTS)
    assert fault(as_written, text) == ("unsupported", "`T.cuda.vote` is not supported", "T.cuda.vote(1)")


@pytest.mark.parametrize(("start", "stop", "step"), [(7, -1, -2), (0, 8, 3), (2, 8, -1), (5, 0, -5)])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_loop_takes_any_step(start, stop, step, is_symbolic):
    loop = f"for i in range({start}, {stop}, {'n' if is_symbolic else step}):\n    B[0] = B[0] * 10 + i"
    text = tiles(f"B[0] = 1\n{loop}", 1, B=((1,), "int32"), n="int32")
    check(text, {"n": np.int32(step)}, {"B": [int("1" + "".join(map(str, range(start, stop, step))))]})


def test_a_view_of_another_type():
    text = tiles('H = A.view("int16")\nB[tx] = T.Cast("int32", H[2 * tx])', 8, **INTS)
    check(text, {"A": A + (5 << 16)}, {"B": A})


def test_a_let_in_a_loops_bound_may_be_declared_inside_that_loop():
    body = "for i in range(T.Let(x + x, where={x: tx % 2})):\n    x = T.int32()\n    B[tx] = B[tx] + 1"
    results = api.run(api.parse(tiles(body, 4, B=((4,), "int32"))), {"B": np.zeros(4, "int32")})
    assert results.arrays["B"].tolist() == [0, 2, 0, 2]
