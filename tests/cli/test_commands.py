import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import CHAIN, SAMPLES, fault, kernel, nest, one_module
from kernels import DOUBLE

from irtool import api
from irtool.ir.traverse import replace

SOFTMAX = str(next(path for path in SAMPLES if path.stem == "softmax"))


def test_a_diff_is_unified_and_idle_passes_are_named(irtool):
    Path("unit.tir").write_text(kernel("for i in range(1):\n    B[i] = T.float32(1.0)", B=(1,)))
    assert irtool("lower", "unit.tir", "-p", "lower-blocks,simplify", "--diff") == (
        0,
        "--- before simplify\n+++ after simplify\n@@ -1,4 +1,3 @@\n @T.prim_func(s_tir=True)\n"
        ' def main(B: T.Buffer((1,), "float32")):\n'
        "-    for i in range(1):\n-        B[i] = T.float32(1.0)\n+    B[0] = T.float32(1.0)\n",
        "note: no change from lower-blocks\n",
    )


def test_stages_are_dumped_up_to_the_chosen_pass(irtool):
    status, out, _ = irtool("lower", SOFTMAX, "--stop-after", "LowerBlocks", "--dump-dir", "a b/stages")
    dumps = sorted(Path("a b/stages").iterdir())
    assert [path.stem for path in dumps] == [f"{at:02}_{name}" for at, name in enumerate(["input", *CHAIN[:4]])]
    assert (status, out) == (0, dumps[-1].read_text())


def test_times_go_to_standard_error(irtool):
    status, out, err = irtool("lower", SOFTMAX, "--time-passes", "-o", "out.tir")
    assert (status, out, [line.split()[0] for line in err.splitlines()]) == (0, "", ["pass", *CHAIN[:-1], "total"])
    assert Path("out.tir").read_text() == api.text(api.lower(api.load(SOFTMAX)).module)


def test_a_run_is_summarised_and_saved(irtool):
    np.savez("in.npz", A=np.float32([1, 2, 3, 4, 5]))
    assert irtool("run", "double.tir", "--inputs", "in.npz", "--save", "out.npz") == (
        0,
        "output  type     shape  first values  min  max  mean\nB       float32  (5,)   2, 4, 6, ...    2   10     6\n",
        "",
    )
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == {
        "A": [1, 2, 3, 4, 5],
        "B": [2, 4, 6, 8, 10],
    }


def test_a_size_that_was_chosen_is_reported(irtool):
    assert irtool("run", "double.tir")[::2] == (0, "note: ran with -D n=37\n")


def test_sizes_and_functions_are_picked(irtool):
    Path("two.tir").write_text(DOUBLE.replace("main", "first") + DOUBLE.replace("main", "second"))
    expected = DOUBLE.replace("main", "second").replace("'n'", "8").replace("(n)", "(8)")
    assert irtool("fmt", "two.tir", "--function", "second", "-D", "n=8") == (0, expected, "")
    assert irtool("run", "two.tir") == (2, "", "error: choose a function with --function: there are first, second\n")


@pytest.mark.parametrize("spelling", ["4_096", "+4096", "0x1000", "04096"])
def test_a_whole_number_stays_whole_however_it_is_typed(irtool, spelling):
    Path("k.py").write_text(kernel("B[0] = N // 3 + A[0] * N", A=(1,), B=(1,)))
    assert irtool("fmt", "k.py", "-D", f"N={spelling}") == (0, irtool("fmt", "k.py", "-D", "N=4096")[1], "")


def test_a_diagnostic_reads_like_rustc(irtool):
    Path("bad.tir").write_text(DOUBLE.replace("A[i]", "Aa[i]"))
    assert irtool("fmt", "bad.tir") == (
        1,
        "",
        "error[type]: unknown name `Aa`\n"
        " --> bad.tir:4:16\n"
        "  |\n"
        "4 |         B[i] = Aa[i] * T.float32(2.0)\n"
        "  |                ^^\n"
        "  = help: did you mean `A`?\n",
    )


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("lower missing.tir", 2),
        ("lower double.tir --passes nonsense", 2),
        ("lower double.tir --target vulkan", 2),
        ("lower double.tir --stop-after simplify -p none", 2),
        ("lower double.tir -D m=1", 2),
        ("lower double.tir -D n=-1", 2),
        ("lower double.tir -D n=1.5", 2),
        ("lower double.tir -o missing/out.tir", 2),
        ("emit double.tir --target rocm", 2),
        ("fmt double.tir -o double.tir", 2),
        ("run double.tir --inputs missing.npz", 2),
        ("run double.tir --inputs double.tir", 1),
        ("run double.tir --inputs pickled.npz", 1),
        ("run double.tir --inputs in.npz --save in.npz", 2),
        ("fmt double.tir -o double.tir/below", 2),
        ("fmt pickled.npz", 1),
        ("passes nonsense", 2),
    ],
)
def test_a_failure_has_its_status_and_writes_nothing(irtool, arguments, status):
    np.savez("pickled.npz", A=np.array([{}], object))
    np.savez("in.npz", A=np.ones(2))
    result = irtool(*arguments.split())
    assert (result[0], result[1], result[2].startswith("error")) == (status, "", True)
    assert (sorted(os.listdir()), Path("double.tir").read_text()) == (["double.tir", "in.npz", "pickled.npz"], DOUBLE)


