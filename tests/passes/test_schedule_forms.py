"""schedule-reductions on the irregular forms that people and TVM write."""

import numpy as np
import pytest
from helpers import assert_values, indent, kernel, whole_numbers

from irtool import api
from irtool.ir.nodes import Alloc
from irtool.ir.traverse import walk

A = whole_numbers((5, 200))
ONES = np.ones(5, "float32")


@pytest.fixture(params=[None, "schedule-reductions{parts=3,threads=8},default"], ids=["whole", "parts"])
def run(request):
    def run(body, inputs, **params):
        results = api.run(api.parse(kernel(body, **params)), inputs, request.param, stats=True)
        assert not results.warnings
        return results

    return run


def bytes_read(results, name):
    return sum(each.bytes for each in results.stats.traffic if (each.buffer, each.verb) == (name, "reads"))


@pytest.mark.parametrize("is_first", [True, False])
def test_a_row_stores_once_to_a_place_that_the_data_picks(run, is_first):
    stages = ["    C[i, J[i]] += T.float32(1)\n", "    for k in range(200):\n        B[i] += A[i, k]\n"]
    J = np.array([3, 0, 6, 3, 1], "int32")
    results = run(
        "for i in range(5):\n" + "".join(stages[:: 1 if is_first else -1]),
        {"A": A, "B": ONES, "C": np.zeros((5, 7), "float32"), "J": J},
        A=(5, 200),
        B=(5,),
        C=(5, 7),
        J=((5,), "int32"),
    )
    assert_values(results, {"B": 1 + A.sum(1), "C": np.eye(7)[J]})


def test_a_variable_of_one_step_serves_a_fold_and_a_map(run):
    body = """
        for i in range(5):
            for k in range(200):
                B[i] += A[i, k]
            for k in range(200):
                t = T.alloc_buffer((1,), "float32", scope="local")
                t[0] = A[i, k] * 2
                D[i] += t[0] * B[i]
                C[i, k] = t[0]
    """
    results = run(body, {"A": A, "B": ONES, "D": ONES}, A=(5, 200), B=(5,), C=(5, 200), D=(5,))
    assert_values(results, {"C": 2 * A, "D": 1 + 2 * A.sum(1) * (1 + A.sum(1))})
    assert results.stats.warps > 1


def test_a_fold_starts_from_the_last_store_before_it(run):
    body = """
        for i in range(5):
            B[i] = T.float32(99)
            B[i] = A[i, 0]
            for k in range(200):
                B[i] += A[i, k]
    """
    assert_values(run(body, {"A": A}, A=(5, 200), B=(5,)), {"B": A[:, 0] + A.sum(1)})


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32"])
def test_loops_may_count_in_any_type(run, dtype):
    body = f"for i, k in T.grid(T.{dtype}(5), T.{dtype}(200)):\n    B[i] += A[i, k]"
    assert_values(run(body, {"A": A, "B": ONES}, A=(5, 200), B=(5,)), {"B": 1 + A.sum(1)})


def test_two_negative_extents_make_no_steps(run):
    body = "m, n = T.int32(), T.int32()\nfor i, k in T.grid(m - 8, n - 300):\n    A[i, k] = T.float32(1)"
    assert_values(run(body, {"A": A}, A=("m", "n")), {"A": A})


@pytest.mark.parametrize("length", [0, 1, 300, 5000])
@pytest.mark.parametrize("use", ["", "\n    D[i] = B[i]"])
def test_threads_share_a_sum_of_symbolic_length_onto_an_old_value(run, length, use):
    body = f"n = T.int32()\nfor i in range(5):\n    for k in range(n):\n        B[i] += X[i, k]{use}"
    X = whole_numbers((5, length))
    results = run(body, {"X": X, "B": ONES, "D": ONES}, X=(5, "n"), B=(5,), D=(5,))
    assert_values(results, dict.fromkeys("BD" if use else "B", 1 + X.sum(1)))
    assert results.stats.warps > 1


