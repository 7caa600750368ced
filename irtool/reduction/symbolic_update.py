"""Executes a reduction block's body symbolically, for each target's new value in terms of the old ones."""

from typing import Final

from irtool.analysis.dependence import may_overlap
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import is_among, same_expr
from irtool.ir.nodes import Access, Block, Body, Expr, If, Let, Store, Var
from irtool.ir.traverse import is_larger, map_operands, substitute
from irtool.reduction.reducers import fresh_fields

_MAX_TERMS: Final = 5000


def refusal(block: Block, reason: str) -> Diagnostic:
    message = f"the reduction `{block.name}` cannot be split among threads: {reason}"
    return Diagnostic(
        "unsupported",
        message,
        block.body[0].span if block.body else block.span,
        help="leave its reduction loops serial",
    )


class SymbolicUpdate:
    """Runs a body symbolically, for the new value of each target in terms of the old ones, `state`."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.targets: list[Access] = []
        self._find_targets(block.body, {})
        self.state = list(fresh_fields([target.dtype for target in self.targets])[0])
        self.storages = {target.buffer.storage for target in self.targets}
        if not self.targets:
            raise refusal(block, "its update must stand in the block itself, not in a loop or a block inside it")
        if block.buffers or any(target.dtype.lanes > 1 for target in self.targets):
            raise refusal(block, "it must update scalars, and allocate nothing")

    def _find_targets(self, body: Body, lets: dict[Var, Expr]) -> None:
        for stmt in body:
            if isinstance(stmt, Let):
                lets[stmt.var] = substitute(stmt.value, lets)
            elif isinstance(stmt, If):
                self._find_targets(stmt.body + stmt.orelse, lets)
            elif isinstance(stmt, Store) and isinstance(target := substitute(stmt.target, lets), Access):
                self.targets += [] if is_among(target, self.targets) else [target]

    def _field(self, access: Access) -> int | None:
        for at, target in enumerate(self.targets):
            if same_expr(access, target):
                return at
        if any(may_overlap(access, target) for target in self.targets):
            raise refusal(self.block, f"it touches other elements of `{access.buffer.name}` while it updates them")
        return None

    def _value(self, expr: Expr, state: list[Expr], lets: dict[Var, Expr]) -> Expr:
        def current(expr: Expr) -> Expr:
            if isinstance(expr, Var) or (self.storages.isdisjoint(expr.uses) and lets.keys().isdisjoint(expr.uses)):
                return lets.get(expr, expr) if isinstance(expr, Var) else expr
            expr = map_operands(expr, current)
            at = self._field(expr) if isinstance(expr, Access) else None
            return expr if at is None else state[at]

        value = current(expr)
        if lets and is_larger(_MAX_TERMS, value):
            raise refusal(self.block, f"its update has more than {_MAX_TERMS:,} terms")
        return value

    def run(self, body: Body, state: list[Expr], lets: dict[Var, Expr]) -> list[Expr]:
        for stmt in body:
            if isinstance(stmt, Let):
                lets[stmt.var] = self._value(stmt.value, state, lets)
            elif isinstance(stmt, Store):
                target = map_operands(stmt.target, lambda index: self._value(index, state, lets))
                at = self._field(target) if isinstance(target, Access) else None
                if at is None:
                    raise refusal(self.block, "its T.init() sets something that the block does not update")
                state[at] = self._value(stmt.value, state, lets)
            elif isinstance(stmt, If):
                test = self._value(stmt.condition, state, lets)
                sides = zip(
                    self.run(stmt.body, list(state), lets), self.run(stmt.orelse, list(state), lets), strict=True
                )
                state[:] = [a if a is b else build.if_then_else(test, a, b) for a, b in sides]
            else:
                raise refusal(self.block, "its body may hold only lets, stores and branches")
        return state
