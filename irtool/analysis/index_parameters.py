"""Finds the parameters whose values become indices or loop bounds, and so cannot be drawn freely."""

from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple

from irtool.analysis.effects import accesses_in, inputs, tests_of
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import (
    Access,
    Axis,
    Body,
    Buffer,
    Call,
    Const,
    Expr,
    For,
    Function,
    Intrinsic,
    Let,
    Stmt,
    Store,
    Var,
)
from irtool.ir.operation import is_op
from irtool.ir.traverse import loads, operands, paths, targets, walk
from irtool.ops.async_copy import AsyncCopy
from irtool.ops.atomic import AtomicOp
from irtool.ops.composite import is_composite
from irtool.ops.pointer import PointerOp, pointer_of
from irtool.ops.tile import COPY

_Scales = dict[Buffer, float]
"""The parameters that a value comes from, each with what it was divided by on the way. A remainder counts as `inf`."""


class IndexUse(NamedTuple):
    """`extents` bound its values. One that gives loops their starts, or rows their two ends, `rises`.

    One that `scatters` says where a store goes, and it `accumulates` if that store builds on what was there.
    """

    extents: list[Expr]
    rises: bool = False
    scatters: bool = False
    accumulates: bool = False


def _merged(*parts: _Scales) -> _Scales:
    return {param: min(each.get(param, inf) for each in parts) for part in parts for param in part}


def _scales(expr: Expr, carried: dict[Var | Buffer, _Scales]) -> _Scales:
    """A test passes no value on: the data of an argmax is no index."""
    if expr.dtype.is_bool or not expr.uses:
        return {}
    if is_composite(expr):
        return _merged(*(_scales(each, carried) for each in operands(expr)[2:]))
    if isinstance(expr, (Access, Var)):
        return carried.get(expr.buffer.storage if isinstance(expr, Access) else expr, {})
    found = _merged(*(_scales(each, carried) for each in operands(expr)))
    match expr:
        case Call("//" | "/" | ">>", (_, by)) if (amount := build.int_value(by) or 0) > 0:
            factor = 1 << min(amount, 32) if expr.op == ">>" else amount
            return {param: scale * factor for param, scale in found.items()}
        case Call("*", (Const(by), _) | (_, Const(by))) if expr.dtype.is_int and by > 0:
            least = 0 if by < 1 << 16 else 1  # a larger factor may be a hash's, which wraps
            return {param: max(least if param.dtype.is_int else 1, scale / by) for param, scale in found.items()}
        case Call("%" | "truncmod" | "&", (_, by)) if not _scales(by, carried):
            return dict.fromkeys(found, inf)
        case Call("min" | "max"):  # a float that is clamped is data, and may be anything
            return {param: scale for param, scale in found.items() if param.dtype.is_int}
    return found


def index_params(function: Function) -> dict[Buffer, IndexUse]:
    statements = walk(function.body)
    carried: dict[Var | Buffer, _Scales] = {param: {param: 1} for param in function.buffer_params}

    def params_in(*exprs: Expr) -> _Scales:
        return _merged(*(_scales(expr, carried) for expr in exprs))

    for stmt in statements * 2:  # the second time round, for what loops carry
        if isinstance(stmt, (Let, Axis, Store)):
            holder = stmt.target.buffer.storage if isinstance(stmt, Store) else stmt.var
            carried[holder] = _merged(carried.get(holder, {}), params_in(stmt.value))
        elif isinstance(stmt, Intrinsic) and stmt.op is COPY:
            holder = stmt.target.buffer.storage
            carried[holder] = _merged(carried.get(holder, {}), params_in(stmt.source))
        elif is_op(stmt, AsyncCopy):
            holder, source = (stmt.op.buffer(stmt, name).storage for name in ("dst", "src"))
            carried[holder] = _merged(carried.get(holder, {}), carried.get(source, {}))
        elif is_op(stmt, AtomicOp):  # a counter's old value may be an index
            for old in stmt.targets[1:]:
                carried[old.buffer.storage] = _merged(carried.get(old.buffer.storage, {}), params_in(stmt.target))
        elif isinstance(stmt, For):
            carried[stmt.var] = params_in(stmt.start, stmt.stop)
    loops = [stmt for stmt in statements if isinstance(stmt, For)]
    extents: dict[Buffer, list[Expr]] = {param: [] for loop in loops for param in carried[loop.var]}
    wrapped: dict[Buffer, list[Expr]] = {}
    for access in *accesses_in(statements), *_pointed_at(statements):
        for index, extent in zip(access.indices, access.buffer.shape, strict=True):
            for param, scale in params_in(index).items():
                if scale < 1:
                    extents.setdefault(param, []).append(build.binary("//", extent, round(1 / scale)))
                elif scale < 1 << 16:
                    extents.setdefault(param, []).append(build.mul(extent, int(scale)))
                elif param.dtype.is_int:
                    wrapped.setdefault(param, []).append(extent)
    starts = params_in(*(loop.start for loop in loops)).keys() | _row_pointers(accesses_in(statements))
    stores = [stmt for stmt in statements if isinstance(stmt, Store)]
    scattering = params_in(*(index for store in stores for index in store.target.indices))
    accumulating = _accumulating(function.body, params_in)
    return {
        param: IndexUse(bounds, param in starts, param in scattering, param in accumulating)
        for param, bounds in (wrapped | extents).items()
    }


def _pointed_at(statements: Iterable[Stmt]) -> list[Access]:
    return [
        pointer_of(stmt.op.arg(stmt, name)).plus(stmt.op.offset(stmt, name)).element()
        for stmt in statements
        if is_op(stmt, PointerOp)
        for name in stmt.op.pointers
    ]


def _row_pointers(accesses: Iterable[Access]) -> set[Buffer]:
    """Return the arrays that are read at both `i` and `i + 1`, as for the two ends of a row."""
    places: dict[Buffer, list[Expr]] = {}
    for access in accesses:
        if len(access.indices) == 1 and access.buffer.dtype.is_int and access.buffer.space == "global":
            places.setdefault(access.buffer, []).append(access.indices[0])
    return {
        buffer.storage
        for buffer, indices in places.items()
        for index in indices
        if isinstance(index, Call) and index.op == "+" and build.int_value(index.args[1]) == 1
        if any(same_expr(index.args[0], other) for other in indices)
    }


def _accumulating(body: Body, params_in: Callable[..., _Scales]) -> set[Buffer]:
    """Return the parameters that index both a store, and a load of that memory on which the store depends."""

    def indexed(*accesses: Access) -> set[tuple[Buffer, Buffer]]:
        return {(each.buffer.storage, param) for each in accesses for param in params_in(*each.indices)}

    gathers: dict[Var | Buffer, set[tuple[Buffer, Buffer]]] = {}
    """The indexed loads that each symbol's value depends on, as their memory and the index's parameter."""
    found: set[Buffer] = set()
    for stmt, above in [*paths(body)] * 2:
        if is_op(stmt, AtomicOp) and len(stmt.targets) > 1:
            continue  # with repeated indices, an atomic's old value would depend on the order
        exprs = [*inputs(stmt), *(test for outer in above for test in tests_of(outer))]
        loaded = indexed(*loads(*exprs)).union(*(gathers.get(symbol, ()) for expr in exprs for symbol in expr.uses))
        found |= {param for _, param in loaded & indexed(*targets(stmt))}
        for holder in [stmt.var] if isinstance(stmt, (Let, Axis)) else [each.buffer.storage for each in targets(stmt)]:
            gathers.setdefault(holder, set()).update(loaded)
    return found
