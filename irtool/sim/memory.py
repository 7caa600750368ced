"""The memory behind a buffer and its views, with the poison of each element."""

import numpy as np

from irtool.ir.layout import aligned
from irtool.ir.types import DType
from irtool.sim.numerics import Array, from_memory, memory_type, to_memory
from irtool.sim.poison import UNWRITTEN
from irtool.sim.races import Shadow


class Memory:
    """`copies` of `size` bytes: one for each trial, block or thread. No access is finer than `unit`."""

    def __init__(self, size: int, copies: int, unit: int, is_given: bool = False) -> None:
        self.size = size
        self.pitch = aligned(size)
        self.unit = unit
        self.bytes = np.zeros(self.pitch * copies, np.uint8)
        self.poison = np.zeros((copies, self.pitch // unit), np.uint32)
        self.may_hold_poison = not is_given
        if not is_given:
            self.poison.fill(UNWRITTEN)
        self.owners: Array | None = None
        """Which copy each thread uses, if there are several."""
        self._starts: dict[int, Array] = {}
        self.shadow: Shadow | None = None

    def share_out(self, owners: Array | None) -> None:
        self.owners, self._starts = owners, {}

    def starts(self, dtype: DType) -> Array:
        """Return the element at which each thread's copy starts."""
        assert self.owners is not None
        if dtype.bits not in self._starts:
            self._starts[dtype.bits] = self.owners * (self.pitch * 8 // dtype.bits)
        return self._starts[dtype.bits]

    def units(self, elements: Array, dtype: DType) -> Array:
        """Return the units that make up each element, along a new first axis."""
        count = dtype.bits // 8 // self.unit
        return elements[None] if count == 1 else elements * count + np.arange(count).reshape(-1, *[1] * elements.ndim)

    def bits(self, dtype: DType) -> Array:
        return self.bytes.view(f"u{dtype.bits // 8}")

    def load(self, elements: Array, dtype: DType) -> Array:
        return from_memory(self.bytes.view(memory_type(dtype))[elements], dtype)

    def poison_at(self, elements: Array, dtype: DType) -> Array | None:
        if not self.may_hold_poison:
            return None
        poison: Array = self.poison.reshape(-1)[self.units(elements, dtype)]
        return (poison[0] if len(poison) == 1 else poison.max(axis=0)) if poison.any() else None

    def store(self, elements: Array, dtype: DType, data: Array, poison: Array | None = None) -> None:
        self.bytes.view(memory_type(dtype))[elements] = to_memory(data, dtype)
        self.may_hold_poison |= poison is not None
        if self.may_hold_poison:
            self.poison.reshape(-1)[self.units(elements, dtype)] = 0 if poison is None else poison
