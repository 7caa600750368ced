"""Times plain kernels on a GPU, as irtool, TVM's dlight and PyTorch schedule them. Each result is checked first."""

import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from statistics import geometric_mean, median
from typing import Any

import gpu_runs
import numpy as np
from gpu_runs import Row
from gpu_trials import Card, Input, Output, Program, Result, checked_rows, compile_text, line_of, rate, speed_up
from plain_kernels import AWKWARD, CASES, DLIGHT_KERNELS, FEW_ROWS, ITEM_BYTES, LENGTHS, OPERATIONS, SMOKE, Case, filled
from schedules import tvm_kernels

from irtool.runtime import nvrtc
from irtool.runtime.messages import Call

PEERS = ("dlight", "eager", "compiled")
TORCH_DEVICE = "cuda"


def inputs_of(case: Case) -> list[Input]:
    weights = [Input((case.length,), case.dtype, 1 + at) for at in range(case.definition.weights)]
    lengths = [Input((case.rows,), "int32", bound=case.length)] * case.definition.is_ragged
    return [Input((case.rows, case.length), case.dtype), *weights, *lengths]


def output_of(case: Case) -> Output:
    rows = checked_rows(case.rows) if case.definition.output.startswith("ROWS") else None
    want = case.definition.meaning(*(each.values(None if each.start else rows) for each in inputs_of(case)))
    return Output(want.shape if rows is None else (case.rows, *want.shape[1:]), case.result_type, rows, want)


def least_bytes(case: Case, output: Output) -> int:
    matrix, *others = inputs_of(case)
    used = int(others[-1].values().sum()) * ITEM_BYTES[case.dtype] if case.definition.is_ragged else matrix.bytes
    return used + sum(each.bytes for each in (*others, output))


def dlight_program(case: Case, sm: int) -> Program | None:
    if not (theirs := tvm_kernels(DLIGHT_KERNELS)["kernels"].get(case.text)):
        return None
    given = ["A", *(f"W{at}" for at in range(case.definition.weights)), "B"]
    names = list(dict.fromkeys([*given, *(name for *_, buffers in theirs["launches"] for name in buffers)]))
    calls = [
        Call(kernel, tuple(grid), tuple(block), 0, tuple(map(names.index, buffers)))
        for kernel, grid, block, buffers in theirs["launches"]
    ]
    workspaces = [4 * case.rows * case.length] * (len(names) - len(given))
    return Program(nvrtc.compile_cuda(theirs["source"], sm, ["--use_fast_math"]), calls, workspaces)


def in_torch(case: Case) -> dict[str, Callable[..., Any]]:
    import torch
    import torch._inductor.config

    torch.compiler.reset()
    # The processes that compile share the GPU, so what they would find fastest there must not be kept.
    torch._inductor.config.autotune_local_cache = False
    torch._inductor.config.compile_threads = 1
    function = case.definition.in_torch
    return {"eager": function, "compiled": torch.compile(function, dynamic=False)}


def prepare(sm: int, uses_torch: bool, case: Case) -> tuple[dict[str, Program], Output]:
    """This also leaves what `torch.compile` makes in its cache."""
    programs = {"irtool": compile_text(case.text, sm, case.sizes)}
    if theirs := dlight_program(case, sm):
        programs["dlight"] = theirs
    if uses_torch:
        import torch

        zeros = (
            torch.zeros(each.shape, dtype=getattr(torch, each.dtype), device=TORCH_DEVICE) for each in inputs_of(case)
        )
        in_torch(case)["compiled"](*zeros)
        torch.cuda.empty_cache()
    return programs, output_of(case)


@cache
def _period(given: Input) -> Any:
    import torch

    return torch.from_numpy(given.period().view(np.uint8)).to(TORCH_DEVICE).view(getattr(torch, given.dtype))


