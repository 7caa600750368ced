"""Draws seeded arguments for a function that is given none."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from math import prod
from typing import Final

import numpy as np

from irtool.analysis.effects import sources
from irtool.analysis.index_parameters import IndexUse, index_params
from irtool.arith.evaluate import evaluate
from irtool.interp.budget import Budget, require_fits
from irtool.interp.numerics import Array, convert, register_type
from irtool.ir.nodes import NOTHING, Buffer, Function, Var
from irtool.ir.traverse import needed_scalars, targets, walk
from irtool.ir.types import ceil_div
from irtool.runtime.arguments import Arguments, fill_layouts, shape_of

_DEFAULT_SIZES: Final = (37, 100, 13)  # none a multiple of a warp


def default_scalars(function: Function, sizes: Iterator[int], fixed: Mapping[str, float] | None = None) -> Arguments:
    """Give each open integer the next of some sizes, those in shapes first, unless `fixed` has its value.

    No two floats are the same, and flags are true.
    """
    scalars: dict[Var, float] = {}
    chosen: dict[str, float] = {}
    in_shapes = NOTHING.union(*[size.uses for buffer in function.buffer_params for size in buffer.shape])
    for var in sorted(needed_scalars(function), key=lambda var: var not in in_shapes):
        fill_layouts(function, scalars)
        if var not in scalars:
            floats = sum(each.dtype.is_float for each in scalars)
            value = 1.5 + floats if var.dtype.is_float else 1 if var.dtype.is_bool else next(sizes)
            scalars[var] = chosen[var.name] = min((fixed or {}).get(var.name, value), var.dtype.highest)
    return Arguments(scalars, {}, chosen)


def shapes_to_draw(
    function: Function, scalars: Mapping[Var, float], trials: int, max_elements: int
) -> dict[Buffer, tuple[int, ...]]:
    """Return each parameter's shape, unless memory cannot hold them all, a run's copies, and one draw in 64 bits."""
    shapes, budget = {param: shape_of(function, param, scalars) for param in function.buffer_params}, Budget(max_work=0)
    for param, shape in shapes.items():
        require_fits(param, prod(shape), function.span, max_elements)
    for param, shape in shapes.items():
        budget.hold(param, 2 * trials * prod(shape) * register_type(param.dtype).itemsize, function.span)
    budget.hold(None, 8 * trials * max(map(prod, shapes.values()), default=0), function.span)
    return shapes


def input_params(function: Function, if_unused: bool = True) -> set[Buffer]:
    """Return the buffers that are read before they are written."""
    is_input: dict[Buffer, bool] = {}
    for stmt in walk(function.body):
        for reads, accesses in ((True, sources(stmt)), (False, targets(stmt))):
            for access in accesses:
                is_input.setdefault(access.buffer.storage, reads)
    return {param for param in function.buffer_params if is_input.get(param, if_unused)}


def drawn_arguments(function: Function, seed: int, max_elements: int) -> Arguments:
    random, indices = np.random.default_rng(seed), index_params(function)
    scalars, arrays, chosen = default_scalars(function, cycle(_DEFAULT_SIZES))
    inputs = input_params(function)
    for buffer, shape in shapes_to_draw(function, scalars, 1, max_elements).items():
        dtype = buffer.dtype
        if buffer not in inputs:
            continue
        if buffer in indices:
            values = draw_indices(random, indices[buffer], buffer, shape, scalars)
        elif dtype.is_float:
            values = random.standard_normal(shape)
        else:
            values = random.integers(max(-9, int(dtype.lowest)), min(9, int(dtype.highest)), shape, endpoint=True)
        arrays[buffer] = convert(np.asarray(values).reshape(-1), dtype).reshape(shape)
    return Arguments(scalars, arrays, chosen)


def draw_indices(
    random: np.random.Generator,
    use: IndexUse,
    param: Buffer,
    shape: tuple[int, ...],
    scalars: Mapping[Var, float],
    reach: float = 1,
    repeats: bool = False,
) -> Array:
    """Draw from a share of the shortest dimension that a parameter indexes.

    Unless it `repeats`, no value does before all have come up.
    """
    extents = [int(evaluate(extent, scalars)) for extent in use.extents if extent.uses <= scalars.keys()]
    limit = max(1, int(min(extents, default=9) * reach))
    limit = min(limit, int(param.dtype.highest) + 1)
    values: Array = np.resize(random.permutation(limit), prod(shape))
    if repeats:
        values = random.choice(values[: ceil_div(len(values), 2)], len(values))
    if param.dtype.is_float:
        values = values + random.integers(0, 4, len(values)) / 4
    return convert(np.sort(values) if use.rises else values, param.dtype).reshape(shape)
