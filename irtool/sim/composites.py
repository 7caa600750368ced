"""Variance, argmax and argmin by their definitions, in float64, for the elements of one buffer."""

from typing import NamedTuple

import numpy as np

from irtool.ir.types import DType
from irtool.sim.numerics import Array
from irtool.sim.packing import grown


class Summary(NamedTuple):
    """Of `size` elements: their mean and squared deviations, or the best one and its index.

    `gap` is how far the next best lies behind. `taint` is the largest of a mark that came with each element.
    """

    size: Array
    value: Array
    extra: Array
    gap: Array
    taint: Array

    def at(self, places: Array) -> "Summary":
        return Summary(*(field[places] for field in self))


def of_elements(values: Array, indices: Array | None, taint: Array) -> Summary:
    """Each element is a summary of itself. A variance has no indices."""
    values = values.astype(np.float64) if indices is None or values.dtype.kind in "fb" else values
    extra = np.zeros(len(values)) if indices is None else indices.astype(np.int64)
    return Summary(
        np.ones(len(values), np.int64), values, extra, np.full(len(values), np.inf), taint.astype(np.float64)
    )


class States:
    """What each element has taken in since it was last stored to."""

    def __init__(self) -> None:
        self._all = of_elements(*[np.zeros(0)] * 3)

    def _reach(self, at: Array) -> None:
        if (needed := int(at.max(initial=-1)) + 1) > len(self._all.size):
            self._all = Summary(*(grown(field, 2 * needed) for field in self._all))

    def of(self, at: Array) -> Summary:
        self._reach(at)
        return self._all.at(at)

    def clear(self, at: Array) -> None:
        self._all.size[at[at < len(self._all.size)]] = 0

    def take(self, op: str, at: Array, parts: Summary) -> Summary:
        """Merge parts into elements, any number into each, and return what those elements then hold."""
        self._reach(at)
        if parts.size.any() and not self._all.size.any():
            self._all = Summary(*(own.astype(new.dtype) for own, new in zip(self._all, parts, strict=True)))
        places = np.unique(at)
        both = zip(self._all.at(places), parts, strict=True)
        every = Summary(*(np.concatenate([own, new.astype(own.dtype)]) for own, new in both))
        is_any = every.size > 0
        places, group = np.unique(np.concatenate([places, at])[is_any], return_inverse=True)
        every, taint = every.at(is_any), np.zeros(len(places))
        np.maximum.at(taint, group, every.taint)
        counts = np.bincount(group, every.size, len(places)).astype(np.int64)
        merged = _moments(every, group, counts) if op == "reduce_variance" else _best(every, group, op)
        for field, new in zip(self._all, (counts, *merged, taint), strict=True):
            field[places] = new
        return self._all.at(at)


def _moments(parts: Summary, group: Array, counts: Array) -> tuple[Array, Array, Array]:
    pivot = np.zeros(len(counts))
    pivot[group] = parts.value  # so that equal elements deviate by exactly nothing
    offsets = parts.value - pivot[group]
    means = np.bincount(group, offsets * parts.size, len(counts)) / counts
    squares = np.bincount(group, parts.extra + parts.size * (offsets - means[group]) ** 2, len(counts))
    return pivot + means, squares, np.zeros(len(counts))


def _best(parts: Summary, group: Array, op: str) -> tuple[Array, Array, Array]:
    """The first NaN wins, and of equals the one with the lowest index."""
    values = parts.value
    rank = values if op == "reduce_argmin" else -values if values.dtype.kind == "f" else ~values
    order = np.lexsort((parts.extra, np.where(values == values, rank, 0), values == values, group))
    firsts = np.flatnonzero(np.diff(group[order], prepend=-1))
    best, second = order[firsts], order[np.minimum(firsts + 1, len(order) - 1)]
    has_second = (second != best) & (group[second] == group[best])
    behind = np.where(has_second, np.abs(values[best].astype(np.float64) - values[second]), np.inf)
    return values[best], parts.extra[best], np.minimum(parts.gap[best], behind)


def result(summary: Summary, dtype: DType) -> Array:
    if dtype.is_float:
        return np.where(summary.size > 0, summary.extra / np.maximum(summary.size, 1), np.nan)
    return np.where(summary.size > 0, summary.extra, dtype.highest).astype(dtype.name)
