"""Lowers `T.reduce` to a fold of each thread's own elements, and an allreduce."""

from itertools import product
from math import prod
from typing import Final

from irtool.analysis.thread_groups import ThreadGroup
from irtool.ir import build
from irtool.ir.bounds import padded, within_bounds
from irtool.ir.loops import enclose, repeat_loops
from irtool.ir.nodes import Access, Alloc, Body, For, Intrinsic, Stmt, Store
from irtool.ir.operation import operator
from irtool.ir.traverse import Substitution, substituted
from irtool.ops.composite import Composite
from irtool.ops.tile import TileReduction
from irtool.passes.reducing.folding import allreduce_of, fold_into, started
from irtool.passes.tiling.tile_loops import TileLoops
from irtool.reduction.composites import composite_fold
from irtool.reduction.reducers import Fold, finished, plain_reducer

_MAX_TOGETHER: Final = 8  # rows that share an exchange through shared memory, and so its barrier


def reduce_tile(tile: Intrinsic[TileReduction], nest: TileLoops) -> Body:
    along, span = nest.operation.along, tile.span
    reduced = [axis for axis in nest.axes if along and axis.mapping.var is along]
    kept = [axis for axis in nest.axes if axis not in reduced]
    digits = sorted(split.of_thread for axis in reduced for split in axis.mapping.splits)
    loops, together = [loop for axis in kept for loop in axis.loops], list[For]()
    if not ThreadGroup(nest.count, tuple(digits), nest.operation.warp_size).is_within_warps:
        while (
            loops
            and prod(build.int_value(each.stop) or _MAX_TOGETHER + 1 for each in (loops[-1], *together))
            <= _MAX_TOGETHER
        ):
            together.insert(0, loops.pop())

    is_kept, writers = (build.all_of(axis.guard for axis in kept), nest.is_first([*digits, *nest.loop_layout.copies]))
    states, start, finish = dict[Fold, tuple[Access, ...]](), list[Stmt](), list[Stmt]()
    for row in product(*(range(build.int_value(loop.stop) or 0) for loop in together)):
        at_row: Substitution = {
            loop.var: build.const(at, loop.var.dtype) for loop, at in zip(together, row, strict=True)
        }
        fold = _fold(tile, nest)
        state = tuple(
            build.register(f"{name}_total", var.dtype) for name, var in zip(fold.names, fold.reducer.left, strict=True)
        )
        iteration = fold_into(fold.updater, state, tuple(map(padded, fold.operands)), span)
        iteration = build.guarded(build.all_of([is_kept, *(axis.guard for axis in reduced)]), iteration, span)
        start += [Alloc(cell.buffer, span) for cell in state]
        start += started(fold, state, span)
        start += repeat_loops([loop for axis in reduced for loop in axis.loops], _at(iteration, nest.values, at_row))
        (target,), (value,) = fold.targets, finished(fold, fold.initial, state)
        store = within_bounds(nest.store(Store(target, build.cast(value, target.dtype), span), writers))
        finish += _at(build.guarded(is_kept, store, span), nest.values, at_row)
        states[fold] = state
    if digits:
        start.append(allreduce_of(states, tuple(map(nest.digit, digits)), span))
    return enclose(loops, (*start, *finish))


def _at(body: Body, values: Substitution, row: Substitution) -> Body:
    return substituted(substituted(body, values), row)


def _fold(tile: Intrinsic[TileReduction], nest: TileLoops) -> Fold:
    operation, op = nest.operation, tile.op.combiner
    (iteration,) = operation.body
    assert isinstance(iteration, Store)
    if isinstance(operator(op), Composite):
        length = build.int_value(operation.extents[operation.along]) if operation.along else 1
        return composite_fold(op, iteration.target, iteration.value, operation.along or build.ZERO, length)
    reducer = plain_reducer([(op, tile.op.accumulator(tile))])
    initial = () if not tile.reads_target else (build.cast(iteration.target, tile.op.accumulator(tile)),)
    return Fold((iteration.target,), reducer, (tile.op.taken_in(tile, iteration.value),), build.TRUE, initial)
