"""Holds a kernel to `T.tvm_thread_invariant`, its promise that the threads of a block get one value."""

import numpy as np

from irtool.diagnostics import Span
from irtool.interp.numerics import bits_of
from irtool.interp.points import ITERATION, Evaluator, Points, Values


def checked(value_of: Evaluator, span: Span | None) -> Evaluator:
    """Barriers are placed on the strength of the promise, so a broken one is a divergent barrier."""

    def evaluate(points: Points) -> Values:
        data, poison = values = value_of(points)
        if poison is None and data.size > 1:
            groups = points.each(points.values[ITERATION][0] * points.grid.blocks + points.blocks).ravel()
            _, firsts, own = np.unique(groups, return_index=True, return_inverse=True)
            bits = points.each(bits_of(data))
            rows = bits.reshape(-1, points.size)
            if (differs := rows != rows[:, firsts[own]]).any():
                message = "a block's threads get different values for `T.tvm_thread_invariant`"
                label = "{} disagrees with an earlier thread"
                raise points.fault("divergent-barrier", message, span, differs.reshape(bits.shape), label)
        return values

    return evaluate
