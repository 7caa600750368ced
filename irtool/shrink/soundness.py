"""Keeps a sound source sound. Otherwise a search could blame a compiler for a fault of its own making."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

from irtool import api
from irtool.check.verdicts import Verdict
from irtool.runtime.backends import MAX_WORK
from irtool.shrink.candidates import Candidate, read

_LEAST_WORK: Final = 1 << 22
_STEP: Final = 8
_OF_INPUTS: Final = ("inputs", "target", "seed", "trials")


def enough_work(suffices: Callable[[int], bool], most: int) -> int:
    """Return a limit on the simulator's work that soon stops a loop which an edit has made endless."""
    work = _LEAST_WORK
    while work < most and not suffices(work):
        work *= _STEP
    return min(most, 4 * work)


def doubts(*verdicts: Verdict | None) -> Counter[str]:
    """Count what is short of a finding, and what no edit may add: gaps, and races that change no value."""
    found = Counter[str]()
    for verdict in filter(None, verdicts):
        others = verdict.error.others if verdict.error else []
        found["gaps"] += len(verdict.gaps)
        found["races"] += sum(each.is_warning and each.code == "race" for each in (*verdict.warnings, *others))
    return found


class Soundness:
    """The first candidate `is_sound` if it has no finding: through irtool's own passes, or else as it is written."""

    def __init__(self, first: Candidate, options: Mapping[str, Any]) -> None:
        self._options = {name: options[name] for name in _OF_INPUTS if name in options}
        self._work: int = options.get("max_work", MAX_WORK)
        self._passes: str | None = None
        if (found := self._doubts(first, self._work)) is None or found["gaps"]:
            self._passes = "none"
            found = self._doubts(first, self._work)
        self._allowed, self.is_sound = found or Counter(), found is not None
        if self.is_sound:
            self._work = enough_work(partial(self._holds, first), self._work)

    def _doubts(self, candidate: Candidate, work: int) -> Counter[str] | None:
        """Return None for a finding."""
        try:
            verdicts = api.check(read(candidate, links=True), passes=self._passes, max_work=work, **self._options)
        except Exception:  # what cannot be checked is not known to be sound
            return None
        return None if any(each.error for each in verdicts) else doubts(*verdicts)

    def _holds(self, candidate: Candidate, work: int) -> bool:
        return (found := self._doubts(candidate, work)) is not None and found <= self._allowed

    def holds(self, candidate: Candidate) -> bool:
        return not self.is_sound or self._holds(candidate, self._work)
