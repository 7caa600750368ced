"""Emits a fold's code in one thread: initialization, update, allreduce and results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Final

from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.equal import abstracted, same_expr
from irtool.ir.nodes import Access, Allreduce, Body, Call, Expr, Let, Reducer, Stmt, Var
from irtool.ir.traverse import has_warp_call, reads_memory, replace, subexpressions
from irtool.passes.statements import assign, emit_let
from irtool.reduction.reducers import Fold, combine, finished, joined

_MAX_FIELDS: Final = 8  # in which common parts are looked for


def started(fold: Fold, state: tuple[Access, ...], span: Span | None) -> Body:
    return from_sources(assign(state, fold.reducer.identity, span), fold.init_spans)


def updated(fold: Fold, state: tuple[Access, ...], span: Span | None) -> Body:
    return build.guarded(fold.condition, merged(fold, fold.updater, state, fold.operands, span), span)


def merged(
    fold: Fold, reducer: Reducer, state: tuple[Access, ...], operands: tuple[Expr, ...], span: Span | None
) -> Body:
    """As `fold_into`, with the spans of a fold's updates."""
    body = fold_into(reducer, state, operands, fold.update_spans[0] or span)
    return body[: -len(state)] + from_sources(body[-len(state) :], fold.update_spans)


def from_sources(stores: Body, spans: Sequence[Span | None]) -> Body:
    """Give the store of each field the span of its target's statement. Further fields go with the first."""
    owns = chain(spans, repeat(spans[0] if spans else None))
    return tuple(replace(store, span=own or store.span) for store, own in zip(stores, owns, strict=False))


def allreduce_of(states: Mapping[Fold, tuple[Access, ...]], threads: tuple[Expr, ...], span: Span | None) -> Allreduce:
    """Return the one allreduce that joins several folds' states, in place."""
    cells = tuple(cell for state in states.values() for cell in state)
    return Allreduce(joined([fold.reducer for fold in states]), cells, build.TRUE, cells, threads, span)


def results_of(fold: Fold, totals: tuple[Access, ...], span: Span | None) -> tuple[Body, tuple[Expr, ...]]:
    """Return what each target gets, and the lets that must come before any is stored."""
    values = finished(fold, fold.initial, totals)
    if not fold.initial or len(values) == 1:
        return (), values
    lets = tuple(Let(Var("result", value.dtype), value, span) for value in values)  # the targets may be initial values
    return lets, tuple(let.var for let in lets)


def fold_into(reducer: Reducer, state: tuple[Access, ...], operands: tuple[Expr, ...], span: Span | None) -> Body:
    """Combine operands into a state. Every field is computed before any is stored."""
    made: list[Stmt] = []
    named = partial(emit_let, body=made, span=span)

    mentions = Counter(subexpressions(*reducer.combined))
    right = [
        named("element", operand) if mentions[var] > 1 and reads_memory(operand) else operand
        for var, operand in zip(reducer.right, operands, strict=True)
    ]
    values = combine(reducer, state, right)
    while common := _repeated(values):
        var = named("wins" if common.dtype.is_bool else "part", common)
        values = tuple(abstracted(value, [(common, var)]) for value in values)
    values = tuple(
        named(f"{state[at].buffer.name}_next", value) if value.uses & {cell.buffer for cell in state[:at]} else value
        for at, value in enumerate(values)
    )
    return (*made, *assign(state, values, span))


def _repeated(values: tuple[Expr, ...]) -> Expr | None:
    """Return a computation, of more than one operator, that several fields have in common."""
    parts = [[each for each in subexpressions(value) if isinstance(each, Call)] for value in values[:_MAX_FIELDS]]
    if any(each.op == "if_then_else" for own in parts for each in own):  # which may guard a load, or a division
        return None
    for at, own in enumerate(parts):
        for part in (each for each in own if any(isinstance(arg, Call) for arg in each.args)):
            if not has_warp_call(part) and any(same_expr(part, other) for rest in parts[at + 1 :] for other in rest):
                return part
    return None
