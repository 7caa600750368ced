"""Folds what is decided once a call's arguments are known, so that the tests of a calling convention vanish."""

from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Call, Const, Expr
from irtool.ir.operation import operator
from irtool.ir.traverse import has_warp_call, reads_memory
from irtool.ir.types import DType


def converted(value: Expr, dtype: DType) -> Expr:
    """Convert a value, or undo its conversion to a wider type."""
    match value:
        case Call("cast", (inner,)) if inner.dtype.is_float == value.dtype.is_float:
            if inner.dtype is dtype and dtype.bits <= value.dtype.bits:
                return inner
    return build.cast(value, dtype)


def folded(call: Call) -> Expr:
    match call.op, call.args:
        case "cast", (value,):
            return converted(value, call.dtype)
        case "reinterpret", (Call("reinterpret", (inner,)),) if inner.dtype is call.dtype:
            return inner
        case "reinterpret", (Call("if_then_else", (test, Call("reinterpret", (inner,)), zero)),) if (
            inner.dtype is call.dtype
        ):
            return build.if_then_else(test, inner, Call("reinterpret", (zero,), call.dtype))
        case "not", (Const() as test,):
            return build.negate(test)
        case "and" | "or", (test, Const(value) as last):
            return test if value == (call.op == "and") else last if _is_plain(test) else call
        case "==", (a, b) if a.dtype.is_int and call.dtype.lanes == 1 and _is_plain(a) and same_expr(a, b):
            return build.TRUE
        case op, (a, b) if operator(op).compute and operator(op).symbol and a.dtype.lanes == 1:
            return build.fold(op, a, b) or call
    return call


def _is_plain(expr: Expr) -> bool:
    return not reads_memory(expr) and not has_warp_call(expr)
