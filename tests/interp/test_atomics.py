"""Atomics take turns, and race with every access but each other."""

import numpy as np
import pytest
from helpers import fault, kernel

from irtool import api

SYNC, WARP_SYNC = 'T.tvm_storage_sync("shared")\n', 'T.tvm_storage_sync("warp")\n'
ADD = "T.atomic_add_elem_op(T.access_ptr(N[0], 1, 3), 1)\n"


def run(body, blocks=1, dtype="int32", **inputs):
    header = f'b = T.launch_thread("blockIdx.x", {blocks})\ntx = T.launch_thread("threadIdx.x", 64)\n'
    text = kernel(header + body, N=((3,), dtype), A=((blocks, 64), dtype), B=((blocks, 64), dtype))
    zeros = {"N": np.zeros(3), "A": np.zeros((blocks, 64)), "B": np.zeros((blocks, 64))}
    return api.run(api.parse(text), zeros | inputs).arrays


@pytest.mark.parametrize("blocks", [1, 5, 1100])
def test_atomics_of_any_threads_and_blocks_do_not_race(blocks):
    assert run(f"for k in range(9):\n    {ADD}{ADD}", blocks)["N"].tolist() == [640 * blocks, 0, 0]


@pytest.mark.parametrize(
    ("body", "blocks"),
    [
        (f"B[b, tx] = N[0]\n{ADD}", 1),
        (f"if tx == 9:\n    N[0] = 5\n{ADD}", 1),
        (f"{ADD}if tx == 0:\n    N[0] = 64", 1),
        (f"{ADD}{SYNC}B[b, tx] = N[0]", 2),
        (f"if tx < 32:\n    {ADD}if tx != 5:\n    {WARP_SYNC}if tx == 0:\n    B[b, tx] = N[0]", 1),
    ],
    ids=["after_load", "after_store", "before_store", "other_block", "one_lane"],
)
def test_an_atomic_races_with_a_plain_access(body, blocks):
    assert fault(run, body, blocks)[:2] == ("race", "two threads race on `N[0]`")


def test_a_barrier_orders_an_atomic_with_a_plain_access():
    assert (run(f"if tx == 0:\n    N[0] = 5\n{SYNC}{ADD}{SYNC}B[b, tx] = N[0]")["B"] == 69).all()


@pytest.mark.parametrize(("name", "ufunc"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "float32", "float16"])
def test_the_old_values_are_the_prefixes_of_one_order(name, ufunc, dtype):
    a, start = (np.random.default_rng(0).uniform(0, 50, (3, 64)).astype(dtype), np.full(3, 20, dtype))
    body = f"B[b, tx] = T.atomic_{name}_ret_elem_op(T.access_ptr(N[tx % 3], 1, 3), A[b, tx])"
    results = run(body, 3, dtype, A=a, N=start)
    for cell in range(3):
        prefixes = ufunc.accumulate(np.append(start[cell], a[:, cell::3]), dtype=dtype).tolist()
        assert [*results["B"][:, cell::3].ravel().tolist(), results["N"][cell]] == prefixes


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("T.atomic_add_elem_op(T.access_ptr(N[tx], 1, 3), 1)", "out-of-bounds"),
        (
            "S = T.alloc_shared((1,), 'int32')\nB[b, tx] = T.atomic_add_ret_elem_op(T.access_ptr(S[0], 1, 3), 1)",
            "uninitialized",
        ),
        ("T.atomic_add_elem_op(T.access_ptr(N[0], 1, 3), 1 // tx)", "uninitialized"),
    ],
)
def test_an_atomic_has_the_faults_of_a_load_and_a_store(body, code):
    assert fault(run, body)[0] == code
