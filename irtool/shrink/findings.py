"""The oracle that asks `check`: a candidate must have the same finding, at the same stage and the same statements."""

import re
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

from irtool import api
from irtool.check.stages import INPUT, LOWERED
from irtool.check.verdicts import Verdict
from irtool.diagnostics import Diagnostic, InternalError, Source
from irtool.ir.equal import structurally_equal
from irtool.ir.nodes import Module
from irtool.ir.traverse import replace
from irtool.runtime.backends import MAX_WORK
from irtool.shrink.candidates import Candidate, first_candidate, read
from irtool.shrink.soundness import Soundness, doubts, enough_work

_PARTICULARS: Final = re.compile(r"`[^`]*`|\w*\[[-\d, ]*\]|\([-\d, ]*\)|-?\d[\d,.]*(?:e[+-]\d+)?")
_TOLERANCE: Final = re.compile(r", to within \S+$")
CRASH: Final = "crash"


class NothingToShrink(Exception):
    """The input does not fail. `gaps` are what a check of it left open, and `output` is what a test printed."""

    def __init__(self, message: str, gaps: Sequence[Diagnostic] = (), output: str = "") -> None:
        super().__init__(message)
        self.gaps, self.output = gaps, output


class Finding(NamedTuple):
    """`kind` is the message without names and numbers, and `lines` are the first candidate's that it points at.
    Their order tells a read before a write from one after it.

    Of an access out of bounds, `kind` has the sides on which it is outside the `shape`, and `times` counts it.
    """

    code: str
    stage: str
    kind: str
    lines: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    times: int = 1


class _Outcome(NamedTuple):
    findings: list[Finding]
    verdict: Verdict | None = None


