"""Shrink buffers to what a block or thread touches.

Schedules declare these buffers at the full size of the tensor that they cache. Here each moves into its kernel, and
each index loses the part that is fixed for the block or thread. It also loses the part that is fixed for one step
of a loop around all its uses, provided that no value passes from step to step: either the steps touch different
elements, or each begins by writing all that it reads. Gaps left by strides are closed.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 256), "float32"), B: T.Buffer((4, 256), "float32")):
        tile = T.alloc_shared((4, 256))
        for bx in T.thread_binding(4, thread="blockIdx.x"):
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                for k in range(8):
                    tile[bx, k * 32 + tx] = A[bx, k * 32 + tx]
                    B[bx, k * 32 + tx] = tile[bx, k * 32 + 31 - tx]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 256), "float32"), B: T.Buffer((4, 256), "float32")):
        for bx in T.thread_binding(4, thread="blockIdx.x"):
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                tile = T.alloc_shared((1, 32))
                for k in range(8):
                    tile[0, tx] = A[bx, k * 32 + tx]
                    B[bx, k * 32 + tx] = tile[0, 31 - tx]

It needs thread bindings to be lifted first. It refuses a kernel that reads on-chip memory which only another
kernel writes. A buffer that has views keeps its shape. Where threads signal each other, shared memory keeps the part
for each step, since they may be at different ones.
"""

from collections import Counter
from math import prod

from irtool.analysis.accesses import MemoryAccess, collect_accesses
from irtool.analysis.coverage import is_written_first
from irtool.analysis.effects import declared_variables
from irtool.analysis.kernels import THREAD_AXES, Kernel, host_statements, is_bound, is_launch, kernels, map_kernels
from irtool.analysis.uniformity import Uniformity
from irtool.analysis.warp_specialization import has_protocol
from irtool.arith.regions import Region, find_region, squeeze
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.loops import enclose, fresh_buffer
from irtool.ir.nodes import (
    SELF_SYNCHRONIZED,
    Access,
    Alloc,
    Body,
    Buffer,
    Const,
    Expr,
    For,
    Function,
    Stmt,
    Var,
    View,
    While,
)
from irtool.ir.traverse import map_body, map_operands, map_parts, paths, replace, rewrite, substituted, uses, walk
from irtool.ir.types import INT32
from irtool.passes.memory.padding import PADDING, padded_strides, paddings_in
from irtool.passes.order import require_blocks_lowered, require_thread_nest
from irtool.target.devices import Target


def compact_buffers(function: Function, target: Target) -> Function:
    require_blocks_lowered(function)
    viewed = {stmt.buffer.storage for stmt in walk(function.body) if type(stmt) is View}
    arithmetic = Simplifier(function)

    def is_movable(stmt: Stmt) -> bool:
        return type(stmt) is Alloc and stmt.buffer.space != "global" and stmt.buffer not in viewed

    outside = [stmt for stmt in host_statements(function.body) if isinstance(stmt, Alloc) and is_movable(stmt)]
    users = (
        Counter(alloc for kernel in kernels(function.body) for alloc in outside if alloc.buffer in kernel.uses)
        if outside
        else {}
    )

    def compact(kernel: Kernel) -> Body:
        nest, body = require_thread_nest(kernel)
        moved = [alloc for alloc in outside if alloc.buffer in kernel.uses]
        for alloc in moved:
            if users[alloc] > 1:
                _require_written_here(alloc, collect_accesses(kernel.body, {alloc.buffer})[0])
        copies = {alloc.buffer: fresh_buffer(alloc.buffer) for alloc in moved if users[alloc] > 1}
        body = enclose(nest, substituted((*(replace(alloc, of_block=False) for alloc in moved), *body), copies))
        homes = {
            stmt: above
            for stmt, above in paths(body)
            if isinstance(stmt, Alloc) and is_movable(stmt) and _may_shrink(stmt)
        }
        return _Compactor(body, arithmetic).compact(homes) if homes else body

    if outside:
        gone = set(outside)
        function = replace(
            function, body=rewrite(function.body, lambda s: () if s in gone else (s,) if is_bound(s) else None)
        )
    return map_kernels(function, compact, arithmetic.learn)


def _may_shrink(alloc: Alloc) -> bool:
    is_large = any(build.int_value(size) != 1 for size in alloc.buffer.shape)
    return is_large and SELF_SYNCHRONIZED not in alloc.annotations


def _require_written_here(alloc: Alloc, first: MemoryAccess) -> None:
    if not first.is_store:
        message = f"`{alloc.buffer.name}` is {alloc.buffer.space} memory, which does not outlive a kernel"
        advice = "give it the global scope, or compute both stages in one kernel"
        raise Diagnostic(
            "illegal",
            message,
            first.access.span,
            "read before this kernel writes it",
            also=[(alloc.span, "")],
            help=advice,
        )


