"""Finds the threads that own each fragment, its declared layout, and the fragments that spill to shared memory."""

from typing import Final

from irtool.analysis.accesses import MemoryAccess, is_fragment
from irtool.analysis.uniformity import Uniformity
from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import Alloc, Body, Buffer, Match, Stmt, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import expressions, targets, walk
from irtool.layout.fragment_layouts import Layout, shape_of, verified
from irtool.layout.loop_layouts import LoopLayout
from irtool.layout.tile_nests import TileProgram
from irtool.ops.tile import TileOp
from irtool.syntax.spelling import Speller

MAX_REPLICATED: Final = 64


class Fragments:
    """`spilled` gives, for a fragment that cannot be in registers, a statement that shows it and the reason.

    Statements outside tile operations use those in `scalar_users`, so each thread must hold the whole of one.
    """

    def __init__(self, program: TileProgram) -> None:
        statements = walk(program.function.body)
        self.allocs = {s.buffer: s for s in statements if isinstance(s, Alloc) and is_fragment(s.buffer)}
        self.users = {buffer: program.users.get(buffer, []) for buffer in self.allocs}
        self.threads: dict[Buffer, range] = {}
        self.spilled: dict[Buffer, tuple[Stmt, str]] = {}
        self.scalar_users: dict[Buffer, Stmt] = {}
        for stmt in statements:
            if isinstance(stmt, (View, Match)) and is_fragment(stmt.buffer):
                self.spilled[stmt.buffer.storage] = stmt, "this is a view of it"
        for buffer, operations in program.users.items():
            for operation in operations:
                if self.threads.setdefault(buffer, operation.threads) != operation.threads:
                    self.spilled[buffer] = operation.stmt, "other threads use it here"
        for use in program.scalar_uses():
            buffer, stmt = use.buffer.storage, use.stmt
            self.scalar_users.setdefault(buffer, stmt)
            if not self._is_for_all(program, buffer, stmt, use.above):
                self.spilled[buffer] = stmt, "this uses it outside any tile operation"
        self.written: dict[Buffer, tuple[Layout, int]] = {}
        """Each layout that is given, with its number of slots."""
        for buffer, alloc in self.allocs.items():
            if alloc.layout and buffer in self.threads:
                self.written[buffer] = verified(alloc, len(self.threads[buffer]))
                if buffer in self.scalar_users and any(self.written[buffer][0].axes):
                    self.spilled[buffer] = self.scalar_users[buffer], "this needs every thread to hold all of it"
                if buffer in self.spilled:
                    stmt, reason = self.spilled[buffer]
                    message = f"`{buffer.name}` cannot have this layout"
                    raise Diagnostic("illegal", message, alloc.span, also=[(stmt.span, reason)], help="leave it out")

    def _is_for_all(self, program: TileProgram, buffer: Buffer, stmt: Stmt, above: Body) -> bool:
        """Tell whether a statement works if each of a fragment's threads has a whole copy of it."""
        active = program.active_threads.of(stmt, above)
        if active.threads is None or is_op(stmt, TileOp):
            return False
        own = self.threads.setdefault(buffer, active.threads)
        size = Layout(shape := shape_of(self.allocs[buffer]), ((),) * len(shape), 1).slots
        if size > MAX_REPLICATED and not self.allocs[buffer].layout:
            return False
        if all(target.buffer is not buffer for target in targets(stmt)):
            return own.start <= active.threads.start and active.threads.stop <= own.stop
        return active.threads == own and is_uniform(program, stmt, above)

    def conflict(self, loop_layout: LoopLayout, mismatch: MemoryAccess) -> Diagnostic:
        first, *rest = [self.allocs[use.buffer] for use in (loop_layout.anchor, mismatch) if use]
        labels = [(alloc.span, Speller().fragment(alloc.layout)) for alloc in (first, *rest) if alloc.layout]
        names = " and ".join(dict.fromkeys(f"`{alloc.buffer.name}`" for alloc in (first, *rest)))
        return Diagnostic(
            "illegal",
            f"with the layouts of {names}, no thread holds all that an iteration of this needs",
            loop_layout.operation.stmt.span,
            also=labels,
            help="leave a layout out for infer-layouts to choose, or copy through shared memory",
        )


def is_uniform(program: TileProgram, stmt: Stmt, above: Body) -> bool:
    """Tell whether all of a statement's active threads run it, with the same values."""
    active = program.active_threads.of(stmt, above)
    return not Uniformity(above[:1], active.decided).of(*active.others, *expressions(stmt))
