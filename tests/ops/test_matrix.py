"""`T.gemm`: its values at every stage, its spellings, and what it refuses."""

import numpy as np
import pytest
from helpers import FRAGMENT, check, fault, is_blamed, reread, seeds, tiles
from operation_programs import gemm

from irtool import api


def product(line, dtype="float32", **shapes):
    shapes = {"A": (4, 8), "B": (8, 2), "C": (4, 2)} | shapes
    return tiles(line, 32, **{name: (shape, dtype) for name, shape in shapes.items()})


@pytest.mark.parametrize("seed", seeds(24))
def test_generated_products(seed):
    check(*gemm(seed))


def test_the_printed_forms_of_tilelang_mean_the_short_one():
    regions = "T.region(A[0, 0], 1, 4, 8), T.region(B[0, 0], 1, 2, 8), T.region(C[0, 0], 2, 4, 2)"
    printed = f"T.gemm({regions}, T.bool(False), T.bool(True), 4, 2, 8, 1, T.bool(True), 0, 0, 0)"
    older = f"T.gemm_py({regions}, T.uint1(False), T.uint1(True), 4, 2, 8, 0, T.uint1(True), 8, 8, 0, 0, 1, 0, 0, 0, 0)"
    short = "T.gemm(A, B, C, transpose_B=2, clear_accum=True)"
    assert len({api.text(reread(api.parse(product(line, B=(2, 8))))) for line in (printed, older, short)}) == 1


def test_narrow_floats_are_summed_in_float32():
    body = f'c = T.alloc_buffer((1, 1), "float16", {FRAGMENT})\nT.gemm(A, B, c, clear_accum=True)\nT.copy(c, C)'
    a = np.array([[2048, *[1] * 8]], "float16")  # in float16, 2048 + 1 is 2048
    text = product(body, "float16", A=(1, 9), B=(9, 1), C=(1, 1))
    check(text, {"A": a, "B": np.ones((9, 1), "float16")}, {"C": [[2056]]})


def test_check_finds_a_missing_transposition():
    source, wrong = (
        product(f"T.gemm(A, B, C, transpose_B={flip}, clear_accum=True)", B=(8, 8), C=(4, 8)) for flip in (True, False)
    )
    assert not is_blamed(source)
    assert is_blamed(wrong, source)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("T.gemm(A, B, C, True)", "`T.gemm` cannot add 8 x 4 times 8 x 2 to 4 x 2"),
        ("T.gemm(A, B, C, False, False, 1, True)", "M is 1 here, but 4 in the regions"),
        ("T.gemm(A, B, D)", "a matrix must be the last two axes of a region, but this one of `D` is 2 x 4 x 2"),
    ],
)
def test_operands_that_do_not_fit(line, message):
    assert fault(api.parse, product(line, D=(2, 4, 2)))[:2] == ("type", message)
