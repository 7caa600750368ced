"""The passes that get from blocks to a flat kernel."""

import numpy as np
import pytest
from helpers import barriers, check, fault, kernel, nest, whole_numbers

from irtool import api
from irtool.ir.nodes import Alloc, For, Store
from irtool.ir.traverse import walk

A = whole_numbers((4, 64))
TX = [("tx", 64, "threadIdx.x")]
GRID = [("b", 4, "blockIdx.x")]


def statements(module, kind):
    return [stmt for stmt in walk(module.functions[0].body) if isinstance(stmt, kind)]


def sizes(module):
    return {alloc.buffer.name: alloc.buffer.shape[0].value for alloc in statements(module, Alloc)}


@pytest.mark.parametrize(
    ("index", "expected"),
    [("tx", []), ("63 - tx", ["shared"]), ("0", ["shared"]), ("(tx + 1) % 64", ["shared"])],
)
def test_a_barrier_goes_only_where_threads_meet(index, expected):
    text = kernel(
        "S = T.alloc_shared(64)\n" + nest(GRID + TX, f"S[tx] = A[b, tx]\nB[b, tx] = S[{index}]"), A=(4, 64), B=(4, 64)
    )
    want = A[:, [eval(index) for tx in range(64)]]
    assert barriers(check(text, {"A": A}, {"B": want})) == expected


def test_one_barrier_serves_several_buffers():
    body = "S[tx] = A[b, tx]\nU[tx] = A[b, tx] * 2\nfor i in range(2):\n    B[b, tx] = S[63 - tx] + U[0]"
    text = kernel("S = T.alloc_shared(64)\nU = T.alloc_shared(64)\n" + nest(GRID + TX, body), A=(4, 64), B=(4, 64))
    assert barriers(check(text, {"A": A}, {"B": A[:, ::-1] + A[:, :1] * 2})) == ["shared"]


@pytest.mark.parametrize(
    ("passes", "expected"), [(None, "warp"), ("lift-thread-binding,insert-barriers{warp=false}", "shared")]
)
def test_rows_within_a_warp_take_a_warp_barrier(passes, expected):
    loops = [("ty", 8, "threadIdx.y"), ("tx", 32, "threadIdx.x")]
    text = kernel(
        "S = T.alloc_shared((8, 32))\n" + nest(loops, "S[ty, tx] = A[ty, tx]\nB[ty, tx] = S[ty, 31 - tx]"),
        A=(8, 32),
        B=(8, 32),
    )
    a = A.reshape(8, 32)
    assert barriers(check(text, {"A": a}, {"B": a[:, ::-1]}, passes=passes)) == [expected]


def test_a_statement_that_reads_what_a_neighbour_overwrites_is_split():
    text = kernel(nest(GRID + TX, "A[b, tx] = A[b, 63 - tx]"), A=(4, 64))
    assert barriers(check(text, {"A": A}, {"A": A[:, ::-1]})) == ["shared"]


def test_a_tree_in_a_while_loop():
    body = """
        S[tx] = A[b, tx]
        width = 32
        while width > 0:
            if tx < width:
                S[tx] = S[tx] + S[tx + width]
            width = width // 2
        B[b, tx] = S[0]
    """
    text = kernel("S = T.alloc_shared(64)\n" + nest(GRID + TX, body), A=(4, 64), B=(4, 64))
    check(text, {"A": A}, {"B": A.sum(axis=1, keepdims=True).repeat(64, 1)})


def test_a_branch_on_memory_is_split_around_a_barrier():
    body = "if A[b, tx // 2 * 2] > 0:\n    A[b, tx] = tx - 99\n    B[b, tx] = A[b, tx ^ 1]\nelse:\n    B[b, tx] = 0"
    text = kernel(nest(GRID + TX, body), A=(4, 64), B=(4, 64))
    check(text, {"A": A}, {"B": np.where(A[:, ::2].repeat(2, 1) > 0, (np.arange(64) ^ 1) - 99, 0)})


def test_a_load_stays_guarded_when_its_branch_is_split():
    body = "if tx < N[b]:\n    last: T.let = A[b, N[b] - 1]\n    B[b, tx] = last\n    A[b, tx] = B[b, 0] + last"
    text, n = kernel(nest(GRID + TX, body), A=(4, 64), B=(4, 64), N=((4,), "int32")), np.int32([0, 64, 0, 1])
    want = np.where(np.arange(64) < n[:, None], 2 * A[range(4), n - 1][:, None], A)
    check(text, {"A": A, "B": A, "N": n}, {"A": want})