def test_a_line_of_no_steps_touches_nothing(run):
    body = "n = T.int32()\nfor i in range(5):\n    for k in range(n):\n        B[i + n - 1] += X[i, k]"
    assert_values(run(body, {"X": A[:, :0], "B": ONES}, X=(5, "n"), B=(5,)), {"B": ONES})


@pytest.mark.parametrize("skipped", [1, 150, 260])
def test_a_running_sum_starts_from_any_value(run, skipped):
    body = f"""
        n = T.int32()
        for i in range(5):
            C[i, 0] = T.float32(7)
            for k in range(n - {skipped}):
                C[i, k + 1] = C[i, k] + A[i, k]
    """
    want, steps = np.zeros_like(A), max(0, 200 - skipped)
    want[:, : steps + 1] = 7 + (A.cumsum(1) - A)[:, : steps + 1]
    results = run(body, {"A": A, "C": np.zeros_like(A)}, A=(5, "n"), C=(5, "n"))
    assert_values(results, {"C": want})


def test_a_running_sum_over_a_whole_array_is_a_scan(run):
    body = "C[0] = A[0, 0]\nfor k in range(999):\n    C[k + 1] = C[k] + A[(k + 1) // 200, (k + 1) % 200]"
    results = run(body, {"A": A}, A=(5, 200), C=(1000,))
    assert_values(results, {"C": A.cumsum()})
    assert not bytes_read(results, "C")


def test_a_running_sum_with_flat_symbolic_indices_is_a_scan(run):
    def at(k):
        return f"[(i * n + {k}) // n, (i * n + {k}) % n]"

    body = f"""
        n = T.int32()
        for i in range(5):
            C{at(0)} = A{at(0)}
            for k in range(n - 1):
                C{at("k + 1")} = C{at("k")} + A{at("k + 1")}
    """
    results = run(body, {"A": A}, A=(5, "n"), C=(5, "n"))
    assert_values(results, {"C": A.cumsum(1)})
    assert not bytes_read(results, "C")


@pytest.mark.parametrize("is_dependent", [False, True])
def test_stages_join_across_a_map_of_weights(is_dependent):
    body = f"""
        total = T.alloc_buffer((5,))
        weights = T.alloc_buffer((200,))
        for i in range(5):
            total[i] = T.float32(0)
            for k in range(200):
                total[i] += A[i, k]
        for k in range(200):
            weights[k] = W[k] * {"total[0]" if is_dependent else 2}
        for i, k in T.grid(5, 200):
            C[i, k] = A[i, k] * weights[k] + total[i]
    """
    results = api.run(api.parse(kernel(body, A=(5, 200), W=(200,), C=(5, 200))), {"A": A, "W": A[1]}, stats=True)
    assert_values(results, {"C": A * A[1] * (A[0].sum() if is_dependent else 2) + A.sum(1, keepdims=True)})
    assert bytes_read(results, "A") == A.nbytes * (1 + is_dependent)


@pytest.mark.parametrize(
    ("length", "want", "is_shared"), [("6000", [6000] * 3, True), ("L[i]", [6000, 2, 4000], False)]
)
def test_a_block_s_half_precision_sum_is_rounded_once(length, want, is_shared):
    body = f"""
        for i in range(3):
            for k in range({length}):
                with T.sblock("B"):
                    vi = T.axis.spatial(3, i)
                    vk = T.axis.reduce(6000, k)
                    with T.init():
                        B[vi] = T.float16(0)
                    B[vi] = B[vi] + A[vi, vk]
    """
    module = api.parse(kernel(body, A=((3, 6000), "float16"), L=((3,), "int32"), B=((3,), "float16")))
    results = api.run(module, {"A": np.ones((3, 6000), "float16"), "L": np.array([6000, 2, 4000], "int32")}, stats=True)
    assert_values(results, {"B": want})
    assert all(each.wide_bytes == each.bytes * is_shared for each in results.stats.traffic if each.buffer == "A")


