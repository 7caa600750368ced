"""The reference evaluator's memory, and the reductions that it can make in one step."""

from typing import Any, Final

import numpy as np

from irtool.ir.types import DType, ceil_div
from irtool.sim.composites import States
from irtool.sim.numerics import FOLDS, Array
from irtool.sim.packing import Packing, grown
from irtool.sim.phases import Phases
from irtool.sim.reference import estimates
from irtool.sim.reference.estimates import Estimate

_LOST: Final = 2  # the row of a tally that bounds what a sum's own roundings lose


def narrowed(mask: Array, shape: tuple[int, ...]) -> Array:
    """Return where a mask holds anywhere along the axes on which a shape has only one place."""
    alike = tuple(
        axis for axis in range(-mask.ndim, 0) if mask.shape[axis] > 1 and (-axis > len(shape) or shape[axis] == 1)
    )
    return np.logical_or.reduce(mask, axis=alike, keepdims=True) if alike else mask


def chosen(mask: Array, *arrays: Array) -> list[Array]:
    """Return, flat, the elements at which a mask holds. Places that differ only in the mask count once."""
    mask = narrowed(mask, np.broadcast_shapes(*(array.shape for array in arrays)))
    mask, *arrays_ = np.broadcast_arrays(mask, *arrays)
    return [array.reshape(-1) for array in arrays_] if mask.all() else [array[mask] for array in arrays_]


