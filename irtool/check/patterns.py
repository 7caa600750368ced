"""The patterns of drawn inputs, each of which shows one kind of bug, and which of them a function needs.

An input is taken as rows: the elements that are reduced together. Random data hides a maximum that skips a lane, so
most trials put the extreme values at a new place in each row, until every place, or at least every lane, has had them.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from irtool.interp import float8
from irtool.interp.numerics import Array
from irtool.ir.build import DIVISIONS
from irtool.ir.nodes import Allreduce, Call, Const, Function, Let, Var, While
from irtool.ir.operation import operator
from irtool.ir.traverse import expressions_in, reads_memory, subexpressions, walk
from irtool.ir.types import DType
from irtool.ops.math import Math
from irtool.ops.warp import WarpReduction

LARGE: Final = "large values"
MIXED_SCALES: Final = "of another scale in each row"
_MAX_CONSTANTS: Final = 6
_ROUNDINGS: Final = {"round", "nearbyint", "round_away", "floor", "ceil", "trunc"}
_SPECIALS: Final = np.array([0x7F800000, 0xFF800000, 0x7FC00000, 0x7FFFFFFF, 0xFFC00001], np.uint32).view(np.float32)


class Rows:
    """Draws rows of one input."""

    def __init__(self, random: np.random.Generator, dtype: DType, length: int, threads: int, width: float) -> None:
        self.random = random
        self.dtype = dtype
        self.length = length
        self.threads = threads
        self.width = width if dtype.kind == "int" and dtype.bits >= 32 else 1
        self.top = 2 if dtype.is_narrow_float else 8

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
            if self.dtype.is_narrow_float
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

    def specials(self, rows: int) -> Array:
        """Infinities, and NaNs with payloads."""
        is_special = self.random.random((rows, self.length)) < 0.5 * self.dtype.is_float
        return np.where(is_special, self.random.choice(_SPECIALS, is_special.shape), self.whole(rows))

    def zeros(self, rows: int) -> Array:
        return np.zeros((rows, self.length), np.int8)

    def _reals(self, values: Array) -> Array:
        return values if self.dtype.is_float else self.positive(len(values))

    def halves(self, rows: int) -> Array:
        return self._reals(self.whole(rows) * self.random.choice((0.5, 1), (rows, self.length), p=(0.75, 0.25)))

    def between(self, rows: int, low: float, high: float) -> Array:
        return self._reals(self.random.uniform(low, high, (rows, self.length)))

    def scaled(self, rows: int, scale: float, in_half: float) -> Array:
        return self._reals(
            self.random.standard_normal((rows, self.length)) * (in_half if self.dtype.is_narrow_float else scale)
        )

    def codes(self, rows: int, of: DType) -> Array:
        """The finite values of a float8 type. Some rows keep to its zeros and subnormals, and some go a little past."""
        own = self.dtype if self.dtype.is_minifloat else of
        values, shape = (table := float8.values_of(own))[np.isfinite(table)], (rows, self.length)
        tiny = self.random.choice(values[np.abs(values) <= own.format.least_normal], shape)
        kinds = np.arange(rows)[:, None] % 4
        return self._reals(np.where(kinds == 1, tiny, self.random.choice(values, shape) * np.where(kinds == 3, 1.3, 1)))

    def around(self, rows: int, constant: float) -> Array:
        """Some rows stay below a constant, and the others reach it exactly, and pass it."""
        shape = rows, self.length
        values = self.random.uniform(-2, 2, shape) * np.resize((1, 0.25, 0.02), (rows, 1)) * constant
        is_near = (self.random.random(shape) < 0.2) & (np.arange(rows) % 3 == 0)[:, None]
        near = constant * self._signs(rows).astype(np.float64) + self.random.integers(-1, 2, shape) * self.dtype.is_int
        return np.where(is_near, near, values).clip(self.dtype.lowest, self.dtype.highest)


Pattern: TypeAlias = Callable[[Rows, int], Array]
_Named: TypeAlias = dict[str, Pattern]

_ALWAYS: Final[_Named] = {
    "small whole numbers": Rows.whole,
    "negative numbers": Rows.negative,
    "positive numbers": Rows.positive,
    "tied extremes": Rows.ties,
    "equal values": Rows.equal,
    "mostly zeros": Rows.sparse,
    "ones and twos": Rows.factors,
}
TAME: Final[_Named] = {
    "fractions": partial(Rows.between, low=1 / 64, high=63 / 64),
    "small values": partial(Rows.between, low=-1 / 16, high=1 / 16),
    "values just above 1": partial(Rows.between, low=1, high=17 / 16),
    "small positive values": partial(Rows.between, low=1 / 1024, high=1 / 64),
}
"""For outputs that the other patterns never make finite."""


class Patterns(NamedTuple):
    """Those of `scales` and `specials` run once too, but would swamp the others in one trial with them."""

    once: _Named
    repeated: _Named
    scales: _Named
    specials: _Named
    divides: bool
    """Whether integers must keep clear of 0."""


def thresholds(functions: Iterable[Function]) -> list[float]:
    """Return the sizes of the constants that data is clamped to or compared with, if ordinary patterns miss them."""
    found: dict[float, None] = {}
    for function in functions:
        statements = walk(function.body)
        lets = {stmt.var: stmt.value for stmt in statements if isinstance(stmt, Let)}
        for call in subexpressions(*expressions_in(statements)):
            if isinstance(call, Call) and (call.op in ("max", "min") or operator(call.op).is_test):
                args = [lets.get(arg, arg) if isinstance(arg, Var) else arg for arg in call.args]
                if any(arg.dtype.is_float or reads_memory(arg) for arg in args):
                    found |= dict.fromkeys(abs(arg.value) for arg in args if isinstance(arg, Const))
    return [each for each in found if 1e-30 < each < 0.1 or 8 < each < 1e9][:_MAX_CONSTANTS]


def patterns_for(function: Function, reduces: bool, constants: Iterable[float]) -> Patterns:
    statements = walk(function.body)
    combiners = [expr for stmt in statements if isinstance(stmt, Allreduce) for expr in stmt.reducer.combined]
    calls = [each for each in subexpressions(*expressions_in(statements)) if isinstance(each, Call) and each.args]
    in_lets = any(reads_memory(stmt.value) for stmt in statements if isinstance(stmt, Let))
    calls = [call for call in calls if reads_memory(call) or (in_lets and call.uses)] + [
        each for each in subexpressions(*combiners) if isinstance(each, Call)
    ]
    specs = [operator(call.op) for call in calls]
    ops = {spec.combiner if isinstance(spec, WarpReduction) else spec.name for spec in specs}
    has_math = any(isinstance(spec, Math) and not spec.is_test for spec in specs)
    tests = [call for call in calls if operator(call.op).is_test]
    dtypes = [param.dtype for param in function.buffer_params]
    scalars = dict.fromkeys(each.scalar for each in (*dtypes, *(call.dtype for call in calls)))
    has_half, float8s = any(each.is_narrow_float for each in scalars), [each for each in scalars if each.is_minifloat]
    has_floats, has_order = any(each.is_float for each in dtypes), bool(tests or ops & {"max", "min"})
    has_integers = any(call.op == "cast" and call.dtype.is_int and call.args[0].dtype.is_float for call in calls)
    is_bounded = not any(isinstance(stmt, While) for stmt in statements)
    is_nonlinear = has_floats and is_bounded and (has_math or has_order or "/" in ops)
    has_bits = bool(ops & {"&", "|", "and", "or"}) and not all(each.is_float for each in dtypes)
    # Where a NaN ends up under comparisons depends on their order, which a pass may change.
    keeps_nans = has_floats and bool(ops & {"max", "min"}) and not any(test.args[0].dtype.is_float for test in tests)
    once = _wanted(
        (has_half, "a few elements in each row", Rows.few),
        (has_half and has_math, "a few elements far above the rest", Rows.towering),
        (is_bounded, "random values", Rows.anything),
        (has_floats and has_math and is_bounded, "fractions", TAME["fractions"]),
        (has_floats and bool(has_integers or ops & _ROUNDINGS), "exact halves", Rows.halves),
    )
    repeated = _wanted(
        (has_order or has_math or has_half, "one extreme in each row", Rows.extremes),
        (has_bits, "one element set in each row", Rows.one_set),
        (has_bits, "one element clear in each row", Rows.one_clear),
    )
    scales = _wanted(
        (is_nonlinear, "zeros", Rows.zeros),
        (is_nonlinear, "tiny values", partial(Rows.scaled, scale=1e-6, in_half=1e-2)),
        (is_nonlinear and not has_integers, LARGE, partial(Rows.scaled, scale=1e3, in_half=30)),
        *((is_bounded, f"values of all of {each}'s range", partial(Rows.codes, of=each)) for each in float8s),
        *((is_bounded, f"values around {each:g}", partial(Rows.around, constant=each)) for each in constants),
    )
    specials = _wanted(
        (keeps_nans, "a NaN in some rows", Rows.nan),
        (has_floats and is_bounded and not (reduces or has_integers), "infinities and NaNs", Rows.specials),
    )
    divides = any(call.op in DIVISIONS and call.dtype.is_int and call.args[1].uses for call in calls)
    return Patterns(_ALWAYS | once, repeated, scales, specials, divides)


def _wanted(*patterns: tuple[bool, str, Pattern]) -> _Named:
    return {name: pattern for is_wanted, name, pattern in patterns if is_wanted}
