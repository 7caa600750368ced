"""Evaluates expressions, loads and stores at many points at once.

Every array has the same axes, and length 1 along those on which it does not vary: the trial and block; one for each
serial loop that is being taken at once; the thread along z, y and x; and a vector's lane. So the order of an array's
elements is the order of execution, and its shape says what it depends on. A mask says which points are running.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Final, NamedTuple

import numpy as np

from irtool.diagnostics import Diagnostic, Span
from irtool.ir.addressing import footprint, strides_of
from irtool.ir.build import DIVISIONS
from irtool.ir.nodes import Access, Body, Buffer, Call, Const, Expr, Var
from irtool.ir.operation import operator
from irtool.ir.types import FLOAT64, INT64
from irtool.sim import numerics
from irtool.sim.budget import Budget
from irtool.sim.numerics import Array
from irtool.sim.packing import PACKED_ABOVE, Packing
from irtool.sim.reference import estimates
from irtool.sim.reference.cells import Cells, chosen
from irtool.sim.reference.clashes import Watch
from irtool.sim.reference.estimates import Estimate
from irtool.sim.reference.survey import THREAD_AXES, Survey, stored_by
from irtool.sim.reference.warps import warp_call

EVERYWHERE: Final = np.ones(1, np.bool_)
_NOWHERE: Final = ~EVERYWHERE

TRIAL: Final = Var("trial", INT64)
BLOCK: Final = Var("block", INT64)
"""A block's number among those that are running, whatever their trials."""
POSITIONS: Final = {axis: Var(axis, INT64) for axis in THREAD_AXES}

# The bytes that a scalar takes at the peak of a check, with its slack, its tallies and the copies that are compared.
_READ_BYTES: Final = 32
_STORED_BYTES: Final = 64


class Drawn(NamedTuple):
    """What it means that the inputs are irtool's own: a trial is at fault, not the function, if one of `indices` leads
    outside a buffer or one of `params` makes a divisor 0."""

    params: frozenset[Buffer] = frozenset()
    indices: frozenset[Buffer] = frozenset()
    watches_overflow: bool = False


