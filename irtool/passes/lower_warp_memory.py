"""Give each lane its own part of a buffer that a warp holds.

In the scope `warp`, the elements go round the lanes in groups of one size. In `m16n8k8.matrixC`, they lie where `mma`
puts its accumulators. Both become local buffers, as do the factors in `m16n8k8.matrixA` and `m16n8k8.matrixB`.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((128,), "float32")):
        held = T.alloc_buffer((128,), scope="warp")
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            for i, j in T.grid(2, 2):
                held[i * 64 + tx * 2 + j] = A[tx * 4 + i * 2 + j]
            A[tx * 4] = held[tx * 2 + 65]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((128,), "float32")):
        held = T.alloc_local((4,))
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            for i, j in T.grid(2, 2):
                held[i * 2 + j] = A[tx * 4 + i * 2 + j]
            A[tx * 4] = held[3]

It needs pointers to be resolved first. A store that stands outside the loop over lanes, and uses one element, is made by
the lane that holds it. The pass refuses any other use of another lane's element.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from irtool.analysis.accesses import MemoryAccess, collect_accesses, is_private
from irtool.analysis.effects import accesses_in
from irtool.analysis.pointers import over_lanes
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import flat_index, footprint, is_unit_ramp, strides_of, without_matches
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Call, Expr, For, Function, Stmt, Store
from irtool.ir.traverse import map_body, map_operands, map_parts, replace, walk
from irtool.ir.types import INT64
from irtool.ops.mma import ACCUMULATOR_TILE, LOGICAL_ACCUMULATOR, is_warp_memory
from irtool.ops.pointer import LANES, WARP_SCOPE
from irtool.passes.statements import with_buffers
from irtool.target.devices import Target

_Place: TypeAlias = Callable[[Access], tuple[Expr | None, tuple[Expr, ...]]]
"""Gives the lane that holds an element, or None if each has its own, and the element's indices in that lane's part."""


class _Distribution(NamedTuple):
    """`shape` is that of a lane's part."""

    lanes: int
    shape: tuple[Expr, ...]
    place: _Place


def lower_warp_memory(function: Function, target: Target) -> Function:
    body, analyzer = without_matches(function.body), Simplifier(function)
    storages = [stmt.buffer for stmt in walk(body) if isinstance(stmt, Alloc) and is_warp_memory(stmt.buffer)]
    refs, parts = collect_accesses(body, None, analyzer), dict[Buffer, Buffer]()
    elements: dict[tuple[Stmt, Expr], Access] = {}
    owners: dict[Stmt, tuple[Expr, int]] = {}
    for storage in storages:
        own = [ref for ref in refs if ref.buffer.storage is storage]
        lanes, shape, place = _in_groups(storage, own, analyzer) if storage.scope == WARP_SCOPE else _in_tiles(storage)
        shape = tuple(map(analyzer.index, shape))
        part = parts[storage] = replace(storage, shape=shape, scope="local", strides=(), offset=None)
        for ref in own:
            if ref.buffer.dtype is not storage.dtype:
                raise _refusal(ref, "is used as another type")
            if ref.access.dtype is not storage.dtype and not (is_unit_ramp(ref.access) and storage.scope == WARP_SCOPE):
                raise _refusal(ref, "is used in a vector whose elements may lie apart")
            with analyzer.scope(ref.facts):
                owner, loop = place(_any_element(ref, analyzer))[0], _lane_loop(ref)
                if owner and not loop and isinstance(ref.stmt, Store) and _uses_one_private(ref.stmt):
                    owners[ref.stmt] = analyzer.index(owner), lanes
                elif owner and not (loop and analyzer.proves(build.binary("==", analyzer.index(owner), loop.var))):
                    raise _refusal(ref, "is used by a lane that may not hold that element")
                elements[ref.stmt, ref.operand] = _in_part(ref.operand, part, place, analyzer)

    def statement(stmt: Stmt) -> Body:
        def expression(expr: Expr) -> Expr:
            return map_operands(elements.get((stmt, expr), expr), expression) if parts.keys() & expr.uses else expr

        new = map_parts(stmt, expression, lambda inner: map_body(inner, statement))
        if stmt not in owners:
            return (new,)
        owner, lanes = owners[stmt]
        return (
            over_lanes(stmt, lambda lane: build.guarded(build.binary("==", owner, lane), (new,), stmt.span), lanes),
        )

    return replace(function, body=with_buffers(map_body(body, statement), parts))


