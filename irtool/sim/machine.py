"""Runs statements, in all the active threads at once.

A branch narrows the set of threads, and runs its sides one after the other. That is the meaning of thread-bound
loops. For launches it is only one of the orders that a GPU may take, so there the race detector checks that no
other order could give another result. Block barriers are left to the scheduler.
"""

import numpy as np

from irtool.analysis.effects import waits
from irtool.analysis.kernels import GPU_AXES
from irtool.analysis.thread_groups import ThreadGroup
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.operation import is_op
from irtool.ops.barrier import BarrierOp, MBarrierOp
from irtool.ops.composite import STATE, is_composite
from irtool.progress import advance
from irtool.sim import composites, mbarriers
from irtool.sim.evaluator import Evaluator, World
from irtool.sim.memory import Memory
from irtool.sim.numerics import Array, convert, register_type
from irtool.sim.races import RaceDetector
from irtool.sim.reductions import Reductions, rank_within
from irtool.sim.spins import Spin
from irtool.sim.threads import Grid, Threads, Values, worst
from irtool.target.devices import MAX_THREADS


class Machine(Evaluator):
    def __init__(self, world: World, reductions: Reductions, races: RaceDetector | None = None) -> None:
        super().__init__(world, races)
        self.reductions = reductions
        self._widths: dict[str, int] = {}

    def run(self, body: ir.Body, threads: Threads, is_last: bool = False) -> None:
        """`is_last` says that the threads which are not here have ended, and that these end with the body."""
        if not threads.count:
            return
        self.world.budget.spend(len(body), threads.count, self.span)
        for stmt in body:
            self.span, self.others_have_left = stmt.span, is_last
            self.execute(stmt, threads, is_last and stmt is body[-1])

    def execute(self, stmt: ir.Stmt, threads: Threads, is_last: bool = False) -> None:
        match stmt:
            case ir.Store(target, call) if is_composite(call):
                self._composite(target, call, threads)
            case ir.Store():
                self.store(stmt.target, self.evaluate(stmt.value, threads), threads)
            case ir.Let() | ir.Axis():
                values = self.evaluate(stmt.value, threads)
                self.bind(
                    stmt.var,
                    values._replace(data=values.data.astype(register_type(stmt.var.dtype), copy=False)),
                    threads,
                )
            case ir.If():
                test = self.defined(stmt.condition, threads, "an `if`")
                self.run(stmt.body, threads.where(test), is_last and not stmt.orelse)
                if stmt.orelse:
                    self.run(stmt.orelse, threads.where(~test))
            case ir.For() if stmt.thread in GPU_AXES:
                self._thread_loop(stmt, threads, is_last)
            case ir.For():
                self._loop(stmt, threads)
            case ir.While():
                self._while(stmt, threads)
            case ir.Block():
                self._block(stmt, threads)
            case ir.Attr():
                self.run(stmt.body, threads, is_last)
            case ir.Alloc():
                self.allocate(stmt, threads)
            case ir.Intrinsic(BarrierOp()):
                self.count_barrier(stmt, threads)
                if self.races and waits(stmt) == "warp":
                    self.races.clocks.join(threads, threads.warps)
            case ir.Intrinsic() if is_op(stmt, MBarrierOp) and stmt.op.action in ("init", "arrive"):
                mbarriers.signal(self, stmt, threads)
            case ir.Allreduce():
                self._allreduce(stmt, threads)
            case ir.Evaluate():
                self.evaluate(stmt.value, threads)
            case ir.Assert() if (fails := ~self.defined(stmt.condition, threads, "an assertion")).any():
                raise threads.fault("illegal", "this assertion fails", stmt.span, fails)

    def count_barrier(self, barrier: ir.Stmt, threads: Threads) -> None:
        if self.world.tally and threads.count:
            self.world.tally.event("warp barriers" if waits(barrier) == "warp" else "block barriers", threads)

    def _composite(self, target: ir.Access, call: ir.Call, threads: Threads) -> None:
        def states_at(access: ir.Access) -> tuple[Memory, Array, Array | None]:
            if (address := self.address(access, threads, "reads")).fault:
                self.world.findings.conclude()
            memory, at = address.memory, np.r_[address.elements]
            cause = f"no store has started the reduction into this element of `{access.buffer.name}`"
            return memory, at, self.poisons.mark(memory.is_unstarted(at, access.dtype), address.span, cause)

        (memory, at, poison), (_, operand, *index) = states_at(target), call.args
        if (
            isinstance(operand, ir.Call)
            and operand.op == STATE.name
            and isinstance(partial := operand.args[0], ir.Access)
        ):
            others, places, unstarted = states_at(partial)
            parts = (others.states or composites.States()).of(places)
            poison = worst(poison, unstarted, self.load(partial, threads).poison)
            parts = parts if poison is None else parts._replace(size=parts.size + (poison != 0), taint=poison)
        else:
            values = [self.evaluate(each, threads) for each in (operand, *index)]
            poison = worst(np.zeros(threads.count), poison, *(each.poison for each in values))
            data = [threads.each(each.data) for each in values]
            parts = composites.of_elements(data[0], data[1] if index else None, np.asarray(poison))
        states, memory.states = memory.states or composites.States(), None  # a plain store would clear them
        summary = states.take(call.op, at, parts)
        poison = summary.taint.astype(np.uint32) * (summary.size > 0)
        result = convert(composites.result(summary, target.dtype), target.dtype)
        self.store(target, Values(result, poison if poison.any() else None), threads)
        memory.states = states

    def allocate(self, alloc: ir.Alloc, threads: Threads) -> None:
        memory = self.world.memories.get(alloc.buffer)
        if memory and alloc.buffer.space != "shared":  # a block's threads may reach a shared one at different times
            memory.forget(threads)

    def range_of(self, loop: ir.For, threads: Threads) -> tuple[Array, Array]:
        """Return where each thread starts a loop, and how many steps it takes."""
        start, stop = (self.defined(bound, threads, "a loop's bound") for bound in (loop.start, loop.stop))
        steps = -((start.astype(np.int64) - stop.astype(np.int64)) // loop.step)
        self.world.budget.foresee(loop.body, int(steps.max()), threads.count, loop.span)
        return start, steps

    def _loop(self, loop: ir.For, threads: Threads) -> None:
        (start, steps), budget = self.range_of(loop, threads), self.world.budget
        most, around = int(steps.max()), budget.repeats
        budget.repeats = most * around
        self.reductions.restart(loop)
        for step in range(most):
            if around == 1:
                advance(step / most)
            self.bind(loop.var, Values((start + np.int64(step * loop.step)).astype(start.dtype)), threads)
            self.run(loop.body, threads if steps.size == 1 else threads.where(step < steps))
        budget.repeats = around

    def _while(self, loop: ir.While, threads: Threads) -> None:
        spin = Spin(self, loop)
        while (threads := threads.where(spin.test(threads))).count:
            self.run(loop.body, threads)

    def bind_thread(self, loop: ir.For, threads: Threads, start: int = 0) -> Array:
        """Give a bound loop's variable its value, and return which threads are within its extent."""
        position = threads.pick(threads.grid.positions(loop.thread)) + start
        self.bind(loop.var, Values(position.astype(register_type(loop.var.dtype))), threads)
        is_inside: Array = position < self.defined(loop.stop, threads, "a loop's bound")
        return is_inside

    def _thread_loop(self, loop: ir.For, threads: Threads, is_last: bool) -> None:
        """Run a bound loop. Inside a narrower one on the same axis, that takes several rounds."""
        outer = dict(self._widths)
        stop = int(self.defined(loop.stop, threads, "a loop's bound")[0])
        width = self._widths[loop.thread] = min(stop, outer.get(loop.thread, stop))
        for start in range(0, stop, max(1, width)):
            self.run(loop.body, threads.where(self.bind_thread(loop, threads, start)), is_last and width == stop)
        self._widths = outer

    def _block(self, block: ir.Block, threads: Threads) -> None:
        if block.where:
            threads = threads.where(self.defined(block.where, threads, "a block's predicate"))
        if not threads.count:
            return
        for stmt in (*block.axes, *block.buffers):
            self.execute(stmt, threads)
        for turn, starting in self.reductions.turns(block, threads, self):
            self.run(block.init, starting)
            self.run(block.body, turn)

    def _allreduce(self, stmt: ir.Allreduce, threads: Threads) -> None:
        grid, reducer = threads.grid, stmt.reducer
        group, first = self.reductions.group_of(stmt, grid)
        if threads.is_everyone:  # every block is like the first
            order, rank = _grouped(threads.ids[: grid.block_size], group)
            order, rank = (order + threads.ids[:: grid.block_size, None]).ravel(), np.tile(rank, grid.blocks)
        else:
            order, rank = _grouped(threads.blocks * MAX_THREADS**2 + threads.ids % grid.block_size - first, group)

        state: list[Values] = []
        for value, identity in zip(stmt.values, reducer.identity, strict=True):
            data, poison = self.evaluate(build.if_then_else(stmt.predicate, value, identity), threads)
            state.append(
                Values(threads.each(data)[..., order], None if poison is None else threads.each(poison)[..., order])
            )
        # A tree that keeps the threads' order. A combiner that needs nothing else runs on a grid of the pairs alone.
        is_closed = all(expr.uses <= {*reducer.left, *reducer.right} for expr in reducer.combined)
        standing = np.arange(threads.count)
        for level in range(int(rank.max()).bit_length()):
            is_right = rank[standing] >> level & 1 != 0
            right, standing = standing[is_right], standing[~is_right]
            left = right - (1 << level)
            pairs = Grid({}, 0, len(left), 1).everyone if is_closed else Threads(grid, threads.ids[order[left]])
            for fields, columns in ((reducer.left, left), (reducer.right, right)):
                for var, (data, poison) in zip(fields, state, strict=True):
                    self.world.variables.pop(var, None)
                    self.bind(var, Values(data[..., columns], None if poison is None else poison[..., columns]), pairs)
            for at, new in enumerate([self.evaluate(expr, pairs) for expr in reducer.combined]):
                data, poison = state[at]
                data[..., left] = new.data
                if poison is not None or new.poison is not None:
                    poison = np.zeros(data.shape, np.uint32) if poison is None else poison
                    poison[..., left] = 0 if new.poison is None else new.poison
                    state[at] = Values(data, poison)
        leaders = np.empty_like(order)
        leaders[order] = np.arange(threads.count) - rank
        for result, (data, poison) in zip(stmt.results, state, strict=True):
            self.store(result, Values(data[..., leaders], None if poison is None else poison[..., leaders]), threads)


def _grouped(ids: Array, group: ThreadGroup) -> tuple[Array, Array]:
    """Return the order that puts threads group by group, and in that order each one's rank in its group.

    Each of `ids` is a thread's number in its team, plus a multiple of `MAX_THREADS**2` that tells its block.
    """
    numbers = ids % MAX_THREADS**2
    firsts = ids - sum(numbers // digit.stride % digit.extent * digit.stride for digit in group.digits)
    order = np.argsort(firsts, kind="stable")
    return order, rank_within(firsts[order], ids[order])
