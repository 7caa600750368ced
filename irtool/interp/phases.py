"""The state of mbarriers: how many threads and bytes have arrived at each, and so which phase it is in."""

import numpy as np

from irtool.interp.numerics import Array, ranks
from irtool.ir.nodes import Alloc
from irtool.ops.barrier import arrival_counts, is_barrier_buffer


class Phases:
    """The barriers of `copies` blocks, `pitch` apart. Those of a barrier buffer need no statement to set them up."""

    def __init__(self, alloc: Alloc, copies: int, pitch: int) -> None:
        self.counts = np.zeros(copies * pitch, np.int64)
        """The arrivals that end a phase, or 0 where there is no barrier."""
        self.arrived = np.zeros(copies * pitch, np.int64)
        self.ended = np.zeros(copies * pitch, np.int64)
        """How many phases have."""
        self.awaited_bytes = np.zeros(copies * pitch, np.int64)
        """Below 0 if bytes have landed before they were expected."""
        self.pitch = pitch
        self.is_awaited = np.zeros(copies * pitch, np.bool_)
        """Whether a wait has ever passed."""
        if is_barrier_buffer(alloc):
            counts = arrival_counts(alloc)
            self.counts.reshape(copies, pitch)[:, : len(counts)] = counts

    def start(self, at: Array, counts: Array) -> None:
        self.counts[at], self.arrived[at] = counts, 0

    def arrive(self, at: Array) -> Array:
        """Return which of the arrivals belong to a phase that has now ended."""
        order, number = np.argsort(at, kind="stable"), self.arrived[at]
        number[order] += ranks(at[order])
        np.add.at(self.arrived, at, 1)
        self._settle(at)
        has_ended: Array = number // np.maximum(self.counts[at], 1) < self.ended[at]
        return has_ended

    def expect(self, at: Array, sizes: Array) -> Array:
        """Add to the bytes that some phases await. Return which of those have now ended."""
        before = self.ended[at]
        np.add.at(self.awaited_bytes, at, sizes)
        self._settle(at)
        has_ended: Array = self.ended[at] > before
        return has_ended

    def _settle(self, at: Array) -> None:
        at = at[self.awaited_bytes[at] == 0]
        self.ended[at] = self.arrived[at] // np.maximum(self.counts[at], 1)

    def has_passed(self, at: Array, parity: Array) -> Array:
        """A wait ends when the current phase has the other parity."""
        passed: Array = self.ended[at] % 2 != (parity & 1)
        return passed
