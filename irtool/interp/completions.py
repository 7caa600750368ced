"""Detects accesses that race with an asynchronous operation for which several threads may wait.

Such an operation ends with an event: a phase of an mbarrier, or a group of a warpgroup's products. The interpreter does
it at once, and each unit of memory that it touches remembers the event. A thread has a mark for each mbarrier and each
warpgroup, which counts the events that it knows of. Waits move the marks on, and barriers pass them along.
"""

from collections.abc import Hashable
from typing import Final, Literal, NamedTuple, TypeAlias

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.kernels import Kernel
from irtool.diagnostics import Span
from irtool.interp.accesses import Address
from irtool.interp.clocks import Clocks
from irtool.interp.findings import Findings
from irtool.interp.grid import Grid
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.phases import Phases
from irtool.interp.points import Points
from irtool.interp.races import RaceDetector
from irtool.ir.nodes import Access, Buffer
from irtool.ops.async_copy import PRODUCTS, queue_of
from irtool.ops.wgmma import WARPGROUP

Verb: TypeAlias = Literal["reads", "writes", "updates"]

_AT_ONCE: Final = 16  # marks, since adding any copies all the clocks
_FOR_A_PHASE: Final = "no wait for its barrier's phase lies between the two: look at the parity and the counts"
FOR_A_PRODUCT: Final = "no wait that covers the product's group lies between the two"


def are_in_conflict(a: Verb, b: Verb) -> bool:
    return a != b or a == "writes"


