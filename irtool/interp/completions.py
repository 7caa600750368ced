"""Detects accesses that race with an instruction for which several threads may wait.

Those are a copy that signals an mbarrier, and the reading of shared memory by a warpgroup's product.
"""

from typing import Final

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.kernels import Kernel
from irtool.interp.accesses import Address
from irtool.interp.events import FOR_A_PHASE, BlockMarks, Event, Events, Started, Verb
from irtool.interp.findings import Findings
from irtool.interp.grid import Grid
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.phases import Phases
from irtool.interp.points import Points
from irtool.interp.races import RaceDetector
from irtool.ir.nodes import Access
from irtool.ops.async_copy import PRODUCTS, queue_of
from irtool.ops.wgmma import WARPGROUP

FOR_A_PRODUCT: Final = "no wait that covers the product's group lies between the two"


class Completions(Observer):
    """Watches the launches of one kernel. With a `detector`, it takes the kernel to have all its barriers."""

    def __init__(self, kernel: Kernel, findings: Findings, detector: RaceDetector | None) -> None:
        self._findings, self._detector, self._stored = findings, detector, written(kernel.body)
        self.is_synchronized = detector is not None

    def watches(self, access: Access) -> bool:
        return access.buffer.space != "local" and access.buffer.storage in self._stored

    def enter(self, grid: Grid) -> None:
        self._events = Events(self._detector.clocks if self._detector else BlockMarks(grid), self._findings)
        self._commits = np.zeros(grid.size, np.int64)

    def acquire(self, phases: Phases, at: Array, points: Points) -> None:
        self._events.acquire(phases, at, points)

    def commit(self, points: Points, queue: str) -> None:
        self._commits[points.ids] += queue == PRODUCTS

    def wait(self, points: Points, queue: str, pending: Array) -> None:
        if queue == PRODUCTS:
            columns = self._events.columns(PRODUCTS, _warpgroups(points))
            self._events.marks.mark(points.ids, columns, np.maximum(self._commits[points.ids] - pending, 0))

    def in_phase(self, address: Address, verb: Verb, units: Array, ids: Array, phases: Phases, at: Array) -> None:
        """Take note of one side of some copies, which end with the current phases of some barriers."""
        started = Started("copy", verb, address.span, FOR_A_PHASE)
        self._events.remember(address, started, None, units, self._events.current_phase(phases, at, ids))

    def load(self, address: Address) -> bool:
        if queue_of(address.access) == PRODUCTS:
            started, units = Started("product", "reads", address.span, FOR_A_PRODUCT), address.units
            for number in np.unique(groups := _warpgroups(address.points)).tolist():
                ids = address.points.ids[is_own := groups == number]
                event = Event(self._events.columns(PRODUCTS, groups[is_own]), self._commits[ids] + 1, ids)
                self._events.remember(address, started, number, units[..., is_own], event)
        return self._events.check(address, "reads", address.points.ids)

    def store(self, address: Address, data: Array) -> None:
        self._events.check(address, "writes", address.points.ids)

    def atomic(self, address: Address) -> None:
        self._events.check(address, "updates", address.points.ids)


def _warpgroups(points: Points) -> Array:
    return np.asarray(points.ids % points.grid.block_size // WARPGROUP)
