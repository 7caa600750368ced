"""The options that mean the same in every command."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from irtool import api
from irtool.cli import completion
from irtool.cli.console import Console
from irtool.diagnostics import Source
from irtool.runtime.backends import BACKENDS, MAX_WORK, TIME_LIMIT

if TYPE_CHECKING:
    from irtool.interp.numerics import Array

_Command = TypeVar("_Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)


def _set_color(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value:
        context.ensure_object(Console).color = value


def _load_passes(context: click.Context, _: click.Parameter, paths: tuple[Path, ...]) -> None:
    from irtool.passes.plugins import load_passes

    console = context.ensure_object(Console)
    console.loaded = paths
    for path in () if context.resilient_parsing else paths:  # completing a word runs nothing
        console.protect(path)
        load_passes(path)


def _load_reference(context: click.Context, _: click.Parameter, text: str | None) -> Callable[..., object] | None:
    if text is None or context.resilient_parsing:
        return None
    from irtool.passes.plugins import load_reference

    file, _colon, name = text.rpartition(":")
    if not (file and name.isidentifier()):
        raise api.UsageError(f"--reference takes FILE.py:NAME, not `{text}`")
    context.ensure_object(Console).protect(Path(file))
    return load_reference(Path(file), name)


def _set_format(context: click.Context, _: click.Parameter, value: str) -> None:
    context.ensure_object(Console).format = value


def _sizes(_context: click.Context, _: click.Parameter, pairs: tuple[str, ...]) -> api.Sizes:
    return api.read_sizes(pairs)


color = click.option(
    "--color",
    type=click.Choice(["auto", "always", "never"]),
    callback=_set_color,
    expose_value=False,
    help="When to use colour. By default: on a terminal, unless NO_COLOR is set.",
)
output = click.option("-o", "--output", type=PATH, metavar="FILE", help="Write to a file, not to standard output.")
load_passes = click.option(
    "--load",
    type=PATH,
    multiple=True,
    callback=_load_passes,
    expose_value=False,
    metavar="FILE.py",
    help="Run a Python file that defines passes, for --passes to name.",
)
target = click.option(
    "--target", metavar="TARGET", help="cuda, cuda:sm_NN, rocm or c. By default: the function's own, or cuda:sm_80."
)
inputs = click.option(
    "--inputs", type=PATH, metavar="IN.npz", help="Arrays by parameter name. By default they are drawn."
)
seed = click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed for drawn inputs.")
time_limit = click.option(
    "--time-limit",
    type=click.FloatRange(0.001, 1e6),
    default=TIME_LIMIT,
    metavar="SECONDS",
    help=f"How long compiled code may run. By default: {TIME_LIMIT:g}.",
)
max_work = click.option(
    "--max-work",
    type=click.FloatRange(1, 1e18),
    default=MAX_WORK,
    callback=lambda context, option, value: int(value),
    metavar="UNITS",
    help=f"How much work one run of the simulator may take. By default: {MAX_WORK:.2g}.",
)


backend = click.option(
    "--backend",
    type=click.Choice(BACKENDS),
    default="sim",
    help="What runs it: the simulator (default), a GPU, the emitted CUDA on the CPU, or the emitted C.",
)


html = click.option("--html", type=PATH, metavar="FILE", help="Write a page that shows every stage.")


def diff_layout(command: _Command) -> _Command:
    context = click.option(
        "-U",
        "--unified",
        "context",
        type=click.IntRange(0),
        metavar="N",
        help="Lines of context in a diff. By default: 3.",
    )
    return context(click.option("-y", "--side-by-side", is_flag=True, help="Show a diff in two columns.")(command))


def passes(command: _Command) -> _Command:
    text = "The passes, as 'a,b{key=value},c', 'default' or 'none'."
    option = click.option("-p", "--passes", metavar="LIST", shell_complete=completion.pass_list, help=text)
    return option(load_passes(command))


def judging(command: _Command) -> _Command:
    """Add the options that say what a check compares, and on which inputs."""
    tolerance = click.FloatRange(0)
    for option in reversed(
        (
            click.option(
                "--against", metavar="SOURCE", help="Take FILE as another compiler's output, and this as its source."
            ),
            click.option(
                "--reference",
                metavar="FILE.py:NAME",
                callback=_load_reference,
                help="Run a Python file, and compare the outputs with those of its function NAME.",
            ),
            click.option("--tensors", is_flag=True, help="Give the reference PyTorch's tensors, not NumPy's arrays."),
            backend,
            inputs,
            seed,
            click.option(
                "--trials", type=click.IntRange(1, 1 << 16), metavar="N", help="How many sets of inputs to draw."
            ),
            click.option(
                "--rtol", type=tolerance, metavar="X", help="A relative tolerance, in place of the derived one."
            ),
            click.option("--atol", type=tolerance, metavar="X", help="An absolute tolerance, likewise."),
            time_limit,
            max_work,
        )
    ):
        command = option(command)
    return command


def output_format(*formats: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--output-format",
        type=click.Choice(["text", *formats]),
        default="text",
        callback=_set_format,
        expose_value=False,
        is_eager=True,
        help="Text for people, or a format for programs.",
    )


def source(command: _Command) -> _Command:
    """Add FILE, and the options that `load` takes."""
    return click.argument("file", shell_complete=PATH.shell_complete)(selection(command))


def selection(command: _Command) -> _Command:
    sizes = click.option(
        "-D",
        "sizes",
        multiple=True,
        callback=_sizes,
        metavar="NAME=VALUE",
        help="Give a symbolic size or a Python variable a value.",
    )
    function = click.option("--function", metavar="NAME", help="Take only this function of a module.")
    return function(sizes(command))


def load(console: Console, file: str, function: str | None, sizes: api.Sizes, **how: bool) -> api.Module:
    """Read a file for a command that goes on after the functions that cannot be read, if there are any others."""
    module = read(console, file, function, sizes, **how)
    return module if module.functions else api.whole(module)


def read(console: Console, file: str, function: str | None, sizes: api.Sizes, **how: bool) -> api.Module:
    source = load_source(console, file)
    module = api.read(source, function, sizes, **how)
    console.notes(source.notes)
    return module


def load_source(console: Console, file: str) -> Source:
    with click.open_file(file, encoding="utf-8") as opened:
        console.protect(opened.fileno())
        return api.read_source(opened)


def load_inputs(console: Console, path: Path | None) -> "dict[str, Array] | None":
    from irtool.runtime.archives import load_arrays

    if not path:
        return None
    with click.open_file(path, "rb") as opened:
        console.protect(opened.fileno())
        return load_arrays(opened)
