"""Loads passes from the user's own Python files. This is the only code that irtool ever runs for its user."""

from pathlib import Path

from irtool.diagnostics import Diagnostic, UsageError


def load_passes(path: Path) -> None:
    """Run a file, in which `define_pass` adds the passes."""
    import runpy

    path.stat()
    try:
        runpy.run_path(str(path))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(user_failure("loading passes", str(path), error).message) from error


def user_failure(doing: str, file: str, error: Exception) -> Diagnostic:
    """Say what went wrong in the user's code, and at its last line on the way there."""
    import traceback

    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f" at {file}:{lines[-1]}" if lines else ""
    kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
    return Diagnostic("illegal", f"{doing} failed{place}: {kind}{error}", None)
