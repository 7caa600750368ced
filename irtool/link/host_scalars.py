"""Gives the host the local scalars that steer its launches: their extents, and the loops and branches around them.

Such a scalar gets the scope "host". Whatever reads one, and stores to none, takes its value from a let just before.
"""

from irtool.analysis.accesses import viewed, written
from irtool.analysis.effects import accesses_in, tests_of
from irtool.analysis.kernels import HOST, is_bound, launches_a_grid
from irtool.analysis.uniformity import is_private_scalar
from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Axis, Block, Body, Buffer, Function, Let, Stmt, Store, Var
from irtool.ir.traverse import (
    map_body,
    map_parts,
    paths,
    replace,
    rewrite,
    rewrite_accesses,
    substituted,
    targets,
    uses,
    without_hints,
)


def with_host_scalars(function: Function) -> Function:
    if not (scalars := _steering(function.body)):
        return function
    moved = {each: replace(each, scope=HOST, hints={}) for each in scalars}
    return replace(function, body=substituted(_through_lets(_hintless(function.body), scalars), moved))


def _steering(body: Body) -> list[Buffer]:
    """Return the memory that launches depend on, if the host can keep all of it."""
    places = list(paths(body))
    outside = {stmt for stmt, above in places if not any(map(is_bound, above))}
    lets = {stmt.var for stmt in outside if isinstance(stmt, Let)}
    needed: set[Var | Buffer] = set()
    for stmt, _ in places:
        is_grid = stmt in outside and launches_a_grid(stmt)
        if is_grid or is_bound(stmt):
            needed.update(*(test.uses for test in tests_of(stmt)))
        if is_grid and is_bound(stmt):
            needed |= lets & uses(stmt)
    known = 0
    while known < len(needed):
        known = len(needed)
        for stmt, above in reversed(places):
            if isinstance(stmt, (Let, Axis)) and stmt.var in needed:
                needed |= stmt.value.uses
            elif any(target.buffer.storage in needed for target in targets(stmt)):
                if type(stmt) is not Store or stmt not in outside:
                    return []
                needed.update(uses(stmt), *(test.uses for outer in above for test in tests_of(outer)))
    buffers = {each for each in needed if isinstance(each, Buffer)}
    own = [stmt.buffer for stmt, _ in places if type(stmt) is Alloc and stmt in outside and stmt.buffer in buffers]
    indices = (at for each in accesses_in(stmt for stmt, _ in places) if each.buffer in own for at in each.indices)
    is_plain = all(map(is_private_scalar, own)) and all(build.int_value(at) == 0 for at in indices)
    return own if is_plain and set(own) - viewed(body) == buffers else []


def _hintless(body: Body) -> Body:
    return rewrite(body, lambda s: (map_parts(without_hints(s), None, _hintless),) if isinstance(s, Block) else None)


def _through_lets(body: Body, scalars: list[Buffer]) -> Body:
    def change(stmt: Stmt) -> Body:
        if not written((stmt,)).isdisjoint(scalars) or isinstance(stmt, Axis):
            return (map_parts(stmt, None, lambda inner: _through_lets(inner, scalars)),)
        lets = {
            each: Let(Var(f"{each.name}_now", each.dtype), Access(each, (build.ZERO,) * len(each.shape)), stmt.span)
            for each in scalars
            if each in uses(stmt)
        }
        return *lets.values(), *rewrite_accesses((stmt,), lets, lambda access: lets[access.buffer].var)

    return map_body(body, change)
