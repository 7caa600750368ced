"""Translates expressions into closures that evaluate them at many points at once."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, assert_never

import numpy as np

from irtool.analysis.effects import may_fault
from irtool.diagnostics import Diagnostic, Span
from irtool.interp import accesses, invariants, warps
from irtool.interp.arithmetic import ArrayFunction
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.points import Action, Evaluator, Points, Values
from irtool.interp.poison import or_clean, unless_clean, worst
from irtool.interp.state import State
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Call, Const, Expr, Stmt, Var
from irtool.ir.operation import operator
from irtool.ir.traverse import has_warp_call
from irtool.ops.arithmetic import Combiner, Elementwise
from irtool.ops.derived import Derived
from irtool.ops.structure import Structural
from irtool.ops.undefined import UNDEF
from irtool.ops.warp import WarpOp
from irtool.reduction.blocks import Reduction

Defined: TypeAlias = Callable[[Points], Array]
"""Evaluates an expression that must not be poison."""


class Translator:
    """Its attributes say where the statement stands that is being translated."""

    def __init__(self, state: State, observers: Sequence[Observer]) -> None:
        self.state = state
        self.observers = observers
        self.span: Span | None = None
        self.is_last = False
        """Whether the threads that do not run it have nothing more to do."""
        self.crossing: Reduction | None = None
        """The reduction across threads whose update it is in."""

    def body(self, body: Body, is_last: bool = False) -> Action:
        raise NotImplementedError

    def statement(self, stmt: Stmt, is_last: bool = False) -> Action:
        raise NotImplementedError

    def value(self, expr: Expr) -> Evaluator:
        match expr:
            case Var():
                return lambda points: points.values[expr]
            case Const():
                values = self.state.arithmetic.constant(expr), None
                return lambda points: values
            case Access():
                return accesses.load(self, expr)
            case Call():
                return self._call(expr)
        assert_never(expr)

    def defined(self, expr: Expr, what: str) -> Defined:
        value, forbid, span = self.value(expr), self.state.poisons.forbid, self.span
        return lambda points: forbid(value(points), points, span, what)

    def index(self, expr: Expr) -> Defined:
        """Translate a part of an address."""
        if type(expr) is Const:
            constant = self.state.arithmetic.constant(expr).astype(np.int64)
            return lambda points: constant
        value, forbid, span = self.value(expr), self.state.poisons.forbid, self.span

        def evaluate(points: Points) -> Array:
            data, poison = values = value(points)
            if poison is not None:
                forbid(values, points, span, "an address")
            return data.astype(np.int64, copy=False)

        return evaluate

    def _call(self, call: Call) -> Evaluator:
        match record := operator(call.op):
            case Combiner(is_lazy=True) if call.dtype.lanes == 1:
                decided = Const(not record.identity(call.dtype), call.dtype)
                sides = (decided, call.args[1]) if decided.value else (call.args[1], decided)
                return self._choice(call.args[0], *sides, is_lazy=True)
            case Elementwise(name="tvm_thread_invariant"):
                return invariants.checked(self.value(call.args[0]), self.span)
            case Elementwise():
                return self._elementwise(call, record)
            case Structural():
                return self._structural(call, record)
            case Derived() if record is UNDEF:
                poison = self.state.poisons.mark(np.ones(1, np.bool_), self.span, "this is `T.undef()`")
                values = np.zeros(1, np.int32), poison
                return lambda points: values
            case Derived():
                return self.value(record.expand(*call.args))
            case WarpOp():
                return warps.translate(self, call, record)
        name = call.op.rpartition(":")[2]
        problem = f"the external function `{name}` is unknown" if ":" in call.op else f"`T.{name}` has no value here"
        raise Diagnostic("unsupported", problem, self.span)

    def _elementwise(self, call: Call, record: Elementwise) -> Evaluator:
        function, args = self.state.arithmetic.operator(call, record), [self.value(arg) for arg in call.args]
        hooks = [hook for observer in self.observers if (hook := observer.on_call(call))]
        divides = call.op in build.DIVISIONS and not call.dtype.is_float and not build.int_value(call.args[1])
        if not hooks and not divides:
            return _applied(function, args)
        poisons, span, observers = self.state.poisons, self.span, self.observers

        def evaluate(points: Points) -> Values:
            data, poison = _evaluated(args, points)
            for hook in hooks:
                hook(data, points)
            if divides and (by_zero := poisons.mark(data[1] == 0, span, "this divides an integer by zero")) is not None:
                poison = worst(poison, by_zero)
                for observer in observers:
                    observer.fault(call, span, points, points.any_lane(by_zero))
            return function(*data), poison

        return evaluate

    def _structural(self, call: Call, record: Structural) -> Evaluator:
        arithmetic, lanes = self.state.arithmetic, call.dtype.lanes
        if record.arity == 3:
            return self._choice(*call.args, is_lazy=record.is_lazy and call.args[0].dtype.lanes == 1)
        args = [self.value(arg) for arg in call.args]

        def broadcast(points: Points) -> Values:
            data, poison = args[0](points)
            return np.broadcast_to(data, (lanes, *[1] * (len(points.shape) - data.ndim), *data.shape)), poison

        def ramp(points: Points) -> Values:
            (base, stride), poison = _evaluated(args, points)
            return base + stride * np.arange(lanes, dtype=base.dtype).reshape(-1, *[1] * len(points.shape)), poison

        def concat(points: Points) -> Values:
            data, poisons = zip(*(arg(points) for arg in args), strict=True)
            shapes = [(arg.dtype.lanes, *points.shape) for arg in call.args]
            joined, poison = (
                np.concatenate([*map(np.broadcast_to, x, shapes)]) for x in (data, map(or_clean, poisons))
            )
            return joined, unless_clean(poison)

        def pick(points: Points) -> Values:
            (data, poison), chosen = args[0](points), [build.int_value(lane) for lane in call.args[1:]]
            shape, rows = (call.args[0].dtype.lanes, *points.shape), np.array(chosen if lanes > 1 else chosen[0])
            return np.broadcast_to(data, shape)[rows], None if poison is None else np.broadcast_to(poison, shape)[rows]

        match call.op:
            case "cast":
                return _applied(arithmetic.cast(call), args)
            case "reinterpret":
                return _applied(arithmetic.reinterpret(call), args)
        return {"broadcast": broadcast, "ramp": ramp, "concat": concat, "pick": pick}[call.op]

    def _choice(self, test: Expr, *sides: Expr, is_lazy: bool) -> Evaluator:
        """If it is lazy, each side is evaluated only at the points that take it. A poison test gives poison."""
        test_of, (then_of, else_of), dtype = self.value(test), map(self.value, sides), sides[0].dtype
        held = self.state.arithmetic.held(dtype)

        def eagerly(points: Points) -> Values:
            (taken, doubt), (a, a_poison), (b, b_poison) = test_of(points), then_of(points), else_of(points)
            if a_poison is not None or b_poison is not None:
                doubt = worst(doubt, np.where(taken, or_clean(a_poison), or_clean(b_poison)))
            return np.where(taken, a, b), doubt

        def lazily(points: Points) -> Values:
            taken, doubt = test_of(points)
            if doubt is None and (count := np.count_nonzero(taken)) in (0, taken.size):
                return then_of(points) if count else else_of(points)
            shape = points.shape_of(dtype.lanes)
            data, poison = np.zeros(shape, held), None
            for side_of, where in ((then_of, taken), (else_of, ~taken)):
                own = points.where(where if doubt is None else where & (doubt == 0))
                if own is points:
                    return side_of(points)
                if own.size:
                    values, spoiled = side_of(own)
                    own.put(data, values, points)
                    if spoiled is not None:
                        poison = np.zeros(shape, np.uint32) if poison is None else poison
                        own.put(poison, spoiled, points)
            return data, worst(poison, doubt)

        return lazily if is_lazy and (any(map(may_fault, sides)) or has_warp_call(*sides)) else eagerly


def _evaluated(args: list[Evaluator], points: Points) -> tuple[list[Array], Array | None]:
    values = [arg(points) for arg in args]
    return [data for data, _ in values], worst(*[poison for _, poison in values])


def _applied(function: ArrayFunction, args: list[Evaluator]) -> Evaluator:
    first, last = args[0], args[-1]

    def of_one(points: Points) -> Values:
        data, poison = first(points)
        return function(data), poison

    def of_two(points: Points) -> Values:
        a, a_poison = first(points)
        b, b_poison = last(points)
        return function(a, b), a_poison if b_poison is None else worst(a_poison, b_poison)

    def of_more(points: Points) -> Values:
        data, poison = _evaluated(args, points)
        return function(*data), poison

    return {1: of_one, 2: of_two}.get(len(args), of_more)
