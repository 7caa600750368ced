"""The GPU benchmark, as far as it goes without a GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_values
from plain_kernels import CASES, DLIGHT_KERNELS
from schedules import OPERATIONS, SCHEDULES, Schedule, tvm_kernels

from irtool import api
from irtool.analysis.kernels import kernels

# TVM's text uses a few names that irtool's never does. With 32 threads, all lanes are active.
SCRIPT = r"""
import sys, on_gpu, pytest, stand_in
from schedules import Schedule, tvm_kernels

stand_in.install(pytest.MonkeyPatch())
peer = tvm_kernels()
for source, text in peer["kernels"].items():
    text = text.replace("__activemask()", "~0u").replace("max(", "fmaxf(").replace("alignas(64)", "")
    peer["kernels"][source] = text.replace("step < 2", "step < 1") if "rsqrt" in text else text
on_gpu.tvm_kernels = lambda: peer
sys.exit(on_gpu.compare([Schedule(name, 64, 32) for name in on_gpu.OPERATIONS], 64 * 200, map))
"""


def test_tvm_s_kernels_are_for_today_s_schedules():
    assert list(tvm_kernels()["kernels"]) == [schedule.text for schedule in SCHEDULES]


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("length", "threads", "launched"), [(16, 24, 16), (64, 48, 48), (256, 1024, 256), (1024, 1024, 1024)]
)
def test_the_schedules_compute_what_they_are_checked_against(operation, length, threads, launched, monkeypatch):
    monkeypatch.setattr("schedules.ELEMENTS", 3 * length)
    module, rows = (
        api.parse(Schedule(operation, length, threads).text),
        np.random.default_rng(0).standard_normal((3, length), "float32"),
    )
    assert_values(api.run(module, {"A": rows}), OPERATIONS[operation].meaning(rows.astype(float)), 1e-4)
    assert kernels(api.lower(module).module.functions[0].body)[0].extent("threadIdx.x").value == launched


def table_of(script, monkeypatch):
    root = Path(__file__).parent.parent
    monkeypatch.setenv("PYTHONPATH", f"{root / 'tests'}:{root / 'benchmarks'}")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = ([cell.strip() for cell in line.split("|")[1:]] for line in done.stdout.splitlines())
    return {row[0]: row for row in rows if row}


def test_a_run_reports_ratios_and_marks_a_wrong_result(fake_gpu, monkeypatch):
    cells = {name: row[2] for name, row in table_of(SCRIPT, monkeypatch).items()}
    assert [cells[name] for name in OPERATIONS] == ["1.00x, 10", "1.00x, 10", "1.00x, 11", "1.00x, 20", "1.00x, 20 *"]


PLAIN_SCRIPT = r"""
import sys, at_bandwidth, pytest, stand_in
from plain_kernels import OPERATIONS, Case

stand_in.install(pytest.MonkeyPatch())
cases = [Case(name, ("float32", "bfloat16")[at % 2], 40, 100) for at, name in enumerate(OPERATIONS)]
source = 'extern "C" __global__ void lazy(float* A, float* B) { B[threadIdx.x] = A[threadIdx.x * 100]; }'
lazy = {"source": source, "launches": [["lazy", [1, 1, 1], [40, 1, 1], ["A", "B"]]]}
kernels = {case.text: lazy if case.operation == "sum" else None for case in cases}
at_bandwidth.tvm_kernels = lambda path: {"version": "0", "kernels": kernels}
sys.exit(at_bandwidth.compare(cases, False, map))
"""


def test_dlight_s_kernels_are_for_today_s_cases():
    assert list(tvm_kernels(DLIGHT_KERNELS)["kernels"]) == [case.text for case in CASES]


def test_plain_kernels_are_checked_and_a_peer_s_wrong_result_is_marked(fake_gpu, monkeypatch):
    rows = table_of(PLAIN_SCRIPT, monkeypatch)
    assert [row[3] for name, row in rows.items() if "40 x 100" in name] == ["1.00x *", *"-" * 9]
