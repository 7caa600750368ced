"""Times plain kernels on a GPU, as irtool, TVM's dlight and PyTorch schedule them. Each result is checked first."""

import argparse
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib.util import find_spec
from multiprocessing import get_context
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
from on_gpu import TIME_LIMIT, Result
from plain_kernels import BYTES, CASES, DLIGHT_KERNELS, ITEM_BYTES, OPERATIONS, TARGETED, Case
from rich import box
from rich.console import Console
from rich.table import Table
from schedules import tvm_kernels

from irtool import api
from irtool.codegen.emitting import emit_program
from irtool.ir.target import Target
from irtool.ir.types import find_dtype
from irtool.runtime import device, nvrtc
from irtool.runtime.backends import Job
from irtool.runtime.messages import Call, Unavailable, Work
from irtool.runtime.plan import plan_launches
from irtool.sim.numerics import as_memory, from_memory, memory_type

CHECKED_ROWS = 24
PEERS = ("dlight", "eager", "compiled")
TORCH_DEVICE = "cuda"


class Program(NamedTuple):
    """Its calls number the buffers: the inputs, the result, and then the workspaces."""

    cubin: bytes
    calls: list[Call]
    workspace_bytes: list[int]


def compile_all(sm: int, uses_torch: bool, case: Case, theirs: dict[str, Any] | None) -> dict[str, Program]:
    """This also leaves what `torch.compile` makes in its cache."""
    target = Target("cuda", sm)
    (function,) = api.lower(api.parse(case.text), target=str(target)).module.functions
    emitted = emit_program([function], target)
    plan = plan_launches(Job(function, target, {}, {}), emitted.entries[0])
    programs = {"irtool": Program(nvrtc.compile_cuda(emitted.text, sm), plan.calls, plan.workspace_bytes)}
    if theirs:
        given = [param.name for param in function.params]
        names = list(dict.fromkeys([*given, *(name for *_, buffers in theirs["launches"] for name in buffers)]))
        calls = [
            Call(kernel, tuple(grid), tuple(block), 0, tuple(map(names.index, buffers)))
            for kernel, grid, block, buffers in theirs["launches"]
        ]
        workspaces = [4 * case.rows * case.length] * (len(names) - len(given))
        programs["dlight"] = Program(nvrtc.compile_cuda(theirs["source"], sm, ["--use_fast_math"]), calls, workspaces)
    if uses_torch:
        import torch

        dtype = getattr(torch, case.dtype)
        in_torch(case)["compiled"](*(torch.zeros(shape, dtype=dtype, device=TORCH_DEVICE) for shape in case.inputs))
    return programs


def in_torch(case: Case) -> dict[str, Callable[..., Any]]:
    import torch
    import torch._inductor.config

    torch.compiler.reset()
    # The processes that compile share the GPU, so what they would find fastest there must not be kept.
    torch._inductor.config.autotune_local_cache = False
    torch._inductor.config.compile_threads = 1
    function = OPERATIONS[case.operation].in_torch
    return {"eager": function, "compiled": torch.compile(function, dynamic=False)}


@cache
def _numbers(dtype: str, count: int) -> Any:
    return as_memory(np.random.default_rng(0).standard_normal(count, np.float32), find_dtype(dtype))


