"""Runs a function's statements. All threads of a block take each statement together, and a serial loop is taken at
once wherever its steps cannot tell."""

from collections.abc import Mapping
from math import prod
from typing import Final, NamedTuple

import numpy as np

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.addressing import footprint, strides_of
from irtool.ir.operation import is_op
from irtool.ir.traverse import children, uses, walk
from irtool.ir.types import ceil_div
from irtool.ops.barrier import MBarrierOp
from irtool.ops.composite import is_composite
from irtool.progress import advance
from irtool.sim import numerics
from irtool.sim.budget import global_sizes
from irtool.sim.course import Course
from irtool.sim.numerics import Array
from irtool.sim.packing import PACKED_ABOVE
from irtool.sim.reference import estimates
from irtool.sim.reference.allreduce import run_allreduce
from irtool.sim.reference.cells import chosen, narrowed
from irtool.sim.reference.chains import run_update
from irtool.sim.reference.clashes import Watch, is_watch
from irtool.sim.reference.composites import run_composites
from irtool.sim.reference.estimates import Estimate
from irtool.sim.reference.relay import Relay, signal
from irtool.sim.reference.space import BLOCK, EVERYWHERE, POSITIONS, TRIAL, Drawn, Space
from irtool.sim.reference.survey import BLOCK_AXES, THREAD_AXES, Survey, is_bound, starts_grid, stored_by, stores_of
from irtool.sim.reference.whiles import still_looping

_POINTS: Final = 1 << 19  # at once
_STEPS_AT_ONCE: Final = 64  # that a batch of blocks leaves room for; a longer loop is taken in parts
_ON_CHIP_ELEMENTS: Final = 1 << 23
_LOOP_AXES: Final = 20


class Expected(NamedTuple):
    """A parameter after the run, in each trial. `is_input` says that the function uses what it held before.

    The arrays are empty if the function has no store to it.
    """

    value: Array
    slack: Array
    is_written: Array
    is_input: bool


class Meaning(NamedTuple):
    """`empty` holds the reductions that their sizes leave no element. The last three are those of `Space`."""

    params: dict[ir.Buffer, Expected]
    empty: list[ir.Block]
    unusable: dict[int, tuple[Span | None, str]]
    unstable: dict[ir.Buffer, Array]
    overflows: bool


def evaluate_function(
    function: ir.Function,
    scalars: Mapping[ir.Var, float],
    inputs: Mapping[ir.Buffer, Array],
    trials: int,
    warp_size: int = 32,
    drawn: Drawn | None = None,
) -> Meaning:
    """Each input has a first axis of trials."""
    survey = Survey(function)
    depth = max((sum(isinstance(each, ir.For) for each in above) for _, above in survey.places), default=0)

    def meaning(unsure: set[ir.Buffer]) -> Meaning:
        evaluator = _Evaluator(survey, trials, min(depth, _LOOP_AXES), warp_size, drawn or Drawn())
        evaluator.unstable = {storage: np.ones(trials, np.bool_) for storage in unsure}
        with np.errstate(all="ignore"):
            evaluator.begin(function, scalars)
            places = {param: evaluator.give(param, inputs.get(param)) for param in function.buffer_params}
            evaluator.run(survey.body, EVERYWHERE)
            params = {param: evaluator.expected(param, at) for param, at in places.items()}
        reached = evaluator.reached
        empty = [block for block, each in survey.reductions.items() if each.sized in reached and block not in reached]
        return Meaning(params, empty, evaluator.unusable, evaluator.unstable, evaluator.overflows)

    found = meaning(set())
    # Lowered code may run the init of such a reduction or not, so nothing is sure of what that stores to.
    return meaning(stored_by(tuple(stmt for block in found.empty for stmt in block.init))) if found.empty else found


