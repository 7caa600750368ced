"""What a check found: a table with a row for each stage, and the diff of the first that is wrong."""

from itertools import groupby
from math import isfinite
from textwrap import shorten
from typing import Any, Final

from irtool.check.stages import LOWERED
from irtool.check.verdicts import Row, Verdict
from irtool.diagnostics import count
from irtool.ir.nodes import Function
from irtool.views.diffs import DiffStyle
from irtool.views.records import records
from irtool.views.reports import printable
from irtool.views.styled import Styled, render, table
from irtool.views.traces import function_lines, pass_diff

_STYLES: Final = {
    "ok": "green",
    "finding": "bold red",
    "wrong": "bold red",
    "fault": "bold red",
    "refused": "bold red",
    "skipped": "yellow",
    "inconclusive": "yellow",
}
_MAX_TABLES: Final = 4
_MAX_DETAIL: Final = 70
_MAX_ROWS: Final = 24  # in a longer table, stages that follow each other with nothing to say share a row


def _cells(rows: list[Row]) -> list[str]:
    row = rows[0]
    name = printable(row.stage.name) + f" and {len(rows) - 1} more" * (len(rows) > 1)
    if row.status not in ("ok", "wrong", "inconclusive"):
        return [name, row.status, "", "", ""]
    if not row.errors:
        return [name, row.status, "none" * row.is_race_free, "", ""]
    largest, share = row.errors
    used = f"{max(share, 0.01):.0%}" if share <= 10 else "over 10x"
    return [name, row.status, "none" * row.is_race_free, f"{largest:.2g}", used * bool(largest)]


def _diff(verdict: Verdict, style: DiffStyle) -> Styled:
    """Return what the first bad stage changed, since the last one that ran."""
    if not verdict.bad or verdict.rows[verdict.bad].stage.name == LOWERED:
        return []
    stage = verdict.rows[verdict.bad].stage
    before = [row.stage.function for row in verdict.rows[: verdict.bad] if row.status != "skipped"][-1]
    if not (isinstance(before, Function) and isinstance(stage.function, Function)):
        return []
    return pass_diff(stage.name, function_lines(before), function_lines(stage.function), style)


def conclusions(verdict: Verdict) -> list[str]:
    """Return what was left out, and last the verdict, as sentences."""
    rows = verdict.rows
    lines = []
    for is_skipped, (first, *rest) in groupby(rows, lambda row: row.status == "skipped"):
        more = f" and {count(len(rest), 'stage')} after it" * bool(rest)
        if is_skipped and [first, *rest][-1] is rows[-1]:
            lines.append(f"Stopped at {first.stage.name}, which irtool cannot run: {first.reason}.")
        elif is_skipped:
            lines.append(f"Skipped {first.stage.name}{more}: {first.reason}.")
    if verdict.bad is None and not any(row.is_race_free for row in rows):
        lines.append("Missing barriers were not judged, since no stage that ran is fully lowered.")
    if screened := sum(row.is_screened for row in rows):
        stages = f"{count(screened, 'stage')} ran on the first trials alone"
        lines.insert(0, f"{stages}, and a later one on all. With --trials, each runs on all.")
    if verdict.unreached:
        places = f"line{'s' * (len(verdict.unreached) > 1)} {', '.join(map(str, verdict.unreached))}"
        lines.append(f"No input reached {places} of the source: give one that does with --inputs.")
    sizes = "; ".join(", ".join(f"{name}={value}" for name, value in each.items()) for each in verdict.sizes)
    trials = f"{count(verdict.trials, 'trial')}{f', at {sizes}' * bool(sizes)}"
    if verdict.result == "ok":
        lines.append(f"No fault and no wrong value in {trials}.")
    elif verdict.bad is None:
        lines.append(f"Inconclusive: nothing was found in {trials}, but not everything was judged.")
    else:
        lines.append(f"The first bad stage is {rows[verdict.bad].stage.name}.")
    return lines


def verdict_text(verdict: Verdict, is_titled: bool, style: DiffStyle) -> Styled:
    rows, is_long = verdict.rows, len(verdict.rows) > _MAX_ROWS
    runs = groupby(
        rows, lambda row: row.status if is_long and row.status in ("no change", "skipped", "not run") else id(row)
    )
    cells = [_cells(list(run)) for _, run in runs]
    header = ["stage", "result", "races", "largest error", "of tolerance"]
    styles = [_STYLES.get(status, "dim") for _, status, *_ in cells]
    pieces = [(f"{printable(verdict.function)}\n", "bold")] * is_titled + table(header, cells, 3, styles)
    pieces.append(("\n" + "".join(f"{printable(line)}\n" for line in conclusions(verdict)), ""))
    return [*pieces, ("\n", ""), *diff, ("\n", "")] if (diff := _diff(verdict, style)) else pieces


def has_table(verdict: Verdict, verdicts: list[Verdict]) -> bool:
    """Of many functions, one that is ok gets only its line in the summary."""
    return len(verdicts) <= _MAX_TABLES or verdict.result != "ok"


def summary(verdicts: list[Verdict]) -> Styled:
    def cells(verdict: Verdict) -> list[str]:
        detail = f"{count(len(verdict.rows), 'stage')}, {count(verdict.trials, 'trial')}"
        if verdict.error and verdict.bad is not None:
            detail = f"{verdict.error.code} in {verdict.rows[verdict.bad].stage.name}"
        elif verdict.gaps:
            detail = shorten(verdict.gaps[0].message, _MAX_DETAIL, placeholder=" ...")
        return [printable(verdict.function), verdict.result, printable(detail)]

    return table(["function", "verdict", ""], [*map(cells, verdicts)], 3, [_STYLES[each.result] for each in verdicts])


def verdict_record(verdict: Verdict) -> dict[str, Any]:
    def number(value: float) -> float | str:
        return value if isfinite(value) else "inf"

    stages = [
        {
            "name": row.stage.name,
            "result": row.status,
            "race_free": row.is_race_free,
            "screened": row.is_screened,
            "largest_error": number(row.errors.largest) if row.errors else None,
            "share_of_tolerance": number(row.errors.share) if row.errors else None,
            "reason": row.reason,
        }
        for row in verdict.rows
    ]
    findings = [record for each in (verdict.error, *verdict.warnings) if each for record in records(each)]
    return {
        "name": verdict.function,
        "verdict": verdict.result,
        "gaps": [record for each in verdict.gaps for record in records(each)],
        "unreached_lines": verdict.unreached,
        "first_bad": None if verdict.bad is None else verdict.rows[verdict.bad].stage.name,
        "seed": verdict.seed,
        "trials": verdict.trials,
        "sizes": verdict.sizes,
        "stages": stages,
        "findings": findings,
        "diff": render(_diff(verdict, DiffStyle()), color=False),
    }
