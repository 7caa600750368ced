"""Builds, applies and joins reducers, and defines `Fold`: a reduction in terms of one."""

from collections.abc import Iterable, Sequence

from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.nodes import Access, Call, Expr, Reducer, Var, node
from irtool.ir.traverse import replace, substitute
from irtool.ir.types import BOOL, FLOAT32, DType
from irtool.ops.arithmetic import combiner, identity_of


@node
class Fold:
    """A reduction, ready to be split among threads.

    Each part starts at the reducer's identity and, where `condition` holds, accumulates `operands`. The state's first
    fields end up in `targets`, after being combined with `initial` unless that is empty.
    """

    targets: tuple[Access, ...]
    reducer: Reducer
    operands: tuple[Expr, ...]
    condition: Expr
    initial: tuple[Expr, ...]
    finish: tuple[Expr, ...] = ()
    """What each target gets, in the reducer's left variables, if that is not just a field."""
    update: tuple[Expr, ...] = ()
    """A combiner that is cheaper than the reducer's, and right if the right side is `operands`."""
    field_names: tuple[str, ...] = ()
    init_spans: tuple[Span | None, ...] = ()
    """Of the store that gives each target its initial value."""

    @property
    def update_spans(self) -> tuple[Span | None, ...]:
        return tuple(target.span for target in self.targets)

    @property
    def results(self) -> tuple[Expr, ...]:
        return self.finish or self.reducer.left[: len(self.targets)]

    @property
    def updater(self) -> Reducer:
        return replace(self.reducer, combined=self.update) if self.update else self.reducer

    @property
    def names(self) -> list[str]:
        """A name for each field."""
        names = list(self.field_names or (target.buffer.stem for target in self.targets))
        return names + [f"{names[0]}_{'any' if var.dtype.is_bool else 'at'}" for var in self.reducer.left[len(names) :]]


def finished(fold: Fold, initial: Sequence[Expr], totals: Sequence[Expr]) -> tuple[Expr, ...]:
    """Return what each target gets. `initial` may be empty."""
    fields = dict(zip(fold.reducer.left, combine(fold.reducer, initial, totals) if initial else totals, strict=True))
    return tuple(substitute(result, fields) for result in fold.results)


def combine(reducer: Reducer, left: Iterable[Expr], right: Iterable[Expr]) -> tuple[Expr, ...]:
    values = dict(zip(reducer.left + reducer.right, (*left, *right), strict=True))
    return tuple(substitute(expr, values) for expr in reducer.combined)


def plain_operators(reducer: Reducer) -> list[str] | None:
    """Return each field's operator, if all fields are one of the usual operators and leave each other alone."""
    found = []
    for left, right, expr in zip(reducer.left, reducer.right, reducer.combined, strict=True):
        if not (type(expr) is Call and combiner(expr.op) and set(expr.args) == {left, right}):
            return None
        found.append(expr.op)
    return found


def plain_reducer(operators: Iterable[tuple[str, DType]]) -> Reducer:
    """Return the reducer that applies one operator to each field. Half-precision sums are kept in float32."""
    fields = [
        (op, FLOAT32.with_lanes(dtype.lanes) if op == "+" and dtype.is_narrow_float else dtype)
        for op, dtype in operators
    ]
    left, right = fresh_fields([dtype for _, dtype in fields])
    combined = tuple(build.apply(op, x, y) for (op, _), x, y in zip(fields, left, right, strict=True))
    return Reducer(left, right, combined, tuple(identity_of(op, dtype) for op, dtype in fields))


def beats(better: str, offered: Expr, held: Expr, wins_tie: Expr, nan_wins: bool = False) -> Expr:
    """Return the test that a key is `better`, "<" or ">", than the one held. A NaN either always is, or never."""
    is_tied = build.all_of([build.apply("==", offered, held), wins_tie])
    wins: Expr = build.apply(better, offered, held)
    wins = wins if is_tied is build.FALSE else build.apply("or", wins, is_tied)
    if not (nan_wins and held.dtype.is_float):
        return wins
    is_first_nan = build.apply("or", build.apply("==", held, held), wins_tie)
    return build.apply("or", wins, build.all_of([build.apply("!=", offered, offered), is_first_nan]))


