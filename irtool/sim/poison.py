"""Undefined values. Each carries its cause until it is discarded or reaches a place where it matters."""

import numpy as np

from irtool.diagnostics import Diagnostic, Span
from irtool.sim.numerics import Array
from irtool.sim.threads import Threads, Values

UNWRITTEN = 1
"""The poison of memory that nothing has been stored to. A load turns it into one that names the load."""

_Cause = tuple[Span | None, str]


class Poisons:
    def __init__(self) -> None:
        self._causes: list[_Cause] = [(None, ""), (None, "")]
        self._numbers: dict[_Cause, int] = {}

    def mark(self, where: Array, span: Span | None, cause: str) -> Array | None:
        """Return poison of one cause in the given places, or None if there are none."""
        if not where.any():
            return None
        if (span, cause) not in self._numbers:
            self._numbers[span, cause] = len(self._causes)
            self._causes.append((span, cause))
        return where * np.uint32(self._numbers[span, cause])

    def fault(self, values: Values, threads: Threads, span: Span | None, what: str) -> Diagnostic | None:
        if values.poison is None or not values.poison.any():
            return None
        origin = self._causes[threads.each(values.poison)[threads.first(values.poison)]]
        return threads.fault("uninitialized", f"an undefined value reaches {what}", span, values.poison, also=[origin])

    def forbid(self, values: Values, threads: Threads, span: Span | None, what: str) -> Array:
        """Return the data, unless some of it is poison."""
        if values.poison is not None and (found := self.fault(values, threads, span, what)):
            raise found
        return values.data
