"""The limits on what the reader takes."""

from typing import Any, Final, TypeVar

from irtool.diagnostics import Diagnostic, Span
from irtool.ir.nodes import Expr, TargetSpec
from irtool.ir.traverse import operands

_T = TypeVar("_T")

MAX_BYTES: Final = 16 << 20
MAX_NESTING: Final = 200
MAX_DEPTH: Final = 1000
MAX_TERMS: Final = 100_000
MAX_RANK: Final = 32


def too_nested(span: Span) -> Diagnostic:
    return Diagnostic("limit", f"statements are nested more than {MAX_NESTING} deep", span)


def too_deep(span: Span) -> Diagnostic:
    message = f"this expression is more than {MAX_DEPTH:,} operators deep"
    return Diagnostic("limit", message, span, help="name its parts, as in `x = a + b`")


def too_long(span: Span) -> Diagnostic:
    message = f"written out, this expression has more than {MAX_TERMS:,} terms"
    return Diagnostic("limit", message, span, help="name its parts, as in `x = a + b`")


def require_rank(shape: tuple[Expr, ...], span: Span) -> tuple[Expr, ...]:
    if len(shape) > MAX_RANK:
        raise Diagnostic("limit", f"a buffer may have {MAX_RANK} dimensions at most", span)
    return shape


def require_small(value: _T, span: Span) -> _T:
    """Hold a value to the limits where its text does not: one that is repeated may double with every line."""
    level: list[Any] = [value]
    terms = 1
    for _ in range(2 * MAX_DEPTH):  # the reader's own casts are not the user's operators
        groups = list(map(_parts, level))
        terms += sum(map(len, groups))
        if terms > MAX_TERMS:
            raise too_long(span)
        if not (level := [part for group in groups for part in group]):
            return value
    raise too_deep(span)


def _parts(value: object) -> tuple[object, ...]:
    if isinstance(value, Expr):
        return operands(value)
    if isinstance(value, TargetSpec):
        return value.config, value.host
    return tuple(value.values()) if isinstance(value, dict) else value if isinstance(value, tuple) else ()
