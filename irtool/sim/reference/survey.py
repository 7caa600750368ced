"""What the reference evaluator needs to know of a function before it runs: which loops it may take all at once, which
threads have memory of their own, and where each reduction starts afresh."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from irtool.ir.equal import same_expr, same_exprs
from irtool.ir.nodes import (
    Access,
    Alloc,
    Allreduce,
    Attr,
    Axis,
    Block,
    Body,
    Buffer,
    Expr,
    For,
    Function,
    If,
    Let,
    Stmt,
    Store,
    Var,
    While,
)
from irtool.ir.operation import is_op
from irtool.ir.traverse import (
    expressions,
    has_warp_call,
    loads,
    operands,
    own_expressions,
    paths,
    replace,
    rewrite,
    subexpressions,
    uses,
    walk,
)
from irtool.ops.barrier import MBarrierOp
from irtool.ops.composite import is_composite
from irtool.sim.definitions import defined
from irtool.sim.reference.clashes import is_watch, with_watches
from irtool.sim.rows import keeps_to_rows, with_variables_by_row
from irtool.sim.steps import holders_of, waits_for_some

THREAD_AXES: Final = ("threadIdx.z", "threadIdx.y", "threadIdx.x")
BLOCK_AXES: Final = ("blockIdx.z", "blockIdx.y", "blockIdx.x")


def is_bound(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.thread in THREAD_AXES + BLOCK_AXES


def starts_grid(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and is_bound(stmt) and (stmt.thread in BLOCK_AXES or stmt.kind == "launch_thread")


def stores_of(body: Body) -> list[Store]:
    return [stmt for stmt in walk(body) if isinstance(stmt, Store)]


def stored_by(body: Body) -> set[Buffer]:
    results = [each for stmt in walk(body) if isinstance(stmt, Allreduce) for each in stmt.results]
    return {target.buffer.storage for target in (*results, *(store.target for store in stores_of(body)))}


def _accesses(body: Iterable[Stmt]) -> list[Access]:
    return loads(*(expr for stmt in body for expr in own_expressions(stmt)))


def _composites_stand_apart(statements: list[Stmt], stores: list[Store]) -> bool:
    """Tell whether the composite stores among some statements can run first, at all points at once."""
    own = {store.target.buffer.storage for store in stores if is_composite(store.value)}
    stored = {store.target.buffer.storage for store in stores}
    for stmt in statements if own else ():
        if isinstance(stmt, Store) and not is_composite(stmt.value):
            if own & uses(stmt):
                return False
        elif any(
            stored & expr.uses for expr in (operands(stmt.value)[1:] if isinstance(stmt, Store) else expressions(stmt))
        ):
            return False
    return True


def is_update(body: Body) -> bool:
    """Tell whether each run of a body touches, of all that it writes, only the elements at one index."""
    statements, stores = walk(body), stores_of(body)
    exprs = [expr for stmt in statements for expr in expressions(stmt)]
    if not stores or not all(isinstance(stmt, (Let, Store, If)) for stmt in statements) or has_warp_call(*exprs):
        return False
    stored = {store.target.buffer.storage: store.target.buffer for store in stores}
    own = stored.keys() | {stmt.var for stmt in statements if isinstance(stmt, Let)}
    index = stores[0].target.indices
    if not _composites_stand_apart(statements, stores):
        return False
    return (
        all(expr.dtype.lanes == 1 for expr in exprs)
        and all(own.isdisjoint(each.uses) for each in index)
        and len({buffer.space for buffer in stored.values()}) == 1
        and all(
            access.buffer is stored[access.buffer.storage] and same_exprs(access.indices, index)
            for access in _accesses(statements)
            if access.buffer.storage in stored
        )
    )


class Reduction(NamedTuple):
    """`restart` is the outermost serial loop that is reduced, and `across` the thread axes that are.

    If it has an init, and symbolic sizes alone could leave it no element, `sized` is the outermost of all such loops.
    """

    restart: For | None
    across: frozenset[str]
    sized: For | None


class Survey:
    def __init__(self, function: Function) -> None:
        function = defined(replace(function, body=with_watches(function.body)))
        self.body = (function if any(map(is_bound, walk(function.body))) else with_variables_by_row(function)).body
        self.places = list(paths(self.body))
        self.allocations = {stmt.buffer: stmt for stmt, _ in self.places if isinstance(stmt, Alloc)}
        self.holders = holders_of(self.body, waits_for_some)
        self.loops = {stmt.var: stmt for stmt, _ in self.places if isinstance(stmt, For)}
        self._sources: dict[Var | Buffer, set[Var | Buffer]] = {}
        self._follow_values()
        self.reductions = {
            stmt: self._reduction(stmt, above)
            for stmt, above in self.places
            if isinstance(stmt, Block) and stmt.is_reduction
        }
        self.own_along = self._find_copies()
        """For each local buffer, the axes along which threads' copies may differ."""
        self.updates = {id(block.body) for block in self.reductions if is_update(block.body)}
        """The bodies whose runs form a chain for each element."""
        watched = {each for stmt, above in self.places if is_watch(stmt) for each in (*above, *walk((stmt,)))}
        free = [loop for loop in self.loops.values() if not is_bound(loop) and loop not in watched]
        self.nests = {loop for loop in free if self._is_nest(loop)}
        self.rows = {loop for loop in free if loop not in self.nests and _has_rows(loop)}
        self.recast = {
            access.buffer.storage
            for access in _accesses(stmt for stmt, _ in self.places)
            if access.dtype.scalar is not access.buffer.storage.dtype.scalar
        }

    def _follow_values(self) -> None:
        for stmt, _ in self.places:
            if isinstance(stmt, (Let, Axis)):
                self._sources[stmt.var] = self.sources(stmt.value)
            elif isinstance(stmt, For):
                self._sources[stmt.var] = {stmt.var} | self.sources(stmt.start)

    def sources(self, *exprs: Expr) -> set[Var | Buffer]:
        """Return the loop variables, sizes and buffers that expressions are computed from."""
        return {source for expr in exprs for symbol in expr.uses for source in self._sources.get(symbol, (symbol,))}

    def _axes(self, symbols: Iterable[Var | Buffer]) -> set[str]:
        return {self.loops[each].thread for each in symbols if isinstance(each, Var) and each in self.loops} & set(
            THREAD_AXES
        )

    def _reduction(self, block: Block, above: Body) -> Reduction:
        feeding = self.sources(*(axis.value for axis in block.axes if axis.kind == "reduce"))
        loops = [loop for loop in above if isinstance(loop, For) and loop.var in feeding]
        own, stored = walk((block,)), {store.target.buffer.storage for store in stores_of(block.body)}

        def others(loop: For) -> list[Stmt]:
            return [stmt for stmt in walk(loop.body) if not stmt.BODIES and stmt not in own and stored & uses(stmt)]

        # A loop that only moves a reduced loop's start is reduced too, unless something in it uses each result.
        moving = self.sources(*(loop.start for loop in loops))
        restart = next(
            (loop for loop in loops if not is_bound(loop) and not (loop.var in moving and others(loop))), None
        )
        threads = [loop for loop in loops if loop.thread in THREAD_AXES]
        if (
            threads
            and not block.init
            and any(isinstance(stmt, Store) and stmt.target.buffer.storage in stored for stmt in others(threads[-1]))
        ):
            threads = []  # each thread has started a part of its own
        sized = loops[0] if loops and block.init and self._turns_on_sizes(block, above, loops) else None
        return Reduction(restart, frozenset(loop.thread for loop in threads), sized)

    def _turns_on_sizes(self, block: Block, above: Body, reduced: list[For]) -> bool:
        """Tell whether a bound or a test within the reduced loops has a symbolic size, and nothing else that varies."""
        inside = (*above[above.index(reduced[0]) :], block)
        stepping = {loop.var for loop in reduced}
        exprs = [expr for stmt in inside if not isinstance(stmt, Attr) for expr in own_expressions(stmt)]
        for clause in subexpressions(*exprs):
            rest = self.sources(clause) - stepping
            is_test = clause in exprs or clause.dtype.is_bool
            if is_test and rest and all(isinstance(each, Var) and each not in self.loops for each in rest):
                return True
        return False

    def _find_copies(self) -> dict[Buffer, set[str]]:
        bound = [loop for loop in self.loops.values() if loop.thread in THREAD_AXES]
        uneven = {a.thread for a in bound for b in bound if a.thread == b.thread and not same_expr(a.stop, b.stop)}
        along: dict[Buffer, set[str]] = {}
        spoiled: dict[Var, set[str]] = {}  # the lets that come from a warp's other lanes
        is_settled = False
        while not is_settled:
            is_settled = True
            for stmt, above in self.places:
                targets = (
                    (stmt.target,) if isinstance(stmt, Store) else stmt.results if isinstance(stmt, Allreduce) else ()
                )
                if isinstance(stmt, Let) and (has_warp_call(stmt.value) or stmt.value.uses & spoiled.keys()):
                    spoiled[stmt.var] = set(THREAD_AXES)
                for storage in (target.buffer.storage for target in targets if target.buffer.space == "local"):
                    exprs = [expr for each in (*above, stmt) for expr in own_expressions(each)]
                    exprs += [size for access in loads(*exprs) for size in access.buffer.layout]
                    symbols = self.sources(*exprs)
                    axes = self._axes(symbols).union(
                        *(along.get(each, ()) for each in symbols if isinstance(each, Buffer))
                    )
                    axes |= uneven & {loop.thread for loop in above if isinstance(loop, For)}
                    if has_warp_call(*exprs) or any(expr.uses & spoiled.keys() for expr in exprs):
                        axes |= set(THREAD_AXES)
                    for block in above:
                        axes -= (
                            self.reductions[block].across - self._axes(self.sources(*targets))
                            if block in self.reductions
                            else set()
                        )
                    if not axes <= along.setdefault(storage, set()):
                        along[storage] |= axes
                        is_settled = False
        return along

    def _is_nest(self, loop: For) -> bool:
        """Tell whether a loop is a perfect nest around one update, which is then taken note of."""
        stored = {store.target.buffer.storage for store in stores_of(loop.body)}
        body, has_init = loop.body, False
        if not body or not stored.isdisjoint(loop.start.uses | loop.stop.uses):
            return False
        while True:
            *lets, last = body
            inner = getattr(last, "body", ())
            if (
                not inner
                or not all(isinstance(stmt, Let) for stmt in lets)
                or not isinstance(last, (For, If, Attr, Block))
            ):
                break
            exprs = [expr for stmt in (*lets, last, *getattr(last, "axes", ())) for expr in own_expressions(stmt)]
            if (
                getattr(last, "orelse", ())
                or getattr(last, "buffers", ())
                or starts_grid(last)
                or has_warp_call(*exprs)
                or any(stored & expr.uses for expr in exprs)
            ):
                break
            if isinstance(last, Block) and last.init:
                reads = [store.value for store in stores_of(last.init)]
                plain = rewrite(last.body, _as_plain_store)
                if has_init or not is_update(last.init + plain) or any(stored & value.uses for value in reads):
                    return False
                has_init = True
            body = inner
        if is_nest := is_update(body):
            self.updates.add(id(body))
        return is_nest


def _as_plain_store(stmt: Stmt) -> Body | None:
    return (Store(stmt.target, stmt.target),) if isinstance(stmt, Store) and is_composite(stmt.value) else None


def _has_rows(loop: For) -> bool:
    """Tell whether each step of a loop keeps to its own row of all that the loop writes."""
    statements = walk(loop.body)
    if any(
        isinstance(stmt, (Alloc, Allreduce, While))
        or is_op(stmt, MBarrierOp)
        or waits_for_some(stmt)
        or starts_grid(stmt)
        for stmt in statements
    ):
        return False
    return keeps_to_rows(loop)
