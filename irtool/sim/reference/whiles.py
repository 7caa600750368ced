"""Runs a `while` loop, and gives up early on one that is getting no nearer to its end."""

from collections.abc import Callable
from typing import Final

import numpy as np

from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import Body, Buffer, Call, Const, Expr, While
from irtool.ir.traverse import expressions, subexpressions
from irtool.sim.numerics import Array
from irtool.sim.reference.space import Space
from irtool.sim.reference.survey import stored_by

WAITS: Final = "this loop waits for another thread"
_MAX_STEPS: Final = 100_000
_STRETCH: Final = 1024  # the steps from one look at the loop's progress to the next


def run_while(space: Space, loop: While, mask: Array, run: Callable[[Body, Array], None]) -> None:
    gaps: list[Array] = []
    steps = 0
    while (mask := mask & space.sure(loop.condition, mask, (loop,))).any():
        if steps and steps % _STRETCH == 0:
            before, gaps = gaps, _gaps(space, loop.condition, mask)
            stuck = mask & (steps > _STRETCH and steps >= _patience(space))
            for old, new in zip(before, gaps, strict=False) if steps < _MAX_STEPS else ():
                stuck = stuck & ~(new < old)
            if stuck.any():
                _give_up(space, loop, stuck, steps)
                mask = mask & ~stuck
        run(loop.body, mask)
        steps += 1


def _gaps(space: Space, test: Expr, mask: Array) -> list[Array]:
    """Return how far apart the two sides are of each comparison that could end the loop."""
    match test:
        case Call("and" | "not" | "likely", args):
            return [gap for arg in args for gap in _gaps(space, arg, mask)]
        case Call("or", (first, second)):
            return _gaps(space, first, mask) + _gaps(space, second, mask & ~space.evaluate(first, mask).value)
        case Call("<" | "<=" | ">" | ">=" | "!=", (a, b)):
            return [np.abs(space.evaluate(a, mask).value.astype(np.float64) - space.evaluate(b, mask).value)]
    return []


def _patience(space: Space) -> int:
    """A loop that shows no progress may yet be walking through a buffer, or counting to a constant."""
    if not space.drawn.params:  # the user's own data may hold any count
        return _MAX_STEPS
    exprs = subexpressions(*(expr for stmt, _ in space.survey.places for expr in expressions(stmt)))
    constants = [abs(each.value) for each in exprs if isinstance(each, Const) and abs(each.value) < _MAX_STEPS]
    return min(_MAX_STEPS, 2 * int(max([0, *constants, *(cells.size for cells in space.memories.values())])))


def _give_up(space: Space, loop: While, stuck: Array, steps: int) -> None:
    read = {each.storage for each in loop.condition.uses if isinstance(each, Buffer)}
    if read.isdisjoint(stored_by(loop.body)):  # only the simulator can tell whether the wait ends
        space.unusable = dict.fromkeys(range(space.trials), (loop.span, WAITS))
    elif trials := [trial for trial in space.trials_at(stuck) if trial not in space.unusable]:
        advice = "if it is not meant for such data, give some with --inputs" * bool(space.drawn.params)
        fault = Diagnostic("limit", f"this loop has not ended after {steps:,} steps", loop.span, help=advice)
        fault.trial = trials[0]
        raise fault
