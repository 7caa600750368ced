"""Replaces the builtins of `irtool.ops.expanded` with their expansions, and keeps the state that they share."""

from collections.abc import Sequence
from typing import Any

from irtool.analysis.active_threads import ActiveThreads, is_thread_loop
from irtool.analysis.tile_statements import in_turns
from irtool.diagnostics import Diagnostic, Span, count
from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Call, Expr, For, Stmt, View
from irtool.ir.operation import with_spelling
from irtool.ir.traverse import paths, replace, rewrite, uses
from irtool.ir.types import DType
from irtool.ir.verify import require_integer
from irtool.link.frames import Frame
from irtool.link.pointers import Address
from irtool.ops.expanded import Expanded


def record_for(name: str) -> Expanded | None:
    return next((each for each in with_spelling(name) if isinstance(each, Expanded)), None)


class Expander:
    """The `Site` of each call in one frame."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._loops: list[For] = []
        self._pending: dict[str, Access] = {}
        self.variables: set[Buffer] = set()
        """All the state that has been allocated."""
        self.statement: Stmt

    @property
    def span(self) -> Span | None:
        return self._frame.span

    @property
    def threads(self) -> list[tuple[Expr, Expr]]:
        by_axis = {loop.thread: loop for loop in self._loops}
        return [(self._frame.expr(loop.var), self._frame.expr(loop.stop)) for _, loop in sorted(by_axis.items())]

    def run(self, *statements: Stmt) -> None:
        self._frame.run_before(statements)

    def state(self, name: str, dtype: DType) -> Access:
        if not self._loops:
            raise self._frame.refusal("this must be inside the kernel's loops over its threads")
        return self._pending.setdefault(name, build.register(name, dtype))

    def enter(self, stmt: Stmt) -> None:
        self.statement = stmt
        if isinstance(stmt, For) and is_thread_loop(stmt):
            self._loops.append(stmt)

    def leave(self, stmt: Stmt, linked: Body) -> Body:
        """State is allocated at the start of the innermost loop over threads."""
        if not is_thread_loop(stmt):
            return linked
        self._loops.pop()
        (loop,), allocs = linked, [Alloc(cell.buffer, stmt.span) for cell in self._pending.values()]
        assert isinstance(loop, For)
        self._pending = {}
        self.variables.update(alloc.buffer for alloc in allocs)
        return (replace(loop, body=(*allocs, *loop.body)),)

    def expanded(self, op: Expanded, args: Sequence[Expr]) -> Expr:
        if not len(op.forms) - op.optional <= len(args) <= len(op.forms):
            raise self._frame.refusal(f"`T.{op.name}` with {count(len(args), 'operand')} is not supported")
        operands = [self._operand(op, form, arg) for form, arg in zip(op.forms, args, strict=False) if form != "-"]
        value = op.expand(self, *operands)
        return build.cast(value, op.result_type(args)) if value else build.ZERO

    def _operand(self, op: Expanded, form: str, arg: Expr) -> Any:
        match form, arg:
            case "s", Call(text) if text.startswith("string:"):
                return text.removeprefix("string:")
            case "p", Call("builtin:access_ptr" | "builtin:address_of", (Access() as element, *_)):
                return self._frame.expr(element)
            case "p", _ if isinstance(start := self._frame.value(arg), Address):
                storage, dtype = start.storage, start.dtype.scalar
                memory = Buffer(storage.name, dtype, (start.capacity(dtype),), storage.scope, storage)
                self.run(View(memory, self.span))
                return Access(memory, (start.elements(dtype, self.span),), self.span)
            case "s" | "p", _:
                wanted = "a string" if form == "s" else "a pointer"
                raise Diagnostic("type", f"`T.{op.name}` takes {wanted} here", self.span)
        value = self._frame.expr(arg)
        if form == "i":
            require_integer(value, f"an operand of `T.{op.name}`", self.span)
        return value

    def with_fixed_turns(self, body: Body) -> Body:
        """What an iteration gets from its thread's state depends on which thread runs it, so no layout may choose."""
        if not self.variables:
            return body
        active_threads, changes = ActiveThreads(body), dict[Stmt, Body]()
        for stmt, above in paths(body):
            if isinstance(stmt, For) and stmt.kind == "parallel" and self.variables & uses(stmt):
                changes[stmt] = (in_turns(stmt, stmt, above, active_threads),)
        return rewrite(body, changes.get)
