"""Conversions that a compiler has written out in integer operations, and saturation."""

import pytest
from helpers import kernel, nest

from irtool import api

# float8_e4m3fn from its code, and its code from a float32.
WIDENED = """
    code: T.let = T.Cast("uint32", T.reinterpret("uint8", A[i]))
    size: T.let = code & 127
    normal: T.let = T.reinterpret("float32", size + T.uint32(960) << 20)
    finite: T.let = T.Select(size < T.uint32({subnormals}), T.Cast("float32", size) / T.float32(512), normal)
    B[i] = T.Select(size == 127, T.float32("nan"), T.Select(code == size, finite, -finite))
"""
NARROWED = """
    size: T.let = T.min(T.abs(A[i]), T.float32({limit}))
    bits: T.let = T.reinterpret("uint32", size)
    normal: T.let = (bits + (bits >> 20 & 1) + T.uint32(524287) >> 20) - T.uint32(960)
    small: T.let = T.Cast("uint32", T.round(size * T.float32({scale})))
    code: T.let = T.Select(T.isnan(size), T.uint32(127), T.Select(size < T.float32(0.015625), small, normal) & 127)
    B[i] = T.reinterpret("float8_e4m3fn", T.Cast("uint8", code | T.reinterpret("uint32", A[i]) >> 31 << 7))
"""
TO_BFLOAT16 = """
    x: T.let = T.Cast("float32", A[i]) * T.Cast("float32", A[63 - i]){more}
    bits: T.let = T.reinterpret("uint32", x)
    rounded: T.let = T.Cast("uint16", bits + (bits >> 16 & 1) + T.uint32(32767) >> 16)
    B[i] = T.reinterpret("bfloat16", T.Select(T.isnan(x), T.uint16(32704), rounded))
"""


def verdict(source, stage, given, result):
    source, stage = (
        api.parse(kernel(nest([("i", 64, "threadIdx.x")], body), A=((64,), given), B=((64,), result)))
        for body in (source, stage)
    )
    (found,) = api.check(stage, against=source)
    return found.error.code if found.error else "inconclusive" if found.gaps else "ok"


@pytest.mark.parametrize(("subnormals", "expected"), [(8, "ok"), (0, "mismatch"), (1, "mismatch")])
def test_widening_must_keep_zeros_and_subnormals(subnormals, expected):
    stage = WIDENED.format(subnormals=subnormals)
    assert verdict('B[i] = T.Cast("float32", A[i])', stage, "float8_e4m3fn", "float32") == expected


@pytest.mark.parametrize(
    ("limit", "scale", "expected"),
    [(448, 512, "ok"), (448, 0, "mismatch"), (1e9, 512, "mismatch"), (240, 512, "mismatch")],
)
def test_narrowing_must_keep_subnormals_and_saturate(limit, scale, expected):
    stage = NARROWED.format(limit=limit, scale=scale)
    assert verdict('B[i] = T.Cast("float8_e4m3fn", A[i])', stage, "float32", "float8_e4m3fn") == expected


@pytest.mark.parametrize(("more", "expected"), [("", "ok"), (" * T.float32(1.03)", "mismatch")])
def test_bfloat16_may_be_rounded_by_hand(more, expected):
    assert verdict("B[i] = A[i] * A[63 - i]", TO_BFLOAT16.format(more=more), "bfloat16", "bfloat16") == expected


def test_a_value_that_is_rounded_by_hand_may_overflow():
    stage = TO_BFLOAT16.format(more=' * T.exp(T.Cast("float32", A[i]))')
    assert verdict("B[i] = A[i] * A[63 - i] * T.exp(A[i])", stage, "bfloat16", "bfloat16") == "ok"


@pytest.mark.parametrize(("limit", "expected"), [(448, "ok"), (256, "mismatch")])
def test_a_clamp_to_the_range_is_what_the_cast_does(limit, expected):
    cast = 'B[i] = T.Cast("float8_e4m3fn", {})'
    clamped = f"T.min(T.max(A[i], T.float32(-{limit})), T.float32({limit}))"
    assert verdict(cast.format("A[i]"), cast.format(clamped), "float32", "float8_e4m3fn") == expected


def test_a_cast_that_is_dropped_loses_its_saturation():
    source = 'B[i] = T.Cast("float32", T.Cast("float8_e4m3fn", A[i])) + T.float32(1)'
    assert verdict(source, "B[i] = A[i] + T.float32(1)", "float32", "float32") == "mismatch"


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_a_sum_of_float8_may_be_widened(dtype):
    body = f"""
        for i, k in T.grid(4, 200):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = T.{dtype}(0)
                B[vi] = B[vi] + A[vi, vk] * A[vi, 199 - vk]
    """
    (found,) = api.check(api.parse(kernel(body, A=((4, 200), dtype), B=((4,), dtype))))
    assert found.error is None and not found.gaps
