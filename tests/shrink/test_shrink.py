"""`irtool shrink`, with `check` or a command as its oracle."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import kernel
from kernels import DOUBLE

from irtool import api
from irtool.passes import registry
from irtool.syntax.printer import print_function

SAMPLES = Path(__file__).parents[2] / "samples"
RACY = str(SAMPLES / "faults/normalize.tir")
OVERRUN = kernel(
    """
    for b in T.thread_binding(3, thread="blockIdx.x"):
        for t in T.thread_binding(4, thread="threadIdx.x"):
            total = T.alloc_local((1,))
            step = T.alloc_local((1,), "int32")
            total[0] = T.float32(0)
            step[0] = 0
            while step[0] < 7:
                total[0] = total[0] + A[step[0]]
                step[0] = step[0] + 1
            B[b * 4 + t] = total[0]
    """,
    A=(7,),
    B=(10,),
)
SHRUNK = """@T.prim_func
def main(B: T.Buffer((10,), "float32")):
    for b in T.thread_binding(3, thread="blockIdx.x"):
        for t in T.thread_binding(3, thread="threadIdx.x"):
            B[b * 4 + t] = T.float32(0.0)
"""
BAD_PASS = '''
from irtool import api
from irtool.ir.nodes import If
from irtool.ir.traverse import replace, rewrite

@api.define_pass
def drop_guards(function, target):
    """Take each branch."""
    return replace(function, body=rewrite(function.body, lambda stmt: stmt.body if isinstance(stmt, If) else None))
'''


def finding(file, **options):
    (verdict,) = api.check(api.load(file), **options)
    return verdict.error and (verdict.error.code, verdict.rows[verdict.bad].stage.name)


def script(text):
    Path("test.sh").write_text(text)
    return "sh test.sh"


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_an_overrun_keeps_its_cause_on_any_number_of_cores(irtool, jobs):
    Path("k.tir").write_text(OVERRUN)
    status, out, err = irtool("shrink", "k.tir", "-j", jobs)
    assert (status, out.replace("(s_tir=True)", "")) == (0, SHRUNK)
    assert "B[10] is outside `B`" in err


def test_a_race_stays_between_the_same_statements(irtool):
    status, _, err = irtool("shrink", RACY, "-o", "small.tir", "-j", "1")
    assert (status, finding("small.tir")) == (0, ("race", "input"))
    assert len(Path("small.tir").read_text().splitlines()) <= 9
    assert "for row in range(2)" in Path("small.tir").read_text()  # the race is between two rows
    assert '"threadIdx.x", 2)' in Path("small.tir").read_text()
    assert "--> small.tir:" in err


def test_a_source_stays_sound_and_its_pass_stays_wrong(irtool, monkeypatch):
    monkeypatch.setattr(registry, "_defined", {})
    guarded = OVERRUN.replace("B[b * 4 + t] =", "if b * 4 + t < 10: B[b * 4 + t] =")
    Path("k.tir").write_text(guarded + DOUBLE.replace("main", "other"))
    Path("bad.py").write_text(BAD_PASS)
    assert irtool("shrink", "k.tir", "--load", "bad.py", "-p", "drop-guards", "-o", "small.tir", "-j", "1")[0] == 0
    assert (finding("small.tir"), finding("small.tir", passes="drop-guards")) == (
        None,
        ("out-of-bounds", "drop-guards"),
    )
    assert len(Path("small.tir").read_text().splitlines()) <= 6


def test_the_same_options_repeat_the_finding(irtool):
    Path("k.tir").write_text(OVERRUN)
    Path("source.tir").write_text(OVERRUN.replace("B[b * 4 + t] =", "if b * 4 + t < 10: B[b * 4 + t] ="))
    np.savez("in.npz", A=np.ones(7))
    options = ("--against", "source.tir", "--inputs", "in.npz")
    assert irtool("shrink", "k.tir", *options, "-o", "small.tir", "-j", "1")[0] == 0
    status, out, err = irtool("check", "small.tir", *options)
    assert (status, "bad stage is lowering" in out, err[:20]) == (1, True, "error[out-of-bounds]")
    assert len(Path("small.tir").read_text().splitlines()) == 5
    assert "the finding is in the source" in irtool("shrink", "source.tir", "--against", "k.tir")[2]


def test_against_a_reference_the_wrong_value_stays(irtool):
    Path("k.tir").write_text(kernel("for i in range(4):\n    C[i] = A[i]\n    B[i] = A[3 - i]", A=(4,), B=(4,), C=(4,)))
    Path("meant.py").write_text("def meant(A):\n    return A, None")
    options = ("--reference", "meant.py:meant", "-p", "none")
    before = irtool("check", "k.tir", *options)[2].splitlines()[0]
    assert irtool("shrink", "k.tir", *options, "-o", "small.tir", "-j", "1")[0] == 0
    assert irtool("check", "small.tir", *options)[2].splitlines()[0] == before


def test_an_input_with_no_finding(irtool):
    status, _, err = irtool("shrink", "double.tir", "-o", "small.tir")
    assert (status, Path("small.tir").exists()) == (1, False)
    assert err == "error: there is nothing to shrink in double.tir, since it has no finding: `irtool check` says ok\n"
    status, _, err = irtool("shrink", "double.tir", "--test", script("echo it works; exit 3"))
    assert (status, err.splitlines()[0], "the test exits with 3" in err) == (1, "it works", True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("double.tir -o ./double.tir", "never overwrites"),
        (". -o small.tir", "is a folder"),
        ("double.tir --test true -p none", "leave --passes out"),
        ("double.tir --test ''", "needs a command"),
        ('double.tir --test "\'true"', "no closing quotation"),
        ("double.tir --test ./missing", "./missing: No such file"),
        ("double.tir --test true -o missing/small.tir", "missing/small.tir: No such file"),
    ],
)
def test_a_wrong_request(irtool, arguments, message):
    status, _, err = irtool("shrink", *shlex.split(arguments))
    assert (status, message in err, Path("double.tir").read_text()) == (2, True, DOUBLE)


def test_a_command_decides_and_gets_only_sound_candidates(irtool):
    Path("k.tir").write_text(kernel("for i in range(8):\n    if i < 6:\n        B[i] = T.exp(A[i])", A=(6,), B=(6,)))
    test = script("""[ "$2" = '; echo $PWD' ] && grep -q "range(8)" "$1" && grep -q "exp(A.i" "$1\"""")
    assert irtool("shrink", "k.tir", "--test", f"{test} {{}} '; echo $PWD'", "-o", "small.tir", "-j", "2")[0] == 0
    text = Path("small.tir").read_text()
    assert (finding("small.tir"), "if i < 1" in text, "(1,)" in text) == (None, True, True)


