"""Runs the statements on mbarriers, and tells the race detector what they order."""

import numpy as np

from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import MBARRIER, Access, Intrinsic
from irtool.ops.barrier import MAX_ARRIVALS, MBarrierOp
from irtool.sim.evaluator import Evaluator
from irtool.sim.numerics import Array
from irtool.sim.phases import Phases
from irtool.sim.threads import Threads, Values


def _find(evaluator: Evaluator, stmt: Intrinsic[MBarrierOp], threads: Threads) -> tuple[Access, Phases, Array]:
    barrier = stmt.accesses[0]
    address = evaluator.address(barrier, threads, "uses")
    if address.fault:
        evaluator.world.findings.conclude()
    phases, at = address.memory.phases, np.asarray(address.elements)
    assert phases is not None
    if stmt.op.action != "init" and (is_missing := phases.counts[at] == 0).any():
        message = f"this uses an element of `{barrier.buffer.name}` that has not been set up as a barrier"
        raise threads.fault("uninitialized", message, stmt.span, is_missing)
    return barrier, phases, at


def signal(evaluator: Evaluator, stmt: Intrinsic[MBarrierOp], threads: Threads) -> None:
    """Set a barrier up, or arrive at one. For races, the first counts as a store and any other use as a load."""
    barrier, phases, at = _find(evaluator, stmt, threads)
    if stmt.op.action == "arrive":
        if barrier.buffer.scope != MBARRIER:
            evaluator.load(barrier, threads)
        has_ended = phases.arrive(at)
        if evaluator.races:
            evaluator.races.clocks.release(phases, at, threads, has_ended)
        return
    counts = threads.each(evaluator.defined(stmt.args[1], threads, "an arrival count")).astype(np.int64)
    if (is_bad := (counts < 1) | (counts > MAX_ARRIVALS)).any():
        raise threads.fault("illegal", f"an arrival count must be from 1 to {MAX_ARRIVALS:,}", stmt.span, is_bad)
    if (is_again := (phases.counts[at] > 0) | (np.bincount(at)[at] > 1)).any():
        raise threads.fault("illegal", "this barrier is set up more than once", stmt.span, is_again)
    evaluator.store(barrier, Values(counts.astype(np.uint64)), threads)
    phases.start(at, counts)


def wait(evaluator: Evaluator, stmt: Intrinsic[MBarrierOp], threads: Threads) -> Array:
    """Return the threads that may go on."""
    barrier, phases, at = _find(evaluator, stmt, threads)
    goes_on = phases.has_passed(at, evaluator.defined(stmt.args[1], threads, "a parity"))
    phases.is_awaited[at[goes_on]] = True
    if evaluator.races and (passing := threads.where(goes_on)).count:
        evaluator.load(barrier, passing)
        evaluator.races.clocks.acquire(phases, at[goes_on], passing)
    return goes_on


def explain(evaluator: Evaluator, stmt: Intrinsic[MBarrierOp], threads: Threads, deadlock: Diagnostic) -> None:
    """Say in a report how far the phase has come that the first of some threads waits on."""
    barrier, phases, at = _find(evaluator, stmt, threads)
    phase, arrived = divmod(int(phases.arrived[at[0]]), count := int(phases.counts[at[0]]))
    deadlock.notes.append(f"phase {phase} of `{barrier.buffer.name}` has had {arrived} of its {count} arrivals")
    if phase % 2 and not phases.is_awaited[at[0]]:
        deadlock.code = "race"
        deadlock.message = (
            f"this wait passes at once if it comes before the arrivals at `{barrier.buffer.name}`, and hangs if after"
        )
        deadlock.labels.sort(key=lambda label: label[0] != stmt.span)
        deadlock.help = "the first phase has the parity 0"
