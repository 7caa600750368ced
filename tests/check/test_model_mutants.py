"""Attention, losses, norms and quantisation: mistakes that change a result are found, and sound twins pass."""

import numpy as np
import pytest
from helpers import kernel
from mutations import SOURCE_KINDS, mutants

from irtool import api

ROWS = (3, 12)


def model(body, **params):
    return kernel(body.replace("F(", "T.float32("), **params)


def rowwise(start, update, finish, **params):
    """Reduce each row of `A` into `s`, and then give each element."""
    steps = f"s: T.float32\n    s = {start}\n    for k in range(12):\n        s = {update}"
    body = f"for i in range(3):\n    {steps}\n    for k in range(12):\n        B[i, k] = {finish}"
    return model(body, **({"A": ROWS, "B": ROWS} | params))


def loss(term, **params):
    body = f"for i in range(3):\n    B[i] = F(0)\n    for k in range(12):\n        B[i] = B[i] + {term}"
    return model(body, **({"A": ROWS, "Y": ROWS, "B": (3,)} | params))


SCORES = """
    S = T.alloc_buffer((6, 6))
    for i, j in T.grid(6, 6):
        S[i, j] = F(0)
        for d in range(4):
            S[i, j] = S[i, j] + Q[i, d] * K[j, d] * F(0.5)
    for i, d in T.grid(6, 2):
        m: T.float32
        z: T.float32
        m = S[i, 0]
        z = F(0)
        B[i, d] = F(0)"""
TWO_PASSES = """
        for j in range(6):
            if j <= i:
                m = T.max(m, S[i, j])
        for j in range(6):
            if j <= i:
                z = z + T.exp(S[i, j] - m)
                B[i, d] = B[i, d] + T.exp(S[i, j] - m) * V[j, d]
        B[i, d] = B[i, d] / z"""
FLASH = """
        for j in range(6):
            if j <= i:
                top: T.let = T.max(m, S[i, j])
                z = z * T.exp(m - top) + T.exp(S[i, j] - top)
                B[i, d] = B[i, d] * T.exp(m - top) + T.exp(S[i, j] - top) * V[j, d]
                m = top
        B[i, d] = B[i, d] * (F(1) / z)"""
HEADS = {"Q": (6, 4), "K": (6, 4), "V": (6, 2), "B": (6, 2)}
GAP, P = "T.abs(A[i, k] - Y[i, k])", "T.min(T.max(A[i, k], F(0.0001)), F(0.9999))"
SQUARES, AMAX, INT8 = "s + A[i, k] * A[i, k]", "T.max(s, T.abs(A[i, k]))", {"B": (ROWS, "int8")}
LEVEL = "T.round(A[i, k] / T.max(s / F(127), F(1e-6)))"
TWINS = {
    "attention": [model(SCORES + each, **HEADS) for each in (TWO_PASSES, FLASH)],
    "cross_entropy": [
        loss(f"(F(0) - Y[i, k] * T.log({P}) - (F(1) - Y[i, k]) * T.log(F(1) - {P}))"),
        loss(f"((Y[i, k] - F(1)) * T.log(F(1) - {P}) - T.log({P}) * Y[i, k])"),
    ],
    "huber": [
        loss(f"T.Select({GAP} < F(20), F(0.5) * {GAP} * {GAP}, F(20) * ({GAP} - F(10)))"),
        loss(f"T.min({GAP}, F(20)) * ({GAP} - F(0.5) * T.min({GAP}, F(20)))"),
    ],
    "rms_norm": [
        rowwise("F(0)", SQUARES, "A[i, k] / T.sqrt(s / F(12) + F(1e-5)) * W[k]", W=(12,)),
        rowwise("F(0)", SQUARES, "W[k] * T.rsqrt(s * F(0.083333333) + F(1e-5)) * A[i, k]", W=(12,)),
    ],
    "clipped_norm": [
        rowwise("F(0)", SQUARES, "A[i, k] * F(100) / T.max(T.sqrt(s), F(100))"),
        rowwise("F(0)", SQUARES, "T.if_then_else(s <= F(10000), A[i, k], A[i, k] * F(100) * T.rsqrt(s))"),
    ],
    "quantise": [
        rowwise("F(0)", AMAX, f'T.Cast("int8", T.max(T.min({LEVEL}, F(100)), F(-100)))', **INT8),
        rowwise("F(0)", AMAX, f'T.Cast("int8", T.min(T.max({LEVEL}, F(-100)), F(100)))', **INT8),
    ],
}


def results(module):
    """What a function gives on inputs that owe nothing to `check`, at scales from 1e-6 to 1,000."""
    random, params = np.random.default_rng(1), module.functions[0].buffer_params
    shapes = {param.name: [size.value for size in param.shape] for param in params if param.name != "B"}
    for scale in (1, 1e-6, 1e-4, 1e-2, 30, 1000):
        inputs = {name: random.normal(0, scale, shape).astype("float32") for name, shape in shapes.items()}
        yield api.run(module, inputs, "none").arrays["B"]


def changes_a_result(mutant, expected):
    try:
        pairs = zip(results(mutant), expected, strict=True)
        return any(not np.allclose(got, want, 1e-3, 1e-3 * np.abs(want).mean()) for got, want in pairs)
    except api.Diagnostic:
        return True


@pytest.mark.parametrize("name", TWINS)
def test_a_sound_twin_passes(name):
    source, twin = map(api.parse, TWINS[name])
    pairs = ((twin, source), (source, twin), (api.lower(twin).module, source))
    assert [api.check(stage, against=against)[0].result for stage, against in pairs] == ["ok"] * 3


@pytest.mark.parametrize("name", TWINS)
def test_a_mutant_that_changes_a_result_is_reported(name, record_property):
    source, twin = map(api.parse, TWINS[name])
    expected = list(results(source))
    every = [mutant for kind in SOURCE_KINDS for mutant, _ in mutants(twin, kind)]
    passed = [mutant for mutant in every if api.check(mutant, against=source)[0].result != "finding"]
    record_property("reported", (len(every) - len(passed), len(every)))
    assert len(passed) < len(every) / 4
    assert [api.text(mutant) for mutant in passed if changes_a_result(mutant, expected)] == []
