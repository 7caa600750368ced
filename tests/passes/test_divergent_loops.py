"""Barriers in loops that a block's threads leave at different times."""

import numpy as np
import pytest
from helpers import barriers, check, fault, kernel, nest, tiles, whole_numbers

from irtool import api

THREADS = [("b", 2, "blockIdx.x"), ("ty", 2, "threadIdx.y"), ("tx", 24, "threadIdx.x")]
PARAMS = {"A": ((2, 48), "int32"), "N": ((2, 48), "int32")}
A, N = whole_numbers((2, 48), "int32"), whole_numbers((2, 48), "int32", 1, -1, 5)
STEP = "A[b, t] = A[b, 47 - t] + i"
COUNTED = f"i = 0\nwhile i < N[b, t]:\n    {STEP}\n    i = i + 1"


def in_lockstep(starts, stops, step=1, rounds=1):
    """Each thread takes its opposite's value, all at once, for as long as its own loop lasts."""
    values = A
    for turn in list(range(8)) * rounds:
        own = starts + turn * step
        values = np.where(own < stops, values[:, ::-1] + own, values)
    return values


def under(head, body):
    return f"{head}:\n    " + body.replace("\n", "\n    ")


LOOPS = {
    "for": (under("for i in range(N[b, t])", STEP), in_lockstep(0, N)),
    "from a start in memory": (under("for i in range(N[b, t], 6, 2)", STEP), in_lockstep(N, 6, 2)),
    "over a narrow type": (
        under('for j in range(T.Cast("int8", N[b, t]))', f'i: T.let = T.Cast("int32", j)\n{STEP}'),
        in_lockstep(0, N),
    ),
    "while": (COUNTED, in_lockstep(0, N)),
    "break": (under("for i in range(7)", f"if i >= N[b, t]:\n    break\n{STEP}"), in_lockstep(0, N)),
    "for, in a branch": (
        under("if t % 3 != 0", under("for i in range(N[b, t])", STEP)),
        in_lockstep(0, N * (np.arange(48) % 3 != 0)),
    ),
    "while, in a branch that one block skips": (
        under("if t < b * 30", COUNTED),
        in_lockstep(0, N * (np.arange(48) < [[0], [30]])),
    ),
    "a bound that only the branch may read": (
        under("if t < b * 30", under("for i in range(N[b - 1, 3])", STEP)),
        in_lockstep(0, N[0, 3] * (np.arange(48) < [[0], [30]])),
    ),
    "twice": (under("for r in range(2)", COUNTED), in_lockstep(0, N, rounds=2)),
}


@pytest.mark.parametrize("target", ["cuda", "c"])
@pytest.mark.parametrize("name", LOOPS)
def test_threads_stay_in_a_loop_until_the_last_has_left(name, target):
    loop, want = LOOPS[name]
    text = kernel(nest(THREADS, f"t: T.let = ty * 24 + tx\n{loop}"), **PARAMS)
    check(text, {"A": A, "N": N}, {"A": want}, target=target)


def test_a_while_that_only_its_branch_can_end_does_not_spin_when_no_thread_takes_that():
    loop = "while A[b, 0] < 20:\n    A[b, tx] = A[b, 23 - tx] + 9"
    text = kernel(nest([THREADS[0], THREADS[2]], under("if tx < b * 24", loop)), **PARAMS)
    want = A.copy()
    while want[1, 0] < 20:
        want[1, :24] = want[1, 23::-1] + 9
    check(text, {"A": A, "N": N}, {"A": want})


def test_an_allreduce_in_a_loop_sums_the_threads_that_are_still_in_it():
    body = """
        total = T.alloc_local((1,), "int32")
        for i in range(N[0, tx]):
            with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), 1, T.bool(True), total[0], tx)
            A[0, tx] = total[0]
    """
    counts = (N[0, None, :] >= N[0, :, None]).sum(axis=1)
    check(tiles(body, 48, **PARAMS), {"A": A, "N": N}, {"A": [np.where(N[0] > 0, counts, A[0]), A[1]]})


def test_a_launch_gets_no_barrier_for_global_memory():
    body = "with T.sblock():\n    for i in range(N[0, tx] % 2 + 1):\n        A[i, N[1, tx]] = tx"
    n = np.int32([np.ones(48), np.arange(48)[::-1]])
    assert barriers(check(tiles(body, 48, **PARAMS), {"N": n}, {"A": n[[1, 1]]})) == []


def test_a_promise_of_uniformity_spares_the_vote_and_is_checked():
    loop = COUNTED.replace("i < N[b, t]", "T.tvm_thread_invariant(i < N[b, t])")
    text, alike = kernel(nest(THREADS, f"t: T.let = ty * 24 + tx\n{loop}"), **PARAMS), np.int32([[2] * 48, [3] * 48])
    assert barriers(check(text, {"A": A, "N": alike}, {"A": in_lockstep(0, alike)})) == ["shared"] * 2
    for passes in ("none", None):
        code, message, _ = fault(api.run, api.parse(text), {"A": A, "N": N}, passes)
        assert (code, message) == (
            "divergent-barrier",
            "a block's threads get different values for `T.tvm_thread_invariant`",
        )


def test_no_vote_is_held_among_threads_that_have_barriers_of_their_own():
    named = 'T.tvm_storage_sync("shared", 1, 64)'
    loop = under("for i in range(N[0, tx % 48])", "A[0, tx % 48] = A[0, 47 - tx % 48]")
    text = kernel(nest([("tx", 128, "threadIdx.x")], under("if tx < 64", f"{named}\n{loop}")), **PARAMS)
    assert fault(api.lower, api.parse(text))[:2] == (
        "unsupported",
        "threads must wait for each other inside a loop that they may leave at different times",
    )
