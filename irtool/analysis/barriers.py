"""Plans the fewest barriers that keep a kernel's accesses in program order.

Bodies are planned from the inside out. Each statement is summed up by the accesses that it exposes at its start and
at its end, and a barrier goes before the first statement whose start conflicts with what is pending. A loop's body
is then gone through once more, with its own end pending.
"""

from collections.abc import Set
from enum import IntEnum
from typing import Final, NamedTuple, TypeAlias

from irtool.analysis.accesses import MemoryAccess
from irtool.analysis.dependence import carriers
from irtool.analysis.effects import tests_of, waits
from irtool.analysis.kernels import Kernel
from irtool.analysis.thread_groups import Digit, group_of
from irtool.analysis.uniformity import Uniformity
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Body, Expr, For, If, Stmt, Var, While
from irtool.ir.operation import is_op
from irtool.ir.traverse import children
from irtool.ops.barrier import BLOCK_BARRIER, WARP_BARRIER, BarrierOp

_MAX_PENDING: Final = 128  # comparing each access with more would take quadratic time, so then a barrier goes in


class Level(IntEnum):
    NONE = 0
    WARP = 1
    BLOCK = 2


_Open: TypeAlias = list[tuple[MemoryAccess, Level]]
"""Accesses not cut off by a block barrier, each with the barrier that does lie between it and here."""

Place: TypeAlias = tuple[Stmt, str]
"""Where a barrier can go: "before" a statement, between its loads and its "store", or at a while loop's "end"."""


class Effect(NamedTuple):
    """What code exposes at its start and at its end, and the barrier that every path through it passes."""

    head: _Open
    tail: _Open
    passes: Level = Level.NONE


def _past(accesses: _Open, level: Level) -> _Open:
    if level is Level.NONE:
        return accesses
    return [] if level is Level.BLOCK else [(site, level) for site, _ in accesses]


def is_update(load: MemoryAccess, store: MemoryAccess) -> bool:
    return load.stmt is store.stmt and store.is_store and not load.is_store and same_expr(load.access, store.access)


