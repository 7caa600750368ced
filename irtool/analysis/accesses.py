"""Collects the loads and stores in a body, each with its guards and its indices in linear form."""

from collections.abc import Set
from functools import partial
from typing import TypeGuard

from irtool.analysis.control import conditions
from irtool.analysis.effects import guarded_loads, inputs, sources
from irtool.analysis.pointers import Reach, reach_of
from irtool.arith.analyzer import Analyzer, Facts
from irtool.arith.linear import Linear
from irtool.ir import build
from irtool.ir.nodes import FRAGMENT, Access, Alloc, Body, Buffer, Call, Expr, Intrinsic, Let, Stmt, Var, View, node
from irtool.ir.operation import is_op
from irtool.ir.traverse import children, replace, targets, uses, walk
from irtool.ops.pointer import AddressOp


@node
class MemoryAccess:
    """A load or a store that `stmt` makes. `above` holds the statements around that, outermost first.

    `guards` are the tests of the lazy operators around a load. Given an analyzer, `facts` are what it knew there, and
    `forms` are the indices, in which a vector's lane is a variable. Through a pointer, it is any element of `reach`.
    """

    access: Access
    is_store: bool
    stmt: Stmt
    above: Body
    guards: tuple[Expr, ...] = ()
    facts: Facts = ()
    forms: tuple[Linear, ...] = ()
    reach: Reach | None = None

    @property
    def operand(self) -> Access:
        """The access as it stands in the statement."""
        return self.reach.first if self.reach else self.access

    def with_wrapped_forms(self, analyzer: Analyzer) -> "MemoryAccess":
        """Keep each index a sum, even if a term that is read from memory could make it overflow."""
        return replace(self, forms=tuple(map(analyzer.wrapped_form, self.access.indices)))

    @property
    def buffer(self) -> Buffer:
        return self.access.buffer

    @property
    def key(self) -> object:
        """Is equal for accesses that have the same dependences."""
        update = self.stmt if type(self.stmt) is Intrinsic else None
        return self.buffer, self.access.dtype, self.is_store, update, self.facts, *map(Linear.key, self.forms)

    @property
    def conditions(self) -> list[Expr]:
        """The clauses that hold whenever it is made."""
        return conditions(self.above, self.stmt) + [each for guard in self.guards for each in build.clauses(guard)]


def collect_accesses(
    body: Body, storages: Set[Buffer] | None = None, analyzer: Analyzer | None = None
) -> list[MemoryAccess]:
    """Return the accesses to some memory, or to any, in program order. An update gives a load and then a store."""
    found: list[MemoryAccess] = []

    def add(access: Access, is_store: bool, stmt: Stmt, above: Body, guards: tuple[Expr, ...] = ()) -> None:
        if storages is None or access.buffer.storage in storages:
            reach = reach_of(analyzer, stmt, access) if is_op(stmt, AddressOp) and access in stmt.accesses else None
            access = reach.access if reach else access
            forms = tuple([_index_form(analyzer, index) for index in access.indices]) if analyzer else ()
            facts = analyzer.facts if analyzer else ()
            found.append(MemoryAccess(access, is_store, stmt, above, guards, facts, forms, reach))

    def visit(body: Body, above: Body) -> Body:
        for stmt in body:
            if storages is None or type(stmt) is Let or not storages.isdisjoint(uses(stmt)):
                for expr in inputs(stmt):
                    is_wanted = storages is None or not storages.isdisjoint(expr.uses)
                    for load, guards in guarded_loads(expr) if is_wanted else ():
                        add(load, False, stmt, above, guards)
                for target in targets(stmt):
                    add(target, True, stmt, above)
                if analyzer:
                    analyzer.descend(stmt, partial(visit, above=(*above, stmt)))
                else:
                    visit(children(stmt), (*above, stmt))
        return body

    visit(body, ())
    return found


def _index_form(analyzer: Analyzer, index: Expr) -> Linear:
    if type(index) is Call and index.op == "ramp" and (stride := build.int_value(index.args[1])):
        lane = Var("lane", index.dtype.scalar)
        analyzer.limit(lane, 0, index.dtype.lanes - 1)
        return analyzer.form(index.args[0]).plus(Linear({lane: stride}))
    return analyzer.form(index)


def written(body: Body) -> set[Buffer]:
    """Return the memory that a body stores to."""
    return {target.buffer.storage for stmt in walk(body) for target in targets(stmt)}


def read(body: Body) -> set[Buffer]:
    return {load.buffer.storage for stmt in walk(body) for load in sources(stmt)}


def allocated(body: Body) -> list[Buffer]:
    return [stmt.buffer for stmt in walk(body) if type(stmt) is Alloc]


def viewed(body: Body) -> set[Buffer]:
    """Return the memory that a body declares views of."""
    return {stmt.buffer.storage for stmt in walk(body) if type(stmt) is View}


def is_private(symbol: object) -> bool:
    """Tell whether a symbol is memory that each thread has for itself."""
    return isinstance(symbol, Buffer) and symbol.space == "local" and symbol.storage.scope != FRAGMENT


def is_fragment(symbol: object) -> TypeGuard[Buffer]:
    return isinstance(symbol, Buffer) and symbol.storage.scope == FRAGMENT


def reads_local(expr: Expr) -> bool:
    return any(isinstance(symbol, Buffer) and symbol.space == "local" for symbol in expr.uses)


def writes_only_private(stmt: Stmt) -> bool:
    return all(map(is_private, written((stmt,))))
