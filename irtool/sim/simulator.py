"""Runs a function, and each of its kernels in batches of blocks."""

from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial
from math import prod
from typing import Final, NamedTuple

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.control import controls
from irtool.analysis.effects import waits
from irtool.analysis.kernels import BLOCK_AXES, THREAD_AXES, Kernel, kernels
from irtool.analysis.limits import check_bindings, check_instructions, check_scopes
from irtool.analysis.pending import is_unscheduled, needs_lowering
from irtool.diagnostics import Diagnostic, Span
from irtool.ir.nodes import Alloc, Buffer, Function, Stmt, Var, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import paths, walk
from irtool.ir.types import ceil_div
from irtool.ops.barrier import MBarrierOp
from irtool.progress import part
from irtool.sim.budget import TooLarge, global_sizes, require_fits
from irtool.sim.definitions import composite_destinations, defined
from irtool.sim.host import Host
from irtool.sim.machine import Machine
from irtool.sim.memory import POISON_BYTES, Memory, Registers
from irtool.sim.numerics import Array, as_memory, from_memory, memory_type
from irtool.sim.packing import PACKED_ABOVE
from irtool.sim.phases import Phases
from irtool.sim.races import RaceDetector, Shadow
from irtool.sim.rows import with_rows_as_blocks
from irtool.sim.scheduler import Scheduler
from irtool.sim.steps import holders_of, waits_for_some
from irtool.sim.tally import Tally
from irtool.sim.threads import TRIAL, Grid, Threads
from irtool.target.devices import Target, is_bound_by_tvm

MAX_LAUNCH_THREADS: Final = 1 << 30
_BATCH_THREADS: Final = 1 << 16
_BATCH_ELEMENTS: Final = 1 << 23
_FILLED_AT_ONCE: Final = 8  # new elements, in the time of one unit of work


class Contents(NamedTuple):
    """A buffer after a run. `unwritten` marks the elements that were neither given nor stored to."""

    values: Array
    unwritten: Array


class Outcome(NamedTuple):
    """Every buffer parameter after a run."""

    contents: dict[Buffer, Contents]
    warnings: list[Diagnostic]


def simulate(
    function: Function,
    target: Target,
    scalars: Mapping[Var, float],
    inputs: Mapping[Buffer, Array],
    trials: int = 1,
    judges_races: bool = True,
    tally: Tally | None = None,
    judges_reductions: bool = False,
) -> Outcome:
    """Run a function on several sets of inputs, one along the first axis of each array, and of each result.

    The parameters that `inputs` lacks start unwritten. Races are judged only if there is nothing left to lower,
    since text before that is not yet meant to hold its barriers. `judges_reductions` finds those races of reduction
    blocks that no barrier could mend.
    """
    check_scopes(function)
    check_instructions(function, target)
    for kernel in kernels(function.body):
        check_bindings(kernel)
    # Once it has freed a block this large, glibc reuses smaller ones, and does not map new pages for each array.
    np.empty(30 << 20, np.uint8)

    def outcome_of(version: Function, is_synchronized: bool) -> Outcome:
        simulation = _Simulation(version, target, scalars, trials, is_synchronized)
        simulation.world.tally, simulation.reductions.judges_races = tally, judges_reductions
        simulation.reserve(scalars, inputs.keys())
        for buffer in function.buffer_params:
            simulation.give(buffer, inputs.get(buffer))
        findings, last = simulation.world.findings, None
        try:
            simulation.start()
        except Diagnostic as error:
            last = error
        findings.conclude(last)
        return Outcome({buffer: simulation.contents(buffer) for buffer in function.buffer_params}, findings.warnings)

    meaning = defined(function)
    if not tally and is_unscheduled(function) and (quick := with_rows_as_blocks(meaning)).body != meaning.body:
        with suppress(Diagnostic):  # a fault is reported as the loops are written
            if not (outcome := outcome_of(quick, False)).warnings:
                return outcome
    return outcome_of(meaning, judges_races and not needs_lowering(function))


