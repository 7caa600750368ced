"""Operators that are read as their expansions into others."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Final

from irtool.ir import build
from irtool.ir.nodes import Const, Expr
from irtool.ir.operation import Operator
from irtool.ir.traverse import reads_memory
from irtool.ir.types import INT32, INT64, DType

_MAX_EXPONENT: Final = 64


class Macro(Operator):
    """`rule` says what is wrong with the operands, or nothing. If it `unifies`, they first get one type."""

    arity: int = 2
    expand: Callable[..., Expr]
    rule: Callable[..., str]
    unifies: bool = False

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        return self.rule(*args)


def _ceildiv(a: Expr, b: Expr) -> Expr:
    """Sizes are taken not to overflow, and get the form that index arithmetic sees through. Data may be anything."""
    is_size = a.dtype in (INT32, INT64) and (a.uses or b.uses) and not (reads_memory(a) or reads_memory(b))
    if is_size and (build.int_value(b) or 0) >= 0:
        return build.binary("//", build.sub(build.add(a, b), 1), b)
    has_rest = build.binary("!=", build.binary("%", a, b), 0)
    return build.add(build.binary("//", a, b), build.cast(has_rest, a.dtype))


def _power(base: Expr, exponent: Const) -> Expr:
    return reduce(build.mul, [base] * int(exponent.value))


def _has_exponent(base: Expr, exponent: Expr) -> str:
    is_small = 0 < (build.int_value(exponent) or 0) <= _MAX_EXPONENT
    return "" if is_small else f"takes a constant exponent from 1 to {_MAX_EXPONENT}"


OPERATIONS: Final = (
    Macro(
        name="ceildiv",
        summary="Divides integers, and rounds up",
        expand=_ceildiv,
        rule=lambda a, _: "" if a.dtype.is_int else f"takes integers, not {a.dtype}",
        unifies=True,
    ),
    Macro(name="pow_of_int", summary="A product of so many equal factors", expand=_power, rule=_has_exponent),
)
