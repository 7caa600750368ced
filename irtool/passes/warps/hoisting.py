"""Hoists convergent statements, such as barriers, out of divergent branches and loops.

`if c: a; barrier; b` becomes `if c: a`, `barrier`, `if c: b`. A loop that threads leave at different times
becomes one that all run to the longest, with such a branch inside. Where no formula gives the longest, the threads
vote: once for a `for`, and in each iteration of a `while`.
"""

from collections.abc import Sequence, Set
from typing import Final

from irtool.analysis.barriers import has_own_barriers
from irtool.analysis.effects import tests_of, waits
from irtool.analysis.kernels import THREAD_AXES, is_bound, outer_threads
from irtool.analysis.uniformity import Uniformity
from irtool.arith.analyzer import INDEX_TYPES
from irtool.arith.linear import Linear, number
from irtool.arith.regions import in_bounds
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.nodes import Alloc, Block, Body, Const, Expr, For, If, Let, Stmt, Store, Var, View, While
from irtool.ir.traverse import loads, map_body, map_parts, reads_memory, replace, walk
from irtool.ir.types import BOOL, INT32, INT64
from irtool.passes.order import TooEarly
from irtool.passes.statements import emit_let

_MAX_IDLE_ITERATIONS: Final = 1 << 20


class Hoister:
    def __init__(self, convergent: Set[Stmt], uniformity: Uniformity, analyzer: Simplifier) -> None:
        self.convergent = set(convergent)
        self.uniformity = uniformity
        self.analyzer = analyzer
        self._voters: Sequence[For] | None = None
        """The loops over the block's threads, if all of those can meet at a barrier."""
        self._voted: set[Expr] = set()
        """The tests of the `while` loops that end by a vote."""

    def _holds_convergent(self, stmt: Stmt) -> bool:
        return not self.convergent.isdisjoint(walk((stmt,)))

    def hoist(self, body: Body) -> Body:
        """Rewrite a kernel so that all threads run each of the convergent statements."""
        if not self.convergent:
            return body
        nest, inner = outer_threads(body)
        if not has_own_barriers(inner) and not any(map(is_bound, walk(inner))):
            self._voters = [loop for loop in nest if loop.thread in THREAD_AXES]
        return self._hoist_all(body)

    def _hoist_all(self, body: Body) -> Body:
        return map_body(body, self._hoist)

    def _hoist(self, stmt: Stmt) -> Body:
        if stmt in self.convergent or not self._holds_convergent(stmt):
            return (stmt,)
        stmt = self.analyzer.descend(stmt, self._hoist_all)
        if is_bound(stmt) or not self.uniformity.of(*tests_of(stmt)):
            return (stmt,)
        if isinstance(stmt, If):
            return self._split(stmt, build.TRUE)
        loop = self._uniform_loop(stmt) if isinstance(stmt, For) else None
        return (loop,) if loop else self._voting_loop(stmt)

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
        # Only the branch's threads bring a `while` to its end, and there may be none.
        may_spin = isinstance(stmt, While) and self._voters is not None and stmt.condition not in self._voted
        if not isinstance(stmt, Block) and not may_spin and self._is_speculable(*tests_of(stmt)):
            return (map_parts(stmt, None, lambda inner: self.under(test, inner, span)),)
        if isinstance(stmt, If):
            return self._split(stmt, test)
        return self.under(test, self._voting_loop(stmt), span)

    def _voting_loop(self, loop: Stmt) -> Body:
        """Return a loop that all threads run, for as long as any of them has an iteration left."""
        if isinstance(loop, Block):
            raise TooEarly("lower-blocks", loop.span, "only some threads enter this block")
        if self._voters is None:
            message = "threads must wait for each other inside a loop that they may leave at different times"
            advice = "give all threads the same bounds, and guard the body"
            raise Diagnostic("unsupported", message, loop.span, help=advice)
        assert isinstance(loop, (For, While))
        return self._voting_for(loop) if isinstance(loop, For) else self._voting_while(loop)

    def _vote(self, name: str, value: Expr, span: Span | None) -> tuple[Body, Var]:
        from irtool.passes.warps.votes import block_maximum

        body, ballot, result = block_maximum(name, value, self._voters or (), span)
        self.convergent.update(stmt for stmt in body if stmt is not ballot)
        return body, result

    def _voting_for(self, loop: For) -> Body:
        var, span, made = loop.var, loop.span, list[Stmt]()
        dtype = var.dtype if var.dtype in INDEX_TYPES else INT64
        start = emit_let(f"{var.name}_start", loop.start, made, span) if type(loop.start) is not Const else loop.start
        length = build.sub(build.cast(loop.stop, dtype), build.cast(start, dtype))
        trips = emit_let(f"{var.name}_trips", build.ceil_div(length, loop.step), made, span)
        for each in (start, trips, var):
            self.uniformity.assume_varying(each)
        vote, most = self._vote(f"{var.name}_most", trips, span)
        counter = Var(f"{var.name}_step", dtype)
        position = Let(var, build.add(start, build.cast(build.mul(counter, loop.step), var.dtype)), span)
        body = self.under(build.binary("<", counter, trips), loop.body, span)
        return *made, *vote, build.loop(counter, most, (position, *body), span)

    def _voting_while(self, loop: While) -> Body:
        span, goes_on, any_goes_on = loop.span, build.register("goes_on", BOOL), build.register("any_goes_on", BOOL)
        self.uniformity.assume_varying(goes_on)
        self._voted.add(any_goes_on)

        def poll() -> Body:
            vote, result = self._vote("loops", build.cast(goes_on, INT32), span)
            self.convergent.add(agreement := Store(any_goes_on, build.binary(">", result, 0), span))
            return *vote, agreement

        test = Store(goes_on, loop.condition, span)
        iteration = self._split(If(goes_on, (*loop.body, test), (), span), build.TRUE)
        declarations = Alloc(goes_on.buffer, span), Alloc(any_goes_on.buffer, span)
        return *declarations, test, *poll(), While(any_goes_on, (*iteration, *poll()), span)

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
