"""Stages a thread's elements of one segment in registers, with vector loads and stores."""

from collections.abc import Set

from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import footprint, index_type
from irtool.ir.equal import same_expr
from irtool.ir.loops import with_own_definitions
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Expr, Store
from irtool.ir.traverse import body_uses, rewrite_accesses
from irtool.ir.types import INT32, INT64
from irtool.passes.scheduling.programs import Program, count_of
from irtool.passes.scheduling.streams import Stream, divisor_of
from irtool.passes.scheduling.thread_mapping import Place, Segment


class Holding:
    """`views` gathers the flat views of buffers that the code needs.

    A stream that is `kept` from sweep to sweep stays in its `cells`, or else in its `slots` in shared memory.
    """

    def __init__(
        self,
        program: Program,
        streams: list[Stream],
        place: Place,
        segment: Segment,
        private: Set[Buffer],
        arithmetic: Simplifier,
        views: dict[Buffer, Buffer],
    ) -> None:
        self.place = place
        self.segment = segment
        self.private = private
        self.arithmetic = arithmetic
        self.views = views
        self.is_flat = len(program.line) > 1
        rows, plan = {loop.var for loop in program.rows}, place.plan
        # What all rows have in common is in the cache, and need not take up registers while it is on its way.
        self.common = {each for each in streams if rows and not rows & each.offset.uses()}
        by_lane = program.rows[-1].var if plan.is_across else None
        self.streams = [each for each in streams if by_lane is None or by_lane in each.offset.uses()]
        self.kept = {each for each in self.streams if plan.home and len(each.using) > 1 and each not in self.common}
        is_shared = plan.home == "shared" and segment is place.main
        size = build.mul(build.binary("//", count_of(program.line), plan.lanes), plan.lanes)
        slot = build.add(build.mul(segment.vector, plan.lanes), place.lane)
        self.slots = {
            each: Access(Buffer(f"{each.access.buffer.stem}_kept", each.access.dtype, (size,), "shared"), (slot,))
            for each in self.streams
            if is_shared and each in self.kept
        }
        self.cells = {stream: self._cell(stream) for stream in self.streams}

    @property
    def buffers(self) -> list[Buffer]:
        return [each.buffer for each in (*self.slots.values(), *self.cells.values())]

    def scoped(self, body: Body) -> Body:
        """Give one iteration its own cells. A guard may skip their stores, so older values would else stay in registers."""
        used = body_uses(body)
        cells = (cell.buffer for each, cell in self.cells.items() if each not in self.kept or each in self.slots)
        return with_own_definitions((*(Alloc(each, self.place.span) for each in cells if each in used), *body))

    def _cell(self, stream: Stream) -> Access:
        place, segment, access = self.place, self.segment, stream.access
        name, lanes = f"{access.buffer.stem}_{segment.name}", build.const(segment.lanes, INT32)
        if stream in self.kept or (stream.fetching and stream not in self.common):
            slot = build.add(build.mul(place.step, lanes), place.lane)
            return Access(Buffer(name, access.dtype, (build.mul(lanes, segment.steps),), "local"), (slot,), access.span)
        return Access(Buffer(name, access.dtype, (lanes,), "local"), (place.lane,), access.span)

    def _in_memory(self, stream: Stream) -> Access:
        """Spell the element so that its alignment shows."""
        place, plan, buffer = self.place, self.place.plan, stream.access.buffer
        is_shifted = bool(plan.shift and stream.base and divisor_of(stream.base.plus(plan.shift, -1)) % plan.lanes == 0)
        if stream.base is None or plan.is_across or self.segment is not place.main or not (is_shifted or self.is_flat):
            return stream.access
        if buffer not in self.views:
            size = self.arithmetic.index(footprint(buffer, index_type(buffer)))
            self.views[buffer] = Buffer(f"{buffer.name}_flat", buffer.dtype, (size,), base=buffer.storage)
        start = self.arithmetic.expr(stream.base, INT64)
        offset = build.add(start, self.segment.element)
        if is_shifted:
            vector = build.add(build.ceil_div(start, plan.lanes), self.segment.vector)
            offset = build.add(build.mul(vector, plan.lanes), place.lane)
        return Access(self.views[buffer], (offset,), stream.access.span)

    def _move(self, stream: Stream, target: Access, source: Access, guard: Expr = build.TRUE) -> Body:
        store = Store(target, source, stream.access.span)
        return self.place.at_elements(self.segment, build.guarded(guard, (store,), store.span), "vectorized")

    def fetches(self, sweep: int, is_common: bool) -> Body:
        """Return the loads of one step, of the streams that rows have in common or else of the others."""
        made: Body = ()
        for each in (each for each in self.streams if sweep in each.fetching and (each in self.common) == is_common):
            if each not in self.kept or sweep == each.using[0]:
                made += self._move(each, self.cells[each], self._in_memory(each), each.guard)
            elif each in self.slots:
                made += self._move(each, self.cells[each], self.slots[each])
        return made

    def stores(self, sweep: int) -> Body:
        """A store is left out if the value is kept until a later one, or if nothing will look for it in memory."""
        made: Body = ()
        for each in self.streams:
            is_fetched_later = any(later > sweep for later in each.fetching)
            if each in self.slots and is_fetched_later and sweep in (each.using[0], *each.storing):
                made += self._move(each, self.slots[each], self.cells[each])
            is_result = each.access.buffer not in self.private and [sweep] == each.storing[-1:]
            if is_result or (sweep in each.storing and is_fetched_later and each not in self.kept):
                made += self._move(each, self._in_memory(each), self.cells[each])
        return made

    def held(self, body: Body, sweep: int) -> Body:
        """Let a sweep's statements use the arrays."""
        own = [each for each in self.streams if sweep in each.using]

        def cell(access: Access) -> Expr:
            return next((self.cells[each] for each in own if same_expr(each.access, access)), access)

        return rewrite_accesses(body, {each.access.buffer for each in own}, cell)
