"""The dependence test and the search for races, against enumeration of every pair of iterations."""

from itertools import product
from random import Random

import pytest
from helpers import fault, kernel, seeds, tiles

from irtool import api
from irtool.analysis.accesses import collect_accesses
from irtool.analysis.dependence import carriers, has_independent_iterations, independent_loops
from irtool.arith.analyzer import Analyzer
from irtool.ir.nodes import For
from irtool.ir.traverse import walk

EXTENTS = {"i": 6, "j": 4}
INDICES = "i, j, i, j, 0, i + 1, j + 4, i // 2, i % 2, i + j, i * 4 + j, i * 3 + j, 5 - i, i * 2, i * 2 + 1"
INDICES += ", (i * 4 + j) // 3, (i * 4 + j) % 3"
GUARDS = ["True", "True", "i == 0", "j < 1", "i < 3", "i + j > 4"]


def drawn(random):
    """Return a guard, the indices of a store, and those of a load."""
    store, load = (", ".join(random.choices(INDICES.split(", "), k=2)) for _ in range(2))
    return random.choice(GUARDS), store, store if random.random() < 0.3 else load


def nest_text(guard, store, load, kind="range"):
    return f"for i in {kind}(6):\n  for j in {kind}(4):\n    if {guard}:\n      B[{store}] = B[{load}] + 1.0"


def truly_carried(guard, first, second):
    """Return the loops in which two iterations differ that reach one element, through these indices."""
    points = [dict(zip(EXTENTS, point, strict=True)) for point in product(*map(range, EXTENTS.values()))]
    running = [point for point in points if eval(guard, {}, point)]
    a, b = ([(eval(indices, {}, point), point) for point in running] for indices in (first, second))
    return {name for (x, p), (y, q) in product(a, b) if x == y for name in EXTENTS if p[name] != q[name]}


def analysed(text, **params):
    function = api.parse(kernel(text, **params)).functions[0]
    analyzer, loops = Analyzer(function), [stmt.var for stmt in walk(function.body) if isinstance(stmt, For)]
    return analyzer, collect_accesses(function.body, None, analyzer), loops, set(function.scalars)


@pytest.mark.parametrize("seed", seeds(4))
def test_no_dependence_is_missed_and_most_answers_are_exact(seed):
    random, exact = Random(seed), 0
    for _ in range(60):
        guard, *indices = drawn(random)
        analyzer, (load, store), loops, fixed = analysed(nest_text(guard, *indices), B=(32, 32))
        found = {var.name for var in carriers(analyzer, store, load, loops, fixed)}
        truth = truly_carried(guard, *indices)
        assert found >= truth, (guard, indices)
        exact += found == truth
    assert exact >= 20


@pytest.mark.parametrize(
    ("statement", "independent"),
    [
        ("B[i, j] = B[i, j] + A[j, i]", "ij"),
        ("B[i, 0] = B[i, 0] + A[i, j]", "i"),
        ("B[i, j] = B[i - 1, j]", "j"),
        ("B[i, j] = B[j, i]", ""),
        ("B[i, j] = B[i + 8, j]", "ij"),
        ("B[(i * 4 + j) // 3, (i * 4 + j) % 3] = A[i, j]", "ij"),
        ("B[n + i, j] = B[n + i, j] * 2.0", "ij"),
        ("B[n + i, j] = B[i, j]", "j"),
        ("B[P[i], j] = A[i, j]", "j"),
    ],
)
def test_independent_loops(statement, independent):
    text = f"for i, j in T.grid(6, 4):\n  {statement}"
    found = independent_loops(*analysed(text, A=(32, 32), B=(32, 32), P=((6,), "int32"), n="int32"))
    assert "".join(sorted(var.name for var in found)) == independent


def test_a_view_of_another_shape_is_compared_by_offset():
    text = "V = T.decl_buffer((24,), data=B.data)\nfor i, j in T.grid(6, 4):\n  B[i, j] = V[i * 4 + {}]"
    assert len(independent_loops(*analysed(text.format("j"), B=(6, 4)))) == 2
    assert [var.name for var in independent_loops(*analysed(text.format("3 - j"), B=(6, 4)))] == ["i"]


def test_atomics_conflict_with_plain_stores_but_not_with_each_other():
    add = "T.atomic_add_elem_op(T.address_of(B[0]), 1.0)"
    text = f"for i in range(6):\n  {add}\n  {add}\n  B[0] = 0.0"
    analyzer, accesses, loops, fixed = analysed(text, B=(1,))
    first, second, plain = (each for each in accesses if each.is_store)
    assert carriers(analyzer, first, second, loops, fixed) == set()
    assert carriers(analyzer, first, plain, loops, fixed) == set(loops)


@pytest.mark.parametrize("seed", seeds(2))
def test_a_parallel_nest_is_refused_just_if_it_reads_what_another_iteration_stores(seed):
    random = Random(seed)
    for _ in range(40):
        guard, store, load = drawn(random)
        if store == load:  # a plain update, which has a message of its own
            continue
        module = api.parse(tiles(nest_text(guard, store, load, "T.parallel"), B=(32, 32)))
        is_racy = bool(truly_carried(guard, store, load))
        if has_independent_iterations(module.functions[0].body[0].body[0]):
            assert not is_racy and not truly_carried(guard, store, store)
        if is_racy:
            assert fault(api.lower, module, "lower-tile-ops")[0] == "race"
        else:
            assert "T.parallel" not in api.text(api.lower(module, "lower-tile-ops").module)


def test_an_index_in_a_register_is_not_taken_for_a_constant():
    text = 'p = T.alloc_local((1,), "int32")\nfor i in T.parallel(64):\n  p[0] = i\n  B[p[0]] += 1.0'
    results = api.run(api.lower(api.parse(tiles(text, B=(64,)))).module, {"B": list(range(64))}, "none")
    assert results.arrays["B"].tolist() == list(range(1, 65))


@pytest.mark.parametrize(
    ("element", "guard", "axis"),
    [
        ("0", "True", "threadIdx.x"),
        ("tx", "True", "blockIdx.x"),
        ("bx + tx", "True", "blockIdx.x"),
        ("bx * 8 + tx // 2", "True", "threadIdx.x"),
        ("0", "tx == 3", "blockIdx.x"),
    ],
)
def test_a_racing_update_is_refused_with_its_axis(element, guard, axis):
    text = f"""
        for bx in T.thread_binding(4, thread="blockIdx.x"):
            for tx in T.thread_binding(8, thread="threadIdx.x"):
                if {guard}:
                    B[{element}] = B[{element}] + 1.0
    """
    _, message, _ = fault(api.lower, api.parse(kernel(text, B=(64,))))
    assert message == f"iterations along {axis} update the same element of `B` at once"
