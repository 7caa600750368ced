"""Which of a block's threads reach a statement, as far as tests of their numbers decide."""

from math import prod
from typing import NamedTuple

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.evaluate import NotEvaluable, tabulate
from irtool.ir.nodes import Axis, Block, Body, Expr, For, If, Let, Stmt, Var
from irtool.ir.target import MAX_THREADS
from irtool.ir.traverse import expressions, walk
from irtool.ir.types import INT32


class Crew(NamedTuple):
    """Bit `t` of `mask` stands for the thread whose `number` is `t`, of the `block` threads that `loops` run.

    `decided` holds the tests around the statement that the mask accounts for, and `others` the rest.
    """

    loops: tuple[For, ...]
    number: Expr
    block: int
    mask: int
    decided: tuple[Expr, ...]
    others: tuple[Expr, ...]

    @property
    def threads(self) -> range | None:
        """The threads, if they follow each other."""
        first = max(0, (self.mask & -self.mask).bit_length() - 1)
        found = range(first, self.mask.bit_length())
        return found if len(found) == self.mask.bit_count() else None

    def among(self, threads: range) -> Expr:
        """Return the test that a thread is one of some."""
        tests = [build.binary(">=", self.number, threads.start)] * (threads.start > 0)
        return build.all_of(tests + [build.binary("<", self.number, threads.stop)] * (threads.stop < self.block))


def is_thread_loop(stmt: Stmt) -> bool:
    return type(stmt) is For and stmt.thread.startswith("threadIdx")


class Crews:
    def __init__(self, body: Body) -> None:
        self._lets: dict[Var, Expr] = {}
        self.varying: set[Var] = set()
        """The threads' variables, and those computed from them."""
        self._masks: dict[Expr, int | None] = {}
        for stmt in walk(body):
            if isinstance(stmt, (Let, Axis)):
                self._lets[stmt.var] = stmt.value
            if isinstance(stmt, (Let, Axis, For)):
                is_own = is_thread_loop(stmt) and build.int_value(getattr(stmt, "stop", None)) != 1
                if is_own or any(self.varying & expr.uses for expr in expressions(stmt)):
                    self.varying.add(stmt.var)

    def of(self, stmt: Stmt, above: Body) -> Crew:
        """`above` holds the statements around it, outermost first."""
        by_axis = {loop.thread: loop for loop in above if isinstance(loop, For) and is_thread_loop(loop)}
        loops = tuple(by_axis[axis] for axis in sorted(by_axis))
        extents = [build.int_value(loop.stop) or 0 for loop in loops]
        for loop, extent in zip(loops, extents, strict=True):
            if extent < 1:
                message = f"the extent of {loop.thread} must be a positive constant"
                also = [(stmt.span, "for this")]
                raise Diagnostic("unsupported", message, loop.span, also=also, help="give it a value with -D")
        if (block := prod(extents)) > MAX_THREADS:
            raise Diagnostic("limit", f"a block has {block:,} threads, and the limit is {MAX_THREADS:,}", loops[0].span)
        number: Expr = build.ZERO
        for at, loop in enumerate(loops):
            if extents[at] > 1:
                number = build.add(build.mul(build.cast(loop.var, INT32), prod(extents[:at])), number)
        mask, decided, others = (1 << block) - 1, list[Expr](), list[Expr]()
        for outer, inner in zip(above, (*above[1:], stmt), strict=False):
            is_else = isinstance(outer, If) and inner in outer.orelse
            for test in _tests(outer, is_else):
                taking = self._mask(test, loops, extents) if isinstance(outer, (If, Block)) else None
                (others if taking is None else decided).append(test)
                mask &= -1 if taking is None else ~taking if is_else else taking
        return Crew(loops, number, block, mask, tuple(decided), tuple(others))

    def agreed_in(self, threads: int) -> list[Expr]:
        """Return those of the tests met so far that come out the same in all of some threads."""
        return [test for test, mask in self._masks.items() if mask is not None and mask & threads in (0, threads)]

    def _mask(self, test: Expr, loops: tuple[For, ...], extents: list[int]) -> int | None:
        if test not in self._masks and self.varying & test.uses:
            count = prod(extents)
            columns: dict[Var, list[float]] = {
                loop.var: [thread // prod(extents[:at]) % extents[at] for thread in range(count)]
                for at, loop in enumerate(loops)
            }

            def values(expr: Expr) -> list[float]:
                for var in expr.uses:
                    if isinstance(var, Var) and var in self._lets and var not in columns:
                        columns[var] = values(self._lets[var])
                return list(tabulate(expr, columns, count))

            try:
                self._masks[test] = sum(1 << thread for thread, holds in enumerate(values(test)) if holds)
            except NotEvaluable:
                self._masks[test] = None
        return self._masks.get(test)


def _tests(stmt: Stmt, is_else: bool) -> list[Expr]:
    if isinstance(stmt, (If, Block)):
        test = stmt.condition if isinstance(stmt, If) else stmt.where
        return [test] if test and is_else else build.clauses(test)
    return [] if is_thread_loop(stmt) else expressions(stmt)
