"""Records the timeline of a race: its two accesses, and the barriers and waits that its threads pass between them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Final, Literal, NamedTuple

import numpy as np

from irtool.analysis.effects import accesses_in, waits
from irtool.diagnostics import Diagnostic, Span, count
from irtool.interp.accesses import Address
from irtool.interp.grid import Grid
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.phases import Phases
from irtool.interp.points import Action, Points
from irtool.ir import build
from irtool.ir.nodes import Access, Buffer, For, Function, Intrinsic, Stmt, Var
from irtool.ir.operation import is_op
from irtool.ir.traverse import paths, walk
from irtool.ops.async_copy import GroupOp
from irtool.ops.barrier import MBarrierOp

Kind = Literal["access", "barrier", "wait", "signal"]
_GROUP_EVENTS: Final[dict[str, tuple[Kind, str]]] = {
    "commit": ("signal", "commits a group"),
    "wait": ("wait", "waits for its groups"),
    "fence": ("signal", "fence"),
}


class Step(NamedTuple):
    """What one of a race's threads does, or both at once. `iteration` has the variables of the loops around it."""

    kind: Kind
    threads: tuple[int, ...]
    span: Span | None
    text: str
    iteration: dict[str, int]


class Timeline(NamedTuple):
    """The steps are in the simulator's order. Those before the first access are each thread's last barrier or wait."""

    names: dict[int, str]
    steps: list[Step]


class _Event(NamedTuple):
    """A step of one thread. `units` and `iterations` have a column for each of the iterations that ran at once."""

    kind: Kind
    thread: int
    span: Span | None
    text: str
    iterations: dict[str, Array]
    serial: int
    """The same for all the events of one execution of a statement."""
    storage: Buffer | None = None
    units: Array = np.zeros((1, 1), np.int64)

    def step(self, column: int = 0) -> Step:
        iteration = {name: int(values[column]) for name, values in self.iterations.items()}
        return Step(self.kind, (self.thread,), self.span, self.text, iteration)


class Finished(Exception):
    """All the races have recurred, so the run can end."""


class TimelineRecorder(Observer):
    """Watches a run of the one trial on which some races showed. `timelines` gets those that recur."""

    def __init__(self, function: Function, races: Sequence[Diagnostic]) -> None:
        self.timelines: dict[Diagnostic, Timeline] = {}
        self._awaited = {tuple(race.labels): race for race in races}
        self._threads = sorted({thread for race in races for thread in race.threads})
        self._spans = {span for race in races for span, _ in race.labels}
        self._loops = _serial_loops(function)
        uses = (stmt for stmt in walk(function.body) if is_op(stmt, MBarrierOp))
        self._mbarriers = {access.buffer.storage for stmt in uses for access in stmt.accesses[:1]}
        self._events: list[_Event] = []
        self._mbarrier: tuple[Span | None, str] = None, ""
        """Where an mbarrier was last used, and its buffer's name."""

    def watches(self, access: Access) -> bool:
        return not access.span or bool(self._labelled(access.span)) or access.buffer.storage in self._mbarriers

    def _labelled(self, span: Span | None) -> list[Span]:
        """Return the races' spans that hold an access. That of an asynchronous tile operation is all of it."""
        return [each for each in self._spans if span and each[0] <= span[0] and span[1] <= each[1]]

    def enter(self, grid: Grid) -> None:
        self._grid = grid

    def leave(self) -> None:
        self._events.clear()

    def _own(self, points: Points) -> Iterator[tuple[int, Array]]:
        """Yield each racing thread that is among some points, with the flags of its own."""
        for thread in self._threads:
            if (is_own := points.each(points.ids == thread - points.grid.start)).any():
                yield thread, is_own

    def _event(self, kind: Kind, thread: int, span: Span | None, text: str, points: Points, is_own: Array) -> _Event:
        iterations = {}
        for var in self._loops.get(span, ()):
            with suppress(KeyError):  # the interpreter may run a loop in another form
                iterations[var.name] = points.each(points.values[var][0])[is_own]
        return _Event(kind, thread, span, text, iterations, len(self._events))

    def _record(self, kind: Kind, span: Span | None, text: str, points: Points) -> None:
        self._events += [self._event(kind, thread, span, text, points, is_own) for thread, is_own in self._own(points)]

    # Synchronization

    def around(self, stmt: Stmt, action: Action) -> Action:
        def run(points: Points) -> None:
            if is_op(stmt, GroupOp):
                kind, text = _GROUP_EVENTS[stmt.op.action]
                self._record(kind, stmt.span, text, points)
            elif isinstance(stmt, Intrinsic) and stmt.accesses:
                self._mbarrier = stmt.span, stmt.accesses[0].buffer.name
            action(points)

        return run if is_op(stmt, GroupOp) or is_op(stmt, MBarrierOp) else action

    def barrier(self, stmt: Stmt, points: Points) -> None:
        """Threads of different warps, or blocks, pass a barrier of that scope each on their own."""
        size = points.grid.warp_size if waits(stmt) == "warp" else points.grid.block_size
        for _, own in groupby(self._own(points), lambda each: _scope_of(each[0], size, points.grid)):
            text = f"{waits(stmt)} barrier"
            self._events += [self._event("barrier", thread, stmt.span, text, points, is_own) for thread, is_own in own]

    def arrive(self, phases: Phases, at: Array, points: Points, has_ended: Array) -> None:
        span, name = self._mbarrier
        for thread, is_own in self._own(points):
            own = at[is_own][0]
            text = f"signals phase {phases.ended[own] - has_ended[is_own][0]} of `{name}[{own % phases.pitch}]`"
            self._events.append(self._event("signal", thread, span, text, points, is_own))

    def acquire(self, phases: Phases, at: Array, points: Points) -> None:
        span, name = self._mbarrier
        for thread, is_own in self._own(points):
            own = at[is_own][0]
            text = f"passes `{name}[{own % phases.pitch}]` with {count(int(phases.ended[own]), 'phase')} complete"
            self._events.append(self._event("wait", thread, span, text, points, is_own))

    # Accesses

    def load(self, address: Address) -> bool:
        if address.access.buffer.storage in self._mbarriers:
            self._mbarrier = address.span, address.access.buffer.name
        self._access(address)
        return False

    def store(self, address: Address, data: Array) -> None:
        self._access(address)

    def atomic(self, address: Address) -> None:
        self._access(address)

    def _access(self, address: Address) -> None:
        points, storage = address.points, address.access.buffer.storage
        self._events += [
            self._event("access", thread, span, "", points, is_own)._replace(
                storage=storage, units=address.units[..., is_own].reshape(-1, np.count_nonzero(is_own))
            )
            for span in self._labelled(address.span)
            for thread, is_own in self._own(points)
        ]

    # The timeline

    def on_finding(self, finding: Diagnostic) -> None:
        if race := self._awaited.pop(tuple(finding.labels), None):
            if steps := _steps(self._events, race):
                self.timelines[race] = Timeline({each: self._grid.describe(each) for each in race.threads[::-1]}, steps)
            if not self._awaited:
                raise Finished


