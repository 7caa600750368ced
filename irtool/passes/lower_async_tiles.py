"""Turn asynchronous tile operations into plain ones, with the same ordering.

A bulk load becomes a copy that its threads share. Unless they all go on to arrive at its mbarrier, they then wait for
each other, so that any one's arrival publishes the whole tile. `T.async_copy` keeps its commit. The other waits are
left with nothing to wait for, and `lower-async-scopes` drops them.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        tile = T.alloc_shared((64,))
        full = T.alloc_buffer((1,), "uint64", scope="shared.barrier", annotations={"barrier_init": [1]})
        T.tma_copy(A[0:64], tile[0:64], full[0])
        if tx == 0:
            T.ptx_arrive_barrier(full[0])
        T.mbarrier_wait_parity(full[0], 0)
        T.copy(tile[0:64], B[0:64])

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        tile = T.alloc_shared((64,))
        full = T.alloc_buffer((1,), "uint64", scope="shared.barrier", annotations={"barrier_init": [1]})
        T.copy(A[0:64], tile[0:64])
        T.tvm_storage_sync("shared")
        if tx == 0:
            T.ptx_arrive_barrier(full[0])
        T.mbarrier_wait_parity(full[0], 0)
        T.copy(tile[0:64], B[0:64])

The result is right even where the input lacks a wait, so `check` judges the waits before this pass.
"""

from collections.abc import Container

from irtool.analysis.active_threads import ActiveThreads
from irtool.analysis.bulk_leaders import with_leaders
from irtool.analysis.effects import is_collective
from irtool.analysis.tile_statements import shared_statements
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Body, Function, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import body_of, replace, rewrite, walk
from irtool.ops.async_copy import COMMIT_GROUP
from irtool.ops.async_tiles import AsyncTileOp, group_event
from irtool.ops.barrier import BLOCK_BARRIER, MBarrierOp
from irtool.passes.warps.partition_barriers import with_partition_barriers
from irtool.target.devices import Target


def lower_async_tiles(function: Function, target: Target) -> Function:
    body = with_leaders(function.body)
    active_threads, joined = ActiveThreads(body), set[Stmt]()
    shared = dict(shared_statements(body, active_threads))
    for stmt, above in shared.items():
        if is_op(stmt, AsyncTileOp) and (barrier := stmt.op.barrier(stmt)):
            own = body_of(stmt, above[-1]) if above else body
            is_alone = active_threads.of(stmt, above).mask.bit_count() == 1
            joined.update([] if is_alone or _is_published(barrier, own[own.index(stmt) + 1 :], shared) else [stmt])
    has_groups = target.kind == "cuda" and target.sm >= COMMIT_GROUP.sm

    def change(stmt: Stmt) -> Body | None:
        if is_op(stmt, AsyncTileOp):
            commits = has_groups and stmt.op.queue == "cp.async"
            after = [COMMIT_GROUP(span=stmt.span)] * commits + [BLOCK_BARRIER(span=stmt.span)] * (stmt in joined)
            return stmt.op.as_plain(stmt), *after
        event = group_event(stmt)
        return () if event and event.queue == "cp.async" and not has_groups else None

    return with_partition_barriers(replace(function, body=rewrite(body, change)), target)


def _is_published(barrier: Access, rest: Body, shared: Container[Stmt]) -> bool:
    """Tell whether what follows a load orders it: an arrival by all its threads, or a later load at that barrier."""
    for stmt in rest:
        if stmt in shared and is_op(stmt, AsyncTileOp) and same_expr(stmt.args[-1], barrier):
            return True
        if any(map(is_collective, walk((stmt,)))):
            return is_op(stmt, MBarrierOp) and stmt.op.action == "arrive" and same_expr(stmt.args[0], barrier)
    return False
