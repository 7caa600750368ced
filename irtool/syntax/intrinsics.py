"""Reads a statement that applies an operation, by the parameters that the operation's record declares."""

from typing import assert_never

from irtool.diagnostics import Diagnostic, count, suggest
from irtool.ir import build
from irtool.ir.addressing import is_slice, sliced, whole
from irtool.ir.nodes import Access, Buffer, Expr, Intrinsic
from irtool.ir.operation import Hints, Operand, Parameter, Selector, StatementOp, spelled
from irtool.syntax import expressions as read
from irtool.syntax.coercion import checked
from irtool.syntax.context import Context, arguments
from irtool.syntax.tree import Syntax


def statement_ops(name: str) -> list[StatementOp]:
    return [each for each in spelled().get(name, ()) if isinstance(each, StatementOp)]


def intrinsic(context: Context, call: Syntax, candidates: list[StatementOp]) -> Intrinsic[StatementOp]:
    """`candidates` have one spelling, and the same parameters but for a `Selector`."""
    parameters = candidates[0].parameters
    required = sum(_is_required(each, len(candidates)) for each in parameters)
    given = arguments(call, " ".join(each.name for each in parameters), required)
    op = _selected(context, candidates, given)
    args = [_operand(context, given[each.name], each) if each.name in given else each.default for each in op.operands]
    options = {each.name: read.integer(context, given[each.name]) for each in op.options if each.name in given}
    stmt = op.normalized(op(*filter(None, args), span=call.span, **options))
    for arg in stmt.args:
        checked(arg, call.span)
    return stmt


def _is_required(parameter: Parameter, candidates: int) -> bool:
    if isinstance(parameter, Selector):
        return candidates > 1
    return not isinstance(parameter, Hints) and parameter.default is None


def _selected(context: Context, candidates: list[StatementOp], given: dict[str, Syntax]) -> StatementOp:
    choices = [(each, op) for op in candidates for each in op.parameters if isinstance(each, Selector)]
    if not choices or (name := choices[0][0].name) not in given:
        return candidates[0]
    text, known = read.string(context, given[name]), dict.fromkeys(selector.text for selector, _ in choices)
    if text not in known:
        advice = suggest(text, known) or f"it is one of {', '.join(known)}"
        message = f"`T.{candidates[0].names[0]}` has no {name.replace('_', ' ')} `{text}`"
        raise Diagnostic("unsupported", message, given[name].span, help=advice)
    return next(op for selector, op in choices if selector.text == text)


def _operand(context: Context, syntax: Syntax, operand: Operand) -> Expr:
    match operand.form:
        case "value":
            return read.expression(context, syntax)
        case "element":
            return read.expect(context, syntax, Access, "an element of a buffer")
        case "region":
            return _region(context, syntax)
        case _:
            assert_never(operand.form)


def _region(context: Context, syntax: Syntax) -> Access:
    """Read a whole buffer, a slice of one, or `T.region(A[first], access, *extents)`."""
    if syntax.kind == "name":
        return whole(read.expect(context, syntax, Buffer, "a buffer, or a region of one"), syntax.span)
    if syntax.kind != "call" or context.builtin(syntax) != "region" or not syntax.parts[1]:
        return read.region(context, syntax)
    first, *rest = syntax.parts[1]
    origin, extents = read.region(context, first), [read.expression(context, each) for each in rest[1:]]
    if len(extents) > len(origin.indices) or any(map(is_slice, origin.indices)):
        message = (
            f"expected an element of `{origin.buffer.name}`, an access, and {count(len(origin.indices), 'extent')}"
        )
        raise Diagnostic("type", message, syntax.span)
    ones: list[Expr] = [build.ONE] * (len(origin.indices) - len(extents))
    region = sliced(Access(origin.buffer, origin.indices, syntax.span), (*ones, *extents))
    for index in region.indices:
        checked(index, syntax.span)
    return region
