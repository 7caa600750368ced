"""Reads the updates of variance, argmax and argmin."""

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Call, Expr
from irtool.ops.composite import STATE, Composite
from irtool.syntax import expressions as read
from irtool.syntax.coercion import checked
from irtool.syntax.context import Context, arguments
from irtool.syntax.tree import Syntax


def composite(context: Context, op: Composite, place: Access, call: Syntax) -> Expr:
    """Read the right side of `B[i] = T.reduce_variance(B[i], x)`."""
    given = arguments(call, "accumulator value" + " index" * bool(op.best), 2)
    accumulator, syntax = read.expression(context, given["accumulator"]), given["value"]
    if not same_expr(accumulator, place):
        message = f"the first operand of `T.{op.name}` must be the element that it is stored to"
        raise Diagnostic("illegal", message, given["accumulator"].span, also=[(place.span, "stored here")])
    if syntax.kind == "call" and context.builtin(syntax) == STATE.name:
        partial = read.expect(context, arguments(syntax, "element", 1)["element"], Access, "an element of a buffer")
        operands: list[Expr] = [Call(STATE.name, (partial,), partial.dtype)]
    else:
        operands = [read.expression(context, syntax)]
    if "index" in given:
        index = read.expression(context, given["index"])
        if not index.dtype.is_int:
            raise Diagnostic("type", f"an index must be an integer, not {index.dtype}", given["index"].span)
        operands.append(build.cast(index, place.dtype) if place.dtype.is_int else index)
    return checked(Call(op.name, (accumulator, *operands), place.dtype), call.span)
