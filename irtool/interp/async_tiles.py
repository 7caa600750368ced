"""Detects accesses that race with an asynchronous tile operation: a bulk copy, `T.async_copy` or `T.wgmma_gemm`.

The interpreter does the operation at once. Each unit of memory that it touches then remembers the event that ends it:
a phase of an mbarrier, or a group in the queue of its first warp. Each thread has a clock for each mbarrier and queue,
which says how far it knows that one to have come. Waits move the clocks on, and barriers and arrivals pass them along.

TileLang adds the barriers that a wait for a group needs after it. So that wait counts for the whole block, except
for `wgmma` in a kernel with mbarriers, where an arrival hands its operands back.
"""

from typing import Final, NamedTuple, get_args

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.effects import accesses_in, waits
from irtool.analysis.kernels import Kernel
from irtool.interp.accesses import Address
from irtool.interp.grid import Grid
from irtool.interp.memory import listed
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.phases import Phases
from irtool.interp.points import Action, Points
from irtool.interp.state import State
from irtool.interp.vectorization import Plan
from irtool.ir.nodes import Access, Attr, Buffer, Evaluate, For, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import walk
from irtool.ir.types import ceil_div
from irtool.ops.async_tiles import IN_FLIGHT, GroupEvent, Queue, group_event
from irtool.ops.barrier import MBarrierOp

_QUEUES: Final = get_args(Queue)
_NAMES: Final = {"wgmma": "matrix product", "cp.async": "copy"}
_ADVICE: Final = {
    "mbarrier": "no wait for the phase that counts its bytes lies between the two: look at the parity and the count",
    "bulk store": "no `T.tma_store_wait` that covers it lies between the two",
    "cp.async": "no `T.ptx_wait_group` that covers it lies between the two",
    "wgmma": "no `T.wait_wgmma` that covers it lies between the two",
}


def is_in_flight(stmt: Stmt) -> bool:
    return type(stmt) is Attr and stmt.key == IN_FLIGHT


class _Flights(NamedTuple):
    """For each unit, the clock that ends one operation's last access, and the time at which it does."""

    clocks: Array
    times: Array