def selecting_reducer(x: tuple[Var, ...], y: tuple[Var, ...], takes_y: Expr, identity: tuple[Expr, ...]) -> Reducer:
    return Reducer(x, y, tuple(build.select(takes_y, b, a) for a, b in zip(x, y, strict=True)), identity)


def fresh_fields(dtypes: list[DType]) -> tuple[tuple[Var, ...], tuple[Var, ...]]:
    suffixes = [str(at) if len(dtypes) > 1 else "" for at in range(len(dtypes))]
    x, y = (tuple(Var(side + suffix, dtype) for suffix, dtype in zip(suffixes, dtypes, strict=True)) for side in "xy")
    return x, y


def joined(reducers: list[Reducer]) -> Reducer:
    """Return one reducer with the fields of several, in their order. Its variables are new."""
    left, right = fresh_fields([var.dtype for each in reducers for var in each.left])
    if len(reducers) == 1:
        left, right = (
            tuple(Var(var.name, var.dtype) for var in side) for side in (reducers[0].left, reducers[0].right)
        )
    combined: tuple[Expr, ...] = ()
    for each in reducers:
        own = slice(len(combined), len(combined) + len(each.left))
        combined += combine(each, left[own], right[own])
    return Reducer(left, right, combined, tuple(value for each in reducers for value in each.identity))


def tupled(folds: list[Fold]) -> Fold:
    """Join folds that have one condition into one, whose fields for targets come first."""
    if len(folds) == 1:
        return folds[0]
    fields = [(fold, at) for fold in folds for at in range(len(fold.operands))]
    fields.sort(key=lambda field: field[1] >= len(field[0].targets))
    left, right = fresh_fields([fold.operands[at].dtype for fold, at in fields])
    renamed: dict[Var, Var] = {}
    for (fold, at), x, y in zip(fields, left, right, strict=True):
        renamed |= {fold.reducer.left[at]: x, fold.reducer.right[at]: y}
    combined = tuple(substitute(fold.reducer.combined[at], renamed) for fold, at in fields)
    identity = tuple(fold.reducer.identity[at] for fold, at in fields)
    initial = tuple((fold.initial or fold.reducer.identity)[at] for fold, at in fields)
    return Fold(
        tuple(target for fold in folds for target in fold.targets),
        Reducer(left, right, combined, identity),
        tuple(fold.operands[at] for fold, at in fields),
        folds[0].condition,
        initial if any(fold.initial for fold in folds) else (),
        tuple(substitute(result, renamed) for fold in folds for result in fold.results),
        tuple(substitute(fold.updater.combined[at], renamed) for fold, at in fields),
        tuple(fold.names[at] for fold, at in fields),
    )


def with_flag(fold: Fold, counts: Expr | None = None) -> Fold:
    """Add a last field that says whether any element was accumulated.

    Given a test that an element `counts`, the combiner passes over a state with none, and so needs no identity.
    """
    reducer, x, y = fold.reducer, Var("x_any", BOOL), Var("y_any", BOOL)
    combined = reducer.combined
    if counts:
        sides = zip(combined, reducer.left, reducer.right, strict=True)
        combined = tuple(build.select(x, build.if_then_else(y, both, left), right) for both, left, right in sides)
    flagged = Reducer(
        (*reducer.left, x), (*reducer.right, y), (*combined, build.apply("or", x, y)), (*reducer.identity, build.FALSE)
    )
    initial = fold.initial and (*fold.initial, build.TRUE)
    return replace(fold, reducer=flagged, operands=(*fold.operands, counts or build.TRUE), initial=initial)
