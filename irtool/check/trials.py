"""The inputs that a check makes for itself. Each set is a trial, and follows a pattern that shows one kind of bug.

An input is taken as rows: the elements that are reduced together. Random data hides a maximum that skips a lane, so
most trials put the extreme values at a new place in each row, until every place, or at least every lane, has had them.
"""

from collections.abc import Callable, Mapping, Set
from itertools import chain, cycle, islice
from math import prod
from typing import Final, NamedTuple

import numpy as np

from irtool.analysis.indices import index_params
from irtool.check.sizes import block_size
from irtool.ir.build import DIVISIONS
from irtool.ir.nodes import Allreduce, Buffer, Call, Function, Let, Store, Var, While
from irtool.ir.ops import MATH, OPERATORS, REDUX
from irtool.ir.traverse import expressions, loads, reads_memory, subexpressions, walk
from irtool.ir.types import DType
from irtool.runtime.arguments import Arguments, draw_indices, shapes_to_draw
from irtool.sim.budget import MAX_ELEMENTS
from irtool.sim.numerics import Array, convert, register_type
from irtool.sim.reference.survey import BLOCK_AXES, Survey

_ELEMENTS: Final = 1 << 18  # in all the trials together, unless the patterns alone take more
_MAX_TRIALS: Final = 256


class Trials(NamedTuple):
    """Every buffer parameter, with a first axis of trials, and what each trial's data is like."""

    arrays: dict[Buffer, Array]
    patterns: list[str]


class Draw(NamedTuple):
    """Indices keep to the share `reach` of their range, and int32 and int64 to the share `width` of their bits."""

    reach: float = 1
    width: float = 1


class _Rows:
    """Draws rows of one input."""

    def __init__(self, random: np.random.Generator, dtype: DType, length: int, threads: int, width: float) -> None:
        self.random = random
        self.dtype = dtype
        self.length = length
        self.threads = threads
        self.width = width if dtype.kind == "int" and dtype.bits >= 32 else 1
        self.top = 2 if dtype.is_half else 8

    def positive(self, rows: int) -> Array:
        return self.random.integers(1, self.top, (rows, self.length), np.int8, endpoint=True)

    def negative(self, rows: int) -> Array:
        return -self.positive(rows)

    def _signs(self, rows: int) -> Array:
        return self.random.choice(np.array([-1, 1], np.int8), (rows, self.length))

    def whole(self, rows: int) -> Array:
        """No element is 0, so a lost one changes the sum."""
        values: Array = self.positive(rows) * self._signs(rows)
        return values

    def _some(self, rows: int, expected: int) -> Array:
        return self.random.random((rows, self.length), np.float32) < min(0.25, expected / self.length)

    def sparse(self, rows: int) -> Array:
        """Few enough for a sum to be exact in bfloat16."""
        return np.where(self._some(rows, 200), self.whole(rows), 0)

    def few(self, rows: int) -> Array:
        """Few enough for each to stand out from the rounding errors of a half-precision sum."""
        return np.where(self._some(rows, 12), self.positive(rows), 0)

    def towering(self, rows: int) -> Array:
        """The same for a sum of exponentials, to which a 0 adds as much as any other."""
        return np.where(self._some(rows, 4), self.whole(rows), np.int16(-2048 if self.dtype.is_float else 0))

    def factors(self, rows: int) -> Array:
        return np.where(self._some(rows, 4), 2, self._signs(rows))

    def equal(self, rows: int) -> Array:
        return np.repeat(self.whole(rows)[:, :1], self.length, axis=1)

    def anything(self, rows: int) -> Array:
        if self.dtype.is_float:
            return self.random.standard_normal((rows, self.length), np.float64 if self.dtype.bits == 64 else np.float32)
        top = 2 ** (63 if self.width == 1 else int(self.dtype.bits * self.width))
        return self.random.integers(-top, top, (rows, self.length), np.int64)

    def _places(self, rows: int) -> Array:
        """Return a place for each row: the ends first, then every lane in a step of its own choice, then the rest."""
        lanes = min(self.threads, self.length)
        order = self.random.permutation(self.length)
        rounds = np.empty(self.length, np.int64)
        by_lane = np.argsort(order % lanes, kind="stable")
        rounds[by_lane] = np.arange(self.length) - np.searchsorted(order[by_lane] % lanes, order[by_lane] % lanes)
        rounds[(order == 0) | (order == self.length - 1)] = -1
        return np.resize(order[np.argsort(rounds, kind="stable")], rows)

    def _background(self, rows: int) -> Array:
        return (
            self.positive(rows) + np.int8(1)
            if self.dtype.kind == "uint"
            else self.few(rows) * self._signs(rows)
            if self.dtype.is_half
            else self.whole(rows)
        )

    def _mark(self, values: Array, places: Array) -> Array:
        # A softmax that misses this maximum overflows. With a smaller one, it would still come out right.
        rows, peak = np.arange(len(values)), 120
        values[rows, (places + 1) % self.length] = 1 if self.dtype.kind == "uint" else -peak + 1
        values[rows, places] = peak
        return values

    def extremes(self, rows: int) -> Array:
        return self._mark(self._background(rows), self._places(rows))

    def ties(self, rows: int) -> Array:
        values = self._background(rows)
        for _ in range(3):
            self._mark(values, self.random.integers(0, self.length, rows))
        return values

    def one_set(self, rows: int) -> Array:
        return np.where(np.arange(self.length) == self._places(rows)[:, None], np.int8(-1), np.int8(0))

    def one_clear(self, rows: int) -> Array:
        return ~self.one_set(rows)

    def nan(self, rows: int) -> Array:
        is_nan = (self.one_set(rows) != 0) & (np.arange(rows) % 2 == 0)[:, None]
        return np.where(is_nan & self.dtype.is_float, np.float32("nan"), self.whole(rows))


