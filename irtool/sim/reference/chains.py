"""Runs an update at many points at once, as if one after the other.

The points that touch one element form a chain. If the update is one of the usual operators, a chain is folded in one
step. Any other runs point by point, in all chains together. Most points of an argmax change nothing, so the next few
of each chain are first tried without storing, and only the first that would change something is run.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Final

import numpy as np

from irtool.analysis.effects import accesses_in
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Body, Call, Expr, If, Let, Store, Var
from irtool.ir.traverse import substitute, uses, walk
from irtool.sim.numerics import FOLDS, Array
from irtool.sim.reference.cells import chosen
from irtool.sim.reference.composites import run_composites, without_composites
from irtool.sim.reference.estimates import Estimate
from irtool.sim.reference.space import BLOCK, EVERYWHERE, POSITIONS, TRIAL, Space
from irtool.sim.reference.survey import stores_of

_MAX_TRIED: Final = 1 << 16
_MAX_LETS: Final = 12  # written out, each could double an expression


def as_folds(body: Body) -> list[tuple[Access, str, Expr]] | None:
    """Return each target with an operator and its other operand, if that is all that an update does.

    The operator is "" for a store that reads nothing which the update writes.
    """
    stores = [stmt for stmt in body if isinstance(stmt, Store)]
    lets, stored = body[: len(body) - len(stores)], {store.target.buffer.storage for store in stores}
    if len(stored) < len(stores) or len(lets) > _MAX_LETS:
        return None
    values: dict[Var, Expr] = {}
    for let in lets:
        if not isinstance(let, Let):
            return None
        values[let.var] = substitute(let.value, values)
    found = []
    for store in stores:
        value = substitute(store.value, values)
        op = value.op.replace("-", "+") if isinstance(value, Call) and stored & value.uses else ""
        terms = _terms(value, op) if op in FOLDS else [value]
        rest = [term for term in terms if not same_expr(term, store.target)]
        if len(rest) != len(terms) - bool(op) or not rest or any(stored & term.uses for term in rest):
            return None
        found.append((store.target, op, reduce(partial(build.apply, op), rest)))
    return found


def _terms(expr: Expr, op: str) -> list[Expr]:
    if isinstance(expr, Call) and expr.op == op:
        return _terms(expr.args[0], op) + _terms(expr.args[1], op)
    if isinstance(expr, Call) and (op, expr.op) == ("+", "-") and not expr.dtype.is_bool:
        return [*_terms(expr.args[0], op), build.mul(expr.args[1], -1)]
    return [expr]


def run_update(space: Space, body: Body, mask: Array, steps: Array, order: Sequence[Array]) -> None:
    """`steps` has a place for each point that counts, even if all its values repeat. `order` sorts each chain."""
    if (plain := without_composites(body)) is not body:
        run_composites(space, body, mask, steps)
        if not stores_of(body := plain):
            return
    folds = as_folds(body)
    if folds and not any(target.buffer.storage in space.survey.recast for target, _, _ in folds):
        operands = [space.evaluate(operand, mask) for _, _, operand in folds]
        for (target, op, _), operand in zip(folds, operands, strict=True):
            cells, at = space.locate(target, mask)
            shape = np.broadcast_shapes(at.shape, operand.shape, steps.shape)
            if op:
                cells.fold(op, at, operand._replace(value=np.broadcast_to(operand.value, shape)), mask)
            else:
                cells.store(at, target.dtype, operand, mask)
    else:
        _Chains(space, body, mask, steps, order).run()


class _Chains:
    def __init__(self, space: Space, body: Body, mask: Array, steps: Array, order: Sequence[Array]) -> None:
        self.space = space
        self.body = body
        accesses = accesses_in(walk(body))
        symbols = {symbol for stmt in body for symbol in uses(stmt)} - {
            stmt.var for stmt in walk(body) if isinstance(stmt, Let)
        }
        symbols |= {symbol for access in accesses for size in access.buffer.layout for symbol in size.uses}
        symbols |= {
            POSITIONS[axis] for access in accesses for axis in space.survey.own_along.get(access.buffer.storage, ())
        }
        variables = {var: space.variables[var] for var in (*symbols, TRIAL, BLOCK) if isinstance(var, Var)}
        # A store under a branch may lie outside its buffer where it is not made, so elements go by their indices.
        target = stores_of(body)[0].target
        keys = [space.copies(target.buffer.storage)[0], *(space.sure(index, mask, body) for index in target.indices)]
        self.shape = np.broadcast_shapes(
            steps.shape, *(key.shape for key in keys), *(each.shape for each in variables.values())
        )
        points, *flat = chosen(mask, np.arange(np.prod(self.shape)).reshape(self.shape), *keys, *order)
        by_chain = np.lexsort(flat[::-1])
        is_first = np.any([key[by_chain][1:] != key[by_chain][:-1] for key in flat[: len(keys)]], axis=0)
        self.starts = np.flatnonzero(np.concatenate([[len(points) > 0], is_first]))
        self.ends = np.append(self.starts[1:], len(points))
        points = points[by_chain]
        self.variables = {
            var: each.map(
                lambda values: (
                    values.reshape(-1) if values.size == 1 else np.broadcast_to(values, self.shape).reshape(-1)[points]
                )
            )
            for var, each in variables.items()
        }

    def run(self) -> None:
        space, outer = self.space, self.space.variables
        at, ends, ahead = self.starts, self.ends, 1
        try:
            while len(at):
                is_run = np.ones(len(at), np.bool_)
                if ahead > 1:
                    tried = np.minimum(at[:, None] + np.arange(ahead), ends[:, None] - 1)
                    changes = self._at(tried.reshape(-1), is_trial_run=True).reshape(tried.shape)
                    is_run = changes.max(axis=1)
                    at = at + np.where(is_run, changes.argmax(axis=1), ahead - 1)
                changed = self._at(at[is_run], is_trial_run=False) if is_run.any() else is_run
                is_busy = changed.all() and is_run.all()
                ahead = max(1, ahead // 4) if is_busy else max(1, min(ahead * 2, _MAX_TRIED // len(at)))
                at, ends = at[at + 1 < ends] + 1, ends[at + 1 < ends]
        finally:
            space.variables = outer

    def _at(self, points: Array, is_trial_run: bool) -> Array:
        """Run the body at some points, and return at which of them it changes memory."""
        space = self.space
        space.variables = {
            var: each if each.value.size == 1 else each.map(lambda values: values[points])
            for var, each in self.variables.items()
        }
        space.budget.spend(len(self.body), len(points), space.span)
        changes = np.zeros(len(points), np.bool_)

        def run(body: Body, mask: Array) -> None:
            for stmt in body if mask.any() else ():
                if isinstance(stmt, Let):
                    space.variables[stmt.var] = space.evaluate(stmt.value, mask)
                elif isinstance(stmt, If):
                    test, doubt = (
                        space.evaluate(stmt.condition, mask)
                        if is_trial_run
                        else Estimate(space.sure(stmt.condition, mask, (stmt,)))
                    )
                    changes[:] |= False if doubt is None else mask & (doubt > 0)
                    run(stmt.body, mask & test)
                    run(stmt.orelse, mask & ~test)
                elif isinstance(stmt, Store):
                    new, (cells, at) = space.evaluate(stmt.value, mask), space.locate(stmt.target, mask)
                    old = cells.load(at, stmt.target.dtype)
                    is_same = ((old.value == new.value) | ((old.value != old.value) & (new.value != new.value))) & (
                        old.bound == new.bound
                    )
                    changes[:] |= mask & ~(
                        is_same if cells.is_written is None or cells.is_recast else is_same & cells.is_written[at]
                    )
                    if not is_trial_run:
                        cells.store(at, stmt.target.dtype, new, mask)

        run(self.body, EVERYWHERE)
        return changes
