"""Runs a function, and each of its kernels in batches of blocks."""

from collections.abc import Mapping
from math import prod
from typing import Final, NamedTuple

import numpy as np

from irtool.analysis.accesses import written
from irtool.analysis.kernels import BLOCK_AXES, THREAD_AXES, Kernel, kernels, needs_lowering
from irtool.analysis.limits import check_bindings, check_instructions, check_scopes
from irtool.diagnostics import Diagnostic, Span
from irtool.ir.layout import inline_matches
from irtool.ir.nodes import Alloc, Block, Body, Buffer, Function, Stmt, Var, View
from irtool.ir.target import Target
from irtool.ir.traverse import map_parts, replace, rewrite, walk
from irtool.sim.host import Host
from irtool.sim.machine import Machine
from irtool.sim.memory import Memory
from irtool.sim.numerics import Array, as_memory, from_memory, memory_type
from irtool.sim.races import RaceDetector, Shadow
from irtool.sim.threads import Grid, Threads

MAX_ELEMENTS: Final = 1 << 27
MAX_LAUNCH_THREADS: Final = 1 << 30
_BATCH_THREADS: Final = 1 << 16
_BATCH_ELEMENTS: Final = 1 << 23


class Contents(NamedTuple):
    """A buffer after a run. `unwritten` marks the elements that were neither given nor stored to."""

    values: Array
    unwritten: Array


def simulate(
    function: Function, target: Target, scalars: Mapping[Var, float], inputs: Mapping[Buffer, Array]
) -> dict[Buffer, Contents]:
    """Run a function, and return every buffer parameter. Those that `inputs` lacks start unwritten."""
    check_scopes(function)
    check_instructions(function, target)
    for kernel in kernels(function.body):
        check_bindings(kernel)
    simulation = _Simulation(replace(function, body=rewrite(function.body, _without_matches)), target, scalars)
    for buffer in function.buffer_params:
        simulation.give(buffer, inputs.get(buffer))
    simulation.start()
    return {buffer: simulation.contents(buffer) for buffer in function.buffer_params}


def _without_matches(stmt: Stmt) -> Body | None:
    if isinstance(stmt, Block):
        return (map_parts(inline_matches(stmt), None, lambda body: rewrite(body, _without_matches)),)
    return None


class _Simulation(Host):
    def __init__(self, function: Function, target: Target, scalars: Mapping[Var, float]) -> None:
        super().__init__(function, target, scalars)
        # Text that is not fully lowered is not yet meant to hold its barriers.
        self.is_synchronized = not needs_lowering(function)
        statements = walk(function.body)
        self.allocations = [stmt for stmt in statements if isinstance(stmt, Alloc)]
        self.views = [stmt.buffer for stmt in statements if isinstance(stmt, View)]

    def allocate(self, alloc: Alloc, threads: Threads) -> None:
        if alloc.buffer.space == "global":
            self.world.memories[alloc.buffer] = self.new_memory(alloc.buffer, 1, alloc.span)

    def new_memory(self, buffer: Buffer, copies: int, span: Span | None) -> Memory:
        count = self.count(buffer, span)
        require_fits(buffer, count * copies, span)
        unit = min(each.dtype.bits // 8 for each in (buffer, *self.views) if each.storage is buffer)
        return Memory(count * buffer.dtype.bits // 8, copies, unit)

    def give(self, param: Buffer, values: Array | None) -> None:
        memory = self.world.memories[param] = self.new_memory(param, 1, self.function.span)
        if values is not None:
            self.shaped(param, memory.bytes.view(memory_type(param.dtype)))[...] = as_memory(values, param.dtype)
            memory.may_hold_poison = False

    def contents(self, param: Buffer) -> Contents:
        memory, dtype = self.world.memories[param], param.dtype
        values = from_memory(self.shaped(param, memory.bytes.view(memory_type(dtype))).copy(), dtype)
        if not memory.may_hold_poison:
            return Contents(values, np.zeros(values.shape, np.bool_))
        poison = self.shaped(param, memory.poison.reshape(-1, dtype.bits // 8 // memory.unit))
        return Contents(values, np.asarray(poison.any(axis=-1)))

    def launch(self, kernel: Kernel, extents: dict[str, int]) -> None:
        world, memories = self.world, self.world.memories
        block_size, blocks = (prod(max(0, extents.get(axis, 1)) for axis in axes) for axes in (THREAD_AXES, BLOCK_AXES))
        if block_size * blocks > MAX_LAUNCH_THREADS:
            raise Diagnostic(
                "limit", f"this launch has more than the simulator's {MAX_LAUNCH_THREADS:,} threads", kernel.span
            )

        used, stored = kernel.uses, written(kernel.body)
        own = [alloc for alloc in self.allocations if alloc.buffer in used]
        for alloc in own:
            if alloc.buffer not in memories:
                self.allocate(alloc, self.alone)
        on_chip = [alloc for alloc in own if alloc.buffer.space != "global"]
        per_block = sum(
            self.count(a.buffer, a.span) * (block_size if a.buffer.space == "local" else 1) for a in on_chip
        )
        batch = max(1, min(_BATCH_THREADS // max(1, block_size), _BATCH_ELEMENTS // max(1, per_block)))

        races = RaceDetector() if self.is_synchronized and block_size * blocks > 1 else None
        for buffer, memory in memories.items():
            memory.shadow = Shadow(memory.poison.size) if races and buffer in stored else None
        for first in range(0, blocks if block_size else 0, batch):
            grid = Grid(extents, first, min(batch, blocks - first), world.target.warp_size)
            for alloc in on_chip:
                memories[alloc.buffer] = self._on_chip(alloc, grid, races is not None)
            if races:
                races.enter(grid)
            Machine(world, self.reductions, races).run(kernel.body, grid.everyone, is_last=True)
        for alloc in on_chip:
            memories.pop(alloc.buffer, None)

    def _on_chip(self, alloc: Alloc, grid: Grid, is_watched: bool) -> Memory:
        buffer, ids = alloc.buffer, grid.everyone.ids
        memory = self.new_memory(buffer, grid.blocks if buffer.space == "shared" else grid.size, alloc.span)
        if buffer.space == "shared":
            memory.owners = grid.everyone.blocks
            memory.shadow = Shadow(memory.poison.size) if is_watched else None
        else:
            axes = self.reductions.shared_along.get(buffer, set()) & set(THREAD_AXES)
            memory.owners = ids - sum(grid.coordinate(axis, ids) * grid.stride(axis) for axis in axes)
        return memory


def require_fits(buffer: Buffer, count: int, span: Span | None, limit: int = MAX_ELEMENTS) -> None:
    if count > limit:
        message = f"`{buffer.name}` takes {count:,} elements here, and this backend's limit is {limit:,}"
        raise Diagnostic("limit", message, span, help="try the same schedule at a smaller size")
