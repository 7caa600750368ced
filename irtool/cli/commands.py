"""The commands. Each imports what only it needs, since start-up is most of the time for one kernel."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

from irtool import api
from irtool.cli import completion, golden, options, running
from irtool.cli.console import Console
from irtool.cli.examples import epilog
from irtool.diagnostics import Source
from irtool.workers import cores, jobs_for

if TYPE_CHECKING:
    from irtool.passes.pipeline import Lowered

_MAX_JOBS: Final = 8  # reading takes a third of the time, and is not shared


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="irtool")
@options.color
def irtool() -> None:
    """Lower, diff, check and emit the TIR text that TVM and TileLang print.

    A FILE is TVMScript, a .py file with kernels in it, or - for standard input. Nothing in it is executed.

    For completion in bash: eval "$(_IRTOOL_COMPLETE=bash_source irtool)"
    """


@irtool.command()
@options.source
@options.passes
@options.target
@options.output
@click.option("--diff", is_flag=True, help="Show what each pass changed, in place of the result.")
@options.diff_layout
@options.html
@click.option(
    "--stop-after", metavar="PASS", shell_complete=completion.pass_name, help="Run the passes only up to this one."
)
@click.option(
    "--dump-dir", type=options.PATH, metavar="DIR", help="Write each stage to a numbered file in this folder."
)
@click.option("--time-passes", is_flag=True, help="Report the time that each pass took.")
@options.color
@click.pass_obj
def lower(
    console: Console,
    /,
    passes: str | None,
    target: str | None,
    output: Path | None,
    diff: bool,
    context: int | None,
    side_by_side: bool,
    html: Path | None,
    stop_after: str | None,
    dump_dir: Path | None,
    time_passes: bool,
    **source: Any,
) -> None:
    """Print the IR after the passes."""
    module = options.load(console, **source)
    diff = diff or side_by_side or context is not None
    if not (diff or dump_dir or html or stop_after or time_passes):
        console.code(api.lowered_text(module, passes, target, jobs=_jobs(module.source)), "tir", output)
        api.whole(module)
        return
    lowered = api.lower(module, passes, target, stop_after=stop_after, keep_stages=bool(diff or dump_dir or html))
    if dump_dir:
        _dump(console, lowered, dump_dir)
    if html:
        from irtool.views.html_report import lowering_page

        machine = min(api.targets(module, target))
        console.write(lowering_page(source["file"], lowered, machine).encode(), html)
    if diff:
        from irtool.views.traces import pass_diffs

        style, color = console.diff_style(context, side_by_side, output), not output and console.has_color(sys.stdout)
        pieces, idle = pass_diffs(lowered, style, color, _jobs(module.source))
        console.result(pieces, output)
        if idle:
            console.say("note", f"no change from {', '.join(idle)}")
    elif output or not html:
        console.code(api.text(lowered.module), "tir", output)
    if time_passes:
        from irtool.views.summaries import times_table

        console.tell(times_table(lowered.stages))
    api.whole(module)


def _jobs(source: Source | None) -> int:
    """A user's own pass may keep state from one function to the next."""
    from irtool.passes.registry import DEFAULT_CHAIN, pass_names

    return jobs_for(source, min(cores(), _MAX_JOBS)) if len(pass_names()) == len(DEFAULT_CHAIN) else 1


def _dump(console: Console, lowered: "Lowered", folder: Path) -> None:
    stages = [
        ("input", lowered.start),
        *((stage.name.partition("{")[0], stage.module) for stage in lowered.stages if stage.module),
    ]
    paths = [console.writable(folder / f"{at:02}_{name}.tir") for at, (name, _) in enumerate(stages)]
    folder.mkdir(parents=True, exist_ok=True)
    for path, (_, module) in zip(paths, stages, strict=True):
        console.write(api.text(module).encode(), path)
    if older := sorted(set(folder.glob("[0-9][0-9]_*.tir")) - set(paths)):
        console.say("warning", f"{folder} also holds stages from another run, such as {older[0].name}")


@irtool.command("diff")
@click.argument("first", metavar="A", shell_complete=options.PATH.shell_complete)
@click.argument("second", metavar="B", shell_complete=options.PATH.shell_complete)
@options.selection
@click.option(
    "--ignore-names", is_flag=True, help="Compare up to the names of variables, buffers, blocks and functions."
)
@options.diff_layout
@options.color
@click.pass_obj
def compare(
    console: Console,
    /,
    first: str,
    second: str,
    ignore_names: bool,
    context: int | None,
    side_by_side: bool,
    **selection: Any,
) -> int:
    """Compare two files as IR. The exit status is 1 if they differ."""
    from irtool.diff.modules import comparable
    from irtool.views.diffs import show_diff

    if first == second == "-":
        raise api.UsageError("only one of the two files can be standard input")
    sources = [options.load_source(console, file) for file in (first, second)]

    def read(source: Source) -> api.Module:
        return api.whole(api.read(source, **selection, links=False))

    before, after, notes = comparable(sources, read, ignore_names, min(jobs_for(each, cores()) for each in sources))
    console.notes(notes)
    style = console.diff_style(context, side_by_side)
    console.result(pieces := show_diff(f"{first} → {second}", (first, second), before, after, style))
    return int(bool(pieces))


@irtool.command("passes")
@click.argument("name", required=False, shell_complete=completion.pass_name)
@options.load_passes
@options.color
@click.pass_obj
def list_passes(console: Console, /, name: str | None) -> None:
    """List the passes, or explain one."""
    from irtool.passes.registry import find_pass
    from irtool.views.manuals import pass_page, passes_table

    console.result(pass_page(find_pass(name)) if name and name.lower() != "default" else passes_table())


@irtool.command()
@options.source
@options.output
@options.color
@click.pass_obj
def fmt(console: Console, /, output: Path | None, **source: Any) -> None:
    """Print the canonical text, without comments."""
    module = options.load(console, **source, links=False)
    console.code(api.text(module), "tir", output)
    api.whole(module)


@irtool.command()
@options.source
@options.passes
@options.target
@options.output
@options.color
@click.pass_obj
def emit(console: Console, /, passes: str | None, target: str | None, output: Path | None, **source: Any) -> None:
    """Lower, then print one self-contained source file: CUDA, or C for --target c."""
    module = options.load(console, **source)
    console.code(api.emit(module, passes, target, jobs=_jobs(module.source)), "cuda", output)
    api.whole(module)


for _command in (running.run, running.check, running.shrink, golden.golden, running.bench):
    irtool.add_command(_command)
for _name, _command in {"irtool": irtool, **irtool.commands}.items():
    _command.epilog = epilog(_name)
