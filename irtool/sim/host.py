"""Runs a function's host code: its sizes, lets, loops and assertions. A subclass says what a launch does."""

from collections.abc import Mapping

import numpy as np

from irtool.analysis.kernels import Kernel, divide
from irtool.analysis.limits import check_launch
from irtool.diagnostics import Diagnostic, Span
from irtool.ir.addressing import footprint, strides_of
from irtool.ir.nodes import Body, Buffer, Expr, Function, Stmt, Var
from irtool.sim.evaluator import World
from irtool.sim.machine import Machine
from irtool.sim.numerics import Array, from_scalar
from irtool.sim.reductions import Reductions
from irtool.sim.threads import Grid, Threads, Values
from irtool.target.devices import Target


class Host(Machine):
    def __init__(self, function: Function, target: Target, scalars: Mapping[Var, float]) -> None:
        super().__init__(World(target, set(function.buffer_params)), Reductions(function))
        self.function = function
        self.alone = Grid({}, 0, 1, target.warp_size).everyone
        self._parts: dict[int, list[Kernel | Stmt]] = {}
        with np.errstate(all="ignore"):
            self.world.variables |= {var: Values(from_scalar(value, var.dtype)) for var, value in scalars.items()}

    def start(self) -> None:
        with np.errstate(all="ignore"):
            self.run(self.function.body, self.alone)

    def run(self, body: Body, threads: Threads, is_last: bool = False) -> None:
        if threads.count and id(body) not in self._parts:
            self._parts[id(body)] = divide(body)
        for part in self._parts[id(body)] if threads.count else ():
            if isinstance(part, Kernel):
                extents = {axis: self.integer(part.extent(axis), part.span) for axis in part.bindings}
                check_launch(part, self.world.target, extents)
                self.launch(part, extents)
            else:
                self.span = part.span
                self.world.budget.spend(1, 1, part.span)
                self.execute(part, threads)

    def launch(self, kernel: Kernel, extents: dict[str, int]) -> None:
        raise NotImplementedError

    def integer(self, expr: Expr, span: Span | None) -> int:
        if not all(symbol in self.world.variables for symbol in expr.uses):
            raise Diagnostic("unsupported", "this size must be known before the kernel starts", span)
        return int(self.poisons.forbid(self.evaluate(expr, self.alone), self.alone, span, "a size")[0])

    def count(self, buffer: Buffer, span: Span | None) -> int:
        """Return how many scalars a buffer's memory holds."""
        return max(0, self.integer(footprint(buffer), span)) * buffer.dtype.lanes

    def shaped(self, param: Buffer, memory: Array) -> Array:
        """Return a view, in a parameter's shape, of an array with a row for each scalar of its memory."""
        span, lanes = self.function.span, param.dtype.lanes
        offset = self.integer(param.offset, span) if param.offset else 0
        shape, strides = ([self.integer(each, span) for each in part] for part in (param.shape, strides_of(param)))
        if min([offset, *strides]) < 0:
            raise Diagnostic("unsupported", f"`{param.name}` has a negative stride or offset", span)
        steps = [stride * lanes * memory.strides[0] for stride in strides]
        if lanes > 1:
            shape, steps = [*shape, lanes], [*steps, memory.strides[0]]
        return np.lib.stride_tricks.as_strided(
            memory[offset * lanes :], (*shape, *memory.shape[1:]), (*steps, *memory.strides[1:])
        )
