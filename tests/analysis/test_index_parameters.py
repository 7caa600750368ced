"""How far a parameter that becomes an index may go."""

import pytest
from helpers import kernel

from irtool import api
from irtool.analysis.index_parameters import index_params


@pytest.mark.parametrize(("index", "limit"), [("N[0]", 256), ("N[0] // 64", 16384), ("N[0] // 64 * 64", 256)])
def test_the_limit_follows_divisions_and_products(index, limit):
    (function,) = api.parse(kernel(f"B[0] = A[{index}]", A=(256,), N=((1,), "int32"), B=(1,))).functions
    (use,) = index_params(function).values()
    assert [extent.value for extent in use.extents] == [limit]
