"""Draws the HTML report's grids: the threads that reduce together, and those that hold a fragment's elements."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from math import prod
from typing import Final, NamedTuple, TypeAlias

from irtool.analysis.active_threads import ActiveThreads
from irtool.analysis.kernels import THREAD_AXES, kernels
from irtool.analysis.thread_groups import group_around
from irtool.arith.evaluate import NotEvaluable, tabulate
from irtool.diagnostics import Diagnostic, Source, count
from irtool.ir import build
from irtool.ir.nodes import Alloc, Allreduce, Body, Function
from irtool.ir.traverse import paths, walk
from irtool.layout.fragment_layouts import shape_of
from irtool.layout.ownership import Fragments
from irtool.layout.tile_nests import TileProgram
from irtool.syntax.spelling import Speller, spell
from irtool.target.devices import MAX_THREADS

_MAX_COLUMNS: Final = 128
_MAX_CELLS: Final = 2048

Version: TypeAlias = tuple[Function, Source | None]


class Picture(NamedTuple):
    """A grid whose `axes` are named, that of the `rows` first. Its columns count from 0.

    Each of `values` has a number for each cell, row by row. A cell's colour is that of its `colour` value, and below 0
    the cell is empty. It is marked with its `mark` value, if any. In `tip`, a name in braces is a value, or the cell's
    row or column.
    """

    title: str
    caption: str
    axes: tuple[str, str]
    rows: list[str]
    columns: int
    values: dict[str, list[int]]
    colour: str
    tip: str
    mark: str = ""


def pictures_of(versions: Sequence[Version], warp_size: int) -> list[Picture]:
    return [*_layouts(versions, warp_size), *_allreduces(versions, warp_size)]


def _allreduces(versions: Sequence[Version], warp_size: int) -> list[Picture]:
    """Draw the allreduces of the last of a function's versions that has any."""
    found: list[Picture] = []
    for function, source in reversed(dict(versions).items()):
        with suppress(Diagnostic):  # one that the passes refuse has no picture
            for kernel in kernels(function.body):
                shape = {axis: build.int_value(kernel.extent(axis)) or 1 for axis in THREAD_AXES}
                for stmt, above in paths(kernel.body) if prod(shape.values()) <= MAX_THREADS else ():
                    if isinstance(stmt, Allreduce):
                        place = f", line {source.locate(stmt.span[0])[0]}" if source and stmt.span else ""
                        found.append(_allreduce(f"{function.name}{place}", stmt, shape, above, warp_size))
        if found:
            break
    return found


def _allreduce(place: str, stmt: Allreduce, shape: dict[str, int], above: Body, warp_size: int) -> Picture:
    """Draw a row for each warp that takes part."""
    group, first = group_around(stmt, above, shape, warp_size)
    threads = _participants(stmt, above, shape, range(first, first + group.threads))
    numbers, groups = dict[int, int](), dict[int, int]()
    for thread in threads:
        own = thread - first
        leader = own - sum(own // digit.stride % digit.extent * digit.stride for digit in group.digits)
        groups[thread] = numbers.setdefault(leader, len(numbers))
    warps = sorted({thread // warp_size for thread in threads})
    cells = [warp * warp_size + lane for warp in warps for lane in range(warp_size)]
    x, y, _ = sizes = list(shape.values())
    values = {"thread": cells, "group": [groups.get(thread, -1) for thread in cells]}
    values |= {"x": [each % x for each in cells], "y": [each // x % y for each in cells]}
    values |= {"z": [each // x // y for each in cells]}
    rank = max((at + 1 for at, size in enumerate(sizes) if size > 1), default=1)
    index = f" (threadIdx {', '.join(('{x}', '{y}', '{z}')[:rank])})" * (rank > 1)
    caption = f"{count(len(threads), 'thread')} of a block of {' x '.join(map(str, sizes[:rank]))}, "
    caption += (
        f"in {count(len(numbers), 'group')} of {len(group.offsets())} over {', '.join(map(spell, stmt.threads))}. "
    )
    caption += "Each group lies in one warp." if group.is_within_warps else "Groups cross warps."
    title = f"Allreduce of {', '.join(dict.fromkeys(result.buffer.name for result in stmt.results))} ({place})"
    tip = f"thread {{thread}}{index}: group {{group}}"
    return Picture(title, caption, ("warp", "lane"), [*map(str, warps)], warp_size, values, "group", tip, "thread")


def _participants(stmt: Allreduce, above: Body, shape: dict[str, int], threads: range) -> Sequence[int]:
    """Return those of some threads that pass the tests of their numbers around an allreduce."""
    with suppress(Diagnostic):
        active = ActiveThreads(above[:1]).of(stmt, above)
        if active.block == prod(shape.values()) and active.mask:
            return [thread for thread in threads if active.mask >> thread & 1]
    return threads


def _layouts(versions: Sequence[Version], warp_size: int) -> Iterator[Picture]:
    """Draw the fragments of the last of a function's versions that has layouts."""
    for function in reversed(dict(versions)):
        if allocs := [stmt for stmt in walk(function.body) if isinstance(stmt, Alloc) and stmt.layout]:
            with suppress(Diagnostic):  # without its first thread, a layout's numbers would not be the block's
                owners = Fragments(TileProgram(function, warp_size)).threads
                for alloc in allocs:
                    with suppress(Diagnostic, NotEvaluable):
                        yield _layout(function, alloc, owners.get(alloc.buffer, range(0)).start)
            return


def _layout(function: Function, alloc: Alloc, first_thread: int) -> Picture:
    layout, shape, name = alloc.layout, shape_of(alloc), alloc.buffer.name
    assert layout is not None
    columns = min(shape[-1] if shape else 1, _MAX_COLUMNS)
    rows = list(islice(product(*map(range, shape[:-1])), _MAX_CELLS // columns))
    points = [(*row, column)[: len(shape)] for row in rows for column in range(columns)]
    indices = dict(zip(layout.indices, zip(*points, strict=True), strict=True)) | {layout.replica: (0,) * len(points)}
    threads, slots = ([*map(int, tabulate(each, indices, len(points)))] for each in (layout.thread, layout.slot))
    copies = f"the first of {layout.replicas} copies" if layout.replicas > 1 else ""
    caption = f"{' x '.join(map(str, shape)) or 1} elements, coloured by the thread that holds {copies or 'them'}. "
    caption += f"Only the first {len(rows)} x {columns} are drawn. " * (len(points) < prod(shape))
    caption += Speller().fragment(layout) + f" counts from thread {first_thread}." * bool(first_thread)
    *outer, inner = [index.name for index in layout.indices] or [""]
    return Picture(
        f"Layout of {name} ({function.name})",
        caption,
        (", ".join(outer), inner),
        [", ".join(map(str, row)) for row in rows],
        columns,
        {"thread": [first_thread + thread for thread in threads], "slot": slots},
        "thread",
        f"{name}[{'{row}, ' * bool(outer)}{{column}}]: thread {{thread}}, slot {{slot}}{f' ({copies})' * bool(copies)}",
    )
