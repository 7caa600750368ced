"""Renders styled text as plain text or with terminal colours. rich is imported only where it is needed."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate, zip_longest
from typing import TypeAlias

Styled: TypeAlias = list[tuple[str, str]]
"""Pieces of text, each with a rich style, or "" for none."""


def render(pieces: Iterable[tuple[str, str]], color: bool) -> str:
    if not color:
        return "".join(text for text, _ in pieces)
    return "".join([(codes := _codes(style))[0] + text + codes[1] if style else text for text, style in pieces])


@cache
def _codes(style: str) -> list[str]:
    from rich.color import ColorSystem
    from rich.style import Style

    return Style.parse(style).render("\0", color_system=ColorSystem.STANDARD).split("\0")


def columns(text: str) -> int:
    """Return how wide a terminal shows a text."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], right: int, styles: Sequence[str] = ()) -> Styled:
    """Lay out columns. Those from `right` on hold numbers, and are aligned that way. `styles` are the rows'."""
    lines = [header, *rows]
    widths = [max(map(columns, column)) for column in zip(*lines, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            (cell.rjust if at >= right else cell.ljust)(width + len(cell) - columns(cell))
            for at, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return "  ".join(padded).rstrip()

    styled = zip_longest(map(line, lines), ["bold", *styles], fillvalue="")
    return [piece for text, style in styled for piece in ((text, style), ("\n", ""))]


def wrapped(pieces: Styled, width: int, hang: int) -> list[Styled]:
    """Break a line at blanks, else after brackets, else anywhere. Later lines start with `hang` blanks."""
    text = "".join([text for text, _ in pieces])
    if columns(text) <= width:
        return [pieces]
    ends, start = list[int](), 0
    edges = range(len(text) + 1) if text.isascii() else list(accumulate(map(columns, text), initial=0))
    while edges[-1] - edges[start] > (room := max(4, width - hang * bool(ends))):
        stop = bisect_right(edges, edges[start] + room) - 1
        half = (start + stop) // 2
        after_blank = min(text.rfind(" ", half, stop + 1) + 1, stop)
        ends.append(start := after_blank or max(text.rfind(bracket, half, stop) for bracket in "([") + 1 or stop)
    lines: list[Styled] = [[]]
    at = 0
    for part, style in pieces:
        while len(lines) <= len(ends) and at + len(part) > (end := ends[len(lines) - 1]):
            lines[-1].append((part[: end - at], style))
            lines.append([(" " * hang, "")])
            part, at = part[end - at :], end
        lines[-1].append((part, style))
        at += len(part)
    return lines


def joined(lines: Iterable[Styled]) -> Styled:
    return [piece for line in lines for piece in (*line, ("\n", ""))]
