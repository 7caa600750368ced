"""Which values may differ among a block's threads, and which threads reach a statement."""

from itertools import product
from textwrap import dedent

import pytest
from helpers import fault, kernel, tiles

from irtool import api
from irtool.analysis.active_threads import ActiveThreads
from irtool.analysis.thread_groups import Digit, ThreadGroup
from irtool.analysis.tile_statements import shared_statements
from irtool.analysis.uniformity import Uniformity
from irtool.ir.traverse import paths, walk

PARAMS = {"A": ((64,), "int32"), "B": ((64,), "int32")}
REGISTERS = 'p = T.alloc_local((1,), "int32")\nq = T.alloc_local((1,), "int32")\np[0] = 0\nq[0] = 0\n'
SUM = """with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", 0):
    T.tvm_thread_allreduce(T.uint32(1), {}, T.bool(True), p[0], {})"""


def in_block(text):
    launches = 'ty = T.launch_thread("threadIdx.y", 4)\ntx = T.launch_thread("threadIdx.x", 16)\n'
    return api.parse(kernel(launches + REGISTERS + dedent(text), **PARAMS)).functions[0].body


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("p[0] = A[3]", ""),
        ("p[0] = A[tx]", "x"),
        ("v: T.let[T.int32] = ty * 2\np[0] = v + tx", "xy"),
        ("if ty == 0:\n  p[0] = 1", "y"),
        ("for k in range(tx):\n  p[0] = p[0] + 1", "x"),
        ("for k in range(4):\n  p[0] = q[0]\n  q[0] = ty", "y"),
        ("if T.tvm_thread_invariant(A[tx] > 0):\n  p[0] = 1", ""),
        ("while T.tvm_thread_invariant(p[0] < A[tx]):\n  p[0] = p[0] + 1", ""),
        ("if ty == 0:\n  if T.tvm_thread_invariant(A[tx] > 0):\n    p[0] = 1", "xy"),
        (SUM.format("A[ty * 16 + tx]", "tx"), "y"),
        (SUM.format("A[ty * 16 + tx]", "tx % 4"), "xy"),
        ("p[0] = T.tvm_warp_shuffle(T.uint32(1), q[0], 0, 32, 32)", "xyz"),
        ("p[0] = T.atomic_add_ret_elem_op(T.address_of(A[0]), 1)", "xyz"),
    ],
)
def test_the_axes_along_which_a_register_varies(text, axes):
    body = in_block(text + "\nB[0] = p[0]")
    assert "".join(sorted(axis[-1] for axis in Uniformity(body).of(walk(body)[-1].value))) == axes


@pytest.mark.parametrize(
    ("before", "guard", "is_shared"),
    [
        ("p[0] = A[0]", "True", True),
        ("p[0] = tx", "True", False),
        ("p[0] = tx\np[0] = 1", "True", True),
        ("p[0] = tx\nif A[0] > 0:\n  p[0] = 1", "True", False),
        ("if tx < 32:\n  p[0] = 1", "True", False),
        ("if tx < 32:\n  p[0] = 1", "tx < 32", True),
        ("if tx < 32:\n  p[0] = tx", "tx >= 32", True),
        ("for k in range(2):\n  p[0] = q[0]\n  q[0] = tx", "True", False),
        ("p[0] = T.atomic_add_ret_elem_op(T.address_of(A[0]), 1)", "True", False),
        (SUM.format("A[tx]", "tx"), "True", True),
    ],
)
def test_threads_share_a_parallel_loop_just_if_they_agree_on_what_it_reads(before, guard, is_shared):
    text = f"{REGISTERS}{before}\nif {guard}:\n  for i in T.parallel(64):\n    B[i] = p[0]"
    body = api.parse(tiles(text, **PARAMS)).functions[0].body
    assert len(list(shared_statements(body, ActiveThreads(body)))) == is_shared


@pytest.mark.parametrize("test", ["T.ptx_elect_sync(T.uint32(4294967295))", "elected", "p[0] == 1"])
def test_a_tile_operation_under_a_divergent_test_is_refused(test):
    elect = "elected: T.let[T.bool] = T.ptx_elect_sync(T.uint32(4294967295))\nif elected:\n  p[0] = 1"
    module = api.parse(tiles(f"{REGISTERS}{elect}\nif {test}:\n  T.copy(A[0:64], B[0:64])", **PARAMS))
    _, message, _ = fault(api.lower, module, None, "cuda:sm_90")
    assert message == "the threads that reach this tile operation must be one fixed range"


@pytest.mark.parametrize(
    ("outer", "inner"), list(product(["ty == 1", "tx < 5 and ty > 0", "rank >= 32"], ["rank % 3 == 0", "tx > ty"]))
)
def test_the_active_threads_are_those_that_pass_the_tests(outer, inner):
    body = in_block(f"""
        rank: T.let[T.int32] = ty * 16 + tx
        if {outer}:
            B[0] = 0
        elif {inner} and A[0] > 0:
            B[1] = 0
    """)
    active = ActiveThreads(body).of(*list(paths(body))[-1])
    threads = [{"rank": rank, "tx": rank % 16, "ty": rank // 16} for rank in range(64)]
    assert active.mask == sum(1 << each["rank"] for each in threads if eval(f"not ({outer}) and {inner}", {}, each))
    assert len(active.others) == 1


@pytest.mark.parametrize(("stride", "extent"), list(product([1, 3, 8, 32], [2, 5, 12, 33])))
def test_the_warps_that_a_group_spans(stride, extent):
    threads, groups = stride * extent * 3, {}
    for thread in range(threads):
        groups.setdefault((thread % stride, thread // (stride * extent)), set()).add(thread // 32)
    counts = list(map(len, groups.values()))
    digit = Digit(stride, extent)
    assert ThreadGroup(threads, (digit,), 32).warps_spanned(digit) == (min(counts), max(counts))
