"""Runs a case, and compares its output with its golden."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache, partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Final, Literal, NamedTuple

from irtool import api
from irtool.diagnostics import Diagnostic, Source, UsageError
from irtool.golden.cases import Case, Request
from irtool.ir.traverse import replace
from irtool.syntax.printer import Line
from irtool.views.diffs import DiffStyle, show_diff
from irtool.views.reports import report
from irtool.views.styled import Styled, render
from irtool.views.traces import pass_diffs
from irtool.workers import spread

if TYPE_CHECKING:
    from irtool.check.verdicts import Verdict
    from irtool.interp.numerics import Array

_CASES_A_PROCESS: Final = 8  # fewer do not pay for starting one

Status = Literal["passed", "differs", "missing", "error"]


class CaseResult(NamedTuple):
    """`finding` is why there is no output, or why it may not be stored."""

    status: Status
    seconds: float
    expected: str = ""
    output: str = ""
    finding: Diagnostic | None = None


def run_cases(cases: Sequence[Case], jobs: int, checks: bool) -> Iterator[CaseResult]:
    return spread(partial(run_case, checks=checks), cases, jobs, 1 if checks else _CASES_A_PROCESS)


def run_case(case: Case, checks: bool = False) -> CaseResult:
    """With `checks`, an output that is not the golden's is also checked."""
    start = perf_counter()
    try:
        if isinstance(case.request, Diagnostic):
            raise case.request
        output = _output(case, case.request)
    except Diagnostic as error:
        return CaseResult("error", perf_counter() - start, finding=error)
    exists = case.golden.exists()
    expected = case.golden.read_text(encoding="utf-8-sig", errors="replace") if exists else ""
    if exists and (output == expected or _lines(output) == _lines(expected)):
        return CaseResult("passed", perf_counter() - start)
    objection = _objection(case, case.request) if checks else None
    return CaseResult("differs" if exists else "missing", perf_counter() - start, expected, output, objection)


@lru_cache(1)
def _read(source: Source, function: str | None, sizes: tuple[str, ...], links: bool) -> api.Module:
    return api.whole(api.read(source, function, api.read_sizes(sizes), links=links))


def _module(case: Case, request: Request) -> api.Module:
    assert case.source
    return _read(case.source, request.function, request.sizes, request.command != "fmt")


def _output(case: Case, request: Request) -> str:
    try:
        output = _result(_module(case, request), request)
    except UsageError as error:
        raise case.finding("illegal", str(error)) from None
    except Diagnostic as error:
        if error.code != request.expect:
            error.notes.append(f"if this error is the result to keep, put `--expect {error.code}` in the header")
            raise
        return render(report(_nameless(error)), color=False)
    if request.expect:
        raise case.finding("mismatch", f"the header expects error[{request.expect}], but there is no error")
    return output


def _result(module: api.Module, request: Request) -> str:
    if request.command == "fmt":
        return api.text(module)
    if request.command == "emit":
        return api.emit(module, request.passes, request.target)
    lowered = api.lower(module, request.passes, request.target, stop_after=request.stop_after, keep_stages=request.diff)
    return render(pass_diffs(lowered, DiffStyle())[0], color=False) if request.diff else api.text(lowered.module)


def _nameless(error: Diagnostic) -> Diagnostic:
    """A golden stays right wherever its file is, and whatever it is called."""
    error.source, error.others = copy(error.source), list(map(_nameless, error.others))
    if error.source:
        if error.message.startswith(f"{error.source.name} "):
            error.message = f"input{error.message.removeprefix(error.source.name)}"
        error.source.name = "input"
    return error


def _objection(case: Case, request: Request) -> Diagnostic | None:
    if request.no_check or request.expect or request.command == "fmt":
        return None
    try:
        inputs = _inputs(case.file.with_name(request.inputs)) if request.inputs else None
        verdicts = list(_verdicts(_module(case, request), request, inputs))
        errors = [verdict.error for verdict in verdicts if verdict.error]
        if found := next(iter(errors or [gap for verdict in verdicts for gap in verdict.gaps]), None):
            found.is_warning = False
    except UsageError as error:
        found = case.finding("unsupported", str(error))
    except Diagnostic as error:
        found = error
    if found and found.code in ("limit", "unsupported"):
        found.notes.append("to store an output that cannot be checked, put `--no-check` in the header")
    return found


def _inputs(path: Path) -> "dict[str, Array]":
    from irtool.runtime.archives import load_arrays

    if not path.is_file():
        raise UsageError(f"{path} does not exist")
    with path.open("rb") as file:
        return load_arrays(file)


def _verdicts(module: api.Module, request: Request, inputs: Mapping[str, "Array"] | None) -> Iterator["Verdict"]:
    if not request.stop_after:
        yield from api.check(module, inputs, request.passes, request.target)
        return
    for function in module.functions:
        alone = replace(module, functions=(function,))
        lowered = api.lower(alone, request.passes, request.target, stop_after=request.stop_after)
        # Named passes would also run on a function that was taken as written, and repair its races.
        is_as_written = lowered.module.functions == lowered.start.functions
        passes = "none" if is_as_written else ",".join(stage.name for stage in lowered.stages)
        yield from api.check(alone, inputs, passes, request.target)


def _lines(text: str) -> list[Line]:
    """Blanks at the ends of lines, and of the file, are no difference: editors remove them."""
    lines = [line.rstrip() for line in text.rstrip().split("\n")] if text.strip() else []
    depths = [(len(line) - len(line.lstrip(" "))) // 4 for line in lines]
    return [Line(depth, line[4 * depth :], None) for depth, line in zip(depths, lines, strict=True)]


def difference(case: Case, outcome: CaseResult, style: DiffStyle) -> Styled:
    language = "cuda" if isinstance(case.request, Request) and case.request.command == "emit" else "tir"
    names = (str(case.golden), f"output of {case.name}")
    return show_diff(case.name, names, _lines(outcome.expected), _lines(outcome.output), style, language)


def complaint(case: Case, outcome: CaseResult, options: Sequence[str] = ()) -> Diagnostic:
    """Say why a case failed. `options` are those that the command to accept it needs."""
    if outcome.status == "error":
        assert outcome.finding
        if case.label or not outcome.finding.labels:
            outcome.finding.notes.append(f"the case is {case.name}")
        return outcome.finding
    path = str(case.golden)
    accept = shlex.join(["irtool", "golden", *options, "--update", f"./{path}" if path.startswith("-") else path])
    message = f"{path} does not exist" if outcome.status == "missing" else f"the output differs from {path}"
    return case.finding("mismatch", message, f"to accept the output: {accept}")


def details(case: Case, outcome: CaseResult, finding: Diagnostic) -> str:
    """Return a failure as plain text."""
    diff = difference(case, outcome, DiffStyle()) if outcome.status == "differs" else []
    return render([*report(finding), *diff], color=False)
