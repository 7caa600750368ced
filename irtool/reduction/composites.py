"""Builds the tuple reducers for variance, argmax and argmin."""

from typing import Final, TypeAlias

from irtool.ir import build
from irtool.ir.nodes import Access, Call, Expr, Reducer, Var
from irtool.ir.operation import operator
from irtool.ir.traverse import replace
from irtool.ir.types import FLOAT32, FLOAT64, INT32, INT64, DType
from irtool.ops.arithmetic import identity_of
from irtool.ops.composite import COMPOSITES, Composite, empty_result, is_composite
from irtool.reduction.reducers import Fold, beats, combine, selecting_reducer

MAX_FLOAT32_TERMS: Final = 1 << 22
"""Beyond this, a float32 sum of squares starts to lose whole elements."""

Update: TypeAlias = tuple[Call, Expr]
"""A composite call, and the test under which it is made."""

VARIANCE: Final = next(each.name for each in COMPOSITES if not each.best)


def best_of(op: str) -> str:
    """Return "max" or "min" for a composite that gives an index, and nothing for a variance."""
    record = operator(op)
    assert isinstance(record, Composite)
    return record.best


def state_types(op: str, result: DType, element: DType, length: int | None) -> tuple[DType, ...]:
    """Return the types of the state of a reduction of at most `length` elements."""
    if best_of(op):
        return FLOAT32 if element.is_narrow_float else element, result
    real = FLOAT64 if FLOAT64 in (result, element) else FLOAT32
    return real, real, INT32 if length is not None and length <= INT32.highest else INT64


def field_names(op: str) -> tuple[str, ...]:
    return ("best", "index") if best_of(op) else ("mean", "squares", "count")


def composite_fold(op: str, target: Access, element: Expr, index: Expr, length: int | None) -> Fold:
    return element_fold(op, target, element, index, state_types(op, target.dtype, element.dtype, length))


def element_fold(op: str, target: Access, element: Expr, index: Expr, dtypes: tuple[DType, ...]) -> Fold:
    """Return the fold that accumulates one element in each iteration."""
    is_variance = not best_of(op)
    operands = (element, build.ZERO, build.ONE) if is_variance else (element, index)
    fold = merging_fold(op, target, tuple(map(build.cast, operands, dtypes)))
    if not is_variance:
        return fold
    (mean, squares, count), (value, *_) = fold.reducer.left, fold.reducer.right
    gap, more = build.sub(value, mean), build.add(count, 1)
    moved = build.add(mean, build.apply("/", gap, build.cast(more, mean.dtype)))
    update = (moved, build.add(squares, build.mul(gap, build.sub(value, moved))), more)
    return replace(fold, update=update)


def merging_fold(op: str, target: Access, parts: tuple[Expr, ...]) -> Fold:
    """Return the fold that merges a whole state in each iteration."""
    fields = field_names(op)
    x, y = (
        tuple(Var(f"{field}_{side}", part.dtype) for field, part in zip(fields, parts, strict=True)) for side in "ab"
    )
    if not (best := best_of(op)):
        reducer = Reducer(x, y, _merged_moments(x, y), tuple(build.const(0, var.dtype) for var in x))
        finish: Expr = build.apply("/", x[1], build.cast(x[2], x[1].dtype))
    else:
        wins, identity = _wins(best, x, y), (identity_of(best, x[0].dtype), empty_result(x[1].dtype))
        reducer = selecting_reducer(x, y, wins, identity)
        finish = x[1]
    names = tuple(f"{target.buffer.stem}_{field}" for field in fields)
    return Fold((target,), reducer, parts, build.TRUE, (), (finish,), (), names)


def unless_empty(fold: Fold, otherwise: Expr) -> Fold:
    """Until its first element, a destination holds what was stored to it."""
    is_empty = build.binary("==", fold.reducer.left[-1], fold.reducer.identity[-1])
    return replace(fold, finish=(build.if_then_else(is_empty, otherwise, build.cast(fold.finish[0], otherwise.dtype)),))


def updates_in(fold: Fold) -> list[Update]:
    """Return the composite calls that a fold which is being recognised makes, if that is all that it does."""
    return _updates_in(fold.reducer.combined[0], fold.reducer.left[0]) or [] if len(fold.targets) == 1 else []


def _updates_in(value: Expr, old: Var) -> list[Update] | None:
    match value:
        case Call(_, (first, *rest)) if is_composite(value) and all(old not in each.uses for each in rest):
            earlier = _updates_in(first, old)
            return None if earlier is None else [*earlier, (value, build.TRUE)]
        case Call("if_then_else", (test, then, otherwise)) if old not in test.uses:
            a, b = _updates_in(then, old), _updates_in(otherwise, old)
            if a is None or b is None:
                return None
            common = [x for x, y in zip(a, b, strict=False) if x[0] is y[0]]  # made before the branch
            sides = (test, a[len(common) :]), (build.negate(test), b[len(common) :])
            return common + [(call, build.all_of([side, own])) for side, updates in sides for call, own in updates]
    return [] if value is old else None


def merged_folds(folds: list[tuple[Fold, Expr]]) -> Fold:
    """Return one fold that accumulates the operands of several of one kind, each where its test holds."""
    fold, test = folds[0]
    if len(folds) == 1 and test is build.TRUE:
        return fold
    return replace(fold, operands=_joint_state(folds), update=())


def _joint_state(folds: list[tuple[Fold, Expr]]) -> tuple[Expr, ...]:
    (fold, test), half = folds[0], len(folds) // 2
    if half:
        return combine(fold.reducer, _joint_state(folds[:half]), _joint_state(folds[half:]))
    state = fold.operands
    if fold.update:  # an element's deviation from itself, which is NaN for an infinity
        state = (state[0], build.apply("-", state[0], state[0]), state[2])
    return tuple(build.if_then_else(test, *each) for each in zip(state, fold.reducer.identity, strict=True))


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


def _wins(best: str, x: tuple[Var, ...], y: tuple[Var, ...]) -> Expr:
    """An empty state is the worst value at the highest index, so any element beats it."""
    (held, held_at), (offered, offered_at) = x, y
    return beats(">" if best == "max" else "<", offered, held, build.apply("<", offered_at, held_at), nan_wins=True)
