"""The scheduled kernels that `make gpu-bench` gives to both compilers: one block a row, as TVM's tutorials have it."""

import itertools
import json
import lzma
from collections.abc import Callable
from functools import cache
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np

ELEMENTS = 1 << 26  # 256 MB of float32
LENGTHS = (16, 64, 256, 1024, 4096, 16384)
THREADS = (24, 32, 48, 128, 1024)
TVM_KERNELS = Path(__file__).with_name("tvm_kernels.json.xz")

LOWEST = 'T.min_value("float32")'
ARGMAX = """index: T.let[T.int32] = T.Select(B[i] > A[i, k] or B[i] == A[i, k] and J[i] < k, J[i], k)
value: T.let[T.float32] = T.Select(B[i] > A[i, k], B[i], A[i, k])
J[i] = index
B[i] = value"""
CENTRED = "(A[i, k] - first[i] / T.float32(LENGTH))"


def softmax(rows: Any) -> dict[str, Any]:
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    return {"C": powers / powers.sum(axis=1, keepdims=True)}


def layer_norm(rows: Any) -> dict[str, Any]:
    return {"C": (rows - rows.mean(axis=1, keepdims=True)) / np.sqrt(rows.var(axis=1, keepdims=True) + 1e-5)}


class Operation(NamedTuple):
    """Each stage is an init and an update; one with no init is not a reduction. `meaning` works on float64 rows."""

    outputs: str
    stages: list[tuple[str, str]]
    meaning: Callable[[Any], dict[str, Any]]


OPERATIONS = {
    "sum": Operation("B", [("B[i] = T.float32(0)", "B[i] = B[i] + A[i, k]")], lambda rows: {"B": rows.sum(axis=1)}),
    "max": Operation("B", [(f"B[i] = {LOWEST}", "B[i] = T.max(B[i], A[i, k])")], lambda rows: {"B": rows.max(axis=1)}),
    "argmax": Operation(
        "JB", [(f"J[i] = -1\nB[i] = {LOWEST}", ARGMAX)], lambda rows: {"J": rows.argmax(axis=1), "B": rows.max(axis=1)}
    ),
    "softmax": Operation(
        "C",
        [
            (f"first[i] = {LOWEST}", "first[i] = T.max(first[i], A[i, k])"),
            ("second[i] = T.float32(0)", "second[i] = second[i] + T.exp(A[i, k] - first[i])"),
            ("", "C[i, k] = T.exp(A[i, k] - first[i]) / second[i]"),
        ],
        softmax,
    ),
    "layer norm": Operation(
        "C",
        [
            ("first[i] = T.float32(0)", "first[i] = first[i] + A[i, k]"),
            ("second[i] = T.float32(0)", f"second[i] = second[i] + {CENTRED} * {CENTRED}"),
            ("", f"C[i, k] = {CENTRED} * T.rsqrt(second[i] / T.float32(LENGTH) + T.float32(1e-5))"),
        ],
        layer_norm,
    ),
}


class Schedule(NamedTuple):
    operation: str
    length: int
    threads: int

    def __str__(self) -> str:
        return f"{self.operation}, rows of {self.length}, {self.threads} threads"

    @property
    def rows(self) -> int:
        return ELEMENTS // self.length

    @property
    def text(self) -> str:
        (outputs, stages, _), length, threads = OPERATIONS[self.operation], self.length, self.threads
        rows = self.rows
        matrix, column = f'T.Buffer(({rows}, {length}), "float32")', f'T.Buffer(({rows},), "float32")'
        types = {"A": matrix, "B": column, "C": matrix, "J": column.replace("float", "int")}
        body = 'T.func_attr({"tirx.noalias": True})\n'
        for name in ("first", "second")[: len(stages) - 1]:
            body += f'{name} = T.sblock_alloc_buffer(({rows},), scope="shared")\n'
        body += f'for row in T.thread_binding({rows}, thread="blockIdx.x"):\n'
        for number, (init, update) in enumerate(stages):
            block = f"i = T.axis.spatial({rows}, row)\n"
            block += f"k = T.axis.{'reduce' if init else 'spatial'}({length}, step * {threads} + lane)\n"
            block += f"T.where(step * {threads} + lane < {length})\n" * bool(length % threads)
            block += f"with T.init():\n{indent(init, '    ')}\n" * bool(init)
            body += f"""    for step in range({-(-length // threads)}):
        for lane in T.thread_binding({threads}, thread="threadIdx.x"):
            with T.sblock("stage_{number}"):
{indent(block + update.replace("LENGTH", str(length)), " " * 16)}
"""
        parameters = ", ".join(f"{name}: {types[name]}" for name in "A" + outputs)
        return f"@T.prim_func(s_tir=True)\ndef main({parameters}):\n{indent(body, '    ')}"


SCHEDULES = [Schedule(*each) for each in itertools.product(OPERATIONS, LENGTHS, THREADS)]


@cache
def tvm_kernels(path: Path = TVM_KERNELS) -> dict[str, Any]:
    """Return TVM's version, and under "kernels" what it made of each text."""
    return dict(json.loads(lzma.decompress(path.read_bytes())))


def save_kernels(path: Path, version: str, kernels: dict[str, Any]) -> None:
    path.write_bytes(lzma.compress(json.dumps({"version": version, "kernels": kernels}).encode()))


if __name__ == "__main__":
    from tvm_job import emit, lower, tvm

    kernels = {}
    for schedule in SCHEDULES:
        text = emit(lower(tvm.IRModule({"main": tvm.script.from_source(schedule.text)})))
        # Of the file's preamble, whose headers NVRTC may lack, these kernels need one name.
        kernels[schedule.text] = "using uint = unsigned;\n" + text[text.rindex('extern "C"') :]
    save_kernels(TVM_KERNELS, tvm.__version__, kernels)
