"""Turn `T.vectorized` loops into vector statements.

Loads and stores are wide where they are aligned. A guard that splits a vector keeps the wide path for the whole
ones, and takes the last one lane by lane. A loop that cannot be vectorized, because its lanes depend on each other
or its stores are not aligned, is unrolled.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((128,), "float32"), B: T.Buffer((128,), "float32")):
        tx = T.launch_thread("threadIdx.x", 32)
        for lane in T.vectorized(4):
            B[tx * 4 + lane] = A[tx * 4 + lane] * T.float32(2.0)

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((128,), "float32"), B: T.Buffer((128,), "float32")):
        tx = T.launch_thread("threadIdx.x", 32)
        B[tx * 4:tx * 4 + 4] = A[T.Ramp(tx * 4, 1, 4)] * T.Broadcast(T.float32(2.0), 4)

It needs blocks to be lowered first, and finds more to do after flatten-buffers.
"""

from typing import Final

from irtool.analysis.accesses import collect_accesses, written
from irtool.analysis.dependence import independent_loops
from irtool.analysis.effects import declared_variables, may_fault
from irtool.arith.linear import Linear
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import flat_index
from irtool.ir.loops import is_normalized
from irtool.ir.nodes import Access, Body, Call, Const, Expr, For, Function, If, Let, Stmt, Store, Var
from irtool.ir.operation import operator
from irtool.ir.traverse import map_body, reads_memory, replace, substitute, uses, walk
from irtool.ir.types import INT32
from irtool.ops.undefined import without_undefined_stores
from irtool.passes.order import require_blocks_lowered
from irtool.target.devices import Target

_LANES: Final = (2, 4, 8, 16)
_MAX_UNROLLED: Final = 64


class _Scalar(Exception):
    """The loop cannot be vectorized."""


def vectorize_loops(function: Function, target: Target) -> Function:
    require_blocks_lowered(function)
    if not any(type(stmt) is For and stmt.kind == "vectorized" for stmt in walk(function.body)):
        return function
    analyzer, spelling = Simplifier(function), Simplifier(function, sees_through_lets=False)

    def statement(stmt: Stmt) -> Body:
        stmt = analyzer.descend(stmt, inside)
        if not isinstance(stmt, For) or stmt.kind != "vectorized":
            return (stmt,)
        is_short = (build.int_value(stmt.stop) or _MAX_UNROLLED + 1) <= _MAX_UNROLLED
        scalar = replace(stmt, kind="unroll" if is_short else "serial", body=without_undefined_stores(stmt.body))
        try:
            return _Vectorizer(scalar, analyzer, spelling).run()
        except _Scalar:
            return (scalar,)

    def inside(body: Body) -> Body:
        return map_body(body, statement)

    return replace(function, body=inside(function.body))


