"""How Python's operators and untyped numbers become typed IR. The rules are TVM's."""

from collections.abc import Callable
from operator import rshift, truediv
from typing import Any, TypeAlias

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.nodes import Call, Const, Expr
from irtool.ir.operation import misuse, operator
from irtool.ir.types import BOOL, FLOAT32, INT32, INT64, UINT64, DType
from irtool.ops import arithmetic
from irtool.ops.arithmetic import Elementwise

Operand: TypeAlias = Expr | int | float
NUMBER = (int, float)

_ON_LITERALS: dict[str, Callable[..., Any]] = {
    **{op.symbol: op.compute for op in arithmetic.OPERATIONS if op.symbol and op.compute},
    "/": truediv,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
    "<<": lambda a, b: a << min(b, 1024),  # from where on the result is refused as huge
    ">>": rshift,
    "**": lambda a, b: a**b if abs(b) <= 64 else float(a) ** b,
}


def literal(value: float, dtype: DType, span: Span) -> Expr:
    """Give a number a type, which must be able to hold it."""
    fits = dtype.is_float or (dtype.lowest <= value <= dtype.highest and value == int(value))
    if not fits or (isinstance(value, int) and abs(value) >> 1023):
        raise Diagnostic("type", f"this number does not fit in {dtype.scalar}", span)
    return build.const(value, dtype)


def typed(value: Operand, span: Span) -> Expr:
    """Give a bare number its default type."""
    if not isinstance(value, NUMBER):
        return value
    if type(value) is int:
        if -(2**31) <= value < 2**31:
            return Const(value, INT32)
        return literal(value, INT64 if value < 2**63 else UINT64, span)
    return literal(value, BOOL if isinstance(value, bool) else FLOAT32, span)


def _common_type(a: DType, b: DType, span: Span) -> DType:
    if a.lanes != b.lanes and min(a.lanes, b.lanes) > 1:
        raise Diagnostic("type", f"cannot mix {a} and {b}, which have different lanes", span)
    if a.is_float and b.is_float and a.bits == b.bits and a.scalar is not b.scalar:
        raise Diagnostic("type", f"cannot mix {a} and {b}", span, help='convert one with T.Cast("float32", ...)')
    winner = max(a, b, key=lambda dtype: (dtype.is_float, not dtype.is_bool, dtype.bits, dtype.kind == "uint"))
    return winner.with_lanes(max(a.lanes, b.lanes))


def unify(a: Operand, b: Operand, span: Span, adapt: bool = False) -> tuple[Expr, Expr]:
    """Bring two operands to one type. With `adapt`, a bare number takes the other's type if it can."""
    left, right = typed(a, span), typed(b, span)
    if left.dtype is right.dtype:
        return left, right
    common = _common_type(left.dtype, right.dtype, span)
    for number, other in ((a, right.dtype), (b, left.dtype)):
        if adapt and isinstance(number, NUMBER) and other.lowest <= number <= other.highest:
            common = other if other.is_float or isinstance(number, int) else common
    return _as(a, common, span), _as(b, common, span)


def _as(value: Operand, dtype: DType, span: Span) -> Expr:
    if isinstance(value, Const) and dtype.is_float:
        value = value.value
    return build.const(value, dtype) if isinstance(value, NUMBER) else checked(build.cast(value, dtype), span)


def convert(value: Operand, dtype: DType, span: Span) -> Expr:
    """Fit a value to the place that it is stored in. Only a written cast drops a fraction."""
    if isinstance(value, NUMBER):
        return literal(value, dtype, span)
    drops_fraction = value.dtype.is_float and not dtype.is_float
    return value if drops_fraction or value.dtype.lanes not in (1, dtype.lanes) else _as(value, dtype, span)


def checked(expr: Expr, span: Span) -> Expr:
    if type(expr) is Call and (problem := misuse(expr.op, expr.args, expr.dtype)):
        raise Diagnostic("type", problem, span)
    return expr


def operate(op: str, operands: list[Operand], span: Span, fold: bool = True) -> Expr:
    """Apply an operator of one or two operands."""
    spec = operator(op)
    assert isinstance(spec, Elementwise)
    if len(operands) == 1:
        return checked(build.apply(op, typed(operands[0], span)), span)
    adapt = spec.domain == "integers or booleans" or op in ("==", "!=", "<<", ">>")
    a, b = unify(operands[0], operands[1], span, adapt)
    call = checked(build.apply(op, a, b), span)
    return (build.fold(op, a, b) or call) if fold and spec.domain != "booleans" else call


def python_operator(symbol: str, operands: list[Operand], span: Span) -> Operand:
    """Apply one of Python's operators, to numbers as Python would."""
    if len(operands) == 1 and symbol in "+-":
        (value,) = operands
        if symbol == "+":
            return value
        if isinstance(value, NUMBER):
            return -value
        if isinstance(value, Const):
            return build.const(-value.value, value.dtype)
        return operate("*", [value, build.const(-1, value.dtype)], span)
    if isinstance(operands[0], NUMBER) and isinstance(operands[-1], NUMBER):
        try:
            result: float = _ON_LITERALS[symbol](*operands)
            float(result)  # refuses a complex number, and a huge one
        except (ArithmeticError, TypeError, ValueError) as error:
            raise Diagnostic("type", f"this has no value: {error}", span) from None
        return result
    made = operate("pow" if symbol == "**" else symbol, operands, span)
    if symbol == "/" and not made.dtype.is_float:
        raise Diagnostic("type", "`/` of integers is ambiguous", span, help="`//` rounds down, and T.truncdiv to zero")
    return made


def choose(op: str, test: Operand, a: Operand, b: Operand, span: Span) -> Expr:
    then, otherwise = unify(a, b, span)
    return checked(Call(op, (typed(test, span), then, otherwise), then.dtype), span)
