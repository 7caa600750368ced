"""The memory behind a buffer and its views, with the poison of each element.

Memory is a row of units, each as many bits as the narrowest type that it is used as. An access names elements of its
own type, counted from the start of the first copy.
"""

from collections.abc import Callable
from typing import Final, TypeAlias

import numpy as np

from irtool.interp.arithmetic import Arithmetic
from irtool.interp.composite_states import States
from irtool.interp.numerics import Array, bits_of, from_memory, grown, memory_type, nearest, to_memory
from irtool.interp.packing import joined, split
from irtool.interp.points import THREAD, Points
from irtool.interp.poison import UNWRITTEN, unless_clean
from irtool.ir.addressing import aligned
from irtool.ir.nodes import Var
from irtool.ir.types import DType, ceil_div

Elements: TypeAlias = Array | slice
POISON_BYTES: Final = 4
"""For each unit."""
PACKED_ABOVE: Final = 64
"""A smaller local buffer is kept whole."""


class Memory:
    """`copies` of `count` scalars of one type: one for each trial, block or thread.

    `owner` is the variable that says which copy a point uses. `data` may be the caller's, if nothing stores to it.
    """

    def __init__(self, dtype: DType, count: int, copies: int, owner: Var, data: Array, is_given: bool = False) -> None:
        self.unit = dtype.bits
        self.bits = count * dtype.bits
        """Of one copy."""
        self.pitch = count
        """The units from one copy to the next."""
        self.copies = copies
        self.owner = owner
        self.data = data
        self.poison = None if is_given else np.full(self.length, UNWRITTEN, np.uint32)
        self._is_clean = False
        """Whether it is known to hold no poison. Looking costs as much as loading it all, so that is done as rarely."""
        self._loaded = 0
        self.states: States | None = None
        self.is_as_given: Array | None = None
        """In a parameter, if that is tracked, the units that have not been stored to."""

    @property
    def length(self) -> int:
        """In units."""
        return len(self.data)

    def locate(self, offsets: Array, dtype: DType, points: Points) -> Elements:
        """Return the elements at some offsets in each point's copy."""
        if self.copies == 1:
            return offsets
        elements: Array = offsets + points.values[self.owner][0] * (self.pitch * self.unit // dtype.bits)
        return elements

    def units(self, elements: Elements, dtype: DType) -> Array:
        """Return the units that make up each element, along a new first axis."""
        elements, count = listed(elements), dtype.bits // self.unit
        return elements[None] if count == 1 else elements * count + np.arange(count).reshape(-1, *[1] * elements.ndim)

    def forget(self, points: Points) -> None:
        """Make some points' copies unwritten again."""
        if self.poison is not None and self.copies:
            is_all = points.is_everyone and self.copies == points.size
            self._by_copy(self.poison)[slice(None) if is_all else points.values[self.owner][0]] = UNWRITTEN
            self._is_clean, self._loaded = False, 0

    def _by_copy(self, units: Array) -> Array:
        return units.reshape(self.copies, -1)

    def load(self, elements: Elements, dtype: DType) -> Array:
        return self.data[elements].copy() if isinstance(elements, slice) else self.data.take(elements)

    def poison_at(self, elements: Elements, dtype: DType) -> Array | None:
        if self.poison is None or self._is_clean:
            return None
        self._loaded += self.copies if isinstance(elements, slice) else elements.size
        if self._loaded > len(self.poison):
            self._is_clean, self._loaded = not np.count_nonzero(self.poison), 0
        if dtype.bits > self.unit:
            return unless_clean(self.poison[self.units(elements, dtype)].max(axis=0))
        poison = unless_clean(self.poison[elements])
        return None if poison is None else poison.copy()

    def is_unstarted(self, elements: Elements, dtype: DType) -> Array:
        """Tell which elements have not been stored to, whether or not they hold a value from the caller."""
        units = self.units(elements, dtype)[0]
        if self.is_as_given is not None:
            return np.asarray(self.is_as_given[units])
        return np.zeros(units.shape, np.bool_) if self.poison is None else self.poison[units] == UNWRITTEN

    def differs(self, elements: Elements, dtype: DType, data: Array) -> Array:
        """Tell which stores of some data would change what memory holds."""
        held = self.load(elements, dtype)
        changes: Array = bits_of(held) != bits_of(data.astype(held.dtype, copy=False))
        if held.dtype.kind == "f":
            changes &= (held == held) | (data == data)
        poison = self.poison_at(elements, dtype)
        return changes if poison is None else changes | (poison != 0)

    def store(self, elements: Elements, dtype: DType, data: Array, poison: Array | None = None) -> None:
        """Of several stores to one element, the last stays."""
        self._put(elements, dtype, data)
        if self.states:
            self.states.clear(listed(elements).ravel())
        if self.is_as_given is not None:
            self.is_as_given[self.units(elements, dtype)] = False
        if poison is not None and self.poison is None:
            self.poison = np.zeros(self.length, np.uint32)
        self._is_clean &= poison is None
        if self.poison is not None and not self._is_clean:
            units = elements if dtype.bits == self.unit else self.units(elements, dtype)
            self.poison[units] = 0 if poison is None else poison

    def _put(self, elements: Elements, dtype: DType, data: Array) -> None:
        self.data[elements] = data


def listed(elements: Elements) -> Array:
    return np.arange(elements.start, elements.stop) if isinstance(elements, slice) else elements


class Bytes(Memory):
    """Memory that is used as several types.

    In wide arithmetic, a float that is stored is also kept unrounded. A load takes that for as long as the bytes are
    what it rounds to.
    """

    def __init__(
        self, dtype: DType, count: int, copies: int, owner: Var, unit: int, arithmetic: Arithmetic, is_given: bool
    ) -> None:
        pitch = aligned(dtype.scalar.bytes_of(count)) * 8 // unit
        super().__init__(dtype, count, copies, owner, np.zeros(pitch * copies, f"u{ceil_div(unit, 8)}"), is_given)
        self.unit, self.pitch = unit, pitch
        self._arithmetic = arithmetic
        self._unrounded = np.zeros(self.length) if arithmetic.is_wide else None

    def load(self, elements: Elements, dtype: DType) -> Array:
        if self.unit < 8:
            words = joined(self.data[self.units(elements, dtype)], self.unit, np.dtype(f"u{dtype.scalar.bytes}"))
            values = from_memory(words.view(memory_type(dtype)), dtype)
        else:
            values = from_memory(self.data.view(memory_type(dtype))[listed(elements)], dtype)
        if self._unrounded is None or not dtype.is_float:
            return values
        unrounded = self._unrounded[self.units(elements, dtype)[0]]
        return np.where(bits_of(nearest(unrounded, dtype)) == bits_of(values), unrounded, values)

    def _put(self, elements: Elements, dtype: DType, data: Array) -> None:
        if self._unrounded is not None and dtype.is_float:
            data = self._arithmetic.before_rounding(data, dtype)
            self._unrounded[self.units(elements, dtype)[0]] = data
        stored = to_memory(nearest(data, dtype), dtype)
        if self.unit < 8:
            units = self.units(elements, dtype)
            self.data[units] = split(np.broadcast_to(bits_of(stored), units.shape[1:]), self.unit, len(units))
        else:
            self.data.view(memory_type(dtype))[elements] = stored


class Registers(Memory):
    """A local buffer of one type. The copies of an element lie side by side.

    Until it is compacted, a schedule's local buffer has the shape of a whole tensor, in every thread. Each thread
    touches a few elements, in much the same pattern as the others. So in a large buffer an element goes by its
    distance from the first that its thread touched, and each distance that turns up gets a slot, with a place for
    every thread. `require` refuses a number of elements that is too large.
    """

    def __init__(
        self, dtype: DType, count: int, copies: int, owner: Var, held: np.dtype, require: Callable[[int], object]
    ) -> None:
        self._is_packed = count > PACKED_ABOVE
        self._slots = 0 if self._is_packed else count
        self._require = require
        require(self._slots * copies)
        super().__init__(dtype, count, copies, owner, np.zeros(self._slots * copies, held))
        if self._is_packed:
            self._firsts = np.full(copies, -1, np.int64)
            self._slot_of = np.zeros(2 * count, np.int32)  # from 1, so that untouched pages stay untouched

    def locate(self, offsets: Array, dtype: DType, points: Points) -> Elements:
        if self._is_packed:
            offsets = self._packed(offsets, points.values[self.owner][0])
        if points.is_everyone and self.owner is THREAD and offsets.shape == (1,):
            return slice(start := offsets.item() * self.copies, start + self.copies)
        elements: Array = offsets * self.copies + points.values[self.owner][0]
        return elements

    def _packed(self, offsets: Array, owners: Array) -> Array:
        firsts = self._firsts[owners]
        if (firsts < 0).any():
            each_offset, each_owner, is_first = np.broadcast_arrays(offsets, owners, firsts < 0)
            self._firsts[each_owner[is_first]] = each_offset[is_first]
            firsts = self._firsts[owners]
        distances = offsets - firsts + self.pitch
        if not (slots := self._slot_of[distances]).all():
            new = np.unique(distances[slots == 0])
            self._slot_of[new] = self._slots + 1 + np.arange(len(new))
            self._slots, self._is_clean = self._slots + len(new), False
            self._require(needed := self._slots * self.copies)
            if needed > self.length and self.poison is not None:
                self.data, self.poison = grown(self.data, 2 * needed), grown(self.poison, 2 * needed, UNWRITTEN)
            slots = self._slot_of[distances]
        return np.asarray(slots, np.int64) - 1

    def _by_copy(self, units: Array) -> Array:
        return units.reshape(-1, self.copies).T
