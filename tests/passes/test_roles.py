"""Tile programs in which ranges of threads do different work."""

import re

import numpy as np
import pytest
from helpers import FRAGMENT, barriers, check, indent, tiles, whole_numbers

from irtool import api

A = whole_numbers((4, 64))


def staged(body, givers, takers, stages=1):
    """Return a kernel with a ring in shared memory, and the barriers that hand it over."""
    lines = [f"ring = T.alloc_shared(({stages}, 64))"]
    for name, count in (("full", givers), ("empty", takers)):
        counts = {"barrier_init": [count] * stages}
        lines.append(f'{name} = T.alloc_buffer({stages}, "uint64", scope="shared.barrier", annotations={counts})')
    return tiles("\n".join([*lines, indent(body, 0)]), givers + takers, A=A.shape, B=A.shape)


def test_a_ring_keeps_its_stages():
    body = """
        for k in range(4):
            if tx >= 64:
                T.mbarrier_wait_parity(empty[k % 2], k // 2 + 1)
                T.copy(A[k, 0:64], ring[k % 2, 0:64])
                T.ptx_arrive_barrier(full[k % 2])
            if tx < 64:
                T.mbarrier_wait_parity(full[k % 2], k // 2)
                T.copy(ring[k % 2, 0:64], B[k, 0:64])
                T.ptx_arrive_barrier(empty[k % 2])
    """
    check(staged(body, 64, 64, 2), {"A": A}, {"B": A})


@pytest.mark.parametrize(
    "between", ["", "n = T.alloc_local(1)\nfor k in range(2):\n    n[0] = 0", "n: T.let[T.float32] = w[63 - tx % 64]"]
)
def test_no_block_barrier_comes_between_the_loops_of_two_roles(between):
    give = """
        w = T.alloc_shared(64)
        T.copy(A[0, 0:64], w)
        for k in range(4):
            if tx < 64:
                T.mbarrier_wait_parity(empty[0], k + 1)
                T.copy(A[k, 0:64], ring[0, 0:64])
                T.ptx_arrive_barrier(full[0])
    """
    take = """
        for k in range(4):
            if tx >= 64:
                T.mbarrier_wait_parity(full[0], k)
                for i in T.parallel(64):
                    B[k, i] = ring[0, i] + w[63 - i]
                T.ptx_arrive_barrier(empty[0])
    """
    check(staged(f"{indent(give, 0)}{between}\n{indent(take, 0)}", 64, 64), {"A": A}, {"B": A + A[0, ::-1]})


@pytest.mark.parametrize(
    "start", ["T.fill(x, 1)", "for i in T.parallel(64):\n    one: T.let[T.float32] = 1.0\n    x[i] = one"]
)
def test_each_role_has_its_own_copy_of_a_fragment(start):
    take = """
        for k in range(4):
            T.mbarrier_wait_parity(full[0], k)
            for i in T.parallel(64):
                x[i] += ring[0, i] * {row}
            T.ptx_arrive_barrier(empty[0])
        T.copy(x, B[{row}, 0:64])
    """
    give = """
        T.fill(B[2:4, 0:64], 0)
        for k in range(4):
            T.mbarrier_wait_parity(empty[0], k + 1)
            T.copy(A[k, 0:64], ring[0, 0:64])
            T.ptx_arrive_barrier(full[0])
    """
    body = f"x = T.alloc_buffer(64, {FRAGMENT})\n{start}\nif tx < 32:\n{indent(take.format(row=0))}"
    text = staged(f"{body}elif tx < 96:\n{indent(take.format(row=1))}else:\n{indent(give)}", 32, 96)
    want = [np.ones(64), 1 + A.sum(axis=0), np.zeros(64), np.zeros(64)]
    assert "x = T.alloc_local" in api.text(check(text, {"A": A}, {"B": want}))
    assert api.check(api.parse(text), trials=2)[0].error is None


@pytest.mark.parametrize(
    ("first", "second", "want"),
    [
        ("T.copy(A[0, 0:64], x)", "T.copy(x, B)", A[0]),
        (
            "T.copy(A[0, 0:32], x[0:32])\nT.copy(x[0:32], C[0:32])",
            "T.fill(x[32:64], 0)\nT.copy(x, B)",
            A[0] * (np.arange(64) < 32),
        ),
    ],
)
def test_a_fragment_may_pass_from_one_range_to_another(first, second, want):
    body = f"x = T.alloc_buffer(64, {FRAGMENT})\nif tx < 32:\n{indent(first)}if tx >= 32:\n{indent(second)}"
    check(tiles(body, A=A.shape, B=(64,), C=(32,)), {"A": A}, {"B": want})


@pytest.mark.parametrize(("target", "syncs"), [("cuda:sm_80", [", 1, 64"]), ("rocm", [""]), ("c", [])])
def test_a_barrier_in_a_role_is_for_its_threads(target, syncs):
    body = """
        S = T.alloc_shared(256)
        if tx >= 64:
            T.copy(A, S)
            T.tvm_storage_sync("shared")
            for i in T.parallel(256):
                B[i] = S[255 - i]
    """
    a = whole_numbers(256)
    lowered = check(tiles(body, 128, A=a.shape, B=a.shape), {"A": a}, {"B": a[::-1]}, target=target)
    assert re.findall(r'sync\("shared"(.*)\)', api.text(lowered)) == syncs


def test_a_barrier_in_a_role_orders_no_other_threads():
    body = """
        S = T.alloc_shared(64)
        if tx >= 64:
            T.copy(A[0, 0:64], S)
            T.tvm_storage_sync("shared")
        if tx < 64:
            T.copy(S, B)
    """
    text = tiles(body, 128, A=A.shape, B=(64,))
    assert barriers(check(text, {"A": A}, {"B": A[0]})) == ["shared", "shared"]
