"""Proves that an update keeps the best of its elements, as an argmax does, and gives it a reducer for any order.

Such an update gives each field either its old value or an operand, by comparisons of a key of the one with the same key
of the other. Only how two keys compare can then matter, so going through the few ways in which they can is a proof.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations, product
from math import isnan, nan
from typing import Final, NamedTuple, TypeAlias

from irtool.arith.evaluate import NotEvaluable, tabulate
from irtool.ir import build
from irtool.ir.equal import abstracted, is_among, same_expr
from irtool.ir.nodes import Call, Const, Expr, Var
from irtool.ir.traverse import has_warp_call, map_operands, operands, replace, substitute
from irtool.ir.types import BOOL
from irtool.ops.arithmetic import identity_of
from irtool.reduction.reducers import Fold, beats, fresh_fields, selecting_reducer

_COMPARISONS: Final = ("<", "<=", ">", ">=", "==", "!=")
_BETTER: Final = {"max": ">", "min": "<"}
_MAX_KEYS: Final = 2

_Pair: TypeAlias = tuple[float, float]
"""The key that is held, and the one that is offered."""


class _Order(NamedTuple):
    """Each of the `keys`, in turn, prefers the greater or the lesser. A NaN in the first either wins, or never does."""

    keys: tuple[int, ...]
    prefers_greater: tuple[bool, ...]
    later_wins: bool
    nan_wins: bool

    def takes(self, case: Sequence[_Pair]) -> bool:
        for key, prefers_greater in zip(self.keys, self.prefers_greater, strict=True):
            held, offered = case[key]
            if isnan(held) or isnan(offered):
                if not (self.nan_wins and isnan(held) and isnan(offered)):
                    return self.nan_wins and isnan(offered)
            elif held != offered:
                return (offered > held) == prefers_greater
        return self.later_wins


class _NotSelection(Exception):
    pass


def as_selection(fold: Fold, position: Expr, is_declared: bool) -> Fold | None:
    """`position` orders the elements. If the IR declares them unordered, a NaN's place among them cannot matter."""
    with suppress(_NotSelection, NotEvaluable):
        update = _Update(fold, is_declared)
        order = update.order(with_nans=True) or (update.order(with_nans=False) if is_declared else None)
        return order and _reordered(fold, update, order, position)
    return None


class _Update:
    """`keys` are in the state's variables. `takes` holds, for each field, the test that it gets its operand.

    A field in `extremes` applies `max` or `min` instead, which keeps a NaN that the tests pass over.
    """

    def __init__(self, fold: Fold, allows_extremes: bool) -> None:
        self.state = fold.reducer.left
        self.operands: dict[Var, Expr] = {}
        self.extremes: dict[Var, str] = {}
        self.keys: list[Expr] = []
        self._sides: list[tuple[Var, Var]] = []
        takes = {}
        for old, update in zip(self.state, fold.reducer.combined, strict=True):
            if isinstance(update, Call) and update.op in ("max", "min") and old in update.args:
                self.extremes[old], offered = update.op, update.args[update.args[0] is old]
                takes[old] = build.all_of([self._taken(offered, old), build.apply(_BETTER[update.op], offered, old)])
            else:
                takes[old] = self._taken(update, old)
        if len(self.operands) < len(self.state) or any(e.dtype.is_float and not allows_extremes for e in self.extremes):
            raise _NotSelection
        self.takes = {old: self._on_sides(test) for old, test in takes.items()}

    def _taken(self, update: Expr, old: Var) -> Expr:
        if update is old:
            return build.FALSE
        if update.uses.isdisjoint(self.state) and same_expr(self.operands.setdefault(old, update), update):
            return build.TRUE
        if isinstance(update, Call) and update.op in ("select", "if_then_else"):
            test, then, otherwise = update.args
            return build.select(test, self._taken(then, old), self._taken(otherwise, old))
        raise _NotSelection

    def _on_sides(self, test: Expr) -> Expr:
        """Put a variable in the place of each key that a test compares."""
        match test:
            case Call(op, args) if op in (*_COMPARISONS, "isnan") and not args[0].dtype.is_bool:
                key = next((arg for arg in args if not arg.uses.isdisjoint(self.state)), None)
                at = self._key_number(key or self._held(args[0]))
                both = self.keys[at], substitute(self.keys[at], self.operands)
                sides = [
                    var for arg in args for var, own in zip(self._sides[at], both, strict=True) if same_expr(arg, own)
                ]
                if len(sides) == len(args):
                    return Call(op, tuple(sides), BOOL)
            case Const() | Call() if test.dtype is BOOL and all(e.dtype is BOOL for e in operands(test)):
                return map_operands(test, self._on_sides)
        raise _NotSelection

    def _held(self, offered: Expr) -> Expr:
        return abstracted(offered, [(operand, old) for old, operand in self.operands.items() if operand.uses])

    def _key_number(self, key: Expr) -> int:
        if not is_among(key, self.keys):
            if not key.uses or not key.uses <= set(self.state) or has_warp_call(key) or len(self.keys) == _MAX_KEYS:
                raise _NotSelection
            self.keys.append(key)
            self._sides.append((Var("held", key.dtype), Var("offered", key.dtype)))
        return next(at for at, known in enumerate(self.keys) if same_expr(key, known))

    def order(self, with_nans: bool) -> _Order | None:
        """Return the order under which every field takes its operand just when that wins."""
        values = [(0.0, 1.0, *[nan] * (with_nans and key.dtype.is_float)) for key in self.keys]
        cases = list(product(*(list(product(each, each)) for each in values)))
        columns = {
            var: [case[at][side] for case in cases]
            for at, pair in enumerate(self._sides)
            for side, var in enumerate(pair)
        }
        facts = [
            (case, bool(takes))
            for old, test in self.takes.items()
            for case, takes in zip(cases, tabulate(test, columns, len(cases)), strict=True)
            # Where a field is a key itself, and the two are alike, it cannot show which one it took.
            if not any(key is old and str(pair[0]) == str(pair[1]) for key, pair in zip(self.keys, case, strict=True))
        ]
        for keys in permutations(range(len(self.keys))) if self.keys else ():
            if all(self.keys[at] in self.state and self.keys[at].dtype.is_int for at in keys[1:]):
                for nan_wins, later_wins, *directions in product((False, True), repeat=2 + len(keys)):
                    order = _Order(keys, tuple(directions), later_wins, nan_wins)
                    if all(order.takes(case) == takes for case, takes in facts):
                        return order
        return None


