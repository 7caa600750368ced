"""Runs a function's host code: its sizes, lets, loops and assertions. A subclass says what a launch does."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from irtool.analysis.kernels import Kernel, divide, is_on_host
from irtool.diagnostics import Diagnostic, Span
from irtool.interp import loops
from irtool.interp.arithmetic import DECLARED, Arithmetic
from irtool.interp.budget import Budget
from irtool.interp.grid import Grid
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.points import Action, Points
from irtool.interp.program import Program
from irtool.interp.state import State
from irtool.interp.statements import Statements
from irtool.ir.addressing import footprint, strides_of
from irtool.ir.nodes import Alloc, Body, Buffer, Const, Expr, For, Var
from irtool.target.devices import Target


class Host(Statements):
    def __init__(
        self,
        program: Program,
        target: Target,
        scalars: Mapping[Var, float],
        max_work: int,
        arithmetic: Arithmetic = DECLARED,
        observers: Sequence[Observer] = (),
    ) -> None:
        super().__init__(State(program, target, arithmetic, Budget(max_work), scalars), observers)
        self.function = program.function
        self.alone = Points.everyone(Grid({}, 0, 1, target.warp_size), {})
        with np.errstate(all="ignore"):
            for var, value in scalars.items():
                self.alone.values[var] = arithmetic.constant(Const(value, var.dtype)), None

    def start(self, body: Body) -> None:
        with np.errstate(all="ignore"):
            self.body(body)(self.alone)

    def launch(self, kernel: Kernel, extents: dict[str, int]) -> None:
        raise NotImplementedError

    def allocate(self, alloc: Alloc) -> None:
        """Make a buffer in global memory."""
        raise NotImplementedError

    def body(self, body: Body, is_last: bool = False) -> Action:
        parts = [
            (partial(self._launch, part) if isinstance(part, Kernel) else self.statement(part), part.span)
            for part in divide(body)
        ]

        def run(points: Points) -> None:
            for action, span in parts if points.size else ():
                self.state.budget.spend(1, 1, span)
                action(points)

        return run

    def loop(self, loop: For) -> Action:
        return loops.serial_loop(self, loop, None)

    def allocation(self, alloc: Alloc) -> Action:
        def on_host(points: Points) -> None:
            self.state.memories[alloc.buffer] = loops.private_memory(self.state, alloc.buffer, points)

        if is_on_host(alloc.buffer):
            return on_host
        return lambda points: self.allocate(alloc) if alloc.buffer.space == "global" else None

    def _launch(self, kernel: Kernel, points: Points) -> None:
        self.launch(kernel, {axis: self.integer(kernel.extent(axis), kernel.span) for axis in kernel.bindings})

    def integer(self, expr: Expr, span: Span | None) -> int:
        if type(expr) is Const:
            return int(expr.value)
        if not all(symbol in self.alone.values for symbol in expr.uses):
            raise Diagnostic("unsupported", "this size must be known before the kernel starts", span)
        self.span = span
        return int(self.defined(expr, "a size")(self.alone)[0])

    def count(self, buffer: Buffer, span: Span | None) -> int:
        """Return how many scalars a buffer's memory holds."""
        return max(0, self.integer(footprint(buffer), span)) * buffer.dtype.lanes

    def shaped(self, param: Buffer, memory: Array) -> Array:
        """Return a view, in a parameter's shape, of an array whose last axis holds the scalars of its memory."""
        span, lanes, step = self.function.span, param.dtype.lanes, memory.strides[-1]
        offset = self.integer(param.offset, span) if param.offset else 0
        shape, strides = ([self.integer(each, span) for each in part] for part in (param.shape, strides_of(param)))
        if min([offset, *strides]) < 0:
            raise Diagnostic("unsupported", f"`{param.name}` has a negative stride or offset", span)
        steps = [stride * lanes * step for stride in strides]
        if lanes > 1:
            shape, steps = [*shape, lanes], [*steps, step]
        return np.lib.stride_tricks.as_strided(
            memory[..., offset * lanes :], (*memory.shape[:-1], *shape), (*memory.strides[:-1], *steps)
        )
