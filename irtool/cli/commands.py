"""The commands. Each imports what only it needs, since start-up is most of the time for one kernel."""

from pathlib import Path
from typing import Any

import click

from irtool import api
from irtool.cli import options
from irtool.cli.console import Console
from irtool.runtime.backends import BACKENDS


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="irtool")
@options.color
def irtool() -> None:
    """Lower, diff, simulate and emit the TIR text that TVM prints. A FILE of - is standard input."""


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


@irtool.command()
@options.source
@options.passes
@options.target
@click.option(
    "--backend",
    type=click.Choice(BACKENDS),
    default="sim",
    help="What runs it: the simulator (default), a GPU, the emitted CUDA on the CPU, or the emitted C.",
)
@options.inputs
@options.seed
@options.time_limit
@click.option("--save", type=options.PATH, metavar="OUT.npz", help="Store every buffer parameter after the run.")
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
    save: Path | None,
    **source: Any,
) -> None:
    """Lower, then execute, and summarise the outputs."""
    from irtool.runtime.archives import archive_of
    from irtool.views.summaries import outputs_table

    module = options.load(console, **source)
    given = options.load_inputs(console, inputs)
    results = api.run(
        module,
        given,
        passes,
        target,
        backend=backend,
        seed=seed,
        allow_unwritten=not (inputs or save),
        time_limit=time_limit,
    )
    if save:
        console.write(archive_of(results.arrays), save)
    _note_sizes(console, results.chosen)
    if str(save) != "-":
        console.result(outputs_table(results.outputs, results.arrays, results.unwritten))
    for name in results.outputs:
        if missing := results.unwritten[name].sum():
            console.say(
                "warning", f"{missing:,} of the {results.arrays[name].size:,} elements of `{name}` are never written"
            )


@irtool.command()
@options.source
@options.passes
@options.target
@options.inputs
@options.seed
@options.time_limit
@click.option("--no-check", is_flag=True, help="Do not first compare the result with the simulator's.")
@click.option(
    "--output-format", type=click.Choice(["text", "json"]), default="text", help="A table, or one JSON object."
)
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
    no_check: bool,
    output_format: str,
    **source: Any,
) -> None:
    """Check the result on a GPU, then time it there."""
    import json

    from irtool.views.summaries import timing_table

    module = options.load(console, **source)
    given = options.load_inputs(console, inputs)
    timing = api.bench(module, given, passes, target, seed=seed, check=not no_check, time_limit=time_limit)
    _note_sizes(console, timing.chosen)
    console.result(timing_table(timing) if output_format == "text" else [(json.dumps(timing._asdict()) + "\n", "")])


def _note_sizes(console: Console, chosen: dict[str, float]) -> None:
    if chosen:
        console.say("note", f"ran with {' '.join(f'-D {name}={value}' for name, value in chosen.items())}")
