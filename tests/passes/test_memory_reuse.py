import numpy as np
import pytest
from helpers import assert_values, fault, tiles, whole_numbers

from irtool import api

LARGE, SMALL = 12288, 10000  # words: sm_75 has room for one of each, but not for both


def staged(between=""):
    body = f"""
        first = T.alloc_shared(({2 * SMALL},), "float16")
        second = T.alloc_shared(({LARGE},))
        T.copy(A, first)
        for i in T.parallel({2 * SMALL}):
            B[i] = first[{2 * SMALL - 1} - i]
        T.fill(second, 3)
        {between}
        for i in T.parallel({LARGE}):
            C[i] = second[{LARGE - 1} - i]
    """
    return api.parse(tiles(body, 256, A=((2 * SMALL,), "float16"), B=((2 * SMALL,), "float16"), C=(LARGE,)))


@pytest.mark.parametrize(("target", "is_reused"), [("cuda:sm_75", True), ("cuda:sm_80", False)])
def test_buffers_share_memory_only_if_they_must(target, is_reused):
    a, lowered = whole_numbers(2 * SMALL, "float16"), api.lower(staged(), target=target).module
    assert ("second.data" in api.text(lowered)) == is_reused
    assert_values(api.run(lowered, {"A": a}), {"B": a[::-1], "C": np.full(LARGE, 3)})


def test_buffers_that_are_in_use_together_do_not():
    assert fault(api.lower, staged("T.copy(first, B)"), target="cuda:sm_75")[0] == "limit"