class _Simulation(Host):
    def __init__(
        self, function: Function, target: Target, scalars: Mapping[Var, float], trials: int, is_synchronized: bool
    ) -> None:
        super().__init__(function, target, scalars)
        self.trials = trials
        self.is_synchronized = is_synchronized
        self.world.splits_loads = is_bound_by_tvm(function)
        statements = walk(function.body)
        self.allocations = [stmt for stmt in statements if isinstance(stmt, Alloc)]
        self.barriers = {each.buffer.storage for s in statements if is_op(s, MBarrierOp) for each in s.accesses}
        self.views = [stmt.buffer for stmt in statements if isinstance(stmt, View)]
        self.destinations = composite_destinations(statements)

    def allocate(self, alloc: Alloc, threads: Threads) -> None:
        if alloc.buffer.space == "global":
            self.world.memories.pop(alloc.buffer, None)  # so that the old and the new are not held together
            self.world.memories[alloc.buffer] = self.new_memory(alloc.buffer, self.trials, alloc.span)

    def reserve(self, scalars: Mapping[Var, float], given: Set[Buffer]) -> None:
        """Refuse a run whose global memory will not fit, before any of it is made."""
        budget, units = self.world.budget, {}
        for buffer, (count, span) in global_sizes(self.function, scalars).items():
            units[buffer] = self._hold(buffer, count * self.trials, span, buffer in given)
        for kernel in kernels(self.function.body) if self.is_synchronized else ():
            budget.hold(Shadow, Shadow.BYTES * sum(units.get(each, 0) for each in written(kernel.body)), kernel.span)
        budget.hold(Shadow, 0, None)

    def _unit(self, buffer: Buffer) -> int:
        return min(each.dtype.bits // 8 for each in (buffer, *self.views) if each.storage is buffer)

    def _hold(self, buffer: Buffer, count: int, span: Span | None, is_given: bool = False) -> int:
        """Count a buffer's scalars, their poison and the caller's copy against the budget. Return its units."""
        require_fits(buffer, count, span)
        size = count * buffer.dtype.bits // 8
        units = size // self._unit(buffer)
        self.world.budget.hold(buffer, size * (1 + is_given) + units * POISON_BYTES, span)
        return units

    def new_memory(self, buffer: Buffer, copies: int, span: Span | None, is_given: bool = False) -> Memory:
        count = self.count(buffer, span)
        self.world.budget.spend(1, self._hold(buffer, count * copies, span, is_given) // _FILLED_AT_ONCE, span)
        return Memory(count * buffer.dtype.bits // 8, copies, self._unit(buffer), is_given)

    def _each_trial(self, param: Buffer, memory: Array) -> Array:
        """Return a view, with a trial and then the parameter's shape, of an array with a row for each trial."""
        return np.moveaxis(self.shaped(param, np.moveaxis(memory, 0, -1)), -1, 0)

    def _typed(self, param: Buffer) -> Array:
        memory = self.world.memories[param].bytes.view(memory_type(param.dtype))
        return self._each_trial(param, memory.reshape(self.trials, len(memory) // self.trials))

    def give(self, param: Buffer, values: Array | None) -> None:
        memory = self.new_memory(param, self.trials, self.function.span, values is not None)
        self.world.memories[param] = memory
        if values is not None:
            self._typed(param)[...] = as_memory(values, param.dtype)
            memory.is_as_given = np.ones(memory.poison.size, np.bool_) if param in self.destinations else None

    def contents(self, param: Buffer) -> Contents:
        memory, dtype = self.world.memories[param], param.dtype
        values = from_memory(self._typed(param), dtype)
        if not memory.may_hold_poison:
            return Contents(values, np.zeros(values.shape, np.bool_))
        poison = memory.poison.reshape(self.trials, memory.pitch * 8 // dtype.bits, dtype.bits // 8 // memory.unit)
        return Contents(values, self._each_trial(param, poison.max(axis=-1) != 0))

    def launch(self, kernel: Kernel, extents: dict[str, int]) -> None:
        world, memories = self.world, self.world.memories
        block_size, blocks = (prod(max(0, extents.get(axis, 1)) for axis in axes) for axes in (THREAD_AXES, BLOCK_AXES))
        is_watched = self.is_synchronized and block_size * blocks > 1
        blocks *= self.trials * bool(block_size)
        if block_size * blocks > MAX_LAUNCH_THREADS:
            raise TooLarge(f"this launch has more than the simulator's {MAX_LAUNCH_THREADS:,} threads", kernel.span)

        world.budget.foresee(kernel.body, 1, block_size * blocks, kernel.span)
        self.reductions.begin_launch()
        used, stored = kernel.uses, written(kernel.body)
        own = [alloc for alloc in self.allocations if alloc.buffer in used]
        for alloc in own:
            if alloc.buffer not in memories:
                self.allocate(alloc, self.alone)
        in_global, on_chip = list(memories.values()), [alloc for alloc in own if alloc.buffer.space != "global"]
        per_block = sum(self._room(alloc, block_size) for alloc in on_chip)
        batch = max(1, min(_BATCH_THREADS // max(1, block_size), _BATCH_ELEMENTS // max(1, per_block)))

        joins_some_warps = any(waits_for_some(stmt) or is_op(stmt, MBarrierOp) for stmt in walk(kernel.body))
        if joins_some_warps and is_watched:  # each thread has a clock for each other
            batch = max(1, min(batch, _BATCH_ELEMENTS // block_size**2))
        races = RaceDetector(world.findings, _joins_some_lanes(kernel), joins_some_warps) if is_watched else None
        shadowed = [memory for buffer, memory in memories.items() if races and buffer in stored]
        world.budget.hold(Shadow, Shadow.BYTES * sum(memory.poison.size for memory in shadowed), kernel.span)
        for memory in shadowed:
            memory.shadow = Shadow(memory.poison.size)
        world.budget.batches = max(1, blocks / batch)
        holders = holders_of(kernel.body, _is_wait) if races or joins_some_warps else set()
        for first in range(0, blocks, batch):
            grid = Grid({**extents, TRIAL: self.trials}, first, min(batch, blocks - first), world.target.warp_size)
            everyone = grid.everyone
            for memory in in_global:
                memory.share_out(grid.positions(TRIAL) if self.trials > 1 else None)
            for alloc in on_chip:
                memories[alloc.buffer] = self._on_chip(alloc, grid, is_watched)
            if races:
                races.enter(grid)
            if world.tally:
                world.tally.enter(grid)
            machine = Machine(world, self.reductions, races)
            with part(first // batch, ceil_div(blocks, batch)):
                if holders:
                    Scheduler(machine, kernel.body, holders).run(everyone)
                else:
                    machine.run(kernel.body, everyone, is_last=True)
        for alloc in on_chip:
            memories.pop(alloc.buffer, None)
            world.budget.hold(alloc.buffer, 0, None)
        for memory in shadowed:
            memory.shadow = None
        world.budget.hold(Shadow, 0, None)
        world.budget.batches = 1

    def _is_in_registers(self, buffer: Buffer) -> bool:
        views = (view for view in self.views if view.storage is buffer)
        return buffer.space == "local" and all(view.dtype.bits == buffer.dtype.bits for view in views)

    def _room(self, alloc: Alloc, block_size: int) -> int:
        """Return about how many elements of a buffer one block needs."""
        count = self.count(alloc.buffer, alloc.span)
        count = min(count, PACKED_ABOVE) if self._is_in_registers(alloc.buffer) else count
        return count * (block_size if alloc.buffer.space == "local" else 1)

    def _on_chip(self, alloc: Alloc, grid: Grid, is_watched: bool) -> Memory:
        buffer, ids = alloc.buffer, grid.ids
        if buffer.space == "shared":
            memory = self.new_memory(buffer, grid.blocks, alloc.span)
            memory.share_out(grid.everyone.blocks)
            memory.shadow = Shadow(memory.poison.size) if is_watched else None
            memory.phases = Phases(alloc, grid.blocks, memory.pitch // 8) if buffer in self.barriers else None
            return memory
        axes = self.reductions.shared_along.get(buffer, set()) & set(THREAD_AXES)
        owners = ids - sum(grid.positions(axis) * grid.stride(axis) for axis in axes) if axes else ids
        if self._is_in_registers(buffer):
            require_fits(buffer, count := self.count(buffer, alloc.span), alloc.span)
            return Registers(count, buffer.dtype, owners, not axes, partial(self._hold, buffer, span=alloc.span))
        memory = self.new_memory(buffer, grid.size, alloc.span)
        memory.share_out(owners)
        return memory


def _is_wait(stmt: Stmt) -> bool:
    return waits_for_some(stmt) or waits(stmt) == "block"


def _joins_some_lanes(kernel: Kernel) -> bool:
    return any(waits(stmt) == "warp" and controls(above) for stmt, above in paths(kernel.body))
