"""Simplify indices, tests and loops.

Indices and conditions are put in normal form, using the loops' ranges and the branches taken. Tests that are
decided go, and so do loops of one iteration or none. A loop with a stride or a varying start is made to count from 0.
Indices become 32-bit where their bounds allow. Floating-point arithmetic is left exactly as written.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 8), "float32")):
        for i, u, j in T.grid(4, 1, 8):
            if i * 8 + j < 32:
                A[(i * 8 + j) // 8 + u, (i * 8 + j) % 8] = T.float32(1.0)

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 8), "float32")):
        for i, j in T.grid(4, 8):
            A[i, j] = T.float32(1.0)
"""

from irtool.analysis.kernels import is_bound
from irtool.arith.analyzer import INDEX_TYPES
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.loops import is_normalized
from irtool.ir.nodes import (
    Allreduce,
    Attr,
    Block,
    Body,
    Call,
    Const,
    Evaluate,
    Expr,
    For,
    Function,
    If,
    Intrinsic,
    Let,
    Stmt,
    Store,
    Var,
)
from irtool.ir.traverse import (
    Substitution,
    map_parts,
    reads_memory,
    replace,
    subexpressions,
    substitute_in,
    unless_same,
)
from irtool.target.devices import Target


def simplify(function: Function, target: Target) -> Function:
    return replace(function, body=_Statements(function).body(function.body))


class _Statements:
    def __init__(self, function: Function) -> None:
        self.analyzer = Simplifier(function, sees_through_lets=False)
        self.values: Substitution = {}

    def body(self, body: Body) -> Body:
        made: list[Stmt] = []
        for stmt in body:
            for new in self._statement(stmt):
                if made and (merged := _merged(made[-1], new)):
                    made[-1] = merged
                else:
                    made.append(new)
        return unless_same(body, made)

    def _statement(self, stmt: Stmt) -> Body:
        analyzer = self.analyzer
        if self.values:
            stmt = substitute_in(stmt, self.values)
        match stmt:
            case Store() | Intrinsic():
                return (map_parts(stmt, analyzer.value),)
            case For():
                return self._loop(stmt)
            case If():
                return self._branch(stmt)
            case Let():
                value = analyzer.value(stmt.value)
                if isinstance(value, (Const, Var)):
                    self.values[stmt.var] = value
                    return ()
                stmt = replace(stmt, value=value)
            case Allreduce():  # a thread of extent 1 must stay a variable, and `tx - first` must keep its form
                threads = [analyzer.index(each) if _is_plain_digit(each) else each for each in stmt.threads]
                return (replace(map_parts(stmt, analyzer.value), threads=unless_same(stmt.threads, threads)),)
            case Evaluate(Const() | Var()):
                return ()
            case Block():
                stmt = replace(stmt, where=stmt.where and analyzer.simplify(stmt.where))
                stmt = replace(stmt, where=None) if build.int_value(stmt.where) == 1 else stmt
            case _:
                stmt = map_parts(stmt, analyzer.simplify)
        stmt = analyzer.descend(stmt, self.body)
        return () if isinstance(stmt, Attr) and not stmt.body else (stmt,)

    def _branch(self, branch: If) -> Body:
        test = self.analyzer.simplify(branch.condition)
        if isinstance(test, Const):
            return self.body(branch.body if test.value else branch.orelse)
        branch = self.analyzer.descend(replace(branch, condition=test), self.body)
        match branch.body, branch.orelse:
            case (), orelse:
                return build.guarded(build.negate(test), orelse, branch.span)
            case (If(inner, body, ()),), ():
                return (If(build.all_of([*build.clauses(test), *build.clauses(inner)]), body, (), branch.span),)
        return (branch,)

    def _loop(self, loop: For) -> Body:
        analyzer, var = self.analyzer, loop.var
        is_counted = is_normalized(loop)
        # A start that reads memory is read once, and a narrow or unsigned length may wrap.
        is_fixed = reads_memory(loop.start) or var.dtype not in INDEX_TYPES
        if not is_counted and (is_fixed or (isinstance(loop.start, Const) and loop.step == 1)):
            return self._with_body(map_parts(loop, analyzer.simplify))
        length = build.ceil_div(build.sub(loop.stop, loop.start), loop.step)
        trips = analyzer.index(length)
        count = build.int_value(trips)
        if (
            count is not None
            and count <= 1
            and not is_bound(loop)
            and all(key.startswith("pragma_") for key in loop.annotations)
        ):
            self.values[var] = loop.start
            return self.body(loop.body) if count == 1 else ()
        if not is_counted or trips.dtype is not var.dtype:
            counter = Var(var.name, trips.dtype)
            self.values[var] = build.add(loop.start, build.mul(build.cast(counter, var.dtype), loop.step))
            loop = replace(loop, var=counter, start=Const(0, trips.dtype), step=1)
        return self._with_body(replace(loop, stop=trips))

    def _with_body(self, loop: For) -> Body:
        loop = self.analyzer.descend(loop, self.body)
        return (loop,) if loop.body else ()


def _is_plain_digit(thread: Expr) -> bool:
    return isinstance(thread, Call) and not any(
        type(each) is Call and each.op == "-" for each in subexpressions(thread)
    )


def _merged(first: Stmt, second: Stmt) -> If | None:
    """Join neighbouring branches on one test."""
    if type(first) is not If or type(second) is not If or first.orelse or second.orelse:
        return None
    is_same = same_expr(first.condition, second.condition) and not reads_memory(first.condition)
    return replace(first, body=first.body + second.body) if is_same else None
