"""Runs a kernel whose threads wait for each other.

Each group of threads stands at one step. The group that is furthest behind always goes first, so groups that a branch
has parted meet again where it ends. A group that must wait stays where it is while the others go on. When none can,
that is a deadlock.
"""

from collections.abc import Set
from functools import reduce

import numpy as np

from irtool.diagnostics import Diagnostic, count
from irtool.ir import nodes as ir
from irtool.ir.operation import is_op
from irtool.ir.types import INT64
from irtool.ops.barrier import BarrierOp, MBarrierOp
from irtool.sim import mbarriers
from irtool.sim.machine import Machine
from irtool.sim.numerics import Array
from irtool.sim.spins import Spin
from irtool.sim.steps import barrier_id, lay_out, resolved, waits_for_some
from irtool.sim.threads import Threads, Values


class Scheduler:
    def __init__(self, machine: Machine, body: ir.Body, holders: Set[ir.Stmt]) -> None:
        self.machine = machine
        self.steps = lay_out(body, holders)
        self.groups: dict[int, Threads] = {}
        self.rounds: dict[ir.Stmt, Array] = {}
        """For each loop, how many times each thread has been round it."""
        self.spins: dict[ir.Stmt, Spin] = {}
        self.stops: dict[ir.Stmt, ir.Var] = {}
        self.budget = machine.world.budget
        self.repeats: dict[ir.Stmt | None, int] = {None: self.budget.repeats}
        """For each loop, how often its body runs in all."""

    def run(self, everyone: Threads) -> None:
        self.groups, end = {}, len(self.steps) - 1
        self._move(everyone, 0)
        stuck: set[int] = set()
        while ready := self.groups.keys() - stuck - {end}:
            at = min(ready)
            threads = self.groups.pop(at)
            self.machine.is_interleaved = not self.groups.keys() <= {end}
            if self._take(at, threads):
                stuck.clear()
            else:
                stuck.add(at)
        if stuck:
            raise self._deadlock(sorted(stuck))
        self.budget.repeats = self.repeats[None]

    def _move(self, threads: Threads, to: int) -> None:
        if threads.count:
            to = resolved(self.steps, to)
            self.groups[to] = self.groups[to].joined(threads) if to in self.groups else threads

    def _take(self, at: int, threads: Threads) -> bool:
        """Take one step, and tell whether any thread could."""
        machine, (kind, stmt, target, loops) = self.machine, self.steps[at]
        assert stmt is not None
        machine.span, machine.others_have_left = stmt.span, not machine.is_interleaved
        self.budget.repeats = self.repeats[loops[-1] if loops else None]
        self.budget.spend(1, threads.count, stmt.span)
        goes_on = np.ones(1, np.bool_)
        match kind, stmt:
            case "run", _:
                is_last = machine.others_have_left and self.steps[resolved(self.steps, at + 1)].kind == "end"
                machine.execute(stmt, threads, is_last)
            case "wait", _ if is_op(stmt, MBarrierOp):
                goes_on, target = mbarriers.wait(machine, stmt, threads), at
            case "wait", _ if is_op(stmt, BarrierOp) and stmt.op.waits == "named":
                goes_on, target = self._named_barrier(stmt, threads), at
            case "wait", _:
                goes_on, target = self._barrier(stmt, threads, loops), at
            case "branch", ir.If(condition):
                goes_on = machine.defined(condition, threads, "an `if`")
            case "branch", ir.For():
                goes_on = machine.bind_thread(stmt, threads)
            case _, ir.For() | ir.While():
                goes_on = self._loop(kind, stmt, threads)
        self._move(threads.where(goes_on), at + 1)
        self._move(threads.where(~goes_on), target)
        return kind != "wait" or bool(goes_on.any())

    def _loop(self, kind: str, loop: ir.For | ir.While, threads: Threads) -> Array:
        machine = self.machine
        if kind == "enter":
            machine.reductions.restart(loop)
            self.rounds.setdefault(loop, np.zeros(threads.grid.size, np.int64))[threads.ids] = 0
        elif kind == "advance":
            self.rounds[loop][threads.ids] += 1
        if isinstance(loop, ir.While):
            if kind == "enter":
                self.spins[loop], self.repeats[loop] = Spin(machine, loop), self.budget.repeats
            return self.spins[loop].test(threads) if kind == "test" else np.ones(1, np.bool_)
        left = self.stops.setdefault(loop, ir.Var("steps", INT64))
        if kind == "enter":
            start, steps = machine.range_of(loop, threads)
            self.repeats[loop] = self.budget.repeats * max(1, int(steps.max()))
        elif kind == "advance":
            start, steps = (machine.evaluate(var, threads).data for var in (loop.var, left))
            start, steps = (start + np.int64(loop.step)).astype(start.dtype), steps - 1
        else:
            goes_on: Array = machine.evaluate(left, threads).data > 0
            return goes_on
        machine.bind(loop.var, Values(start), threads)
        machine.bind(left, Values(steps), threads)
        return np.ones(1, np.bool_)

    def _barrier(self, barrier: ir.Stmt, threads: Threads, loops: tuple[ir.Stmt, ...]) -> Array:
        """Return the threads whose whole block has come."""
        grid = threads.grid
        has_come = (
            np.ones(1, np.bool_)
            if threads.is_everyone
            else np.bincount(threads.blocks)[threads.blocks] == grid.block_size
        )
        passing = threads.where(has_come)
        for loop in loops:
            rounds = self.rounds[loop][passing.ids].reshape(-1, grid.block_size)
            if (differs := (rounds != rounds[:, :1]).ravel()).any():
                message = "a block's threads reach this barrier in different steps of a loop"
                raise passing.fault(
                    "divergent-barrier",
                    message,
                    barrier.span,
                    differs,
                    "{} is out of step",
                    also=[(loop.span, "this loop")],
                )
        self.machine.count_barrier(barrier, passing)
        if self.machine.races and passing.count:
            self.machine.races.clocks.join_blocks(passing)
        return has_come

    def _named_barrier(self, barrier: ir.Intrinsic[BarrierOp], threads: Threads) -> Array:
        """Return the threads whose barrier is complete, and let those go on that wait for it elsewhere."""
        grid, size, wanted = threads.grid, threads.grid.warp_size, barrier.options["thread_count"]
        others = [at for at in self.groups if barrier_id(self.steps[at].stmt) == barrier_id(barrier)]
        waiting = reduce(Threads.joined, (self.groups[at] for at in others), threads)
        ended = self.groups.get(len(self.steps) - 1)
        present = np.bincount((waiting.joined(ended) if ended else waiting).warps)[waiting.warps]
        waiting = waiting.where(present == np.minimum(size, grid.block_size - waiting.warps % grid.block_size))
        counts = size * np.bincount(np.unique(waiting.warps) // grid.block_size, minlength=grid.blocks)
        if (too_many := counts[threads.blocks] > wanted).any():
            message = f"{counts.max()} threads come to a barrier for {wanted}"
            raise threads.fault("divergent-barrier", message, barrier.span, too_many)
        passing, passes = waiting.where(counts[waiting.blocks] == wanted), np.zeros(grid.size, np.bool_)
        passes[passing.ids] = True
        self.machine.count_barrier(barrier, passing)
        if self.machine.races and passing.count:
            self.machine.races.named_barrier(barrier_id(barrier), passing, barrier.span)
        for at, group in [(at, self.groups.pop(at)) for at in others]:
            self._move(group.where(passes[group.ids]), at + 1)
            self._move(group.where(~passes[group.ids]), at)
        goes_on: Array = passes[threads.ids]
        return goes_on

    def _deadlock(self, stuck: list[int]) -> Diagnostic:
        """Say who waits where, in the first block that is stuck."""
        block = min(int(self.groups[at].blocks[0]) for at in stuck)
        waiting = {at: own for at in stuck if (own := self.groups[at].where(self.groups[at].blocks == block)).count}
        labels = [
            (
                getattr(self.steps[at].stmt, "span", None),
                f"{own.describe()} {'waits' if own.count == 1 else 'wait'} here",
            )
            for at, own in waiting.items()
        ]
        first = next(iter(waiting.values()))
        statements = {stmt: own for at, own in waiting.items() if (stmt := self.steps[at].stmt)}
        if any(map(waits_for_some, statements)):
            found = Diagnostic("deadlock", "threads wait for arrivals that never come", *labels[0], also=labels[1:])
            for stmt, own in statements.items():
                if is_op(stmt, MBarrierOp):
                    mbarriers.explain(self.machine, stmt, own, found)
        elif len(waiting) == 1:
            message = f"only {first.count} of a block's {count(first.grid.block_size, 'thread')} reach this barrier"
            found = Diagnostic("divergent-barrier", message, *labels[0], help="move it out of the branch or loop")
        else:
            message = f"a block's threads wait for each other at {len(waiting)} different barriers"
            found = Diagnostic(
                "deadlock", message, *labels[0], also=labels[1:], help="all of them must reach the same one"
            )
        return first.grid.blame(found, int(first.ids[0]) + first.grid.start)
