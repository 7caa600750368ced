"""The oracle that asks the user's own command. It gets a candidate's path, and exits with 0 if that still fails."""

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, Final

from irtool import api
from irtool.ir.nodes import Module
from irtool.shrink.candidates import NAME, Candidate, first_candidate, read
from irtool.shrink.findings import NothingToShrink
from irtool.shrink.soundness import Soundness

_PLACE: Final = "{}"
_PATIENCE: Final = 10  # times what the first candidate took, and at least as many seconds
_SHOWN: Final = 2000  # bytes of a command's output


class UserCommand:
    """The command is split as a shell would split it, but no shell runs it. Its files go into `folder`."""

    links = False  # a compiler must see its own builtins, and not their expansions
    keeps_signature = False
    needed: frozenset[int] = frozenset()

    def __init__(
        self, module: Module, options: Mapping[str, Any], command: str, seconds: float | None, folder: Path
    ) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise api.UsageError(f"--test cannot be split into words: {str(error).lower()}") from None
        if not self._words:
            raise api.UsageError("--test needs a command")
        self.first, self._folder, self._faults = first_candidate(module), folder, module.faults.keys()
        self.scalars: dict[str, float] = {}
        start = monotonic()
        status, output = self._run(self.first, seconds)
        if status != 0:
            outcome = f"takes over {seconds:g} s" if status is None else f"exits with {status}, and not 0,"
            raise NothingToShrink(f"the test {outcome} on its canonical text", output=output)
        self._seconds = seconds or _PATIENCE * max(1, monotonic() - start)
        self.soundness = Soundness(self.first, options)

    def _run(self, candidate: Candidate, seconds: float | None) -> tuple[int | None, str]:
        """Return the exit status, unless time ran out, and the end of the output."""
        with tempfile.TemporaryDirectory(dir=self._folder) as own, tempfile.TemporaryFile(dir=own) as output:
            (path := Path(own, NAME)).write_text(candidate.text, encoding="utf-8")
            words = [str(path) if word == _PLACE else word for word in self._words]
            words += [str(path)] * (_PLACE not in self._words)
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # with whatever it has started
                process.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _SHOWN))
            return status, output.read().decode(errors="replace")

    def test(self, candidate: Candidate) -> bool:
        try:
            module = read(candidate, self.links)
        except Exception:  # it is not valid
            return False
        is_valid = module.faults.keys() <= self._faults
        return is_valid and self.soundness.holds(candidate) and self._run(candidate, self._seconds)[0] == 0

    def accept(self, evidence: bool) -> None:
        """Nothing follows from one success for the next."""

    def confirms(self, candidate: Candidate) -> bool:
        return True
