"""What one statement loads and stores, and whom it waits for."""

from collections.abc import Iterable, Iterator

from irtool.ir import build
from irtool.ir.nodes import Access, Allreduce, Axis, Body, Call, Expr, For, Intrinsic, Let, Stmt, Store, Var
from irtool.ir.operation import Wait, operator
from irtool.ir.traverse import (
    expressions,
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


def sources(stmt: Stmt) -> list[Access]:
    """Return the loads in a statement's own expressions."""
    if type(stmt) is Store:
        return loads(stmt.value, *stmt.target.indices)
    if type(stmt) is Intrinsic:
        inputs = stmt.inputs
        return loads(*inputs, *(index for target in stmt.targets if target not in inputs for index in target.indices))
    if type(stmt) is Allreduce:
        return loads(stmt.predicate, *stmt.values, *(index for result in stmt.results for index in result.indices))
    return loads(*own_expressions(stmt))


def accesses_in(statements: Iterable[Stmt]) -> list[Access]:
    """Return the loads and the targets in some statements' own expressions."""
    return loads(*(expr for stmt in statements for expr in expressions(stmt)))


def guarded_loads(expr: Expr, tests: tuple[Expr, ...] = ()) -> Iterator[tuple[Access, tuple[Expr, ...]]]:
    """Yield each load with the tests that must hold for it to be made."""
    for at, operand in enumerate(operands(expr)):
        guard: tuple[Expr, ...] = ()
        if at and isinstance(expr, Call) and operator(expr.op).is_lazy:
            guard = (build.negate(expr.args[0]) if expr.op == "or" or at == 2 else expr.args[0],)
        yield from guarded_loads(operand, tests + guard)
    if isinstance(expr, Access):
        yield expr, tests


def sure_loads(stmt: Stmt) -> list[Access]:
    """Return the loads in a statement's own expressions that nothing guards."""
    own = targets(stmt)
    found = ((expr, *each) for expr in expressions(stmt) for each in guarded_loads(expr))
    return [load for expr, load, tests in found if not tests and (expr not in own or load is not expr)]


def may_fault(expr: Expr) -> bool:
    divisions = [each for each in subexpressions(expr) if isinstance(each, Call) and each.op in build.DIVISIONS]
    return reads_memory(expr) or any(each.dtype.is_int and not build.int_value(each.args[1]) for each in divisions)


def declared_variables(body: Body) -> set[Var]:
    return {stmt.var for stmt in walk(body) if isinstance(stmt, (For, Let, Axis))}
