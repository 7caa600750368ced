"""Expands a kernel's on-chip memory for a CPU: one array for the block, with a slot for each thread's own values."""

from collections.abc import Set
from math import lcm

from irtool.analysis.effects import accesses_in, declared_variables
from irtool.analysis.limits import require_known_size
from irtool.ir import build
from irtool.ir.addressing import flat_index, footprint, resized
from irtool.ir.loops import fused_index
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Expr, For, Let, Stmt, Store, Var, View
from irtool.ir.traverse import map_operands, map_parts, rewrite, walk
from irtool.ir.types import INT32, INT64, UINT8, DType


class ThreadStorage:
    """Rewrites a kernel's code. `declarations` then holds what must go at the top of the block.

    `live_across` are the lets and local buffers whose values outlive a loop over the threads. The rest of those that
    the kernel declares stay as they are, unless they have views.
    """

    def __init__(self, threads: list[For], body: Body, live_across: Set[Var | Buffer]) -> None:
        self.span = threads[0].span
        self.thread = fused_index(threads, INT32)
        self.count = build.product(build.cast(loop.stop, INT32) for loop in threads)
        statements = walk(body)
        self.inner = {loop.var for loop in threads} | declared_variables(body)
        self.views = {stmt.buffer for stmt in statements if type(stmt) is View}
        self.lets = {
            stmt.var: build.register(stmt.var.name, stmt.var.dtype)
            for stmt in statements
            if type(stmt) is Let and stmt.var in live_across
        }
        local = {stmt.buffer for stmt in statements if type(stmt) is Alloc and stmt.buffer.space == "local"}
        self.kept = local - live_across - {view.storage for view in self.views}
        self.recast: dict[Buffer, set[DType]] = {}
        for access in accesses_in(statements):
            if access.buffer.dtype is not (storage := access.buffer.storage).dtype:
                self.recast.setdefault(storage, {storage.dtype}).add(access.buffer.dtype)
        self.declarations: list[Stmt] = []
        self._arrays: dict[tuple[Buffer, DType], Buffer] = {}

    def body(self, body: Body) -> Body:
        def change(stmt: Stmt) -> Body:
            if isinstance(stmt, (Alloc, View)):
                return (stmt,) if stmt.buffer in self.kept else ()
            if isinstance(stmt, Let) and stmt.var in self.lets:
                stmt = Store(self.lets[stmt.var], stmt.value, stmt.span)
            return (map_parts(stmt, self.expr, self.body),)

        return rewrite(body, change)

    def expr(self, expr: Expr) -> Expr:
        if type(expr) is Var and expr in self.lets:
            expr = self.lets[expr]
        if type(expr) is not Access or expr.buffer in self.kept:
            return map_operands(expr, self.expr)
        buffer = expr.buffer
        if buffer.space == "global" and buffer not in self.views:
            return map_operands(expr, self.expr)
        index = self.expr(flat_index(expr))
        if buffer.space == "local":
            index = build.add(build.mul(self.thread, self._length(buffer.storage, buffer.dtype)), index)
        return Access(self._array(buffer.storage, buffer.dtype), (index,), expr.span)

    def _length(self, storage: Buffer, dtype: DType) -> Expr:
        """Return how many elements of a type one copy of some memory holds. Views need each copy to be aligned."""
        elements = footprint(storage, INT64 if storage.space == "global" else INT32)
        if storage not in self.recast:
            return elements
        unit = lcm(*(each.bytes for each in self.recast[storage])) if storage.space == "local" else 1
        units = build.ceil_div(build.mul(elements, storage.dtype.bytes), unit)
        return resized(build.mul(units, unit), UINT8, dtype)

    def _array(self, storage: Buffer, dtype: DType) -> Buffer:
        if (storage, dtype) not in self._arrays:
            length = build.mul(self._length(storage, dtype), self.count if storage.space == "local" else 1)
            require_known_size(storage, length.uses.isdisjoint(self.inner), self.span)
            is_owner = storage.space != "global" and dtype is storage.dtype
            base = None if is_owner else storage if storage.space == "global" else self._array(storage, storage.dtype)
            array = Buffer(storage.stem, dtype, (length,), base.scope if base else "local", base)
            self.declarations.append(View(array, self.span) if base else Alloc(array, self.span))
            self._arrays[storage, dtype] = array
        return self._arrays[storage, dtype]
