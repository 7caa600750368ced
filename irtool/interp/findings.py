"""The faults of one run. The repeats of one are folded into its first report, and counted."""

from collections.abc import Callable
from typing import Final

from irtool.diagnostics import Diagnostic

MAX_ERRORS: Final = 10
_MAX_REPEATS: Final = 2000  # runs of a statement that are at fault; counting more only delays the report


class Findings:
    def __init__(self) -> None:
        self.listeners: list[Callable[[Diagnostic], None]] = []
        """Each is shown a fault when it first occurs."""
        self._found: dict[tuple[str, bool, object], Diagnostic] = {}
        self._repeats = 0

    def add(self, finding: Diagnostic, times: int = 1) -> None:
        """Take note of a fault after which the run can go on. Too many end it."""
        key = (finding.code, finding.is_warning, frozenset(span for span, _ in finding.labels))
        if key in self._found:
            self._found[key].times += times
            self._repeats += not finding.is_warning
            if self._repeats > _MAX_REPEATS:
                self.errors[0].notes.append("the run was stopped there, so there may be more")
                raise self.errors[0]
            return
        finding.times = times
        for listener in self.listeners:
            listener(finding)
        if not finding.is_warning and len(self.errors) == MAX_ERRORS - 1:
            raise finding
        self._found[key] = finding

    @property
    def errors(self) -> list[Diagnostic]:
        return [each for each in self._found.values() if not each.is_warning]

    @property
    def warnings(self) -> list[Diagnostic]:
        """Those of places that have no error."""
        return [
            each
            for (code, is_warning, spans), each in self._found.items()
            if is_warning and (code, False, spans) not in self._found
        ]

    def conclude(self, last: Diagnostic | None = None) -> None:
        """Raise the first error, if there is one, with the rest attached. `last` is one that ended the run."""
        if errors := self.errors + ([last] if last and last not in self.errors else []):
            errors[0].others = errors[1:] + self.warnings
            raise errors[0] from None
