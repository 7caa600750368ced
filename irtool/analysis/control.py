"""Finds the control dependences of a statement: the conditions and loop bounds around it."""

from irtool.analysis.effects import tests_of
from irtool.analysis.kernels import is_bound
from irtool.ir import build
from irtool.ir.nodes import Block, Body, Expr, If, Stmt


def controls(above: Body) -> list[Expr]:
    """Return the tests and bounds of some statements, but not the extents of loops over threads."""
    return [clause for stmt in above if not is_bound(stmt) for test in tests_of(stmt) for clause in build.clauses(test)]


def conditions(above: Body, stmt: Stmt) -> list[Expr]:
    """Return the clauses that must hold for a statement to run: those of the branches and blocks around it."""
    found = []
    for outer, inner in zip(above, (*above[1:], stmt), strict=False):
        if isinstance(outer, If):
            found += build.clauses(build.negate(outer.condition) if inner in outer.orelse else outer.condition)
        elif isinstance(outer, Block):
            found += build.clauses(outer.where)
    return found
