"""Variance, argmax and argmin by their definitions, in float64, for the elements of one buffer."""

from typing import NamedTuple

import numpy as np

from irtool.interp.numerics import Array, grown, run_starts


class Summary(NamedTuple):
    """Of `size` elements: their mean and squared deviations, or the best one and its index; and their worst poison."""

    size: Array
    value: Array
    extra: Array
    poison: Array

    def at(self, places: Array) -> "Summary":
        return Summary(*(field[places] for field in self))


def of_elements(values: Array, indices: Array | None, poison: Array) -> Summary:
    """Each element is a summary of itself. A variance has no indices."""
    values = values.astype(np.float64) if indices is None or values.dtype.kind in "fb" else values
    extra = np.zeros(len(values)) if indices is None else indices.astype(np.int64)
    return Summary(np.ones(len(values), np.int64), values, extra, poison.astype(np.uint32))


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

    def take(self, best: str, at: Array, parts: Summary) -> None:
        """Merge parts into elements, any number into each. `best` is "max", "min", or nothing for a variance."""
        self._reach(at)
        if parts.size.any() and not self._all.size.any():
            self._all = Summary(*(own.astype(new.dtype) for own, new in zip(self._all, parts, strict=True)))
        places = np.unique(at)
        both = zip(self._all.at(places), parts, strict=True)
        every = Summary(*(np.concatenate([own, new.astype(own.dtype)]) for own, new in both))
        is_any = every.size > 0
        places, group = np.unique(np.concatenate([places, at])[is_any], return_inverse=True)
        every, poison = every.at(is_any), np.zeros(len(places), np.uint32)
        np.maximum.at(poison, group, every.poison)
        counts = np.bincount(group, every.size, len(places)).astype(np.int64)
        merged = _best(every, group, best) if best else _moments(every, group, counts)
        for field, new in zip(self._all, (counts, *merged, poison), strict=True):
            field[places] = new


def _moments(parts: Summary, group: Array, counts: Array) -> tuple[Array, Array]:
    pivot = np.zeros(len(counts))
    pivot[group] = parts.value  # so that equal elements deviate by exactly nothing
    offsets = parts.value - pivot[group]
    means = np.bincount(group, offsets * parts.size, len(counts)) / counts
    squares = np.bincount(group, parts.extra + parts.size * (offsets - means[group]) ** 2, len(counts))
    return pivot + means, squares


def _best(parts: Summary, group: Array, best: str) -> tuple[Array, Array]:
    """The first NaN wins, and of equals the one with the lowest index."""
    values = parts.value
    rank = values if best == "min" else -values if values.dtype.kind == "f" else ~values
    order = np.lexsort((parts.extra, np.where(values == values, rank, 0), values == values, group))
    winners = order[run_starts(group[order])]
    return values[winners], parts.extra[winners]
