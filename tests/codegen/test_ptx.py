"""Every matrix instruction and asynchronous copy is one that ptxas takes, and becomes its machine instruction."""

import re
import shutil
import subprocess

import pytest
from helpers import one_module
from matrix_programs import MMA, WMMA, ldmatrix, mma, pipeline, scheduled_wmma, scoped_pipeline, wmma

from irtool import api

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def compiled(texts, folder, *options):
    (folder / "kernel.cu").write_text(api.emit(one_module(texts), target="cuda:sm_90"))
    command = ["nvcc", "-Werror=all-warnings", "-arch=sm_90", *options, "-o", folder / "out", folder / "kernel.cu"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_ptxas_takes_each_form_and_keeps_the_operands_in_registers(tmp_path):
    programs = [
        *(wmma(*each, orders) for each in WMMA for orders in ("row col row", "col row col")),
        *(mma(*each) for each in MMA),
        *(ldmatrix(count, is_transposed) for count in (1, 2, 4) for is_transposed in (False, True)),
        *(make(width) for make in (pipeline, scoped_pipeline) for width in (1, 2, 4)),
        scheduled_wmma(),
    ]
    log = compiled([text for text, *_ in programs], tmp_path, "-cubin", "-Xptxas=-v")
    assert re.findall(r"(\d+) bytes stack frame", log) == ["0"] * len(programs)
