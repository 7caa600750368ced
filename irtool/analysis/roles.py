"""The barriers of a kernel whose warps have roles: branches in which they arrive at mbarriers, and wait for them.

What passes between two roles is ordered by the user's own protocol, right or wrong. Within a role, threads need a
barrier of their own, since the rest of the block is elsewhere. A set of threads is a mask of their numbers.
"""

from collections.abc import Set
from itertools import pairwise
from typing import Final

from irtool.analysis.accesses import Site
from irtool.analysis.barriers import Effect, Level, Place, Planner
from irtool.analysis.kernels import Kernel
from irtool.analysis.simplifier import Simplifier
from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.crews import Crew, Crews
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Barrier, Body, Expr, For, If, MBarrier, Stmt
from irtool.ir.traverse import paths, walk
from irtool.ir.types import UINT32

_WARP: Final = 32
_NUMBERS: Final = range(1, 16)


def _warps(mask: int) -> set[int]:
    return {thread // _WARP for thread in range(mask.bit_length()) if mask >> thread & 1}


class Roles:
    def __init__(self, body: Body) -> None:
        self.crews = Crews(body)
        self.above = dict(paths(body))
        self._crews: dict[Stmt, Crew] = {}
        barriers = [stmt for stmt in self.above if isinstance(stmt, Barrier)]
        self._numbers = {self.crew(stmt).mask: stmt.number for stmt in barriers if self._is_for_crew(stmt)}
        self._taken = {stmt.number for stmt in barriers}
        signals = [stmt for stmt in self.above if self._is_signal(stmt)]
        self.everyone = (1 << self.crew(signals[0]).block) - 1 if signals else 0
        branches = {outer for stmt in signals for outer in self.above[stmt] if isinstance(outer, If)}
        self.masks = {self.everyone} | {mask for branch in branches for mask in self._sides(branch) if mask}
        self._position = {stmt: at for at, stmt in enumerate(self.above)}
        self._handovers = [
            (first, second)
            for first in signals
            for second in signals
            if isinstance(first, MBarrier)
            and isinstance(second, MBarrier)
            and (first.op, second.op) == ("arrive", "wait")
            if first.barrier and second.barrier and same_expr(first.barrier, second.barrier)
        ]

    def crew(self, stmt: Stmt) -> Crew:
        if stmt not in self._crews:
            self._crews[stmt] = self.crews.of(stmt, self.above[stmt])
        return self._crews[stmt]

    def _is_for_crew(self, stmt: Stmt) -> bool:
        """Tell whether a statement is a named barrier for just the threads that reach it."""
        return isinstance(stmt, Barrier) and stmt.count > 0 and stmt.count == _WARP * len(_warps(self.crew(stmt).mask))

    def _is_signal(self, stmt: Stmt) -> bool:
        if isinstance(stmt, Barrier):
            return stmt.count > 0 and not self._is_for_crew(stmt)
        return isinstance(stmt, MBarrier) and stmt.op in ("arrive", "wait")

    def _sides(self, branch: If) -> list[int]:
        return [self.crew(side[0]).mask for side in (branch.body, branch.orelse) if side]

    def of(self, stmt: Stmt) -> int:
        """Return the innermost role that a statement is in."""
        inside = [stmt, *reversed(self.above[stmt])]
        sides = (self.crew(each).mask for each, outer in pairwise(inside) if isinstance(outer, If))
        return next((mask for mask in sides if mask in self.masks), self.everyone)

    def parts(self, stmt: Stmt, role: int) -> bool:
        """Tell whether a statement is a branch that gives some of a role's threads roles of their own."""
        return isinstance(stmt, If) and all(mask in self.masks and mask & role != role for mask in self._sides(stmt))

    def is_handed_over(self, earlier: Site, later: Site) -> bool:
        """Tell whether the threads of one access then arrive at a barrier that those of the other first wait for."""
        return any(
            self._position[earlier.stmt] < self._position[arrive] < self._position[wait] < self._position[later.stmt]
            and set(self.above[arrive]) <= set(earlier.above)
            and set(self.above[wait]) <= set(later.above)
            for arrive, wait in self._handovers
        )

    def agreed_in(self, role: int) -> list[Expr]:
        for branch in (stmt for stmt in self.above if isinstance(stmt, If)):
            self._sides(branch)
        return self.crews.agreed_in(role)

    def joins(self, barrier: Barrier, role: int) -> bool:
        return self._is_for_crew(barrier) and self.crew(barrier).mask & role == role

    def barrier(self, mask: int, block: int, span: Span | None) -> Barrier:
        """Return a barrier for some threads. Each set of warps has a number of its own."""
        warps = _warps(mask)
        if mask.bit_count() == block or len(warps) == 1:
            return Barrier("shared" if mask.bit_count() == block else "warp", span)
        if mask.bit_count() != sum(thread // _WARP in warps for thread in range(block)):
            message = "these threads must wait for each other, but they are not whole warps"
            raise Diagnostic("unsupported", message, span, help="divide the block at multiples of 32 threads")
        if mask not in self._numbers:
            if not (free := [number for number in _NUMBERS if number not in self._taken]):
                raise Diagnostic("limit", f"a block has only {len(_NUMBERS)} named barriers", span)
            self._numbers[mask] = free[0]
            self._taken.add(free[0])
        return Barrier("shared", span, self._numbers[mask], _WARP * len(warps))

    def test_for(self, role: int, stmt: Stmt) -> Expr:
        """Return what keeps threads of other roles from a barrier that is put next to a statement."""
        crew = self.crew(stmt)._replace(mask=role)
        if self.of(stmt) == role:
            return build.TRUE
        if crew.threads:
            return crew.among(crew.threads)
        warps = build.const(sum(1 << warp for warp in _warps(role)), UINT32)
        own = build.binary(">>", warps, build.cast(build.binary("//", crew.number, _WARP), UINT32))
        return build.binary("==", build.binary("&", own, 1), 1)


class RolePlanner(Planner):
    """Plans the barriers that are for all of one role."""

    def __init__(
        self, kernel: Kernel, nest: list[For], arithmetic: Simplifier, sites: list[Site], warp_size: int, role: int
    ) -> None:
        super().__init__(kernel, nest, arithmetic, sites, warp_size)
        self.roles = Roles(kernel.body)
        self.role = role
        self.uniformity.agreed.update(self.roles.agreed_in(role))

    def barrier_at(self, stmt: Stmt, level: Level) -> tuple[Barrier, Expr]:
        block = self.roles.everyone.bit_count()
        made = Barrier("warp", stmt.span) if level is Level.WARP else self.roles.barrier(self.role, block, stmt.span)
        return made, self.roles.test_for(self.role, stmt)

    def is_owed(self, earlier: Site, later: Site) -> bool:
        a, b = self.roles.of(earlier.stmt), self.roles.of(later.stmt)
        both = a | b if a | b in (a, b) else self.roles.everyone
        return bool(a & b) and both == self.role and not self.roles.is_handed_over(earlier, later)

    def strength(self, barrier: Barrier, tests: tuple[Expr, ...]) -> Level:
        return Level.BLOCK if self.roles.joins(barrier, self.role) else super().strength(barrier, tests)

    def steps(self, body: Body, fixed: Set[object], tests: tuple[Expr, ...] = ()) -> list[tuple[Place, Effect]]:
        """Roles that follow each other in the text run at once, so a barrier between them would never be reached."""
        made: list[tuple[Place, Effect]] = []
        for place, effect in super().steps(body, fixed, tests):
            if made and self.roles.parts(made[-1][0][0], self.role) and self.roles.parts(place[0], self.role):
                first, earlier = made.pop()
                place, effect = first, Effect(earlier.head + effect.head, earlier.tail + effect.tail)
            made.append((place, effect))
        return made


def roles_in(body: Body) -> list[int]:
    """Return a kernel's roles, the whole block first; or only 0, if it has no protocol of its own."""
    if any(type(stmt) is MBarrier or (type(stmt) is Barrier and stmt.count) for stmt in walk(body)):
        return sorted(Roles(body).masks, key=lambda mask: (-mask.bit_count(), mask))
    return [0]
