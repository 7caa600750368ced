"""`break` and `continue`: their values at every stage, among barriers and tiles, and where they are refused."""

import numpy as np
import pytest
from helpers import check, fault, kernel, nest, seeds, tiles, whole_numbers
from operation_programs import jumps

from irtool import api


@pytest.mark.parametrize("seed", seeds(30))
def test_generated_loops(seed):
    check(*jumps(seed))


def test_threads_that_leave_at_different_times_still_exchange_values():
    body = """row = T.alloc_shared((64,), "int32")
row[tx] = A[tx]
for k in range(6):
    if row[tx] > 20:
        break
    row[tx] = row[tx] + row[63 - tx]
B[tx] = row[tx]"""
    row = whole_numbers((64,), "int32", low=1)
    inputs = {"A": row}
    for _ in range(6):
        row = np.where(row > 20, row, row + row[::-1])
    check(kernel(nest([("tx", 64, "threadIdx.x")], body), A=((64,), "int32"), B=((64,), "int32")), inputs, {"B": row})


def test_a_loop_of_tile_operations_ends_early():
    body = """x = T.alloc_buffer((64,), scope="local.fragment")
for k in range(4):
    if k == N[0]:
        T.loop_break()
    T.copy(A[k, 0:64], x)
    for i in T.parallel(64):
        if x[i] < 0:
            continue
        B[63 - i] = B[63 - i] + x[i]"""
    a = whole_numbers((4, 64))
    inputs = {"A": a, "N": np.array([3], "int32"), "B": np.zeros(64, "float32")}
    check(tiles(body, A=(4, 64), N=((1,), "int32"), B=(64,)), inputs, {"B": a[:3].clip(0).sum(0)[::-1]})


def test_a_loop_with_a_huge_bound_ends_at_its_break(backend):
    body = "for k in range(2000000000):\n    if k * k >= A[tx]:\n        B[tx] = k\n        break"
    text = tiles(body, 32, A=((32,), "int32"), B=((32,), "int32"))
    results = api.run(api.parse(text), {"A": np.arange(32, dtype="int32") ** 2}, backend=backend)
    np.testing.assert_array_equal(results.arrays["B"], np.arange(32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("break", "this `break` is not in a loop"),
        ("for i in T.parallel(4):\n    break", "`break` cannot leave a loop whose iterations run at once"),
        (nest([("tx", 4, "threadIdx.x")], "break"), "`break` cannot leave a loop whose iterations run at once"),
        (
            'for k in range(4):\n    with T.sblock("sum"):\n        v = T.axis.reduce(4, k)\n        break',
            "a reduction block's iterations have no order, so none can be left early",
        ),
    ],
)
def test_where_a_jump_is_refused(body, message):
    module = api.parse(kernel(body, A=(4,)))
    for action in (api.lower, lambda module: api.run(module, {}, "none")):
        assert fault(action, module) == ("illegal", message, "break")
