"""lower-cross-thread-reduction and lower-init-block, on what generated kernels do not reach."""

import numpy as np
import pytest
from helpers import assert_values, check, fault, indent, kernel, nest, whole_numbers

from irtool import api

ROWS = [("b", 4, "blockIdx.x"), ("ko", 3, ""), ("tx", 48, "threadIdx.x")]
AXES = "vi = T.axis.spatial(4, b)\nvk = T.axis.reduce(130, ko * 48 + tx)\nT.where(ko * 48 + tx < 130)\n"
A = whole_numbers((4, 130))


def block(init, update, axes=AXES):
    start = f"with T.init():\n{indent(init)}" if init else ""
    return f'with T.sblock("B"):\n{indent(axes + start + indent(update, 0))}'


def rows(init, update, **params):
    return kernel(nest(ROWS, block(init, update)), **({"A": (4, 130), "B": (4,)} | params))


@pytest.mark.parametrize(
    ("init", "update", "expected"),
    [
        ("0", "A[vi, vk] + B[vi] + 1 - A[vi, 0]", (A + 1 - A[:, :1]).sum(axis=1)),
        ("A[vi, 0] * 3", "B[vi] + A[vi, vk]", A.sum(axis=1) + A[:, 0] * 3),
        ("A[vi, 0] + 7", "T.max(B[vi], A[vi, vk])", np.maximum(A.max(axis=1), A[:, 0] + 7)),
        ("0", "T.if_then_else(A[vi, vk] > 0, B[vi] + A[vi, vk], B[vi])", A.clip(0).sum(axis=1)),
        ("0", "T.Select(A[vi, vk] > 0, B[vi] + A[vi, vk], B[vi] - A[vi, vk])", abs(A).sum(axis=1)),
        ("0", "T.Select(T.abs(A[vi, vk]) > T.abs(B[vi]), A[vi, vk], B[vi])", A[range(4), abs(A).argmax(axis=1)]),
        ("-100", "T.log(T.exp(B[vi]) + T.exp(A[vi, vk]))", np.log(np.exp(A).sum(axis=1))),
        ("0", "T.hypot(B[vi], A[vi, vk])", np.linalg.norm(A, axis=1)),
        ("0", "T.sqrt(B[vi] * B[vi] + A[vi, vk] * A[vi, vk])", np.linalg.norm(A, axis=1)),
    ],
)
def test_combiners_and_initial_values(init, update, expected):
    check(rows(f"B[vi] = {init}", f"B[vi] = {update}"), {"A": A}, {"B": expected}, tolerance=1e-5)


@pytest.mark.parametrize(
    "update",
    [
        "B[vi] * 0.5 + A[vi, vk]",
        "A[vi, vk] - B[vi]",
        "(B[vi] + A[vi, vk]) / 2",
        "T.min(B[vi] + A[vi, vk], 50)",
        "T.Select(A[vi, vk] > B[vi] + 0.001, A[vi, vk], B[vi])",
    ],
)
def test_an_update_that_depends_on_order_is_refused(update):
    code, _, where = fault(api.lower, api.parse(rows("B[vi] = 0", f"B[vi] = {update}")))
    assert (code, where) == ("unsupported", f"B[vi] = {update}")


@pytest.mark.parametrize(("keeps", "is_last"), [(">=", False), (">", True)])
@pytest.mark.parametrize("payload", ["vk", "K[vi, vk]"])
def test_an_argmax_keeps_the_tie_that_it_would_serially(keeps, is_last, payload):
    update = f"""
        j: T.int32 = T.Select(B[vi] {keeps} A[vi, vk], J[vi], {payload})
        v: T.float32 = T.Select(B[vi] {keeps} A[vi, vk], B[vi], A[vi, vk])
        J[vi] = j
        B[vi] = v
    """
    k = (
        np.tile(np.arange(130, dtype="int32"), (4, 1))
        if payload == "vk"
        else whole_numbers((4, 130), "int32", 1, 0, 999)
    )
    at = 129 - A[:, ::-1].argmax(axis=1) if is_last else A.argmax(axis=1)
    text = rows('J[vi] = -1\nB[vi] = T.min_value("float32")', update, J=((4,), "int32"), K=((4, 130), "int32"))
    check(text, {"A": A, "K": k}, {"B": A.max(axis=1), "J": k[range(4), at]}, from_stage=2)


