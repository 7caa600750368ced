"""Maps the lines of a stage to the lines of the file that they come from."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Final

from irtool.diagnostics import Source, Span
from irtool.syntax.printer import Line

_CLAUSE: Final = re.compile(
    r"@|else:|with T\.init\(|T\.(?:where|reads|writes|sblock_attr)\(|T\.evaluate\(0\)$|}(?: else {)?$|#|//"
)


class Origins:
    """`lines` are those of the first stage that was read from a source."""

    def __init__(self, source: Source, lines: Sequence[Line]) -> None:
        self.source = source
        self._statements = sorted({line.span for line in lines if line.span})

    def number(self, span: Span | None) -> int:
        """Return the line on which the statement around a span starts, or 0."""
        if not span:
            return 0
        at = bisect_right(self._statements, span[0], key=lambda each: each[0])
        start, end = self._statements[at - 1] if at else span
        return self.source.locate(start if span[0] < end else span[0])[0]

    def text(self, number: int) -> str:
        return self.source.locate(self.source.line_start(number))[2]

    def lines_at(self, span: Span, lines: Sequence[Line]) -> list[int]:
        """Return the lines of a stage that a label belongs on: those whose statement most closely holds its span."""
        number, headless = self.number(span), set(clauses(lines))
        own = {at: line.span for at, line in enumerate(lines) if line.span and self.number(line.span) == number}
        own = {at: each for at, each in own.items() if at not in headless} or own
        sizes = {at: end - start for at, (start, end) in own.items() if start <= span[0] < end}
        closest = [at for at, size in sizes.items() if size == min(sizes.values())] or list(own)
        # A statement may have become many lines. Those that name what the label does are the likeliest.
        name = re.match(r"\w+", self.source.text[span[0] : span[1]])
        return [at for at in closest if name and re.search(rf"\b{name[0]}(_\w+)?\b", lines[at].text)] or closest


def clauses(lines: Sequence[Line]) -> Iterator[int]:
    """Yield the lines that have a statement's span but do not start it, such as `else:` or a function's attributes."""
    function = None
    for at, line in enumerate(lines):
        if line.text.startswith("def "):
            function = line.span
        elif line.span and (line.span == function or _CLAUSE.match(line.text)):
            yield at
