"""Give each kernel one loop for each thread axis.

The loops go outermost, so that their body is what one thread runs. The launch takes each axis's widest loop, and
narrower ones become guards. Work that lay outside an axis's loops was meant to happen once, so the axis's first
thread does what it stores to shared or global memory. A loop bound again inside a loop on its own axis is
cooperative: the same threads share it out. Virtual threads become serial loops.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((2, 64), "float32"), B: T.Buffer((2, 32), "float32"), C: T.Buffer((2,), "int32")):
        for row in T.thread_binding(2, thread="blockIdx.x"):
            for j in T.thread_binding(64, thread="threadIdx.x"):
                A[row, j] = T.float32(1.0)
            for j in T.thread_binding(32, thread="threadIdx.x"):
                B[row, j] = T.float32(2.0)
            C[row] = 3

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((2, 64), "float32"), B: T.Buffer((2, 32), "float32"), C: T.Buffer((2,), "int32")):
        for bx in T.thread_binding(2, thread="blockIdx.x"):
            for tx in T.thread_binding(64, thread="threadIdx.x"):
                A[bx, tx] = T.float32(1.0)
                if tx < 32:
                    B[bx, tx] = T.float32(2.0)
                if tx == 0:
                    C[bx] = 3

It needs blocks to be lowered first. It refuses a launch that is too large for the target, a cooperative loop that
depends on the thread outside it, and a kernel whose blocks would have to wait for each other.
"""

from irtool.analysis.accesses import collect_accesses, read, written
from irtool.analysis.control import controls
from irtool.analysis.effects import declared_variables, is_collective, sources, waits
from irtool.analysis.kernels import BLOCK_AXES, GPU_AXES, THREAD_AXES, Kernel, is_bound, map_kernels, thread_nest
from irtool.analysis.limits import check_bindings, check_launch
from irtool.analysis.uniformity import Uniformity
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import may_alias_itself
from irtool.ir.equal import same_expr, surely
from irtool.ir.loops import enclose
from irtool.ir.nodes import Alloc, Allreduce, Attr, Body, Const, Expr, For, Function, Let, LoopKind, Stmt, Var, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import (
    Substitution,
    expressions,
    has_warp_call,
    map_body,
    replace,
    rewrite,
    substitute,
    substitute_in,
    uses,
    walk,
)
from irtool.ir.types import INT32
from irtool.ops.barrier import BarrierOp
from irtool.passes.order import require_blocks_lowered
from irtool.passes.warps.hoisting import Hoister
from irtool.target.devices import Target


def lift_thread_binding(function: Function, target: Target) -> Function:
    require_blocks_lowered(function)

    def lift(kernel: Kernel) -> Body:
        check_bindings(kernel)
        check_launch(kernel, target)
        return _Lifter(function, kernel).lift() if kernel.bindings else kernel.body

    return map_kernels(replace(function, body=rewrite(function.body, _without_virtual_thread)), lift)


def _without_virtual_thread(stmt: Stmt) -> Body | None:
    if isinstance(stmt, For) and stmt.thread.startswith("vthread"):
        return (replace(stmt, kind="serial", thread="", body=rewrite(stmt.body, _without_virtual_thread)),)
    return None


