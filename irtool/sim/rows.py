"""Finds the serial loops whose steps keep to their own rows, and so can be taken all at once."""

from typing import Final

from irtool.ir import build
from irtool.ir.nodes import Alloc, Axis, Block, Body, Expr, For, Function, Let, Stmt, Store
from irtool.ir.traverse import expressions, loads, reads_memory, replace, walk

_AXES: Final = {"blockIdx.x": 1 << 30, "blockIdx.y": 65535, "blockIdx.z": 65535}


def keeps_to_rows(loop: For) -> bool:
    """Tell whether each step has a row of its own in every buffer that the loop writes and does not allocate."""
    statements, names = walk(loop.body), {loop.var}
    for stmt in statements:
        if isinstance(stmt, (Let, Axis)) and stmt.value in names:
            names.add(stmt.var)
    accesses = loads(*(expr for stmt in statements for expr in own_expressions(stmt)))
    inner = {stmt.buffer for stmt in statements if isinstance(stmt, Alloc) and stmt.buffer.space == "local"}
    for storage in {stmt.target.buffer.storage for stmt in statements if isinstance(stmt, Store)} - inner:
        own = [access for access in accesses if access.buffer.storage is storage]
        is_direct = all(access.buffer is storage for access in own) and storage not in loop.stop.uses
        if not is_direct or not any(
            names.issuperset(column) for column in zip(*(each.indices for each in own), strict=True)
        ):
            return False
    return True


def own_expressions(stmt: Stmt) -> list[Expr]:
    return ([stmt.where] if stmt.where else []) if isinstance(stmt, Block) else expressions(stmt)


def with_rows_as_blocks(function: Function) -> Function:
    """Bind the outer loops of a function that has no threads, where that keeps its meaning."""
    on_chip = {stmt.buffer for stmt in function.body if isinstance(stmt, Alloc) and stmt.buffer.space != "global"}

    def bound(stmt: Stmt, axes: list[str]) -> Stmt:
        if not (axes and isinstance(stmt, For) and build.int_value(stmt.start) == 0 and stmt.step == 1):
            return stmt
        steps, inside = build.int_value(stmt.stop), walk(stmt.body)
        reduced = (each.value.uses for each in inside if isinstance(each, Axis) and each.kind == "reduce")
        is_free = (
            (axes[0].endswith("x") and not reads_memory(stmt.stop) if steps is None else steps <= _AXES[axes[0]])
            and not any(stmt.var in each for each in reduced)
            and all(_is_small_local(each) for each in inside if isinstance(each, Alloc))
            and keeps_to_rows(stmt)
        )
        if not is_free:
            return stmt
        body: Body = (bound(stmt.body[0], axes[1:]),) if len(stmt.body) == 1 else stmt.body
        return replace(stmt, kind="thread_binding", thread=axes[0], body=body)

    return function if on_chip else replace(function, body=tuple(bound(stmt, list(_AXES)) for stmt in function.body))


def _is_small_local(alloc: Alloc) -> bool:
    return alloc.buffer.space == "local" and 0 < (build.int_value(build.product(alloc.buffer.shape)) or 0) <= 1024
