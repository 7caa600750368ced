"""Builds the stores and lets that passes emit."""

from collections.abc import Iterable

from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Expr, Let, Stmt, Store, Var


def assign(cells: Iterable[Access], values: Iterable[Expr], span: Span | None) -> Body:
    """Store each value in its cell, in that cell's type."""
    return tuple(Store(cell, build.cast(value, cell.dtype), span) for cell, value in zip(cells, values, strict=True))


def emit_let(name: str, value: Expr, body: list[Stmt], span: Span | None) -> Var:
    """Append a let to a body, and return its variable."""
    body.append(let := Let(Var(name, value.dtype), value, span))
    return let.var
