"""Detects accesses that race with an asynchronous tile operation: a bulk copy, `T.async_copy` or `T.wgmma_gemm`.

The interpreter does the operation at once. It ends with one of the `Events`: a phase of an mbarrier, or a group in the
queue of its first warp.

TileLang adds the barriers that a wait for a group needs after it. So that wait counts for the whole block, except
for `wgmma` in a kernel with mbarriers, where an arrival hands its operands back.
"""

from collections import defaultdict
from typing import Final

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.effects import accesses_in, waits
from irtool.analysis.kernels import Kernel
from irtool.interp.accesses import Address
from irtool.interp.clocks import Clocks
from irtool.interp.events import FOR_A_PHASE, Event, Events, Started, Verb
from irtool.interp.grid import Grid
from irtool.interp.memory import listed
from irtool.interp.numerics import Array, run_starts
from irtool.interp.observers import Observer
from irtool.interp.phases import Phases
from irtool.interp.points import Action, Points
from irtool.interp.state import State
from irtool.interp.vectorization import Plan
from irtool.ir.nodes import Access, Attr, Evaluate, For, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import walk
from irtool.ir.types import ceil_div
from irtool.ops.async_tiles import IN_FLIGHT, GroupEvent, group_event
from irtool.ops.barrier import MBarrierOp

_NAMES: Final = {"wgmma": "matrix product", "cp.async": "copy"}
_ADVICE: Final = {
    "mbarrier": FOR_A_PHASE,
    "bulk store": "no `T.tma_store_wait` that covers it lies between the two",
    "cp.async": "no `T.ptx_wait_group` that covers it lies between the two",
    "wgmma": "no `T.wait_wgmma` that covers it lies between the two",
}


def is_in_flight(stmt: Stmt) -> bool:
    return type(stmt) is Attr and stmt.key == IN_FLIGHT


class AsyncTiles(Observer):
    """Watches the launches of one kernel."""

    def __init__(self, kernel: Kernel, state: State) -> None:
        self._state, statements = state, walk(kernel.body)
        marked = [stmt for stmt in statements if isinstance(stmt, Attr) and is_in_flight(stmt)]
        self._barriers = {stmt.value for each in marked for stmt in each.body if isinstance(stmt, Evaluate)}
        touched = {each.buffer.storage for each in accesses_in(walk(marked)) if each not in self._barriers}
        self._watched = {storage for storage in touched if storage.space == "shared"}
        self._stored = {each: written(each.body) for each in marked}
        self._products = {each for each in marked if each.value == "wgmma"}
        self._has_mbarriers = any(is_op(stmt, MBarrierOp) for stmt in statements)
        self._running: Attr | None = None

    def watches(self, access: Access) -> bool:
        return access.buffer.storage in self._watched or access in self._barriers

    def allows_axis(self, loop: For, plan: Plan) -> bool:
        return not any(is_in_flight(stmt) or group_event(stmt) for stmt in walk(loop.body))

    def enter(self, grid: Grid) -> None:
        self._grid, self._warps = grid, ceil_div(grid.block_size, grid.warp_size)
        self._clocks = Clocks(grid, 1, ())  # only for their marks
        self._events = Events(self._clocks, self._state.findings)
        self._groups: defaultdict[object, Array] = defaultdict(lambda: np.zeros((grid.blocks, self._warps), np.int64))
        """How many groups each warp has had in each queue."""
        self._ending = np.zeros((3, grid.blocks), np.int64)
        """For each block, the `Event` that ends the operation which is running."""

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

    def _warps_of(self, ids: Array) -> tuple[Array, Array]:
        blocks, threads = np.divmod(ids, self._grid.block_size)
        return blocks, threads // self._grid.warp_size

    def _start(self, operation: Attr, points: Points) -> None:
        self._running = operation
        leaders = points.ids[run_starts(points.blocks)]
        blocks, warps = self._warps_of(leaders)
        (groups := self._groups[operation.value])[self._warps_of(points.ids)] += 1
        self._ending[:, blocks] = self._events.columns(operation.value, warps), groups[blocks, warps], leaders

    def _follow_event(self, event: GroupEvent, points: Points) -> None:
        groups, own = self._groups[event.queue], self._warps_of(points.ids)
        if event.pending is None:
            groups[own] += 1
            return
        ended = np.zeros_like(groups)
        ended[own] = np.maximum(groups[own] - event.pending, 0)
        ids = points.ids if event.queue == "wgmma" and self._has_mbarriers else np.arange(self._grid.size)
        columns = self._events.columns(event.queue, np.arange(self._warps))
        self._clocks.mark(ids[:, None], columns, ended[ids // self._grid.block_size])

    def barrier(self, stmt: Stmt, points: Points) -> None:
        self._clocks.join(points, points.warps if waits(stmt) == "warp" else points.blocks)

    def arrive(self, phases: Phases, at: Array, points: Points, has_ended: Array) -> None:
        self._clocks.release(phases, at, points, has_ended)

    def acquire(self, phases: Phases, at: Array, points: Points) -> None:
        self._clocks.acquire(phases, at, points)
        self._events.acquire(phases, at, points)

    # Accesses

    def load(self, address: Address) -> bool:
        if address.access not in self._barriers:
            return self._touch(address, "reads")
        points, phases = address.points, self._state.phases.get(address.access.buffer.storage)
        if phases is None:
            raise points.fault(
                "race", "no thread waits for the barrier of this copy", address.span, np.ones(1, np.bool_)
            )
        at, leaders = points.each(listed(address.elements)), self._ending[-1, points.blocks]
        self._ending[:, points.blocks] = self._events.current_phase(phases, at, leaders)
        return False

    def store(self, address: Address, data: Array) -> None:
        self._touch(address, "writes")

    def atomic(self, address: Address) -> None:
        self._touch(address, "updates")

    def _touch(self, address: Address, verb: Verb) -> bool:
        """Report an access that a flight is not known to come before, and tell whether it is one."""
        if not (running := self._running):
            return self._events.check(address, verb, address.points.ids)
        event, queue = Event(*self._ending[:, address.points.blocks]), str(running.value)
        is_racing = self._events.check(address, verb, event.issuers, self._products if queue == "wgmma" else ())
        if verb != "reads" or address.access.buffer.storage not in self._stored[running]:
            started = Started(_NAMES.get(queue, "bulk copy"), verb, running.span, _ADVICE[queue])
            self._events.remember(address, started, running, address.units, event)
        return is_racing
