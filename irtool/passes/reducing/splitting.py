"""Finds where the allreduce of a reduction across threads must stand, and how wide it must be."""

from irtool.analysis.accesses import reads_local
from irtool.analysis.control import controls
from irtool.analysis.kernels import THREAD_AXES, Kernel, kernels
from irtool.diagnostics import Diagnostic
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Body, Expr, For, Stmt
from irtool.passes.reducing.outputs import Outputs
from irtool.passes.reducing.staging import stage
from irtool.reduction.blocks import Reduction
from irtool.reduction.reducers import Fold


def _require_one_block(reduction: Reduction) -> None:
    for loop in reduction.thread_loops:
        if loop.thread not in THREAD_AXES:
            message = f"`{reduction.block.name}` reduces across {loop.thread}, and blocks cannot wait for each other"
            advice = "reduce each block into a buffer of its own (rfactor), and that buffer in a second kernel"
            raise Diagnostic(
                "unsupported", message, loop.span, also=[(reduction.block.span, "reduced here")], help=advice
            )


def split_among_threads(reduction: Reduction, fold: Fold) -> tuple[Stmt, Body]:
    """Return a statement around a reduction, and what takes its place."""
    _require_one_block(reduction)
    widths = _widths(reduction, fold)
    outputs = Outputs(reduction, _root(reduction, widths))
    return outputs.root, stage(outputs, fold, widths)


def _widths(reduction: Reduction, fold: Fold) -> dict[str, Expr]:
    """Return the launch's extent on reduced axes that are narrower, if every thread needs its own result."""
    if all(target.buffer.space != "local" for target in fold.targets):
        return {}
    kernel: Kernel = next(
        k for k in kernels(reduction.function.body) if any(stmt in reduction.above for stmt in k.body)
    )
    widths = {}
    for loop in reduction.thread_loops:
        outer = next(each for each in reduction.loops if each.thread == loop.thread)
        width = kernel.extent(loop.thread) if outer is loop else outer.stop
        if not same_expr(width, loop.stop):
            widths[loop.thread] = width
    return widths


def _root(reduction: Reduction, widths: dict[str, Expr]) -> Stmt:
    """Return the statement that the allreduce must follow: the outermost at which a group may diverge."""
    threads = {loop.var for loop in reduction.thread_loops}
    is_inside = False
    for stmt in reduction.above:
        if stmt is reduction.outermost or (isinstance(stmt, For) and stmt.var in threads and stmt.thread in widths):
            return stmt
        is_inside = is_inside or (isinstance(stmt, For) and stmt.var in threads)
        tests = [reduction.resolve(test) for test in controls((stmt,))]
        if any(threads & test.uses or (is_inside and reads_local(test)) for test in tests):
            return stmt
    return reduction.block
