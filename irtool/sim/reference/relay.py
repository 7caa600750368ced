"""Runs a kernel's body in which some threads wait for others. Those that are furthest behind go first, if they can.

It stops at a deadlock, which is left for the simulator to report.
"""

from collections.abc import Callable

import numpy as np

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.operation import StatementOp
from irtool.ops.barrier import MBarrierOp
from irtool.sim.course import Course
from irtool.sim.numerics import Array
from irtool.sim.phases import Phases
from irtool.sim.reference import estimates
from irtool.sim.reference.cells import chosen
from irtool.sim.reference.estimates import Estimate
from irtool.sim.reference.space import Space
from irtool.sim.reference.whiles import still_looping
from irtool.sim.steps import barrier_id, lay_out, resolved


def _everyone(space: Space) -> Array:
    return np.ones((space.blocks, *[1] * (space.rank - 5), *space.extents.values(), 1), np.bool_)


def _barriers(space: Space, barrier: ir.Access, mask: Array) -> tuple[Phases, Array]:
    cells, at = space.locate(barrier, mask)
    if cells.phases is None:
        cells.phases = Phases(space.survey.allocations[barrier.buffer.storage], cells.copies, cells.size)
    return cells.phases, at


def signal(space: Space, stmt: ir.Intrinsic[MBarrierOp], mask: Array) -> None:
    if stmt.args:
        phases, at = _barriers(space, stmt.accesses[0], mask)
        if stmt.args[1:]:
            phases.start(*chosen(mask, at, space.sure(stmt.args[1], mask)))
        else:
            phases.arrive(chosen(mask, at, _everyone(space))[0])


class Relay:
    def __init__(self, space: Space, body: ir.Body, run: Callable[[ir.Body, Array], None]) -> None:
        self.space = space
        self.steps = lay_out(body, space.survey.holders)
        self.execute = run
        self.groups: dict[int, Array] = {}
        self.ends: dict[ir.Stmt, ir.Var] = {}
        self.bound: set[ir.Var] = set()
        self.courses: dict[ir.Stmt, Course] = {}
        self.repeats: dict[ir.Stmt | None, int] = {None: space.budget.repeats}
        """For each loop, how often its body runs in all."""

    def run(self, mask: Array) -> None:
        self._move(mask & _everyone(self.space), 0)
        stuck = {len(self.steps) - 1}
        while ready := self.groups.keys() - stuck:
            at = min(ready)
            mask = self.groups.pop(at)
            goes_on = mask & self._take(at, mask)
            is_wait = self.steps[at].kind == "wait"
            self._move(goes_on, at + 1)
            self._move(mask & ~goes_on, at if is_wait else self.steps[at].target)
            stuck = stuck | {at} if is_wait and not goes_on.any() else {len(self.steps) - 1}
        self.space.budget.repeats = self.repeats[None]

    def _move(self, mask: Array, to: int) -> None:
        if mask.any():
            to = resolved(self.steps, to)
            self.groups[to] = mask | self.groups.get(to, False)

    def _bind(self, var: ir.Var, value: ir.Expr, mask: Array) -> None:
        """Threads that are elsewhere keep what they have."""
        variables, new = self.space.variables, self.space.evaluate(build.cast(value, var.dtype), mask)
        variables[var] = estimates.select(Estimate(mask), new, variables[var]) if var in self.bound else new
        self.bound.add(var)

    def _take(self, at: int, mask: Array) -> Array | bool:
        """Take one step, and return which threads go on to the next."""
        space, budget, (kind, stmt, _, loops) = self.space, self.space.budget, self.steps[at]
        assert stmt is not None
        space.span, budget.repeats = stmt.span, self.repeats[loops[-1] if loops else None]
        budget.spend(1, mask.size, stmt.span)
        match kind, stmt:
            case "run", ir.Let() | ir.Axis():
                self._bind(stmt.var, stmt.value, mask)
            case "run", _:
                self.execute((stmt,), mask)
            case "wait", ir.Intrinsic(_, (ir.Access() as barrier, parity)):
                phases, places = _barriers(space, barrier, mask)
                return phases.has_passed(places, space.sure(parity, mask))
            case "wait", ir.Intrinsic():
                return self._meet(stmt, mask)
            case "enter", ir.While():
                self.courses[stmt], self.repeats[stmt] = Course(budget, stmt.condition), budget.repeats
            case "test", ir.While():
                return still_looping(space, stmt, self.courses[stmt], mask)
            case "branch", ir.If():
                return space.sure(stmt.condition, mask, (stmt,))
            case "branch", _:
                raise Diagnostic("unsupported", "this loop must hold all that waits", stmt.span)
            case "enter", ir.For():
                self._bind(self.ends.setdefault(stmt, ir.Var("end", stmt.var.dtype)), stmt.stop, mask)
                self._bind(stmt.var, stmt.start, mask)
                lengths = space.variables[self.ends[stmt]].value.astype(np.int64) - space.variables[stmt.var].value
                most = max(1, int(chosen(mask, lengths)[0].max()) // stmt.step)
                budget.foresee(stmt.body, most, mask.size, stmt.span)
                self.repeats[stmt] = budget.repeats * most
            case "advance", ir.For():
                self._bind(stmt.var, build.add(stmt.var, stmt.step), mask)
            case "test", ir.For():
                return space.sure(build.apply("<", stmt.var, self.ends[stmt]), mask, (stmt,))
        return True

    def _meet(self, barrier: ir.Intrinsic[StatementOp], mask: Array) -> Array:
        others = [at for at in self.groups if barrier_id(self.steps[at].stmt) == barrier_id(barrier)]
        waiting = np.logical_or.reduce([mask, *(self.groups[at] for at in others)])
        is_complete: Array = (
            waiting.sum(axis=(-4, -3, -2), keepdims=True) > barrier.options["thread_count"] - self.space.warp_size
        )
        for at, group in [(at, self.groups.pop(at)) for at in others]:
            self._move(group & is_complete, at + 1)
            self._move(group & ~is_complete, at)
        return is_complete
