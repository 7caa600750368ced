"""Finds races between parallel iterations, or threads, by enumerating them, and refuses the program.

Only a race that can be exhibited is reported. What depends on data, or on large sizes, is left to `check`.
"""

from collections.abc import Collection, Iterator, Set
from itertools import islice, product
from typing import Final, TypeAlias

from irtool.analysis.accesses import MemoryAccess, collect_accesses, is_private, written
from irtool.analysis.dependence import carriers
from irtool.analysis.effects import sources, tests_of
from irtool.analysis.kernels import GPU_AXES, THREAD_AXES
from irtool.analysis.sets import connected_components
from irtool.arith.analyzer import Analyzer
from irtool.arith.evaluate import NotEvaluable, Points, constant_range
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import is_among
from irtool.ir.nodes import NOTHING, Access, Body, Buffer, Expr, For, Let, Store, Symbols, Var
from irtool.ir.traverse import loads, paths, reads_memory, replace, substitute, targets, walk
from irtool.ir.types import INT64
from irtool.target.devices import MAX_THREADS

_MAX_POINTS: Final = 1 << 15
_SAMPLE_SIZE: Final = 64
_Row: TypeAlias = tuple[float, ...]


def shared_accesses(body: Body) -> Iterator[MemoryAccess]:
    """Yield an iteration's plain stores to non-private memory, and its loads of what it has not stored itself."""
    stored: list[Access] = []
    for each in collect_accesses(body):
        if is_private(each.buffer):
            continue
        if each.is_store and isinstance(each.stmt, Store):
            stored.append(each.access)
            yield each
        elif not each.is_store and not is_among(each.access, stored):
            yield each


def race_error(store: Access, other: Access, is_store: bool, between: str = "iterations") -> Diagnostic:
    """Return the error for a store that changes what another iteration, or another thread, loads or stores."""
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


def refuse_dependent_iterations(body: Body, extents: dict[Var, Expr], parallel: Set[Var], analyzer: Analyzer) -> None:
    """Refuse a load of what another iteration of the `parallel` loops stores. A symbolic extent is taken for 2."""
    ranges = {var: range(2 if extent.uses else build.int_value(extent) or 0) for var, extent in extents.items()}
    ranges |= {loop.var: constant_range(loop) or range(0) for loop in walk(body) if isinstance(loop, For)}
    search, accesses = _Search(analyzer, body, ranges, parallel, {}), list(shared_accesses(body))
    for store, load in product(accesses, accesses):
        if store.is_store and not load.is_store and store.buffer is load.buffer and search.carriers(store, load):
            raise race_error(store.access, load.access, False)


def refuse_racing_update(analyzer: Analyzer, update: MemoryAccess, uniform: Set[object]) -> None:
    """Refuse a store that reads its own element, if two threads make it there in the first iteration of its loops.

    That is a reduction which nothing marks as one. `uniform` variables have one value in the whole launch.
    """
    axes = GPU_AXES if update.buffer.space == "global" else THREAD_AXES
    loops = [stmt for stmt in update.above if isinstance(stmt, For)]
    parallel = {loop.var: loop for loop in loops if loop.thread in axes}
    serial = [loop for loop in loops if loop.var not in parallel]
    if any(map(reads_memory, update.access.indices)):
        return
    if not carriers(analyzer, update, update, parallel, uniform | {loop.var for loop in serial}):
        return
    ranges = {
        var: range(min(build.int_value(loop.stop) or 2, MAX_THREADS if loop.thread in THREAD_AXES else 2))
        for var, loop in parallel.items()
    }
    sizes = {var: build.const(_SAMPLE_SIZE, var.dtype) for var in uniform if isinstance(var, Var)}
    first = replace(update, guards=tuple(build.binary("<", loop.var, loop.stop) for loop in serial))
    if found := _Search(analyzer, update.above[:1], ranges, parallel.keys(), sizes).carriers(first, first):
        axis = [loop.thread for var, loop in parallel.items() if var in found][-1]
        message = f"iterations along {axis} update the same element of `{update.buffer.name}` at once"
        advice = "make it a reduction: a block with a T.axis.reduce for that loop, and a T.init()"
        raise Diagnostic("race", message, update.stmt.span, help=advice)


