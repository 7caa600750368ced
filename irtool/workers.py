"""Spreads work over processes. They are forked, so they have its input, and the passes that were loaded."""

import io
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Final, TypeAlias, TypeVar

from irtool.diagnostics import Source
from irtool.progress import listening

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

Take: TypeAlias = Callable[[Hashable], Any]
"""Waits for the result of a task, which it gives once. It gives None for what the caller must do itself."""

_LARGE: Final = 100_000  # characters
_inherited: list[tuple[Sequence[Callable[[], object]], dict[int, int], set[type]]] = []


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jobs_for(source: Source | None, most: int) -> int:
    """Return how many processes the work on a text pays for."""
    return most if source and len(source.text) >= _LARGE else 1


def take_none(key: Hashable) -> None:
    return None


@contextmanager
def ahead(tasks: Mapping[Any, Callable[[], object]], jobs: int, shared: Sequence[object] = ()) -> Iterator[Take]:
    """Start tasks in their order. Only results are pickled, and the `shared` objects in them keep their identity.

    A task that fails, or gives a new object of a shared one's type, is left to the caller. So an error is raised with
    its cause and its traceback, and a process that is killed only costs time.
    """
    if (jobs := min(jobs, len(tasks))) < 2 or not hasattr(os, "fork"):
        yield take_none
        return
    import pickle
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, at: int) -> object:
            return shared[at]

    def take(key: Hashable) -> Any:
        with suppress(Exception):
            return Unpickler(io.BytesIO(futures.pop(key).result())).load()

    others, futures = set(active_children()), {}
    pool = ProcessPoolExecutor(jobs, get_context("fork"), _start, ([*tasks.values()], shared))
    try:
        with suppress(Exception):
            futures = {key: pool.submit(_work_on, at) for at, key in enumerate(tasks)}
        yield take
    finally:
        if not all(each.done() for each in futures.values()):
            for process in set(active_children()) - others:
                process.kill()
        pool.shutdown()


def spread(work: Callable[[_Item], _Result], items: Sequence[_Item], jobs: int, batch: int = 1) -> Iterator[_Result]:
    """Yield the results in order. A process takes a `batch` of items at a time."""
    batches = {at: map(work, items[at : at + batch]) for at in range(0, len(items), batch)}
    tasks: dict[int, Callable[[], object]] = {at: partial(list, each) for at, each in batches.items()}
    with ahead(tasks, min(jobs, len(items) // batch)) as take:
        for at, results in batches.items():
            yield from take(at) or results


def _start(tasks: Sequence[Callable[[], object]], shared: Sequence[object]) -> None:
    import signal
    from multiprocessing import parent_process
    from threading import Thread

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Thread(target=end_with_parent, daemon=True).start()
    _inherited.append((tasks, {id(each): at for at, each in enumerate(shared)}, {*map(type, shared)}))


def _work_on(at: int) -> bytes:
    import pickle

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if (at := numbers.get(id(value))) is None and type(value) in kinds:
                raise pickle.PicklingError
            return at

    (tasks, numbers, kinds), result = _inherited[-1], io.BytesIO()
    with listening(None):
        Pickler(result, pickle.HIGHEST_PROTOCOL).dump(tasks[at]())
    return result.getvalue()
