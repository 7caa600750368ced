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
        (
            "T.match_any_sync(T.uint32(4294967295), X[tx])",
            ((WARPS[:, None] == WARPS[..., None]) << THREADS[:32]).sum(2).ravel(),
        ),
        ("T.match_all_sync(T.uint32(4294967295), tx // 40)", (THREADS < 32) * 0xFFFFFFFF),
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


HALVES = X.astype("float32") / 2 + 0


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("T.__exp(A[tx])", np.exp(HALVES)),
        ('T.ieee_fdiv(A[tx], T.float32(3.0), "rn")', HALVES / 3),
        ('T.ieee_frcp(A[tx] + T.float32(8.0), "rn")', 1 / (HALVES + 8)),
        ("T.round_ties_away_from_zero(A[tx])", np.trunc(HALVES + np.copysign(0.5, HALVES))),
        ("T.clamp_symmetric(A[tx], T.float32(2.0))", HALVES.clip(-2, 2)),
    ],
)
def test_fast_math(value, expected):
    check(tilelang(f"B[tx] = {value}", A=(64,), B=(64,)), {"A": HALVES}, {"B": expected}, 1e-6)


def test_a_directed_rounding_is_unsupported():
    assert fault(api.parse, tilelang('A[tx] = T.ieee_fsqrt(A[tx], "rz")', A=(64,)))[0] == "unsupported"


def decoded(name, packed, dtype, *more):
    operands = ", ".join(["T.access_ptr(A[0], 4, 1)", "T.access_ptr(B[0], 8, 2)", *more])
    text = tilelang(f'T.call_extern("{dtype}", "{name}", {operands})', 1, A=((4,), "uint8"), B=((8,), dtype))
    return api.run(api.parse(text), {"A": np.array(packed, "uint8")}).arrays["B"].tolist()


def test_interleaved_integers_are_decoded():
    assert decoded("decode_i4u_to_f16", [0x20, 0x64, 0x31, 0xF5], "float16") == [0, 1, 2, 3, 4, 5, 6, 15]
    assert decoded("decode_i4s_to_f16", [0x20, 0x64, 0x31, 0xF5], "float16") == [-8, -7, -6, -5, -4, -3, -2, 7]


def test_twiddled_floats_are_decoded():
    first, second = 0b1000_0001_1100_1010, 0b0110_1110_0001_0001
    values = decoded("decode_fp4_to_bf16_twiddling", [*divmod(first, 256), *divmod(second, 256)], "bfloat16", "1")
    assert values == [-6, 0.5, 1, 0, 0, 1, -0.5, -6]


def test_a_warp_barrier_takes_only_the_mask_of_all_lanes():
    assert api.text(api.parse(tilelang("T.sync_warp(T.uint32(4294967295))"))) == api.text(
        api.parse(tilelang("T.sync_warp()"))
    )
    assert fault(api.parse, tilelang("T.sync_warp(T.uint32(255))"))[0] == "unsupported"


def test_an_atomic_on_pairs_takes_its_terms_from_a_pointer():
    call = "T.atomic_addx2_elem_op(T.access_ptr(B[tx % 2 * 2], 1, 3), T.access_ptr(A[tx * 2], 1, 1))"
    expected = {"B": HALVES.reshape(16, 4).sum(0)}
    check(tilelang(call, 32, A=(64,), B=(4,)), {"A": HALVES, "B": np.zeros(4)}, expected)