class _Compactor:
    def __init__(self, body: Body, arithmetic: Simplifier) -> None:
        self.body = body
        self.arithmetic = arithmetic
        self.uniformity = Uniformity(body)
        self.is_in_step = not has_protocol(body)
        self.declared = declared_variables(body)
        self.allocs: dict[Stmt, Alloc] = {}
        self.accesses: dict[tuple[Stmt, Expr], Access] = {}

    def compact(self, homes: dict[Alloc, Body]) -> Body:
        all_sites: dict[Buffer, list[MemoryAccess]] = {}
        for site in collect_accesses(self.body, {alloc.buffer for alloc in homes}, self.arithmetic):
            all_sites.setdefault(site.buffer, []).append(site)
        for alloc, above in homes.items():
            if sites := all_sites.get(alloc.buffer):
                self._shrink(alloc, sites, self._choose_regions(sites, len(above)))
        changed = {alloc.buffer for alloc in homes if alloc in self.allocs}

        def statement(stmt: Stmt) -> Body:
            def expression(expr: Expr) -> Expr:
                return (
                    expr
                    if changed.isdisjoint(expr.uses)
                    else map_operands(self.accesses.get((stmt, expr), expr), expression)
                )

            if stmt in self.allocs:
                return (self.allocs[stmt],)
            if changed.isdisjoint(uses(stmt)):
                return (map_parts(stmt, None, inside) if stmt.BODIES else stmt,)
            return (map_parts(stmt, expression, inside),)

        def inside(body: Body) -> Body:
            return map_body(body, statement)

        return inside(self.body) if changed else self.body

    def _choose_regions(self, sites: list[MemoryAccess], home: int) -> list[Region | None]:
        """Fix as many of the loops around all the sites as can be. The first `home` of them are around the allocation."""
        is_shared = sites[0].buffer.space == "shared"
        is_in_step = self.is_in_step and not any(map(is_launch, sites[0].above))
        moving, loops = set(self.declared), []
        for depth, stmts in enumerate(zip(*(site.above for site in sites), strict=False)):
            loop = stmts[0]
            if any(stmt is not loop for stmt in stmts) or (isinstance(loop, While) and depth >= home):
                break
            if not isinstance(loop, For):
                continue
            if is_bound(loop):
                moving -= set() if is_shared and loop.thread in THREAD_AXES else {loop.var}
            elif is_shared and (not is_in_step or self.uniformity.of(loop.start, loop.stop)):
                break  # its threads may be at different steps
            elif depth < home:
                moving.remove(loop.var)
            else:
                loops.append(loop)

        best, is_apart = self._regions(sites, moving), True
        for loop in loops:
            moving.remove(loop.var)
            regions = self._regions(sites, moving)
            is_apart = is_apart and (build.is_single(loop) or any(w and w.separates(loop.var) for w in regions))
            if is_apart or (
                self._volume(sites, regions) < self._volume(sites, best)
                and self._is_covered(sites, regions, loop, moving)
            ):
                best, is_apart = regions, True
        return best

    def _regions(self, sites: list[MemoryAccess], moving: set[Var]) -> list[Region | None]:
        regions: list[Region | None] = []
        for axis in range(len(sites[0].forms)):
            indices = [(site.forms[axis], site.facts) for site in sites]
            fixed = {symbol for form, _ in indices for symbol in form.uses() if isinstance(symbol, Var)} - moving
            is_vector = any(site.access.indices[axis].dtype.lanes > 1 for site in sites)
            regions.append(None if is_vector else find_region(self.arithmetic, indices, fixed))
        return regions

    def _squeezed(self, sites: list[MemoryAccess], regions: list[Region | None]) -> list[Region | None]:
        return [region and squeeze(self.arithmetic, region, [site.facts for site in sites]) for region in regions]

    def _volume(self, sites: list[MemoryAccess], regions: list[Region | None]) -> float:
        sizes = [build.int_value(size) or INT32.highest for size in sites[0].buffer.shape]
        return prod(
            min(size, w.extent if w else size) for size, w in zip(sizes, self._squeezed(sites, regions), strict=True)
        )

    def _is_covered(self, sites: list[MemoryAccess], regions: list[Region | None], loop: For, moving: set[Var]) -> bool:
        squeezed = [region for region in self._squeezed(sites, regions) if region]
        return len(squeezed) == len(regions) and is_written_first(self.arithmetic, sites, squeezed, loop, moving)

    def _shrink(self, alloc: Alloc, sites: list[MemoryAccess], regions: list[Region | None]) -> None:
        old = alloc.buffer
        gains = [
            region if region and region.extent < (build.int_value(size) or INT32.highest) else None
            for size, region in zip(old.shape, self._squeezed(sites, regions), strict=True)
        ]
        if not any(gains) and PADDING not in alloc.annotations:
            return
        shape = tuple(
            Const(region.extent, INT32) if region else size for size, region in zip(old.shape, gains, strict=True)
        )
        new = replace(old, shape=shape, strides=padded_strides(shape, paddings_in(alloc.annotations)), offset=None)
        self.allocs[alloc] = replace(
            alloc, buffer=new, annotations={k: v for k, v in alloc.annotations.items() if k != PADDING}
        )
        for at, site in enumerate(sites):
            indices = [
                index if region is None else self.arithmetic.expr(region.offsets[at], INT32)
                for index, region in zip(site.access.indices, gains, strict=True)
            ]
            self.accesses[site.stmt, site.access] = Access(new, tuple(indices), site.access.span)
