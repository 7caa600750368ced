"""Reads a statement that applies an operation, by the parameters that the operation's record declares."""

import re
from collections.abc import Callable, Iterator
from typing import Final, assert_never

from irtool.diagnostics import Diagnostic, count, suggest
from irtool.ir import build
from irtool.ir.addressing import is_slice, sliced, whole
from irtool.ir.nodes import (
    SCALAR,
    Access,
    Alloc,
    Body,
    Buffer,
    Call,
    Evaluate,
    Expr,
    If,
    Intrinsic,
    Let,
    Stmt,
    Store,
    View,
)
from irtool.ir.operation import Choice, Hints, Operand, Parameter, Selector, StatementOp, operator
from irtool.ir.traverse import expressions, operands
from irtool.ir.types import HANDLE, DType
from irtool.ops.pointer import CALL_TYPE, CALL_TYPES, LIST, AddressOp
from irtool.ops.tile import TileOp
from irtool.ops.tma import TENSOR_MAP, BulkCopy
from irtool.syntax import barrier_lists, unlinked
from irtool.syntax import expressions as read
from irtool.syntax.coercion import checked
from irtool.syntax.context import Context, arguments, is_string
from irtool.syntax.pointers import is_tensor_map, pointer
from irtool.syntax.tree import Syntax

_ONLY_SHAPE: Final = "m8n8"
"""Follows the operands of `stmatrix`, in TileLang's later releases."""


def intrinsic(
    context: Context, call: Syntax, candidates: list[StatementOp], result: Callable[[DType], Access] | None = None
) -> Intrinsic[StatementOp]:
    """`candidates` have one spelling, and the same parameters but for a `Selector`. `result` gives a place for one."""
    if context.builtin(call) == "call_extern":  # its type and its function's name come first
        call = call._replace(parts=(call.parts[0], call.parts[1][2:]))
    typed: dict[str, int] = {}
    if isinstance(candidates[0], AddressOp):
        call, typed = _without_type(context, call, candidates[0])
        call, form = _by_form(context, call, [each for each in candidates if isinstance(each, AddressOp)])
        candidates = [form]
    elif context.builtin(call) == "ptx.cp":  # TVM prints the words of its name after its operands
        call = call._replace(parts=(call.parts[0], [each for each in call.parts[1] if not is_string(each)]))
    elif len({len(each.operands) for each in candidates}) > 1:
        candidates = [_fullest(call, candidates)]
    if isinstance(candidates[0], TileOp):
        _refuse_annotations(call, candidates[0])
    context.is_linked &= candidates[0].is_linked
    parameters = candidates[0].parameters[: -1 if candidates[0].has_result else None]
    required = sum(_is_required(each, len(candidates)) for each in parameters)
    given = arguments(call, " ".join(each.name for each in parameters), required)
    op = _selected(context, candidates, given)
    args = [_given(context, given[each.name], each, op) if each.name in given else each.default for each in op.operands]
    options = {each.name: read.integer(context, given[each.name]) for each in op.options if each.name in given}
    options |= {each.name: _chosen(context, given[each.name], each) for each in op.parameters if type(each) is Choice}
    given_args = [arg for arg in args if arg]
    given_args += [result(given_args[0].dtype)] if result else []
    stmt = op.normalized(op(*given_args, span=call.span, **options, **typed))
    for arg in stmt.args:
        checked(arg, call.span)
    return stmt


def _without_type(context: Context, call: Syntax, op: AddressOp) -> tuple[Syntax, dict[str, int]]:
    """Take out the call's type, which TVM has put first, last by name, and nowhere. Return it as an option."""
    callee, given = call.parts
    types = [each for each in given if each.kind == "keyword" and each.parts[0] == "dtype"]
    if given and is_string(given[0]) and not re.match(r"m\d", given[0].parts):
        types.append(given[0])
    names = [(each.parts[1] if each.kind == "keyword" else each).parts for each in types]
    option = next((at for at, name in enumerate(CALL_TYPES) if name in names), 0) * op.has_type
    return call._replace(parts=(callee, [each for each in given if each not in types])), {CALL_TYPE: option}


def _by_form(context: Context, call: Syntax, candidates: list[AddressOp]) -> tuple[Syntax, StatementOp]:
    """Compilers give one name to instructions of several forms, so a form that has no record is no mistake.

    The operands of which it takes any number become one.
    """
    callee, given = call.parts
    given = [each for each in given if each.parts != _ONLY_SHAPE]
    for each in given:
        if each.kind == "keyword" and any(op.variadic for op in candidates):
            raise Diagnostic("unsupported", f"`{each.parts[0]}` is not supported in `{callee.parts}`", each.span)
    for op in candidates:
        extra, names = len(given) - len(op.parameters), [each.name for each in op.parameters]
        if extra < 0 or (names[0] == TENSOR_MAP and not is_tensor_map(context, given[0])):
            continue
        if op.variadic:
            at = names.index(op.variadic)
            given[at : at + extra + 1] = [Syntax("sequence", call.span, given[at : at + extra + 1])]
        if op.variadic or not extra:
            return call._replace(parts=(callee, given)), op
    message = f"`{call.parts[0].parts}` with {count(len(call.parts[1]), 'operand')} is not supported"
    raise Diagnostic("unsupported", message, call.span)


