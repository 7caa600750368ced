"""Nests of loops: finding them, counting their steps, and putting bodies in them."""

from irtool.ir import build
from irtool.ir.nodes import Alloc, Body, Buffer, Expr, For, Let, Stmt, Var
from irtool.ir.traverse import Substitution, replace, substitute, substitute_body, substitute_in, unless_same, walk


def repeat_loops(loops: list[For], body: Body) -> Body:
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
    return substitute_body(body, {each: replace(each, hints=dict(each.hints)) for each in buffers})


def enclose(nest: list[For], body: Body) -> Body:
    """Put a body inside loops, given outermost first, in the place of their own."""
    for loop in reversed(nest):
        body = (replace(loop, body=unless_same(loop.body, list(body))),)
    return body


def parallel_nest(loop: For) -> list[For]:
    """Return the parallel loops that are directly inside each other, and whose bounds do not move."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], For) and inner.kind == "parallel":
        if any(outer.var in inner.start.uses | inner.stop.uses for outer in nest):
            break
        nest.append(inner)
    return nest


def steps_of(loop: For) -> Expr:
    steps = build.ceil_div(build.sub(loop.stop, loop.start), loop.step)
    return build.binary("max", steps, 0) if not steps.uses else steps


def extent_of(loop: For) -> Expr:
    """Return how many steps a loop from 0 takes. Its bound may be negative."""
    value = build.int_value(loop.stop)
    return (
        loop.stop
        if value is not None and value >= 0
        else build.apply("max", loop.stop, build.const(0, loop.stop.dtype))
    )


def perfect_nest(loop: For) -> tuple[list[For], Body]:
    """Return the loops that are directly inside each other and whose bounds do not move, and the body of the last."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], For):
        bounds = inner.start.uses | inner.stop.uses
        if any(outer.var in bounds for outer in nest) or any(isinstance(each, Buffer) for each in bounds):
            break
        nest.append(inner)
    return nest, nest[-1].body
