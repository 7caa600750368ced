"""Finds the global accesses that a row program makes in every iteration, which can be vectorized and staged."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import groupby, takewhile
from typing import Final, NamedTuple

from irtool.analysis.accesses import MemoryAccess, collect_accesses, written
from irtool.analysis.effects import may_fault
from irtool.arith.linear import Linear
from irtool.arith.regions import in_bounds
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import flat_index
from irtool.ir.equal import is_among, same_expr
from irtool.ir.nodes import Access, Body, Buffer, Evaluate, Expr, If, Let, Stmt, Store, Var, node
from irtool.ir.traverse import expressions, is_larger, loads, replace, rewrite_accesses, substitute, walk
from irtool.ir.types import INT64
from irtool.passes.scheduling.row_programs import (
    RowProgram,
    RowStage,
    RowStmt,
    position_in,
    registers_set,
    statements_of,
)
from irtool.reduction.destinations import composite_call
from irtool.reduction.reducers import Fold

_LARGEST_VALUE: Final = 200  # nodes


@node
class RowAccess:
    """`offset` is the element's in its buffer. If the row is contiguous, `base` is that of its first element.

    Of the passes by their numbers, `loaded_in` start with a read of it, and `stored_in` store to it. It is read only
    where `guard` holds.
    """

    access: Access
    offset: Linear
    base: Linear | None
    used_in: list[int]
    loaded_in: list[int]
    stored_in: list[int]
    guard: Expr = build.TRUE

    @property
    def has_sure_start(self) -> bool:
        """Whether a row may work out where it starts, even if its guard never holds."""
        return self.guard is build.TRUE or not any(map(may_fault, self.offset.terms))


class AnalyzedProgram(NamedTuple):
    """A row program with its accesses. Nothing else uses the `private` buffers."""

    program: RowProgram
    refs: list[RowAccess]
    private: Set[Buffer]
    analyzer: Simplifier


def find_row_accesses(program: RowProgram, analyzer: Simplifier, fixed: Set[object]) -> list[RowAccess]:
    """Each must be the only access to a buffer that is stored to, and then unconditional where a pass first makes it.

    `fixed` holds what an index may depend on besides the loops' variables.
    """
    loops = (*program.rows, *program.inner_nest)
    inner_vars = {loop.var for loop in program.inner_nest}
    known = fixed | {loop.var for loop in loops}
    with analyzer.scope():
        analyzer.learn(*loops)
        ranges = analyzer.facts
    position = analyzer.wrapped_form(position_in(program.inner_nest))
    passes = list(map(statements_of, program.passes))
    stored, irregular, found = set[Buffer]().union(*map(written, passes)), set[Buffer](), list[RowAccess]()
    unstaged, guards = list[Access](), dict[RowAccess, Expr]()
    for number, body in enumerate(passes):
        for made, tests in _accesses(body):
            access, is_store, storage = made.access, made.is_store, made.buffer.storage
            ref = next((each for each in found if same_expr(each.access, access)), None)
            is_plain = access.buffer.space == "global" and access.dtype.lanes == 1 and not composite_call(made.stmt)
            is_staged = ref and number in ref.used_in and not is_store and guards[ref] is build.TRUE
            guard: Expr | None = build.TRUE if is_staged or tests == [] else None
            if guard is None and tests and storage not in stored:
                with analyzer.scope(ranges):
                    guard = _load_guard(access, tests, known, inner_vars, analyzer)
            if not (guard and is_plain and _is_regular(access.indices, known, inner_vars) and inner_vars & access.uses):
                irregular.add(storage)
                unstaged.append(access)
                continue
            if ref is None:
                if any(each.access.buffer.storage is storage for each in found):
                    irregular.add(storage)
                offset = analyzer.wrapped_form(flat_index(access, INT64))
                base = offset.plus(position, -1)
                found.append(ref := RowAccess(access, offset, None if inner_vars & base.uses() else base, [], [], []))
            guards[ref] = _either(guards.get(ref, guard), guard)
            if number not in ref.used_in:
                ref.used_in.append(number)
                if not is_store:
                    ref.loaded_in.append(number)
            if is_store:
                ref.stored_in.append(number)
    return [
        replace(each, guard=guards[each])
        for each in found
        if each.access.buffer.storage not in irregular & stored
        and (guards[each] is build.TRUE or not is_among(each.access, unstaged))
    ]


def _is_regular(exprs: Sequence[Expr], known: Set[object], inner_vars: Set[Var]) -> bool:
    """Tell whether expressions depend only on what is known, and on no memory that varies along the row."""
    return all(each.uses <= known for each in exprs) and not any(inner_vars & each.uses for each in loads(*exprs))


def _either(a: Expr, b: Expr) -> Expr:
    return build.TRUE if build.TRUE in (a, b) else a if same_expr(a, b) else build.apply("or", a, b)


def _load_guard(
    access: Access, clauses: list[Expr], known: Set[object], inner_vars: Set[Var], analyzer: Simplifier
) -> Expr | None:
    """Return the test under which a masked load can be made early.

    From the first clause that depends on the row's data on, they are left out, if the element is in bounds anyway.
    """

    early = list(takewhile(lambda clause: _is_regular([clause], known, inner_vars), clauses))
    if early != clauses and (access.buffer.base or any(map(may_fault, access.indices))):
        return None
    analyzer.assume(guard := build.all_of(early))
    return guard if early == clauses or analyzer.proves(in_bounds(access)) else None


def _accesses(body: Body) -> Iterator[tuple[MemoryAccess, list[Expr] | None]]:
    """Yield each access with its conditions, a statement's unguarded loads first.

    A load in a loop has None for those, as has a store that is in anything.
    """
    for _, own in groupby(collect_accesses(body), key=lambda each: each.stmt):
        for each in sorted(own, key=lambda each: (each.is_store, bool(each.guards))):
            is_simple = all(isinstance(outer, If) and not each.is_store for outer in each.above)
            yield each, each.conditions if is_simple else None


def recomputed(program: RowProgram, private: Set[Buffer]) -> RowProgram:
    """Work a private buffer's elements out again wherever they are read, if what they come from stays as it is."""
    items = list(program.items)
    stored = [stmt for row_pass in program.passes for stmt in walk(statements_of(row_pass)) if isinstance(stmt, Store)]
    for at in range(len(items)):
        for store in [stmt for each in _stages(items[at]) if not each.is_scan for stmt in each.body]:
            if not (isinstance(store, Store) and _is_only(store, stored, private)):
                continue
            buffer = store.target.buffer
            (own,) = [each for each in _stages(items[at]) if buffer in written(each.body)]
            value = _without_lets(next(stmt for stmt in own.body if buffer in written((stmt,))), own.body)
            changing = {each.target.buffer.storage for each in stored}.union(*map(registers_set, items[at:]))
            if value is not None and not value.uses & changing:
                items = [_with_value(item, buffer, value) for item in items]
                stored = [each for each in stored if each.target.buffer is not buffer]
    return replace(program, items=tuple(item for item in items if item != ()))


