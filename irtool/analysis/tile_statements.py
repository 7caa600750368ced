"""Tile programs: what their statements are, who carries each out, and what each means as loops."""

from collections.abc import Iterator
from typing import Final

from irtool.analysis.active_threads import ActiveThreads, ThreadSet, is_private, is_thread_loop, stores_for_all
from irtool.diagnostics import Diagnostic, count
from irtool.ir import build
from irtool.ir.addressing import region_extents, region_origin
from irtool.ir.equal import same_expr
from irtool.ir.nodes import (
    FRAGMENT,
    MBARRIER,
    Access,
    Alloc,
    Allreduce,
    Barrier,
    Block,
    Body,
    Buffer,
    Call,
    Expr,
    For,
    LoopKind,
    MBarrier,
    Stmt,
    Store,
    Tile,
    Var,
)
from irtool.ir.ops import COMPOSITES, IDENTITIES, empty_result
from irtool.ir.traverse import children, map_operands, map_parts, replace, rewrite, substitute_body, uses, walk
from irtool.ir.types import FLOAT32, INT32, INT64, DType

REDUCTIONS: Final = {
    "sum": "+",
    "abssum": "+",
    "max": "max",
    "absmax": "max",
    "min": "min",
    "bitand": "&",
    "bitor": "|",
    "bitxor": "^",
    **{op.removeprefix("reduce_"): op for op in COMPOSITES},
}
"""The operator of each kind of `T.reduce`."""
ARRIVALS: Final = "barrier_init"
"""Annotates a barrier buffer with the number of arrivals that ends a phase of each of its barriers."""
MAX_ARRIVALS: Final = (1 << 20) - 1


def is_fragment(symbol: object) -> bool:
    return isinstance(symbol, Buffer) and symbol.storage.scope == FRAGMENT


def long_axes(region: Access) -> list[int]:
    return [axis for axis, extent in enumerate(region_extents(region)) if build.int_value(extent) != 1]


def tile_misuse(tile: Tile) -> str:
    """Say what is wrong with the operands of a tile operation, or nothing."""
    source, target = tile.source, tile.target
    if source.dtype.lanes > 1 or target.dtype.lanes > 1:
        return f"`T.{tile.op}` takes buffers of scalars"
    if tile.op == "fill" or not isinstance(source, Access):
        return ""
    if tile.op != "copy" and tile.axis not in range(len(source.indices)):
        return f"`{source.buffer.name}` has {count(len(source.indices), 'dimension')}, so there is no axis {tile.axis}"
    kept = [axis for axis in long_axes(source) if tile.op != "reduce" or axis != tile.axis]
    given, wanted = (
        [region_extents(target)[at] for at in long_axes(target)],
        [region_extents(source)[at] for at in kept],
    )
    if len(given) != len(wanted) or not all(map(_same_size, given, wanted)):
        shapes = (" x ".join(str(getattr(size, "value", "?")) for size in each) or "1" for each in (wanted, given))
        return "`T.{}` gives {} elements here, but its destination has {}".format(tile.op, *shapes)
    op = REDUCTIONS.get(tile.kind, "")
    if op in ("&", "|", "^") and (source.dtype.is_float or target.dtype.is_float):
        return f"`{tile.kind}` takes integers or booleans"
    if op in COMPOSITES and not tile.flag:
        return f"`{tile.kind}` cannot go on from the destination's value: `clear` must be true"
    if op in COMPOSITES and not (target.dtype.is_float if tile.kind == "variance" else target.dtype in (INT32, INT64)):
        return f"the result of `{tile.kind}` cannot be {target.dtype}"
    return ""


def _same_size(a: Expr, b: Expr) -> bool:
    """Two symbolic extents are taken at their word."""
    return same_expr(a, b) or bool(a.uses and b.uses) or build.int_value(build.binary("==", a, b)) == 1


