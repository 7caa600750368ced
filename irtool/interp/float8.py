"""Conversions between the floats of 8 or 4 bits, whose values are held as float32, and their codes.

ml_dtypes rounds and encodes. It is slow to import, so that waits until a float8 value turns up.
"""

from functools import cache
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from irtool.ir.float_formats import FORMATS
from irtool.ir.types import DType

_QUIET_NAN: Final = 0x7FC00000


@cache
def _element_type(dtype: DType) -> Any:
    import ml_dtypes

    return getattr(ml_dtypes, next(name for name, form in FORMATS.items() if form == dtype.format))


@cache
def values_of(dtype: DType) -> NDArray[np.float32]:
    """Return the value of each code. A NaN has its code as its payload, so that a copy keeps every bit."""
    codes = np.arange(1 << dtype.bits, dtype=np.uint32)
    values = codes.astype(np.uint8).view(_element_type(dtype)).astype(np.float32)
    return np.where(np.isnan(values), (codes | _QUIET_NAN).view(np.float32), values)


def decoded(codes: NDArray[Any], dtype: DType) -> NDArray[np.float32]:
    return np.asarray(values_of(dtype)[codes])


def saturated(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Clamp floats, infinities too, to a type's finite range. One with no sign takes their magnitudes."""
    return np.asarray((values if dtype.format.is_signed else np.abs(values)).clip(dtype.lowest, dtype.highest))


def rounded(values: NDArray[Any], dtype: DType) -> NDArray[np.float32]:
    """Convert as CUDA's types do: saturate, then take ties to even. A scale factor, float8_e8m0fnu, rounds up."""
    form = dtype.format
    values = values if values.dtype == np.float64 else values.astype(np.float32, copy=False)
    with np.errstate(invalid="ignore"):
        values = saturated(values, dtype)
        if not form.is_signed:
            fraction, exponent = np.frexp(values)
            values = np.ldexp(np.ceil(2 * fraction), exponent - 1)
        codes = np.asarray(_rounded_to_odd(values)).astype(_element_type(dtype)).view(np.uint8)
    return decoded(np.where(np.isnan(values), np.uint8(form.nan_code), codes), dtype)


def _rounded_to_odd(values: NDArray[Any]) -> NDArray[Any]:
    """Narrow to float32 in the one way after which a second rounding is right. ml_dtypes may go through float32."""
    if values.dtype == np.float32:
        return values
    single = np.asarray(values, np.float32)
    bits = single.view(np.uint32) - (np.abs(single) > np.abs(values))
    return np.asarray(bits | (single != values)).view(np.float32)


def encoded(values: NDArray[np.float32], dtype: DType) -> NDArray[np.uint8]:
    """Return the codes of values that the type holds."""
    with np.errstate(invalid="ignore"):
        codes = values.astype(_element_type(dtype)).view(np.uint8)
    if not (is_nan := np.isnan(values)).any():
        return codes
    payloads = values.view(np.uint32).astype(np.uint8)
    own = np.where(np.isnan(values_of(dtype).take(payloads, mode="wrap")), payloads, np.uint8(dtype.format.nan_code))
    return np.where(is_nan, own, codes)


def kept(values: NDArray[Any], dtype: DType) -> NDArray[np.float32]:
    """Like `rounded`, but an infinity or a NaN that the type holds stays as it is."""
    nearest = rounded(values, dtype)
    if np.isfinite(values).all():
        return nearest
    is_held = np.isnan(values) | (np.isinf(values) & (dtype.format.specials == "ieee"))
    return decoded(encoded(np.where(is_held, values, nearest).astype(np.float32), dtype), dtype)
