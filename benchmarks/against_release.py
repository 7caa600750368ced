"""Times `irtool check` beside that of release 0.1.0, each as a whole process, on kernels that are slow to check."""

import io
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from against_tvm import HERE, SAMPLES, TOOLS, large_module, medians
from rich import box
from rich.console import Console
from rich.table import Table

RELEASE = "06f8dd7"
SUM = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((60000,), "float32"), B: T.Buffer((1,), "float32")):
    B[0] = T.float32(0)
    for k in range(60000):
        B[0] = B[0] + A[k]
"""
SYMBOLIC_SUM = """
@T.prim_func(s_tir=True)
def main(a: T.handle, b: T.handle):
    n, m = T.int32(), T.int32()
    A = T.match_buffer(a, (n, m))
    B = T.match_buffer(b, (n,))
    for row in T.thread_binding(n, thread="blockIdx.x"):
        for step in range((m + 1023) // 1024):
            for tx in T.thread_binding(1024, thread="threadIdx.x"):
                with T.sblock("B"):
                    i = T.axis.spatial(n, row)
                    k = T.axis.reduce(m, step * 1024 + tx)
                    T.where(step * 1024 + tx < m)
                    with T.init():
                        B[i] = T.float32(0)
                    B[i] = B[i] + A[i, k]
"""
MATMUL = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((128, 192), "float16"), B: T.Buffer((192, 128), "float16"), C: T.Buffer((128, 128), "float32")):
    for by in T.thread_binding(2, thread="blockIdx.y"):
        for bx in T.thread_binding(2, thread="blockIdx.x"):
            for tx in T.thread_binding(128, thread="threadIdx.x"):
                with T.sblock("tile"):
                    a = T.sblock_alloc_buffer((64, 32), "float16", scope="shared")
                    b = T.sblock_alloc_buffer((32, 64), "float16", scope="shared")
                    c = T.sblock_alloc_buffer((64, 64), scope="local.fragment")
                    T.fill(T.region(c[0, 0], 2, 64, 64), 0)
                    for step in range(6):
                        T.copy(T.region(A[by * 64, step * 32], 1, 64, 32), T.region(a[0, 0], 2, 64, 32))
                        T.copy(T.region(B[step * 32, bx * 64], 1, 32, 64), T.region(b[0, 0], 2, 32, 64))
                        for k in range(32):
                            for i in T.parallel(64):
                                for j in T.parallel(64):
                                    c[i, j] = c[i, j] + T.Cast("float32", a[i, k]) * T.Cast("float32", b[k, j])
                    T.copy(T.region(c[0, 0], 1, 64, 64), T.region(C[by * 64, bx * 64], 2, 64, 64))
"""


def jobs() -> dict[str, tuple[str, list[str]]]:
    """Return the text and the options of each."""
    softmax = re.sub(r"\b(96|1000)\b", "4096", (SAMPLES / "softmax_plain.tir").read_text())
    return {
        "A symbolic row sum on 1,024 threads": (SYMBOLIC_SUM, []),
        "A 128 x 128 x 192 tile matmul as plain loops": (MATMUL, []),
        "A 4096 x 4096 softmax": (softmax, []),
        "A sum of 60,000 elements for C": (SUM, ["--target", "c"]),
        "The 10,000-line module": (large_module(), []),
    }


def release(folder: Path) -> list[str | Path]:
    """Unpack the release, and return the command that runs it."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "irtool", "formats"], cwd=HERE.parent)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    (folder / "formats").rename(folder / "irtool/formats")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "irtool"]


def main() -> None:
    table = Table("job", "0.1.0", "now", "speed-up", "on one core", box=box.MARKDOWN)
    with tempfile.TemporaryDirectory() as folder:
        file, now = Path(folder) / "kernel.tir", TOOLS["irtool"]
        tools = release(Path(folder)), now, ["taskset", "-c", "0", *now]
        for name, (text, options) in jobs().items():
            file.write_text(text)
            before, after, alone = medians(*(([*tool, "check", file, *options], 0) for tool in tools))
            table.add_row(name, f"{before:.2f} s", f"{after:.2f} s", f"{before / after:.1f}x", f"{before / alone:.1f}x")
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
