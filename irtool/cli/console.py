"""Where the command line's text goes: results to standard output or a file, and all else to standard error."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Final, TextIO

import click

from irtool.diagnostics import Diagnostic, UsageError
from irtool.files import write_bytes
from irtool.progress import listening
from irtool.views.styled import Styled, render

if TYPE_CHECKING:
    from irtool.views.diffs import DiffStyle

_PATIENCE: Final = 0.5
_COLUMNS: Final = 160
_BAR: Final = 30
_CLEAR: Final = "\r\x1b[K"


def _send(data: bytes, stream: TextIO) -> None:
    """A reader that has seen enough, such as `head`, is no fault."""
    with suppress(BrokenPipeError), open(stream.fileno(), "wb", closefd=False) as raw:
        raw.write(data)


def _identity(file: Path | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


def _columns() -> int:
    """When the output goes through a pager, standard error is still the terminal that will show it."""
    from shutil import get_terminal_size

    behind = os.get_terminal_size(sys.stderr.fileno()).columns if sys.stderr.isatty() else 0
    return get_terminal_size((behind or _COLUMNS, 24)).columns


class Console:
    def __init__(self) -> None:
        self.color = "auto"
        self.format = "text"
        self._inputs: set[tuple[int, int]] = set()
        self.loaded: Sequence[Path] = ()
        self._shows_bar = False

    def has_color(self, stream: TextIO) -> bool:
        if self.color != "auto":
            return self.color == "always"
        return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def diff_style(
        self, context: int | None = None, side_by_side: bool = False, path: Path | None = None
    ) -> "DiffStyle":
        """A pipe or a file gets the plain unified diff, unless colour or columns are asked for."""
        from irtool.views.diffs import DiffStyle

        is_for_people = side_by_side or (not path and (sys.stdout.isatty() or self.has_color(sys.stdout)))
        width = _columns() if is_for_people else None
        return DiffStyle(width, DiffStyle().context if context is None else context, side_by_side)

    def protect(self, file: Path | int) -> None:
        """Keep an input, given as a path or a descriptor, from being overwritten under any name."""
        self._inputs.add(_identity(file))

    def writable(self, path: Path) -> Path:
        """Return a path to write to, unless it is one of the inputs."""
        if path.is_file() and _identity(path) in self._inputs:
            raise UsageError(f"{path} is an input, which irtool never overwrites")
        return path

    def write(self, data: bytes, path: Path | None) -> None:
        self._clear_bar()
        if path and str(path) != "-":
            write_bytes(self.writable(path), data)
        else:
            _send(data, sys.stdout)

    def result(self, pieces: Styled, path: Path | None = None) -> None:
        self.write(render(pieces, not path and self.has_color(sys.stdout)).encode(errors="backslashreplace"), path)

    def code(self, text: str, language: str, path: Path | None = None) -> None:
        if path or not self.has_color(sys.stdout):
            self.result([(text, "")], path)
        else:
            from irtool.views.code import highlight

            self.result(highlight(text, language))

    def tell(self, pieces: Styled) -> None:
        self._clear_bar()
        _send(render(pieces, self.has_color(sys.stderr)).encode(errors="backslashreplace"), sys.stderr)

    def notes(self, notes: Sequence[str]) -> None:
        for note in notes:
            self.say("note", note)

    def say(self, kind: str, message: str) -> None:
        from irtool.views.reports import headline

        self.tell(headline(kind, message))

    def json(self, record: object) -> None:
        import json

        self.write(f"{json.dumps(record, indent=2)}\n".encode(), None)

    def findings(self, findings: Sequence[Diagnostic]) -> None:
        """Report diagnostics to the reader, and as annotations to GitHub if that is the format."""
        from irtool.views.records import annotations
        from irtool.views.reports import report

        for at, finding in enumerate(findings):
            self.tell([("\n" * bool(at), ""), *report(finding)])
            if self.format == "github":
                self.result([(annotations(finding), "")])

    @contextmanager
    def progress(self) -> Iterator[None]:
        """On a terminal, show how far the block has come, once it has taken a while."""
        due = monotonic() + _PATIENCE

        def show(label: str, share: float) -> None:
            nonlocal due
            if monotonic() >= due:
                due, self._shows_bar = monotonic() + _PATIENCE / 5, True
                bar = ("#" * round(share * _BAR)).ljust(_BAR, ".")
                click.echo(f"{_CLEAR}[{bar}] {share:4.0%} {label[:40]}", nl=False, err=True)

        try:
            with listening(show if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else None):
                yield
        finally:
            self._clear_bar()

    def _clear_bar(self) -> None:
        if self._shows_bar:
            self._shows_bar = False
            click.echo(_CLEAR, nl=False, err=True)
