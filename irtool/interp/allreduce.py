"""Translates an allreduce: a tree over each group of threads that keeps their order."""

import numpy as np

from irtool.analysis.kernels import THREAD_AXES
from irtool.analysis.thread_groups import ThreadGroup, group_around
from irtool.interp import accesses
from irtool.interp.expressions import Translator
from irtool.interp.numerics import Array, ranks
from irtool.interp.points import Action, Points, Values
from irtool.ir import build
from irtool.ir.nodes import Allreduce
from irtool.target.devices import MAX_THREADS


def translate(translator: Translator, stmt: Allreduce) -> Action:
    reducer, above = stmt.reducer, translator.state.program.around_allreduces[stmt]
    pairs = zip(stmt.values, reducer.identity, strict=True)
    values_of = [translator.value(build.if_then_else(stmt.predicate, value, identity)) for value, identity in pairs]
    combined_of = [translator.value(expr) for expr in reducer.combined]
    stores = [accesses.storer(translator, result) for result in stmt.results]

    def run(points: Points) -> None:
        grid, ids = points.grid, points.ids
        group, first = group_around(stmt, above, {axis: grid.extents[axis] for axis in THREAD_AXES}, grid.warp_size)
        if points.is_everyone:  # every block is like the first
            order, rank = _grouped(ids[: grid.block_size], group)
            order, rank = (order + ids[:: grid.block_size, None]).ravel(), np.tile(rank, grid.blocks)
        else:
            order, rank = _grouped(points.blocks * MAX_THREADS**2 + ids % grid.block_size - first, group)

        partials = [_columns(value_of(points), points, order) for value_of in values_of]
        standing = np.arange(points.size)
        for level in range(int(rank.max()).bit_length()):
            is_right = rank[standing] >> level & 1 != 0
            right, standing = standing[is_right], standing[~is_right]
            left = right - (1 << level)
            combining = points.take(order[left])
            for fields, columns in ((reducer.left, left), (reducer.right, right)):
                for var, partial in zip(fields, partials, strict=True):
                    combining.values[var] = _columns(partial, points, columns)
            for at, (new, spoiled) in enumerate([each(combining) for each in combined_of]):
                data, poison = partials[at]
                data[..., left] = new
                if poison is not None or spoiled is not None:
                    poison = np.zeros(data.shape, np.uint32) if poison is None else poison
                    poison[..., left] = 0 if spoiled is None else spoiled
                    partials[at] = data, poison
        leaders = np.empty_like(order)
        leaders[order] = np.arange(points.size) - rank
        for store, partial in zip(stores, partials, strict=True):
            store(points, _columns(partial, points, leaders))

    return run


def _columns(values: Values, points: Points, columns: Array) -> Values:
    data, poison = points.each(values[0]), values[1]
    return data.take(columns, -1), None if poison is None else np.broadcast_to(poison, data.shape).take(columns, -1)


def _grouped(ids: Array, group: ThreadGroup) -> tuple[Array, Array]:
    """Return the order that puts threads group by group, and in that order each one's rank in its group.

    Each of `ids` is a thread's number among the participants, plus a multiple of `MAX_THREADS**2` for its block.
    """
    numbers = ids % MAX_THREADS**2
    firsts = ids - sum(numbers // digit.stride % digit.extent * digit.stride for digit in group.digits)
    order = np.argsort(firsts, kind="stable")
    return order, ranks(firsts[order])
