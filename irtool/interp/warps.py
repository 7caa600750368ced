"""Translates shuffles and the other operators of a warp's lanes, and holds them to CUDA's rules for masks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from irtool.diagnostics import Span
from irtool.interp.numerics import Array, run_starts
from irtool.interp.points import Evaluator, Points, Values
from irtool.interp.poison import worst
from irtool.ir.nodes import Call
from irtool.ops.arithmetic import combiner
from irtool.ops.warp import ActiveMask, Election, Shuffle, WarpOp, WarpReduction

if TYPE_CHECKING:
    from irtool.interp.expressions import Translator


def translate(translator: Translator, call: Call, record: WarpOp) -> Evaluator:
    state, span, is_last, observers = translator.state, translator.span, translator.is_last, translator.observers
    if isinstance(record, ActiveMask):
        held = np.uint32 if state.target.warp_size == 32 else np.uint64
        return lambda points: (_active_mask(points).astype(held), None)
    what = "a mask" if isinstance(record, Election) else "a shuffle's mask or lane"
    mask_of, *controls = (translator.defined(arg, what) for arg in (call.args[0], *call.args[2:4]))

    def members(points: Points) -> Array:
        for observer in observers:
            observer.shuffle(points)
        return _checked_mask(mask_of(points), points, is_last and not state.is_interleaved, span)

    if isinstance(record, Election):  # CUDA does not promise the first lane, so take the last
        return lambda points: (members(points) >> points.lanes.astype(np.uint64) == 1, None)
    value_of = translator.value(call.args[1])

    def reduce(points: Points, ufunc: np.ufunc) -> Values:
        (data, poison), keys = value_of(points), (members(points), points.warps)
        total = _over(ufunc, points.each(data), *keys)
        return total, None if poison is None else _over(np.maximum, points.each(poison), *keys)

    def shuffle(points: Points, record: Shuffle) -> Values:
        (data, poison), mask, warp_size = value_of(points), members(points), points.grid.warp_size
        amount, width = (each(points).astype(np.int64) for each in controls)
        if (bad := (width < 1) | (width > warp_size) | (width & width - 1 != 0)).any():
            message = f"a shuffle's width must be a power of two, up to {warp_size}"
            raise points.fault("bad-shuffle", message, span, bad)
        if amount.size == width.size == 1 and points.is_everyone and (mask == mask[0]).all():  # all blocks are alike
            own = np.arange(points.grid.block_size)
            source = record.source(own % warp_size, amount % warp_size, width)
            is_absent = np.tile(mask[0] & _bit(source) == 0, points.grid.blocks)
            wanted = (own - own % warp_size + source + points.ids[:: len(own), None]).ravel()
        else:
            source = record.source(points.lanes, amount % warp_size, width)
            is_absent, wanted = mask & _bit(source) == 0, points.warps + source
        columns = wanted if points.is_everyone else np.searchsorted(points.ids, wanted)
        columns = np.where(is_absent, 0, columns) if is_absent.any() else columns
        absent = state.poisons.mark(is_absent, span, "this shuffles from a lane that is absent, or outside the mask")
        carried = None if poison is None else points.each(poison).take(columns, -1) * ~is_absent
        return points.each(data).take(columns, -1), worst(carried, absent)

    if isinstance(record, Shuffle):
        return lambda points: shuffle(points, record)
    found = combiner(record.combiner) if isinstance(record, WarpReduction) else None
    assert found is not None
    return lambda points: reduce(points, getattr(np, found.ufunc))


def _bit(lanes: Array) -> Array:
    return np.left_shift(np.uint64(1), lanes.astype(np.uint64))


def _over(ufunc: np.ufunc, values: Array, *keys: Array) -> Array:
    """Reduce values over the threads that have the same keys, and give each its group's result."""
    order = np.lexsort(keys)
    is_first = run_starts(*(key[order] for key in keys))
    result = np.empty_like(values, shape=order.shape)
    result[order] = ufunc.reduceat(values[order], np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    return result


def _active_mask(points: Points) -> Array:
    return _over(np.bitwise_or, _bit(points.lanes), points.warps)


def _checked_mask(mask: Array, points: Points, others_have_left: bool, span: Span | None) -> Array:
    """Return the lanes that take part with each thread."""
    grid = points.grid
    full = np.uint64((1 << grid.warp_size) - 1)
    if points.is_everyone and grid.block_size % grid.warp_size == 0 and (mask.astype(np.uint64) & full == full).all():
        return points.each(np.array([full]))
    present = np.minimum(grid.block_size - points.warps % grid.block_size, grid.warp_size)
    mask = points.each(mask).astype(np.uint64) & (_bit(present) - np.uint64(1))
    if others_have_left:
        mask &= _active_mask(points)
    callers = _over(np.bitwise_or, _bit(points.lanes), mask, points.warps)
    if (outside := mask & _bit(points.lanes) == 0).any():
        raise points.fault("bad-shuffle", "a lane is not in the mask that it gives", span, outside)
    if (missing := mask & ~callers).any():
        lanes = points.at(missing, points.first(missing))
        message = f"the mask names lanes that do not make this call with it: {lanes:#x}"
        raise points.fault("bad-shuffle", message, span, missing)
    return mask
