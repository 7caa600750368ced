"""Builds the loops in which one thread runs its iterations of a tile operation."""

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
from irtool.layout.loop_layouts import AxisMapping, LoopLayout

_MAX_UNROLLED: Final = 4  # where no fragment needs its slots to be constants


class AxisLoops(NamedTuple):
    """A thread's loops along one axis. They have no bodies, and `lanes` is the last of them if it is contiguous."""

    mapping: AxisMapping
    loops: list[For]
    lanes: For | None
    guard: Expr
    below: int = 0
    """How many of the loops take what lies between a thread and the next."""


class TileLoops:
    """`values` gives each of the operation's variables in terms of the axes' loops and the thread's `rank`."""

    def __init__(self, loop_layout: LoopLayout) -> None:
        self.loop_layout = loop_layout
        self.operation = operation = loop_layout.operation
        self.span = operation.stmt.span
        self.count = len(operation.threads)
        self.rank = build.sub(operation.active.number, operation.threads.start)
        self.values: Substitution = {}
        self.axes = [self._axis_loops(mapping) for mapping in loop_layout.mappings]

    def digit(self, digit: Digit) -> Expr:
        return value_of(digit, self.rank, self.count)

    def is_first(self, digits: Iterable[Digit]) -> Expr:
        return build.all_of(
            build.binary("<", self.rank, digit.stride)
            if digit.span == self.count > digit.extent
            else build.binary("==", self.digit(digit), 0)
            for digit in digits
        )

    def _axis_loops(self, mapping: AxisMapping) -> AxisLoops:
        name = mapping.var.name if mapping.var else "row"
        span = max((each.stride * each.extent for each in mapping.splits), default=1)
        levels: list[tuple[int, Expr]] = [
            (d.stride, build.const(d.extent, INT32)) for d in slot_digits(mapping.splits, span)
        ]
        levels.append((span, build.ceil_div(mapping.size, span)))
        # A run of neighbours that is longer than a vector is taken a vector at a time.
        run = build.int_value(levels[0][1]) or 1
        is_last = mapping.var is next(reversed(self.operation.extents), mapping)
        if levels[0][0] == 1 and is_last and 1 < (lanes := gcd(run, self.operation.vector)) < run:
            levels[:1] = [(1, build.const(lanes, INT32)), (lanes, build.const(run // lanes, INT32))]
        position: Expr = build.ZERO
        for each in mapping.splits:
            position = build.add(position, build.mul(self.digit(each.of_thread), each.stride))
        loops, lane = [], None
        for stride, extent in reversed(levels):
            if (count := build.int_value(extent)) != 1:
                is_short = count is not None and (
                    count <= _MAX_UNROLLED or stride == 1 < span or self.operation.fragments
                )
                kind: LoopKind = "unroll" if is_short else "serial"
                var = Var(f"{name}_lane" if stride == 1 < len(levels) else name, extent.dtype)
                loops.append(build.loop(var, extent, (), self.span, kind))
                position = build.add(position, build.mul(var, stride))
                is_vector = stride == 1 and is_last and (count or 0) in range(2, self.operation.vector + 1)
                lane = loops[-1] if is_vector else None
        if mapping.var is None:
            return AxisLoops(mapping, loops, None, build.binary("==", position, mapping.offset))
        iteration = self.values[mapping.var] = build.cast(build.sub(position, mapping.offset), mapping.var.dtype)
        guard = build.all_of(build.in_range(iteration, self.operation.extents[mapping.var]))
        first = mapping.splits[0].stride if mapping.splits else 0
        return AxisLoops(mapping, loops, lane, guard, sum(stride < first for stride, _ in levels))

    def store(self, store: Stmt, writers: Expr) -> Body:
        """Every copy of a fragment is stored to. Memory that threads share is left to the `writers`."""
        is_own = all(target.buffer.space == "local" for target in targets(store))
        return (store,) if is_own else build.guarded(writers, (store,), store.span)

    def each_iteration(self, body: Body) -> Body:
        """Return the loops that run a body for each of the thread's iterations."""
        operation, is_first = self.operation, self.is_first(self.loop_layout.copies)
        body, guards = within_bounds(body), [axis.guard for axis in self.axes]
        if any(use.is_store for use in operation.fragments):
            body = rewrite(body, lambda stmt: self.store(stmt, is_first) if targets(stmt) else None)
        else:
            guards.insert(0, is_first)
        lanes = [axis.lanes for axis in self.axes if axis.lanes]
        loops = [loop for axis in self.axes for loop in axis.loops if loop not in lanes]
        body = build.guarded(build.all_of(guards), substitute_body(body, self.values), self.span)
        return enclose([*loops, *map(vectorized, lanes)], body)


def vectorized(loop: For) -> For:
    return build.loop(loop.var, loop.stop, loop.body, loop.span, "vectorized")
