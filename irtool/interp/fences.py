"""Detects the missing fences of TMA and wgmma, and uses of the registers of a product in flight."""

from typing import Final

import numpy as np

from irtool.analysis.effects import accesses_in
from irtool.analysis.kernels import Kernel
from irtool.diagnostics import Span
from irtool.interp.accesses import Address
from irtool.interp.completions import FOR_A_PRODUCT
from irtool.interp.events import Started, Verb
from irtool.interp.findings import Findings
from irtool.interp.grid import Grid
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.points import Action, Points
from irtool.interp.races import RaceDetector
from irtool.interp.shadow import TICK, TICK_BITS
from irtool.ir.nodes import Access, Buffer, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import walk
from irtool.ops.async_copy import PRODUCTS, GroupOp, queue_of
from irtool.ops.tma import PROXY_FENCE
from irtool.ops.wgmma import WGMMA_FENCE, Wgmma

_COMMITS, _ENDED, _FENCES = range(3)
_GROUP, _SHAPE, _PRODUCT, _FENCE, _USE = range(5)
_EARLY_FENCE: Final = "each `T.fence_proxy_async()` between the two comes before the wait for the copy"
_UNFENCED: Final = "no `T.warpgroup_arrive()` lies between the two"


def _used_asynchronously(kernel: Kernel, space: str) -> set[Buffer]:
    found = (each for each in accesses_in(walk(kernel.body)) if queue_of(each))
    return {each.buffer.storage for each in found if each.buffer.space == space}


class ProxyFences(Observer):
    """An ordinary store to shared memory comes before an access of the async proxy only through a proxy fence.

    Any thread on the way from the one to the other may run it. So a fence copies what its thread has seen to marks of
    its clock, and the access looks at those.
    """

    def __init__(self, kernel: Kernel, findings: Findings, detector: RaceDetector) -> None:
        self._findings, self._detector, self._watched = findings, detector, _used_asynchronously(kernel, "shared")

    def watches(self, access: Access) -> bool:
        return access.buffer.storage in self._watched

    def enter(self, grid: Grid) -> None:
        self._grid, self._clocks = grid, self._detector.clocks
        self._first = self._clocks.add_marks(grid.block_size)
        self._writers: dict[Buffer, Array] = {}
        """For each unit, two records of its last store, if that was an ordinary one: of its start and of its end."""
        self._spans: dict[int, Span | None] = {}

    def fence(self, points: Points, op: GroupOp) -> None:
        if op is PROXY_FENCE:
            self._clocks.mark_seen(points, self._first)

    def load(self, address: Address) -> bool:
        return bool(queue_of(address.access)) and self._check(address, "reads")

    def store(self, address: Address, data: Array) -> None:
        if queue_of(address.access):
            self._check(address, "writes")
        self.atomic(address)

    def atomic(self, address: Address) -> None:
        if (storage := address.access.buffer.storage) not in self._writers:
            self._writers[storage] = np.zeros((2, address.memory.length), np.int64)
        self._writers[storage][:, address.units] = self._records(address, address.points.ids)

    def complete(self, address: Address, is_store: bool, units: Array, ids: Array) -> None:
        if is_store and self.watches(address.access):
            self._writers[address.access.buffer.storage][1, units] = self._records(address, ids)

    def _records(self, address: Address, ids: Array) -> Array | int:
        self._spans[tick := self._clocks.now] = address.span
        return 0 if queue_of(address.access) else ids << TICK_BITS | tick

    def _check(self, address: Address, verb: Verb) -> bool:
        """TileLang may put the only fence between a `cp.async` and its wait. That is a warning."""
        writers, points, grid = self._writers.get(address.access.buffer.storage), address.points, self._grid
        if writers is None or not (records := writers[:, address.units]).any():
            return False
        columns, ticks = self._first + (records >> TICK_BITS) % grid.block_size, records & TICK
        is_unfenced = (ticks > 0) & (self._clocks.marks(points.ids, columns) <= ticks)
        if not is_unfenced.any():
            return False
        record, flags = int(records[is_unfenced][0]), np.asarray(is_unfenced.any(axis=(0, 1)))
        is_early = not is_unfenced[0].any()
        finding = points.fault(
            "race",
            f"the async proxy may not see the last store to `{address.name(points.first(flags))}`",
            address.span,
            flags,
            f"an operation of {{}} {verb} it",
            also=[(self._spans[record & TICK], f"{grid.describe((record >> TICK_BITS) + grid.start)} writes it")],
            others=[(record >> TICK_BITS) + grid.start],
            help=_EARLY_FENCE if is_early else "no `T.fence_proxy_async()` lies between the two",
            is_warning=is_early,
        )
        self._findings.add(finding, int(np.count_nonzero(flags)))
        return not is_early


