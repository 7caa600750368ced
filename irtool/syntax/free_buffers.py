"""Reads `x = T.Buffer(...)`, which a printer writes wherever a buffer is named outside the scope of its allocation.

A block's attributes name it before an allocation with `data=x.data`. And a pass may leave a use after that scope.
"""

from functools import cached_property

from irtool.ir.equal import same_exprs
from irtool.ir.nodes import Alloc, Body, Buffer, Stmt, View
from irtool.ir.traverse import rewrite
from irtool.syntax import buffers
from irtool.syntax.context import Context
from irtool.syntax.lines import nested
from irtool.syntax.tree import Syntax


def _owner(call: Syntax) -> str:
    """Return the `x` of a call's `data=x.data`."""
    given = (each.parts[1] for each in call.parts[1] if each.kind == "keyword" and each.parts[0] == "data")
    return next((each.parts.removesuffix(".data") for each in given if each.kind == "name"), "")


def _has_data(call: Syntax) -> bool:
    return any(each.kind == "keyword" and each.parts[0] == "data" for each in call.parts[1])


def _with_data(call: Syntax, name: str) -> Syntax:
    given = [each for each in call.parts[1] if each.kind != "keyword" or each.parts[0] != "data"]
    data = Syntax("keyword", call.span, ("data", Syntax("name", call.span, name)))
    return call._replace(parts=(call.parts[0], [*given, data]))


def _are_alike(a: Buffer, b: Buffer) -> bool:
    return (a.dtype, a.scope) == (b.dtype, b.scope) and same_exprs(a.layout, b.layout)


class FreeBuffers:
    def __init__(self, context: Context, lines: list[Syntax]) -> None:
        self._context, self._lines = context, lines
        self._views: dict[buffers.Pointer | None, list[tuple[Syntax, Syntax]]] = {}
        """The names and the declarations that wait for an allocation."""
        self._waiting: buffers.Pointer | None = None
        self._allocations: dict[str, Alloc] = {}
        self._escaped: dict[Buffer, Alloc] = {}

    @cached_property
    def _allocated_later(self) -> set[str]:
        values = (line.parts[1] for line in nested(self._lines) if line.kind == "assign")
        return {
            _owner(each) for each in values if each.kind == "call" and self._context.builtin(each) in buffers.ALLOCATORS
        }

    def declares(self, name: Syntax, call: Syntax) -> bool:
        """Read a declaration that needs no statement where it stands, and tell whether it was one."""
        context, owner = self._context, _owner(call)
        if isinstance(pointer := context.names.get(owner), buffers.Pointer):
            self._views.setdefault(pointer, []).append((name, call))
        elif context.builtin(call) != "Buffer" or _has_data(call):
            return False
        elif name.parts not in self._allocated_later:
            return self._is_earlier(name, buffers.declaration(context, name.parts, call).buffer)
        else:
            self._views[pointer := buffers.Pointer()] = [(name, call)]
        context.define(name, pointer)
        context.names[f"{name.parts}.data"] = pointer
        return True

    def is_early(self, region: Syntax) -> bool:
        """Tell whether a block's hint names a buffer that is only allocated later."""
        base = region.parts[0] if region.kind == "index" else region
        return base.kind == "name" and isinstance(self._context.names.get(base.parts), buffers.Pointer)

    def _is_earlier(self, name: Syntax, buffer: Buffer) -> bool:
        alloc = self._allocations.get(buffer.name)
        if alloc is None or alloc.of_block or any(size.uses for size in buffer.layout):
            return False
        if not _are_alike(own := alloc.buffer, buffer):
            return False
        self._escaped[own] = alloc
        self._context.define(name, own)
        return True

    def is_repeated(self, name: Syntax, call: Syntax) -> bool:
        """Tell whether a pass has copied an allocation into its own scope. The views of the one are the other's too."""
        known = self._context.names.get(name.parts)
        if not isinstance(known, Buffer) or known.base or known.space != "local":
            return False
        return _are_alike(known, buffers.allocation(self._context, name.parts, call, False).buffer)

    def allocation(self, name: Syntax, call: Syntax, of_block: bool) -> Alloc | View:
        """One at memory that is allocated already is a view."""
        known = self._context.names.get((owner := _owner(call)) or name.parts)
        self._waiting = known if isinstance(known, buffers.Pointer) else None
        self._context.names.pop(f"{name.parts}.data", None)
        if owner and isinstance(known, Buffer):
            return buffers.declaration(self._context, name.parts, call)
        if owner and self._waiting:
            call = _with_data(call, owner)
        alloc = self._allocations[name.parts] = buffers.allocation(self._context, name.parts, call, of_block)
        if owner and self._waiting and self._waiting not in self._views:  # a later view may name it by its handle
            self._context.define(Syntax("name", call.span, owner), alloc.buffer)
        return alloc

    def views(self, buffer: Buffer) -> Body:
        """Declare the views that have waited for the buffer which has just been allocated."""
        context, made, waiting = self._context, list[Stmt](), self._views.get(self._waiting, ())
        for name, call in waiting:
            context.names.pop(f"{name.parts}.data", None)
            if name.parts != buffer.name:
                made.append(view := buffers.declaration(context, name.parts, _with_data(call, buffer.name)))
                context.define(name, view.buffer)
        self._waiting = None
        return tuple(made)

    def hoisted(self, body: Body) -> Body:
        """Move to the top the allocations that are used after their scope."""
        if not self._escaped:
            return body
        rest = rewrite(body, lambda stmt: () if isinstance(stmt, Alloc) and stmt.buffer in self._escaped else None)
        return *self._escaped.values(), *rest
