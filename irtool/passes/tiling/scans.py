"""Lowers `T.cumsum` and `T.cummax` to a scan within each thread, and one across threads.

Threads take a row in rounds. In each, a thread sums up its own contiguous run, and a scan joins the threads'
totals. A carry joins the rounds.
"""

from functools import partial

from irtool.analysis.thread_groups import ThreadGroup
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.bounds import padded, within_bounds
from irtool.ir.loops import enclose, repeat_loops
from irtool.ir.nodes import Access, Alloc, Body, Buffer, For, Intrinsic, Stmt, Store
from irtool.ir.traverse import substituted
from irtool.ops.arithmetic import identity_of
from irtool.ops.tile import TileScan
from irtool.passes.tiling.tile_loops import TileLoops, vectorized
from irtool.passes.warps.participants import all_threads_of
from irtool.passes.warps.scans import ScanBuilder


def scan_tile(tile: Intrinsic[TileScan], nest: TileLoops, analyzer: Simplifier, lanes: int) -> Body:
    """`lanes` is how many threads can shuffle."""
    operation, span, dtype = nest.operation, tile.span, tile.op.accumulator(tile)
    (iteration,), is_reversed = operation.body, bool(tile.options["reverse"])
    assert isinstance(iteration, Store)
    scanned = next((axis for axis in nest.axes if axis.mapping.var and axis.mapping.var is operation.along), None)
    split = scanned.mapping.splits[0] if scanned and scanned.mapping.splits else None
    own = scanned.loops if scanned else []
    run = own[len(own) - (scanned.below if scanned and split else bool(scanned and scanned.lanes)) :]
    rounds = own[: len(own) - len(run)]

    name = iteration.target.buffer.stem
    sums = Buffer(f"{name}_sums", dtype, tuple(loop.stop for loop in run) or (build.ONE,), "local")
    cell = Access(sums, tuple(loop.var for loop in run) or (build.ZERO,), span)
    total, before, carry = (build.register(f"{name}_{suffix}", dtype) for suffix in ("total", "before", "carry"))
    join = partial(build.binary, tile.op.combiner)
    identity, guard = identity_of(tile.op.combiner, dtype), build.all_of(axis.guard for axis in nest.axes)

    def over_run(body: Body, is_wide: bool) -> Body:
        loops = [vectorized(loop) if is_wide and scanned and loop is scanned.lanes else loop for loop in run]
        return repeat_loops(loops, substituted(body, nest.values))

    def in_order(loops: list[For], body: Body) -> Body:
        mirror = {loop.var: build.sub(build.sub(loop.stop, 1), loop.var) for loop in loops if is_reversed}
        return repeat_loops(loops, substituted(body, mirror))

    load = Store(cell, build.if_then_else(guard, build.cast(padded(iteration.value), dtype), identity), span)
    store = Store(iteration.target, build.cast(join(before, cell), iteration.target.dtype), span)
    across: Body = (Store(before, carry, span), Store(carry, join(carry, total), span))
    setup: list[Stmt] = [Alloc(each, span) for each in (sums, total.buffer, before.buffer, carry.buffer)]
    if split:
        participants = all_threads_of(ThreadGroup(nest.count, (split.of_thread,), lanes), nest.rank)
        scan = ScanBuilder(participants, analyzer, span, is_reversed, tile.op.combiner)
        across = scan.build(total, before, carry, bool(rounds))
        setup += scan.setup
    stores = within_bounds(nest.store(store, nest.is_first(nest.loop_layout.copies)))
    each_round = (
        *over_run((load,), is_wide=True),
        Store(total, identity, span),
        *in_order(run, (Store(total, join(total, cell), span), Store(cell, total, span))),
        *across,
        *over_run(build.guarded(guard, stores, span), is_wide=True),
    )
    others = [loop for axis in nest.axes if axis is not scanned for loop in axis.loops]
    return (*setup, *enclose(others, (Store(carry, identity, span), *in_order(rounds, each_round))))
