"""Finds the serial loops whose steps keep to their own rows, and so can be taken all at once."""

from functools import partial
from typing import Final, TypeGuard

from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Axis, Body, Buffer, Expr, For, Function, If, Let, Stmt, Store, View
from irtool.ir.traverse import (
    loads,
    map_parts,
    own_expressions,
    reads_memory,
    replace,
    rewrite_accesses,
    unless_same,
    walk,
)

_AXES: Final = {"blockIdx.x": 1 << 30, "blockIdx.y": 65535, "blockIdx.z": 65535}
_MAX_VARIABLE: Final = 16  # elements


def keeps_to_rows(loop: For) -> bool:
    """Tell whether each step has a row of its own in every buffer that the loop writes."""
    statements, names = walk(loop.body), {loop.var}
    for stmt in statements:
        if isinstance(stmt, (Let, Axis)) and stmt.value in names:
            names.add(stmt.var)
    accesses = loads(*(expr for stmt in statements for expr in own_expressions(stmt)))
    for storage in {stmt.target.buffer.storage for stmt in statements if isinstance(stmt, Store)}:
        own = [access for access in accesses if access.buffer.storage is storage]
        is_direct = all(access.buffer is storage for access in own) and storage not in loop.stop.uses
        if not is_direct or not any(
            names.issuperset(column) for column in zip(*(each.indices for each in own), strict=True)
        ):
            return False
    return True


def with_variables_by_row(function: Function) -> Function:
    """In a function with no threads, give each step of an outer nest its own row of its small variables."""
    return replace(function, body=_by_row(function.body))


def _by_row(statements: Body) -> Body:
    """A nest may also stand in a branch, or among others in a loop over time."""
    made: list[Stmt] = []

    def spread(stmt: Stmt, loops: tuple[For, ...]) -> Stmt:
        if not _is_counted(stmt) or any(loop.var in stmt.stop.uses for loop in loops):
            return stmt
        loops, body = (*loops, stmt), stmt.body
        if len(body) == 1:
            return replace(stmt, body=(spread(body[0], loops),))
        viewed = {each.buffer.storage for each in walk(body) if isinstance(each, View)}
        for alloc in [
            each for each in body if isinstance(each, Alloc) and _is_small(each.buffer) and each.buffer not in viewed
        ]:
            old, row = alloc.buffer, tuple(loop.var for loop in loops)
            new = Buffer(old.name, old.dtype, (*(loop.stop for loop in loops), *old.shape))
            made.append(Alloc(new, alloc.span))
            body = tuple(each for each in body if not (isinstance(each, Alloc) and each.buffer is old))
            body = rewrite_accesses(body, [old], partial(_in_row, new, row))
        return replace(stmt, body=body)

    for stmt in statements:
        known, new = len(made), spread(stmt, ())
        made.append(map_parts(stmt, None, _by_row) if len(made) == known and isinstance(stmt, (For, If)) else new)
    return unless_same(statements, made)


def with_rows_as_blocks(function: Function) -> Function:
    """In a function with no threads, bind the outer loops wherever that keeps its meaning."""

    def bound(stmt: Stmt, axes: list[str]) -> Stmt:
        if not (axes and _is_counted(stmt)):
            return stmt
        inside = walk(stmt.body)
        if (
            (build.int_value(stmt.stop) or _AXES["blockIdx.x"]) > _AXES[axes[0]]
            or any(isinstance(each, Axis) and each.kind == "reduce" and stmt.var in each.value.uses for each in inside)
            or any(isinstance(each, Alloc) for each in inside)
            or not keeps_to_rows(stmt)
        ):
            return stmt
        body: Body = (bound(stmt.body[0], axes[1:]),) if len(stmt.body) == 1 else stmt.body
        return replace(stmt, kind="thread_binding", thread=axes[0], body=body)

    body = with_variables_by_row(function).body
    if any(isinstance(stmt, Alloc) and stmt.buffer.space != "global" for stmt in body):
        return function
    return replace(function, body=tuple(bound(stmt, list(_AXES)) for stmt in body))


def _is_counted(stmt: Stmt) -> TypeGuard[For]:
    return isinstance(stmt, For) and build.int_value(stmt.start) == 0 and stmt.step == 1 and not reads_memory(stmt.stop)


def _is_small(buffer: Buffer) -> bool:
    size = build.int_value(build.product(buffer.shape)) or 0
    return buffer.space == "local" and len(buffer.layout) == len(buffer.shape) and 0 < size <= _MAX_VARIABLE


def _in_row(buffer: Buffer, row: tuple[Expr, ...], access: Access) -> Access:
    return Access(buffer, (*row, *access.indices), access.span)
