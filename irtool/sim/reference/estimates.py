"""Values with a bound on their error.

A float is computed in float64 and never rounded. Its `slack` bounds how far the same computation can stray when it
is rounded to the declared types, so the tolerance for an output comes out of the arithmetic that made it. Whole
numbers that fit stay exact. An integer or a bool has no slack, or, if rounding could tip it, an infinite one.
"""

from collections.abc import Callable
from itertools import product
from typing import Final, NamedTuple

import numpy as np

from irtool.ir.operation import operator
from irtool.ir.types import FLOAT64, DType
from irtool.ops.math import Math
from irtool.sim import numerics
from irtool.sim.numerics import Array

# The bits of precision, and the smallest number that has them all. Below that, a GPU may flush float32 to zero.
_FORMATS: Final = {
    "float16": (11, 2.0**-24),
    "bfloat16": (8, 2.0**-126),
    "float32": (24, 2.0**-126),
    "float64": (53, 2.0**-1022),
}
_UNROUNDED: Final = ("max", "min", "fabs", "floor", "ceil", "trunc", "round", "nearbyint", "copysign")
_MATH_ERROR: Final = 16  # in roundings: CUDA documents up to 4 units in the last place, and some compose two calls


class Estimate(NamedTuple):
    value: Array
    slack: Array | None = None

    def map(self, change: Callable[[Array], Array]) -> "Estimate":
        """Rearrange the value and its slack alike."""
        if self.slack is None:
            return Estimate(change(self.value))
        return Estimate(*map(change, np.broadcast_arrays(self.value, self.slack)))

    @property
    def bound(self) -> Array:
        return np.zeros(()) if self.slack is None else self.slack

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.value.shape, self.bound.shape)


def held_as(dtype: DType) -> np.dtype[np.generic]:
    return np.dtype(np.float64) if dtype.is_float else numerics.register_type(dtype)


def unit(dtype: DType) -> float:
    """Return the relative error of one rounding."""
    return float(2.0 ** -_FORMATS[dtype.scalar.name][0])


def estimate(value: Array, slack: Array | None) -> Estimate:
    return Estimate(value, slack if slack is not None and slack.any() else None)


def unsure(value: Array, where: Array, slack: Array | None = None) -> Estimate:
    return (
        estimate(value, np.where(where, np.inf, 0 if slack is None else slack))
        if where.any()
        else estimate(value, slack)
    )


def rounded(value: Array, slack: Array | None, dtype: DType, roundings: int = 1) -> Estimate:
    """Add the error of rounding a result. A single rounding leaves alone what the type holds exactly."""
    reach = np.abs(value) if slack is None else np.abs(value) + slack
    is_exact = ~np.isfinite(value)
    if roundings == 1 and slack is None:
        is_exact |= (
            (value == np.rint(value)) & (reach <= 2**53)
            if dtype.scalar is FLOAT64
            else numerics.convert(value, dtype) == value
        )
        if is_exact.all():
            return Estimate(value)
    elif roundings == 1:
        is_exact = is_exact | ((slack == 0) & (numerics.convert(value, dtype) == value) & (dtype.scalar is not FLOAT64))
    error = np.where(reach > dtype.highest, np.inf, reach * (roundings * unit(dtype)) + _FORMATS[dtype.scalar.name][1])
    return estimate(value, np.where(is_exact, 0, error) + (0 if slack is None else slack))


def _spread(function: Callable[..., Array], args: list[Estimate], value: Array) -> Array | None:
    """Return how far a function moves between the corners of its operands' ranges."""
    if all(arg.slack is None for arg in args):
        return None
    is_lost = sum(arg.bound for arg in args) == np.inf
    if value.dtype.kind != "f" and args[0].value.dtype.kind != "f":
        return np.where(is_lost, np.inf, 0.0)
    slack = np.where(is_lost, np.inf, 0.0)
    ends = [
        [arg.value]
        if arg.slack is None or arg.value.dtype.kind != "f"
        else [arg.value - arg.slack, arg.value + arg.slack]
        for arg in args
    ]
    for corner in product(*ends):
        other = function(*corner)
        is_same = (other == value) | ((other != other) & (value != value))
        moved = np.nan_to_num(np.abs(other - value), nan=np.inf, posinf=np.inf) if value.dtype.kind == "f" else np.inf
        slack = np.maximum(slack, np.where(is_same, 0, moved))
    return slack


def operate(op: str, args: list[Estimate], dtype: DType) -> Estimate:
    """Apply an operator whose operands have one type."""
    working = FLOAT64 if dtype.is_float else dtype

    def function(*values: Array) -> Array:
        return numerics.operate(op, list(values), working)

    value = function(*(arg.value for arg in args))
    if all(arg.slack is None for arg in args):
        slack = None
    elif op in ("+", "-"):
        slack = args[0].bound + args[1].bound
    elif op in ("==", "!=") and args[0].value.dtype.kind == "f":
        reach = args[0].bound + args[1].bound
        slack = np.where((reach > 0) & ~(np.abs(args[0].value - args[1].value) > reach), np.inf, 0.0)
    else:
        slack = _spread(function, args, value)
        if op == "/" and dtype.is_float and slack is not None:  # a pole may lie between the corners
            slack = np.where((args[1].bound > 0) & (args[1].bound >= np.abs(args[1].value)), np.inf, slack)
        elif op in ("sin", "cos", "tan", "fmod", "truncmod") and slack is not None:  # and so may a whole period
            slack = np.where(args[0].bound > 0.5, np.inf, slack)
    if not dtype.is_float or op in _UNROUNDED:
        return estimate(value, slack)
    # Compilers turn a division into a product, which rounds twice.
    return rounded(value, slack, dtype, _MATH_ERROR if isinstance(operator(op), Math) else 3 if op == "/" else 1)


def cast(operand: Estimate, dtype: DType) -> Estimate:
    if dtype.is_float:
        return rounded(operand.value.astype(np.float64), operand.slack, dtype)
    if dtype.is_bool:
        return operate("!=", [operand, Estimate(np.zeros(1, operand.value.dtype))], dtype)
    value = numerics.convert(operand.value, dtype)
    return estimate(value, _spread(lambda each: numerics.convert(each, dtype), [operand], value))


def select(test: Estimate, a: Estimate, b: Estimate) -> Estimate:
    slack = None if a.slack is None and b.slack is None else np.where(test.value, a.bound, b.bound)
    return unsure(np.where(test.value, a.value, b.value), test.bound > 0, slack)


def to_bits(operand: Estimate, dtype: DType) -> Array:
    return np.ascontiguousarray(numerics.to_memory(numerics.convert(operand.value, dtype), dtype))


def from_bits(bits: Array, dtype: DType) -> Array:
    return numerics.from_memory(bits.view(numerics.memory_type(dtype)), dtype).astype(held_as(dtype))


def reinterpret(operand: Estimate, source: DType, dtype: DType) -> Estimate:
    is_unsure = (operand.bound > 0) | (operand.value != operand.value)  # a NaN may have any bits
    return unsure(from_bits(to_bits(operand, source), dtype), is_unsure)
