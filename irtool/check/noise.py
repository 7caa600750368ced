"""Wide arithmetic with random errors, which measures how far the outputs of a function can move.

A bound on the error grows with every operation until it allows anything. A sample of it does not. It also shows the
outputs that a tie or a threshold makes jump, however that happens.
"""

from collections.abc import Set
from functools import cache
from math import frexp, isfinite, log2
from typing import Final

import numpy as np

from irtool.check.compare import Seed
from irtool.interp.arithmetic import ArrayFunction, Wide, scattered
from irtool.interp.numerics import Array, bits_of, nearest
from irtool.interp.program import Program
from irtool.ir.nodes import Call, Const
from irtool.ir.operation import operator
from irtool.ir.types import FLOAT32, FLOAT64, DType
from irtool.ops.arithmetic import Combiner, Elementwise
from irtool.ops.composite import is_composite
from irtool.ops.math import Math

_REORDERING: Final = 2.0**-44  # far above what reordering costs a float64, and far below a float32's rounding
_LIBRARY_ERROR: Final = 8  # in roundings: CUDA documents up to 4 units in the last place
_MIX: Final = np.uint64(0x9E3779B97F4A7C15)
_SIGN_AND_FRACTION: Final = np.uint64(0x800F_FFFF_FFFF_FFFF)
_HALF: Final = np.uint64(0x3FE0_0000_0000_0000)


def unit(dtype: DType) -> float:
    """Return the relative error of one rounding."""
    return 0.5 ** (dtype.format.fraction + 1)


def least_error(dtype: DType) -> float:
    """A GPU may flush a value of float32's range, or a wider one, to zero if it is not normal."""
    return dtype.format.least if dtype.format.exponent < 8 else dtype.format.least_normal


def _is_unrounded(record: Elementwise) -> bool:
    return record.is_idempotent if isinstance(record, Combiner) else isinstance(record, Math) and record.is_exact


def has_jumps(program: Program) -> bool:
    """Tell whether a small change in a float can make a large one in a result."""
    return any(
        is_composite(call)
        or not call.dtype.is_float
        or (isinstance(record := operator(call.op), Math) and (record.is_exact or record.arity > 1))
        for call in program.expressions
        if isinstance(call, Call) and any(arg.dtype.is_float for arg in call.args)
    )


def folded_constants(source: Program, stage: Program) -> set[float]:
    """Return the constants that a compiler may have computed in their own type, or computed others from."""

    def uses(program: Program) -> set[tuple[str, float, DType]]:
        calls = (each for each in program.expressions if isinstance(each, Call))
        found = {(call.op, arg.value, arg.dtype) for call in calls for arg in call.args if isinstance(arg, Const)}
        found |= {("", each.value, each.dtype) for each in program.expressions if isinstance(each, Const)}
        return {each for each in found if each[2].is_float and isfinite(each[1])}

    def long(constants: set[tuple[str, float, DType]]) -> set[float]:
        """A power of two, or a float32 of a few bits, is hardly ever the result of rounding."""
        return {value for _, value, dtype in constants if frexp(value)[0] * (2 if dtype.is_narrow_float else 4096) % 1}

    ours, theirs = uses(source), uses(stage)
    return set() if ours == theirs else long(ours ^ theirs) or long(ours)


def rounded_by_hand(source: Program, stage: Program) -> DType | None:
    """Return the coarsest float type that only one of two functions converts to or computes in.

    The other may round to it with integer operations on a wider float's bits, as TVM's legalisations do. Wide
    arithmetic cannot undo that.
    """

    def computed(calls: list[Call]) -> set[DType]:
        own = (call for call in calls if call.op == "cast" or isinstance(operator(call.op), Elementwise))
        return {call.dtype.scalar for call in own if call.dtype.is_narrow_float}

    ours, theirs = ([each for each in side.expressions if isinstance(each, Call)] for side in (source, stage))
    if not any(call.op == "reinterpret" and call.args[0].dtype.is_float for call in ours + theirs):
        return None
    return max(computed(ours) ^ computed(theirs), key=lambda dtype: (unit(dtype), dtype.name), default=None)


