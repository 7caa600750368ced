"""A thread's part of a `T.cumsum`.

Threads take a line in rounds. In each, a thread sums up its own run of neighbours, and a scan joins the threads'
totals. A carry joins the rounds.
"""

from irtool.analysis.thread_groups import ThreadGroup
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.bounds import padded, within_bounds
from irtool.ir.loops import enclose, repeat_loops
from irtool.ir.nodes import Access, Alloc, Body, Buffer, For, Intrinsic, Stmt, Store
from irtool.ir.traverse import substituted
from irtool.ir.types import INT32
from irtool.ops.tile import TileScan
from irtool.passes.tiling.tile_loops import Sweep, vectorized
from irtool.passes.warps.participants import Team
from irtool.passes.warps.scans import Scan


def scan_tile(tile: Intrinsic[TileScan], sweep: Sweep, arithmetic: Simplifier, lanes: int) -> Body:
    """`lanes` is how many threads can shuffle."""
    operation, span, dtype = sweep.operation, tile.span, tile.op.accumulator(tile)
    (step,), is_reversed = operation.body, bool(tile.options["reverse"])
    assert isinstance(step, Store)
    line = next((leg for leg in sweep.legs if leg.track.var and leg.track.var is operation.along), None)
    spread = line.track.spreads[0] if line and line.track.spreads else None
    own = line.loops if line else []
    run = own[len(own) - (line.below if line and spread else bool(line and line.lanes)) :]
    rounds = own[: len(own) - len(run)]

    name = step.target.buffer.stem
    sums = Buffer(f"{name}_sums", dtype, tuple(loop.stop for loop in run) or (build.ONE,), "local")
    cell = Access(sums, tuple(loop.var for loop in run) or (build.ZERO,), span)
    total, before, carry = (build.register(f"{name}_{role}", dtype) for role in ("total", "before", "carry"))
    zero, guard = build.const(0, dtype), build.all_of(leg.guard for leg in sweep.legs)

    def over_run(body: Body, is_wide: bool) -> Body:
        loops = [vectorized(loop) if is_wide and line and loop is line.lanes else loop for loop in run]
        return repeat_loops(loops, substituted(body, sweep.values))

    def in_order(loops: list[For], body: Body) -> Body:
        mirror = {loop.var: build.sub(build.sub(loop.stop, 1), loop.var) for loop in loops if is_reversed}
        return repeat_loops(loops, substituted(body, mirror))

    load = Store(cell, build.if_then_else(guard, build.cast(padded(step.value), dtype), zero), span)
    store = Store(step.target, build.cast(build.add(before, cell), step.target.dtype), span)
    across: Body = (Store(before, carry, span), Store(carry, build.add(carry, total), span))
    setup: list[Stmt] = [Alloc(each, span) for each in (sums, total.buffer, before.buffer, carry.buffer)]
    if spread:
        team = Team(ThreadGroup(sweep.count, (spread.of_thread,), lanes), sweep.rank, build.const(sweep.count, INT32))
        scan = Scan(team, arithmetic, span, is_reversed)
        across = scan.build(total, before, carry, bool(rounds))
        setup += scan.setup
    each_round = (
        *over_run((load,), is_wide=True),
        Store(total, zero, span),
        *in_order(run, (Store(total, build.add(total, cell), span), Store(cell, total, span))),
        *across,
        *over_run(
            build.guarded(guard, within_bounds(sweep.store(store, sweep.is_first(sweep.placement.copies))), span), True
        ),
    )
    others = [loop for leg in sweep.legs if leg is not line for loop in leg.loops]
    return (*setup, *enclose(others, (Store(carry, zero, span), *in_order(rounds, each_round))))
