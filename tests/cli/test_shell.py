"""irtool as a process among others: what it imports, its help and completion, pipes, full disks and interrupts."""

import os
import resource
import shlex
import shutil
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLES, indent, kernel
from kernels import DOUBLE

from irtool import api
from irtool.cli.commands import irtool as group
from irtool.cli.examples import EXAMPLES
from irtool.passes.registry import DEFAULT_CHAIN

IRTOOL = [sys.executable, "-m", "irtool"]
ROW_SUM = next(path for path in SAMPLES if path.stem == "row_sum_symbolic")
COSTLY = {"numpy", "rich", "rapidfuzz", "pycuda", "cuda", "multiprocessing", "subprocess", "irtool.syntax.python"} | {
    f"irtool.{name}" for name in ("passes", "codegen", "interp", "check", "diff", "golden", "shrink")
}


def process(command, **options):
    return subprocess.run([*IRTOOL, *command.split()], capture_output=True, **options)


def contents(folder="."):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--help", ""),
        ("fmt k.tir", ""),
        ("fmt k.py", "irtool.syntax.python"),
        ("lower k.tir", "irtool.passes"),
        ("emit k.tir", "irtool.passes irtool.codegen"),
        ("passes", "irtool.passes"),
        ("diff k.tir k.tir", "irtool.diff rapidfuzz"),
        ("golden k.tir", "irtool.golden irtool.passes irtool.diff rapidfuzz"),
        ("run k.tir", "irtool.passes irtool.interp numpy"),
        ("check k.tir", "irtool.passes irtool.interp irtool.check irtool.diff rapidfuzz numpy"),
    ],
)
def test_a_command_imports_only_what_it_needs(irtool, command, expected):
    shutil.copy(ROW_SUM, "k.tir")
    Path("k.py").write_text(f"import tvm\n{Path(ROW_SUM).read_text()}")
    irtool("lower", "k.tir", "-o", "k.golden")
    script = "import sys, irtool.cli.main as m; print(m.execute(sys.argv[1:]), *sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True)
    status, *imported = done.stderr.splitlines()[-1].split()
    assert (status, COSTLY.intersection(imported)) == ("0", set(expected.split()))


@pytest.mark.parametrize("name", ["irtool", *group.commands])
def test_the_examples_in_help_work(irtool, name):
    Path("kernels").mkdir()
    for copy in ("kernel.tir", "other.tir", "kernels/a.tir"):
        shutil.copy(ROW_SUM, copy)
    irtool("lower", "kernel.tir", "-o", "lowered.tir")
    Path("model.py").write_text("def make(N):\n" + indent(DOUBLE.replace("main", "row_sum").replace("(n)", "(N)")))
    Path("faulty.tir").write_text(DOUBLE.replace("A[i]", "A[i + 1]"))
    Path("fails.sh").write_text('grep -q threadIdx "$1"')
    np.savez("in.npz", A=np.ones((2, 3)))
    shown = irtool(*[name] * (name != "irtool"), "--help")[1].splitlines()
    assert [line.strip() for line in shown[-len(EXAMPLES[name]) :]] == list(EXAMPLES[name])
    for example in EXAMPLES[name]:
        arguments = shlex.split(example)[1:]
        if name == "bench":  # which needs a GPU to go further
            api.load("kernel.tir", sizes=group.commands[name].make_context(name, arguments[1:]).params["sizes"])
        else:
            assert irtool(*arguments)[0] == 0, example


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("lower k.tir -p simplify,lower-b", ["plain,simplify,lower-blocks"]),
        ("check k.tir --load exits.py --passes de", ["plain,default"]),
        ("lower k.tir --stop-after sim", ["plain,simplify"]),
        ("passes ", [f"plain,{name}" for name in DEFAULT_CHAIN]),
        ("emit dou", ["file,dou"]),
    ],
)
def test_completion(irtool, words, expected):
    Path("exits.py").write_text("raise SystemExit(9)")
    request = {"_IRTOOL_COMPLETE": "bash_complete", "COMP_WORDS": f"irtool {words}"}
    done = process("", env=os.environ | request | {"COMP_CWORD": str(words.count(" ") + 1)}, text=True)
    assert done.stdout.split() == expected


