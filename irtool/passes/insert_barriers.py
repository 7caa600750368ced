"""Add barriers, and turn thread loops into launches.

Under `T.thread_binding`, a statement ends in all threads before the next begins; in a launch, only barriers see to
that. Two accesses need one between them if either is a store and two threads may meet at one element, in shared or
in global memory, in one iteration of a loop or in different iterations. Each barrier goes as late and as far out as it can,
so that it serves the most. Threads of one warp get a warp barrier. A branch that only some threads take is split
around a barrier in it, and a loop that they leave at different times runs until the last has left. But where threads
use mbarriers in such branches, what passes between those is left to that protocol, and each branch gets a named barrier
for its own needs. A kernel that is a launch already gets barriers for shared memory only, as it would from TVM.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4, 64), "float32")):
        for tx in T.thread_binding(64, thread="threadIdx.x"):
            row = T.alloc_shared((64,))
            for i in range(4):
                row[tx] = A[i, tx]
                B[i, tx] = row[63 - tx]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4, 64), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        row = T.alloc_shared((64,))
        for i in range(4):
            T.tvm_storage_sync("shared")
            row[tx] = A[i, tx]
            T.tvm_storage_sync("shared")
            B[i, tx] = row[63 - tx]

It needs thread bindings to be lifted and allreduces lowered first. It refuses threads that all update one element,
which no barrier can put in order.
"""

from collections.abc import Callable, Sequence, Set
from functools import partial
from itertools import groupby
from typing import Annotated

from irtool.analysis.accesses import MemoryAccess, collect_accesses, written
from irtool.analysis.barriers import BarrierPlacer, Level, has_own_barriers, is_update
from irtool.analysis.kernels import Kernel, is_launch, map_kernels, outer_threads
from irtool.analysis.uniformity import Uniformity
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.loops import enclose
from irtool.ir.nodes import SELF_SYNCHRONIZED, Alloc, Attr, Body, Buffer, Expr, For, Function, Let, Stmt, While
from irtool.ir.operation import is_op
from irtool.ir.traverse import map_body, map_inputs, map_parts, reads_memory, replace, walk
from irtool.ops.atomic import AtomicOp
from irtool.passes.order import require_allreduces_lowered, require_thread_nest
from irtool.passes.statements import emit_let
from irtool.passes.warps.hoisting import Hoister
from irtool.target.devices import Target, with_target


def insert_barriers(
    function: Function,
    target: Target,
    *,
    warp: Annotated[bool, "use a warp barrier where the threads that meet are in one warp"] = True,
) -> Function:
    require_allreduces_lowered(function)
    exempt = {s.buffer for s in walk(function.body) if type(s) is Alloc and SELF_SYNCHRONIZED in s.annotations}
    analyzer = Simplifier(function)
    fixed: set[object] = set(function.scalars)
    levels: set[Level] = set()

    def on_host(stmt: Stmt) -> None:
        analyzer.learn(stmt)
        fixed.update([stmt.var] if isinstance(stmt, (For, Let)) else [])

    def synchronize(kernel: Kernel) -> Body:
        nest, body = require_thread_nest(kernel)
        storages = {buffer for buffer in written(body) if buffer.space != "local"} - exempt
        refs = _shared_refs(kernel, analyzer, storages) if nest else []
        for _, (*loads, last) in groupby(refs, key=lambda ref: ref.stmt):
            if any(is_update(load, last) for load in loads):
                from irtool.analysis.races import refuse_racing_update

                refuse_racing_update(analyzer, last, fixed)
        if all(map(is_launch, nest)):
            storages = {buffer for buffer in storages if buffer.space == "shared"}
            refs = [ref for ref in refs if ref.buffer.storage in storages]
        uniform = fixed | ({loop.var for loop in nest} - kernel.thread_variables().keys())
        lanes = target.usable_lanes if warp else 1
        for make_placer in (placers := _placers(kernel)):
            placer = make_placer(kernel, analyzer, refs, lanes)
            placer.place_between(placer.summarize(body, uniform), uniform)
            levels.update(placer.barriers.values())
            if placer.barriers:
                body = _with_barriers(placer, nest, body)
                kernel = replace(kernel, body=enclose(nest, body))
                refs = _shared_refs(kernel, analyzer, storages) if placers[1:] else []
        return enclose(
            [replace(loop, kind="launch_thread") if loop.kind != "launch_thread" else loop for loop in nest], body
        )

    synchronized = map_kernels(function, synchronize, on_host)
    return with_target(synchronized, target) if Level.WARP in levels else synchronized


def _placers(kernel: Kernel) -> Sequence[Callable[[Kernel, Simplifier, list[MemoryAccess], int], BarrierPlacer]]:
    """A kernel with mbarriers or named barriers has one for each partition, the whole block first."""
    if not kernel.thread_variables():
        return []
    if not has_own_barriers(kernel.body):
        return [BarrierPlacer]
    from irtool.analysis.warp_specialization import PartitionBarrierPlacer, WarpPartitions

    masks = sorted(WarpPartitions(kernel.body).masks, key=lambda mask: (-mask.bit_count(), mask))
    return [partial(PartitionBarrierPlacer, partition=mask) if mask else BarrierPlacer for mask in masks]


def _shared_refs(kernel: Kernel, analyzer: Simplifier, storages: Set[Buffer]) -> list[MemoryAccess]:
    """Leave out the accesses that are declared to need no barrier. An atomic counts only as a store."""
    refs = collect_accesses(kernel.body, storages, analyzer)
    refs = [s for s in refs if s.is_store or not (is_op(s.stmt, AtomicOp) and s.access is s.stmt.target)]
    return [ref for ref in refs if not any(type(s) is Attr and s.key == SELF_SYNCHRONIZED for s in ref.above)]


def _with_barriers(placer: BarrierPlacer, nest: Sequence[For], body: Body) -> Body:
    barriers, added, agreed = placer.barriers, set[Stmt](), set(placer.uniformity.agreed)

    def barrier(stmt: Stmt, where: str) -> Body:
        if not (level := barriers.get((stmt, where))):
            return ()
        made, test = placer.barrier_at(stmt, level)
        added.add(made)
        agreed.add(test)
        return build.guarded(test, (made,), stmt.span)

    def statement(stmt: Stmt) -> Body:
        new = map_parts(stmt, None, inside)
        if isinstance(new, While) and (stmt, "end") in barriers:
            new = replace(new, body=new.body + barrier(stmt, "end"))
        if between := barrier(stmt, "store"):
            lets, new = _loads_first(stmt)
            return (*barrier(stmt, "before"), *lets, *between, new)
        return (*barrier(stmt, "before"), new)

    def inside(body: Body) -> Body:
        return map_body(body, statement)

    body = enclose(nest, inside(body))
    return outer_threads(Hoister(added, Uniformity(body, agreed - {build.TRUE}), placer.analyzer).hoist(body))[1]


def _loads_first(stmt: Stmt) -> tuple[Body, Stmt]:
    """Name all that a statement reads from memory, so that a barrier can stand between that and its store."""
    lets: list[Stmt] = []

    def named(expr: Expr) -> Expr:
        return emit_let("loaded", expr, lets, stmt.span) if reads_memory(expr) else expr

    new = map_inputs(stmt, named)
    return tuple(lets), new
