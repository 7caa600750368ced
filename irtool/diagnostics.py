"""Errors that point at the user's text."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Final, Literal, TypeAlias

Span: TypeAlias = tuple[int, int]
"""Start and end offsets in a `Source`'s text."""

Code: TypeAlias = Literal[
    "syntax",
    "type",
    "illegal",
    "unsupported",
    "limit",
    "mismatch",
    "out-of-bounds",
    "uninitialized",
    "race",
    "divergent-barrier",
    "deadlock",
    "bad-shuffle",
]

MAX_FAULTS: Final = 10
"""How many of a file's mistakes are reported at once."""


class Source:
    """A named text."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.notes: list[str] = []
        """What its reader has to tell the user."""
        # The grammar learns of a line's indentation from the newline before it, so the first line gets one too.
        self.text = f"\n{text}\n"

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    @cached_property
    def _length(self) -> int:
        return len(self.text.rstrip())

    def place(self, offset: int) -> str:
        return f"{self.name}:{self.locate(offset)[0]}"

    def line_start(self, number: int) -> int:
        """Return the offset of a line, counted from 1."""
        return self._line_ends[max(1, min(number, len(self._line_ends))) - 1] + 1

    def locate(self, offset: int) -> tuple[int, int, str]:
        """Return the line number, the column (both from 1) and the line itself."""
        offset = max(1, min(offset, self._length))
        number = bisect_left(self._line_ends, offset)
        start = self._line_ends[number - 1] + 1
        return number, offset - start + 1, self.text[start : self.text.find("\n", start)]


class Diagnostic(Exception):
    """A fault in the input, or a finding about it.

    `times` counts the repeats that were folded into it, and `others` holds what else the same run found. Of several
    sets of inputs that ran together, `trial` is the one that it showed on. `threads` are those that its labels name,
    by their numbers in that trial's launch.
    """

    def __init__(
        self,
        code: Code,
        message: str,
        span: Span | None,
        label: str = "",
        *,
        also: Iterable[tuple[Span | None, str]] = (),
        help: str = "",
        is_warning: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.labels = [(place, text) for place, text in ((span, label), *also) if place]
        self.help = help
        self.is_warning = is_warning
        self.notes: list[str] = []
        self.times = 1
        self.trial = 0
        self.threads: list[int] = []
        self.others: list[Diagnostic] = []
        self.source: Source | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Diagnostic, (self.code, self.message, None), self.__dict__


def together(faults: Iterable[Diagnostic]) -> Diagnostic:
    """Return the first fault in the text, with the next few as its `others`. Those that say the same are one."""
    kept: dict[object, Diagnostic] = {}
    every = [each for fault in faults for each in (fault, *fault.others)]
    for fault in sorted(every, key=lambda fault: fault.labels[0][0][0] if fault.labels else 0):
        fault.others = []
        is_about_a_name = fault.message.startswith(("unknown name", "this kernel depends"))
        kept.setdefault(fault.message if is_about_a_name else (fault.message, *fault.labels), fault)
    first, *rest = list(kept.values())[:MAX_FAULTS]
    first.others = rest
    return first


class UsageError(Exception):
    """A request that cannot be served, whatever the input says: an unknown pass, a missing size."""


class InternalError(Exception):
    """A bug in irtool. `text` is the IR that brings it out when given to the pass `step`."""

    def __init__(self, step: str, text: str) -> None:
        super().__init__(f"the pass {step} failed")
        self.step = step
        self.text = text

    def __reduce__(self) -> tuple[Any, ...]:
        return InternalError, (self.step, self.text)


@contextmanager
def located_in(source: Source | None) -> Iterator[None]:
    """Say which text the spans of a diagnostic raised inside belong to."""
    try:
        yield
    except Diagnostic as error:
        locate([error], source)
        raise


def locate(findings: Iterable[Diagnostic], source: Source | None) -> None:
    for finding in findings:
        finding.source = finding.source or source
        locate(finding.others, source)


def suggest(word: str, known: Iterable[str], closeness: float = 0.6) -> str:
    """Return "did you mean ...?" for the nearest known word, or nothing."""
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in sorted(known)}
    near = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=closeness)
    return f"did you mean `{by_lower_case[near[0]]}`?" if near else ""


def count(number: int, one: str, many: str = "") -> str:
    """Return "1 index" or "2 indices"."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"
