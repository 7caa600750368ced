"""Whether a kernel's blocks can run without waiting for each other."""

from irtool.analysis.accesses import written
from irtool.analysis.effects import sources
from irtool.analysis.kernels import BLOCK_AXES, Kernel, is_bound
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.loops import perfect_nest
from irtool.ir.nodes import Access, Buffer, For
from irtool.ir.traverse import paths, substitute, targets


def require_independent_blocks(kernel: Kernel) -> None:
    """Refuse loops over blocks that follow each other, or repeat, and pass values through global memory."""
    inner = _inner_grid_loops(kernel)
    if not inner:
        return
    unified = {loop.var: loops[0].var for loops in kernel.bindings.values() for loop in loops}
    stored = {buffer for buffer in written(kernel.body) if buffer.space == "global"}
    first: dict[Buffer, tuple[Access, set[str]]] = {}
    for stmt, above in paths(kernel.body):
        axes = {loop.thread for loop in inner if loop in above}
        for access in (*sources(stmt), *targets(stmt)):
            if access.buffer.storage not in stored:
                continue
            known, known_axes = first.setdefault(access.buffer.storage, (access, axes))
            if axes != known_axes or not same_expr(substitute(known, unified), substitute(access, unified)):
                raise Diagnostic(
                    "unsupported",
                    f"blocks would have to wait for each other to share `{access.buffer.name}`",
                    access.span,
                    also=[(known.span, "also used here")],
                    help="put the loops over blocks outermost, or make each stage a kernel of its own",
                )


def _inner_grid_loops(kernel: Kernel) -> list[For]:
    """Return the loops over several blocks that do not run exactly once around the whole kernel."""
    around_all = perfect_nest(kernel.body, lambda loop, _: is_bound(loop) or build.is_single(loop)).loops
    loops = [loop for axis in BLOCK_AXES if kernel.varies(axis) for loop in kernel.bindings[axis]]
    return [loop for loop in loops if loop not in around_all]
