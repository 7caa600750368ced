"""Which threads take each step of a tile operation. They must hold what it reads, and all copies of what it writes."""

from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from irtool.analysis.accesses import MemoryAccess
from irtool.analysis.thread_groups import Digit
from irtool.arith.linear import Linear
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Buffer, Expr, For, Var
from irtool.ir.types import INT32
from irtool.layout.fragment_layouts import Along, Layout, Spread, copy_digits, default_layout, layout_of
from irtool.layout.tile_nests import TileNest

_LONG: Final = 1 << 16  # what a symbolic extent is taken for


class Track(NamedTuple):
    """Threads go through the positions below `size`, and act where one is `form`: `var + offset`, or `offset`."""

    form: Linear
    var: Var | None
    offset: Expr
    size: Expr
    spreads: Along


class Placement(NamedTuple):
    """`anchor` is the use of a fragment that it follows. It `is_exact` if that use has all the loops' variables."""

    operation: TileNest
    tracks: tuple[Track, ...]
    anchor: MemoryAccess | None = None
    is_exact: bool = False

    @property
    def copies(self) -> list[Digit]:
        """The digits of the threads that take the same steps."""
        return copy_digits((track.spreads for track in self.tracks), len(self.operation.threads))

    def _track(self, form: Linear) -> Track | None:
        return next((track for track in self.tracks if track.form.key() == form.key()), None)

    def fits(self, use: MemoryAccess, layout: Layout) -> bool:
        if use.is_store and self.operation.has_results and self.copies:
            return False
        for form, along in zip(use.forms, layout.axes, strict=True):
            if along and not ((track := self._track(form)) and track.spreads == along):
                return False
        is_reduced = self.operation.reduces
        choosing = [
            track for track in self.tracks if not (is_reduced and track.var and track.var is self.operation.along)
        ]
        return not use.is_store or all(track.spreads in ((), *layout.axes) for track in choosing)

    def is_awkward(self, use: MemoryAccess, layout: Layout) -> bool:
        """Tell whether a slot would differ from thread to thread, which would move the fragment out of registers."""
        spread = {track.var for track in self.tracks if track.spreads}
        return any(not along and spread & form.uses() for form, along in zip(use.forms, layout.axes, strict=True))

    def layout_for(self, use: MemoryAccess, shape: tuple[int, ...]) -> Layout | None:
        """Return the layout that puts each element of a fragment where it is used, if this use has them all."""
        axes = []
        for form, size in zip(use.forms, shape, strict=True):
            track = self._track(form)
            if track and build.int_value(track.size) == size:
                axes.append(track.spreads)
            elif self.operation.extents.keys().isdisjoint(form.uses()):
                axes.append(())
            else:
                return None
        layout = layout_of(shape, axes, len(self.operation.threads))
        return layout if self.fits(use, layout) else None


def placements(operation: TileNest, layouts: Mapping[Buffer, Layout]) -> Iterator[Placement]:
    """Yield those that follow from the fragments that have layouts, and then one that needs none."""
    known = [use for use in operation.fragments if use.buffer in layouts]
    known.sort(key=lambda use: use.is_store == (operation.reduces or operation.scans))
    anchored = [each for use in known for each in _anchored(operation, use, layouts[use.buffer])]
    for placement in sorted(anchored, key=lambda each: not each.is_exact):
        # A cumsum scans once within threads, once across them, and once more within.
        if not operation.scans or all(len(t.spreads) < 2 for t in placement.tracks if t.var is operation.along):
            yield placement
    if not operation.threads:
        raise Diagnostic("unsupported", "no thread comes to this tile operation", operation.stmt.span)
    variables = list(operation.extents)
    shape = tuple(max(1, build.int_value(extent) or _LONG) for extent in operation.extents.values())
    reduced = frozenset([variables.index(operation.along)] if operation.along else [])
    layout = default_layout(shape, len(operation.threads), operation.vector, reduced, operation.warp_size)
    yield Placement(operation, tuple(_whole(operation, *each) for each in zip(variables, layout.axes, strict=True)))


def _whole(operation: TileNest, var: Var, spreads: Along) -> Track:
    return Track(Linear({var: 1}), var, build.ZERO, operation.extents[var], spreads)


def _anchored(operation: TileNest, use: MemoryAccess, layout: Layout) -> Iterator[Placement]:
    tracks: list[Track] = []
    for form, size, along in zip(use.forms, layout.shape, layout.axes, strict=True):
        track = _following(operation, form, size, along)
        if track and (track.var or along) and all(not track.var or track.var is not other.var for other in tracks):
            tracks.append(track)
        elif along:
            return
    missing = [var for var in operation.extents if all(var is not track.var for track in tracks)]
    copies = copy_digits(layout.axes, layout.threads)
    if missing and copies:  # the copies of each element share the steps that use it
        var, unit = missing[-1], operation.vector if missing[-1] is next(reversed(operation.extents)) else 1
        length = build.int_value(operation.extents[var]) or _LONG
        (along,) = layout_of((length,), [[Spread(unit, copies[0].extent, copies[0].stride)]], layout.threads).axes
        rest = (_whole(operation, each, along * (each is var)) for each in missing)
        yield Placement(operation, (*tracks, *rest), use)
    yield Placement(operation, (*tracks, *(_whole(operation, each, ()) for each in missing)), use, not missing)


def _following(operation: TileNest, form: Linear, size: int, along: Along) -> Track | None:
    """Return the track along an axis of a fragment, if its index is a loop's variable plus what stays fixed."""
    var = next((var for var in operation.extents if form.terms.get(var) == 1), None)
    offset = form.plus(Linear({var: 1}), -1) if var else form
    if any(isinstance(each, Buffer) or each in operation.extents or each in operation.inner for each in offset.uses()):
        return None
    if var and not offset.terms and not offset.constant:
        return _whole(operation, var, along)
    low, high = operation.arithmetic.bounds(form)
    if isinstance(operation.stmt, For) and (
        low < 0 or high >= size
    ):  # a guard may spare the fragment some of the steps
        return None
    return Track(form, var, operation.arithmetic.expr(offset, INT32), build.const(size, INT32), along)


def best_placement(
    operation: TileNest, layouts: Mapping[Buffer, Layout]
) -> tuple[Placement, list[MemoryAccess], list[MemoryAccess]]:
    """Return the placement that suits the most fragments, the uses that do not fit it, and those that are awkward."""
    known = [(use, layouts[use.buffer]) for use in operation.fragments if use.buffer in layouts]
    best: tuple[tuple[int, int], Placement, list[MemoryAccess], list[MemoryAccess]] | None = None
    for placement in placements(operation, layouts):
        misfits = [use for use, layout in known if not placement.fits(use, layout)]
        awkward = [use for use, layout in known if placement.is_awkward(use, layout)]
        cost = len({use.buffer for use in misfits}), len({use.buffer for use in awkward})
        if best is None or cost < best[0]:
            best = cost, placement, misfits, awkward
        if not any(cost):
            break
    assert best is not None
    return best[1:]
