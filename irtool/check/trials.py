"""The inputs that a check makes for itself. Each set is a trial, and follows a pattern."""

from collections.abc import Mapping, Set
from itertools import chain, cycle, islice
from math import prod
from typing import Final, NamedTuple

import numpy as np

from irtool.analysis.effects import accesses_in
from irtool.analysis.index_parameters import index_params
from irtool.analysis.kernels import BLOCK_AXES, is_bound
from irtool.check.dataflow import Dataflow
from irtool.check.patterns import LARGE, MIXED_SCALES, TAME, Patterns, Rows, patterns_for
from irtool.check.reference import watched
from irtool.check.sizes import block_size
from irtool.interp.budget import MAX_ELEMENTS
from irtool.interp.numerics import Array, convert, register_type
from irtool.ir.nodes import Alloc, Allreduce, Block, Buffer, For, Function, Intrinsic, Let, Store, Var
from irtool.ir.traverse import loads
from irtool.ir.types import ceil_div
from irtool.runtime.arguments import Arguments
from irtool.runtime.drawing import draw_indices, shapes_to_draw

_ELEMENTS: Final = 1 << 18  # in all the trials together, unless the patterns alone take more
_MAX_TRIALS: Final = 256
_MIXED: Final = "a different pattern in each row"


class Trials(NamedTuple):
    """Every buffer parameter, with a first axis of trials, and what each trial's data is like."""

    arrays: dict[Buffer, Array]
    patterns: list[str]


class Draw(NamedTuple):
    """Indices keep to the share `reach` of their range, and int32 and int64 to the share `width` of their bits.

    Some trials lie around the `constants`. A draw that `is_tame` only seeks finite outputs.
    """

    reach: float = 1
    width: float = 1
    constants: tuple[float, ...] = ()
    is_tame: bool = False


def _reduced_axes(dataflow: Dataflow, param: Buffer) -> list[int]:
    """Return the axes of a parameter along which some statement takes several elements for one result."""
    has_threads = any(map(is_bound, dataflow.loops.values()))
    for stmt, above in dataflow.places:
        for load in loads(stmt.value) if isinstance(stmt, (Store, Let)) and param in stmt.value.uses else ():
            block = next((each for each in above if isinstance(each, Block) and each.is_reduction), None)
            steps: Set[object]
            if block:
                steps = dataflow.sources(*(axis.value for axis in block.axes if axis.kind == "reduce"))
            else:
                kept = dataflow.sources(*stmt.target.indices) if isinstance(stmt, Store) else dataflow.loops.keys()
                if isinstance(stmt, Store) and not has_threads:  # each iteration has the variables that it declares
                    kept = {*kept, *_loops_around(dataflow, stmt.target.buffer)}
                steps = {var for var, loop in dataflow.loops.items() if loop.thread not in BLOCK_AXES} - kept
            axes = [
                axis
                for axis, index in enumerate(load.indices)
                if dataflow.sources(index) & steps & dataflow.loops.keys()
            ]
            if axes and load.buffer is param:
                return axes
    return []


def _loops_around(dataflow: Dataflow, buffer: Buffer) -> list[Var]:
    around = (above for stmt, above in dataflow.places if isinstance(stmt, Alloc) and stmt.buffer is buffer)
    return [loop.var for loop in next(around, ()) if isinstance(loop, For)]


def _only_places_loops(dataflow: Dataflow, param: Buffer) -> bool:
    """Tell whether a parameter says where loops start, and is in no loop's length or index by itself."""
    bounds = [(dataflow.sources(loop.start), dataflow.sources(loop.stop)) for loop in dataflow.loops.values()]
    accesses = accesses_in(stmt for stmt, _ in dataflow.places)
    is_index = any(param in dataflow.sources(*each.indices) for each in accesses)
    return not is_index and all((param in start) == (param in stop) for start, stop in bounds)


