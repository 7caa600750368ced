"""The effects of one statement: what it evaluates and loads, and which threads it waits for."""

from collections.abc import Iterable, Iterator, Sequence

from irtool.ir import build
from irtool.ir.nodes import Access, Allreduce, Axis, Body, Call, Expr, For, Intrinsic, Let, Stmt, Store, Var
from irtool.ir.operation import Wait, operator
from irtool.ir.traverse import (
    expressions_in,
    loads,
    operands,
    own_expressions,
    reads_memory,
    subexpressions,
    targets,
    walk,
)


def tests_of(stmt: Stmt) -> list[Expr]:
    """Return the expressions that decide whether, and how often, a statement's bodies run."""
    return own_expressions(stmt) if stmt.BODIES else []


def waits(stmt: Stmt) -> Wait:
    return stmt.op.waits if type(stmt) is Intrinsic else ""


def is_collective(stmt: Stmt) -> bool:
    """Tell whether threads combine values in a statement, or signal each other."""
    return type(stmt) is Allreduce or (type(stmt) is Intrinsic and stmt.op.is_collective)


def inputs(stmt: Stmt) -> Sequence[Expr]:
    """Return the expressions that a statement itself evaluates: of a target that it only writes, the indices."""
    if type(stmt) is Store:
        return stmt.value, *stmt.target.indices
    if type(stmt) is Intrinsic:
        values = stmt.inputs
        values += [part for arg in stmt.args if arg not in values and type(arg) is Call for part in arg.args[1:]]
        return *values, *(index for target in stmt.targets if target not in values for index in target.indices)
    if type(stmt) is Allreduce:
        return stmt.predicate, *stmt.values, *(index for result in stmt.results for index in result.indices)
    return own_expressions(stmt)


def sources(stmt: Stmt) -> list[Access]:
    """Return the loads that a statement itself makes."""
    return loads(*inputs(stmt))


def accesses_in(statements: Iterable[Stmt]) -> list[Access]:
    """Return the loads and the targets in some statements' own expressions."""
    return loads(*expressions_in(statements))


def targets_in(statements: Iterable[Stmt]) -> list[Access]:
    return [target for stmt in statements for target in targets(stmt)]


def guarded_loads(expr: Expr, guards: tuple[Expr, ...] = ()) -> Iterator[tuple[Access, tuple[Expr, ...]]]:
    """Yield each load, with the tests of the lazy operators around it."""
    for at, operand in enumerate(operands(expr)):
        if reads_memory(operand):
            guard: tuple[Expr, ...] = ()
            if at and type(expr) is Call and operator(expr.op).is_lazy:
                guard = (build.negate(expr.args[0]) if expr.op == "or" or at == 2 else expr.args[0],)
            yield from guarded_loads(operand, guards + guard)
    if type(expr) is Access:
        yield expr, guards


def unguarded_loads(stmt: Stmt) -> list[Access]:
    return [load for expr in inputs(stmt) for load, guards in guarded_loads(expr) if not guards]


def may_fault(expr: Expr) -> bool:
    divisions = [each for each in subexpressions(expr) if isinstance(each, Call) and each.op in build.DIVISIONS]
    return reads_memory(expr) or any(each.dtype.is_int and not build.int_value(each.args[1]) for each in divisions)


def declared_variables(body: Body) -> set[Var]:
    return {stmt.var for stmt in walk(body) if isinstance(stmt, (For, Let, Axis))}
