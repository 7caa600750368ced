"""Refuses a shared statement whose steps depend on each other. What turns on data or on sizes is left to `check`."""

from collections.abc import Iterator
from itertools import compress, product
from math import prod
from typing import Final

from irtool.analysis.active_threads import is_private
from irtool.analysis.effects import sources, tests_of
from irtool.analysis.parallel_iterations import Touch, clash, touches
from irtool.analysis.sets import overlapping_joined
from irtool.arith.analyzer import Analyzer
from irtool.arith.evaluate import NotEvaluable, columns_of, tabulate
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import NOTHING, Body, Buffer, Expr, For, Let, Store, Symbols, Var
from irtool.ir.traverse import loads, paths, substitute, targets, walk
from irtool.ir.types import INT64

_MAX_POINTS: Final = 1 << 15

_Point = tuple[float, ...]


def refuse_carried_values(body: Body, steps: set[Var]) -> None:
    """Refuse a thread's own memory that lives from step to step, and a sum that all steps of a loop add to."""
    changed = {each.buffer for stmt in walk(body) for each in targets(stmt) if is_private(each.buffer)}
    for stmt, above in paths(body):
        for load in (load for load in sources(stmt) if load.buffer in changed):
            message = f"`{load.buffer.name}` is a thread's own, but carries a value between parallel steps"
            raise Diagnostic("illegal", message, load.span, help="keep it in a fragment, and use T.reduce")
        changed -= {each.buffer for each in targets(stmt)}
        if isinstance(stmt, Store) and any(same_expr(stmt.target, load) for load in loads(stmt.value)):
            deciding = [*stmt.target.indices, *(test for outer in above for test in tests_of(outer))]
            named = {symbol for expr in deciding for symbol in expr.uses}
            for var in steps - _behind(body, named) if not is_private(stmt.target.buffer) else ():
                message = f"all steps over `{var.name}` update one element of `{stmt.target.buffer.name}` at once"
                raise Diagnostic("race", message, stmt.span, help="use T.reduce, or make that loop serial")


def _behind(body: Body, symbols: set[Var | Buffer]) -> set[Var | Buffer]:
    """Add what some symbols are computed from."""
    for stmt in reversed(walk(body)):
        if isinstance(stmt, (Let, For)) and stmt.var in symbols:
            symbols |= stmt.value.uses if isinstance(stmt, Let) else stmt.start.uses
        elif isinstance(stmt, Store) and is_private(stmt.target.buffer) and stmt.target.buffer in symbols:
            symbols |= stmt.value.uses
    return symbols


def refuse_overlap(body: Body, extents: dict[Var, Expr], steps: set[Var], arithmetic: Analyzer) -> None:
    """Refuse a load of what another step stores, if trying the steps shows one. A symbolic extent is taken for 2."""
    ranges = {var: range(2 if extent.uses else build.int_value(extent) or 0) for var, extent in extents.items()}
    lets: dict[Var, Expr] = {}
    for stmt in walk(body):
        if isinstance(stmt, Let):
            lets[stmt.var] = substitute(stmt.value, lets)
        elif isinstance(stmt, For):
            start, stop = build.int_value(stmt.start), build.int_value(stmt.stop)
            ranges[stmt.var] = range(0) if start is None or stop is None else range(start, stop, stmt.step)
    search, found = _Search(ranges, lets, steps, arithmetic), list(touches(body))
    for store, load in product(found, found):
        if store.is_store and not load.is_store and store.access.buffer is load.access.buffer:
            try:
                if search.meet(store, load):
                    raise clash(store.access, load.access, False)
            except NotEvaluable:
                continue


class _Search:
    """Axes and tests that have no variable in common are tried apart, so that the points stay few."""

    def __init__(self, ranges: dict[Var, range], lets: dict[Var, Expr], steps: set[Var], arithmetic: Analyzer) -> None:
        self.ranges = ranges
        self.lets = lets
        self.steps = steps
        self.arithmetic = arithmetic

    def meet(self, store: Touch, load: Touch) -> bool:
        if not all(self.ranges[each.var] for each in (*store.above, *load.above) if isinstance(each, For)):
            return False
        axes = [self._axis(*pair) for pair in zip(store.access.indices, load.access.indices, strict=True)]
        own, other = (
            [substitute(clause, self.lets) for test in each.tests for clause in build.clauses(test)]
            for each in (store, load)
        )
        is_copy = isinstance(store.stmt, Store) and store.stmt.value is load.access
        is_harmful = False
        for group in _groups(
            [*(a.uses | b.uses for a, b in axes), *(each.uses for each in (*own, *other, *self.steps))]
        ):
            variables = [var for var in self.ranges if var in group]
            pairs = [(a, b) for a, b in axes if _is_in(a.uses | b.uses, group)]
            readers: dict[_Point, set[_Point]] = {}
            for step, _, element in self._points(
                variables, pairs, [test for test in other if _is_in(test.uses, group)]
            ):
                readers.setdefault(element, set()).add(step)
            writers = self._points(variables, pairs, [test for test in own if _is_in(test.uses, group)])
            # To copy an element to itself changes nothing.
            meetings = [
                at != source if is_copy else readers[at] != {step} for step, at, source in writers if at in readers
            ]
            if not meetings:
                return False
            is_harmful |= any(meetings)
        return is_harmful

    def _axis(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        """Return two indices without the part that they share and that is the same in all steps."""
        first, second = self.arithmetic.wrapped_form(a), self.arithmetic.wrapped_form(b)
        fixed = first.part(lambda atom: atom.uses.isdisjoint(self.ranges.keys() | self.lets.keys()))
        return self.arithmetic.expr(first.plus(fixed, -1), INT64), self.arithmetic.expr(second.plus(fixed, -1), INT64)

    def _points(
        self, variables: list[Var], pairs: list[tuple[Expr, Expr]], tests: list[Expr]
    ) -> Iterator[tuple[_Point, _Point, _Point]]:
        """Yield each step at which the tests hold, with the element that is stored there and the one that is loaded."""
        ranges = [self.ranges[var] for var in variables]
        while prod(map(len, ranges)) > _MAX_POINTS:
            longest = max(range(len(ranges)), key=lambda at: len(ranges[at]))
            ranges[longest] = ranges[longest][: len(ranges[longest]) // 2]
        points = list(product(*ranges))
        columns = columns_of(variables, points)

        def rows(exprs: list[Expr]) -> list[_Point]:
            table = [tabulate(expr, columns, len(points)) for expr in exprs]
            return list(zip(*table, strict=True)) if table else [()] * len(points)

        parts = [var for var in variables if var in self.steps], [a for a, _ in pairs], [b for _, b in pairs]
        return compress(zip(rows([*parts[0]]), rows(parts[1]), rows(parts[2]), strict=True), map(all, rows(tests)))


def _groups(parts: list[Symbols]) -> list[Symbols]:
    """The first group is empty, for constants."""
    return [NOTHING, *overlapping_joined(parts)]


def _is_in(symbols: Symbols, group: Symbols) -> bool:
    return bool(symbols & group) or symbols == group
