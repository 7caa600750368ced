"""Spreads work over processes. They are forked, so they have its input, and the passes that were loaded."""

import os
from collections.abc import Callable, Iterator, Sequence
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
    """Yield the results in order. A process takes a `batch` of items at a time, and only results are pickled."""
    if (jobs := min(jobs, len(items) // batch)) < 2 or not hasattr(os, "fork"):
        yield from map(work, items)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(jobs, get_context("fork"), _start, (lambda at: work(items[at]),))
    try:
        for at, result in enumerate(pool.map(_attempt, range(len(items)), chunksize=batch)):
            yield result[0] if result else work(items[at])  # which raises here, with its cause and its traceback
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[int], Any]) -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _inherited.append(work)


def _attempt(at: int) -> tuple[Any, ...]:
    try:
        return (_inherited[-1](at),)
    except Exception:
        return ()
