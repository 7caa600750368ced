"""Generic walks and rewrites. A rewrite returns whatever it leaves untouched as the same object."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from operator import attrgetter, is_
from typing import Any, TypeAlias, TypeVar

from irtool.ir.nodes import (
    NOTHING,
    Access,
    Alloc,
    Allreduce,
    Attr,
    Block,
    Body,
    Buffer,
    Call,
    Expr,
    Function,
    Intrinsic,
    Match,
    Stmt,
    Store,
    Symbols,
    Var,
    View,
)
from irtool.ir.operation import operator

_N = TypeVar("_N")
_S = TypeVar("_S", bound=Stmt)

Substitution: TypeAlias = dict[Var | Buffer, Any]
"""Maps a variable to an expression, and a buffer to a buffer."""


def replace(node: _N, **changes: object) -> _N:
    """Return a node with some fields changed, or the node itself if none differs."""
    for name, value in changes.items():
        if getattr(node, name) is not value:
            return _rebuilt(node, changes)
    return node


def _rebuilt(node: _N, changes: dict[str, object]) -> _N:
    cls: Any = type(node)
    fields_of, places = _fields(cls)
    fields = list(fields_of(node))
    for name, value in changes.items():
        fields[places[name]] = value
    changed: _N = cls(*fields)
    return changed


@cache
def _fields(cls: Any) -> tuple[Callable[[object], tuple[object, ...]], dict[str, int]]:
    return attrgetter(*cls.__match_args__), {name: at for at, name in enumerate(cls.__match_args__)}


def unless_same(old: tuple[_N, ...], new: list[_N]) -> tuple[_N, ...]:
    return old if len(old) == len(new) and all(map(is_, old, new)) else tuple(new)


# Expressions


def operands(expr: Expr) -> tuple[Expr, ...]:
    return expr.args if type(expr) is Call else expr.indices if type(expr) is Access else ()


def map_operands(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    old = operands(expr)
    new = unless_same(old, [change(operand) for operand in old])
    if new is old:
        return expr
    if type(expr) is Access:
        return Access(expr.buffer, new, expr.span)
    assert type(expr) is Call
    return Call(expr.op, new, expr.dtype)


def subexpressions(*roots: Expr) -> Iterator[Expr]:
    """Yield every expression inside the roots, parents first, from left to right."""
    stack = list(reversed(roots))
    while stack:
        expr = stack.pop()
        yield expr
        if type(expr) is Call:
            stack += expr.args[::-1]
        elif type(expr) is Access:
            stack += expr.indices[::-1]


def is_larger(nodes: int, *roots: Expr) -> bool:
    """Tell whether expressions, written out, have more than so many nodes. The rest are not counted."""
    return any(islice(subexpressions(*roots), nodes, None))


def reads_memory(expr: Expr) -> bool:
    return Buffer in map(type, expr.uses)


def has_warp_call(*exprs: Expr) -> bool:
    for expr in exprs:
        if type(expr) is Call:
            if operator(expr.op).is_collective or has_warp_call(*expr.args):
                return True
        elif type(expr) is Access and has_warp_call(*expr.indices):
            return True
    return False


def loads(*roots: Expr) -> list[Access]:
    found: list[Access] = []
    for expr in roots:
        if type(expr) is Access:
            found += loads(*expr.indices)
            found.append(expr)
        elif type(expr) is Call and reads_memory(expr):
            found += loads(*expr.args)
    return found


def substitute(expr: Expr, mapping: Mapping[Any, Any]) -> Expr:
    """Replace variables and buffers."""
    if mapping.keys().isdisjoint(expr.uses):
        return expr
    if type(expr) is Call:
        return Call(expr.op, tuple([substitute(arg, mapping) for arg in expr.args]), expr.dtype)
    if type(expr) is Access:
        indices = tuple([substitute(index, mapping) for index in expr.indices])
        return Access(mapping.get(expr.buffer, expr.buffer), indices, expr.span)
    replacement: Expr = mapping[expr]
    return replacement


# Statements


def expressions(stmt: Stmt) -> list[Expr]:
    """Return a statement's own expressions, its targets among them, but not those of its bodies."""
    found: list[Expr] = []
    for name in stmt.EXPRS:
        value = getattr(stmt, name)
        if type(value) is tuple:
            found += value
        elif value is not None:
            found.append(value)
    return found


