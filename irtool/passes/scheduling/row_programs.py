"""Recognises a nest as a row program, which threads can share: scalar statements, and passes over one inner nest.

Every element that is fixed for a row, and stored to, becomes a register. A stage of a pass is a map, in which each
iteration keeps to its own elements, or a fold into registers, or a running sum with a map that reads it.
"""

from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from typing import TypeAlias

from irtool.analysis.accesses import allocated, read, written
from irtool.analysis.dependence import may_overlap
from irtool.analysis.effects import sources, unguarded_loads
from irtool.arith.analyzer import INDEX_TYPES
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import is_among, same_expr, same_exprs
from irtool.ir.loops import LoopNest, extent_of, fused_index, is_normalized, rectangular_nest
from irtool.ir.nodes import Access, Alloc, Block, Body, Buffer, Evaluate, Expr, For, If, Let, Stmt, Store, Var, node
from irtool.ir.traverse import (
    Substitution,
    body_uses,
    children,
    map_parts,
    reads_memory,
    replace,
    rewrite_accesses,
    substitute_body,
    targets,
    uses,
    walk,
)
from irtool.ir.types import INT32, INT64
from irtool.ops.composite import is_state
from irtool.passes.scheduling.nests import NestAnalysis, buffers_in
from irtool.reduction.composites import composite_fold, unless_empty, updates_in
from irtool.reduction.destinations import composite_call, destinations_in
from irtool.reduction.recognition import recognise
from irtool.reduction.reducers import Fold, plain_operators


class NotRowProgram(Exception):
    """Threads cannot share a row."""


@node
class RowStage:
    """With both a `fold` and a `body`, the body reads the running sum: with its own term if `is_inclusive`.

    A `summary` reduces a whole vector for the fold: given the lanes' operands, it appends lets and returns a state.
    """

    body: Body = ()
    fold: Fold | None = None
    is_inclusive: bool = True
    summary: Callable[[Sequence[Expr], list[Stmt]], tuple[Expr, ...]] | None = None

    @property
    def is_scan(self) -> bool:
        return bool(self.fold and self.body)

    @property
    def statements(self) -> Body:
        """All that it reads and writes, in order."""
        fold = self.fold
        terms = [If(fold.condition, tuple(Evaluate(each) for each in fold.operands))] if fold else []
        reducing = terms[0].body if fold and fold.condition is build.TRUE else terms
        return (*reducing, *self.body)


RowStmt: TypeAlias = Stmt | tuple[RowStage, ...]


@node
class RowProgram:
    """`items` are scalar statements and passes: stages fused into one loop. `results` store the live-out registers."""

    rows: tuple[For, ...]
    inner_nest: tuple[For, ...]
    registers: tuple[Buffer, ...]
    items: tuple[RowStmt, ...]
    results: Body = ()

    @property
    def passes(self) -> list[tuple[RowStage, ...]]:
        return [item for item in self.items if isinstance(item, tuple)]

    @property
    def has_folds(self) -> bool:
        return any(each.fold for row_pass in self.passes for each in row_pass)

    @property
    def has_scan(self) -> bool:
        return any(each.is_scan for row_pass in self.passes for each in row_pass)

    @property
    def row_vars(self) -> set[Var]:
        return {loop.var for loop in self.rows}

    @property
    def length(self) -> Expr:
        return count_of(self.inner_nest)

    @property
    def is_ragged(self) -> bool:
        """Whether only the device can know a row's length, which may then differ from row to row."""
        return any(reads_memory(loop.stop) or self.row_vars & loop.stop.uses for loop in self.inner_nest)


def statements_of(row_pass: tuple[RowStage, ...]) -> Body:
    return tuple(stmt for each in row_pass for stmt in each.statements)


def registers_set(item: RowStmt) -> set[Buffer]:
    if isinstance(item, tuple):
        return {target.buffer for each in item if each.fold for target in each.fold.targets}
    return written((item,))


def count_of(loops: tuple[For, ...]) -> Expr:
    """Return the trip count of a nest, in a type that holds it when rounded up to whole blocks."""
    stop = loops[0].stop if len(loops) == 1 else None
    if stop and stop.dtype in INDEX_TYPES and (build.int_value(stop) or 0) < INT32.highest // 2:
        return stop
    count = build.product(build.cast(extent_of(loop), INT64) for loop in loops)
    return build.cast(count, INT32) if 0 <= (build.int_value(count) or -1) < INT32.highest // 2 else count


def position_in(loops: tuple[For, ...]) -> Expr:
    return fused_index(loops, count_of(loops).dtype)


def program_of(nest: LoopNest, nests: NestAnalysis, private: Set[Buffer], live: Set[Buffer]) -> RowProgram | None:
    """Nothing else uses the `private` buffers. The states of the `live` ones are needed, so their updates must stay."""
    with suppress(NotRowProgram, Diagnostic):
        return _Recognizer(nest, nests, private, live).read()
    return None


