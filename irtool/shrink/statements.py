"""Reductions that remove functions, hints, buffers, statements and the loops and branches around them.

A reduction asks `chosen` at each place where it could make its edit, so the search can try any run of those places.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from irtool.ir import build
from irtool.ir.nodes import (
    Access,
    Alloc,
    Attr,
    Axis,
    Block,
    Body,
    Buffer,
    Expr,
    For,
    Function,
    If,
    Let,
    Match,
    Module,
    Stmt,
    Store,
    Symbols,
    Var,
    View,
    While,
)
from irtool.ir.traverse import (
    bind_sizes,
    body_uses,
    children,
    map_parts,
    own_expressions,
    reads_memory,
    replace,
    rewrite,
    rewrite_accesses,
    substituted,
    unless_same,
    uses,
    walk,
    without_hints,
)

Chosen: TypeAlias = Callable[[], bool]


def functions(module: Module, chosen: Chosen) -> Module:
    verbatim = tuple(each for each in module.verbatim if not chosen())
    kept = tuple(each for each in module.functions if not chosen())
    is_bare = bool(module.name) and len(kept) == 1 and not verbatim and chosen()
    attrs = {} if is_bare or (module.attrs and chosen()) else module.attrs
    return Module(None if is_bare else module.name, kept, attrs, module.source, verbatim) if kept else module


def hints(function: Function, chosen: Chosen) -> Function:
    """Drop attributes, annotations, and the regions that a block declares."""

    def kept(attrs: Mapping[str, object]) -> Mapping[str, object]:
        return {key: value for key, value in attrs.items() if not chosen()} if attrs else attrs

    def change(stmt: Stmt) -> Body:
        if isinstance(stmt, Block):
            stmt = without_hints(stmt) if (stmt.reads, stmt.writes) != (None, None) and chosen() else stmt
            stmt = replace(stmt, attrs=kept(stmt.attrs))
        elif isinstance(stmt, (For, Alloc)):
            stmt = replace(stmt, annotations=kept(stmt.annotations))
        return (map_parts(stmt, None, lambda body: rewrite(body, change)),)

    return replace(function, attrs=kept(function.attrs), body=rewrite(function.body, change))


def statements(function: Function, chosen: Chosen) -> Function:
    """The last go first, since they may need what earlier ones store."""

    def inside(body: Body) -> Body:
        kept: list[Stmt] = []
        for stmt in reversed(body):
            if _declared(stmt) & body_uses(function.body) or not chosen():
                kept.append(map_parts(stmt, None, inside))
        return unless_same(body, kept[::-1])

    return replace(function, body=inside(function.body))


def _declared(stmt: Stmt) -> Symbols:
    if isinstance(stmt, (Let, Axis)):
        return frozenset((stmt.var,))
    if isinstance(stmt, (Alloc, View, Match)):
        return frozenset((stmt.buffer, *(stmt.binds if isinstance(stmt, Match) else ())))
    return frozenset()


def dead_code(function: Function, chosen: Chosen) -> Function:
    """Remove, all at once, the unused declarations and the empty bodies that other reductions leave behind."""
    body = function.body
    while (smaller := _without_dead(body)) is not body:
        body = smaller
    return replace(function, body=body) if body is not function.body and chosen() else function


def _without_dead(body: Body) -> Body:
    used = body_uses(body)

    def change(stmt: Stmt) -> Body | None:
        declared = _declared(stmt)
        is_idle = not declared & used if declared else bool(stmt.BODIES) and not children(stmt)
        return () if is_idle and not any(map(reads_memory, own_expressions(stmt))) else None

    return rewrite(body, change)


def buffers(function: Function, chosen: Chosen) -> Function:
    """Remove each store to a buffer, and put 0 for each load, so that nothing is left to read unwritten memory."""
    body, used = function.body, body_uses(function.body)
    declared = [stmt.buffer for stmt in walk(body) if isinstance(stmt, Alloc)]
    gone = {each for each in (*function.buffer_params, *declared)[::-1] if each in used and chosen()}
    gone |= {each for each in used if isinstance(each, Buffer) and each.storage in gone}

    def change(stmt: Stmt) -> Body | None:
        if isinstance(stmt, Store):
            return () if stmt.target.buffer in gone else None
        is_operand = not (stmt.BODIES or isinstance(stmt, (Let, Axis))) and not gone.isdisjoint(uses(stmt))
        return () if is_operand else None

    def zero(access: Access) -> Expr:
        return build.const(0, access.dtype)

    return replace(function, body=rewrite_accesses(rewrite(body, change), gone, zero)) if gone else function


def nests(function: Function, chosen: Chosen) -> Function:
    """Put in the place of a loop its first iteration, of a branch one side, and of a block or an attribute its body."""

    def change(stmt: Stmt) -> Body | None:
        for body in _unwrapped(stmt):
            if chosen():
                return rewrite(body, change)
        return None

    return replace(function, body=rewrite(function.body, change))


def _unwrapped(stmt: Stmt) -> list[Body]:
    match stmt:
        case For():
            return [substituted(stmt.body, {stmt.var: stmt.start})]
        case If():
            return [side for side in (stmt.body, stmt.orelse) if side]
        case While():
            return [stmt.body, (If(stmt.condition, stmt.body, (), stmt.span),)]
        case Attr():
            return [stmt.body]
        case Block() if not stmt.init and all(isinstance(each, Alloc) for each in stmt.buffers):
            lets = [Let(axis.var, build.cast(axis.value, axis.var.dtype), axis.span) for axis in stmt.axes]
            body = (*lets, *(replace(each, of_block=False) for each in stmt.buffers), *stmt.body)
            return [build.guarded(stmt.where or build.TRUE, body, stmt.span)]
    return []


def names(function: Function, chosen: Chosen) -> Function:
    """Put a let's value where its name stands, and likewise that of a local element which is stored once."""
    stores: dict[Buffer, list[Store]] = {}
    for stmt in walk(function.body):
        if isinstance(stmt, Store):
            stores.setdefault(stmt.target.buffer.storage, []).append(stmt)

    def is_a_name(stmt: Store) -> bool:
        buffer = stmt.target.buffer
        is_scalar = buffer.space == "local" and build.int_product(buffer.shape) == 1
        return is_scalar and stores.get(buffer) == [stmt] and buffer not in stmt.value.uses

    def inside(body: Body) -> Body:
        for at, stmt in enumerate(body):
            if isinstance(stmt, Let) and chosen():
                rest = substituted(body[at + 1 :], {stmt.var: stmt.value})
            elif isinstance(stmt, Store) and is_a_name(stmt) and chosen():
                rest = _with_value(body[at + 1 :], stmt)
            else:
                body = (*body[:at], map_parts(stmt, None, inside), *body[at + 1 :])
                continue
            return body[:at] + inside(rest)
        return body

    return replace(function, body=inside(function.body))