def test_a_grid_stride_loop_needs_no_barrier():
    text = kernel(nest(TX, "for i in range(tx, 250, 64):\n    A[i] = A[i] + 1"), A=(250,))
    assert barriers(check(text, {"A": np.zeros(250)}, {"A": np.ones(250)})) == []


def test_work_outside_the_thread_loops_happens_once():
    text = kernel(nest(GRID, "B[b] = B[b] + 1\n" + nest(TX, "A[b, tx] = B[b]") + "B[b] = B[b] + 1"), A=(4, 64), B=(4,))
    check(text, {"B": np.zeros(4)}, {"A": np.ones((4, 64)), "B": [2] * 4})


def test_virtual_threads_become_loops():
    text = kernel(
        nest([*GRID, ("v", 2, "vthread.x"), ("tx", 32, "threadIdx.x")], "B[b, v * 32 + tx] = A[b, v * 32 + tx]"),
        A=(4, 64),
        B=(4, 64),
    )
    assert [loop.thread for loop in statements(check(text, {"A": A}, {"B": A}), For)] == [
        "blockIdx.x",
        "threadIdx.x",
        "",
    ]


def test_overlapping_tiles_are_compacted_because_each_step_writes_first():
    fetch = nest(
        [("r", 2, ""), ("c", 8, "threadIdx.x")],
        "if r * 8 + c < 10 and k * 8 + r * 8 + c < 64:\n    S[b, k * 8 + r * 8 + c] = A[b, k * 8 + r * 8 + c]",
    )
    use = nest(
        [("tx", 8, "threadIdx.x")],
        "if k * 8 + tx < 62:\n    B[b, k * 8 + tx] = S[b, k * 8 + tx] + S[b, k * 8 + tx + 2]",
    )
    text = kernel("S = T.alloc_shared((4, 64))\n" + nest([*GRID, ("k", 8, "")], fetch + use), A=(4, 64), B=(4, 62))
    assert sizes(check(text, {"A": A}, {"B": A[:, :-2] + A[:, 2:]})) == {"S": 10}


def test_values_that_pass_between_steps_keep_their_room():
    body = "L[b, k] = A[b, k]\nif k > 0:\n    B[b, k - 1] = L[b, k - 1]"
    text = kernel("L = T.alloc_local((4, 64))\n" + nest([*GRID, ("k", 64, "")], body), A=(4, 64), B=(4, 63))
    assert sizes(check(text, {"A": A}, {"B": A[:, :-1]})) == {"L": 64}


def test_a_strided_local_buffer_shrinks_to_its_own_elements():
    loops = [("k", 2, ""), ("tx", 8, "threadIdx.x"), ("v", 4, "")]
    stages = nest(loops, "L[b, k * 32 + tx * 4 + v] = A[b, k * 32 + tx * 4 + v]") + nest(
        loops, "B[b, k * 32 + tx * 4 + v] = L[b, k * 32 + tx * 4 + v]"
    )
    text = kernel(
        'L = T.sblock_alloc_buffer((4, 64), scope="local", elem_offset=0)\n' + nest(GRID, stages), A=(4, 64), B=(4, 64)
    )
    assert sizes(check(text, {"A": A}, {"B": A})) == {"L": 8}


