"""Spreads work over processes. They are forked, so they have its input, and the passes that were loaded."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Final, TypeVar

from irtool.diagnostics import Source

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_LARGE: Final = 100_000  # characters
_inherited: list[Callable[[int], Any]] = []


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jobs_for(source: Source | None, most: int) -> int:
    """Return how many processes the work on a text pays for."""
    return most if source and len(source.text) >= _LARGE else 1


def spread(work: Callable[[_Item], _Result], items: Sequence[_Item], jobs: int, batch: int = 1) -> Iterator[_Result]:
    """Yield the results in order. A process takes a `batch` of items at a time, and only results are pickled.

    From the first failure on, the work is done here. So an error is raised with its cause and its traceback, and a
    process that is killed only costs time.
    """
    done = 0
    if (jobs := min(jobs, len(items) // batch)) > 1 and hasattr(os, "fork"):
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        pool = ProcessPoolExecutor(jobs, get_context("fork"), _start, (lambda at: work(items[at]),))
        try:
            with suppress(Exception):
                for result in pool.map(_work_on, range(len(items)), chunksize=batch):
                    yield result
                    done += 1
        finally:
            pool.shutdown(cancel_futures=True)
    yield from map(work, items[done:])


def _start(work: Callable[[int], Any]) -> None:
    import signal
    from multiprocessing import parent_process
    from threading import Thread

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Thread(target=end_with_parent, daemon=True).start()
    _inherited.append(work)


def _work_on(at: int) -> Any:
    return _inherited[-1](at)
