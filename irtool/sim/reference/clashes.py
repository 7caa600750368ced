"""Watches the tile statements whose steps may meet at an element. One that turns on their order has no meaning."""

from typing import Final

import numpy as np

from irtool.analysis.accesses import is_private
from irtool.analysis.active_threads import ActiveThreads, is_thread_loop
from irtool.analysis.dependence import has_independent_iterations
from irtool.analysis.races import race_error, shared_accesses
from irtool.analysis.tile_statements import may_be_tile, shared_statements
from irtool.ir.nodes import Access, Attr, Body, Buffer, For, If, Let, Stmt, Store
from irtool.ir.operation import is_op
from irtool.ir.traverse import paths, rewrite, targets, walk
from irtool.ops.tile import TileOp
from irtool.sim.numerics import Array
from irtool.sim.reference.cells import Cells, chosen

_WATCHED: Final = "irtool.watched"
_SEVERAL: Final = -1


def with_watches(body: Body) -> Body:
    """Mark each with what must not meet: its "iterations", or the "threads" that all run the whole."""
    if not any(map(may_be_tile, walk(body))):
        return body
    crews = ActiveThreads(body)
    shared = {stmt for stmt, _ in shared_statements(body, crews)}
    marked: dict[Stmt, Body] = {}
    for stmt, above in paths(body):
        if may_be_tile(stmt) and stmt in shared:
            marked[stmt] = (
                (stmt,)
                if has_independent_iterations(stmt)
                else (Attr(None, _WATCHED, "iterations", (stmt,), stmt.span),)
            )
        elif may_be_tile(stmt) and any(map(is_thread_loop, above)) and _stores_alike(stmt, crews):
            marked[stmt] = (Attr(None, _WATCHED, "threads", (stmt,), stmt.span),)
    return rewrite(body, marked.get)


def _stores_alike(stmt: Stmt, crews: ActiveThreads) -> bool:
    inner = walk((stmt,))
    stored = [target for each in inner for target in targets(each) if not is_private(target.buffer)]
    is_plain = all(
        (isinstance(each, (Store, Let, If, For)) or is_op(each, TileOp)) and not is_thread_loop(each) for each in inner
    )
    return is_plain and any(crews.varying.isdisjoint(target.uses) for target in stored)


def is_watch(stmt: Stmt) -> bool:
    return isinstance(stmt, Attr) and stmt.key == _WATCHED


class _Marks:
    """Who has loaded and stored each element: 0 for nobody, a step's number, or `_SEVERAL`."""

    def __init__(self, size: int) -> None:
        self.readers, self.writers = np.zeros(size, np.int64), np.zeros(size, np.int64)
        self.is_changed = np.zeros(size, np.bool_)
        self.last: dict[bool, Access] = {}


class Watch:
    """One run of a marked statement. The variable of its `turns`, if it has any, and a thread make a step."""

    def __init__(self, mark: Attr) -> None:
        self.between = str(mark.value)
        self.turns = mark.body[0] if self.between == "iterations" and isinstance(mark.body[0], For) else None
        found = list(shared_accesses(mark.body))
        stored = {each.access.buffer.storage for each in found if each.is_store}
        self.accesses = {each.access for each in found if each.access.buffer.storage in stored}
        self._marks: dict[Buffer, _Marks] = {}

    def note(
        self, access: Access, cells: Cells, at: Array, who: Array, trial: Array, mask: Array, new: Array | None
    ) -> None:
        """Take note of a load, or of a store of `new` that is about to be made. Raise if the order would matter."""
        if access.buffer.storage not in self._marks:
            self._marks[access.buffer.storage] = _Marks(len(cells.values))
        marks = self._marks[access.buffer.storage]
        marks.last[new is not None] = access
        at, who, trial, *values = chosen(mask, at, who, trial, *([] if new is None else [new]))
        is_written = (marks.writers[at] != 0) & (marks.writers[at] != who)
        if new is None:
            self._refuse(marks, False, trial[is_written & marks.is_changed[at]])
            _mark(marks.readers, at, who)
            return
        value, (_, first, group) = values[0].astype(cells.values.dtype), np.unique(at, True, True)
        changes = _differ(cells.values[at], value)
        self._refuse(marks, False, trial[changes & (marks.readers[at] != 0) & (marks.readers[at] != who)])
        self._refuse(marks, True, trial[(changes & is_written) | _differ(value[first][group], value)])
        marks.is_changed[at[changes]] = True
        _mark(marks.writers, at, who)

    def _refuse(self, marks: _Marks, is_store: bool, trials: Array) -> None:
        if len(trials):
            error = race_error(marks.last[True], marks.last[is_store], is_store, self.between)
            error.trial = int(trials[0])
            raise error


def _differ(a: Array, b: Array) -> Array:
    return np.asarray((a != b) & ((a == a) | (b == b)))


def _mark(marks: Array, at: Array, who: Array) -> None:
    before = marks[at]
    marks[at] = who
    marks[at[((before != 0) & (before != who)) | (marks[at] != who)]] = _SEVERAL
