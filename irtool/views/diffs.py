"""A diff for a terminal: unified or side by side, with the tokens that changed marked inside their lines.

It uses only the terminal's own colours, and no background, so that it suits light and dark themes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import Final, NamedTuple

from irtool.diagnostics import count
from irtool.diff.alignment import Alignment, Row, align, changed_tokens
from irtool.diff.unified import unified_diff
from irtool.syntax.printer import Line
from irtool.views.code import highlight
from irtool.views.reports import printable
from irtool.views.styled import Styled, columns, joined, wrapped

_EDITS: Final = ("changed", "removed", "added")
_SIGNS: Final = {"-": "bold red", "+": "bold green", "~": "bold yellow"}
_MARKS: Final = {"-": "red reverse", "+": "green reverse", "~": "yellow underline"}
_MAX_RENAMES: Final = 12


class DiffStyle(NamedTuple):
    """Without a `width`, the diff is the plain unified one."""

    width: int | None = None
    context: int = 3
    side_by_side: bool = False


def show_diff(
    title: str,
    names: tuple[str, str],
    before: Sequence[Line],
    after: Sequence[Line],
    style: DiffStyle,
    language: str = "tir",
) -> Styled:
    """Return the diff, or nothing if the text is the same. A terminal gets the `title`, and a pipe the `names`."""
    if style.width is None:
        old, new = ([f"{'    ' * line.depth}{line.text}" for line in lines] for lines in (before, after))
        text = unified_diff(old, new, (printable(names[0]), printable(names[1])), style.context)
        return [(text, "")] if text else []
    alignment = align(before, after)
    kinds = Counter(_kind(alignment, row) for row in alignment.rows)
    del kinds["same"]
    if not kinds:
        return []
    summary = ", ".join(
        f"{kinds[kind]:,} {kind}" for kind in (*_EDITS, "renamed", "indented", "dedented") if kinds[kind]
    )
    head = f"{printable(title)} "
    rule = "─" * max(2, style.width - columns(head) - len(summary) - 4)
    lines = wrapped([("── ", "dim"), (head, "bold"), (f"{rule} {summary}", "dim")], style.width, 3)
    if renames := [f"{old} → {new}" for old, new in alignment.renames]:
        listed = ", ".join(renames[:_MAX_RENAMES]) + ", ..." * (len(renames) > _MAX_RENAMES)
        lines += wrapped([("renamed: ", "dim"), (listed, "yellow")], style.width, 2)
    return joined([*lines, *_Table(alignment, style, style.width, language).lines()])


def _kind(alignment: Alignment, row: Row) -> str:
    is_dedented = row.kind == "indented" and alignment.before[row.before].depth > alignment.after[row.after].depth
    return "dedented" if is_dedented else row.kind


@lru_cache(1 << 14)
def _code(text: str, other: str | None, sign: str, language: str) -> Styled:
    """Colour a line. With `other`, the tokens that it does not share with that line are marked."""
    if other is None:
        pieces = [(text, False)]
    else:
        pieces = changed_tokens(text, other)[0] if sign == "-" else changed_tokens(other, text)[1]
    dim = " dim" * (sign not in _SIGNS)
    made: Styled = []
    for piece, is_own in pieces:
        made += (
            [(piece, _MARKS[sign])]
            if is_own
            else [(part, (style + dim).strip()) for part, style in highlight(piece, language)]
        )
    return [piece for piece in made if piece[0]]


class _Table:
    def __init__(self, alignment: Alignment, style: DiffStyle, width: int, language: str) -> None:
        self.alignment = alignment
        self.language = language
        self.style = style
        self.width = width
        self.digits = len(str(max(len(alignment.before), len(alignment.after))))

    def lines(self) -> Iterator[Styled]:
        rows, context = self.alignment.rows, self.style.context
        shown = bytearray(len(rows))
        # With nothing else to show, the renamed lines are the news.
        news = _EDITS if any(row.kind in _EDITS for row in rows) else ("renamed", "indented")
        for at, row in enumerate(rows):
            if row.kind in news:
                start, stop = max(0, at - context), min(len(rows), at + context + 1)
                shown[start:stop] = b"\1" * (stop - start)
        for is_shown, numbers in groupby(range(len(rows)), shown.__getitem__):
            run = [rows[at] for at in numbers]
            if is_shown or len(run) == 1:
                yield from self._side_by_side(run) if self.style.side_by_side else self._unified(run)
            else:
                kinds = Counter(_kind(self.alignment, row) for row in run)
                said = ", ".join(
                    f"{count(number, 'line')} {'the same' if kind == 'same' else kind}"
                    for kind, number in kinds.items()
                )
                yield from wrapped([(f"{'⋯':>{self.digits}} {said}", "dim")], self.width, self.digits + 1)

    def _cell(self, row: Row, is_after: bool, numbers: Sequence[int], width: int) -> list[Styled]:
        """Return one side of a row, wrapped to a width."""
        before, after = self.alignment.before[row.before], self.alignment.after[row.after]
        line, other = (after, before) if is_after else (before, after)
        sign = {"same": " ", "renamed": "~", "indented": ">" if after.depth > before.depth else "<"}.get(
            row.kind, "-+"[is_after]
        )
        sign = sign if is_after or sign not in "<>" else " "
        gutter = " ".join(f"{at + 1 if at >= 0 else '':>{self.digits}}" for at in numbers)
        room = max(12, width - len(gutter) - 3)
        indent = min(2 * line.depth, room // 2)
        code = _code(
            line.text,
            other.text if row.kind in ("changed", "renamed") else None,
            "-" if sign == "~" and not is_after else sign,
            self.language,
        )
        mark = (sign, _SIGNS.get(sign, "cyan"))
        return [
            [
                (" " * len(gutter) if at else gutter, "dim"),
                (" ", ""),
                ("┆", mark[1]) if at and sign in _SIGNS else (" ", "") if at else mark,
                (" " * (indent + 1), ""),
                *part,
            ]
            for at, part in enumerate(wrapped(code, room - indent, 4))
        ]

    def _unified(self, run: list[Row]) -> Iterator[Styled]:
        for is_edit, rows in groupby(run, lambda row: row.kind in _EDITS):
            edits = list(rows)
            for row in (row for row in edits if is_edit and row.before >= 0):
                yield from self._cell(row, False, (row.before, -1), self.width)
            for row in (row for row in edits if row.after >= 0):
                yield from self._cell(row, True, (-1 if is_edit else row.before, row.after), self.width)

    def _side_by_side(self, run: list[Row]) -> Iterator[Styled]:
        half = (self.width - 3) // 2
        for row in run:
            cells = (
                self._cell(row, side, (at,), half) if at >= 0 else []
                for side, at in ((False, row.before), (True, row.after))
            )
            for left, right in zip_longest(*cells, fillvalue=list[tuple[str, str]]()):
                yield [*left, (" " * (half - sum(columns(text) for text, _ in left)), ""), (" │ ", "dim"), *right]