class Started(NamedTuple):
    """An access that an asynchronous operation makes."""

    what: str
    verb: Verb
    span: Span | None
    advice: str

    def report(self, findings: Findings, address: Address, verb: Verb, flags: Array, issuer: int) -> None:
        """Report another access to it. The flags have an axis in front, for the units of an element."""
        points, flags, is_read = address.points, np.asarray(flags.any(axis=0)), self.verb == "reads"
        lane, *position = points.first(flags)
        name = address.name((lane // address.access.buffer.dtype.lanes, *position))
        starts = f"starts to copy {'from' if is_read else 'to'} it" if self.what == "copy" else "starts the product"
        finding = points.fault(
            "race",
            f"an asynchronous {self.what} may still be {'reading' if is_read else 'writing'} `{name}`",
            address.span,
            flags,
            f"{{}} {verb} it",
            also=[(self.span, f"{points.grid.describe(issuer + points.grid.start)} {starts}")],
            help=self.advice,
        )
        findings.add(finding, int(np.count_nonzero(flags)))


class _BlockMarks:
    """Stands for the clocks in code that does not have its barriers yet: what a thread knows, its block does."""

    def __init__(self, grid: Grid) -> None:
        self._size, self._marks = grid.block_size, np.zeros((grid.blocks, 0), np.int64)

    def add_marks(self, count: int) -> int:
        self._marks = np.pad(self._marks, ((0, 0), (0, count)))
        return int(self._marks.shape[1]) - count

    def marks(self, ids: Array, columns: Array) -> Array:
        return np.asarray(self._marks[ids // self._size, columns])

    def mark(self, ids: Array, columns: Array, values: Array) -> None:
        np.maximum.at(self._marks, (ids // self._size, columns), values)


class Completions(Observer):
    """Watches the launches of one kernel. With a `detector`, it takes the kernel to have all its barriers."""

    def __init__(self, kernel: Kernel, findings: Findings, detector: RaceDetector | None) -> None:
        self._findings, self._detector, self._stored = findings, detector, written(kernel.body)
        self.is_synchronized = detector is not None

    def watches(self, access: Access) -> bool:
        return access.buffer.space != "local" and access.buffer.storage in self._stored

    def enter(self, grid: Grid) -> None:
        self._grid = grid
        self._marks: Clocks | _BlockMarks = self._detector.clocks if self._detector else _BlockMarks(grid)
        self._columns: dict[Hashable, int] = {}
        self._commits = np.zeros(grid.size, np.int64)
        self._started: dict[Started, int] = {}
        self._events: dict[Buffer, dict[tuple[Verb, int], Array]] = {}
        """For each unit: a mark's column, the value that it must reach, the issuer, and the number of a `Started`.

        Each warpgroup's products have a table of their own, since several may read one unit."""

    def _columns_of(self, owner: Hashable, numbers: Array) -> Array:
        distinct, which = np.unique(numbers, return_inverse=True)
        for key in ((owner, number) for number in distinct.tolist()):
            if key not in self._columns:
                if len(self._columns) % _AT_ONCE == 0:
                    self._first = self._marks.add_marks(_AT_ONCE)
                self._columns[key] = self._first + len(self._columns) % _AT_ONCE
        return np.asarray(np.take([self._columns[owner, number] for number in distinct.tolist()], which))

    def _warpgroups(self, ids: Array) -> Array:
        return np.asarray(ids % self._grid.block_size // WARPGROUP)

    # Events

    def acquire(self, phases: Phases, at: Array, points: Points) -> None:
        """A wait shows only the parity of the number of phases that have ended."""
        known = self._marks.marks(points.ids, columns := self._columns_of(phases, at % phases.pitch))
        self._marks.mark(points.ids, columns, known + (phases.ended[at] - known) % 2)

    def commit(self, points: Points, queue: str) -> None:
        self._commits[points.ids] += queue == PRODUCTS

    def wait(self, points: Points, queue: str, pending: Array) -> None:
        if queue == PRODUCTS:
            columns = self._columns_of(PRODUCTS, self._warpgroups(points.ids))
            self._marks.mark(points.ids, columns, np.maximum(self._commits[points.ids] - pending, 0))

    def in_phase(self, address: Address, verb: Verb, units: Array, ids: Array, phases: Phases, at: Array) -> None:
        """Take note of one side of some copies, which end with the current phases of some barriers."""
        started, columns = (
            Started("copy", verb, address.span, _FOR_A_PHASE),
            self._columns_of(phases, at % phases.pitch),
        )
        self._remember(address, started, -1, units, (columns, phases.ended[at] + 1, ids))

    def _remember(
        self, address: Address, started: Started, table: int, units: Array, events: tuple[Array, ...]
    ) -> None:
        tables = self._events.setdefault(address.access.buffer.storage, {})
        if (key := (started.verb, table)) not in tables:
            tables[key] = np.zeros((4, address.memory.length), np.int32)
        for row, values in zip(
            tables[key], (*events, self._started.setdefault(started, len(self._started))), strict=True
        ):
            row[units] = values

    # Accesses

    def load(self, address: Address) -> bool:
        if queue_of(address.access) == PRODUCTS:
            started, units, ids = (
                Started("product", "reads", address.span, FOR_A_PRODUCT),
                address.units,
                address.points.ids,
            )
            for number in np.unique(groups := self._warpgroups(ids)).tolist():
                own = ids[is_own := groups == number]
                events = self._columns_of(PRODUCTS, groups[is_own]), self._commits[own] + 1, own
                self._remember(address, started, number, units[..., is_own], events)
        return self._check(address, "reads")

    def store(self, address: Address, data: Array) -> None:
        self._check(address, "writes")

    def atomic(self, address: Address) -> None:
        self._check(address, "updates")

    def _check(self, address: Address, verb: Verb) -> bool:
        """Report an access that is not known to come after an event, and tell whether it is one."""
        tables, ids, size = (
            self._events.get(address.access.buffer.storage, {}),
            address.points.ids,
            self._grid.block_size,
        )
        for (other, _), (columns, counts, issuers, numbers) in tables.items():
            if are_in_conflict(other, verb) and (wanted := counts[units := address.units]).any():
                is_early = (self._marks.marks(ids, columns[units]) < wanted) & (issuers[units] // size == ids // size)
                if is_early.any():
                    unit = units[is_early][0]
                    [*self._started][numbers[unit]].report(self._findings, address, verb, is_early, int(issuers[unit]))
                    return True
        return False
