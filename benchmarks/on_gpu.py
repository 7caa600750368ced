"""Times irtool's CUDA beside TVM's, for the same schedules, on a GPU. Every result is checked before it is timed."""

import re
import sys
from functools import partial
from statistics import geometric_mean

import gpu_runs
from gpu_runs import Row
from gpu_trials import Card, Input, Output, Program, checked_rows, compile_text, line_of, rate, speed_up
from schedules import OPERATIONS, SCHEDULES, Schedule, tvm_kernels

from irtool.runtime import nvrtc
from irtool.runtime.messages import Call

SHORT = 1024  # the longest row for which the mean has a target


def input_of(schedule: Schedule) -> Input:
    return Input((schedule.rows, schedule.length), "float32")


def prepare(sm: int, schedule: Schedule) -> tuple[dict[str, Program], list[Output]]:
    """Each gets the flags that its own compiler gives NVRTC. TVM's make `exp` and `/` approximate."""
    operation, rows, theirs = (
        OPERATIONS[schedule.operation],
        checked_rows(schedule.rows),
        tvm_kernels()["kernels"][schedule.text],
    )
    ((threads, parameters),) = re.findall(r"__launch_bounds__\((\d+)\) main_kernel\((.*)\)", theirs)
    buffers = tuple(("A" + operation.outputs).index(each.split()[-1][0]) for each in parameters.split(","))
    call = Call("main_kernel", (schedule.rows, 1, 1), (int(threads), 1, 1), 0, buffers)
    programs = {
        "irtool": compile_text(schedule.text, sm),
        "TVM": Program(nvrtc.compile_cuda(theirs, sm, ["--use_fast_math"]), [call], []),
    }
    wanted = operation.meaning(input_of(schedule).values(rows))
    return programs, [
        Output((schedule.rows, *wanted[name].shape[1:]), "int32" if name == "J" else "float32", rows, wanted[name])
        for name in operation.outputs
    ]


class SameSchedules:
    line = staticmethod(line_of)

    def __init__(self) -> None:
        self.card = Card()
        self.setting = f"{self.card.name}, apache-tvm {tvm_kernels()['version']}"
        self.prepare = partial(prepare, self.card.sm)

    def measure(self, schedule: Schedule, prepared: tuple[dict[str, Program], list[Output]]) -> Row:
        (programs, outputs), inputs = prepared, [input_of(schedule)]
        results = {name: self.card.trial(program, inputs, outputs) for name, program in programs.items()}
        return self.card.row(results, sum(each.bytes for each in (*inputs, *outputs)))

    def summary(self, rows: dict[Schedule, Row]) -> str:
        ratios = {schedule: speed_up(row, "TVM") for schedule, row in rows.items()}

        def cells(name: str, own: list[Schedule]) -> list[str]:
            short, worst = [ratios[each] for each in own if each.length <= SHORT], min(own, key=ratios.__getitem__)
            return [
                name,
                f"{geometric_mean(short):.2f}x" if short else "-",
                f"{geometric_mean(ratios[each] for each in own):.2f}x",
                f"{ratios[worst]:.2f}x ({worst.length:,}, {worst.threads:,})",
                f"{max(rate(rows[each]) for each in own) / 1e9:,.0f}",
            ]

        groups = {name: [each for each in rows if each.operation == name] for name in OPERATIONS} | {"all": list(rows)}
        header = ["Kernel", f"Rows up to {SHORT:,}", "All rows", "Worst (row, threads)", "Best GB/s"]
        return gpu_runs.markdown(header, [cells(name, own) for name, own in groups.items() if own])


if __name__ == "__main__":
    arguments = gpu_runs.options("on_gpu", __doc__).parse_args()
    with gpu_runs.workers() as map_all:
        sys.exit(gpu_runs.run(SameSchedules(), SCHEDULES, arguments, map_all))
