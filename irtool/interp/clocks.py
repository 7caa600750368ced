"""Vector clocks: what each thread is sure to have seen of the others, through the barriers that it has passed.

Every access gets the next tick of one clock. A block's barrier needs one tick for the whole block. The others take a
vector clock in each thread: for each thread within its `reach`, the tick before which it has seen all that one did.
"""

from collections.abc import Sized
from functools import cached_property

import numpy as np

from irtool.interp.grid import Grid
from irtool.interp.numerics import Array
from irtool.interp.phases import Phases
from irtool.interp.points import Points


class Clocks:
    """`reach` is a warp's size, or the block's if barriers may join some of its warps."""

    def __init__(self, grid: Grid, reach: int, ticks: Sized) -> None:
        self._grid = grid
        self._reach = reach
        self._ticks = ticks
        self._of_blocks = np.zeros(grid.blocks, np.int64)
        self._of_barriers: dict[Phases, Array] = {}
        """For a buffer's mbarriers, what the arrivals had seen: all of them, those up to the last phase that has
        ended, and those up to the phase before."""

    @cached_property
    def _seen(self) -> Array:
        return np.zeros((self._grid.size, self._reach), np.uint32)

    def _own(self, threads: Points) -> Array:
        """Return what some threads have seen, all of their own work included."""
        seen: Array = self._seen[threads.ids]
        seen[np.arange(threads.size), threads.ids % self._grid.block_size % self._reach] = len(self._ticks)
        return seen

    def join_blocks(self, threads: Points) -> None:
        self._of_blocks[threads.blocks] = len(self._ticks)

    def join(self, threads: Points, groups: Array) -> None:
        """Let threads see all that the others of their group have. `groups` never falls."""
        _, starts, group = np.unique(groups, return_index=True, return_inverse=True)
        self._seen[threads.ids] = np.maximum.reduceat(self._own(threads), starts)[group]

    def release(self, barriers: Phases, at: Array, threads: Points, has_ended: Array) -> None:
        if barriers not in self._of_barriers:
            self._of_barriers[barriers] = np.zeros((3, len(barriers.counts), self._reach), np.uint32)
        (gathered, published, earlier), own = self._of_barriers[barriers], self._own(threads)
        earlier[at[has_ended]] = published[at[has_ended]]
        for clocks, chosen in ((published, has_ended), (gathered, np.ones_like(has_ended))):
            order = np.flatnonzero(chosen)[np.argsort(at[chosen], kind="stable")]
            places, starts = np.unique(at[order], return_index=True)
            if len(order):
                clocks[places] = np.maximum(gathered[places], np.maximum.reduceat(own[order], starts))

    def acquire(self, barriers: Phases, at: Array, threads: Points) -> None:
        """A thread that is not sure that the phase before the last has ended could have passed before it did."""
        if barriers in self._of_barriers:
            _, published, earlier = self._of_barriers[barriers]
            known = np.maximum(self._own(threads), self._of_blocks[threads.blocks, None])
            is_sure = (known >= earlier[at]).all(axis=1)
            ids = threads.ids[is_sure]
            self._seen[ids] = np.maximum(self._seen[ids], published[at[is_sure]])

    def has_seen(self, ids: Array, others: Array, ticks: Array) -> Array:
        """Tell, for each of some threads, whether barriers put what another did at some tick before it."""
        size, reach = self._grid.block_size, self._reach
        blocks = ids // size
        same_block = others // size == blocks
        ordered: Array = same_block & (ticks < self._of_blocks[blocks])
        if "_seen" in vars(self) and not ordered.all():
            is_near = same_block & (others % size // reach == ids % size // reach)
            ordered |= is_near & (ticks < self._seen[ids, others % size % reach])
        return ordered
