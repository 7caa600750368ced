"""Finds the partitions of a warp-specialized kernel, and places the barriers within each.

A partition is the threads of a branch that arrives at mbarriers or waits for them, as a mask of their numbers. What
passes between two partitions is ordered by the user's own protocol, right or wrong. Within one, threads need a
barrier of their own, since the rest of the block is elsewhere.
"""

from collections.abc import Set
from itertools import pairwise, product
from typing import Final

from irtool.analysis.accesses import MemoryAccess
from irtool.analysis.active_threads import ActiveThreads, ThreadSet
from irtool.analysis.barriers import AccessSummary, BarrierPlacer, Level, Located
from irtool.analysis.effects import waits
from irtool.analysis.kernels import Kernel
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Body, Expr, If, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import body_of, paths, walk
from irtool.ir.types import UINT32
from irtool.ops.barrier import BLOCK_BARRIER, NAMED_BARRIER, WARP_BARRIER, BarrierOp, MBarrierOp

_WARP: Final = 32
_NUMBERS: Final = range(1, 16)


def _warps(mask: int) -> set[int]:
    return {thread // _WARP for thread in range(mask.bit_length()) if mask >> thread & 1}


class WarpPartitions:
    def __init__(self, body: Body) -> None:
        self.active_threads = ActiveThreads(body)
        self.above = dict(paths(body))
        self._active: dict[Stmt, ThreadSet] = {}
        barriers = [stmt for stmt in self.above if is_op(stmt, BarrierOp)]
        self._numbers = {
            self.active(stmt).mask: stmt.options["barrier_id"] for stmt in barriers if self._is_for_active(stmt)
        }
        self._taken = {stmt.options["barrier_id"] for stmt in barriers}
        signals = [stmt for stmt in self.above if self._is_signal(stmt)]
        own = [stmt for stmt in barriers if self._is_for_active(stmt)]
        self.has_protocol = bool(signals)
        self.whole_block = (1 << self.active((signals + own)[0]).block) - 1 if signals or own else 0
        branches = {outer for stmt in signals for outer in self.above[stmt] if isinstance(outer, If)}
        self.masks = {self.whole_block} | {mask for branch in branches for mask in self._sides(branch) if mask}
        self._position = {stmt: at for at, stmt in enumerate(self.above)}
        uses = [stmt for stmt in signals if is_op(stmt, MBarrierOp)]
        self._handoffs = [
            (first, second)
            for first, second in product(uses, uses)
            if (first.op.action, second.op.action) == ("arrive", "wait") and same_expr(first.args[0], second.args[0])
        ]
        self._joins = own

    def active(self, stmt: Stmt) -> ThreadSet:
        if stmt not in self._active:
            self._active[stmt] = self.active_threads.of(stmt, self.above[stmt])
        return self._active[stmt]

    def _is_for_active(self, stmt: Stmt) -> bool:
        """Tell whether a statement is a named barrier for just the threads that reach it."""
        if not is_op(stmt, BarrierOp) or stmt.op.waits != "named":
            return False
        return stmt.options["thread_count"] == _WARP * len(_warps(self.active(stmt).mask))

    def _is_signal(self, stmt: Stmt) -> bool:
        if waits(stmt) == "named":
            return not self._is_for_active(stmt)
        return is_op(stmt, MBarrierOp) and stmt.op.action in ("arrive", "wait")

    def _sides(self, branch: If) -> list[int]:
        return [self.active(side[0]).mask for side in (branch.body, branch.orelse) if side]

    def of(self, stmt: Stmt) -> int:
        """Return the innermost partition that a statement is in."""
        inside = [stmt, *reversed(self.above[stmt])]
        sides = (self.active(each).mask for each, outer in pairwise(inside) if isinstance(outer, If))
        return next((mask for mask in sides if mask in self.masks), self.whole_block)

    def splits(self, stmt: Stmt, partition: int) -> bool:
        """Tell whether a statement is a branch that divides a partition into smaller ones."""
        return isinstance(stmt, If) and all(
            mask in self.masks and mask & partition != partition for mask in self._sides(stmt)
        )

    def is_joined(self, earlier: MemoryAccess, later: MemoryAccess) -> bool:
        """Tell whether the threads of two accesses pass a named barrier of their own between them."""
        return any(
            self._position[earlier.stmt] < self._position[barrier] < self._position[later.stmt]
            and all(self._passes(ref, barrier) for ref in (earlier, later))
            for barrier in self._joins
        )

    def _passes(self, ref: MemoryAccess, barrier: Stmt) -> bool:
        side = body_of(barrier, self.above[barrier][-1])
        return any(each in side for each in (*ref.above, ref.stmt))

    def is_handed_off(self, earlier: MemoryAccess, later: MemoryAccess) -> bool:
        """Tell whether the threads of one access then arrive at a barrier that those of the other first wait for."""
        return any(
            self._position[earlier.stmt] < self._position[arrive] < self._position[wait] < self._position[later.stmt]
            and set(self.above[arrive]) <= set(earlier.above)
            and set(self.above[wait]) <= set(later.above)
            for arrive, wait in self._handoffs
        )

    def agreed_in(self, partition: int) -> list[Expr]:
        for branch in (stmt for stmt in self.above if isinstance(stmt, If)):
            self._sides(branch)
        return self.active_threads.agreed_in(partition)

    def joins(self, barrier: Stmt, partition: int) -> bool:
        return self._is_for_active(barrier) and self.active(barrier).mask & partition == partition

    def barrier(self, mask: int, block: int, span: Span | None) -> Stmt:
        """Return a barrier for some threads. Each set of warps has a number of its own."""
        warps = _warps(mask)
        if mask.bit_count() == block or len(warps) == 1:
            return (BLOCK_BARRIER if mask.bit_count() == block else WARP_BARRIER)(span=span)
        if mask.bit_count() != sum(thread // _WARP in warps for thread in range(block)):
            message = "these threads must wait for each other, but they are not whole warps"
            raise Diagnostic("unsupported", message, span, help="divide the block at multiples of 32 threads")
        if mask not in self._numbers:
            if not (free := [number for number in _NUMBERS if number not in self._taken]):
                raise Diagnostic("limit", f"a block has only {len(_NUMBERS)} named barriers", span)
            self._numbers[mask] = free[0]
            self._taken.add(free[0])
        return NAMED_BARRIER(span=span, barrier_id=self._numbers[mask], thread_count=_WARP * len(warps))

    def test_for(self, partition: int, stmt: Stmt) -> Expr:
        """Return what keeps threads of other partitions from a barrier that is put next to a statement."""
        active = self.active(stmt)._replace(mask=partition)
        if self.of(stmt) == partition:
            return build.TRUE
        if active.threads:
            return active.among(active.threads)
        warps = build.const(sum(1 << warp for warp in _warps(partition)), UINT32)
        own = build.binary(">>", warps, build.cast(build.binary("//", active.number, _WARP), UINT32))
        return build.binary("==", build.binary("&", own, 1), 1)


class PartitionBarrierPlacer(BarrierPlacer):
    """Places the barriers that are for all of one partition."""

    def __init__(
        self, kernel: Kernel, analyzer: Simplifier, refs: list[MemoryAccess], warp_size: int, partition: int
    ) -> None:
        super().__init__(kernel, analyzer, refs, warp_size)
        self.partitions = WarpPartitions(kernel.body)
        self.partition = partition
        self.uniformity.agreed.update(self.partitions.agreed_in(partition))

    def barrier_at(self, stmt: Stmt, level: Level) -> tuple[Stmt, Expr]:
        partitions, own = self.partitions, self.partition
        if level is Level.WARP:
            return WARP_BARRIER(span=stmt.span), partitions.test_for(own, stmt)
        return partitions.barrier(own, partitions.whole_block.bit_count(), stmt.span), partitions.test_for(own, stmt)

    def must_order(self, earlier: MemoryAccess, later: MemoryAccess) -> bool:
        a, b = self.partitions.of(earlier.stmt), self.partitions.of(later.stmt)
        both = a | b if a | b in (a, b) else self.partitions.whole_block
        if not a & b or both != self.partition:
            return False
        return not (self.partitions.is_handed_off(earlier, later) or self.partitions.is_joined(earlier, later))

    def level_of(self, barrier: Stmt, tests: tuple[Expr, ...]) -> Level:
        return Level.BLOCK if self.partitions.joins(barrier, self.partition) else super().level_of(barrier, tests)

    def summarize(self, body: Body, fixed: Set[object], tests: tuple[Expr, ...] = ()) -> list[Located]:
        """Partitions that follow each other in the text run at once, so a barrier between them might never be reached.

        All from one to the next therefore has one summary, unless it needs a barrier within itself.
        """
        summaries, made = super().summarize(body, fixed, tests), list[Located]()
        last = max((at for at, (point, _) in enumerate(summaries) if self._holds_partitions(point[0])), default=0)
        for at, (point, summary) in enumerate(summaries):
            if made and at <= last and self._must_merge(made[-1], (point, summary), fixed):
                first, earlier = made.pop()
                point, summary = first, AccessSummary(earlier.head + summary.head, earlier.tail + summary.tail)
            made.append((point, summary))
        return made

    def _holds_partitions(self, stmt: Stmt) -> bool:
        return any(self.partitions.splits(each, self.partition) for each in walk((stmt,)))

    def _must_merge(self, first: Located, second: Located, fixed: Set[object]) -> bool:
        ((a, _), earlier), ((b, _), later) = first, second
        if not self._holds_partitions(a):
            return False
        if self.partitions.splits(a, self.partition) and self.partitions.splits(b, self.partition):
            earlier = earlier._replace(
                tail=[each for each in earlier.tail if self.partitions.of(each[0].stmt) == self.partition]
            )
        elif Level.BLOCK in (earlier.barrier, later.barrier):
            return False
        return not self._needed(earlier.tail, later.head, fixed, None)
