"""Library calls, and TVM's operators beyond arithmetic."""

import math
from fractions import Fraction

import number_programs
import numpy as np
import pytest
from helpers import check, fault, is_blamed, kernel, nest, reread

from irtool import api


def elementwise(expression, dtype="float32", count=32, **others):
    params = {"A": ((count,), dtype), **others, "B": ((count,), dtype)}
    return kernel(nest([("i", count, "threadIdx.x")], f"B[i] = {expression}"), **params)


@pytest.mark.parametrize("make", number_programs.ALL, ids=lambda make: make.__name__)
def test_they_print_as_written_and_every_stage_runs(make):
    text, inputs, expected = make()
    assert api.text(reread(api.parse(text))) == text
    check(text, inputs, expected)


@pytest.mark.parametrize(
    ("call", "dtype", "meaning"),
    [
        ('call_pure_extern("float32", "expf"', "float32", math.exp),
        ('call_pure_extern("float32", "__expf"', "float32", math.exp),
        ('call_pure_extern("float32", "erff"', "float32", math.erf),
        ('call_pure_extern("float64", "erf"', "float64", math.erf),
        ('call_extern("float32", "expm1f"', "float32", math.expm1),
        ('call_pure_extern("float32", "rsqrtf"', "float32", lambda x: x**-0.5),
        ('call_pure_extern("float16", "htanh"', "float16", math.tanh),
        ('call_pure_extern("bfloat16", "hrint"', "bfloat16", round),
        ('call_llvm_pure_intrin("float32", "llvm.log"', "float32", math.log),
    ],
)
def test_a_library_call_has_its_meaning(call, dtype, meaning):
    text, A = elementwise(f"T.{call}, A[i])", dtype), np.arange(1, 33) / 4
    assert api.text(api.parse(text)) == text
    check(text, {"A": A}, {"B": [meaning(a) for a in A.tolist()]}, 1e-3 if "16" in dtype else 1e-6)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ('T.call_pure_extern("float32", "ns::cube", A[i])', "float32"),
        ('T.call_pure_extern("float64", "expf", A[i])', "float64"),
        ('T.call_pure_extern("float32", "powf", A[i])', "float32"),
        ("T.nextafter(A[i], A[0])", "float16"),
        ('T.Cast("uint32", T.dp4a("int32", A[i], A[i], 0))', "uint32"),
    ],
)
def test_what_has_no_meaning_here_prints_and_is_unsupported(expression, dtype):
    module = api.parse(text := elementwise(expression, dtype))
    assert api.text(module) == text
    assert fault(api.run, module)[0] == fault(api.emit, module)[0] == "unsupported"


@pytest.mark.parametrize(
    "expression", ["T.fma(A[i], A[i])", "T.clz(A[i])", 'T.vectorlow("float32", A[0:4])', "T.dp4a(A[i], A[i])"]
)
def test_wrong_operands_are_type_errors(expression):
    assert fault(api.parse, elementwise(expression))[0] == "type"


@pytest.mark.parametrize(("function", "is_wrong"), [("nearbyintf", False), ("roundf", True)])
def test_check_tells_how_a_library_rounds_ties(function, is_wrong):
    stage = elementwise(f'T.call_pure_extern("float32", "{function}", A[i])')
    assert is_blamed(stage, elementwise("T.round(A[i])")) == is_wrong


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fma_rounds_once(dtype):
    random, bits = np.random.default_rng(0), np.finfo(dtype).nmant
    A, Y = (1 + random.integers(0, 8, (2, 1024)) * 2.0 ** -random.integers(1, bits, (2, 1024))).astype(dtype)
    Z = (random.choice([-1, 1], 1024) * A * Y * 2.0 ** random.integers(-3 * bits, 2, 1024)).astype(dtype)
    Z[::4] = -(A * Y)[::4]
    text = elementwise("T.fma(A[i], Y[i], Z[i])", dtype, 1024, Y=((1024,), dtype), Z=((1024,), dtype))
    got = api.run(api.parse(text), {"A": A, "Y": Y, "Z": Z}).arrays["B"]
    for a, y, z, own, *others in np.stack([A, Y, Z, got, np.nextafter(got, -9), np.nextafter(got, 99)], 1).tolist():
        exact = Fraction(a) * Fraction(y) + Fraction(z)
        assert all(abs(Fraction(own) - exact) <= abs(Fraction(other) - exact) for other in others)


def test_undef_is_poison():
    body = 'S = T.alloc_buffer((1,), "int32", scope="local")\nS[0] = 1\nS[0] = T.undef()\nB[0] = S[0]'
    code, message, _ = fault(api.run, api.parse(kernel(body, B=((1,), "int32"))), {}, "none")
    assert (code, message) == ("uninitialized", "an undefined value reaches the output `B`")


def test_a_pass_may_drop_the_stores_of_undef():
    def padded(body):
        return kernel(nest([("i", 32, "threadIdx.x")], body), A=((20,), "int32"), B=((32,), "int32"))

    source = padded("B[i] = T.if_then_else(i < 20, A[i], T.undef())")
    assert not is_blamed(padded("if i < 20:\n    B[i] = A[i]"), source)
    assert is_blamed(padded("if i < 19:\n    B[i] = A[i]"), source)


@pytest.mark.parametrize(
    "loops",
    ["for i, j in T.grid(8, 4):", 'for i in T.thread_binding(8, thread="threadIdx.x"):\n  for j in T.vectorized(4):'],
)
def test_lowering_keeps_undef_from_an_output(loops):
    body = f"{loops}\n    B[i * 4 + j] = T.Select(A[i * 4 + j] > 0, A[i * 4 + j], T.undef())"
    assert not is_blamed(kernel(body, A=((32,), "int32"), B=((32,), "int32")))


def test_undef_in_some_lanes_is_unsupported():
    body = "B[0:4] = T.Select(A[0:4] > T.Broadcast(0, 4), A[0:4], T.Broadcast(T.undef(), 4))"
    assert fault(api.run, api.parse(kernel(body, A=((4,), "int32"), B=((4,), "int32"))))[0] == "unsupported"