_PATTERNS: Final[dict[str, Callable[[_Rows, int], Array]]] = {
    "small whole numbers": _Rows.whole,
    "negative numbers": _Rows.negative,
    "positive numbers": _Rows.positive,
    "tied extremes": _Rows.ties,
    "equal values": _Rows.equal,
    "mostly zeros": _Rows.sparse,
    "ones and twos": _Rows.factors,
    "a few elements in each row": _Rows.few,
    "a few elements far above the rest": _Rows.towering,
    "random values": _Rows.anything,
    "a NaN in some rows": _Rows.nan,
    "one extreme in each row": _Rows.extremes,
    "one element set in each row": _Rows.one_set,
    "one element clear in each row": _Rows.one_clear,
}


def _patterns_for(function: Function) -> tuple[list[str], list[str], bool]:
    """Return the patterns to run once, those to repeat, and whether integers must keep clear of 0."""
    *once, few, towering, anything, nan, extremes, one_set, one_clear = _PATTERNS
    statements = walk(function.body)
    combiners = [expr for stmt in statements if isinstance(stmt, Allreduce) for expr in stmt.reducer.combined]
    calls = [
        each
        for each in subexpressions(*(expr for stmt in statements for expr in expressions(stmt)))
        if isinstance(each, Call) and each.args
    ]
    in_lets = any(reads_memory(stmt.value) for stmt in statements if isinstance(stmt, Let))
    calls = [call for call in calls if reads_memory(call) or (in_lets and call.uses)] + [
        each for each in subexpressions(*combiners) if isinstance(each, Call)
    ]
    ops = {REDUX.get(call.op, call.op) for call in calls}
    tests = [call for call in calls if call.op in OPERATORS and OPERATORS[call.op].is_test]
    dtypes = [param.dtype for param in function.buffer_params]
    has_half = any(each.is_half for each in (*dtypes, *(call.dtype for call in calls)))
    once += [few] * has_half + [towering] * (has_half and not ops.isdisjoint(MATH))
    once += [anything] * (not any(isinstance(stmt, While) for stmt in statements))
    # Where a NaN ends up under comparisons depends on their order, which a pass may change.
    once += [nan] * (
        bool(ops & {"max", "min"})
        and any(each.is_float for each in dtypes)
        and not any(test.args[0].dtype.is_float for test in tests)
    )
    repeated = [extremes] * bool(tests or ops & {"max", "min", *MATH} or has_half)
    if ops & {"&", "|", "and", "or"} and not all(each.is_float for each in dtypes):
        repeated += [one_set, one_clear]
    divides = any(call.op in DIVISIONS and call.dtype.is_int and call.args[1].uses for call in calls)
    return once, repeated, divides


