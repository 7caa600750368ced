"""The NumPy type of each IR type, and conversions. bfloat16 and float8 values are held as the float32 they equal."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from irtool.interp import float8
from irtool.ir.types import DType, require_whole_bytes

Array: TypeAlias = NDArray[Any]


def is_emulated(dtype: DType) -> bool:
    """Tell whether NumPy lacks a type."""
    return dtype.kind == "bfloat" or dtype.is_float8


@cache
def register_type(dtype: DType) -> np.dtype[Any]:
    require_whole_bytes(dtype)
    return np.dtype("float32" if is_emulated(dtype) else "uint64" if dtype.kind == "handle" else dtype.scalar.name)


def memory_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype(f"uint{dtype.bits}") if is_emulated(dtype) else register_type(dtype)


def to_memory(values: Array, dtype: DType) -> Array:
    if dtype.is_float8:
        return float8.encoded(values, dtype)
    return (values.view(np.uint32) >> 16).astype(np.uint16) if dtype.kind == "bfloat" else values


def from_memory(bits: Array, dtype: DType) -> Array:
    if dtype.is_float8:
        return float8.decoded(bits, dtype)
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
    return float8.kept(values, dtype) if dtype.is_float8 else convert(values, dtype)


def convert(values: Array, dtype: DType) -> Array:
    """Cast as CUDA does: floats round to the nearest, and saturate on their way to an integer, NaN giving 0."""
    if dtype.is_float8:
        return float8.rounded(values, dtype)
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
