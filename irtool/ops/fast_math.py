"""TileLang's names for CUDA's fast and exactly rounded functions. An approximation runs as the precise function."""

from collections.abc import Callable
from functools import partial
from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Call, Expr
from irtool.ir.types import FLOAT32, FLOAT64
from irtool.ops.expanded import Expanded, Site


def _reciprocal(x: Expr) -> Expr:
    return build.apply("/", build.const(1, x.dtype), x)


def _round_away(x: Expr) -> Expr:
    wide = x if x.dtype is FLOAT64 else build.cast(x, FLOAT32.with_lanes(x.dtype.lanes))
    return Call(f"round_away:call_pure_extern:round{'f' * (wide.dtype is not FLOAT64)}", (wide,), wide.dtype)


def _clamped(x: Expr, limit: Expr) -> Expr:
    return build.apply("copysign", build.apply("min", build.absolute(x), limit), x)


def _function(name: str, meaning: str | Callable[..., Expr], summary: str, arity: int = 1, mode: str = "") -> Expanded:
    """With a `mode`, its last operand says how it rounds."""
    function = partial(build.apply, meaning) if isinstance(meaning, str) else meaning

    def expand(site: Site, *operands: Expr | str) -> Expr:
        if operands[arity:] not in ((), ("rn",)):
            message = f"the rounding mode `{operands[arity]}` is not supported"
            raise Diagnostic("unsupported", message, site.span, help='only "rn", to the nearest, is')
        return function(*operands[:arity])

    return Expanded(name=name, summary=summary, forms="v" * arity + mode, result=None, expand=expand)


_APPROXIMATED: Final = ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan")
_ROUNDED: Final = 'With the mode "rn": the operator, rounded to the nearest'
_PLAIN: Final = "The plain operator"

OPERATIONS: Final = (
    *(_function(f"__{name}", name, "The function of that name") for name in _APPROXIMATED),
    *(
        _function(f"ieee_{name}", op, _ROUNDED, 2, "s")
        for name, op in (("add", "+"), ("sub", "-"), ("mul", "*"), ("fdiv", "/"))
    ),
    _function("ieee_fmaf", "fma", _ROUNDED, 3, "s"),
    _function("ieee_frcp", _reciprocal, _ROUNDED, mode="s"),
    _function("ieee_fsqrt", "sqrt", _ROUNDED, mode="s"),
    _function("ieee_frsqrt", "rsqrt", _PLAIN),
    _function("fmul", "*", _PLAIN, 2),
    _function("fma2", "fma", _PLAIN, 3),
    _function("abs2", "fabs", _PLAIN),
    *(_function(f"{op}{pair}_nan", op, _PLAIN, 2) for op in ("max", "min") for pair in ("", "2")),
    _function("fast_rcp", _reciprocal, "1 / x"),
    _function("round_ties_away_from_zero", _round_away, "As C's `round`"),
    _function("clamp_symmetric", _clamped, "Of (x, limit): the nearest value from -limit to limit", 2),
)
