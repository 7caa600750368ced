"""Normalizes each tile operation or parallel nest to loops from 0 around a body, with its accesses and threads."""

from functools import cached_property
from math import gcd

from irtool.analysis.accesses import MemoryAccess, collect_accesses, is_fragment
from irtool.analysis.active_threads import ActiveThreads, ThreadSet
from irtool.analysis.dependence import has_independent_iterations
from irtool.analysis.effects import declared_variables
from irtool.analysis.races import refuse_carried_values, refuse_dependent_iterations
from irtool.analysis.tile_statements import shared_statements, threads_for
from irtool.arith.analyzer import Analyzer
from irtool.ir import build
from irtool.ir.addressing import ALIGNMENT, flat_index
from irtool.ir.loops import LoopNest, parallel_nest, trip_count
from irtool.ir.nodes import Access, Body, Buffer, For, Function, Intrinsic, Var
from irtool.ir.operation import is_op
from irtool.ir.traverse import Substitution, body_uses, replace, rewrite_accesses, substitute_body, walk
from irtool.ir.types import INT32, INT64, ceil_div
from irtool.ops.tile import TileOp, TileReduction, TileScan, for_one_thread


def working_threads(active: range, block: int, warp_size: int) -> range:
    """Shuffles and named barriers take whole warps, so active threads outside whole warps idle."""
    start = ceil_div(active.start, warp_size) * warp_size
    if start >= active.stop:
        return active[:1]
    is_whole = active.stop - start <= warp_size or active.stop == block
    return range(start, active.stop if is_whole else active.stop // warp_size * warp_size)


class TileNest:
    """`extents` has each loop's variable, and `along` is the one that is reduced or summed up.

    The `body` of a reduction or a cumsum only names the source and the target of one iteration.
    """

    def __init__(self, stmt: Intrinsic[TileOp] | For, active: ThreadSet, analyzer: Analyzer, warp_size: int) -> None:
        self.stmt = stmt
        self.analyzer = analyzer
        self.warp_size = warp_size
        self.active = active
        self.threads = working_threads(active.threads or range(0), active.block, warp_size)
        self.reduces, self.scans = is_op(stmt, TileReduction), is_op(stmt, TileScan)
        self.along: Var | None = None
        if isinstance(stmt, Intrinsic):
            loops, along, body = stmt.op.iterations(stmt)
            self.along = along.var if along else None
        else:
            loops, body = _from_zero(parallel_nest(stmt))
        self.extents = {loop.var: loop.stop for loop in loops}
        _learn(analyzer, (*loops, *body))
        self.inner = declared_variables(body)
        self.body = rewrite_accesses(body, filter(is_fragment, body_uses(body)), self._without_lets)
        self.uses = [each.with_wrapped_forms(analyzer) for each in collect_accesses(self.body)]
        self.has_results = any(isinstance(each, Intrinsic) and each.op.has_result for each in walk(body))
        """Whether an iteration can run in only one thread, since it gets a value from an atomic."""
        self.fragments = [use for use in self.uses if is_fragment(use.buffer)]
        if isinstance(stmt, For):
            refuse_carried_values(self.body, self.extents)
        if not has_independent_iterations(stmt):
            parallel = {var for var in self.extents if not self.reduces or var is not self.along}
            refuse_dependent_iterations(self.body, self.extents, parallel, analyzer)

    def _without_lets(self, access: Access) -> Access:
        """Once indices show the loops' variables, slots turn out to be constants."""
        indices = (self.analyzer.expr(self.analyzer.wrapped_form(index), INT32) for index in access.indices)
        return Access(access.buffer, tuple(indices), access.span)

    @cached_property
    def vector(self) -> int:
        """How many iterations of the last loop one aligned access to memory can serve."""
        last = next(reversed(self.extents), None)
        for space in ("global", "shared") if last and not self.reduces else ():
            if found := [
                self._lanes(use.access, last)
                for use in self.uses
                if use.buffer.space == space and last in use.access.uses
            ]:
                return max(found)
        return 1

    def _lanes(self, access: Access, last: Var) -> int:
        start = self.analyzer.wrapped_form(flat_index(access, INT64)).start_along(last)
        return gcd(ALIGNMENT // access.dtype.bytes, start.alignment) if start and access.dtype.lanes == 1 else 1


def _from_zero(nest: LoopNest) -> tuple[list[For], Body]:
    loops, values = [], Substitution()
    for loop in nest.loops:
        counted = replace(loop, var=Var(loop.var.name, loop.var.dtype), body=())
        is_single = build.int_value(trip_count(loop)) == 1
        values[loop.var] = loop.start if is_single else build.add(loop.start, build.mul(counted.var, loop.step))
        loops += [] if is_single else [build.loop(counted.var, trip_count(loop), (), loop.span)]
    return loops, substitute_body(for_one_thread(nest.body), values)


def _learn(analyzer: Analyzer, body: Body) -> None:
    with analyzer.scope():
        analyzer.learn(*walk(body))


class TileProgram:
    """The tile statements of a function."""

    def __init__(self, function: Function, warp_size: int) -> None:
        self.function = function
        self.warp_size = warp_size
        self.active_threads = ActiveThreads(function.body)
        self.analyzer = Analyzer(function)
        _learn(self.analyzer, function.body)
        self.operations = [
            TileNest(stmt, threads_for(stmt, above, self.active_threads)[0], self.analyzer, warp_size)
            for stmt, above in shared_statements(function.body, self.active_threads)
        ]

    @cached_property
    def users(self) -> dict[Buffer, list[TileNest]]:
        """The operations that use each fragment."""
        found: dict[Buffer, list[TileNest]] = {}
        for operation in self.operations:
            for buffer in dict.fromkeys(use.buffer.storage for use in operation.fragments):
                found.setdefault(buffer, []).append(operation)
        return found

    def scalar_uses(self) -> list[MemoryAccess]:
        """Return the accesses to fragments outside the operations."""
        shared = {operation.stmt for operation in self.operations}
        fragments = set(filter(is_fragment, body_uses(self.function.body)))
        accesses = collect_accesses(self.function.body, fragments)
        return [each for each in accesses if each.stmt not in shared and shared.isdisjoint(each.above)]
