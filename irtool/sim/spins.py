"""Tests the condition of a `while`, and notices if the loop will never end."""

from dataclasses import replace

import numpy as np

from irtool.ir.nodes import Expr, While
from irtool.ir.traverse import loads
from irtool.sim.course import Course
from irtool.sim.evaluator import Evaluator
from irtool.sim.findings import Findings
from irtool.sim.numerics import Array
from irtool.sim.threads import Threads


class Spin:
    """One run of a loop."""

    def __init__(self, evaluator: Evaluator, loop: While) -> None:
        self.evaluator = evaluator
        self.loop = loop
        self.course = Course(evaluator.world.budget, loop.condition)
        self.state = (-1, 0)

    def test(self, threads: Threads) -> Array:
        evaluator, loop, world = self.evaluator, self.loop, self.evaluator.world
        evaluator.span = loop.span
        world.budget.spend(1, threads.count, loop.span)
        goes_on = evaluator.defined(loop.condition, threads, "a `while`")
        if not goes_on.any():
            world.watchers.discard(self)
            self.state = (-1, 0)  # other threads may still be in the loop, and their next stores go uncounted
            return goes_on
        world.watchers.add(self)
        state, self.state = self.state, (world.changes, int(threads.each(goes_on).sum()))
        if state == self.state and not evaluator.is_interleaved:  # a whole step has changed nothing
            if any(load.buffer.space != "local" for load in loads(loop.condition)):
                message = "this loop waits for memory that nothing changes"
                advice = "threads can wait for each other only at barriers"
                raise threads.fault("deadlock", message, loop.span, goes_on, "{} spins here", help=advice)
            raise threads.fault("limit", "this loop never ends: its steps change nothing", loop.span, goes_on)
        if self.course.is_due() and (lost := self._astray(threads.where(goes_on))).any():
            raise threads.grid.everyone.fault("limit", self.course.complaint, loop.span, lost)
        return goes_on

    def _astray(self, threads: Threads) -> Array:
        """The program does not make these loads, so they are neither judged nor counted."""
        onlooker, grid = Evaluator(replace(self.evaluator.world, findings=Findings(), tally=None), None), threads.grid

        def value_of(expr: Expr, mask: Array) -> Array:
            some = Threads(grid, np.flatnonzero(mask))
            return some.spread(onlooker.evaluate(expr, some).data) if some.count else mask

        return self.course.astray(np.isin(grid.ids, threads.ids), value_of)
