"""Writes the kernels of a row program.

If a line is split among blocks, each sweep is a kernel that leaves its folds' parts in a workspace. Every later kernel
joins those again, in the same order, and so works out the same registers.
"""

from collections.abc import Callable, Set
from itertools import chain
from typing import TypeAlias

from irtool.analysis.thread_groups import Digit, ThreadGroup
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.loops import with_own_definitions
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Expr, If, Stmt, Store, Var
from irtool.ir.traverse import body_uses, rewrite_accesses, substitute
from irtool.ir.types import INT32, DType
from irtool.passes.reducing.folding import assign, fold_into, joined_across, results_of, started
from irtool.passes.scheduling.launch_config import Plan
from irtool.passes.scheduling.programs import Program, Visit, count_of
from irtool.passes.scheduling.register_staging import Holding
from irtool.passes.scheduling.streams import Stream
from irtool.passes.scheduling.thread_mapping import Division, Place, Segment
from irtool.passes.warps.participants import Team
from irtool.passes.warps.scans import Scan
from irtool.reduction.reducers import Fold, finished

_States: TypeAlias = dict[Fold, tuple[Access, ...]]


class Launches:
    """`views` gathers what must be declared before the kernels."""

    def __init__(self, arithmetic: Simplifier, warp_size: int) -> None:
        self.arithmetic = arithmetic
        self.warp_size = warp_size
        self.workspaces: dict[Fold, tuple[Buffer, ...]] = {}
        self.views: dict[Buffer, Buffer] = {}

    def write(
        self, program: Program, streams: list[Stream], plan: Plan, private: Set[Buffer], span: Span | None
    ) -> Body:
        division, self.workspaces = Division(program, plan, span), {}

        def kernel(plan: Plan, is_split: bool) -> _Kernel:
            place = Place(program, plan, division, self.arithmetic, is_split)
            holdings = {
                each: Holding(program, streams, place, each, private, self.arithmetic, self.views)
                for each in place.segments
            }
            return _Kernel(self, program, place, holdings)

        if plan.parts == 1:
            return kernel(plan, False).build()
        made: Body = ()
        for number, sweep in enumerate(program.sweeps):
            made += kernel(plan, True).build(number)
            made += kernel(plan, True).build(number, is_scan=True) if sweep[0].is_scan else ()
        if program.results:  # no other kernel joins the parts of a lone sweep, so this one may do it in its own order
            is_alone = len(program.sweeps) == 1 and not program.sweeps[0][0].is_scan
            made += kernel(plan.for_joining() if is_alone else plan, False).build(len(program.sweeps))
        return (*division.lets, *(Alloc(each, span) for own in self.workspaces.values() for each in own), *made)


