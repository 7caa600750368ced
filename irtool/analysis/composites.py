"""Variance, argmax and argmin as reducers of tuples."""

from typing import Final

from irtool.analysis.reducers import Fold
from irtool.ir import build
from irtool.ir.nodes import Access, Call, Expr, Reducer, Var
from irtool.ir.ops import IDENTITIES, empty_result, is_composite
from irtool.ir.traverse import replace
from irtool.ir.types import FLOAT32, FLOAT64, INT32, INT64, DType

MAX_FLOAT32_STEPS: Final = 1 << 22
"""Beyond this, a float32 sum of squares starts to lose whole elements."""

_ROLES: Final = {"reduce_variance": ("mean", "squares", "count"), "reduce_argmax": ("best", "index")}


def state_types(op: str, result: DType, element: DType, length: int | None) -> tuple[DType, ...]:
    """Return the types of the state of a reduction of at most `length` elements."""
    if op != "reduce_variance":
        return FLOAT32 if element.is_half else element, result
    real = FLOAT64 if FLOAT64 in (result, element) else FLOAT32
    return real, real, INT32 if length is not None and length <= INT32.highest else INT64


def roles_of(op: str) -> tuple[str, ...]:
    return _ROLES.get(op, _ROLES["reduce_argmax"])


def composite_fold(op: str, target: Access, element: Expr, index: Expr, length: int | None) -> Fold:
    return element_fold(op, target, element, index, state_types(op, target.dtype, element.dtype, length))


def element_fold(op: str, target: Access, element: Expr, index: Expr, dtypes: tuple[DType, ...]) -> Fold:
    """Return the fold that takes in one element at each step."""
    is_variance = op == "reduce_variance"
    operands = (element, build.ZERO, build.ONE) if is_variance else (element, index)
    fold = merging_fold(op, target, tuple(map(build.cast, operands, dtypes)))
    if not is_variance:
        return fold
    (mean, squares, count), (value, *_) = fold.reducer.left, fold.reducer.right
    gap, more = build.sub(value, mean), build.add(count, 1)
    moved = build.add(mean, build.apply("/", gap, build.cast(more, mean.dtype)))
    step = (moved, build.add(squares, build.mul(gap, build.sub(value, moved))), more)
    return Fold(fold.targets, fold.reducer, fold.operands, build.TRUE, (), fold.finish, step, fold.roles)


def merging_fold(op: str, target: Access, parts: tuple[Expr, ...]) -> Fold:
    """Return the fold that takes in a whole state at each step."""
    roles = roles_of(op)
    x, y = (tuple(Var(f"{role}_{side}", part.dtype) for role, part in zip(roles, parts, strict=True)) for side in "ab")
    if op == "reduce_variance":
        reducer = Reducer(x, y, _merged_moments(x, y), tuple(build.const(0, var.dtype) for var in x))
        finish: Expr = build.apply("/", x[1], build.cast(x[2], x[1].dtype))
    else:
        worst = build.const(IDENTITIES[op[-3:]](x[0].dtype), x[0].dtype)
        wins = _wins(op, x, y)
        reducer = Reducer(
            x, y, tuple(build.select(wins, b, a) for a, b in zip(x, y, strict=True)), (worst, empty_result(x[1].dtype))
        )
        finish = x[1]
    names = tuple(f"{target.buffer.stem}_{role}" for role in roles)
    return Fold((target,), reducer, parts, build.TRUE, (), (finish,), (), names)


def unless_empty(fold: Fold, otherwise: Expr) -> Fold:
    """Until its first element, a destination holds what was stored to it."""
    is_empty = build.binary("==", fold.reducer.left[-1], fold.reducer.identity[-1])
    return replace(fold, finish=(build.if_then_else(is_empty, otherwise, build.cast(fold.finish[0], otherwise.dtype)),))


def update_in(fold: Fold) -> tuple[Call, Expr] | None:
    """Return the composite call that a fold which is being recognised makes, and the test under which it does."""
    return _update_in(fold.reducer.combined[0], fold.reducer.left[0]) if len(fold.targets) == 1 else None


def _update_in(update: Expr, old: Var) -> tuple[Call, Expr] | None:
    match update:
        case Call(_, (first, *rest)) if (
            is_composite(update) and first is old and all(old not in each.uses for each in rest)
        ):
            return update, build.TRUE
        case Call("if_then_else", (test, then, otherwise)) if old in (then, otherwise) and old not in test.uses:
            if found := _update_in(then if otherwise is old else otherwise, old):
                return found[0], build.all_of([test if otherwise is old else build.negate(test), found[1]])
    return None


def _merged_moments(x: tuple[Var, ...], y: tuple[Var, ...]) -> tuple[Expr, ...]:
    """The weight is 0 if either side is empty. It comes first in the product, so that no square can overflow then."""
    real, count = x[0].dtype, build.add(x[2], y[2])
    share = build.apply("/", build.cast(y[2], real), build.cast(build.binary("max", count, 1), real))
    gap, weight = build.sub(y[0], x[0]), build.mul(share, build.cast(x[2], real))
    return (
        build.add(x[0], build.mul(gap, share)),
        build.add(build.add(x[1], y[1]), build.mul(build.mul(weight, gap), gap)),
        count,
    )


def _wins(op: str, x: tuple[Var, ...], y: tuple[Var, ...]) -> Expr:
    """An empty state is the worst value at the highest index, so any element beats it."""
    (held, held_at), (offered, offered_at) = x, y
    is_earlier = build.apply("<", offered_at, held_at)
    is_better = build.apply(">" if op == "reduce_argmax" else "<", offered, held)
    wins = build.apply("or", is_better, build.all_of([build.apply("==", offered, held), is_earlier]))
    if not held.dtype.is_float:
        return wins
    is_first_nan = build.apply("or", build.apply("==", held, held), is_earlier)
    return build.apply("or", wins, build.all_of([build.apply("!=", offered, offered), is_first_nan]))
