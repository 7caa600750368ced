"""Draws the HTML report's grids: the threads that reduce together, and those that hold a fragment's elements."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from math import prod
from typing import Final, NamedTuple

from irtool.analysis.kernels import THREAD_AXES, kernels
from irtool.analysis.thread_groups import group_around
from irtool.arith.evaluate import NotEvaluable, tabulate
from irtool.diagnostics import Diagnostic, Source, count
from irtool.ir import build
from irtool.ir.nodes import Alloc, Allreduce, Body, Function
from irtool.ir.traverse import paths, walk
from irtool.layout.fragment_layouts import shape_of
from irtool.syntax.spelling import Speller, spell

_MAX_COLUMNS: Final = 128
_MAX_CELLS: Final = 2048


class Picture(NamedTuple):
    """`cells` holds each one's colour, row by row, and a line is drawn before every `period`th.

    `tip` is what a cell says of itself: {n} is its number, and {c} its colour.
    """

    title: str
    caption: str
    columns: int
    cells: list[int]
    period: int
    tip: str


def _allreduces(versions: Sequence[Function], source: Source | None, warp_size: int) -> Iterator[Picture]:
    """Draw the allreduces of the last of a function's versions that has any."""
    for function in reversed(versions):
        found = []
        with suppress(Diagnostic):  # one that the passes refuse has no picture
            for kernel in kernels(function.body):
                extents = [build.int_value(kernel.extent(axis)) for axis in THREAD_AXES]
                shape = {axis: extent or 1 for axis, extent in zip(THREAD_AXES, extents, strict=True)}
                for stmt, above in paths(kernel.body):
                    if isinstance(stmt, Allreduce) and prod(shape.values()) <= 1024:
                        place = f", line {source.locate(stmt.span[0])[0]}" if source and stmt.span else ""
                        found.append(_picture(f"{function.name}{place}", stmt, shape, above, warp_size))
        if found:
            yield from found
            return


def _picture(place: str, stmt: Allreduce, shape: dict[str, int], above: Body, warp_size: int) -> Picture:
    group, first = group_around(stmt, above, shape, warp_size)
    numbers: dict[int, int] = {}
    firsts = (
        thread - sum(thread // digit.stride % digit.extent * digit.stride for digit in group.digits)
        for thread in range(group.threads)
    )
    cells = [-1] * first + [numbers.setdefault(each, len(numbers)) for each in firsts]
    cells += [-1] * (prod(shape.values()) - len(cells))
    x, *_ = sizes = list(shape.values())
    block = " x ".join(str(size) for at, size in enumerate(sizes) if prod(sizes[at:]) > 1 or not at)
    caption = f"A block of {block} threads, in {count(len(numbers), 'group')} of {group.threads // len(numbers)}"
    caption += f" over {', '.join(map(spell, stmt.threads))}. A line marks the start of each warp. "
    caption += "Each group lies in one warp." if group.is_within_warps else "Groups cross warps."
    title = f"{', '.join(result.buffer.name for result in stmt.results)} ({place})"
    return Picture(title, caption, x if x <= 64 else 64, cells, warp_size, "thread {n}, group {c}")


def _layouts(versions: Sequence[Function]) -> Iterator[Picture]:
    """Draw the fragments of the last of a function's versions that has layouts."""
    for function in reversed(versions):
        if allocs := [stmt for stmt in walk(function.body) if isinstance(stmt, Alloc) and stmt.layout]:
            for alloc in allocs:
                with suppress(Diagnostic, NotEvaluable):
                    yield _layout_picture(function, alloc)
            return


def _layout_picture(function: Function, alloc: Alloc) -> Picture:
    layout, shape = alloc.layout, shape_of(alloc)
    assert layout is not None
    columns = min(shape[-1] if shape else 1, _MAX_COLUMNS)
    points = list(
        islice(product(*map(range, shape[:-1]), *[range(columns)] * bool(shape)), _MAX_CELLS // columns * columns)
    )
    values = dict(zip(layout.indices, zip(*points, strict=True), strict=True)) | {layout.replica: (0,) * len(points)}
    cells = list(map(int, tabulate(layout.thread, values, len(points))))
    caption = f"{' x '.join(map(str, shape)) or 1} elements, coloured by the thread that holds "
    caption += f"the first of {layout.replicas} copies. " if layout.replicas > 1 else "them. "
    caption += f"Only the first {len(points) // columns} x {columns} are drawn. " * (len(points) < prod(shape))
    return Picture(
        f"{alloc.buffer.name} ({function.name})", caption + Speller().fragment(layout), columns, cells, 0, "thread {c}"
    )


def pictures_of(versions: Sequence[Function], source: Source | None, warp_size: int) -> list[Picture]:
    return [*_layouts(versions), *_allreduces(versions, source, warp_size)]
