"""Structural equality."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from irtool.ir import build
from irtool.ir.nodes import Access, Buffer, Call, Const, Expr, Var
from irtool.ir.operation import Operation
from irtool.ir.traverse import map_operands

_PLACES = ("span", "source")


def same_expr(a: Expr, b: Expr) -> bool:
    """Tell whether two expressions are alike, over the very same variables and buffers."""
    if a is b:
        return True
    if type(a) is Call and type(b) is Call:
        return a.op == b.op and a.dtype is b.dtype and same_exprs(a.args, b.args)
    if type(a) is Access and type(b) is Access:
        return a.buffer is b.buffer and same_exprs(a.indices, b.indices)
    return type(a) is Const and type(b) is Const and a.dtype is b.dtype and _same_number(a.value, b.value)


def same_exprs(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> bool:
    return len(a) == len(b) and all(map(same_expr, a, b))


def is_among(expr: Expr, others: Iterable[Expr]) -> bool:
    return any(same_expr(expr, other) for other in others)


def abstracted(expr: Expr, holes: list[tuple[Expr, Var]]) -> Expr:
    """Put a variable in the place of each of some parts, wherever they are."""
    for part, var in holes:
        if same_expr(part, expr):
            return var
    return map_operands(expr, lambda operand: abstracted(operand, holes))


def surely(a: Expr, op: Literal["==", "<="], b: Expr) -> bool:
    """Tell whether a comparison holds on its face: its sides are alike, or it folds to true."""
    return same_expr(a, b) or build.int_value(build.binary(op, a, b)) == 1


def _same_number(a: float, b: float) -> bool:
    return struct.pack("d", a) == struct.pack("d", b) if isinstance(a, float) else a == b


def structurally_equal(first: object, second: object) -> bool:
    """Tell whether two pieces of IR are alike up to the names of their variables and buffers."""
    forward: dict[object, object] = {}
    backward: dict[object, object] = {}

    def equal(a: Any, b: Any) -> bool:
        if type(a) is not type(b):
            return False
        if isinstance(a, tuple):
            return len(a) == len(b) and all(map(equal, a, b))
        if isinstance(a, Mapping):
            return a.keys() == b.keys() and all(equal(value, b[key]) for key, value in a.items())
        if isinstance(a, Operation):
            return a is b
        if not hasattr(a, "__match_args__"):
            return _same_number(a, b)
        ignored: tuple[str, ...] = _PLACES
        if isinstance(a, Var | Buffer):
            if a in forward or b in backward:
                return forward.get(a) is b
            forward[a], backward[b] = b, a
            ignored = ("name",)
        return all(equal(getattr(a, name), getattr(b, name)) for name in a.__match_args__ if name not in ignored)

    return equal(first, second)
