"""What each operator computes, on NumPy arrays. bfloat16 values are held as the float32 that they equal."""

from functools import cache
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from irtool.ir.operation import operations, operator
from irtool.ir.types import DType
from irtool.ops.arithmetic import Combiner, Elementwise
from irtool.ops.warp import Shuffle

Array: TypeAlias = NDArray[Any]


@cache
def register_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype({"bfloat": "float32", "handle": "uint64"}.get(dtype.kind, dtype.scalar.name))


def memory_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype("uint16") if dtype.kind == "bfloat" else register_type(dtype)


def to_memory(values: Array, dtype: DType) -> Array:
    return (values.view(np.uint32) >> 16).astype(np.uint16) if dtype.kind == "bfloat" else values


def from_memory(bits: Array, dtype: DType) -> Array:
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32) if dtype.kind == "bfloat" else bits


def as_memory(values: Array, dtype: DType) -> Array:
    """Return an argument, of any shape, as memory holds it."""
    with np.errstate(all="ignore"):
        return to_memory(convert(values.reshape(-1), dtype), dtype).reshape(values.shape)


def from_scalar(value: float, dtype: DType) -> Array:
    return convert(np.array([value], float if dtype.is_float else register_type(dtype)), dtype)


def convert(values: Array, dtype: DType) -> Array:
    """Cast as CUDA does: floats round to the nearest, and saturate on their way to an integer, NaN giving 0."""
    if dtype.kind == "bfloat":
        single = values.astype(np.float32)
        bits = single.view(np.uint32)
        rounded = (bits + (0x7FFF + (bits >> 16 & 1))) & 0xFFFF0000
        return np.where(np.isnan(single), np.float32("nan"), rounded.view(np.float32))
    wanted = register_type(dtype)
    if dtype.is_int and values.dtype.kind == "f":
        limits = np.iinfo(wanted if dtype.bits >= 32 else np.int32)
        wide = np.nan_to_num(values.astype(np.float64), nan=0.0)
        whole = np.where(wide <= limits.min, limits.min, wide).astype(limits.dtype)
        return np.where(wide >= limits.max, np.array(limits.max, limits.dtype), whole).astype(wanted)
    return values.astype(wanted, copy=False)


FOLDS: Final[dict[str, np.ufunc]] = {
    op.name: getattr(np, op.ufunc) for op in operations().values() if isinstance(op, Combiner)
}
"""The operators that can reduce an array in one call."""

_FUNCTIONS: Final = {op.name: op.on_arrays(np) for op in operations().values() if isinstance(op, Elementwise)}


def operate(op: str, operands: list[Array], result: DType) -> Array:
    """Apply an operator whose operands have one type. Half precision is computed in float32, and rounded."""
    if operands[0].dtype == np.float16:
        operands = [operand.astype(np.float32) for operand in operands]
    elif result.is_bool and op in ("-", "/"):
        operands = [operand.astype(np.int8) for operand in operands]
    return convert(_FUNCTIONS[op](*operands), result)


def shuffle_source(op: str, lanes: Array, amount: Array, width: Array, warp_size: int) -> Array:
    """Return the lane that each reads. One that would leave its segment of `width` lanes reads itself."""
    spec = operator(op)
    assert isinstance(spec, Shuffle)
    return np.asarray(spec.source(lanes, amount.astype(np.int64) % warp_size, width))


def element_name(buffer: str, flags: Array) -> str:
    """Return "B[0, 3]" for the first element that is flagged."""
    return f"{buffer}[{', '.join(map(str, np.unravel_index(np.argmax(flags), flags.shape))) or '()'}]"
