"""`check_kernel`, on what needs no other compiler."""

import re
import shlex
import subprocess
import sys
from inspect import signature
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from kernels import DOUBLE

from irtool import api
from irtool.testing import check_kernel

RACY = Path(__file__).parents[2] / "samples/faults/normalize.tir"
PRINTED = SimpleNamespace(script=lambda: DOUBLE)


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("IRTOOL_KEEP", str(folder := tmp_path / "kept here"))
    return folder


def failure(kernel, **options):
    """Return the report, and the arguments that repeat it."""
    with pytest.raises(AssertionError) as caught:
        check_kernel(kernel, **options)
    return str(caught.value), shlex.split(re.search("To repeat it: irtool (.*)", str(caught.value))[1])


@pytest.mark.parametrize(
    "kernel",
    [DOUBLE, "double.tir", Path("double.tir"), api.parse(DOUBLE), PRINTED, SimpleNamespace(prim_func=PRINTED)],
    ids=["text", "name", "path", "module", "printed", "compiled"],
)
def test_each_kind_of_kernel(kernel, irtool, kept):
    options = {"sizes": {"n": 5}, "passes": "none"}
    assert [each.sizes for each in check_kernel(kernel, reference=lambda A: 2 * A, **options)] == [[{}]]
    assert not any(kept.iterdir())
    assert failure(kernel, reference=lambda A: A, **options)[0].startswith("mismatch in `main`, first at input: `B[0]`")


def test_a_jit_takes_its_own_arguments_and_leaves_the_sizes():
    def scaled(factor=2.0):
        return SimpleNamespace(script=lambda: DOUBLE.replace("2.0", str(factor)))

    jit = SimpleNamespace(get_tir=scaled, signature=signature(scaled), func_source="")
    check_kernel(jit, sizes={"factor": 3.0, "n": 4}, reference=lambda A: 3 * A.reshape(4))


def test_the_report_is_the_command_lines(irtool):
    report, arguments = failure(RACY, target="cuda:sm_90", seed=3)
    status, out, err = irtool(*arguments)
    assert (status, out + err in report) == (1, True)
    assert arguments[2:] == ["--target", "cuda:sm_90", "--seed", "3"]


def test_the_files_repeat_a_mismatch_without_the_reference(irtool):
    report, arguments = failure(DOUBLE, reference=lambda A: A * 3, inputs={"A": [1, 2, 3]})
    status, _, err = irtool(*arguments)
    assert (status, err.splitlines()[0] in report) == (1, True)
    assert "`B[0]` is 2, but the reference gives 3" in err


def test_inconclusive_fails_unless_it_is_allowed(irtool):
    options = {"inputs": {"A": np.full(3, np.nan, "float32")}, "passes": "none"}
    report, arguments = failure(DOUBLE, **options)
    assert report.startswith("`main` is inconclusive")
    assert irtool(*arguments)[0] == 4
    assert check_kernel(DOUBLE, allow_inconclusive=True, **options)[0].result == "inconclusive"
    failure(RACY, allow_inconclusive=True)


def test_a_kernel_that_cannot_be_read_fails_at_its_line():
    assert re.search(r"kernel.tir:\d+:\d+\n", failure(DOUBLE.replace("A[i]", "C[i]"))[0])
    assert "holds no function" in failure("")[0]


def test_mistakes_in_the_call(kept):
    with pytest.raises(TypeError, match="not function: call it"):
        check_kernel(lambda: PRINTED)
    with pytest.raises(TypeError, match="no option `refrence`: did you mean `reference`"):
        check_kernel(DOUBLE, refrence=abs)
    with pytest.raises(api.UsageError, match="never executes text"):
        check_kernel(DOUBLE, own_compiler=True)
    with pytest.raises(api.UsageError, match=r"the reference failed at .*test_check_kernel.py:\d+: ZeroDivisionError"):
        check_kernel(DOUBLE, reference=lambda A: 1 / 0)
    with pytest.raises(FileNotFoundError):
        check_kernel("missing.tir")
    assert not any(kept.iterdir())


def test_no_compiler_is_imported(tmp_path):
    for name in ("tvm", "tilelang", "torch"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    script = (
        f"from irtool.testing import check_kernel; check_kernel({DOUBLE!r}, passes='none', reference=lambda A: 2 * A)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