def _scope_of(thread: int, size: int, grid: Grid) -> tuple[int, int]:
    block, own = divmod(thread, grid.block_size)
    return block, own // size


def _serial_loops(function: Function) -> dict[Span | None, list[Var]]:
    """Return, for each span, the variables of the loops around all the statements and accesses that have it."""
    found: dict[Span | None, list[Var]] = {}
    for stmt, above in paths(function.body):
        loops = [each for each in above if isinstance(each, For) and not each.thread]
        own = [loop.var for loop in loops if build.int_value(loop.stop) != 1]
        for span in {stmt.span, *(access.span for access in accesses_in((stmt,)))} if not stmt.BODIES else ():
            found[span] = [var for var in found.get(span, own) if var in own]
    return found


def _conflict(events: list[_Event], race: Diagnostic, kind: Kind) -> tuple[int, int, int] | None:
    """Return the positions of the two events that have just raced, and a unit of memory that both touch.

    Any later access of the first thread races if an earlier one does, so take its latest.
    """
    seconds, firsts = (
        [at for at, each in enumerate(events) if (each.kind, each.thread, each.span) == (kind, thread, span)]
        for thread, (span, _) in zip(race.threads, race.labels, strict=True)
    )
    for second in seconds[-1:]:
        last, units = events[second], events[second].units.T.ravel()
        for first in reversed(firsts):
            other = events[first]
            is_another = (other.thread, other.serial) != (last.thread, last.serial)
            if is_another and other.storage is last.storage and (is_common := np.isin(units, other.units)).any():
                return first, second, int(units[is_common][0])
    return None


def _steps(events: list[_Event], race: Diagnostic) -> list[Step]:
    """Two groups of threads may also race for a named barrier."""
    if not (conflict := _conflict(events, race, "access") or _conflict(events, race, "barrier")):
        return []
    first, second, unit = conflict

    def access(at: int, label: str, which: int) -> Step:
        columns = np.flatnonzero((events[at].units == unit).any(axis=0))
        return events[at].step(int(columns[which]))._replace(kind="access", text=label)

    def synchronization(some: list[_Event]) -> list[_Event]:
        return [each for each in some if each.kind != "access" and each.thread in race.threads]

    earlier = synchronization(events[: min(first, second)])
    last = {each.thread: each.serial for each in earlier}
    before = [each for each in earlier if each.serial in last.values()]
    (_, second_label), (_, first_label) = race.labels
    between = synchronization(events[first + 1 : second])
    return [*_joined(before), access(first, first_label, -1), *_joined(between), access(second, second_label, 0)]


def _joined(events: list[_Event]) -> list[Step]:
    """A barrier that both threads pass together is one step."""
    steps: list[Step] = []
    for at, event in enumerate(events):
        if at and event.kind == "barrier" and event.serial == events[at - 1].serial:
            steps[-1] = steps[-1]._replace(threads=(*steps[-1].threads, event.thread))
        else:
            steps.append(event.step())
    return steps
