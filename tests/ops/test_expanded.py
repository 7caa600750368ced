import numpy as np
import pytest
from helpers import check, fault, tilelang, whole_numbers

from irtool import api

X = whole_numbers((64,), "int32")
WARPS, THREADS = X.reshape(2, 32), np.arange(64)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            "T.get_lane_idx() + 100 * T.get_warp_idx() + T.get_warp_group_idx(8, 2)",
            THREADS % 32 + THREADS // 32 * 100 + THREADS // 16,
        ),
        ("T.tl_shuffle_elect(32)", THREADS % 32 == 0),
        ("T.tl_shuffle_elect(0)", THREADS == 0),
        ("T.warp_reduce_sum(X[tx])", WARPS.sum(1).repeat(32)),
        ("T.warp_reduce_max(X[tx] - tx)", (X - THREADS).reshape(2, 32).max(1).repeat(32)),
        ("T.any_sync(T.uint32(4294967295), tx == 40)", THREADS >= 32),
        ("T.all_sync(T.uint32(4294967295), tx - 40)", THREADS < 32),
        ("T.ballot(X[tx] > 0)", ((WARPS > 0) << np.arange(32)).sum(1).repeat(32)),
        ("T.syncthreads_count(X[tx] > 0)", [(X > 0).sum()] * 64),
        ("T.syncthreads_or(tx == 40) * 2 + T.syncthreads_and(tx != 40)", [2] * 64),
        ("T.__ffs(T.__ldg(X[tx]))", [(int(x) & -int(x)).bit_length() for x in X]),
        ("T.any_of(T.access_ptr(X[tx // 2 * 2], 2, 1), 2)", X.reshape(32, 2).any(1).repeat(2)),
        ("T.all_of(T.access_ptr(X[0], 64, 1), tx + 1)", np.logical_and.accumulate(X != 0)),
    ],
)
def test_values_in_each_thread(value, expected):
    text = tilelang(f'Y[tx] = T.Cast("int64", {value})', X=((64,), "int32"), Y=((64,), "int64"))
    check(text, {"X": X}, {"Y": expected})


def test_dp4a_runs_on_past_the_end_of_a_row():
    a, b = whole_numbers((4, 6), "int8", 1, -128, 127), whole_numbers((24,), "int8", 2, -128, 127)
    pointers = (
        "T.access_ptr(A[tx * 4 // 6, tx * 4 % 6], 1, 1), T.access_ptr(B[tx * 4], 1, 1), T.access_ptr(C[tx], 1, 3)"
    )
    body = f'C[tx] = 5\nT.call_extern("handle", "DP4A", {pointers})'
    text = tilelang(body, 6, A=((4, 6), "int8"), B=((24,), "int8"), C=((6,), "int32"))
    check(text, {"A": a, "B": b}, {"C": 5 + (a.ravel().astype(int) * b).reshape(6, 4).sum(1)})


def test_a_device_assertion_can_fail():
    text = tilelang('T.device_assert_with_msg(X[tx] < 0, metadata["tirx.StringImm"][0])', X=((64,), "int32"))
    assert fault(api.run, api.parse(text), {"X": X})[:2] == ("illegal", "this assertion fails")


def test_an_unknown_form_is_unsupported():
    assert fault(api.parse, tilelang("X[tx] = T.ballot(1, 2)", X=((64,), "uint64")))[0] == "unsupported"
