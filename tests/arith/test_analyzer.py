"""Bounds, normal forms and simplification, against evaluation at every point."""

from itertools import product
from math import inf
from random import Random

import pytest
from helpers import seeds

from irtool.arith.evaluate import NotEvaluable, Points, evaluate
from irtool.arith.regions import find_region, squeeze
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.nodes import For, Function, If, Var
from irtool.ir.types import INT32
from irtool.syntax.spelling import spell

X, Y, N = (Var(name, INT32) for name in "xyn")


def analyzer_over(ranges):
    analyzer = Simplifier(Function("main", (), (N,), {}, {}, ()))
    for var, values in ranges.items():
        analyzer.learn(For(var, build.const(values.start, INT32), build.const(values.stop, INT32), ()))
    return analyzer


def expression(random, depth):
    if not depth:
        return random.choice([X, Y, build.const(random.randint(-9, 9), INT32)])
    op = random.choice(["+", "+", "-", "*", "*", "//", "%", "/", "truncmod", "min", "max", ">>", "&"])
    left = expression(random, depth - 1)
    if op in ("+", "-", "min", "max") or (op == "*" and random.random() < 0.3):
        return build.apply(op, left, expression(random, random.randrange(depth)))
    # The large factor makes some products wrap.
    choices = {"*": [2, 3, 4, 8, -4, 1 << 29], ">>": [1, 2], "&": [1, 3, 6, 7]}.get(op, [2, 3, 4, 8, 16, -3])
    return build.apply(op, left, build.const(random.choice(choices), INT32))


@pytest.mark.parametrize("seed", seeds(8))
def test_bounds_and_simplified_forms_hold_at_every_point(seed):
    random = Random(seed)
    for _ in range(40):
        ranges = {var: range(start := random.choice([0, 0, -5, 3]), start + random.randint(1, 12)) for var in (X, Y)}
        test = build.apply(random.choice(["<", ">=", "==", "!="]), expression(random, 1), expression(random, 1))
        analyzer, expr = analyzer_over(ranges), expression(random, 4)
        analyzer.assume(test)
        (low, high), simple = analyzer.bounds(analyzer.form(expr)), analyzer.value(expr)
        for value, simplified in Points(ranges).rows([expr, simple], where=[test]):
            assert low <= value <= high, spell(expr)
            assert simplified == value, f"{spell(expr)} became {spell(simple)} under {spell(test)}"


def test_digits_of_a_fused_index_come_apart_and_join():
    analyzer = analyzer_over({X: range(100), Y: range(8)})
    fused = build.add(build.mul(X, 8), Y)
    assert [analyzer.simplify(build.binary(op, fused, 8)) for op in ("//", "%")] == [X, Y]
    assert analyzer.simplify(build.add(build.mul(build.binary("//", X, 7), 7), build.binary("%", X, 7))) is X


def test_a_scope_drops_its_facts_even_after_an_error():
    analyzer, is_small = analyzer_over({X: range(100)}), build.binary("<", X, 10)
    with pytest.raises(KeyError), analyzer.scope():
        analyzer.assume(build.binary("<", X, 5))
        inside = analyzer.facts
        assert analyzer.proves(is_small)
        raise KeyError
    assert not analyzer.proves(is_small)
    with analyzer.scope(inside):
        assert analyzer.proves(is_small)
    assert not analyzer.proves(is_small)


def test_each_side_of_a_branch_has_its_own_facts():
    analyzer, seen = analyzer_over({X: range(100)}), []

    def visit(body):
        seen.append(analyzer.bounds(analyzer.form(X)))
        return body

    inner = (If(build.TRUE, ()),)
    analyzer.descend(If(build.binary("<", X, 30), inner, inner), visit)
    visit(())
    assert seen == [(0, 29), (30, 99), (0, 99)]


def test_arithmetic_on_a_size_may_wrap_only_in_strict_mode():
    analyzer, half_of_double = analyzer_over({}), build.binary("//", build.mul(N, 2), 2)
    assert analyzer.bounds(analyzer.form(N)) == (-inf, inf)
    with analyzer.strict():
        assert evaluate(analyzer.simplify(half_of_double), {N: 1 << 30}) == -(1 << 30)
    assert analyzer.simplify(half_of_double) is N


@pytest.mark.parametrize(("stride", "width"), list(product([1, 4, 32], [1, 3, 4])))
def test_a_region_holds_every_index_and_squeezing_keeps_them_apart(stride, width):
    k = Var("k", INT32)
    ranges = {X: range(5), Y: range(6), k: range(width)}
    analyzer, index = analyzer_over(ranges), build.add(build.add(build.mul(X, 1000), build.mul(Y, stride)), k)
    region = find_region(analyzer, [(analyzer.form(index), ())], {X})
    squeezed = squeeze(analyzer, region, [()])
    exprs = [analyzer.expr(form, INT32) for form in (region.base, *region.offsets, *squeezed.offsets)]
    rows = Points(ranges).rows([index, *exprs])
    assert all(at == base + offset and 0 <= offset < region.extent for at, base, offset, _ in rows)
    slots = {(offset, slot) for *_, offset, slot in rows}
    assert sorted(slot for _, slot in slots) == list(range(squeezed.extent))
    assert region.separates(X)


def test_points_come_in_loop_order_and_shrink_to_a_limit():
    points = Points({X: range(2), Y: range(3)})
    assert points.rows([X, Y], where=[build.binary("!=", X, Y)]) == [(0, 1), (0, 2), (1, 0), (1, 2)]
    assert Points({X: range(4), Y: range(64)}, limit=32).ranges == {X: range(4), Y: range(8)}
    for undefined in (N, build.apply("//", X, Y)):
        with pytest.raises(NotEvaluable):
            points.values(undefined)


def test_a_shared_subexpression_is_evaluated_once():
    expr = X
    for _ in range(200):
        expr = build.apply("max", expr, expr)
    assert Points({X: range(3)}).values(expr) == [0, 1, 2]
