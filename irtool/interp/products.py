"""Runs `T.gemm` as one NumPy call for all blocks. The threads that reach it take each matrix's elements in turns."""

from collections.abc import Callable
from functools import partial

import numpy as np

from irtool.interp import accesses
from irtool.interp.expressions import Translator
from irtool.interp.numerics import Array, ranks
from irtool.interp.points import Action, Points, Values, mapped
from irtool.interp.poison import or_clean
from irtool.ir import build
from irtool.ir.nodes import Attr, For, Let, Store
from irtool.ir.traverse import walk
from irtool.ir.types import ceil_div


def multiplied(multiply: Callable[[Array, Array, Array], Array], *given: Values) -> Values:
    """Return `a @ b + c` for stacks of matrices. An undefined factor spoils its row or its column."""
    total = multiply(*(data for data, _ in given))
    if all(poison is None for _, poison in given):
        return total, None
    a, b, c = (np.broadcast_to(or_clean(poison), data.shape) for data, poison in given)
    return total, np.maximum(np.maximum(a.max(2, keepdims=True), b.max(1, keepdims=True)), c)


class _Matrix:
    """The elements that two loops of the product's definition go over."""

    def __init__(self, rows: For, columns: For) -> None:
        self._vars, self._shape = (rows.var, columns.var), [build.int_value(each.stop) or 0 for each in (rows, columns)]
        self._count = self._shape[0] * self._shape[1]

    def shared_out(self, threads: Points, width: int) -> Points:
        """Return a point for each element, given `width` threads of each block. Those left over repeat the first."""
        points, turns = threads.with_axis(ceil_div(self._count, width), frozenset())
        numbers = (turns * width + np.arange(width)).astype(np.int32) % self._count
        for var, index in zip(self._vars, np.divmod(numbers, self._shape[1]), strict=True):
            index = index[:1] if (index == index[:1]).all() else index
            points.values[var] = np.tile(index, threads.size // width), None
        return points

    def gathered(self, points: Points, width: int, values: Array) -> Array:
        by_block = points.each(values).reshape(points.shape[0], -1, width).swapaxes(0, 1)
        return by_block.reshape(len(by_block), -1)[:, : self._count].reshape(-1, *self._shape)

    def scattered(self, points: Points, width: int, matrices: Array) -> Array:
        flat, turns = matrices.reshape(len(matrices), -1), points.shape[0]
        flat = flat if turns * width == self._count else flat[:, np.arange(turns * width) % self._count]
        return flat.reshape(-1, turns, width).swapaxes(0, 1).reshape(points.shape)


def translate(translator: Translator, stmt: Attr) -> Action:
    """The statement holds the test for the first of its threads, and then what `MatrixProduct.as_formula` gives."""
    rows, columns, depth = (each for each in walk(stmt.body) if isinstance(each, For))
    leader, *lets, total = (each for each in walk(stmt.body) if isinstance(each, Let))
    (store,) = (each for each in depth.body if isinstance(each, Store))
    factors = [translator.value(each.value) for each in lets]
    matrices, sums = (_Matrix(rows, depth), _Matrix(depth, columns)), _Matrix(rows, columns)
    is_first, result_of = translator.defined(leader.value, "a thread's index"), translator.value(store.value)
    write, state, dtype = accesses.storer(translator, store.target), translator.state, total.var.dtype

    def multiply(a: Array, b: Array, c: Array) -> Array:
        return state.arithmetic.matmul(a, b, c, dtype) if dtype.is_float else np.asarray(a @ b + c)

    def run(points: Points) -> None:
        leaders = points.blocks[points.each(is_first(points))]
        if not len(leaders):
            return
        width = int(np.bincount(points.blocks)[leaders].min())
        threads, given = points.where(np.isin(points.blocks, leaders) & (ranks(points.blocks) < width)), []
        for matrix, value_of in zip((*matrices, sums), factors, strict=True):
            here = matrix.shared_out(threads, width)
            state.budget.spend(2, here.size, stmt.span)
            given.append(mapped(value_of(here), partial(matrix.gathered, here, width)))
        here.values[total.var] = mapped(multiplied(multiply, *given), partial(sums.scattered, here, width))
        write(here, result_of(here))

    return run
