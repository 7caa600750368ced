"""Views whose strides lead several indices to one element."""

from itertools import product

import numpy as np
import pytest
from helpers import check, fault, kernel, nest, whole_numbers

from irtool import api
from irtool.ir.addressing import may_alias_itself
from irtool.ir.nodes import View
from irtool.ir.traverse import walk


def view(shape, strides):
    return f'W = T.decl_buffer({shape}, "float32", data=O.data, strides={strides})\n'


def test_no_overlap_is_missed():
    for shape, strides in product(product((1, 2, 3), repeat=2), product(range(5), repeat=2)):
        (function,) = api.parse(kernel(view(shape, strides) + "W[0, 0] = 1", O=(64,))).functions
        (stmt,) = (each for each in walk(function.body) if isinstance(each, View))
        offsets = [np.dot(index, strides) for index in np.ndindex(shape)]
        if len(set(offsets)) < len(offsets):
            assert may_alias_itself(stmt.buffer), (shape, strides)
        elif strides in ((shape[1], 1), (1, shape[0]), (4, 1)):
            assert not may_alias_itself(stmt.buffer), (shape, strides)


@pytest.mark.parametrize("hop", [0, 8, 31, 32])
def test_plain_loops_add_up_overlapping_frames(hop):
    a, expected = whole_numbers((6, 32)), np.zeros(192)
    for frame, row in enumerate(a):
        expected[frame * hop :][:32] += row
    body = view((6, 32), (hop, 1)) + "for f, j in T.grid(6, 32):\n    W[f, j] = W[f, j] + A[f, j]"
    check(kernel(body, A=a.shape, O=(192,)), {"A": a, "O": np.zeros(192)}, {"O": expected})


def test_threads_that_meet_through_a_view_get_a_barrier():
    a = whole_numbers((64,))
    steps = nest([("tx", 64, "threadIdx.x")], "W[1, tx] = A[tx]\nB[tx] = W[0, tx]")
    text = kernel(view((2, 64), (1, 1)) + steps, A=(64,), B=(64,), O=(65,))
    check(text, {"A": a, "O": np.zeros(65)}, {"B": [0, *a[:-1]]})


def test_an_allocation_cannot_overlap_itself():
    text = kernel('S = T.alloc_buffer((4, 8), strides=(4, 1), scope="shared")\nS[0, 0] = 1', O=(1,))
    assert fault(api.parse, text)[:2] == ("unsupported", "the strides of `S` make its elements overlap")