def test_an_argmin_written_as_a_branch():
    text = rows(
        "B[vi] = A[vi, 0]\nJ[vi] = 0", "if A[vi, vk] < B[vi]:\n    B[vi] = A[vi, vk]\n    J[vi] = vk", J=((4,), "int32")
    )
    a = np.where(np.arange(130) % 7 == 1, np.nan, A)  # which such a branch never takes
    check(text, {"A": a}, {"B": np.nanmin(a, axis=1), "J": np.nanargmin(a, axis=1)})


def test_an_argmax_beside_a_sum_and_a_count():
    update = """
        B[vi] = B[vi] + A[vi, vk]
        if A[vi, vk] > M[vi]:
            M[vi] = A[vi, vk]
            J[vi] = vk * 2
        N[vi] = N[vi] + 1
    """
    text = rows("B[vi] = 3\nM[vi] = -99\nJ[vi] = 0\nN[vi] = 0", update, M=(4,), J=((4,), "int32"), N=((4,), "int8"))
    check(text, {"A": A}, {"B": A.sum(axis=1) + 3, "M": A.max(axis=1), "J": A.argmax(axis=1) * 2, "N": [130 - 256] * 4})


def test_a_running_softmax_whose_fields_depend_on_each_other():
    update = """
        peak: T.let = T.max(M[vi], A[vi, vk])
        B[vi] = B[vi] * T.exp(M[vi] - peak) + W[vk] * T.exp(A[vi, vk] - peak)
        M[vi] = peak
    """
    text = rows('M[vi] = T.float32("-inf")\nB[vi] = 0', update, M=(4,), W=(130,))
    check(
        text,
        {"A": A, "W": np.ones(130)},
        {"M": A.max(axis=1), "B": np.exp(A - A.max(axis=1, keepdims=True)).sum(axis=1)},
        tolerance=1e-5,
    )


def test_masked_elements_add_nothing_to_a_running_softmax_or_a_log_sum():
    a = np.where(np.arange(130) % 48 < 9, A, -np.inf)  # most threads have no other element
    update = """
        peak: T.let = T.max(M[vi], A[vi, vk])
        B[vi] = T.exp(A[vi, vk] - peak) + T.exp(M[vi] - peak) * B[vi]
        M[vi] = peak
        top: T.let = T.max(L[vi], A[vi, vk])
        L[vi] = top + T.log(T.exp(L[vi] - top) + T.exp(A[vi, vk] - top))
    """
    text = rows('M[vi] = T.float32("-inf")\nB[vi] = 0\nL[vi] = T.float32("-inf")', update, M=(4,), L=(4,))
    powers = np.exp(a - a.max(axis=1, keepdims=True)).sum(axis=1)
    check(text, {"A": a}, {"B": powers, "L": np.log(np.exp(a).sum(axis=1))}, tolerance=1e-5)


@pytest.mark.parametrize(
    "update",
    [
        "T.min(B[vi] + A[vi, vk], T.exp(T.float32(8)))",
        "T.Select(B[vi] > 5000, T.float32(0), B[vi] + A[vi, vk])",
        "T.floor(B[vi] + A[vi, vk])",
        "T.Select(A[vi, vk] > B[vi] + 1, A[vi, vk], B[vi])",
    ],
)
def test_threads_cannot_share_an_update_that_only_resembles_a_reduction(update):
    code, message, _ = fault(api.lower, api.parse(rows("B[vi] = 0", f"B[vi] = {update}")))
    assert code == "unsupported" and "not an associative and commutative combiner" in message


def test_a_nan_wins_a_max():
    a = A.copy()
    a[0, 0] = a[2, 129] = np.nan
    check(rows('B[vi] = T.float32("-inf")', "B[vi] = T.max(B[vi], A[vi, vk])"), {"A": a}, {"B": a.max(axis=1)})


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("thread", ["", "threadIdx.x"])
def test_half_precision_sums_accumulate_in_float32(dtype, thread):
    body = block("B[0] = 0", "B[0] = B[0] + A[vk]", "vk = T.axis.reduce(4096, ko + tx)\n")
    text = kernel(nest([("ko", 4096, ""), ("tx", 1, thread)], body), A=((4096,), dtype), B=((1,), dtype))
    assert api.run(api.parse(text), {"A": np.ones(4096)}).arrays["B"] == [4096]


