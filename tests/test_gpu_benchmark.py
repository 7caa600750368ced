"""The GPU benchmark, as far as it goes without a GPU."""

import subprocess
import sys
from pathlib import Path

import gpu_runs
import numpy as np
import pytest
from helpers import assert_values
from plain_kernels import CASES, DLIGHT_KERNELS
from schedules import OPERATIONS, SCHEDULES, Schedule, tvm_kernels

from irtool import api
from irtool.analysis.kernels import kernels

# TVM's text uses a few names that irtool's never does. With 32 threads, all lanes are active.
SCHEDULES_SCRIPT = r"""
import sys, gpu_runs, on_gpu, pytest, schedules, stand_in

stand_in.install(pytest.MonkeyPatch())
chosen = [schedules.Schedule(name, 64, 32) for name in schedules.OPERATIONS]
kernels = schedules.tvm_kernels()["kernels"]
texts = [kernels[each.text] for each in chosen]
schedules.ELEMENTS = 64 * 200
for each, text in zip(chosen, texts):
    text = text.replace("__activemask()", "~0u").replace("max(", "fmaxf(").replace("alignas(64)", "")
    kernels[each.text] = text.replace("step < 2", "step < 1") if "rsqrt" in text else text
sys.exit(gpu_runs.run(on_gpu.SameSchedules(), chosen, gpu_runs.options("test", "").parse_args()))
"""
PLAIN_SCRIPT = r"""
import sys, at_bandwidth, gpu_runs, pytest, stand_in
from plain_kernels import DLIGHT_KERNELS, HAND_WRITTEN, OPERATIONS, Case

stand_in.install(pytest.MonkeyPatch())
cases = [Case(name, ("float32", "bfloat16")[at % 2], 40, 100) for at, name in enumerate(OPERATIONS | HAND_WRITTEN)]
cases.append(Case("softmax", "float32", 40, 100, is_symbolic=True))
source = 'extern "C" __global__ void lazy(float* A, float* B) { B[threadIdx.x] = A[threadIdx.x * 100]; }'
lazy = {"source": source, "launches": [["lazy", [1, 1, 1], [40, 1, 1], ["A", "B"]]]}
at_bandwidth.tvm_kernels(DLIGHT_KERNELS)["kernels"][cases[0].text] = lazy
sys.exit(gpu_runs.run(at_bandwidth.PlainLoops(False), cases, gpu_runs.options("test", "").parse_args()))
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


def test_dlight_s_kernels_are_for_today_s_cases():
    assert list(tvm_kernels(DLIGHT_KERNELS)["kernels"]) == [case.text for case in CASES]


def rows_of(script, folder, monkeypatch):
    root = Path(__file__).parent.parent
    monkeypatch.setenv("PYTHONPATH", f"{root / 'tests'}:{root / 'benchmarks'}")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return gpu_runs.saved_rows(folder / "build" / "test.jsonl", {}), done.stdout


def test_a_run_reports_ratios_and_marks_a_wrong_result(fake_gpu, tmp_path, monkeypatch):
    rows, printed = rows_of(SCHEDULES_SCRIPT, tmp_path, monkeypatch)
    assert [row["wrong"] for row in rows.values()] == [[], [], [], [], ["TVM"]]
    assert printed.splitlines()[5].split()[-8:] == ["5.0", "us", "20", "GB/s", "1024%", "TVM", "1.00x", "(wrong)"]
    assert printed.splitlines()[-1].startswith("| all | 1.00x | 1.00x | 1.00x")


def test_plain_kernels_are_checked_and_a_peer_s_wrong_result_is_marked(fake_gpu, tmp_path, monkeypatch):
    rows, _ = rows_of(PLAIN_SCRIPT, tmp_path, monkeypatch)
    assert [row["wrong"] for row in rows.values()] == [["dlight"], *[[]] * 14]


class Counting:
    """A benchmark whose every case takes ten seconds on its own clock."""

    setting = "a card"
    prepare = staticmethod(str.upper)

    def __init__(self, monkeypatch, folder):
        self.measured, self.path = [], folder / "rows.jsonl"
        monkeypatch.setattr(gpu_runs, "monotonic", lambda: 10 * len(self.measured))

    def measure(self, case, prepared):
        self.measured.append(prepared)
        return {"wrong": ["irtool"] * (case == "bad max")}

    def line(self, case, row):
        return case

    def summary(self, rows):
        return f"{len(rows)} rows"

    def __call__(self, *words):
        arguments, start = gpu_runs.options("", "").parse_args([*words, "--rows", str(self.path)]), len(self.measured)
        return gpu_runs.run(self, ["row sum", "column sum", "bad max"], arguments), self.measured[start:]


@pytest.fixture
def counting(monkeypatch, tmp_path):
    return Counting(monkeypatch, tmp_path)


def test_a_run_keeps_to_its_budget_and_the_next_goes_on(counting, capsys):
    assert counting("--seconds", "15") == (0, ["ROW SUM", "COLUMN SUM"])
    assert "Out of time, with 2 of 3 kernels measured" in capsys.readouterr().out
    assert counting() == (1, ["BAD MAX"])
    assert capsys.readouterr().out == "a card\nrow sum\ncolumn sum\nbad max\n\n3 rows\n"
    assert counting() == (1, [])
    assert counting("sum", "col", "--again") == (0, ["COLUMN SUM"])


def test_rows_of_other_code_or_another_card_or_a_killed_run_are_measured_again(counting, monkeypatch):
    counting("sum")
    counting.path.write_text(counting.path.read_text()[:-9])
    assert (counting("sum")[1], counting("sum")[1]) == (["COLUMN SUM"], [])
    counting.setting = "another card"
    assert counting("row")[1] == ["ROW SUM"]
    monkeypatch.setattr(gpu_runs, "code_digest", lambda: "changed")
    assert counting("row")[1] == ["ROW SUM"]
