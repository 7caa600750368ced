"""Where a thread of a planned kernel is: its row, its steps along the line, and the tests that they are real."""

from irtool.analysis.simplifier import Simplifier
from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.loops import enclose, repeat_loops
from irtool.ir.nodes import Body, Expr, For, Let, LoopKind, Var
from irtool.ir.traverse import Substitution, replace, substitute, substituted
from irtool.ir.types import INT32, INT64
from irtool.passes.scheduling.plans import Plan
from irtool.passes.scheduling.programs import Program, count_of
from irtool.passes.scheduling.streams import divisor_of


def _digits(loops: tuple[For, ...], number: Expr) -> Substitution:
    values: Substitution = {}
    for loop in reversed(loops):
        extent = build.cast(loop.stop, number.dtype)
        values[loop.var] = build.cast(number if loop is loops[0] else build.binary("%", number, extent), loop.var.dtype)
        number = build.binary("//", number, extent)
    return values


class Place:
    """`thread` numbers those of a row. A thread's steps are counted by `chunk`, `step` and `lane`.

    `values` gives the program's own variables in terms of these, and `element` the position along the line.
    """

    def __init__(self, program: Program, plan: Plan, arithmetic: Simplifier, is_split: bool, span: Span | None) -> None:
        self.plan = plan
        self.span = span
        self.along, self.across = (1, plan.lanes) if plan.is_across else (plan.lanes, 1)
        count, self.length = count_of(program.rows), count_of(program.line)
        padding = plan.lanes - divisor_of(plan.shift) if plan.shift else 0
        longest = build.const(plan.bound, self.length.dtype) if plan.bound else self.length
        chunks = build.ceil_div(build.ceil_div(build.add(longest, padding), self.along), plan.threads * plan.steps)
        self.parts = build.const(plan.parts, INT32) if plan.parts else chunks
        if plan.parts and chunks.uses:
            self.parts = build.cast(build.apply("min", chunks, build.const(plan.parts, chunks.dtype)), INT32)
        parts = self.parts if is_split else build.ONE
        self.chunks = build.ceil_div(chunks, plan.parts) if plan.parts else build.ONE
        blocks = build.ceil_div(count, plan.rows * self.across)
        block, self.part, self.chunk = (
            Var("block", blocks.dtype),
            Var("part", parts.dtype),
            Var("chunk", self.chunks.dtype),
        )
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

        first_row = build.mul(build.add(build.mul(block, plan.rows), own_row), self.across)
        self.row = build.add(first_row, self.lane) if plan.is_across else first_row
        self.rank = (
            build.add(build.mul(self.thread, plan.rows), own_row)
            if plan.is_across
            else build.add(build.mul(own_row, plan.threads), self.thread)
        )
        self.is_row = build.binary("<", first_row, count) if program.rows and plan.rows > 1 else build.TRUE
        self.values = _digits(program.rows, self.row)

        self.own_step = build.add(build.mul(self.chunk, plan.steps), self.step)
        done = build.mul(build.mul(build.cast(self.part, self.length.dtype), self.chunks), plan.steps)
        self.vector = build.add(build.mul(build.add(done, self.own_step), plan.threads), self.thread)
        first = build.mul(self.vector, self.along)
        self.element = first if plan.is_across else build.add(first, self.lane)
        self.lets: Body = ()
        if plan.shift:
            start, skipped = substitute(arithmetic.expr(plan.shift, INT64), self.values), Var("skipped", INT32)
            self.lets = (Let(skipped, build.cast(build.binary("%", start, plan.lanes), INT32), span),)
            self.element = build.sub(self.element, build.cast(skipped, self.length.dtype))
        self.values |= _digits(program.line, self.element)
        is_whole = not plan.shift and (build.int_value(self.length) or 1) % self.along == 0
        self.is_vector = build.all_of([self.is_row, build.binary("<", first, self.length) if is_whole else build.TRUE])
        inside = build.in_range(self.element, self.length)
        self.is_lane = build.TRUE if is_whole else build.all_of(inside)

    def over_lanes(self, body: Body, kind: LoopKind = "unroll", lanes: int = 0) -> Body:
        return (
            repeat_loops([build.loop(self.lane, lanes or self.plan.lanes, (), self.span, kind)], body) if body else ()
        )

    def at_elements(self, body: Body, kind: LoopKind = "unroll") -> Body:
        """Run statements at each real element of a vector."""
        inside = build.guarded(self.is_lane, substituted(body, self.values), self.span)
        return build.guarded(self.is_vector, self.over_lanes(inside, kind), self.span)

    def in_rows(self, body: Body, test: Expr = build.TRUE, kind: LoopKind = "unroll") -> Body:
        """Run statements for each of a thread's real rows."""
        inside = self.over_lanes(substituted(body, self.values), kind, self.across)
        return build.guarded(build.all_of([test, self.is_row]), inside, self.span)

    def over_steps(self, body: Body) -> Body:
        return repeat_loops([build.loop(self.step, self.plan.steps, (), self.span, "unroll")], body) if body else ()

    def over_chunks(self, body: Body) -> Body:
        return repeat_loops([build.loop(self.chunk, self.chunks, (), self.span)], body)

    def launched(self, body: Body) -> Body:
        return enclose(self.loops, substituted((*self.lets, *body), self.absent))
