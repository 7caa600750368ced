"""Maps thread and block indices to a row and to elements of its line, with bounds guards.

A line is cut into segments: its whole, aligned vectors, and the few elements before and after them, which go one to a
thread. So a guard is always for a whole vector, and never for a lane.
"""

from math import gcd

from irtool.analysis.accesses import written
from irtool.analysis.effects import may_fault
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.loops import enclose, repeat_loops, with_own_definitions
from irtool.ir.nodes import SELF_SYNCHRONIZED, Attr, Body, Expr, For, LoopKind, Stmt, Var, node
from irtool.ir.traverse import Substitution, replace, substitute, substituted
from irtool.ir.types import INT32, INT64, ceil_div
from irtool.passes.reducing.folding import emit_let
from irtool.passes.scheduling.launch_config import Plan
from irtool.passes.scheduling.programs import Program, count_of
from irtool.passes.scheduling.streams import divisor_of


def _digits(loops: tuple[For, ...], number: Expr) -> Substitution:
    values: Substitution = {}
    for loop in reversed(loops):
        extent = build.cast(loop.stop, number.dtype)
        values[loop.var] = build.cast(number if loop is loops[0] else build.binary("%", number, extent), loop.var.dtype)
        number = build.binary("//", number, extent)
    return values


def _blocks(program: Program, plan: Plan) -> Expr:
    """Return how many blocks it takes to cover the rows."""
    return build.ceil_div(count_of(program.rows), plan.rows * plan.across)


@node
class Segment:
    """A part of the line, of which a thread takes `steps` vectors of `lanes` elements at a time.

    `vector` numbers those from the segment's start, and `element` is a lane's position in the line. `values` gives the
    program's own variables. A vector is there if `is_real`.
    """

    name: str
    lanes: int
    steps: int
    vector: Expr
    element: Expr
    values: Substitution
    is_real: Expr


class Division:
    """How a plan divides the work among blocks: `parts` share a row, each with `chunks` iterations along it.

    `lets` work out, on the host, what depends on symbolic sizes.
    """

    def __init__(self, program: Program, plan: Plan, span: Span | None) -> None:
        self.span, self.lets = span, list[Stmt]()
        length = count_of(program.line)
        longest = build.const(plan.bound, INT32) if plan.bound and plan.home == "local" else length
        self.chunks = build.ceil_div(build.binary("//", longest, plan.along), plan.threads * plan.steps)
        self.parts: Expr = build.ONE
        if not plan.parts:
            self.parts, self.chunks = build.binary("max", self.chunks, 1), build.ONE
        elif plan.parts > 1:
            most: Expr = build.const(plan.parts, INT32)
            if plan.is_for_all_rows:
                most = build.ceil_div(most, build.binary("max", _blocks(program, plan), 1))
            self.parts = self._named(
                "parts", build.cast(build.binary("max", build.binary("min", self.chunks, most), 1), INT32)
            )
            self.chunks = self._named("chunks", build.ceil_div(self.chunks, self.parts))

    def _named(self, name: str, value: Expr) -> Expr:
        return emit_let(name, value, self.lets, self.span) if value.uses else value


