"""The environment that the GPU targets run in."""

import runpy
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "scripts" / "gpu_venv.py"
FINDING = """
from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib
print(load_nvidia_dynamic_lib("nvrtc").found_via, "site-packages" in find_nvidia_header_directory("cudart"))
"""


@pytest.mark.skipif(not find_spec("nvidia"), reason="no NVRTC from pip (see `make test-runner`)")
def test_it_finds_the_nvrtc_that_pip_gave_the_machine_s_python(tmp_path):
    python = runpy.run_path(SCRIPT)["create"](tmp_path / "venv")
    assert subprocess.check_output([python, "-c", FINDING], text=True) == "site-packages True\n"
