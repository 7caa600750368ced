"""Which of a block's threads reach a statement, as far as tests of their numbers decide."""

from functools import cached_property
from math import prod
from typing import NamedTuple

from irtool.arith.evaluate import NotEvaluable, tabulate
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import (
    FRAGMENT,
    NOTHING,
    Access,
    Allreduce,
    Axis,
    Block,
    Body,
    Buffer,
    Expr,
    For,
    If,
    Intrinsic,
    Let,
    Stmt,
    Store,
    Symbols,
    Var,
    While,
)
from irtool.ir.traverse import body_of, children, expressions, map_operands, paths, targets, uses, walk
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


def is_private(symbol: object) -> bool:
    """Tell whether a symbol is memory that each thread has for itself."""
    return isinstance(symbol, Buffer) and symbol.space == "local" and symbol.storage.scope != FRAGMENT


def stores_for_all(stmt: Stmt) -> bool:
    return any(not is_private(target.buffer) for each in walk((stmt,)) for target in targets(each))


class ActiveThreads:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._lets: dict[Var, Expr] = {}
        self.varying: set[Var] = set()
        """The threads' variables, and those computed from them."""
        self._masks: dict[Expr, int | None] = {}
        self._loaded: set[Var] = set()
        """The variables that are computed from private memory."""
        self._flows: dict[tuple[Stmt, int], _Flow] = {}
        for stmt in walk(body):
            if isinstance(stmt, (Let, Axis)):
                self._lets[stmt.var] = stmt.value
            if isinstance(stmt, (Let, Axis, For)):
                is_own = is_thread_loop(stmt) and build.int_value(getattr(stmt, "stop", None)) != 1
                if is_own or any(self.varying & expr.uses for expr in expressions(stmt)):
                    self.varying.add(stmt.var)
                if any(self._is_loaded(expr.uses) for expr in expressions(stmt)):
                    self._loaded.add(stmt.var)

    def _is_loaded(self, symbols: Symbols) -> bool:
        return not self._loaded.isdisjoint(symbols) or any(map(is_private, symbols))

    def may_vary(self, expr: Expr) -> bool:
        return bool(self.varying & expr.uses) or self._is_loaded(expr.uses)

    def _flow(self, stmt: Stmt, above: Body) -> "_Flow":
        key = above[0], self.of(stmt, above).mask
        if key not in self._flows:
            self._flows[key] = _Flow(self, *key)
        return self._flows[key]

    def reads_own_values(self, stmt: Stmt, above: Body) -> bool:
        """Tell whether a statement starts from private memory that may differ among the threads that reach it."""
        if not any(map(is_thread_loop, above)) or not self._is_loaded(uses(stmt)):
            return False
        return bool(self._flow(stmt, above).before.get(stmt, NOTHING) & _incoming(stmt))

    def is_fixed(self, stmt: Stmt, above: Body) -> bool:
        """Tell whether either all of a statement's crew reach it, or none."""
        tests = NOTHING.union(*(test.uses for test in self.of(stmt, above).others))
        return not self.varying & tests and not (self._is_loaded(tests) and stmt in self._flow(stmt, above).parted)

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
                taking = self._mask(test, loops, extents) if isinstance(outer, (If, Block)) else None
                (others if taking is None else decided).append(test)
                mask &= -1 if taking is None else ~taking if is_else else taking
        return ThreadSet(loops, number, block, mask, tuple(decided), tuple(others))

    def agreed_in(self, threads: int) -> list[Expr]:
        """Return those of the tests met so far that come out the same in all of some threads."""
        return [test for test, mask in self._masks.items() if mask is not None and mask & threads in (0, threads)]

    @cached_property
    def _settled(self) -> dict[Buffer, Expr]:
        """The private scalars that one body sets, each with the last value, if all reads follow that in the body."""
        found: dict[Buffer, tuple[Expr, Body]] = {}
        places = list(paths(self._body))
        for stmt, above in places:
            if isinstance(stmt, Store) and _is_variable(stmt.target.buffer):
                own = body_of(stmt, above[-1]) if above else self._body
                found[stmt.target.buffer] = stmt.value, own[own.index(stmt) + 1 :]

        def is_settled(buffer: Buffer, rest: Body) -> bool:
            later = set(walk(rest))
            return not any(
                any(each.buffer.storage is buffer for each in _private_targets(stmt))
                if stmt in later
                else buffer in _reads(stmt)
                for stmt, _ in places
            )

        return {buffer: value for buffer, (value, rest) in found.items() if is_settled(buffer, rest)}

    def _resolved(self, expr: Expr) -> Expr:
        """Put the values of settled variables in their place."""
        if not self._is_loaded(expr.uses):
            return expr
        if isinstance(expr, Var):
            return self._resolved(self._lets[expr]) if expr in self._lets else expr
        if isinstance(expr, Access) and expr.buffer in self._settled:
            return self._resolved(self._settled[expr.buffer])
        return map_operands(expr, self._resolved)

    def _mask(self, test: Expr, loops: tuple[For, ...], extents: list[int]) -> int | None:
        if test not in self._masks and self.varying & (plain := self._resolved(test)).uses:
            count = prod(extents)
            columns: dict[Var, list[float]] = {
                loop.var: [thread // prod(extents[:at]) % extents[at] for thread in range(count)]
                for at, loop in enumerate(loops)
            }

            def values(expr: Expr) -> list[float]:
                for var in (expr := self._resolved(expr)).uses:
                    if isinstance(var, Var) and var in self._lets and var not in columns:
                        columns[var] = values(self._lets[var])
                return list(tabulate(expr, columns, count))

            try:
                self._masks[test] = sum(1 << thread for thread, holds in enumerate(values(plain)) if holds)
            except NotEvaluable:
                self._masks[test] = None
        return self._masks.get(test)


class _Flow:
    """Follows, through private memory, the values that differ among the threads of a mask.

    `before` gives those at the start of each statement. The threads may part ways before the ones in `parted`.
    """

    def __init__(self, crews: ActiveThreads, root: Stmt, mask: int) -> None:
        self.crews = crews
        self.mask = mask
        self.before: dict[Stmt, Symbols] = {}
        self.parted: set[Stmt] = set()
        self._run((root,), (), NOTHING)

    def _run(self, body: Body, above: Body, differing: Symbols) -> Symbols:
        for stmt in body:
            self.before[stmt] = differing
            if isinstance(stmt, (Let, Axis)):
                is_merged = isinstance(stmt, Axis) and stmt.kind == "reduce"  # all its threads get one result
                differing |= stmt.var.uses if differing & stmt.value.uses and not is_merged else NOTHING
            elif stmt.BODIES:
                differing = self._compound(stmt, above, differing)
            for target in _private_targets(stmt):
                differing = self._store(stmt, target, above, differing)
        return differing

    def _compound(self, stmt: Stmt, above: Body, differing: Symbols) -> Symbols:
        if isinstance(stmt, For) and stmt.var in self.crews.varying:
            differing |= stmt.var.uses
        inside = (*above, stmt)
        while True:
            sides = (stmt.body, stmt.orelse) if isinstance(stmt, If) else (children(stmt),)
            for side in filter(None, sides):
                undecided = self.crews.of(side[0], inside).others
                if any(differing & test.uses for test in _tests(stmt, side is not sides[0]) if test in undecided):
                    self.parted.update(walk(side))
            after = NOTHING.union(*(self._run(side, inside, differing) for side in sides))
            if not isinstance(stmt, (For, While)):
                return after
            if after <= differing:
                break
            differing |= after
        if isinstance(stmt, For) and stmt.kind == "parallel" and stores_for_all(stmt):  # they take different steps
            differing |= {target.buffer.storage for each in walk(stmt.body) for target in _private_targets(each)}
        return differing

    def _store(self, stmt: Stmt, target: Access, above: Body, differing: Symbols) -> Symbols:
        crew, storage = self.crews.of(stmt, above), target.buffer.storage
        taking = crew.mask & self.mask if crew.loops else self.mask
        inputs = _reads(stmt)
        if isinstance(stmt, Allreduce) and all(
            loop.var in stmt.threads or build.is_single(loop) for loop in crew.loops
        ):
            inputs = NOTHING
        is_own = isinstance(stmt, Intrinsic) and stmt.op.has_result
        if taking and (is_own or taking != self.mask or stmt in self.parted or differing & inputs):
            return differing | {storage}
        return differing - {storage} if taking and _is_variable(target.buffer) else differing


def _is_variable(buffer: Buffer) -> bool:
    return is_private(buffer) and not buffer.base and all(build.int_value(size) == 1 for size in buffer.shape)


def _private_targets(stmt: Stmt) -> list[Access]:
    return [target for target in targets(stmt) if is_private(target.buffer)]


def _reads(stmt: Stmt) -> Symbols:
    """Return what a statement's own expressions take values from."""
    if isinstance(stmt, (Store, Intrinsic)):
        values = [stmt.value] if isinstance(stmt, Store) else stmt.inputs
        return NOTHING.union(*(expr.uses for expr in (*values, *(at for each in targets(stmt) for at in each.indices))))
    return NOTHING.union(*(expr.uses for expr in expressions(stmt)))


def _incoming(stmt: Stmt) -> Symbols:
    """Return what a statement reads before it has stored to it."""
    found, stored = NOTHING, NOTHING
    for each in walk((stmt,)):
        found |= _reads(each) - stored
        stored |= {target.buffer.storage for target in _private_targets(each)}
    return found


def _tests(stmt: Stmt, is_else: bool) -> list[Expr]:
    if isinstance(stmt, (If, Block)):
        test = stmt.condition if isinstance(stmt, If) else stmt.where
        return [test] if test and is_else else build.clauses(test)
    return [] if is_thread_loop(stmt) else expressions(stmt)
