"""Builds the stores, lets and allocations that passes emit."""

from collections.abc import Iterable, Mapping

from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.nodes import Access, Block, Body, Buffer, Expr, Let, Stmt, Store, Var, View
from irtool.ir.traverse import Substitution, map_parts, rewrite, substitute_body, uses, without_hints


def assign(cells: Iterable[Access], values: Iterable[Expr], span: Span | None) -> Body:
    """Store each value in its cell, in that cell's type."""
    return tuple(Store(cell, build.cast(value, cell.dtype), span) for cell, value in zip(cells, values, strict=True))


def emit_let(name: str, value: Expr, body: list[Stmt], span: Span | None) -> Var:
    """Append a let to a body, and return its variable."""
    body.append(let := Let(Var(name, value.dtype), value, span))
    return let.var


def with_buffers(body: Body, buffers: Mapping[Buffer, Buffer]) -> Body:
    """Allocate new buffers in the place of some whose accesses have been rewritten. Their views and hints go."""
    mapping: Substitution = dict(buffers.items())

    def change(stmt: Stmt) -> Body | None:
        if isinstance(stmt, View) and stmt.buffer.storage in buffers:
            mapping[stmt.buffer] = buffers[stmt.buffer.storage]
            return ()
        if isinstance(stmt, Block) and buffers.keys() & uses(stmt):
            return (map_parts(without_hints(stmt), None, lambda inner: rewrite(inner, change)),)
        return None

    return substitute_body(rewrite(body, change), mapping)
