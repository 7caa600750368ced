"""Counts what can be known without a GPU of the plain kernels: their traffic, their loads and their registers."""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from plain_kernels import CASES, ITEM_BYTES, OPERATIONS, TARGETED, Case
from rich import box
from rich.console import Console
from rich.table import Table

from irtool import api

TARGET = "cuda:sm_90"
SIMULATED = 1 << 23  # elements: enough rows to fill the GPU, and so for the plan that the whole input gets


class Counts(NamedTuple):
    """Traffic is over the least that the input and the result need. Weights stay in the cache, and are left out."""

    bytes: float
    sectors: float
    wide: float
    conflicts: int


def count(case: Case) -> Counts:
    stats = api.run(api.parse(case.text), target=TARGET, stats=True).stats
    assert stats
    moved = [each for each in stats.traffic if not each.buffer.startswith("W")]
    needed = [each for each in moved if each.buffer in "AB"]
    return Counts(
        sum(each.bytes for each in moved) / sum(each.least_bytes for each in needed),
        sum(each.block_sectors for each in moved) / sum(each.least_sectors for each in needed),
        needed[0].wide_bytes / needed[0].bytes,
        stats.bank_conflicts,
    )


def machine_code(case: Case) -> tuple[int, int, bool]:
    """Return the most registers of a kernel, the bytes of stack that spills would take, and if a load has 128 bits."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(api.emit(api.parse(case.text), target=TARGET))
        steps = "nvcc -cubin -arch=sm_90 --fmad=false -Xptxas=-v k.cu 2>&1 && nvdisasm k.cubin"
        report = subprocess.check_output(steps, shell=True, cwd=folder, text=True)
    registers, stack = (max(map(int, re.findall(each, report))) for each in (r"(\d+) registers", r"(\d+) bytes stack"))
    return registers, stack, bool(re.search(r"LDG\.E\S*\.128", report))


def measure(case: Case) -> tuple[Counts, int, int, bool]:
    elements = SIMULATED * (8 if case.operation == "column sum" else 1)  # its workspace does not grow with the rows
    return count(case._replace(rows=elements // case.length)), *machine_code(case)


if __name__ == "__main__":
    cases = [case for case in CASES if case.length <= TARGETED and all(word in str(case) for word in sys.argv[1:])]
    with ProcessPoolExecutor() as pool:
        results = dict(zip(cases, pool.map(measure, cases), strict=True))
    table = Table("kernel", "bytes", "sectors by block", "128-bit", "conflicts", "registers", "stack", box=box.MARKDOWN)
    for operation in OPERATIONS:
        if own := {case: each for case, each in results.items() if case.operation == operation}:
            counts, registers, stacks, _ = zip(*own.values(), strict=True)
            aligned = [each for case, each in own.items() if case.length * ITEM_BYTES[case.dtype] % 16 == 0]
            table.add_row(
                operation,
                f"{max(each.bytes for each in counts):.3f}",
                f"{max(each.sectors for each in counts):.3f}",
                f"{min((each[0].wide * each[3] for each in aligned), default=0):.0%}",
                f"{max(each.conflicts for each in counts):,}",
                str(max(registers)),
                str(max(stacks)),
            )
    Console(width=140).print(table, f"Each cell is the worst of its kernels, of which there are {len(cases)} in all.")