class _Vectorizer:
    """`spelling` writes indices. It leaves lets alone, whose values would otherwise be worked out again at each access."""

    def __init__(self, loop: For, analyzer: Simplifier, spelling: Simplifier) -> None:
        self.loop = loop
        self.var = loop.var
        self.lanes = build.int_value(loop.stop) or 0
        self.analyzer = analyzer
        self.spelling = spelling
        self.lets: dict[Var, Expr] = {}
        self.vectors: dict[Expr, Var] = {}

    def run(self) -> Body:
        loop = self.loop
        if self.lanes not in _LANES or not is_normalized(loop):
            raise _Scalar
        analyzer, stored = self.analyzer, written(loop.body)
        accesses = (each.with_wrapped_forms(analyzer) for each in collect_accesses((loop,), stored, analyzer))
        if not independent_loops(analyzer, accesses, [self.var], uses(loop) - stored - declared_variables((loop,))):
            raise _Scalar
        match loop.body:
            case (If(test, body, ()) as branch,) if not all(map(self._is_uniform, build.clauses(test))):
                whole = build.all_of(self._in_every_lane(clause) for clause in build.clauses(test))
                return (If(whole, self._body(body), (loop,), branch.span),)
        return self._body(loop.body)

    def _at(self, expr: Expr, lane: int) -> Expr:
        return substitute(expr, {self.var: Const(lane, self.var.dtype)})

    def _varies(self, expr: Expr) -> bool:
        return self.var in expr.uses or not self.vectors.keys().isdisjoint(expr.uses)

    def _inequality(self, test: Expr) -> tuple[str, Linear] | None:
        """Return the operator of a test that orders two indices, and its left side less its right."""
        if isinstance(test, Call) and test.op not in ("==", "!=") and (gap := self.analyzer.gap(test)):
            return test.op, gap
        return None

    def _is_uniform(self, test: Expr) -> bool:
        """Tell whether a test comes out the same in all lanes, as `i * 4 + lane < 100` does."""
        if not self._varies(test):
            return True
        if not self.vectors.keys().isdisjoint(test.uses) or not (found := self._inequality(test)):
            return False
        op, gap = found
        digits = self.analyzer.digits(gap if op in ("<", ">=") else gap.shifted(-1), self.lanes)
        return digits is not None and not any(map(self._varies, digits[0].terms))

    def _uniform(self, test: Expr) -> Expr:
        clauses = build.clauses(test)
        if not all(map(self._is_uniform, clauses)):
            raise _Scalar
        return self.analyzer.simplify(self._at(test, 0))

    def _in_every_lane(self, test: Expr) -> Expr:
        if self._is_uniform(test):
            return self._uniform(test)
        if found := self._inequality(test):
            op, gap = found
            for sign in (1, -1):
                if self.analyzer.grows_with(gap, {self.var}, sign):
                    hardest = self.lanes - 1 if (sign > 0) == (op in ("<", "<=")) else 0
                    return self.analyzer.simplify(self._at(test, hardest))
        raise _Scalar

    def _body(self, body: Body) -> Body:
        made: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, Store):
                target = self._access(substitute(stmt.target, self.lets))
                if not isinstance(target, Access):
                    raise _Scalar
                made.append(Store(target, self._vector(substitute(stmt.value, self.lets)), stmt.span))
            elif isinstance(stmt, If):
                test = self._uniform(substitute(stmt.condition, self.lets))
                made.append(If(test, self._body(stmt.body), self._body(stmt.orelse), stmt.span))
            elif not isinstance(stmt, Let):
                raise _Scalar
            elif not self._varies(value := substitute(stmt.value, self.lets)):
                self.lets[stmt.var] = var = Var(stmt.var.name, stmt.var.dtype)
                made.append(Let(var, value, stmt.span))
            elif value.dtype.is_int and not reads_memory(value) and self.vectors.keys().isdisjoint(value.uses):
                self.lets[stmt.var] = value  # an index, whose form the accesses need to see
            else:
                vector = self._vector(value)
                self.vectors[stmt.var] = Var(stmt.var.name, vector.dtype)
                made.append(Let(self.vectors[stmt.var], vector, stmt.span))
        return tuple(made)

    def _vector(self, expr: Expr) -> Expr:
        if expr.dtype.lanes > 1:
            raise _Scalar
        if not self._varies(expr):
            return build.broadcast(expr, self.lanes)
        if isinstance(expr, Var):
            return self.vectors.get(expr) or build.ramp(Const(0, expr.dtype), build.ONE, self.lanes)
        if isinstance(expr, Access):
            return self._access(expr)
        assert isinstance(expr, Call)
        op, args, dtype = expr.op, expr.args, expr.dtype.with_lanes(self.lanes)
        if op == "if_then_else" and all(map(self._is_uniform, build.clauses(args[0]))):
            return build.if_then_else(self._uniform(args[0]), self._vector(args[1]), self._vector(args[2]))
        if any(map(may_fault, args[1:])) if operator(op).is_lazy else not operator(op).is_lanewise:
            raise _Scalar
        return Call("select" if op == "if_then_else" else op, tuple(map(self._vector, args)), dtype)

    def _access(self, access: Expr) -> Expr:
        """Return a vector access, or a vector of scalar loads if a wide one would be misaligned or is not regular."""
        assert isinstance(access, Access)
        if not access.indices or not self.vectors.keys().isdisjoint(access.uses):
            raise _Scalar
        *outer, last = access.indices
        form = self.analyzer.wrapped_form(last)
        stride = form.terms.get(self.var, 0)
        is_linear = stride and not any(self._varies(each) for each in (*outer, *form.terms) if each is not self.var)
        start = self.analyzer.wrapped_form(self._at(flat_index(access), 0))
        is_aligned = start.alignment % self.lanes == 0 and not access.buffer.strides
        if is_linear and (is_aligned or stride != 1 or access.buffer.space == "local"):
            lanes = build.ramp(self.spelling.index(self._at(last, 0)), Const(stride, INT32), self.lanes)
            return Access(access.buffer, (*outer, lanes), access.span)
        return build.pick(
            tuple(self.spelling.simplify(self._at(access, lane)) for lane in range(self.lanes)), range(self.lanes)
        )
