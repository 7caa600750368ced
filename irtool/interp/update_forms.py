"""Recognises updates, which touch only the elements at one index of what they store to, and the folds among them.

Only the form counts. An update runs in its own order whatever its operators are, so no law of theirs is relied on.
"""

from collections.abc import Iterator, Set
from typing import Final, NamedTuple

from irtool.analysis.accesses import written
from irtool.analysis.effects import accesses_in, may_fault
from irtool.ir import build
from irtool.ir.equal import same_expr, same_exprs
from irtool.ir.nodes import Access, Body, Buffer, Call, Expr, If, Let, Stmt, Store, Var
from irtool.ir.operation import is_op
from irtool.ir.traverse import body_uses, reads_memory, substitute, uses, walk
from irtool.ops.arithmetic import Combiner, combiner
from irtool.ops.atomic import AtomicOp
from irtool.ops.composite import is_composite

_MAX_LETS: Final = 12  # written out, each could double an expression


class Fold(NamedTuple):
    """`target = target op term op term ...`, in which no term reads what the update stores to."""

    target: Access
    combiner: Combiner
    terms: list[Expr]


def parts(body: Body) -> Iterator[tuple[int, int, bool]]:
    """Divide a body into ranges, and say which are updates. Statements that share memory may be one together."""
    stored = written(body)
    start = next((at for at, stmt in enumerate(body) if not isinstance(stmt, Let) or stored & stmt.value.uses), 0)
    is_joint = _are_entangled(body[start:], stored) and _is_update(body[start:])
    for at, stmt in enumerate(body[:start] if is_joint else body):
        yield at, at + 1, _is_lone_atomic(stmt) or (isinstance(stmt, Store) and _is_update((stmt,)))
    if is_joint:
        yield start, len(body), True


def _is_lone_atomic(stmt: Stmt) -> bool:
    """Tell whether a statement is an atomic whose operands do not depend on what it stores."""
    if not is_op(stmt, AtomicOp):
        return False
    operands = (stmt.source, *(index for target in stmt.targets for index in target.indices))
    return all(written((stmt,)).isdisjoint(operand.uses) for operand in operands)


def _are_entangled(body: Body, stored: Set[Buffer]) -> bool:
    seen: set[Buffer | Var] = set()
    for stmt in body:
        if seen & uses(stmt) or (isinstance(stmt, Let) and stored & stmt.value.uses):
            return True
        if isinstance(stmt, If) and stored & (stmt.condition.uses | (body_uses(stmt.body) & body_uses(stmt.orelse))):
            return True
        seen |= stored & uses(stmt)
    return False


def _is_update(body: Body) -> bool:
    """Tell whether each run of a body touches, of all that it stores to, only the elements at one index."""
    statements = walk(body)
    stores = [stmt for stmt in statements if isinstance(stmt, Store)]
    if not stores or not all(isinstance(stmt, (Let, Store, If)) for stmt in statements):
        return False
    stored = {store.target.buffer.storage: store.target.buffer for store in stores}
    own, index = stored.keys() | {stmt.var for stmt in statements if isinstance(stmt, Let)}, stores[0].target.indices
    for value in (store.value for store in stores):
        if is_composite(value) and (len(statements) > 1 or any(own & arg.uses for arg in value.args[1:])):
            return False
    return (
        all(store.target.dtype.lanes == 1 for store in stores)
        and all(own.isdisjoint(each.uses) and not (reads_memory(each) and len(statements) > 1) for each in index)
        and len({buffer.space for buffer in stored.values()}) == 1
        and (len(stored) == 1 or not any(buffer.strides for buffer in stored.values()))
        and all(
            access.buffer is stored[access.buffer.storage] and same_exprs(access.indices, index)
            for access in accesses_in(statements)
            if access.buffer.storage in stored
        )
    )


def is_composite_store(stmt: Stmt) -> bool:
    return isinstance(stmt, Store) and is_composite(stmt.value)


def orders_itself(stmt: Stmt) -> bool:
    """Tell whether a statement's own action takes any number of updates of one element."""
    return is_composite_store(stmt) or is_op(stmt, AtomicOp)


def is_plain_store(update: Body) -> bool:
    stmt = update[0]
    return len(update) == 1 and isinstance(stmt, Store) and stmt.target.buffer.storage not in stmt.value.uses


def is_direct(update: Body) -> bool:
    """Tell whether an update runs at all its points in one go."""
    return orders_itself(update[0]) or is_plain_store(update) or as_folds(update) is not None


def as_folds(update: Body) -> list[Fold] | None:
    """Return an update as accumulations, if that is all that it does."""
    stores = [stmt for stmt in update if isinstance(stmt, Store)]
    lets, stored, values = update[: len(update) - len(stores)], written(update), dict[Var, Expr]()
    for let in lets:
        if not isinstance(let, Let) or len(lets) > _MAX_LETS:
            return None
        values[let.var] = substitute(let.value, values)
    folds: dict[Buffer, Fold] = {}
    for store in stores:
        fold = _as_fold(store.target, substitute(store.value, values))
        if not fold or any(stored & term.uses for term in fold.terms):
            return None
        if earlier := folds.get(store.target.buffer):
            if lets or earlier.combiner is not fold.combiner:
                return None
            fold = fold._replace(terms=earlier.terms + fold.terms)
        folds[store.target.buffer] = fold
    return list(folds.values())


def _as_fold(target: Access, value: Expr) -> Fold | None:
    if not isinstance(value, Call) or len(value.args) != 2:
        return None
    (inner, term), record = value.args, combiner(value.op)
    if value.op == "-" and not value.dtype.is_bool:
        record, term = combiner("+"), build.mul(term, -1)
    elif target.buffer in term.uses:
        inner, term = term, inner
    if record is None or (record.is_lazy and inner is value.args[0] and may_fault(term)):
        return None
    if same_expr(inner, target):
        return Fold(target, record, [term])
    fold = _as_fold(target, inner)
    return fold._replace(terms=[*fold.terms, term]) if fold and fold.combiner is record else None
