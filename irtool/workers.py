"""Spreads work over processes. They are forked, so they have its input, and the passes that were loaded."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, NoReturn, TypeVar

from irtool.diagnostics import Source

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_LARGE: Final = 100_000  # characters


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jobs_for(source: Source | None, most: int) -> int:
    """Return how many processes the work on a text pays for."""
    return most if source and len(source.text) >= _LARGE else 1


def spread(work: Callable[[_Item], _Result], items: Sequence[_Item], jobs: int, batch: int = 1) -> Iterator[_Result]:
    """Yield the results in order. A process takes a `batch` of items at a time, and only results are pickled.

    Whatever a process fails to do is done here. So an error is raised with its cause and its traceback, and a process
    that is killed, or cannot be started, only costs time.
    """
    if (jobs := min(jobs, len(items) // batch)) < 2 or not hasattr(os, "fork"):
        yield from map(work, items)
        return
    batches = [items[first : first + batch] for first in range(0, len(items), batch)]
    pool = _Pool(lambda at: map(work, batches[at]), len(batches))
    try:
        with suppress(OSError):
            for _ in range(jobs):
                pool.fork()
        for at, own in enumerate(batches):
            yield from (made := pool.results_of(at))
            yield from map(work, own[len(made) :])
    finally:
        pool.close()


class _Pool:
    """Unlike the standard library's, it needs no thread, and its processes end when their parent does."""

    def __init__(self, work: Callable[[int], Iterator[Any]], count: int) -> None:
        self._work = work
        self._waiting = iter(range(count))
        self._processes: dict[Connection, int] = {}
        self._busy: dict[Connection, int] = {}
        self._results: dict[int, list[Any]] = {}

    def fork(self) -> None:
        from multiprocessing.connection import Pipe

        near, far = Pipe()
        _flush()
        if not (process := os.fork()):
            self._serve(far, near)
        self._processes[near] = process
        far.close()
        self._give_work(near)

    def results_of(self, batch: int) -> list[Any]:
        """Return those before the first item that failed."""
        from multiprocessing.connection import wait

        while batch not in self._results and self._busy:
            ready = wait(list(self._busy))
            for pipe in [each for each in self._busy if each in ready]:
                self._results[at := self._busy.pop(pipe)] = []
                with suppress(EOFError, OSError):
                    self._results[at] = pipe.recv()
                    self._give_work(pipe)
        return self._results.pop(batch, [])

    def close(self) -> None:
        from signal import SIGKILL

        for pipe, process in self._processes.items():
            pipe.close()
            with suppress(OSError):
                os.kill(process, SIGKILL)
                os.waitpid(process, 0)

    def _give_work(self, pipe: Connection) -> None:
        if (batch := next(self._waiting, None)) is not None:
            self._busy[pipe] = batch
            pipe.send(batch)

    def _serve(self, pipe: Connection, parents_end: Connection) -> NoReturn:
        try:
            for each in (parents_end, *self._processes):  # or no pipe would tell that the parent has gone
                each.close()
            while True:
                results, made = self._work(pipe.recv()), list[Any]()
                with suppress(Exception):
                    made.extend(results)
                _flush()
                pipe.send(made)
        finally:
            os._exit(0)


def _flush() -> None:
    """A user's pass may print, and a forked process has a copy of what is not yet written."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, ValueError):
            stream.flush()
