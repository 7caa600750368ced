"""Data types. Each exists once, so `is` compares them."""

from __future__ import annotations

import re
from functools import cache
from typing import Final

from irtool.diagnostics import Diagnostic, Span
from irtool.ir.float_formats import FORMATS, FloatFormat

_INTEGERS: Final = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SUB_BYTE_INTEGERS: Final = ("int2", "uint2", "int4", "uint4")
_BASES: Final = frozenset((*_INTEGERS, *SUB_BYTE_INTEGERS, "int1", *FORMATS, "bool", "handle"))
_NAME: Final = re.compile(r"(\w+?)(?:x([2-9]|[1-5]\d|6[0-4]))?")


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


class DType:
    """A scalar type, or a vector of `lanes` of them. `lowest` and `highest` are its finite limits."""

    def __init__(self, base: str, lanes: int) -> None:
        self.name: Final = base if lanes == 1 else f"{base}x{lanes}"
        family = "float32" if base == "tfloat32" else base.partition("_")[0]
        self.kind: Final = family.rstrip("0123456789")
        self.bits: Final = {"bool": 8, "handle": 64}.get(base) or int(family.removeprefix(self.kind))
        self.lanes: Final = lanes
        self.bytes: Final = self.bytes_of(1)
        self.scalar: Final[DType] = self if lanes == 1 else _intern(base, 1)
        self.is_int: Final = self.kind in ("int", "uint")
        self.is_float: Final = self.kind in ("float", "bfloat")
        self.is_half: Final = self.is_float and self.bits == 16
        self.is_minifloat: Final = self.is_float and self.bits <= 8
        self.is_narrow_float: Final = self.is_float and FORMATS[base].bits < 32
        """Whether it is computed in float32, and then rounded."""
        self.is_bool: Final = self.kind == "bool"
        limits: tuple[float, float] = (0, 1 if self.is_bool else (1 << self.bits) - 1)
        if self.is_float:
            form = FORMATS[base]
            limits = (-form.highest if form.is_signed else form.least, form.highest)
        elif self.kind == "int" and self.bits > 1:  # TVM's int1 holds 0 and 1
            limits = (-(1 << self.bits - 1), (1 << self.bits - 1) - 1)
        self.lowest: Final = limits[0]
        self.highest: Final = limits[1]

    def __repr__(self) -> str:
        return self.name

    @property
    def format(self) -> FloatFormat:
        return FORMATS[self.scalar.name]

    def bytes_of(self, count: int) -> int:
        """Return the room that some values take, packed."""
        return ceil_div(count * self.lanes * self.bits, 8)

    def with_lanes(self, lanes: int) -> DType:
        return self if lanes == self.lanes else _intern(self.scalar.name, lanes)

    def wrap(self, value: int) -> int:
        """Return the value that an integer of this type holds after overflow."""
        lowest = int(self.lowest)
        return (value - lowest) % (1 << self.bits) + lowest


@cache
def _intern(base: str, lanes: int) -> DType:
    return DType(base, lanes)


@cache
def find_dtype(name: str) -> DType | None:
    match = _NAME.fullmatch("bool" if name == "uint1" else name.replace("custom[tfloat32]", "tfloat32"))
    return _intern(match[1], int(match[2] or 1)) if match and match[1] in _BASES else None


def require_runnable(dtype: DType, span: Span | None = None) -> None:
    if dtype.bits in (1, 6):
        raise Diagnostic("unsupported", f"the type {dtype.scalar} is read and printed, but not run or emitted", span)


SCALARS: Final = (*_INTEGERS, *(name for name, form in FORMATS.items() if form.bits % 8 == 0), "bool")
"""The types that run, but for tfloat32 and those of less than a byte."""
FLOAT8S: Final = tuple(name for name, form in FORMATS.items() if form.bits == 8)
MINIFLOATS: Final = (*FLOAT8S, "float4_e2m1fn")
BOOL: Final = _intern("bool", 1)
INT32: Final = _intern("int32", 1)
INT64: Final = _intern("int64", 1)
UINT8: Final = _intern("uint8", 1)
UINT16: Final = _intern("uint16", 1)
UINT32: Final = _intern("uint32", 1)
UINT64: Final = _intern("uint64", 1)
FLOAT16: Final = _intern("float16", 1)
BFLOAT16: Final = _intern("bfloat16", 1)
FLOAT8_E4M3FN: Final = _intern("float8_e4m3fn", 1)
FLOAT8_E5M2: Final = _intern("float8_e5m2", 1)
TFLOAT32: Final = _intern("tfloat32", 1)
FLOAT32: Final = _intern("float32", 1)
FLOAT64: Final = _intern("float64", 1)
HANDLE: Final = _intern("handle", 1)
