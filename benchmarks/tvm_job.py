"""The peer's side of the benchmark: `tvm_job.py lower|emit FILE...` does with TVM what `irtool` does."""

import sys
from pathlib import Path

import tvm
from tvm.s_tir import transform as scheduled
from tvm.tirx import transform as flat

TARGET = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")

LOWER = [
    flat.BindTarget(TARGET),
    scheduled.LowerCrossThreadReduction(),
    scheduled.LowerInitBlock(),
    scheduled.PlanAndUpdateBufferAllocationLocation(),
    scheduled.ConvertBlocksToOpaque(),
    scheduled.LiftThreadBinding(),
    scheduled.CompactBufferAllocation(),
    scheduled.StmtSimplify(),
    scheduled.LowerOpaqueBlock(),
    flat.FlattenBuffer(),
    flat.VectorizeLoop(),
    scheduled.ThreadSync("shared"),
    scheduled.LowerThreadAllreduce(),
]
TO_DEVICE = [flat.SplitHostDevice(), flat.Filter(lambda function: "calling_conv" in function.attrs), flat.LowerIntrin()]


def lower(module: tvm.IRModule) -> tvm.IRModule:
    for step in LOWER:
        module = step(module)
    return module


def emit(lowered: tvm.IRModule) -> str:
    for step in TO_DEVICE:
        lowered = step(lowered)
    return str(tvm.get_global_func("target.build.cuda")(lowered, TARGET).inspect_source())


if __name__ == "__main__":
    command, *files = sys.argv[1:]
    for file in files:
        result = lower(tvm.script.from_source(Path(file).read_text()))
        print(emit(result) if command == "emit" else result.script())