class Planner:
    def __init__(self, kernel: Kernel, arithmetic: Simplifier, sites: list[MemoryAccess], warp_size: int) -> None:
        self.arithmetic = arithmetic
        self.uniformity = Uniformity(kernel.body)
        self.warp_size = warp_size
        self.threads = kernel.thread_variables()
        self.shape = {axis: build.int_value(kernel.extent(axis)) or 0 for axis in self.threads.values()}
        self.barriers: dict[Place, Level] = {}
        self.sites: dict[tuple[Stmt, bool], _Open] = {}
        for site in sites:
            self.sites.setdefault((site.stmt, site.is_store), []).append((site, Level.NONE))

    def is_owed(self, earlier: MemoryAccess, later: MemoryAccess) -> bool:
        """Tell whether it is for this plan to keep two accesses in order."""
        return True

    def strength(self, barrier: Stmt, tests: tuple[Expr, ...]) -> Level:
        """Return what a barrier that is already there, under some tests, does for this plan."""
        if waits(barrier) == "warp":
            return Level(not self.uniformity.of(*tests))
        return Level.BLOCK if waits(barrier) == "block" else Level.NONE

    def barrier_at(self, stmt: Stmt, level: Level) -> tuple[Stmt, Expr]:
        """Return a barrier to put next to a statement, and the test for the threads that take it."""
        return (WARP_BARRIER if level is Level.WARP else BLOCK_BARRIER)(span=stmt.span), build.TRUE

    def steps(self, body: Body, fixed: Set[object], tests: tuple[Expr, ...] = ()) -> list[tuple[Place, Effect]]:
        """Plan the barriers inside each statement of a body, and return their effects."""
        made = []
        for stmt in body:
            loads, stores = self.sites.get((stmt, False), []), self.sites.get((stmt, True), [])
            own = [((stmt, "before"), Effect(loads, loads))] if loads else []
            if stmt.BODIES:
                made.append(((stmt, "before"), self._compound(stmt, own, fixed, (*tests, *tests_of(stmt)))))
            elif is_op(stmt, BarrierOp):
                made.append(((stmt, "before"), Effect([], [], self.strength(stmt, tests))))
            elif stores:
                made += [*own, ((stmt, "store" if own else "before"), Effect(stores, stores))]
            else:
                made += own
        return made

    def _compound(
        self, stmt: Stmt, own: list[tuple[Place, Effect]], fixed: Set[object], tests: tuple[Expr, ...]
    ) -> Effect:
        if isinstance(stmt, If):
            then, orelse = self.steps(stmt.body, fixed, tests), self.steps(stmt.orelse, fixed, tests)
            if then and orelse and self.uniformity.of(stmt.condition):  # the two sides run at once
                return self.sequence(own + then + orelse, fixed)._replace(passes=Level.NONE)
            first, second = self.sequence(own + then, fixed), self.sequence(own + orelse, fixed)
            return Effect(first.head + second.head, first.tail + second.tail, min(first.passes, second.passes))
        counter = stmt.var if isinstance(stmt, For) and not self.uniformity.of(stmt.start) else None
        inner = fixed | {counter} if counter else fixed
        steps = self.steps(children(stmt), inner, tests)
        if isinstance(stmt, While):
            steps += [((stmt, "end"), effect) for _, effect in own]
        if isinstance(stmt, (For, While)):
            self.sequence(steps, fixed, self.sequence(own + steps, inner).tail, counter)
        effect = self.sequence(own + steps, inner)
        runs = isinstance(stmt, For) and build.int_value(build.binary("<", stmt.start, stmt.stop))
        if runs or not isinstance(stmt, (For, While)):
            return effect
        return Effect(effect.head, effect.tail + [each for _, test in own for each in test.tail])

    def sequence(
        self,
        steps: list[tuple[Place, Effect]],
        fixed: Set[object],
        earlier: _Open | None = None,
        counter: Var | None = None,
    ) -> Effect:
        """Plan barriers between steps; or, given the `earlier` accesses of a loop's last step, only after those."""
        head: _Open = []
        pending, passes = earlier or [], Level.NONE
        last_warp: tuple[int, int] | None = None  # its step, and how long the head was before it
        since_warp: _Open = []
        at = 0
        while at < len(steps):
            place, effect = steps[at]
            level = self.barriers.get(place, Level.NONE)
            if level is not Level.BLOCK:
                level = max(level, self._needed(pending, effect.head, fixed, counter))
                # A warp barrier further up can do for both if it is widened.
                if last_warp and level is Level.BLOCK and self._needed(since_warp, effect.head, fixed, counter) < level:
                    at, head = last_warp[0], head[: last_warp[1]]
                    self.barriers[steps[at][0]] = Level.BLOCK
                    continue
            if level:
                self.barriers[place] = level
                last_warp, since_warp = (at, len(head)) if level is Level.WARP else None, []
            passes = max(passes, level)
            head += _past(effect.head, passes)
            passes = max(passes, effect.passes)
            fresh = effect.tail if earlier is None else []
            pending = _past(pending, max(level, effect.passes)) + fresh
            since_warp += fresh if last_warp else []
            at += 1
        return Effect(head, pending, passes)

    def _needed(self, pending: _Open, coming: _Open, fixed: Set[object], counter: Var | None) -> Level:
        needed = Level.NONE
        for later, before_later in coming:
            rivals = [
                (site, level)
                for site, level in pending
                if site.buffer.storage is later.buffer.storage and (site.is_store or later.is_store)
            ]
            if len(rivals) > _MAX_PENDING:
                return Level.BLOCK
            for earlier, after_earlier in rivals:
                # No barrier helps an update; across steps, its store meets itself too.
                if is_update(earlier, later) or not self.is_owed(earlier, later):
                    continue
                found = carriers(self.arithmetic, earlier, later, self.threads, fixed, counter)
                level = self._level({self.threads[var] for var in found})
                if level > max(after_earlier, before_later):
                    needed = max(needed, level)
            if needed is Level.BLOCK:
                break
        return needed

    def _level(self, axes: Set[str]) -> Level:
        if not axes:
            return Level.NONE
        digits = [(axis, Digit(1, self.shape[axis])) for axis in axes]
        is_in_warp = all(self.shape.values()) and group_of(self.shape, digits, self.warp_size).is_within_warps
        return Level.WARP if is_in_warp else Level.BLOCK
