"""The commands. Each imports what only it needs, since start-up is most of the time for one kernel."""

from pathlib import Path
from typing import Any

import click

from irtool import api
from irtool.cli import options, running
from irtool.cli.console import Console


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="irtool")
@options.color
def irtool() -> None:
    """Lower, diff, check and emit the TIR text that TVM prints. A FILE of - is standard input."""


@irtool.command()
@options.source
@options.passes
@options.target
@options.output
@click.option("--diff", is_flag=True, help="Show what each pass changed, in place of the result.")
@click.option("--stop-after", metavar="PASS", help="Run the passes only up to this one.")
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
    stop_after: str | None,
    dump_dir: Path | None,
    time_passes: bool,
    **source: Any,
) -> None:
    """Print the IR after the passes."""
    module = options.load(console, **source)
    lowered = api.lower(module, passes, target, stop_after=stop_after, keep_stages=bool(diff or dump_dir))
    names = ["input", *(stage.name for stage in lowered.stages)]
    texts = [api.text(lowered.start)] if diff or dump_dir else []
    texts += [api.text(stage.module) for stage in lowered.stages if stage.module]
    if dump_dir:
        paths = [console.writable(dump_dir / f"{at:02}_{name.partition('{')[0]}.tir") for at, name in enumerate(names)]
        dump_dir.mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, texts, strict=True):
            console.write(text.encode(), path)
        if older := sorted(set(dump_dir.glob("[0-9][0-9]_*.tir")) - set(paths)):
            console.say("warning", f"{dump_dir} also holds stages from another run, such as {older[0].name}")
    if diff:
        from irtool.views.diffs import pass_diff

        diffs = [
            (name, pass_diff(name, before, after))
            for name, before, after in zip(names[1:], texts, texts[1:], strict=False)
        ]
        console.result([piece for _, pieces in diffs for piece in pieces], output)
        if idle := [name for name, pieces in diffs if not pieces]:
            console.say("note", f"no change from {', '.join(idle)}")
    else:
        console.code(api.text(lowered.module), "tir", output)
    if time_passes:
        from irtool.views.summaries import times_table

        console.tell(times_table(lowered.stages))


@irtool.command("passes")
@click.argument("name", required=False)
@options.load_passes
@options.color
@click.pass_obj
def list_passes(console: Console, /, name: str | None) -> None:
    """List the passes, or explain one."""
    from irtool.passes.registry import find_pass
    from irtool.views.summaries import pass_page, passes_table

    console.result(pass_page(find_pass(name)) if name and name.lower() != "default" else passes_table())


@irtool.command()
@options.source
@options.output
@options.color
@click.pass_obj
def fmt(console: Console, /, output: Path | None, **source: Any) -> None:
    """Print the canonical text, without comments."""
    console.code(api.text(options.load(console, **source)), "tir", output)


@irtool.command()
@options.source
@options.passes
@options.target
@options.output
@options.color
@click.pass_obj
def emit(console: Console, /, passes: str | None, target: str | None, output: Path | None, **source: Any) -> None:
    """Lower, then print one self-contained source file: CUDA, or C for --target c."""
    console.code(api.emit(options.load(console, **source), passes, target), "cuda", output)


for _command in (running.run, running.check, running.bench):
    irtool.add_command(_command)
