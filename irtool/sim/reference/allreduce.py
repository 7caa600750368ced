"""Runs an allreduce, by making each group a chain of updates to its first thread's values."""

from math import prod

import numpy as np

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.equal import same_expr
from irtool.ir.traverse import subexpressions, substitute
from irtool.ir.types import INT64
from irtool.sim.numerics import Array
from irtool.sim.reference.cells import Cells
from irtool.sim.reference.chains import run_update
from irtool.sim.reference.estimates import Estimate
from irtool.sim.reference.space import Space
from irtool.sim.reference.survey import THREAD_AXES


def run_allreduce(space: Space, stmt: ir.Allreduce, mask: Array, steps: list[int]) -> list[Estimate]:
    """Return the results. `steps` holds the length of each loop axis that is in use."""
    reducer, shape = (
        stmt.reducer,
        (space.blocks, *steps, *[1] * (space.rank - 5 - len(steps)), *space.extents.values(), 1),
    )
    point = np.arange(prod(shape)).reshape(shape)
    group, mask = point, np.broadcast_to(mask, shape)
    for at, thread in enumerate(stmt.threads):
        if not thread.uses or any(same_expr(thread, earlier) for earlier in stmt.threads[:at]):
            continue
        axes = [
            space.survey.loops[var].thread
            for var in thread.uses
            if isinstance(var, ir.Var) and var in space.survey.loops
        ]
        if len(axes) != 1 or axes[0] not in THREAD_AXES:
            raise Diagnostic(
                "unsupported", "an allreduce can only be over threadIdx variables, or digits of them", stmt.span
            )
        digit = space.sure(thread, mask)
        divisors = [each.args[1] for each in subexpressions(thread) if isinstance(each, ir.Call) and each.op == "//"]
        stride = prod(map(space.integer, divisors))
        stride *= prod(shape[THREAD_AXES.index(axes[0]) - 3 :])
        group = group - digit.astype(np.int64) * stride
    group = np.unique(group, return_inverse=True)[1].reshape(shape)
    leaders = np.full(point.size, point.size - 1)
    np.minimum.at(leaders, group[mask], point[mask])
    leader = ir.Var("leader", INT64)
    space.variables[leader] = Estimate(leaders[group])

    size = (ir.Const(point.size, INT64),)
    states = [ir.Buffer("state", var.dtype, size, "group") for var in reducer.left]
    for state, var, value, identity in zip(states, reducer.right, stmt.values, reducer.identity, strict=True):
        space.variables[var] = space.evaluate(build.if_then_else(stmt.predicate, value, identity), mask)
        space.memories[state] = Cells(var.dtype, point.size, 1, False)
        space.memories[state].store(point, var.dtype, space.variables[var], mask)
    cells = [ir.Access(state, (leader,)) for state in states]
    lets = [
        ir.Let(ir.Var("next", each.dtype), substitute(each, dict(zip(reducer.left, cells, strict=True))))
        for each in reducer.combined
    ]
    update: ir.Body = (*lets, *(ir.Store(cell, let.var) for cell, let in zip(cells, lets, strict=True)))
    if (follows := mask & (leaders[group] != point)).any():
        run_update(space, update, follows, point, ())
    totals = [space.evaluate(cell, mask) for cell in cells]
    for state in states:
        del space.memories[state]
    return totals
