"""Applies each reduction wherever the oracle accepts it, until none is accepted anywhere."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeVar

from irtool.ir.nodes import Function, Module
from irtool.ir.traverse import replace
from irtool.ir.verify import Verifier
from irtool.progress import listening, part
from irtool.shrink import statements, terms
from irtool.shrink.candidates import Candidate, Current
from irtool.shrink.speculation import in_order
from irtool.shrink.statements import Chosen

Evidence = TypeVar("Evidence")


class Oracle(Protocol[Evidence]):
    """Says which candidates still show what the `first` does. `test` may run in another process."""

    first: Candidate
    links: bool
    """Whether candidates are read as linked functions."""
    keeps_signature: bool
    needed: frozenset[int]
    """The lines of the first that no candidate can do without."""
    scalars: dict[str, float]
    """Values for symbolic sizes that are likely to pass."""

    def test(self, candidate: Candidate) -> Evidence | None: ...

    def accept(self, evidence: Evidence) -> None: ...

    def confirms(self, candidate: Candidate) -> bool:
        """Test the result, if `test` took a short cut. After a failure it takes none."""


class _Reduction(NamedTuple):
    """One that `joins` its edits may make those of several places at once."""

    name: str
    edit: Callable[[Current, Chosen], Candidate | None]
    joins: bool


def _of_module(edit: Callable[[Module, Chosen], Module], name: str, joins: bool = True) -> _Reduction:
    def edited(current: Current, chosen: Chosen) -> Candidate | None:
        module = edit(current.module, chosen)
        for function in module.functions:
            Verifier().verify(function)
        return current.smaller(module)

    return _Reduction(name, edited, joins)


def _of_functions(edit: Callable[[Function, Chosen], Function], name: str, joins: bool = True) -> _Reduction:
    def edited(module: Module, chosen: Chosen) -> Module:
        return replace(module, functions=tuple(edit(each, chosen) for each in module.functions))

    return _of_module(edited, name, joins)


def _of_text(edit: Callable[[str, Chosen], str], name: str) -> _Reduction:
    def edited(current: Current, chosen: Chosen) -> Candidate:
        return current.candidate._replace(text=edit(current.candidate.text, chosen))

    return _Reduction(name, edited, joins=False)


def _tiers(oracle: Oracle[Evidence]) -> list[list[_Reduction]]:
    """Return the reductions in order. The costlier ones of a tier wait until those before it have nothing to do."""
    dead_code = _of_functions(statements.dead_code, "dead code")
    scalars = partial(statements.scalars, values=oracle.scalars)
    signature = [_of_functions(statements.parameters, "parameters"), _of_functions(scalars, "sizes", joins=False)]
    return [
        [
            _of_module(statements.functions, "functions"),
            _of_functions(statements.hints, "hints"),
            _of_functions(statements.statements, "statements"),
            dead_code,
            _of_functions(terms.values, "values"),
            _of_functions(statements.buffers, "buffers"),
            dead_code,
            *([] if oracle.keeps_signature else signature),
            _of_functions(statements.nests, "loops"),
            _of_functions(statements.names, "lets"),
            _of_functions(statements.views, "views"),
            _of_functions(terms.arithmetic, "arithmetic"),
        ],
        [_of_functions(terms.parts, "terms", joins=False), _of_functions(terms.constants, "terms", joins=False)],
        [_of_text(terms.equal_numbers, "extents"), _of_text(terms.numbers, "extents")],
    ]


class Search:
    """`best` is the smallest text so far, and `improved` is given each new one."""

    def __init__(self, oracle: Oracle[Evidence], jobs: int, improved: Callable[[str], None]) -> None:
        self._oracle: Oracle[Any] = oracle
        self._jobs, self._improved = jobs, improved
        self._current = Current(oracle.first, oracle.links)
        self._tried = {hash(oracle.first.text)}
        self.tests = 0

    @property
    def best(self) -> str:
        return self._current.candidate.text

    def run(self) -> None:
        tiers = _tiers(self._oracle)
        while any(sum(map(self._reduce, tier)) for tier in tiers):
            pass
        with listening(None):
            is_confirmed = self._oracle.confirms(self._current.candidate)
        if not is_confirmed:
            self._current, self._tried = Current(self._oracle.first, self._oracle.links), set()
            self.run()

    def _reduce(self, reduction: _Reduction) -> bool:
        """Go through a reduction's places, in runs that double after a success and halve after a failure."""
        before, start, length = self._current, 0, 0
        while step := self._first_success(reduction, start, length):
            start, length = step[0], 2 * step[1]
        return self._current is not before

    def _first_success(self, reduction: _Reduction, start: int, length: int) -> tuple[int, int] | None:
        with closing(in_order(self._test, self._attempts(reduction, start, length), self._jobs)) as results:
            for (candidate, run), evidence in results:
                self._tried.add(hash(candidate.text))
                self.tests += 1
                if evidence:
                    self._oracle.accept(evidence)
                    self._current = Current(candidate, self._oracle.links)
                    self._improved(candidate.text)
                self._show(reduction.name)
                if evidence:
                    return run
        return None

    def _test(self, attempt: tuple[Candidate, tuple[int, int]]) -> object:
        with listening(None):
            return self._oracle.test(attempt[0])

    def _attempts(self, reduction: _Reduction, start: int, length: int) -> Iterator[tuple[Candidate, tuple[int, int]]]:
        """Yield what to try if all before it fail. With no `length`, the first run is of all the places."""
        places, offered = self._edited(reduction, range(0))[1], set[int]()
        length = min(length or places, places - start) if reduction.joins else 1
        while start < places:
            candidate = self._edited(reduction, range(start, start + length))[0]
            if candidate and self._oracle.needed.issubset(candidate.origins):
                key = hash(candidate.text)
                if key not in self._tried and key not in offered:
                    offered.add(key)
                    yield candidate, (start, length)
            start, length = (start, length // 2) if length > 1 else (start + 1, 1)

    def _edited(self, reduction: _Reduction, run: range) -> tuple[Candidate | None, int]:
        """Return the edit of some places, and how many places there were."""
        places = count()
        try:
            candidate = reduction.edit(self._current, lambda: next(places) in run)
        except Exception:  # an edit knows nothing of what an operation asks of its operands, so it may make no sense
            candidate = None
        return candidate, next(places)

    def _show(self, name: str) -> None:
        lines, first = self.best.count("\n"), len(self._oracle.first.origins)
        with part(max(0, first - lines), first, f"{lines:,} lines, {self.tests:,} tests: {name}"):
            pass
