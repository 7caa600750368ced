"""Applies a rewrite to each of a function's reduction blocks, outer ones first."""

from collections.abc import Callable

from irtool.ir.nodes import Block, Body, Function, Stmt
from irtool.ir.traverse import replace, rewrite, without_hints
from irtool.reduction.blocks import Reduction, find_reductions


def rewrite_reductions(function: Function, lower: Callable[[Reduction], tuple[Stmt, Body] | None]) -> Function:
    """Replace statements with what `lower` returns for each reduction: a statement, and what takes its place."""
    while True:
        changes: dict[Stmt, Body] = {}
        touched: set[Stmt] = set()
        postponed = False
        for reduction in find_reductions(function):
            if not changes.keys().isdisjoint(reduction.above):
                postponed = True
            elif change := lower(reduction):
                if change[0] in touched:
                    postponed = True
                else:
                    changes[change[0]] = change[1]
                    touched.update(reduction.above)
        function = replace(function, body=rewrite(function.body, changes.get)) if changes else function
        if not postponed:
            return function


def without_init(block: Block, body: Body) -> Block:
    return replace(without_hints(block), init=(), body=body)
