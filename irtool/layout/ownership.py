"""The threads that hold each fragment, and the layouts that are written for them."""

from typing import Final

from irtool.analysis.accesses import MemoryAccess, is_fragment
from irtool.analysis.uniformity import Uniformity
from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import Alloc, Body, Buffer, Match, Stmt, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import expressions, targets, walk
from irtool.layout.fragment_layouts import Layout, shape_of, verified
from irtool.layout.thread_mapping import Placement
from irtool.layout.tile_nests import TileNest, TileProgram
from irtool.ops.tile import TileOp
from irtool.syntax.spelling import Speller

MAX_REPLICATED: Final = 64


class Fragments:
    """`homeless` gives, for a fragment that cannot be in registers, a statement that shows it and the reason.

    Statements outside tile operations use those in `loose`, so each thread must hold the whole of one.
    """

    def __init__(self, survey: TileProgram) -> None:
        statements = walk(survey.function.body)
        self.allocs = {s.buffer: s for s in statements if isinstance(s, Alloc) and is_fragment(s.buffer)}
        self.users: dict[Buffer, list[TileNest]] = {buffer: [] for buffer in self.allocs}
        self.threads: dict[Buffer, range] = {}
        self.homeless: dict[Buffer, tuple[Stmt, str]] = {}
        self.loose: dict[Buffer, Stmt] = {}
        for stmt in statements:
            if isinstance(stmt, (View, Match)) and is_fragment(stmt.buffer):
                self.homeless[stmt.buffer.storage] = stmt, "this is a view of it"
        for operation in survey.operations:
            for buffer in dict.fromkeys(use.buffer.storage for use in operation.fragments):
                self.users[buffer].append(operation)
                if self.threads.setdefault(buffer, operation.threads) != operation.threads:
                    self.homeless[buffer] = operation.stmt, "other threads use it here"
        for use in survey.loose_uses():
            buffer, stmt = use.buffer.storage, use.stmt
            self.loose.setdefault(buffer, stmt)
            if not self._is_for_all(survey, buffer, stmt, use.above):
                self.homeless[buffer] = stmt, "this uses it outside any tile operation"
        self.written: dict[Buffer, tuple[Layout, int]] = {}
        """Each layout that is given, with its number of slots."""
        for buffer, alloc in self.allocs.items():
            if alloc.layout and buffer in self.threads:
                self.written[buffer] = verified(alloc, len(self.threads[buffer]))
                if buffer in self.loose and any(self.written[buffer][0].axes):
                    self.homeless[buffer] = self.loose[buffer], "this needs every thread to hold all of it"
                if buffer in self.homeless:
                    stmt, reason = self.homeless[buffer]
                    message = f"`{buffer.name}` cannot have this layout"
                    raise Diagnostic("illegal", message, alloc.span, also=[(stmt.span, reason)], help="leave it out")

    def _is_for_all(self, survey: TileProgram, buffer: Buffer, stmt: Stmt, above: Body) -> bool:
        """Tell whether a statement works if each of a fragment's threads has a whole copy of it."""
        crew = survey.crews.of(stmt, above)
        if crew.threads is None or is_op(stmt, TileOp):
            return False
        own = self.threads.setdefault(buffer, crew.threads)
        size = Layout(shape := shape_of(self.allocs[buffer]), ((),) * len(shape), 1).slots
        if size > MAX_REPLICATED and not self.allocs[buffer].layout:
            return False
        if all(target.buffer is not buffer for target in targets(stmt)):
            return own.start <= crew.threads.start and crew.threads.stop <= own.stop
        return crew.threads == own and is_alike(survey, stmt, above)

    def conflict(self, placement: Placement, misfit: MemoryAccess) -> Diagnostic:
        first, *rest = [self.allocs[use.buffer] for use in (placement.anchor, misfit) if use]
        labels = [(alloc.span, Speller().fragment(alloc.layout)) for alloc in (first, *rest) if alloc.layout]
        names = " and ".join(dict.fromkeys(f"`{alloc.buffer.name}`" for alloc in (first, *rest)))
        return Diagnostic(
            "illegal",
            f"with the layouts of {names}, no thread holds all that a step of this needs",
            placement.operation.stmt.span,
            also=labels,
            help="leave a layout out for infer-layouts to choose, or copy through shared memory",
        )


def is_alike(survey: TileProgram, stmt: Stmt, above: Body) -> bool:
    """Tell whether all the threads of a statement's crew run it, with the same values."""
    crew = survey.crews.of(stmt, above)
    return not Uniformity(above[:1], crew.decided).of(*crew.others, *expressions(stmt))
