"""The threads of some blocks of one launch, and the values that they hold.

The simulator steps all of them at once. A value is an array with one column for each active thread, or one for
all of them, and for a vector a row for each lane.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from math import prod
from typing import Any, Final, NamedTuple

import numpy as np

from irtool.analysis.kernels import BLOCK_AXES, THREAD_AXES
from irtool.diagnostics import Code, Diagnostic, Span
from irtool.sim.numerics import Array

TRIAL: Final = "trial"


class Values(NamedTuple):
    """Where `poison` is not 0, the value is undefined, and the number names the cause in `Poisons`."""

    data: Array
    poison: Array | None = None


def worst(*poisons: Array | None) -> Array | None:
    found = None
    for poison in poisons:
        found = poison if found is None else found if poison is None else np.maximum(found, poison)
    return found


class Grid:
    """Blocks `first` to `first + blocks` of a launch. Their threads are numbered from 0, block by block.

    Several sets of inputs run as one launch, with the trial as its outermost axis.
    """

    def __init__(self, extents: Mapping[str, int], first: int, blocks: int, warp_size: int) -> None:
        self.extents = {axis: extents.get(axis, 1) for axis in (*THREAD_AXES, *BLOCK_AXES, TRIAL)}
        self.block_size = prod(self.extents[axis] for axis in THREAD_AXES)
        self.blocks = blocks
        self.size = blocks * self.block_size
        self.start = first * self.block_size
        """The number, in the whole launch, of the first thread here."""
        self.warp_size = warp_size
        self._positions: dict[str, Array] = {}
        self.ids = np.arange(self.size)
        self._everyone: Callable[[], Threads | None] = lambda: None

    @property
    def everyone(self) -> Threads:
        """The grid holds them weakly, since a cycle would keep each batch's arrays until Python looks for garbage."""
        threads = self._everyone() or Threads(self, self.ids)
        self._everyone = weakref.ref(threads)
        return threads

    def stride(self, axis: str) -> int:
        axes = list(self.extents)
        return prod(self.extents[inner] for inner in axes[: axes.index(axis)])

    def coordinate(self, axis: str, numbers: Array) -> Array:
        """Return the position along an axis of threads numbered in the whole launch."""
        position: Array = numbers // self.stride(axis) % self.extents[axis]
        return position

    def positions(self, axis: str) -> Array:
        """Return the position of each thread here."""
        if axis not in self._positions:
            self._positions[axis] = self.coordinate(axis, self.ids + self.start)
        return self._positions[axis]

    def place(self, axes: tuple[str, ...], number: int) -> list[int]:
        rank = max((at + 1 for at, axis in enumerate(axes) if self.extents[axis] > 1), default=1)
        return [number // self.stride(axis) % self.extents[axis] for axis in axes[:rank]]

    def describe(self, number: int) -> str:
        """Return "thread 3 of block (0, 1)" for a thread numbered in the whole launch."""
        return describe_thread(self.place(THREAD_AXES, number), self.place(BLOCK_AXES, number))

    def blame(self, finding: Diagnostic, number: int) -> Diagnostic:
        """Record in a finding the trial of a thread."""
        finding.trial = number // self.stride(TRIAL)
        return finding


def _spelled(place: list[int]) -> str:
    return str(place[0] if len(place) == 1 else tuple(place))


def describe_thread(thread: list[int], block: list[int]) -> str:
    return f"thread {_spelled(thread)} of block {_spelled(block)}"


class Threads:
    """The threads that run a statement."""

    def __init__(self, grid: Grid, ids: Array) -> None:
        self.grid = grid
        self.ids = ids
        self.count = len(ids)
        self.is_everyone = ids is grid.ids

    @cached_property
    def blocks(self) -> Array:
        return self.ids // self.grid.block_size

    @cached_property
    def lanes(self) -> Array:
        lanes: Array = self.ids % self.grid.block_size % self.grid.warp_size
        return lanes

    @cached_property
    def warps(self) -> Array:
        """The first thread of each one's warp."""
        firsts: Array = self.ids - self.lanes
        return firsts

    def where(self, test: Array) -> Threads:
        if test[0] if test.size == 1 else test.all():
            return self
        return Threads(self.grid, self.ids[test] if test.size > 1 else self.ids[:0])

    def joined(self, other: Threads) -> Threads:
        if self.count + other.count == self.grid.size:
            return self.grid.everyone
        return Threads(self.grid, np.sort(np.concatenate([self.ids, other.ids]), kind="stable"))

    def pick(self, full: Array) -> Array:
        """Return these threads' columns of an array that has all the grid's."""
        return full if full.shape[-1] == 1 or self.is_everyone else full[..., self.ids]

    def spread(self, own: Array) -> Array:
        """Return an array with all the grid's columns, of which only these threads' mean anything."""
        if own.shape[-1] == 1 or self.is_everyone:
            return own
        full = np.zeros((*own.shape[:-1], self.grid.size), own.dtype)
        full[..., self.ids] = own
        return full

    def each(self, own: Array) -> Array:
        """Return an array with a column for each thread, even if they are all alike."""
        return own if own.shape[-1] == self.count else np.broadcast_to(own, (*own.shape[:-1], self.count))

    def first(self, flags: Array) -> tuple[int, ...]:
        """Return the position of the first flag that is set."""
        flags = self.each(flags)
        return tuple(map(int, np.unravel_index(np.argmax(flags.T != 0), flags.T.shape)))[::-1]

    def fault(
        self, code: Code, message: str, span: Span | None, flags: Array, label: str = "in {}", **more: Any
    ) -> Diagnostic:
        """Return a diagnostic whose label names the first thread that is flagged."""
        number = int(self.ids[self.first(flags)[-1]]) + self.grid.start
        return self.grid.blame(
            Diagnostic(code, message, span, label.format(self.grid.describe(number)), **more), number
        )

    def describe(self) -> str:
        """Return "threads 0 to 31 of block 2", for threads of one block."""
        grid = self.grid
        first, last = (int(self.ids[at]) + grid.start for at in (0, -1))
        if self.count == 1:
            return grid.describe(first)
        ends = " to ".join(_spelled(grid.place(THREAD_AXES, number)) for number in (first, last))
        some = f"{self.count} of the " * (last - first >= self.count)
        return f"{some}threads {ends} of block {_spelled(grid.place(BLOCK_AXES, first))}"