def tensor_of(given: Input) -> Any:
    numbers, count = _period(given._replace(shape=())), int(np.prod(given.shape))
    return numbers.repeat(-(-count // len(numbers)))[:count].reshape(given.shape).clone()


class PlainLoops:
    line = staticmethod(line_of)

    def __init__(self, uses_torch: bool) -> None:
        self.card, self.uses_torch = Card(), uses_torch
        self.setting = f"{self.card.name}, apache-tvm {tvm_kernels(DLIGHT_KERNELS)['version']}"
        self.setting += f", torch {version('torch')}" if uses_torch else ""
        self.prepare = partial(prepare, self.card.sm, uses_torch)

    def measure(self, case: Case, prepared: tuple[dict[str, Program], Output]) -> Row:
        (programs, output), inputs = prepared, inputs_of(case)
        results = {name: self.card.trial(program, inputs, [output]) for name, program in programs.items()}
        if self.uses_torch:
            tensors = list(map(tensor_of, inputs))
            results |= {name: self._trial(partial(each, *tensors), output) for name, each in in_torch(case).items()}
        return self.card.row(results, least_bytes(case, output))

    def _trial(self, call: Callable[[], Any], output: Output) -> Result:
        got = call().reshape(output.shape)[slice(None) if output.rows is None else output.rows]
        is_right = output.matches(got.double().cpu().numpy())
        return Result(median(self.card.stopwatch.samples([call])), is_right)

    def summary(self, rows: dict[Case, Row]) -> str:
        """A cell is the share of a copy's bandwidth, then the speed-up over the fastest peer."""
        shares = {case: rate(row) / row["copy"] for case, row in rows.items()}
        ratios = {
            peer: {case: speed_up(row, peer) for case, row in rows.items() if peer in row["seconds"]} for peer in PEERS
        }
        best = {case: min(own) for case in rows if (own := [each[case] for each in ratios.values() if case in each])}

        def cell(case: Case) -> str:
            return f"{shares[case]:.0%}" + (f", {best[case]:.2f}x" if case in best else "") if case in rows else "-"

        table = [
            [
                f"{name}, {dtype}",
                *(cell(filled(name, dtype, each)) for each in LENGTHS),
                cell(Case(name, dtype, *FEW_ROWS)),
            ]
            for name in OPERATIONS
            for dtype in ITEM_BYTES
            if any(case[:2] == (name, dtype) and case in CASES for case in rows)
        ]
        header = ["Kernel", *(f"{length:,}" for length in LENGTHS), "{} x {:,}".format(*FEW_ROWS)]
        lines = [gpu_runs.markdown(header, table), ""] * bool(table)
        lines.append(f"A copy moves {median(row['copy'] for row in rows.values()) / 1e9:,.0f} GB/s.")
        large = {case: share for case, share in shares.items() if (case.rows, case.length) != FEW_ROWS}
        for label, figures, mark in (("a copy, on 256 MB", large, 0.9), ("the fastest peer", best, 0.95)):
            if figures:
                worst, count = min(figures, key=figures.__getitem__), sum(each >= mark for each in figures.values())
                lines.append(f"Against {label}: {count} of {len(figures)} reach {mark}.")
                lines.append(f"  The worst is {figures[worst]:.2f}: {worst}.")
        lines += [
            f"Geometric mean over {peer}: {geometric_mean(own.values()):.2f}x, on {len(own)} kernels."
            for peer, own in ratios.items()
            if own
        ]
        return "\n".join(lines)


if __name__ == "__main__":
    parser = gpu_runs.options("at_bandwidth", __doc__)
    parser.add_argument("--smoke", action="store_true", help="run only the ten most telling kernels")
    parser.add_argument("--no-torch", action="store_true", help="leave out PyTorch, which takes most of the time")
    arguments = parser.parse_args()
    with gpu_runs.workers() as map_all:
        benchmark = PlainLoops(bool(find_spec("torch")) and not arguments.no_torch)
        sys.exit(gpu_runs.run(benchmark, SMOKE if arguments.smoke else CASES + AWKWARD, arguments, map_all))
