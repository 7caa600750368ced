"""Checks a compiled kernel against NumPy and times it, on inputs that stay on the device."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from irtool import api
from irtool.codegen.emitting import emit_program
from irtool.interp.numerics import as_memory, from_memory, memory_type
from irtool.ir.types import find_dtype
from irtool.runtime import device, nvrtc
from irtool.runtime.backends import Job
from irtool.runtime.messages import Call
from irtool.runtime.plan import Plan, plan_launches
from irtool.runtime.stopwatch import Stopwatch
from irtool.runtime.timing import eviction_cubin
from irtool.target.devices import Target

TIME_LIMIT = 30
PERIOD = 1_000_003  # of an input's numbers; a prime, so that no two checked rows are alike
CHECKED_ROWS = 24
ERRORS = {"int32": 0.0, "float32": 1e-3, "bfloat16": 1e-2}


class Program(NamedTuple):
    """Its calls number the buffers: the inputs, the outputs, and then the workspaces."""

    cubin: bytes
    calls: list[Call]
    workspace_bytes: list[int]


class Input(NamedTuple):
    """Normal numbers, from the `start`th on. Integers are uniform instead, from 0 up to `bound`."""

    shape: tuple[int, ...]
    dtype: str
    start: int = 0
    bound: int = 0

    @property
    def bytes(self) -> int:
        return prod(self.shape) * find_dtype(self.dtype).bytes

    def period(self) -> Any:
        """Return, as memory holds them, the numbers that it repeats."""
        return np.roll(_numbers(self.dtype, self.bound), -self.start)

    def values(self, rows: Any = None) -> Any:
        """Return all of it, or some rows, in float64."""
        numbers, width = from_memory(self.period(), find_dtype(self.dtype)).astype(float), prod(self.shape[1:])
        if rows is None:
            return np.resize(numbers, self.shape)
        return numbers[(rows[:, None] * width + np.arange(width)) % PERIOD].reshape(-1, *self.shape[1:])


class Output(NamedTuple):
    """`want` holds the right values of the checked `rows`, or if that is None of the whole."""

    shape: tuple[int, ...]
    dtype: str
    rows: Any
    want: Any

    @property
    def bytes(self) -> int:
        return prod(self.shape) * find_dtype(self.dtype).bytes

    def matches(self, got: Any) -> bool:
        error = ERRORS[self.dtype]
        return bool(np.allclose(got, self.want, rtol=error, atol=error * np.abs(self.want).mean()))


class Result(NamedTuple):
    seconds: float
    is_right: bool


@cache
def _numbers(dtype: str, bound: int) -> Any:
    random = np.random.default_rng(0)
    drawn = random.integers(0, bound, PERIOD, endpoint=True) if bound else random.standard_normal(PERIOD, np.float32)
    return as_memory(drawn.astype(dtype) if bound else drawn, find_dtype(dtype))


def checked_rows(count: int) -> Any:
    return np.unique(np.linspace(0, count - 1, CHECKED_ROWS, dtype=int))


def planned(text: str, sm: int, sizes: dict[str, int] | None = None, passes: str | None = None) -> tuple[str, Plan]:
    """Return irtool's CUDA, and its launches. Symbolic `sizes` are arguments of the kernels."""
    target = Target("cuda", sm)
    (function,) = api.lower(api.parse(text), passes, target=str(target)).module.functions
    emitted = emit_program([function], target)
    scalars = {var: (sizes or {})[var.name] for var in function.scalars}
    return emitted.text, plan_launches(Job(function, target, scalars, {}), emitted.entries[0])


def compile_text(text: str, sm: int, sizes: dict[str, int] | None = None, passes: str | None = None) -> Program:
    source, plan = planned(text, sm, sizes, passes)
    return Program(nvrtc.compile_cuda(source, sm), plan.calls, plan.workspace_bytes)


class Card:
    """The first GPU, with memory that all trials share."""

    def __init__(self) -> None:
        self.driver, (self.name, self.sm) = device.find_driver(), device.describe()
        nvrtc.require_compiler(self.sm)
        self.stopwatch = Stopwatch(eviction_cubin(self.sm), TIME_LIMIT)
        self.memories: dict[object, tuple[Any, int]] = {}

    def _address(self, key: object, size: int, fill: Callable[[Any], object] = lambda memory: None) -> int:
        if key not in self.memories or self.memories[key][1] < size:
            self.memories.pop(key, None)
            self.memories[key] = self.driver.mem_alloc(size), size
            fill(self.memories[key][0])
        return int(self.memories[key][0])

    def address_of(self, given: Input) -> int:
        def fill(memory: Any) -> None:
            self.driver.memcpy_htod(memory, np.resize(given.period(), given.shape))

        return self._address(given[1:], given.bytes, fill)

    def launches(self, program: Program, inputs: Sequence[Input], outputs: Sequence[Output]) -> device.Launches:
        """Bind a program to the inputs, and to poisoned outputs and workspaces."""
        addresses = list(map(self.address_of, inputs))
        for number, size in enumerate([*(each.bytes for each in outputs), *program.workspace_bytes]):
            addresses.append(self._address(number, size))
            self.driver.memset_d8(addresses[-1], 0xFF, size)
        return device.Launches(program.cubin, program.calls, addresses)

    def is_right(self, launches: device.Launches, inputs: Sequence[Input], outputs: Sequence[Output]) -> bool:
        launches.run_once(TIME_LIMIT)
        pairs = zip(outputs, launches.addresses[len(inputs) :], strict=False)
        return all(output.matches(self._fetch(output, address)) for output, address in pairs)

    def _fetch(self, output: Output, address: int) -> Any:
        dtype = find_dtype(output.dtype)
        bits = np.empty(output.want.shape, memory_type(dtype))
        if output.rows is None:
            self.driver.memcpy_dtoh(bits, address)
        else:
            for at, row in enumerate(output.rows):
                self.driver.memcpy_dtoh(bits[at : at + 1], address + int(row) * bits[:1].nbytes)
        return from_memory(bits, dtype)

    def trial(self, program: Program, inputs: Sequence[Input], outputs: Sequence[Output]) -> Result:
        launches = self.launches(program, inputs, outputs)
        is_right = self.is_right(launches, inputs, outputs)
        return Result(median(self.stopwatch.samples(launches.steps)), is_right)

    def row(self, results: dict[str, Result], moved: int) -> dict[str, Any]:
        """Return what is saved of a kernel's trials, by compiler."""
        return {
            "seconds": {name: result.seconds for name, result in results.items()},
            "wrong": [name for name, result in results.items() if not result.is_right],
            "bytes": moved,
            "copy": self.stopwatch.copy_bandwidth,
        }


def rate(row: dict[str, Any]) -> float:
    return row["bytes"] / row["seconds"]["irtool"]


def speed_up(row: dict[str, Any], peer: str) -> float:
    return row["seconds"][peer] / row["seconds"]["irtool"]


def line_of(case: object, row: dict[str, Any]) -> str:
    """A peer's figure is its time over irtool's."""
    peers = [
        f"{peer} {speed_up(row, peer):.2f}x" + " (wrong)" * (peer in row["wrong"])
        for peer in row["seconds"]
        if peer != "irtool"
    ]
    own = f"{row['seconds']['irtool'] * 1e6:8.1f} us {rate(row) / 1e9:6,.0f} GB/s {rate(row) / row['copy']:4.0%}"
    return "  ".join([f"{case!s:52}{own}" + " WRONG" * ("irtool" in row["wrong"]), *peers])
