"""Writes one offline HTML file that shows every stage, with the data that the script in it lays out."""

from __future__ import annotations

import json
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from os.path import abspath, basename
from string import Template
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from irtool.diagnostics import Diagnostic, Source, Span
from irtool.diff.alignment import Row, align
from irtool.diff.matching import common_runs
from irtool.syntax.printer import Line
from irtool.views.code import TOKENS
from irtool.views.origins import Origins, clauses
from irtool.views.pictures import Picture
from irtool.views.records import record
from irtool.views.reports import printable

if TYPE_CHECKING:
    from irtool.interp.timelines import Step, Timeline

_PARTS: Final = files("irtool.views") / "page_parts"
_SCRIPTS: Final = ("model", "location", "highlight", "diff", "stages", "findings", "pictures", "main")
_LINKS: Final = {"same": 0, "indented": 0, "renamed": 1, "changed": 2}
_MAX_STEPS: Final = 16


class FindingView(NamedTuple):
    """A warning `is_gap` if it makes the verdict inconclusive."""

    diagnostic: Diagnostic
    is_gap: bool = False
    timeline: Timeline | None = None


class StageView(NamedTuple):
    """Its spans are in `source`. It has no `lines` if there is no IR. `result` is a check's, and `note` says more."""

    name: str
    lines: Sequence[Line] | None
    source: Source | None
    language: str = "tir"
    seconds: float | None = None
    result: str = ""
    note: str = ""
    findings: Sequence[FindingView] = ()


class FunctionView(NamedTuple):
    """The stages of one function, or of a whole module if it was only lowered."""

    name: str
    stages: Sequence[StageView]
    pictures: Sequence[Picture]
    verdict: str = ""
    conclusions: Sequence[str] = ()


def page(file: str, functions: Sequence[FunctionView]) -> str:
    """The title is the last part of the path `file`."""
    encoder = _Encoder()
    data = {
        "functions": [encoder.function(each) for each in functions],
        "files": encoder.files,
        "texts": list(encoder.texts),
        "tokens": {language: pattern.replace("(?P<", "(?<") for language, pattern in TOKENS.items()},
    }
    return Template(_part("page.html")).substitute(
        title=escape(printable(basename(abspath(file)))),
        css=_part("page.css"),
        js="\n".join(_part(f"{name}.js") for name in _SCRIPTS),
        # With no `<` left in it, nothing from the input can end its element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _part(name: str) -> str:
    return (_PARTS / name).read_text(encoding="utf-8")


class _Encoder:
    """Stages repeat most of their lines, so each text is stored once, and named by its number."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.files: list[dict[str, Any]] = []
        """Each has its name, and the text of the lines that are referred to."""
        self._numbers: dict[Source, int] = {}
        self._origins: dict[Source, Origins] = {}
        """For the function in hand."""

    def _text(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))

    def _file(self, origins: Origins, lines: Sequence[int]) -> int:
        """Store some lines of a file, and return its number."""
        if (number := self._numbers.setdefault(origins.source, len(self.files))) == len(self.files):
            self.files.append({"name": basename(origins.source.name), "lines": {}})
        self.files[number]["lines"] |= {line: self._text(origins.text(line)) for line in sorted({*lines} - {0})}
        return number

    def _origins_in(self, source: Source, lines: Sequence[Line] | None) -> Origins:
        if source not in self._origins:
            self._origins[source] = Origins(source, lines or ())
        return self._origins[source]

    def function(self, view: FunctionView) -> dict[str, Any]:
        stages, findings, before = list[dict[str, Any]](), list[dict[str, Any]](), StageView("", (), None)
        self._origins = {}
        for at, stage in enumerate(view.stages):
            fields = {key: getattr(stage, key) for key in ("name", "language", "seconds", "result", "note")}
            stages.append(fields | {"isUnread": stage.lines is None})
            if stage.lines is not None and (stage.lines, stage.source) != (before.lines, before.source):
                stages[-1] |= self._listing(stage, before)
                before = stage
            findings += [self._finding(each, stage) | {"stage": at} for each in stage.findings]
        findings.sort(key=lambda each: (each["severity"] != "error", not each["isGap"]))
        pictures = [picture._asdict() for picture in view.pictures]
        return view._asdict() | {"stages": stages, "findings": findings, "pictures": pictures}

    def _listing(self, stage: StageView, before: StageView) -> dict[str, Any]:
        lines = stage.lines or ()
        origins = self._origins_in(stage.source, lines) if stage.source else None
        numbers = [origins.number(line.span) if origins else 0 for line in lines]
        return {
            "texts": [self._text(line.text) for line in lines],
            "depths": [line.depth for line in lines],
            "file": self._file(origins, numbers) if origins else None,
            "origins": numbers,
            "clauses": list(clauses(lines)),
            "links": [(row.before, row.after, _LINKS[row.kind]) for row in _rows(before, stage) if row.kind in _LINKS],
        }

    def _finding(self, view: FindingView, stage: StageView) -> dict[str, Any]:
        finding, timeline = view.diagnostic, view.timeline
        fields: dict[str, Any] = record(finding) | {"isGap": view.is_gap, "file": None, "timeline": None}
        if not (source := finding.source):
            return fields
        lines = stage.lines if source is stage.source else None
        origins = self._origins_in(source, lines)

        def marks(span: Span | None) -> list[int]:
            return origins.lines_at(span, lines) if span and lines else []

        def step(each: Step) -> dict[str, Any]:
            own = {"line": source.locate(each.span[0])[0] if each.span else 0, "marks": marks(each.span)}
            return {key: value for key, value in each._asdict().items() if key != "span"} | own

        for label, (span, _) in zip(fields["labels"], finding.labels, strict=True):
            del label["file"]
            label["marks"] = marks(span)
        if timeline:
            steps, half = timeline.steps, _MAX_STEPS // 2
            kept = steps if len(steps) <= _MAX_STEPS else [*steps[:half], *steps[-half:]]
            omitted = {"at": half, "count": len(steps) - len(kept)}
            fields["timeline"] = {"names": [*timeline.names.items()], "steps": [*map(step, kept)], "omitted": omitted}
        return fields | {"file": self._file(origins, [label["line"] for label in fields["labels"]])}


def _rows(before: StageView, after: StageView) -> list[Row]:
    """Lines in two languages pair by where they came from."""
    old, new = before.lines or (), after.lines or ()
    if before.language == after.language:
        return align(old, new).rows
    spans = [line.span or "none" for line in old]
    own = [None if line.text.startswith(("}", "#", "//", "__shared__")) else line.span for line in new]
    return [Row("changed", i + n, j + n) for i, j, length in common_runs(spans, own) for n in range(length)]
