"""The encodings of the floating-point types."""

from math import ldexp
from typing import Final, Literal, NamedTuple


class FloatFormat(NamedTuple):
    """The widths of the fields, and which codes are not finite.

    "ieee" has infinities and NaNs. In "fn" only the magnitude of all ones is a NaN, and in "fnuz" only the code of
    -0.0. "fnu" is "fn" with no sign and no zero, and "finite" has no NaN at all.
    """

    exponent: int
    fraction: int
    bias: int
    specials: Literal["ieee", "fn", "fnuz", "fnu", "finite"] = "ieee"

    @property
    def is_signed(self) -> bool:
        return self.specials != "fnu"

    @property
    def bits(self) -> int:
        return self.is_signed + self.exponent + self.fraction

    @property
    def highest_code(self) -> int:
        """That of the largest finite value."""
        reserved = {"ieee": 1 << self.fraction, "fn": 1, "fnu": 1}.get(self.specials, 0)
        return (1 << self.exponent + self.fraction) - 1 - reserved

    @property
    def nan_code(self) -> int:
        """That of the NaN which a conversion gives."""
        return (1 << self.exponent + self.fraction) - (self.specials != "fnuz")

    @property
    def highest(self) -> float:
        exponent, fraction = divmod(self.highest_code, 1 << self.fraction)
        return ldexp((1 << self.fraction) + fraction, exponent - self.bias - self.fraction)

    @property
    def least_normal(self) -> float:
        return ldexp(1, self.is_signed - self.bias)

    @property
    def least(self) -> float:
        """The smallest value above 0."""
        return ldexp(self.least_normal, -self.fraction)


FORMATS: Final = {
    "float16": FloatFormat(5, 10, 15),
    "bfloat16": FloatFormat(8, 7, 127),
    "float32": FloatFormat(8, 23, 127),
    "tfloat32": FloatFormat(8, 10, 127),  # in the high bits of a word
    "float64": FloatFormat(11, 52, 1023),
    "float8_e4m3fn": FloatFormat(4, 3, 7, "fn"),
    "float8_e5m2": FloatFormat(5, 2, 15),
    "float8_e3m4": FloatFormat(3, 4, 3),
    "float8_e4m3": FloatFormat(4, 3, 7, "fn"),  # as TileLang means it, and TVM's `max_value`, though not ml_dtypes
    "float8_e4m3fnuz": FloatFormat(4, 3, 8, "fnuz"),
    "float8_e4m3b11fnuz": FloatFormat(4, 3, 11, "fnuz"),
    "float8_e5m2fnuz": FloatFormat(5, 2, 16, "fnuz"),
    "float8_e8m0fnu": FloatFormat(8, 0, 127, "fnu"),
    "float6_e2m3fn": FloatFormat(2, 3, 1, "finite"),
    "float6_e3m2fn": FloatFormat(3, 2, 3, "finite"),
    "float4_e2m1fn": FloatFormat(2, 1, 1, "finite"),
}
