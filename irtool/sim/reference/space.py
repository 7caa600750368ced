"""Evaluates expressions, loads and stores at many points at once.

Every array has the same axes, and length 1 along those on which it does not vary: the trial and block; one for each
serial loop that is being taken at once; the thread along z, y and x; and a vector's lane. So the order of an array's
elements is the order of execution, and its shape says what it depends on. A mask says which points are running.
"""

from collections.abc import Mapping
from math import prod
from typing import Final

import numpy as np

from irtool.diagnostics import Diagnostic, Span
from irtool.ir.build import DIVISIONS
from irtool.ir.layout import footprint, strides_of
from irtool.ir.nodes import Access, Buffer, Call, Const, Expr, Var
from irtool.ir.ops import WARP_OPERATORS
from irtool.ir.types import INT64
from irtool.sim import numerics
from irtool.sim.numerics import Array
from irtool.sim.packing import PACKED_ABOVE
from irtool.sim.reference import estimates
from irtool.sim.reference.cells import Cells, chosen
from irtool.sim.reference.estimates import Estimate
from irtool.sim.reference.survey import THREAD_AXES, Survey
from irtool.sim.reference.warps import warp_call

MAX_ELEMENTS: Final = 1 << 28
EVERYWHERE: Final = np.ones(1, np.bool_)

TRIAL: Final = Var("trial", INT64)
BLOCK: Final = Var("block", INT64)
"""A block's number among those that are running, whatever their trials."""
POSITIONS: Final = {axis: Var(axis, INT64) for axis in THREAD_AXES}


