"""Room for only those elements of a local buffer that threads touch.

Until it is compacted, a schedule's local buffer has the shape of a whole tensor, in every thread. Each thread touches
a few elements, in much the same pattern as the others. So an element goes by its distance from the first that its
thread touched, and each distance that turns up gets a slot, with a place for every thread.
"""

from collections.abc import Callable
from typing import Final

import numpy as np

from irtool.sim.numerics import Array

PACKED_ABOVE: Final = 64
"""A smaller buffer is kept whole."""


class Packing:
    """`require` is given the elements that the slots need, in all copies, and refuses too many."""

    def __init__(self, size: int, copies: int, require: Callable[[int], object]) -> None:
        self._require = require
        self.size = size
        self.count = 0
        """Of the slots so far."""
        self._firsts = np.full(copies, -1, np.int64)
        self._slots = np.zeros(2 * size, np.int32)  # from 1, so that untouched pages stay untouched

    def slots(self, offsets: Array, owners: Array) -> Array:
        """Return the slots of some threads' elements. The two arrays broadcast together."""
        firsts = self._firsts[owners]
        if (firsts < 0).any():
            each_offset, each_owner, is_first = np.broadcast_arrays(offsets, owners, firsts < 0)
            self._firsts[each_owner[is_first]] = each_offset[is_first]
            firsts = self._firsts[owners]
        distances = offsets - firsts + self.size
        slots: Array = self._slots[distances]
        if not slots.all():
            new = np.unique(distances[slots == 0])
            self._slots[new] = self.count + 1 + np.arange(len(new))
            self.count += len(new)
            self._require(self.count * len(self._firsts))
            slots = self._slots[distances]
        return slots.astype(np.int64) - 1


def grown(array: Array, length: int, fill: float = 0) -> Array:
    """Return an array that is longer along its last axis."""
    return np.concatenate([array, np.full((*array.shape[:-1], length - array.shape[-1]), fill, array.dtype)], axis=-1)
