"""Finds the serial loops whose iterations can run at once, as an array axis, with the same result.

That depends on the memory that a loop stores to. Each buffer must be one of these:

- private: it is allocated in the loop, so each iteration gets a copy;
- by rows: the loop's variable is one of the indices of every access, so iterations keep apart;
- shared by the iterations of a tile operation or a `T.Parallel` loop, which have no order by definition;
- carried: only one update uses it, which `updates` then runs in order.
"""

from collections.abc import Mapping, Set
from functools import cached_property, reduce
from typing import Final, NamedTuple

from irtool.analysis.accesses import written
from irtool.analysis.effects import accesses_in, is_collective
from irtool.analysis.kernels import is_bound
from irtool.arith.evaluate import NotEvaluable, evaluate
from irtool.interp.definitions import INDEPENDENT, is_product
from irtool.interp.update_forms import is_composite_store, is_direct, parts
from irtool.ir import build
from irtool.ir.addressing import footprint
from irtool.ir.equal import same_exprs
from irtool.ir.loops import trip_count
from irtool.ir.nodes import Access, Alloc, Axis, Block, Body, Buffer, Expr, For, If, Let, Stmt, Store, Var, While
from irtool.ir.operation import is_op
from irtool.ir.traverse import body_uses, children, has_warp_call, loads, own_expressions, walk
from irtool.ops.async_copy import GroupOp
from irtool.reduction.blocks import Reduction

_MAX_PRIVATE: Final = 4096  # elements
_GUESSED_LENGTH: Final = 64  # of a loop whose bounds are not known before it starts


class Plan(NamedTuple):
    """`nests` holds the trip counts of each nest of inner loops that will be axes too.

    A loop `has_chains` if an update in it is no fold. It `is_sorted` if such an update also combines threads, which
    take their turns in the order of the reduce axes.
    """

    carried: frozenset[Buffer]
    private: list[Buffer]
    has_chains: bool
    is_sorted: bool
    nests: list[list[Expr]]

    def volume(self, scalars: Mapping[Var, float]) -> int:
        """Return about how many points one iteration grows into."""

        def length(count: Expr) -> int:
            try:
                return max(1, int(evaluate(count, scalars)))
            except NotEvaluable:
                return _GUESSED_LENGTH

        return max(reduce(int.__mul__, map(length, nest), 1) for nest in self.nests)


