"""Shadow memory: the accesses to a buffer that the race detector remembers.

A record is a thread's number and a tick, or 0 for none.
"""

from collections import deque
from typing import Final

import numpy as np

from irtool.interp.numerics import Array, ranks

SHADOW_BYTES: Final = 24
"""For each unit of the memory that a kernel stores to."""
TICK_BITS: Final = 32
TICK: Final = (1 << TICK_BITS) - 1

_KEPT: Final = 64


class Visitors:
    """The lowest and the highest thread that has made one kind of access to each unit."""

    def __init__(self, size: int) -> None:
        self.low, self.high = np.zeros(size, np.int64), np.zeros(size, np.int64)
        self.latest: list[tuple[Array, Array]] = []
        """The places and records of whole accesses."""
        self.runs: list[tuple[Array, Array]] = []
        """Those before the `latest`, in runs of falling size. A run is sorted, with one record a place and thread."""

    def add(self, places: Array, records: Array) -> None:
        if len(self.latest) == _KEPT:
            parts, self.latest = self.latest, []
            while self.runs and len(self.runs[-1][0]) <= 2 * sum(len(each) for each, _ in parts):
                parts.insert(0, self.runs.pop())
            all_places, all_records = (np.concatenate(each)[::-1] for each in zip(*parts, strict=True))
            _, newest = np.unique(all_places << TICK_BITS | all_records >> TICK_BITS, return_index=True)
            self.runs.append((all_places[newest], all_records[newest]))
        self.latest.append((places, records))

    def covering(self, wanted: Array) -> tuple[Array, Array]:
        """Return places and records, among which is each thread's last access to each of the `wanted` places."""
        parts, wanted = list(self.latest), np.unique(wanted) if self.runs else wanted
        for places, records in self.runs:
            starts, stops = np.searchsorted(places, wanted), np.searchsorted(places, wanted, "right")
            at = np.repeat(starts, stops - starts)
            at += ranks(at)
            parts.append((places[at], records[at]))
        places, records = map(np.concatenate, zip(*parts, strict=True))
        return places, records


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
