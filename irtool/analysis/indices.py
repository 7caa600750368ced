"""The integer parameters whose values become indices or loop bounds, and so cannot be drawn freely."""

from typing import NamedTuple

from irtool.ir.nodes import Access, Axis, Buffer, Expr, For, Function, Let, Store, Var
from irtool.ir.traverse import expressions, loads, operands, walk


class IndexUse(NamedTuple):
    """`extents` are the dimensions it indexes. One that gives loops their starts, as row pointers do, `rises`."""

    extents: list[Expr]
    rises: bool


def index_params(function: Function) -> dict[Buffer, IndexUse]:
    statements = walk(function.body)
    carried: dict[Var | Buffer, set[Buffer]] = {
        param: {param} for param in function.buffer_params if param.dtype.is_int
    }

    def params_in(*exprs: Expr) -> set[Buffer]:
        """A test passes no value on: the data of an argmax is no index."""
        found: set[Buffer] = set()
        for expr in (expr for expr in exprs if expr.dtype.is_int and expr.uses):
            if isinstance(expr, (Access, Var)):
                found |= carried.get(expr.buffer.storage if isinstance(expr, Access) else expr, set())
            else:
                found |= params_in(*operands(expr))
        return found

    if not carried:
        return {}
    for stmt in statements * 2:  # the second time round, for what loops carry
        if isinstance(stmt, (Let, Axis, Store)):
            holder = stmt.target.buffer.storage if isinstance(stmt, Store) else stmt.var
            carried.setdefault(holder, set()).update(params_in(stmt.value))
        elif isinstance(stmt, For):
            carried[stmt.var] = params_in(stmt.start, stmt.stop)
    loops = [stmt for stmt in statements if isinstance(stmt, For)]
    starts = params_in(*(loop.start for loop in loops))
    found = {param: IndexUse([], param in starts) for loop in loops for param in carried[loop.var]}
    for access in loads(*(expr for stmt in statements for expr in expressions(stmt))):
        for index, extent in zip(access.indices, access.buffer.shape, strict=True):
            for param in params_in(index):
                found.setdefault(param, IndexUse([], False)).extents.append(extent)
    return found
