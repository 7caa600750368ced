"""Tests a combiner for associativity, commutativity and idempotence, on seeded values with ties and its constants."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from random import Random
from typing import Final, NamedTuple, TypeAlias

from irtool.arith.evaluate import NotEvaluable, tabulate
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Call, Const, Expr, Reducer, Var
from irtool.ir.traverse import subexpressions, substitute
from irtool.syntax.spelling import Speller

_TRIALS: Final = 96
_States: TypeAlias = list[Sequence[float]]
"""For each field, its value in each trial."""


class Laws(NamedTuple):
    reorderable: bool = False
    idempotent: bool = False


_known: dict[str, Laws] = {}


def has_symmetric_tests(reducer: Reducer) -> bool:
    """Tell whether each comparison is with a constant, or of the same thing on the two sides.

    One with a margin, such as `y > x + 0.001`, can hide between any values that are tried.
    """
    mirror = dict(zip(reducer.left + reducer.right, reducer.right + reducer.left, strict=True))
    sides = [test.args for test in _comparisons(reducer)]
    return all(not (a.uses and b.uses) or same_expr(substitute(a, mirror), b) for a, b in sides)


def _comparisons(reducer: Reducer) -> list[Call]:
    calls = [each for each in subexpressions(*reducer.combined) if isinstance(each, Call)]
    return [call for call in calls if call.op in ("<", "<=", ">", ">=")]


def laws_of(reducer: Reducer) -> Laws:
    text = f"{[var.dtype for var in reducer.left]}{Speller().value(reducer)}"
    if text not in _known:
        _known[text] = _try_laws(reducer)
    return _known[text]


def _try_laws(reducer: Reducer) -> Laws:
    for positive in (False, True):  # a combiner that divides by a count is defined only for those
        a, b, c = (_draw(reducer, seed, positive) for seed in range(3))
        try:
            ab = _combine(reducer, a, b)
            commutes = _agree(ab, _combine(reducer, b, a))
            associates = commutes and _agree(_combine(reducer, ab, c), _combine(reducer, a, _combine(reducer, b, c)))
            return Laws(associates, _agree(_combine(reducer, a, a), a))
        except NotEvaluable:
            continue
    return Laws()


class ArgReducer(NamedTuple):
    """A combiner that keeps the side whose `key`, given in the left variables, is `better`: "<" or ">"."""

    key: Expr
    better: str
    earlier_wins: bool


def arg_reducer_of(reducer: Reducer) -> ArgReducer | None:
    keys = [
        side for test in _comparisons(reducer) for side in test.args if side.uses and side.uses <= set(reducer.left)
    ]
    a, b = _draw(reducer, 0), _draw(reducer, 1)
    with suppress(NotEvaluable):
        result = _combine(reducer, a, b)
        for key, better, earlier_wins in product(keys, "><", (True, False)):
            left, right = (tabulate(key, dict(zip(reducer.left, side, strict=True)), _TRIALS) for side in (a, b))
            keeps = [earlier_wins if x == y else (x > y) == (better == ">") for x, y in zip(left, right, strict=True)]
            picked = [list(map(lambda keep, x, y: x if keep else y, keeps, *sides)) for sides in zip(a, b, strict=True)]
            if _agree(result, list(picked)):
                return ArgReducer(key, better, earlier_wins)
    return None


def _draw(reducer: Reducer, seed: int, positive: bool = False) -> _States:
    random = Random(seed)
    constants = [each.value for each in subexpressions(*reducer.combined) if isinstance(each, Const)]
    near = [
        value * scale + step for value in constants if abs(value) < 1e18 for scale in (1, -1) for step in (-1, 0, 1)
    ]

    def column(var: Var) -> list[float]:
        dtype = var.dtype
        wide = [*near, -7.5, -2, -0.75, 0, 0.5, 6, 13.25, *([] if dtype.is_float else [dtype.lowest, dtype.highest])]
        pool = [value if dtype.is_float else int(value) for value in wide if dtype.lowest <= value <= dtype.highest]
        pool = [value for value in pool if 0 < value < 1000] if positive else pool
        few: list[float] = [0, 1] if dtype.is_bool else [1, 2, 3] if positive or not dtype.lowest else [-2, -1, 1, 2]
        values = [random.choice(pool if trial % 2 and pool else few) for trial in range(_TRIALS)]
        return [float(value) for value in values] if dtype.is_float else list(values)

    return [column(var) for var in reducer.left]


def _combine(reducer: Reducer, a: _States, b: _States) -> _States:
    columns = dict(zip(reducer.left + reducer.right, a + b, strict=True))
    return [tabulate(expr, columns, _TRIALS) for expr in reducer.combined]


def _agree(a: _States, b: _States) -> bool:
    return all(
        math.isclose(x, y, rel_tol=1e-9, abs_tol=1e-9) if isinstance(x, float) else x == y
        for first, second in zip(a, b, strict=True)
        for x, y in zip(first, second, strict=True)
    )
