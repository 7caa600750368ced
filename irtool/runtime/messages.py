"""What irtool and the process that holds the GPU say to each other."""

from typing import NamedTuple, TypeAlias

Argument: TypeAlias = int | bytes
"""A buffer's number, or a scalar's bytes."""


class Device(NamedTuple):
    name: str
    sm: int


class Call(NamedTuple):
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    arguments: tuple[Argument, ...]


class Work(NamedTuple):
    """Each of `buffers` is its contents, or a size to fill with `poison`. `outputs` are the ones that are written."""

    cubin: bytes
    calls: list[Call]
    buffers: list[bytes | int]
    outputs: list[int]
    poison: int


class Unavailable(Exception):
    """There is no GPU to use. The message says what to do."""


class DriverFault(Exception):
    """The driver's message, and the number of the call that it came from, if any. The process is then useless."""
