"""Finds the passes that a function still needs, from its IR alone."""

from typing import Final

from irtool.analysis.kernels import is_bound, is_launch
from irtool.analysis.legalization import legalized
from irtool.ir.nodes import FRAGMENT, MBARRIER, Alloc, Allreduce, Block, For, Function, Intrinsic, Stmt, Store
from irtool.ir.operation import is_op
from irtool.ir.traverse import expressions, has_warp_call, walk
from irtool.ops.async_copy import has_async_copies, is_queue_scope
from irtool.ops.async_tiles import AsyncTileOp
from irtool.ops.barrier import is_barrier_buffer
from irtool.ops.composite import is_composite
from irtool.ops.control import JumpOp
from irtool.ops.mma import is_warp_memory
from irtool.ops.pointer import PointerOp
from irtool.ops.tile import TileOp
from irtool.ops.wgmma import idle_waits

RESPELLINGS: Final = ("resolve-pointers", "lower-warp-memory", "lower-async-scopes")
"""These do what TVM leaves to its code generator. So a function that is otherwise finished may have work for them."""


def front_ends(function: Function) -> dict[str, Stmt]:
    """Return the passes for jumps, pointers, composites, tiles and their like that have work, and where it starts."""
    found: dict[str, Stmt] = {}
    has_parallel, queue = False, None
    for stmt in walk(function.body):
        if type(stmt) is Store:
            if is_composite(stmt.value):
                found.setdefault("realize-composite-reduce", stmt)
        elif type(stmt) is Alloc and stmt.buffer.scope == FRAGMENT:
            found.setdefault("lower-tile-ops" if stmt.layout else "infer-layouts", stmt)
        elif is_barrier_buffer(stmt):
            found.setdefault("lower-shared-barrier", stmt)
        elif is_op(stmt, JumpOp):
            found.setdefault("lower-jumps", stmt)
        elif is_op(stmt, TileOp):
            if is_op(stmt, AsyncTileOp):
                found.setdefault("lower-async-tiles", stmt)
            found.setdefault("lower-tile-ops", stmt)
        elif is_op(stmt, PointerOp) and not stmt.op.is_resolved(stmt):
            found.setdefault("resolve-pointers", stmt)
        elif type(stmt) is Alloc and is_warp_memory(stmt.buffer):
            found.setdefault("lower-warp-memory", stmt)
        elif is_queue_scope(stmt):
            queue = queue or stmt
        elif type(stmt) is For and stmt.kind == "parallel":
            has_parallel = True
    if has_parallel:
        from irtool.analysis.active_threads import ActiveThreads
        from irtool.analysis.tile_statements import shared_statements

        for stmt, _ in shared_statements(function.body, ActiveThreads(function.body)):
            found.setdefault("lower-tile-ops", stmt)
    if queue and has_async_copies(function.body):
        found["lower-async-scopes"] = queue
    elif idle := idle_waits(function.body):
        found["lower-async-scopes"] = idle[0]
    if "infer-layouts" in found:
        found.setdefault("lower-tile-ops", found["infer-layouts"])
    return found


def is_unscheduled(function: Function) -> bool:
    """Tell whether a function has loops, and nothing that speaks of threads."""
    statements = [stmt for stmt in walk(function.body) if not is_op(stmt, JumpOp)]
    if any(is_bound(stmt) or isinstance(stmt, (Intrinsic, Allreduce)) for stmt in statements):
        return False
    scopes = {stmt.buffer.scope for stmt in statements if type(stmt) is Alloc}
    is_plain = scopes.isdisjoint((FRAGMENT, MBARRIER)) and not any(has_warp_call(*expressions(s)) for s in statements)
    return is_plain and any(type(stmt) is For for stmt in statements)


def pending_passes(function: Function) -> set[str]:
    """Return the passes, of those that only some functions need, that have work."""
    others = {"legalize-accesses": legalized(function) is not function, "schedule-reductions": is_unscheduled(function)}
    return {*front_ends(function), *(name for name, has_work in others.items() if has_work)}


def needs_lowering(function: Function) -> bool:
    """Tell whether a function has work for a front end, or blocks, allreduces or thread loops that are not launches."""
    return any(
        isinstance(stmt, (Block, Allreduce)) or (type(stmt) is For and stmt.thread and not is_launch(stmt))
        for stmt in walk(function.body)
    ) or bool(front_ends(function).keys() - RESPELLINGS)
