"""Expands tile operations and parallel loops into the plain loops that define them. No layout has a say in it.

A fragment is memory that a block shares. The threads that reach an operation take its elements in turns.
"""

from typing import Final

from irtool.analysis.accesses import is_fragment
from irtool.analysis.active_threads import ActiveThreads
from irtool.analysis.bulk_leaders import with_leaders
from irtool.analysis.dependence import has_independent_iterations
from irtool.analysis.legalization import legalized
from irtool.analysis.pointers import flat_pointer, with_elements
from irtool.analysis.tile_statements import in_turns, may_be_tile, shared_statements, threads_for
from irtool.interp.async_proxy import with_plain_accesses
from irtool.ir import build
from irtool.ir.addressing import without_matches
from irtool.ir.nodes import Alloc, Attr, Block, Body, Buffer, For, Function, Intrinsic, Let, Stmt, Store, Var, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import Substitution, map_parts, replace, rewrite, substitute_body, walk
from irtool.ir.types import BOOL, UINT8
from irtool.layout.private_fragments import with_own_fragments
from irtool.ops.async_copy import AsyncCopy, without_queue_scopes
from irtool.ops.async_tiles import marked_in_flight
from irtool.ops.composite import empty_result, is_composite
from irtool.ops.control import without_jumps
from irtool.ops.matrix import MatrixProduct
from irtool.ops.pointer import PointerOp, data_of, pointer_of
from irtool.ops.tile import TileOp, for_one_thread
from irtool.ops.wmma import fragment_types, is_wmma_buffer
from irtool.target.devices import is_bound_by_tvm

INDEPENDENT: Final = "irtool.independent"
"""Annotates the loop in which threads take their shares of some iterations that have no order."""
PRODUCT: Final = "irtool.product"
"""The key of an `Attr` around a matrix product's formula."""


def defined(function: Function) -> Function:
    """Also expand jumps, resolve matches and pointers, and let the init of a composite store its empty result."""
    body = _empty_inits(without_matches(with_own_fragments(without_jumps(legalized(function).body))))
    body = _with_merged_views(body) if is_bound_by_tvm(function) else body
    body = marked_in_flight(
        with_leaders(without_queue_scopes(with_plain_accesses(_with_flat_pointers(body), {INDEPENDENT: 1})))
    )
    statements = walk(body)
    if any(map(may_be_tile, statements)):
        active = ActiveThreads(body)
        shared: dict[Stmt, Body] = {
            stmt: _in_turns(stmt, above, active) for stmt, above in shared_statements(body, active)
        }
        body = for_one_thread(rewrite(body, shared.get))
    fragments = [stmt.buffer for stmt in statements if isinstance(stmt, Alloc) and is_fragment(stmt.buffer)]
    return replace(function, body=substitute_body(body, {each: replace(each, scope="shared") for each in fragments}))


def _with_merged_views(body: Body) -> Body:
    """TVM merges shared buffers into one of bytes. Each keeps its own length, but is indexed from the start of that."""
    whole: Substitution = {
        view: replace(view, shape=pointer_of(data_of(view, None)).element().buffer.shape)
        for view in (stmt.buffer for stmt in walk(body) if isinstance(stmt, View))
        if view.space == "shared" and view.storage.dtype is UINT8 and len(view.shape) == 1 and not view.strides
        if build.int_value(view.offset or build.ZERO) == 0
    }
    return substitute_body(body, whole)


def _with_flat_pointers(body: Body) -> Body:
    """A pointer may reach anywhere in its memory. An asynchronous copy becomes a store that is marked as one."""
    if not any(is_op(stmt, PointerOp) or (type(stmt) is Alloc and is_wmma_buffer(stmt.buffer)) for stmt in walk(body)):
        return body
    types = fragment_types(body)
    body = with_elements(body, lambda stmt, name: flat_pointer(stmt, name, types).element())
    return rewrite(body, lambda stmt: (stmt.op.as_store(stmt),) if is_op(stmt, AsyncCopy) else None)


def is_product(stmt: Stmt) -> bool:
    return type(stmt) is Attr and stmt.key == PRODUCT


def composite_destinations(statements: list[Stmt]) -> set[Buffer]:
    return {stmt.target.buffer for stmt in statements if isinstance(stmt, Store) and is_composite(stmt.value)}


def _empty_inits(body: Body) -> Body:
    def change(block: Stmt) -> Body | None:
        if not isinstance(block, Block):
            return None
        block = map_parts(block, None, _empty_inits)
        composites = composite_destinations(walk(block.body)) if block.init else set()

        def empty(stmt: Stmt) -> Body | None:
            if isinstance(stmt, Store) and stmt.target.buffer in composites:
                return (replace(stmt, value=empty_result(stmt.target.dtype)),)
            return None

        return (replace(block, init=rewrite(block.init, empty)) if composites else block,)

    return rewrite(body, change)


def _in_turns(stmt: Intrinsic[TileOp] | For, above: Body, active: ActiveThreads) -> Body:
    if is_op(stmt, MatrixProduct) and has_independent_iterations(stmt) and (formula := stmt.op.as_formula(stmt)):
        participants, threads = threads_for(stmt, above, active)
        is_first = Let(Var("is_first", BOOL), build.binary("==", participants.number, threads.start), stmt.span)
        return (Attr(None, PRODUCT, 1, (is_first, formula), stmt.span),)
    nest = stmt.op.as_loops(stmt) if isinstance(stmt, Intrinsic) else stmt
    return (replace(in_turns(nest, stmt, above, active), annotations={INDEPENDENT: 1}),)