def _stages(item: object) -> tuple[RowStage, ...]:
    return item if isinstance(item, tuple) else ()


def _is_only(store: Store, stored: list[Store], private: Set[Buffer]) -> bool:
    return store.target.buffer in private and sum(each.target.buffer is store.target.buffer for each in stored) == 1


def _without_lets(store: Stmt, body: Body) -> Expr | None:
    assert isinstance(store, Store)
    value = store.value
    for stmt in reversed(body):
        value = substitute(value, {stmt.var: stmt.value}) if isinstance(stmt, Let) else value
        if is_larger(_LARGEST_VALUE, value):
            return None
    return value


def _with_value(item: RowStmt, buffer: Buffer, value: Expr) -> RowStmt:
    def change(each: RowStage) -> RowStage:
        body = tuple(stmt for stmt in each.body if not (isinstance(stmt, Store) and stmt.target.buffer is buffer))
        body = rewrite_accesses(body, [buffer], lambda _: value) if written(body) else ()
        return replace(each, body=body, fold=each.fold and with_accesses(each.fold, [buffer], lambda _: value))

    return tuple(new for new in map(change, item) if new.body or new.fold) if isinstance(item, tuple) else item


def with_accesses(fold: Fold, buffers: Iterable[Buffer], change: Callable[[Access], Expr]) -> Fold:
    """Rewrite the loads in a fold's operands and condition."""
    statements = rewrite_accesses(tuple(map(Evaluate, (fold.condition, *fold.operands))), buffers, change)
    condition, *operands = (expressions(stmt)[0] for stmt in statements)
    return replace(fold, condition=condition, operands=tuple(operands))
