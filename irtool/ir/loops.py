"""Finds perfect loop nests, counts their iterations, and rebuilds or copies them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from irtool.ir import build
from irtool.ir.nodes import Alloc, Body, Buffer, Expr, For, Let, Stmt, Var
from irtool.ir.traverse import (
    Substitution,
    reads_memory,
    replace,
    substitute,
    substitute_body,
    substitute_in,
    unless_same,
    walk,
)
from irtool.ir.types import DType


class LoopNest(NamedTuple):
    """Loops that are directly inside each other, outermost first, and the body of the last."""

    loops: tuple[For, ...]
    body: Body

    @property
    def statements(self) -> Body:
        return enclose(self.loops, self.body)


def perfect_nest(body: Body, accepts: Callable[[For, tuple[For, ...]], bool]) -> LoopNest:
    """Go into each loop that is the whole of a body, as long as `accepts` takes it, given the loops around it."""
    loops: tuple[For, ...] = ()
    while len(body) == 1 and type(loop := body[0]) is For and accepts(loop, loops):
        loops, body = (*loops, loop), loop.body
    return LoopNest(loops, body)


def is_rectangular(loop: For, outer: tuple[For, ...]) -> bool:
    """Tell whether a loop's bounds are free of the variables of some loops around it."""
    return not any(each.var in loop.start.uses or each.var in loop.stop.uses for each in outer)


def parallel_nest(loop: For) -> LoopNest:
    return perfect_nest((loop,), lambda inner, outer: inner.kind == "parallel" and is_rectangular(inner, outer))


def rectangular_nest(stmt: Stmt) -> LoopNest:
    """Return the nest whose bounds are all known when it starts. A statement that is no loop gives an empty one."""

    def accepts(loop: For, outer: tuple[For, ...]) -> bool:
        return not outer or (is_rectangular(loop, outer) and not any(map(reads_memory, (loop.start, loop.stop))))

    return perfect_nest((stmt,), accepts)


def is_normalized(loop: For) -> bool:
    """Tell whether a loop counts from 0 in steps of 1."""
    return loop.step == 1 and build.int_value(loop.start) == 0


def fresh_buffer(buffer: Buffer) -> Buffer:
    """Return a buffer that is like another, but has memory of its own."""
    return replace(buffer, hints=dict(buffer.hints))


def repeat_loops(loops: Sequence[For], body: Body) -> Body:
    """Put a body in copies of some loops, which have variables of their own."""
    fresh: Substitution = {loop.var: Var(loop.var.name, loop.var.dtype) for loop in loops}
    body = substitute_body(body, fresh)
    for loop in reversed(loops):
        start, stop = substitute(loop.start, fresh), substitute(loop.stop, fresh)
        body = (replace(loop, var=fresh[loop.var], start=start, stop=stop, body=body, annotations={}),)
    return body


def with_own_variables(body: Body) -> Body:
    """Copy a body with new variables for its lets and loops, so that one function can hold both."""
    fresh: Substitution = {}

    def copy(stmt: Stmt) -> Stmt:
        if isinstance(stmt, (Let, For)):
            fresh[stmt.var] = Var(stmt.var.name, stmt.var.dtype)
            stmt = replace(stmt, var=fresh[stmt.var])
        return substitute_in(stmt, fresh, lambda inner: tuple(map(copy, inner)))

    return tuple(map(copy, body))


def with_own_definitions(body: Body) -> Body:
    """Like `with_own_variables`, with new buffers for its allocations too."""
    body = with_own_variables(body)
    buffers = (stmt.buffer for stmt in walk(body) if isinstance(stmt, Alloc))
    return substitute_body(body, {each: fresh_buffer(each) for each in buffers})


def enclose(nest: Sequence[For], body: Body) -> Body:
    """Put a body inside loops, given outermost first, in the place of their own."""
    for loop in reversed(nest):
        body = (replace(loop, body=unless_same(loop.body, list(body))),)
    return body


def trip_count(loop: For) -> Expr:
    count = build.ceil_div(build.sub(loop.stop, loop.start), loop.step)
    return build.binary("max", count, 0) if not count.uses else count


def extent_of(loop: For) -> Expr:
    """Return how many iterations a normalized loop makes. Its bound may be negative."""
    if (value := build.int_value(loop.stop)) is not None and value >= 0:
        return loop.stop
    return build.apply("max", loop.stop, build.const(0, loop.stop.dtype))


def fused_index(loops: Sequence[For], dtype: DType) -> Expr:
    """Return the number of the current iteration of a nest of normalized loops."""
    index: Expr = build.const(0, dtype)
    for loop in loops:
        index = build.add(build.mul(index, build.cast(loop.stop, dtype)), build.cast(loop.var, dtype))
    return index
