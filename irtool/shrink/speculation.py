"""Tests candidates ahead on other cores. Results come in order, so the number of cores does not change the search."""

import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from typing import Final, Generic, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_ENDINGS: Final = (signal.SIGINT, signal.SIGTERM)
_GRACE: Final = 1.0  # seconds in which a test may clean up


def in_order(
    test: Callable[[_Item], _Result | None], items: Iterable[_Item], jobs: int
) -> Generator[tuple[_Item, _Result | None], None, None]:
    """Yield each item with its result. Closing this ends the tests that still run, which a pool could not do."""
    if jobs == 1 or not hasattr(os, "fork"):
        yield from ((item, test(item)) for item in items)
        return
    waiting, started = iter(items), deque[_Job[_Item, _Result]]()
    try:
        while True:
            while started and started[0].is_done:
                yield (job := started.popleft()).item, job.result
            running = [job for job in started if not job.is_done]
            has_room = len(running) < jobs and not any(job.result for job in started)
            if has_room and (item := next(waiting, None)) is not None:
                started.append(_Job(test, item))
            elif running:
                ready = wait([job.pipe for job in running])
                for job in (each for each in running if each.pipe in ready):
                    job.collect()
            else:
                return
    finally:
        for job in started:
            job.end()


class _Job(Generic[_Item, _Result]):
    """A forked process, which has the item and all that is loaded. One that dies has no result."""

    def __init__(self, test: Callable[[_Item], _Result | None], item: _Item) -> None:
        self.item, self.is_done = item, False
        self.result: _Result | None = None
        context = get_context("fork")
        self.pipe, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_work, args=(test, item, theirs), daemon=True)
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDINGS)  # until the process has its own handlers
        try:
            self._process.start()
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDINGS)

    def collect(self) -> None:
        with suppress(EOFError):
            self.result = self.pipe.recv()
        self.end()

    def end(self) -> None:
        if not self.is_done:
            self._process.terminate()
            self._process.join(_GRACE)
            self._process.kill()
            self._process.join()
            self.pipe.close()
            self.is_done = True


def _work(test: Callable[[_Item], object], item: _Item, pipe: Connection) -> None:
    """A request to end is raised as an exception, so that a test can stop the command that it has started."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDINGS)
        pipe.send(test(item))
    finally:
        os._exit(0)
