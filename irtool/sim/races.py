"""Finds races by happens-before, whatever order the simulator ran the threads in.

Every access gets the next tick of a clock. An earlier access comes before a thread's own if that thread made it, or
barriers lead from the one to the other. Each element remembers its last writer, and the lowest and the highest of the
threads that have read it since. If both of those are ordered by a block's or a whole warp's barrier, so are all
between. Where a barrier may join only some lanes or warps, the latest reads are kept whole as well.

A store of the value that an element already holds changes nothing, whatever its order. It counts as a read, and what
would otherwise be a race is a warning.
"""

from collections import deque
from collections.abc import Callable
from typing import Final, NamedTuple

import numpy as np

from irtool.diagnostics import Diagnostic, Span
from irtool.sim.clocks import Clocks
from irtool.sim.findings import Findings
from irtool.sim.numerics import Array
from irtool.sim.threads import Grid, Threads

_TICK_BITS: Final = 32
_TICK: Final = (1 << _TICK_BITS) - 1
_KEPT_READS: Final = 64


class Shadow:
    """The history of one buffer's memory. A record is a thread's number and a tick, or 0 for none."""

    BYTES: Final = 24
    """For each unit."""

    def __init__(self, size: int) -> None:
        self.writer, self.low_reader, self.high_reader = (np.zeros(size, np.int64) for _ in range(3))
        self.is_read = False
        self.reads: deque[tuple[Array, Array]] = deque(maxlen=_KEPT_READS)
        """The places and records of the latest reads."""
        self.echoes: deque[tuple[Array, Array]] = deque(maxlen=_KEPT_READS)
        """Those of the latest stores that repeated another thread's, and so may be read back as well."""
        self.has_idle_stores = False


class Touch(NamedTuple):
    """One access, as flat arrays: each unit of memory, and the thread that touches it. `name` names a position."""

    shadow: Shadow
    places: Array
    ids: Array
    span: Span | None
    name: Callable[[int], str]