class Trial:
    """A case's inputs, as memory holds them, and the part of its result that is checked."""

    def __init__(self, case: Case, most: int) -> None:
        self.case, numbers, operation = case, _numbers(case.dtype, most), OPERATIONS[case.operation]
        self.inputs = [numbers[at : at + np.prod(shape)].reshape(shape) for at, shape in enumerate(case.inputs)]
        is_by_row = operation.output.startswith("ROWS")
        self.rows = np.unique(np.linspace(0, case.rows - 1, CHECKED_ROWS, dtype=int)) if is_by_row else slice(None)
        values = (from_memory(each, find_dtype(case.dtype)) for each in (self.inputs[0][self.rows], *self.inputs[1:]))
        self.want = operation.meaning(*(each.astype(float) for each in values))
        self.shape = (case.rows, *self.want.shape[1:]) if is_by_row else self.want.shape
        self.result_type = find_dtype(case.result_type)
        self.result_bytes = int(np.prod(self.shape)) * self.result_type.bytes

    def _matches(self, got: Any) -> bool:
        error = {"int32": 0.0, "float32": 1e-3, "bfloat16": 1e-2}[self.case.result_type]
        return bool(np.allclose(got, self.want, rtol=error, atol=error * np.abs(self.want).mean()))

    def of_program(self, program: Program) -> Result:
        buffers = [*(each.tobytes() for each in self.inputs), self.result_bytes, *program.workspace_bytes]
        loaded = device.Loaded(Work(program.cubin, program.calls, buffers, [], 0xFF))
        loaded.run_once(TIME_LIMIT)
        bits = np.frombuffer(loaded.fetch(len(self.inputs)), memory_type(self.result_type)).reshape(self.shape)
        return self._timed(loaded.launches, from_memory(bits[self.rows], self.result_type))

    def of_torch(self) -> dict[str, Result]:
        import torch

        dtype = getattr(torch, self.case.dtype)
        tensors = [torch.from_numpy(each.view(np.uint8)).to(TORCH_DEVICE).view(dtype) for each in self.inputs]
        calls = {name: partial(function, *tensors) for name, function in in_torch(self.case).items()}
        return {
            name: self._timed([call], call().reshape(self.shape)[self.rows].double().cpu().numpy())
            for name, call in calls.items()
        }

    def _timed(self, steps: list[Any], got: Any) -> Result:
        return Result(median(device.time_steps(lambda: None, steps, TIME_LIMIT)), self._matches(got))


def compare(cases: list[Case], uses_torch: bool, map_all: Any) -> int:
    (card, sm), peer = device.describe(), tvm_kernels(DLIGHT_KERNELS)
    nvrtc.require_compiler(sm)
    theirs = [peer["kernels"][case.text] for case in cases]
    compiled = list(map_all(partial(compile_all, sm, uses_torch), cases, theirs))
    copy, most = device.copy_bandwidth(TIME_LIMIT), max(case.rows * case.length for case in cases) + 2
    table = Table("kernel", "GB/s", "of a copy", *PEERS, box=box.MARKDOWN)
    shares, ratios, are_right = dict[Case, float](), {name: dict[Case, float]() for name in PEERS}, True
    for case, programs in zip(cases, compiled, strict=True):
        trial = Trial(case, most)
        results = {name: trial.of_program(program) for name, program in programs.items()}
        results |= trial.of_torch() if uses_torch else {}
        ours, cells = results.pop("irtool"), dict.fromkeys(PEERS, "-")
        rate = (sum(each.nbytes for each in trial.inputs) + trial.result_bytes) / ours.seconds
        shares[case], are_right = rate / copy, are_right and ours.is_right
        for name, result in results.items():
            ratios[name][case] = result.seconds / ours.seconds
            cells[name] = f"{ratios[name][case]:.2f}x" + " *" * (not result.is_right)
        table.add_row(
            str(case), f"{rate / 1e9:,.0f}" + " WRONG" * (not ours.is_right), f"{rate / copy:.0%}", *cells.values()
        )
    Console(width=140, markup=False, highlight=False).print(
        table,
        "A peer's cell is its time over irtool's. * marks a wrong result, and - a peer with no kernel.",
        f"{card}, apache-tvm {peer['version']}; a copy moves {copy / 1e9:,.0f} GB/s.",
        *_summary(shares, ratios),
        sep="\n",
    )
    return int(not are_right)


def _summary(shares: dict[Case, float], ratios: dict[str, dict[Case, float]]) -> list[str]:
    lines = [f"Geometric mean over {name}: {geometric_mean(own.values()):.2f}x." for name, own in ratios.items() if own]
    targeted = [
        case for case in shares if case.length <= TARGETED and case.rows * case.length * ITEM_BYTES[case.dtype] >= BYTES
    ]
    for label, figures in (("a copy", shares), *ratios.items()):
        if own := [(figures[case], case) for case in targeted if case in figures]:
            lines.append("Worst against {}, on rows up to {:,}: {:.2f}x, for {}.".format(label, TARGETED, *min(own)))
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the kernels whose names hold all of these")
    words = parser.parse_args().words
    chosen = [case for case in CASES if all(word in str(case) for word in words)] or sys.exit("error: no such kernel")
    try:
        with ProcessPoolExecutor(min(12, os.cpu_count() or 1), get_context("spawn")) as pool:
            sys.exit(compare(chosen, bool(find_spec("torch")), pool.map))
    except (Unavailable, api.UsageError) as error:
        sys.exit(f"error: {error}")