def test_a_later_block_in_the_thread_loop_sees_the_result():
    scale = "C[b, tx] = A[b, tx] - B[b]"
    body = nest([ROWS[0], ROWS[2]], nest([ROWS[1]], block("B[vi] = 0", "B[vi] = B[vi] + A[vi, vk]")) + scale)
    check(kernel(body, A=(4, 130), B=(4,), C=(4, 48)), {"A": A}, {"C": A[:, :48] - A.sum(axis=1, keepdims=True)})


def test_two_reductions_under_the_same_loops():
    both = block("B[vi] = 0", "B[vi] = B[vi] + A[vi, vk]") + block("C[vi] = 99", "C[vi] = T.min(C[vi], A[vi, vk])")
    check(kernel(nest(ROWS, both), A=(4, 130), B=(4,), C=(4,)), {"A": A}, {"B": A.sum(axis=1), "C": A.min(axis=1)})


def test_a_local_result_reaches_threads_beyond_those_that_reduce():
    stages = nest(ROWS[1:], block("R[vi] = 0", "R[vi] = R[vi] + A[vi, vk]")) + nest(
        [("j", 130, "threadIdx.x")], "B[b, j] = R[b]"
    )
    text = kernel("R = T.alloc_local((4,))\n" + nest(ROWS[:1], stages), A=(4, 130), B=(4, 130))
    check(text, {"A": A}, {"B": A.sum(axis=1, keepdims=True).repeat(130, axis=1)})


def test_a_stride_loop_that_starts_at_the_thread():
    body = "for k in range(tx, 130, 48):\n" + indent(
        block("B[vi] = 0", "B[vi] = B[vi] + A[vi, vk]", "vi = T.axis.spatial(4, b)\nvk = T.axis.reduce(130, k)\n")
    )
    check(kernel(nest([ROWS[0], ROWS[2]], body), A=(4, 130), B=(4,)), {"A": A}, {"B": A.sum(axis=1)})


def test_an_axis_that_is_only_called_reduce():
    check(kernel(nest(ROWS, block("", "B[vi, vk] = A[vi, vk] + 1")), A=(4, 130), B=(4, 130)), {"A": A}, {"B": A + 1})


def test_a_serial_reduction_into_a_local_is_each_threads_own():
    own = nest([("k", 130, "")], block("R[0] = 0", "R[0] = R[0] + A[tx, vk]", "vk = T.axis.reduce(130, k)\n"))
    text = kernel(nest([("tx", 4, "threadIdx.x")], f"R = T.alloc_local(1)\n{own}B[tx] = R[0]"), A=(4, 130), B=(4,))
    check(text, {"A": A}, {"B": A.sum(axis=1)})


def test_threads_that_repeat_a_reduction_do_not_add_to_it():
    repeated = "if ty > 0:\n" + indent(nest(ROWS[1:], block("B[vi] = 0", "B[vi] = B[vi] + A[vi, vk]")))
    text = kernel(nest([ROWS[0], ("ty", 3, "threadIdx.y")], repeated), A=(4, 130), B=(4,))
    check(text, {"A": A}, {"B": A.sum(axis=1)})


@pytest.mark.parametrize("thread", ["", "threadIdx.x"])
def test_the_row_may_come_from_an_outer_block(thread):
    inner = block("B[vi] = 1", "B[vi] = B[vi] + A[vi, vk]", AXES.partition("\n")[2])
    outer = f'with T.sblock("row"):\n    vi = T.axis.spatial(4, b)\n{indent(nest([("tx", 48, thread)], inner))}'
    check(kernel(nest([("ko", 3, ""), ("b", 4, "")], outer), A=(4, 130), B=(4,)), {"A": A}, {"B": A.sum(axis=1) + 1})


