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
        what = "an arrival count" if self._is_init else "a parity"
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
        """Set a barrier up, or arrive at one."""
        (phases, at), span = self._find(points), self._stmt.span
        if not self._is_init:
            if self._barrier.buffer.scope != MBARRIER:
                self._load(points)
            has_ended = phases.arrive(at)
            for observer in self._observers:
                observer.arrive(phases, at, points, has_ended)
            return
        counts = points.each(self._operands[0](points)).astype(np.int64)
        if (is_bad := (counts < 1) | (counts > MAX_ARRIVALS)).any():
            raise points.fault("illegal", f"an arrival count must be from 1 to {MAX_ARRIVALS:,}", span, is_bad)
        if (is_again := (phases.counts[at] > 0) | (np.bincount(at)[at] > 1)).any():
            raise points.fault("illegal", "this barrier is set up more than once", span, is_again)
        self._store(points, (counts.astype(np.uint64), None))
        phases.start(at, counts)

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
        phase, arrived = divmod(int(phases.arrived[at[0]]), count := int(phases.counts[at[0]]))
        deadlock.notes.append(f"phase {phase} of `{name}` has had {arrived} of its {count} arrivals")
        if phase % 2 and not phases.is_awaited[at[0]]:
            deadlock.code = "race"
            deadlock.message = (
                f"this wait passes at once if it comes before the arrivals at `{name}`, and hangs if after"
            )
            deadlock.labels.sort(key=lambda label: label[0] != self._stmt.span)
            deadlock.help = "the first phase has the parity 0"
