"""Detects accesses that race with an asynchronous copy.

A copy is a thread of its own. It starts after all that its issuer has seen, and only the wait that covers its group
comes after it. The interpreter moves the data at once, as an access of the issuer. From then until that wait the copy
is in flight: nothing may touch its destination, or store to its source. At the wait, the race detector is shown its
accesses again, so that other threads need a barrier after the wait. A copy that signals an mbarrier has many
threads to wait for it, and is left to `Completions`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.effects import accesses_in
from irtool.analysis.kernels import Kernel
from irtool.diagnostics import Diagnostic
from irtool.interp.accesses import Address
from irtool.interp.completions import Completions
from irtool.interp.definitions import INDEPENDENT
from irtool.interp.events import Started, Verb, are_in_conflict
from irtool.interp.expressions import Translator
from irtool.interp.findings import Findings
from irtool.interp.grid import Grid
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.phases import Phases
from irtool.interp.points import Action, Points
from irtool.interp.vectorization import Plan
from irtool.ir.nodes import Access, Attr, Buffer, For, Intrinsic, Store
from irtool.ir.operation import is_op
from irtool.ir.traverse import paths, targets, walk
from irtool.ops.async_copy import (
    BULK_LOADS,
    BULK_SOURCES,
    BULK_TARGETS,
    COPIES,
    INSTRUCTION,
    GroupOp,
    copy_in,
    is_asynchronous,
    queue_of,
)

_BULK: Final = (BULK_LOADS, BULK_SOURCES, BULK_TARGETS)


def translate(translator: Translator, stmt: Intrinsic[GroupOp]) -> Action:
    observers, counts_of = translator.observers, [translator.defined(each, "a wait") for each in stmt.args]
    op, queues = stmt.op, stmt.op.covered(stmt)

    def run(points: Points) -> None:
        counts = [np.maximum(count_of(points), 0) for count_of in counts_of]
        for observer in observers:
            if op.action == "fence":
                observer.fence(points, op)
            for queue in queues if op.action == "commit" else ():
                observer.commit(points, queue)
            for queue in queues if op.action == "wait" else ():
                observer.wait(points, queue, *counts)

    return run


class _Flight(NamedTuple):
    """One side of some copies, as flat arrays: each unit of memory, the thread that issued it, and its group."""

    address: Address
    verb: Verb
    units: Array
    ids: Array
    groups: Array

    def part(self, chosen: Array) -> "_Flight":
        return self._replace(units=self.units[chosen], ids=self.ids[chosen], groups=self.groups[chosen])


class AsyncCopies(Observer):
    """Watches the launches of one kernel. It tells the `others` when copies end, and leaves some to `completions`."""

    def __init__(
        self, kernel: Kernel, findings: Findings, others: Sequence[Observer], completions: Completions
    ) -> None:
        self._findings, self._others, self._completions = findings, others, completions
        statements = walk(kernel.body)
        has_groups = any(is_op(stmt, GroupOp) and BULK_TARGETS in stmt.op.queues for stmt in statements)
        # Up to 0.1.8, TileLang adds the commit and the wait of a store in a late pass.
        bulk = _BULK if has_groups or completions.is_synchronized else (BULK_LOADS,)
        self._queues = {each: queue for each in accesses_in(statements) if (queue := queue_of(each)) in bulk}
        """Of each side of each copy."""
        self._instructions: set[Access] = set()
        """The sources that are read whole, and so must be aligned."""
        for stmt, above in paths(kernel.body):
            if isinstance(stmt, Store) and is_asynchronous(stmt, above) and (copy := copy_in(stmt)):
                self._queues |= dict.fromkeys((stmt.target, copy.source), COPIES)
                if isinstance(scope := above[-1], Attr) and scope.value == INSTRUCTION:
                    self._instructions.add(copy.source)
        self._watched = written(kernel.body) & {each.buffer.storage for each in self._queues}
        self._flights: dict[str, list[_Flight]] = {}

    def watches(self, access: Access) -> bool:
        return access.buffer.storage in self._watched or access in self._instructions

    def allows_axis(self, loop: For, plan: Plan) -> bool:
        started = {self._queues.get(target) for stmt in walk(loop.body) for target in targets(stmt)} - {None}
        return not started or (INDEPENDENT in loop.annotations and COPIES not in started)

    def enter(self, grid: Grid) -> None:
        self.leave()
        self._grid = grid
        self._commits: defaultdict[str, Array] = defaultdict(lambda: np.zeros(grid.size, np.int64))
        self._counts: defaultdict[Buffer, dict[Verb, Array]] = defaultdict(dict)
        """For each unit, how many copies in flight touch it."""

    def leave(self) -> None:
        """A block's shared memory goes to another block when its threads have ended."""
        flights, self._flights = self._flights.get(BULK_SOURCES, []), {}
        for flight in flights:
            name, thread = flight.address.access.buffer.name, int(flight.ids[0]) + self._grid.start
            message = f"a block may end while an asynchronous copy is still reading `{name}`"
            label, advice = f"{self._grid.describe(thread)} starts it", self._advice(BULK_SOURCES, flight)
            self._findings.add(
                self._grid.blame(Diagnostic("race", message, flight.address.span, label, help=advice), thread)
            )

    def commit(self, points: Points, queue: str) -> None:
        self._commits[queue][points.ids] += 1

    def wait(self, points: Points, queue: str, pending: Array) -> None:
        for over in self._taken(queue, points, self._commits[queue][points.ids] - pending):
            for observer in self._others if over.verb != "updates" else ():
                observer.complete(over.address, over.verb == "writes", over.units, over.ids)

    def entrust(self, points: Points, queue: str, phases: Phases, at: Array) -> None:
        for over in self._taken(queue, points, self._commits[queue][points.ids] + 1):
            barriers = at[np.searchsorted(points.ids, over.ids)]
            self._completions.in_phase(over.address, over.verb, over.units, over.ids, phases, barriers)

    def _taken(self, queue: str, points: Points, groups: Array) -> Iterator[_Flight]:
        """Remove and yield what some threads have in their first so many groups."""
        ended = np.zeros(self._grid.size, np.int64)
        ended[points.ids] = groups
        for flight in self._flights.pop(queue, ()):
            if (is_over := flight.groups < ended[flight.ids]).any():
                over, flight = flight.part(is_over), flight.part(~is_over)
                np.subtract.at(self._counts[over.address.access.buffer.storage][over.verb], over.units, 1)
                yield over
            if len(flight.units):
                self._flights.setdefault(queue, []).append(flight)

    def load(self, address: Address) -> bool:
        if address.access in self._instructions:
            self._require_aligned(address)
        return address.access.buffer.storage in self._watched and self._touch(address, "reads")

    def store(self, address: Address, data: Array) -> None:
        self._touch(address, "writes")

    def atomic(self, address: Address) -> None:
        self._touch(address, "updates")

    def _touch(self, address: Address, verb: Verb) -> bool:
        """Report an access to what a copy in flight touches, and tell whether it is one. It may start a copy itself."""
        by_verb, queue = self._counts[address.access.buffer.storage], self._queues.get(address.access)
        others = [other for other in by_verb if are_in_conflict(other, verb)]
        if not others and not queue:
            return False
        units = address.units
        is_racing = any(self._check(address, verb, units, other) for other in others)
        if queue:
            units, ids = (each.ravel() for each in np.broadcast_arrays(units, address.points.ids))
            if verb not in by_verb:
                by_verb[verb] = np.zeros(address.memory.length, np.int64)
            np.add.at(by_verb[verb], units, 1)
            self._flights.setdefault(queue, []).append(_Flight(address, verb, units, ids, self._commits[queue][ids]))
        return is_racing

    def _check(self, address: Address, verb: Verb, units: Array, other: Verb) -> bool:
        storage = address.access.buffer.storage
        if not (is_busy := self._counts[storage][other][units] > 0).any():
            return False
        queue, flight = next(
            (queue, part)
            for queue, flights in self._flights.items()
            for each in flights
            if each.address.access.buffer.storage is storage and each.verb == other
            if len((part := each.part(each.units == units[is_busy][0])).units)
        )
        started = Started("copy", other, flight.address.span, self._advice(queue, flight))
        started.report(self._findings, address, verb, is_busy, int(flight.ids[0]))
        return True

    def _advice(self, queue: str, flight: _Flight) -> str:
        if flight.groups[0] >= self._commits[queue][flight.ids[0]]:
            return "no commit has put it in a group to wait for"
        return "no wait since then covers its group" + ", and one with `read` does not" * (queue == BULK_TARGETS)

    def _require_aligned(self, address: Address) -> None:
        size, dtype = address.access.dtype.bytes, address.access.buffer.dtype
        if size > dtype.bytes and (flags := address.offsets[0] * dtype.bytes % size != 0).any():
            problem = f"starts an asynchronous copy of {size} bytes, but is not aligned to that"
            self._findings.add(address.fault(flags, problem, "reads", help="a GPU faults on that"))
