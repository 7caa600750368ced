"""Recognises the update in a reduction block as a reducer: a state, a combiner, and each iteration's operands.

An update is reordered only if its form proves that it may be: a chain of one operator, such as `B + x + y`, a
selection, such as an argmax, or a norm or a log-add-exp.
"""

from collections.abc import Callable
from functools import partial, reduce

from irtool.analysis.sets import connected_components
from irtool.ir import build
from irtool.ir.equal import same_expr, same_exprs
from irtool.ir.nodes import Block, Call, Expr, Reducer, Store, Var
from irtool.ir.traverse import replace, walk
from irtool.ops.arithmetic import combiner, identity_of
from irtool.reduction.reducers import Fold, plain_reducer, tupled
from irtool.reduction.symbolic_update import SymbolicUpdate, refusal


def recognise(
    block: Block, position: Expr, special: Callable[[Fold], Fold | None] = lambda fold: None, is_declared: bool = True
) -> Fold:
    """Recognise a block's update. `position` orders its elements. Refuses with the reason if it cannot.

    `special` has the first try at each part of the update, as a fold whose reducer has no right side yet.
    The update `is_declared` if the IR says that its elements have no order.
    """
    symbolic = SymbolicUpdate(block)
    updates = symbolic.run(block.body, list(symbolic.state), {})
    initial: tuple[Expr, ...] = tuple(symbolic.targets)
    if block.init:
        initial = tuple(symbolic.run(block.init, list(symbolic.state), {}))
        if any(not expr.uses.isdisjoint(symbolic.state) for expr in initial):
            raise refusal(block, "its T.init() must set everything that the block updates")
    condition, updates = _common_condition(updates, symbolic.state)
    folds = []
    for group in _independent_groups(updates, symbolic.state):
        reducer = Reducer(tuple(symbolic.state[at] for at in group), (), tuple(updates[at] for at in group), ())
        fold = Fold(
            tuple(symbolic.targets[at] for at in group), reducer, (), condition, tuple(initial[at] for at in group)
        )
        if not (found := special(fold) or _as_operator(fold) or _as_rarer_form(fold, position, is_declared)):
            raise refusal(
                block, "its update is not an associative and commutative combiner, by any form that irtool knows"
            )
        folds.append(found)
    fold = tupled(folds)
    inits = {stmt.target.buffer: stmt.span for stmt in walk(block.init) if isinstance(stmt, Store)}
    return replace(fold, init_spans=tuple(inits.get(target.buffer) for target in fold.targets))


def _as_rarer_form(fold: Fold, position: Expr, is_declared: bool) -> Fold | None:
    from irtool.reduction.merges import as_merge
    from irtool.reduction.selection import as_selection

    return as_selection(fold, position, is_declared) or as_merge(fold, is_declared)


def _independent_groups(updates: list[Expr], state: list[Var]) -> list[list[int]]:
    """Part the fields into groups that do not read each other."""
    parts = (
        frozenset((at, *(other for other, var in enumerate(state) if var in update.uses)))
        for at, update in enumerate(updates)
    )
    return sorted(map(sorted, connected_components(parts)))


def _common_condition(updates: list[Expr], state: list[Var]) -> tuple[Expr, list[Expr]]:
    """Take off a test under which every field is left as it was."""
    found = [_split_condition(update, old, state) for update, old in zip(updates, state, strict=True)]
    tests = tuple(test for test, _ in found)
    if tests[0] is build.TRUE or not same_exprs(tests[1:], tests[:-1]):
        return build.TRUE, updates
    inner, updates = _common_condition([rest for _, rest in found], state)
    return build.all_of([tests[0], inner]), updates


def _split_condition(update: Expr, old: Var, state: list[Var]) -> tuple[Expr, Expr]:
    if type(update) is Call and update.op in ("select", "if_then_else") and update.args[0].uses.isdisjoint(state):
        test, then, otherwise = update.args
        if old in (then, otherwise):
            return (test, then) if otherwise is old else (build.negate(test), otherwise)
    return build.TRUE, update


def _as_operator(fold: Fold) -> Fold | None:
    """Recognise one field that applies one of the usual operators."""
    state = list(fold.reducer.left)
    if len(state) > 1 or not (binary := _as_binary(fold.reducer.combined[0], state[0], state)):
        return None
    op, operand = binary
    reducer = plain_reducer([(op, operand.dtype)])
    (identity,) = reducer.identity
    start, operand = (build.cast(value, identity.dtype) for value in (fold.initial[0], operand))
    # If the operator is idempotent, it does no harm for every thread to start from the initial value.
    if (spec := combiner(op)) and spec.is_idempotent and not start.uses:
        identity = start
    initial = () if same_expr(start, identity) else (start,)
    return Fold(fold.targets, replace(reducer, identity=(identity,)), (operand,), fold.condition, initial)


def _as_binary(update: Expr, old: Var, state: list[Var]) -> tuple[str, Expr] | None:
    """Return `op` and `operand` such that the update is `old op operand`."""
    if type(update) is not Call:
        return None
    if update.op in ("select", "if_then_else") and update.args[0].uses.isdisjoint(state):
        test, *sides = update.args
        by_side = {side: binary for side in sides if (binary := _as_binary(side, old, state))}
        kinds = {(op, operand.dtype) for op, operand in by_side.values()}
        if len(kinds) != 1 or any(side is not old and side not in by_side for side in sides):
            return None
        ((op, dtype),) = kinds
        neutral = identity_of(op, dtype)
        return op, build.if_then_else(test, *(by_side[side][1] if side in by_side else neutral for side in sides))
    leaf: Expr = old
    if update.op == "cast" and type(inner := update.args[0]) is Call:  # a narrow accumulator, widened to update
        update, leaf = inner, build.cast(old, inner.dtype)
        wraps_alike = inner.dtype.is_int and old.dtype.is_int and inner.op not in ("max", "min")
        if inner.dtype.bits < old.dtype.bits or not (wraps_alike or (inner.dtype.is_float and old.dtype.is_float)):
            return None
    op = update.op.replace("-", "+")
    terms = _chain(update, op, state) if combiner(op) else []
    rest = [term for term in terms if not same_expr(term, leaf)]
    if len(rest) != len(terms) - 1 or any(not term.uses.isdisjoint(state) for term in rest):
        return None
    return op, reduce(partial(build.apply, op), rest)


def _chain(expr: Expr, op: str, state: list[Var]) -> list[Expr]:
    """Return the operands of a chain of one operator, as far down as the state lies."""
    if type(expr) is Call and not expr.uses.isdisjoint(state):
        if expr.op == op:
            return _chain(expr.args[0], op, state) + _chain(expr.args[1], op, state)
        if (op, expr.op) == ("+", "-"):
            return [*_chain(expr.args[0], op, state), build.mul(expr.args[1], -1)]
    return [expr]