class _Lifter:
    def __init__(self, function: Function, kernel: Kernel) -> None:
        self.function = function
        self.kernel = kernel
        self.uniformity = Uniformity(kernel.body)
        self.values: Substitution = {}
        self.is_launch = all(loop.kind == "launch_thread" for loops in kernel.bindings.values() for loop in loops)
        self.nest: dict[str, For] = {}
        for axis in [*reversed(BLOCK_AXES), *reversed(THREAD_AXES)]:
            if axis in kernel.bindings:
                first, extent = kernel.bindings[axis][0], kernel.extent(axis)
                extent = build.cast(extent, INT32) if isinstance(extent, Const) else extent
                var = Var(first.var.name if self.is_launch else axis[0] + axis[-1], extent.dtype)
                kind: LoopKind = "launch_thread" if self.is_launch else "thread_binding"
                self.nest[axis] = replace(build.loop(var, extent, (), first.span, kind), thread=axis)
        self.varying = [axis for axis in GPU_AXES if axis in self.nest and kernel.varies(axis) and not self.is_launch]

    def lift(self) -> Body:
        if self.is_launch and thread_nest(self.kernel):
            return self.kernel.body
        _require_independent_blocks(self.kernel)
        return enclose(list(self.nest.values()), self._body(self.kernel.body, ()))

    def _body(self, body: Body, above: Body) -> Body:
        return map_body(body, lambda stmt: self._statement(stmt, above))

    def _statement(self, stmt: Stmt, above: Body) -> Body:
        if isinstance(stmt, For) and is_bound(stmt):
            return self._thread_loop(stmt, above)
        if axes := self._repeating_axes(stmt, above):
            first = build.all_of(build.binary("==", self.nest[axis].var, 0) for axis in axes)
            varying, self.varying = self.varying, []
            body = self._statement(stmt, above)
            self.varying = varying
            return build.guarded(first, body, stmt.span)
        return (substitute_in(stmt, self.values, lambda body: self._body(body, (*above, stmt))),)

    def _repeating_axes(self, stmt: Stmt, above: Body) -> list[str]:
        """Return the axes whose threads would all make the same stores, if that is all that a statement does."""
        bound = {loop.thread: loop.var for loop in above if isinstance(loop, For)}
        outside = [axis for axis in self.varying if axis not in bound]
        unused = [
            axis for axis in self.varying if axis in THREAD_AXES and axis in bound and bound[axis] not in uses(stmt)
        ]
        if not (outside or unused):
            return []
        inner = walk((stmt,))
        exprs = [expr for each in inner for expr in expressions(each)]
        spaces = {buffer.space for buffer in written((stmt,))}
        needs_all = any(is_bound(each) or is_collective(each) for each in inner)
        if not spaces or "local" in spaces or needs_all or has_warp_call(*exprs):
            return []
        if unused and written((stmt,)).isdisjoint(read((stmt,))):  # inside a loop, the work must surely be the same
            outside += [axis for axis in unused if axis not in self.uniformity.of(*exprs, *controls(above))]
        return sorted(axis for axis in outside if axis in THREAD_AXES or "shared" not in spaces)

    def _thread_loop(self, loop: For, above: Body) -> Body:
        thread, width = self.nest[loop.thread].var, self.nest[loop.thread].stop
        loop = replace(loop, stop=self.kernel.width(loop))
        outers = [outer for outer in above if isinstance(outer, For) and outer.thread == loop.thread]
        for outer in outers:
            self._require_cooperative(loop, outer, above)
            width = outer.stop if outer.stop.uses or width.uses else build.binary("min", width, outer.stop)
        rounds = [_rounds(loop, width)] if outers and not surely(loop.stop, "<=", width) else []
        index = build.add(build.mul(rounds[0].var, width), thread) if rounds else thread

        self.values[loop.var] = build.cast(index, loop.var.dtype)
        body = self._body(loop.body, (*above, loop))
        for key, value in loop.annotations.items():
            if not key.startswith("pragma_") and isinstance(value, str | int):
                body = (Attr(thread, key, value, body, loop.span),)
        if not surely(loop.stop, "==", width):
            barriers = {stmt for stmt in walk(body) if waits(stmt) == "block"}
            hoister = Hoister(barriers, Uniformity(enclose(list(self.nest.values()), body)), Simplifier(self.function))
            body = hoister.under(build.binary("<", index, loop.stop), body, loop.span)
        return enclose(rounds, body)

    def _require_cooperative(self, loop: For, outer: For, above: Body) -> None:
        if self.is_launch:
            return
        own = declared_variables((loop,))
        lets = [var for var in uses(loop) if isinstance(var, Var) and var not in self.values and var not in own]
        tests = controls(above[above.index(outer) :])
        if outer.var in uses(loop) or loop.thread in self.uniformity.of(*lets, *tests):
            raise Diagnostic(
                "unsupported",
                f"this loop shares its work out along {loop.thread}, but depends on the thread of the loop around it",
                loop.span,
                also=[(outer.span, "bound here too")],
                help="make one of them serial",
            )


def _loops_around_all(body: Body) -> list[For]:
    """Return the bound loops, and those of one iteration, that enclose all of a body but its declarations."""
    match [stmt for stmt in body if not isinstance(stmt, (Alloc, View, Let)) or sources(stmt)]:
        case [For() as loop] if is_bound(loop) or build.is_single(loop):
            return [loop, *_loops_around_all(loop.body)]
    return []


def _require_independent_blocks(kernel: Kernel) -> None:
    """Refuse loops over blocks that follow each other, or repeat, and pass values through global memory."""
    outer = _loops_around_all(kernel.body)
    inner = [loop for axis in BLOCK_AXES if kernel.varies(axis) for loop in kernel.bindings[axis] if loop not in outer]
    if not inner:
        return
    unified = {loop.var: loops[0].var for loops in kernel.bindings.values() for loop in loops}
    stored = {buffer for buffer in written(kernel.body) if buffer.space == "global"}
    accesses = collect_accesses(kernel.body, stored)
    firsts = {each.buffer.storage: each for each in reversed(accesses)}
    for first, other in ((firsts[each.buffer.storage], each) for each in accesses):
        axes, other_axes = ({loop.thread for loop in inner if loop in each.above} for each in (first, other))
        is_same = same_expr(substitute(first.access, unified), substitute(other.access, unified))
        if axes != other_axes or not is_same or may_alias_itself(other.buffer):
            raise Diagnostic(
                "unsupported",
                f"blocks would have to wait for each other to share `{other.buffer.name}`",
                other.access.span,
                also=[(first.access.span, "also used here")],
                help="put the loops over blocks outermost, or make each stage a kernel of its own",
            )


def _rounds(loop: For, width: Expr) -> For:
    """Return the serial loop with which `width` threads cover a wider loop."""
    if any(isinstance(stmt, Allreduce) or is_op(stmt, BarrierOp) for stmt in walk(loop.body)):
        message = "threads cannot wait for each other in a loop that is wider than the one around it on its axis"
        raise Diagnostic("unsupported", message, loop.span, help="give both loops the same extent")
    count = build.ceil_div(loop.stop, width)
    return build.loop(Var(f"{loop.var.name}_round", count.dtype), count, (), loop.span)
