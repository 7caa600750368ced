"""The threads of some blocks of one launch, and the values that they hold.

The simulator steps all of them at once. A value is an array with one column for each active thread, or one for
all of them, and for a vector a row for each lane.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from irtool.analysis.kernels import BLOCK_AXES, THREAD_AXES
from irtool.sim.numerics import Array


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
    """Blocks `first` to `first + blocks` of a launch. Their threads are numbered from 0, block by block."""

    def __init__(self, extents: Mapping[str, int], first: int, blocks: int, warp_size: int) -> None:
        self.extents = {axis: extents.get(axis, 1) for axis in (*THREAD_AXES, *BLOCK_AXES)}
        self.block_size = prod(self.extents[axis] for axis in THREAD_AXES)
        self.blocks = blocks
        self.size = blocks * self.block_size
        self.start = first * self.block_size
        """The number, in the whole launch, of the first thread here."""
        self.warp_size = warp_size
        self.everyone = Threads(self, np.arange(self.size))

    def stride(self, axis: str) -> int:
        axes = list(self.extents)
        return prod(self.extents[inner] for inner in axes[: axes.index(axis)])

    def coordinate(self, axis: str, numbers: Array) -> Array:
        """Return the position along an axis of threads numbered in the whole launch."""
        position: Array = numbers // self.stride(axis) % self.extents[axis]
        return position

    def describe(self, number: int) -> str:
        """Return "thread 3 of block (0, 1)" for a thread numbered in the whole launch."""

        def place(axes: tuple[str, ...]) -> list[int]:
            rank = max((at + 1 for at, axis in enumerate(axes) if self.extents[axis] > 1), default=1)
            return [int(self.coordinate(axis, np.array(number))) for axis in axes[:rank]]

        return describe_thread(place(THREAD_AXES), place(BLOCK_AXES))


def describe_thread(thread: list[int], block: list[int]) -> str:
    own, outer = (place[0] if len(place) == 1 else tuple(place) for place in (thread, block))
    return f"thread {own} of block {outer}"


class Threads:
    """The threads that run a statement."""

    def __init__(self, grid: Grid, ids: Array) -> None:
        self.grid = grid
        self.ids = ids
        self.count = len(ids)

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
        if test.all():
            return self
        return Threads(self.grid, self.ids[test] if test.size > 1 else self.ids[:0])

    def pick(self, full: Array) -> Array:
        """Return these threads' columns of an array that has all the grid's."""
        return full if full.shape[-1] == 1 or self is self.grid.everyone else full[..., self.ids]

    def spread(self, own: Array) -> Array:
        """Return an array with all the grid's columns, of which only these threads' mean anything."""
        if own.shape[-1] == 1 or self is self.grid.everyone:
            return own
        full = np.zeros((*own.shape[:-1], self.grid.size), own.dtype)
        full[..., self.ids] = own
        return full

    def each(self, own: Array) -> Array:
        """Return an array with a column for each thread, even if they are all alike."""
        return own if own.shape[-1] == self.count else np.broadcast_to(own, (*own.shape[:-1], self.count))

    def first(self, flags: Array) -> tuple[tuple[int, ...], str]:
        """Return the position of the first flag that is set, and its thread's description."""
        flags = self.each(flags)
        at = tuple(map(int, np.unravel_index(np.argmax(flags.T != 0), flags.T.shape)))[::-1]
        return at, self.grid.describe(int(self.ids[at[-1]]) + self.grid.start)
