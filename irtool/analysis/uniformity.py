"""Which threads of a block may see different values."""

from collections.abc import Iterable
from typing import Final, TypeAlias

from irtool.analysis.active_threads import is_private
from irtool.analysis.effects import tests_of
from irtool.analysis.kernels import THREAD_AXES
from irtool.ir import build
from irtool.ir.nodes import Access, Allreduce, Axis, Body, Buffer, Call, Expr, For, Intrinsic, Let, Store, Var
from irtool.ir.traverse import children, has_warp_call

Axes: TypeAlias = frozenset[str]
UNIFORM: Final[Axes] = frozenset()


class Uniformity:
    """Finds, for a kernel's body, the thread axes along which each value may differ. It works only when asked."""

    def __init__(self, body: Body, agreed: Iterable[Expr] = ()) -> None:
        """`agreed` are tests that come out the same in all the threads that matter."""
        self.agreed = set(agreed)
        self._body = body
        self._axes: dict[Var | Buffer, Axes] = {}
        self._settled = False

    def of(self, *exprs: Expr) -> Axes:
        if not any(expr.uses or type(expr) is Call for expr in exprs):
            return UNIFORM
        while not self._settled:
            self._settled = True
            self._propagate(self._body, UNIFORM)
        return self._known(*exprs)

    def assume_varying(self, expr: Expr) -> None:
        """Take note of new variables, which may differ in every thread."""
        self._axes.update(dict.fromkeys(expr.uses, frozenset(THREAD_AXES)))

    def _known(self, *exprs: Expr) -> Axes:
        if self.agreed:
            parts = (clause for expr in exprs if expr not in self.agreed for clause in build.clauses(expr))
            exprs = tuple(clause for clause in parts if clause not in self.agreed)
        if has_warp_call(*exprs):
            return frozenset(THREAD_AXES)
        return UNIFORM.union(*[self._axes.get(symbol, UNIFORM) for expr in exprs for symbol in expr.uses])

    def _widen(self, symbol: Var | Buffer, axes: Axes) -> None:
        known = self._axes.get(symbol, UNIFORM)
        if not axes <= known:
            self._axes[symbol] = known | axes
            self._settled = self._settled and isinstance(symbol, Var)  # a variable's uses all come later

    def _write(self, target: Access, axes: Axes) -> None:
        if target.buffer.space == "local":
            self._widen(target.buffer.storage, axes | self._known(*target.indices))

    def _propagate(self, body: Body, control: Axes) -> None:
        for stmt in body:
            if isinstance(stmt, (Let, Axis)):
                self._widen(stmt.var, self._known(stmt.value))
            elif type(stmt) is Store and stmt.target.buffer.space == "local":
                self._write(stmt.target, control | self._known(stmt.value))
            elif type(stmt) is Intrinsic:
                for target in (target for target in stmt.targets if is_private(target.buffer)):
                    self._write(target, control | self._known(*stmt.inputs) | {*THREAD_AXES * stmt.op.has_result})
            elif type(stmt) is Allreduce:
                reduced = UNIFORM.union(*[self._known(each) for each in stmt.threads if isinstance(each, Var)])
                for result in stmt.results:
                    self._write(result, control | (self._known(stmt.predicate, *stmt.values) - reduced))
            elif stmt.BODIES:
                tested = self._known(*tests_of(stmt))
                if type(stmt) is For:
                    own = stmt.thread in THREAD_AXES and build.int_value(stmt.stop) != 1
                    self._widen(stmt.var, frozenset((stmt.thread,)) if own else tested)
                self._propagate(children(stmt), control | tested)
