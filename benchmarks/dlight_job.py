"""Stores the CUDA that TVM's dlight rules make of each plain kernel, so that the GPU's machine needs no TVM."""

import re
from typing import Any

import tvm
from plain_kernels import CASES, DLIGHT_KERNELS
from schedules import save_kernels
from tvm.s_tir import dlight

TARGET = tvm.target.Target("nvidia/nvidia-h100", host="llvm")
RULES = (dlight.gpu.Matmul, dlight.gpu.GEMV, dlight.gpu.Reduction, dlight.gpu.GeneralReduction, dlight.gpu.Fallback)
# Of the file's preamble, whose headers NVRTC may lack, these kernels need this much.
PREAMBLE = "#include <cuda_bf16.h>\nusing uint = unsigned;\nusing int64_t = long long;\n"


def compiled(text: str) -> dict[str, Any]:
    """Return the source, and each launch as a kernel's name, its grid, its block and its buffers' names."""
    with TARGET:
        module = dlight.ApplyDefaultSchedule(*(rule() for rule in RULES))(
            tvm.IRModule({"main": tvm.script.from_source(text)})
        )
    source = tvm.tirx.build(module, TARGET).imports[0].inspect_source()
    lowered = tvm.tirx.get_default_tir_pipeline(TARGET)[0](tvm.tirx.transform.BindTarget(TARGET)(module))
    signatures, launches = dict(re.findall(r"__launch_bounds__\(\d+\) (\w+)\((.*)\) \{", source)), []
    for name, arguments, axes in re.findall(
        r'call_ffi_kernel\("(\w+)", (.*), launch_params=\[(.*?)\]', lowered.script()
    ):
        extents = dict(zip(re.findall(r'"(.*?)"', axes), map(int, re.findall(r"\b\d+\b", arguments)), strict=True))
        grid, block = ([extents.pop(f"{kind}Idx.{axis}", 1) for axis in "xyz"] for kind in ("block", "thread"))
        assert not extents, "a launch has no dynamic shared memory"
        buffers = [each.split()[-1].removesuffix("_ptr") for each in signatures[name].split(",")]
        launches.append([name, grid, block, buffers])
    return {"source": PREAMBLE + source[source.index('extern "C" __global__') :], "launches": launches}


if __name__ == "__main__":
    kernels: dict[str, Any] = {}
    for case in CASES:
        try:
            kernels[case.text] = compiled(case.text)
        except (RuntimeError, ValueError) as error:
            kernels[case.text] = None
            print(f"{case}: {type(error).__name__}")
    save_kernels(DLIGHT_KERNELS, tvm.__version__, kernels)
