"""Guards the accesses of a tile that hangs over the edge of global memory."""

from collections.abc import Container
from functools import partial
from typing import Final

from irtool.ir import build
from irtool.ir.nodes import Access, Body, Buffer, Expr, Stmt
from irtool.ir.traverse import map_inputs, map_operands, rewrite, targets

TILELANG_ROOT: Final = "tilelang_root"
"""The block that marks a TileLang program, in which every access is guarded."""
SAFE_VALUE: Final = "safe_value"
"""The key of an `Attr` that gives what a load outside its subject's memory gives, in the place of 0."""


def is_inside(access: Access) -> Expr:
    """Return the test that an access does not leave a buffer in global memory."""
    if access.buffer.space != "global" or access.dtype.lanes > 1:
        return build.TRUE
    sides = zip(access.indices, access.buffer.shape, strict=True)
    return build.all_of(test for at, size in sides for test in build.in_range(at, size))


def padded(expr: Expr, only: Container[Expr] | None = None, outside: Expr = build.ZERO) -> Expr:
    """Give a value to the loads that leave global memory: to all of them, or to `only` some."""
    if not any(isinstance(symbol, Buffer) and symbol.space == "global" for symbol in expr.uses):
        return expr
    new = map_operands(expr, partial(padded, only=only, outside=outside))
    if not isinstance(new, Access) or not (only is None or expr in only):
        return new
    return build.if_then_else(is_inside(new), new, build.cast(outside, new.dtype))


def within_bounds(body: Body, only: Container[Expr] | None = None) -> Body:
    """A tile may hang over the edge of global memory. There it reads 0, and its stores are dropped."""

    def change(stmt: Stmt) -> Body:
        new = map_inputs(stmt, partial(padded, only=only), partial(within_bounds, only=only))
        pairs = zip(targets(stmt), targets(new), strict=True)
        tests = (is_inside(target) for old, target in pairs if only is None or old in only)
        return build.guarded(build.all_of(tests), (new,), stmt.span)

    return rewrite(body, change)
