"""Elements of less than a byte. Each is held in a byte of its own, and memory packs them from the low bits up."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from irtool.ir.types import DType


def wrapped(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Return the integers that the low bits of some bytes stand for."""
    spare = 8 - dtype.bits
    return np.asarray((values.view(np.uint8) << spare).view(f"{dtype.kind}8") >> spare)


def joined(parts: NDArray[Any], bits: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Join parts of so many bits, which lie along the first axis, into unsigned integers."""
    shifts = (np.arange(len(parts)) * bits).astype(dtype).reshape(-1, *[1] * (parts.ndim - 1))
    return np.asarray(np.bitwise_or.reduce(parts.astype(dtype) << shifts, axis=0))


def split(words: NDArray[Any], bits: int, count: int) -> NDArray[np.uint8]:
    """The inverse of `joined`."""
    shifts = (np.arange(count) * bits).astype(words.dtype).reshape(-1, *[1] * words.ndim)
    return np.asarray(words >> shifts & (1 << bits) - 1).astype(np.uint8)


def packed(codes: NDArray[Any], dtype: DType) -> NDArray[np.uint8]:
    """Return the bytes of a row of elements. Those of a type with whole bytes are packed already."""
    if dtype.bits >= 8:
        return codes
    count = 8 // dtype.bits
    codes = np.pad(codes & (1 << dtype.bits) - 1, (0, -len(codes) % count))
    return joined(codes.reshape(-1, count).T, dtype.bits, np.dtype(np.uint8))


def unpacked(image: NDArray[np.uint8], dtype: DType) -> NDArray[np.uint8]:
    return image if dtype.bits >= 8 else split(image, dtype.bits, 8 // dtype.bits).T.ravel()