class RaceDetector:
    """Watches one launch. `enter` moves it on to the next blocks."""

    def __init__(self, findings: Findings, joins_some_lanes: bool, joins_some_warps: bool) -> None:
        self._findings = findings
        self._keeps_reads = joins_some_lanes or joins_some_warps
        self._joins_some_warps = joins_some_warps
        self._spans: list[Span | None] = [None]
        self._is_store = bytearray(1)

    def enter(self, grid: Grid) -> None:
        self._grid = grid
        self.clocks = Clocks(grid, grid.block_size if self._joins_some_warps else grid.warp_size, self._spans)
        self._last_met: dict[int, Array] = {}
        """For each named barrier and each block, the record of a thread that was last there."""

    def named_barrier(self, number: int, threads: Threads, span: Span | None) -> None:
        """Warps that come to a barrier while others may still be at it could be counted with those."""
        last = self._last_met.setdefault(number, np.zeros(self._grid.blocks, np.int64))
        earlier = last[threads.blocks]
        if (early := ~self._is_before(earlier, threads.ids)).any():
            other = int(earlier[early][0])
            finding = threads.fault(
                "race",
                f"two groups of threads may be at barrier {number} together, and release each other",
                span,
                early,
                "{} waits here",
                also=[(self._spans[other & _TICK], f"{self._grid.describe(other >> _TICK_BITS)} waits here")],
                help="give each group a number of its own",
            )
            self._findings.add(finding)
        last[threads.blocks] = self._records(threads.ids, span, False)
        self.clocks.join(threads, threads.blocks)

    def _is_before(self, records: Array, ids: Array) -> Array:
        others = (records >> _TICK_BITS) - self._grid.start
        ordered: Array = (others == ids) | (records == 0)
        return ordered if ordered.all() else ordered | self.clocks.has_seen(ids, others, records & _TICK)

    def _records(self, ids: Array, span: Span | None, is_store: bool) -> Array:
        self._spans.append(span)
        self._is_store.append(is_store)
        records: Array = (ids + self._grid.start) << _TICK_BITS | len(self._spans) - 1
        return records

    def _are_stores(self, records: Array) -> Array:
        stores: Array = np.frombuffer(self._is_store, np.bool_)[records & _TICK]
        return stores

    def _label(self, record: int) -> tuple[Span | None, str]:
        verb = "writes" if self._is_store[record & _TICK] else "reads"
        return self._spans[record & _TICK], f"{self._grid.describe(record >> _TICK_BITS)} {verb} it"

    def _report(
        self, racing: Array, earlier: Array, own: Array, name: Callable[[int], str], is_idle: bool = False
    ) -> None:
        """Report each statement that an access races with."""
        positions = np.flatnonzero(racing)
        if not positions.size:
            return
        _, firsts, counts = np.unique(earlier[positions] & _TICK, return_index=True, return_counts=True)
        for at, times in zip(positions[firsts].tolist(), counts.tolist(), strict=True):
            records = int(earlier[at]), int(own[at])
            first, second = map(self._label, records)
            is_one_block = len({(record >> _TICK_BITS) // self._grid.block_size for record in records}) == 1
            advice = (
                "no barrier lies between the two"
                if is_one_block
                else "blocks run in no order, and no barrier joins them"
            )
            message = f"two threads race on {name(at)}"
            if is_idle:
                message += ", though only to store the value that it holds"
                advice = "no order of theirs changes the result, but one store would do"
            finding = Diagnostic("race", message, *second, also=[first], help=advice, is_warning=is_idle)
            self._findings.add(self._grid.blame(finding, records[1] >> _TICK_BITS), times)

    def read(self, touch: Touch) -> Array | None:
        """Return which of the reads race, if any do."""
        shadow, places, ids = touch[:3]
        own, writers = self._records(ids, touch.span, False), shadow.writer[places]
        racing = ~self._is_before(writers, ids)
        if is_racing := racing.any():
            racing[racing] = ~self._follows_echo(shadow, places[racing], ids[racing], writers[racing])
            self._report(racing, writers, own, touch.name)
        for readers in (shadow.low_reader[places], shadow.high_reader[places]) if shadow.has_idle_stores else ():
            self._report(self._are_stores(readers) & ~self._is_before(readers, ids), readers, own, touch.name, True)
        self._remember(shadow, places, ids, own)
        return racing if is_racing else None

    def _follows_echo(self, shadow: Shadow, places: Array, ids: Array, writers: Array) -> Array:
        """Tell which readers come after some other store of the value that they read."""
        follows = np.zeros(len(places), np.bool_)
        for stored, records in shadow.echoes:  # sorted by place, then by thread
            keys, wanted = stored << _TICK_BITS | records >> _TICK_BITS, places << _TICK_BITS | ids + self._grid.start
            for step in (0, 1):  # the threads nearest to the reader are the likeliest to be ordered with it
                at = np.clip(np.searchsorted(keys, wanted) - step, 0, len(keys) - 1)
                is_current = (stored[at] == places) & (records[at] & _TICK >= writers & _TICK)
                follows |= is_current & self._is_before(records[at], ids)
        return follows

    def _remember(self, shadow: Shadow, places: Array, ids: Array, own: Array) -> None:
        """A reader is forgotten only for one that comes after it, or lies further out."""
        shadow.is_read = True
        for readers, further in ((shadow.low_reader, np.minimum), (shadow.high_reader, np.maximum)):
            known = readers[places]
            readers[places] = np.where(self._is_before(known, ids), own, known)
            further.at(readers, places, own)
        if self._keeps_reads:
            shadow.reads.append((places, own))

    def write(self, touch: Touch, changes: Array, stays: Array) -> None:
        """`changes` says which stores differ from what memory held, and `stays` which agree with what it now holds."""
        shadow, places, ids, _, name = touch
        own, writers = self._records(ids, touch.span, True), shadow.writer[places]
        unordered = ~self._is_before(writers, ids)
        raced = np.zeros(len(places), np.bool_)  # each store is reported once

        def report(racing: Array, records: Array, is_harmless: Array) -> None:
            if (racing := racing & ~raced).any():
                self._report(racing & ~is_harmless, records, own, name)
                self._report(racing & is_harmless, records, own, name, True)
                raced[racing & ~is_harmless] = True

        report(unordered, writers, ~changes)
        for readers in (shadow.low_reader[places], shadow.high_reader[places]) if shadow.is_read else ():
            report(~self._is_before(readers, ids), readers, ~changes)
        if shadow.reads and not raced.any():
            self._check_kept_reads(touch, own, changes)

        shadow.writer[places] = own
        winners = shadow.writer[places]
        is_beaten = winners != own
        if changes.all() and not is_beaten.any():
            return
        if not raced.any():
            report(is_beaten, winners, stays)
        shadow.writer[places[~changes & stays]] = writers[~changes & stays]
        if (idle := stays & (is_beaten | ~changes)).any():
            shadow.has_idle_stores = True
            self._remember(shadow, places[idle], ids[idle], own[idle])
        if (echoes := idle & (is_beaten | unordered)).any():
            order = np.lexsort((own[echoes], places[echoes]))
            shadow.echoes.append((places[echoes][order], own[echoes][order]))

    def _check_kept_reads(self, touch: Touch, own: Array, changes: Array) -> None:
        places, records = map(np.concatenate, zip(*touch.shadow.reads, strict=True))
        position = np.full(len(touch.shadow.writer), -1, np.int32)
        position[touch.places[changes]] = np.flatnonzero(changes)
        at = position[places]
        at, records = at[at >= 0], records[at >= 0]
        self._report(~self._is_before(records, touch.ids[at]), records, own[at], lambda each: touch.name(int(at[each])))
