import numpy as np
import pytest
from helpers import check, fault, indent, kernel, nest, whole_numbers

from irtool import api

A = whole_numbers(64, low=1, high=999)
SYNC, WARP_SYNC = 'T.tvm_storage_sync("shared")\n', 'T.tvm_storage_sync("warp")\n'
FULL = "T.uint32(0xFFFFFFFF)"
READ_BY_ALL = "S[tx] = 1\n" + SYNC + "B[tx] = S[tx // 32]\n"


def launched(body, blocks=1):
    header = f'b = T.launch_thread("blockIdx.x", {blocks})\ntx = T.launch_thread("threadIdx.x", 64)\n'
    header += "S = T.alloc_shared(64)\n"
    return kernel(header + indent(body, 0), A=(64,), B=(64,))


@pytest.mark.parametrize(
    ("body", "code", "where"),
    [
        ("B[tx] = A[tx - 1]", "out-of-bounds", "A[tx - 1]"),
        ("B[tx] = T.Select(tx < 63, A[tx + 1], 0)", "out-of-bounds", "A[tx + 1]"),
        ("wide = T.decl_buffer(128, data=A.data)\nB[tx] = wide[tx * 2]", "out-of-bounds", "wide[tx * 2]"),
        ("B[tx] = S[tx] * 0", "uninitialized", "B[tx]"),
        ("B[tx] = B[tx] + 1", "uninitialized", "B[tx]"),
        ("if S[0] > 0:\n    B[tx] = 1", "uninitialized", "if S[0] > 0"),
        ("B[tx] = 64 // tx", "uninitialized", "B[tx]"),
        ("if tx > 0:\n    B[tx] = 1", "uninitialized", "def main"),
        ("if tx < 8:\n    B[tx] = T.tvm_warp_shuffle_down(T.uint32(255), A[tx], 1, 32, 32)", "uninitialized", "B[tx]"),
        ("S[tx] = A[tx]\nB[tx] = S[tx ^ 1]", "race", "S[tx ^ 1]"),
        ("S[tx] = A[tx]\n" + WARP_SYNC + "B[tx] = S[63 - tx]", "race", "S[63 - tx]"),
        ("S[tx] = A[tx]\n" + SYNC + "B[tx] = S[0]\nS[tx] = 0", "race", "S[tx]"),
        ("B[0] = A[tx]", "race", "B[0]"),
        ("if tx < 32:\n    " + SYNC + "B[tx] = 1", "divergent-barrier", SYNC.strip()),
        ("if tx < 32:\n    " + SYNC + "else:\n    " + SYNC + "B[tx] = 1", "deadlock", SYNC.strip()),
        ("for i in range(2):\n    if tx // 32 == i:\n        " + SYNC + "B[tx] = 1", "divergent-barrier", SYNC.strip()),
        ("S[tx] = 0\n" + SYNC + "while S[0] == 0:\n    B[tx] = 1", "deadlock", "while S[0] == 0"),
        ("while tx < 3:\n    B[tx] = 1", "limit", "while tx < 3"),
        (
            "if tx < 15:\n    B[tx * 4 + 1:tx * 4 + 5] = A[tx * 4:tx * 4 + 4]",
            "out-of-bounds",
            "B[tx * 4 + 1:tx * 4 + 5]",
        ),
        (
            "if tx < 15:\n    B[tx * 4:tx * 4 + 4] = A[tx * 4 + 2:tx * 4 + 6]",
            "out-of-bounds",
            "A[tx * 4 + 2:tx * 4 + 6]",
        ),
        (READ_BY_ALL + "if tx != 5:\n    " + WARP_SYNC + "if tx == 0:\n    S[0] = 2", "race", "S[0]"),
        ("if tx < 2:\n    S[0] = 5\nB[tx] = S[0]", "race", "S[0]"),
        ("S[0] = 5\nif tx == 0:\n    S[0] = 6\nB[tx] = 1", "race", "S[0]"),
        ("B[tx] = T.tvm_warp_shuffle(T.uint32(1), A[tx], 0, 32, 32)", "bad-shuffle", None),
        (f"if tx < 8:\n    S[tx] = T.tvm_warp_shuffle({FULL}, A[tx], 0, 32, 32)\nB[tx] = 1", "bad-shuffle", None),
        ("while A[0] > 0 and tx < 0 or b < 0:\n    B[tx] = 1\nassert tx < 63", "illegal", "assert tx < 63"),
    ],
)
def test_a_fault_is_reported_where_it_stands(body, code, where):
    found = fault(api.run, api.parse(launched(body)), {"A": A})
    assert (found[0], found[2]) == (code, where or found[2])


def findings(body, blocks=1):
    try:
        found = api.run(api.parse(launched(body, blocks)), {"A": A}).warnings
    except api.Diagnostic as error:
        found = [error, *error.others]
    return [
        ("warning" if each.is_warning else each.code, each.times, [text for _, text in each.labels]) for each in found
    ]


def test_repeats_are_folded_and_different_faults_are_all_reported():
    assert findings("for i in range(3):\n    S[tx] = A[tx + i]\nB[tx] = S[63 - tx]") == [
        ("out-of-bounds", 3, ["thread 63 of block 0 reads it"]),
        ("race", 64, ["thread 0 of block 0 reads it", "thread 63 of block 0 writes it"]),
    ]


