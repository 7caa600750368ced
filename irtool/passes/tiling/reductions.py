"""A thread's part of a `T.reduce`: it folds its own elements, and an allreduce joins it with the others."""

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
from irtool.passes.reducing.folding import fold_into, joined_across, started
from irtool.passes.tiling.tile_loops import Sweep
from irtool.reduction.composites import composite_fold
from irtool.reduction.reducers import Fold, finished, plain_reducer

_MAX_TOGETHER: Final = 8  # rows that share an exchange through shared memory, and so its barrier


def reduce_tile(tile: Intrinsic[TileReduction], sweep: Sweep) -> Body:
    along, span = sweep.operation.along, tile.span
    reduced = [leg for leg in sweep.legs if along and leg.track.var is along]
    kept = [leg for leg in sweep.legs if leg not in reduced]
    digits = sorted(spread.of_thread for leg in reduced for spread in leg.track.spreads)
    loops, together = [loop for leg in kept for loop in leg.loops], list[For]()
    if not ThreadGroup(sweep.count, tuple(digits), sweep.operation.warp_size).is_within_warps:
        while (
            loops
            and prod(build.int_value(each.stop) or _MAX_TOGETHER + 1 for each in (loops[-1], *together))
            <= _MAX_TOGETHER
        ):
            together.insert(0, loops.pop())

    is_kept, writers = build.all_of(leg.guard for leg in kept), sweep.is_first([*digits, *sweep.placement.copies])
    states, start, finish = dict[Fold, tuple[Access, ...]](), list[Stmt](), list[Stmt]()
    for row in product(*(range(build.int_value(loop.stop) or 0) for loop in together)):
        at_row: Substitution = {
            loop.var: build.const(at, loop.var.dtype) for loop, at in zip(together, row, strict=True)
        }
        fold = _fold(tile, sweep)
        state = tuple(
            build.register(f"{name}_total", var.dtype) for name, var in zip(fold.names, fold.reducer.left, strict=True)
        )
        step = fold_into(fold.stepper, state, tuple(map(padded, fold.operands)), span)
        step = build.guarded(build.all_of([is_kept, *(leg.guard for leg in reduced)]), step, span)
        start += [Alloc(cell.buffer, span) for cell in state]
        start += started(fold, state, span)
        start += repeat_loops([loop for leg in reduced for loop in leg.loops], _at(step, sweep.values, at_row))
        (target,), (value,) = fold.targets, finished(fold, fold.initial, state)
        store = within_bounds(sweep.store(Store(target, build.cast(value, target.dtype), span), writers))
        finish += _at(build.guarded(is_kept, store, span), sweep.values, at_row)
        states[fold] = state
    if digits:
        start.append(joined_across(states, tuple(map(sweep.digit, digits)), span))
    return enclose(loops, (*start, *finish))


def _at(body: Body, values: Substitution, row: Substitution) -> Body:
    return substituted(substituted(body, values), row)


def _fold(tile: Intrinsic[TileReduction], sweep: Sweep) -> Fold:
    operation, op = sweep.operation, tile.op.combiner
    (step,) = operation.body
    assert isinstance(step, Store)
    if isinstance(operator(op), Composite):
        length = build.int_value(operation.extents[operation.along]) if operation.along else 1
        return composite_fold(op, step.target, step.value, operation.along or build.ZERO, length)
    reducer = plain_reducer([(op, tile.op.accumulator(tile))])
    initial = () if not tile.reads_target else (build.cast(step.target, tile.op.accumulator(tile)),)
    return Fold((step.target,), reducer, (tile.op.taken_in(tile, step.value),), build.TRUE, initial)