class AsyncTiles(Observer):
    """Watches the launches of one kernel."""

    def __init__(self, kernel: Kernel, state: State) -> None:
        self._state, statements = state, walk(kernel.body)
        marked = [stmt for stmt in statements if isinstance(stmt, Attr) and is_in_flight(stmt)]
        self._barriers = {stmt.value for each in marked for stmt in each.body if isinstance(stmt, Evaluate)}
        touched = {each.buffer.storage for each in accesses_in(walk(marked)) if each not in self._barriers}
        self._watched = {storage for storage in touched if storage.space == "shared"}
        self._stored = {each: written(each.body) for each in marked}
        self._has_mbarriers = any(is_op(stmt, MBarrierOp) for stmt in statements)
        self._running: Attr | None = None

    def watches(self, access: Access) -> bool:
        return access.buffer.storage in self._watched or access in self._barriers

    def allows_axis(self, loop: For, plan: Plan) -> bool:
        return not any(is_in_flight(stmt) or group_event(stmt) for stmt in walk(loop.body))

    def enter(self, grid: Grid) -> None:
        self._grid, self._warps = grid, ceil_div(grid.block_size, grid.warp_size)
        self._firsts: dict[Phases, int] = {}
        """The clock of each buffer's first mbarrier. Those of the queues come before them."""
        count = len(_QUEUES) * self._warps
        for phases in self._state.phases.values():
            self._firsts[phases], count = count, count + phases.pitch
        self._known = np.zeros((grid.size, count), np.int32)
        self._groups = np.zeros((grid.blocks, count), np.int32)
        """How many groups each queue has had."""
        self._released = {phases: np.zeros((len(phases.counts), count), np.int32) for phases in self._firsts}
        self._flights: dict[Buffer, dict[tuple[Attr, bool], _Flights]] = {}
        self._ending = _Flights(*np.zeros((2, grid.blocks), np.int64))
        """For each block, the end of the operation that is running."""
        self._leaders = np.zeros(grid.blocks, np.int64)

    # Synchronization

    def around(self, stmt: Stmt, action: Action) -> Action:
        is_started = isinstance(stmt, Attr) and is_in_flight(stmt) and bool(stmt.subject)
        event = group_event(stmt) or (GroupEvent("wgmma", 0) if is_in_flight(stmt) else None)

        def run(points: Points) -> None:
            if isinstance(stmt, Attr) and is_started:
                self._start(stmt, points)
            elif event:
                self._follow_event(event, points)
            action(points)
            self._running = None

        return run if event else action

    def _queues(self, queue: object, ids: Array) -> tuple[Array, Array]:
        """Return the block and the clock of the queue of each thread's warp."""
        blocks, threads = np.divmod(ids, self._grid.block_size)
        return blocks, _QUEUES.index(queue) * self._warps + threads // self._grid.warp_size

    def _start(self, operation: Attr, points: Points) -> None:
        self._running = operation
        self._leaders[points.blocks[::-1]] = points.ids[::-1]
        if operation.value != "mbarrier":
            self._groups[self._queues(operation.value, points.ids)] += 1
            blocks, clocks = self._queues(operation.value, self._leaders[points.blocks])
            self._ending.clocks[blocks], self._ending.times[blocks] = clocks, self._groups[blocks, clocks]

    def _follow_event(self, event: GroupEvent, points: Points) -> None:
        blocks, clocks = self._queues(event.queue, points.ids)
        if event.pending is None:
            self._groups[blocks, clocks] += 1
            return
        ended = np.zeros_like(self._groups)
        ended[blocks, clocks] = self._groups[blocks, clocks] - event.pending
        ids = points.ids if event.queue == "wgmma" and self._has_mbarriers else np.arange(self._grid.size)
        self._known[ids] = np.maximum(self._known[ids], ended[ids // self._grid.block_size])

    def barrier(self, stmt: Stmt, points: Points) -> None:
        _, starts, group = np.unique(points.warps if waits(stmt) == "warp" else points.blocks, True, True)
        self._known[points.ids] = np.maximum.reduceat(self._known[points.ids], starts)[group]

    def arrive(self, phases: Phases, at: Array, points: Points, has_ended: Array) -> None:
        np.maximum.at(self._released[phases], at, self._known[points.ids])

    def acquire(self, phases: Phases, at: Array, points: Points) -> None:
        known = np.maximum(self._known[points.ids], self._released[phases][at])
        known[np.arange(len(at)), self._clock(phases, at)] = phases.ended[at]
        self._known[points.ids] = known

    def _clock(self, phases: Phases, at: Array) -> Array:
        clocks: Array = self._firsts[phases] + at % phases.pitch
        return clocks

    # Accesses

    def load(self, address: Address) -> bool:
        if address.access not in self._barriers:
            return self._touch(address, "reads")
        points, phases = address.points, self._state.phases.get(address.access.buffer.storage)
        if phases is None:
            raise points.fault(
                "race", "no thread waits for the barrier of this copy", address.span, np.ones(1, np.bool_)
            )
        at = points.each(listed(address.elements))
        self._ending.clocks[points.blocks] = self._clock(phases, at)
        self._ending.times[points.blocks] = phases.ended[at] + 1
        return False

    def store(self, address: Address, data: Array) -> None:
        self._touch(address, "writes")

    def atomic(self, address: Address) -> None:
        self._touch(address, "updates")

    def _touch(self, address: Address, verb: str) -> bool:
        """Report an access that a flight is not known to come before, and tell whether it is one."""
        points, memory, running, is_store = address.points, address.memory, self._running, verb != "reads"
        flights, is_racing = self._flights.setdefault(address.access.buffer.storage, {}), False
        units = memory.units(points.each(listed(address.elements)), address.access.dtype)
        ids = self._leaders[points.blocks] if running else points.ids
        for (operation, stores), flight in flights.items():
            is_chained = stores and running and running.value == operation.value == "wgmma"
            if (stores or is_store) and not is_chained:
                early = self._known[ids, flight.clocks[units]] < flight.times[units]
                if early.any():
                    self._report(address, verb, np.asarray(early.any(axis=0)), operation, stores)
                    is_racing = True
        if running and (is_store or address.access.buffer.storage not in self._stored[running]):
            if (running, is_store) not in flights:
                flights[running, is_store] = _Flights(*np.zeros((2, memory.length), np.int32))
            for own, ending in zip(flights[running, is_store], self._ending, strict=True):
                own[units] = ending[points.blocks]
        return is_racing

    def _report(self, address: Address, verb: str, flags: Array, operation: Attr, stores: bool) -> None:
        queue, (lane, *position) = str(operation.value), address.points.first(flags)
        name = address.name((lane // address.access.buffer.dtype.lanes, *position))
        what = _NAMES.get(queue, "bulk copy")
        finding = address.points.fault(
            "race",
            f"an asynchronous {what} may still be {'writing' if stores else 'reading'} `{name}`",
            address.span,
            flags,
            f"{{}} {verb} it",
            also=[(operation.span, "it starts here")],
            help=_ADVICE[queue],
        )
        self._state.findings.add(finding, int(np.count_nonzero(flags)))
