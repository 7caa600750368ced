"""Tests the condition of a `while`, and ends a loop whose state repeats or that has used up its share of the work."""

from typing import Final

from irtool.analysis.accesses import written
from irtool.interp.budget import RAISE_IT
from irtool.interp.expressions import Defined
from irtool.interp.numerics import Array
from irtool.interp.points import Points
from irtool.interp.state import State
from irtool.ir.nodes import While
from irtool.ir.traverse import loads

_LEAST_ITERATIONS: Final = 256  # so that a loop over a few large tiles has the whole budget


class Termination:
    """One run of a loop."""

    def __init__(self, state: State, loop: While, condition: Defined) -> None:
        self._state = state
        self._loop = loop
        self._condition = condition
        self._last = (-1, 0)
        self._iterations = 0
        self._deadline = state.budget.spent + state.budget.of_a_while

    def test(self, points: Points) -> Array:
        state, span = self._state, self._loop.span
        state.budget.spend(1, points.size, span)
        goes_on = self._condition(points)
        if not goes_on.any():
            state.watchers.discard(self)
            self._last = (-1, 0)  # other threads may still be in the loop, and their next stores go uncounted
            return goes_on
        state.watchers.add(self)
        before, self._last = self._last, (state.changes, int(points.each(goes_on).sum()))
        if before == self._last and not state.is_interleaved:  # a whole iteration has changed nothing
            awaited = {load.buffer.storage for load in loads(self._loop.condition) if load.buffer.space != "local"}
            if awaited and awaited.isdisjoint(written(self._loop.body)):
                message = "this loop waits for memory that nothing changes"
                advice = "threads can wait for each other only at barriers"
                raise points.fault("deadlock", message, span, goes_on, "{} spins here", help=advice)
            raise points.fault("limit", "this loop never ends: its iterations change nothing", span, goes_on)
        if state.budget.spent > self._deadline and self._iterations >= _LEAST_ITERATIONS:
            share = f"its share of {state.budget.of_a_while:,} units of work"
            message = f"this loop has not ended after {self._iterations:,} iterations, and has used up {share}"
            raise points.fault("limit", message, span, goes_on, help=RAISE_IT)
        self._iterations += 1
        return goes_on
