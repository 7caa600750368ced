"""Give each fragment a layout.

A layout says which thread holds each element, in which slot, and how many copies there are. The largest tile is laid out
first: neighbouring threads take neighbouring 16 bytes, where its accesses are aligned. The others follow from it,
so a reduction's result is in every thread that held a part of it. A layout that you write is verified, and kept.

A gemm, or any operation that needs an element from another thread, gets it through shared memory. A fragment that passes
between groups of threads, or that is indexed by the thread, moves there for good. Groups that each use one for
themselves get one each. One that is viewed in another shape takes the axes of both.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        x = T.alloc_buffer((4, 64), scope="local.fragment")
        y = T.alloc_buffer((4,), scope="local.fragment")
        T.copy(A[0:4, 0:64], x[0:4, 0:64])
        T.reduce(x[0:4, 0:64], y[0:4], "max", dim=1)
        T.copy(y[0:4], B[0:4])

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 64), "float32"), B: T.Buffer((4,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        x = T.alloc_buffer((4, 64), scope="local.fragment", layout=T.Fragment(lambda i, j: (i * 16 + j // 4, j % 4)))
        y = T.alloc_buffer((4,), scope="local.fragment", layout=T.Fragment(lambda i, r: (i * 16 + r, 0), replicate=16))
        T.copy(A[0:4, 0:64], x[0:4, 0:64])
        T.reduce(x[0:4, 0:64], y[0:4], "max", dim=1)
        T.copy(y[0:4], B[0:4])

It refuses an operation on two fragments whose layouts you wrote and that do not agree, and a parallel loop or a copy
whose iterations depend on each other.
"""

from collections import deque
from math import prod

from irtool.analysis.tile_statements import may_be_tile
from irtool.ir import build
from irtool.ir.addressing import region_extents, whole
from irtool.ir.equal import same_exprs
from irtool.ir.nodes import Alloc, Body, Buffer, Function, Intrinsic, Stmt, Store
from irtool.ir.operation import is_op
from irtool.ir.traverse import replace, rewrite, substitute_body, substituted
from irtool.layout.fragment_layouts import Layout, as_fragment, default_layout, shape_of
from irtool.layout.loop_layouts import LoopLayout, best_loop_layout, loop_layouts
from irtool.layout.ownership import Fragments, is_uniform
from irtool.layout.private_fragments import with_own_fragments
from irtool.layout.tile_nests import TileNest, TileProgram
from irtool.ops.tile import COPY, AlongAxis
from irtool.passes.tiling.gemm import with_staged_operands
from irtool.passes.tiling.reshapes import MAX_SLOTS, narrowed, without_reshapes
from irtool.target.devices import Target


def infer_layouts(function: Function, target: Target) -> Function:
    return _with_layouts(replace(function, body=with_staged_operands(with_own_fragments(function.body))), target)


def _with_layouts(function: Function, target: Target) -> Function:
    program = TileProgram(function, target.warp_size)
    if (body := narrowed(program)) is not function.body:
        return _with_layouts(replace(function, body=body), target)
    fragments = Fragments(program)
    if fragments.spilled:
        body = without_reshapes(program, fragments)
        moved = _moved_to_shared(program, fragments) if body is function.body else replace(function, body=body)
        return _with_layouts(moved, target)
    layouts = _Inference(fragments, target.warp_size, False).run()
    if staged := _staged(program, layouts):
        other = _Inference(fragments, target.warp_size, True).run()
        layouts = other if _staged(program, other) < staged else layouts
    staging: dict[Buffer, Buffer] = {}
    changes: dict[Stmt, Body] = {
        each.stmt: _converted(program, each, fragments, layouts, staging) for each in program.operations
    }
    for buffer, alloc in fragments.allocs.items():
        shared = [Alloc(staging[buffer], alloc.span, of_block=alloc.of_block)] if buffer in staging else []
        changes[alloc] = (replace(alloc, layout=alloc.layout or as_fragment(layouts[buffer])), *shared)
    return replace(function, body=rewrite(function.body, changes.get))


def _staged(program: TileProgram, layouts: dict[Buffer, Layout]) -> int:
    """Return how many operations would go through shared memory."""
    return sum(any(best_loop_layout(operation, layouts)[1:]) for operation in program.operations)


def _moved_to_shared(program: TileProgram, fragments: Fragments) -> Function:
    """A store that all threads made alike, each to its own copy, is left to the first."""
    changes: dict[Stmt, Body] = {}
    for use in program.scalar_uses():
        stmt, above = use.stmt, use.above
        is_store = use.is_store and isinstance(stmt, Store) and use.buffer.storage in fragments.spilled
        if is_store and is_uniform(program, stmt, above) and (active := program.active_threads.of(stmt, above)).mask:
            first = (active.mask & -active.mask).bit_length() - 1
            changes[stmt] = build.guarded(build.binary("==", active.number, first), (stmt,), stmt.span)
    moved = {buffer: replace(buffer, scope="shared") for buffer in fragments.spilled}
    return replace(program.function, body=substituted(rewrite(program.function.body, changes.get), moved))


