"""Launch no threads that have no work.

A schedule with a fixed number of threads, used on a short row, guards most of them away. They would still be
started, take the place of other blocks, and join every shuffle and barrier. Here an axis shrinks to the threads that
can pass its guards, rounded up to a power of two or to whole warps.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((50,), "float32")):
        for tx in T.thread_binding(1024, thread="threadIdx.x"):
            if tx < 50:
                A[tx] = T.float32(1.0)

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((50,), "float32")):
        for tx in T.thread_binding(64, thread="threadIdx.x"):
            if tx < 50:
                A[tx] = T.float32(1.0)

It leaves launches as they are, and a kernel in which threads are told to work together.
"""

from irtool.analysis.effects import is_collective, tests_of
from irtool.analysis.kernels import THREAD_AXES, Kernel, is_launch, map_kernels
from irtool.analysis.limits import check_launch
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.nodes import Block, Body, For, Function, If, Stmt
from irtool.ir.traverse import children, expressions, has_warp_call, replace, rewrite, walk
from irtool.target.devices import MAX_THREADS, Target


def trim_threads(function: Function, target: Target) -> Function:
    analyzer = Simplifier(function)

    def trim(kernel: Kernel) -> Body:
        widths = {axis: width for axis in THREAD_AXES if (width := _narrowest(kernel, axis, target, analyzer))}
        if not widths or any(map(_joins_threads, walk(kernel.body))):
            return kernel.body
        check_launch(kernel, target)

        def narrow(stmt: Stmt) -> Body | None:
            if not isinstance(stmt, For) or stmt.thread not in widths:
                return None
            stop = build.binary("min", stmt.stop, widths[stmt.thread])
            return (replace(stmt, stop=stop, body=rewrite(stmt.body, narrow)),)

        return rewrite(kernel.body, narrow)

    return map_kernels(function, trim, analyzer.learn)


def _joins_threads(stmt: Stmt) -> bool:
    return is_launch(stmt) or is_collective(stmt) or has_warp_call(*expressions(stmt))


def _narrowest(kernel: Kernel, axis: str, target: Target, analyzer: Simplifier) -> int | None:
    """Return the fewest threads that an axis needs, if that is fewer than it has."""
    extent, warp, found = build.int_value(kernel.extent(axis)) or 0, target.warp_size, None
    widths = [1 << power for power in range(warp.bit_length() - 1)] + list(range(warp, min(extent, MAX_THREADS), warp))
    for width in reversed(widths):
        if width < extent:
            if not _is_idle(kernel.body, axis, width, analyzer):
                break
            found = width
    return found


def _is_idle(body: Body, axis: str, first: int, analyzer: Simplifier, is_inside: bool = False) -> bool:
    """Tell whether the loops on an axis do nothing from the thread `first` on."""

    for stmt in body:
        if isinstance(stmt, For):
            if stmt.thread == axis and is_inside:  # all of the outer loop's threads share its work out
                return False
            with analyzer.scope():
                analyzer.learn(stmt)
                if stmt.thread == axis:
                    analyzer.assume(build.binary(">=", stmt.var, first))
                is_idle = _is_idle(stmt.body, axis, first, analyzer, is_inside or stmt.thread == axis)
        elif is_inside:
            is_guard = isinstance(stmt, Block) or (isinstance(stmt, If) and not stmt.orelse)
            is_idle = is_guard and any(build.int_value(analyzer.simplify(test)) == 0 for test in tests_of(stmt))
        else:
            is_idle = _is_idle(children(stmt), axis, first, analyzer)
        if not is_idle:
            return False
    return True