def test_a_local_reduction_whose_init_stands_before_its_threads():
    stages = "R[b] = 2\n" + nest(ROWS[1:], block("", "R[vi] = R[vi] + A[vi, vk]")) + nest(ROWS[2:], "B[b, tx] = R[b]")
    text = kernel("R = T.alloc_local(4)\n" + nest(ROWS[:1], stages), A=(4, 130), B=(4, 48))
    check(text, {"A": A}, {"B": A.sum(axis=1, keepdims=True).repeat(48, 1) + 2})


def test_two_reductions_into_columns_of_one_buffer():
    both = "".join(block(f"B[vi, {at}] = 0", f"B[vi, {at}] = B[vi, {at}] + A[vi, vk] + {at}") for at in range(2))
    check(kernel(nest(ROWS, both), A=(4, 130), B=(4, 2)), {"A": A}, {"B": np.add.outer(A.sum(axis=1), [0, 130])})


SUM = block("B[vi] = 1", "B[vi] = B[vi] + A[vi, vk]", "vi = T.axis.spatial(4, i)\nvk = T.axis.reduce(130, k)\n")
POSITIVE = A.clip(0).sum(axis=1)


@pytest.mark.parametrize("thread", ["", "threadIdx.x"])
@pytest.mark.parametrize(
    ("before", "inside", "expected"),
    [
        ("", "v = T.alloc_local(1)\nv[0] = A[i, k]\nif v[0] > 0:\n" + indent(SUM), POSITIVE + 1),
        ("old: T.let = C[i]\nC[i] = 0\n", SUM.replace("= 1", "= old"), A.sum(axis=1) + 7),
        (
            "",
            "if k > 0:\n" + indent(SUM.replace("B[vi] + A[vi, vk]", "T.Select(A[vi, vk] > 99, B[vi] + 1, B[vi])")),
            [1] * 4,
        ),
    ],
    ids=["test_on_a_local", "let_of_changed_memory", "update_never_taken"],
)
def test_values_that_pass_through_memory(thread, before, inside, expected):
    text = kernel(nest([("i", 4, "")], before + nest([("k", 130, thread)], inside)), A=(4, 130), B=(4,), C=(4,))
    check(text, {"A": A, "C": np.full(4, 7)}, {"B": expected})


@pytest.mark.parametrize(
    "loops",
    [
        "for i, ko in T.grid(4, 13):\n    for k in range(ko * 10, ko * 10 + 10):\n" + indent(SUM, 2),
        "for k in range(130):\n    for j in range(-3, 1):\n        i: T.let = j + 3\n" + indent(SUM, 2),
    ],
    ids=["tiled_by_bounds", "rows_that_end_at_1"],
)
def test_loops_that_do_not_start_at_0(loops):
    check(kernel(loops, A=(4, 130), B=(4,)), {"A": A}, {"B": A.sum(axis=1) + 1})


def test_ties_among_threads_that_no_axis_names():
    update = "if A[tx, vk] > B[0]:\n    B[0] = A[tx, vk]\n    J[0] = tx * 130 + vk"
    body = nest(
        [("tx", 4, "threadIdx.x"), ("k", 130, "")],
        block("B[0] = -99\nJ[0] = -1", update, "vk = T.axis.reduce(130, k)\n"),
    )
    a = np.zeros((4, 130))
    a[0, 77] = a[1, 0] = 1
    check(kernel(body, A=(4, 130), B=(1,), J=((1,), "int32")), {"A": a}, {"J": [77]}, from_stage=2)


@pytest.mark.parametrize("thread", ["", "threadIdx.x"])
@pytest.mark.parametrize(
    ("update", "meaning"), [("B[vi] + A[t, vk]", np.sum), ("T.reduce_argmax(B[vi], A[t, vk], vk)", np.argmax)]
)
def test_loops_over_outputs_may_reach_one_twice(thread, update, meaning):
    axes = "vi = T.axis.spatial(3, t + s)\nvk = T.axis.reduce(8, j * 4 + k)\n"
    loops = [("j", 2, ""), ("k", 4, thread), ("t", 2, ""), ("s", 2, "")]
    text = kernel(nest(loops, block("B[vi] = 0", f"B[vi] = {update}", axes)), A=((2, 8), "int32"), B=((3,), "int32"))
    a = np.array([[1, 9, 2, 0, 3, 1, 4, 2], [5, 0, 1, 3, 2, 11, 7, 6]], "int32")
    both = a.sum(0) if meaning is np.sum else a.max(0)
    assert_values(api.run(api.parse(text), {"A": a}), {"B": [meaning(each) for each in (a[0], both, a[1])]})


