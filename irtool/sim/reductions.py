"""The meaning of reduction blocks that are not yet lowered.

Threads that reduce into one element take turns, and an element's init runs before its first update. Threads that
no reduced loop tells apart have no turns, and blocks have no order: if those meet at an element, they race.
"""

from collections.abc import Iterator

import numpy as np

from irtool.analysis.kernels import BLOCK_AXES, THREAD_AXES
from irtool.analysis.thread_groups import ThreadGroup, group_around
from irtool.ir.nodes import Allreduce, Block, Body, Buffer, For, Function, Stmt
from irtool.ir.traverse import paths
from irtool.reduction.blocks import Reduction, find_reductions
from irtool.sim.evaluator import Evaluator
from irtool.sim.numerics import Array
from irtool.sim.threads import Grid, Threads


def rank_within(groups: Array, members: Array) -> Array:
    """Number the distinct members of each group from 0. Both arrays are sorted, by group first."""
    new_group = np.concatenate([[True], groups[1:] != groups[:-1]])
    distinct = np.cumsum(new_group | np.concatenate([[True], members[1:] != members[:-1]]))
    rank: Array = distinct - distinct[new_group][np.cumsum(new_group) - 1]
    return rank


class Reductions:
    def __init__(self, function: Function) -> None:
        self._of = {reduction.block: reduction for reduction in find_reductions(function)}
        self._restarting: dict[Stmt, list[Block]] = {}
        self._body = function.body
        self._around: dict[Stmt, Body] = {}
        self._started: dict[Block, Array] = {}
        self.judges_races = False
        self._owners: dict[Block, tuple[Array, Array]] = {}
        """The elements that this launch has updated, sorted, and the GPU block that did so."""
        self.shared_along: dict[Buffer, set[str]] = {}
        """The local buffers that threads reduce into, and the axes whose threads therefore see one copy."""
        for block, reduction in self._of.items():
            self._restarting.setdefault(reduction.outermost, []).append(block)
            for target in reduction.targets if reduction.crosses_threads else ():
                self.shared_along.setdefault(target.buffer.storage, set()).update(
                    loop.thread for loop in reduction.thread_loops
                )

    def group_of(self, stmt: Allreduce, grid: Grid) -> tuple[ThreadGroup, int]:
        """Return the groups of an allreduce, and the thread from which their numbers count."""
        if stmt not in self._around:
            self._around = {each: above for each, above in paths(self._body) if isinstance(each, Allreduce)}
        shape = {axis: grid.extents[axis] for axis in THREAD_AXES}
        return group_around(stmt, self._around[stmt], shape, grid.warp_size)

    def begin_launch(self) -> None:
        self._owners = {}

    def restart(self, stmt: Stmt) -> None:
        """Forget which elements have had their init, in the reductions that a statement runs afresh."""
        for block in self._restarting.get(stmt, ()):
            self._started.pop(block, None)

    def turns(self, block: Block, threads: Threads, evaluator: Evaluator) -> Iterator[tuple[Threads, Threads]]:
        """Yield the threads that may run a block together, each time with those that must first run its init."""
        reduction = self._of.get(block)
        if reduction and self.judges_races:
            self._require_apart(reduction, threads, evaluator)
        if reduction is None or not (block.init or reduction.crosses_threads):
            yield threads, threads
            return
        self.restart(block)
        elements, turn = _elements(reduction, threads, evaluator), np.zeros(threads.count, np.int64)
        if reduction.crosses_threads:
            members = _numbered(reduction.thread_loops, threads, evaluator)
            order = np.lexsort((members, elements))
            turn = np.empty_like(turn)
            turn[order] = rank_within(elements[order], members[order])
        started = self._started.get(block, elements[:0])
        is_new = ~np.isin(elements, started)
        if is_new.any():
            self._started[block] = np.union1d(started, elements)
        is_starting = is_new & (turn == 0)
        if not reduction.crosses_threads:
            yield threads, threads.where(is_starting)
            return
        by_turn = np.split(threads.ids[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])
        for number, ids in enumerate(by_turn):
            yield Threads(threads.grid, ids), threads.where(is_starting if number == 0 else np.zeros(1, np.bool_))

    def _require_apart(self, reduction: Reduction, threads: Threads, evaluator: Evaluator) -> None:
        if not reduction.targets or not reduction.reduced or (target := reduction.targets[0]).buffer.space == "local":
            return
        loops = [loop for loop in reduction.loops if loop not in reduction.thread_loops]
        rows = [loop for loop in loops if loop.thread in THREAD_AXES and loop.var in reduction.spatial]
        blocks = [loop for loop in loops if loop.thread in BLOCK_AXES and target.buffer.space == "global"]
        elements = _elements(reduction, threads, evaluator)
        member, row, owner = (_numbered(each, threads, evaluator) for each in (reduction.thread_loops, rows, blocks))

        known, owners = self._owners.get(reduction.block, (elements[:0], owner[:0]))
        if not np.isin(elements, known).all():
            known, firsts = np.unique(np.concatenate([known, elements]), return_index=True)
            owners = np.concatenate([owners, owner])[firsts]
            self._owners[reduction.block] = known, owners
        is_foreign = owners[np.searchsorted(known, elements)] != owner
        order, is_doubled = np.lexsort((row, member, elements)), np.zeros(threads.count, np.bool_)
        is_doubled[order[1:]] = (np.diff(elements[order]) | np.diff(member[order]) == 0) & (np.diff(row[order]) != 0)
        for who, racing in (("blocks", is_foreign), ("threads", is_doubled)):
            if racing.any():
                message = f"two {who} update one element of `{target.buffer.name}`, and no reduce axis joins them"
                advice = "give each element to one of them, or bind their loop to a reduce axis"
                raise threads.fault("race", message, target.span, racing, "{} is one", help=advice)


def _numbered(loops: list[For], threads: Threads, evaluator: Evaluator) -> Array:
    """Number the threads by their place in some bound loops."""
    numbers = np.zeros(threads.count, np.int64)
    for loop in loops:
        extent = int(evaluator.evaluate(loop.stop, threads).data.max())
        numbers = numbers * extent + evaluator.evaluate(loop.var, threads).data
    return numbers


def _elements(reduction: Reduction, threads: Threads, evaluator: Evaluator) -> Array:
    """Number the output element of each thread, telling apart the copies of on-chip memory."""
    elements = np.zeros(threads.count, np.int64)
    for target in reduction.targets[:1]:
        if (owners := evaluator.world.memories[target.buffer.storage].owners) is not None:
            elements = elements + threads.pick(owners) + threads.grid.start * (target.buffer.space != "global")
    for axis in reduction.spatial_axes:
        extent = int(evaluator.evaluate(axis.stop, threads).data.max())
        elements = elements * extent + evaluator.defined(axis.var, threads, "a block's axis")
    return elements
