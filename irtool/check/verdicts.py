"""What a check finds: a row for each stage, and the first that is bad."""

from dataclasses import dataclass, field
from typing import Literal

from irtool.check.compare import Errors
from irtool.check.stages import Stage
from irtool.diagnostics import Diagnostic, locate
from irtool.interp.numerics import Array
from irtool.target.devices import Target

Status = Literal["source", "ok", "no change", "wrong", "fault", "refused", "skipped", "inconclusive", "not run"]


@dataclass
class Row:
    """`reason` says why a stage was skipped. One that `is_screened` ran on the first trials alone."""

    stage: Stage
    status: Status = "not run"
    errors: Errors | None = None
    is_race_free: bool = False
    is_screened: bool = False
    reason: str = ""
    warnings: list[Diagnostic] = field(default_factory=list)


@dataclass
class Verdict:
    """`error` is the finding in the first bad row, `bad`. `inputs` are those that it showed on, and
    `expected` is what the user's reference gave for them, if the source differs from that.

    `gaps` are what could not be judged, each with what would settle it. `unreached` are the source's lines at which a
    side of a branch on data starts that no trial took.
    """

    function: str
    target: Target
    seed: int
    rows: list[Row] = field(default_factory=list)
    sizes: list[dict[str, float]] = field(default_factory=list)
    trials: int = 0
    bad: int | None = None
    error: Diagnostic | None = None
    inputs: dict[str, Array] | None = None
    expected: dict[str, Array] | None = None
    gaps: list[Diagnostic] = field(default_factory=list)
    unreached: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def result(self) -> Literal["ok", "finding", "inconclusive"]:
        return "finding" if self.error else "inconclusive" if self.gaps else "ok"

    def leave_open(self, row: Row, gaps: list[Diagnostic]) -> None:
        """A gap is also one of its row's warnings."""
        locate(gaps, row.stage.source)
        for gap in gaps:
            gap.is_warning = True
            if (gap.help, _place(gap)) not in [(each.help, _place(each)) for each in self.gaps]:
                self.gaps.append(gap)
                row.warnings.append(gap)

    @property
    def warnings(self) -> list[Diagnostic]:
        return [warning for row in self.rows for warning in row.warnings]

    def warn(self, row: Row, warnings: list[Diagnostic]) -> None:
        """Keep the first of the warnings about each place."""
        locate(warnings, row.stage.source)
        for warning in warnings:
            if _place(warning) not in map(_place, self.warnings):
                row.warnings.append(warning)


def _place(finding: Diagnostic) -> object:
    """A compiler's dumps repeat a line from file to file, so a place goes by its text."""
    text = finding.source.text if finding.source else ""
    return finding.code, *(text[start:end] for (start, end), _ in finding.labels)
