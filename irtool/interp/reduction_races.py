"""Detects threads or blocks that update one output of a reduction block, though no reduce axis joins them.

No barrier could mend such a race, so it is one even before the function is lowered.
"""

from collections.abc import Callable

import numpy as np

from irtool.analysis.kernels import BLOCK_AXES, THREAD_AXES
from irtool.interp.numerics import Array, run_starts
from irtool.interp.observers import Observer
from irtool.interp.points import ITERATION, POSITIONS, Points
from irtool.ir.nodes import Block, For
from irtool.reduction.blocks import Reduction


class ReductionRaces(Observer):
    def __init__(self) -> None:
        self._owners: dict[Block, tuple[Array, Array]] = {}
        """The outputs that this launch has updated, sorted, and the GPU block that did so."""

    def leave(self) -> None:
        self._owners = {}

    def reduce(self, reduction: Reduction, elements: Callable[[Points], Array], points: Points) -> None:
        if not reduction.targets or not reduction.reduced or (target := reduction.targets[0]).buffer.space == "local":
            return
        loops = [loop for loop in reduction.loops if loop not in reduction.thread_loops]
        rows = [loop for loop in loops if loop.thread in THREAD_AXES and loop.var in reduction.spatial]
        blocks = [loop for loop in loops if loop.thread in BLOCK_AXES and target.buffer.space == "global"]
        if not rows and not blocks:
            return
        output, iteration = (points.each(each).ravel() for each in (elements(points), points.values[ITERATION][0]))
        member, row, owner = (_numbered(each, points) for each in (reduction.thread_loops, rows, blocks))

        known, owners = self._owners.get(reduction.block, (output[:0], owner[:0]))
        if not np.isin(output, known).all():
            known, firsts = np.unique(np.concatenate([known, output]), return_index=True)
            owners = np.concatenate([owners, owner])[firsts]
            self._owners[reduction.block] = known, owners
        is_foreign = owners[np.searchsorted(known, output)] != owner
        order, is_doubled = np.lexsort((row, member, output, iteration)), np.zeros(points.size, np.bool_)
        is_doubled[order] = ~run_starts(iteration[order], output[order], member[order]) & run_starts(row[order])
        for who, racing in (("blocks", is_foreign), ("threads", is_doubled)):
            if racing.any():
                message = f"two {who} update one element of `{target.buffer.name}`, and no reduce axis joins them"
                advice = "give each element to one of them, or bind their loop to a reduce axis"
                raise points.fault("race", message, target.span, racing.reshape(points.shape), "{} is one", help=advice)


def _numbered(loops: list[For], points: Points) -> Array:
    """Number the points by their place in some bound loops."""
    numbers = np.zeros(1, np.int64)
    for loop in loops:
        numbers = numbers * points.grid.extents[loop.thread] + points.values[POSITIONS[loop.thread]][0]
    return points.each(numbers).ravel()
