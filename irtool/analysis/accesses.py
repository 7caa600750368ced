"""The loads and stores in a body, each with what is known where it stands."""

from collections.abc import Set
from functools import partial

from irtool.analysis.effects import sources
from irtool.arith.analyzer import Analyzer, Facts
from irtool.arith.linear import Linear
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Buffer, Call, Expr, Let, Stmt, Var, node
from irtool.ir.traverse import targets, uses, walk


@node
class Site:
    """An access. `forms` are its indices, in which a vector's lane is a variable; `above` is outermost first."""

    access: Access
    is_store: bool
    stmt: Stmt
    above: Body
    facts: Facts
    forms: tuple[Linear, ...]


def reads_local(expr: Expr) -> bool:
    return any(isinstance(symbol, Buffer) and symbol.space == "local" for symbol in expr.uses)


def may_overlap(a: Access, b: Access) -> bool:
    """Tell whether two accesses share memory, and no constant index keeps them apart."""
    pairs = [(build.int_value(x), build.int_value(y)) for x, y in zip(a.indices, b.indices, strict=False)]
    is_apart = a.buffer is b.buffer and any(x != y and None not in (x, y) for x, y in pairs)
    return a.buffer.storage is b.buffer.storage and not is_apart


def written(body: Body) -> set[Buffer]:
    """Return the memory that a body stores to."""
    return {target.buffer.storage for stmt in walk(body) for target in targets(stmt)}


def read(body: Body) -> set[Buffer]:
    return {load.buffer.storage for stmt in walk(body) for load in sources(stmt)}


def find_sites(body: Body, arithmetic: Analyzer, storages: Set[Buffer]) -> list[Site]:
    """Return the accesses to some memory, in program order, in a body without blocks."""
    found: list[Site] = []

    def index_form(index: Expr) -> Linear:
        if type(index) is Call and index.op == "ramp" and (stride := build.int_value(index.args[1])):
            lane = Var("lane", index.dtype.scalar)
            arithmetic.limit(lane, 0, index.dtype.lanes - 1)
            return arithmetic.form(index.args[0]).plus(Linear({lane: stride}))
        return arithmetic.form(index)

    def visit(body: Body, above: Body) -> Body:
        for stmt in body:
            if not storages.isdisjoint(uses(stmt)):
                for is_store, accesses in ((False, sources(stmt)), (True, targets(stmt))):
                    for access in accesses:
                        if access.buffer.storage in storages:
                            forms = tuple(map(index_form, access.indices))
                            found.append(Site(access, is_store, stmt, above, arithmetic.facts, forms))
                arithmetic.descend(stmt, partial(visit, above=(*above, stmt)))
            elif type(stmt) is Let:
                arithmetic.learn(stmt)
        return body

    visit(body, ())
    return found
