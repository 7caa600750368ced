"""Privatizes fragments: gives each range of threads that uses one for itself a copy of its own."""

from itertools import combinations
from math import prod
from typing import Final

from irtool.analysis.accesses import allocated, is_fragment, is_private
from irtool.analysis.active_threads import ActiveThreads
from irtool.analysis.effects import sources
from irtool.analysis.tile_statements import shared_statements
from irtool.arith.evaluate import NotEvaluable, Points, constant_range
from irtool.ir import build
from irtool.ir.addressing import region_extents, region_origin
from irtool.ir.loops import fresh_buffer, with_own_variables
from irtool.ir.nodes import Access, Alloc, Body, Buffer, For, Match, Stmt, View
from irtool.ir.traverse import (
    Substitution,
    loads,
    own_expressions,
    paths,
    rewrite,
    substitute_body,
    targets,
    uses,
    walk,
)

_MAX_POINTS: Final = 1 << 12


def with_own_fragments(body: Body) -> Body:
    """A store that all the ranges take part in goes to each copy. A fragment that passes between them stays one."""
    while fragments := list(filter(is_fragment, allocated(body))):
        active_threads = ActiveThreads(body)
        masks = {stmt: active_threads.of(stmt, above).mask for stmt, above in shared_statements(body, active_threads)}
        for fragment in fragments:
            ranges = _ranges({mask for stmt, mask in masks.items() if mask and fragment in uses(stmt)})
            if ranges and (splitter := _Splitter(body, active_threads, fragment, ranges)).is_private:
                body = splitter.split(set(masks))
                break
        else:
            break
    return body


def _ranges(masks: set[int]) -> list[int]:
    """Leave out the sets of threads that hold all the others, and return the widest of the rest if those are apart."""
    while masks:
        widest = sorted(mask for mask in masks if not any(mask != other == other | mask for other in masks))
        if len(widest) > 1:
            return [] if any(a & b for a, b in combinations(widest, 2)) else widest
        masks = masks - {widest[0]}
    return []


class _Splitter:
    def __init__(self, body: Body, active_threads: ActiveThreads, fragment: Buffer, ranges: list[int]) -> None:
        self.body = body
        self.fragment = fragment
        self.ranges = ranges
        self.above = dict(paths(body))
        self.masks = {
            stmt: active_threads.of(stmt, above).mask for stmt, above in self.above.items() if self._accesses(stmt)
        }

    def _accesses(self, stmt: Stmt) -> list[Access]:
        return [each for each in loads(*own_expressions(stmt)) if each.buffer.storage is self.fragment]

    def _stores(self, stmt: Stmt) -> bool:
        return any(target.buffer.storage is self.fragment for target in targets(stmt))

    def _loads(self, stmt: Stmt) -> list[Access]:
        return [each for each in sources(stmt) if each.buffer.storage is self.fragment]

    def _owner(self, stmt: Stmt) -> int | None:
        return next((mask for mask in self.ranges if self.masks[stmt] | mask == mask), None)

    @property
    def is_private(self) -> bool:
        every = sum(self.ranges)
        common = [stmt for stmt in self.masks if not self._owner(stmt)]
        if not all(self._stores(stmt) and self.masks[stmt] & every == every for stmt in common):
            return False
        owned = ([stmt for stmt in self.masks if self._owner(stmt) in (None, mask)] for mask in self.ranges)
        return all(map(self._is_closed, owned))

    def _is_closed(self, statements: list[Stmt]) -> bool:
        """Tell whether some statements store to all that they read, starting with a store, and use what they store."""
        if self._loads(statements[0]) or all(map(self._stores, statements)):
            return False
        for axis in range(len(self.fragment.shape)):
            stored = [self._reach(targets(each)[0], axis, each) for each in statements if self._stores(each)]
            read = [self._reach(load, axis, each) for each in statements for load in self._loads(each)]
            if all(stored) and not set[float]().union(*read) <= set[float]().union(*stored):
                return False
        return True

    def _reach(self, access: Access, axis: int, stmt: Stmt) -> set[float]:
        """Return the values of an index, or none if they are not known."""
        if access.buffer is not self.fragment:
            return set()
        first, extent = region_origin(access)[axis], build.int_value(region_extents(access)[axis]) or 0
        loops = [loop for loop in self.above[stmt] if isinstance(loop, For) and loop.var in first.uses]
        ranges = {loop.var: constant_range(loop) or range(0) for loop in loops}
        if prod(map(len, ranges.values())) > _MAX_POINTS:
            return set()
        try:
            return {start + at for start in set(Points(ranges).values(first)) for at in range(extent)}
        except NotEvaluable:
            return set()

    def split(self, shared: set[Stmt]) -> Body:
        copies: dict[int, Substitution] = {self.ranges[0]: {}}
        for mask in self.ranges[1:]:
            copies[mask] = {self.fragment: fresh_buffer(self.fragment)}

        def change(stmt: Stmt) -> Body | None:
            is_declaration = isinstance(stmt, (Alloc, View, Match)) and stmt.buffer.storage is self.fragment
            if stmt in self.masks and (owner := self._owner(stmt)) and not is_declaration:
                return substitute_body((stmt,), copies[owner])
            inner = walk((stmt,)) if stmt in shared else [stmt]
            stores = [each for each in inner if any(not is_private(target.buffer) for target in targets(each))]
            if is_declaration or (stores and all(self._stores(each) and not self._owner(each) for each in stores)):
                return tuple(
                    new for copy in copies.values() for new in substitute_body(with_own_variables((stmt,)), copy)
                )
            return None

        return rewrite(self.body, change)