class Space:
    """`unusable` gives, for a trial whose inputs the function cannot take, the place and the reason.

    `unstable` marks, for a buffer, the trials in which rounding could change which of its elements are stored to.
    `overflows` says, if that is watched, whether arithmetic on the inputs left the range of int32 or int64.
    """

    def __init__(self, survey: Survey, trials: int, loop_axes: int, warp_size: int, drawn: Drawn) -> None:
        self.survey = survey
        self.trials = trials
        self.rank = loop_axes + 5
        self.warp_size = warp_size
        self.drawn = drawn
        self.variables: dict[Var, Estimate] = {TRIAL: self.along(0, trials), BLOCK: self.along(0, trials)}
        self.blocks = trials
        self.extents = dict.fromkeys(THREAD_AXES, 1)
        self.memories: dict[Buffer, Cells] = {}
        self.pinned: Mapping[Buffer, frozenset[str]] = {}
        """The axes along which all threads use the first one's copy of a local buffer, for now."""
        self.unusable: dict[int, tuple[Span | None, str]] = {}
        self.unstable: dict[Buffer, Array] = {}
        self.overflows = False
        self.span: Span | None = None
        self.watch: Watch | None = None
        self.budget = Budget()
        self.stored = stored_by(survey.body)

    def along(self, axis: int, values: int | Array) -> Estimate:
        """Return values, or the numbers below one, laid along an axis."""
        shape = [1] * self.rank
        shape[axis] = -1
        return Estimate((np.arange(values) if isinstance(values, int) else values).reshape(shape))

    def set_threads(self, extents: Mapping[str, int]) -> None:
        self.extents = {axis: extents.get(axis, 1) for axis in THREAD_AXES}
        for at, axis in enumerate(THREAD_AXES):
            self.variables[POSITIONS[axis]] = self.along(at - 4, self.extents[axis])

    def trials_at(self, where: Array) -> list[int]:
        return np.unique(chosen(where, self.variables[TRIAL].value)[0]).tolist() if where.any() else []

    def reject(self, where: Array, span: Span | None, reason: str) -> None:
        for trial in self.trials_at(where):
            self.unusable.setdefault(trial, (span, reason))

    def sure(self, expr: Expr, mask: Array, steered: Body = ()) -> Array:
        """Evaluate an expression that decides whether, or how often, some statements run."""
        value, slack = self.evaluate(expr, mask)
        if slack is not None:
            self._unsettle(stored_by(steered), (slack > 0) & mask)
        return value

    def _unsettle(self, storages: set[Buffer], where: Array) -> None:
        for storage in storages if (trials := self.trials_at(where)) else ():
            self.unstable.setdefault(storage, np.zeros(self.trials, np.bool_))[trials] = True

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
            cells, at, is_unsure = self._address(expr, mask)
            cells.touch(at, expr.dtype, mask)
            self.watched(expr, cells, at, mask)
            if expr.buffer.storage in self.unstable:
                is_unsure = is_unsure | self.unstable[expr.buffer.storage][self.variables[TRIAL].value]
            loaded = cells.load(at, expr.dtype)
            return loaded if is_unsure is _NOWHERE else estimates.unsure(loaded.value, is_unsure, loaded.slack)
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
        if operator(op).is_collective:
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
            if not self.drawn.params.isdisjoint(self.survey.sources(call.args[1])):
                self.reject(by_zero & mask, self.span, "a divisor is 0")
            return estimates.unsure(result.value, by_zero, result.slack)
        if self.drawn.watches_overflow and op in ("+", "-", "*") and dtype.kind == "int" and dtype.bits >= 32:
            exact = numerics.operate(op, [arg.value.astype(np.float64) for arg in args], FLOAT64)
            self.overflows |= bool(((np.abs(exact) > dtype.highest) & mask).any())
        return result

    # Memory

    def watched(self, access: Access, cells: Cells, at: Array, mask: Array, new: Array | None = None) -> None:
        """Show a load, or a store of `new`, to the watch over the statement that is running."""
        if not self.watch or access not in self.watch.accesses or cells.is_recast:
            return
        trial, turns = self.variables[TRIAL].value, self.watch.turns
        who = self.variables[BLOCK].value + (self.variables[turns.var].value * np.int64(self.blocks) if turns else 0)
        for axis, extent in self.extents.items():
            who = who * extent + self.variables[POSITIONS[axis]].value
        self.watch.note(access, cells, at, who + 1, trial, mask & ~np.isin(trial, list(self.unusable)), new)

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

    def holder(self, storage: Buffer, span: Span | None) -> Callable[[int], None]:
        """Return what counts a buffer's scalars against the budget. Memory keeps it, so it must not keep the space."""
        budget, each = self.budget, _STORED_BYTES if storage in self.stored else _READ_BYTES
        return lambda count: budget.hold(storage, count * each, span)

    def cells(self, storage: Buffer) -> Cells:
        if storage not in self.memories:
            size, copies = max(0, self.integer(footprint(storage))) * storage.dtype.lanes, self.copies(storage)[1]
            hold, is_packed = self.holder(storage, self.span), self.is_packed(storage, size)
            hold(size // 8 if is_packed else size * copies)  # a packing starts with only its table
            packing = Packing(size, copies, hold) if is_packed else None
            self.memories[storage] = Cells(storage.dtype, size, copies, storage in self.survey.recast, packing)
        return self.memories[storage]

    def locate(self, access: Access, mask: Array) -> tuple[Cells, Array]:
        """Return the memory of a target, and each point's scalars in it. Where the mask fails, they are any."""
        cells, at, is_unsure = self._address(access, mask)
        if is_unsure is not _NOWHERE:
            self._unsettle({access.buffer.storage}, is_unsure & mask)
        return cells, at

    def _address(self, access: Access, mask: Array) -> tuple[Cells, Array, Array]:
        """Also return where rounding could change the address."""
        buffer, cells, is_unsure = access.buffer, self.cells(access.buffer.storage), _NOWHERE

        def integer(expr: Expr) -> Array:
            nonlocal is_unsure
            value, slack = self.evaluate(expr, mask)
            is_unsure = is_unsure if slack is None else is_unsure | (slack > 0)
            return value.astype(np.int64, copy=False)

        def inside(index: Array, size: Array | int) -> Array:
            if index.min() >= 0 and (index < size).all():
                return index
            outside = (index < 0) | (index >= size)
            if (outside & mask).any():
                is_certain = not (self.unusable or self.unstable) and (outside & mask & ~is_unsure).any()
                if is_certain and self.drawn.indices.isdisjoint(self.survey.sources(*access.indices)):
                    raise Diagnostic("out-of-bounds", f"this is outside `{buffer.name}`", access.span or self.span)
                self.reject(outside & mask, access.span, f"an index is outside `{buffer.name}`")
            return np.where(outside, 0, index)

        at = integer(buffer.offset) if buffer.offset else np.zeros(1, np.int64)
        for index, size, stride in zip(access.indices, buffer.shape, strides_of(buffer), strict=True):
            at = at + inside(integer(index), integer(size)) * integer(stride)
        if buffer.base or len(buffer.layout) > len(buffer.shape) or not cells.size:
            at = inside(at, cells.size * cells.dtype.bytes // buffer.dtype.bytes)
        if (lanes := buffer.dtype.lanes) > 1:
            at = (at[..., None] * lanes + np.arange(lanes)).reshape(*at.shape[:-1], -1)
            is_unsure = is_unsure if is_unsure.shape[-1] == 1 else np.repeat(is_unsure, lanes, axis=-1)
        return cells, cells.place(at, self.copies(buffer.storage)[0], buffer.dtype), is_unsure

    @property
    def threads(self) -> int:
        return prod(self.extents.values())
