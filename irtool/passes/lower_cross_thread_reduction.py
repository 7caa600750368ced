"""Split reductions among their threads.

As written, every thread of a block whose reduce axes are bound to threads updates the same element, which is a
race. Here each accumulates in a register, the group combines the registers, and its first thread writes the result;
all of them do if the result is local. Idle threads hold the identity. The row's guards go with the write, and an
initial value that is not an identity is combined once, at the end. Half-precision sums accumulate in float32.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "float32"), B: T.Buffer((1,), "float32")):
        for k in range(4):
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                with T.sblock("B"):
                    vk = T.axis.reduce(100, k * 32 + tx)
                    T.where(k * 32 + tx < 100)
                    with T.init():
                        B[0] = T.float32(0.0)
                    B[0] = B[0] + A[vk]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "float32"), B: T.Buffer((1,), "float32")):
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            B_partial = T.alloc_local((1,))
            B_total = T.alloc_local((1,))
            B_partial[0] = T.float32(0.0)
            for k in range(4):
                with T.sblock("B"):
                    vk = T.axis.reduce(100, k * 32 + tx)
                    T.where(k * 32 + tx < 100)
                    B_partial[0] = B_partial[0] + A[vk]
            with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0.0)]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), B_partial[0], T.bool(True), B_total[0], tx)
            if tx == 0:
                B[0] = B_total[0]

It refuses a reduction across blocks, an update whose steps cannot be reordered, and loops in which other
statements use the unfinished result.
"""

from irtool.analysis.accesses import reads_local
from irtool.analysis.control import controls
from irtool.analysis.kernels import THREAD_AXES, Kernel, kernels
from irtool.analysis.recognition import recognise
from irtool.analysis.reducers import Fold
from irtool.analysis.reductions import Reduction
from irtool.diagnostics import Diagnostic
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Body, Expr, For, Function, Stmt
from irtool.ir.target import Target
from irtool.passes.blocks import rewrite_reductions
from irtool.passes.outputs import Outputs
from irtool.passes.staging import stage


def lower_cross_thread_reduction(function: Function, target: Target) -> Function:
    return rewrite_reductions(function, _lower)


def _lower(reduction: Reduction) -> tuple[Stmt, Body] | None:
    if not reduction.crosses_threads:
        return None
    return split_among_threads(reduction, recognise(reduction.flat_block, reduction.position))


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
    """Return the statement that the allreduce must follow: the outermost that not all of a group runs alike."""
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
