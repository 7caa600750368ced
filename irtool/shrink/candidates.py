"""The texts that a search goes through. Each line remembers which line of the first it came from."""

from functools import cached_property
from typing import Final, NamedTuple

from irtool import api
from irtool.diagnostics import Source
from irtool.ir.nodes import Const, Module
from irtool.ir.traverse import expressions_in, subexpressions, walk
from irtool.syntax.printer import module_lines, text_of

NAME: Final = "shrunk.tir"


class Candidate(NamedTuple):
    text: str
    origins: tuple[int, ...]
    """For each line, the number of the one that it came from, or 0."""


def first_candidate(module: Module) -> Candidate:
    text = api.text(module)
    return Candidate(text, tuple(range(1, text.count("\n") + 1)))


def read(candidate: Candidate, links: bool) -> Module:
    return api.read(Source(NAME, candidate.text), None, {}, links=links)


class Current:
    """The smallest candidate so far, which the reductions start from."""

    def __init__(self, candidate: Candidate, links: bool) -> None:
        self.candidate = candidate
        self.module = read(candidate, links)

    @cached_property
    def _size(self) -> tuple[int, ...]:
        return _size(self.module, self.candidate.text)

    def smaller(self, module: Module) -> Candidate | None:
        """Return the text of an edit of the module, unless that is no smaller."""
        lines, source = module_lines(module), self.module.source
        if source is None or _size(module, text := text_of(lines)) >= self._size:
            return None
        origins = self.candidate.origins
        return Candidate(text, tuple(origins[source.locate(each.span[0])[0] - 1] if each.span else 0 for each in lines))


def _size(module: Module, text: str) -> tuple[int, ...]:
    """Each accepted edit lowers this, so the search ends. A constant counts for less than a variable."""
    statements = [stmt for function in module.functions for stmt in walk(function.body)]
    terms = sum(1 if type(each) is Const else 2 for each in subexpressions(*expressions_in(statements)))
    return len(statements), text.count("\n"), terms, len(text)
