"""How far a parameter that becomes an index may go."""

import pytest
from helpers import kernel, tiles

from irtool import api
from irtool.analysis.index_parameters import index_params


@pytest.mark.parametrize(
    ("index", "limit"), [("N[0]", 256), ("N[0] // 64", 16384), ("N[0] // 64 * 64", 256), ("N[0] * 64", 4)]
)
def test_the_limit_follows_divisions_and_products(index, limit):
    (function,) = api.parse(kernel(f"B[0] = A[{index}]", A=(256,), N=((1,), "int32"), B=(1,))).functions
    (use,) = index_params(function).values()
    assert [extent.value for extent in use.extents] == [limit]


@pytest.mark.parametrize("pointer", ["A.data, N[0] * 16", "T.address_of(A[0, 0]), held[0] * 16"])
def test_a_pointer_s_offset_is_an_index(pointer):
    body = f"""
    held = T.alloc_shared((1,), "int32")
    row = T.alloc_shared((4,))
    T.s_tir.cp_async_raw("int32", held.data, 0, N.data, 0, 4)
    T.s_tir.cp_async_raw("float32", row.data, 0, {pointer}, 16)
    """
    (function,) = api.parse(tiles(body, 1, A=((8, 16), "float32"), N=((1,), "int32"))).functions
    (use,) = index_params(function).values()
    assert [extent.value for extent in use.extents] == [8]
