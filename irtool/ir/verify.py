"""The rules that all IR keeps. They hold the reader's input, and the output of every pass."""

from collections.abc import Iterable
from typing import assert_never

from irtool.diagnostics import Diagnostic, Span, count, together
from irtool.ir.addressing import may_alias_itself
from irtool.ir.nodes import (
    Access,
    Alloc,
    Allreduce,
    Assert,
    Attr,
    Axis,
    Block,
    Body,
    Buffer,
    Call,
    Evaluate,
    Expr,
    For,
    Function,
    If,
    Intrinsic,
    Let,
    Match,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from irtool.ir.operation import misuse
from irtool.ir.traverse import children, expressions, reads_memory
from irtool.ir.types import BOOL


class Verifier:
    """Checks successive versions of one function. Types that it has checked once, it does not check again."""

    def __init__(self) -> None:
        self._typed: set[Expr | Stmt] = set()
        self._scope: set[Var | Buffer] = set()
        self._faults: list[Diagnostic] = []

    def verify(self, function: Function) -> None:
        self._faults = []
        self._scope = {*function.sizes, *function.params}
        for param in function.params:
            if isinstance(param, Buffer):
                self._buffer(param, function.span)
        self._body(function.body)
        if self._faults:
            raise together(self._faults)

    def _body(self, body: Body) -> None:
        scope, typed = self._scope, self._typed
        declared: list[Var | Buffer] = []
        for stmt in body:
            if type(stmt) is Block:
                self._visible([stmt.where] if stmt.where else [], stmt.span)
            elif stmt.EXPRS:
                self._visible(expressions(stmt), stmt.span)
            if stmt not in typed:
                typed.add(stmt)
                try:
                    for expr in expressions(stmt):
                        if expr not in typed:
                            self._expr(expr, stmt.span)
                    _check_statement(stmt)
                except Diagnostic as fault:
                    self._faults.append(fault)
            if type(stmt) is For:
                self._declare(stmt.var, stmt.span)
                self._body(stmt.body)
                scope.remove(stmt.var)
            elif type(stmt) is Block:
                self._body(children(stmt))
            elif stmt.BODIES:
                for name in stmt.BODIES:
                    self._body(getattr(stmt, name))
            elif isinstance(stmt, (Let, Axis)):
                declared.append(self._declare(stmt.var, stmt.span))
            elif isinstance(stmt, (Alloc, View, Match)):
                declared += [self._declare(var, stmt.span) for var in (stmt.binds if type(stmt) is Match else ())]
                self._buffer(stmt.buffer, stmt.span)
                declared.append(self._declare(stmt.buffer, stmt.span))
        scope.difference_update(declared)

    def _visible(self, exprs: Iterable[Expr | Buffer], span: Span | None) -> None:
        for expr in exprs:
            if not expr.uses <= self._scope:
                name = min(symbol.name for symbol in expr.uses - self._scope)
                raise Diagnostic("illegal", f"`{name}` is not defined here", span)

    def _declare(self, symbol: Var | Buffer, span: Span | None) -> Var | Buffer:
        if symbol in self._scope:
            raise Diagnostic("illegal", f"`{symbol.name}` is defined twice", span)
        self._scope.add(symbol)
        return symbol

    def _buffer(self, buffer: Buffer, span: Span | None) -> None:
        self._visible((*buffer.layout, buffer.base) if buffer.base else buffer.layout, span)
        for expr in buffer.layout:
            require_integer(expr, f"a size of `{buffer.name}`", span)
            if reads_memory(expr):
                message = f"the layout of `{buffer.name}` reads memory"
                raise Diagnostic("unsupported", message, span, help="name the value first: `x: T.let = ...`")
        if buffer.strides and len(buffer.strides) != len(buffer.shape):
            raise Diagnostic("type", f"`{buffer.name}` needs one stride for each dimension", span)

    def _expr(self, expr: Expr, span: Span | None) -> None:
        typed = self._typed
        typed.add(expr)
        if type(expr) is Call:
            if problem := misuse(expr.op, expr.args, expr.dtype):
                raise Diagnostic("type", problem, span)
            operands = expr.args
        elif type(expr) is Access:
            _check_access(expr, expr.span or span)
            operands = expr.indices
        else:
            return
        for operand in operands:
            if operand not in typed:
                self._expr(operand, span)


def _check_access(access: Access, span: Span | None) -> None:
    buffer, indices = access.buffer, access.indices
    if len(indices) != len(buffer.shape):
        message = f"`{buffer.name}` has {count(len(buffer.shape), 'dimension')}"
        raise Diagnostic("type", message, span, f"{count(len(indices), 'index', 'indices')} here")
    for index in indices:
        if not index.dtype.is_int:
            raise Diagnostic("type", f"an index must be an integer, not {index.dtype}", span)
        if index.dtype.lanes > 1 and index is not indices[-1]:
            raise Diagnostic("type", "only the last index may be a vector", span)


def require_integer(expr: Expr, what: str, span: Span | None) -> None:
    if not expr.dtype.is_int or expr.dtype.lanes > 1:
        raise Diagnostic("type", f"{what} must be an integer, not {expr.dtype}", span)


def _require_condition(expr: Expr | None, span: Span | None) -> None:
    if expr and expr.dtype is not BOOL:
        raise Diagnostic("type", f"a condition must be a bool, not {expr.dtype}", span, help="compare it with 0")


def _require_same(holder: Var | Access, value: Expr, span: Span | None) -> None:
    if holder.dtype is not value.dtype:
        name = holder.name if isinstance(holder, Var) else holder.buffer.name
        message = f"`{name}` takes {holder.dtype} here, not {value.dtype}"
        same_lanes = holder.dtype.lanes == value.dtype.lanes
        raise Diagnostic("type", message, span, help=f'convert it with T.Cast("{holder.dtype}", ...)' * same_lanes)


def _check_statement(stmt: Stmt) -> None:
    match stmt:
        case For():
            require_integer(stmt.var, "a loop's bound", stmt.span)
            _require_same(stmt.var, stmt.start, stmt.span)
            _require_same(stmt.var, stmt.stop, stmt.span)
        case Store():
            _require_same(stmt.target, stmt.value, stmt.span)
        case If() | While() | Assert():
            _require_condition(stmt.condition, stmt.span)
        case Let():
            _require_same(stmt.var, stmt.value, stmt.span)
        case Axis():
            for expr in (stmt.var, stmt.start, stmt.stop, stmt.value):
                require_integer(expr, "an axis", stmt.span)
        case Block():
            _require_condition(stmt.where, stmt.span)
        case Match():
            source = stmt.region.buffer
            if source.dtype is not stmt.buffer.dtype or len(source.shape) < len(stmt.buffer.shape):
                message = f"`{stmt.buffer.name}` must have the type of `{source.name}`, and no more dimensions"
                raise Diagnostic("type", message, stmt.span)
        case Intrinsic(op):
            op.check(stmt)
        case Allreduce():
            _require_condition(stmt.predicate, stmt.span)
            fields = stmt.reducer.left
            if not len(fields) == len(stmt.values) == len(stmt.results):
                raise Diagnostic("type", f"the reducer combines {count(len(fields), 'value')}", stmt.span)
            for field, value, result in zip(fields, stmt.values, stmt.results, strict=True):
                _require_same(result, value, stmt.span)
                if field.dtype is not value.dtype:
                    raise Diagnostic("type", f"the reducer combines {field.dtype}, not {value.dtype}", stmt.span)
            for thread in stmt.threads:
                require_integer(thread, "a thread", stmt.span)
        case Alloc(buffer) if len(buffer.strides) == len(buffer.shape) and may_alias_itself(buffer):
            message = f"the strides of `{buffer.name}` make its elements overlap"
            raise Diagnostic("unsupported", message, stmt.span, help="allocate it dense, and give a view those strides")
        case Alloc() | View() | Attr() | Evaluate():
            pass
        case _:
            assert_never(stmt)
