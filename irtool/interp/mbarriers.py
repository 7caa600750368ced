"""Translates the statements on mbarriers. For races, setting one up counts as a store, and any other use as a load."""

import numpy as np

from irtool.diagnostics import Diagnostic
from irtool.interp import accesses
from irtool.interp.expressions import Translator
from irtool.interp.numerics import Array
from irtool.interp.phases import Phases
from irtool.interp.points import Points
from irtool.ir.nodes import MBARRIER, Intrinsic
from irtool.ops.barrier import MAX_ARRIVALS, MBarrierOp


class MBarrier:
    def __init__(self, translator: Translator, stmt: Intrinsic[MBarrierOp]) -> None:
        self._state, self._observers, self._stmt = translator.state, translator.observers, stmt
        self._barrier, self._is_init = stmt.accesses[0], stmt.op.action == "init"
        self._locate = accesses.locator(translator, self._barrier, "uses")
        self._load, self._store = translator.value(self._barrier), accesses.storer(translator, self._barrier)
        what = "a parity" if stmt.op.action == "wait" else "a barrier's count"
        self._operands = [translator.defined(arg, what) for arg in stmt.args[1:]]

    def _find(self, points: Points) -> tuple[Phases, Array]:
        address, buffer = self._locate(points), self._barrier.buffer
        if address is None or address.points is not points:
            self._state.findings.conclude()
        assert address is not None
        phases, at = self._state.phases[buffer.storage], points.each(np.asarray(address.elements))
        if not self._is_init and (is_missing := phases.counts[at] == 0).any():
            message = f"this uses an element of `{buffer.name}` that has not been set up as a barrier"
            raise points.fault("uninitialized", message, self._stmt.span, is_missing)
        return phases, at

    def signal(self, points: Points) -> None:
        """Set a barrier up, arrive at one, or give it bytes or copies to wait for."""
        (phases, at), span = self._find(points), self._stmt.span
        if not self._is_init:
            self._advance(phases, at, points)
            return
        counts = points.each(self._operands[0](points)).astype(np.int64)
        if (is_bad := (counts < 1) | (counts > MAX_ARRIVALS)).any():
            raise points.fault("illegal", f"an arrival count must be from 1 to {MAX_ARRIVALS:,}", span, is_bad)
        if (is_again := (phases.counts[at] > 0) | (np.bincount(at)[at] > 1)).any():
            raise points.fault("illegal", "this barrier is set up more than once", span, is_again)
        self._store(points, (counts.astype(np.uint64), None))
        phases.start(at, counts)

    def _advance(self, phases: Phases, at: Array, points: Points) -> None:
        op = self._stmt.op
        if self._barrier.buffer.scope != MBARRIER:
            self._load(points)
        for observer in self._observers if op.queue else ():
            observer.entrust(points, op.queue, phases, at)
        sizes = points.each(self._operands[0](points)).astype(np.int64) if op.expects else np.zeros(1, np.int64)
        if (is_bad := (sizes < 0) | (sizes > MAX_ARRIVALS)).any():
            message = f"a barrier counts from 0 to {MAX_ARRIVALS:,} bytes"
            raise points.fault("illegal", message, self._stmt.span, is_bad)
        has_ended = phases.expect(at, sizes * op.expects)
        if op.action == "arrive":
            has_ended = phases.arrive(at)
        for observer in self._observers if op.action == "arrive" or op.queue or has_ended.any() else ():
            observer.arrive(phases, at, points, has_ended)

    def wait(self, points: Points) -> Array:
        """Return the threads that may go on."""
        phases, at = self._find(points)
        goes_on = phases.has_passed(at, self._operands[0](points))
        phases.is_awaited[at[goes_on]] = True
        if (passing := points.where(goes_on)).size:
            self._load(passing)
            for observer in self._observers:
                observer.acquire(phases, at[goes_on], passing)
        return goes_on

    def explain(self, points: Points, deadlock: Diagnostic) -> None:
        """Say in a report how far the phase has come that the first of some threads waits on."""
        (phases, at), name = self._find(points), self._barrier.buffer.name
        phase, count, missing = (int(each[at[0]]) for each in (phases.ended, phases.counts, phases.awaited_bytes))
        arrived = int(phases.arrived[at[0]]) - phase * count
        sizes = f", and {abs(missing):,} bytes {'fewer' if missing > 0 else 'more'} than it expects" * bool(missing)
        deadlock.notes.append(f"phase {phase} of `{name}` has had {arrived} of its {count} arrivals{sizes}")
        if phase % 2 and not phases.is_awaited[at[0]]:
            deadlock.code = "race"
            deadlock.message = (
                f"this wait passes at once if it comes before the arrivals at `{name}`, and hangs if after"
            )
            deadlock.labels.sort(key=lambda label: label[0] != self._stmt.span)
            deadlock.help = "the first phase has the parity 0"