def _fullest(call: Syntax, candidates: list[StatementOp]) -> StatementOp:
    """Of forms that differ in their last operands, return the longest for which a call has them all."""
    named = [each.parts[0] for each in call.parts[1] if each.kind == "keyword"]
    unnamed = len(call.parts[1]) - len(named)
    fitting = (op for op in candidates if all(each.name in named for each in op.operands[unnamed:]))
    return max(fitting, key=lambda op: len(op.operands), default=candidates[0])


def _refuse_annotations(call: Syntax, op: TileOp) -> None:
    """TileLang prints any annotation as a keyword, so one that is not misspelt may have a meaning that irtool lacks."""
    known = " ".join(each.name for each in op.parameters).split()
    for each in call.parts[1]:
        if each.kind == "keyword" and (name := each.parts[0]) not in known and not suggest(name, known, closeness=0.8):
            raise Diagnostic("unsupported", f"`{name}` is not supported in `{call.parts[0].parts}`", each.span)


def _chosen(context: Context, syntax: Syntax, choice: Choice) -> int:
    given = read.string(context, syntax) if isinstance(choice.values[0], str) else read.integer(context, syntax)
    if given not in choice.values:
        advice = suggest(str(given), map(str, choice.values))
        raise Diagnostic("unsupported", f"`{given}` is not supported as `{choice.name}`", syntax.span, help=advice)
    return choice.values.index(given)


def _is_required(parameter: Parameter, candidates: int) -> bool:
    if isinstance(parameter, Selector):
        return candidates > 1
    return isinstance(parameter, Choice) or (not isinstance(parameter, Hints) and parameter.default is None)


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


def _given(context: Context, syntax: Syntax, operand: Operand, op: StatementOp) -> Expr:
    if isinstance(op, AddressOp) and operand.name == op.variadic:
        return build.apply(LIST.name, *(read.expression(context, each) for each in syntax.parts))
    if operand.name == "barrier" and (barrier := barrier_lists.numbered(context, syntax)):
        if isinstance(barrier, Access) or (isinstance(op, BulkCopy) and syntax.kind == "literal"):
            return barrier
        raise Diagnostic("unsupported", "this barrier has a number, but there is no list of barriers", syntax.span)
    return _operand(context, syntax, operand)


def _operand(context: Context, syntax: Syntax, operand: Operand) -> Expr:
    match operand.form:
        case "value":
            return read.expression(context, syntax)
        case "address":
            return pointer(context, syntax)
        case "pointer" if syntax.kind == "call" and context.builtin(syntax) in ("access_ptr", "address_of"):
            return _operand(context, arguments(syntax, "element extent access", 1)["element"], operand)
        case "pointer" if context.pointee and context.builtin(syntax) == "tvm_access_ptr":
            return context.pointee(syntax)
        case "element" | "pointer" | "result":
            return read.expect(context, syntax, Access, "an element of a buffer")
        case "region or value" if not _is_region(context, syntax):
            return read.expression(context, syntax)
        case "region" | "region or value":
            return _region(context, syntax)
        case _:
            assert_never(operand.form)


def _is_region(context: Context, syntax: Syntax) -> bool:
    if syntax.kind == "name":
        return isinstance(context.names.get(syntax.parts), Buffer)
    return syntax.kind == "index" or context.builtin(syntax) == "region"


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


class Hoisting:
    """Moves each operation with effects out of its expression, into a statement before the one being read."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.pending: list[Intrinsic[StatementOp] | View] = []

    def result_of(self, call: Syntax, candidates: list[StatementOp]) -> Access:
        def variable(dtype: DType) -> Access:
            return Access(Buffer("old", dtype, (build.ONE,), "local", hints={SCALAR: True}), (build.ZERO,), call.span)

        stmt = intrinsic(self.context, call, candidates, variable)
        self.pending.append(stmt)
        return stmt.targets[-1]

    def pointee(self, call: Syntax) -> Access:
        """Return the element that a `T.tvm_access_ptr` points at, in a view that is declared there."""
        address = unlinked.builtin(self.context, call)
        if not address.args or address.args[0].dtype is HANDLE:
            raise Diagnostic("type", "expected a pointer to elements of some type", call.span)
        view = Buffer("cell", address.args[0].dtype, (build.ONE,))
        self.pending.append(View(view, call.span, address))
        return Access(view, (build.ZERO,), call.span)

    def before(self, made: Body, first: int) -> Body:
        """Put those that are pending, from the `first` on, before the statements that a line gave."""
        own, self.pending[first:] = self.pending[first:], []
        users = [each for each in (*own, *made) if isinstance(each, (Store, Let, If, Evaluate, Intrinsic))]
        sure = [load for each in users for expr in expressions(each) for load in _sure_loads(expr)]
        declared: list[Stmt] = []
        for stmt in own:
            if isinstance(stmt, View):
                declared.append(stmt)
                continue
            declared += Alloc(stmt.targets[-1].buffer, stmt.span), stmt
            if sure.count(stmt.targets[-1]) < 2:  # one of them is its own
                message = f"`T.{stmt.op.name}` cannot stand where it may run never, or more than once"
                raise Diagnostic("unsupported", message, stmt.span, help="assign it to a name first")
        return *declared, *made


def _sure_loads(expr: Expr) -> Iterator[Expr]:
    yield from [expr] * isinstance(expr, Access)
    for operand in operands(expr)[: 1 if isinstance(expr, Call) and operator(expr.op).is_lazy else None]:
        yield from _sure_loads(operand)
