"""The NumPy type of each IR type, and conversions. A type that NumPy lacks is held as a float32 or a byte."""

from functools import cache
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from irtool.interp import float8
from irtool.interp.packing import wrapped
from irtool.ir.types import FLOAT16, INT32, TFLOAT32, DType, require_runnable

Array: TypeAlias = NDArray[Any]

_TFLOAT32_BITS: Final = 0xFFFFE000


def is_emulated(dtype: DType) -> bool:
    """Tell whether NumPy lacks a type."""
    return dtype.bits < 8 or (dtype.is_narrow_float and dtype.scalar is not FLOAT16)


@cache
def register_type(dtype: DType) -> np.dtype[Any]:
    require_runnable(dtype)
    if is_emulated(dtype):
        return np.dtype("float32" if dtype.is_float else f"{dtype.kind}8")
    return np.dtype("uint64" if dtype.kind == "handle" else dtype.scalar.name)


def memory_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.scalar.bytes}") if is_emulated(dtype) else register_type(dtype)


def to_memory(values: Array, dtype: DType) -> Array:
    if dtype.is_minifloat:
        return float8.encoded(values, dtype)
    if dtype.bits < 8:
        return np.asarray(values.view(np.uint8) & (1 << dtype.bits) - 1)
    if dtype.scalar is TFLOAT32:
        return values.view(np.uint32)
    return (values.view(np.uint32) >> 16).astype(np.uint16) if dtype.kind == "bfloat" else values


def from_memory(bits: Array, dtype: DType) -> Array:
    if dtype.is_minifloat:
        return float8.decoded(bits, dtype)
    if dtype.bits < 8:
        return wrapped(bits, dtype)
    if dtype.scalar is TFLOAT32:
        return np.asarray(bits & _TFLOAT32_BITS).view(np.float32)
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32) if dtype.kind == "bfloat" else bits


def as_memory(values: Array, dtype: DType) -> Array:
    """Return an argument, of any shape, as memory holds it."""
    with np.errstate(all="ignore"):
        return to_memory(nearest(values.reshape(-1), dtype), dtype).reshape(values.shape)


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def value_bits(values: Array) -> Array:
    """Return bits that are equal where values are the same. All NaNs are, since a GPU's arithmetic gives only one."""
    return bits_of(np.where(values == values, values, values.dtype.type("nan")) if values.dtype.kind == "f" else values)


def from_scalar(value: float, dtype: DType) -> Array:
    return convert(np.array([value], float if dtype.is_float else register_type(dtype)), dtype)


def nearest(values: Array, dtype: DType) -> Array:
    """Like `convert`, but for values that are only moved: any that the type holds stays as it is."""
    return float8.kept(values, dtype) if dtype.is_minifloat else convert(values, dtype)


def convert(values: Array, dtype: DType) -> Array:
    """Cast as CUDA does: floats round to the nearest, and saturate on their way to an integer, NaN giving 0."""
    if dtype.is_minifloat:
        return float8.rounded(values, dtype)
    if dtype.bits < 8:
        return wrapped(convert(values, INT32).astype(np.uint8), dtype)
    if is_emulated(dtype):
        single = values.astype(np.float32)
        bits = single.view(np.uint32)
        if dtype.scalar is TFLOAT32:  # ties go away from zero
            rounded = (bits + 0x1000) & _TFLOAT32_BITS
        else:
            rounded = (bits + (0x7FFF + (bits >> 16 & 1))) & 0xFFFF0000
        return np.where(np.isnan(single), np.float32("nan"), rounded.view(np.float32))
    wanted = register_type(dtype)
    if dtype.is_int and values.dtype.kind == "f":
        limits = np.iinfo(wanted if dtype.bits >= 32 else np.int32)
        wide = np.nan_to_num(values.astype(np.float64), nan=0.0)
        whole = np.where(wide <= limits.min, limits.min, wide).astype(limits.dtype)
        return np.where(wide >= limits.max, np.array(limits.max, limits.dtype), whole).astype(wanted)
    return values.astype(wanted, copy=False)


def differs(a: Array, b: Array) -> Array:
    """Compare by value, with one NaN equal to another."""
    found: Array = (a != b) & ((a == a) | (b == b))
    return found


def grown(array: Array, length: int, fill: float = 0) -> Array:
    return np.concatenate([array, np.full(length - len(array), fill, array.dtype)])


def run_starts(*keys: Array) -> Array:
    """Flag where sorted keys start a run of equal ones."""
    is_first = np.zeros(len(keys[0]), np.bool_)
    is_first[:1] = True
    for key in keys:
        is_first[1:] |= key[1:] != key[:-1]
    return is_first


def ranks(keys: Array) -> Array:
    """Number the elements in each run of sorted keys from 0."""
    positions = np.arange(len(keys))
    found: Array = positions - np.maximum.accumulate(positions * run_starts(keys))
    return found


def element_name(buffer: str, flags: Array) -> str:
    """Return "B[0, 3]" for the first element that is flagged."""
    return f"{buffer}[{', '.join(map(str, np.unravel_index(np.argmax(flags), flags.shape))) or '()'}]"
