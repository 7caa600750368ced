"""The comparison with a function that says what the author meant."""

import json
from pathlib import Path

import numpy as np
import pytest

from irtool import api

SAMPLES = Path(__file__).parents[2] / "samples"
SOFTMAX = """
import numpy as np

def softmax(A):
    e = np.exp(A - A.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
"""


def kernel(params, *lines):
    return api.parse(f"@T.prim_func\ndef main({params}):\n" + "".join(f"    {line}\n" for line in lines))


def each(statement, dtype="float32", extent=8, more=""):
    params = f'A: T.Buffer((8,), "{dtype}"), {more}B: T.Buffer((8,), "{dtype}")'
    return kernel(params, f'for i in T.thread_binding({extent}, thread="threadIdx.x"):', f"    {statement}")


def row_sum(dtype, length=512, terms=512):
    return kernel(
        f'A: T.Buffer((2, {length}), "{dtype}"), B: T.Buffer((2,), "{dtype}")',
        "for i in range(2):",
        f"    B[i] = T.{dtype}(0)",
        f"    for k in range({terms}):",
        "        B[i] = B[i] + A[i, k]",
    )


def check(module, reference, inputs=None, **options):
    (verdict,) = api.check(module, inputs, "none", reference=reference, **options)
    return verdict


DOUBLE = each("B[i] = A[i] * T.float32(2)")


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int32"])
def test_the_tolerance_allows_rounding_but_no_lost_term(dtype):
    assert check(row_sum(dtype), lambda A: A.sum(1)).result == "ok"
    assert check(row_sum(dtype, terms=511), lambda A: A.sum(1)).error.code == "mismatch"


def test_a_small_error_passes_only_in_a_narrow_type_or_with_a_tolerance():
    def off(A):
        return A.astype("float64") * 2.0002

    assert check(each("B[i] = A[i] * T.float16(2)", "float16"), off).result == "ok"
    assert check(DOUBLE, off).result == "finding"
    assert check(DOUBLE, off, rtol=1e-3).result == "ok"


def test_a_finding_blames_the_source_and_keeps_the_trial():
    verdict = check(DOUBLE, lambda A: A * 3)
    assert [(row.stage.name, row.status) for row in verdict.rows] == [("reference", "source"), ("input", "wrong")]
    assert verdict.bad == 1
    assert np.array_equal(verdict.expected["B"], verdict.inputs["A"] * 3)


def test_a_reference_that_rounds_or_overflows_is_not_held_against_the_kernel():
    scaled = each("B[i] = A[i] * T.float16(300) * T.float16(300) / T.float16(1000) / T.float16(90)", "float16")
    assert check(scaled, lambda A: A + 2048 - 2048, {"A": np.full(8, 0.25, "float16")}).result == "ok"
    softmax = api.load(SAMPLES / "softmax.tir")
    assert check(softmax, lambda A: np.exp(A) / np.exp(A).sum(-1, keepdims=True)).result == "ok"


def test_a_kernel_that_is_not_finite_where_the_reference_is():
    verdict = check(each("B[i] = A[i] / T.fabs(A[i])"), np.sign)
    assert "is nan, but the reference gives 0" in verdict.error.message


@pytest.mark.parametrize(
    "reference",
    [lambda A: A * np.nan, lambda A: np.full(8, np.inf), lambda A: np.where(np.arange(8) == 3, np.nan, A * 2)],
)
def test_values_that_are_never_finite_are_not_a_pass(reference):
    verdict = check(DOUBLE, reference)
    assert verdict.result == "inconclusive"
    assert "cannot be compared with the reference" in verdict.gaps[0].message


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda A: None, "the reference returns None, but the kernel has 1 output: `B`"),
        (lambda A: (), "the reference returns 0 values, but the kernel has 1 output: `B`"),
        (lambda A: (A * 2, A), "the reference returns 2 values, but the kernel has 1 output: `B`"),
        (lambda A: {"C": A * 2}, "the reference returns `C`, but the kernel has 1 output: `B`"),
        (lambda A: 0.0, "`B` has the shape (8,), but the reference gives ()"),
        (lambda A: (A * 2).reshape(2, 4), "`B` has the shape (8,), but the reference gives (2, 4)"),
        (lambda A: "A * 2", "for `B` the reference returns str, and not an array of real numbers"),
        (lambda A: A * (2 + 1j), "for `B` the reference returns complex64, and not an array of real numbers"),
        (lambda A, B: A * 2, "the reference takes (A, B), but the kernel has 1 input: `A`"),
    ],
)
def test_a_reference_that_does_not_fit(reference, message):
    assert check(DOUBLE, reference).error.message == message


def test_outputs_go_in_order_or_by_name():
    both = each("C[i] = A[i] + T.float32(1); B[i] = A[i]".replace("; ", "\n        "), more="C: T.Buffer((8,)), ")
    for reference in (lambda A: (A + 1, A), lambda A: {"B": A[:, None], "C": A + 1}, lambda A: [None, A]):
        assert check(both, reference).result == "ok"
    assert check(both, lambda A: (A, A + 1)).result == "finding"


def test_scalars_and_updated_buffers_are_inputs():
    axpy = each("B[i] = B[i] + A[i] * alpha", more="alpha: T.float32, ")

    def in_place(A, alpha, B):
        B += alpha * A
        return B

    assert check(axpy, in_place).result == "ok"
    assert check(axpy, lambda A, alpha: alpha * A).error.notes[0] == "`B` is read before it is written"


def test_elements_that_the_kernel_leaves_alone():
    short = each("B[i] = A[i]", extent=7)
    assert check(short, lambda A: A).error.message.startswith("`B[7]` is never written, but the reference gives")
    first = {"B": np.full(8, 5, "float32")}
    assert check(short, lambda A, B: np.append(A[:7], B[7]), first).result == "ok"
    assert check(short, lambda A: A, first).result == "finding"


def test_every_size_is_compared():
    module = api.load(SAMPLES / "row_sum_symbolic.tir")
    assert check(module, lambda A: A.sum(1)).result == "ok"
    assert check(module, lambda A: A[:, :64].sum(1)).result == "finding"


def test_a_reference_is_for_one_function():
    text = api.text(DOUBLE)
    with pytest.raises(api.UsageError, match="choose it with --function, from main, other"):
        api.check(api.parse(text + text.replace("main", "other")), reference=lambda A: A * 2)


def test_on_the_command_line(irtool):
    Path("meant.py").write_text(SOFTMAX + "\ndef wrong(A):\n    return A\n\ndef broken(A):\n    return A.summ()\n")
    command = ("check", str(SAMPLES / "softmax.tir"), "-p", "none", "--reference")
    assert irtool(*command, "meant.py:softmax")[0] == 0
    status, out, _ = irtool(*command, "meant.py:wrong", "--output-format", "json", "--html", "page.html")
    assert (status, json.loads(out)["functions"][0]["first_bad"]) == (1, "input")
    for reference, message in [
        ("meant.py:broken", "the reference failed at meant.py:12: AttributeError"),
        ("meant.py:sofmax", "meant.py defines no function `sofmax`: did you mean `softmax`?"),
        ("meant.py", "--reference takes FILE.py:NAME, not `meant.py`"),
        ("none.py:softmax", "none.py: No such file"),
    ]:
        status, _, err = irtool(*command, reference)
        assert (status, err[: 7 + len(message)]) == (2, f"error: {message}")
    assert "never overwrites" in irtool(*command, "meant.py:wrong", "--save", "meant.py")[2]
