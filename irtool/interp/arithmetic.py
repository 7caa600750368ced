"""The two kinds of arithmetic: in the declared types, and wide. Integers are exact in both."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, Final, TypeAlias

import numpy as np

from irtool.interp import float8
from irtool.interp.numerics import (
    Array,
    convert,
    from_memory,
    from_scalar,
    is_emulated,
    memory_type,
    nearest,
    register_type,
    to_memory,
)
from irtool.ir.nodes import Call, Const
from irtool.ir.types import FLOAT64, DType
from irtool.ops.arithmetic import Combiner, Elementwise

ArrayFunction: TypeAlias = Callable[..., Array]

_FLOAT64: Final = np.dtype(np.float64)
_WORTH_A_CALL: Final = 512  # elements


class Arithmetic:
    """Rounds each result to its declared type, as a GPU does. Narrower floats are computed in float32."""

    is_wide = False
    seeks_order = False
    """Whether it looks at all the terms of an accumulation together, so that loops should be axes if they can."""

    def held(self, dtype: DType) -> np.dtype[Any]:
        """Return the type of the arrays that hold a value."""
        return register_type(dtype)

    def rounded(self, values: Array, dtype: DType) -> Array:
        return convert(values, dtype)

    def constant(self, const: Const) -> Array:
        return _constant(const, self.held(const.dtype))

    def operator(self, call: Call, record: Elementwise) -> ArrayFunction:
        dtype = FLOAT64 if self.is_wide and call.dtype.is_float else call.dtype
        return _operator(record, self.held(call.args[0].dtype), dtype)

    def cast(self, call: Call) -> ArrayFunction:
        return lambda values: self.rounded(values, call.dtype)

    def reinterpret(self, call: Call) -> ArrayFunction:
        source, dtype = call.args[0].dtype, call.dtype

        def function(values: Array) -> Array:
            if self.is_wide and source.is_float:
                values = nearest(self.before_rounding(values, source), source)
            bits = np.ascontiguousarray(to_memory(values, source)).view(memory_type(dtype))
            return from_memory(bits, dtype).astype(self.held(dtype), copy=False)

        return function

    def before_rounding(self, values: Array, dtype: DType) -> Array:
        """Is shown wide floats whose bits are about to be taken."""
        return values

    def variance(self, variances: Array, means: Array, counts: Array, dtype: DType) -> Array:
        """Return the result of a composite reduction from its exact one."""
        return self.rounded(variances, dtype)

    def matmul(self, a: Array, b: Array, c: Array, dtype: DType) -> Array:
        """Return `a @ b + c` for stacks of matrices. A tensor core rounds only the total."""
        return self.rounded(a.astype(_FLOAT64, copy=False) @ b.astype(_FLOAT64, copy=False) + c, dtype)

    def can_fold(self, dtype: DType) -> bool:
        """Tell whether NumPy rounds to a type by itself."""
        return (self.is_wide and dtype.is_float) or not is_emulated(dtype)

    def fold(self, combiner: Combiner, dtype: DType, starts: Array, groups: Array, terms: Array) -> Array:
        """Combine each term, in their order, into the start that its group names. `groups` broadcasts to `terms`."""
        rounds = dtype.is_float and not (self.is_wide or combiner.is_idempotent)
        totals = scattered(getattr(np, combiner.ufunc), starts, groups, terms, keeps_order=rounds)
        if dtype.is_float and combiner.is_idempotent and not totals.all():  # NumPy takes -0.0 and 0.0 as equal
            signs = scattered(getattr(np, combiner.ufunc), np.copysign(1, starts), groups, np.copysign(1, terms))
            totals = np.where(totals == 0, np.copysign(totals, signs), totals)
        return totals


class Wide(Arithmetic):
    """Every float is a float64, and neither a cast between floats nor a store rounds. A constant keeps its value.

    A cast to float8 still saturates: that is a clamp, and not a rounding.
    """

    is_wide = True

    def held(self, dtype: DType) -> np.dtype[Any]:
        return _FLOAT64 if dtype.is_float else register_type(dtype)

    def rounded(self, values: Array, dtype: DType) -> Array:
        values = values.astype(_FLOAT64, copy=False) if dtype.is_float else convert(values, dtype)
        return float8.saturated(values, dtype) if dtype.is_minifloat else values


DECLARED: Final = Arithmetic()
WIDE: Final = Wide()


@lru_cache(maxsize=1 << 12)
def _constant(const: Const, held: np.dtype[Any]) -> Array:
    return from_scalar(const.value, const.dtype).astype(held, copy=False)


@cache
def _operator(record: Elementwise, operand: np.dtype[Any], dtype: DType) -> ArrayFunction:
    function = record.on_arrays(np)
    if operand == np.float16 or (operand == np.bool_ and record.domain == "numbers"):  # NumPy subtracts no bools
        working = np.float32 if operand == np.float16 else np.int8
        return lambda *args: convert(function(*[arg.astype(working) for arg in args]), dtype)
    if isinstance(function, np.ufunc) and not is_emulated(dtype):
        natural = function.resolve_dtypes((*[operand] * function.nin, None))[-1]
        if natural == register_type(dtype):
            return function
    return lambda *args: convert(function(*args), dtype)


def scattered(ufunc: np.ufunc, starts: Array, groups: Array, terms: Array, keeps_order: bool = False) -> Array:
    """Return some starts, with each term combined into the one that its group names."""
    groups = groups.reshape((1,) * (terms.ndim - groups.ndim) + groups.shape)
    folded, totals = [axis for axis in range(terms.ndim) if groups.shape[axis] == 1], starts.copy()
    if not keeps_order:
        terms = ufunc.reduce(terms, tuple(folded), terms.dtype, keepdims=True)
    if len(totals) >= _WORTH_A_CALL and np.array_equal(groups.ravel(), np.arange(len(totals))):
        terms = np.moveaxis(terms, folded, range(len(folded)))
        row = totals.reshape(terms.shape[len(folded) :])
        for position in np.ndindex(terms.shape[: len(folded)]):
            ufunc(row, terms[position], out=row)
    else:
        ufunc.at(totals, np.broadcast_to(groups, terms.shape).ravel(), terms.ravel())
    return totals
