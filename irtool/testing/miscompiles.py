"""A test for `irtool shrink --test`: does TVM or TileLang lower a file wrongly? It gives the file to that compiler."""

import importlib
import runpy
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from irtool import api
from irtool.check.verdicts import Verdict
from irtool.testing.compilers import lower
from irtool.testing.recording import recording
from irtool.testing.reproducers import headline
from irtool.testing.tilelang_source import tilelang_source


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("compiler", type=click.Choice(["tvm", "tilelang"]))
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", default="cuda:sm_80", show_default=True, help="What to compile for.")
@click.option("--at", "stage", default="", metavar="PASS", help="The first bad pass must have this in its name.")
@click.option("--code", metavar="CODE", help="The finding must be of this kind, such as race.")
@click.option(
    "--error", metavar="TEXT", help="Ask whether the compiler raises an error with this text, and check nothing."
)
@click.option("--show", is_flag=True, help="Only print the text that the compiler would get.")
def main(compiler: str, file: Path, target: str, stage: str, code: str | None, error: str | None, show: bool) -> None:
    """Exit with 0 if some pass of COMPILER gives FILE a wrong value or a fault."""
    try:
        text = api.text(api.whole(api.read(api.read_source(file), None, {}, links=False)))
        text = tilelang_source(text) if compiler == "tilelang" else text
        if show:
            click.echo(text, nl=False)
            return
        try:
            importlib.import_module(compiler)
        except ImportError as missing:
            raise api.UsageError(f"{sys.executable} cannot import {compiler}: {missing}") from None
        with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
            is_wanted = _fails(compiler, text, Path(folder), target, error, lambda each: _matches(each, stage, code))
    except (api.Diagnostic, api.UsageError) as problem:
        raise click.UsageError(str(problem)) from None
    sys.exit(not is_wanted)


def _fails(
    compiler: str, text: str, folder: Path, target: str, error: str | None, matches: Callable[[Verdict], bool]
) -> bool:
    try:
        natives = _natives(compiler, text, folder)
        with recording(folder) as compilations:
            for native in natives:
                lower(native, target)
    except api.UsageError:
        raise
    except Exception as refusal:  # a compiler refuses in many ways
        click.echo(f"{compiler} raises {type(refusal).__name__}: {refusal}")
        return error is not None and error in str(refusal)
    if error is not None:
        click.echo(f"{compiler} raises no error")
        return False
    return any(matches(verdict) for each in compilations for verdict in api.check(each / "dumps"))


def _natives(compiler: str, text: str, folder: Path) -> list[Any]:
    tvm = importlib.import_module("tvm")
    if compiler == "tvm":
        return [tvm.script.from_source(text)]
    (path := folder / "kernel.py").write_text(text, encoding="utf-8")  # TileLang reads a function's file
    return [each for each in runpy.run_path(str(path)).values() if isinstance(each, tvm.tirx.PrimFunc)]


def _matches(verdict: Verdict, stage: str, code: str | None) -> bool:
    """A fault that the input already has is not the compiler's."""
    click.echo(headline(verdict))
    if not (verdict.error and verdict.bad):
        return False
    return stage.lower() in verdict.rows[verdict.bad].stage.name.lower() and code in (None, verdict.error.code)


if __name__ == "__main__":
    main()
