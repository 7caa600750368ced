"""An operation is defined by its record alone."""

import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from helpers import kernel, nest

import irtool
from irtool.ir.operation import operations, spelled, with_spelling

ROOT = Path(irtool.__file__).parent.parent


def test_no_two_records_have_one_name():
    families = [import_module(f"irtool.ops.{path.stem}") for path in (ROOT / "irtool" / "ops").glob("[a-z]*.py")]
    assert sorted(each.name for module in families for each in module.OPERATIONS) == sorted(operations())


def test_each_spelling_belongs_to_one_family():
    assert {name: with_spelling(name) for name in spelled()} == spelled()


def test_the_manual_lists_every_operation():
    page = (ROOT / "docs" / "operations.md").read_text()
    names = [name.rpartition(":")[2] for each in operations().values() for name in each.names[:1]]
    assert [name for name in names if name not in page] == []


def test_the_manuals_new_operation_changes_one_file(tmp_path, emu, c):
    (record,) = re.findall(r"(?ms)^```python\n(Math\(.*?)^```", (ROOT / "docs" / "development.md").read_text())
    shutil.copytree(ROOT / "irtool", tmp_path / "irtool")
    shutil.copytree(ROOT / "formats", tmp_path / "irtool" / "formats")
    family = tmp_path / "irtool" / "ops" / "math.py"
    family.write_text(family.read_text().replace("OPERATIONS: Final = (\n", f"OPERATIONS: Final = (\n{record},"))
    text = kernel(nest([("tx", 8, "threadIdx.x")], "B[tx] = T.softplus(A[tx])"), A=(8,), B=(8,))
    (tmp_path / "new.tir").write_text(text)
    np.savez(tmp_path / "in.npz", A=(a := np.linspace(-4, 3, 8, dtype="float32")))

    def run(*arguments):
        command = [sys.executable, "-m", "irtool", *arguments, "new.tir"]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("fmt") == text
    run("check")
    for backend in ("sim", emu, c):
        run("run", "--inputs", "in.npz", "--save", f"{backend}.npz", "--backend", backend)
        np.testing.assert_allclose(np.load(tmp_path / f"{backend}.npz")["B"], np.log1p(np.exp(a)), rtol=1e-6)