class SameFinding:
    """`options` are those of `api.check`."""

    links = True

    def __init__(self, module: Module, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        self.keeps_signature = bool(options.get("against") or options.get("reference"))
        self.first, self._limit = first_candidate(self._at_fault(module)), options.get("max_work", MAX_WORK)
        self._signature = _signature(read(self.first, self.links))
        self._is_alone = False
        """Whether candidates are checked without the source. A fault seldom needs it, and it takes most of the time."""
        findings, verdict = self._outcome(self.first, self._limit)
        if not findings:
            raise api.UsageError("the finding does not show in the text that `irtool fmt` prints for this file")
        self.finding = self._original = findings[0]
        self._codes, self._doubts = Counter(each.code for each in findings), doubts(verdict)
        self._is_of_a_pass = self.finding.stage != INPUT and not options.get("against")
        self.needed, inputs = frozenset(self.finding.lines) - {0}, (verdict and verdict.inputs) or {}
        self.scalars = {name: value.item() for name, value in inputs.items() if not value.ndim}
        self._is_alone = bool(options.get("against")) and self.finding.stage == LOWERED
        self._is_alone = self._is_alone and bool(self._same(self.first, self._limit))
        self._work = self._enough_work()
        is_pinned = self.finding.code == "mismatch" and self.keeps_signature and not self._is_of_a_pass
        self._trial = inputs if is_pinned and self._same(self.first, self._work, inputs=inputs) else None
        """The inputs of a wrong value that must stay. Most candidates fail on those alone, and far sooner."""
        self._soundness = Soundness(self.first, options) if self._is_of_a_pass else None

    def _at_fault(self, module: Module) -> Module:
        """Return the first function that has a finding, by itself."""
        verdicts, source = [], self._options.get("against")
        if self._options.get("reference") and len(module.functions) > 1:
            api.check(module, **self._options)  # which asks for one
        for function in module.functions:
            alone = replace(module, functions=(function,), verbatim=())
            if source and len(source.functions) > 1:
                self._options["against"] = replace(api.select(source, function.name), verbatim=())
            try:
                verdicts += api.check(alone, **self._options)
            except InternalError:
                return alone
            if verdicts[-1].error:
                return alone
        gaps = [*module.faults.values(), *(gap for each in verdicts for gap in each.gaps)]
        raise NothingToShrink(f"it has no finding: `irtool check` says {'inconclusive' if gaps else 'ok'}", gaps)

    def _outcome(self, candidate: Candidate, work: int, **changes: object) -> _Outcome:
        module = api.whole(read(candidate, self.links))
        options: dict[str, Any] = {**self._options, **changes, "max_work": work}
        if self._is_alone:
            if not structurally_equal(_signature(module), self._signature):
                return _Outcome([])
            options |= {"against": None, "reference": None, "tensors": False, "passes": "none"}
        try:
            (verdict,) = api.check(module, **options)
        except InternalError as crash:
            cause = crash.__cause__ or crash
            frame = traceback.extract_tb(cause.__traceback__)[-1]
            return _Outcome([Finding(CRASH, crash.step, f"{type(cause).__name__} in {frame.name}")])
        if not verdict.error:
            return _Outcome([], verdict)
        stage, errors = verdict.rows[verdict.bad or 0].stage.name, [verdict.error, *verdict.error.others]
        stage = LOWERED if self._is_alone else stage
        if errors[0].source not in (module.source, None):
            raise api.UsageError("the finding is in the source that --against names: shrink that file")
        return _Outcome([self._finding(each, stage, candidate) for each in errors if not each.is_warning], verdict)

    def _finding(self, error: Diagnostic, stage: str, candidate: Candidate) -> Finding:
        if error.code == "mismatch" and self.keeps_signature and (stage == INPUT or self._options.get("against")):
            # Any edit would differ from what stays fixed, so the same elements must be wrong, the first in one way.
            labels = [label for _, label in error.labels]
            return Finding(error.code, stage, " ".join([_TOLERANCE.sub("", error.message), *labels]))
        kind = _PARTICULARS.sub("_", _TOLERANCE.sub("", error.message))
        if error.code == "mismatch" or not error.source:  # it points at whichever store is the last
            return Finding(error.code, stage, kind)
        lines = tuple(candidate.origins[error.source.locate(start)[0] - 1] for (start, _), _ in error.labels)
        if error.code != "out-of-bounds":
            return Finding(error.code, stage, kind, lines)
        element, _, rest = error.message.partition(" is outside")
        indices, shape = (_integers(text.rpartition(mark)[2]) for text, mark in ((element, "["), (rest, "(")))
        sides = [(index >= size) - (index < 0) for index, size in zip(indices, shape, strict=False)]
        return Finding(error.code, stage, f"{kind} {sides}", lines, shape, error.times)

    def _same(self, candidate: Candidate, work: int, **changes: object) -> Finding | None:
        try:
            findings, verdict = self._outcome(candidate, work, **changes)
        except Exception:  # it is not valid, or fails in some other way
            return None
        codes = [each.code for each in findings]
        if codes[:1] != [self.finding.code] or Counter(codes) - self._codes or doubts(verdict) - self._doubts:
            return None
        found = next((each for each in findings if each[:4] == self.finding[:4]), None)
        # Any access is out of bounds once its buffer is cut short enough.
        is_made_worse = found and found.shape != self.finding.shape and found.times > self.finding.times
        return None if is_made_worse and not self._is_of_a_pass else found

    def test(self, candidate: Candidate) -> Finding | None:
        found = self._same(candidate, self._work, **({"inputs": self._trial} if self._trial else {}))
        if found and found.code == "mismatch":  # another trial may come first, or more runs may explain it
            found = self._same(candidate, self._limit)
        return found if found and (not self._soundness or self._soundness.holds(candidate)) else None

    def confirms(self, candidate: Candidate) -> bool:
        if not self._is_alone:
            return True
        self._is_alone, self.finding, self._work = False, self._original, self._limit
        if self._same(candidate, self._limit):
            return True
        self._work = self._enough_work()
        return False

    def _enough_work(self) -> int:
        return enough_work(lambda work: bool(self._same(self.first, work)), self._limit)

    def accept(self, evidence: Finding) -> None:
        self.finding = evidence

    def shown(self, text: str, name: str) -> list[Diagnostic]:
        """Return the finding as `check` reports it for a result in the file `name`. A crash has no report."""
        if self.finding.code == CRASH:
            return []
        return [
            each.error
            for each in api.check(api.whole(api.read(Source(name, text), None, {})), **self._options)
            if each.error
        ]


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d+", text)))


def _signature(module: Module) -> tuple[object, ...]:
    return tuple((each.sizes, each.params) for each in module.functions)