@pytest.mark.parametrize(("command", "status"), [("run double.tir", 0), ("emit double.tir", 0), ("fmt missing", 2)])
def test_a_closed_pipe_changes_no_status(irtool, command, status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert subprocess.run([*IRTOOL, *command.split()], stdout=pipe, stderr=pipe).returncode == status


def test_a_diff_for_a_pager_fits_the_terminal(irtool):
    controller, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 90))
    with open(controller, "rb"), open(terminal, "wb") as screen:
        output = subprocess.check_output(
            [*IRTOOL, "lower", ROW_SUM, "-y"], stderr=screen, env=os.environ | {"COLUMNS": ""}, encoding="utf-8"
        )
    assert max(map(len, output.splitlines())) == 90


def test_inputs_come_through_a_pipe(irtool):
    saved = process("run double.tir --seed 3 --save -").stdout
    assert process("run double.tir --inputs -", input=saved).stdout == process("run double.tir --seed 3").stdout != b""


def test_a_pickle_is_named_and_never_loaded(irtool):
    class Trap:
        def __reduce__(self):
            return open, ("witness", "w")

    np.savez("in.npz", A=np.array([Trap()], object))
    status, _, messages = irtool("run", "double.tir", "--inputs", "in.npz")
    assert (status, Path("witness").exists()) == (1, False)
    assert messages.startswith("error[type]: `A` in in.npz cannot be read: it holds Python objects")


WRITERS = [
    "lower double.tir -o kept",
    "lower double.tir --html kept",
    "lower double.tir --dump-dir .",
    "run double.tir --save kept",
    "golden --update double.tir",
]


@pytest.fixture
def before(irtool, monkeypatch):
    """The files in a folder that holds the cache too, and older outputs."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    for name in ("kept", "double.golden", "00_input.tir"):
        Path(name).write_text("older")
    return contents()


@pytest.mark.parametrize("command", [*WRITERS, "run double.tir --backend c"])
def test_a_full_disk_leaves_every_file_as_it_was(before, command):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    done = process(command, preexec_fn=fill_disk, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert (done.returncode, contents()) == (2, before), done.stderr


@pytest.mark.parametrize("command", WRITERS)
def test_an_interrupt_leaves_every_file_as_it_was(before, irtool, monkeypatch, command):
    def interrupted(path, data):
        path.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    status = irtool(*command.split())[0]
    shutil.rmtree("cache", ignore_errors=True)
    assert (status, contents()) == (130, before)


def test_parallel_runs_share_a_new_cache(before, c):
    Path("k.tir").write_text(kernel("B[0] = 7", B=(1,)))
    runs = [subprocess.Popen([*IRTOOL, "run", "k.tir", "--backend", c], stdout=subprocess.PIPE) for _ in range(4)]
    assert {(run.communicate()[0], run.returncode) for run in runs} == {(process("run k.tir").stdout, 0)}
    assert not [name for name in contents("cache") if name.endswith(".tmp")]


def test_damaged_tables_are_made_again(before):
    text = process("fmt double.tir").stdout
    (tables,) = Path("cache/irtool").iterdir()
    tables.write_bytes(half := tables.read_bytes()[:5000])
    assert process("fmt double.tir").stdout == text != b""
    assert len(tables.read_bytes()) > len(half)


INTERRUPTS_AN_IMPORT = """
import os, runpy, signal, sys

class Interrupter:
    def find_spec(self, name, *rest):
        try:
            if name == wanted:
                os.kill(os.getpid(), signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError(name) from None  # as a C extension may

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.modules.pop(wanted := sys.argv.pop(1), None)
sys.meta_path.insert(0, Interrupter())
runpy.run_module("irtool", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["typing", "click", "irtool.api", "numpy"])
def test_ctrl_c_during_an_import_ends_quietly(module):
    done = subprocess.run([sys.executable, "-c", INTERRUPTS_AN_IMPORT, module, "run", ROW_SUM], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")
