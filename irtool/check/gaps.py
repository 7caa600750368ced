"""Keeps account, over all the trials and sizes of a check, of what was never judged."""

from collections.abc import Set
from functools import reduce
from operator import and_
from typing import Final

from irtool.analysis.accesses import written
from irtool.check.compare import Arrays
from irtool.check.experiment import last_store
from irtool.check.questions import Questions
from irtool.check.verdicts import Verdict
from irtool.diagnostics import Diagnostic, Span, count
from irtool.ir.nodes import Buffer, Function

CHOOSE_DATA: Final = "choose the data with --inputs; the arrays that it lacks are still drawn"


class Gaps:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._unjudged: dict[tuple[float, ...], Arrays] = {}
        """At each set of sizes, the elements that no trial has judged."""
        self._uncompared: list[Set[Buffer]] = []
        self._unreached: list[Set[Span]] = []

    def add(self, questions: Questions) -> bool:
        """Take in one set of trials. Tell whether some element is still unjudged at its sizes."""
        reference, sizes = questions.experiment.reference, tuple(questions.experiment.scalars.values())
        unstored = {each for each, want in reference.expected.items() if want.value.size and not want.is_written.any()}
        self._uncompared.append(reference.unsettled & written(self._function.body) | unstored)
        self._unreached.append(reference.unreached)
        now = questions.unjudged()
        before = self._unjudged.get(sizes, now)
        self._unjudged[sizes] = {each: both for each in now if (both := now[each] & before.get(each, False)).any()}
        return bool(self._unjudged[sizes])

    def _of_outputs(self) -> list[Diagnostic]:
        function, found = self._function, []
        for param in function.buffer_params:
            if all(param in each for each in self._uncompared):
                message = f"`{param.name}` is not compared: no trial stores to it, or its reduction has no element"
                advice = "give other sizes with -D, or data with --inputs"
                found.append(Diagnostic("limit", message, last_store(function, param), help=advice))
        for param, is_open in (pair for each in self._unjudged.values() for pair in each.items()):
            share = f"{is_open.sum():,} of the {count(is_open.size, 'element')} of `{param.name}`"
            message = f"{share} cannot be compared: they are never finite, or rounding could make them anything"
            found.append(Diagnostic("limit", message, last_store(function, param), help=CHOOSE_DATA))
        return found

    def report(self, verdict: Verdict) -> None:
        """A gap in the source's values leaves every stage inconclusive."""
        first = verdict.rows[0]
        if self._unreached:
            verdict.leave_open(first, self._of_outputs())
            if source := first.stage.source:
                verdict.unreached = sorted({source.locate(start)[0] for start, _ in reduce(and_, self._unreached)})
        elif not verdict.gaps:
            verdict.leave_open(
                first, [Diagnostic("limit", "no trial could run", self._function.span, help=CHOOSE_DATA)]
            )
        for row in verdict.rows if any(gap in first.warnings for gap in verdict.gaps) else ():
            row.status = "inconclusive" if row.status == "ok" else row.status