class Space:
    """`unusable` gives, for a trial whose inputs the function cannot take, the place and the reason.

    `is_unstable` marks the trials in which rounding could change a branch or an address, and so any result.
    """

    def __init__(self, survey: Survey, trials: int, loop_axes: int, warp_size: int, indices: set[Buffer]) -> None:
        self.survey = survey
        self.trials = trials
        self.rank = loop_axes + 5
        self.warp_size = warp_size
        self.indices = indices
        self.variables: dict[Var, Estimate] = {TRIAL: self.along(0, trials), BLOCK: self.along(0, trials)}
        self.blocks = trials
        self.extents = dict.fromkeys(THREAD_AXES, 1)
        self.memories: dict[Buffer, Cells] = {}
        self.pinned: Mapping[Buffer, frozenset[str]] = {}
        """The axes along which all threads use the first one's copy of a local buffer, for now."""
        self.unusable: dict[int, tuple[Span | None, str]] = {}
        self.is_unstable = np.zeros(trials, np.bool_)
        self.span: Span | None = None

    def along(self, axis: int, values: int | Array) -> Estimate:
        """Return values, or the numbers below one, laid along an axis."""
        shape = [1] * self.rank
        shape[axis] = -1
        return Estimate((np.arange(values) if isinstance(values, int) else values).reshape(shape))

    def set_threads(self, extents: Mapping[str, int]) -> None:
        self.extents = {axis: extents.get(axis, 1) for axis in THREAD_AXES}
        for at, axis in enumerate(THREAD_AXES):
            self.variables[POSITIONS[axis]] = self.along(at - 4, self.extents[axis])

    def _trials_at(self, where: Array) -> list[int]:
        return np.unique(chosen(where, self.variables[TRIAL].value)[0]).tolist() if where.any() else []

    def reject(self, where: Array, span: Span | None, reason: str) -> None:
        for trial in self._trials_at(where):
            self.unusable.setdefault(trial, (span, reason))

    def sure(self, expr: Expr, mask: Array) -> Array:
        """Evaluate an expression that steers the program."""
        value, slack = self.evaluate(expr, mask)
        if slack is not None:
            self.is_unstable[self._trials_at((slack > 0) & mask)] = True
        return value

    def integer(self, expr: Expr) -> int:
        if not expr.uses <= self.variables.keys():
            raise Diagnostic("unsupported", "this size must be known before the kernel starts", self.span)
        return int(self.evaluate(expr, EVERYWHERE).value.max())

    def evaluate(self, expr: Expr, mask: Array) -> Estimate:
        if type(expr) is Var:
            return self.variables[expr]
        if type(expr) is Const:
            return Estimate(numerics.from_scalar(expr.value, expr.dtype).astype(estimates.held_as(expr.dtype)))
        if type(expr) is Access:
            cells, at = self.locate(expr, mask)
            cells.touch(at, expr.dtype, mask)
            return cells.load(at, expr.dtype)
        assert type(expr) is Call
        if expr.op in ("and", "or", "if_then_else") and expr.args[0].dtype.lanes == 1:
            test = self.evaluate(expr.args[0], mask)
            sides = (None, expr.args[1]) if expr.op == "or" else (*expr.args[1:], None)
            then, otherwise = (
                self.evaluate(side, mask & taken) if side else Estimate(test.value)
                for side, taken in zip(sides, (test.value, ~test.value), strict=False)
            )
            return estimates.select(test, then, otherwise)
        return self._call(expr, [self.evaluate(arg, mask) for arg in expr.args], mask)

    def _call(self, call: Call, args: list[Estimate], mask: Array) -> Estimate:
        op, dtype = call.op, call.dtype
        if op in WARP_OPERATORS:
            return warp_call(call, args, mask, tuple(self.extents.values()), self.warp_size)
        match op:
            case "select" | "if_then_else":
                return estimates.select(*args)
            case "cast":
                return estimates.cast(args[0], dtype)
            case "reinterpret":
                return estimates.reinterpret(args[0], call.args[0].dtype, dtype)
            case "broadcast" | "likely":
                return args[0]
            case "ramp":
                steps = np.arange(dtype.lanes, dtype=args[0].value.dtype)
                return estimates.estimate(args[0].value + args[1].value * steps, args[0].bound + args[1].bound)
            case "concat":
                outer = np.broadcast_shapes(*(arg.shape[:-1] for arg in args))
                parts = [
                    [np.broadcast_to(each, (*outer, expr.dtype.lanes)) for each in (arg.value, arg.bound)]
                    for arg, expr in zip(args, call.args, strict=True)
                ]
                return estimates.estimate(*(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)))
            case "pick":
                return args[0].map(lambda lanes: lanes[..., [int(arg.value[0]) for arg in args[1:]]])
        if ":" in op:
            raise Diagnostic("unsupported", f"the external function `{op.partition(':')[2]}` is unknown", self.span)
        result = estimates.operate(op, args, dtype)
        if op in DIVISIONS and not dtype.is_float and (by_zero := args[1].value == 0).any():
            return estimates.unsure(result.value, by_zero, result.slack)
        return result

    # Memory

    def copies(self, storage: Buffer) -> tuple[Array, int]:
        """Return which copy of a buffer each point uses, and how many there are."""
        if storage.space == "global":
            return self.variables[TRIAL].value, self.trials
        if storage.space == "group":  # the state of an allreduce, which has a place for every point
            return np.zeros(1, np.int64), 1
        number, count = self.variables[BLOCK].value, self.blocks
        for axis in THREAD_AXES:
            if axis in self.survey.own_along.get(storage, ()):
                is_own = axis not in self.pinned.get(storage, ())
                number = number * self.extents[axis] + (self.variables[POSITIONS[axis]].value if is_own else 0)
                count *= self.extents[axis]
        return number, count

    def is_packed(self, storage: Buffer, size: int) -> bool:
        return size > PACKED_ABOVE and bool(self.survey.own_along.get(storage)) and storage not in self.survey.recast

    def cells(self, storage: Buffer) -> Cells:
        if storage not in self.memories:
            size, copies = max(0, self.integer(footprint(storage))) * storage.dtype.lanes, self.copies(storage)[1]
            is_packed = self.is_packed(storage, size)
            if size * (1 if is_packed else copies) > MAX_ELEMENTS:
                message = (
                    f"evaluating `{storage.name}` takes {size * copies:,} elements, and the limit is {MAX_ELEMENTS:,}"
                )
                raise Diagnostic("limit", message, self.span, help="try the same schedule at a smaller size")
            self.memories[storage] = Cells(storage.dtype, size, copies, storage in self.survey.recast, is_packed)
        return self.memories[storage]

    def locate(self, access: Access, mask: Array) -> tuple[Cells, Array]:
        """Return the memory of an access, and each point's scalars in it. Where the mask fails, they are any."""
        buffer, cells = access.buffer, self.cells(access.buffer.storage)

        def integer(expr: Expr) -> Array:
            return self.sure(expr, mask).astype(np.int64, copy=False)

        def inside(index: Array, size: Array | int) -> Array:
            if index.min() >= 0 and (index < size).all():
                return index
            outside = (index < 0) | (index >= size)
            if (outside & mask).any():
                if self.indices.isdisjoint(self.survey.sources(*access.indices)) and not (
                    self.unusable or self.is_unstable.any()
                ):
                    raise Diagnostic("out-of-bounds", f"this is outside `{buffer.name}`", access.span or self.span)
                self.reject(outside & mask, access.span, f"an index is outside `{buffer.name}`")
            return np.where(outside, 0, index)

        at = integer(buffer.offset) if buffer.offset else np.zeros(1, np.int64)
        for index, size, stride in zip(access.indices, buffer.shape, strides_of(buffer), strict=True):
            at = at + inside(integer(index), integer(size)) * integer(stride)
        if buffer.base or len(buffer.layout) > len(buffer.shape):
            at = inside(at, cells.size * cells.dtype.bytes // buffer.dtype.bytes)
        if (lanes := buffer.dtype.lanes) > 1:
            at = (at[..., None] * lanes + np.arange(lanes)).reshape(*at.shape[:-1], -1)
        return cells, cells.place(at, self.copies(buffer.storage)[0], buffer.dtype)

    @property
    def threads(self) -> int:
        return prod(self.extents.values())
