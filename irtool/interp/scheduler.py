"""Runs a kernel whose threads wait for each other.

Each group of threads is at one instruction. The group that is furthest behind always goes first, so groups that a
branch has parted meet again where it ends. A group that must wait stays where it is while the others go on. When none
can, that is a deadlock.
"""

from collections.abc import Callable, Set
from functools import partial, reduce
from typing import Final, TypeAlias

import numpy as np

from irtool.analysis.effects import waits
from irtool.diagnostics import Diagnostic, count
from irtool.interp import loops
from irtool.interp.control_flow import Instruction, barrier_id, flattened, resolved, waits_for_some
from irtool.interp.expressions import Translator
from irtool.interp.mbarriers import MBarrier
from irtool.interp.numerics import Array
from irtool.interp.points import Points
from irtool.interp.poison import or_clean
from irtool.interp.termination import Termination
from irtool.ir import nodes as ir
from irtool.ir.operation import is_op
from irtool.ir.types import INT64
from irtool.ops.barrier import MBarrierOp

_Step: TypeAlias = Callable[[Points], Array]
"""Runs an instruction, and returns which threads go on to the next."""

_ALL: Final = np.ones(1, np.bool_)


class Scheduler:
    def __init__(self, translator: Translator, body: ir.Body, holders: Set[ir.Stmt]) -> None:
        self.translator, self.state = translator, translator.state
        self.code = flattened(body, holders)
        self.groups: dict[int, Points] = {}
        self.rounds: dict[ir.Stmt, Array] = {}
        """For each loop, how many times each thread has been round it."""
        self.repeats: dict[ir.Stmt | None, int] = {}
        """For each loop, how often its body runs in all."""
        self.mbarriers: dict[ir.Stmt, MBarrier] = {}
        self._loops: dict[ir.Stmt, dict[str, _Step]] = {}
        self.steps = [self._translated(at, instruction) for at, instruction in enumerate(self.code)]

    def run(self, everyone: Points) -> None:
        budget, end, stuck = self.state.budget, len(self.code), set[int]()
        self.everyone, self.groups, self.rounds, self.repeats = everyone, {}, {}, {None: budget.repeats}
        self._move(everyone, 0)
        while ready := self.groups.keys() - stuck - {end}:
            at = min(ready)
            points, (kind, stmt, target, around) = self.groups.pop(at), self.code[at]
            self.state.is_interleaved = not self.groups.keys() <= {end}
            budget.repeats = self.repeats[around[-1] if around else None]
            budget.spend(1, points.size, stmt.span)
            goes_on = self.steps[at](points)
            self._part(points, goes_on, at + 1, target)
            stuck = stuck | {at} if kind == "wait" and not goes_on.any() else set()
        if stuck:
            raise self._deadlock(sorted(stuck))
        budget.repeats, self.state.is_interleaved, self.groups = self.repeats[None], False, {}
        del self.everyone

    def _group(self, ids: Array) -> Points:
        return self.everyone if len(ids) == self.everyone.size else self.everyone.take(ids)

    def _joined(self, a: Points, b: Points) -> Points:
        return self._group(np.sort(np.concatenate([a.ids, b.ids]), kind="stable"))

    def _move(self, points: Points, to: int) -> None:
        to = resolved(self.code, to)
        self.groups[to] = self._joined(self.groups[to], points) if to in self.groups else points

    def _part(self, points: Points, test: Array, then: int, otherwise: int) -> None:
        if (passing := np.count_nonzero(test)) in (0, test.size):
            self._move(points, then if passing else otherwise)
        else:
            self._move(self._group(points.ids[test]), then)
            self._move(self._group(points.ids[~test]), otherwise)

    def _publish(self, var: ir.Var, points: Points) -> None:
        """Keep what a group has bound, for the groups that its threads will be in later."""
        if points is self.everyone:
            return
        old = self.everyone.values.get(var)

        def merged(own: Array, others: Array) -> Array:
            full = np.array(self.everyone.each(np.broadcast_arrays(others, own[..., :1])[0]), own.dtype)
            full[..., points.ids] = own
            return full

        (data, poison), (old_data, old_poison) = (new := points.values[var]), old or (new[0][..., :1], None)
        is_clean = poison is None and old_poison is None
        self.everyone.values[var] = (
            merged(data, old_data),
            None if is_clean else merged(or_clean(poison), or_clean(old_poison)),
        )

    # Translation

    def _translated(self, at: int, instruction: Instruction) -> _Step:
        translator, (kind, stmt, _, around) = self.translator, instruction
        translator.span, translator.is_last = stmt.span, True
        match kind, stmt:
            case "run", _:
                return self._run(stmt, resolved(self.code, at + 1) == len(self.code))
            case "wait", _ if is_op(stmt, MBarrierOp):
                self.mbarriers[stmt] = MBarrier(translator, stmt)
                return self.mbarriers[stmt].wait
            case "wait", ir.Intrinsic() if waits(stmt) == "named":
                return partial(self._named_barrier, stmt, stmt.options["thread_count"])
            case "wait", _:
                return partial(self._block_barrier, stmt, around)
            case "branch", ir.If():
                return translator.defined(stmt.condition, "an `if`")
            case "branch", ir.For():
                return self._thread_loop(stmt)
            case "enter", ir.For():
                self._loops[stmt] = self._for(stmt)
            case "enter", ir.While():
                self._loops[stmt] = self._while(stmt)
        return (lambda points: _ALL) if kind == "jump" else self._loops[stmt][kind]

    def _run(self, stmt: ir.Stmt, is_last: bool) -> _Step:
        action = self.translator.statement(stmt, is_last)

        def step(points: Points) -> Array:
            action(points)
            if isinstance(stmt, (ir.Let, ir.Axis)):
                self._publish(stmt.var, points)
            return _ALL

        return step

    def _thread_loop(self, loop: ir.For) -> _Step:
        bind = loops.thread_binder(self.translator, loop)

        def step(points: Points) -> Array:
            is_inside = bind(points, 0)
            self._publish(loop.var, points)
            return is_inside

        return step

    def _enter(self, loop: ir.Stmt, points: Points, iterations: int) -> None:
        self.rounds.setdefault(loop, np.zeros(points.grid.size, np.int64))[points.ids] = 0
        self.repeats[loop] = self.state.budget.repeats * max(1, iterations)

    def _count_round(self, loop: ir.Stmt, points: Points) -> Array:
        self.rounds[loop][points.ids] += 1
        return _ALL

    def _for(self, loop: ir.For) -> dict[str, _Step]:
        bounds, left = loops.trip_counts(self.translator, loop), ir.Var("left", INT64)
        has_left = loops.exit_test(self.translator, loop)

        def bind(points: Points, value: Array, remaining: Array) -> None:
            for var, data in ((loop.var, value), (left, remaining)):
                points.values[var] = data, None
                self._publish(var, points)

        def enter(points: Points) -> Array:
            start, counts = bounds(points)
            iterations = 1 if has_left else int(counts.max())
            self.state.budget.foresee(loop.body, iterations, points.size, loop.span)
            self._enter(loop, points, iterations)
            bind(points, start, counts)
            return _ALL

        def advance(points: Points) -> Array:
            value = points.values[loop.var][0]
            bind(points, value + np.array([loop.step]).astype(value.dtype), points.values[left][0] - 1)
            return self._count_round(loop, points)

        def test(points: Points) -> Array:
            goes_on: Array = points.values[left][0] > 0
            return goes_on & ~has_left(points) if has_left else goes_on

        return {"enter": enter, "test": test, "advance": advance}

    def _while(self, loop: ir.While) -> dict[str, _Step]:
        condition, current = self.translator.defined(loop.condition, "a `while`"), list[Termination]()

        def enter(points: Points) -> Array:
            current[:] = [Termination(self.state, loop, condition)]
            self._enter(loop, points, 1)
            return _ALL

        return {
            "enter": enter,
            "test": lambda points: current[0].test(points),
            "advance": partial(self._count_round, loop),
        }

    # Barriers

    def _pass(self, barrier: ir.Stmt, points: Points) -> None:
        for observer in self.translator.observers if points.size else ():
            observer.barrier(barrier, points)

    def _block_barrier(self, barrier: ir.Stmt, around: tuple[ir.Stmt, ...], points: Points) -> Array:
        """Return the threads whose whole block has come."""
        size = points.grid.block_size
        has_come = _ALL if points.is_everyone else np.bincount(points.blocks)[points.blocks] == size
        passing = points.where(has_come)
        for loop in around if passing.size else ():
            rounds = self.rounds[loop][passing.ids].reshape(-1, size)
            if (differs := (rounds != rounds[:, :1]).ravel()).any():
                message = "a block's threads reach this barrier in different iterations of a loop"
                also = [(loop.span, "this loop")]
                raise passing.fault("divergent-barrier", message, barrier.span, differs, "{} is out of step", also=also)
        self._pass(barrier, passing)
        return has_come

    def _named_barrier(self, barrier: ir.Stmt, wanted: int, points: Points) -> Array:
        """Return the threads whose barrier is complete, and let those go on that wait for it elsewhere."""
        grid, size, end = points.grid, points.grid.warp_size, len(self.code)
        others = [at for at in self.groups if at < end and barrier_id(self.code[at].stmt) == barrier_id(barrier)]
        waiting = reduce(self._joined, (self.groups[at] for at in others), points)
        ended = self.groups.get(end)
        present = np.bincount((self._joined(waiting, ended) if ended else waiting).warps)[waiting.warps]
        is_whole = present == np.minimum(size, grid.block_size - waiting.warps % grid.block_size)
        counts = size * np.bincount(np.unique(waiting.warps[is_whole]) // grid.block_size, minlength=grid.blocks)
        if (too_many := counts[points.blocks] > wanted).any():
            message = f"{counts.max()} threads come to a barrier for {wanted}"
            raise points.fault("divergent-barrier", message, barrier.span, too_many)
        passes = np.zeros(grid.size, np.bool_)
        passes[waiting.ids] = is_whole & (counts[waiting.blocks] == wanted)
        self._pass(barrier, self._group(np.flatnonzero(passes)))
        for at, group in [(at, self.groups.pop(at)) for at in others]:
            self._part(group, passes[group.ids], at + 1, at)
        goes_on: Array = passes[points.ids]
        return goes_on

    def _deadlock(self, stuck: list[int]) -> Diagnostic:
        """Say who waits where, in the first block that is stuck."""
        grid, block = self.everyone.grid, min(int(self.groups[at].blocks[0]) for at in stuck)
        in_block = ((self.code[at].stmt, self.groups[at].where(self.groups[at].blocks == block)) for at in stuck)
        waiting = {stmt: own for stmt, own in in_block if own.size}
        labels = [
            (stmt.span, f"{grid.describe_range(own.ids)} {'waits' if own.size == 1 else 'wait'} here")
            for stmt, own in waiting.items()
        ]
        first = next(iter(waiting.values()))
        if any(map(waits_for_some, waiting)):
            found = Diagnostic("deadlock", "threads wait for arrivals that never come", *labels[0], also=labels[1:])
            for stmt, own in waiting.items():
                if stmt in self.mbarriers:
                    self.mbarriers[stmt].explain(own, found)
        elif len(waiting) == 1:
            message = f"only {first.size} of a block's {count(grid.block_size, 'thread')} reach this barrier"
            found = Diagnostic("divergent-barrier", message, *labels[0], help="move it out of the branch or loop")
        else:
            message = f"a block's threads wait for each other at {len(waiting)} different barriers"
            advice = "all of them must reach the same one"
            found = Diagnostic("deadlock", message, *labels[0], also=labels[1:], help=advice)
        return grid.blame(found, int(first.ids[0]) + grid.start)