def arrival_counts(alloc: Alloc) -> tuple[int, ...]:
    """Return the arrivals that each barrier of a buffer waits for. With no annotation, its length is its one count."""
    buffer = alloc.buffer
    length = build.int_value(buffer.shape[0]) if len(buffer.shape) == 1 else None
    if buffer.dtype.name != "uint64" or length is None:
        raise Diagnostic("type", "a barrier buffer holds uint64, in one dimension of constant length", alloc.span)
    given = alloc.annotations.get(ARRIVALS, (length,))
    counts = [getattr(each, "value", each) for each in (given if isinstance(given, tuple) else (given,))]
    if ARRIVALS in alloc.annotations and len(counts) != length:
        message = f"`{buffer.name}` holds {count(length, 'barrier')}, but has {count(len(counts), 'arrival count')}"
        raise Diagnostic("type", message, alloc.span)
    found = tuple(each for each in counts if type(each) is int and 0 < each <= MAX_ARRIVALS)
    if len(found) < len(counts):
        raise Diagnostic("illegal", f"an arrival count must be a constant from 1 to {MAX_ARRIVALS:,}", alloc.span)
    return found


def is_barrier_buffer(stmt: Stmt) -> bool:
    return type(stmt) is Alloc and stmt.buffer.scope == MBARRIER


# Who carries a statement out


def may_be_tile(stmt: Stmt) -> bool:
    return type(stmt) is Tile or (type(stmt) is For and stmt.kind == "parallel")


def shared_statements(body: Body, crews: ActiveThreads, above: Body = ()) -> Iterator[tuple[Tile | For, Body]]:
    """Yield the tile operations and parallel nests that threads share, with the statements around each.

    Every thread runs the whole of any other: one that depends on the thread, or works on its private memory.
    """
    for stmt in body:
        if isinstance(stmt, (Tile, For)) and may_be_tile(stmt) and _is_shared(stmt, above, crews):
            yield stmt, above
        elif stmt.BODIES:
            yield from shared_statements(children(stmt), crews, (*above, stmt))


def _is_shared(stmt: Tile | For, above: Body, crews: ActiveThreads) -> bool:
    if crews.varying & uses(stmt):
        return False
    if isinstance(stmt, Tile):
        may_be = not is_private(stmt.target.buffer) and (stmt.op == "fill" or not is_private(_source(stmt).buffer))
    else:
        inner = walk(stmt.body)
        may_be = (
            any(map(is_thread_loop, above))
            and not any(isinstance(s, (Block, Barrier, MBarrier, Allreduce)) or is_thread_loop(s) for s in inner)
            and stores_for_all(stmt)
        )
    return may_be and not crews.reads_own_values(stmt, above)


def threads_for(stmt: Stmt, above: Body, crews: ActiveThreads) -> tuple[ThreadSet, range]:
    """Return the crew of a shared statement, and its threads."""
    crew = crews.of(stmt, above)
    if crew.threads is None or not crews.is_fixed(stmt, above):
        message = "the threads that reach this tile operation must be one fixed range"
        raise Diagnostic(
            "unsupported", message, stmt.span, help="guard it with a test such as `tx >= 128 and tx < 256`"
        )
    return crew, crew.threads


# What a statement means


def _source(tile: Tile) -> Access:
    assert isinstance(tile.source, Access)
    return tile.source


def elements(tile: Tile) -> tuple[list[For], For | None, Expr, Access]:
    """Return empty loops over an operation's elements, the one along its axis, and one source and its target."""
    region = tile.target if tile.op == "fill" else _source(tile)
    extents = region_extents(region)
    names = "ijkl" if len(long_axes(region)) <= 4 else ["i"] * len(extents)
    loops = {
        axis: build.loop(Var(name, extents[axis].dtype), extents[axis], (), tile.span, "parallel")
        for axis, name in zip(long_axes(region), names, strict=False)
    }
    along = loops.get(tile.axis) if tile.op in ("reduce", "cumsum") else None

    def element(region: Access, loops: list[For]) -> Access:
        steps = {axis: loop.var for axis, loop in zip(long_axes(region), loops, strict=True)}
        origin = region_origin(region)
        indices = (build.add(start, steps[axis]) if axis in steps else start for axis, start in enumerate(origin))
        return Access(region.buffer, tuple(indices), region.span)

    every = list(loops.values())
    kept = [loop for loop in every if tile.op != "reduce" or loop is not along]
    return every, along, tile.source if tile.op == "fill" else element(region, every), element(tile.target, kept)