def expressions_in(statements: Iterable[Stmt]) -> list[Expr]:
    """Return the `expressions` of each of some statements."""
    return [expr for stmt in statements for expr in expressions(stmt)]


def own_expressions(stmt: Stmt) -> list[Expr]:
    """Like `expressions`, without a block's hints."""
    return ([stmt.where] if stmt.where else []) if type(stmt) is Block else expressions(stmt)


def targets(stmt: Stmt) -> tuple[Access, ...]:
    """Return the elements and regions that a statement itself stores to."""
    if type(stmt) is Store:
        return (stmt.target,)
    return stmt.targets if type(stmt) is Intrinsic else stmt.results if type(stmt) is Allreduce else ()


def children(stmt: Stmt) -> Body:
    found: Body = ()
    for name in stmt.BODIES:
        found += getattr(stmt, name)
    return found


def body_of(stmt: Stmt, parent: Stmt) -> Body:
    """Return the one of a statement's bodies that another is directly in."""
    bodies: list[Body] = [getattr(parent, name) for name in parent.BODIES]
    return next(body for body in bodies if stmt in body)


def walk(body: Iterable[Stmt]) -> list[Stmt]:
    """Return every statement, parents first, in program order."""
    found: list[Stmt] = []
    for stmt in body:
        found.append(stmt)
        if stmt.BODIES:
            if (inside := getattr(stmt, "cached_inside", None)) is None:
                _walk(children(stmt), inside := [])
                stmt.cached_inside = inside
            found += inside
    return found


def _walk(body: Iterable[Stmt], found: list[Stmt]) -> None:
    for stmt in body:
        found.append(stmt)
        for name in stmt.BODIES:
            _walk(getattr(stmt, name), found)


def paths(body: Body, above: Body = ()) -> Iterator[tuple[Stmt, Body]]:
    """Yield every statement with those around it, outermost first."""
    for stmt in body:
        yield stmt, above
        if stmt.BODIES:
            yield from paths(children(stmt), (*above, stmt))


def uses(stmt: Stmt) -> Symbols:
    """Return the variables and buffers that a statement and its bodies mention, other than to declare them."""
    found: Symbols | None = getattr(stmt, "cached_uses", None)
    if found is None:
        parts = [expr.uses for expr in expressions(stmt)]
        if stmt.BODIES:
            parts += map(uses, children(stmt))
        elif isinstance(stmt, (Alloc, View, Match)):
            parts += [expr.uses for expr in stmt.buffer.layout]
            parts += [stmt.buffer.base.uses] if stmt.buffer.base else []
        if type(stmt) is Attr:  # the variables in one need no value
            parts += [each.uses for each in (stmt.subject, stmt.value) if isinstance(each, Buffer)]
        found = stmt.cached_uses = NOTHING.union(*parts)
    return found


def body_uses(body: Sequence[Stmt]) -> Symbols:
    return uses(body[0]) if len(body) == 1 else NOTHING.union(*map(uses, body))


def without_hints(block: Block) -> Block:
    return replace(block, reads=None, writes=None)


def map_parts(
    stmt: _S, on_expr: Callable[[Expr], Expr] | None = None, on_body: Callable[[Body], Body] | None = None
) -> _S:
    """Rewrite a statement's own expressions, then its bodies."""
    changes: dict[str, object] = {}
    for name in stmt.EXPRS:
        if on_expr and (old := getattr(stmt, name)) is not None:
            new = unless_same(old, [on_expr(expr) for expr in old]) if type(old) is tuple else on_expr(old)
            if new is not old:
                changes[name] = new
    for name in stmt.BODIES:
        if on_body and (new := on_body(old := getattr(stmt, name))) is not old:
            changes[name] = new
    return _rebuilt(stmt, changes) if changes else stmt


def map_inputs(stmt: Stmt, change: Callable[[Expr], Expr], on_body: Callable[[Body], Body] | None = None) -> Stmt:
    """Like `map_parts`, but of a target or an address only the indices are rewritten."""
    if isinstance(stmt, Store):  # whose value may be the very access that it stores to
        return replace(stmt, value=change(stmt.value), target=map_operands(stmt.target, change))
    own = (*targets(stmt), *(stmt.accesses if type(stmt) is Intrinsic and stmt.op.takes_addresses else ()))
    return map_parts(stmt, lambda expr: map_operands(expr, change) if expr in own else change(expr), on_body)


