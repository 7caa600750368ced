"""Expressions evaluated on Python numbers, for sizes and for questions that analyses settle by trying."""

from collections.abc import Iterable, Mapping, Sequence

from irtool.ir.nodes import Call, Const, Expr, Var
from irtool.ir.operation import compute, operator


class NotEvaluable(Exception):
    """The expression reads memory, lacks a value, or is undefined at some point."""


def tabulate(expr: Expr, columns: Mapping[Var, Sequence[float]], rows: int) -> Sequence[float]:
    """Evaluate at many points at once. `columns` holds each variable's value at each point."""
    if type(expr) is Const:
        return [expr.value] * rows
    if type(expr) is Var and expr in columns:
        return columns[expr]
    if type(expr) is not Call or not operator(expr.op).compute or expr.dtype.lanes > 1:
        raise NotEvaluable
    args = [tabulate(arg, columns, rows) for arg in expr.args]
    try:
        return [compute(expr.op, list(values), expr.dtype) for values in zip(*args, strict=True)]
    except (ArithmeticError, ValueError) as error:
        raise NotEvaluable from error


def evaluate(expr: Expr, values: Mapping[Var, float]) -> float:
    return tabulate(expr, {var: [value] for var, value in values.items()}, 1)[0]


def columns_of(variables: Iterable[Var], points: Sequence[Sequence[float]]) -> dict[Var, Sequence[float]]:
    return {var: [point[at] for point in points] for at, var in enumerate(variables)}
