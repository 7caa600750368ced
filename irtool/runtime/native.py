"""Compiles emitted code with the host's compiler, and runs it in a process of its own."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Final, NamedTuple, cast

import numpy as np

from irtool.codegen.program import Entry
from irtool.diagnostics import Code, Diagnostic, Span, UsageError
from irtool.interp.grid import describe_thread
from irtool.interp.numerics import Array, from_scalar, to_memory
from irtool.ir.nodes import Buffer, Var
from irtool.runtime.backends import Job
from irtool.runtime.cache import cached
from irtool.runtime.images import LOCATE, Images, too_slow

SUPPORT: Final = files("irtool.runtime") / "support"

# A product and a sum are each rounded, as on every backend.
_FLAGS: Final = ("-w", "-ffp-contract=off", "-fno-math-errno")
_FAULT: Final = re.compile(r"^irtool (\S+) (-?\d+) ((?:\d+ ){7})(.*)", re.MULTILINE)


class Compiler(NamedTuple):
    """`stamp` changes when the compiler does."""

    command: tuple[str, ...]
    stamp: tuple[str, int]

    def build(self, name: str, sources: Mapping[str, str], flags: Sequence[str]) -> Path:
        """Compile the one of `sources` that has this name. It may include the others, and the support files."""
        sources, language = {**_support(), **sources}, ["-xc"] * name.endswith(".c")

        def make(output: Path) -> None:
            with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
                for file, text in sources.items():
                    Path(folder, file).write_text(text, encoding="utf-8")
                command = [*self.command, *_FLAGS, "-I.", *language, name, "-xnone", *flags, "-o", str(output)]
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            if done.returncode and name in _support():
                raise UsageError(
                    f"`{shlex.join(self.command)}` cannot compile irtool's {name}: {_first_error(done.stderr)}"
                )
            if done.returncode:
                raise RuntimeError(f"the emitted code does not compile: {_first_error(done.stderr)}")

        return cached((self, name, sources, flags), ".o" if "-c" in flags else ".bin", make)


def _first_error(messages: str) -> str:
    lines = messages.strip().splitlines() or ["it gave no message"]
    return next((line for line in lines if "error" in line), lines[-1])


@cache
def _support() -> dict[str, str]:
    return {
        file.name: file.read_text(encoding="utf-8") for file in sorted(SUPPORT.iterdir(), key=str) if file.is_file()
    }


def c_compiler() -> Compiler:
    return _find_compiler("C", "CC", ("cc", "gcc", "clang"))


def cpp_compiler() -> Compiler:
    return _find_compiler("C++", "CXX", ("c++", "g++", "clang++"))


def _find_compiler(language: str, variable: str, names: Sequence[str]) -> Compiler:
    """Return the compiler that an environment variable names, or else the first of the usual ones."""
    chosen = shlex.split(os.environ.get(variable, ""))
    for name in chosen[:1] or names:
        if path := shutil.which(name):
            return Compiler((os.path.abspath(path), *chosen[1:]), (os.path.realpath(path), os.stat(path).st_mtime_ns))
    missing = f"{variable} names `{chosen[0]}`, which is not found" if chosen else f"no {language} compiler is found"
    raise UsageError(f"{missing}: install {names[1]} or {names[2]}, or set {variable} to a {language} compiler")


def harness(compiler: Compiler) -> str:
    return str(compiler.build("harness.c", {}, ["-c", "-O1"]))


def caller(entry: Entry, *more: str) -> str:
    """Return the function through which the harness calls an entry."""
    arguments = [
        f"({kind})arguments[{at}]" if isinstance(symbol, Buffer) else f"*({kind}*)arguments[{at}]"
        for at, (symbol, kind) in enumerate(entry.parameters.items())
    ]
    call = f"{entry.name}({', '.join([*arguments, *more])})"
    return f'#include "harness.h"\nint irtool_call(void** arguments) {{ return {call}; }}\n'


def execute(
    program: Path, entry: Entry, job: Job, images: Images, poison: int, launches: Sequence[Span | None] = ()
) -> tuple[int, Images]:
    """Return an entry's status, and the buffers that it may write. `launches` says where each launch stands."""
    stored = [
        symbol
        for symbol, kind in entry.parameters.items()
        if isinstance(symbol, Buffer) and not kind.startswith("const")
    ]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as taken:
        given.write(np.array([max(1, job.time_limit * 1e6), poison, len(entry.parameters)], np.uint64).data)
        for symbol in entry.parameters:
            data = images[symbol] if isinstance(symbol, Buffer) else _scalar(symbol, job)
            given.write(np.array([data.nbytes, symbol in stored], np.uint64).data)
            given.write(data.data)
        given.seek(0)
        done = subprocess.run([program], stdin=given, stdout=taken, stderr=subprocess.PIPE, text=True, errors="replace")
        if fault := _FAULT.search(done.stderr):
            raise _diagnostic(fault, entry, job, launches)
        if done.returncode == 2:
            raise OSError(f"cannot write the results to {tempfile.gettempdir()}")
        if done.returncode:
            message = f"the compiled code stopped with status {done.returncode}: {_first_error(done.stderr)}"
            raise Diagnostic("illegal", message, job.function.span, help=LOCATE)
        taken.seek(0)
        status = int(np.fromfile(taken, np.int64, 1)[0])
        return status, {symbol: np.fromfile(taken, np.uint8, images[symbol].size) for symbol in stored}


def _scalar(var: Var, job: Job) -> Array:
    """One that the function does not use may have no value."""
    with np.errstate(all="ignore"):
        return to_memory(from_scalar(job.scalars.get(var, 0), var.dtype), var.dtype)


def _diagnostic(fault: re.Match[str], entry: Entry, job: Job, launches: Sequence[Span | None]) -> Diagnostic:
    code, argument, (launch, *place), action = fault[1], int(fault[2]), map(int, fault[3].split()), fault[4]
    span = launches[launch - 1] if launch else job.function.span
    if not action:
        return too_slow(job, span)
    if argument >= 0:
        action = action.replace("its memory", f"`{list(entry.parameters)[argument].name}`")
    who = (
        describe_thread(*(each if any(each[1:]) else each[:1] for each in (place[:3], place[3:])))
        if launch
        else f"`{job.function.name}`"
    )
    return Diagnostic(cast(Code, code), f"{who} {action}", span, help=LOCATE * (code != "limit"))
