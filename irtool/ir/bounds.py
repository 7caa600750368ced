"""Guards the accesses of a tile that hangs over the edge of global memory."""

from irtool.ir import build
from irtool.ir.nodes import Access, Body, Buffer, Expr, Stmt
from irtool.ir.traverse import map_inputs, map_operands, rewrite, targets


def is_inside(access: Access) -> Expr:
    """Return the test that an access does not leave a buffer in global memory."""
    if access.buffer.space != "global" or access.dtype.lanes > 1:
        return build.TRUE
    sides = zip(access.indices, access.buffer.shape, strict=True)
    return build.all_of(test for at, size in sides for test in build.in_range(at, size))


def padded(expr: Expr) -> Expr:
    """Make the loads that leave global memory give 0."""
    if not any(isinstance(symbol, Buffer) and symbol.space == "global" for symbol in expr.uses):
        return expr
    expr = map_operands(expr, padded)
    return build.if_then_else(is_inside(expr), expr, build.const(0, expr.dtype)) if isinstance(expr, Access) else expr


def within_bounds(body: Body) -> Body:
    """A tile may hang over the edge of global memory. There it reads 0, and its stores are dropped."""

    def change(stmt: Stmt) -> Body:
        stmt = map_inputs(stmt, padded, within_bounds)
        return build.guarded(build.all_of(map(is_inside, targets(stmt))), (stmt,), stmt.span)

    return rewrite(body, change)
