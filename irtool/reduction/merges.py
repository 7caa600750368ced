"""Recognises, by their form, the combiners that are a sum or a product under another name, such as log-add-exp."""

from collections.abc import Iterator, Set
from itertools import permutations
from typing import Final, NamedTuple

from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Call, Expr, Reducer, Var
from irtool.ir.traverse import replace
from irtool.ops.arithmetic import combiner, identity_of
from irtool.reduction.reducers import Fold, fresh_fields, with_flag

POWERS: Final = ("exp", "exp2")


def _merges(x: Var, y: Var) -> Iterator[tuple[Expr, bool]]:
    """Yield each form, and whether it gives NaN for two operands of minus infinity."""
    yield build.sub(build.add(x, y), build.mul(x, y)), False  # 1 - (1 - x) * (1 - y)
    if not x.dtype.is_float:
        return
    yield build.apply("hypot", x, y), False
    yield build.apply("sqrt", build.add(build.mul(x, x), build.mul(y, y))), False
    top, one = build.apply("max", x, y), build.const(1, x.dtype)
    gaps = [build.absolute(build.sub(a, b)) for a, b in ((x, y), (y, x))]
    drops = [build.sub(build.apply("min", x, y), top), *(build.mul(gap, -1) for gap in gaps)]
    drops += [build.sub(build.const(0, x.dtype), gap) for gap in gaps]
    for exp, log in (("exp", "log"), ("exp2", "log2")):
        yield build.apply(log, build.add(build.apply(exp, x), build.apply(exp, y))), False
        powers = [build.apply(exp, build.sub(each, top)) for each in (x, y)]
        for total in (build.add(*powers), *(build.add(one, build.apply(exp, drop)) for drop in drops)):
            yield build.add(top, build.apply(log, total)), True
    yield from ((build.add(top, build.apply("log1p", build.apply("exp", drop))), True) for drop in drops)


def as_merge(fold: Fold, is_declared: bool) -> Fold | None:
    """Where a serial loop could give NaN and another order not, the IR must declare that the elements have no order."""
    (x, *others), update = fold.reducer.left, fold.reducer.combined[0]
    if others:
        return _as_online_softmax(fold) if is_declared else None
    y = Var("y", x.dtype)
    for form, fails_if_empty in () if x.dtype.is_bool else _merges(x, y):
        for operand in _bindings(form, update, x, y, None):
            if operand and (is_declared or not fails_if_empty):
                reducer = Reducer((x,), (y,), (form,), (build.const(0, x.dtype),))
                counts = build.apply("!=", operand, identity_of("max", x.dtype)) if fails_if_empty else build.TRUE
                return with_flag(replace(fold, reducer=reducer, operands=(operand,)), counts)
    return None


def _bindings(form: Expr, expr: Expr, x: Var, y: Var, bound: Expr | None) -> Iterator[Expr | None]:
    """Yield what `y` stands for in each way that an expression has a form, up to the order of a combiner's operands."""
    if form is y:
        yield from [expr] * (same_expr(bound, expr) if bound else x not in expr.uses)
    elif not isinstance(form, Call):
        yield from [bound] * same_expr(form, expr)
    elif isinstance(expr, Call) and expr.op == form.op:
        for args in (expr.args, expr.args[::-1])[: 2 if combiner(form.op) else 1]:
            found = [bound]
            for part, arg in zip(form.args, args, strict=True):
                found = [new for old in found for new in _bindings(part, arg, x, y, old)]
            yield from found


class RescaledSum(NamedTuple):
    """`total * power(peak - higher) + weight * power(element - higher)`, where `higher` is `max(peak, element)`."""

    power: str
    element: Expr
    weight: Expr | None


def rescaled_sum(peak: Var, higher: Expr, total: Var, update: Expr, state: Set[object]) -> RescaledSum | None:
    def sides(expr: Expr, op: str) -> Iterator[tuple[Expr, ...]]:
        return permutations(expr.args if isinstance(expr, Call) and expr.op == op else (), 2)

    def beside(known: Expr, op: str, expr: Expr) -> Expr | None:
        return next((b for a, b in sides(expr, op) if same_expr(a, known) and state.isdisjoint(b.uses)), None)

    element = beside(peak, "max", higher) if total.dtype is peak.dtype and peak.dtype.is_float else None
    for power in POWERS if element else ():
        assert element
        kept, added = (build.apply(power, build.sub(each, higher)) for each in (peak, element))
        for old, new in sides(update, "+"):
            weight = beside(added, "*", new)
            if any(a is total and same_expr(b, kept) for a, b in sides(old, "*")) and (weight or same_expr(new, added)):
                return RescaledSum(power, element, weight)
    return None


def _as_online_softmax(fold: Fold) -> Fold | None:
    """Recognise a running maximum, and sums of powers that are relative to it."""
    state, updates = fold.reducer.left, fold.reducer.combined
    for at, (peak, higher) in enumerate(zip(state, updates, strict=True)):
        others = [each for each in range(len(state)) if each != at]
        sums = {
            own: found for own in others if (found := rescaled_sum(peak, higher, state[own], updates[own], set(state)))
        }
        if len(sums) < len(others):
            continue
        x, y = fresh_fields([var.dtype for var in state])
        top, nothing = build.apply("max", x[at], y[at]), identity_of("max", peak.dtype)
        zero, one = (build.const(value, peak.dtype) for value in (0, 1))
        drops = [build.select(build.apply("==", each, nothing), each, build.sub(each, top)) for each in (x[at], y[at])]
        fields: dict[int, tuple[Expr, ...]] = {at: (top, nothing, sums[others[0]].element)}
        for own, found in sums.items():
            parts = map(build.mul, (x[own], y[own]), (build.apply(found.power, drop) for drop in drops))
            fields[own] = build.add(*parts), zero, found.weight or one
        combined, identity, operands = zip(*(fields[own] for own in sorted(fields)), strict=True)
        return replace(fold, reducer=Reducer(x, y, combined, identity), operands=operands)
    return None
