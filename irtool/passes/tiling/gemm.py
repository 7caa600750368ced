"""Lowers `T.gemm` to loops over each thread's part of the accumulator."""

from irtool.analysis.accesses import is_fragment
from irtool.ir.addressing import region_extents, whole
from irtool.ir.loops import with_own_variables
from irtool.ir.nodes import Alloc, Body, Buffer, For, Intrinsic
from irtool.ir.operation import is_op
from irtool.ir.traverse import replace, rewrite, unless_same
from irtool.ops.matrix import MatrixProduct
from irtool.ops.tile import COPY
from irtool.passes.tiling.tile_loops import TileLoops


def with_staged_operands(body: Body) -> Body:
    """A thread needs whole rows of `A` and columns of `B`, so those that are in fragments go through shared memory."""

    def staged(stmt: Intrinsic[MatrixProduct]) -> Body:
        before: Body = ()
        args = list(stmt.args)
        for at, region in enumerate(stmt.accesses[:2]):
            if is_fragment(region.buffer):
                shared = Buffer(f"{region.buffer.name}_shared", region.dtype, region_extents(region)[-2:], "shared")
                args[at] = whole(shared, region.span)
                before += Alloc(shared, stmt.span), COPY(region, args[at], span=stmt.span)
        return *before, replace(stmt, args=unless_same(stmt.args, args))

    return rewrite(body, lambda stmt: staged(stmt) if is_op(stmt, MatrixProduct) else None)


def multiply_tile(nest: TileLoops) -> Body:
    """Where the accumulator holds its own sums, `k` goes outermost: each operand is then loaded once for many of them."""
    *start, summing = body = nest.operation.body
    if not isinstance(summing, For):
        return nest.each_iteration(body)
    cleared = with_own_variables(nest.each_iteration(tuple(start))) if start else ()
    return *cleared, replace(summing, body=nest.each_iteration(summing.body))
