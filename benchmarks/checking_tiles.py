"""Times `irtool check` on TileLang's dumps, beside TileLang and nvcc compiling that kernel, each as a whole process."""

import sys
import tempfile
from importlib.metadata import version
from itertools import product
from pathlib import Path

from against_tvm import HERE, TOOLS, medians
from rich import box
from rich.console import Console
from rich.table import Table
from tilelang_job import KERNELS

JOB = [sys.executable, HERE / "tilelang_job.py"]
CHECK = [*TOOLS["irtool"], "check"]
COMPILED_FOR = {"sm_80": "sm_80", "sm_90": "sm_90a"}  # nvcc has wgmma only for sm_90a
INCONCLUSIVE = 4


def measure(kernel: str, architecture: str, folder: Path) -> list[str]:
    medians(([*JOB, kernel, architecture, folder], 0), rounds=1)
    (source,), (lowered,) = folder.glob("000_*"), folder.glob("*LowerDeviceKernelLaunch.py")
    status = INCONCLUSIVE if kernel.startswith("large") else 0
    theirs, *ours = medians(
        ([*JOB, kernel, COMPILED_FOR[architecture]], 0),
        ([*CHECK, lowered, "--against", source], status),
        ([*CHECK, folder], status),
    )
    return [f"{theirs:.1f} s", *(f"{seconds:.1f} s ({seconds / theirs:.2f})" for seconds in ours)]


def main() -> None:
    table = Table("kernel", "for", "TileLang and nvcc", "check --against", "all dumps", box=box.MARKDOWN)
    for kernel, architecture in product(KERNELS, COMPILED_FOR):
        with tempfile.TemporaryDirectory() as folder:
            table.add_row(kernel, architecture, *measure(kernel, architecture, Path(folder)))
    Console(width=120).print(table, f"TileLang {version('tilelang')}. In brackets, irtool's time over theirs.")


if __name__ == "__main__":
    main()