@pytest.mark.parametrize(
    ("statement", "lanes"),
    [
        ("B[tx * 4 + v] = A[tx * 4 + v] + v", [4]),
        ("B[tx * 4 + v] = A[tx * 4 + v + 1]", [4]),
        ("if tx * 4 + v < 20:\n    B[tx * 4 + v] = 1", [4]),
        ("if tx * 4 + v < 21:\n    B[tx * 4 + v] = 1", [4, 1]),
        ('x: T.let = T.Cast("int32", A[tx * 4 + v])\nB[tx * 4 + v] = T.Select(x != 0 and 8 % x == 0, 1, 0)', [1]),
        ("B[tx * 4 + v + 1] = A[tx]", [1]),
        ("B[tx] = B[tx] + A[tx * 4 + v]", [1]),
        ("B[tx * 4 + v] = B[tx * 4] + 1", [1]),
        ("B[tx % 4 * 8 + v] = B[tx % 4 * 8 + 4 + v]", [4]),
        ("if tx == 0:\n    B[v + 4] = B[v + 3] + 1", [1]),
        ("if tx == 0:\n    B[v + 4] = 1\n    A[v] = B[v + 5]", [1, 1]),
        ('if tx == 0:\n    B[T.Cast("int32", A[0] * A[0]) % 8 * 4 + v] = 1', [4]),
    ],
)
def test_vectors_are_used_where_they_are_aligned_and_independent(statement, lanes):
    body = 'tx = T.launch_thread("threadIdx.x", 8)\nfor v in T.vectorized(4):\n    ' + statement.replace("\n", "\n    ")
    text, inputs = kernel(body, A=(40,), B=(40,)), {"A": whole_numbers(40), "B": whole_numbers(40, seed=1)}
    lowered = check(text, inputs, api.run(api.parse(text), inputs, "none").arrays, passes="vectorize-loops")
    assert [store.value.dtype.lanes for store in statements(lowered, Store)] == lanes


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [("(4, 64)", "int32"), ("(T.int64(4), 64)", "int32"), ("(1 << 26, 64)", "int64"), ('("n", 64)', "int64")],
)
def test_offsets_are_as_wide_as_the_buffer_needs(shape, dtype):
    loops = nest([("b", "A.shape[0]", "blockIdx.x"), *TX], "A[b, tx] = 1")
    text = kernel(loops, A=(1,)).replace("(1,)", shape)
    (store,) = statements(api.lower(api.parse(text)).module, Store)
    assert store.target.indices[0].dtype.name == dtype


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        (
            nest([("ty", 32, "threadIdx.y"), *TX], "A[0, tx] = ty"),
            "limit",
            "a block has 2,048 threads, but cuda:sm_80 allows 1,024",
        ),
        (
            nest([("b", 70000, "blockIdx.y")], "A[0, 0] = 1"),
            "limit",
            "blockIdx.y has extent 70,000, but cuda:sm_80 allows 65,535",
        ),
        (
            "S = T.alloc_shared(50000)\n" + nest(TX, "S[tx * 781 + 796] = 1\nA[0, tx] = S[T.Cast('int32', A[1, 0])]"),
            "limit",
            "a block needs 200,000 bytes of shared memory, but cuda:sm_80 allows 166,912",
        ),
        (
            "S = T.alloc_shared(4)\n" + nest(GRID, "S[b] = 1") + nest(GRID, "A[b, 0] = S[b]"),
            "illegal",
            "`S` is shared memory, which does not outlive a kernel",
        ),
        (
            nest(GRID, nest([("c", 64, "blockIdx.y")], "A[b, c] = 1") + "A[b, 0] = A[b, 63]"),
            "unsupported",
            "blocks would have to wait for each other to share `A`",
        ),
        (
            nest([*GRID, ("tx", "b + 1", "threadIdx.x")], "A[b, tx] = 1"),
            "illegal",
            "the number of threads must be known before the kernel starts",
        ),
    ],
)
def test_what_no_launch_can_do_is_refused(body, code, message):
    assert fault(api.lower, api.parse(kernel(body, A=(4, 64))))[:2] == (code, message)


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_a_guard_near_the_end_of_its_type_wraps(target):
    body = 'if tx + (T.min_value("int32") - 2 * n) < 5:\n    B[tx] = 7'
    text = kernel(nest([("tx", 8, "threadIdx.x")], body), B=((8,), "int32"), n="int32")
    check(text, {"B": np.zeros(8, "int32"), "n": np.array(3)}, {"B": [0] * 6 + [7] * 2}, target=target)


@pytest.mark.parametrize("target", ["c", "cuda"])
@pytest.mark.parametrize("root", ["", "with T.sblock():\n    T.evaluate(0)\n"])
def test_an_extent_may_use_the_lets_of_its_own_kernel(target, root):
    body = """for sweep in range(3):
    tx = T.launch_thread("threadIdx.x", 8)
    width: T.let = 1 << sweep
    blocks: T.let = 8 // width
    bx = T.launch_thread("blockIdx.x", blocks)
    A[bx * 8 + tx] = A[bx * 8 + tx] + width"""
    want = np.repeat([7, 7, 3, 3, 1, 1, 1, 1], 8)
    lowered = check(kernel(root + body, A=(64,)), {"A": np.zeros(64)}, {"A": want}, target=target)
    assert target == "c" or "dim3(" in api.emit(lowered)
