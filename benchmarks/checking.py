"""Times the simulator with all its checks, the source in wide arithmetic and a whole check, on four shapes of sum."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from statistics import median

import numpy as np
from against_tvm import SAMPLES, TOOLS, run
from rich import box
from rich.console import Console
from rich.table import Table

from irtool import api
from irtool.check.experiment import Experiment
from irtool.check.trials import one_trial
from irtool.runtime.arguments import given_arguments
from irtool.target.devices import Target

SHAPES = {"rows": (4096, 1024, 128), "tall": (131072, 32, 32), "wide": (16, 262144, 256), "full": (1, 4194304, 1024)}
SUM = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer(({rows}, {length}), "float32"), B: T.Buffer(({rows},), "float32")):
    for row in T.thread_binding({rows}, thread="blockIdx.x"):
        for step in range({length} // {threads}):
            for tx in T.thread_binding({threads}, thread="threadIdx.x"):
                with T.sblock("B"):
                    i = T.axis.spatial({rows}, row)
                    k = T.axis.reduce({length}, step * {threads} + tx)
                    with T.init():
                        B[i] = T.float32(0)
                    B[i] = B[i] + A[i, k]
"""
NUMBA = """
import time, numpy as np
from numba import cuda, float32

@cuda.jit
def row_sum(A, B):
    part, tx, total = cuda.shared.array(128, float32), cuda.threadIdx.x, 0.0
    for k in range(tx, A.shape[1], 128):
        total += A[cuda.blockIdx.x, k]
    part[tx] = total
    for step in (64, 32, 16, 8, 4, 2, 1):
        cuda.syncthreads()
        if tx < step:
            part[tx] += part[tx + step]
    if tx == 0:
        B[cuda.blockIdx.x] = part[0]

A, B, start = np.ones((8, 1024), "float32"), np.zeros(8, "float32"), time.process_time()
row_sum[8, 128](A, B)
assert (B == 1024).all()
print(A.size / (time.process_time() - start))
"""


def seconds(action: Callable[[], object]) -> float:
    def once() -> float:
        start = time.process_time()
        action()
        return time.process_time() - start

    return median(once() for _ in range(3))


def measure(rows: int, length: int, threads: int) -> list[float]:
    module = api.parse(SUM.format(rows=rows, length=length, threads=threads))
    (function,), a = module.functions, np.random.default_rng(0).standard_normal((rows, length), np.float32)
    arguments = given_arguments(function, {"A": a})
    return [
        a.size / seconds(lambda: api.run(module, {"A": a})),
        a.size / seconds(lambda: Experiment(function, arguments, one_trial(arguments), Target())),
        seconds(lambda: api.check(module)),
    ]


def main() -> None:
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    peer = float(subprocess.check_output([sys.executable, "-c", NUMBA], env=environment))
    table = Table("sum", "threads", "simulator", "over numba's", "wide source", "check", box=box.MARKDOWN)
    for name, (rows, length, threads) in SHAPES.items():
        simulated, evaluated, checked = measure(rows, length, threads)
        rates = [f"{simulated / 1e6:.0f} M/s", f"{simulated / peer:,.0f}x", f"{evaluated / 1e6:.0f} M/s"]
        table.add_row(f"{name}: {rows:,} x {length:,}", str(threads), *rates, f"{checked:.2f} s")
    whole = {
        path.name: median(run([*TOOLS["irtool"], "check", path]).seconds for _ in range(3))
        for path in sorted(SAMPLES.glob("*.tir"))
    }
    slowest = max(whole, key=whole.__getitem__)
    Console(width=120, highlight=False).print(
        table,
        f"numba {version('numba')}'s simulator: {peer:,.0f} elements/s, on 8 x 1,024.",
        f"`irtool check` of a sample, as a process: median {median(whole.values()):.2f} s, "
        f"slowest {whole[slowest]:.2f} s ({slowest}).",
        f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores",
        sep="\n",
    )


if __name__ == "__main__":
    main()