def _refusal(ref: MemoryAccess, problem: str) -> Diagnostic:
    message = f"`{ref.buffer.name}` is spread over a warp's lanes, but {problem}"
    return Diagnostic("unsupported", message, ref.access.span or ref.stmt.span, help="use shared memory, or a shuffle")


def _lane_loop(ref: MemoryAccess) -> For | None:
    return next((each for each in reversed(ref.above) if isinstance(each, For) and each.thread == "threadIdx.x"), None)


def _uses_one_private(store: Store) -> bool:
    return sum(is_private(each.buffer) for each in accesses_in([store])) == 1


def _any_element(ref: MemoryAccess, analyzer: Simplifier) -> Access:
    """Return an element whose variables range over all of a vector, or of a pointer's reach."""
    return Access(ref.buffer, tuple(analyzer.expr(form, INT64) for form in ref.forms), ref.access.span)


def _in_part(access: Access, part: Buffer, place: _Place, analyzer: Simplifier) -> Access:
    """The elements of a vector are neighbours in one lane, and so are their slots."""
    match access.indices:
        case (*outer, Call("ramp", (base, stride), vector)):
            *others, last = _in_part(Access(access.buffer, (*outer, base)), part, place, analyzer).indices
            return Access(part, (*others, build.ramp(last, stride, vector.lanes)), access.span)
    return Access(part, tuple(map(analyzer.index, place(access)[1])), access.span)


def _in_groups(storage: Buffer, refs: list[MemoryAccess], analyzer: Simplifier) -> _Distribution:
    """The size of a group is how far apart the first access in a loop over lanes takes two neighbours."""
    lanes, group = LANES, 1
    for ref in refs:
        if loop := _lane_loop(ref):
            offset = analyzer.form(flat_index(_any_element(ref, analyzer)))
            lanes, group = build.int_value(loop.stop) or 0, max(1, offset.terms.get(loop.var, 1))
            if not 0 < lanes <= LANES:
                raise _refusal(ref, "threadIdx.x is no warp, or part of one")
            break
    layout = enumerate(zip(storage.shape, strides_of(storage), strict=True))
    axis = next((at for at, pair in layout if [*map(build.int_value, pair)] == [lanes, group]), None)
    if axis is not None and all(ref.buffer is storage for ref in refs):

        def without_axis(values: tuple[Expr, ...], rest: Expr) -> tuple[Expr, ...]:
            return *values[:axis], rest, *values[axis + 1 :]

        shape = without_axis(storage.shape, build.ONE)
        return _Distribution(lanes, shape, lambda each: (each.indices[axis], without_axis(each.indices, build.ZERO)))

    def place(access: Access) -> tuple[Expr, tuple[Expr, ...]]:
        number, within = (build.binary(op, flat_index(access), group) for op in ("//", "%"))
        return build.binary("%", number, lanes), (
            build.add(build.mul(build.binary("//", number, lanes), group), within),
        )

    return _Distribution(lanes, (build.mul(build.ceil_div(footprint(storage), lanes * group), group),), place)


def _in_tiles(storage: Buffer) -> _Distribution:
    def place(access: Access) -> tuple[Expr | None, tuple[Expr, ...]]:
        if access.buffer is not storage:  # a pointer's view, which counts registers already
            return None, (flat_index(access),)
        if storage.scope != LOGICAL_ACCUMULATOR or len(storage.shape) != 2:
            raise Diagnostic("unsupported", f"only pointers can use `{storage.name}`", access.span)
        tile, (row, column) = ACCUMULATOR_TILE, access.indices
        down, across, width = (
            build.binary("//", *pair)
            for pair in ((row, tile.rows), (column, tile.columns), (storage.shape[1], tile.columns))
        )
        lane, slot = tile.holder(build.binary("%", row, tile.rows), build.binary("%", column, tile.columns))
        return lane, (build.add(build.mul(build.add(build.mul(down, width), across), tile.slots), slot),)

    return _Distribution(LANES, (build.ceil_div(footprint(storage), LANES),), place)