class _Noise(Wide):
    seeks_order = True
    rounds: bool
    """Whether it stands for the declared types."""
    spares_exact: bool

    def random(self, values: Array) -> Array:
        """Return a number from 0.5 to 1, of either sign, for each value."""
        raise NotImplementedError

    def format(self, dtype: DType) -> tuple[float, float]:
        """Return the relative error of one addition, and the largest finite value."""
        raise NotImplementedError

    def perturbed(self, values: Array, relative: float, dtype: DType) -> Array:
        """Move the values that a type does not hold as its rounding might."""
        if (is_exact := nearest(values, dtype) == values).all():
            return values
        random = self.random(values)
        return np.where(is_exact, values, values * (1 + random * relative) + random * least_error(dtype))

    def before_rounding(self, values: Array, dtype: DType) -> Array:
        return self.perturbed(values, 2 * unit(dtype), dtype)

    def fold(self, combiner: Combiner, dtype: DType, starts: Array, groups: Array, terms: Array) -> Array:
        """The terms may come in any order. A total that could overflow in one of those is a NaN."""
        totals = super().fold(combiner, dtype, starts, groups, terms)
        if not dtype.is_float or combiner.is_idempotent:
            return totals

        def summed(measure: ArrayFunction) -> Array:
            return scattered(np.add, measure(starts), groups, measure(terms))

        (error, highest), identity = self.format(dtype), combiner.identity(dtype)
        spread = error * np.sqrt(summed(lambda each: (each != identity).astype(np.float32)))
        is_whole = summed(lambda each: each != np.rint(each)) == 0
        if identity:
            reach = np.abs(totals)
            may_overflow = summed(lambda each: np.abs(np.log2(np.abs(each + (each == 0))))) > log2(highest) - 2
        else:  # whole numbers add exactly while all those of one sign together fit
            reach = ((mass := summed(np.abs)) + np.abs(totals)) / 2
            may_overflow = mass > highest
        return self._in_any_order(totals, dtype, spread, reach, is_whole, may_overflow)

    def matmul(self, a: Array, b: Array, c: Array, dtype: DType) -> Array:
        totals, mass = super().matmul(a, b, c, dtype), np.abs(a) @ np.abs(b) + np.abs(c)
        a_whole, b_whole, c_whole = (each == np.rint(each) for each in (a, b, c))
        is_whole = a_whole.all(2, keepdims=True) & b_whole.all(1, keepdims=True) & c_whole
        error, highest = self.format(dtype)
        spread = error * np.sqrt(a.shape[2] + 1)
        return self._in_any_order(totals, dtype, spread, (mass + np.abs(totals)) / 2, is_whole, mass > highest)

    def _in_any_order(
        self, totals: Array, dtype: DType, spread: Array, reach: Array, is_whole: Array, may_overflow: Array
    ) -> Array:
        """`reach` is the size of the partial results, and `spread` the relative error of all the steps together."""
        is_exact = self.spares_exact & is_whole & (reach * unit(dtype if self.rounds else FLOAT64) <= 1)
        if is_exact.all() and not may_overflow.any():
            return totals
        moved = np.where(is_exact, totals, totals + self.random(totals) * spread * reach)
        return np.where(np.isfinite(totals), np.where(may_overflow, np.nan, moved), totals)

    def variance(self, variances: Array, means: Array, counts: Array, dtype: DType) -> Array:
        """Welford's method loses a rounding of the mean at each element, and that counts against the deviations."""
        error, highest = self.format(FLOAT64 if dtype is FLOAT64 else FLOAT32)
        moved = error * np.sqrt(counts + 2) * np.hypot(means, deviations := np.sqrt(variances))
        result = np.abs(variances + self.random(variances) * moved * (2 * deviations + moved))
        result = np.where(variances * counts > highest / 4, np.inf, result)
        return self.perturbed(result, unit(dtype), dtype) if self.rounds else result


