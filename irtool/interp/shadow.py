"""Shadow memory: the accesses to a buffer that the race detector remembers.

A record is a thread's number and a tick, or 0 for none.
"""

from collections import deque
from typing import Final

import numpy as np

from irtool.interp.numerics import Array

SHADOW_BYTES: Final = 24
"""For each unit of the memory that a kernel stores to."""
TICK_BITS: Final = 32
TICK: Final = (1 << TICK_BITS) - 1

_KEPT: Final = 64


class Visitors:
    """The lowest and the highest thread that has made one kind of access to each unit."""

    def __init__(self, size: int) -> None:
        self.low, self.high = np.zeros(size, np.int64), np.zeros(size, np.int64)
        self.latest: deque[tuple[Array, Array]] = deque(maxlen=_KEPT)
        """The places and records of whole accesses."""


class Shadow:
    def __init__(self, size: int) -> None:
        self.writer = np.zeros(size, np.int64)
        self.visitors: dict[int, Visitors] = {}
        self.echoes: deque[tuple[Array, Array]] = deque(maxlen=_KEPT)
        """The latest stores that repeated another thread's, and so may be read back as well."""
        self.has_idle_stores = False
        self.changed = 0
        """The tick of the last store or atomic."""
        self.pending: list[tuple[Array, Array, int]] = []
        """The units, threads and tick of each load that is not yet among the visitors."""
        self.pending_size = 0
