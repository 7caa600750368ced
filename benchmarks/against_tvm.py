"""Times irtool beside apache-tvm, each as a whole process, on one kernel and on a large module."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from itertools import count, cycle
from pathlib import Path
from statistics import median
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

HERE = Path(__file__).parent
SAMPLES = HERE.parent / "samples"
TOOLS = {"irtool": [Path(sys.executable).with_name("irtool")], "TVM": [sys.executable, HERE / "tvm_job.py"]}
MODULE_LINES = 10_000


class Run(NamedTuple):
    seconds: float
    megabytes: float
    barriers: int


def scheduled_samples() -> list[str]:
    """Return the texts of the scheduled samples that TVM 0.27 printed."""
    texts = [path.read_text() for path in sorted(SAMPLES.glob("*.tir"))]
    return [text for text in texts if 'T.sblock("' in text and "class Module:" in text and "T.reduce_" not in text]


def large_module() -> str:
    """Return a module of those samples, repeated under new names."""
    functions = [text.partition("class Module:\n")[2].splitlines() for text in scheduled_samples()]
    lines = ["@I.ir_module", "class Module:"]
    for number, function in zip(count(), cycle(functions)):
        if len(lines) >= MODULE_LINES:
            break
        lines += [line.replace("def main(", f"def kernel_{number}(") for line in function]
    return "\n".join(lines) + "\n"


def run(command: list[str | Path], expected: int = 0) -> Run:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, env=environment).pid, 0)
        seconds = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) != expected:
            sys.exit(f"failed: {' '.join(map(str, command))}")
        output.seek(0)
        barriers = sum("__syncthreads()" in line or 'storage_sync("shared' in line for line in output)
    return Run(seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10), barriers)


def medians(*commands: tuple[list[str | Path], int], rounds: int = 3) -> list[float]:
    """Run commands in turn. Each comes with the exit status that it should give."""
    times = [[run(*command).seconds for command in commands] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def compare(command: str, file: Path, rounds: int) -> list[str]:
    """Run the two in turn, so that a busy spell slows both, and return a row of medians."""
    runs = [[run([*tool, command, file]) for tool in TOOLS.values()] for _ in range(rounds)]
    ours, theirs = (Run(*map(median, zip(*column, strict=True))) for column in zip(*runs, strict=True))
    return [
        *(f"{each.seconds:.3f} s" for each in (ours, theirs)),
        f"{theirs.seconds / ours.seconds:.1f}x",
        f"{ours.megabytes:.0f} / {theirs.megabytes:.0f}",
        f"{ours.barriers:,} / {theirs.barriers:,}",
    ]


def main() -> None:
    table = Table("input", "command", *TOOLS, "speed-up", "peak MB", "block barriers", box=box.MARKDOWN)
    with tempfile.TemporaryDirectory() as folder:
        small, large = SAMPLES / "softmax.tir", Path(folder) / "module.tir"
        large.write_text(large_module())
        compare("emit", small, rounds=1)  # fills the caches of bytecode and of the grammar
        for name, file, rounds in (("softmax.tir", small, 11), (f"{MODULE_LINES:,} lines", large, 3)):
            for command in ("lower", "emit"):
                table.add_row(name, command, *compare(command, file, rounds))
    machine = f"{platform.machine()}, {os.cpu_count()} cores"
    Console(width=120).print(
        table, f"apache-tvm {version('apache-tvm')}, Python {platform.python_version()}, {machine}"
    )


if __name__ == "__main__":
    main()
