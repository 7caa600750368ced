"""What the steps of a shared statement touch. They run at once, so none may change what another uses."""

from collections.abc import Iterator
from typing import NamedTuple

from irtool.analysis.active_threads import is_private
from irtool.analysis.effects import accesses_in, guarded_loads
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import constant_difference
from irtool.ir.equal import same_expr
from irtool.ir.loops import parallel_nest
from irtool.ir.nodes import Access, Body, Expr, For, If, Intrinsic, Let, Stmt, Store, Var
from irtool.ir.traverse import expressions, paths, substitute, targets, walk
from irtool.ops.tile import TileOp


class Touch(NamedTuple):
    """An access that is made where `tests` hold."""

    access: Access
    is_store: bool
    stmt: Stmt
    above: Body
    tests: tuple[Expr, ...]


def touches(body: Body) -> Iterator[Touch]:
    """Yield a step's accesses to memory that threads share, but not its loads of what it has stored itself."""
    stored: list[Access] = []
    for stmt, above in paths(body):
        tests = tuple(
            build.negate(outer.condition) if inner in outer.orelse else outer.condition
            for outer, inner in zip(above, (*above[1:], stmt), strict=False)
            if isinstance(outer, If)
        )
        exprs = (stmt.value, *stmt.target.indices) if isinstance(stmt, Store) else expressions(stmt)
        for load, guards in (each for expr in exprs for each in guarded_loads(expr, tests)):
            if not is_private(load.buffer) and not any(same_expr(load, each) for each in stored):
                yield Touch(load, False, stmt, above, guards)
        if isinstance(stmt, Store) and not is_private(stmt.target.buffer):
            stored.append(stmt.target)
            yield Touch(stmt.target, True, stmt, above, tests)


def has_steps_apart(stmt: Intrinsic[TileOp] | For) -> bool:
    """Tell whether the indices alone show that each step keeps to its own part of all that is stored to."""
    if isinstance(stmt, Intrinsic):
        return all(stmt.target.buffer.storage not in each.uses or same_expr(each, stmt.target) for each in stmt.inputs)
    nest, statements = parallel_nest(stmt).loops, walk((stmt,))
    accesses = accesses_in(statements)
    stored = {target.buffer.storage for each in statements for target in targets(each)}
    moving = stored | {each.var for each in statements if isinstance(each, (For, Let))}

    def tells_apart(indices: tuple[Expr, ...], var: Var) -> bool:
        index = indices[0]
        is_alike = index.uses & moving == {var} and all(same_expr(index, other) for other in indices)
        return is_alike and bool(constant_difference(substitute(index, {var: build.add(var, 1)}), index))

    for storage in (each for each in stored if not is_private(each)):
        own = [access for access in accesses if access.buffer.storage is storage]
        if len({access.buffer for access in own}) > 1:
            return False
        axes = list(zip(*(access.indices for access in own), strict=True))
        if not all(build.is_single(loop) or any(tells_apart(each, loop.var) for each in axes) for loop in nest):
            return False
    return True


def clash(store: Access, other: Access, is_store: bool, between: str = "steps") -> Diagnostic:
    """Return the error for a store that changes what another step, or another thread, loads or stores."""
    name, does = store.buffer.name, "overwrites" if is_store else "reads"
    advice = "read from a copy of it" if not is_store else "let only one of them store there"
    return Diagnostic(
        "race",
        f"{between} that run at once meet at an element of `{name}`",
        store.span,
        "one stores to it",
        also=[(other.span, f"another {does} it")],
        help=f"{advice}; to combine values, use T.reduce or a serial loop",
    )