@pytest.mark.parametrize(
    ("before", "extent", "lengths"),
    [("", "S[i]", [0, 3]), ("", "i", [0, 1]), ("n: T.let[T.int32] = S[i]", "n", [0, 3]), ("", "0", [0, 0])],
)
def test_a_row_with_no_steps_runs_no_init(run, before, extent, lengths):
    body = f"""
        for i in range(2):
            {before}
            for k in range({extent}):
                with T.sblock("B"):
                    vi = T.axis.spatial(2, i)
                    vk = T.axis.reduce(8, k)
                    with T.init():
                        B[vi] = T.float32(0)
                    B[vi] = B[vi] + A[vi, vk]
    """
    inputs = {"A": A, "S": np.array([0, 3], "int32"), "B": np.full(2, 7, "float32")}
    results = run(body, inputs, A=(5, 200), S=((2,), "int32"), B=(2,))
    assert_values(results, {"B": [A[i, :n].sum() if n else 7 for i, n in enumerate(lengths)]})


def test_a_temporary_that_a_row_only_partly_writes_keeps_the_rest(run):
    body = """
        last = T.alloc_buffer((200,))
        for i in range(2):
            for k in range(S[i], 200):
                last[k] = A[i, k]
            for k in range(200):
                B[i, k] = last[k]
    """
    results = run(body, {"A": A, "S": np.array([0, 3], "int32")}, A=(5, 200), S=((2,), "int32"), B=(2, 200))
    assert_values(results, {"B": [A[0], [*A[0, :3], *A[1, 3:]]]})


def test_a_nest_may_be_empty(run):
    body = "for i, j in T.grid(4, 4):\n    T.evaluate(0)\nfor i in range(5):\n    B[i] = T.float32(1)"
    assert_values(run(body, {}, B=(5,)), {"B": ONES})


def test_a_view_may_start_where_the_data_says(run):
    body = """
        first: T.let[T.int32] = S[0]
        row = T.decl_buffer((8,), data=A.data, elem_offset=first)
        for k in range(8):
            B[k] = row[k]
    """
    results = run(body, {"A": A[0], "S": np.array([9], "int32")}, A=(200,), S=((1,), "int32"), B=(8,))
    assert_values(results, {"B": A[0, 9:17]})


def test_a_running_sum_may_take_its_length_from_its_start(run):
    body = "B[0] = 3\nfor k in range(B[0]):\n    B[k + 1] = B[k] + k\nfor k in range(5):\n    C[k] = T.float32(1)"
    assert_values(run(body, {"B": np.zeros(6, "int32")}, B=((6,), "int32"), C=(5,)), {"B": [3, 3, 4, 6, 0, 0]})


def test_registers_are_named_after_the_user_s_buffer():
    text = kernel("for i, k in T.grid(5, 200):\n    max_rows[i] += A[i, k]", A=(5, 200), max_rows=(5,))
    (function,) = api.lower(api.parse(text), "schedule-reductions").module.functions
    names = {stmt.buffer.name for stmt in walk(function.body) if isinstance(stmt, Alloc)}
    assert names == {"A_own", "max_rows_row", "max_rows_total"}


def test_a_loop_over_time_launches_each_step(run):
    body = """
        for t in range(3):
            next = T.alloc_buffer((1000,), scope="local")
            scale: T.let[T.float32] = X[0]
            for i in range(1000):
                next[i] = X[(i + 1) % 1000] - X[i] + scale
            for i in range(1000):
                X[i] = next[i]
            if t != 1:
                for i in range(1000):
                    S[t] += X[i] * X[i]
    """
    x, sums = A.ravel(), np.zeros(3, "float32")
    results = run(body, {"X": x, "S": sums}, X=(1000,), S=(3,))
    for t in range(3):
        x = np.roll(x, -1) - x + x[0]
        sums[t] = (t != 1) * x @ x
    assert_values(results, {"X": x, "S": sums})
    assert results.stats.launches >= 3 * 2 + 2


