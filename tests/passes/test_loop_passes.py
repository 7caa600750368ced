"""hoist-divisions and peel-loops."""

import numpy as np
import pytest
from helpers import assert_values, reread, tiles, whole_numbers

from irtool import api

TINY, HUGE = np.finfo("float32").smallest_subnormal, np.finfo("float32").max
SIZES = [0, TINY, 3e-42, 1e-38, 5e-20, 6e-20, 1e-3, 1, 49, 1e19, 2e19, 9e37, HUGE, np.inf]
VALUES = np.array([*SIZES, *(-each for each in SIZES), np.nan], "float32")


def after(name, text):
    module = api.parse(text)
    lowered = reread(api.lower(module, name).module)
    return lowered, api.text(lowered) != api.text(module)


def quotients(divisor, inside="", value="A[i] / d[0]"):
    body = f"d = T.alloc_local((1,))\nd[0] = {divisor}\nfor i in range(29):\n    {inside}\n    B[i, tx] = {value}"
    return tiles(body, 29, A=(29,), B=(29, 29))


def test_a_hoisted_division_is_within_three_roundings_over_the_whole_range():
    module, is_changed = after("hoist-divisions", quotients("A[tx] * (T.exp(T.float32(0)) + T.float32(0))"))
    with np.errstate(all="ignore"):
        want = (VALUES[:, None].astype(float) / VALUES).astype("float32")
    got = api.run(module, {"A": VALUES}, "none").arrays["B"]
    assert is_changed
    np.testing.assert_allclose(got, want, rtol=3 * 2.0**-24, atol=TINY)
    np.testing.assert_array_equal(np.signbit(got[~np.isnan(want)]), np.signbit(want[~np.isnan(want)]))


@pytest.mark.parametrize(
    "parts",
    [
        ["A[tx] + A[0]"],
        ["T.sqrt(A[tx]) + A[0]"],
        ["T.exp(A[tx])"],
        ["T.Select(T.exp(A[tx]) > 1, A[0], A[1]) + A[2]"],
        ["T.floor(T.exp(A[tx])) + A[2]"],
        ["T.exp(A[tx]) + A[0]", "d[0] = d[0] + A[i]"],
        ["T.exp(A[tx]) + A[0]", "", "T.floor(A[i] / d[0])"],
        ["T.exp(A[tx]) + A[0]", "", "T.Select(A[i] / d[0] < 1, A[0], A[1])"],
    ],
)
def test_a_division_stays_if_its_divisor_changes_or_its_last_bit_matters(parts):
    assert not after("hoist-divisions", quotients(*parts))[1]


@pytest.mark.parametrize(
    ("test", "inside", "is_peeled"),
    [
        ("i * 48 + tx < 1000", "pass", True),
        ("i * 48 + tx < 1000 and tx % 2 == 0", "pass", True),
        ("i * 48 + tx < 900", "pass", False),
        ("i * 48 + tx < 1000 and A[i] > 0", "pass", False),
        ("i * 48 + tx < 1000", "T.tvm_storage_sync('shared')", False),
    ],
)
def test_the_last_iteration_is_peeled_if_that_frees_the_rest(test, inside, is_peeled):
    body = f"for i in range(21):\n    {inside}\n    if {test}:\n        x: T.let = i * 48 + tx\n        B[x] = A[x] + i"
    text, inputs = tiles(body, 48, A=(1000,), B=(1000,)), {"A": whole_numbers(1000), "B": np.zeros(1000, "float32")}
    module, is_changed = after("peel-loops", text)
    assert is_changed == is_peeled
    assert_values(api.run(module, inputs, "none"), api.run(api.parse(text), inputs, "none").arrays)
