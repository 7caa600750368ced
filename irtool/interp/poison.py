"""Undefined values. Each carries its cause until it is discarded or reaches a place where it matters."""

from typing import Final

import numpy as np

from irtool.diagnostics import Diagnostic, Span
from irtool.interp.numerics import Array
from irtool.interp.points import Points, Values

UNWRITTEN: Final = 1
"""The poison of memory that nothing has been stored to. A load turns it into one that names the load."""
CLEAN: Final = np.zeros(1, np.uint32)

_Cause = tuple[Span | None, str]


def worst(*poisons: Array | None) -> Array | None:
    found = None
    for poison in poisons:
        found = poison if found is None else found if poison is None else np.maximum(found, poison)
    return found


def or_clean(poison: Array | None) -> Array:
    return CLEAN if poison is None else poison


def unless_clean(poison: Array) -> Array | None:
    return poison if np.count_nonzero(poison) else None


class Poisons:
    def __init__(self) -> None:
        self._causes: list[_Cause] = [(None, ""), (None, "")]
        self._numbers: dict[_Cause, int] = {}

    def mark(self, where: Array, span: Span | None, cause: str) -> Array | None:
        """Return poison of one cause in the given places, or None if there are none."""
        if not np.count_nonzero(where):
            return None
        if (span, cause) not in self._numbers:
            self._numbers[span, cause] = len(self._causes)
            self._causes.append((span, cause))
        return where * np.uint32(self._numbers[span, cause])

    def fault(self, poison: Array, points: Points, span: Span | None, what: str) -> Diagnostic | None:
        if not poison.any():
            return None
        origin = self._causes[points.at(poison, points.first(poison))]
        return points.fault("uninitialized", f"an undefined value reaches {what}", span, poison, also=[origin])

    def forbid(self, values: Values, points: Points, span: Span | None, what: str) -> Array:
        """Return the data, unless some of it is poison."""
        data, poison = values
        if poison is not None and (found := self.fault(poison, points, span, what)):
            raise found
        return data
