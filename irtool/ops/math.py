"""Functions of floats."""

import math
from collections.abc import Sequence
from typing import Any, Final

from irtool.ir.nodes import Call, Expr
from irtool.ir.types import DType
from irtool.ops.arithmetic import Domain, Elementwise


class Math(Elementwise):
    """Its C text is its helper if it has one, and otherwise the math library's function `c`, by default its `name`."""

    arity: int = 1
    domain: Domain = "floats"
    c: str = ""
    is_exact: bool = False
    """Whether its result never needs rounding."""


class Scaling(Math):
    """Its second operand is an exponent, of any type."""

    arity: int = 2
    unifies: bool = False

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        fits = args[1].dtype.lanes in (1, args[0].dtype.lanes) and args[1].dtype.kind != "handle"
        return super().misuse(args[:1], result) if fits else f"cannot scale {args[0].dtype} by {args[1].dtype}"


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return a sum, and its rounding error (Knuth)."""
    part = (total := a + b) - a
    return total, (a - (total - part)) + (b - part)


def _split(a: Any) -> tuple[Any, Any]:
    """Return two halves of a float64, whose products are exact (Veltkamp)."""
    high = (big := a * (2**27 + 1)) - (big - a)
    return high, a - high


def _odd_sum(np: Any, a: Any, b: Any) -> Any:
    """Add float64s, rounding to odd, after which a rounding to fewer bits is as good as the only one."""
    total, error = _two_sum(a, b)
    moves = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total)


def _fused(np: Any, x: Any, y: Any, z: Any) -> Any:
    """float64 follows Boldo and Melquiond, with the factors scaled to about 1 so that no part leaves its range.

    Only a float64 result that is not normal may be rounded twice.
    """
    if x.dtype != np.float64:
        return _odd_sum(np, x.astype(float) * y, z.astype(float)).astype(np.float32)
    (a, a_exponent), (b, b_exponent) = np.frexp(x), np.frexp(y)
    (c, c_exponent), scale = np.frexp(z), a_exponent + b_exponent
    gap = c_exponent - scale
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    low = ((a_high * b_high - a * b) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, error = _two_sum(np.ldexp(c, np.clip(gap, -300, 300)), a * b)
    fused = np.ldexp(total + _odd_sum(np, error, low), scale)
    is_plain = ~np.isfinite(a * b) | (a * b == 0) | (z == 0)
    return np.where(is_plain, x * y + z, np.where(np.isfinite(z) & (gap < 300), fused, z))


def _scaled(np: Any, x: Any, exponent: Any) -> Any:
    return np.ldexp(x, np.nan_to_num(exponent.astype(float)).clip(-4096, 4096).astype(np.int32))


def _narrow_operands(call: Call) -> str:
    return f"of {call.dtype}" * call.dtype.is_narrow_float


def _helpers(name: str, single: str, double: str) -> dict[str, str]:
    return {
        f"{name}:float32": f"$inline float $name(float x) {{ return {single}; }}",
        f"{name}:float64": f"$inline double $name(double x) {{ return {double}; }}",
    }


_ROUNDED: Final = "exp exp2 log2 log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

OPERATIONS: Final = (
    *(Math(name=name, compute=getattr(math, name)) for name in _ROUNDED.split()),
    *(Math(name=name, compute=getattr(math, name), is_exact=True) for name in ("fabs", "floor", "ceil", "trunc")),
    *(Math(name=name, compute=getattr(math, name), arity=2) for name in ("pow", "fmod", "atan2", "hypot")),
    *(Math(name=name, compute=getattr(math, name), is_test=True) for name in ("isnan", "isinf", "isfinite")),
    *(
        Math(name=name, summary="Ties go to even", compute=round, array="rint", c="nearbyint", is_exact=True)
        for name in ("round", "nearbyint")
    ),
    Math(name="copysign", compute=math.copysign, arity=2, is_exact=True),
    Math(name="fma", summary="x * y + z, rounded once", arity=3, unifies=False, array=_fused),
    Math(name="nextafter", arity=2, gap=_narrow_operands),
    Scaling(
        name="ldexp",
        summary="x * 2^n. A float `n` is rounded towards zero",
        array=_scaled,
        helpers={
            "ldexp:float": """$inline $T $name($T x, double n) {
  return ($T)ldexp((double)x, n != n ? 0 : (int)fmax(fmin(n, 4096.0), -4096.0));
}"""
        },
    ),
    Math(name="log", compute=lambda x: math.log(x) if x else -math.inf),
    Math(name="erf", compute=math.erf, array=lambda np, x: np.vectorize(math.erf, otypes=[float])(x)),
    Math(
        name="exp10",
        compute=lambda x: 10.0**x,
        array=lambda np, x: np.power(x.dtype.type(10), x),
        helpers=_helpers("c exp10", "powf(10.0f, x)", "pow(10.0, x)"),
    ),
    Math(
        name="rsqrt",
        compute=lambda x: 1 / math.sqrt(x),
        array=lambda np, x: 1 / np.sqrt(x),
        helpers=_helpers("c rsqrt", "1.0f / sqrtf(x)", "1.0 / sqrt(x)"),
    ),
    Math(
        name="sigmoid",
        compute=lambda x: 1 / (1 + math.exp(-x)),
        array=lambda np, x: 1 / (1 + np.exp(-x)),
        helpers=_helpers("sigmoid", "1.0f / (1.0f + expf(-x))", "1.0 / (1.0 + exp(-x))"),
    ),
)