def _plan(needed: Patterns, length: int, rows: int, fits: int, count: int | None) -> list[list[str]]:
    """Return, for each trial, the patterns that its rows take in turn."""
    once, repeated, scales, specials = (list(each) for each in needed[:4])
    if count is None and fits < len(once) and rows >= 8 * len(once):  # a large input has room for them all in its rows
        others = [scales, specials] if fits >= 3 else [scales + specials]
        return [[*once, *repeated * 2 * len(once)], *filter(None, others)]
    once += scales + specials
    wanted = len(once) + len(repeated) * ceil_div(length, max(1, rows))
    count = count or min(wanted, max(fits, len(once) + 2 * len(repeated)))
    return [[name] for name in islice(chain(once, cycle(repeated or once)), count)]


def draw_trials(function: Function, scalars: Mapping[Var, float], seed: int, count: int | None, draw: Draw) -> Trials:
    """`count` is how many trials to make, if the user has said."""
    random, dataflow, indices = np.random.default_rng(seed), watched(function)[1], index_params(function)
    shapes = shapes_to_draw(function, scalars, 1, MAX_ELEMENTS)
    layouts, reduced = {}, {param: _reduced_axes(dataflow, param) for param in shapes}
    for param, shape in shapes.items():
        axes = reduced[param] or list(range(len(param.shape)))[-1:]
        layouts[param] = (
            axes,
            prod(shape[axis] for axis in axes),
            prod(size for axis, size in enumerate(shape) if axis not in axes),
        )
    reduces = any(reduced.values()) or any(isinstance(stmt, (Allreduce, Intrinsic)) for stmt, _ in dataflow.places)
    needed = patterns_for(function, reduces, draw.constants)
    known = {**TAME, **needed.once, **needed.repeated, **needed.scales, **needed.specials}
    threads = block_size(function)
    _, length, rows = max(layouts.values(), key=lambda layout: layout[1] * layout[2], default=([], 1, 1))
    work = max(1, sum(map(prod, shapes.values())), rows * min(threads, 4 * length))
    if draw.is_tame:
        patterns = [*TAME, *["small values, of another kind in each input"] * 8 * (work < _ELEMENTS // 8)]
    else:
        plan = _plan(needed, length, rows, min(_ELEMENTS // work // (1 + bool(scalars)), _MAX_TRIALS), count)
        patterns = [MIXED_SCALES if LARGE in names[1:] else _MIXED if names[1:] else names[0] for names in plan]

    arrays = {}
    for param, shape in shapes_to_draw(function, scalars, len(patterns), MAX_ELEMENTS).items():
        axes, length, rows = layouts[param]
        if param in indices:
            use = indices[param]
            repeats = [use.accumulates and at % 2 != (patterns[0] == _MIXED) for at in range(len(patterns))]
            arrays[param] = np.stack(
                [draw_indices(random, use, param, shape, scalars, draw.reach, each) for each in repeats]
            )
            if not use.extents and param.dtype.is_int and _only_places_loops(dataflow, param):
                arrays[param][1::2] += 1 << param.dtype.bits * 5 // 8
            continue
        if draw.is_tame:
            plan = [[name if name in TAME else str(random.choice(list(TAME)))] for name in patterns]
        of_rows = np.concatenate([np.resize(names, rows) for names in plan])
        drawer, values = (
            Rows(random, param.dtype, length, threads, draw.width),
            np.zeros((len(of_rows), length), register_type(param.dtype)),
        )
        for name in dict.fromkeys(of_rows.tolist()) if length else ():
            drawn = known[name](drawer, int((of_rows == name).sum()))
            is_flag = param.dtype.is_bool and name not in needed.repeated
            values[of_rows == name] = convert(drawn > 0 if is_flag else drawn, param.dtype)
        if needed.divides and param.dtype.is_int:
            values[values == 0] = 1
        order = [axis for axis in range(len(shape)) if axis not in axes] + axes
        values = values.reshape(len(patterns), *(shape[axis] for axis in order))
        arrays[param] = np.ascontiguousarray(values.transpose(0, *(np.argsort(order) + 1)))
    return Trials(arrays, patterns)


def one_trial(arguments: Arguments) -> Trials:
    return Trials({param: array[None] for param, array in arguments.arrays.items()}, ["the given inputs"])