def test_a_file_of_passes_is_an_input_too(irtool):
    Path("mine.py").write_text("# mine")
    assert irtool("lower", "double.tir", "--load", "mine.py", "-o", "mine.py")[0] == 2
    assert Path("mine.py").read_text() == "# mine"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.parametrize(
    ("command", "status"),
    [("lower --html page.html", 0), ("check --html page.html", 0), ("golden --output-format github", 1)],
)
def test_a_name_that_is_not_utf8(irtool, command, status):
    name = str(Path("double.tir").rename(os.fsdecode(b"caf\xe9.tir")))
    assert irtool(*command.split(), name)[0] == status


def test_an_output_file_survives_a_failure(irtool):
    Path("out.cu").write_text("kept")
    assert irtool("emit", SOFTMAX, "-p", "none", "-o", "out.cu")[0] == 1
    assert Path("out.cu").read_text() == "kept"


@pytest.mark.parametrize(
    ("command", "status", "log"),
    [
        ("fmt - -o log < log", 2, DOUBLE),
        ("fmt double.tir -o /dev/stdout >> log", 0, DOUBLE + api.text(api.parse(DOUBLE))),
        ("run double.tir --save /dev/null >&- 2>&-", 0, DOUBLE),
    ],
    ids=["standard_input", "appending", "closed"],
)
def test_redirections_lose_nothing(irtool, command, status, log):
    Path("log").write_text(DOUBLE)
    assert subprocess.run(f"'{sys.executable}' -m irtool {command}", shell=True).returncode == status
    assert Path("log").read_text() == log


def test_a_bug_saves_the_failing_input(irtool, monkeypatch, tmp_path):
    monkeypatch.setattr("irtool.passes.simplify._Statements", None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    status, _, err = irtool("lower", "double.tir", "-p", "simplify")
    assert (status, api.load(err.split()[-1]).functions[0].name) == (3, "main")


def test_colour_changes_only_the_colour(irtool):
    import click

    for arguments in (
        ["lower", SOFTMAX],
        ["lower", SOFTMAX, "--side-by-side"],
        ["emit", SOFTMAX],
        ["passes"],
        ["passes", "insert-barriers"],
    ):
        plain, coloured = irtool(*arguments)[1], irtool(*arguments, "--color", "always")[1]
        assert plain == click.unstyle(coloured) != coloured


def test_lowering_standard_input_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "irtool", "lower", "-"]
    done = subprocess.run(command, input=Path(SOFTMAX).read_text(), capture_output=True, text=True, check=True)
    assert done.stdout == api.text(api.lower(api.load(SOFTMAX)).module)
    assert not {line.split()[-1] for line in done.stderr.splitlines()} & {
        "numpy",
        "rich",
        "irtool.interp",
        "irtool.codegen",
    }


def test_output_does_not_depend_on_hashing():
    def emitted(seed):
        script = "import sys; from irtool import api; print([api.emit(api.load(path)) for path in sys.argv[1:]])"
        return subprocess.check_output(
            [sys.executable, "-c", script, *SAMPLES], env=os.environ | {"PYTHONHASHSEED": seed}
        )

    assert emitted("1") == emitted("2")


@pytest.mark.parametrize("target", ["cuda:sm_90", "c"])
def test_processes_that_share_a_large_module_give_the_same_text(target):
    texts = [path.read_text() for path in SAMPLES if not path.stem.endswith(("by_tvm", "pipeline"))]
    module = one_module(texts)
    module = api.parse(api.text(replace(module, name="Module")) + "#" * 200_000)
    assert api.lowered_text(module, None, target, jobs=3) == api.text(api.lower(module, None, target).module)
    assert api.emit(module, None, target, jobs=3) == api.emit(module, None, target)


def test_a_fault_in_a_large_module_is_the_first_one_at_its_place(irtool):
    def function(name, threads):
        return kernel(nest([("tx", threads, "threadIdx.x")], "A[tx] = 0"), A=(4096,)).replace("main", name)

    Path("large.tir").write_text("".join(map(function, "abcdef", (8, 8, 8, 2000, 8, 3000))) + "#" * 200_000)
    assert irtool("emit", "large.tir") == irtool("emit", "large.tir", "--function", "d")
    assert irtool("emit", "large.tir")[0] == 1


def test_which_fault_comes_first_does_not_depend_on_the_processes():
    unlowered = Path(SOFTMAX).read_text()
    too_wide = kernel('tx = T.launch_thread("threadIdx.x", 2000)\nA[tx] = 0', A=(2000,))
    module = api.parse(api.text(one_module([unlowered, too_wide])) + "#" * 200_000)
    assert fault(api.emit, module, "simplify", jobs=2) == fault(api.emit, module, "simplify")


@pytest.mark.parametrize("color", ["always", "never"])
@pytest.mark.parametrize("command", ["lower a.tir --diff", "diff a.tir b.tir"])
def test_the_diffs_of_large_files_are_those_of_small_ones(irtool, command, color):
    def shown(padding):
        Path("a.tir").write_text(Path(SOFTMAX).read_text() + padding)
        Path("b.tir").write_text(irtool("lower", "a.tir", "--stop-after", "simplify")[1] + padding)
        return irtool(*command.split(), "--color", color)

    assert shown("#" * 200_000) == shown("")