class _Recognizer:
    def __init__(self, nest: LoopNest, nests: NestAnalysis, private: Set[Buffer], live: Set[Buffer]) -> None:
        self.nest = nest
        self.nests = nests
        self.private = private
        self.outer = nests.fixed | {loop.var for loop in nest.loops}
        self.inner_nest: tuple[For, ...] = ()
        self.registers: list[Buffer] = []
        self.items: list[RowStmt] = []
        updated = destinations_in(nest.body)
        if buffers_in(nest) & live or len(set(updated)) < len(updated):
            raise NotRowProgram

    def read(self) -> RowProgram:
        body, results = self._in_registers(self._with_common_loops(self.nest.body))
        for stmt in body:
            if isinstance(stmt, For):
                self._add(self._stages(stmt.body))
            elif written((stmt,)) <= set(self.registers) and all(
                isinstance(each, (Store, If)) and not composite_call(each) for each in walk((stmt,))
            ):
                self.items.append(stmt)  # every thread of the row runs it
            else:
                raise NotRowProgram
        if not self.inner_nest:
            raise NotRowProgram
        return RowProgram(self.nest.loops, self.inner_nest, tuple(self.registers), tuple(self.items), results)

    def _with_common_loops(self, body: Body) -> Body:
        """Let all stages have the same variables. One loop is left around each, to mark it."""
        made: list[Stmt] = []
        values: Substitution = {}
        bounding = self.outer | self.nests.inputs if self.nest.loops else self.outer
        for stmt in body:
            (stmt,) = substitute_body((stmt,), values)
            if isinstance(stmt, For):
                loops, inside = rectangular_nest(stmt)
                self.inner_nest = self.inner_nest or loops
                if not all(is_normalized(loop) and loop.stop.uses <= bounding for loop in loops):
                    raise NotRowProgram
                if not same_exprs(*(tuple(loop.stop for loop in each) for each in (loops, self.inner_nest))):
                    raise NotRowProgram
                renamed: Substitution = {own.var: first.var for own, first in zip(loops, self.inner_nest, strict=True)}
                made.append(replace(stmt, body=substitute_body(inside, renamed)))
            elif isinstance(stmt, Let):
                cell = values[stmt.var] = build.register(stmt.var.name, stmt.var.dtype)
                self.registers.append(cell.buffer)
                made.append(Store(cell, stmt.value, stmt.span))
            elif isinstance(stmt, Alloc):
                values[stmt.buffer] = build.register(stmt.buffer.name, stmt.buffer.dtype).buffer
                self.registers.append(values[stmt.buffer])
            else:
                made.append(stmt)
        return rewrite_accesses(
            tuple(made), self.registers, lambda access: Access(access.buffer, (build.ZERO,), access.span)
        )

    def _in_registers(self, body: Body) -> tuple[Body, Body]:
        """Return the body, after the loads of what registers start from, and the stores of their results."""
        stored, cells = written(body) - {*self.registers, *allocated(body)}, list[tuple[Access, Access]]()
        first: dict[Buffer, Access] = {}
        loads, results = list[Stmt](), list[Stmt]()
        for top in body:
            for stmt in walk((top,)):
                for access in (each for each in (*sources(stmt), *targets(stmt)) if each.buffer.storage in stored):
                    known = first.setdefault(access.buffer.storage, access)
                    if not self._is_fixed(access) or not self._is_fixed(known):
                        if not same_expr(access, known):
                            raise NotRowProgram
                    elif not any(same_expr(access, element) for element, _ in cells):
                        is_set = stmt is top and access in targets(stmt)
                        if any(may_overlap(access, element) for element, _ in cells) or not (
                            is_set or self._is_read(access, stmt, top)
                        ):
                            raise NotRowProgram
                        cells.append((access, cell := build.register(f"{access.buffer.stem}_row", access.dtype)))
                        is_used = self._is_used(access, top, body)
                        start = build.if_then_else(is_used, access, build.const(0, access.dtype))
                        loads += [] if is_set else [Store(cell, start, stmt.span)]
                        result = build.guarded(is_used, (Store(access, cell, stmt.span),), stmt.span)
                        results += () if access.buffer in self.private else result
        self.registers += [cell.buffer for _, cell in cells]
        if any(each.dtype.lanes > 1 for each in self.registers):
            raise NotRowProgram

        def cell_of(access: Access) -> Expr:
            found = (
                Access(cell.buffer, cell.indices, access.span) for element, cell in cells if same_expr(access, element)
            )
            return next(found, access)

        return (*loads, *rewrite_accesses(body, {element.buffer for element, _ in cells}, cell_of)), tuple(results)

    def _is_fixed(self, access: Access) -> bool:
        return all(index.uses <= self.outer for index in access.indices)

    def _is_read(self, access: Access, stmt: Stmt, top: Stmt) -> bool:
        """Tell whether every row or iteration reads an element. Otherwise it may be unwritten, or out of bounds."""
        is_sure = stmt is top or (isinstance(top, For) and stmt in top.body)
        return is_sure and not composite_call(stmt) and is_among(access, unguarded_loads(stmt))

    def _is_used(self, access: Access, first: Stmt, body: Body) -> Expr:
        """Return the test that a row touches an element, which an empty row does not."""
        test = build.binary(">", count_of(self.inner_nest), 0) if isinstance(first, For) else build.TRUE
        others = [stmt for stmt in body if not isinstance(stmt, For) and access.buffer in uses(stmt)]
        if not others or build.int_value(test):
            return test
        if others[0].BODIES or not is_among(access, unguarded_loads(others[0])):
            raise NotRowProgram
        return build.TRUE

    def _stages(self, body: Body) -> list[RowStage]:
        statements = walk(body)
        updated = written(body) & set(self.registers)
        reducing, elementwise = (_only(body, updated, side) for side in (True, False))
        if destinations_in(elementwise) or len(
            self.nests.independent(LoopNest(self.inner_nest, elementwise), self.nest.loops)
        ) < len(self.inner_nest):
            raise NotRowProgram
        if not reducing:
            return [RowStage(elementwise)]
        fold = self._fold(reducing, updated)
        running = _order(statements, elementwise, updated)
        stored_first = _order(statements, reducing, written(elementwise))
        if running is None:
            maps = [RowStage(elementwise)] if elementwise else []
            return [*maps, RowStage(fold=fold)] if stored_first else [RowStage(fold=fold), *maps]
        if stored_first or plain_operators(fold.reducer) != ["+"]:
            raise NotRowProgram
        return [RowStage(elementwise, fold, running)]

    def _fold(self, body: Body, updated: Set[Buffer]) -> Fold:
        """Constants that were just stored are the init. Any other start is combined with the result."""
        init: list[Stmt] = []
        for item in reversed(self.items):
            if (
                not isinstance(item, Store)
                or updated & item.value.uses
                or (item.target.buffer in updated and item.value.uses)
                or any(item.target.buffer in uses(each) for each in init)
            ):
                break
            init += [item] * (item.target.buffer in updated)
        init = init if len(init) == len(updated) else []
        length = build.int_value(count_of(self.inner_nest))

        def special(fold: Fold) -> Fold | None:
            if len(found := updates_in(fold)) != 1:
                return None
            ((call, test),), (target,) = found, fold.targets
            if test is not build.TRUE or is_state(call.args[1]) or not init:
                raise NotRowProgram
            made = composite_fold(call.op, target, call.args[1], call.args[-1], length)
            made = made if length and fold.condition is build.TRUE else unless_empty(made, fold.initial[0])
            return replace(made, condition=fold.condition)

        block = Block(next(iter(updated)).name, (), None, None, None, {}, (), tuple(init), body, body[0].span)
        is_declared = all(stmt.span in self.nests.declared for stmt in walk(body) if targets(stmt))
        fold = recognise(block, position_in(self.inner_nest), special, is_declared)
        self.items = [item for item in self.items if item not in init]
        return fold

    def _add(self, new: list[RowStage]) -> None:
        """The stages of one loop stay in one pass, since they may share its variables."""
        last = self.items[-1] if self.items else None
        if isinstance(last, tuple) and not any(each.is_scan for each in (*last, *new)):
            needed = set(body_uses(statements_of(tuple(new))))
            for fold in (each.fold for each in new if each.fold):
                needed.update(used for expr in (*fold.targets, *fold.initial) for used in expr.uses)
            if not registers_set(last) & needed:
                self.items[-1] = (*last, *new)
                return
        self.items.append(tuple(new))


