"""Turn tile operations into what each thread does.

A fragment becomes an array of a thread's own slots. A copy, a fill or a parallel nest becomes unrolled loops over those,
with vectors for neighbours and guards at ragged edges. A reduction folds a thread's own elements, and hands the rest
to an allreduce. A cumsum scans with shuffles. A gemm is a loop over `k` around the thread's part of the accumulator.
A block of several dimensions becomes one of one. A barrier in a branch that only some warps take becomes theirs alone.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        x = T.alloc_buffer((4, 64), scope="local.fragment", layout=T.Fragment(lambda i, j: (i * 16 + j // 4, j % 4)))
        y = T.alloc_buffer((4,), scope="local.fragment", layout=T.Fragment(lambda i, r: (i * 16 + r, 0), replicate=16))
        T.copy(A[0:4, 0:64], x[0:4, 0:64])
        T.reduce(x[0:4, 0:64], y[0:4], "max", dim=1)
        T.copy(y[0:4], B[0:4])

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4,), "float32")):
        for tx in T.thread_binding(64, thread="threadIdx.x"):
            x = T.alloc_local((4,))
            y = T.alloc_local((1,))
            for j_lane in T.vectorized(4):
                x[j_lane] = A[tx // 16, tx % 16 * 4 + j_lane]
            y_total = T.alloc_local((1,))
            y_total[0] = T.float32("-inf")
            for j_lane in T.unroll(4):
                y_total[0] = T.max(y_total[0], x[j_lane])
            with T.attr(T.comm_reducer(lambda x_1, y_1: T.max(x_1, y_1), [T.float32("-inf")]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), y_total[0], T.bool(True), y_total[0], tx % 16)
            y[0] = y_total[0]
            if tx % 16 == 0:
                B[tx // 16] = y[0]

It needs layouts to be inferred first, and a constant number of threads.
"""

from math import prod

from irtool.analysis.active_threads import ActiveThreads
from irtool.analysis.kernels import is_launch
from irtool.analysis.thread_groups import Digit
from irtool.analysis.tile_statements import shared_statements
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Block, Body, Buffer, Expr, For, Function, Stmt, Var
from irtool.ir.operation import is_op
from irtool.ir.traverse import (
    Substitution,
    map_parts,
    replace,
    rewrite,
    rewrite_accesses,
    substitute,
    substitute_body,
    walk,
    without_hints,
)
from irtool.ir.types import INT32
from irtool.layout.fragment_layouts import value_of
from irtool.layout.loop_layouts import best_loop_layout
from irtool.layout.ownership import Fragments
from irtool.layout.tile_nests import TileNest, TileProgram
from irtool.ops.matrix import MatrixProduct
from irtool.ops.tile import TileReduction, TileScan, for_one_thread
from irtool.passes.simplify import simplify
from irtool.passes.tiling.gemm import multiply_tile
from irtool.passes.tiling.reductions import reduce_tile
from irtool.passes.tiling.scans import scan_tile
from irtool.passes.tiling.tile_loops import TileLoops
from irtool.passes.warps.partition_barriers import with_partition_barriers
from irtool.target.devices import Target, with_target


def lower_tile_ops(function: Function, target: Target) -> Function:
    function = with_partition_barriers(replace(function, body=_along_one_axis(function.body)), target)
    program, analyzer = TileProgram(function, target.warp_size), Simplifier(function)
    fragments = Fragments(program)
    layouts = {buffer: layout for buffer, (layout, _) in fragments.written.items()}

    def lower(operation: TileNest) -> Body:
        loop_layout, mismatches, _ = best_loop_layout(operation, layouts)
        if mismatches:
            raise fragments.conflict(loop_layout, mismatches[0])
        nest, stmt = TileLoops(loop_layout), operation.stmt
        analyzer.learn(*operation.active.loops)
        if is_op(stmt, TileReduction):
            body = reduce_tile(stmt, nest)
        elif is_op(stmt, TileScan):
            body = scan_tile(stmt, nest, analyzer, target.usable_lanes)
        elif is_op(stmt, MatrixProduct):
            body = multiply_tile(nest)
        else:
            body = nest.each_iteration(operation.body)
        is_all = operation.threads == operation.active.threads
        return body if is_all else build.guarded(operation.active.among(operation.threads), body, stmt.span)

    lowered: dict[Stmt, Body] = {each.stmt: lower(each) if each.threads else () for each in program.operations}
    body = _in_slots(for_one_thread(_with_code(function.body, lowered)), fragments)
    function = simplify(replace(function, body=body), target)
    return with_target(function, target) if any(each.scans for each in program.operations) else function


def _along_one_axis(body: Body) -> Body:
    """Number the threads of each block that has tile operations along x alone. Its warps stay the same."""
    active_threads = ActiveThreads(body)
    values: Substitution = {}
    widened: dict[Stmt, tuple[Var, int] | None] = {}
    for stmt, above in shared_statements(body, active_threads):
        active = active_threads.of(stmt, above)
        extents = [build.int_value(loop.stop) or 1 for loop in active.loops]
        if active.loops and extents[0] < active.block and active.loops[0] not in widened:
            thread = Var("thread", INT32)
            widened |= dict.fromkeys(active.loops)
            widened[min(active.loops, key=above.index)] = thread, active.block
            for at, loop in enumerate(active.loops):
                digit = value_of(Digit(prod(extents[:at]), extents[at]), thread, active.block)
                values[loop.var] = build.cast(digit, loop.var.dtype)

    def change(loop: Stmt) -> Body | None:
        if not isinstance(loop, For) or loop not in widened:
            return None
        inside = rewrite(loop.body, change)
        if new := widened[loop]:
            return (replace(build.loop(*new, inside, loop.span, loop.kind), thread="threadIdx.x"),)
        return inside

    return substitute_body(rewrite(body, change), values) if values else body


def _with_code(body: Body, lowered: dict[Stmt, Body]) -> Body:
    """The code has no barriers yet, so the launches around it become loops, in which statements follow each other."""

    def change(stmt: Stmt) -> Body | None:
        if stmt in lowered or (not isinstance(stmt, Block) and lowered.keys().isdisjoint(walk((stmt,)))):
            return lowered.get(stmt)
        if isinstance(stmt, Block):
            stmt = without_hints(stmt)
        elif is_launch(stmt):
            stmt = replace(stmt, kind="thread_binding")
        return (map_parts(stmt, None, lambda inner: rewrite(inner, change)),)

    return rewrite(body, change)


def _in_slots(body: Body, fragments: Fragments) -> Body:
    arrays = {
        buffer: Buffer(buffer.name, buffer.dtype, (build.const(slots, INT32),), "local")
        for buffer, (_, slots) in fragments.written.items()
    }

    def in_slot(access: Access) -> Expr:
        if access.dtype.lanes > access.buffer.dtype.lanes:
            message = "the elements of a fragment lie in many threads, and cannot be taken as a vector"
            raise Diagnostic("unsupported", message, access.span, help="use a T.parallel loop")
        layout = fragments.allocs[access.buffer].layout
        assert layout is not None
        indices = dict(zip(layout.indices, (build.cast(index, INT32) for index in access.indices), strict=True))
        return Access(
            arrays[access.buffer], (substitute(layout.slot, indices | {layout.replica: build.ZERO}),), access.span
        )

    def change(stmt: Stmt) -> Body | None:
        if not isinstance(stmt, Alloc) or stmt.buffer not in fragments.allocs:
            return None
        return (replace(stmt, buffer=arrays[stmt.buffer], layout=None),) if stmt.buffer in arrays else ()

    return rewrite(rewrite_accesses(body, arrays, in_slot), change)
