"""The command `golden`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from irtool.cli import options
from irtool.cli.console import Console
from irtool.diagnostics import Diagnostic, UsageError, count
from irtool.workers import cores

if TYPE_CHECKING:
    from irtool.golden.cases import Case
    from irtool.golden.outcomes import CaseResult
    from irtool.views.diffs import DiffStyle


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PATH, metavar="PATH...")
@click.option("--update", is_flag=True, help="Store each output that differs, if `check` finds nothing wrong with it.")
@click.option("--review", is_flag=True, help="As --update, but show each difference and ask first.")
@click.option("-k", "keyword", default="", metavar="TEXT", help="Run only the cases with this in their path or label.")
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="How many processes. By default: one a core.")
@click.option("--junit-xml", type=options.PATH, metavar="FILE", help="Also write the results as JUnit's XML.")
@options.diff_layout
@options.load_passes
@options.output_format("github")
@options.color
@click.pass_obj
def golden(
    console: Console,
    /,
    paths: tuple[Path, ...],
    update: bool,
    review: bool,
    keyword: str,
    jobs: int | None,
    junit_xml: Path | None,
    context: int | None,
    side_by_side: bool,
) -> int:
    """Compare each .tir file's output with NAME.golden beside it.

    A line in the file, such as `# irtool: emit --target cuda:sm_90`, says what to run; the default is `lower`. With a
    label, as in `# irtool[wide]: lower -D n=4096`, the golden is NAME.wide.golden.
    """
    from irtool.golden.junit import Entry
    from irtool.golden.junit import junit_xml as xml_of
    from irtool.golden.outcomes import details, run_cases
    from irtool.golden.suites import find_suite
    from irtool.progress import part

    if update and review:
        raise UsageError("choose one of --update and --review")
    suite = find_suite(paths)
    cases = [case for case in suite.cases if keyword.lower() in case.name.lower()]
    for case in suite.cases:
        console.protect(case.file)
    reporter = _Reporter(console, console.diff_style(context, side_by_side), update, review)
    entries = []
    outcomes = run_cases(cases, jobs or cores(), update or review)
    with console.progress():
        for at, case in enumerate(cases):
            with part(at, len(cases), case.file.name):
                outcome = next(outcomes)
            finding = reporter.settle(case, outcome)
            failure = (finding.message, details(case, outcome, finding)) if finding and junit_xml else ()
            entries.append(Entry(case, outcome.seconds, *failure))
    for orphan in suite.orphans:
        console.findings([Diagnostic("mismatch", f"{orphan} is an orphan: no case has it", None, is_warning=True)])
    if junit_xml:
        console.write(xml_of(entries), junit_xml)
    for folder in suite.empty:
        console.say("error", f"there is no case in {folder}")
    if not cases:
        if suite.cases:
            console.say("error", f"no case has `{keyword}` in its name")
        return int(bool(suite.cases or suite.empty))
    counts = [f"{reporter.tally[kind]:,} {kind}" for kind in ("passed", "updated", "failed") if reporter.tally[kind]]
    counts += [count(len(suite.orphans), "orphan")] * bool(suite.orphans)
    console.result([(", ".join(counts), "bold red" if reporter.tally["failed"] else "bold green"), ("\n", "")])
    return int(bool(reporter.tally["failed"] or suite.empty))


class _Reporter:
    """Reports each outcome, and stores the outputs that are accepted."""

    def __init__(self, console: Console, style: DiffStyle, update: bool, review: bool) -> None:
        self.console = console
        self.style = style
        self.update = update
        self.review = review
        self.tally: Counter[str] = Counter()

    def settle(self, case: Case, outcome: CaseResult) -> Diagnostic | None:
        """Return why the case fails, if it does."""
        from irtool.golden.outcomes import complaint, difference

        console = self.console
        if outcome.status == "passed":
            self.tally["passed"] += 1
            return None
        if not self.update and (outcome.status == "differs" or (self.review and outcome.status == "missing")):
            console.result(difference(case, outcome, self.style))
        if outcome.finding and outcome.status != "error":
            finding = outcome.finding
            finding.notes.append(f"so {case.golden} is not written")
        elif outcome.status != "error" and (self.update or self._is_accepted(case)):
            console.write(outcome.output.encode(), case.golden)
            console.say("note", f"wrote {case.golden}")
            self.tally["updated"] += 1
            return None
        else:
            finding = complaint(case, outcome, [f"--load={path}" for path in console.loaded])
        console.findings([finding])
        console.tell([("\n", "")])
        self.tally["failed"] += 1
        return finding

    def _is_accepted(self, case: Case) -> bool:
        from irtool.views.reports import printable

        if not self.review:
            return False
        question = f"Write {printable(str(case.golden))}? [y]es, [n]o, [q]uit asking"
        answer = click.prompt(question, type=click.Choice("ynq", case_sensitive=False), show_choices=False, err=True)
        self.review = answer != "q"
        return bool(answer == "y")
