"""Questions about a function's lines that the reader asks before it comes to them."""

from bisect import bisect_right
from collections.abc import Iterator

from irtool.syntax.tree import Syntax


def _inside(line: Syntax) -> list[Syntax]:
    if line.kind == "if":
        return [*line.parts[1], *line.parts[2]]
    return line.parts[-1] if line.kind in ("for", "while", "with") else []


def nested(lines: list[Syntax]) -> Iterator[Syntax]:
    """Yield the statements at every depth, in the order of the text."""
    stack = lines[::-1]
    while stack:
        yield (line := stack.pop())
        stack += _inside(line)[::-1]


class Assignments:
    """Where each name is assigned."""

    def __init__(self, lines: list[Syntax]) -> None:
        self._starts: dict[str, list[int]] = {}
        for line in nested(lines):
            if line.kind == "assign" and line.parts[0].kind == "name":
                self._starts.setdefault(line.parts[0].parts, []).append(line.span[0])

    def follow(self, name: str, lines: list[Syntax], at: int) -> bool:
        """Tell whether the lines after one assign a name, at any depth."""
        starts = self._starts.get(name, [])
        later = bisect_right(starts, lines[at].span[0])
        if later == len(starts):
            return False
        last = lines[-1]
        while last.kind in ("for", "while", "with", "if"):
            last = (last.parts[2] or last.parts[1] if last.kind == "if" else last.parts[-1])[-1]
        return starts[later] <= last.span[0]
