"""Times a job on the GPU."""

from statistics import quantiles
from typing import NamedTuple

from irtool.analysis.accesses import read, written
from irtool.runtime import cuda, images, nvrtc, remote, stopwatch
from irtool.runtime.backends import Job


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


def eviction_cubin(sm: int) -> bytes:
    return nvrtc.compile_cuda(stopwatch.EVICTION_SOURCE, sm)


def time_job(job: Job, chosen: dict[str, float], is_checked: bool) -> Timing:
    compiled, function = cuda.Compiled(job), job.function
    given = images.images_of(job, images.POISONS[0])
    stored = written(function.body)
    inputs = read(function.body) & job.arrays.keys()
    changed = [at for at, param in enumerate(compiled.params) if param in inputs & stored]
    work, eviction = compiled.work(given, images.POISONS[0]), eviction_cubin(cuda.find_device().sm)
    with compiled.diagnosed():
        samples, copy = remote.call(stopwatch.measure, work, changed, eviction, job.time_limit)
    low, seconds, high = quantiles(samples, method="inclusive")
    moved = sum(image.size * ((param in inputs) + (param in stored)) for param, image in given.items())
    rate = moved / seconds if seconds else 0.0
    return Timing(
        function=function.name,
        device=cuda.find_device().name,
        target=str(job.target),
        chosen=chosen,
        is_checked=is_checked,
        launches=len(compiled.plan.calls),
        runs=len(samples),
        seconds=seconds,
        quartiles=(low, high),
        bytes_moved=moved,
        bytes_per_second=rate,
        copy_bytes_per_second=copy,
        share_of_copy=rate / copy,
    )