def test_a_deadlock_says_who_waits_where():
    assert findings("if tx < 48 or b == 0:\n    " + SYNC + "else:\n    " + SYNC, blocks=2) == [
        ("deadlock", 1, ["threads 0 to 47 of block 1 wait here", "threads 48 to 63 of block 1 wait here"])
    ]


@pytest.mark.parametrize(
    "body", ["S[0] = 5\nB[tx] = S[0]", "B[tx] = A[tx]\n" + SYNC + "B[tx] = A[tx]\nS[tx] = B[63 - tx]"]
)
def test_storing_what_an_element_holds_is_only_a_warning(body):
    assert {kind for kind, _, _ in findings(body)} == {"warning"}


def test_a_reader_in_another_block_is_not_forgotten():
    body = "if b == 0 and tx < 2:\n    S[tx] = A[0]\nif b == 1 and tx == 0:\n    S[0] = A[0]\n" + SYNC
    assert findings(body + "if b == 0 and tx == 0:\n    A[0] = -1", blocks=2)[0][::2] == (
        "race",
        ["thread 0 of block 0 writes it", "thread 0 of block 1 reads it"],
    )


def test_tvm_may_load_a_misaligned_vector():
    body = 'T.func_attr({"target": T.target({"keys": ["cuda"], "kind": "cuda"})})\nB[0:4] = A[1:5]'
    results = api.run(api.parse(kernel(body, A=(64,), B=(4,))), {"A": A})
    assert ([each.code for each in results.warnings], results.arrays["B"].tolist()) == (
        ["out-of-bounds"],
        A[1:5].tolist(),
    )


def test_a_local_buffer_takes_only_the_room_that_threads_touch():
    body = "for k in range(3):\n    own[tx * 9 + k, b] = A[tx] + k\nB[tx] = own[tx * 9 + 2, b]"
    text = launched("own = T.alloc_local((4096, 4096))\n" + body)
    assert (api.run(api.parse(text), {"A": A}, "none").arrays["B"] == A + 2).all()
    assert api.check(api.parse(text), passes="none")[0].error is None


def test_blocks_race_whatever_their_barriers():
    assert fault(api.run, api.parse(launched(SYNC + "B[tx] = b", blocks=2)), {"A": A})[0] == "race"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("B[tx] = T.if_then_else(tx > 0 and A[tx - 1] > 0, A[tx - 1], 0)", [0, *A[:-1]]),
        ("S[tx] = A[tx]\n" + WARP_SYNC + "B[tx] = S[tx ^ 1]", A[np.arange(64) ^ 1]),
        ("moved: T.let = S[tx] + 1\nB[tx] = T.Select(tx < 0, moved, A[tx])", A),
        ("S[0] = 5\nB[tx] = S[0]", [5] * 64),
        (f"B[tx] = T.tvm_warp_shuffle_up({FULL}, A[tx], 1, 8, 32)", [A[at - (at % 8 > 0)] for at in range(64)]),
        (f"B[tx] = T.tvm_warp_shuffle({FULL}, A[tx], 19, 16, 32)", A[np.arange(64) // 16 * 16 + 3]),
    ],
)
def test_a_sound_kernel_passes(body, expected):
    check(launched(body), {"A": A}, {"B": expected})


def test_a_racy_dump_is_repaired_only_on_request():
    text = launched("S[tx] = A[tx]\nB[tx] = S[63 - tx]")
    assert fault(api.run, api.parse(text), {"A": A})[0] == "race"
    assert (api.run(api.parse(text), {"A": A}, "insert-barriers").arrays["B"] == A[::-1]).all()


def test_a_fault_in_lowered_code_points_at_the_users_line():
    body = """
        for tx in T.thread_binding(64, thread="threadIdx.x"):
            with T.sblock("B"):
                vk = T.axis.reduce(64, tx)
                with T.init():
                    B[0] = 0
                B[0] = B[0] + A[vk]
    """
    code, _, where = fault(api.run, api.parse(kernel(body, A=(60,), B=(1,))))
    assert (code, where) == ("out-of-bounds", "A[vk]")


def test_a_run_too_large_is_refused():
    assert fault(api.run, api.parse(kernel("B[0] = 1", B=(1 << 30,))))[0] == "limit"
    assert fault(api.run, api.parse(kernel("for i, j in T.grid(999999, 999999):\n    B[0] = 1", B=(1,))))[0] == "limit"


def test_a_grid_may_not_divide_by_zero():
    text = kernel(nest([("b", "8 // n", "blockIdx.x")], "B[b] = 1"), B=(8,), n="int32")
    assert fault(api.run, api.parse(text), {"n": np.array(0)})[:2] == (
        "uninitialized",
        "an undefined value reaches a size",
    )


def test_a_fault_that_keeps_repeating_ends_the_run():
    text = kernel("B[0] = 0\nfor k in range(1000000):\n    B[0] = B[0] * 2 + A[k]", A=(4,), B=(1,))
    with pytest.raises(api.Diagnostic, match=r"A\[4\] is outside") as caught:
        api.run(api.parse(text))
    assert (caught.value.times, caught.value.notes) == (2002, ["the run was stopped there, so there may be more"])
