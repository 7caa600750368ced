"""Text with styles, which becomes plain text or terminal colours. rich is imported only for the latter."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import zip_longest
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


def table(header: Sequence[str], rows: Iterable[Sequence[str]], right: int, styles: Sequence[str] = ()) -> Styled:
    """Lay out columns. Those from `right` on hold numbers, and are aligned that way. `styles` are the rows'."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.rjust(width) if at >= right else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return "  ".join(padded).rstrip()

    styled = zip_longest(map(line, lines), ["bold", *styles], fillvalue="")
    return [piece for text, style in styled for piece in ((text, style), ("\n", ""))]


def wrapped(pieces: Styled, width: int, hang: int) -> list[Styled]:
    """Break a line at blanks, or anywhere if it must. The lines after the first start with `hang` blanks."""
    text = "".join([text for text, _ in pieces])
    if len(text) <= width:
        return [pieces]
    ends, start = list[int](), 0
    while len(text) - start > (room := max(4, width - hang * bool(ends))):
        blank = text.rfind(" ", start + room // 2, start + room + 1)
        ends.append(start := min(blank + 1, start + room) if blank > 0 else start + room)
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
