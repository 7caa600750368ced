"""Finds the threads that take part in an allreduce, and whether it must be hoisted out of its branch."""

from __future__ import annotations

from dataclasses import field
from math import prod
from typing import TYPE_CHECKING

from irtool.analysis.control import conditions, controls
from irtool.analysis.kernels import THREAD_AXES, Kernel
from irtool.analysis.thread_groups import ThreadGroup, allreduce_group, group_in_part, no_digits
from irtool.analysis.uniformity import Uniformity
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Allreduce, Body, Call, Const, Expr, For, Stmt, Var, node
from irtool.ir.types import INT32
from irtool.ops.barrier import BLOCK_BARRIER
from irtool.target.devices import MAX_THREADS

if TYPE_CHECKING:
    from irtool.analysis.active_threads import ThreadSet


@node
class Participants:
    """The threads that take part. `thread` numbers them from 0 to `count`.

    `is_divergent` says that the other groups may be elsewhere, and `must_hoist` that all are needed, in the branch or not.
    """

    group: ThreadGroup
    thread: Expr
    count: Expr
    is_divergent: bool = False
    must_hoist: bool = False
    subset: ThreadSet | None = None
    """The threads, if they are only some of the block's, and so need a barrier of their own."""
    barrier: Stmt = field(default_factory=BLOCK_BARRIER)


def all_threads_of(group: ThreadGroup, thread: Expr, subset: ThreadSet | None = None) -> Participants:
    return Participants(group, thread, build.const(group.threads, INT32), subset=subset)


class ParticipantFinder:
    def __init__(self, kernel: Kernel, stmt: Allreduce, above: Body, warp_size: int) -> None:
        self.kernel = kernel
        self.stmt = stmt
        self.above = above
        self.warp_size = warp_size
        self.loops = [outer for outer in above if isinstance(outer, For) and outer.thread in THREAD_AXES]
        self.axes = {loop.var: loop.thread for loop in self.loops}
        self.variables = {loop.thread: loop.var for loop in self.loops}
        self.extents = {axis: kernel.extent(axis) for axis in THREAD_AXES if kernel.varies(axis)}
        self.reduced = {axis for var, axis in self.axes.items() if any(var in each.uses for each in stmt.threads)}

    @property
    def sees_whole_block(self) -> bool:
        is_full = all(same_expr(loop.stop, self.kernel.extent(loop.thread)) for loop in self.loops)
        return is_full and self.extents.keys() <= self.variables.keys()

    def find(self, uniformity: Uniformity) -> Participants:
        tests = controls(self.above)
        divergence = uniformity.of(*tests)
        whole = self._participants(self.extents, is_divergent=bool(divergence))
        if whole and (not divergence or (whole.group.is_within_warps and self.reduced.isdisjoint(divergence))):
            return whole
        # The first threads of the outermost axis are a block of their own, as long as they need no barrier.
        for test in conditions(self.above, self.stmt):
            if narrower := self._narrowed_by(test):
                divergence = uniformity.of(*(other for other in tests if other is not test))
                subset = self._participants(narrower, is_divergent=bool(divergence))
                if subset and subset.group.is_within_warps and self.reduced.isdisjoint(divergence):
                    return subset
        if participants := self._whole_warps() or self._participants(self.extents, must_hoist=True):
            return participants
        raise no_digits(self.stmt)

    def _whole_warps(self) -> Participants | None:
        """Return the participants in a branch that a range of warps takes."""
        from irtool.analysis.active_threads import ActiveThreads

        if any(build.int_value(extent) is None for extent in self.extents.values()):
            return None
        active = ActiveThreads(self.kernel.body).of(self.stmt, self.above)
        threads, warp = active.threads, self.warp_size
        if (
            not threads
            or threads.start % warp
            or (threads.stop % warp and len(threads) > warp and threads.stop < active.block)
        ):
            return None
        group = group_in_part(self.stmt, active, warp)
        if not group or Uniformity(self.kernel.body, active.decided).of(*active.others):
            return None
        return all_threads_of(group, build.sub(active.number, threads.start), active)

    def _narrowed_by(self, test: Expr) -> dict[str, Expr] | None:
        if not self.extents or not all(isinstance(thread, Var) for thread in self.stmt.threads):
            return None
        axis, extent = list(self.extents.items())[-1]
        match test:
            case Call("<", (var, Const() as limit)) if var is self.variables[axis]:
                return self.extents | {axis: limit} if 0 < limit.value <= (build.int_value(extent) or 0) else None
        return None

    def _participants(
        self, extents: dict[str, Expr], is_divergent: bool = False, must_hoist: bool = False
    ) -> Participants | None:
        thread: Expr = build.ZERO
        count: Expr = build.ONE
        for axis, extent in extents.items():
            thread = build.add(thread, build.mul(build.cast(self.variables[axis], INT32), count))
            count = build.mul(count, build.cast(extent, INT32))
        group = allreduce_group(self.stmt, self.axes, self._largest_shape(extents), self.warp_size)
        return Participants(group, thread, count, is_divergent, must_hoist) if group else None

    def _largest_shape(self, extents: dict[str, Expr]) -> dict[str, int]:
        shape = dict.fromkeys(THREAD_AXES, 1)
        for axis, extent in extents.items():
            size = build.int_value(extent)
            if size is None and (axis in self.reduced or axis != list(extents)[-1]):
                raise Diagnostic(
                    "unsupported",
                    f"an allreduce needs the extent of {axis} to be a constant",
                    self.kernel.bindings[axis][0].span,
                    also=[(self.stmt.span, "for this")],
                    help="give it one with -D",
                )
            shape[axis] = max(1, MAX_THREADS // prod(shape.values()) if size is None else size)
        return shape