class Vectorizer:
    """`pinned` holds the buffers that cannot be private."""

    def __init__(self, reductions: Mapping[Block, Reduction], pinned: Set[Buffer]) -> None:
        self._reductions = reductions
        self._pinned = pinned
        self._plans: dict[For, Plan | None] = {}
        self._stored: dict[For, set[Buffer]] = {}

    @cached_property
    def across_threads(self) -> set[For]:
        """The loops that share a reduction with threads."""
        crossing = [each for each in self._reductions.values() if each.crosses_threads]
        return {loop for each in crossing for loop in each.loops if loop.var in each.reduced}

    def stored(self, loop: For) -> set[Buffer]:
        if loop not in self._stored:
            self._stored[loop] = written(loop.body)
        return self._stored[loop]

    def plan(self, loop: For) -> Plan | None:
        if loop not in self._plans:
            self._plans[loop] = self._plan(loop)
        return self._plans[loop]

    def _plan(self, loop: For) -> Plan | None:
        statements = walk(loop.body)
        exprs = [expr for stmt in statements for expr in own_expressions(stmt)]
        if any(is_collective(stmt) or is_op(stmt, GroupOp) or is_product(stmt) for stmt in statements):
            return None
        if has_warp_call(*exprs):
            return None
        private = [stmt.buffer for stmt in statements if isinstance(stmt, Alloc) and stmt.buffer.space != "shared"]
        has_threads = any(map(is_bound, statements))
        for buffer in private:
            if not constant_length(buffer) or buffer in self._pinned or (has_threads and buffer.space != "local"):
                return None
        for reduction in (each for block, each in self._reductions.items() if private and block in statements):
            is_whole = reduction.outermost in statements  # or else its outputs have started in earlier iterations
            if not is_whole and any(target.buffer in private for target in reduction.targets):
                return None
        carried = frozenset(self.stored(loop) - set(private) - _by_rows(loop, statements, loads(*exprs)))
        if INDEPENDENT in loop.annotations:
            carried = frozenset(storage for storage in carried if storage.space == "local")
        if (updates := self.updates(loop.body, carried)) is None:
            return None
        has_chains = not all(map(is_direct, updates))
        nests = [[], *([footprint(buffer)] for buffer in private), *self._nests(loop.body, carried)]
        return Plan(carried, private, has_chains, has_chains and loop in self.across_threads, nests)

    def _nests(self, body: Body, carried: Set[Buffer]) -> list[list[Expr]]:
        """If an inner loop goes one iteration at a time, it is best to run it at as many points as there can be."""
        found: list[list[Expr]] = []
        for stmt in walk(body):
            if isinstance(stmt, For) and not is_bound(stmt):
                plan = self.plan(stmt)
                if not carried and (plan is None or (plan.has_chains and not plan.is_sorted)):
                    return []
                found += [[trip_count(stmt), *nest] for nest in plan.nests] if plan else []
        return found

    def updates(self, body: Body, carried: Set[Buffer]) -> list[Body] | None:
        """Return the updates of some memory, if nothing else in a body uses it, and each buffer has only one."""
        found: list[Body] = []
        if not self._gather(body, carried, found):
            return None
        composites = written(tuple(update[0] for update in found if is_composite_store(update[0])))
        owned = [storage for update in found if not is_composite_store(update[0]) for storage in written(update)]
        return found if len({*owned}) == len(owned) and composites.isdisjoint(owned) else None

    def _gather(self, body: Body, carried: Set[Buffer], found: list[Body]) -> bool:
        for start, stop, is_update in parts(body):
            part, stmt = body[start:stop], body[start]
            if not (used := carried & body_uses(part)) or isinstance(stmt, Alloc):
                continue
            if is_update and used <= written(part):
                found.append(part)
                continue
            if not stmt.BODIES or isinstance(stmt, While) or any(used & expr.uses for expr in own_expressions(stmt)):
                return False
            if isinstance(stmt, For) and not is_bound(stmt) and not self.plan(stmt):
                return False
            if isinstance(stmt, Block) and (used & body_uses(stmt.axes) or not _starts_only(stmt, used)):
                return False
            for inner in (stmt.body, stmt.orelse) if isinstance(stmt, If) else (_inside(stmt),):
                if not self._gather(inner, carried, found):
                    return False
        return True


def constant_length(buffer: Buffer) -> int | None:
    """Return how many scalars a buffer holds, if that is known and few."""
    count = (build.int_value(footprint(buffer)) or 0) * buffer.dtype.lanes
    return count if 0 < count <= _MAX_PRIVATE else None


def _inside(stmt: Stmt) -> Body:
    return stmt.body if isinstance(stmt, Block) else children(stmt)


def _by_rows(loop: For, statements: list[Stmt], accesses: list[Access]) -> set[Buffer]:
    names: set[Expr] = {loop.var}
    for stmt in statements:
        if isinstance(stmt, (Let, Axis)) and stmt.value in names:
            names.add(stmt.var)
    columns: dict[Buffer, set[int]] = {}
    for access in accesses:
        storage = access.buffer.storage
        is_plain = access.buffer is storage and not storage.strides  # strides may make rows overlap
        own = {axis for axis, index in enumerate(access.indices) if index in names and is_plain}
        columns[storage] = columns.get(storage, own) & own
    return {storage for storage, axes in columns.items() if axes}


def _starts_only(block: Block, carried: Set[Buffer]) -> bool:
    """Tell whether a block's init does no more to some memory than to store to the elements that it then updates."""
    if not block.init:
        return True
    if not all(isinstance(stmt, Store) and carried.isdisjoint(stmt.value.uses) for stmt in block.init):
        return False
    accesses = [access for access in accesses_in(walk(block.init + block.body)) if access.buffer.storage in carried]
    is_started = carried <= written(block.init)
    return is_started and all(same_exprs(access.indices, accesses[0].indices) for access in accesses)
