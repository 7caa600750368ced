"""Remembers the event that ends each asynchronous access, and finds the accesses that are not known to follow it.

An event is a phase of an mbarrier, or a group in a queue. A thread has a mark for each barrier and each queue, which
counts the events that it knows of. Waits move the marks on, and barriers pass them along.
"""

from collections.abc import Container, Hashable
from typing import Final, Literal, NamedTuple, TypeAlias

import numpy as np

from irtool.diagnostics import Span
from irtool.interp.accesses import Address
from irtool.interp.clocks import Clocks
from irtool.interp.findings import Findings
from irtool.interp.grid import Grid
from irtool.interp.numerics import Array
from irtool.interp.phases import Phases
from irtool.interp.points import Points

Verb: TypeAlias = Literal["reads", "writes", "updates"]

FOR_A_PHASE: Final = "no wait for its barrier's phase lies between the two: look at the parity and the counts"
_AT_ONCE: Final = 16  # marks, since adding any copies all the clocks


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
        starts = (
            f"starts to copy {'from' if is_read else 'to'} it" if self.what.endswith("copy") else "starts the product"
        )
        finding = points.fault(
            "race",
            f"an asynchronous {self.what} may still be {'reading' if is_read else 'writing'} `{name}`",
            address.span,
            flags,
            f"{{}} {verb} it",
            also=[(self.span, f"{points.grid.describe(issuer + points.grid.start)} {starts}")],
            others=[issuer + points.grid.start],
            help=self.advice,
        )
        findings.add(finding, int(np.count_nonzero(flags)))


class Event(NamedTuple):
    """The mark that counts it, the value that this has after it, and the thread that has started what it ends."""

    columns: Array
    counts: Array
    issuers: Array


class BlockMarks:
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


class Events:
    """Serves one batch of blocks."""

    def __init__(self, marks: Clocks | BlockMarks, findings: Findings) -> None:
        self.marks, self._findings = marks, findings
        self._columns: dict[Hashable, int] = {}
        self._started: dict[Started, int] = {}
        self._tables: dict[object, dict[tuple[Verb, Hashable], Array]] = {}
        """For each unit of a buffer: an `Event`, and the number of a `Started`."""

    def columns(self, kind: Hashable, numbers: Array) -> Array:
        """Return the marks of some barriers or queues of one kind."""
        distinct, which = np.unique(numbers, return_inverse=True)
        for key in (keys := [(kind, number) for number in distinct.tolist()]):
            if key not in self._columns:
                if len(self._columns) % _AT_ONCE == 0:
                    self._first = self.marks.add_marks(_AT_ONCE)
                self._columns[key] = self._first + len(self._columns) % _AT_ONCE
        return np.asarray(np.take([self._columns[key] for key in keys], which))

    def current_phase(self, phases: Phases, at: Array, issuers: Array) -> Event:
        return Event(self.columns(phases, at % phases.pitch), phases.ended[at] + 1, issuers)

    def acquire(self, phases: Phases, at: Array, points: Points) -> None:
        """A wait shows only the parity of the number of phases that have ended."""
        columns = self.columns(phases, at % phases.pitch)
        known = self.marks.marks(points.ids, columns)
        self.marks.mark(points.ids, columns, known + (phases.ended[at] - known) % 2)

    def remember(self, address: Address, started: Started, table: Hashable, units: Array, event: Event) -> None:
        """A table keeps only the latest access to each unit, so those that may be in flight together need their own."""
        tables = self._tables.setdefault(address.access.buffer.storage, {})
        if (key := (started.verb, table)) not in tables:
            tables[key] = np.zeros((4, address.memory.length), np.int32)
        number = self._started.setdefault(started, len(self._started))
        for row, values in zip(tables[key], (*event, number), strict=True):
            row[units] = values

    def check(self, address: Address, verb: Verb, ids: Array, chained: Container[Hashable] = ()) -> bool:
        """Report an access that some threads make too early, and tell whether it is one.

        The hardware puts it after the stores in the `chained` tables.
        """
        size = address.points.grid.block_size
        for (other, table), rows in self._tables.get(address.access.buffer.storage, {}).items():
            columns, counts, issuers, numbers = rows
            matters = are_in_conflict(other, verb) and not (other == "writes" and table in chained)
            if matters and (wanted := counts[units := address.units]).any():
                is_early = (self.marks.marks(ids, columns[units]) < wanted) & (issuers[units] // size == ids // size)
                if is_early.any():
                    unit = units[is_early][0]
                    [*self._started][numbers[unit]].report(self._findings, address, verb, is_early, int(issuers[unit]))
                    return True
        return False
