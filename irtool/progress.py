"""How far a long job has come, for whoever cares to show it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Listener: TypeAlias = Callable[[str, float], None]
"""Is given what is being done, and the share of the whole job that is done."""

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def part(number: int, count: int, label: str = "") -> Iterator[None]:
    """Say that the block is one of so many equal parts of the job around it."""
    outer = _listener.get()
    with listening(outer and (lambda inner, share: outer(label or inner, (number + share) / count))):
        advance(0)
        yield


def advance(share: float) -> None:
    if listener := _listener.get():
        listener("", share)
