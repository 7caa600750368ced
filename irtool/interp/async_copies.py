"""Detects accesses that race with an asynchronous copy.

A copy is a thread of its own. It starts after all that its issuer has seen, and only the wait that covers its group
comes after it. The interpreter moves the data at once, as an access of the issuer. From then until that wait the copy
is in flight: nothing may touch its destination, or store to its source. At the wait, the race detector is shown its
accesses again, so that other threads need a barrier after the wait.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.kernels import Kernel
from irtool.interp.accesses import Address
from irtool.interp.expressions import Translator
from irtool.interp.findings import Findings
from irtool.interp.grid import Grid
from irtool.interp.memory import listed
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.points import Action, Points
from irtool.interp.vectorization import Plan
from irtool.ir.nodes import Access, Attr, Buffer, For, Intrinsic, Store
from irtool.ir.traverse import paths, walk
from irtool.ops.async_copy import INSTRUCTION, GroupOp, copy_in, is_asynchronous


def translate(translator: Translator, stmt: Intrinsic[GroupOp]) -> Action:
    observers, counts_of = translator.observers, [translator.defined(each, "a wait") for each in stmt.args]

    def run(points: Points) -> None:
        counts = [count_of(points) for count_of in counts_of]
        for observer in observers:
            if counts:
                observer.wait(points, *counts)
            else:
                observer.commit(points)

    return run


class _Flight(NamedTuple):
    """One side of some copies, as flat arrays: each unit of memory, the thread that issued it, and its group."""

    address: Address
    is_store: bool
    units: Array
    ids: Array
    groups: Array

    def part(self, chosen: Array) -> "_Flight":
        return self._replace(units=self.units[chosen], ids=self.ids[chosen], groups=self.groups[chosen])


class AsyncCopies(Observer):
    """Watches the launches of one kernel. It tells the `others` when copies end."""

    def __init__(self, kernel: Kernel, findings: Findings, others: Sequence[Observer]) -> None:
        self._findings, self._others = findings, others
        self._targets: set[Access] = set()
        self._sources: set[Access] = set()
        self._instructions: set[Access] = set()
        """The sources that are read whole, and so must be aligned."""
        for stmt, above in paths(kernel.body):
            if isinstance(stmt, Store) and is_asynchronous(stmt, above) and (copy := copy_in(stmt)):
                self._targets.add(stmt.target)
                self._sources.add(copy.source)
                if isinstance(scope := above[-1], Attr) and scope.value == INSTRUCTION:
                    self._instructions.add(copy.source)
        self._watched = written(kernel.body) & {each.buffer.storage for each in self._targets | self._sources}

    def watches(self, access: Access) -> bool:
        return access.buffer.storage in self._watched or access in self._instructions

    def allows_axis(self, loop: For, plan: Plan) -> bool:
        return not any(isinstance(stmt, Store) and stmt.target in self._targets for stmt in walk(loop.body))

    def enter(self, grid: Grid) -> None:
        self._commits = np.zeros(grid.size, np.int64)
        self._flights: list[_Flight] = []
        self._counts: dict[Buffer, Array] = {}
        """For each unit, how many copies in flight touch it."""

    def commit(self, points: Points) -> None:
        self._commits[points.ids] += 1

    def wait(self, points: Points, pending: Array) -> None:
        ended = np.zeros_like(self._commits)
        ended[points.ids] = self._commits[points.ids] - np.maximum(pending, 0)
        flights, self._flights = self._flights, []
        for flight in flights:
            if (is_over := flight.groups < ended[flight.ids]).any():
                over, flight = flight.part(is_over), flight.part(~is_over)
                np.subtract.at(self._counts[over.address.access.buffer.storage], over.units, 1)
                for observer in self._others:
                    observer.complete(over.address, over.is_store, over.units, over.ids)
            self._flights += [flight] * bool(len(flight.units))

    def load(self, address: Address) -> bool:
        access = address.access
        if access in self._instructions:
            self._require_aligned(address)
        if access.buffer.space == "shared":
            return self._check(address, "reads")
        if access in self._sources and access.buffer.storage in self._watched:
            self._issue(address, False)
        return False

    def store(self, address: Address, data: Array) -> None:
        self._check(address, "writes")
        if address.access in self._targets:
            self._issue(address, True)

    def atomic(self, address: Address) -> None:
        self._check(address, "updates")

    def _issue(self, address: Address, is_store: bool) -> None:
        units, ids = (each.ravel() for each in np.broadcast_arrays(_units(address), address.points.ids))
        if (storage := address.access.buffer.storage) not in self._counts:
            self._counts[storage] = np.zeros(address.memory.length, np.int64)
        np.add.at(self._counts[storage], units, 1)
        self._flights.append(_Flight(address, is_store, units, ids, self._commits[ids]))

    def _check(self, address: Address, verb: str) -> bool:
        """Report an access to what a copy in flight touches, and tell whether it is one."""
        storage, points = address.access.buffer.storage, address.points
        if storage not in self._counts or not (is_busy := self._counts[storage][units := _units(address)] > 0).any():
            return False
        flags, unit = np.asarray(is_busy.any(axis=0)), units[is_busy][0]
        own = (each for each in self._flights if each.address.access.buffer.storage is storage)
        flight = next(part for each in own if len((part := each.part(each.units == unit)).units))
        thread, is_committed = int(flight.ids[0]), flight.groups[0] < self._commits[flight.ids[0]]
        way, doing = ("to", "writing") if flight.is_store else ("from", "reading")
        issuer = f"{points.grid.describe(thread + points.grid.start)} starts to copy {way} it"
        lane, *position = points.first(flags)
        name = address.name((lane // address.access.buffer.dtype.lanes, *position))
        finding = points.fault(
            "race",
            f"an asynchronous copy may still be {doing} `{name}`",
            address.span,
            flags,
            f"{{}} {verb} it",
            also=[(flight.address.span, issuer)],
            help="no wait since then covers its group"
            if is_committed
            else "no commit has put it in a group to wait for",
        )
        self._findings.add(finding, int(np.count_nonzero(flags)))
        return True

    def _require_aligned(self, address: Address) -> None:
        size, dtype = address.access.dtype.bytes, address.access.buffer.dtype
        if size > dtype.bytes and (flags := address.offsets[0] * dtype.bytes % size != 0).any():
            problem = f"starts an asynchronous copy of {size} bytes, but is not aligned to that"
            self._findings.add(address.fault(flags, problem, "reads", help="a GPU faults on that"))


def _units(address: Address) -> Array:
    return address.memory.units(address.points.each(listed(address.elements)), address.access.dtype)
