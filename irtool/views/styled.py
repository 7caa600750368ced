"""Text with styles, which becomes plain text or terminal colours. rich is imported only for the latter."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TypeAlias

Styled: TypeAlias = list[tuple[str, str]]
"""Pieces of text, each with a rich style, or "" for none."""


def render(pieces: Iterable[tuple[str, str]], color: bool) -> str:
    if not color:
        return "".join(text for text, _ in pieces)
    from rich.color import ColorSystem
    from rich.style import Style

    return "".join(
        Style.parse(style or "none").render(text, color_system=ColorSystem.STANDARD) for text, style in pieces
    )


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
