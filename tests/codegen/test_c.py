import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cases import CASES, uses_warps
from helpers import fault, kernel, one_module

from irtool import api

ROOT = Path(__file__).parent.parent.parent
STRICT = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]


def compiler(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


@pytest.mark.parametrize("name", ["gcc", "clang"])
def test_everything_compiles_without_a_warning(name, tmp_path):
    command = [compiler(name), *STRICT, "-c"]
    texts = [text for text, *_ in (make() for make in CASES.values()) if not uses_warps(text)]
    (tmp_path / "all.c").write_text(api.emit(one_module(texts), target="c"))
    done = subprocess.run([*command, "all.c"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_manual_s_program_runs(tmp_path):
    (program,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/emit.md").read_text(), re.DOTALL)
    (tmp_path / "app.c").write_text(program)
    (tmp_path / "row_sum.c").write_text(api.emit(api.load(ROOT / "samples/row_sum_symbolic.tir"), target="c"))
    subprocess.run([compiler("cc"), *STRICT, "app.c", "row_sum.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True) == "6 15\n"


def test_a_function_for_llvm_is_taken_as_one_for_c():
    text = kernel('T.func_attr({"target": T.target("llvm")})\nB[0] = 1', B=((1,), "int32"))
    assert api.emit(api.parse(text)) == api.emit(api.parse(text), target="c")


def test_emitting_launches_names_the_pass_that_is_missing():
    module = api.parse(kernel('tx = T.launch_thread("threadIdx.x", 2)\nB[tx] = 1', B=((2,), "int32")))
    assert fault(api.emit, module, "none", "c")[1] == "emitting must come after serialize-threads"
