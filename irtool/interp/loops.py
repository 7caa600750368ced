"""Translates loops: serial ones, whose iterations are an array axis where they can be; thread-bound ones; `while`."""

from collections.abc import Callable
from typing import Final

import numpy as np

from irtool.interp.expressions import Defined, Translator
from irtool.interp.memory import Memory
from irtool.interp.numerics import Array, register_type
from irtool.interp.points import POSITIONS, Action, Points
from irtool.interp.state import State
from irtool.interp.termination import Termination
from irtool.interp.vectorization import Plan, Vectorizer, constant_length
from irtool.ir.nodes import Buffer, For, Var, While
from irtool.ir.types import INT64, ceil_div
from irtool.ops.control import exit_flag
from irtool.progress import advance

_POINTS: Final = 1 << 16  # at once: their arrays stay in the cache
_MOST_POINTS: Final = 1 << 22  # where the result depends on taking a loop whole
_FEW_CHAINS: Final = 256  # more points than this repay a serial iteration
_LEAST_ITERATIONS: Final = 6  # at once, that repay the analysis and the folding


def trip_counts(translator: Translator, loop: For) -> Callable[[Points], tuple[Array, Array]]:
    """Translate where each point starts a loop, and how many iterations it runs. That restarts its reductions."""
    start_of, stop_of = (translator.defined(bound, "a loop's bound") for bound in (loop.start, loop.stop))
    started, restarted = translator.state.started, translator.state.program.restarts.get(loop, ())

    def evaluate(points: Points) -> tuple[Array, Array]:
        start, stop = start_of(points), stop_of(points)
        for block in restarted:
            started[block] = points.iterations, np.zeros(0, np.int64)
        return start, -((start.astype(np.int64) - stop.astype(np.int64)) // loop.step)

    return evaluate


def exit_test(translator: Translator, loop: For) -> Defined | None:
    """Translate which points have left a loop by a `break`, if it has one. Its bound then says nothing of its work."""
    flag = exit_flag(loop)
    return translator.defined(flag, "an `if`") if flag else None


def serial_loop(translator: Translator, loop: For, vectorizer: Vectorizer | None) -> Action:
    state, budget, observers, var = translator.state, translator.state.budget, translator.observers, loop.var
    bounds, body = trip_counts(translator, loop), translator.body(loop.body)
    is_nest, has_left = any(stmt.BODIES for stmt in loop.body), exit_test(translator, loop)
    is_sampled = loop in state.sampled_loops

    def plan_for(points: Points, most: int) -> Plan | None:
        is_small = points.size * _LEAST_ITERATIONS <= _POINTS and (is_nest or most >= _LEAST_ITERATIONS)
        if not vectorizer or most < 2 or not (is_small or points.carried or loop in vectorizer.across_threads):
            return None
        plan = vectorizer.plan(loop)
        return plan if plan and all(observer.allows_axis(loop, plan) for observer in observers) else None

    def run(points: Points) -> None:
        start, counts = bounds(points)
        most, step = int(counts.max()), loop.step
        if is_sampled and most > 2:
            counts, most, step = np.where(counts == most, 2, np.minimum(counts, 1)), 2, step * (most - 1)
        plan = plan_for(points, most)
        chunk = _chunk(plan, points, most, state) if plan else 1
        if most > 1 and points.carried and vectorizer and not points.carried.isdisjoint(vectorizer.stored(loop)):
            chunk = most  # or else a later iteration of an outer loop would come before the rest of this one
            if not plan or points.size * most > _MOST_POINTS:
                for each in points.serially():
                    run(each)
                return
        around, outer = (
            budget.repeats,
            {each: state.memories[each] for each in plan.private if each in state.memories} if plan else {},
        )
        if not has_left:
            budget.foresee(loop.body, ceil_div(most, chunk), points.size * chunk, loop.span)
            budget.repeats *= max(1, most // chunk)
        for first in range(0, most, chunk):
            if has_left and has_left(points).all():
                break
            if around == 1:
                advance(first / most)
            if plan and (count := min(chunk, most - first)) > 1:
                here, numbers = points.with_axis(count, plan.carried)
                numbers, own_start, own_counts = numbers + first, start[..., None, :], counts[..., None, :]
            else:
                here, numbers, own_start, own_counts = points, np.array([first]), start, counts
            here.values[var] = own_start + (numbers * step).astype(start.dtype), None
            body(here if counts.size == 1 else here.where(numbers < own_counts))
            state.memories.update(outer)
        budget.repeats = around

    return run


def _chunk(plan: Plan, points: Points, most: int, state: State) -> int:
    """Return how many iterations of a loop to run at once."""
    if plan.has_chains and points.size > _FEW_CHAINS and not plan.is_sorted:
        return 1
    room = _MOST_POINTS if plan.is_sorted or (plan.carried and state.arithmetic.seeks_order) else _POINTS
    return max(1, min(most, room // (points.size * plan.volume(state.scalars))))


def private_memory(state: State, buffer: Buffer, points: Points) -> Memory:
    """Allocate a copy of a buffer for each point."""
    owner, count = Var("owner", INT64), constant_length(buffer) or 0
    points.values[owner] = np.arange(points.size).reshape(points.shape), None
    data = np.zeros(count * points.size, state.arithmetic.held(buffer.dtype))
    return Memory(buffer.dtype, count, points.size, owner, data)


def thread_binder(translator: Translator, loop: For) -> Callable[[Points, int], Array]:
    """Translate giving a bound loop's variable its value, from some start. It returns who is within the extent."""
    stop_of, axis, held = translator.defined(loop.stop, "a loop's bound"), POSITIONS[loop.thread], loop.var.dtype

    def bind(points: Points, start: int) -> Array:
        position, stop = points.values[axis][0], stop_of(points)
        position = position + start if start else position
        points.values[loop.var] = position.astype(register_type(held)), None
        is_inside: Array = (position if start + points.grid.extents[loop.thread] > stop.min() else stop - 1) < stop
        return is_inside

    return bind


def thread_loop(translator: Translator, loop: For, is_last: bool) -> Action:
    """Inside a narrower loop on the same axis, this one takes several rounds."""
    widths, stop_of = translator.state.widths, translator.defined(loop.stop, "a loop's bound")
    bind, body = thread_binder(translator, loop), translator.body(loop.body, is_last)

    def run(points: Points) -> None:
        outer, stop = widths.get(loop.thread), int(stop_of(points).flat[0])
        width = widths[loop.thread] = stop if outer is None else min(stop, outer)
        for each in points.serially() if width < stop and points.carried else (points,):
            for start in range(0, stop, max(1, width)):
                body(each.where(bind(each, start)))
        if outer is None:
            del widths[loop.thread]
        else:
            widths[loop.thread] = outer

    return run


def while_loop(translator: Translator, loop: While) -> Action:
    state, condition, body = (
        translator.state,
        translator.defined(loop.condition, "a `while`"),
        translator.body(loop.body),
    )

    def run(points: Points) -> None:
        termination, looping, positions = Termination(state, loop, condition), points, np.arange(points.size)
        while (goes_on := termination.test(looping)).any():
            if not goes_on.all():
                positions = positions[looping.each(goes_on).ravel()]
                looping = points.take(positions)
            body(looping)

    return run