def _with_value(body: Body, store: Store) -> Body:
    return rewrite_accesses(body, [store.target.buffer], lambda _: store.value)


def views(function: Function, chosen: Chosen) -> Function:
    """Access a buffer itself, and not a view of it that has the same type and rank."""
    pairs = {
        view: view.base
        for view in (stmt.buffer for stmt in walk(function.body) if isinstance(stmt, View))
        if view.base and (view.dtype, len(view.shape)) == (view.base.dtype, len(view.base.shape)) and chosen()
    }
    body = rewrite(function.body, lambda stmt: () if isinstance(stmt, View) and stmt.buffer in pairs else None)
    return replace(function, body=substituted(body, pairs))


def parameters(function: Function, chosen: Chosen) -> Function:
    """Remove those that are unused, and then the sizes that only they had."""
    used = body_uses(function.body)
    params = [each for each in function.params if isinstance(each, Var) or each in used or not chosen()]
    used = used.union(*(size.uses for each in params if isinstance(each, Buffer) for size in each.layout))
    params = [each for each in params if isinstance(each, Buffer) or each in used or not chosen()]
    return replace(function, params=tuple(params), sizes=tuple(each for each in function.sizes if each in used))


def scalars(function: Function, chosen: Chosen, values: Mapping[str, float]) -> Function:
    """Give symbolic sizes and scalar parameters the `values` at which a finding showed, or else small ones."""
    bound: dict[Var, Expr] = {}
    for var in (each for each in function.scalars if each.dtype.kind != "handle"):
        for value in [values[var.name]] if var.name in values else (0, 5, 133):
            if var not in bound and chosen():
                bound[var] = build.const(value, var.dtype)
    return bind_sizes(function, bound) if bound else function
