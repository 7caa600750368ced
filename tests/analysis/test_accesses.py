"""The accesses of a body, and its loop nests."""

from helpers import kernel

from irtool import api
from irtool.analysis.accesses import collect_accesses
from irtool.arith.analyzer import Analyzer
from irtool.ir.loops import parallel_nest, rectangular_nest
from irtool.syntax.spelling import spell


def function_of(text):
    return api.parse(kernel(text, A=(64,), B=(64,), P=((64,), "int32"))).functions[0]


def test_accesses_come_in_program_order_with_their_conditions():
    function = function_of("""
        for i in range(64):
            if i < 60:
                B[P[i]] = T.if_then_else(i > 0 and A[i] > 0.0, A[i - 1], 0.0)
            else:
                T.atomic_add_elem_op(T.address_of(B[0]), A[0])
    """)
    found = [
        (spell(each.access), each.is_store, [spell(test) for test in each.conditions])
        for each in collect_accesses(function.body)
    ]
    assert found == [
        ("A[i]", False, ["i < 60", "i > 0"]),
        ("A[i - 1]", False, ["i < 60", "i > 0", "A[i] > T.float32(0.0)"]),
        ("P[i]", False, ["i < 60"]),
        ("B[P[i]]", True, ["i < 60"]),
        ("B[0]", False, ["i >= 60"]),
        ("A[0]", False, ["i >= 60"]),
        ("B[0]", True, ["i >= 60"]),
    ]


def test_indices_are_seen_through_lets_and_views_under_the_facts_at_each_access():
    function = function_of("""
        V = T.decl_buffer((32,), data=B.data)
        for i in range(16):
            twice: T.let[T.int32] = i * 2
            if i < 4:
                V[twice + 1] = A[i]
            B[i * 4 : i * 4 + 4] = A[0:4]
    """)
    analyzer, bounds = Analyzer(function), []
    for each in collect_accesses(function.body, {function.params[1]}, analyzer):
        with analyzer.scope(each.facts):
            bounds.append((each.buffer.name, analyzer.bounds(each.forms[0])))
    assert bounds == [("V", (1, 7)), ("B", (0, 63))]


def test_a_nest_ends_at_a_bound_that_varies_or_a_loop_of_another_kind():
    def depths(inner):
        text = f"for i in T.parallel(4):\n for j in T.parallel(4):\n  for k in {inner}:\n   B[k] = 0.0"
        (loop,) = function_of(text).body
        assert rectangular_nest(loop).statements == (loop,)
        return len(parallel_nest(loop).loops), len(rectangular_nest(loop).loops)

    inners = ["T.parallel(4)", "range(4)", "T.parallel(i)", "range(P[0])"]
    assert list(map(depths, inners)) == [(3, 3), (2, 3), (2, 2), (2, 2)]
