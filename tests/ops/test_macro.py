"""Operators that are read as their expansions, and TileLang's spellings of shuffles."""

import numpy as np
import pytest
from helpers import check, fault, kernel, tiles

from irtool import api


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("divisor", [1, 7, 16, -3])
def test_ceildiv_does_not_overflow(dtype, divisor):
    limits = np.iinfo(dtype)
    divisor = divisor if limits.min else abs(divisor)
    values = [limits.min, limits.min + 1, 0, 1, 16, 17, limits.max - 1, limits.max]
    text = tiles(f"B[tx] = T.ceildiv(A[tx], T.{dtype}({divisor}))", 8, A=((8,), dtype), B=((8,), dtype))
    check(text, {"A": np.array(values, dtype)}, {"B": np.array([-(-each // divisor) for each in values], dtype)})


def test_ceildiv_of_constants_is_a_constant():
    assert "B[0] = 8388608\n" in api.text(api.parse(kernel("B[0] = T.ceildiv(2147483647, 256)", B=((1,), "int32"))))


def test_a_whole_power():
    a = np.arange(-4, 4, dtype="float32")
    check(tiles("B[tx] = T.pow_of_int(A[tx], 5)", 8, A=(8,), B=(8,)), {"A": a}, {"B": a**5})


@pytest.mark.parametrize("call", ["T.pow_of_int(A[0], 0)", "T.pow_of_int(A[0], A[0])", "T.ceildiv(A[0], 2)"])
def test_operands_that_are_refused(call):
    assert fault(api.parse, kernel(f"A[0] = {call}", A=(1,)))[::2] == ("type", call)


@pytest.mark.parametrize("way", ["", "_up", "_down", "_xor"])
def test_tilelang_leaves_out_a_shuffles_warp_size(way):
    calls = f"T.shfl{way}_sync(T.uint32(15), A[tx], 1, 4)", f"T.tvm_warp_shuffle{way}(T.uint32(15), A[tx], 1, 4, 32)"
    assert len({api.text(api.parse(tiles(f"A[tx] = {call}", 4, A=(4,)))) for call in calls}) == 1
