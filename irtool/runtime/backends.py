"""The interface of the backends. Each is the module of its name, imported only when it is chosen."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Final, NamedTuple, Protocol, cast

from irtool.diagnostics import UsageError
from irtool.ir.nodes import Buffer, Function, Var
from irtool.target.devices import Target

if TYPE_CHECKING:
    from irtool.interp.counters import Counters
    from irtool.interp.interpreter import Outcome
    from irtool.interp.numerics import Array

BACKENDS: Final = ("sim", "cuda", "emu", "c")
TIME_LIMIT: Final = 60.0
MAX_WORK: Final = 1 << 36


class Job(NamedTuple):
    """A function to run as it stands. The buffer parameters that `arrays` lacks start unwritten.

    `time_limit` holds compiled code, and `max_work` the simulator, which counts the run's costs in `counters`.
    """

    function: Function
    target: Target
    scalars: Mapping[Var, float]
    arrays: Mapping[Buffer, Array]
    time_limit: float = TIME_LIMIT
    max_work: int = MAX_WORK
    counters: Counters | None = None


class Backend(Protocol):
    MAX_ELEMENTS: int
    """Of one buffer."""
    COMPILES: bool
    """Whether it runs emitted code, and so needs a function with nothing left to lower."""

    def choose_target(self, function: Function, asked: Target | None) -> Target:
        """Return the target to lower for. Raise `UsageError` if the backend is missing, or cannot run that one."""

    def run(self, job: Job) -> Outcome:
        """Return every buffer parameter after the run."""


def find_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise UsageError(f"unknown backend `{name}`: the backends are {', '.join(BACKENDS)}")
    return cast(Backend, import_module(f"irtool.runtime.{name}"))


def require_kind(backend: str, kind: str, asked: Target | None) -> None:
    if asked and asked.kind != kind:
        raise UsageError(f"the backend {backend} runs code for the target {kind}, not {asked}: leave --target out")
