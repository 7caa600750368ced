"""Finds threads that update one element at once: a reduction that nothing marks as one."""

from collections.abc import Sequence, Set
from itertools import compress, product
from typing import Final

from irtool.analysis.accesses import Site
from irtool.analysis.conflicts import conflict
from irtool.analysis.control import conditions
from irtool.analysis.kernels import THREAD_AXES, is_bound
from irtool.arith.analyzer import Analyzer
from irtool.arith.evaluate import NotEvaluable, columns_of, tabulate
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Expr, For, Var
from irtool.ir.traverse import reads_memory
from irtool.ir.types import INT64

_SAMPLE_SIZE: Final = 64


def refuse_collision(arithmetic: Analyzer, update: Site, alike: Set[object]) -> None:
    """Refuse a store that reads its own element, if trying the first step of its loops shows two threads there.

    `alike` variables have one value in the whole launch. What depends on data is left to the simulator.
    """
    is_global = update.access.buffer.space == "global"
    loops = [stmt for stmt in update.above if isinstance(stmt, For)]
    parallel = [loop for loop in loops if loop.thread in THREAD_AXES or (is_global and is_bound(loop))]
    axes = {loop.var: loop.thread for loop in parallel if build.int_value(loop.stop) != 1}
    if not conflict(arithmetic, update, update, axes, alike | {loop.var for loop in loops if loop not in parallel}):
        return
    widths = [min(build.int_value(loop.stop) or 2, 1024 if loop.thread in THREAD_AXES else 2) for loop in parallel]
    points = list(product(*map(range, widths)))
    columns: dict[Var, Sequence[float]] = {var: [_SAMPLE_SIZE] * len(points) for var in alike if isinstance(var, Var)}
    columns |= columns_of((loop.var for loop in parallel), points)

    def values(expr: Expr) -> Sequence[float]:
        plain = arithmetic.expr(arithmetic.form(expr), INT64) if expr.dtype.is_int and not reads_memory(expr) else expr
        return tabulate(plain, columns, len(points))

    try:
        tests = conditions(update.above, update.stmt)
        for loop in loops:
            if loop not in parallel:
                columns[loop.var] = values(loop.start)
                tests.append(build.binary("<", loop.var, loop.stop))
        rows = zip(points, *map(values, update.access.indices), strict=True)
        first: dict[object, tuple[int, ...]] = {}
        for point, *element in compress(rows, values(build.all_of(tests))):
            if (other := first.setdefault(tuple(element), point)) is not point:
                axis = next(loop.thread for loop, a, b in zip(parallel, point, other, strict=True) if a != b)
                message = f"iterations along {axis} update the same element of `{update.access.buffer.name}` at once"
                advice = "make it a reduction: a block with a T.axis.reduce for that loop, and a T.init()"
                raise Diagnostic("race", message, update.stmt.span, help=advice)
    except NotEvaluable:
        return
