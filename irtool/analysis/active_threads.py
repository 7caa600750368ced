"""Computes the active threads of a statement: those of its block that pass the tests of their numbers around it."""

from functools import cached_property
from math import prod
from typing import NamedTuple

from irtool.analysis.accesses import is_private
from irtool.analysis.effects import inputs
from irtool.analysis.uniformity import FlowUniformity, is_private_scalar
from irtool.arith.evaluate import NotEvaluable, Points
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import NOTHING, Access, Axis, Block, Body, Buffer, Expr, For, If, Let, Stmt, Store, Symbols, Var
from irtool.ir.traverse import body_of, expressions, has_warp_call, map_operands, paths, targets, uses, walk
from irtool.ir.types import INT32
from irtool.target.devices import MAX_THREADS


class ThreadSet(NamedTuple):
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


class ActiveThreads:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._lets: dict[Var, Expr] = {}
        self._values: dict[Expr, Expr] = {}
        self.varying: set[Var] = set()
        """The threads' variables, and those computed from them."""
        self._masks: dict[Expr, int | None] = {}
        self._from_private: set[Var] = set()
        """The variables that are computed from private memory, or from a warp's lanes."""
        self._flows: dict[tuple[Stmt, int], FlowUniformity] = {}
        for stmt in walk(body):
            if isinstance(stmt, (Let, Axis)):
                self._lets[stmt.var] = stmt.value
            if isinstance(stmt, (Let, Axis, For)):
                is_own = isinstance(stmt, For) and is_thread_loop(stmt) and build.int_value(stmt.stop) != 1
                if is_own or any(self.varying & expr.uses for expr in expressions(stmt)):
                    self.varying.add(stmt.var)
                if self._may_diverge(*expressions(stmt)):
                    self._from_private.add(stmt.var)

    def _may_diverge(self, *exprs: Expr) -> bool:
        """Tell whether values come from private memory or from a warp's lanes."""
        return any(self._reads_private(expr.uses) for expr in exprs) or has_warp_call(*exprs)

    def _reads_private(self, symbols: Symbols) -> bool:
        return not self._from_private.isdisjoint(symbols) or any(map(is_private, symbols))

    def may_vary(self, expr: Expr) -> bool:
        return bool(self.varying & expr.uses) or self._may_diverge(expr)

    def _uniformity(self, stmt: Stmt, above: Body) -> FlowUniformity:
        """Return the uniformity among the threads that reach a statement."""
        root, mask = key = above[0], self.of(stmt, above).mask
        if key not in self._flows:
            active = {each: self.of(each, outer) for each, outer in paths((root,))}
            reached = {each for each, threads in active.items() if not threads.loops or threads.mask & mask}
            self._flows[key] = FlowUniformity((root,), self.agreed_in(mask), reached)
        return self._flows[key]

    def reads_own_values(self, stmt: Stmt, above: Body) -> bool:
        """Tell whether a statement starts from private memory that may differ among the threads that reach it."""
        if not any(map(is_thread_loop, above)) or not self._reads_private(uses(stmt)):
            return False
        return bool(self._uniformity(stmt, above).varying[stmt] & _incoming(stmt))

    def is_fixed(self, stmt: Stmt, above: Body) -> bool:
        """Tell whether either all of a statement's active threads reach it, or none."""
        tests = self.of(stmt, above).others
        is_divergent = self._may_diverge(*tests) and stmt in self._uniformity(stmt, above).divergent
        return not is_divergent and not any(self.varying & test.uses for test in tests)

    def of(self, stmt: Stmt, above: Body) -> ThreadSet:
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
                passing = self._mask(test, loops, extents) if isinstance(outer, (If, Block)) else None
                (others if passing is None else decided).append(test)
                mask &= -1 if passing is None else ~passing if is_else else passing
        return ThreadSet(loops, number, block, mask, tuple(decided), tuple(others))

    def agreed_in(self, threads: int) -> list[Expr]:
        """Return those of the tests met so far that come out the same in all of some threads."""
        return [test for test, mask in self._masks.items() if mask is not None and mask & threads in (0, threads)]

    @cached_property
    def _single_valued(self) -> dict[Buffer, Expr]:
        """The private scalars that one body sets, each with the last value, if all reads follow that in the body."""
        found: dict[Buffer, tuple[Expr, Body]] = {}
        statements = list(paths(self._body))
        for stmt, above in statements:
            if isinstance(stmt, Store) and is_private_scalar(stmt.target.buffer):
                own = body_of(stmt, above[-1]) if above else self._body
                found[stmt.target.buffer] = stmt.value, own[own.index(stmt) + 1 :]

        def is_single_valued(buffer: Buffer, rest: Body) -> bool:
            later = set(walk(rest))
            return not any(
                any(each.buffer.storage is buffer for each in targets(stmt))
                if stmt in later
                else buffer in _reads(stmt)
                for stmt, _ in statements
            )

        return {buffer: value for buffer, (value, rest) in found.items() if is_single_valued(buffer, rest)}

    def _resolved(self, expr: Expr) -> Expr:
        """Write out lets, and the private scalars that have one value wherever they are read."""
        if expr not in self._values:
            if isinstance(expr, Var) and expr in self._lets:
                self._values[expr] = self._resolved(self._lets[expr])
            elif isinstance(expr, Access) and is_private(expr.buffer) and expr.buffer in self._single_valued:
                self._values[expr] = self._resolved(self._single_valued[expr.buffer])
            else:
                self._values[expr] = map_operands(expr, self._resolved)
        return self._values[expr]

    def _mask(self, test: Expr, loops: tuple[For, ...], extents: list[int]) -> int | None:
        if test not in self._masks and self.varying & (plain := self._resolved(test)).uses:
            threads = Points({loop.var: range(extent) for loop, extent in zip(loops[::-1], extents[::-1], strict=True)})
            try:
                self._masks[test] = sum(1 << thread for thread, holds in enumerate(threads.values(plain)) if holds)
            except NotEvaluable:
                self._masks[test] = None
        return self._masks.get(test)


def _reads(stmt: Stmt) -> Symbols:
    return NOTHING.union(*(expr.uses for expr in inputs(stmt)))


def _incoming(stmt: Stmt) -> Symbols:
    """Return what a statement reads before it has stored to it."""
    found, stored = NOTHING, NOTHING
    for each in walk((stmt,)):
        found |= _reads(each) - stored
        stored |= {target.buffer.storage for target in targets(each) if is_private(target.buffer)}
    return found


def _tests(stmt: Stmt, is_else: bool) -> list[Expr]:
    if isinstance(stmt, (If, Block)):
        test = stmt.condition if isinstance(stmt, If) else stmt.where
        return [test] if test and is_else else build.clauses(test)
    return [] if is_thread_loop(stmt) else expressions(stmt)