@pytest.mark.parametrize(
    ("row", "column", "where"),
    [
        ("(b * 4 + s) % 3", "(b * 4 + s) // 3", "b * 4 + s < 15"),
        ("b % 3", "b // 3 * 3 + s", "s < 3 and b // 3 * 3 + s < 5"),
    ],
    ids=["reordered_fused_and_split", "split_twice"],
)
def test_blocks_that_a_schedule_keeps_apart_are_not_refused(row, column, where):
    axes = f"vi = T.axis.spatial(3, {row})\nvj = T.axis.spatial(5, {column})\nvk = T.axis.reduce(8, j * 4 + k)\n"
    update = block("B[vi, vj] = 0", "B[vi, vj] = B[vi, vj] + A[vi, vj, vk]", f"{axes}T.where({where})\n")
    loops = [("b", 6, "blockIdx.x"), ("j", 2, ""), ("k", 4, "threadIdx.x"), ("s", 4, "")]
    a = whole_numbers((3, 5, 8))
    check(kernel(nest(loops, update), A=a.shape, B=(3, 5)), {"A": a}, {"B": a.sum(2)})


def test_a_histogram_takes_a_table():
    axes = "vi = T.axis.spatial(4, K[ko * 48 + tx])\nvk = T.axis.reduce(144, ko * 48 + tx)\n"
    text = kernel(nest(ROWS[1:], block("B[vi] = 0", "B[vi] = B[vi] + 1", axes)), K=((144,), "int32"), B=(4,))
    keys = whole_numbers(144, "int32", low=0, high=3)
    check(text, {"K": keys}, {"B": np.bincount(keys)})


def test_an_init_runs_again_when_an_outer_loop_recomputes():
    again = nest([("ko", 3, ""), ("tx", 48, "")], block("B[vi] = 0", "B[vi] = B[vi] + A[vi, vk]"))
    check(kernel(nest([("b", 4, ""), ("twice", 2, "")], again), A=(4, 130), B=(4,)), {"A": A}, {"B": A.sum(axis=1)})


def test_an_init_stays_in_place_if_the_loop_reads_the_running_value():
    step = block("B[0] = 0", "B[0] = B[0] + A[vk]", "vk = T.axis.reduce(4, k)\n")
    text = kernel(nest([("k", 4, "")], "C[k] = B[0]\n" + step), A=(4,), B=(1,), C=(4,))
    check(text, {"A": np.float32([1, 2, 3, 4]), "B": np.float32([9])}, {"C": [9, 1, 3, 6], "B": [10]})


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (
            nest([("b", 4, ""), ("ko", 3, "blockIdx.x"), ROWS[2]], block("B[vi] = 0", "B[vi] = B[vi] + A[vi, vk]")),
            "unsupported",
        ),
        (nest(ROWS, block("B[vi] = 0", "B[vi] = B[vi] + A[vi, vk]") + "A[b, tx] = B[b]"), "unsupported"),
        (nest(ROWS, block("B[vi] = 0", "B[vi] = B[vi] + A[vi, vk] * B[3 - vi]")), "unsupported"),
        (nest(ROWS, block("B[vk % 4] = 0", "B[vk % 4] = B[vk % 4] + 1")), "illegal"),
        (nest(ROWS, "B[b] = B[b] + A[b, tx]"), "race"),
        (nest(ROWS, "if tx < 40:\n    B[b] = B[b] + A[b, tx]"), "race"),
        (nest(ROWS, "B[tx // 12] = B[tx // 12] + A[b, tx]"), "race"),
        (nest([("b", 4, "blockIdx.x")], "B[0] = B[0] + A[b, 0]"), "race"),
    ],
    ids=[
        "blocks",
        "unfinished",
        "other_element",
        "moving",
        "no_block",
        "no_block_guarded",
        "no_block_digit",
        "no_block_grid",
    ],
)
def test_no_reduction_is_left_to_race(body, code):
    assert fault(api.lower, api.parse(kernel(body, A=(4, 130), B=(4,))))[0] == code
