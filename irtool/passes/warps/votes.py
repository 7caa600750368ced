"""Builds the vote by which a block's threads agree on the greatest of their integers."""

from collections.abc import Sequence
from typing import NamedTuple

from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.nodes import SELF_SYNCHRONIZED, Access, Alloc, Body, Buffer, Expr, For, Let, Stmt, Store, Var
from irtool.ir.operation import StatementOp, operations
from irtool.ops.barrier import BLOCK_BARRIER


class Vote(NamedTuple):
    """All threads must run all of `body` but the `ballot`. One that skips that abstains. `result` is at least 0."""

    body: Body
    ballot: Stmt
    result: Var


def block_maximum(name: str, value: Expr, threads: Sequence[For], span: Span | None) -> Vote:
    """It takes an atomic and three barriers, but asks nothing of the block's shape, and every target has those."""
    atomic_max, zero = operations()["atomic_max_elem_op"], build.const(0, value.dtype)
    assert isinstance(atomic_max, StatementOp)
    cell = Access(Buffer(f"{name}_vote", value.dtype, (build.ONE,), "shared"), (build.ZERO,))
    is_first = build.all_of(build.binary("==", loop.var, 0) for loop in threads)
    ballot, result = atomic_max(cell, value, span=span), Var(name, value.dtype)
    body = (
        Alloc(cell.buffer, span, {SELF_SYNCHRONIZED: True}),
        *build.guarded(is_first, (Store(cell, zero, span),), span),
        BLOCK_BARRIER(span=span),
        ballot,
        BLOCK_BARRIER(span=span),
        Let(result, cell, span),
        BLOCK_BARRIER(span=span),  # or the next vote could clear the cell too soon
    )
    return Vote(body, ballot, result)
