"""Tells a `while` that is on its way to an end from one that is not, by the comparisons in its test."""

from collections.abc import Callable
from typing import Final

import numpy as np

from irtool.ir.nodes import Call, Expr
from irtool.sim.budget import MAX_WORK, Budget
from irtool.sim.numerics import Array

_FIRST_LOOK: Final = 64  # steps, so that a short loop pays nothing
_STRETCH_STEPS: Final = 256
_STRETCH_WORK: Final = 1 << 29  # a loop that waits for a flag or a sentinel shows no progress until it ends
_MOST_STEPS: Final = 100_000

ValueOf = Callable[[Expr, Array], Array]
"""Evaluates an expression where a mask holds."""


class Course:
    """One run of a loop, in stretches. Each has some steps and some work, or else many steps, or `patience` steps."""

    def __init__(self, budget: Budget, test: Expr) -> None:
        self.steps = 0
        self.patience: int | None = None
        self._budget = budget
        self._test = test
        self._start = (0, 0)
        self._gaps: list[Array] = []

    def is_due(self) -> bool:
        """Count a step, and tell whether a stretch ends with it."""
        self.steps += 1
        if self.steps <= _FIRST_LOOK:
            return self.steps == _FIRST_LOOK
        steps, work = self.steps - self._start[0], self._budget.spent - self._start[1]
        return steps in (self.patience, _MOST_STEPS) or (steps >= _STRETCH_STEPS and work >= _STRETCH_WORK)

    def astray(self, mask: Array, value_of: ValueOf) -> Array:
        """Return the points at which no comparison closes in fast enough to end the loop within the budget."""
        spent, gaps = self._budget.spent, _gaps(self._test, mask, value_of)
        stretches = (MAX_WORK - spent) / max(1, spent - self._start[1])
        lost = mask & (self.steps > _FIRST_LOOK)
        for at, old in enumerate(self._gaps):
            lost = lost & ~(gaps[at] < (old - gaps[at]) * stretches)
            gaps[at] = np.fmin(old, gaps[at])
        self._start, self._gaps = (self.steps, spent), gaps
        return lost

    @property
    def complaint(self) -> str:
        return f"this loop has not ended after {self.steps:,} steps, and is not nearing its end"


def _gaps(test: Expr, mask: Array, value_of: ValueOf) -> list[Array]:
    """Return how far apart the two sides of each comparison are. Where it is not made, they are infinitely far."""
    match test:
        case Call("not" | "likely", (inner,)):
            return _gaps(inner, mask, value_of)
        case Call("and" | "or", (first, second)):
            goes_on = value_of(first, mask) == (test.op == "and")
            return _gaps(first, mask, value_of) + _gaps(second, mask & goes_on, value_of)
        case Call("<" | "<=" | ">" | ">=" | "==" | "!=", (a, b)):
            return [np.where(mask, np.abs(value_of(a, mask).astype(np.float64) - value_of(b, mask)), np.inf)]
    return []
