"""Pointers, and what the operations that take them have in common.

A pointer is a buffer, an offset and an extent. It is read as written, so that it prints as written: `A.data`,
`T.tvm_access_ptr(...)`, or the element in `T.address_of`. Its extent is the `Footprint` that its operation gives it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Final, Literal, NamedTuple, TypeAlias, TypeGuard

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.addressing import flat_index, footprint
from irtool.ir.nodes import Access, Body, Buffer, Call, Expr, Intrinsic
from irtool.ir.operation import Choice, Effect, Operand, Operator, StatementOp
from irtool.ir.traverse import replace
from irtool.ir.types import HANDLE, INT32, SCALARS, DType
from irtool.ir.verify import require_integer

WARP_SCOPE: Final = "warp"
"""The scope of memory that the lanes of a warp share, and hold in their registers."""
LANES: Final = 32
CALL_TYPE: Final = "dtype"
CALL_TYPES: Final = ("", *SCALARS)


class PointerPart(Operator):
    """The first operand of one that gives a pointer is what it points into."""

    @property
    def names(self) -> tuple[str, ...]:
        """It is read only as a part of an operand."""
        return ()

    def result_type(self, args: Sequence[Expr]) -> DType:
        return HANDLE

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        is_counted = all(arg.dtype.is_int and arg.dtype.lanes == 1 for arg in args[2:])
        return "" if is_counted else "takes integers for its offset, extent and mask"


DATA: Final = PointerPart(name="buffer_data", arity=2, summary="Written `A.data`: the start of a buffer's memory")
ACCESS_PTR: Final = PointerPart(
    name="tvm_access_ptr", arity=5, summary="A pointer at an offset, in elements of a type. Also `A.access_ptr(...)`"
)
TYPE_ANNOTATION: Final = PointerPart(name="type_annotation", arity=0, summary="The type of a pointer's elements")


class OperandList(PointerPart):
    def result_type(self, args: Sequence[Expr]) -> DType:
        return INT32

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        return ""


LIST: Final = OperandList(name="operands", arity=-1, summary="The operands of which an operation takes any number")
OPERATIONS: Final = (DATA, ACCESS_PTR, TYPE_ANNOTATION, LIST)


def data_of(buffer: Buffer, span: Span | None, is_bare: bool = False) -> Call:
    """Return `A.data`, or just `A`. It holds an element only so that rewrites of the buffer reach it."""
    element = Access(buffer, (build.ZERO,) * len(buffer.shape), span)
    return Call(DATA.name, (element, build.TRUE if is_bare else build.FALSE), HANDLE)


def access_ptr(start: Expr, dtype: DType, offset: Expr, extent: Expr, mask: Expr) -> Call:
    return Call(ACCESS_PTR.name, (start, Call(TYPE_ANNOTATION.name, (), dtype), offset, extent, mask), HANDLE)


def is_element(expr: Expr) -> TypeGuard[Access]:
    return type(expr) is Access and expr.dtype.lanes == 1


class Pointer(NamedTuple):
    """`offset` counts elements of `dtype` from the start of a buffer's memory."""

    buffer: Buffer
    dtype: DType
    offset: Expr
    span: Span | None

    def plus(self, offset: Expr) -> "Pointer":
        return self._replace(offset=build.add(self.offset, offset))

    def as_type(self, dtype: DType) -> "Pointer":
        old, new = self.dtype.bytes, dtype.bytes
        offset = build.mul(self.offset, old // new) if old >= new else build.binary("//", self.offset, new // old)
        return self._replace(dtype=dtype, offset=offset)

    def element(self) -> Access:
        """Return what it points at, in a new flat view of all of the memory."""
        storage = self.buffer.storage
        end = Pointer(storage, storage.dtype, footprint(storage), None).as_type(self.dtype)
        return Access(
            Buffer(self.buffer.name, self.dtype, (end.offset,), storage.scope, storage), (self.offset,), self.span
        )


def pointer_of(expr: Expr) -> Pointer:
    """A matched buffer has no place of its own, so it must have been replaced by the one that it stands for."""
    match expr:
        case Access(buffer):
            index = flat_index(expr)
            first = index.args[0] if isinstance(index, Call) and index.op == "ramp" else index
            if first.dtype.lanes > 1:
                raise Diagnostic("unsupported", "a pointer cannot be to scattered elements", expr.span)
            return Pointer(buffer, buffer.dtype, first, expr.span)
        case Call(DATA.name, (Access(buffer) as named, _)):
            return Pointer(buffer, buffer.dtype, build.ZERO, named.span)
        case Call(_, (start, annotation, offset, _, _)):
            return pointer_of(start).as_type(annotation.dtype).plus(offset)
    raise AssertionError("not a pointer")


class Footprint(NamedTuple):
    """What an operation touches through a pointer: `rows` of `columns` adjacent scalars, `stride` apart.

    Each row must start at a multiple of `alignment` bytes.
    """

    dtype: DType
    columns: int
    rows: int = 1
    stride: Expr = build.ZERO
    alignment: int = 1


class PtxOperand(NamedTuple):
    """A list of `size` registers, an address, a value, or the constant `size`. `name` is a `PointerOp`'s operand."""

    name: str
    kind: Literal["registers", "address", "value", "constant"]
    size: int = 0
    dtype: DType | None = None


class Ptx(NamedTuple):
    """One instruction. `values` gives the operands that are computed from the statement's."""

    mnemonic: str
    operands: tuple[PtxOperand, ...]
    values: Mapping[str, Expr] | None = None


Statement: TypeAlias = Intrinsic[StatementOp]
ElementAt: TypeAlias = Callable[[str, Expr, Expr], Access]
"""Gives, for a pointer's name, the element in a row and a column of its footprint."""


def pointer(name: str, effect: Effect = "read") -> tuple[Operand, Operand]:
    """Return the parameters for a pointer and for an offset that is added to it."""
    return Operand(name, "address", effect), Operand(f"{name}_offset")


class AddressOp(StatementOp):
    """An instruction with pointers among its operands. Compilers give one name to several, by their operands."""

    takes_addresses = True
    has_type: bool = False
    """Whether TVM reads a type before its operands. That is kept as the option `CALL_TYPE`."""
    variadic: str = ""
    """The operand, if there is one, that is a `LIST`."""

    def position(self, name: str) -> int | None:
        return next((at for at, each in enumerate(self.operands) if each.name == name), None)

    def arg(self, stmt: Statement, name: str) -> Expr:
        return stmt.args[[each.name for each in self.operands].index(name)]

    def listed(self, stmt: Statement) -> tuple[Expr, ...]:
        found = self.arg(stmt, self.variadic)
        assert isinstance(found, Call)
        return found.args

    def chosen(self, stmt: Statement, name: str) -> str | int:
        choice = next(each for each in self.parameters if isinstance(each, Choice) and each.name == name)
        return choice.values[stmt.options[name]]

    def with_args(self, stmt: Statement, changes: Mapping[str, Expr]) -> Statement:
        args = (changes.get(operand.name, arg) for operand, arg in zip(self.operands, stmt.args, strict=True))
        return replace(stmt, args=tuple(args))

    def require_in(self, stmt: Statement, buffer: Buffer, *spaces: str) -> None:
        if buffer.space not in spaces or buffer.storage.scope.startswith(("wmma.", "local.")):
            where = " or ".join(spaces)
            raise self.unsupported(stmt, f"`{buffer.name}`, which is not in {where} memory")

    def unsupported(self, stmt: Statement, what: str) -> Diagnostic:
        return Diagnostic("unsupported", f"`T.{self.names[0]}` is not supported on {what}", stmt.span)


class PointerOp(AddressOp):
    """The operand `NAME_offset` is added to the pointer `NAME`, and `stride` is that of a footprint's rows."""

    def normalized(self, stmt: Statement) -> Statement:
        """TVM leaves out of its own text a type that it cannot read the text without."""
        is_known = len(stmt.accesses) == len(self.pointers)
        return self.typed(stmt) if is_known else stmt

    def typed(self, stmt: Statement) -> Statement:
        option = stmt.options.get(CALL_TYPE, 0)
        if self.has_type and not option and (name := self.element_type(stmt).name) in CALL_TYPES:
            option = CALL_TYPES.index(name)
        return replace(stmt, options={**stmt.options, CALL_TYPE: option})

    def footprint(self, stmt: Statement, name: str) -> Footprint | None:
        """A wmma fragment, whose elements have no addresses, has none."""
        raise NotImplementedError

    def element_type(self, stmt: Statement) -> DType:
        """Return the type that TVM gives the call."""
        return stmt.accesses[0].buffer.dtype.scalar

    def is_macro(self, stmt: Statement) -> bool:
        """Tell whether it is no instruction, but only the stores that `in_lane` gives."""
        return False

    def in_lane(self, stmt: Statement, lane: Expr, element: ElementAt) -> Body:
        raise NotImplementedError

    def is_resolved(self, stmt: Statement) -> bool:
        """Tell whether it is an instruction whose pointers are plain elements."""
        pairs = ((self.arg(stmt, name), self.offset(stmt, name)) for name in self.pointers)
        are_plain = all(is_element(arg) and build.int_value(offset) == 0 for arg, offset in pairs)
        return are_plain and not self.is_macro(stmt)

    def ptx(self, stmt: Statement) -> Ptx:
        raise Diagnostic("unsupported", f"irtool runs and checks `T.{self.names[0]}`, but does not emit it", stmt.span)

    def check(self, stmt: Statement) -> None:
        for operand, arg in zip(self.operands, stmt.args, strict=True):
            if operand.name == "stride" or operand.name.endswith("_offset"):
                require_integer(arg, "an offset or a stride", stmt.span)

    @property
    def pointers(self) -> list[str]:
        return [each.name for each in self.operands if each.form == "address"]

    def buffer(self, stmt: Statement, name: str) -> Buffer:
        return stmt.accesses[self.pointers.index(name)].buffer

    def has_offset(self, stmt: Statement, name: str) -> bool:
        return self.position(f"{name}_offset") is not None

    def offset(self, stmt: Statement, name: str) -> Expr:
        return self.arg(stmt, f"{name}_offset") if self.has_offset(stmt, name) else build.ZERO

    def pointing_at(self, stmt: Statement, name: str, element: Access) -> Statement:
        """Put an element in the place of a pointer and its offset."""
        offsets = {f"{name}_offset": build.ZERO} if self.has_offset(stmt, name) else {}
        return self.with_args(stmt, {name: element, **offsets})

    def require_space(self, stmt: Statement, name: str, *spaces: str) -> None:
        self.require_in(stmt, self.buffer(stmt, name), *spaces)

    def pointee(self, stmt: Statement, name: str) -> DType:
        """Return the type that a pointer is written with."""
        given = self.arg(stmt, name)
        is_typed = isinstance(given, Call) and given.op == ACCESS_PTR.name
        return given.args[1].dtype if is_typed and isinstance(given, Call) else self.buffer(stmt, name).dtype
