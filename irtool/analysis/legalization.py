"""Gives a TileLang program TileLang's meaning for indices that are negative, or outside global memory."""

from collections.abc import Iterator
from functools import partial
from typing import TypeGuard

from irtool.analysis.accesses import MemoryAccess, collect_accesses
from irtool.analysis.effects import sources
from irtool.arith.analyzer import INDEX_TYPES
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import is_slice, region_origin
from irtool.ir.bounds import SAFE_VALUE, TILELANG_ROOT, is_inside, padded, within_bounds
from irtool.ir.nodes import Access, Attr, Block, Body, Buffer, Expr, Function, Match, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import map_body, map_inputs, map_operands, map_parts, replace, rewrite, walk
from irtool.ops.tile import TileOp


def _is_root(stmt: Stmt) -> bool:
    return type(stmt) is Block and stmt.name == TILELANG_ROOT


def _is_safe_value(stmt: Stmt) -> TypeGuard[Attr]:
    return type(stmt) is Attr and stmt.key == SAFE_VALUE


def legalized(function: Function) -> Function:
    """Return the function itself if it needs no change. Otherwise its root block gets a name that says it is done."""
    if not any(_is_root(stmt) or _is_safe_value(stmt) for stmt in walk(function.body)):
        return function
    analyzer = Simplifier(function)
    body = _guarded(_with_safe_values(_wrapped(function.body, analyzer)), analyzer)
    return function if body is function.body else replace(function, body=_renamed(body))


def as_legalized(function: Function) -> Function:
    """Take a function to have its guards already, so that none is implied."""
    return replace(function, body=_renamed(function.body))


def _renamed(body: Body) -> Body:
    return rewrite(body, lambda stmt: (replace(stmt, name="legalized_root"),) if _is_root(stmt) else None)


def _holding(body: Body, analyzer: Simplifier) -> Iterator[MemoryAccess]:
    """Yield each access while the analyzer knows what holds there."""
    for each in collect_accesses(body, None, analyzer):
        with analyzer.scope(each.facts):
            analyzer.assume(build.all_of(each.guards))
            yield each


def _wrapped(body: Body, analyzer: Simplifier) -> Body:
    """An index that is surely negative counts from the end."""
    axes: dict[Expr, set[int]] = {}
    for each in _holding(body, analyzer):
        for axis, start in enumerate(region_origin(each.access)):
            if start.dtype in INDEX_TYPES and analyzer.bounds(analyzer.form(start))[1] < 0:
                axes.setdefault(each.access, set()).add(axis)

    def from_end(index: Expr, size: Expr) -> Expr:
        size = build.cast(size, index.dtype)
        return map_operands(index, partial(build.add, size)) if is_slice(index) else build.add(size, index)

    def change(old: Expr) -> Expr:
        new = map_operands(old, change)
        if not isinstance(new, Access) or old not in axes:
            return new
        pairs = enumerate(zip(new.indices, new.buffer.shape, strict=True))
        return Access(
            new.buffer, tuple(from_end(*pair) if at in axes[old] else pair[0] for at, pair in pairs), new.span
        )

    def inside(body: Body) -> Body:
        return map_body(body, lambda stmt: (map_parts(stmt, change, inside),))

    return inside(body) if axes else body


def _with_safe_values(body: Body) -> Body:
    """Guard each load that has a safe value. A tile operation that makes one becomes its loops."""

    def change(attr: Stmt) -> Body | None:
        if not _is_safe_value(attr):
            return None
        owner, value = attr.subject, attr.value
        if not isinstance(owner, Buffer) or not isinstance(value, Expr | int | float):
            raise Diagnostic("type", f"a `{SAFE_VALUE}` is a number, for a buffer's `.data`", attr.span)
        outside = value if isinstance(value, Expr) else build.const(value, owner.dtype)

        def guarded(stmt: Stmt) -> Body | None:
            own = {load for load in sources(stmt) if load.buffer.storage is owner.storage}
            if own and is_op(stmt, TileOp):
                return rewrite((stmt.op.as_loops(stmt),), guarded)
            return (map_inputs(stmt, partial(padded, only=own, outside=outside), partial(rewrite, change=guarded)),)

        return rewrite(rewrite(attr.body, change), guarded) if owner.space == "global" else rewrite(attr.body, change)

    return rewrite(body, change)


def _guarded(body: Body, analyzer: Simplifier) -> Body:
    """Guard each access to global memory that may leave its buffer. Those of tile statements are guarded already."""
    from irtool.analysis.active_threads import ActiveThreads
    from irtool.analysis.tile_statements import shared_statements

    shared = {stmt for stmt, _ in shared_statements(body, ActiveThreads(body))}
    unsafe: set[Expr] = set()
    for each in _holding(body, analyzer):
        is_open = shared.isdisjoint(each.above) and not (
            is_op(each.stmt, TileOp) or isinstance(each.stmt, Match) or each.reach
        )
        if is_open and build.int_value(analyzer.simplify(is_inside(each.access))) != 1:
            unsafe.add(each.access)
    return within_bounds(body, unsafe) if unsafe else body
