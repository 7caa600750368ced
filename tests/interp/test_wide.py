"""Wide arithmetic: no float is rounded, unless its bits are taken."""

import numpy as np
import pytest
from cases import CASES
from helpers import in_wide_arithmetic, kernel

from irtool import api


@pytest.mark.parametrize("name", CASES)
def test_every_case_rounds_as_well_as_its_source(name):
    text, inputs, *_ = CASES[name]()
    assert api.check(api.parse(text), inputs)[0].error is None


ON_ROUNDING = ("corner-bfloat16", "exact_operators", "mathematics", "conversions", "float8", "narrow_types")


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(ON_ROUNDING)])
def test_every_other_case_has_its_expected_values_but_for_rounding(name):
    text, inputs, expected, _ = CASES[name]()
    results = in_wide_arithmetic(text, inputs)
    for output, want in expected.items():
        np.testing.assert_allclose(results[output], want, rtol=2**-8, atol=1e-38, err_msg=output)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_neither_a_sum_nor_a_cast_nor_a_store_rounds(dtype):
    body = f'B[0] = T.Cast("{dtype}", T.float64(1) / T.float64(3))\nfor k in range(4096):\n    B[0] = B[0] + A[k]'
    text = kernel(body, A=((4096,), dtype), B=((1,), dtype))
    assert in_wide_arithmetic(text, {"A": np.ones(4096)})["B"].item() == pytest.approx(4096 + 1 / 3, rel=1e-15)


def test_a_constant_keeps_the_value_that_its_type_gives_it():
    text = kernel("B[0] = T.float16(0.1)", B=((1,), "float16"))
    assert in_wide_arithmetic(text, {})["B"].item() == float(np.float16(0.1))


def test_a_float_is_rounded_before_its_bits_are_taken():
    body = """
        S = T.alloc_buffer((2,), "float32")
        V = T.decl_buffer((2,), "int32", data=S.data)
        S[0] = A[0] / T.float32(3)
        V[1] = V[0]
        J[0] = T.reinterpret("int32", A[0] / T.float32(3))
        J[1] = V[0]
        B[0] = S[0]
        B[1] = S[1]
    """
    results = in_wide_arithmetic(kernel(body, A=(1,), B=(2,), J=((2,), "int32")), {"A": np.ones(1)})
    third = np.float32(1 / 3)
    assert (results["J"].tolist(), results["B"].tolist()) == ([third.view(np.int32)] * 2, [1 / 3, float(third)])
