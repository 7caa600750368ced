"""Translates loads and stores: finds each point's element, holds it to its bounds, and shows it to the observers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np

from irtool.diagnostics import Diagnostic, Span
from irtool.interp.memory import Elements, Memory, listed
from irtool.interp.numerics import Array
from irtool.interp.points import Evaluator, Points, Position, Values
from irtool.interp.poison import UNWRITTEN, worst
from irtool.ir.addressing import is_unit_ramp
from irtool.ir.nodes import Access, Const

if TYPE_CHECKING:
    from irtool.interp.expressions import Translator

_ZERO: Final = np.zeros(1, np.int64)
_largest: Final = np.maximum.reduce


class Address(NamedTuple):
    """`offsets` count the buffer's elements in one copy, and `elements` the scalars in all of `memory`."""

    access: Access
    span: Span | None
    points: Points
    indices: list[Array]
    offsets: Array
    memory: Memory
    elements: Elements

    def name(self, position: Position) -> str:
        return _spelled(self.access, self.indices, self.points, position)

    def fault(self, flags: Array, problem: str, verb: str, **more: Any) -> Diagnostic:
        message = f"{self.name(self.points.first(flags))} {problem}"
        return self.points.fault("out-of-bounds", message, self.span, flags, f"{{}} {verb} it", **more)

    @property
    def units(self) -> Array:
        """Those of memory, for each point, along a new first axis."""
        return self.memory.units(self.points.each(listed(self.elements)), self.access.dtype)

    @property
    def is_wide(self) -> bool:
        """Whether a vector's lanes are adjacent, and so move together."""
        offsets = self.offsets
        return is_unit_ramp(self.access) and len(offsets).bit_count() == 1 and not (offsets[1] != offsets[0] + 1).any()


def _spelled(access: Access, indices: list[Array], points: Points, position: Position) -> str:
    return f"{access.buffer.name}[{', '.join(str(points.at(index, position)) for index in indices) or '()'}]"


def locator(translator: Translator, access: Access, verb: str) -> Callable[[Points], Address | None]:
    """The points that are out of bounds are reported, and left out of the address."""
    state, buffer, span = translator.state, access.buffer, access.span or translator.span
    memories, storage, dtype, observers = state.memories, buffer.storage, buffer.dtype, translator.observers
    indices_of = [translator.index(index) for index in access.indices]
    sizes_of = [max(0, int(size.value)) if type(size) is Const else translator.index(size) for size in buffer.shape]
    strides_of = [translator.index(stride) for stride in buffer.strides]
    offset_of = translator.index(buffer.offset) if buffer.offset else None
    may_overhang = len(buffer.layout) > len(buffer.shape) or buffer.base is not None

    def refuse(points: Points, indices: list[Array], outside: Array, problem: str) -> Address | None:
        flags = points.any_lane(outside)
        for observer in observers:
            observer.fault(access, span, points, flags)
        address = Address(access, span, points, indices, _ZERO, memories[storage], _ZERO)
        fault = address.fault(outside, f"is outside `{buffer.name}`, whose {problem}", verb)
        state.findings.add(fault, int(np.count_nonzero(points.each(flags))))
        inside = points.where(~flags)
        return place(inside, [inside.pick((index, None), points)[0] for index in indices]) if inside.size else None

    def place(points: Points, indices: list[Array]) -> Address | None:
        offsets = _ZERO
        for axis, index in enumerate(indices):
            size = size_of if type(size_of := sizes_of[axis]) is int else _length(size_of, points)
            # As an unsigned number, a negative index is a huge one.
            is_inside = type(size) is int and (
                0 <= (index.item() if index.size == 1 else _largest(index.view(np.uint64), None)) < size
            )
            if not is_inside and (outside := (index < 0) | (index >= size)).any():
                first, sizes = points.first(outside), (_length(each, points) for each in sizes_of)
                shape = tuple(each if isinstance(each, int) else points.at(each, first) for each in sizes)
                return refuse(points, indices, outside, f"shape is {shape}")
            if strides_of:
                offsets = offsets + index * strides_of[axis](points)
            else:
                offsets = offsets * size + index if axis else index
        if offset_of:
            offsets = offsets + offset_of(points)
        memory = memories[storage]
        if may_overhang:
            capacity = memory.bits // (dtype.bits * dtype.lanes)
            if (outside := offsets.view(np.uint64) >= capacity).any():
                return refuse(points, indices, outside, f"memory holds only {capacity:,} such elements")
        scalars = offsets if dtype.lanes == 1 else _with_lanes(offsets, dtype.lanes, len(points.shape))
        return Address(access, span, points, indices, offsets, memory, memory.locate(scalars, dtype, points))

    return lambda points: place(points, [index_of(points) for index_of in indices_of])


