"""Tests the condition of a `while`, and gives up on a loop that is not nearing its end."""

from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import Buffer, Const, While
from irtool.ir.traverse import expressions, subexpressions
from irtool.sim.course import Course
from irtool.sim.numerics import Array
from irtool.sim.reference.space import Space
from irtool.sim.reference.survey import stored_by

WAITS: Final = "this loop waits for another thread"
_LEAST_PATIENCE: Final = 2048
_LARGEST_COUNT: Final = 100_000  # a larger constant is a mask, or a bound that is not meant to be reached


def still_looping(space: Space, loop: While, course: Course, mask: Array) -> Array:
    """Return the points that take another step."""
    mask = mask & space.sure(loop.condition, mask, (loop,))
    if not (mask.any() and course.is_due()):
        return mask
    course.patience = course.patience or _patience(space)
    stuck = course.astray(mask, lambda expr, where: space.evaluate(expr, where).value)
    if stuck.any():
        _give_up(space, loop, stuck, course)
    return mask & ~stuck


def _patience(space: Space) -> int | None:
    """A loop that shows no progress may yet be walking through a buffer, or counting to a constant."""
    if not space.drawn.params:  # the user's own data may hold any count
        return None
    exprs = subexpressions(*(expr for stmt, _ in space.survey.places for expr in expressions(stmt)))
    constants = [abs(each.value) for each in exprs if isinstance(each, Const) and abs(each.value) < _LARGEST_COUNT]
    return max(_LEAST_PATIENCE, 2 * int(max([0, *constants, *(cells.size for cells in space.memories.values())])))


def _give_up(space: Space, loop: While, stuck: Array, course: Course) -> None:
    read = {each.storage for each in loop.condition.uses if isinstance(each, Buffer)}
    if read.isdisjoint(stored_by(loop.body)):  # only the simulator can tell whether the wait ends
        space.unusable = dict.fromkeys(range(space.trials), (loop.span, WAITS))
    elif trials := [trial for trial in space.trials_at(stuck) if trial not in space.unusable]:
        advice = "if it is not meant for such data, give some with --inputs" * bool(space.drawn.params)
        fault = Diagnostic("limit", course.complaint, loop.span, help=advice)
        fault.trial = trials[0]
        raise fault
