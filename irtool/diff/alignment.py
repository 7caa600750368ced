"""Pairs the lines of two stages, seeing through indentation and names.

Lines that are equal but for their indentation pair first. Between those, lines of one shape pair; they are renamed if
each old name is gone from its function, and each new one is new to it. What is left pairs by likeness, so that the
tokens that changed can be marked.
"""

import keyword
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final, Literal, NamedTuple

from rapidfuzz.distance import LCSseq

from irtool.diff.matching import Run, common_runs, gaps
from irtool.ir.nodes import Buffer, Var
from irtool.syntax.printer import Line

_STRING: Final = r'"(?:\\.|[^"\\])*"'
_TOKEN: Final = re.compile(rf"{_STRING}|\d[\w.]*(?:(?<=e)[-+]\d+)?|@?[^\W\d][\w.]*|\s+|[<>=!]=|<<|>>|//|.")
# A name of the user's: not a keyword, an attribute, a function or the name of an argument.
_NAME: Final = re.compile(rf"{_STRING}|(?<![\w.])(?!(?:{'|'.join(keyword.kwlist)}|T|I|range)\b)([^\W\d]\w*)\b(?!=[^=])")
_LEAST_LIKENESS: Final = 0.5
_MAX_PAIRS: Final = 2500

Pieces = list[tuple[str, bool]]
Kind = Literal["same", "indented", "renamed", "changed", "removed", "added"]


class Row(NamedTuple):
    """The number of a line before and after, from 0. One that is missing is -1."""

    kind: Kind
    before: int
    after: int


class Alignment(NamedTuple):
    """`renames` holds each pair of an old name and a new one."""

    before: Sequence[Line]
    after: Sequence[Line]
    rows: list[Row]
    renames: list[tuple[str, str]]


@lru_cache(1 << 16)
def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


@lru_cache(1 << 16)
def _names(text: str) -> list[str]:
    return list(filter(None, _NAME.findall(text)))


@lru_cache(1 << 16)
def shape(text: str) -> str:
    """Return a line without its names."""
    return _NAME.sub(lambda match: "_" if match[1] else match[0], text)


def _declared(lines: Sequence[Line]) -> list[set[str]]:
    """Return, for each line, the names that its function declares; or uses, if the lines are plain text."""
    found, names, is_plain = [], set[str](), not any(line.names for line in lines)
    for line in lines:
        names = set() if line.text.startswith("def ") else names
        if is_plain:
            names.update(_names(line.text))
        elif line.names:
            names.update(name for symbol, name in line.names if isinstance(symbol, (Var, Buffer)))
        found.append(names)
    return found


def align(before: Sequence[Line], after: Sequence[Line]) -> Alignment:
    old, new = [line.text for line in before], [line.text for line in after]
    old_names, new_names = _declared(before), _declared(after)
    rows: list[Row] = []
    renames: dict[tuple[str, str], None] = {}
    for removed, added, (i, j, length) in gaps(common_runs(old, new)):
        for gone, come, (k, m, alike) in gaps(_same_shapes(old, new, removed, added)):
            rows += _by_likeness(old, new, removed[gone.start : gone.stop], added[come.start : come.stop])
            for a, b in zip(removed[k : k + alike], added[m : m + alike], strict=True):
                pairs = [(x, y) for x, y in zip(_names(old[a]), _names(new[b]), strict=True) if x != y]
                is_renamed = all(x not in new_names[b] and y not in old_names[a] for x, y in pairs)
                renames |= dict.fromkeys(pairs if is_renamed else ())
                rows.append(Row("renamed" if is_renamed else "changed", a, b))
        rows += [
            Row("same" if before[i + n].depth == after[j + n].depth else "indented", i + n, j + n)
            for n in range(length)
        ]
    return Alignment(before, after, rows, list(renames))


def _same_shapes(old: list[str], new: list[str], removed: range, added: range) -> list[Run]:
    if not (removed and added):
        return [(len(removed), len(added), 0)]
    return common_runs([shape(old[at]) for at in removed], [shape(new[at]) for at in added])


def _by_likeness(old: list[str], new: list[str], removed: range, added: range) -> Iterator[Row]:
    """Pair the two lines that are most alike, and then those before and after them."""
    if len(removed) * len(added) > _MAX_PAIRS:  # too many to try all: each half goes with its own
        halves = ((side[: len(side) // 2], side[len(side) // 2 :]) for side in (removed, added))
        for gone, come in zip(*halves, strict=True):
            yield from _by_likeness(old, new, gone, come)
        return
    likeness = {(a, b): _likeness(old[a], new[b]) for a in removed for b in added}
    chosen: list[tuple[int, int]] = []
    for a, b in sorted(
        (pair for pair, value in likeness.items() if value >= _LEAST_LIKENESS), key=lambda pair: -likeness[pair]
    ):
        if all((a - i) * (b - j) > 0 for i, j in chosen):
            chosen.append((a, b))
    i, j = removed.start, added.start
    for a, b in (*sorted(chosen), (removed.stop, added.stop)):
        yield from (Row("removed", at, -1) for at in range(i, a))
        yield from (Row("added", -1, at) for at in range(j, b))
        if a < removed.stop:
            yield Row("changed", a, b)
        i, j = a + 1, b + 1


@lru_cache(1 << 16)
def _words(text: str) -> list[str]:
    """Punctuation makes any two lines look alike."""
    return [token for token in tokens(text) if token not in " ()[],:"]


def _likeness(a: str, b: str) -> float:
    """A line that has only grown, or shrunk, is still much like what it was."""
    first, second = _words(a), _words(b)
    common = LCSseq.similarity(first, second)
    return max(
        2 * common / (len(first) + len(second) or 1), _LEAST_LIKENESS * (common == min(len(first), len(second)) > 3)
    )


def changed_tokens(a: str, b: str) -> tuple[Pieces, Pieces]:
    """Return each of two lines in pieces, and whether each piece is its own. A lone blank or comma joins two."""
    sides = tokens(a), tokens(b)
    pieces: tuple[Pieces, Pieces] = [], []
    for gone, come, (i, _, length) in gaps(common_runs(*sides)):
        common = "".join(sides[0][i : i + length])
        is_between = not common.strip(" ,") and i + length < len(sides[0])
        for side, part, made in zip(sides, (gone, come), pieces, strict=True):
            made += [("".join(side[part.start : part.stop]), True), (common, is_between and bool(part))]
    return pieces
