"""Runs the update of a composite reduction at many points at once, and bounds the error of its result."""

import numpy as np

from irtool.ir.nodes import Access, Body, Call, If, Let, Stmt, Store
from irtool.ir.traverse import rewrite
from irtool.ir.types import FLOAT32, FLOAT64
from irtool.ops.composite import STATE, is_composite
from irtool.sim import composites
from irtool.sim.numerics import Array
from irtool.sim.reference import estimates
from irtool.sim.reference.cells import chosen
from irtool.sim.reference.space import Space


def run_composites(space: Space, body: Body, mask: Array, steps: Array) -> None:
    """Run only the composite stores of an update. `steps` has a place for each point that counts."""
    for stmt in body if mask.any() else ():
        if isinstance(stmt, Let):
            space.variables[stmt.var] = space.evaluate(stmt.value, mask)
        elif isinstance(stmt, If):
            test = space.sure(stmt.condition, mask, (stmt,))
            for side, taking in ((stmt.body, test), (stmt.orelse, ~test)):
                run_composites(space, side, mask & taking, np.broadcast_arrays(steps, test)[0])
        elif isinstance(stmt, Store) and isinstance(stmt.value, Call) and is_composite(stmt.value):
            _update(space, stmt.target, stmt.value, mask, steps)


def without_composites(body: Body) -> Body:
    def change(stmt: Stmt) -> Body | None:
        return () if isinstance(stmt, Store) and is_composite(stmt.value) else None

    return rewrite(body, change)


def _update(space: Space, target: Access, call: Call, mask: Array, steps: Array) -> None:
    (cells, at), (_, operand, *index) = space.locate(target, mask), call.args
    if isinstance(operand, Call) and operand.op == STATE.name and isinstance(partial := operand.args[0], Access):
        others, places = space.locate(partial, mask)
        at, places, _ = chosen(mask, at, places, steps)
        parts = (others.states or composites.States()).of(places)
    else:
        element, indices = space.evaluate(operand, mask), [space.sure(each, mask) for each in index]
        at, values, slack, _, *indices = chosen(mask, at, element.value, element.bound, steps, *indices)
        parts = composites.of_elements(values, indices[0] if indices else None, slack)
    states, cells.states = cells.states or composites.States(), None  # a plain store would clear them
    states.take(call.op, at, parts)
    summary = states.of(at := np.unique(at))
    value = composites.result(summary, target.dtype)
    if target.dtype.is_float:
        # Welford's method loses a rounding of the mean at each step, and that counts against the deviations.
        real = FLOAT64 if target.dtype is FLOAT64 else FLOAT32
        lost = 2 * (summary.size + 2) * estimates.unit(real)
        moved = lost * np.hypot(summary.value, np.sqrt(value)) + summary.taint
        slack = np.nan_to_num(moved * (2 * np.sqrt(value) + moved), nan=0)
        result = estimates.rounded(value, np.where(summary.extra > real.highest / 4, np.inf, slack), target.dtype)
    else:
        result = estimates.unsure(value, (summary.taint > 0) & ~(summary.gap > 2 * summary.taint))
    cells.store(at, target.dtype, result, np.ones(1, np.bool_))
    cells.states = states