def refuse_carried_values(body: Body, parallel: Collection[Var]) -> None:
    """Refuse private memory that is live between iterations, and a sum that all iterations of a loop add to."""
    changed = {each.buffer for stmt in walk(body) for each in targets(stmt) if is_private(each.buffer)}
    for stmt, above in paths(body):
        for load in (load for load in sources(stmt) if load.buffer in changed):
            message = f"`{load.buffer.name}` is a thread's own, but carries a value between parallel iterations"
            raise Diagnostic("illegal", message, load.span, help="keep it in a fragment, and use T.reduce")
        changed -= {each.buffer for each in targets(stmt)}
        if isinstance(stmt, Store) and is_among(stmt.target, loads(stmt.value)):
            deciding = [*stmt.target.indices, *(test for outer in above for test in tests_of(outer))]
            named = _backward_slice(body, {symbol for expr in deciding for symbol in expr.uses})
            for var in (var for var in parallel if var not in named and not is_private(stmt.target.buffer)):
                message = f"all iterations over `{var.name}` update one element of `{stmt.target.buffer.name}` at once"
                raise Diagnostic("race", message, stmt.span, help="use T.reduce, or make that loop serial")


def _backward_slice(body: Body, symbols: set[Var | Buffer]) -> set[Var | Buffer]:
    """Add what some symbols are computed from."""
    for stmt in reversed(walk(body)):
        if isinstance(stmt, (Let, For)) and stmt.var in symbols:
            symbols |= stmt.value.uses if isinstance(stmt, Let) else stmt.start.uses
        elif isinstance(stmt, Store) and is_private(stmt.target.buffer) and stmt.target.buffer in symbols:
            symbols |= stmt.value.uses
    return symbols


class _Search:
    """Enumerates the iterations of a body over `ranges`. Its other loops stay at their first iteration."""

    def __init__(
        self, analyzer: Analyzer, body: Body, ranges: dict[Var, range], parallel: Set[Var], values: dict[Var, Expr]
    ) -> None:
        self.analyzer = analyzer
        self.ranges = ranges
        self.parallel = parallel
        self.values = dict(values)
        for stmt in walk(body):
            if isinstance(stmt, (Let, For)) and stmt.var not in ranges:
                self.values[stmt.var] = substitute(stmt.value if isinstance(stmt, Let) else stmt.start, self.values)
        self.varying = {*ranges, *self.values, *written(body)}

    def carriers(self, store: MemoryAccess, other: MemoryAccess) -> set[Var]:
        """Return parallel variables in which two iterations that meet at an element were seen to differ."""
        if not all(self.ranges.get(each.var, True) for each in (*store.above, *other.above) if isinstance(each, For)):
            return set()
        axes = [
            self._without_invariants(*pair) for pair in zip(store.access.indices, other.access.indices, strict=True)
        ]
        tests = [[substitute(test, self.values) for test in each.conditions] for each in (store, other)]
        found: set[Var] = set()
        # To copy an element to itself changes nothing.
        changes = not (isinstance(store.stmt, Store) and store.stmt.value is other.access and store is not other)
        # Axes and tests that have no variable in common are enumerated apart, so that the points stay few.
        parts = [*(a.uses | b.uses for a, b in axes), *(each.uses for each in (*tests[0], *tests[1], *self.parallel))]
        for group in (NOTHING, *connected_components(parts)):
            points = Points({var: values for var, values in self.ranges.items() if var in group}, _MAX_POINTS)
            variables = [var for var in points.ranges if var in self.parallel]
            pairs = [(a, b) for a, b in axes if _is_in(a.uses | b.uses, group)]
            columns = variables, [a for a, _ in pairs], [b for _, b in pairs]
            try:
                stores, others = (
                    list(zip(*(points.rows(each, where) for each in columns), strict=True))
                    for where in ([test for test in own if _is_in(test.uses, group)] for own in tests)
                )
            except NotEvaluable:
                return set()
            visitors: dict[_Row, set[_Row]] = {}
            for iteration, _, element in others:
                visitors.setdefault(element, set()).add(iteration)
            meetings = [row for row in stores if row[1] in visitors]
            if not meetings:
                return set()
            changes = changes or any(element != source for _, element, source in meetings)
            rivals = (zip(variables, own, rival, strict=True) for own, at, _ in meetings for rival in visitors[at])
            found.update(islice((var for rival in rivals for var, a, b in rival if a != b), 1))
        return found if changes else set()

    def _without_invariants(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        """Return two indices, less the terms of the first that are the same in all iterations."""
        forms = self.analyzer.wrapped_form(a), self.analyzer.wrapped_form(b)
        invariant = forms[0].part(lambda atom: atom.uses.isdisjoint(self.varying))
        a, b = (substitute(self.analyzer.expr(form.plus(invariant, -1), INT64), self.values) for form in forms)
        return a, b


def _is_in(symbols: Symbols, group: Symbols) -> bool:
    """The empty group is that of the constants."""
    return bool(symbols & group) or symbols == group