def _reduced_axes(survey: Survey, param: Buffer) -> list[int]:
    """Return the axes of a parameter along which some statement takes several elements for one result."""
    for stmt, _ in survey.places:
        for load in loads(stmt.value) if isinstance(stmt, (Store, Let)) and param in stmt.value.uses else ():
            block = next((each for each in survey.reductions if stmt in walk(each.body)), None)
            steps: Set[object]
            if block:
                steps = survey.sources(*(axis.value for axis in block.axes if axis.kind == "reduce"))
            else:
                kept = survey.sources(*stmt.target.indices) if isinstance(stmt, Store) else survey.loops.keys()
                steps = {var for var, loop in survey.loops.items() if loop.thread not in BLOCK_AXES} - kept
            axes = [
                axis for axis, index in enumerate(load.indices) if survey.sources(index) & steps & survey.loops.keys()
            ]
            if axes and load.buffer is param:
                return axes
    return [len(param.shape) - 1] if param.shape else []


def draw_trials(function: Function, scalars: Mapping[Var, float], seed: int, count: int | None, draw: Draw) -> Trials:
    """`count` is how many trials to make, if the user has said."""
    random, survey, indices = np.random.default_rng(seed), Survey(function), index_params(function)
    shapes = shapes_to_draw(function, scalars, 1, MAX_ELEMENTS)
    layouts = {}
    for param, shape in shapes.items():
        axes = _reduced_axes(survey, param)
        layouts[param] = (
            axes,
            prod(shape[axis] for axis in axes),
            prod(size for axis, size in enumerate(shape) if axis not in axes),
        )
    once, repeated, divides = _patterns_for(function)
    threads = block_size(function)
    _, length, rows = max(layouts.values(), key=lambda layout: layout[1] * layout[2], default=([], 1, 1))
    work = max(1, sum(map(prod, shapes.values())), rows * min(threads, 4 * length))
    wanted = len(once) + len(repeated) * -(-length // max(1, rows))
    fits = min(_ELEMENTS // work // (1 + bool(scalars)), _MAX_TRIALS)
    # A large input holds all the patterns in its rows, and needs no more than one trial.
    is_mixed = count is None and fits < len(once) and rows >= 8 * len(once)
    patterns = (
        ["a different pattern in each row"]
        if is_mixed
        else list(
            islice(chain(once, cycle(repeated or once)), count or min(wanted, max(fits, len(once) + 2 * len(repeated))))
        )
    )

    arrays = {}
    for param, shape in shapes_to_draw(function, scalars, len(patterns), MAX_ELEMENTS).items():
        axes, length, rows = layouts[param]
        if param in indices:
            use = indices[param]
            repeats = [use.accumulates and (is_mixed or at % 2 == 1) for at in range(len(patterns))]
            arrays[param] = np.stack(
                [draw_indices(random, use, param, shape, scalars, draw.reach, each) for each in repeats]
            )
            continue
        of_rows = np.resize([*once, *repeated * 2 * len(once)], rows) if is_mixed else np.repeat(patterns, rows)
        drawer, values = (
            _Rows(random, param.dtype, length, threads, draw.width),
            np.zeros((len(of_rows), length), register_type(param.dtype)),
        )
        for name in dict.fromkeys(of_rows.tolist()) if length else ():
            drawn = _PATTERNS[name](drawer, int((of_rows == name).sum()))
            is_flag = param.dtype.is_bool and name not in repeated
            values[of_rows == name] = convert(drawn > 0 if is_flag else drawn, param.dtype)
        if divides and param.dtype.is_int:
            values[values == 0] = 1
        order = [axis for axis in range(len(shape)) if axis not in axes] + axes
        values = values.reshape(len(patterns), *(shape[axis] for axis in order))
        arrays[param] = np.ascontiguousarray(values.transpose(0, *(np.argsort(order) + 1)))
    return Trials(arrays, patterns)


def one_trial(arguments: Arguments) -> Trials:
    return Trials({param: array[None] for param, array in arguments.arrays.items()}, ["the given inputs"])
