"""Computes loop layouts: the threads that run each iteration of a tile operation.

They must hold what the iteration reads, and all replicas of what it writes.
"""

from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from irtool.analysis.accesses import MemoryAccess
from irtool.analysis.thread_groups import Digit
from irtool.arith.linear import Linear
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Buffer, Expr, For, Var
from irtool.ir.types import INT32
from irtool.layout.fragment_layouts import AxisLayout, Layout, Split, copy_digits, default_layout, layout_of
from irtool.layout.tile_nests import TileNest

_LONG: Final = 1 << 16  # what a symbolic extent is taken for


class AxisMapping(NamedTuple):
    """Threads go through the positions below `size`, and act where one is `form`: `var + offset`, or `offset`."""

    form: Linear
    var: Var | None
    offset: Expr
    size: Expr
    splits: AxisLayout


class LoopLayout(NamedTuple):
    """`anchor` is the use of a fragment that it follows. It `is_exact` if that use has all the loops' variables."""

    operation: TileNest
    mappings: tuple[AxisMapping, ...]
    anchor: MemoryAccess | None = None
    is_exact: bool = False

    @property
    def copies(self) -> list[Digit]:
        """The digits of the threads that take the same iterations."""
        return copy_digits((mapping.splits for mapping in self.mappings), len(self.operation.threads))

    def _mapping(self, form: Linear) -> AxisMapping | None:
        return next((mapping for mapping in self.mappings if mapping.form.key() == form.key()), None)

    def fits(self, use: MemoryAccess, layout: Layout) -> bool:
        if use.is_store and self.operation.has_results and self.copies:
            return False
        for form, along in zip(use.forms, layout.axes, strict=True):
            if along and not ((mapping := self._mapping(form)) and mapping.splits == along):
                return False
        reduced = self.operation.along if self.operation.reduces else None
        choosing = [mapping for mapping in self.mappings if not reduced or mapping.var is not reduced]
        return not use.is_store or all(mapping.splits in ((), *layout.axes) for mapping in choosing)

    def has_dynamic_slot(self, use: MemoryAccess, layout: Layout) -> bool:
        """Tell whether a slot would differ from thread to thread, which would move the fragment out of registers."""
        split = {mapping.var for mapping in self.mappings if mapping.splits}
        return any(not along and split & form.uses() for form, along in zip(use.forms, layout.axes, strict=True))

    def layout_for(self, use: MemoryAccess, shape: tuple[int, ...]) -> Layout | None:
        """Return the layout that puts each element of a fragment where it is used, if this use has them all."""
        axes = []
        for form, size in zip(use.forms, shape, strict=True):
            mapping = self._mapping(form)
            if mapping and build.int_value(mapping.size) == size:
                axes.append(mapping.splits)
            elif self.operation.extents.keys().isdisjoint(form.uses()):
                axes.append(())
            else:
                return None
        layout = layout_of(shape, axes, len(self.operation.threads))
        return layout if self.fits(use, layout) else None


def loop_layouts(operation: TileNest, layouts: Mapping[Buffer, Layout]) -> Iterator[LoopLayout]:
    """Yield those that follow from the fragments that have layouts, and then one that needs none."""
    known = [use for use in operation.fragments if use.buffer in layouts]
    known.sort(key=lambda use: use.is_store == (operation.reduces or operation.scans))
    anchored = [each for use in known for each in _anchored(operation, use, layouts[use.buffer])]
    for loop_layout in sorted(anchored, key=lambda each: not each.is_exact):
        # A cumsum scans once within threads, once across them, and once more within.
        if not operation.scans or all(len(t.splits) < 2 for t in loop_layout.mappings if t.var is operation.along):
            yield loop_layout
    if not operation.threads:
        raise Diagnostic("unsupported", "no thread comes to this tile operation", operation.stmt.span)
    variables = list(operation.extents)
    shape = tuple(max(1, build.int_value(extent) or _LONG) for extent in operation.extents.values())
    reduced = frozenset([variables.index(operation.along)] if operation.along else [])
    layout = default_layout(shape, len(operation.threads), operation.vector, reduced, operation.warp_size)
    yield LoopLayout(operation, tuple(_whole(operation, *each) for each in zip(variables, layout.axes, strict=True)))


def _whole(operation: TileNest, var: Var, splits: AxisLayout) -> AxisMapping:
    return AxisMapping(Linear({var: 1}), var, build.ZERO, operation.extents[var], splits)


def _anchored(operation: TileNest, use: MemoryAccess, layout: Layout) -> Iterator[LoopLayout]:
    mappings: list[AxisMapping] = []
    for form, size, along in zip(use.forms, layout.shape, layout.axes, strict=True):
        mapping = _following(operation, form, size, along)
        if mapping and (all(mapping.var is not other.var for other in mappings) if mapping.var else along):
            mappings.append(mapping)
        elif along:
            return
    missing = [var for var in operation.extents if all(var is not mapping.var for mapping in mappings)]
    copies = copy_digits(layout.axes, layout.threads)
    if missing and copies:  # the replicas of each element share the iterations that use it
        var, unit = missing[-1], operation.vector if missing[-1] is next(reversed(operation.extents)) else 1
        length = build.int_value(operation.extents[var]) or _LONG
        (along,) = layout_of((length,), [[Split(unit, copies[0].extent, copies[0].stride)]], layout.threads).axes
        rest = (_whole(operation, each, along * (each is var)) for each in missing)
        yield LoopLayout(operation, (*mappings, *rest), use)
    yield LoopLayout(operation, (*mappings, *(_whole(operation, each, ()) for each in missing)), use, not missing)


def _following(operation: TileNest, form: Linear, size: int, along: AxisLayout) -> AxisMapping | None:
    """Return the mapping along an axis of a fragment, if its index is a loop's variable plus an invariant."""
    var = next((var for var in operation.extents if form.terms.get(var) == 1), None)
    offset = form.without(var) if var else form
    if any(isinstance(each, Buffer) or each in operation.extents or each in operation.inner for each in offset.uses()):
        return None
    if var and not offset.terms and not offset.constant:
        return _whole(operation, var, along)
    low, high = operation.analyzer.bounds(form)
    if isinstance(operation.stmt, For) and (low < 0 or high >= size):
        return None  # a guard may keep some iterations off the fragment
    return AxisMapping(form, var, operation.analyzer.expr(offset, INT32), build.const(size, INT32), along)


def best_loop_layout(
    operation: TileNest, layouts: Mapping[Buffer, Layout]
) -> tuple[LoopLayout, list[MemoryAccess], list[MemoryAccess]]:
    """Return the loop layout that suits the most fragments, the uses that mismatch, and those with dynamic slots."""
    known = [(use, layouts[use.buffer]) for use in operation.fragments if use.buffer in layouts]
    best: tuple[tuple[int, int], LoopLayout, list[MemoryAccess], list[MemoryAccess]] | None = None
    for loop_layout in loop_layouts(operation, layouts):
        mismatches = [use for use, layout in known if not loop_layout.fits(use, layout)]
        dynamic = [use for use, layout in known if loop_layout.has_dynamic_slot(use, layout)]
        cost = len({use.buffer for use in mismatches}), len({use.buffer for use in dynamic})
        if best is None or cost < best[0]:
            best = cost, loop_layout, mismatches, dynamic
        if not any(cost):
            break
    assert best is not None
    return best[1:]
