"""Times a job on the GPU, once its result is known to be right."""

from statistics import quantiles
from typing import NamedTuple

import numpy as np

from irtool.analysis.accesses import read, written
from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import Buffer
from irtool.runtime import cuda, device, images, remote, sim
from irtool.runtime.backends import Job
from irtool.sim.simulator import Contents


class Timing(NamedTuple):
    """`seconds` is the median of `runs` runs, half of which lay within `quartiles`.

    `bytes_moved` counts each parameter once if it is read and once if it is written, which is the least that the
    function can move. `copy_bytes_per_second` is what a copy within the device reads and writes.
    """

    function: str
    device: str
    target: str
    chosen: dict[str, float]
    is_checked: bool
    launches: int
    runs: int
    seconds: float
    quartiles: tuple[float, float]
    bytes_moved: int
    bytes_per_second: float
    copy_bytes_per_second: float
    share_of_copy: float


def time_job(job: Job, check: bool, chosen: dict[str, float]) -> Timing:
    compiled, function = cuda.Compiled(job), job.function
    if check:
        expected = _simulated(job)
        for param, contents in images.run_poisoned(job, compiled.execute).contents.items():
            _require_close(job, param, contents, expected[param])
    given = images.images_of(job, images.POISONS[0])
    stored = written(function.body)
    inputs = read(function.body) & job.arrays.keys()
    changed = [at for at, param in enumerate(compiled.params) if param in inputs & stored]
    with compiled.diagnosed():
        samples = remote.call(device.measure, compiled.work(given, images.POISONS[0]), changed, job.time_limit)
        copy = remote.call(device.copy_bandwidth, job.time_limit)
    low, seconds, high = quantiles(samples, method="inclusive")
    moved = sum(image.size * ((param in inputs) + (param in stored)) for param, image in given.items())
    rate = moved / seconds if seconds else 0.0
    return Timing(
        function=function.name,
        device=cuda.find_device().name,
        target=str(job.target),
        chosen=chosen,
        is_checked=check,
        launches=len(compiled.plan.calls),
        runs=len(samples),
        seconds=seconds,
        quartiles=(low, high),
        bytes_moved=moved,
        bytes_per_second=rate,
        copy_bytes_per_second=copy,
        share_of_copy=rate / copy,
    )


def _simulated(job: Job) -> dict[Buffer, Contents]:
    try:
        return sim.run(job).contents
    except Diagnostic as error:
        if error.code == "limit":
            error.help = "the simulator checks the result: check it at a smaller size, then time it with --no-check"
        raise


def _require_close(job: Job, param: Buffer, got: Contents, want: Contents) -> None:
    """Both ran the same operations in the same order, so only their mathematical functions may differ, and slightly."""
    wrong = got.values != want.values
    if param.dtype.is_float and wrong.any():
        tolerance = {16: 2e-2, 32: 1e-4, 64: 1e-10}[param.dtype.bits]
        typical = (
            np.abs(want.values[np.isfinite(want.values)]).mean(dtype=float) if np.isfinite(want.values).any() else 0
        )
        wrong = ~np.isclose(got.values, want.values, tolerance, tolerance * typical, equal_nan=True)
    if (wrong := wrong | (got.unwritten != want.unwritten)).any():
        at = tuple(np.argwhere(wrong)[0])
        element = f"{param.name}[{', '.join(map(str, at)) or '()'}]"
        message = f"{element} is {got.values[at]} on the GPU, but {want.values[at]} on the simulator"
        raise Diagnostic("mismatch", message, job.function.span, f"{wrong.sum():,} of {wrong.size:,} elements differ")
