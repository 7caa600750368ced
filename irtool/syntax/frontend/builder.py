"""Builds the syntax of one function as TileLang would print it: its terms, its declarations and its blocks."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count as numbers
from typing import Any, Final

from irtool.diagnostics import Diagnostic, Span, count
from irtool.ir import build
from irtool.ir.addressing import constant_difference
from irtool.ir.nodes import Const, Expr, Var
from irtool.ir.traverse import reads_memory
from irtool.ir.types import INT32, DType
from irtool.syntax import buffers
from irtool.syntax import expressions as read
from irtool.syntax.context import Context, Definitions, Surroundings
from irtool.syntax.frontend.constants import OPERATORS, Budget
from irtool.syntax.frontend.values import (
    Block,
    Element,
    Frame,
    Region,
    Scalar,
    Tensor,
    TensorType,
    Term,
    Type,
    Variable,
    describe,
    parts_of,
)
from irtool.syntax.intrinsics import Hoisting
from irtool.syntax.limits import MAX_NESTING, MAX_TERMS, too_long, too_nested
from irtool.syntax.tree import Kind, Syntax

_RESERVED: Final = ("T", "range", "cls", "float", "metadata")
# Each is an operator, the side of a constant, and that constant.
_IDENTITIES: Final = (("+", 0, 0), ("+", 1, 0), ("-", 1, 0), ("*", 0, 1), ("*", 1, 1), ("/", 1, 1))
_ZEROS: Final = (("*", 0, 0), ("*", 1, 0), ("/", 0, 0))
_BINARY: Final = {symbol: op for op, (symbol, _) in OPERATORS.items() if not issubclass(op, ast.unaryop)}


@dataclass
class Launch:
    """An open `T.Kernel`. TileLang declares its buffers at its top, wherever they are allocated."""

    block: Block
    blocks: list[Variable]
    grid: list[Scalar]
    threads: list[Variable]
    thread_extents: list[Scalar]
    attrs: dict[str, Any]
    handles: list[Syntax] = field(default_factory=list)
    allocations: list[Syntax] = field(default_factory=list)


class Builder:
    """`span` is that of the node in hand, and `hint` the name that its value is about to be given."""

    def __init__(self, parameters: Iterable[str]) -> None:
        self.span: Span = (0, 0)
        self.hint = ""
        self.budget = Budget()
        self.root = self.block = self.control = Block(0)
        """`control` is the innermost loop, branch or launch. `block` may also be the body of a `with`."""
        self.launch: Launch | None = None
        self.parameters: dict[str, Syntax | None] = {}
        self.outputs: list[Tensor] = []
        self.allocations: list[Syntax] = []
        self.remarks: dict[str, Span] = {}
        """What the user is told about a line."""
        self.refusal = "only a kernel or a macro can hold TileLang's statements"
        """Why no statement can stand here, if none can."""
        self._held: list[AbstractContextManager[Any]] = []
        self._sizes: dict[str, Syntax] = {}
        self._live = {*_RESERVED, *parameters}
        self._context = Context("T.", Surroundings({}, (), Definitions({})))
        self._context.hoist = Hoisting(self._context).result_of

    def wrong(self, message: str, help: str = "") -> Diagnostic:
        return Diagnostic("type", message, self.span, help=help)

    def unsupported(self, what: str, help: str = "") -> Diagnostic:
        return Diagnostic("unsupported", f"{what} is not supported", self.span, help=help)

    def launched(self) -> Launch:
        if not self.launch:
            raise self.wrong("this must stand inside `with T.Kernel(...)`")
        return self.launch

    # Terms

    def node(self, kind: Kind, parts: Any) -> Syntax:
        return Syntax(kind, self.span, parts)

    def syntax(self, value: Any) -> Syntax:
        match value:
            case Term() | Tensor() if not value.block.is_open:
                advice = "keep a value past the end of a loop or a branch in a `T.alloc_var`"
                raise Diagnostic("illegal", "this uses a value from a block that has ended", self.span, help=advice)
            case Term(syntax):
                return syntax
            case Tensor(name):
                return self.node("name", name)
            case Region(is_named=True):
                raise self.unsupported("a named slice as a value", "write the slice where it is used")
            case Region(tensor, starts, extents, span):
                return Syntax("index", span, (self.syntax(tensor), list(map(self._slice, starts, extents))))
            case str():
                return self.node("literal", str(value))
            case int() | float():
                return self.node("literal", value)
            case None:
                return self.node("name", "None")
            case list() | tuple():
                return self.node("sequence", list(map(self.syntax, value)))
            case dict():
                return self.node("mapping", [(self.syntax(key), self.syntax(item)) for key, item in value.items()])
        raise self.wrong(f"{describe(value)} cannot stand in a kernel's expression")

    def _slice(self, start: Scalar, extent: Scalar) -> Syntax:
        if extent == 1:
            return self.syntax(start)
        return self.node("slice", (self.syntax(start), self.syntax(self.op("+", start, extent)), None))

    def _reach(self, operands: Iterable[Any]) -> tuple[Block, int]:
        """Return the innermost block that a term of some operands needs, and its size."""
        block, size = self.root, 1
        for part in self.budget.parts(operands, self.span):
            for each in (part.tensor, *part.starts, *part.extents) if isinstance(part, Region) else (part,):
                size += each.size if isinstance(each, Term) else 1
                if isinstance(each, Term | Tensor) and each.block.depth > block.depth:
                    block = each.block
        if size > MAX_TERMS:
            raise too_long(self.span)
        return block, size

    def call(self, name: str, /, *args: Any, **keywords: Any) -> Term:
        """Return `T.name(...)`. A keyword that is None is left out."""
        reach, given = self._reach([*args, *keywords.values()]), list(map(self.syntax, args))
        given += [self.node("keyword", (key, self.syntax(each))) for key, each in keywords.items() if each is not None]
        return Term(self.node("call", (self.node("name", f"T.{name}"), given)), *reach)

    def operator(self, symbol: str, *operands: Any) -> Term:
        if symbol in ("==", "!="):  # the reader would round a bare number to the other side's type
            operands = tuple(self.call("float32", each) if isinstance(each, float) else each for each in operands)
        reach, parts = self._reach(operands), tuple(map(self.syntax, operands))
        if symbol in ("==", "!=", "<", "<=", ">", ">="):
            return Term(self.node("compare", ((symbol,), parts)), *reach)
        term = Term(self.node("operator", (symbol, parts)), *reach)
        return self._without_identity(symbol, operands, term) if len(operands) == 2 else term

    def _without_identity(self, symbol: str, operands: tuple[Any, ...], term: Term) -> Term:
        """TVM folds these for floats too, so that `0 * x` is 0 whatever `x` holds. The reader does so for integers."""
        for side, operand in enumerate(operands):
            number = operand
            if isinstance(operand, Term) and operand.size == 2 and symbol in "+-*/":
                number = constant.value if isinstance(constant := self.read(operand), Const) else None
            case = (symbol, side, number)
            if case in (*_IDENTITIES, *_ZEROS) and (dtype := self.read(term).dtype).is_float:
                return self.call("cast", operands[side if case in _ZEROS else 1 - side], dtype.name)
        return term

    def op(self, symbol: str, a: Any, b: Any) -> Any:
        """Apply a binary operator, as Python does if both operands are constants."""
        if isinstance(a, Term | Region) or isinstance(b, Term | Region):
            return self.operator(symbol, a, b)
        return self.budget.operate(_BINARY[symbol], [a, b], self.span)

    def product(self, factors: Iterable[Scalar]) -> Scalar:
        result: Scalar = 1
        for factor in factors:
            result = self.op("*", result, factor)
        return result

    def element(self, tensor: Tensor, indices: Iterable[Scalar]) -> Element:
        indices = self.indices(tensor, tuple(indices))
        syntax = self.node("index", (self.syntax(tensor), list(map(self.syntax, indices))))
        return Element(syntax, *self._reach([tensor, *indices]), tensor, indices)

    def indices(self, tensor: Tensor, indices: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(indices) != len(tensor.type.shape):
            message = f"`{tensor.name}` has {count(len(tensor.type.shape), 'dimension')}"
            raise Diagnostic("type", message, self.span, f"{count(len(indices), 'index', 'indices')} here")
        return indices

    # What the reader makes of a term

    def read(self, value: Any) -> Expr:
        context = self._context
        context.untyped, context.depth, context.is_linked = [], 0, True
        self.budget.steps += value.size // 4 if isinstance(value, Term) else 0
        try:
            return read.expression(context, self.syntax(value))
        except Diagnostic as fault:
            raise context.untyped[0] if context.untyped else fault from None

    def require_known(self, value: Any) -> Expr:
        """Read a value of which more is asked than the reader can say about a builtin that it does not know."""
        expr = self.read(value)
        if self._context.untyped:
            raise self._context.untyped[0]
        return expr

    def dtype(self, name: Any) -> DType:
        return read.dtype_named(self._context, self.syntax(name))

    def folded(self, value: Any) -> Any:
        """Return a term that is a constant integer or boolean as Python's, and anything else as it is."""
        if isinstance(value, Term) and (number := build.int_value(expr := self.read(value))) is not None:
            return bool(number) if expr.dtype.is_bool else number
        return value

    def difference(self, a: Scalar, b: Scalar) -> Scalar:
        known = constant_difference(self.read(a), self.read(b))
        return self.op("-", a, b) if known is None else known

    def equal(self, a: Scalar, b: Scalar) -> bool:
        return self.difference(a, b) == 0

    # Declarations

    def fresh(self, hint: str, block: Block) -> str:
        """Return a name that hides no other, so that a term means the same wherever a macro puts it."""
        hint = hint if hint.isidentifier() and hint != "_" else "tmp"
        name = next(each for n in numbers() if (each := f"{hint}_{n}" if n else hint) not in self._live)
        self.budget.steps += int(name[len(hint) + 1 :] or 0) // 16
        self._live.add(name)
        block.names.append(name)
        return name

    def named(self, name: str, dtype: DType, block: Block) -> Variable:
        self._context.names[name] = Var(name, dtype)
        return Variable(self.node("name", name), block, 1)

    def variable(self, hint: str, dtype: DType = INT32) -> Variable:
        return self.named(self.fresh(hint, self.block), dtype, self.block)

    def size(self, hint: str, dtype: Any) -> Variable:
        size = self.named(self.fresh(hint, self.root), self.dtype(dtype), self.root)
        self._sizes[size.syntax.parts] = self.assignment(size.syntax.parts, self.call(self.dtype(dtype).name))
        return size

    def assignment(self, name: str, value: Term) -> Syntax:
        return self.node("assign", [self.node("name", name), value.syntax])

    def tensor(
        self, name: str, kind: TensorType, block: Block, builtin: str, data: Term | None = None
    ) -> tuple[Tensor, Term]:
        """Return a new buffer, and the call that declares it."""
        scope = None if kind.scope == "global" else kind.scope
        call = self.call(builtin, kind.shape, kind.dtype, data=data, strides=kind.strides or None, scope=scope)
        given = {"shape": self.syntax(kind.shape), "dtype": self.syntax(kind.dtype), "scope": self.syntax(kind.scope)}
        self._context.names[name] = buffers.declared_buffer(self._context, name, given)
        return Tensor(name, kind, block), call

    def parameter(self, name: str, kind: TensorType | Type) -> Tensor | Variable:
        if isinstance(kind, Type):
            self.parameters[name] = self.node("name", f"T.{self.dtype(kind).name}")
            return self.named(name, self.dtype(kind), self.root)
        tensor, call = self.tensor(name, kind, self.root, "Buffer")
        self.parameters[name] = call.syntax
        return tensor

    def bound(self, hint: str, value: Any) -> Any:
        """Return what a name stands for once it is assigned a value. A term is computed now, into a variable."""
        if isinstance(value, Frame):
            return self.hold(value.enter([hint]))
        if isinstance(value, Region):
            return replace(value, is_named=True)
        if not isinstance(value, Term) or value.syntax.kind == "name":
            return value
        expr = self.read(value)
        if expr.dtype is INT32 and (number := build.int_value(expr)) is not None:
            return number
        if isinstance(expr, Var):  # as in `x + 0`
            return Variable(self.node("name", expr.name), value.block, 1)
        if self.block is self.root and self._context.is_linked and not reads_memory(expr):
            return value  # a shape may use it
        variable = self.variable(hint, expr.dtype)
        variable.origin = value if isinstance(value, Element) else None
        self.emit("declare", [variable.syntax, self.node("name", "T.let"), value.syntax], value.size)
        return variable

    # Statements

    def emit(self, kind: Kind, parts: Any, size: int = 1) -> None:
        if self.refusal:
            raise Diagnostic("illegal", self.refusal, self.span)
        self.budget.steps += size
        self.block.lines.append(self.node(kind, parts))

    def evaluate(self, term: Term) -> None:
        self.emit("expression", self.syntax(term), term.size)

    def store(self, place: Element | Region, value: Any) -> None:
        """TileLang converts whatever it stores, where the reader lets only a cast drop a fraction."""
        given, wanted = self.read(value).dtype, self.dtype(place.tensor.type.dtype)
        if given.is_float and not wanted.is_float:
            value = self.call("cast", value, wanted.with_lanes(given.lanes).name)
        self.emit("assign", [self.syntax(place), self.syntax(value)], self._reach([place, value])[1])

    @contextmanager
    def nested(self, is_control: bool = True) -> Iterator[list[Syntax]]:
        """Collect the statements of an inner block."""
        outer, control, span = self.block, self.control, self.span
        if outer.depth >= MAX_NESTING:
            raise too_nested(span)
        inner, held = Block(outer.depth + 1), len(self._held)
        self.block = inner
        self.control = inner if is_control else control
        try:
            yield inner.lines
            self._release(held)
            inner.lines += [] if inner.lines else [self.node("nothing", None)]
        finally:
            inner.is_open, self.block, self.control, self.span = False, outer, control, span
            self._live.difference_update(inner.names)

    def hold(self, frame: AbstractContextManager[Any]) -> Any:
        """Enter a frame for the rest of the block."""
        value = frame.__enter__()
        self._held.append(frame)
        return value

    def _release(self, kept: int) -> None:
        while len(self._held) > kept:
            self._held.pop().__exit__(None, None, None)

    @contextmanager
    def branch(self, test: Any) -> Iterator[None]:
        condition = self.syntax(test)
        with self.nested() as lines:
            yield
        self.emit("if", (condition, lines, []))

    @contextmanager
    def refusing(self, reason: str) -> Iterator[None]:
        outer, self.refusal = self.refusal, reason
        try:
            yield
        finally:
            self.refusal = outer

    def function(self, name: str) -> Syntax:
        self._release(0)
        params = [(self.node("name", each), annotation) for each, annotation in self.parameters.items()]
        lines = [*self.allocations, *self.root.lines]
        used = {each.parts for each in parts_of(params, lines) if isinstance(each, Syntax) and each.kind == "name"}
        lines[:0] = [line for size, line in self._sizes.items() if size in used]
        return self.node("function", ([self.node("name", "T.prim_func")], name, [], params, None, lines))
