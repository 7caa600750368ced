"""Turn each pointer into the element that it points at.

A tensor intrinsic addresses memory through a matched buffer's `data`, `elem_offset` and `strides`, which hold only for
the shape that its source has now. As an element of that source, a pointer follows it through compaction and padding.
A buffer of wmma fragments becomes an array of them, and `mma_fill` and `mma_store` become plain stores.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((32, 32), "float32")):
        sums = T.alloc_buffer((1024,), scope="wmma.accumulator")
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            T.tvm_fill_fragment(sums.data, 16, 16, 16, 3, T.float32(1.0))
            with T.sblock("store"):
                tile = T.match_buffer(A[16:32, 0:16], (16, 16), strides=("s0", "s1"), offset_factor=16)
                T.tvm_store_matrix_sync(sums.data, 16, 16, 16, 3, tile.access_ptr("w"), tile.strides[0], "row_major")

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((32, 32), "float32")):
        sums = T.alloc_buffer((4, 256), scope="wmma.accumulator")
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            T.tvm_fill_fragment(T.address_of(sums[3, 0]), 16, 16, 16, 0, T.float32(1.0))
            with T.sblock("store"):
                T.tvm_store_matrix_sync(T.address_of(sums[3, 0]), 16, 16, 16, 0, T.address_of(A[16, 0]), 32, "row_major")

A pointer that it cannot place in its buffer's dimensions goes through a flat view, and that buffer keeps its shape.
"""

from math import inf

from irtool.analysis.pointers import flat_pointer, has_plain_rows, row_axis, with_elements
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import without_matches
from irtool.ir.nodes import Access, Body, Function, Intrinsic, Match, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import map_body, replace, walk
from irtool.ops.mma import REGISTER_SCOPES
from irtool.ops.pointer import PointerOp, Statement, is_element
from irtool.passes.matrices.fragment_arrays import FragmentArrays
from irtool.passes.matrices.matched_pointers import matched_element
from irtool.target.devices import Target


def resolve_pointers(function: Function, target: Target) -> Function:
    analyzer = Simplifier(function)
    matches = {stmt.buffer: stmt for stmt in walk(function.body) if isinstance(stmt, Match)}
    for var in (var for match in matches.values() for var in match.binds):
        analyzer.limit(var, 0, inf)
    fragments = FragmentArrays(function.body, matches, analyzer)

    def statement(stmt: Stmt) -> Body:
        if not is_op(stmt, PointerOp):
            return (analyzer.descend(stmt, inside),)
        new: Statement = stmt
        for name in stmt.op.pointers:
            match = matches.get(stmt.op.buffer(stmt, name))
            if match and (element := fragments.tile(match) or matched_element(analyzer, stmt, name, match)):
                new = stmt.op.pointing_at(new, name, element)
        return (new,)

    def inside(body: Body) -> Body:
        return map_body(body, statement)

    body = fragments.rewritten(without_matches(inside(function.body)))
    return replace(function, body=with_elements(body, lambda stmt, name: _element(analyzer, stmt, name), analyzer))


def _element(analyzer: Simplifier, stmt: Intrinsic[PointerOp], name: str) -> Access:
    op = stmt.op
    given, buffer, touched = op.arg(stmt, name), op.buffer(stmt, name), op.footprint(stmt, name)
    if touched is None:
        assert is_element(given)
        return given
    # A pointer may go past the end of a view, but the plain accesses of a macro may not.
    is_usable = has_plain_rows(buffer, touched) and not (buffer.base and op.is_macro(stmt))
    if is_usable and buffer.storage.scope not in REGISTER_SCOPES:
        if len(buffer.layout) == 1:
            return Access(buffer, (flat_pointer(stmt, name, {}).offset,), stmt.accesses[op.pointers.index(name)].span)
        has_rows = touched.rows == 1 or row_axis(analyzer, buffer, touched.stride) is not None
        if has_rows and is_element(given) and build.int_value(op.offset(stmt, name)) == 0:
            return given
    return flat_pointer(stmt, name, {}).element()
