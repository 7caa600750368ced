"""Reads what TileLang adds: operations on regions, barriers in memory, and its way to launch and to annotate."""

from collections.abc import Callable, Iterable
from typing import Final, Literal

from irtool.analysis.tile_statements import ARRIVALS, REDUCTIONS, long_axes
from irtool.diagnostics import Diagnostic, count, suggest
from irtool.ir import build
from irtool.ir.addressing import is_slice, region_extents, region_origin, sliced, whole
from irtool.ir.equal import same_exprs
from irtool.ir.nodes import Access, Alloc, Attrs, Body, Buffer, Expr, MBarrier, Store, Tile
from irtool.ir.traverse import replace
from irtool.syntax import expressions as read
from irtool.syntax.buffers import Pointer
from irtool.syntax.coercion import checked
from irtool.syntax.context import Context, arguments, items
from irtool.syntax.tree import Syntax

_THREADS: Final = "tl.launch_threads"
_START: Final = "tl.local_var_init"
_NEARNESS: Final = {"shared": 1, "local": 2}
_HINTS: Final = "coalesced_width disable_tma eviction_policy loop_layout batch nan_propagate"
"""Parameters that only steer TileLang's own lowering."""


def _region(context: Context, syntax: Syntax) -> Access:
    """Read a whole buffer, a slice of one, or `T.region(A[first], access, *extents)`."""
    if syntax.kind == "name":
        return whole(read.expect(context, syntax, Buffer, "a buffer, or a region of one"), syntax.span)
    if syntax.kind != "call" or context.builtin(syntax) != "region" or not syntax.parts[1]:
        return read.region(context, syntax)
    first, *rest = syntax.parts[1]
    origin, extents = read.region(context, first), [read.expression(context, each) for each in rest[1:]]
    if len(extents) > len(origin.indices) or any(map(is_slice, origin.indices)):
        message = (
            f"expected an element of `{origin.buffer.name}`, an access, and {count(len(origin.indices), 'extent')}"
        )
        raise Diagnostic("type", message, syntax.span)
    ones: list[Expr] = [build.ONE] * (len(origin.indices) - len(extents))
    region = sliced(Access(origin.buffer, origin.indices, syntax.span), (*ones, *extents))
    for index in region.indices:
        checked(index, syntax.span)
    return region


def _copy(context: Context, call: Syntax) -> Body:
    given = arguments(call, f"src dst {_HINTS}", 2)
    source, target = _region(context, given["src"]), _region(context, given["dst"])
    if _NEARNESS.get(source.buffer.space, 0) >= _NEARNESS.get(target.buffer.space, 0):
        target = _resized(target, source, may_shrink=True)
    else:
        source = _resized(source, target, may_shrink=False)
    return (Tile("copy", source, target, call.span),)


def _resized(region: Access, model: Access, may_shrink: bool) -> Access:
    """TileLang goes by the extents of the operand nearer to the threads. An axis that cannot follow stays as it is."""
    origin, extents = region_origin(region), list(region_extents(region))
    axes, wanted = long_axes(region), [region_extents(model)[axis] for axis in long_axes(model)]
    if len(axes) != len(wanted) or same_exprs(tuple(extents[axis] for axis in axes), tuple(wanted)):
        return region
    for axis, extent in zip(axes, wanted, strict=True):
        is_shorter = build.int_value(build.binary("<", extent, extents[axis]))
        fits = build.int_value(build.binary("<=", build.add(origin[axis], extent), region.buffer.shape[axis]))
        if may_shrink if is_shorter else fits or region.buffer.space == "global" or extent.uses:
            extents[axis] = extent
    return sliced(Access(region.buffer, origin, region.span), extents)


def _fill(context: Context, call: Syntax) -> Body:
    given = arguments(call, "buffer value", 2)
    target = _region(context, given["buffer"])
    value = build.cast(read.expression(context, given["value"]), target.dtype)
    return (Tile("fill", checked(value, call.span), target, call.span),)


