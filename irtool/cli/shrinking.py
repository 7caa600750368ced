"""The work of the command `shrink`: it chooses the oracle, keeps the output current, and reports."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, Final

import click
from click.core import ParameterSource

from irtool import api
from irtool.cli import options
from irtool.cli.console import Console
from irtool.diagnostics import count
from irtool.files import is_stream, write_bytes
from irtool.shrink.commands import UserCommand
from irtool.shrink.findings import NothingToShrink, SameFinding
from irtool.shrink.search import Oracle, Search
from irtool.views.reports import printable
from irtool.workers import cores

_INTERRUPTED: Final = 130
_ONLY_FOR_CHECK: Final = ("passes", "against", "reference", "tensors", "backend", "rtol", "atol", "time_limit")


def shrink(
    context: click.Context,
    /,
    file: str,
    function: str | None,
    sizes: api.Sizes,
    output: Path | None,
    test: str | None,
    test_timeout: float | None,
    jobs: int | None,
    **settings: Any,
) -> int:
    """Return the exit status."""
    console: Console = context.obj
    if Path(file).is_dir():
        advice = "shrink the source with --test, or the first bad dump with --against the one before it"
        raise api.UsageError(f"{file} is a folder: {advice}")
    for name in _ONLY_FOR_CHECK if test is not None else ():
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise api.UsageError(f"with --test only the command decides: leave --{name.replace('_', '-')} out")
    if test is None and test_timeout:
        raise api.UsageError("--test-timeout is for the command of --test")
    against = settings["against"]
    settings["against"] = against and options.load(console, against, function, sizes)
    module = options.load(console, file, function, sizes, is_foreign=bool(against), links=test is None)
    settings["inputs"] = options.load_inputs(console, settings["inputs"])
    if output:
        console.writable(output)
    start = monotonic()
    with tempfile.TemporaryDirectory(prefix="irtool-shrink-") as folder, _ending_as_by_ctrl_c():
        try:
            with console.progress():
                oracle = (
                    SameFinding(module, settings)
                    if test is None
                    else UserCommand(module, settings, test, test_timeout, Path(folder))
                )
        except NothingToShrink as nothing:
            console.findings(nothing.gaps)
            console.tell([(f"{printable(line)}\n", "dim") for line in nothing.output.splitlines()])
            console.say("error", f"there is nothing to shrink in {file}, since {nothing}")
            return 1
        if isinstance(oracle, UserCommand) and not oracle.soundness.is_sound:
            console.say("warning", f"`irtool check` does not find {file} sound, so the result need not be either")
        best, tests, is_done = _search(console, oracle, jobs or cores(), output)
    if is_done and isinstance(oracle, SameFinding):
        console.findings(oracle.shown(best, "<result>" if str(output or "-") == "-" else str(output)))
    before, after = module.source.text.strip().count("\n") + 1 if module.source else 0, best.count("\n")
    summary = f"from {before:,} to {count(after, 'line')}, in {count(tests, 'test')} and {monotonic() - start:.0f} s"
    console.say("note", f"{'shrank' if is_done else 'interrupted, after shrinking'} {file} {summary}")
    return 0 if is_done else _INTERRUPTED


def _search(console: Console, oracle: Oracle[Any], jobs: int, output: Path | None) -> tuple[str, int, bool]:
    """Return the result, the number of tests, and whether the search came to its end."""

    def save(text: str) -> None:
        if output and str(output) != "-" and not is_stream(output):
            write_bytes(output, text.encode())

    search, is_done = Search(oracle, jobs, save), True
    try:
        save(search.best)
        with console.progress():
            search.run()
    except KeyboardInterrupt:
        is_done = False
    console.code(search.best, "tir", output)
    return search.best, search.tests, is_done


@contextmanager
def _ending_as_by_ctrl_c() -> Iterator[None]:
    """A time limit in CI sends SIGTERM. That too must stop the tests, and keep the result."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
