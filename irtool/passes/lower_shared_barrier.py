"""Turn barrier buffers into mbarriers that are set up once.

One thread of the block sets up all of a kernel's barriers, in the order of their declarations, before any other work.
On sm_90 the first warp elects it, and it ends with a fence. Then the block waits. A buffer with `barrier_init` has a
count for each of its barriers; one without is a single barrier, whose count is the buffer's length.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((1,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        ready = T.alloc_buffer((1,), "uint64", scope="shared.barrier", annotations={"barrier_init": [32]})
        if tx < 32:
            T.ptx_arrive_barrier(ready[0])
        else:
            T.mbarrier_wait_parity(ready[0], 0)

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((1,), "float32")):
        T.func_attr({"target": T.target({"arch": "sm_80", "kind": "cuda"})})
        tx = T.launch_thread("threadIdx.x", 64)
        ready = T.alloc_shared((1,), "uint64", annotations={"irtool.self_synchronized": True})
        if tx < 1:
            T.ptx_init_barrier_thread_count(ready[0], 32)
        T.tvm_storage_sync("shared")
        if tx < 32:
            T.ptx_arrive_barrier(ready[0])
        else:
            T.mbarrier_wait_parity(ready[0], 0)

It refuses a target below sm_80, a count outside 1 to 2^20 - 1, a barrier that is declared in a loop, and any ordinary
load or store of one.
"""

from typing import Annotated

from irtool.analysis.active_threads import ActiveThreads, is_thread_loop
from irtool.analysis.effects import sources
from irtool.analysis.kernels import Kernel, is_bound, is_serial_loop, map_kernels
from irtool.analysis.limits import require_sm
from irtool.diagnostics import Diagnostic, count
from irtool.ir import build
from irtool.ir.nodes import SELF_SYNCHRONIZED, Access, Alloc, Block, Body, Buffer, For, Function, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import map_parts, paths, replace, rewrite, splice, substituted, targets, uses, without_hints
from irtool.ir.types import INT32, UINT32
from irtool.ops.async_tiles import AsyncTileOp
from irtool.ops.barrier import (
    BLOCK_BARRIER,
    MBARRIER_FENCE,
    MBARRIER_INIT,
    MBarrierOp,
    arrival_counts,
    is_barrier_buffer,
)
from irtool.ops.warp import ELECT
from irtool.passes.warps.partition_barriers import with_partition_barriers
from irtool.target.devices import Target, with_target


def lower_shared_barrier(
    function: Function,
    target: Target,
    *,
    elect: Annotated[bool, "on sm_90 and later, elect the thread that sets barriers up; else it is thread 0"] = True,
) -> Function:
    counts: dict[Buffer, tuple[Alloc, tuple[int, ...]]] = {}
    for stmt, above in paths(function.body):
        if isinstance(stmt, Alloc) and is_barrier_buffer(stmt):
            require_sm(target, 80, "an mbarrier", stmt.span)
            counts[stmt.buffer] = stmt, arrival_counts(stmt)
            inside = above[next((at for at, outer in enumerate(above) if is_bound(outer)), len(above)) :]
            for loop in filter(is_serial_loop, inside):
                message = "a barrier cannot be set up again while threads may be using it"
                also = [(loop.span, "in each iteration of this loop")]
                raise Diagnostic("illegal", message, stmt.span, also=also, help="declare it outside the loop")
        else:
            _require_proper_use(stmt, counts)

    def set_up(kernel: Kernel) -> Body:
        own = {buffer: each for buffer, each in counts.items() if buffer in kernel.uses}
        return _set_up(kernel, own, target.sm >= 90, elect) if own else kernel.body

    def without_allocations(stmt: Stmt) -> Body | None:
        if isinstance(stmt, Block) and not counts.keys().isdisjoint(uses(stmt)):
            stmt = without_hints(stmt)
            return (map_parts(stmt, None, lambda body: rewrite(body, without_allocations)),)
        return () if is_barrier_buffer(stmt) else None

    function = with_partition_barriers(replace(function, body=rewrite(function.body, without_allocations)), target)
    return with_target(map_kernels(function, set_up), target)


def _require_proper_use(stmt: Stmt, counts: dict[Buffer, tuple[Alloc, tuple[int, ...]]]) -> None:
    own = stmt.accesses[0] if is_op(stmt, MBarrierOp) and stmt.op.action in ("arrive", "wait") else None
    own = stmt.op.barrier(stmt) if is_op(stmt, AsyncTileOp) else own
    for access in (*sources(stmt), *targets(stmt)):
        if access.buffer.storage in counts and (access is not own or access.buffer.base):
            message = f"`{access.buffer.name}` holds barriers, which threads can only arrive at and wait for"
            raise Diagnostic("illegal", message, access.span or stmt.span)
    if own and own.buffer in counts:
        alloc, arrivals = counts[own.buffer]
        if (build.int_value(own.indices[0]) or 0) not in range(len(arrivals)):
            message = f"`{own.buffer.name}` holds {count(len(arrivals), 'barrier')}"
            raise Diagnostic("out-of-bounds", message, own.span, also=[(alloc.span, "declared here")])


def _set_up(kernel: Kernel, counts: dict[Buffer, tuple[Alloc, tuple[int, ...]]], is_sm_90: bool, elects: bool) -> Body:
    places = [(stmt, above) for stmt, above in paths(kernel.body) if is_thread_loop(stmt)]
    loop, above = places[-1] if places else (None, ())
    span = next(iter(counts.values()))[0].span
    if any(other not in (loop, *above) for other, _ in places) or any(map(is_serial_loop, above)):
        raise Diagnostic("unsupported", "a kernel with mbarriers needs one nest of loops over its threads", span)
    buffers = {
        old: Buffer(old.name, old.dtype, (build.const(len(each), INT32),), "shared")
        for old, (_, each) in counts.items()
    }
    first: Body = tuple(
        MBARRIER_INIT(
            Access(buffers[old], (build.const(at, INT32),), alloc.span), build.const(each, INT32), span=alloc.span
        )
        for old, (alloc, arrivals) in counts.items()
        for at, each in enumerate(arrivals)
    )
    first += (MBARRIER_FENCE(span=span),) * is_sm_90
    allocs = tuple(Alloc(buffers[old], alloc.span, {SELF_SYNCHRONIZED: True}) for old, (alloc, _) in counts.items())
    if not isinstance(loop, For):
        return substituted((*allocs, *first, *kernel.body), buffers)
    active = ActiveThreads(kernel.body).of(loop.body[0], (*above, loop))
    if is_sm_90 and elects:
        first = build.guarded(
            build.apply(ELECT.name, build.const((1 << min(active.block, 32)) - 1, UINT32)), first, span
        )
    first = build.guarded(active.among(range(32 if is_sm_90 and elects else 1)), first, span)
    body = (*allocs, *first, BLOCK_BARRIER(span=span), *loop.body)
    return substituted(splice(kernel.body, loop, (replace(loop, body=body),)), buffers)
