"""Times irtool's CUDA beside TVM's, for the same schedules, on a GPU. Every result is checked before it is timed."""

import argparse
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from schedules import ELEMENTS, OPERATIONS, SCHEDULES, THREADS, Schedule, tvm_kernels

from irtool import api
from irtool.runtime import device, nvrtc
from irtool.runtime.messages import Unavailable

CHECKED_ROWS = 64
TIME_LIMIT = 30


class Kernel(NamedTuple):
    cubin: bytes
    threads: int
    parameters: list[str]


class Result(NamedTuple):
    seconds: float
    is_right: bool


def compile_both(sm: int, schedule: Schedule, theirs: str) -> list[Kernel]:
    """Each gets the flags that its own compiler gives NVRTC. TVM's make `exp` and `/` approximate."""
    ours = api.emit(api.parse(schedule.text), target=f"cuda:sm_{sm}")
    kernels = []
    for text, cubin in (
        (ours, nvrtc.compile_cuda(ours, sm)),
        (theirs, nvrtc.compile_cuda(theirs, sm, ["--use_fast_math"])),
    ):
        ((threads, parameters),) = re.findall(r"__launch_bounds__\((\d+)\) main_kernel\((.*)\)", text)
        kernels.append(Kernel(cubin, int(threads), [each.split()[-1][0] for each in parameters.split(",")]))
    return kernels


class Bench:
    """One input and one set of outputs, which stay on the device for all the kernels."""

    def __init__(self, elements: int) -> None:
        self.driver = device.find_driver()
        self.input = np.random.default_rng(0).standard_normal(elements, np.float32)
        self.memories = {name: self.driver.mem_alloc(self.input.nbytes) for name in "ABCJ"}
        self.driver.memcpy_htod(self.memories["A"], self.input)

    def measure(self, schedule: Schedule, kernel: Kernel) -> Result:
        function = self.driver.module_from_buffer(kernel.cubin).get_function("main_kernel")
        function.prepare("P" * len(kernel.parameters))
        rows = self.input.reshape(-1, schedule.length)
        arguments = [int(self.memories[name]) for name in kernel.parameters]
        launch = partial(function.prepared_call, (len(rows), 1, 1), (kernel.threads, 1, 1), *arguments)
        for name in OPERATIONS[schedule.operation].outputs:
            self.driver.memset_d8(self.memories[name], 0xFF, self.input.nbytes)
        launch()
        starts = np.linspace(0, max(0, len(rows) - CHECKED_ROWS), 3, dtype=int)
        is_right = all(self._matches(schedule, rows[start : start + CHECKED_ROWS], int(start)) for start in starts)
        return Result(median(device.time_steps(lambda: None, [launch], TIME_LIMIT)), is_right)

    def _matches(self, schedule: Schedule, rows: Any, start: int) -> bool:
        for name, want in OPERATIONS[schedule.operation].meaning(rows.astype(float)).items():
            got = np.empty(want.shape, np.int32 if name == "J" else np.float32)
            self.driver.memcpy_dtoh(got, int(self.memories[name]) + start * got[:1].nbytes)
            if not np.allclose(got, want, rtol=0 if name == "J" else 1e-3, atol=min(0.5, 1e-4 * np.abs(want).max())):
                return False
        return True


def report(results: dict[Schedule, list[Result]], elements: int) -> Table:
    table = Table("operation", "row", *(f"{threads} threads" for threads in THREADS), box=box.MARKDOWN)
    rows: dict[tuple[str, int], list[str]] = {}
    for schedule, (ours, theirs) in results.items():
        moved = 4 * sum(
            elements if name in "AC" else elements // schedule.length
            for name in "A" + OPERATIONS[schedule.operation].outputs
        )
        cell = f"{theirs.seconds / ours.seconds:.2f}x, {moved / ours.seconds / 1e9:,.0f}"
        rows.setdefault(schedule[:2], []).append(cell + " WRONG" * (not ours.is_right) + " *" * (not theirs.is_right))
    for (operation, length), cells in rows.items():
        table.add_row(operation, f"{length:,}", *cells)
    return table


def compare(schedules: list[Schedule], elements: int, compile_all: Any) -> int:
    (name, sm), peer = device.describe(), tvm_kernels()
    nvrtc.require_compiler(sm)
    compiled = compile_all(partial(compile_both, sm), schedules, [peer["kernels"][each.text] for each in schedules])
    bench, results = Bench(elements), {}
    for schedule, kernels in zip(schedules, list(compiled), strict=True):
        results[schedule] = [bench.measure(schedule, kernel) for kernel in kernels]
    ratios = {schedule: theirs.seconds / ours.seconds for schedule, (ours, theirs) in results.items()}
    short, worst = (
        [ratio for schedule, ratio in ratios.items() if schedule.length <= 1024],
        min(ratios, key=ratios.__getitem__),
    )
    Console(width=140, markup=False, highlight=False).print(
        report(results, elements),
        "Each cell is TVM's time over irtool's, then irtool's GB/s. * marks a wrong result from TVM.",
        f"{name}, apache-tvm {peer['version']}; a copy moves {device.copy_bandwidth(TIME_LIMIT) / 1e9:,.0f} GB/s.",
        f"Geometric mean: {geometric_mean(short):.2f}x on rows of 1,024 or fewer, "
        f"{geometric_mean(ratios.values()):.2f}x on all.",
        f"Worst: {ratios[worst]:.2f}x, for {worst}.",
        sep="\n",
    )
    return int(not all(ours.is_right for ours, _ in results.values()))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    try:
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            sys.exit(compare(SCHEDULES, ELEMENTS, pool.map))
    except (Unavailable, api.UsageError) as error:
        sys.exit(f"error: {error}")