def accumulator(tile: Tile) -> DType:
    """Return the type that a reduction or a cumsum works in: its destination's, unless that is a narrow float."""
    source, target = tile.source.dtype, tile.target.dtype
    dtype = source if source.is_float and target.is_float and source.bits > target.bits else target
    return FLOAT32 if dtype.is_half else dtype


def taken_in(tile: Tile, element: Expr) -> Expr:
    value = build.cast(element, accumulator(tile))
    return build.absolute(value) if tile.kind.startswith("abs") else value


def as_loops(tile: Tile, kind: LoopKind = "parallel") -> Body:
    """Return an operation as loops of some kind, with a serial one inside along the axis of a reduction or a cumsum."""
    loops, along, source, target = elements(tile)
    body: Body = (Store(target, build.cast(source, target.dtype), tile.span),)
    if tile.op in ("reduce", "cumsum"):
        body = _line(tile, along or build.loop(Var("k", INT32), 1, (), tile.span), source, target)
    for loop in reversed([loop for loop in loops if loop is not along] or [build.loop(Var("i", INT32), 1, (), None)]):
        body = (replace(loop, body=body, kind=kind, span=tile.span),)
    return body


def _line(tile: Tile, along: For, source: Expr, target: Access) -> Body:
    span, op = tile.span, REDUCTIONS.get(tile.kind, "+")
    total = build.register(f"{target.buffer.name}_total", target.dtype if op in COMPOSITES else accumulator(tile))
    if op in COMPOSITES:
        position = [build.cast(along.var, total.dtype)] * (tile.kind != "variance")
        start: Expr = empty_result(total.dtype)
        update: Expr = Call(op, (total, source, *position), total.dtype)
    else:
        start = build.const(IDENTITIES[op](total.dtype), total.dtype)
        update = build.apply(op, total, taken_in(tile, source))
    step: Body = (Store(total, update, span),)
    result: Expr = (
        total if tile.flag or tile.op == "cumsum" else build.apply(op, build.cast(target, total.dtype), total)
    )
    finish: Body = (Store(target, build.cast(result, target.dtype), span),)
    if tile.op == "cumsum":
        step = (build.loop(Var("once", INT32), 1, step, span),)  # as a reduction, its terms may be added in any order
        mirror = build.sub(build.sub(along.stop, 1), along.var)
        step, finish = substitute_body((*step, *finish), {along.var: mirror} if tile.flag else {}), ()
    return Alloc(total.buffer, span), Store(total, start, span), replace(along, kind="serial", body=step), *finish


def for_one_thread(body: Body) -> Body:
    """Turn each tile operation and parallel loop of a body into serial loops."""

    def change(stmt: Stmt) -> Body | None:
        if isinstance(stmt, Tile):
            return within_bounds(as_loops(stmt, "serial"))
        if isinstance(stmt, For) and stmt.kind == "parallel":
            return (replace(stmt, kind="serial", body=for_one_thread(stmt.body)),)
        return None

    return rewrite(body, change)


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
        if not isinstance(stmt, Store):
            return (map_parts(stmt, padded, within_bounds),)
        target = map_operands(stmt.target, padded)
        assert isinstance(target, Access)
        return build.guarded(is_inside(target), (Store(target, padded(stmt.value), stmt.span),), stmt.span)

    return rewrite(body, change)
