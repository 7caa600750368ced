"""Finds, in each of a function's loop nests, the loops that carry no dependence: its rows."""

from collections import Counter
from collections.abc import Set
from typing import Final

from irtool.analysis.accesses import allocated, collect_accesses, viewed, written
from irtool.analysis.dependence import independent_loops
from irtool.analysis.effects import sources
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.equal import same_expr, same_exprs
from irtool.ir.loops import LoopNest, enclose, extent_of, is_normalized, rectangular_nest
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Expr, For, Function, Let, Stmt, Store, Var
from irtool.ir.traverse import body_uses, replace, rewrite_accesses, substitute_body, uses, walk

_MAX_LOCAL: Final = 1024  # elements that a thread keeps for a row


def buffers_in(nest: LoopNest) -> set[Buffer]:
    return {each.storage for each in body_uses(nest.body) if isinstance(each, Buffer)}


def has_inner_loops(nest: LoopNest) -> bool:
    return any(isinstance(stmt, For) for stmt in walk(nest.body))


def _size_of(buffer: Buffer) -> int | None:
    return build.int_product(buffer.shape)


class NestAnalysis:
    """`body` is the function's, with each temporary moved into the loops that write all of it before they read any."""

    def __init__(self, function: Function, declared: Set[Span]) -> None:
        self.declared = declared
        """Where the source has updates with a reduce axis. Their blocks are gone, but every rewrite keeps a span."""
        self.analyzer = Simplifier(function)
        self.fixed: set[object] = set(function.scalars)
        self.inputs = set(function.buffer_params) - written(function.body)
        self.viewed = viewed(function.body)
        self.body = self._with_temporaries_inside(function.body)
        for stmt in self.body:
            if isinstance(stmt, Let):
                self.analyzer.learn(stmt)
                self.fixed.add(stmt.var)

    def _with_temporaries_inside(self, body: Body) -> Body:
        users = Counter(each for stmt in body for each in uses(stmt))
        loops = {each: stmt for stmt in body if isinstance(stmt, For) for each in uses(stmt) if users[each] == 1}
        changed: dict[Stmt, Body] = {stmt: stmt.body for stmt in body if isinstance(stmt, For)}
        for alloc in body:
            if isinstance(alloc, Alloc) and alloc.buffer in loops and alloc.buffer not in self.viewed:
                loop = loops[alloc.buffer]
                if alloc.buffer not in loop.start.uses | loop.stop.uses and _is_written_first(
                    alloc.buffer, changed[loop]
                ):
                    changed[loop], changed[alloc] = (alloc, *changed[loop]), ()
        return tuple(
            replace(stmt, body=self._with_temporaries_inside(changed[stmt])) if isinstance(stmt, For) else stmt
            for stmt in body
            if isinstance(stmt, For) or stmt not in changed
        )

    def of(self, stmt: Stmt) -> LoopNest:
        """The loops that are not rows go inside those that are."""
        if not isinstance(stmt, For) or not stmt.stop.uses <= self.fixed:
            return LoopNest((), (stmt,))
        loops, body = rectangular_nest(stmt)
        own = allocated(body)
        deeper = set(own) - {each.buffer for each in body if isinstance(each, Alloc)}
        if any(_size_of(each) is None for each in deeper) or any(each in self.viewed for each in own):
            return LoopNest((), (stmt,))
        counted = [loop for loop in loops if is_normalized(loop)]
        free = self.independent(LoopNest(loops, body)) & {loop.var for loop in counted}
        body = substitute_body(body, {each: replace(each, scope="local") for each in own if each.space != "local"})
        return LoopNest(
            tuple(loop for loop in loops if loop.var in free),
            enclose([loop for loop in loops if loop.var not in free], body),
        )

    def independent(self, nest: LoopNest, around: tuple[For, ...] = ()) -> set[Var]:
        """Return the variables of the loops that carry no dependence."""
        own = set(allocated(nest.body))
        refs = collect_accesses(enclose(around, nest.statements), written(nest.body) - own, self.analyzer)
        fixed = self.fixed | {loop.var for loop in around}
        return independent_loops(self.analyzer, refs, [loop.var for loop in nest.loops], fixed)


def _is_written_first(buffer: Buffer, body: Body) -> bool:
    first = next(stmt for stmt in body if buffer in uses(stmt))
    is_only_user = sum(buffer in uses(stmt) for stmt in body) == 1
    loops, inside = rectangular_nest(first)
    if any(buffer in loop.stop.uses | loop.start.uses for loop in loops):
        return False
    if loops and is_only_user and _is_written_first(buffer, inside):
        return True
    store = next(stmt for stmt in inside if buffer in uses(stmt))
    if not isinstance(store, Store) or store.target.buffer is not buffer or buffer in store.value.uses:
        return False
    if any(not is_normalized(loop) for loop in loops):
        return False
    if _size_of(buffer) == 1:
        return not loops
    covers = same_exprs(store.target.indices, tuple(loop.var for loop in loops)) and same_exprs(
        buffer.shape, tuple(loop.stop for loop in loops)
    )
    accesses = (access for stmt in walk(inside) for access in sources(stmt) if access.buffer is buffer)
    return covers and all(same_expr(access, store.target) for access in accesses)


def with_workspaces(nest: LoopNest, only_large: bool = False) -> tuple[LoopNest, list[Buffer]]:
    """Expand each array that is private to a row into a workspace in global memory, indexed by the row."""
    arrays = [stmt.buffer for stmt in nest.body if isinstance(stmt, Alloc) and _size_of(stmt.buffer) != 1]
    rows = tuple(loop.var for loop in nest.loops)
    moved = {
        array: Buffer(array.name, array.dtype, (*map(extent_of, nest.loops), *array.shape))
        for array in arrays
        if not (only_large and (_size_of(array) or _MAX_LOCAL + 1) <= _MAX_LOCAL)
    }

    def in_row(access: Access) -> Expr:
        return Access(moved[access.buffer], (*rows, *access.indices), access.span)

    body = tuple(stmt for stmt in nest.body if not (isinstance(stmt, Alloc) and stmt.buffer in moved))
    return LoopNest(nest.loops, rewrite_accesses(body, moved, in_row)), list(moved.values())
