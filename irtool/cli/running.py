"""The commands that execute a function."""

from pathlib import Path
from typing import Any, Final

import click

from irtool import api
from irtool.cli import options
from irtool.cli.console import Console
from irtool.workers import cores

_INCONCLUSIVE: Final = 4  # the exit status


@click.command()
@options.source
@options.passes
@options.target
@options.backend
@options.inputs
@options.seed
@options.time_limit
@options.max_work
@click.option("--save", type=options.PATH, metavar="OUT.npz", help="Store every buffer parameter after the run.")
@click.option("--stats", is_flag=True, help="Count memory traffic, bank conflicts, barriers and shuffles.")
@options.color
@click.pass_obj
def run(
    console: Console,
    /,
    passes: str | None,
    target: str | None,
    backend: str,
    inputs: Path | None,
    seed: int,
    time_limit: float,
    max_work: int,
    save: Path | None,
    stats: bool,
    **source: Any,
) -> None:
    """Lower, then execute, and summarise the outputs."""
    from irtool.runtime.archives import archive_of
    from irtool.views.summaries import outputs_table, stats_table

    module = options.load(console, **source)
    given = options.load_inputs(console, inputs)
    with console.progress():
        results = api.run(
            module,
            given,
            passes,
            target,
            backend=backend,
            seed=seed,
            allow_unwritten=not (inputs or save),
            stats=stats,
            time_limit=time_limit,
            max_work=max_work,
        )
    console.findings(results.warnings)
    if save:
        console.write(archive_of(results.arrays), save)
    _note_sizes(console, results.chosen)
    if str(save) != "-":
        console.result(outputs_table(results.outputs, results.arrays, results.unwritten))
        console.result(stats_table(results.stats) if results.stats else [])
    for name in results.outputs:
        if missing := results.unwritten[name].sum():
            console.say(
                "warning", f"{missing:,} of the {results.arrays[name].size:,} elements of `{name}` are never written"
            )


@click.command()
@options.source
@options.passes
@options.target
@options.inputs
@options.seed
@options.time_limit
@options.max_work
@click.option("--no-check", is_flag=True, help="Do not first compare the result with the reference.")
@click.option("--tune", is_flag=True, help="Search the options of schedule-reductions, and print the best passes.")
@options.output_format("json")
@options.color
@click.pass_obj
def bench(
    console: Console,
    /,
    passes: str | None,
    target: str | None,
    inputs: Path | None,
    seed: int,
    time_limit: float,
    max_work: int,
    no_check: bool,
    tune: bool,
    **source: Any,
) -> None:
    """Check the result on a GPU, then time it there."""
    from irtool.views.summaries import timing_table, tuning_table

    module = options.load(console, **source)
    given = options.load_inputs(console, inputs)
    settings: dict[str, Any] = {"seed": seed, "check": not no_check, "time_limit": time_limit, "max_work": max_work}
    if tune and passes:
        raise api.UsageError("--tune chooses the passes: leave --passes out")
    with console.progress():
        tried = api.tune(module, given, target, **settings) if tune else {}
    best, timing = next(iter(tried.items())) if tune else ("", api.bench(module, given, passes, target, **settings))
    _note_sizes(console, timing.chosen)
    if console.format == "json":
        search = {"passes": best, "tried": {name: each.seconds for name, each in tried.items()}}
        console.json(timing._asdict() | (search if tune else {}))
    else:
        console.result([*timing_table(timing), *(tuning_table(tried) if tune else ())])


@click.command()
@options.source
@options.passes
@options.target
@options.judging
@click.option("--allow-inconclusive", is_flag=True, help="Exit with 0, and not 4, if something could not be judged.")
@click.option("--save", type=options.PATH, metavar="OUT.npz", help="Store the inputs that a finding showed on.")
@options.html
@options.output_format("json", "github")
@options.color
@click.pass_obj
def check(
    console: Console,
    /,
    file: str,
    function: str | None,
    sizes: api.Sizes,
    against: str | None,
    inputs: Path | None,
    save: Path | None,
    html: Path | None,
    allow_inconclusive: bool,
    **settings: Any,
) -> int:
    """Run every stage, and name the first that is wrong.

    Each stage is compared with what the input means, and searched for races and bad accesses. FILE may be a folder of
    numbered dumps, such as TVM's DumpIR or --dump-dir writes.
    """
    from irtool.runtime.archives import archive_of
    from irtool.views.verdicts import has_table, summary, verdict_record, verdict_text

    def read(name: str, is_foreign: bool = False) -> api.Module:
        module = options.read(console, name, function, sizes, is_foreign=is_foreign)
        return module if is_foreign else api.checkable(module)

    source = read(against) if against else None
    subject = file if Path(file).is_dir() else read(file, is_foreign=bool(against))
    settings |= {"function": function, "sizes": sizes, "read": lambda path: options.load_source(console, str(path))}
    with console.progress():
        verdicts = api.check(subject, options.load_inputs(console, inputs), against=source, jobs=cores(), **settings)
    console.notes([note for each in verdicts for note in each.notes])
    results = {each.result for each in verdicts}
    status = 1 if "finding" in results else _INCONCLUSIVE * ("inconclusive" in results and not allow_inconclusive)
    if console.format == "json":
        console.json({"ok": not status, "functions": list(map(verdict_record, verdicts))})
    is_module = len(verdicts) > 1
    for verdict in verdicts:
        if console.format != "json" and has_table(verdict, verdicts):
            console.result([*verdict_text(verdict, is_module, console.diff_style()), ("\n" * is_module, "")])
        console.findings(verdict.warnings + ([verdict.error] if verdict.error else []))
    if is_module and console.format != "json":
        console.result(summary(verdicts))
    if save and (failing := next((each.inputs for each in verdicts if each.inputs is not None), None)) is not None:
        console.write(archive_of(failing), save)
    if html:
        from irtool.views.html_report import check_page

        is_foreign = bool(against) or subject is file
        console.write(check_page(file, verdicts, is_foreign, settings["max_work"]).encode(), html)
    return status


@click.command()
@options.source
@options.output
@click.option("--test", metavar="COMMAND", help="Keep a candidate if this, given its path, exits with 0.")
@click.option(
    "--test-timeout",
    type=click.FloatRange(0.001, 1e6),
    metavar="SECONDS",
    help="How long the test may run. By default: ten times as long as on FILE.",
)
@click.option("-j", "--jobs", type=click.IntRange(1, 256), metavar="N", help="Tests at a time. By default: the cores.")
@options.passes
@options.target
@options.judging
@options.color
@click.pass_context
def shrink(context: click.Context, /, **arguments: Any) -> int:
    """Cut a failing kernel down, while it fails in the same way.

    Without --test, `check` must give the same finding at the same stage. The output file always holds the smallest
    result so far, so Ctrl-C loses nothing.
    """
    from irtool.cli import shrinking

    return shrinking.shrink(context, **arguments)


def _note_sizes(console: Console, chosen: dict[str, float]) -> None:
    if chosen:
        console.say("note", f"ran with {' '.join(f'-D {name}={value}' for name, value in chosen.items())}")