def _reordered(fold: Fold, update: _Update, order: _Order, position: Expr) -> Fold:
    """Give the state a field for the key, and for the position if that must break ties, unless it has them."""
    state, initial = update.state, list(fold.initial)
    offered = [update.operands[old] for old in state]

    def field_for(operand: Expr, start: Expr) -> int:
        offered.append(operand)
        initial.append(start)
        return len(offered) - 1

    ranks = {}
    for key, prefers_greater in zip((update.keys[at] for at in order.keys), order.prefers_greater, strict=True):
        first = substitute(key, dict(zip(state, fold.initial, strict=True)))
        at = state.index(key) if key in state else field_for(substitute(key, update.operands), first)
        ranks[at] = "max" if prefers_greater else "min"
    is_untied = any(same_expr(offered[at], position) for at in ranks) and not order.later_wins
    if not (is_untied or ranks.keys() >= set(range(len(state)))):
        # The initial value comes before every element. An index of 0 says so only if it also wins that tie.
        starts_first = [isinstance(each, Const) and each.value < (not order.later_wins) for each in initial]
        found = [at for at, each in enumerate(offered) if same_expr(each, position) and starts_first[at]]
        at = next((at for at in found if at not in ranks), -1)
        ranks[at if at >= 0 else field_for(position, build.const(-1, position.dtype))] = ("min", "max")[
            order.later_wins
        ]
    x, y = fresh_fields([each.dtype for each in offered])
    wins: Expr = build.FALSE
    for at, best in reversed(ranks.items()):
        wins = beats(_BETTER[best], y[at], x[at], wins, order.nan_wins)
    worst = tuple(identity_of(ranks.get(at, "+"), var.dtype) for at, var in enumerate(x))
    reducer = selecting_reducer(x, y, wins, worst)
    combined = list(reducer.combined)
    for old, op in update.extremes.items():
        at = state.index(old)
        combined[at] = build.apply(op, x[at], y[at]) if at in ranks and old.dtype.is_float else combined[at]
    # To take the same element twice changes nothing, so every thread may start from a constant initial value.
    is_constant = not any(each.uses for each in initial)
    reducer = replace(reducer, combined=tuple(combined), identity=tuple(initial) if is_constant else worst)
    return Fold(fold.targets, reducer, tuple(offered), fold.condition, () if is_constant else tuple(initial))
