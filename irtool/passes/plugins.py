"""Runs the Python files that the user names, for passes or a reference. irtool never runs any other code of theirs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from irtool.diagnostics import Diagnostic, UsageError, suggest


def load_passes(path: Path) -> None:
    """Run a file, in which `define_pass` adds the passes."""
    _run(path, "loading passes")


def load_reference(path: Path, name: str) -> Callable[..., object]:
    """Run a file, and return one of its functions."""
    functions = {key: value for key, value in _run(path, "loading the reference").items() if callable(value)}
    if name not in functions:
        raise UsageError(f"{path} defines no function `{name}`: {suggest(name, functions)}".removesuffix(": "))
    found: Callable[..., object] = functions[name]
    return found


def _run(path: Path, doing: str) -> dict[str, Any]:
    import runpy

    path.stat()
    try:
        return runpy.run_path(str(path))
    except UsageError:
        raise
    except (Exception, SystemExit) as error:  # an exit with 0 would pass for a verdict
        raise UsageError(user_failure(doing, str(path), error).message) from error


def user_failure(doing: str, file: str, error: BaseException) -> Diagnostic:
    """Say what went wrong in the user's code, and at its last line on the way there."""
    import traceback

    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f" at {file}:{lines[-1]}" if lines else ""
    kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
    return Diagnostic("illegal", f"{doing} failed{place}: {kind}{error}", None)
