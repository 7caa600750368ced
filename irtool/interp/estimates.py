"""Estimates the work of a run beforehand, in runs of one statement in one thread."""

from collections.abc import Mapping
from contextlib import suppress
from math import prod
from typing import Final

from irtool.analysis.kernels import THREAD_AXES
from irtool.arith.evaluate import NotEvaluable, evaluate, tabulate
from irtool.interp.definitions import is_product
from irtool.interp.program import Program
from irtool.ir.nodes import Axis, Body, Expr, For, If, Let, Stmt, Var
from irtool.ir.operation import is_op
from irtool.ir.traverse import children
from irtool.ir.types import ceil_div
from irtool.ops.mma import Mma
from irtool.ops.pointer import LANES
from irtool.ops.wgmma import Wgmma
from irtool.ops.wmma import MultiplyFragments

_AT_ONCE: Final = 256  # units of a product's formula that NumPy does in the time of one
_FRAGMENT_TERMS: Final = 16**3


def _terms(stmt: Stmt) -> int:
    """A matrix instruction takes about as long as the plain loop for each lane's terms."""
    if is_op(stmt, Mma) or is_op(stmt, Wgmma):
        m, n, k, *_ = stmt.op.product(stmt)
        return m * n * k // LANES
    return _FRAGMENT_TERMS // LANES if is_op(stmt, MultiplyFragments) else 1


def estimated_work(program: Program, scalars: Mapping[Var, float]) -> int:
    """A bound that depends on outer loops is taken in their last iteration, and one that depends on data as 1."""
    values, ranges = dict(scalars), dict[Var, range]()

    def share_of(test: Expr) -> float | None:
        """Return how many of a block's threads pass a test that only their index along one axis decides."""
        numbers = [ranges[var] for var in test.uses if var in ranges and len(ranges[var]) > 1]
        with suppress(NotEvaluable):
            if len(numbers) == 1:
                own = {
                    var: [*each] * (len(numbers[0]) // len(each)) for var, each in ranges.items() if var in test.uses
                }
                return sum(tabulate(test, own, len(numbers[0]))) / len(numbers[0])
        return None

    def work(body: Body, threads: Mapping[str, int]) -> float:
        total = 0.0
        for stmt in body:
            count, inner = 1, threads
            with suppress(NotEvaluable):
                if isinstance(stmt, (Let, Axis)) and stmt.var.dtype.is_int:
                    values[stmt.var] = evaluate(stmt.value, values)
                elif isinstance(stmt, For):
                    steps = range(int(evaluate(stmt.start, values)), int(evaluate(stmt.stop, values)), stmt.step)
                    values[stmt.var], count = (
                        steps[-1] if steps else 0,
                        ceil_div(len(steps), threads.get(stmt.thread, 1)),
                    )
                    inner = {stmt.thread: count, **threads} if stmt.thread else threads
                    ranges.update({stmt.var: steps} if steps and stmt.thread in THREAD_AXES else {})
            if is_product(stmt):
                total += work(children(stmt), {}) / (_AT_ONCE * prod(threads.get(axis, 1) for axis in THREAD_AXES))
            elif isinstance(stmt, If):
                sides, share = (work(stmt.body, threads), work(stmt.orelse, threads)), share_of(stmt.condition)
                total += max(sides) if share is None else share * sides[0] + (1 - share) * sides[1]
            else:
                total += count * work(children(stmt), inner) if stmt.BODIES else _terms(stmt)
        return total

    return int(work(program.body, {}))
