"""Hoists convergent statements, such as barriers, out of divergent branches and loops.

`if c: a; barrier; b` becomes `if c: a`, `barrier`, `if c: b`. A loop that threads leave at different times
becomes one that all run to the longest, with such a branch inside.
"""

from collections.abc import Set
from typing import Final

from irtool.analysis.effects import tests_of, waits
from irtool.analysis.kernels import is_bound
from irtool.analysis.uniformity import Uniformity
from irtool.arith.linear import Linear, number
from irtool.arith.regions import in_bounds
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.nodes import Alloc, Block, Body, Expr, For, If, Let, Stmt, Var, View
from irtool.ir.traverse import loads, map_body, map_parts, reads_memory, replace, walk
from irtool.passes.order import TooEarly

_MAX_IDLE_ITERATIONS: Final = 1 << 20


class Hoister:
    def __init__(self, convergent: Set[Stmt], uniformity: Uniformity, analyzer: Simplifier) -> None:
        self.convergent = convergent
        self.uniformity = uniformity
        self.analyzer = analyzer

    def _holds_convergent(self, stmt: Stmt) -> bool:
        return not self.convergent.isdisjoint(walk((stmt,)))

    def hoist(self, body: Body) -> Body:
        """Rewrite a body so that all threads run each of the convergent statements."""
        return map_body(body, self._hoist) if self.convergent else body

    def _hoist(self, stmt: Stmt) -> Body:
        if stmt in self.convergent or not self._holds_convergent(stmt):
            return (stmt,)
        stmt = self.analyzer.descend(stmt, self.hoist)
        if is_bound(stmt) or not self.uniformity.of(*tests_of(stmt)):
            return (stmt,)
        if isinstance(stmt, If):
            return self._split(stmt, build.TRUE)
        if not isinstance(stmt, For) or not (loop := self._uniform_loop(stmt)):
            raise _divergent_loop_error(stmt)
        return (loop,)

    def _split(self, branch: If, outer: Expr) -> Body:
        """Open a branch up, in the threads where `outer` holds."""
        test, span = branch.condition, branch.span
        if "phase" in map(waits, walk((branch,))):
            message = "threads outside this branch would have to wait in it, while it waits at an mbarrier"
            raise Diagnostic("unsupported", message, span, help="let whole warps take it, by their numbers")
        made: Body = ()
        if reads_memory(test):  # which the branch may change
            var = Var("taken", test.dtype)
            made, test = (Let(var, build.all_of([outer, test]), span),), var
            self.uniformity.assume_varying(var)
        for side, body in ((test, branch.body), (build.negate(test), branch.orelse)):
            made += self.under(build.all_of([outer, side]), body, span)
        return made

    def _is_speculable(self, *exprs: Expr) -> bool:
        """Tell whether values are uniform, and safe to compute even if no thread takes the branch."""
        return all(self.analyzer.proves(in_bounds(load)) for load in loads(*exprs)) and not self.uniformity.of(*exprs)

    def under(self, test: Expr, body: Body, span: Span | None) -> Body:
        """Return a body that runs only where a test holds, all but the convergent statements in it."""
        last = max((at for at, stmt in enumerate(body) if self._holds_convergent(stmt)), default=-1)
        made: list[Stmt] = []
        run: list[Stmt] = []
        for stmt in body[: last + 1]:
            if isinstance(stmt, (Let, Alloc, View)) or self._holds_convergent(stmt):  # a declaration must stay in scope
                made += (*build.guarded(test, tuple(run), span), *self._outside(test, stmt, span))
                run = []
            else:
                run.append(stmt)
        return (*made, *build.guarded(test, body[last + 1 :], span))

    def _outside(self, test: Expr, stmt: Stmt, span: Span | None) -> Body:
        """Return what stands for a statement of the branch, once all threads run it."""
        if stmt in self.convergent or isinstance(stmt, (Alloc, View)):
            return (stmt,)
        if isinstance(stmt, Let):
            if self._is_speculable(stmt.value):
                return (stmt,)
            self.uniformity.assume_varying(stmt.var)
            return (replace(stmt, value=build.if_then_else(test, stmt.value, build.const(0, stmt.var.dtype))),)
        if not isinstance(stmt, Block) and self._is_speculable(*tests_of(stmt)):
            return (map_parts(stmt, None, lambda inner: self.under(test, inner, span)),)
        if isinstance(stmt, If):
            return self._split(stmt, test)
        raise _divergent_loop_error(stmt)

    def _uniform_loop(self, loop: For) -> For | None:
        analyzer, dtype = self.analyzer, loop.var.dtype
        if reads_memory(loop.start) or reads_memory(loop.stop):
            return None
        length = self._extreme(analyzer.form(loop.stop).plus(analyzer.form(loop.start), -1), 1)
        if length is None:
            return None
        counter = Var(f"{loop.var.name}_step", dtype)
        trips = analyzer.expr(analyzer.divide(length.shifted(loop.step - 1), number(loop.step), dtype), dtype)
        self.uniformity.assume_varying(loop.var)
        body = self.under(build.binary("<", loop.var, loop.stop), loop.body, loop.span)
        position = Let(loop.var, build.add(loop.start, build.mul(counter, loop.step)), loop.span)
        return replace(loop, var=counter, start=build.const(0, dtype), stop=trips, step=1, body=(position, *body))

    def _extreme(self, form: Linear, sign: int) -> Linear | None:
        """Return a uniform form that is at least this one; with a negative `sign`, at most."""
        total = number(form.constant)
        for atom, coefficient in form.terms.items():
            direction = sign if coefficient > 0 else -sign
            subset: Linear | None = Linear({atom: 1})
            if self.uniformity.of(atom):
                parts = self.analyzer.parts(atom)
                end = self.analyzer.bounds(Linear({atom: 1}))[direction > 0]
                subset = number(int(end)) if abs(end) <= _MAX_IDLE_ITERATIONS else None
                if parts.divisor("//") and (inner := self._extreme(parts.left, direction)):
                    subset = self.analyzer.divide(inner, parts.right, atom.dtype)
            if subset is None:
                return None
            total = total.plus(subset, coefficient)
        return total


def _divergent_loop_error(stmt: Stmt) -> Diagnostic:
    if isinstance(stmt, Block):
        return TooEarly("lower-blocks", stmt.span, "only some threads enter this block")
    message = "threads must wait for each other inside a loop that they may leave at different times"
    return Diagnostic("unsupported", message, stmt.span, help="give all threads the same bounds, and guard the body")
