"""The arrays through which a thread's streams pass, and the vector loads and stores that fill and empty them."""

from collections.abc import Set

from irtool.analysis.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.layout import footprint, index_type
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Expr, Store
from irtool.ir.traverse import body_uses, rewrite_accesses
from irtool.ir.types import INT32, INT64
from irtool.passes.scheduling.places import Place
from irtool.passes.scheduling.programs import Program
from irtool.passes.scheduling.streams import Stream, divisor_of


class Holding:
    """`views` gathers the flat views of buffers that the code needs."""

    def __init__(
        self,
        program: Program,
        streams: list[Stream],
        place: Place,
        private: Set[Buffer],
        arithmetic: Simplifier,
        views: dict[Buffer, Buffer],
    ) -> None:
        self.place = place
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
        self.cells = {stream: self._cell(stream) for stream in self.streams}

    def _cell(self, stream: Stream) -> Access:
        place, plan, access = self.place, self.place.plan, stream.access
        name, lanes = f"{access.buffer.stem}_own", build.const(plan.lanes, INT32)
        if stream in self.kept and plan.home == "shared":  # neighbouring threads use neighbouring banks
            shape = (build.mul(place.chunks, plan.steps * plan.lanes), build.const(plan.threads, INT32))
            slot = build.add(build.mul(place.own_step, lanes), place.lane)
            return Access(Buffer(name, access.dtype, shape, "shared"), (slot, place.thread), access.span)
        if stream in self.kept or (stream.fetching and stream not in self.common):
            slot = build.add(build.mul(place.step, lanes), place.lane)
            return Access(Buffer(name, access.dtype, (build.mul(lanes, plan.steps),), "local"), (slot,), access.span)
        return Access(Buffer(name, access.dtype, (lanes,), "local"), (place.lane,), access.span)

    def allocations(self, body: Body) -> Body:
        used = body_uses(body)
        return tuple(Alloc(cell.buffer, self.place.span) for cell in self.cells.values() if cell.buffer in used)

    def _in_memory(self, stream: Stream) -> Access:
        """Spell the element so that its alignment shows."""
        place, plan, buffer = self.place, self.place.plan, stream.access.buffer
        is_shifted = bool(plan.shift and stream.base and divisor_of(stream.base.plus(plan.shift, -1)) % plan.lanes == 0)
        if stream.base is None or plan.is_across or not (is_shifted or self.is_flat):
            return stream.access
        if buffer not in self.views:
            size = self.arithmetic.index(footprint(buffer, index_type(buffer)))
            self.views[buffer] = Buffer(f"{buffer.name}_flat", buffer.dtype, (size,), base=buffer.storage)
        start = self.arithmetic.expr(stream.base, INT64)
        if is_shifted:
            vector = build.add(build.binary("//", start, plan.lanes), place.vector)
            return Access(
                self.views[buffer], (build.add(build.mul(vector, plan.lanes), place.lane),), stream.access.span
            )
        return Access(self.views[buffer], (build.add(start, place.element),), stream.access.span)

    def _moves(self, stores: list[Store]) -> Body:
        return tuple(stmt for store in stores for stmt in self.place.at_elements((store,), "vectorized"))

    def fetches(self, sweep: int, is_common: bool) -> Body:
        """Return the loads of one step, of the streams that rows have in common or else of the others."""
        wanted = [
            each
            for each in self.streams
            if sweep in each.fetching
            and (each in self.common) == is_common
            and (each not in self.kept or sweep == each.using[0])
        ]
        return self._moves([Store(self.cells[each], self._in_memory(each), each.access.span) for each in wanted])

    def stores(self, sweep: int) -> Body:
        """A store is left out if the value is kept until a later one, or if nothing will look for it in memory."""
        wanted = []
        for each in (each for each in self.streams if sweep in each.storing):
            is_fetched_later = each not in self.kept and any(later > sweep for later in each.fetching)
            if is_fetched_later or (each.access.buffer not in self.private and sweep == each.storing[-1]):
                wanted.append(each)
        return self._moves([Store(self._in_memory(each), self.cells[each], each.access.span) for each in wanted])

    def held(self, body: Body, sweep: int) -> Body:
        """Let a sweep's statements use the arrays."""
        own = [each for each in self.streams if sweep in each.using]

        def cell(access: Access) -> Expr:
            return next((self.cells[each] for each in own if same_expr(each.access, access)), access)

        return rewrite_accesses(body, {each.access.buffer for each in own}, cell)