class Place:
    """`thread` numbers those of a row. A thread's iterations are counted by `chunk`, `step` and `lane`.

    `values` gives the rows' variables in terms of these. `segments` are in the line's order, and `main` is one of them.
    That one takes `chunks` iterations. All of a chunk's vectors are there if it `is_full`.
    """

    def __init__(
        self, program: Program, plan: Plan, division: Division, arithmetic: Simplifier, is_split: bool
    ) -> None:
        self.plan = plan
        self.span = span = division.span
        self.parts, count = division.parts, count_of(program.rows)
        parts = self.parts if is_split else build.ONE
        blocks = _blocks(program, plan)
        block, self.part = Var("block", blocks.dtype), Var("part", parts.dtype)
        own_row, self.thread, self.step, self.lane = (Var(name, INT32) for name in ("row", "thread", "step", "lane"))

        grid = [(var, extent) for var, extent in ((block, blocks), (self.part, parts)) if build.int_value(extent) != 1]
        shape = [(self.thread, plan.threads), (own_row, plan.rows)][:: -1 if plan.is_across else 1]
        axes = [
            *zip(grid or [(block, blocks)], ("blockIdx.x", "blockIdx.y"), strict=False),
            *zip([each for each in shape if each[1] > 1], ("threadIdx.x", "threadIdx.y"), strict=False),
        ]
        loops = [
            replace(build.loop(var, extent, (), span, "thread_binding"), thread=axis) for (var, extent), axis in axes
        ]
        self.loops = sorted(loops, key=lambda loop: (loop.thread.startswith("thread"), loop.thread.endswith("x")))
        self.absent: Substitution = {
            var: build.const(0, var.dtype)
            for var in (block, self.part, own_row, self.thread)
            if all(var is not loop.var for loop in loops)
        }

        first_row = build.mul(build.add(build.mul(block, plan.rows), own_row), plan.across)
        self.row = build.add(first_row, self.lane) if plan.is_across else first_row
        self.rank = (
            build.add(build.mul(self.thread, plan.rows), own_row)
            if plan.is_across
            else build.add(build.mul(own_row, plan.threads), self.thread)
        )
        self.is_row = build.binary("<", first_row, count) if program.rows and plan.rows > 1 else build.TRUE
        self.values = _digits(program.rows, self.row)
        self.lets: list[Stmt] = []
        self.is_ragged = program.is_ragged
        self._cut(program.line, division, arithmetic)

    def _let(self, name: str, value: Expr) -> Expr:
        """Name a value of the row, which is 0 past the last row if it could fault there."""
        value = substitute(value, self.values)
        if not isinstance(value, Var) and value.uses:
            value = build.if_then_else(self.is_row, value, build.const(0, value.dtype)) if may_fault(value) else value
            return emit_let(name, value, self.lets, self.span)
        return value

    def _cut(self, line: tuple[For, ...], division: Division, arithmetic: Simplifier) -> None:
        plan, length, chunks = self.plan, count_of(line), division.chunks
        known = build.int_value(length)
        if known is None:
            length = build.binary("max", length, 0)
            length = self._let("length", build.cast(length, INT32) if plan.bound else length)
        head: Expr = build.ZERO
        alignment = gcd(plan.along, divisor_of(plan.shift)) if plan.shift else plan.along
        if plan.shift:
            head = build.cast(build.binary("%", arithmetic.expr(plan.shift.times(-1), INT64), plan.along), INT32)
            if may_fault(head):
                head = build.if_then_else(build.binary(">", length, 0), head, build.ZERO)
            head = self._let("head", build.cast(build.binary("min", head, length), INT32))
        vectors = self._let("vectors", build.binary("//", build.sub(length, head), plan.along))
        if known is None and plan.parts == 1 and plan.home != "local":  # in terms of the row's own, narrow length
            chunks = build.ceil_div(build.binary("//", length, plan.along), plan.threads * plan.steps)
        self.chunk, self.chunks = Var("chunk", chunks.dtype), chunks

        def segment(name: str, lanes: int, steps: int, at: Expr, first: Expr, *tests: Expr) -> Segment:
            element = build.add(first, self.lane) if lanes > 1 and not plan.is_across else first
            values = self.values | _digits(line, element)
            return Segment(name, lanes, steps, at, element, values, build.all_of([self.is_row, *tests]))

        def edge(name: str, most: int, start: Expr, end: Expr, part: Expr) -> list[Segment]:
            at = build.add(build.mul(self.step, plan.threads), self.thread)
            tests = build.binary("==", self.part, part), build.binary("<", first := build.add(start, at), end)
            return [segment(name, 1, ceil_div(most, plan.threads), at, first, *tests)] if most else []

        chunk = build.add(build.mul(build.cast(self.part, length.dtype), chunks), self.chunk)
        at = build.add(build.mul(build.add(build.mul(chunk, plan.steps), self.step), plan.threads), self.thread)
        first, end = (build.add(head, build.mul(each, plan.along)) for each in (at, vectors))
        self.main = segment("own", plan.lanes, plan.steps, at, first, build.binary("<", at, vectors))
        self.is_full = build.binary("<=", build.mul(build.add(chunk, 1), plan.steps * plan.threads), vectors)
        last = build.sub(self.parts, 1) if self.part not in self.absent else build.ZERO
        longest_tail = plan.along - gcd(alignment, known or 1) if plan.shift or not known else known % plan.along
        self.segments = [
            *edge("head", plan.along - alignment, build.ZERO, head, build.ZERO),
            self.main,
            *edge("tail", longest_tail, end, length, last),
        ]

    def over_lanes(self, body: Body, lanes: int, kind: LoopKind = "unroll") -> Body:
        return repeat_loops([build.loop(self.lane, lanes, (), self.span, kind)], body) if body else ()

    def at_elements(self, segment: Segment, body: Body, kind: LoopKind = "unroll") -> Body:
        """Run statements at each element of a vector, if that is real."""
        inside = substituted(with_own_definitions(body), segment.values)
        made = build.guarded(segment.is_real, self.over_lanes(inside, segment.lanes, kind), self.span)
        # Only one thread ever touches an element that is stored to. These indices would hide that from insert-barriers.
        if (self.is_ragged or len(self.segments) > 1) and any(each.space == "global" for each in written(made)):
            return (Attr(0, SELF_SYNCHRONIZED, True, made, self.span),)
        return made

    def in_rows(self, body: Body, test: Expr = build.TRUE, kind: LoopKind = "unroll") -> Body:
        """Run statements for each of a thread's real rows."""
        inside = self.over_lanes(substituted(body, self.values), self.plan.across, kind)
        return build.guarded(build.all_of([test, self.is_row]), inside, self.span)

    def over_steps(self, segment: Segment, body: Body) -> Body:
        return repeat_loops([build.loop(self.step, segment.steps, (), self.span, "unroll")], body) if body else ()

    def over_chunks(self, body: Body) -> Body:
        return repeat_loops([build.loop(self.chunk, self.chunks, (), self.span)], body)

    def launched(self, body: Body) -> Body:
        return enclose(self.loops, substituted((*self.lets, *body), self.absent))
