"""What a handle can be known to point at while a function is linked."""

from collections.abc import Iterable
from typing import Final, NamedTuple, TypeAlias

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.addressing import footprint, resized
from irtool.ir.nodes import Buffer, Expr, Var
from irtool.ir.traverse import replace
from irtool.ir.types import DType


class Address(NamedTuple):
    """A place in a buffer's memory, after `offset` units of `unit` bytes."""

    storage: Buffer
    offset: Expr = build.ZERO
    unit: int = 1
    pointee: DType | None = None

    @property
    def dtype(self) -> DType:
        """That of the elements that it points at."""
        return self.pointee or self.storage.dtype

    def moved(self, offset: Expr, unit: int) -> "Address":
        if build.int_value(self.offset) == 0:
            return self._replace(offset=offset, unit=unit)
        if (units := build.int_value(self.offset)) and units * self.unit % unit == 0:
            return self._replace(offset=build.add(offset, units * self.unit // unit), unit=unit)
        least = min(unit, self.unit)
        total = build.add(build.mul(self.offset, self.unit // least), build.mul(offset, unit // least))
        return self._replace(offset=total, unit=least)

    def elements(self, dtype: DType, span: Span | None) -> Expr:
        """Return the offset in elements of some type."""
        if min(dtype.bits, self.dtype.bits) < 8 and build.int_value(self.offset) != 0:
            raise Diagnostic("unsupported", "a pointer into elements of less than a byte is not supported", span)
        if self.unit % dtype.bytes == 0:
            return build.mul(self.offset, self.unit // dtype.bytes)
        if (units := build.int_value(self.offset)) is None or units * self.unit % dtype.bytes:
            raise Diagnostic("unsupported", f"this pointer may not be aligned for {dtype}", span)
        return build.const(units * self.unit // dtype.bytes, self.offset.dtype)

    def view(self, buffer: Buffer, span: Span | None) -> Buffer:
        """Return a buffer that is laid out as another is, but from here on."""
        offset: Expr | None = buffer.offset
        if build.int_value(start := self.elements(buffer.dtype, span)) != 0:
            offset = build.add(start, offset) if offset else start
        return replace(buffer, base=self.storage, scope=self.storage.scope, offset=offset)

    def capacity(self, dtype: DType) -> Expr:
        """Return how many elements of some type the whole memory holds."""
        return resized(footprint(self.storage), self.storage.dtype, dtype)


class Struct(dict[tuple[int, int], "Known"]):
    """An array of C structures. A key is an index, and the number that TVM gives a field."""

    def __init__(self, fields: Iterable[tuple[tuple[int, int], "Known"]] = ()) -> None:
        super().__init__(fields)
        self.set_in: dict[tuple[int, int], object] = {}
        """The branch of the code that last stored to each field. Only there is that sure to hold the value."""


class Parameter(NamedTuple):
    """A handle parameter that no buffer has been declared over yet."""

    var: Var


class Null:
    pass


NULL: Final = Null()
Known: TypeAlias = Expr | Address | Struct | Parameter | Null