class Cells:
    """`copies` of `size` scalars. The memory of a buffer that is also viewed as another type holds bytes."""

    def __init__(self, dtype: DType, size: int, copies: int, is_recast: bool, packing: Packing | None = None) -> None:
        self.copies = copies
        self.packing = packing
        self.dtype = dtype.scalar
        self.is_recast = is_recast
        self.pitch = ceil_div(size * self.dtype.bytes, 8) * 8 if is_recast else size * self.dtype.bytes
        """The bytes from one copy to the next."""
        self.size = size
        count = max(8, self.pitch * copies * (not packing) // (1 if is_recast else self.dtype.bytes))
        self.values: Array = np.zeros(count, np.uint8 if is_recast else estimates.held_as(dtype))
        self.slack: Array | None = None
        self.is_written: Array | None = None
        self.is_read_first = False
        """Whether an element was read before it was written. It is kept up only if `is_written` is."""
        self.phases: Phases | None = None
        self.states: States | None = None
        self._tally: Array | None = None
        self._tally_of = ""

    def place(self, offsets: Array, copies: Array, dtype: DType) -> Array:
        """Return where the elements at some offsets lie, in some copies."""
        if not self.packing:
            return np.asarray(offsets + copies * (self.pitch // dtype.scalar.bytes))
        at: Array = self.packing.slots(offsets, copies) * self.copies + copies
        if (needed := self.packing.count * self.copies) > len(self.values):
            self.values = grown(self.values, 2 * needed)
            self.slack, self._tally = (
                each if each is None else grown(each, 2 * needed) for each in (self.slack, self._tally)
            )
        return at

    def _units(self, at: Array, dtype: DType) -> Array:
        return at[..., None] * dtype.scalar.bytes + np.arange(dtype.scalar.bytes) if self.is_recast else at

    def touch(self, at: Array, dtype: DType, mask: Array) -> None:
        """Take note of a read."""
        if self.is_written is not None and not self.is_read_first:
            self.is_read_first = not self.is_written[self._units(chosen(mask, at)[0], dtype)].all()

    def load(self, at: Array, dtype: DType) -> Estimate:
        units = self._units(at, dtype)
        slack = None if self.slack is None else self.slack[units]
        if not self.is_recast:
            return estimates.estimate(self.values[at], slack)
        value = estimates.from_bits(self.values[units], dtype)[..., 0]
        if slack is None or dtype.is_float:
            return estimates.estimate(value, None if slack is None else slack.max(axis=-1))
        return estimates.unsure(value, slack.max(axis=-1) > 0)

    def store(self, at: Array, dtype: DType, new: Estimate, mask: Array) -> None:
        """Of several stores to one element, the last stays."""
        at, value, slack = chosen(mask, at, new.value, new.bound)
        units = self._units(at, dtype)
        if self.is_recast:
            value, slack = estimates.to_bits(Estimate(value[:, None]), dtype).view(np.uint8), slack[:, None]
        self.values[units] = value
        if self.states:
            self.states.clear(at)
        if new.slack is not None or self.slack is not None:
            self._slacks()[units] = slack
        if self.is_written is not None:
            self.is_written[units] = True
        if self._tally is not None:
            self._tally[0, at] = 0

    def _slacks(self) -> Array:
        if self.slack is None:
            self.slack = np.zeros(len(self.values))
        return self.slack

    def fold(self, op: str, at: Array, operand: Estimate, mask: Array) -> None:
        """Combine operands into their elements. The operand must have a place for each one that counts."""
        shape = np.broadcast_shapes(at.shape, operand.shape)
        mask = narrowed(mask, shape)
        self.touch(at, self.dtype, mask)
        along = tuple(axis for axis in range(-len(shape), 0) if -axis > at.ndim or at.shape[axis] == 1)
        is_taken, is_whole = narrowed(mask, at.shape), bool(mask.all())
        places = chosen(is_taken, at)[0]

        def gathered(ufunc: np.ufunc, terms: Array) -> Array:
            """Reduce along the axes on which the element stays the same, for one partial result in each place."""
            terms = np.broadcast_to(terms, shape)
            start = {"maximum": _limit(terms, 0), "minimum": _limit(terms, 1)}.get(ufunc.__name__)
            options: dict[str, Any] = {} if start is None else {"initial": start}
            partial = ufunc.reduce(terms, along, terms.dtype, keepdims=True, where=is_whole or mask, **options)
            return chosen(is_taken, at, partial)[1]

        is_rounded = self.dtype.is_float and op in ("+", "*")
        tally = self._tallied(op, places) if is_rounded else None
        FOLDS[op].at(self.values, places, gathered(FOLDS[op], operand.value))
        if self.is_written is not None:
            self.is_written[places] = True
        if tally is not None:
            before = tally[:, places]
            for row, terms in zip(tally, _terms(op, operand), strict=True):
                np.add.at(row, places, gathered(np.add, terms) if terms.any() else 0)
            if op == "+":
                # An addition errs by at most one rounding of the whole, and by no more than the term itself.
                step = estimates.unit(self.dtype) * _reach(tally[:, at])
                growth = np.nan_to_num(_reach(tally[:, places]) / _reach(before), nan=1.0)
                tally[_LOST, places] = np.fmin(before[_LOST] * growth, _reach(before))
                np.add.at(tally[_LOST], places, gathered(np.add, np.fmin(_size(operand.value) + operand.bound, step)))
            slack = _rounding_error(op, self.values[places], tally[:, places], self.dtype)
            if self.slack is not None or slack.any():
                self._slacks()[places] = slack
            return
        if operand.slack is not None:
            np.maximum.at(self._slacks(), places, gathered(np.maximum, operand.slack))
        if self._tally is not None:
            self._tally[0, places] = 0

    def _tallied(self, op: str, places: Array) -> Array:
        """Return the running totals of `_terms`. An element's start anew, from its value, after each plain store."""
        if self._tally is None or self._tally_of != op:
            self._tally, self._tally_of = np.zeros((5, len(self.values))), op
        fresh = places[self._tally[0, places] == 0]
        for row, terms in zip(self._tally, _terms(op, self.load(fresh, self.dtype)), strict=True):
            row[fresh] = terms
        self._tally[_LOST, fresh] = estimates.unit(self.dtype) * _reach(self._tally[:, fresh])
        return self._tally


def _limit(like: Array, end: int) -> float:
    if like.dtype.kind in "iu":
        return (np.iinfo(like.dtype).min, np.iinfo(like.dtype).max)[end]
    return (-np.inf, np.inf)[end] if like.dtype.kind == "f" else bool(end)


def _size(value: Array) -> Array:
    size: Array = np.abs(value) if np.isfinite(value).all() else np.nan_to_num(np.abs(value), posinf=0.0)
    return size


def _terms(op: str, operand: Estimate) -> list[Array]:
    """Return what must be added up, over a reduction's operands, to bound its error in any order."""
    size, slack, one, zero = _size(operand.value), operand.bound, np.ones(1), np.zeros(1)
    if op == "*":  # how many binary places the product may wander, and the relative errors
        relative = np.where(slack > 0, slack / size, 0.0)
        return [one, np.abs(np.log2(np.where(size > 0, size, 1.0))), zero, one, np.log1p(relative)]
    return [one, size, zero, (size != np.rint(size)).astype(np.float64), slack]


def _reach(tally: Array) -> Array:
    """Return a bound on every partial sum."""
    reach: Array = tally[1] + tally[4]
    return reach


def _rounding_error(op: str, total: Array, tally: Array, dtype: DType) -> Array:
    count, mass, lost, fractions, inherited = tally
    unit, size = estimates.unit(dtype), _size(total)
    if op == "*":
        error = np.where(mass < np.log2(dtype.highest) - 2, size * np.expm1(inherited + count * unit), np.inf)
        return np.nan_to_num(error, nan=np.inf, posinf=np.inf)
    # Whole numbers add exactly while every partial sum fits. The largest is that of all the terms of one sign.
    is_exact = (fractions == 0) & (inherited == 0) & ((mass + size) / 2 * unit <= 1)
    return np.where(is_exact, 0, np.where(_reach(tally) > dtype.highest, np.inf, inherited + lost))
