"""The entry point: runs a command, and turns whatever goes wrong into a message and an exit status."""

# Ctrl-C gives a traceback until `main` runs, so these are only modules that are built into Python or loaded with it.
import _signal  # type: ignore[import-not-found]
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType

    from irtool.cli.console import Console

_INTERRUPTED = 130  # as a shell reports Ctrl-C; click's own 1 would read as a finding


def _interrupt(number: int, frame: "FrameType | None") -> None:
    """Raise `KeyboardInterrupt` only in a command's own code. An import may turn it into another error, or print it."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        if frame.f_code is execute.__code__:
            raise KeyboardInterrupt
        frame = frame.f_back
    os._exit(_INTERRUPTED)


def main() -> None:
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:  # a job in the background ignores it
        _signal.signal(_signal.SIGINT, _interrupt)
    # Imports and IR make many objects and little garbage; looking for it at the default pace is wasted time.
    gc.set_threshold(1_000_000, 50, 50)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the shell
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
    try:
        status = execute(sys.argv[1:])
    except KeyboardInterrupt:
        status = _INTERRUPTED
    gc.freeze()
    sys.exit(status)


def execute(arguments: "Sequence[str]") -> int:
    import click

    from irtool.cli.commands import irtool
    from irtool.cli.console import Console
    from irtool.diagnostics import Diagnostic, UsageError

    console = Console()
    try:
        return int(irtool.main(list(arguments), prog_name="irtool", obj=console, standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
    except click.Abort:
        return _INTERRUPTED
    except Diagnostic as error:
        from irtool.views.records import records

        console.findings([error])
        if console.format == "json":
            console.json({"ok": False, "findings": records(error)})
        return 1
    except UsageError as error:
        console.say("error", str(error))
    except OSError as error:
        console.say("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        console.say("error[limit]", "out of memory")
        return 1
    except Exception as error:
        _report_bug(console, error)
        return 3
    return 2


def _report_bug(console: "Console", error: Exception) -> None:
    import tempfile
    import traceback

    from irtool.diagnostics import InternalError

    lines = "".join(traceback.format_exception(error)).splitlines()
    step, text = (
        (f"irtool lower --passes '{error.step}' fails on this:", error.text)
        if isinstance(error, InternalError)
        else ("", "")
    )
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="irtool-bug-", suffix=".tir", delete=False) as file:
        file.write("".join(f"# {line}\n" for line in [*lines, step]) + text)
    console.say("internal error", f"{error}. This is a bug in irtool; please report it with {file.name}")