class ProductRegisters(Observer):
    """A product in flight owns its accumulators and may read its left factor, and needs a fence after their last use.

    Products of one shape may follow each other on the same accumulators.
    """

    def __init__(self, kernel: Kernel, findings: Findings) -> None:
        self._findings, self._watched = findings, _used_asynchronously(kernel, "local")
        self._spans: dict[Span | None, int] = {None: 0}
        self._shape = 0
        self._sums: Buffer | None = None
        """A number for the shape of the product that is running, and the view of its accumulators."""

    def watches(self, access: Access) -> bool:
        return access.buffer.storage in self._watched

    def around(self, stmt: Stmt, action: Action) -> Action:
        if not is_op(stmt, Wgmma):
            return action
        own = 1 + stmt.options["shape"], stmt.op.buffer(stmt, "c")

        def run(points: Points) -> None:
            self._shape, self._sums = own
            action(points)

        return run

    def enter(self, grid: Grid) -> None:
        self._threads = np.zeros((3, grid.size), np.int32)
        """How many groups each has committed and seen end, and how many fences it has run."""
        self._registers: dict[Buffer, Array] = {}
        """For each unit: the group, the shape and the span of its last product, with the shape 0 for a factor; and
        the fences before its last other use, and the span of that."""

    def commit(self, points: Points, queue: str) -> None:
        self._threads[_COMMITS, points.ids] += queue == PRODUCTS

    def wait(self, points: Points, queue: str, pending: Array) -> None:
        if queue == PRODUCTS:
            commits, ended, _ = self._threads
            ended[points.ids] = np.maximum(ended[points.ids], commits[points.ids] - pending)

    def fence(self, points: Points, op: GroupOp) -> None:
        self._threads[_FENCES, points.ids] += op is WGMMA_FENCE

    def load(self, address: Address) -> bool:
        return self._touch(address, "reads", 0)

    def store(self, address: Address, data: Array) -> None:
        self._touch(address, "writes", self._shape if queue_of(address.access) else 0)

    def _state(self, address: Address) -> Array:
        """The memory of registers grows as more of them are used."""
        state = self._registers.get(storage := address.access.buffer.storage, np.zeros((5, 0), np.int32))
        if missing := address.memory.length - state.shape[1]:
            state = self._registers[storage] = np.pad(state, ((0, 0), (0, missing)))
        return state

    def _touch(self, address: Address, verb: Verb, shape: int) -> bool:
        queue, points = queue_of(address.access), address.points
        if queue and verb == "reads" and address.access.buffer is self._sums:
            return False
        state, units, (commits, ended, fences) = self._state(address), address.units, self._threads[:, points.ids]
        span, is_racing = self._spans.setdefault(address.span, len(self._spans)), False
        if (is_busy := state[_GROUP][units] > ended).any():
            is_busy &= (state[_SHAPE][units] != shape) | (verb == "writes" and not shape)
            if is_racing := bool(is_busy.any()):
                unit, issuer = units[is_busy][0], points.at(points.ids, points.first(is_busy.any(axis=0)))
                did: Verb = "writes" if state[_SHAPE][unit] else "reads"
                started = Started("product", did, [*self._spans][state[_PRODUCT][unit]], FOR_A_PRODUCT)
                started.report(self._findings, address, verb, is_busy, issuer)
        if not queue:
            state[_FENCE][units], state[_USE][units] = fences, span
            return is_racing
        if (is_unfenced := state[_FENCE][units] >= fences).any():
            self._report_unfenced(address, is_unfenced, state[_USE][units[is_unfenced][0]])
        state[_GROUP][units], state[_SHAPE][units], state[_PRODUCT][units] = commits + 1, shape, span
        return is_racing

    def _report_unfenced(self, address: Address, is_unfenced: Array, use: int) -> None:
        points, flags = address.points, np.asarray(is_unfenced.any(axis=0))
        finding = points.fault(
            "race",
            f"an asynchronous product takes `{address.name(points.first(flags))}` with no fence before it",
            address.span,
            flags,
            "{} starts the product",
            also=[([*self._spans][use], "it is last used here")] * bool(use),
            help=_UNFENCED if use else "a warpgroup needs a `T.warpgroup_arrive()` before its first product",
        )
        self._findings.add(finding, int(np.count_nonzero(flags)))