def map_body(body: Body, change: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """Replace each statement of one body with any number of others."""
    return unless_same(body, [new for stmt in body for new in change(stmt)])


def rewrite(body: Body, change: Callable[[Stmt], Body | None]) -> Body:
    """Rewrite at every depth, from the top. Where `change` returns None, go on into that statement's bodies."""

    def visit(stmt: Stmt) -> Body:
        new = change(stmt)
        if new is not None:
            return new
        return (map_parts(stmt, None, inside) if stmt.BODIES else stmt,)

    def inside(body: Body) -> Body:
        return map_body(body, visit)

    return inside(body)


def splice(body: Body, old: Stmt, new: Body) -> Body:
    """Put `new` in the place of one statement, at any depth."""
    return rewrite(body, lambda stmt: new if stmt is old else None)


def substitute_buffer(buffer: Buffer, mapping: Substitution) -> Buffer:
    """Return a buffer with its base and layout substituted, and record the change for its users."""
    new: Buffer = mapping.get(buffer) or replace(
        buffer,
        base=mapping.get(buffer.base, buffer.base) if buffer.base else None,
        shape=unless_same(buffer.shape, [substitute(size, mapping) for size in buffer.shape]),
        strides=unless_same(buffer.strides, [substitute(stride, mapping) for stride in buffer.strides]),
        offset=buffer.offset and substitute(buffer.offset, mapping),
    )
    if new is not buffer:
        mapping[buffer] = new
    return new


def substitute_in(stmt: _S, mapping: Substitution, on_body: Callable[[Body], Body] | None = None) -> _S:
    """Substitute in one statement, and hand its bodies to `on_body`."""
    if isinstance(stmt, (Alloc, View, Match)):
        stmt = replace(stmt, buffer=substitute_buffer(stmt.buffer, mapping))
    elif isinstance(stmt, Attr):
        stmt = replace(stmt, subject=_in_value(stmt.subject, mapping), value=_in_value(stmt.value, mapping))
    elif isinstance(stmt, Block):  # its hints may name its own buffers
        for declaration in stmt.buffers:
            substitute_buffer(declaration.buffer, mapping)
    return map_parts(stmt, lambda expr: substitute(expr, mapping), on_body)


def _in_value(value: object, mapping: Substitution) -> object:
    if isinstance(value, Buffer):
        return mapping.get(value, value)
    return substitute(value, mapping) if isinstance(value, Expr) else value


def substitute_body(body: Body, mapping: Substitution) -> Body:
    """Replace variables and buffers at every depth. Buffers that depend on them are added to `mapping`."""

    def inside(body: Body) -> Body:
        return unless_same(body, [substitute_in(stmt, mapping, inside) for stmt in body])

    return inside(body) if mapping else body


def substituted(body: Body, mapping: Mapping[Any, Any]) -> Body:
    """Like `substitute_body`, but the mapping stays as it is."""
    return substitute_body(body, dict(mapping))


def rewrite_accesses(body: Body, buffers: Iterable[Buffer], change: Callable[[Access], Expr]) -> Body:
    """Rewrite every load and target in the given buffers."""
    wanted = frozenset(buffers)

    def on_expr(expr: Expr) -> Expr:
        if wanted.isdisjoint(expr.uses):
            return expr
        expr = map_operands(expr, on_expr)
        return change(expr) if type(expr) is Access and expr.buffer in wanted else expr

    def inside(body: Body) -> Body:
        return unless_same(body, [s if wanted.isdisjoint(uses(s)) else map_parts(s, on_expr, inside) for s in body])

    return inside(body)


def needed_scalars(function: Function) -> list[Var]:
    """Return the scalar parameters and symbolic sizes that must have values for a function to run."""
    layouts = [expr.uses for param in function.buffer_params for expr in param.layout]
    used = body_uses(function.body).union(*layouts)
    return [var for var in function.scalars if var in used]


def bind_sizes(function: Function, values: Mapping[Var, Expr]) -> Function:
    """Put constants in the place of symbolic sizes and scalar parameters."""
    mapping: Substitution = dict(values.items())
    kept = [param for param in function.params if param not in values]
    return replace(
        function,
        params=tuple(substitute_buffer(p, mapping) if isinstance(p, Buffer) else p for p in kept),
        sizes=tuple(size for size in function.sizes if size not in values),
        body=substitute_body(function.body, mapping),
    )
