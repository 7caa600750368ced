"""A thread's part of a `T.cumsum`.

Threads take a line in rounds. In each, a thread sums up its own run of neighbours, and a warp scans its threads' totals
with shuffles. If the line has several warps, they pass their totals through shared memory. A carry joins the rounds.
"""

from math import prod

from irtool.analysis.groups import Digit, ThreadGroup
from irtool.analysis.kernels import enclose
from irtool.analysis.simplifier import Simplifier
from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Expr, For, Stmt, Store, Tile, Var
from irtool.ir.tiles import accumulator, padded, within_bounds
from irtool.ir.traverse import substitute_body
from irtool.ir.types import INT32
from irtool.passes.blocks import repeat_loops
from irtool.passes.lanes import Lanes
from irtool.passes.sweeps import Sweep, vectorized
from irtool.passes.teams import Team


def scan_tile(tile: Tile, sweep: Sweep, arithmetic: Simplifier, lanes: int) -> Body:
    """`lanes` is how many threads can shuffle."""
    operation, span, dtype = sweep.operation, tile.span, accumulator(tile)
    (step,) = operation.body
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
        return repeat_loops(loops, substitute_body(body, dict(sweep.values)))

    def in_order(loops: list[For], body: Body) -> Body:
        mirror = {loop.var: build.sub(build.sub(loop.stop, 1), loop.var) for loop in loops if tile.flag}
        return repeat_loops(loops, substitute_body(body, dict(mirror.items())))

    load = Store(cell, build.if_then_else(guard, build.cast(padded(step.value), dtype), zero), span)
    store = Store(step.target, build.cast(build.add(before, cell), step.target.dtype), span)
    across: Body = (Store(before, carry, span), Store(carry, build.add(carry, total), span))
    setup: list[Stmt] = [Alloc(each, span) for each in (sums, total.buffer, before.buffer, carry.buffer)]
    if spread:
        team = Team(ThreadGroup(sweep.count, (spread.of_thread,), lanes), sweep.rank, build.const(sweep.count, INT32))
        scan = _Scan(team, arithmetic, span, tile.flag)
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


class _Scan(Lanes):
    def __init__(self, team: Team, arithmetic: Simplifier, span: Span | None, is_backwards: bool) -> None:
        super().__init__(team, arithmetic, span)
        self.is_backwards = is_backwards

    def _position(self, digit: Digit) -> Expr:
        value = self._value_of(digit)
        return build.sub(build.const(digit.extent - 1, INT32), value) if self.is_backwards else value

    def build(self, total: Access, before: Access, carry: Access, keeps_carry: bool) -> Body:
        """From each thread's `total`, set `before` to the carry plus those of the earlier threads. Add all to the carry."""
        group, span = self.team.group, self.span
        ((stride, extent),) = group.digits
        near = Digit(
            stride,
            max(n for n in range(1, extent + 1) if extent % n == 0 and group.warps_spanned(Digit(stride, n))[1] == 1),
        )
        far = Digit(near.span, extent // near.extent)
        earlier = self._within_warp(total, near) if near.extent > 1 else build.const(0, total.dtype)
        if far.extent == 1:
            self.code.append(Store(before, build.add(carry, earlier), span))
            if keeps_carry:
                last = build.add(self._first_of([near]), 0 if self.is_backwards else near.span - stride)
                self.code.append(Store(carry, build.add(carry, self._shuffled("", total, last)), span))
            return tuple(self.code)
        lines = {digit: self._value_of(digit) for digit in self._other_digits([near, far])}
        shape = (build.const(prod(digit.extent for digit in lines), INT32), build.const(far.extent, INT32))
        pieces, line = (
            Buffer(total.buffer.name.replace("_total", "_pieces"), total.dtype, shape, "shared"),
            self._number(lines, packed=True),
        )
        self.setup.append(Alloc(pieces, span))
        own = Store(Access(pieces, (line, self._position(far)), span), total, span)
        self.code += build.guarded(build.binary("==", self._position(near), near.extent - 1), (own,), span)

        def take(piece: Expr) -> Body:
            start = (Store(before, build.add(carry, earlier), span),)
            return (
                *build.guarded(build.binary("==", piece, self._position(far)), start, span),
                Store(carry, build.add(carry, Access(pieces, (line, piece), span)), span),
            )

        self.code.append(Store(before, carry, span))
        self._repeat("piece", far.extent, take)
        return tuple(self.code)

    def _within_warp(self, total: Access, digit: Digit) -> Var:
        """Add to each total those before it along a digit, and return the sum of the earlier ones alone."""
        way, position = "_down" if self.is_backwards else "_up", self._position(digit)

        def step(number: Expr) -> Body:
            body: list[Stmt] = []
            behind, distance = (build.binary("<<", build.const(unit, INT32), number) for unit in (1, digit.stride))
            other = self._let("other", self._shuffled(way, total, distance), body)
            add = (Store(total, build.add(other, total), self.span),)
            return (*body, *build.guarded(build.binary(">=", position, behind), add, self.span))

        self._mask()
        self._repeat("step", (digit.extent - 1).bit_length(), step)
        other = self._let("other", self._shuffled(way, total, build.const(digit.stride, INT32)), self.code)
        return self._let(
            "earlier", build.select(build.binary(">", position, 0), other, build.const(0, total.dtype)), self.code
        )
