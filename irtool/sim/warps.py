"""Shuffles and the other instructions that lanes of a warp run together, held to CUDA's rules for masks."""

import numpy as np

from irtool.diagnostics import Span
from irtool.ir.nodes import Call
from irtool.ir.operation import operator
from irtool.ops.warp import ELECT, WarpReduction
from irtool.sim.numerics import FOLDS, Array, shuffle_source
from irtool.sim.poison import Poisons
from irtool.sim.threads import Threads, Values, worst


def _bit(lanes: Array) -> Array:
    return np.left_shift(np.uint64(1), lanes.astype(np.uint64))


def _over(ufunc: np.ufunc, values: Array, *keys: Array) -> Array:
    """Reduce values over the threads that have the same keys, and give each its group's result."""
    order = np.lexsort(keys)
    is_first = np.concatenate([[True], np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)])
    result = np.empty_like(values, shape=order.shape)
    result[order] = ufunc.reduceat(values[order], np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    return result


def active_mask(threads: Threads) -> Array:
    return _over(np.bitwise_or, _bit(threads.lanes), threads.warps)


def _checked_mask(mask: Array, threads: Threads, others_have_left: bool, span: Span | None) -> Array:
    """Return the lanes that take part with each thread."""
    grid = threads.grid
    full = np.uint64((1 << grid.warp_size) - 1)
    if threads.is_everyone and grid.block_size % grid.warp_size == 0 and (mask.astype(np.uint64) & full == full).all():
        return threads.each(np.array([full]))
    present = np.minimum(grid.block_size - threads.warps % grid.block_size, grid.warp_size)
    mask = threads.each(mask).astype(np.uint64) & (_bit(present) - np.uint64(1))
    if others_have_left:
        mask &= active_mask(threads)
    callers = _over(np.bitwise_or, _bit(threads.lanes), mask, threads.warps)
    if (outside := mask & _bit(threads.lanes) == 0).any():
        raise threads.fault("bad-shuffle", "a lane is not in the mask that it gives", span, outside)
    if (missing := mask & ~callers).any():
        message = f"the mask names lanes that do not make this call with it: {int(missing[threads.first(missing)]):#x}"
        raise threads.fault("bad-shuffle", message, span, missing)
    return mask


def warp_call(
    call: Call, args: list[Values], threads: Threads, others_have_left: bool, poisons: Poisons, span: Span | None
) -> Values:
    """Run a shuffle or a redux. `others_have_left` says that the lanes which are not here have ended."""
    if call.op == ELECT.name:  # CUDA does not promise the first lane, so take the last
        mask = _checked_mask(poisons.forbid(args[0], threads, span, "a mask"), threads, others_have_left, span)
        return Values(mask >> threads.lanes.astype(np.uint64) == 1)
    mask, *controls = (poisons.forbid(arg, threads, span, "a shuffle's mask or lane") for arg in (args[0], *args[2:]))
    mask = _checked_mask(mask, threads, others_have_left, span)
    data, poison = threads.each(args[1].data), None if args[1].poison is None else threads.each(args[1].poison)
    if isinstance(spec := operator(call.op), WarpReduction):
        total = _over(FOLDS[spec.combiner], data, mask, threads.warps)
        return Values(total, None if poison is None else _over(np.maximum, poison, mask, threads.warps))

    lanes, warp_size = threads.lanes, threads.grid.warp_size
    width = controls[1].astype(np.int64)
    if (bad := (width < 1) | (width > warp_size) | (width & width - 1 != 0)).any():
        message = f"a shuffle's width must be a power of two, up to {warp_size}"
        raise threads.fault("bad-shuffle", message, span, bad)
    source = shuffle_source(call.op, lanes, controls[0], width, warp_size)
    is_absent = mask & _bit(source) == 0
    wanted = threads.warps + source
    columns = np.where(is_absent, 0, wanted if threads.is_everyone else np.searchsorted(threads.ids, wanted))
    absent = poisons.mark(is_absent, span, "this shuffles from a lane that is absent, or outside the mask")
    return Values(data[..., columns], worst(None if poison is None else poison[..., columns] * ~is_absent, absent))
