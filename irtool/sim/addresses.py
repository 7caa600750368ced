"""Where each thread's access lands, once it has been checked against the buffer's bounds."""

from collections.abc import Callable
from typing import Any, Final

import numpy as np

from irtool.diagnostics import Diagnostic, Span
from irtool.ir.addressing import ALIGNMENT
from irtool.ir.build import int_value
from irtool.ir.nodes import Access, Call, Const, Expr
from irtool.sim.memory import Memory
from irtool.sim.numerics import Array
from irtool.sim.threads import Threads

_ZERO: Final = np.zeros(1, np.int64)


class Address:
    """`elements` holds each thread's scalar elements of `memory`, with a row for each lane of a vector.

    If there is a `fault`, that is not set, and `outside` marks the threads that make it.
    """

    def __init__(
        self,
        access: Access,
        memory: Memory,
        threads: Threads,
        integer: Callable[[Expr], Array],
        verb: str,
        span: Span | None,
    ) -> None:
        self.buffer = buffer = access.buffer
        self.memory = memory
        self.threads = threads
        self.span = span
        self.verb = verb
        self.fault: Diagnostic | None = None
        self.indices = [integer(index) for index in access.indices]
        offsets: Array = _ZERO
        for axis, (index, extent) in enumerate(zip(self.indices, buffer.shape, strict=True)):
            size = max(0, extent.value) if type(extent) is Const else np.maximum(integer(extent), 0)
            # As an unsigned number, a negative index is a huge one.
            is_small = type(size) is int and int(
                index[0] if index.shape == (1,) else index.view(np.uint64).max()
            ) in range(size)
            if not is_small and (outside := (index < 0) | (index >= size)).any():
                sizes = tuple(int(threads.each(integer(each))[threads.first(outside)[-1]]) for each in buffer.shape)
                self._refuse(outside, f"is outside `{buffer.name}`, whose shape is {sizes}")
                return
            if buffer.strides:
                offsets = offsets + index * integer(buffer.strides[axis])
            else:
                offsets = offsets * size + index if axis else index
        if buffer.offset:
            offsets = offsets + integer(buffer.offset)
        if len(buffer.layout) > len(buffer.shape) or buffer.base:
            capacity = memory.size // buffer.dtype.bytes
            if (outside := offsets.view(np.uint64) >= capacity).any():
                self._refuse(outside, f"is outside `{buffer.name}`, whose memory holds only {capacity:,} such elements")
                return

        self.offsets = offsets
        if (lanes := buffer.dtype.lanes) > 1:
            firsts = offsets.reshape(-1, 1, offsets.shape[-1]) * lanes
            offsets = (firsts + np.arange(lanes)[:, None]).reshape(-1, offsets.shape[-1])
        self.elements = memory.locate(offsets, buffer.dtype, threads)

    def _refuse(self, outside: Array, problem: str) -> None:
        self.outside: Array = self.threads.each(outside).reshape(-1, self.threads.count).max(axis=0)
        self.fault = self._diagnostic(outside, problem)

    def _diagnostic(self, flags: Array, problem: str, **more: Any) -> Diagnostic:
        message = f"{self._spelled((0, *self.threads.first(flags))[-2:])} {problem}"
        return self.threads.fault("out-of-bounds", message, self.span, flags, f"{{}} {self.verb} it", **more)

    def misalignment(self, access: Access, is_split: bool) -> tuple[Diagnostic, int] | None:
        """Return the fault, and its count, if a vector of adjacent lanes does not start at a multiple of its size."""
        if self.buffer.space == "local" or not is_wide(access, self.offsets):
            return None
        size = min(ALIGNMENT, access.dtype.bytes)
        if not (flags := self.offsets[0] * self.buffer.dtype.bytes % size != 0).any():
            return None
        advice = (
            "TVM loads such a vector lane by lane" if is_split else "a GPU faults on that: move the lanes one by one"
        )
        problem = f"starts a vector of {access.dtype.bytes} bytes, but is not aligned to {size}"
        return self._diagnostic(flags, problem, help=advice, is_warning=is_split), int(self.threads.each(flags).sum())

    def _spelled(self, lane_and_thread: tuple[int, ...]) -> str:
        values = [str(self.threads.each(index)[lane_and_thread[-index.ndim :]]) for index in self.indices]
        return f"{self.buffer.name}[{', '.join(values) or '()'}]"

    def name(self, position: int) -> str:
        """Name the element at a position in the flattened `elements`, or in several copies of those."""
        assert not isinstance(self.elements, slice)
        lane, thread = divmod(position % self.elements.size, self.threads.count)
        return f"`{self._spelled((lane // self.buffer.dtype.lanes, thread))}`"


def is_wide(access: Access, offsets: Array) -> bool:
    """Tell whether a vector's lanes, a row of offsets for each, are adjacent and so move together."""
    last = access.indices[-1]
    is_ramp = isinstance(last, Call) and last.op == "ramp" and int_value(last.args[1]) == 1
    return is_ramp and len(offsets).bit_count() == 1 and not (offsets[1] != offsets[0] + 1).any()
