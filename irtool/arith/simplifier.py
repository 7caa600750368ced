"""Simplifies expressions, using the ranges and conditions that hold where they stand."""

from irtool.arith.analyzer import INDEX_TYPES, Analyzer
from irtool.arith.linear import Linear
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Call, Const, Expr, Var
from irtool.ir.traverse import map_operands, reads_memory, unless_same
from irtool.ir.types import BOOL, INT32, INT64, DType


class Simplifier(Analyzer):
    def value(self, expr: Expr) -> Expr:
        """Simplify an expression whose value is kept, and so may be meant to wrap."""
        outer, self._strict = self._strict, True
        simple = self.simplify(expr)
        self._strict = outer
        return simple

    def index(self, expr: Expr) -> Expr:
        """Simplify an index or a bound, to 32 bits if those are enough."""
        if type(expr) is Const and expr.dtype is INT32:
            return expr
        outer, self._strict = self._strict, False
        if expr.dtype in INDEX_TYPES and not reads_memory(expr):
            form = self.form(expr) if expr.dtype is INT64 else self.wrapped_form(expr)
            simple = self._written(expr, form, self.narrowest(expr.dtype, form))
        else:
            simple = self.simplify(expr)
        self._strict = outer
        return simple

    def proves(self, test: Expr) -> bool:
        return build.int_value(self.simplify(test)) == 1

    def narrowest(self, dtype: DType, *forms: Linear) -> DType:
        return INT32 if dtype is INT32 or all(map(self.is_narrow, forms)) else dtype

    def simplify(self, expr: Expr) -> Expr:
        """Simplify an expression, and keep its type."""
        if type(expr) is Access:
            indices = unless_same(expr.indices, [self.index(index) for index in expr.indices])
            return expr if indices is expr.indices else Access(expr.buffer, indices, expr.span)
        if type(expr) is Const or (type(expr) is Var and expr.dtype not in INDEX_TYPES):
            return expr
        if expr.dtype in INDEX_TYPES and not reads_memory(expr):
            form = self.wrapped_form(expr)
            if expr.dtype is INT64 and self.is_narrow(form):
                return build.cast(self._written(expr, form, INT32), INT64)
            return self._written(expr, form, expr.dtype)
        return self._call(expr)

    def _written(self, original: Expr, form: Linear, dtype: DType) -> Expr:
        if form.lone_atom() is original and dtype is original.dtype:
            return self._call(original)
        simple = self.expr(self.recombined(form, original.dtype) if len(form.terms) > 1 else form, dtype)
        return original if same_expr(simple, original) else simple

    def _call(self, expr: Expr) -> Expr:
        if type(expr) is not Call:
            return expr
        op, args = expr.op, expr.args
        if op in ("and", "or") and expr.dtype is BOOL:
            return self._connective(expr)
        if op in ("select", "if_then_else") and args[0].dtype is BOOL:
            test = self.simplify(args[0])
            if op == "select":  # both sides are evaluated, so neither may lean on the test
                return build.select(test, self.simplify(args[1]), self.simplify(args[2]))
            return build.if_then_else(test, self._given(test, args[1]), self._given(build.negate(test), args[2]))
        if expr.dtype is BOOL and len(args) == 2 and args[0].dtype in INDEX_TYPES and not reads_memory(expr):
            return self._comparison(expr)
        if op == "ramp":
            base, stride = self.simplify(args[0]), self.simplify(args[1])
            return expr if base is args[0] and stride is args[1] else build.ramp(base, stride, expr.dtype.lanes)
        simple = map_operands(expr, self.simplify)
        assert type(simple) is Call
        if op == "not" and expr.dtype is BOOL:
            return build.negate(simple.args[0])
        if op == "likely":
            return simple.args[0]
        return build.cast(simple.args[0], expr.dtype) if op == "cast" and simple is not expr else simple

    def _given(self, test: Expr, expr: Expr) -> Expr:
        with self.scope():
            self.assume(test)
            return self.simplify(expr)

    def _connective(self, expr: Call) -> Expr:
        decisive = int(expr.op == "or")
        left = self.simplify(expr.args[0])
        if build.int_value(left) == decisive:
            return left
        right = self._given(build.negate(left) if decisive else left, expr.args[1])
        if type(left) is Const or build.int_value(right) == decisive:
            return right
        if type(right) is Const:
            return left
        return expr if left is expr.args[0] and right is expr.args[1] else build.apply(expr.op, left, right)

    def _comparison(self, expr: Call) -> Expr:
        left, right = expr.args
        a, b = self.form(left), self.form(right)
        if (holds := self.decide(expr.op, a.plus(b, -1))) is not None:
            return build.TRUE if holds else build.FALSE
        dtype = self.narrowest(left.dtype, a, b)
        new_left, new_right = self._written(left, a, dtype), self._written(right, b, dtype)
        return expr if new_left is left and new_right is right else build.apply(expr.op, new_left, new_right)
