"""Copies one function's body for one call of it, and works out on the way what each of its handles points at.

A buffer that is declared at a pointer becomes a view of the memory there. Each variable and buffer is a new one.
"""

from collections.abc import Callable, Sequence
from typing import Final, assert_never

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.equal import same_exprs
from irtool.ir.nodes import Access, Body, Buffer, Call, Const, Expr, Function, Stmt, Var
from irtool.ir.operation import operator
from irtool.ir.traverse import map_operands, map_parts, reads_memory, replace, unless_same
from irtool.ir.types import HANDLE, INT32, DType
from irtool.link.folding import folded
from irtool.link.packed import ELEMENT, field_key
from irtool.link.pointers import Address, Known, Parameter, Struct
from irtool.ops.pointer import DATA, access_ptr, data_of
from irtool.ops.structure import Extern
from irtool.ops.tma import DESCRIPTORS
from irtool.ops.unlinked import Unlinked, returned
from irtool.syntax.limits import require_small

_TENSOR_MAP: Final = (0, 0)
"""The one field of a structure that is a TMA descriptor."""
_OF_THE_HOST: Final = ("storage_alignment", "device_id", "device_type", "compute_scope")
"""Attributes that only TVM's own code generator reads."""


class Frame:
    """A subclass gives builtins and calls their meanings.

    `values` has what each variable stands for, and each buffer that is not memory but a `Struct`. If the function's
    text is in another file, all its spans are `elsewhere`.
    """

    def __init__(self, function: Function, elsewhere: Callable[[Span | None], Span | None]) -> None:
        self.function = function
        self.at = elsewhere
        self.values: dict[Var | Buffer, Known] = {}
        self.buffers: dict[Buffer, Buffer] = {}
        self.starts: dict[Buffer, Address] = {}
        """The pointer that each buffer was declared at, if it was."""
        self.span: Span | None = None
        self.before: list[Stmt] | None = None
        """What must run before the statement being copied. It is None where an expression may not be evaluated."""
        self.branch = object()
        """Stands for the innermost loop, or branch that linking cannot decide, around that statement."""

    def call(self, call: Call) -> Known:
        raise NotImplementedError

    def returning(self, values: tuple[Expr, ...]) -> Body:
        raise NotImplementedError

    def lifted(self, parameter: Parameter, buffer: Buffer) -> Buffer:
        raise NotImplementedError

    def run_before(self, body: Body) -> None:
        if self.before is None:
            raise self.refusal("this call may run never, or more than once", "assign it to a name first")
        self.before += body

    def refusal(self, message: str, help: str = "") -> Diagnostic:
        return Diagnostic("unsupported", message, self.span, help=help)

    # Expressions

    def expr(self, expr: Expr) -> Expr:
        if isinstance(found := self.value(expr), Expr):
            return found
        raise self.refusal("a pointer is used as a value here, which is not supported")

    def value(self, expr: Expr) -> Known:
        match expr:
            case Var():
                return self.values.get(expr, expr)
            case Const():
                return expr
            case Access(buffer, indices):
                indices = unless_same(indices, [*map(self.expr, indices)])
                if isinstance(struct := self.values.get(buffer), Struct):
                    return self.field(struct, field_key(indices[0], build.const(ELEMENT, INT32)))
                return Access(self.buffers.get(buffer, buffer), indices, self.at(expr.span))
            case Call("let", (Var() as var, value, body)):
                outer, self.values[var] = self.values.get(var, var), self.value(value)
                result, self.values[var] = self.value(body), outer
                return require_small(result, self.span or (0, 0))
            case Call(DATA.name, (Access(buffer) as named, _)):
                own = self.buffers.get(buffer, buffer)
                return self._pointer(self.start_of(buffer), own, own.dtype, self.at(named.span))
            case Call() if isinstance(operator(expr.op), (Unlinked, Extern)):
                return self.call(expr)
            case Call():
                return self._applied(expr)
        assert_never(expr)

    def _pointer(self, address: Address, buffer: Buffer, dtype: DType, span: Span | None) -> Expr:
        """Return an address as an operation's operand, which counts elements of some type."""
        start, offset = data_of(buffer, span), address.elements(dtype, self.span)
        is_start = build.int_value(offset) == 0 and dtype is buffer.dtype
        return start if is_start else access_ptr(start, dtype, offset, build.ONE, build.const(3, INT32))

    def _operand(self, arg: Expr) -> Expr:
        if isinstance(arg, Call) and arg.op in DESCRIPTORS:
            return build.apply(arg.op, self._operand(arg.args[0]), *map(self.expr, arg.args[1:]))
        if isinstance(found := self.value(arg), Struct):
            found = self.field(found, _TENSOR_MAP)
        if not isinstance(found, Address):
            return found if isinstance(found, Expr) else self.expr(arg)
        match arg:
            case Call(_, (Access(buffer),)):
                dtype = buffer.dtype
            case Call("builtin:tvm_access_ptr", (annotation, *_)):
                dtype = annotation.dtype
            case _:
                dtype = found.storage.dtype
        return self._pointer(found, found.storage, dtype, self.span)

    def make_tensor_map(self, name: str, args: Sequence[Known]) -> None:
        """Run one of the host's functions that fill a descriptor in."""
        match args:
            case Struct() as struct, dtype, rank, Address() as start, *rest:
                numbers = [each for each in (dtype, rank, *rest) if isinstance(each, Expr) and each.dtype.is_int]
                if len(numbers) == len(args) - 2 and _TENSOR_MAP not in struct:
                    plain = (folded(each) if isinstance(each, Call) else each for each in numbers)
                    pointer = self._pointer(start, start.storage, start.storage.dtype, self.span)
                    struct[_TENSOR_MAP] = build.apply(name, pointer, *plain)
                    return
        raise self.refusal("this makes a descriptor from operands that irtool cannot follow")

    def field(self, struct: Struct, key: tuple[int, int] | None) -> Known:
        if key is None or key not in struct or struct.set_in.get(key, self.branch) is not self.branch:
            raise self.refusal("this reads a field of a structure that irtool does not know")
        return struct[key]

    def _applied(self, call: Call) -> Known:
        if not operator(call.op).is_lazy and call.op != "select":
            new = map_operands(call, self.expr)
        else:
            test, *sides = self.expr(call.args[0]), *call.args[1:]
            if type(test) is Const and (type(call.args[0]) is not Const or call.dtype.kind in ("bool", "handle")):
                if len(sides) == 2:
                    return self.value(sides[not test.value])
                return self.value(sides[0]) if test.value == (call.op == "and") else test
            before, self.before = self.before, None
            new, self.before = Call(call.op, (test, *map(self.expr, sides)), call.dtype), before
        return folded(new) if type(new) is Call and any(map(_is_resolved, call.args, new.args)) else new

    # Statements

    def body(self, body: Body) -> Body:
        made: list[Stmt] = []
        outer = self.before
        for stmt in body:
            before: list[Stmt] = []
            self.span, self.before = self.at(stmt.span), before
            new = self.statement(replace(stmt, span=self.span))
            made += (*before, *new)
        self.before = outer
        return tuple(made)

    def _undecided(self, body: Body) -> Body:
        outer, self.branch = self.branch, object()
        body, self.branch = self.body(body), outer
        return body

    def _fresh(self, var: Var) -> Var:
        new = self.values[var] = Var(var.name, var.dtype)
        return new

    def laid_out(self, buffer: Buffer) -> Buffer:
        """Return a new buffer with the layout and the base that one has in this call."""
        shape, strides = (tuple(map(self.expr, part)) for part in (buffer.shape, buffer.strides))
        base = buffer.base and self.buffers.get(buffer.base, buffer.base)
        offset = buffer.offset and self.expr(buffer.offset)
        return Buffer(buffer.name, buffer.dtype, shape, buffer.scope, base, strides, offset, buffer.hints)

    def start_of(self, buffer: Buffer) -> Address:
        """Return what a buffer's `.data` is."""
        return self.starts.get(buffer.storage) or Address(self.buffers.get(buffer.storage, buffer.storage).storage)

    def declare(self, buffer: Buffer, pointer: Known) -> Body:
        new = self.laid_out(buffer)
        if isinstance(pointer, Struct):
            self.values[buffer] = pointer
            return ()
        if isinstance(pointer, Parameter):
            self.buffers[buffer] = self.lifted(pointer, new)
            self.values[pointer.var] = Address(self.buffers[buffer])
            return ()
        if not isinstance(pointer, Address):
            raise self.refusal(f"`{buffer.name}` is declared at a pointer that irtool cannot follow")
        if new.shape and not new.shape[0].uses.isdisjoint(self.unbound):  # TVM passes a kernel only the sizes it uses
            rows = build.binary("//", pointer.capacity(new.dtype), build.product(new.shape[1:]))
            new = replace(new, shape=(rows, *new.shape[1:]))
        named: Body = ()
        if reads_memory(pointer.offset):
            named = (ir.Let(start := Var("start", pointer.offset.dtype), pointer.offset, self.span),)
            pointer = pointer._replace(offset=start)
        self.starts[buffer], self.buffers[buffer] = pointer, pointer.view(new, self.span)
        view, storage = self.buffers[buffer], pointer.storage
        is_dense = view.layout == view.shape and storage.layout == storage.shape
        if is_dense and view.dtype is storage.dtype and same_exprs(view.shape, storage.shape):
            self.buffers[buffer] = storage
            return ()
        return *named, ir.View(view, self.span)

    @property
    def unbound(self) -> set[Var]:
        """The symbolic sizes that this call gives no value."""
        return set()

    def statement(self, stmt: Stmt) -> Body:
        match stmt:
            case ir.Let(var, value):
                known = self.value(value)
                if not isinstance(known, Expr) or (isinstance(known, (Const, Var)) and type(known) is not type(value)):
                    self.values[var] = known
                    return ()
                return (replace(stmt, var=self._fresh(var), value=known),)
            case ir.View(buffer, _, pointer):
                return self.declare(buffer, self.value(pointer) if pointer else self.start_of(buffer))
            case ir.Alloc(buffer) | ir.Match(buffer):
                stmt = map_parts(stmt, self.expr)
                self.buffers[buffer] = self.laid_out(buffer)
                return (replace(stmt, buffer=self.buffers[buffer]),)
            case ir.For(var) | ir.Axis(var):
                stmt = replace(map_parts(stmt, self.expr), var=self._fresh(var))
                return (map_parts(stmt, None, self._undecided),)
            case ir.If(condition, then, otherwise):
                if type(test := self.expr(condition)) is Const:
                    return self.body(then if test.value else otherwise)
                new = map_parts(replace(stmt, condition=test), None, self._undecided)
                return (new,) if new.body or new.orelse or reads_memory(test) else ()
            case ir.Block():
                return (self._block(stmt),)
            case ir.Attr(subject, key, value, body):
                if key in _OF_THE_HOST:
                    return self.body(body)
                return (replace(stmt, subject=self._data(subject), value=self._data(value), body=self.body(body)),)
            case ir.Assert(condition):
                test = self.expr(condition)
                return () if build.int_value(test) == 1 else (replace(stmt, condition=test, message=""),)
            case ir.Evaluate(value):
                if (values := returned(stmt)) is not None:
                    return self.returning(tuple(map(self.expr, values)))
                known = self.value(value)
                return (replace(stmt, value=known),) if isinstance(known, (Call, Access)) else ()
            case ir.While():
                self.before = None
                return (map_parts(stmt, self.expr, self._undecided),)
            case ir.Intrinsic(op) if op.takes_addresses:
                return (map_parts(stmt, self._operand),)
            case ir.Store() | ir.Allreduce() | ir.Intrinsic():
                return (map_parts(stmt, self.expr),)
        assert_never(stmt)

    def _block(self, block: ir.Block) -> ir.Block:
        """Its hints may name its own axes and buffers."""
        where, self.before = block.where and self.expr(block.where), None
        axes, buffers = self.body(block.axes), self.body(block.buffers)
        reads, writes = (None if each is None else tuple(map(self.expr, each)) for each in (block.reads, block.writes))
        parts = {"axes": axes, "buffers": buffers, "where": where, "reads": reads, "writes": writes}
        return replace(block, **parts, init=self._undecided(block.init), body=self._undecided(block.body))

    def _data(self, value: ir.Value) -> ir.Value:
        if isinstance(value, Buffer):
            return self.buffers.get(value, value)
        return self.expr(value) if isinstance(value, Expr) and value.dtype is not HANDLE else value


def _is_resolved(old: Expr, new: Expr) -> bool:
    """What was written stays as it is. Only what linking has changed is folded further."""
    return type(old) is not type(new) or (type(old) is Call and type(new) is Call and _differs(old, new))


def _differs(old: Call, new: Call) -> bool:
    return old.op != new.op or any(map(_is_resolved, old.args, new.args))
