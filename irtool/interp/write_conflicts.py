"""Detects write conflicts between the iterations of a `T.Parallel` loop, or of a tile operation."""

from typing import Final

import numpy as np

from irtool.analysis.accesses import is_private
from irtool.analysis.active_threads import ActiveThreads, is_thread_loop
from irtool.analysis.dependence import has_independent_iterations
from irtool.analysis.races import race_error, shared_accesses
from irtool.analysis.tile_statements import may_be_tile, shared_statements
from irtool.interp.accesses import Address
from irtool.interp.grid import TRIAL
from irtool.interp.memory import Memory, listed
from irtool.interp.numerics import Array, differs
from irtool.interp.observers import Observer
from irtool.interp.points import POSITIONS, Action, Points
from irtool.interp.vectorization import Plan
from irtool.ir.nodes import Access, Attr, Body, For, If, Let, Stmt, Store
from irtool.ir.operation import is_op
from irtool.ir.traverse import paths, rewrite, targets, walk
from irtool.ops.control import without_jumps
from irtool.ops.tile import TileOp

_WATCHED: Final = "irtool.watched"
_ITERATIONS: Final = "iterations"
_SEVERAL: Final = -1


def with_watches(body: Body) -> Body:
    """Mark the statements that may have one, with what must not meet: "iterations", or "threads" that run the whole."""
    if not any(map(may_be_tile, walk(body))):
        return body
    active = ActiveThreads(body := without_jumps(body))
    shared = {stmt for stmt, _ in shared_statements(body, active)}
    marked: dict[Stmt, Body] = {}
    for stmt, above in paths(body):
        if may_be_tile(stmt) and stmt in shared:
            is_safe = has_independent_iterations(stmt)
            marked[stmt] = (stmt if is_safe else Attr(None, _WATCHED, _ITERATIONS, (stmt,), stmt.span),)
        elif may_be_tile(stmt) and any(map(is_thread_loop, above)) and _stores_alike(stmt, active):
            marked[stmt] = (Attr(None, _WATCHED, "threads", (stmt,), stmt.span),)
    return rewrite(body, marked.get)


def _stores_alike(stmt: Stmt, active: ActiveThreads) -> bool:
    inner = walk((stmt,))
    stored = [target for each in inner for target in targets(each) if not is_private(target.buffer)]
    is_plain = all(
        (isinstance(each, (Store, Let, If, For)) or is_op(each, TileOp)) and not is_thread_loop(each) for each in inner
    )
    return is_plain and any(active.varying.isdisjoint(target.uses) for target in stored)


class _Marks:
    """Who has loaded and stored each element: 0 for nobody, an iteration's number, or `_SEVERAL`."""

    def __init__(self, size: int) -> None:
        self.readers, self.writers = np.zeros(size, np.int64), np.zeros(size, np.int64)
        self.is_changed = np.zeros(size, np.bool_)
        self.last: dict[bool, Access] = {}


class WriteConflicts(Observer):
    """Watches the marked statements of a body. A thread, in one turn of such a statement, runs one iteration."""

    def __init__(self, statements: list[Stmt]) -> None:
        self._watched = {stmt for stmt in statements if isinstance(stmt, Attr) and stmt.key == _WATCHED}
        self._loops = {each for stmt in self._watched for each in walk((stmt,)) if isinstance(each, For)}
        self._accesses: set[Access] = set()
        for stmt in self._watched:
            found = list(shared_accesses(stmt.body))
            stored = {each.access.buffer.storage for each in found if each.is_store}
            self._accesses |= {each.access for each in found if each.access.buffer.storage in stored}
        self._running: Attr | None = None
        self._marks: dict[Memory, _Marks] = {}

    def watches(self, access: Access) -> bool:
        return access in self._accesses

    def allows_axis(self, loop: For, plan: Plan) -> bool:
        return loop not in self._loops and self._watched.isdisjoint(walk(loop.body) if self._watched else ())

    def around(self, stmt: Stmt, action: Action) -> Action:
        if not isinstance(stmt, Attr) or stmt not in self._watched:
            return action

        def run(points: Points) -> None:
            self._running, self._marks = stmt, {}
            action(points)
            self._running, self._marks = None, {}

        return run

    def load(self, address: Address) -> bool:
        self._note(address, None)
        return False

    def store(self, address: Address, data: Array) -> None:
        self._note(address, data)

    def _note(self, address: Address, new: Array | None) -> None:
        """Take note of a load, or of a store of `new`. Raise if the order of the iterations would matter."""
        points, memory, access = address.points, address.memory, address.access
        if not self._running or access.dtype.bits != memory.unit:
            return
        between, (turns, *_) = str(self._running.value), self._running.body
        turn = points.values[turns.var][0].astype(np.int64) if between == _ITERATIONS and isinstance(turns, For) else 0
        if memory not in self._marks:
            self._marks[memory] = _Marks(memory.length)
        marks = self._marks[memory]
        marks.last[new is not None] = access
        columns = listed(address.elements), turn * points.grid.size + points.ids + 1, points.values[POSITIONS[TRIAL]][0]
        given = [] if new is None else [new]
        at, who, trial, *values = (each.ravel() for each in np.broadcast_arrays(*columns, *given))

        def refuse(is_store: bool, where: Array) -> None:
            if where.any():
                error = race_error(marks.last[True], marks.last[is_store], is_store, between)
                error.trial = int(trial[where][0])
                raise error

        is_written = (marks.writers[at] != 0) & (marks.writers[at] != who)
        if not values:
            refuse(False, is_written & marks.is_changed[at])
            mark(marks.readers, at, who)
            return
        changes, (_, first, group) = differs(memory.load(at, access.dtype), values[0]), np.unique(at, True, True)
        refuse(False, changes & (marks.readers[at] != 0) & (marks.readers[at] != who))
        refuse(True, (changes & is_written) | differs(values[0][first][group], values[0]))
        marks.is_changed[at[changes]] = True
        mark(marks.writers, at, who)


def mark(marks: Array, at: Array, who: Array) -> None:
    """Record who touches some places, or that several have."""
    before = marks[at]
    marks[at] = who
    marks[at[((before != 0) & (before != who)) | (marks[at] != who)]] = _SEVERAL