class _Inference:
    """With `keeps_serial`, an axis that operations take one position at a time lies within each thread."""

    def __init__(self, fragments: Fragments, warp_size: int, keeps_serial: bool) -> None:
        self.keeps_serial = keeps_serial
        self.fragments = fragments
        self.warp_size = warp_size
        self.shapes = {buffer: shape_of(alloc) for buffer, alloc in fragments.allocs.items()}
        self.layouts: dict[Buffer, Layout] = {}
        self.waiting: deque[TileNest] = deque()

    def run(self) -> dict[Buffer, Layout]:
        fragments = self.fragments
        for buffer, shape in self.shapes.items():
            if buffer in fragments.written:
                self._assign(buffer, fragments.written[buffer][0])
            elif buffer in fragments.scalar_users or not fragments.users[buffer]:
                self._assign(buffer, Layout(shape, ((),) * len(shape), len(fragments.threads.get(buffer, range(1)))))
        for buffer in sorted(self.shapes, key=lambda buffer: -prod(self.shapes[buffer])):
            while self.waiting:
                operation = self.waiting.popleft()
                loop_layout = next(loop_layouts(operation, self.layouts))
                if loop_layout.is_exact:
                    self._follow(loop_layout)
            if buffer not in self.layouts:
                self._choose(buffer)
        return self.layouts

    def _assign(self, buffer: Buffer, layout: Layout) -> None:
        self.layouts[buffer] = layout
        for operation in self.fragments.users[buffer]:
            (self.waiting.appendleft if operation.reduces else self.waiting.append)(operation)

    def _follow(self, loop_layout: LoopLayout, only: Buffer | None = None) -> None:
        for use in loop_layout.operation.fragments:
            is_open = use.buffer not in self.layouts and only in (None, use.buffer)
            if is_open and (layout := loop_layout.layout_for(use, self.shapes[use.buffer])):
                self._assign(use.buffer, layout)

    def _choose(self, buffer: Buffer) -> None:
        """Go by a smaller fragment that it is used with, or by the memory that it is reduced from, or by itself."""
        users, shape = self.fragments.users[buffer], self.shapes[buffer]
        for operation in users:
            loop_layout = next(loop_layouts(operation, self.layouts))
            is_result = operation.reduces and [use.is_store for use in operation.fragments] == [True]
            if is_result or (loop_layout.anchor and not loop_layout.is_exact and not operation.reduces):
                self._follow(loop_layout, buffer)
        if buffer not in self.layouts:
            alike = [
                each for other in self.shapes if self.shapes[other] == shape for each in self.fragments.users[other]
            ]
            reduced = frozenset(
                each.stmt.options["dim"] for each in alike if is_op(each.stmt, AlongAxis) and self._scans(each, shape)
            )
            vector = max(each.vector for each in alike)
            while shape and vector > shape[-1]:
                vector //= 2
            threads = len(self.fragments.threads[buffer])
            kept = self._with_serial_axes(buffer, vector, reduced) if self.keeps_serial else None
            self._assign(buffer, kept or default_layout(shape, threads, vector, reduced, self.warp_size))

    def _with_serial_axes(self, buffer: Buffer, vector: int, reduced: frozenset[int]) -> Layout | None:
        shape, threads = self.shapes[buffer], len(self.fragments.threads[buffer])
        serial = {
            axis
            for operation in self.fragments.users[buffer]
            for use in operation.fragments
            for axis, form in enumerate(use.forms)
            if use.buffer is buffer and operation.extents.keys().isdisjoint(form.uses())
        }
        rest = tuple(1 if axis in serial else size for axis, size in enumerate(shape))
        while vector > 1 and (vector > rest[-1] or vector * threads > prod(rest)):
            vector //= 2
        layout = default_layout(rest, threads, vector, reduced, self.warp_size)._replace(shape=shape)
        return layout if serial and layout.slots <= MAX_SLOTS else None

    def _scans(self, operation: TileNest, shape: tuple[int, ...]) -> bool:
        return bool(operation.along) and any(
            not use.is_store and self.shapes[use.buffer] == shape for use in operation.fragments
        )


def _converted(
    program: TileProgram,
    operation: TileNest,
    fragments: Fragments,
    layouts: dict[Buffer, Layout],
    staging: dict[Buffer, Buffer],
) -> Body:
    """Return an operation that uses copies in shared memory of the fragments that do not suit it."""
    before: Body = ()
    after: Body = ()
    while True:
        loop_layout, mismatches, dynamic = best_loop_layout(operation, layouts)
        if not (mismatches or dynamic):
            return (*before, operation.stmt, *after)
        buffer, anchor, span = (mismatches or dynamic)[0].buffer, loop_layout.anchor, operation.stmt.span
        if (
            mismatches
            and anchor
            and anchor.buffer is not buffer
            and {anchor.buffer, buffer} <= fragments.written.keys()
        ):
            raise fragments.conflict(loop_layout, mismatches[0])
        shared = staging.setdefault(buffer, Buffer(f"{buffer.name}_shared", buffer.dtype, buffer.shape, "shared"))
        if not _overwrites(operation, buffer):
            before += (COPY(whole(buffer, span), whole(shared, span), span=span),)
        if any(use.is_store and use.buffer is buffer for use in operation.fragments):
            after += (COPY(whole(shared, span), whole(buffer, span), span=span),)
        (stmt,) = substitute_body((operation.stmt,), {buffer: shared})
        assert may_be_tile(stmt)
        operation = TileNest(stmt, operation.active, program.analyzer, program.warp_size)


def _overwrites(operation: TileNest, buffer: Buffer) -> bool:
    tile = operation.stmt
    return (
        isinstance(tile, Intrinsic)
        and all(buffer not in each.uses for each in tile.inputs)
        and same_exprs(region_extents(tile.target), buffer.shape)
    )
