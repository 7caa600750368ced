"""Functions of floats."""

import math
from typing import Final

from irtool.ops.arithmetic import Domain, Elementwise


class Math(Elementwise):
    """Its C text is its helper if it has one, and otherwise the math library's function `c`, by default its `name`."""

    arity: int = 1
    domain: Domain = "floats"
    c: str = ""
    is_exact: bool = False
    """Whether its result never needs rounding."""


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
