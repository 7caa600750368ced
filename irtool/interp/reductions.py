"""Translates blocks, and gives reduction blocks that are not yet lowered their meaning.

An output's init runs before its first update. Threads that reduce into one output take turns. Threads that no loop of
the reduction tells apart would all do the same, so one of them does it.
"""

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.kernels import GPU_AXES, THREAD_AXES
from irtool.interp.expressions import Defined, Translator
from irtool.interp.numerics import Array
from irtool.interp.points import ITERATION, POSITIONS, Action, Points
from irtool.interp.updates import chains, element_key, reduce_axes
from irtool.ir.nodes import Block, For, Store, While
from irtool.ir.traverse import walk
from irtool.reduction.blocks import Reduction


def block(translator: Translator, stmt: Block) -> Action:
    predicate = translator.defined(stmt.where, "a block's predicate") if stmt.where else None
    declarations = [translator.statement(each) for each in (*stmt.axes, *stmt.buffers)]
    reduction, translator.span = translator.state.program.reductions.get(stmt), stmt.span
    body = _Reduction(translator, reduction).run if reduction else translator.body(stmt.body)

    def run(points: Points) -> None:
        points = points.where(predicate(points)) if predicate else points
        if points.size:
            for declare in declarations:
                declare(points)
            body(points)

    return run


class _Reduction:
    def __init__(self, translator: Translator, reduction: Reduction) -> None:
        self.state, self.observers = translator.state, translator.observers
        self.reduction, self.block = reduction, reduction.block
        self.crosses_threads = reduction.crosses_threads
        self.stored = frozenset(written(self.block.body))
        self.axes = [
            (translator.index(axis.stop), translator.defined(axis.var, "a block's axis"))
            for axis in reduction.spatial_axes
        ]
        first = self.block.init[0] if self.block.init else None
        self.target_key: Defined = element_key(translator, first.target) if isinstance(first, Store) else self.outputs
        self.init = translator.body(self.block.init)
        self.is_made_of_updates = (
            self.crosses_threads
            and not any(isinstance(stmt, (For, While)) for stmt in walk(self.block.body))
            and self.state.program.vectorizer.updates(self.block.body, self.stored) is not None
        )
        outer, translator.crossing = translator.crossing, reduction if self.is_made_of_updates else None
        self.body = translator.body(self.block.body)
        translator.crossing = outer
        spaces = {storage.space for storage in self.stored}
        named = {loop.thread for loop in reduction.loops if loop.var in reduction.reduced | reduction.spatial}
        sharing = () if "local" in spaces else THREAD_AXES if "shared" in spaces else GPU_AXES
        self.idle_axes = [axis for axis in sharing if axis not in named]

    def outputs(self, points: Points) -> Array:
        """Number the output of each point, telling apart the copies of memory."""
        numbers = np.zeros(1, np.int64)
        for target in self.reduction.targets[:1]:
            if (memory := self.state.memories[target.buffer.storage]).copies > 1:
                numbers = points.values[memory.owner][0]
            numbers = numbers + points.grid.start * (target.buffer.space != "global")
        for stop_of, value_of in self.axes:
            numbers = numbers * int(stop_of(points).max()) + value_of(points).astype(np.int64)
        return numbers

    def run(self, points: Points) -> None:
        for observer in self.observers:
            observer.reduce(self.reduction, self.outputs, points)
        is_ordered = self.crosses_threads or not self.stored.isdisjoint(points.carried)
        points = self._without_repeats(points) if self.crosses_threads else points
        if self.block.init and not self._start(points, is_ordered):
            for each in points.serially():
                self._start(each, self.crosses_threads)
                self._update(each)
        else:
            self._update(points)

    def _update(self, points: Points) -> None:
        if not self.crosses_threads:
            self.body(points)
        elif self.is_made_of_updates:
            self.body(points.carrying(points.carried | self.stored))
        else:
            order = reduce_axes(self.reduction, points)
            chains(self.state, points, self.outputs(points), order, self.body, may_skip=False)

    def _without_repeats(self, points: Points) -> Points:
        grid, ids = points.grid, points.ids
        if not (idle := [axis for axis in self.idle_axes if grid.extents[axis] > 1]):
            return points
        alike = ids - sum(points.values[POSITIONS[axis]][0] * grid.stride(axis) for axis in idle)
        if ids.size > ids.shape[-1]:  # each iteration has threads of its own
            alike, ids = np.broadcast_arrays(alike * points.iterations + points.values[ITERATION][0], ids)
        _, firsts, inverse = np.unique(alike, return_index=True, return_inverse=True)
        return points.where(ids == ids.ravel()[firsts][inverse].reshape(ids.shape))

    def _start(self, points: Points, is_ordered: bool) -> bool:
        """Run the init of the outputs that have not had it, unless two of these points would start one element."""
        keys = self.outputs(points)
        is_own_run = self.reduction.outermost is self.block or self.block not in self.state.started
        runs, started = (points.iterations, keys[:0].ravel()) if is_own_run else self.state.started[self.block]
        if runs > 1:  # loops outside the reduction are axes, and each of their iterations starts it afresh
            keys = keys * runs + points.values[ITERATION][0] // (points.iterations // runs)
        is_new = ~np.isin(keys, started) if len(started) else np.ones(keys.shape, np.bool_)
        if not is_new.any():
            return True
        new, firsts = np.unique(keys[is_new], return_index=True)
        if is_ordered:
            starting = points.take(np.sort(np.flatnonzero(is_new)[firsts]), keys.shape)
            starting.carried = frozenset()
            if points.carried and len(np.unique(self.target_key(starting))) < starting.size:
                return False
        else:
            starting = points.where(is_new)
        if not is_own_run:
            self.state.started[self.block] = runs, np.concatenate([started, new])
        self.init(starting)
        return True