@pytest.mark.parametrize(("width", "launches"), [(8, 1), (300, 4)])
def test_a_recurrence_is_launched_step_by_step_only_if_it_is_wide(width, launches):
    body = f"for t, i in T.grid(4, {width}):\n    A[t + 1, i] = A[t, i] + A[t, (i + 1) % {width}]"
    want = whole_numbers((5, width))
    results = api.run(api.parse(kernel(body, A=want.shape)), {"A": want}, stats=True)
    for t in range(4):
        want[t + 1] = want[t] + np.roll(want[t], -1)
    assert_values(results, {"A": want})
    assert results.stats.launches == launches


def test_a_composite_goes_on_across_the_launches_of_a_loop(run):
    body = """
        J[0] = 0
        for k in range(5):
            for i in range(200):
                B[k, i] = A[k, 199 - i]
            for i in range(200):
                J[0] = T.reduce_argmax(J[0], B[k, 199 - i], k * 200 + i)
    """
    assert_values(run(body, {"A": A}, A=(5, 200), B=(5, 200), J=((1,), "int32")), {"J": [A.argmax()]})


def variance_of(row):
    return f"for i in range(200):\n    V[0] = T.reduce_variance(V[0], A[{row}, i])\n"


MIRROR = "for i in range(200):\n    B[t, i] = B[t, i] + B[(t + 1) % 5, 199 - i]\n"


@pytest.mark.parametrize(
    ("first", "taken"),
    [
        (f"V[0] = 0\n{variance_of(0)}for i in range(200):\n    B[0, i] = V[0]\n", [0]),
        (f"V[0] = 0\n{variance_of(0)}for t in range(2):\n{indent(MIRROR + variance_of('t + 1'))}", [0, 1, 2]),
        (f"for t in range(3):\n{indent(MIRROR)}    V[0] = 0\n{indent(variance_of('t'))}", [2]),
    ],
    ids=["stage", "into_a_loop", "out_of_a_loop"],
)
def test_a_later_stage_goes_on_with_a_composite(run, first, taken):
    results = run(first + variance_of(4), {"A": A, "B": A}, A=(5, 200), B=(5, 200), V=(1,))
    assert_values(results, {"V": [A[[*taken, 4]].var()]}, 1e-5)


def test_threads_share_composites_that_each_start_afresh(run):
    body = f"V[0] = 0\n{variance_of(0)}B[0] = V[0]\nV[0] = 0\n{variance_of(1)}"
    results = run(body, {"A": A}, A=(5, 200), B=(1,), V=(1,))
    assert_values(results, {"B": [A[0].var()], "V": [A[1].var()]}, 1e-5)
    assert results.stats.events["shuffles"] > 0


@pytest.mark.parametrize("scope", ["local", "global"])
def test_a_state_that_a_step_declares_can_be_merged(run, scope):
    step = f"""
        P = T.alloc_buffer((1,), scope="{scope}")
        P[0] = 0
        for i in range(200):
            P[0] = T.reduce_variance(P[0], A[t, i])
        V[0] = T.reduce_variance(V[0], T.state(P[0]))
    """
    body = f"V[0] = 0\nfor t in range(5):\n{indent(MIRROR)}{indent(step)}"
    assert_values(run(body, {"A": A, "B": A}, A=(5, 200), B=(5, 200), V=(1,)), {"V": [A.var()]}, 1e-5)


@pytest.mark.parametrize("loops", ["T.grid(t * 40, 200 // t)", "T.grid(t, 200 // t)"])
@pytest.mark.parametrize("target", ["B[t, i]", "B[t, k]"])
def test_a_bound_inside_an_empty_loop_may_divide_by_zero(run, loops, target):
    body = f"for t in range(5):\n{indent(MIRROR)}    for i, k in {loops}:\n        {target} += A[t, k]"
    want = A.copy()
    for t in range(5):
        want[t] += want[(t + 1) % 5, ::-1]
        for i, k in np.ndindex(t * 40 if "40" in loops else t, 200 // max(t, 1)):
            want[t, i if target == "B[t, i]" else k] += A[t, k]
    assert_values(run(body, {"A": A, "B": A}, A=(5, 200), B=(5, 200)), {"B": want})
