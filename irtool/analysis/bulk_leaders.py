"""Writes out what the leaders of a bulk copy do: one in each scope of threads issues it, and may then arrive."""

from irtool.analysis.active_threads import ActiveThreads
from irtool.ir import build
from irtool.ir.nodes import Body, Stmt
from irtool.ir.operation import StatementOp, is_op, operations
from irtool.ir.traverse import paths, replace, rewrite
from irtool.ops.async_tiles import AsyncTileOp, has_async_tiles

_SCOPE, _ARRIVES = "leader_scope_threads", "emit_arrive"


def with_leaders(body: Body) -> Body:
    """Without a scope, the threads that reach a copy share it, and the first of them arrives."""
    if not has_async_tiles(body):
        return body
    active_threads, arrive, changes = ActiveThreads(body), operations()["ptx_arrive_barrier"], dict[Stmt, Body]()
    assert isinstance(arrive, StatementOp)
    for stmt, above in paths(body):
        if not is_op(stmt, AsyncTileOp) or not (stmt.options.get(_SCOPE) or stmt.options.get(_ARRIVES)):
            continue
        active, barrier, span = active_threads.of(stmt, above), stmt.op.barrier(stmt), stmt.span
        copy = replace(stmt, options={**stmt.options, _SCOPE: 0, _ARRIVES: 0})
        arrival = (arrive(barrier, span=span),) if barrier and stmt.options[_ARRIVES] else ()
        if scope := stmt.options[_SCOPE]:
            is_leader = build.binary("==", build.binary("%", active.number, scope), 0)
            changes[stmt] = build.guarded(is_leader, (copy, *arrival), span)
        else:
            first = (active.mask & -active.mask).bit_length() - 1
            changes[stmt] = copy, *build.guarded(build.binary("==", active.number, first), arrival, span)
    return rewrite(body, changes.get)
