"""Evaluates expressions on Python numbers: at one point, or at every point of an iteration space."""

from collections.abc import Mapping, Sequence
from itertools import compress, product
from math import prod

from irtool.ir import build
from irtool.ir.nodes import Call, Const, Expr, For, Var
from irtool.ir.operation import compute, operator


class NotEvaluable(Exception):
    """The expression reads memory, lacks a value, or is undefined at some point."""


def tabulate(expr: Expr, columns: Mapping[Var, Sequence[float]], rows: int) -> Sequence[float]:
    """Evaluate at many points at once. `columns` holds each variable's value at each point."""
    return _column(expr, dict(columns.items()), rows)


def _column(expr: Expr, columns: dict[Expr, Sequence[float]], rows: int) -> Sequence[float]:
    """`columns` gains each subexpression, since substituted lets may share one many times over."""
    if type(expr) is Const:
        return [expr.value] * rows
    if expr not in columns:
        if type(expr) is not Call or not operator(expr.op).compute or expr.dtype.lanes > 1:
            raise NotEvaluable
        args = [_column(arg, columns, rows) for arg in expr.args]
        try:
            columns[expr] = [compute(expr.op, list(values), expr.dtype) for values in zip(*args, strict=True)]
        except (ArithmeticError, ValueError) as error:
            raise NotEvaluable from error
    return columns[expr]


def evaluate(expr: Expr, values: Mapping[Var, float]) -> float:
    return tabulate(expr, {var: [values[var]] for var in expr.uses if type(var) is Var and var in values}, 1)[0]


class Points:
    """Every combination of some variables' values, in the order of a nest of loops over them."""

    def __init__(self, ranges: Mapping[Var, Sequence[int]], limit: int | None = None) -> None:
        """Given a `limit`, the longest ranges are halved until there are no more points than that."""
        self.ranges = dict(ranges)
        while limit and prod(map(len, self.ranges.values())) > limit:
            var, longest = max(self.ranges.items(), key=lambda each: len(each[1]))
            self.ranges[var] = longest[: len(longest) // 2]
        self.all = list(product(*self.ranges.values()))
        self._columns: dict[Expr, Sequence[float]] = {
            var: [point[at] for point in self.all] for at, var in enumerate(self.ranges)
        }

    def values(self, expr: Expr) -> Sequence[float]:
        return _column(expr, self._columns, len(self.all))

    def rows(self, exprs: Sequence[Expr], where: Sequence[Expr] = ()) -> list[tuple[float, ...]]:
        """Return the values of several expressions at each point where some tests hold."""
        rows = zip(*map(self.values, exprs), strict=True) if exprs else [()] * len(self.all)
        return list(compress(rows, self.values(build.all_of(where))))


def constant_range(loop: For) -> range | None:
    start, stop = build.int_value(loop.start), build.int_value(loop.stop)
    return None if start is None or stop is None else range(start, stop, loop.step)
