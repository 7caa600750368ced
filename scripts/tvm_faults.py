"""Writes the dumps of a build with the installed apache-tvm, for each fault in docs/known-faults.md."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import tvm
from tvm import s_tir, te, tirx, topi
from tvm.relax.backend.gpu_generic.cumsum import gpu_2d_continuous_cumsum
from tvm.relax.frontend.nn.llm import _page_kernels, tree_attn
from tvm.s_tir import dlight

TARGET = tvm.target.Target({"kind": "cuda", "arch": "sm_80", "max_threads_per_block": 1024}, host="llvm")


def _by_dlight(function: tirx.PrimFunc) -> tvm.IRModule:
    return dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(tvm.IRModule({"main": function}))


def _rows_in_blocks(schedule: s_tir.Schedule, block: str, rows: int, threads: int) -> s_tir.schedule.LoopRV:
    row, column = schedule.get_loops(block)
    outer, inner = schedule.split(row, [None, rows])
    schedule.bind(outer, "blockIdx.x")
    schedule.bind(inner, "threadIdx.y")
    schedule.bind(schedule.split(column, [None, threads])[1], "threadIdx.x")
    return inner


def ragged_rows() -> tvm.IRModule:
    x, k = te.placeholder((10, 128), name="X"), te.reduce_axis((0, 128), "k")
    schedule = s_tir.Schedule(te.create_prim_func([x, te.compute((10,), lambda i: te.sum(x[i, k], k), "Y")]))
    _rows_in_blocks(schedule, "Y", 4, 32)
    return schedule.mod


def softmax_of_two_rows() -> tvm.IRModule:
    x = te.placeholder((6, 130), name="X")
    schedule = s_tir.Schedule(te.create_prim_func([x, topi.nn.softmax(x)]))
    schedule.compute_inline("T_softmax_exp")
    row = _rows_in_blocks(schedule, "T_softmax_norm", 2, 64)
    for block in ("T_softmax_expsum", "T_softmax_maxelem"):
        schedule.compute_at(block, row, preserve_unit_loops=True)
        schedule.set_scope(block, 0, "shared")
        schedule.bind(schedule.split(schedule.get_loops(block)[-1], [None, 64])[1], "threadIdx.x")
    return schedule.mod


def float8_zero() -> tvm.IRModule:
    x = te.placeholder((1024,), "float8_e4m3fn", "X")
    return _by_dlight(te.create_prim_func([x, te.compute(x.shape, lambda i: x[i].astype("float32"), "Y")]))


def topi_cumsum() -> tirx.PrimFunc:
    x = te.placeholder((2, 40), name="X")
    return te.create_prim_func([x, topi.gpu.cumsum(x, axis=1)])


FAULTS: dict[str, Callable[[], tvm.IRModule | tirx.PrimFunc]] = {
    **{each.__name__: each for each in (ragged_rows, softmax_of_two_rows, float8_zero, topi_cumsum)},
    "relax_cumsum": gpu_2d_continuous_cumsum,
    "kv_append": lambda: _by_dlight(_page_kernels._kv_cache_transpose_append(2, 16, "float16")),
    "tree_attention": lambda: tree_attn(1, 2, 32, "float16", {}, TARGET),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, make in FAULTS.items():
        with TARGET:
            module = make()
        # A build may fail after the pass that is at fault.
        with suppress(RuntimeError), tvm.transform.PassContext(instruments=[tvm.ir.instrument.DumpIR(folder / name)]):
            tvm.compile(module, TARGET)


if __name__ == "__main__":
    main()
