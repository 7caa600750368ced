"""Uniformity analysis: finds the thread axes along which each value may differ within a block."""

from collections.abc import Container, Iterable
from typing import Final, TypeAlias

from irtool.analysis.accesses import is_private, writes_only_private, written
from irtool.analysis.effects import inputs, tests_of
from irtool.analysis.kernels import THREAD_AXES
from irtool.ir import build
from irtool.ir.nodes import (
    Access,
    Allreduce,
    Axis,
    Body,
    Buffer,
    Call,
    Expr,
    For,
    If,
    Intrinsic,
    Let,
    Stmt,
    Symbols,
    Var,
    While,
)
from irtool.ir.traverse import children, has_warp_call, targets

Axes: TypeAlias = frozenset[str]
UNIFORM: Final[Axes] = frozenset()
_DIVERGENT: Final[Axes] = frozenset(THREAD_AXES)


class Uniformity:
    """Gives each variable and local buffer one answer for a whole body. It works only when asked."""

    def __init__(self, body: Body, agreed: Iterable[Expr] = ()) -> None:
        """`agreed` are tests that come out the same in all the threads that matter."""
        self.agreed = set(agreed)
        self._body = body
        self._axes: dict[Var | Buffer, Axes] = {}
        self._promises: dict[Expr, bool] = {}
        """For each `T.tvm_thread_invariant`, whether all threads reach it. It says nothing of those that do not."""
        self._is_stable = False

    def of(self, *exprs: Expr) -> Axes:
        if not any(expr.uses or type(expr) is Call for expr in exprs):
            return UNIFORM
        self._solve()
        return self._known(*exprs)

    def assume_varying(self, expr: Expr) -> None:
        """Record new variables, which may differ in every thread."""
        self._axes.update(dict.fromkeys(expr.uses, _DIVERGENT))

    def assume_uniform(self, tests: Iterable[Expr]) -> None:
        """Record tests that all threads agree on. Unlike with `agreed`, nothing is inferred from that."""
        self._solve()
        self.agreed.update(tests)

    def _solve(self) -> None:
        while not self._is_stable:
            self._is_stable = True
            self._run(self._body, UNIFORM)

    def _known(self, *exprs: Expr) -> Axes:
        if self.agreed:
            parts = (clause for expr in exprs if expr not in self.agreed for clause in build.clauses(expr))
            exprs = tuple(clause for clause in parts if clause not in self.agreed)
        if self._promises:
            exprs = tuple(expr for expr in exprs if not self._promises.get(expr))
        if has_warp_call(*exprs):
            return _DIVERGENT
        return UNIFORM.union(*[self._axes.get(symbol, UNIFORM) for expr in exprs for symbol in expr.uses])

    def _widen(self, symbol: Var | Buffer, axes: Axes) -> None:
        known = self._axes.get(symbol, UNIFORM)
        if not axes <= known:
            self._axes[symbol] = known | axes
            self._is_stable = self._is_stable and isinstance(symbol, Var)  # a variable's uses all come later

    def _run(self, body: Body, control: Axes) -> None:
        """`control` holds the axes along which threads may differ in whether they run the body."""
        for stmt in body:
            self._transfer(stmt, control)

    def _transfer(self, stmt: Stmt, control: Axes) -> None:
        if isinstance(stmt, (Let, Axis)):
            self._note_promises([stmt.value], control)
            self._widen(stmt.var, self._known(stmt.value))
        elif stmt.BODIES:
            self._note_promises(tests := tests_of(stmt), control)
            tested = self._known(*tests)
            if type(stmt) is For:
                is_own = stmt.thread in THREAD_AXES and build.int_value(stmt.stop) != 1
                self._widen(stmt.var, frozenset((stmt.thread,)) if is_own else tested)
            self._run(children(stmt), control | tested)
        else:
            for target in targets(stmt):
                if is_private(target.buffer) if type(stmt) is Intrinsic else target.buffer.space == "local":
                    self._store(stmt, target.buffer, control | self._stored(stmt, target))

    def _note_promises(self, exprs: list[Expr], control: Axes) -> None:
        for expr in exprs:
            is_promise = type(expr) is Call and expr.op == "tvm_thread_invariant"
            if is_promise and self._promises.setdefault(expr, True) and control:
                self._promises[expr] = self._is_stable = False

    def _stored(self, stmt: Stmt, target: Access) -> Axes:
        """Return the axes along which a stored value, or the element that gets it, may differ."""
        if type(stmt) is Allreduce:
            reduced = self._known(*(each for each in stmt.threads if isinstance(each, Var)))
            return (self._known(stmt.predicate, *stmt.values) - reduced) | self._known(*target.indices)
        is_own = type(stmt) is Intrinsic and (stmt.op.has_result or stmt.op.is_collective)
        return _DIVERGENT if is_own else self._known(*inputs(stmt))

    def _store(self, stmt: Stmt, buffer: Buffer, axes: Axes) -> None:
        self._widen(buffer.storage, axes)


class FlowUniformity(Uniformity):
    """Applies the same rules in program order, to a body whose tile operations and reductions are not yet lowered.

    `varying` gives what may differ at the start of each statement, and `divergent` holds the statements that only
    some threads may reach. The threads that matter run only those that are `reached`.
    """

    def __init__(self, body: Body, agreed: Iterable[Expr], reached: Container[Stmt]) -> None:
        super().__init__(body, agreed)
        self.varying: dict[Stmt, Symbols] = {}
        self.divergent: set[Stmt] = set()
        self._reached = reached
        self._run(body, UNIFORM)

    def _transfer(self, stmt: Stmt, control: Axes) -> None:
        self.varying[stmt], entry = frozenset(self._axes), None
        self.divergent.update([stmt] if control else [])
        if isinstance(stmt, If):
            control, entry = control | self._known(stmt.condition), dict(self._axes)
            self._run(stmt.body, control)
            after, self._axes = self._axes, entry
            self._run(stmt.orelse, control)
            self._join(after)
        elif isinstance(stmt, (For, While)):
            while entry != self._axes:
                entry = dict(self._axes)
                super()._transfer(stmt, control)
                self._join(entry)
            if isinstance(stmt, For) and stmt.kind == "parallel" and not writes_only_private(stmt):
                # The threads share its iterations out.
                self._join(dict.fromkeys(filter(is_private, written(stmt.body)), _DIVERGENT))
        elif not (isinstance(stmt, Axis) and stmt.kind == "reduce"):  # all of whose threads get one result
            super()._transfer(stmt, control)

    def _join(self, other: dict[Var | Buffer, Axes]) -> None:
        for symbol, axes in other.items():
            self._widen(symbol, axes)

    def _store(self, stmt: Stmt, buffer: Buffer, axes: Axes) -> None:
        if stmt in self._reached and is_private(buffer):
            if is_private_scalar(buffer) and not axes:
                self._axes.pop(buffer, None)
            super()._store(stmt, buffer, axes)


def is_private_scalar(buffer: Buffer) -> bool:
    return is_private(buffer) and not buffer.base and all(build.int_value(size) == 1 for size in buffer.shape)
