"""Writes one offline HTML file that shows every stage, with the data that the script in it lays out."""

import json
import re
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from os.path import abspath, basename
from string import Template
from typing import Any, Final, NamedTuple

from irtool.diagnostics import Diagnostic, Source, Span
from irtool.diff.alignment import Row, align
from irtool.diff.matching import common_runs
from irtool.syntax.printer import Line
from irtool.views.code import TOKENS
from irtool.views.pictures import Picture
from irtool.views.reports import printable

_PARTS: Final = files("irtool.views") / "page_parts"
_SHOWN: Final = ("name", "language", "seconds", "result", "note")
_LINKS: Final = {"same": 0, "indented": 0, "renamed": 1, "changed": 2}


class StageView(NamedTuple):
    """One stage. Its spans are in `source`. `result` is a check's verdict, and `note` says more.

    One that `is_start` begins another function, and so owes nothing to the stage before it.
    """

    name: str
    lines: Sequence[Line]
    source: Source | None
    language: str = "tir"
    seconds: float | None = None
    result: str = ""
    note: str = ""
    findings: Sequence[Diagnostic] = ()
    is_start: bool = False


def page(file: str, views: Sequence[StageView], pictures: Iterable[Picture]) -> str:
    """The title is the last part of the path `file`."""
    title = printable(basename(abspath(file)))
    texts: dict[str, int] = {}
    origins: dict[tuple[Source | None, Span], int] = {}
    stages = []
    for at, view in enumerate(views):
        before = views[at - 1] if at and not view.is_start else None
        stage: dict[str, Any] = {key: value for key, value in view._asdict().items() if key in _SHOWN}
        stage["isStart"] = not before
        stage["findings"] = [each for finding in view.findings for each in _findings(finding, view)]
        if not before or before.lines != view.lines:
            stage["texts"] = [texts.setdefault(line.text, len(texts)) for line in view.lines]
            stage["depths"] = [line.depth for line in view.lines]
            stage["origins"] = [
                origins.setdefault((view.source, line.span), len(origins)) if line.span else -1 for line in view.lines
            ]
            stage["links"] = (
                [(row.before, row.after, _LINKS[row.kind]) for row in _rows(before, view) if row.kind in _LINKS]
                if before
                else []
            )
        stages.append(stage)
    data = {
        "stages": stages,
        "texts": list(texts),
        "origins": [basename(source.place(span[0])) if source else "" for source, span in origins],
        "pictures": [picture._asdict() for picture in pictures],
        "tokens": {language: pattern.replace("(?P<", "(?<") for language, pattern in TOKENS.items()},
    }
    parts = {name: (_PARTS / f"page.{name}").read_text(encoding="utf-8") for name in ("html", "css", "js")}
    # With no `<` left in it, nothing from the input can end its element.
    encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return Template(parts.pop("html")).substitute(parts, title=escape(title), data=encoded)


def _rows(before: StageView, after: StageView) -> list[Row]:
    """Lines in two languages pair by where they came from."""
    if before.language == after.language:
        return align(before.lines, after.lines).rows
    old = [line.span or "none" for line in before.lines]
    new = [None if line.text.startswith(("}", "#", "//", "__shared__")) else line.span for line in after.lines]
    return [Row("changed", i + n, j + n) for i, j, length in common_runs(old, new) for n in range(length)]


def _findings(finding: Diagnostic, view: StageView) -> list[dict[str, Any]]:
    """Put each label on the lines whose statement most closely holds its place."""
    marks = []
    for (start, end), text in finding.labels if finding.source is view.source else ():
        around = [
            (line.span[1] - line.span[0], at)
            for at, line in enumerate(view.lines)
            if line.span and line.span[0] <= start < line.span[1]
        ]
        closest = [at for size, at in around if size == min(around)[0]]
        # A statement may have become many lines. Those that name what the label does are the likeliest.
        name = re.match(r"\w*", finding.source.text[start:end] if finding.source else "")
        naming = [at for at in closest if name and re.search(rf"\b{name[0]}(_\w+)?\b", view.lines[at].text)]
        marks += [(at, text) for at in naming or closest]
    kind = "warning" if finding.is_warning else "error"
    own = {
        "kind": kind,
        "message": f"{kind}[{finding.code}]: {finding.message}",
        "notes": [*finding.notes, *filter(None, [finding.help])],
        "marks": marks,
    }
    return [own, *(each for other in finding.others for each in _findings(other, view))]
