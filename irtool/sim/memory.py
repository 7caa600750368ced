"""The memory behind a buffer and its views, with the poison of each element."""

from collections.abc import Callable
from typing import Final, TypeAlias

import numpy as np

from irtool.ir.addressing import aligned
from irtool.ir.types import DType
from irtool.sim.composites import States
from irtool.sim.numerics import Array, from_memory, memory_type, to_memory
from irtool.sim.packing import PACKED_ABOVE, Packing, grown
from irtool.sim.phases import Phases
from irtool.sim.poison import UNWRITTEN
from irtool.sim.races import Shadow
from irtool.sim.threads import Threads

Elements: TypeAlias = Array | slice
POISON_BYTES: Final = 4
"""For each unit."""


class Memory:
    """`copies` of `size` bytes: one for each trial, block or thread. No access is finer than `unit`."""

    def __init__(self, size: int, copies: int, unit: int, is_given: bool = False) -> None:
        self.size = size
        self.pitch = aligned(size)
        self.copies = copies
        self.unit = unit
        self.may_hold_poison = not is_given
        self.owners: Array | None = None
        """Which copy each thread uses, if there are several."""
        self._starts: dict[int, Array] = {}
        self.shadow: Shadow | None = None
        self.phases: Phases | None = None
        self.states: States | None = None
        self.is_as_given: Array | None = None
        """In a parameter that a composite reduces into, the units that have not been stored to."""
        self._reserve(self.pitch * copies)

    def _reserve(self, size: int) -> None:
        self.bytes = np.zeros(size, np.uint8)
        self.poison = np.zeros(size // self.unit, np.uint32)
        if self.may_hold_poison:
            self.poison.fill(UNWRITTEN)

    def share_out(self, owners: Array | None) -> None:
        self.owners, self._starts = owners, {}

    def locate(self, offsets: Array, dtype: DType, threads: Threads) -> Elements:
        """Return the elements at some offsets in each thread's copy."""
        if self.owners is None:
            return threads.each(offsets)
        if dtype.bits not in self._starts:
            self._starts[dtype.bits] = self.owners * (self.pitch * 8 // dtype.bits)
        elements: Array = offsets + threads.pick(self._starts[dtype.bits])
        return elements

    def forget(self, threads: Threads) -> None:
        """Make some threads' copies unwritten again."""
        self.poison.reshape(self.copies, -1)[... if self.owners is None else threads.pick(self.owners)] = UNWRITTEN

    def units(self, elements: Array, dtype: DType) -> Array:
        """Return the units that make up each element, along a new first axis."""
        count = dtype.bits // 8 // self.unit
        return elements[None] if count == 1 else elements * count + np.arange(count).reshape(-1, *[1] * elements.ndim)

    def bits(self, elements: Elements, dtype: DType) -> Array:
        return _taken(self.bytes.view(f"u{dtype.bits // 8}"), elements)

    def load(self, elements: Elements, dtype: DType) -> Array:
        return from_memory(_taken(self.bytes.view(memory_type(dtype)), elements), dtype)

    def _poisons(self, dtype: DType) -> Array:
        """Return the poison with a row for each element, unless an element is one unit."""
        count = dtype.bits // 8 // self.unit
        return self.poison if count == 1 else self.poison.reshape(-1, count)

    def poison_at(self, elements: Elements, dtype: DType) -> Array | None:
        if not self.may_hold_poison or not (poison := (units := self._poisons(dtype))[elements]).any():
            return None
        found: Array = poison.copy() if units.ndim == 1 else poison.max(axis=-1)
        return found

    def is_unstarted(self, elements: Array, dtype: DType) -> Array:
        """Tell which elements have not been stored to. A composite reduction cannot go on from a given value."""
        units = self.units(elements, dtype)[0]
        return np.asarray(self.poison[units] == UNWRITTEN if self.is_as_given is None else self.is_as_given[units])

    def store(self, elements: Elements, dtype: DType, data: Array, poison: Array | None = None) -> None:
        self.bytes.view(memory_type(dtype))[elements] = to_memory(data, dtype)
        if self.states:
            self.states.clear(np.r_[elements].ravel())
        if self.is_as_given is not None:
            self.is_as_given[self.units(np.r_[elements], dtype)] = False
        self.may_hold_poison |= poison is not None
        if self.may_hold_poison:
            units = self._poisons(dtype)
            units[elements] = 0 if poison is None else poison if units.ndim == 1 else poison[..., None]


def _taken(array: Array, elements: Elements) -> Array:
    return array[elements].copy() if isinstance(elements, slice) else array[elements]


class Registers(Memory):
    """A local buffer that is used as one type only. The threads' copies of an element lie side by side.

    `require` refuses a number of elements that is too large.
    """

    def __init__(
        self, count: int, dtype: DType, owners: Array, is_each_own: bool, require: Callable[[int], object]
    ) -> None:
        unit = dtype.scalar.bytes
        super().__init__(0, len(owners), unit)
        self.size, self.owners, self._is_each_own = count * unit, owners, is_each_own
        self._packing = Packing(count, self.copies, require) if count > PACKED_ABOVE else None
        require(0 if self._packing else count * self.copies)
        self._reserve(0 if self._packing else self.size * self.copies)

    def locate(self, offsets: Array, dtype: DType, threads: Threads) -> Elements:
        assert self.owners is not None
        if self._packing:
            offsets = self._packing.slots(offsets, threads.pick(self.owners))
            if (needed := self._packing.count * self.copies) > len(self.poison):
                self.bytes, self.poison = (
                    grown(self.bytes, 2 * needed * self.unit),
                    grown(self.poison, 2 * needed, UNWRITTEN),
                )
        if offsets.shape == (1,) and self._is_each_own and threads.count == self.copies:
            return slice(start := int(offsets[0]) * self.copies, start + self.copies)
        elements: Array = offsets * self.copies + threads.pick(self.owners)
        return elements

    def forget(self, threads: Threads) -> None:
        assert self.owners is not None
        self.poison.reshape(-1, self.copies)[
            :, slice(None) if threads.count == self.copies else threads.pick(self.owners)
        ] = UNWRITTEN
