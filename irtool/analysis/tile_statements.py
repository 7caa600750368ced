"""Finds the tile operations and parallel loops that threads share, and the active threads of each."""

from collections.abc import Iterator
from typing import TypeGuard

from irtool.analysis.accesses import is_private, writes_only_private
from irtool.analysis.active_threads import ActiveThreads, ThreadSet, is_thread_loop
from irtool.analysis.effects import is_collective
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.bounds import within_bounds
from irtool.ir.loops import parallel_nest, trip_count
from irtool.ir.nodes import Block, Body, For, Intrinsic, Let, Stmt, Var
from irtool.ir.operation import is_op
from irtool.ir.traverse import children, uses, walk
from irtool.ir.types import INT32
from irtool.ops.tile import TileOp, for_one_thread


def may_be_tile(stmt: Stmt) -> TypeGuard[Intrinsic[TileOp] | For]:
    return is_op(stmt, TileOp) or (type(stmt) is For and stmt.kind == "parallel")


def shared_statements(
    body: Body, active_threads: ActiveThreads, above: Body = ()
) -> Iterator[tuple[Intrinsic[TileOp] | For, Body]]:
    """Yield the tile operations and parallel nests that threads share, with the statements around each.

    Every thread runs the whole of any other: one that depends on the thread, or works on its private memory.
    """
    for stmt in body:
        if may_be_tile(stmt) and _is_shared(stmt, above, active_threads):
            yield stmt, above
        elif stmt.BODIES:
            yield from shared_statements(children(stmt), active_threads, (*above, stmt))


def _is_shared(stmt: Intrinsic[TileOp] | For, above: Body, active_threads: ActiveThreads) -> bool:
    if active_threads.varying & uses(stmt):
        return False
    if isinstance(stmt, Intrinsic):
        may_be = not any(is_private(region.buffer) for region in stmt.accesses)
    else:
        inner = walk(stmt.body)
        may_be = (
            any(map(is_thread_loop, above))
            and not any(isinstance(s, Block) or is_collective(s) or is_thread_loop(s) for s in inner)
            and not writes_only_private(stmt)
        )
    return may_be and not active_threads.reads_own_values(stmt, above)


def threads_for(stmt: Stmt, above: Body, active_threads: ActiveThreads) -> tuple[ThreadSet, range]:
    """Return the active threads of a shared statement, as a set and as a range."""
    active = active_threads.of(stmt, above)
    if active.threads is None or not active_threads.is_fixed(stmt, above):
        message = "the threads that reach this tile operation must be one fixed range"
        raise Diagnostic(
            "unsupported", message, stmt.span, help="guard it with a test such as `tx >= 128 and tx < 256`"
        )
    return active, active.threads


def in_turns(loop: For, stmt: Stmt, above: Body, active: ActiveThreads) -> For:
    """Return the loop in which the threads that reach a statement take the iterations of its parallel nest in turns."""
    participants, threads = threads_for(stmt, above, active)
    nest, span = list(parallel_nest(loop).loops), stmt.span
    counts = [build.binary("max", build.cast(trip_count(each), INT32), 0) for each in nest]
    turn, total = Var("turn", INT32), build.product(counts)
    number = build.add(build.mul(turn, len(threads)), build.sub(participants.number, threads.start))
    lets = []
    for at, each in enumerate(nest):
        step = build.binary("//", number, build.product(counts[at + 1 :]))
        step = build.cast(build.binary("%", step, counts[at]) if at else step, each.var.dtype)
        lets.append(Let(each.var, build.add(each.start, build.mul(step, each.step)), span))
    body = build.guarded(build.binary("<", number, total), within_bounds(for_one_thread(nest[-1].body)), span)
    turns = build.binary("//", build.add(total, len(threads) - 1), len(threads) or 1)
    return build.loop(turn, turns, (*lets, *body), span)