def _length(size_of: int | Callable[[Points], Array], points: Points) -> int | Array:
    if isinstance(size_of, int):
        return size_of
    size = size_of(points)
    return max(0, size.item()) if size.size == 1 else np.maximum(size, 0)


def _with_lanes(offsets: Array, lanes: int, rank: int) -> Array:
    """Return the scalars of some elements of a vector type."""
    offsets = offsets.reshape((1,) * (rank + 1 - offsets.ndim) + offsets.shape)
    scalars: Array = offsets[:, None] * lanes + np.arange(lanes).reshape(-1, *[1] * rank)
    return scalars.reshape(-1, *offsets.shape[1:])


def reader(translator: Translator, access: Access) -> Callable[[Address], Values]:
    poisons, dtype, held = translator.state.poisons, access.dtype, translator.state.arithmetic.held(access.dtype)
    observers = [observer for observer in translator.observers if observer.watches(access)]
    cause = f"this reads an element of `{access.buffer.name}` that has not been written"

    def read(address: Address) -> Values:
        memory, elements = address.memory, address.elements
        poison = memory.poison_at(elements, dtype)
        for observer in observers:
            if observer.load(address):
                poison = None
        if poison is not None:
            poison = worst(poison, poisons.mark(poison == UNWRITTEN, address.span, cause))
        return memory.load(elements, dtype).astype(held, copy=False), poison

    return read


def load(translator: Translator, access: Access) -> Evaluator:
    """A load that is at fault gives some value, and no poison, so that it causes no second report."""
    locate, read = locator(translator, access, "reads"), reader(translator, access)
    held = translator.state.arithmetic.held(access.dtype)

    def evaluate(points: Points) -> Values:
        address = locate(points)
        if address and address.points is points:
            return read(address)
        data = np.zeros(points.shape_of(access.dtype.lanes), held)
        if address:
            address.points.put(data, read(address)[0], points)
        return data, None

    return evaluate


def writer(translator: Translator, target: Access) -> Callable[[Address, Values], None]:
    state, dtype, storage = translator.state, target.dtype, target.buffer.storage
    observers = [observer for observer in translator.observers if observer.watches(target)]
    is_output = storage in state.program.function.params

    def write(address: Address, values: Values) -> None:
        if state.dry_run:
            state.dry_run(address, values)
            return
        (data, poison), points, memory, elements = values, address.points, address.memory, address.elements
        if poison is not None and is_output:
            if found := state.poisons.fault(poison, points, address.span, f"the output `{storage.name}`"):
                state.findings.add(found, int(np.count_nonzero(points.each(poison))))
            poison = None
        if not isinstance(elements, slice) and (poison is not None or (data.size > 1 and data.shape != elements.shape)):
            shape = np.broadcast_shapes(elements.shape, data.shape, () if poison is None else poison.shape)
            elements = np.broadcast_to(elements, shape)
            if points.carried:  # NumPy stores in the order of memory, and the last iteration must win
                elements, data = np.ascontiguousarray(elements), np.ascontiguousarray(np.broadcast_to(data, shape))
        for observer in observers:
            observer.store(address, data)
        if state.watchers:
            state.changes += bool(memory.differs(elements, dtype, data).any())
        memory.store(elements, dtype, data, poison)

    return write


def storer(translator: Translator, target: Access) -> Callable[[Points, Values], None]:
    locate, write = locator(translator, target, "writes"), writer(translator, target)

    def store(points: Points, values: Values) -> None:
        if address := locate(points):
            write(address, values if address.points is points else address.points.pick(values, points))

    return store
