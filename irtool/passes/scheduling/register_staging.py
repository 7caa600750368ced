"""Stages a thread's elements of one segment in registers, with vector loads and stores."""

from irtool.ir import build
from irtool.ir.addressing import footprint, index_type
from irtool.ir.equal import same_expr
from irtool.ir.loops import with_own_definitions
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Expr, Store
from irtool.ir.traverse import body_uses, rewrite_accesses
from irtool.ir.types import INT32, INT64
from irtool.passes.scheduling.row_accesses import AnalyzedProgram, RowAccess
from irtool.passes.scheduling.thread_mapping import Segment, ThreadMapping


class RegisterStaging:
    """`views` gathers the flat views of buffers that the code needs.

    An element that is `kept` between passes stays in its `cells`, or else in its `slots` in shared memory.
    """

    def __init__(
        self, analyzed: AnalyzedProgram, mapping: ThreadMapping, segment: Segment, views: dict[Buffer, Buffer]
    ) -> None:
        program, refs, self.private, self.analyzer = analyzed
        self.mapping = mapping
        self.segment = segment
        self.views = views
        self.is_flat = len(program.inner_nest) > 1
        rows, config = program.row_vars, mapping.config
        # What all rows have in common is in the cache, and need not take up registers while it is on its way.
        self.common = {each for each in refs if rows and not rows & each.offset.uses()}
        by_lane = program.rows[-1].var if config.is_across else None
        self.refs = [each for each in refs if by_lane is None or by_lane in each.offset.uses()]
        self.kept = {
            each for each in self.refs if config.cache_scope and len(each.used_in) > 1 and each not in self.common
        }
        is_shared = config.cache_scope == "shared" and segment is mapping.main
        size = build.mul(build.binary("//", program.length, config.lanes), config.lanes)
        slot = build.add(build.mul(segment.vector, config.lanes), mapping.lane)
        self.slots = {
            each: Access(Buffer(f"{each.access.buffer.stem}_kept", each.access.dtype, (size,), "shared"), (slot,))
            for each in self.refs
            if is_shared and each in self.kept
        }
        self.cells = {ref: self._cell(ref) for ref in self.refs}

    @property
    def buffers(self) -> list[Buffer]:
        return [each.buffer for each in (*self.slots.values(), *self.cells.values())]

    def scoped(self, body: Body) -> Body:
        """Give one iteration its own cells. A guard may skip their stores, so older values would else stay in registers."""
        used = body_uses(body)
        cells = (cell.buffer for each, cell in self.cells.items() if each not in self.kept or each in self.slots)
        return with_own_definitions((*(Alloc(each, self.mapping.span) for each in cells if each in used), *body))

    def _cell(self, ref: RowAccess) -> Access:
        mapping, segment, access = self.mapping, self.segment, ref.access
        name, lanes = f"{access.buffer.stem}_{segment.name}", build.const(segment.lanes, INT32)
        if ref in self.kept or (ref.loaded_in and ref not in self.common):
            slot = build.add(build.mul(mapping.unroll_var, lanes), mapping.lane)
            return Access(
                Buffer(name, access.dtype, (build.mul(lanes, segment.unroll),), "local"), (slot,), access.span
            )
        return Access(Buffer(name, access.dtype, (lanes,), "local"), (mapping.lane,), access.span)

    def _in_memory(self, ref: RowAccess) -> Access:
        """Spell the element so that its alignment shows."""
        mapping, config, buffer = self.mapping, self.mapping.config, ref.access.buffer
        is_shifted = bool(config.shift and ref.base and ref.base.plus(config.shift, -1).alignment % config.lanes == 0)
        if ref.base is None or config.is_across or self.segment is not mapping.main or not (is_shifted or self.is_flat):
            return ref.access
        if buffer not in self.views:
            size = self.analyzer.index(footprint(buffer, index_type(buffer)))
            self.views[buffer] = Buffer(f"{buffer.name}_flat", buffer.dtype, (size,), base=buffer.storage)
        start = self.analyzer.expr(ref.base, INT64)
        offset = build.add(start, self.segment.element)
        if is_shifted:
            vector = build.add(build.ceil_div(start, config.lanes), self.segment.vector)
            offset = build.add(build.mul(vector, config.lanes), mapping.lane)
        return Access(self.views[buffer], (offset,), ref.access.span)

    def _move(self, ref: RowAccess, target: Access, source: Access, guard: Expr = build.TRUE) -> Body:
        store = Store(target, source, ref.access.span)
        return self.mapping.at_elements(self.segment, build.guarded(guard, (store,), store.span), "vectorized")

    def loads(self, row_pass: int, is_common: bool) -> Body:
        """Return the loads of one vector, of the elements that all rows have in common or else of the others."""
        made: Body = ()
        for each in (each for each in self.refs if row_pass in each.loaded_in and (each in self.common) == is_common):
            if each not in self.kept or row_pass == each.used_in[0]:
                made += self._move(each, self.cells[each], self._in_memory(each), each.guard)
            elif each in self.slots:
                made += self._move(each, self.cells[each], self.slots[each])
        return made

    def stores(self, row_pass: int) -> Body:
        """A store is left out if the value is kept until a later one, or if nothing will look for it in memory."""
        made: Body = ()
        for each in self.refs:
            is_loaded_later = any(later > row_pass for later in each.loaded_in)
            if each in self.slots and is_loaded_later and row_pass in (each.used_in[0], *each.stored_in):
                made += self._move(each, self.slots[each], self.cells[each])
            is_result = each.access.buffer not in self.private and [row_pass] == each.stored_in[-1:]
            if is_result or (row_pass in each.stored_in and is_loaded_later and each not in self.kept):
                made += self._move(each, self._in_memory(each), self.cells[each])
        return made

    def staged(self, body: Body, row_pass: int) -> Body:
        """Let a pass's statements use the arrays."""
        own = [each for each in self.refs if row_pass in each.used_in]

        def cell(access: Access) -> Expr:
            return next((self.cells[each] for each in own if same_expr(each.access, access)), access)

        return rewrite_accesses(body, {each.access.buffer for each in own}, cell)
