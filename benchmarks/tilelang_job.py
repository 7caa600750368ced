"""Compiles a sample with TileLang and nvcc, as a user does before a test on a GPU. With a folder, it only dumps there.

python benchmarks/tilelang_job.py KERNEL ARCHITECTURE [FOLDER]
"""

import runpy
import sys
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "samples"
_TILES = {"block_M": 128, "block_N": 128}
KERNELS = {
    "GEMM": ("typed_gemm.py", "linear_relu", {"M": 256, "N": 256, "K": 256, **_TILES}),
    "attention": ("typed_attention.py", "attention", {"length": 192, "dim": 64, "tile": 64, "causal": True}),
    "large GEMM": ("typed_gemm.py", "linear_relu", {"M": 4096, "N": 4096, "K": 4096, **_TILES}),
    "large attention": (
        "typed_attention.py",
        "attention",
        {"heads": 8, "length": 8192, "dim": 64, "tile": 64, "causal": True},
    ),
}


def main(kernel: str, architecture: str, folder: str = "") -> None:
    import tilelang
    from tilelang import tvm

    file, name, arguments = KERNELS[kernel]
    function = runpy.run_path(str(SAMPLES / file))[name].get_tir(**arguments)
    target = tvm.target.Target({"kind": "cuda", "arch": architecture})
    instruments = [tvm.ir.instrument.DumpIR(folder)] if folder else []
    with tvm.transform.PassContext(opt_level=3, instruments=instruments), target:
        tilelang.lower(function, target=target, enable_device_compile=not folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
