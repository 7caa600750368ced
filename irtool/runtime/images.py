"""A job's buffers as the bytes that compiled code sees, and what those bytes say after it has run.

Compiled code cannot mark what it leaves unwritten, so outputs start filled with a poison byte. Any pattern is also a
number, though. Where that leaves a doubt, the code runs again on another poison, and what differs is undefined.
"""

from collections.abc import Callable
from typing import Final, TypeAlias

import numpy as np

from irtool.analysis.accesses import read, written
from irtool.diagnostics import Diagnostic, Span
from irtool.interp.budget import memory_limit, require_fits
from irtool.interp.host import Host
from irtool.interp.interpreter import Contents, Outcome
from irtool.interp.numerics import Array, as_memory, element_name, from_memory, memory_type
from irtool.interp.packing import packed, unpacked
from irtool.interp.program import program_of
from irtool.ir.nodes import Buffer
from irtool.runtime.backends import Job

MAX_ELEMENTS: Final = memory_limit() // 28  # a run holds several copies
POISONS: Final = (0xFF, 0x5A)  # NaN or -1; then a large number, which a maximum or a sum keeps
LOCATE: Final = "`--backend sim` shows the line"

Images: TypeAlias = dict[Buffer, Array]
"""The bytes of each buffer."""


def images_of(job: Job, poison: int) -> Images:
    host, images = Host(program_of(job.function), job.target, job.scalars, job.max_work), {}
    for param in job.function.buffer_params:
        count = host.count(param, job.function.span)
        require_fits(param, count, job.function.span, MAX_ELEMENTS)
        if param in job.arrays and len(param.layout) == len(param.shape):  # dense
            image = np.ascontiguousarray(as_memory(job.arrays[param], param.dtype)).reshape(-1).view(np.uint8)
        else:
            image = np.full(count * param.dtype.scalar.bytes, poison, np.uint8)
            if param in job.arrays:
                elements = host.shaped(param, image.view(memory_type(param.dtype)))
                elements[...] = as_memory(job.arrays[param], param.dtype)
        images[param] = packed(image, param.dtype)
    return images


def run_poisoned(job: Job, execute: Callable[[Images, int], Images]) -> Outcome:
    """`execute` takes the parameters and the poison, and returns those that the function stores to."""
    function, host = job.function, Host(program_of(job.function), job.target, job.scalars, job.max_work)
    targets = written(function.body)
    stored = [param for param in function.buffer_params if param in targets]
    absent = {param for param in function.buffer_params if param not in job.arrays}

    def attempt(poison: int) -> dict[Buffer, Array]:
        images = images_of(job, poison)
        images |= execute(images, poison)
        return {
            param: host.shaped(param, unpacked(image, param.dtype).view(f"u{param.dtype.scalar.bytes}"))
            for param, image in images.items()
        }

    def is_poison(param: Buffer, bits: Array, poison: int) -> Array:
        return np.asarray(bits == int.from_bytes(bytes([poison]) * bits.itemsize) % (1 << param.dtype.bits))

    first = attempt(POISONS[0])
    unwritten = {
        param: is_poison(param, bits, POISONS[0]) if param in absent else np.zeros(bits.shape, np.bool_)
        for param, bits in first.items()
    }
    if not absent.isdisjoint(read(function.body)) or any(unwritten[param].any() for param in stored):
        second = attempt(POISONS[1])
        for param in stored:
            unwritten[param] &= is_poison(param, second[param], POISONS[1])
            _require_same(param, (first[param] != second[param]) & ~unwritten[param], function.span)
    contents = {
        param: Contents(_values(param, bits, unwritten[param]), unwritten[param]) for param, bits in first.items()
    }
    return Outcome(contents, [])


def _require_same(param: Buffer, differs: Array, span: Span | None) -> None:
    if differs.any():
        message = (
            f"the output {element_name(param.name, differs)} depends on memory that was never written, or on a race"
        )
        raise Diagnostic("uninitialized", message, span, help=LOCATE)


def _values(param: Buffer, bits: Array, unwritten: Array) -> Array:
    """Return a parameter's values, with zeros where it has none, as on the simulator."""
    return from_memory(np.where(unwritten, bits.dtype.type(0), bits).view(memory_type(param.dtype)), param.dtype)


def too_slow(job: Job, span: Span | None) -> Diagnostic:
    advice = "if it only needs longer, raise --time-limit; if it hangs, `--backend sim` shows where"
    return Diagnostic("limit", f"this has not ended after {job.time_limit:g} seconds", span, help=advice)
