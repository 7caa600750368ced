"""Runs a check on files, and for a failure writes the command line's report, with a command that repeats it."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, TypedDict

import numpy as np

from irtool import api
from irtool.check.verdicts import Verdict
from irtool.diagnostics import suggest
from irtool.interp.numerics import Array
from irtool.runtime.archives import archive_of
from irtool.views.diffs import DiffStyle
from irtool.views.reports import printable, report
from irtool.views.styled import Styled, render
from irtool.views.verdicts import has_table, summary, verdict_text

_FLAGS: Final = ("function", "passes", "target", "backend", "seed", "trials", "rtol", "atol", "max_work")
"""The options that the command line spells in the same way."""
_RECORDED: Final = '''"""What the reference gave for the inputs in failing.npz."""

from pathlib import Path

import numpy as np

EXPECTED = dict(np.load(Path(__file__).with_name("expected.npz")))


def recorded(*inputs):
    return {{name: EXPECTED.get(name) for name in {names!r}}}
'''


class Options(TypedDict, total=False):
    """The options of `irtool check`. `sizes` are its `-D`, and `keep` is the folder for the files of failures."""

    reference: Callable[..., object] | None
    tensors: bool
    sizes: api.Sizes | None
    inputs: Mapping[str, Any] | None
    target: Any
    rtol: float | None
    atol: float | None
    allow_inconclusive: bool
    function: str | None
    passes: str | None
    backend: str
    seed: int
    trials: int | None
    max_work: int
    keep: str | os.PathLike[str] | None


class Failure(AssertionError):
    """Its message names files, which must outlive it."""


@contextmanager
def workspace(options: Options) -> Iterator[Path]:
    """Yield a new folder, which only a `Failure` keeps."""
    __tracebackhide__ = True
    for name in sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"there is no option `{name}`: {suggest(name, Options.__annotations__)}".removesuffix(": "))
    if parent := options.get("keep") or os.environ.get("IRTOOL_KEEP"):
        os.makedirs(parent, exist_ok=True)
    folder, is_kept = Path(tempfile.mkdtemp(prefix="irtool-", dir=parent and os.path.abspath(parent))), False
    try:
        yield folder
    except Failure as failure:
        is_kept = True
        raise AssertionError(str(failure)) from None
    finally:
        if not is_kept:
            shutil.rmtree(folder, ignore_errors=True)


class Reproducer:
    """`subject` is a file, or a folder of dumps. What else repeats a failure goes into `folder`."""

    def __init__(self, subject: Path, folder: Path, options: Options) -> None:
        self._subject, self._folder, self._options = subject, folder, options
        self._flags: dict[str, Any] = {
            key: value for key, value in options.items() if key in _FLAGS and value is not None
        }
        self._sizes = options.get("sizes") or {}
        self._inputs = {name: _array(value) for name, value in (options.get("inputs") or {}).items()} or None

    def check(self) -> tuple[list[Verdict], str]:
        """Return the verdicts, and the report if they are a failure."""
        options, subject = self._options, self._subject
        try:
            verdicts = api.check(
                subject if subject.is_dir() else self._module(),
                self._inputs,
                sizes=self._sizes,
                reference=options.get("reference"),
                tensors=options.get("tensors", False),
                **self._flags,
            )
        except api.Diagnostic as error:
            return [], self._report(f"irtool cannot check this: {printable(error.message)}", report(error), [])
        failing = [each for each in verdicts if each.error]
        if not failing and not options.get("allow_inconclusive"):
            failing = [each for each in verdicts if each.gaps]
        return verdicts, self._report(headline(failing[0]), _tables(verdicts), failing) if failing else ""

    def _module(self) -> api.Module:
        return api.checkable(api.read(api.read_source(self._subject), self._flags.get("function"), self._sizes))

    def _report(self, title: str, pieces: Styled, failing: list[Verdict]) -> str:
        words = ["irtool", "check", str(self._subject)]
        words += [word for key, value in self._flags.items() for word in (f"--{key.replace('_', '-')}", str(value))]
        words += [word for name, value in self._sizes.items() for word in ("-D", f"{name}={value}")]
        first, lines = next(iter(failing), None), []
        shown_on = self._saved("failing.npz", first.inputs) if first and first.inputs else None
        if first and first.expected and shown_on:
            self._saved("expected.npz", first.expected)
            (recorded := self._folder / "reference.py").write_text(_RECORDED.format(names=list(first.expected)))
            words += ["--inputs", shown_on, "--reference", f"{recorded}:recorded"]
        else:
            words += ["--inputs", self._saved("inputs.npz", self._inputs)] if self._inputs else []
            lines += [f"The inputs that show it are in {shown_on}"] if shown_on else []
        if first and self._options.get("reference") and not first.expected:
            words += ["--reference", "FILE.py:NAME"] * (not first.error or first.bad == 1)
        lines.append(f"To repeat it: {shlex.join(words)}")
        if first and not first.error:
            lines.append("To accept what was not judged, pass allow_inconclusive=True.")
        return f"{title}\n\n{render(pieces, color=False).rstrip()}\n\n" + "\n".join(lines)

    def _saved(self, name: str, arrays: Mapping[str, Array]) -> str:
        (self._folder / name).write_bytes(archive_of(arrays))
        return str(self._folder / name)


def _array(value: Any) -> Array:
    """The narrow floats that NumPy lacks travel as float32."""
    if hasattr(value, "detach"):  # a tensor
        value = (value.float() if value.is_floating_point() and value.element_size() < 4 else value).detach().cpu()
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def headline(verdict: Verdict) -> str:
    """This is the line that a test runner's summary shows."""
    if not verdict.error:
        reason = f": {verdict.gaps[0].message}" if verdict.gaps else ""
        return printable(f"`{verdict.function}` is {verdict.result}{reason}")
    stage = verdict.rows[verdict.bad or 0].stage.name
    return printable(f"{verdict.error.code} in `{verdict.function}`, first at {stage}: {verdict.error.message}")


def _tables(verdicts: list[Verdict]) -> Styled:
    pieces, is_module = Styled(), len(verdicts) > 1
    for verdict in verdicts:
        pieces += verdict_text(verdict, is_module, DiffStyle()) if has_table(verdict, verdicts) else []
        for finding in (*verdict.warnings, *filter(None, [verdict.error])):
            pieces += [*report(finding), ("\n", "")]
    return pieces + (summary(verdicts) if is_module else [])