def _along_axis(context: Context, call: Syntax) -> Body:
    is_reduce = context.builtin(call) == "reduce"
    given = arguments(call, f"src dst {'kind dim clear' if is_reduce else 'dim reverse'} {_HINTS}", 3 + is_reduce)
    source, kind = _region(context, given["src"]), read.string(context, given["kind"]) if is_reduce else ""
    if is_reduce and kind not in REDUCTIONS:
        advice = suggest(kind, REDUCTIONS) or f"the kinds are {', '.join(REDUCTIONS)}"
        raise Diagnostic("unsupported", f"there is no reduction `{kind}`", given["kind"].span, help=advice)
    axis, flag = read.integer(context, given["dim"]), given.get("clear") or given.get("reverse")
    axis += len(source.indices) if -len(source.indices) <= axis < 0 else 0
    is_set = bool(read.integer(context, flag)) if flag else is_reduce
    op: Literal["reduce", "cumsum"] = "reduce" if is_reduce else "cumsum"
    return (Tile(op, source, _region(context, given["dst"]), call.span, kind, axis, is_set),)


def _mbarrier(op: Literal["init", "arrive", "wait"], parameters: str) -> Callable[[Context, Syntax], Body]:
    def reader(context: Context, call: Syntax) -> Body:
        names = parameters.split()
        barrier, *rest = map(arguments(call, parameters, len(names)).__getitem__, names)
        place = read.expect(context, barrier, Access, "an element of a barrier buffer")
        return (MBarrier(op, place, read.expression(context, rest[0]) if rest else None, call.span),)

    return reader


STATEMENTS: Final[dict[str, Callable[[Context, Syntax], Body]]] = {
    "copy": _copy,
    "fill": _fill,
    "reduce": _along_axis,
    "cumsum": _along_axis,
    "ptx_init_barrier_thread_count": _mbarrier("init", "barrier count"),
    "ptx_arrive_barrier": _mbarrier("arrive", "barrier"),
    "mbarrier_wait_parity": _mbarrier("wait", "barrier parity"),
    "ptx_fence_barrier_init": lambda context, call: (MBarrier("fence", None, None, call.span),),
    # These matter only to TMA, and to the split of registers between warps.
    **dict.fromkeys(("fence_proxy_async", "set_max_nreg", "no_set_max_nreg"), lambda context, call: ()),
}


def launched_axis(context: Context, call: Syntax, lines: Iterable[Syntax]) -> tuple[str, Syntax]:
    """Return the axis of `T.launch_thread_idx(n)`, and its extent among the lines that follow."""
    axis = read.integer(context, arguments(call, "axis", 1)["axis"])
    for kind, _, inner in lines:
        if kind == "expression" and inner.kind == "call" and context.builtin(inner) in ("sblock_attr", "block_attr"):
            for key, value in (pair for each in inner.parts[1] if each.kind == "mapping" for pair in each.parts):
                if key.parts == _THREADS and axis in range(min(3, len(items(value)))):
                    return f"threadIdx.{'xyz'[axis]}", items(value)[axis]
    raise Diagnostic("illegal", f'no block after this gives the number of threads, as "{_THREADS}"', call.span)


def block_attributes(context: Context, syntax: Syntax) -> Attrs:
    """Read a block's attributes. Those that TileLang keeps for each buffer go to the buffer's allocation."""
    kept = []
    for key, value in syntax.parts if syntax.kind == "mapping" else ():
        if key.parts == "safe_value_map":
            advice = "a tile reads 0 outside a buffer: choose another value with T.if_then_else, in a parallel loop"
            raise Diagnostic("unsupported", "`T.annotate_safe_value` is not supported", key.span, help=advice)
        if key.parts in (ARRIVALS, _START, "layout_map") and value.kind == "mapping":
            for name, each in value.parts:
                pointer = read.expect(context, name, Pointer, "a `T.handle` that a buffer is allocated at")
                if not read.is_omitted(context, each):
                    pointer.annotations[key.parts] = read.data(context, each)
        elif key.parts != _THREADS:
            kept.append((key, value))
    return read.attributes(context, syntax._replace(parts=kept) if syntax.kind == "mapping" else syntax)


def variable(alloc: Alloc) -> tuple[Alloc, Body]:
    """Return a `local.var` as a local buffer, and the store of its first value. TileLang's default is 0."""
    buffer, annotations = replace(alloc.buffer, scope="local"), dict(alloc.annotations)
    start = annotations.pop(_START, 0)
    if not isinstance(start, Expr | int | float) or any(build.int_value(size) != 1 for size in buffer.shape):
        raise Diagnostic("type", "a `local.var` is one number", alloc.span)
    value = build.cast(start, buffer.dtype) if isinstance(start, Expr) else build.const(start, buffer.dtype)
    store = Store(Access(buffer, (build.ZERO,) * len(buffer.shape), alloc.span), value, alloc.span)
    return replace(alloc, buffer=buffer, annotations=annotations), (store,)