class _Evaluator(Space):
    def begin(self, function: ir.Function, scalars: Mapping[ir.Var, float]) -> None:
        self.span, self.of_host = function.span, set(scalars)
        """The variables that have one value for a whole kernel."""
        self.variables |= {var: self.evaluate(ir.Const(value, var.dtype), EVERYWHERE) for var, value in scalars.items()}
        for storage, (count, span) in global_sizes(function, scalars).items():
            self.holder(storage, span)(count * self.trials)
        # Outside any grid, thread loops are those of a single block, whose memory lasts from one to the next.
        loose = [stmt for stmt, above in self.survey.places if not any(map(starts_grid, (*above, *walk((stmt,)))))]
        self.set_threads(self._extents(loose))
        self.steps: list[int] = []
        """The length of each loop axis that is in use."""
        self.is_ordered = False
        """Whether a nest's outer loop is being taken at once, so that its inner ones must be taken whole."""
        self.widths: dict[str, int] = {}
        self.block_positions: dict[str, Array] | None = None
        self.started: dict[ir.Block, tuple[int, Array]] = {}
        """For each reduction, the loop axes that lie outside its run, and the elements that have had their init."""
        self.order: list[Array] = []
        self.reached: set[ir.For | ir.Block] = set()
        """The loops that some point has come to, and the reductions that some point has run."""

    def give(self, param: ir.Buffer, values: Array | None) -> Array:
        """Fill a parameter, and return where its elements lie."""
        cells, lanes = self.cells(param), param.dtype.lanes
        at = (
            np.arange(self.trials) * (cells.pitch // cells.dtype.bytes)
            + self.integer(param.offset or build.ZERO) * lanes
        )
        for size, stride in zip(param.shape, strides_of(param), strict=True):
            at = at[..., None] + np.arange(self.integer(size)) * (self.integer(stride) * lanes)
        at = at[..., None] + np.arange(lanes) if lanes > 1 else at
        if values is not None:
            held = numerics.convert(values, param.dtype).astype(estimates.held_as(param.dtype))
            cells.store(at, param.dtype, Estimate(held), EVERYWHERE)
        if param in self.stored:
            cells.is_written = np.zeros(len(cells.values), np.bool_)
        return at

    def expected(self, param: ir.Buffer, at: Array) -> Expected:
        cells = self.memories[param]
        if cells.is_written is None:
            return Expected(np.zeros(0), np.zeros(0), np.zeros(0, np.bool_), True)
        result = cells.load(at, param.dtype)
        is_written = cells.is_written[at * cells.dtype.bytes if cells.is_recast else at]
        return Expected(result.value, np.broadcast_to(result.bound, at.shape), is_written, cells.is_read_first)

    # Statements

    def run(self, body: ir.Body, mask: Array) -> None:
        if not mask.any():
            return
        self.budget.spend(len(body) + 1, self._width(), self.span)
        if id(body) in self.survey.updates:
            self.span = body[0].span
            run_update(self, body, self._storing(stores_of(body)[0], mask), self._points(), self.order)
            return
        if any(stmt in self.survey.holders and not any(map(is_bound, walk((stmt,)))) for stmt in body):
            Relay(self, body, self.run).run(mask)
            return
        for stmt in body:
            self.span = stmt.span
            self._execute(stmt, mask)

    def _width(self) -> int:
        """Return how many points run a statement together."""
        return self.blocks * prod(self.steps) * prod(self.widths.get(axis, 1) for axis in THREAD_AXES)

    def _points(self) -> Array:
        """Return an array with a place for each step of the loops and the reduction that are being taken at once."""
        steps = np.zeros((1, *self.steps, *[1] * (self.rank - 1 - len(self.steps))), np.bool_)
        return np.broadcast_to(steps, np.broadcast_shapes(steps.shape, *(each.shape for each in self.order)))

    def _execute(self, stmt: ir.Stmt, mask: Array) -> None:
        match stmt:
            case ir.Store(_, value) if is_composite(value):
                run_composites(self, (stmt,), self._storing(stmt, mask), self._points())
            case ir.Intrinsic() if is_op(stmt, MBarrierOp):
                signal(self, stmt, mask)
            case ir.Store(target, value):
                self._store(target, self.evaluate(value, mask), self._storing(stmt, mask))
            case ir.Let() | ir.Axis():
                self.of_host.update([stmt.var] if stmt.value.uses <= self.of_host and stmt.var.dtype.is_int else [])
                held = self.evaluate(stmt.value, mask)
                self.variables[stmt.var] = held._replace(
                    value=held.value.astype(estimates.held_as(stmt.var.dtype), copy=False)
                )
            case ir.If():
                test = self.sure(stmt.condition, mask, (stmt,))
                self.run(stmt.body, mask & test)
                if stmt.orelse:
                    self.run(stmt.orelse, mask & ~test)
            case ir.For():
                self.reached.add(stmt)
                (self._bound_loop if is_bound(stmt) else self._loop)(stmt, mask)
            case ir.While():
                course = Course(self.budget, stmt.condition)
                while (mask := still_looping(self, stmt, course, mask)).any():
                    self.run(stmt.body, mask)
            case ir.Block():
                self._block(stmt, mask)
            case ir.Attr() if is_watch(stmt):
                self.watch = Watch(stmt)
                self.run(stmt.body, mask)
                self.watch = None
            case ir.Attr():
                self.run(stmt.body, mask)
            case ir.Alloc(buffer) if buffer in self.memories and any(size.uses for size in buffer.layout):
                del self.memories[buffer]  # it may have another size now
            case ir.Allreduce():
                for result, total in zip(stmt.results, run_allreduce(self, stmt, mask, self.steps), strict=True):
                    self._store(result, total, mask)
            case ir.Assert():
                self.reject(mask & ~self.sure(stmt.condition, mask), stmt.span, "this assertion fails")

    def _store(self, target: ir.Access, value: Estimate, mask: Array) -> None:
        cells, at = self.locate(target, mask)
        self.watched(target, cells, at, mask, value.value)
        cells.store(at, target.dtype, value, mask)

    def _storing(self, store: ir.Store, mask: Array) -> Array:
        """Outside an axis's loops, its first thread makes the stores that all share."""
        if store.target.buffer.space != "local":
            for axis in THREAD_AXES:
                if axis not in self.widths and self.extents[axis] > 1:
                    mask = mask & (self.variables[POSITIONS[axis]].value == 0)
        return mask

    # Loops

    def _volume(self, body: ir.Body) -> int:
        """Return about how many points the largest nest in a body has."""
        most = 1
        for stmt in body:
            inner = self._volume(children(stmt))
            if isinstance(stmt, ir.For) and (stmt in self.survey.nests or stmt in self.survey.rows):
                if (length := build.sub(stmt.stop, stmt.start)).uses <= self.of_host:
                    inner *= max(1, self.integer(length) // stmt.step)
                else:
                    sizes = [size for each in uses(stmt) if isinstance(each, ir.Buffer) for size in each.shape]
                    inner *= max([1, *(self.integer(size) for size in sizes if size.uses <= self.of_host)])
            most = max(most, inner)
        return most

    def _loop(self, loop: ir.For, mask: Array) -> None:
        for block, reduction in self.survey.reductions.items():
            if reduction.restart is loop:
                self.started[block] = len(self.steps), np.zeros(0, np.int64)
        start, stop = (self.sure(bound, mask, (loop,)) for bound in (loop.start, loop.stop))
        lengths = -((start.astype(np.int64) - stop.astype(np.int64)) // loop.step)
        most = int(chosen(mask, lengths)[0].max())
        is_nest, outer = loop in self.survey.nests, (self.is_ordered, self.budget.repeats)
        chunk = 1
        if (is_nest or loop in self.survey.rows) and len(self.steps) < self.rank - 5:
            around = self.blocks * self.threads * prod(self.steps) * self._volume(loop.body)
            chunk = max(1, most if self.is_ordered else _POINTS // max(1, around))
        self.budget.foresee(loop.body, ceil_div(most, chunk), self._width() * min(chunk, most), loop.span)
        self.budget.repeats *= max(1, most // chunk)
        for first in range(0, most, chunk):
            if outer[1] == 1 and self.block_positions is None:
                advance(first / most)
            count = min(chunk, most - first)
            step = first + (self.along(1 + len(self.steps), count).value if count > 1 else np.zeros(1, np.int64))
            self.variables[loop.var] = Estimate((start + step * loop.step).astype(start.dtype))
            self.steps += [count] * (count > 1)
            self.is_ordered = outer[0] or (is_nest and count > 1)
            self.run(loop.body, mask if lengths.size == 1 else mask & (step < lengths))
            del self.steps[len(self.steps) - (count > 1) :]
        self.is_ordered, self.budget.repeats = outer

    def _extents(self, loops: list[ir.Stmt]) -> dict[str, int]:
        extents: dict[str, int] = {}
        for loop in loops:
            if isinstance(loop, ir.For) and is_bound(loop) and loop.stop.uses <= self.variables.keys():
                extents[loop.thread] = max(extents.get(loop.thread, 0), self.integer(loop.stop))
        return extents

    def _bound_loop(self, loop: ir.For, mask: Array) -> None:
        if self.block_positions is None and any(map(starts_grid, inner := walk((loop,)))):
            self._launch(loop, self._extents(inner), mask)
            return
        stop, outer = self.integer(loop.stop), dict(self.widths)
        if loop.thread not in outer and stop > self.extents.get(loop.thread, stop):
            raise Diagnostic("unsupported", "the number of threads must be known before the function starts", loop.span)
        width = self.widths[loop.thread] = min(stop, outer.get(loop.thread, stop))
        self.budget.foresee(loop.body, 1, self._width(), loop.span)
        position = (
            self.variables[POSITIONS[loop.thread]].value
            if loop.thread in THREAD_AXES
            else (self.block_positions or {})[loop.thread]
        )
        for first in range(0, stop, max(1, width)):
            self.variables[loop.var] = Estimate((position + first).astype(numerics.register_type(loop.var.dtype)))
            is_inside = position + first < stop
            self.run(loop.body, mask if is_inside.all() else mask & is_inside)
        self.widths = outer

    def _launch(self, kernel: ir.For, extents: dict[str, int], mask: Array) -> None:
        """Run a kernel in batches of blocks, those of all trials together."""
        outer = self.extents, self.memories, self.variables[TRIAL], self.variables[BLOCK]
        self.set_threads(extents)
        grid = (self.trials, *(extents.get(axis, 1) for axis in BLOCK_AXES))
        storages = {each.storage for each in uses(kernel) if isinstance(each, ir.Buffer)}
        lasting = {storage: self.cells(storage) for storage in storages if storage.space == "global"}
        self.blocks = 1
        sizes = {
            each: self.integer(footprint(each))
            for each in storages - lasting.keys()
            if footprint(each).uses <= self.variables.keys()
        }
        on_chip = sum(
            (PACKED_ABOVE if self.is_packed(each, size) else size) * self.copies(each)[1]
            for each, size in sizes.items()
        )
        points = max(1, self.threads * min(self._volume((kernel,)), _STEPS_AT_ONCE))
        batch, total = (
            max(1, min(_POINTS // points, _ON_CHIP_ELEMENTS // max(1, on_chip))),
            prod(grid) * bool(self.threads),
        )
        self.budget.batches = max(1, total / batch)
        for first in range(0, total, batch):
            advance(first / total)
            trial, *positions = np.unravel_index(np.arange(first, min(first + batch, total)), grid)
            self.blocks, self.memories = len(trial), dict(lasting)
            self.variables |= {TRIAL: self.along(0, trial), BLOCK: self.along(0, self.blocks)}
            self.block_positions = {
                axis: self.along(0, each).value for axis, each in zip(BLOCK_AXES, positions, strict=True)
            }
            self._bound_loop(
                kernel, mask if mask.size == 1 else self.along(0, mask.reshape(self.trials, -1)[trial, 0]).value
            )
        threads, self.memories, self.variables[TRIAL], self.variables[BLOCK] = outer
        self.blocks, self.block_positions, self.budget.batches = self.trials, None, 1
        for storage in storages - lasting.keys():
            self.budget.hold(storage, 0, None)
        self.set_threads(threads)

    # Reductions

    def _block(self, block: ir.Block, mask: Array) -> None:
        mask = mask & self.sure(block.where, mask, (block,)) if block.where else mask
        self.run((*block.axes, *block.buffers), mask)
        if block not in self.survey.reductions or not mask.any():
            self.run(block.body, mask)
            return
        self.reached.add(block)
        across, outer = self.survey.reductions[block].across, (self.pinned, self.order)
        # Threads that reduce together share one local result, and take its elements in the order of their axes.
        shared = {
            store.target
            for store in stores_of(block.body)
            if across & self.survey.own_along.get(store.target.buffer.storage, set())
        }
        self.pinned = {target.buffer.storage: across for target in shared}
        self.order = [self.variables[axis.var].value for axis in block.axes if axis.kind == "reduce" and across]
        self.run(block.body, self._init(block, mask) if block.init else mask)
        results = [(target, self.evaluate(target, mask)) for target in shared]
        self.pinned, self.order = outer
        for target, result in results:
            self._store(target, result, narrowed(mask, result.shape))

    def _init(self, block: ir.Block, mask: Array) -> Array:
        """Run the init of the elements that have not had it, and return the points whose updates count."""
        if isinstance(first := block.init[0], ir.Store):
            key = self.locate(first.target, mask)[1]
        else:
            key = self.variables[BLOCK if self.block_positions is None else TRIAL].value
            for axis in (axis for axis in block.axes if axis.kind != "reduce"):
                key = key * self.integer(axis.stop) + self.variables[axis.var].value
        restart = self.survey.reductions[block].restart
        depth, started = self.started[block] if restart else (len(self.steps), np.zeros(0, np.int64))
        if depth:  # loops outside the reduction's run are taken at once. Of an element's runs, only the last shows.
            run = np.arange(prod(self.steps[:depth])).reshape(1, *self.steps[:depth], *[1] * (self.rank - 1 - depth))
            keys, runs = chosen(mask, key, run)
            elements, which = np.unique(keys, return_inverse=True)
            if len(elements) < len(keys):
                last = np.zeros(len(elements), np.int64)
                np.maximum.at(last, which, runs)
                mask = mask & (run == last[np.minimum(np.searchsorted(elements, key), len(elements) - 1)])
        is_new = narrowed(mask, key.shape) & ~np.isin(key, started)
        if is_new.any():
            self.started[block] = depth, np.concatenate([started, chosen(is_new, key)[0]])
            self.run(block.init, is_new & mask)
        return mask