def test_a_command_that_hangs_has_failed(irtool):
    test = script('grep -q "B.i" "$1" && exit 0; grep -q range "$1" && exit 1; sleep 100')
    status, out, _ = irtool("shrink", "double.tir", "-D", "n=1", "--test", test, "--test-timeout", "0.3", "-j", "2")
    assert (status, "B[i] = T.float32(0.0)" in out) == (0, True)


@pytest.mark.parametrize(("number", "jobs"), [(signal.SIGINT, "2"), (signal.SIGTERM, "1")])
def test_an_interruption_keeps_the_best_result_and_stops_the_test(irtool, number, jobs):
    test = script('grep -q "A.i" "$1" && exit 0; grep -q "B.i" "$1" || exit 1; echo $$ >> pids; sleep 100')
    Path("k.tir").write_text(DOUBLE + "    B[0] = T.float32(7)\n")
    command = [
        sys.executable,
        "-m",
        "irtool",
        "shrink",
        "k.tir",
        "-D",
        "n=2",
        "--test",
        test,
        "-o",
        "o.tir",
        "-j",
        jobs,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while process.poll() is None and not (Path("pids").exists() and "7" not in Path("o.tir").read_text()):
            time.sleep(0.02)
        os.killpg(process.pid, number)
        assert (process.wait(20), process.stderr.read()[:17]) == (130, "note: interrupted")
    assert api.text(api.load("o.tir")) == api.text(api.load("double.tir", sizes={"n": 2}))
    for pid in Path("pids").read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_a_crash_of_a_pass_is_a_finding(irtool, monkeypatch):
    def crash(step, function, target):
        return 1 / 0 if step.what.name == "simplify" and "while" in print_function(function) else function

    monkeypatch.setattr(registry.Step, "__call__", crash)
    Path("k.tir").write_text(OVERRUN.replace("(10,)", "(12,)"))
    status, out, _ = irtool("shrink", "k.tir", "-p", "simplify", "-j", "1")
    assert (status, out.splitlines()[2:]) == (0, ["    while T.bool(False):", "        T.evaluate(0)"])
