"""The loops in which one thread takes its steps of a tile operation."""

from collections.abc import Iterable
from math import gcd
from typing import Final, NamedTuple

from irtool.analysis.thread_groups import Digit
from irtool.ir import build
from irtool.ir.bounds import within_bounds
from irtool.ir.loops import enclose
from irtool.ir.nodes import Body, Expr, For, LoopKind, Stmt, Var
from irtool.ir.traverse import Substitution, rewrite, substitute_body, targets
from irtool.ir.types import INT32
from irtool.layout.fragment_layouts import slot_digits, value_of
from irtool.layout.thread_mapping import Placement, Track

_MAX_UNROLLED: Final = 4  # where no fragment needs its slots to be constants


class Leg(NamedTuple):
    """A thread's way along one track. `loops` are empty, and `lanes` is the last of them if it takes neighbours."""

    track: Track
    loops: list[For]
    lanes: For | None
    guard: Expr
    below: int = 0
    """How many of the loops take what lies between a thread and the next."""


class Sweep:
    """`values` gives each of the operation's variables in terms of the legs' loops and the thread's `rank`."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.operation = operation = placement.operation
        self.span = operation.stmt.span
        self.count = len(operation.threads)
        self.rank = build.sub(operation.crew.number, operation.threads.start)
        self.values: Substitution = {}
        self.legs = [self._leg(track) for track in placement.tracks]

    def digit(self, digit: Digit) -> Expr:
        return value_of(digit, self.rank, self.count)

    def is_first(self, digits: Iterable[Digit]) -> Expr:
        return build.all_of(
            build.binary("<", self.rank, digit.stride)
            if digit.span == self.count > digit.extent
            else build.binary("==", self.digit(digit), 0)
            for digit in digits
        )

    def _leg(self, track: Track) -> Leg:
        name = track.var.name if track.var else "row"
        span = max((each.stride * each.extent for each in track.spreads), default=1)
        steps: list[tuple[int, Expr]] = [
            (d.stride, build.const(d.extent, INT32)) for d in slot_digits(track.spreads, span)
        ]
        steps.append((span, build.ceil_div(track.size, span)))
        # A run of neighbours that is longer than a vector is taken a vector at a time.
        run, is_last = build.int_value(steps[0][1]) or 1, track.var is next(reversed(self.operation.extents), track)
        if steps[0][0] == 1 and is_last and 1 < (lanes := gcd(run, self.operation.vector)) < run:
            steps[:1] = [(1, build.const(lanes, INT32)), (lanes, build.const(run // lanes, INT32))]
        position: Expr = build.ZERO
        for each in track.spreads:
            position = build.add(position, build.mul(self.digit(each.of_thread), each.stride))
        loops, lane = [], None
        for stride, extent in reversed(steps):
            if (count := build.int_value(extent)) != 1:
                is_short = count is not None and (
                    count <= _MAX_UNROLLED or stride == 1 < span or self.operation.fragments
                )
                kind: LoopKind = "unroll" if is_short else "serial"
                loops.append(
                    build.loop(
                        Var(f"{name}_lane" if stride == 1 < len(steps) else name, extent.dtype),
                        extent,
                        (),
                        self.span,
                        kind,
                    )
                )
                position = build.add(position, build.mul(loops[-1].var, stride))
                lane = (
                    loops[-1]
                    if stride == 1 and is_last and (count or 0) in range(2, self.operation.vector + 1)
                    else None
                )
        if track.var is None:
            return Leg(track, loops, None, build.binary("==", position, track.offset))
        step = self.values[track.var] = build.cast(build.sub(position, track.offset), track.var.dtype)
        guard = build.all_of(build.in_range(step, self.operation.extents[track.var]))
        first = track.spreads[0].stride if track.spreads else 0
        return Leg(track, loops, lane, guard, sum(stride < first for stride, _ in steps))

    def store(self, store: Stmt, writers: Expr) -> Body:
        """Every copy of a fragment is stored to. Memory that threads share is left to the `writers`."""
        is_own = all(target.buffer.space == "local" for target in targets(store))
        return (store,) if is_own else build.guarded(writers, (store,), store.span)

    def each_step(self, body: Body) -> Body:
        """Return the loops that run a body for each of the thread's iterations."""
        operation, is_first = self.operation, self.is_first(self.placement.copies)
        body, guards = within_bounds(body), [leg.guard for leg in self.legs]
        if any(use.is_store for use in operation.fragments):

            def change(stmt: Stmt) -> Body | None:
                return self.store(stmt, is_first) if targets(stmt) else None

            body = rewrite(body, change)
        else:
            guards.insert(0, is_first)
        lanes = [leg.lanes for leg in self.legs if leg.lanes]
        loops = [loop for leg in self.legs for loop in leg.loops if loop not in lanes]
        body = build.guarded(build.all_of(guards), substitute_body(body, self.values), self.span)
        return enclose([*loops, *map(vectorized, lanes)], body)


def vectorized(loop: For) -> For:
    return build.loop(loop.var, loop.stop, loop.body, loop.span, "vectorized")