class _Kernel:
    def __init__(self, launches: Launches, program: Program, place: Place, holdings: dict[Segment, Holding]) -> None:
        self.launches = launches
        self.program = program
        self.place = place
        self.holdings = holdings
        self.span = place.span
        self.own = [buffer for each in holdings.values() for buffer in each.buffers]
        self.registers = {each: self._register(each.name, each) for each in program.registers}
        self.is_first = build.binary("==", place.thread, 0)

    def _array(self, name: str, dtype: DType, size: int) -> Buffer:
        self.own.append(Buffer(name, dtype, (build.const(size, INT32),), "local"))
        return self.own[-1]

    def _register(self, name: str, like: Buffer | Var) -> Access:
        """Return a thread's place for one value of each of its rows."""
        plan = self.place.plan
        return Access(
            self._array(name, like.dtype, plan.across), (self.place.lane if plan.is_across else build.ZERO,), self.span
        )

    def _named(self, body: Body) -> Body:
        return rewrite_accesses(body, self.registers, lambda access: self.registers[access.buffer])

    def _launched(self, body: Body) -> Body:
        used = body_uses(body)
        allocs = (Alloc(each, self.span) for each in self.own if each in used)
        return self.place.launched((*allocs, *body))

    def build(self, only: int | None = None, is_scan: bool = False) -> Body:
        """Return the kernel of all passes. Of a split row, return that of `only` one, or after the last that of the results.

        A split scan takes two kernels: one sums each part, and the one that `is_scan` starts from those sums.
        """
        body, number, place = list[Stmt](), 0, self.place
        for step in self.program.steps:
            if not isinstance(step, tuple):
                body += self._on_scalars((step,), number)
                continue
            states = self._states(step, body)
            if number == only and is_scan:
                return self._launched((*body, *self._gather(states, place.part), *self._scan(step[0], number, states)))
            if number == only:
                return self._launched((*body, *self._partial_results(step, number, states)))
            if only is not None:
                body += self._gather(states, place.parts)
            elif step[0].is_scan:
                body += self._scan(step[0], number, states)
            else:
                body += self._sweep(step, number, states)
            number += 1
            body += self._on_scalars(self._finish(states), number)
        return self._launched((*body, *self._by_first(self._named(self.program.results))))

    def _partial_results(self, sweep: tuple[Visit, ...], number: int, states: _States) -> Body:
        """Reduce this block's part of a row into the workspace."""
        is_scan = sweep[0].is_scan
        body = self._sweep((Visit(fold=sweep[0].fold),) if is_scan else sweep, number, states, stores=not is_scan)
        for fold, state in states.items():
            body += self._by_first(assign(self._parts(fold, self.place.part), state, self.span))
        return body

    def _on_scalars(self, body: Body, done: int) -> Body:
        """Once all the sweeps are done, only the thread that stores the results needs the registers."""
        if done < len(self.program.sweeps):
            return self.place.in_rows(self._named(body))
        return self.place.in_rows(self._named(body), self.is_first) if self.program.results else ()

    def _by_first(self, stores: Body) -> Body:
        return tuple(new for stmt in stores for new in self.place.in_rows((stmt,), self.is_first, "vectorized"))

    def _states(self, sweep: tuple[Visit, ...], body: list[Stmt]) -> _States:
        """Return a state for each fold of a sweep, and add its start to a body."""
        states = {}
        for fold in (each.fold for each in sweep if each.fold):
            states[fold] = tuple(self._register(f"{name}_total", var) for name, var in _fields(fold))
            body += self.place.over_lanes(started(fold, states[fold], self.span), self.place.plan.across)
        return states

    def _along_line(
        self, number: int, work: Callable[[Segment], Body], is_scan: bool = False, stores: bool = True
    ) -> Body:
        """Do some work at each vector. The loads of the line's ends go first, and their work last if its order is free."""
        place = self.place
        loads, rest = dict[Segment, Body](), dict[Segment, Body]()
        for segment, holding in self.holdings.items():
            loads[segment] = place.over_steps(segment, holding.fetches(number, is_common=False))
            each_step = (*holding.fetches(number, is_common=True), *work(segment))
            rest[segment] = place.over_steps(segment, each_step + (holding.stores(number) if stores else ()))
        main = loads.pop(place.main)
        if build.int_value(place.chunks) == 1:
            return place.over_chunks((*chain(*loads.values()), *main, *chain(*rest.values())))
        main = self.holdings[place.main].scoped(main + rest[place.main])
        # The copy for full chunks loses its guards, behind which loads would wait for each other.
        # A scan needs all of a block's threads in the same copy.
        if place.plan.steps > 1 and (not is_scan or place.plan.rows == 1):
            main = (If(build.all_of([place.is_row, place.is_full]), main, with_own_definitions(main), self.span),)
        rest[place.main] = place.over_chunks(main)
        order = sorted(rest, key=lambda segment: not is_scan and segment is not place.main)
        return (*chain(*loads.values()), *(stmt for segment in order for stmt in rest[segment]))

    def _at_elements(self, segment: Segment, body: Body, number: int) -> Body:
        return self.place.at_elements(segment, self._named(self.holdings[segment].held(body, number)))

    def _sweep(self, sweep: tuple[Visit, ...], number: int, states: _States, stores: bool = True) -> Body:
        span = self.span

        def work(segment: Segment) -> Body:
            body, after = Body(), list[Stmt]()
            for each in sweep:
                if (fold := each.fold) and each.summary:
                    terms = self._array(f"{_fields(fold)[0][0]}_terms", fold.operands[0].dtype, segment.lanes)
                    body += (Store(Access(terms, (self.place.lane,), span), fold.operands[0], span),)
                    lanes = [Access(terms, (build.const(at, INT32),)) for at in range(segment.lanes)]
                    after += fold_into(fold.reducer, states[fold], each.summary(lanes, after), span)
                elif fold:
                    body += build.guarded(
                        fold.condition, fold_into(fold.stepper, states[fold], fold.operands, span), span
                    )
                body += each.body
            return (*self._at_elements(segment, body, number), *build.guarded(segment.is_real, tuple(after), span))

        return (*self._along_line(number, work, stores=stores), *self._join(states))

    def _join(self, states: _States) -> Body:
        if not states or self.place.plan.threads == 1:
            return ()
        allreduce = joined_across(states, (self.place.thread,), self.span)
        return self.place.over_lanes((allreduce,), self.place.plan.across)

    def _finish(self, states: _States) -> Body:
        body: list[Stmt] = []
        for fold, state in states.items():
            lets, values = results_of(fold, state, self.span)
            body += (*lets, *assign(fold.targets, values[: len(fold.targets)], self.span))
        return tuple(body)

    def _parts(self, fold: Fold, part: Expr) -> tuple[Access, ...]:
        """Return one part's place in a fold's workspace. Neighbouring threads use neighbouring places."""
        place, rows, parts = self.place, build.binary("max", count_of(self.program.rows), 0), self.place.parts
        shape, at = ((parts, rows), (part, place.row)) if place.plan.is_across else ((rows, parts), (place.row, part))
        new = tuple(Buffer(f"{name}_parts", var.dtype, shape) for name, var in _fields(fold))
        return tuple(Access(each, at, self.span) for each in self.launches.workspaces.setdefault(fold, new))

    def _gather(self, states: _States, end: Expr) -> Body:
        """Fold the parts below `end` into the states."""
        place, turn = self.place, Var("turn", INT32)
        part = build.add(build.mul(turn, place.plan.threads), place.thread)
        body = tuple(
            stmt
            for fold, state in states.items()
            for stmt in fold_into(fold.reducer, state, self._parts(fold, part), self.span)
        )
        turns = build.ceil_div(place.parts, place.plan.threads)
        loop = build.loop(turn, turns, place.in_rows(body, build.binary("<", part, end)), self.span)
        return (loop, *self._join(states)) if states else ()

    def _scan(self, scan: Visit, number: int, states: _States) -> Body:
        ((fold, (carry,)),), place, span = states.items(), self.place, self.span
        (target,) = fold.targets
        term = build.if_then_else(fold.condition, fold.operands[0], build.const(0, carry.dtype))

        def mapped(running: Expr) -> Body:
            value = build.cast(finished(fold, fold.initial, (running,))[0], target.dtype)
            return rewrite_accesses(scan.body, [target.buffer], lambda _: value)

        def summed(total: Access, cell: Access) -> Body:
            add, keep = Store(total, build.add(total, term), span), Store(cell, total, span)
            return (add, keep) if scan.is_inclusive else (keep, add)

        if place.plan.is_across or place.plan.threads == 1:
            own = self._register("running", carry.buffer)
            body = (*summed(carry, own), *mapped(own))
            return self._along_line(number, lambda segment: self._at_elements(segment, body, number), is_scan=True)
        name, plan = carry.buffer.name.removesuffix("_total"), place.plan
        total, before = (self._register(f"{name}_{role}", carry.buffer) for role in ("run", "before"))
        cell = Access(self._array(f"{name}_sums", carry.dtype, plan.along), (place.lane,), span)
        count, setup = plan.threads * plan.rows, list[Stmt]()
        team = Team(
            ThreadGroup(count, (Digit(1, plan.threads),), self.launches.warp_size),
            substitute(place.rank, place.absent),
            build.const(count, INT32),
        )
        self.launches.arithmetic.learn(*place.loops)

        def work(segment: Segment) -> Body:
            across = Scan(team, self.launches.arithmetic, span, is_backwards=False)
            scanning = across.build(total, before, carry, keeps_carry=True)
            setup.extend(across.setup)
            return (
                Store(total, build.const(0, total.dtype), span),
                *self._at_elements(segment, summed(total, cell), number),
                *scanning,
                *self._at_elements(segment, mapped(build.add(before, cell)), number),
            )

        body = self._along_line(number, work, is_scan=True)
        return (*setup, *body)


def _fields(fold: Fold) -> list[tuple[str, Var]]:
    """Return a fold's fields, named after the user's buffer and not after the row's register for it."""
    return [("".join(name.rsplit("_row", 1)), var) for name, var in zip(fold.names, fold.reducer.left, strict=True)]
