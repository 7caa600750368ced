"""Shuffles and the other warp instructions, for the reference evaluator. It leaves their misuse to the simulator."""

from math import prod

import numpy as np

from irtool.ir.nodes import Call
from irtool.ir.operation import operator
from irtool.ops.warp import ELECT, WarpReduction
from irtool.sim.numerics import Array, register_type, shuffle_source
from irtool.sim.reference import estimates
from irtool.sim.reference.estimates import Estimate


def warp_call(call: Call, args: list[Estimate], mask: Array, extents: tuple[int, ...], warp_size: int) -> Estimate:
    """`extents` are the block's, along z, y and x."""
    shape = np.broadcast_shapes(mask.shape, (*extents, 1), *(arg.shape for arg in args))
    count = prod(extents)
    numbers = np.arange(count).reshape(*extents, 1)
    lanes = numbers % warp_size

    def from_lane(values: Array, lane: Array | int) -> Array:
        source = np.broadcast_to(np.minimum(numbers - lanes + lane, count - 1), shape)
        rows, columns = (np.broadcast_to(each, shape).reshape(-1, count, shape[-1]) for each in (values, source))
        return np.take_along_axis(rows, columns, axis=1).reshape(shape)

    def is_there(lane: Array | int) -> Array:
        is_named = args[0].value.astype(np.uint64) >> np.asarray(lane, np.uint64) & np.uint64(1) != 0
        found: Array = from_lane(mask, lane) & (numbers - lanes + lane < count) & is_named
        return found

    if not args:
        own = (np.broadcast_to(mask, shape).astype(np.uint64) << lanes.astype(np.uint64)).reshape(-1, count)
        bits = np.bitwise_or.reduceat(own, np.arange(0, count, warp_size), axis=1)[:, np.arange(count) // warp_size]
        return Estimate(bits.reshape(shape).astype(register_type(call.dtype)))
    if call.op == ELECT.name:
        named = args[0].value.astype(np.uint64) & np.uint64((1 << min(count, warp_size)) - 1)
        return Estimate(named >> lanes.astype(np.uint64) == 1)
    if isinstance(spec := operator(call.op), WarpReduction):
        total = args[1]
        for lane in range(warp_size):
            other = args[1].map(lambda values, lane=lane: from_lane(values, lane))  # type: ignore[misc]
            combined = estimates.operate(spec.combiner, [total, other], call.dtype)
            total = estimates.select(Estimate(is_there(lane) & (lanes != lane)), combined, total)
        return total

    source = shuffle_source(call.op, lanes, args[2].value, np.maximum(args[3].value.astype(np.int64), 1), warp_size)
    value, slack = args[1].map(lambda values: from_lane(values, source))
    return estimates.unsure(value, ~is_there(source), slack)
