"""The reference evaluator: its values, and the tolerances that it works out."""

import numpy as np
import pytest
from cases import CASES
from helpers import assert_values, kernel, nest, whole_numbers

from irtool import api
from irtool.runtime.arguments import given_arguments
from irtool.sim.reference.evaluator import evaluate_function


def reference(text, inputs):
    (function,) = api.parse(text).functions
    scalars, arrays, _ = given_arguments(function, inputs)
    meaning = evaluate_function(function, scalars, {param: array[None] for param, array in arrays.items()}, 1)
    return {param.name: each for param, each in meaning.params.items() if each.is_written.any()}


@pytest.mark.parametrize("name", CASES)
def test_every_case_lies_within_its_bounds(name):
    text, inputs, expected, _ = CASES[name]()
    results = reference(text, inputs)
    for output in results.keys() & expected.keys():
        (value,), (slack,), (is_written,), _ = results[output]
        want = np.asarray(expected[output])
        with np.errstate(all="ignore"):
            is_near = (value == want) | ((value != value) & (want != want)) | (slack == np.inf)
            is_near |= np.abs(value.astype(float) - want) < 2 * slack
        assert is_near[is_written].all()
    for output in (expected.keys() & inputs.keys()) - results.keys():  # what nothing stores to
        np.testing.assert_allclose(inputs[output], expected[output], rtol=2**-8, atol=1e-38)


def row_sum(dtype, length):
    return kernel(
        f"B[0] = T.{dtype}(0)\nfor k in range({length}):\n    B[0] = B[0] + A[k]", A=((length,), dtype), B=((1,), dtype)
    )


@pytest.mark.parametrize(("dtype", "bits"), [("float16", 11), ("bfloat16", 8), ("float32", 24), ("float64", 53)])
@pytest.mark.parametrize("length", [10, 100])
def test_a_sum_s_tolerance_follows_from_its_type_and_length(dtype, bits, length):
    assert reference(row_sum(dtype, length), {"A": np.ones(length)})["B"].slack.item() == 0
    assert (
        reference(row_sum(dtype, length), {"A": np.full(length, 0.5)})["B"].slack.item()
        == length * 2.0**-bits * length / 2
    )


def test_a_tiny_term_can_lose_no_more_than_itself():
    a = np.array([0.5, *[0] * 4000, *[2.0**-20] * 95])
    assert reference(row_sum("float16", 4096), {"A": a})["B"].slack.item() < 2.0**-11


def test_whole_numbers_past_the_type_s_precision_are_not_exact():
    result = reference(row_sum("float16", 4096), {"A": np.ones(4096)})["B"]
    assert (result.value.item(), result.slack.item() > 2048) == (4096, True)


def test_cancellation_widens_the_tolerance_only_where_it_happens():
    text = kernel("for i in range(2):\n    B[i] = T.exp(A[i]) - T.float32(1)", A=(2,), B=(2,))
    result = reference(text, {"A": np.float32([1e-4, 5])})["B"]
    assert (result.slack / result.value).ravel().tolist() == pytest.approx([1e-2, 1e-6], rel=0.2)


def test_an_index_that_rounding_could_tip_is_not_judged():
    text = kernel(
        "for i in range(2):\n    B[i] = T.Select(A[i] / T.float32(3) < T.float32(1), 1, 2)", A=(2,), B=((2,), "int32")
    )
    assert reference(text, {"A": np.float32([3, 4])})["B"].slack.tolist() == [[np.inf, 0]]


@pytest.mark.parametrize("threads", ["", "threadIdx.x"])
def test_a_long_argmax_keeps_the_first_of_its_ties(threads):
    update = """
        with T.sblock("J"):
            k = T.axis.reduce(1 << 20, step * 256 + tx)
            with T.init():
                J[0] = -1
                B[0] = T.float32("-inf")
            if A[k] > B[0]:
                J[0] = k
                B[0] = A[k]
    """
    a = np.random.default_rng(0).integers(0, 1000, 1 << 20).astype("float32")
    text = kernel(nest([("step", 4096, ""), ("tx", 256, threads)], update), A=(1 << 20,), B=(1,), J=((1,), "int32"))
    assert reference(text, {"A": a})["J"].value.item() == a.argmax()


def test_steps_that_depend_on_each_other_run_in_order():
    text = kernel("for i, j in T.grid(3, 7):\n    A[i, j + 1] = A[i, j] * 2 + A[(i + 2) % 3, j]", A=((3, 8), "int32"))
    a = np.arange(24, dtype="int32").reshape(3, 8)
    got = reference(text, {"A": a.copy()})["A"].value[0]
    for i, j in np.ndindex(3, 7):
        a[i, j + 1] = a[i, j] * 2 + a[i - 1, j]
    assert got.tolist() == a.tolist()


def test_rows_inside_a_loop_over_time_keep_their_own_variables():
    body = """
        for t in range(3):
            if t != 1:
                for i in range(4 - t):
                    own = T.alloc_buffer((1,), scope="local")
                    own[0] = A[i, 0]
                    for k in range(5):
                        own[0] = own[0] + A[i, k]
                        A[i, k] = own[0]
    """
    module, a = api.parse(kernel(body, A=(4, 5))), whole_numbers((4, 5))
    want = a.copy()
    for rows in (4, 2):
        want[:rows] = want[:rows, :1] + want[:rows].cumsum(1)
    assert api.check(module, {"A": a})[0].error is None
    assert_values(api.run(module, {"A": a}, "none"), {"A": want})
