"""What a check could not judge is never ok, and the inputs and sizes reach the code."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import kernel, nest

from irtool import api
from irtool.check.trials import Draw, draw_trials

ROOT = "for i in range(8):\n    B[i] = T.sqrt(A[i] - T.float32(5000000)) * W[i]"
NEVER_FINITE = kernel(ROOT, A=(8,), W=(8,), B=(8,))
REACHED = {"A": np.full(8, 5000009, "float32")}


def each(value, dtype="float32", **params):
    return api.parse(kernel(f"for i in range(64):\n    B[i] = {value}", A=((64,), dtype), B=((64,), dtype), **params))


def test_outputs_that_are_never_finite_are_inconclusive(irtool):
    Path("k.tir").write_text(NEVER_FINITE)
    status, out, err = irtool("check", "k.tir", "--html", "k.html")
    assert (status, out.splitlines()[-1][:12], " ok " in out) == (4, "Inconclusive", False)
    assert "8 of the 8 elements of `B` cannot be compared" in err and "--inputs" in err
    assert "inconclusive" in Path("k.html").read_text()
    assert "::warning" in "".join(irtool("check", "k.tir", "--output-format", "github")[1:])
    report = json.loads(irtool("check", "k.tir", "--output-format", "json")[1])
    (function,) = report["functions"]
    assert (report["ok"], function["verdict"], len(function["gaps"])) == (False, "inconclusive", 1)
    status, _, err = irtool("check", "k.tir", "--allow-inconclusive")
    assert (status, "cannot be compared" in err) == (0, True)


def test_given_arrays_stay_fixed_and_the_rest_are_drawn():
    source = api.parse(NEVER_FINITE)
    (verdict,) = api.check(source, REACHED)
    assert (verdict.result, verdict.trials > 1) == ("ok", True)
    (verdict,) = api.check(api.parse(NEVER_FINITE.replace("W[i]", "T.abs(W[i])")), REACHED, against=source)
    assert (verdict.result, verdict.inputs["A"].tolist()) == ("finding", REACHED["A"].tolist())


def test_a_golden_is_stored_only_once_it_is_judged(irtool):
    Path("k.tir").write_text(NEVER_FINITE)
    assert (irtool("golden", "--update", "k.tir")[0], Path("k.golden").exists()) == (1, False)
    for header in ("../in.npz", "in.npz"):
        Path("k.tir").write_text(f"# irtool: lower --inputs {header}\n{NEVER_FINITE}")
        assert (irtool("golden", "--update", "k.tir")[0], Path("k.golden").exists()) == (1, False)
    np.savez("in.npz", **REACHED)
    assert (irtool("golden", "--update", "k.tir")[0], Path("k.golden").exists()) == (0, True)


def test_inputs_are_drawn_again_until_outputs_are_finite():
    value = "T.sqrt(T.float32(0.02) - A[i]) + T.sqrt(A[i] - T.float32(0.0009))"
    assert api.check(each(value))[0].result == "ok"
    assert api.check(each(f"{value} + T.float32(1)"), against=each(value))[0].result == "finding"


@pytest.mark.parametrize(
    ("source", "wrong", "options"),
    [
        ("T.min(A[i], T.float32(57344))", "T.min(A[i], T.float32(65504))", {}),
        ("A[i] * T.float32(2)", "T.max(A[i], T.float32(-30000)) * T.float32(2)", {}),
        ("A[i] / T.max(T.abs(A[i]), T.float32(1e-12))", "A[i] / T.max(T.abs(A[i]), T.float32(1e-9))", {}),
        ("T.Select(A[i] > 5000, 0, A[i])", "T.Select(A[i] >= 5000, 0, A[i])", {"dtype": "int32"}),
        ("T.round(A[i])", "T.floor(A[i] + T.float32(0.5))", {}),
        ("A[i] * T.float32(0)", "T.float32(0)", {}),
        ("A[i] + n // 4", "A[i] + T.truncdiv(n, 4)", {"dtype": "int32", "n": "int32"}),
        ("A[i] + n", 'A[i] + T.Cast("int32", T.Cast("int16", n))', {"dtype": "int32", "n": "int32"}),
    ],
    ids=["clamp", "new_clamp", "epsilon", "threshold", "halves", "specials", "negative_scalar", "large_scalar"],
)
def test_inputs_reach_what_the_kernel_names(source, wrong, options):
    assert api.check(each(wrong, **options), against=each(source, **options))[0].error.code == "mismatch"
    assert api.check(each(source, **options))[0].result == "ok"


@pytest.mark.parametrize("skipped", ["k >= 3000", "i >= 32 and k >= 32"], ids=["past_a_chunk", "two_at_once"])
def test_sizes_pass_each_constant(skipped):
    def module(value):
        loops = nest([("i", "m", ""), ("k", "n", "")], f"if {skipped}:\n    B[i, k] = {value}\nelse:\n    B[i, k] = 1")
        return api.parse(kernel(f"m, n = T.int32(), T.int32()\n{loops}", B=("m", "n")))

    assert api.check(module(2), against=module(1))[0].error.code == "mismatch"


def test_a_size_that_is_too_large_to_run_is_a_gap():
    body = "n = T.int32()\nfor i, j, k in T.grid(n, n, n):\n    B[i] = B[i] * T.float32(0.5) + B[j] * B[k]"
    (verdict,) = api.check(api.parse(kernel(body, B=("n",))), max_work=10**7)
    assert (verdict.result, verdict.sizes[0], "is left out" in verdict.gaps[0].message) == (
        "inconclusive",
        {"n": 3},
        True,
    )


@pytest.mark.parametrize(("start", "status"), [("B[i] = 0", 0), ("pass", 4)])
def test_a_branch_that_no_input_takes_is_listed(irtool, start, status):
    body = f"{start}\nif A[i] > 0:\n    C[i] = 1\nif A[i] * 3 + A[0] == T.float32(7777.125):\n    B[i] = 1"
    Path("k.tir").write_text(kernel(nest([("i", 4, "")], body), A=(4,), B=(4,), C=(4,)))
    result = irtool("check", "k.tir")
    assert (result[0], "No input reached line 8 of the source" in result[1]) == (status, True)


def test_a_large_scatter_add_gets_repeated_indices_with_ordinary_values():
    body = "for i, k in T.grid(512, 256):\n    B[I[i], k] += T.exp(A[i, k])"
    (function,) = api.parse(kernel(body, I=((512,), "int32"), A=(512, 256), B=(512, 256))).functions
    arrays, patterns = draw_trials(function, {}, 0, None, Draw())
    assert patterns[:2] == ["a different pattern in each row", "of another scale in each row"]
    assert len(np.unique(arrays[function.params[0]][0])) < 512
