"""Computes the groups of threads that an allreduce combines, and the warps that each spans.

Threads are numbered x first, then y, then z. Write a thread's number in mixed radix: its group is the threads
whose numbers differ from it only in some digits. A row of a 2-D block, a column (strided lanes), and every fourth
lane of an axis are all described so. Numbers count from the first thread that takes part, which starts a warp, so
a group may also lie in a part of a block.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from irtool.analysis.kernels import THREAD_AXES
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Allreduce, Body, Call, Const, Expr, For, Var
from irtool.ir.types import ceil_div

if TYPE_CHECKING:
    from irtool.analysis.active_threads import ThreadSet


class Digit(NamedTuple):
    """The digit `thread // stride % extent`."""

    stride: int
    extent: int

    @property
    def span(self) -> int:
        return self.stride * self.extent


def gaps(digits: Iterable[Digit], end: int) -> list[Digit]:
    """Return the digits that, with the given ones, make up the numbers below `end`. The last may reach past it."""
    ends = [1, *(each for digit in sorted(digits) for each in (digit.stride, digit.span)), end]
    return [Digit(low, ceil_div(high, low)) for low, high in zip(ends[::2], ends[1::2], strict=True) if high > low]


class ThreadGroup(NamedTuple):
    """The groups that `digits`, lowest first, divide `threads` threads into."""

    threads: int
    digits: tuple[Digit, ...]
    warp_size: int

    def warps_spanned(self, digit: Digit) -> tuple[int, int]:
        """Return the fewest and the most warps that the threads along one digit lie in."""
        return _warps_spanned(self.threads, digit, self.warp_size)

    @property
    def is_within_warps(self) -> bool:
        return all(self.warps_spanned(digit)[1] == 1 for digit in self.digits)

    def offsets(self) -> list[int]:
        """Return how far each member is from the group's first."""
        found = [0]
        for stride, extent in self.digits:
            found = [offset + step * stride for step in range(extent) for offset in found]
        return found


@cache
def _warps_spanned(threads: int, digit: Digit, warp_size: int) -> tuple[int, int]:
    if digit.stride >= warp_size:
        return digit.extent, digit.extent
    firsts = [start + low for start in range(0, threads, digit.span) for low in range(digit.stride)]
    counts = {(first + digit.span - digit.stride) // warp_size - first // warp_size + 1 for first in firsts}
    return min(counts), max(counts)


def group_of(shape: Mapping[str, int], digits: Iterable[tuple[str, Digit]], warp_size: int) -> ThreadGroup:
    """Return the group made by digits of a block's axes."""
    strides, threads = {}, 1
    for axis in THREAD_AXES:
        strides[axis] = threads
        threads *= shape.get(axis, 1)
    merged: list[Digit] = []
    for stride, extent in sorted({(strides[axis] * stride, extent) for axis, (stride, extent) in digits if extent > 1}):
        if merged and merged[-1].span == stride:
            merged[-1] = Digit(merged[-1].stride, merged[-1].extent * extent)
        else:
            merged.append(Digit(stride, extent))
    return ThreadGroup(threads, tuple(merged), warp_size)


def digit_of(expr: Expr, extents: Mapping[Var, int], first: int = 0) -> tuple[Var, Digit] | None:
    """Recognise `t`, `t // a`, `t % b` and `t // a % b` as a digit of a variable whose extent they divide.

    For a part of a block, `t` counts from its `first` thread: it is `tx - first`, or `tx` where that comes to the same.
    """
    modulus, stride, start = None, 1, 0
    if isinstance(expr, Call) and expr.op == "cast":
        expr = expr.args[0]
    if isinstance(expr, Call) and expr.op == "%":
        modulus, expr = build.int_value(expr.args[1]) or 0, expr.args[0]
    if isinstance(expr, Call) and expr.op == "//":
        stride, expr = build.int_value(expr.args[1]) or 0, expr.args[0]
    if isinstance(expr, Call) and expr.op == "-":
        start, expr = build.int_value(expr.args[1]) or -1, expr.args[0]
    if not isinstance(expr, Var) or expr not in extents or stride < 1:
        return None
    extent = extents[expr] // stride if modulus is None else modulus
    if extent < 1 or extents[expr] % (stride * extent) or (first - start) % (stride * (modulus or 1)):
        return None
    return expr, Digit(stride, extent)


def allreduce_group(
    stmt: Allreduce, axes: Mapping[Var, str], shape: Mapping[str, int], warp_size: int, first: int = 0
) -> ThreadGroup | None:
    """Return the group of an allreduce, if its threads are digits. `axes` gives the axis of each variable around it."""
    extents = {var: shape[axis] for var, axis in axes.items() if axis in THREAD_AXES}
    digits = []
    for thread in stmt.threads:
        if found := digit_of(thread, extents, first):
            digits.append((axes[found[0]], found[1]))
        elif not isinstance(thread, Const):
            return None
    group = group_of(shape, digits, warp_size)
    if any(upper.stride % lower.span for lower, upper in pairwise(group.digits)):
        raise Diagnostic("illegal", "the threads of this allreduce overlap", stmt.span)
    return group


def no_digits(stmt: Allreduce) -> Diagnostic:
    message = "an allreduce can only be over threadIdx variables, or digits of them such as `tx % 8`"
    return Diagnostic("unsupported", message, stmt.span)


def group_in_part(stmt: Allreduce, active: "ThreadSet", warp_size: int) -> ThreadGroup | None:
    """Return the group of an allreduce among the range of threads, along one axis, that reach it."""
    loops = [loop for loop in active.loops if build.int_value(loop.stop) != 1]
    if not active.threads or len(loops) != 1:
        return None
    axes = {loop.var: loop.thread for loop in active.loops}
    shape = dict.fromkeys(THREAD_AXES, 1) | {loops[0].thread: len(active.threads)}
    return allreduce_group(stmt, axes, shape, warp_size, active.threads.start)


def group_around(stmt: Allreduce, above: Body, shape: Mapping[str, int], warp_size: int) -> tuple[ThreadGroup, int]:
    """Return the group of an allreduce in a block of some shape, and the thread from which its numbers count."""
    axes = {loop.var: loop.thread for loop in above if isinstance(loop, For)}
    if group := allreduce_group(stmt, axes, shape, warp_size):
        return group, 0
    from irtool.analysis.active_threads import ActiveThreads

    active = ActiveThreads(above[:1]).of(stmt, above)
    if active.threads and (group := group_in_part(stmt, active, warp_size)):
        return group, active.threads.start
    raise no_digits(stmt)