def _only(body: Body, buffers: Set[Buffer], side: bool) -> Body:
    """Keep the stores to some buffers, or else all others, with the lets and branches that they need."""
    made: list[Stmt] = []
    needed: set[object] = set()
    for stmt in reversed(body):
        new = map_parts(stmt, None, lambda inner: _only(inner, buffers, side))
        if isinstance(stmt, Let):
            is_kept = stmt.var in needed
        elif stmt.BODIES:
            is_kept = bool(children(new))
        else:
            is_kept = (isinstance(stmt, Store) and stmt.target.buffer in buffers) == side
        if is_kept:
            made.append(new)
            needed |= uses(new)
    return tuple(reversed(made))


def _order(statements: list[Stmt], part: Body, stored: Set[Buffer]) -> bool | None:
    """Tell whether a part of some statements reads buffers only after all stores to them, or only before any."""
    stored = stored & read(part)
    reads = {id(load) for stmt in walk(part) for load in sources(stmt) if load.buffer.storage in stored}
    at = [at for at, stmt in enumerate(statements) if any(id(load) in reads for load in sources(stmt))]
    stores = [at for at, stmt in enumerate(statements) if any(each.buffer.storage in stored for each in targets(stmt))]
    if not at:
        return None
    if not (min(at) > max(stores) or max(at) <= min(stores)):
        raise NotRowProgram
    return min(at) > max(stores)