class Reordering(_Noise):
    """Errs as a rewrite that keeps the function may: in the last bits of a float64, and in some folded constants.

    The error follows from the value, so values that are computed alike stay equal. An exact result stays as it is.
    A cast to the type `by_hand` may round, and so may taking a wider float's bits.
    """

    rounds = False
    spares_exact = True

    def __init__(self, seed: Seed, constants: Set[float], by_hand: DType | None = None) -> None:
        self._salt = np.random.default_rng(seed).integers(1 << 63, dtype=np.uint64)
        self._constants = constants
        self._by_hand = by_hand
        self.has_erred = False

    def random(self, values: Array) -> Array:
        bits, self.has_erred = bits_of(values) ^ self._salt, True
        bits = (bits ^ bits >> np.uint64(32)) * _MIX
        mixed: Array = (bits ^ bits >> np.uint64(29)) * _MIX & _SIGN_AND_FRACTION | _HALF
        return mixed.view(np.float64)

    def format(self, dtype: DType) -> tuple[float, float]:
        return _REORDERING, (dtype if dtype.is_minifloat else FLOAT64).highest

    def constant(self, const: Const) -> Array:
        value = super().constant(const)
        if not const.dtype.is_float or const.value not in self._constants:
            return value
        return value + self.random(value) * max(abs(const.value) * 2 * unit(const.dtype), least_error(const.dtype))

    def reinterpret(self, call: Call) -> ArrayFunction:
        function, source, narrow = super().reinterpret(call), call.args[0].dtype, self._by_hand
        if narrow is None or not source.is_float or source.bits <= narrow.bits:
            return function

        def noisy(values: Array) -> Array:
            """A value that only wide arithmetic holds has the bits of an infinity. As 0, it shows as a jump."""
            values = self.perturbed(values, 2 * unit(narrow), narrow)
            return function(np.where(np.isfinite(values) & (np.abs(values) > source.highest), 0, values))

        return noisy

    def cast(self, call: Call) -> ArrayFunction:
        function, dtype = super().cast(call), call.dtype.scalar
        if dtype is not self._by_hand:
            return function
        return lambda values: self.perturbed(function(values), unit(dtype), dtype)

    def operator(self, call: Call, record: Elementwise) -> ArrayFunction:
        function = super().operator(call, record)
        if not call.dtype.is_float or _is_unrounded(record):
            return function
        can_underflow = call.op not in ("+", "-")

        def noisy(*args: Array) -> Array:
            exact = function(*args)
            values, is_kept = exact, exact.astype(np.float32) == exact
            if not is_kept.all():
                for arg in args:
                    is_kept = is_kept | (np.abs(exact) == np.abs(arg))
                values = np.where(is_kept, exact, exact * (1 + self.random(exact) * _REORDERING))
            if (is_lost := np.isinf(exact) | ((exact == 0) & can_underflow)).any():
                for arg in args:  # even a float64 can go out of range, and another order need not
                    is_lost = is_lost & np.isfinite(arg) & (arg != 0)
            if is_lost.any():
                edge = np.where(exact == 0, least_error(FLOAT64), FLOAT64.highest) * np.abs(self.random(exact))
                values = np.where(is_lost, np.copysign(edge, exact), values)
            return values

        def saturating(*args: Array) -> Array:
            """Another order, or a wider type, may saturate elsewhere."""
            values = noisy(*args)
            self.has_erred |= bool((np.abs(values) > call.dtype.highest).any())
            return self.rounded(values, call.dtype)

        return saturating if call.dtype.is_minifloat else noisy


class Rounding(_Noise):
    """Errs as the declared types may, times `margin` from float32 up.

    Unless it `spares_exact` results, it stands for any formula for them, and not only for the one that is written.
    """

    rounds = True

    def __init__(self, seed: Seed, margin: float, spares_exact: bool) -> None:
        self._generator = np.random.default_rng(seed)
        self._margin = margin
        self.spares_exact = spares_exact

    def random(self, values: Array) -> Array:
        table = _table()
        start = int(self._generator.integers(len(table) // 2))
        own = table[start : start + values.size]
        return own.reshape(values.shape) if len(own) == values.size else np.resize(own, values.shape)

    def format(self, dtype: DType) -> tuple[float, float]:
        return unit(dtype) * (1 if dtype.is_narrow_float else 2), dtype.highest

    def cast(self, call: Call) -> ArrayFunction:
        function, source, dtype = super().cast(call), call.args[0].dtype, call.dtype
        if not dtype.is_float or (source.is_float and source.bits < dtype.bits and source.format.is_signed):
            return function
        return lambda values: _within(self.perturbed(function(values), unit(dtype), dtype), dtype)

    def operator(self, call: Call, record: Elementwise) -> ArrayFunction:
        function, dtype = super().operator(call, record), call.dtype
        if not dtype.is_float or _is_unrounded(record):
            return function
        # Compilers turn a division into a product, which rounds twice.
        roundings = _LIBRARY_ERROR if isinstance(record, Math) else 2 if call.op == "/" else 1
        error = unit(dtype) * (2 if dtype.is_narrow_float else max(roundings * 2, self._margin))

        def noisy(*args: Array) -> Array:
            values = function(*args)
            if self.spares_exact and roundings == 1:
                return _within(self.perturbed(values, error, dtype), dtype)
            random = self.random(values)
            return _within(values * (1 + random * error) + random * ((values != 0) * least_error(dtype)), dtype)

        return noisy


def _within(values: Array, dtype: DType) -> Array:
    overflows = np.abs(values) > dtype.highest
    beyond = dtype.highest if dtype.is_minifloat else np.inf
    return np.where(overflows, np.copysign(beyond, values), values) if overflows.any() else values


@cache
def _table() -> Array:
    uniform = np.random.default_rng(0).uniform(-0.5, 0.5, 1 << 17)
    table: Array = uniform + np.copysign(0.5, uniform)
    return table
