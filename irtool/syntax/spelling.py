"""Prints expressions and attribute values, and chooses the names that variables and buffers go by."""

import keyword
import math
import re
from collections.abc import Iterable, Mapping
from typing import Final

from irtool.ir.build import fold, int_value
from irtool.ir.nodes import SCALAR, Access, Buffer, Call, Const, Expr, Fragment, Reducer, TargetSpec, Value, Var
from irtool.ir.operation import operator
from irtool.ir.types import INT32
from irtool.ops.arithmetic import COMPARISON, Elementwise
from irtool.ops.derived import Derived
from irtool.ops.pointer import ACCESS_PTR, DATA, LIST
from irtool.ops.structure import external_function
from irtool.ops.tma import DESCRIPTORS
from irtool.ops.unlinked import HOLE, RETURN, Unlinked
from irtool.ops.warp import WarpReduction

_RESERVED: Final = frozenset(("T", "I", "range", *keyword.kwlist))
_ESCAPED: Final = re.compile(r"[^ !#-\[\]-~]")


def quote(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        char = match[0]
        return f"\\{char}" if char in '"\\' else char if char.isprintable() else ascii(char)[1:-1]

    return f'"{_ESCAPED.sub(escape, text)}"'


class Names:
    """Gives each symbol its own name, or that with a suffix if another in scope has it."""

    def __init__(self, reserved: Iterable[str] = _RESERVED) -> None:
        self.of: dict[object, str] = {}
        self._taken = set(reserved)
        self._order: list[str] = []
        self._suffixes: dict[str, int] = {}

    def define(self, symbol: object, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._suffixes[wish] = suffix = self._suffixes.get(wish, 0) + 1
            name = f"{wish}_{suffix}"
        self.of[symbol] = name
        self._taken.add(name)
        self._order.append(name)
        return name

    def mark(self) -> int:
        return len(self._order)

    def release(self, mark: int) -> None:
        """Free the names defined since the mark."""
        if len(self._order) > mark:
            self._taken.difference_update(self._order[mark:])
            del self._order[mark:]
            self._suffixes.clear()


class Speller:
    def __init__(self) -> None:
        self.names = Names()
        self._in_lambda = False

    def define(self, symbol: Var | Buffer) -> str:
        return self.names.define(symbol, symbol.name)

    def name(self, symbol: Var | Buffer) -> str:
        return self.names.of.get(symbol, symbol.name)

    def expr(self, expr: Expr, context: int = 0) -> str:
        """Spell an expression, in parentheses if it binds less tightly than `context`."""
        if type(expr) is Var:
            return self.names.of.get(expr, expr.name)
        if type(expr) is Const:
            return str(expr.value) if expr.dtype is INT32 else _constant(expr)
        if type(expr) is Access:
            if SCALAR in expr.buffer.hints:
                return self.name(expr.buffer)
            return f"{self.name(expr.buffer)}[{self.exprs(expr.indices) or '()'}]"
        assert type(expr) is Call
        op, args, spec = expr.op, expr.args, operator(expr.op)
        # TVM runs a lambda as plain Python, whose `and`, `or` and `not` cannot build IR.
        if not spec.symbol or _would_change(expr) or (self._in_lambda and op.isalpha()):
            return self._function(expr)
        level = spec.precedence
        if len(args) == 1:
            text = f"{'not ' if op == 'not' else op}{self.expr(args[0], level)}"
        else:
            text = f"{self.expr(args[0], level + (level == COMPARISON))} {op} {self.expr(args[1], level + 1)}"
        return f"({text})" if level < context else text

    def exprs(self, exprs: Iterable[Expr]) -> str:
        return ", ".join([self.expr(expr) for expr in exprs])

    def address(self, pointer: Expr) -> str:
        return f"T.address_of({self.expr(pointer)})" if isinstance(pointer, Access) else self.expr(pointer)

    def _function(self, call: Call) -> str:
        op, args, spec = call.op, call.args, operator(call.op)
        if isinstance(spec, Unlinked):
            return self._unlinked(call)
        match call:
            case Call(DATA.name, (Access(buffer), Const(is_bare))):
                return self.name(buffer) if is_bare else self.value(buffer)
            case Call(LIST.name):
                return self.exprs(args)
            case Call(_, (start, dtype, rank, *rest)) if op in DESCRIPTORS:
                return f"T.{op}({self.exprs((dtype, rank))}, {self.address(start)}, {self.exprs(rest)})"
            case Call(ACCESS_PTR.name, (start, annotation, *rest)):
                return f'T.{op}(T.type_annotation("{annotation.dtype}"), {self.exprs((start, *rest))})'
        if external := ("call_extern", op) if isinstance(spec, WarpReduction) else external_function(op):
            kind, name = external
            return f"T.{kind}({', '.join([quote(call.dtype.name), quote(name), *map(self.expr, args)])})"
        name = spec.names[0]
        match op:
            case "cast" | "reinterpret":
                return f'T.{name}("{call.dtype}", {self.expr(args[0])})'
            case "ramp" | "broadcast":
                return f"T.{name}({self.exprs(args)}, {call.dtype.lanes})"
            case _ if isinstance(spec, Derived) and spec.states_type:
                return f'T.{name}("{call.dtype}", {self.exprs(args)})'
            case "concat":
                return f"[{self.exprs(args)}]"
            case "pick":
                return f"T.Shuffle({self.expr(args[0])}, [{self.exprs(args[1:])}])"
            case "slice":
                return f"{self.expr(args[0])}:{self.expr(args[1])}"
            case _ if isinstance(spec, Elementwise) and name in spec.folding and fold(op, *args):
                name = next(each for each in spec.names if each not in spec.folding)
        return f"T.{name}({self.exprs(args)})"

    def _unlinked(self, call: Call) -> str:
        (kind, _, text), args = call.op.partition(":"), call.args
        match kind, args:
            case "string", _:
                return quote(text)
            case "buffer", (Access(buffer),):
                return self.name(buffer) + text
            case "verbatim", _:
                first, *rest = text.split(HOLE)
                return first + "".join(self.expr(arg) + after for arg, after in zip(args, rest, strict=True))
            case "let", (var, value, body):
                return f"T.Let({self.expr(body)}, where={{{self.expr(var)}: {self.expr(value)}}})"
        return f"{'T.ret' if call.op == RETURN else 'T.' * (kind == 'builtin') + text}({self.exprs(args)})"

    def target(self, access: Access) -> str:
        """Spell the left side of a store, where a vector's lanes are a slice."""
        match access.indices:
            case (*outer, Call("ramp", (base, stride), dtype)) if (step := int_value(stride) or 0) > 0:
                length = Const(dtype.lanes * step, base.dtype)
                stop = fold("+", base, length) or Call("+", (base, length), base.dtype)
                lanes = f"{self.expr(base)}:{self.expr(stop)}{f':{step}' if step > 1 else ''}"
                return f"{self.name(access.buffer)}[{', '.join([*map(self.expr, outer), lanes])}]"
        return self.expr(access)

    def fragment(self, layout: Fragment) -> str:
        mark, is_copied = self.names.mark(), layout.replicas > 1
        names = ", ".join(self.names.define(var, var.name) for var in layout.indices + (layout.replica,) * is_copied)
        place = f"{f'lambda {names}'.strip()}: ({self.exprs((layout.thread, layout.slot))})"
        self.names.release(mark)
        return f"T.Fragment({place}{f', replicate={layout.replicas}' * is_copied})"

    def value(self, value: Value) -> str:
        match value:
            case str():
                return quote(value)
            case float() if not math.isfinite(value):
                return "(1e999 - 1e999)" if math.isnan(value) else "1e999" if value > 0 else "-1e999"
            case None | int() | float():
                return repr(value)
            case tuple():
                return f"[{', '.join(map(self.value, value))}]"
            case Mapping():
                return f"{{{', '.join(f'{quote(key)}: {self.value(value[key])}' for key in sorted(value))}}}"
            case Const(number, dtype) if dtype is INT32:
                return f"T.int32({number})"
            case Buffer():
                return f"{self.name(value)}.data"
            case TargetSpec(config, host):
                return f"T.target({self.value(config)}{f', host={self.value(host)}' if host is not None else ''})"
            case Reducer(left, right, combined, identity):
                mark = self.names.mark()
                parameters = ", ".join(map(self.define, left + right))
                self._in_lambda = True
                result = self.exprs(combined) if len(combined) == 1 else f"({self.exprs(combined)})"
                self._in_lambda = False
                self.names.release(mark)
                return f"T.comm_reducer(lambda {parameters}: {result}, [{self.exprs(identity)}])"
        return self.expr(value)


def _constant(constant: Const) -> str:
    value, dtype = constant.value, constant.dtype
    return f"T.{dtype}({bool(value) if dtype.is_bool else value if math.isfinite(value) else quote(str(value))})"


def _would_change(call: Call) -> bool:
    """Tell whether the operator's symbol would read back as something else, so that `T.Add(x, 0)` is needed."""
    first, last = call.args[0], call.args[-1]
    if call.op == "/" and not call.dtype.is_float:
        return True
    if type(last) is not Const and type(first) is not Const:
        return False
    if len(call.args) == 1:
        return call.dtype is INT32
    both_integers = type(first) is type(last) and not first.dtype.is_float
    return both_integers or (call.op not in ("and", "or") and fold(call.op, first, last) is not None)


def spell(expr: Expr) -> str:
    """Spell an expression for a message."""
    return Speller().expr(expr)
