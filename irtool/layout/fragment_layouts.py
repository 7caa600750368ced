"""Represents, chooses and verifies the layouts that distribute a fragment's elements over threads.

Write each index, and the thread's number, in mixed radix. A layout makes some digits of the indices be digits of the
thread's number. The indices' other digits number a thread's slots, and the thread's other digits number the copies.
Radices need not be powers of two, and the highest digit of an index may reach past the tile's edge.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache
from math import log2, prod
from typing import Final, NamedTuple

from irtool.analysis.thread_groups import Digit, ThreadGroup, gaps
from irtool.arith.evaluate import NotEvaluable, Points
from irtool.diagnostics import Diagnostic, count
from irtool.ir import build
from irtool.ir.equal import structurally_equal
from irtool.ir.nodes import Alloc, Expr, Fragment, Var
from irtool.ir.types import INT32, ceil_div

MAX_ELEMENTS: Final = 1 << 18


class Split(NamedTuple):
    """The digit `index // stride % extent` is the digit `thread // place % extent`."""

    stride: int
    extent: int
    thread_stride: int

    @property
    def of_thread(self) -> Digit:
        return Digit(self.thread_stride, self.extent)


AxisLayout = tuple[Split, ...]
"""The splits of one index, lowest first."""


def slot_digits(along: AxisLayout, size: int) -> list[Digit]:
    return gaps((Digit(split.stride, split.extent) for split in along), size)


def copy_digits(axes: Iterable[AxisLayout], threads: int) -> list[Digit]:
    return gaps((split.of_thread for along in axes for split in along), threads)


def value_of(digit: Digit, number: Expr, end: int) -> Expr:
    """Return a digit of a number that is below `end`."""
    high = build.binary("//", number, digit.stride)
    return high if digit.span >= end else build.binary("%", high, digit.extent)


class Layout(NamedTuple):
    shape: tuple[int, ...]
    axes: tuple[AxisLayout, ...]
    threads: int

    @property
    def slots(self) -> int:
        return prod(digit.extent for each in zip(self.axes, self.shape, strict=True) for digit in slot_digits(*each))


def layout_of(shape: Sequence[int], axes: Iterable[Iterable[Split]], threads: int) -> Layout:
    """Return the one form that equal layouts have: digits are joined where they can be, and none is too long."""

    def canonical(size: int, splits: Iterable[Split]) -> AxisLayout:
        made: list[Split] = []
        for each in splits:
            if made and (made[-1].stride * made[-1].extent, made[-1].of_thread.span) == (
                each.stride,
                each.thread_stride,
            ):
                each = made[-1]._replace(extent=made.pop().extent * each.extent)
            needed = ceil_div(size, each.stride)
            extent = next((n for n in range(needed, each.extent) if each.extent % n == 0), each.extent)
            made += [each._replace(extent=extent)] * (extent > 1)
        return tuple(made)

    return Layout(tuple(shape), tuple(map(canonical, shape, axes)), threads)


@cache
def default_layout(shape: tuple[int, ...], threads: int, vector: int, reduced: Set[int], warp_size: int) -> Layout:
    """Distribute threads over the axes, for the fewest iterations, coalesced accesses and cheap reductions.

    Each thread takes `vector` neighbours at once, which fill 16 bytes. Neighbouring threads take neighbouring ones.
    """
    units = [*[1] * (len(shape) - 1), vector][: len(shape)]
    lengths = [ceil_div(size, unit) for size, unit in zip(shape, units, strict=True)]

    def shares(axis: int, thread_stride: int) -> Iterator[tuple[Split, ...]]:
        if axis < 0:
            yield ()
            return
        for extent in (n for n in range(1, threads // thread_stride + 1) if threads // thread_stride % n == 0):
            yield from (
                (*rest, Split(units[axis], extent, thread_stride)) for rest in shares(axis - 1, thread_stride * extent)
            )
            if extent >= lengths[axis]:
                break

    def cost(splits: tuple[Split, ...]) -> tuple[float, ...]:
        iterations = [ceil_div(length, split.extent) for length, split in zip(lengths, splits, strict=True)]
        run = min(1, splits[-1].extent / min(lengths[-1], 8 if vector > 1 else warp_size)) if splits else 1
        total = prod(iterations) * (1 + (1 - run) * 4)
        for axis in reduced:
            crosses = not ThreadGroup(threads, (splits[axis].of_thread,), warp_size).is_within_warps
            rows = prod(iterations) // iterations[axis] * (1 if axis == len(shape) - 1 else vector)
            total += rows * log2(splits[axis].extent) / 8 + crosses * (1 + rows // 8) / 2  # shuffles, and barriers
        return total, *(-split.extent for split in reversed(splits))

    return layout_of(shape, ((split,) for split in min(shares(len(shape) - 1, 1), key=cost)), threads)


def as_fragment(layout: Layout) -> Fragment:
    rank, copies = len(layout.shape), copy_digits(layout.axes, layout.threads)
    indices = tuple(Var("ijkl"[axis] if rank <= 4 else f"i{axis}", INT32) for axis in range(rank))
    replica, replicas = Var("r", INT32), prod(digit.extent for digit in copies)
    locations = {
        digit.stride: value_of(Digit(prod(each.extent for each in copies[:at]), digit.extent), replica, replicas)
        for at, digit in enumerate(copies)
    }
    slot: Expr = build.ZERO
    room = layout.slots
    for index, size, along in zip(indices, layout.shape, layout.axes, strict=True):
        locations |= {each.thread_stride: value_of(Digit(each.stride, each.extent), index, size) for each in along}
        for digit in reversed(slot_digits(along, size)):
            room //= digit.extent
            slot = build.add(slot, build.mul(value_of(digit, index, size), room))
    thread: Expr = build.ZERO
    for thread_stride in sorted(locations, reverse=True):
        thread = build.add(thread, build.mul(locations[thread_stride], thread_stride))
    return Fragment(indices, replica, replicas, thread, slot)


def shape_of(alloc: Alloc) -> tuple[int, ...]:
    shape = tuple(build.int_value(size) or 0 for size in alloc.buffer.shape)
    if not 0 < prod(shape) <= MAX_ELEMENTS:
        message = f"a fragment needs a constant shape, of 1 to {MAX_ELEMENTS:,} elements"
        raise Diagnostic("limit" if all(shape) else "unsupported", message, alloc.span)
    return shape


def verified(alloc: Alloc, threads: int) -> tuple[Layout, int]:
    """Return the layout that is written for a fragment that so many threads hold, and how many slots it takes."""
    fragment, shape = alloc.layout, shape_of(alloc)
    assert fragment is not None
    sizes = dict(zip((*fragment.indices, fragment.replica), (*shape, fragment.replicas), strict=True))

    def table(expr: Expr, points: Points) -> list[int]:
        try:
            return list(map(int, points.values(expr)))
        except NotEvaluable:
            raise Diagnostic("illegal", "this layout has no value for some element", alloc.span) from None

    along_axes = (Points({var: range(size if var is own else 1) for var, size in sizes.items()}) for own in sizes)
    found = [_splits(table(fragment.thread, points)) for points in along_axes]
    layout = _padded(shape, found, threads)
    if layout and structurally_equal(fragment, as_fragment(layout)):
        return layout, layout.slots
    if prod(sizes.values()) > 4 * MAX_ELEMENTS:
        raise Diagnostic("limit", f"this layout has more than {4 * MAX_ELEMENTS:,} copies of elements", alloc.span)
    points = Points({var: range(size) for var, size in sizes.items()})
    locations = list(zip(table(fragment.thread, points), table(fragment.slot, points), strict=True))
    _require_room(alloc, points.all, locations, threads)
    splits = [(axis, each) for axis, along in enumerate(found) for each in along]
    expected = [sum(point[at] // s.stride % s.extent * s.thread_stride for at, s in splits) for point in points.all]
    if not layout or [thread for thread, _ in locations] != expected:
        message = f"a layout's thread must be a sum of digits of its indices, which divide the {threads} threads"
        raise Diagnostic("unsupported", message, alloc.span, help="for example `i % 4 * 32 + j // 4 % 32`")
    return layout, max(slot for _, slot in locations) + 1


def _splits(threads: list[int]) -> AxisLayout:
    """Read digits off the threads that hold the elements along one axis."""
    found, stride = [], 1
    while stride < len(threads):
        samples = threads[::stride]
        extent = next(
            (at for at, thread in enumerate(samples) if thread - samples[0] != at * (samples[1] - samples[0])),
            len(samples),
        )
        found += [Split(stride, extent, samples[1] - samples[0])] * (samples[1] != samples[0])
        stride *= extent
    return tuple(found)


def _padded(shape: tuple[int, ...], found: list[AxisLayout], threads: int) -> Layout | None:
    """Let the highest digit of each index fill the room up to the next, and see if all then divide the threads."""
    locations = sorted({threads, *(each.thread_stride for along in found for each in along)})

    def padded(each: Split, size: int) -> Split:
        room = (
            next((thread_stride for thread_stride in locations if thread_stride > each.thread_stride), 0)
            // each.thread_stride
        )
        return each._replace(extent=max(room, each.extent)) if each.stride * each.extent >= size else each

    if locations[0] < 1:
        return None
    axes = [[padded(each, size) for each in along] for along, size in zip(found, shape, strict=False)]
    layout = layout_of(shape, axes, threads)
    digits = sorted(each.of_thread for along in layout.axes for each in along)
    starts = [*(digit.stride for digit in digits[1:]), threads]
    return layout if all(start % digit.span == 0 for digit, start in zip(digits, starts, strict=False)) else None


def _require_room(alloc: Alloc, points: list[tuple[int, ...]], locations: list[tuple[int, int]], threads: int) -> None:
    def named(point: tuple[int, ...]) -> str:
        return f"`{alloc.buffer.name}[{', '.join(map(str, point[:-1]))}]`" + f" (copy {point[-1]})" * (
            points[-1][-1] > 0
        )

    taken: dict[tuple[int, int], tuple[int, ...]] = {}
    for point, (thread, slot) in zip(points, locations, strict=True):
        if thread not in range(threads) or slot not in range(MAX_ELEMENTS):
            message = f"this layout puts {named(point)} in slot {slot} of thread {thread}"
            raise Diagnostic("illegal", message, alloc.span, f"{count(threads, 'thread')} hold this fragment")
        if (other := taken.setdefault((thread, slot), point)) is not point:
            message = f"this layout puts both {named(other)} and {named(point)} in slot {slot} of thread {thread}"
            raise Diagnostic("illegal", message, alloc.span)
