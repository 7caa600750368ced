import numpy as np
import pytest
from helpers import check, kernel
from kernels import ARITHMETIC

from irtool import api


@pytest.mark.parametrize("dtype", [name for name in ARITHMETIC if "int" in name])
def test_integers_wrap_and_round_down(dtype):
    limits = np.iinfo(dtype)
    a = np.concatenate([np.arange(-19, 19), [limits.max // 2, 5]]).astype(dtype)

    def row(a, b):
        b = b or 3
        shifts = (a << b, a >> b) if 0 <= b < limits.bits else (0, -(a < 0))
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        ones = (a % 2**limits.bits).bit_count()
        exact = [a * limits.max + b - limits.min, a // b, a % b, quotient + a - quotient * b]
        exact += [shifts[0] ^ shifts[1] | ~a & b, a // 4 - a % 8 + ones, min(a, b) - max(wrap(-a), abs(b))]
        return list(map(wrap, exact))

    def wrap(value):
        return (value - limits.min) % 2**limits.bits + limits.min

    check(ARITHMETIC[dtype], {"A": a}, {"B": np.array(list(map(row, a.tolist(), a.tolist()[::-1])), dtype).T})


@pytest.mark.parametrize(
    ("expression", "dtype", "expected"),
    [
        ('T.Cast("bfloat16", T.float32(257))', "bfloat16", 256),
        ('T.Cast("bfloat16", T.float32(259))', "bfloat16", 260),
        ("T.bfloat16(256) + T.bfloat16(1)", "bfloat16", 256),
        ("T.float16(2048) + T.float16(1)", "float16", 2048),
        ('T.Cast("int32", T.float32(-2.9))', "int32", -2),
        ('T.Cast("int32", T.float32(1e20))', "int32", 2**31 - 1),
        ('T.Cast("uint64", T.float32(-1))', "uint64", 0),
        ('T.Cast("int32", T.float32("nan"))', "int32", 0),
        ('T.reinterpret("uint32", T.float32(1))', "uint32", 0x3F800000),
        ('T.min(T.float32("nan"), T.float32(1))', "float32", np.nan),
        ("1 / T.max(T.float32(-0.0), T.float32(0.0)) - 1 / T.min(T.float32(0.0), T.float32(-0.0))", "float32", np.inf),
        ("T.round(T.float32(2.5))", "float32", 2),
    ],
)
def test_conversions_and_special_values(expression, dtype, expected):
    results = api.run(api.parse(kernel(f"B[0] = {expression}", B=((1,), dtype))), {})
    np.testing.assert_array_equal(results.arrays["B"], [expected])
