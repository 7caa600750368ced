"""Translates an allreduce: a tree over each group of threads that keeps their order."""

from typing import NamedTuple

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


class _Tree(NamedTuple):
    """`order` puts the threads group by group. In that order, each level has the places of its right operands, and
    `leaders` has for each thread the place of its group's first."""

    order: Array
    levels: list[Array]
    leaders: Array


def translate(translator: Translator, stmt: Allreduce) -> Action:
    reducer, above = stmt.reducer, translator.state.program.around_allreduces[stmt]
    pairs = zip(stmt.values, reducer.identity, strict=True)
    values_of = [translator.value(build.if_then_else(stmt.predicate, value, identity)) for value, identity in pairs]
    combined_of = [translator.value(expr) for expr in reducer.combined]
    stores = [accesses.storer(translator, result) for result in stmt.results]

    def tree_of(points: Points) -> _Tree:
        grid = points.grid
        group, first = group_around(stmt, above, {axis: grid.extents[axis] for axis in THREAD_AXES}, grid.warp_size)
        if not points.is_everyone:
            return _tree(points.blocks * MAX_THREADS**2 + points.ids % grid.block_size - first, group)

        def in_each_block(positions: Array) -> Array:
            return np.asarray(positions + points.ids[:: grid.block_size, None]).ravel()

        order, levels, leaders = _tree(points.ids[: grid.block_size], group)
        return _Tree(in_each_block(order), [*map(in_each_block, levels)], in_each_block(leaders))

    def run(points: Points) -> None:
        order, levels, leaders = tree_of(points)
        partials = [_columns(value_of(points), points, order) for value_of in values_of]
        for level, right in enumerate(levels):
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
        for store, partial in zip(stores, partials, strict=True):
            store(points, _columns(partial, points, leaders))

    return run


def _columns(values: Values, points: Points, columns: Array) -> Values:
    data, poison = points.each(values[0]), values[1]
    return data.take(columns, -1), None if poison is None else np.broadcast_to(poison, data.shape).take(columns, -1)


def _tree(ids: Array, group: ThreadGroup) -> _Tree:
    """Each of `ids` is a thread's number among the participants, plus a multiple of `MAX_THREADS**2` for its block."""
    numbers = ids % MAX_THREADS**2
    firsts = ids - sum(numbers // digit.stride % digit.extent * digit.stride for digit in group.digits)
    order = np.argsort(firsts, kind="stable")
    rank, leaders = ranks(firsts[order]), np.empty_like(order)
    leaders[order] = np.arange(len(ids)) - rank
    levels = [np.flatnonzero(rank & -rank == 1 << level) for level in range(int(rank.max()).bit_length())]
    return _Tree(order, levels, leaders)
