"""The code in the pages on input files and the Python interface runs as shown, and generated pages are current."""

import re
import runpy
import shlex
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())


def test_the_python_interface(monkeypatch):
    monkeypatch.chdir(ROOT)
    first, second = blocks("api.md", "python")
    exec(first + second, {})


def test_a_kernel_in_a_python_file(irtool):
    (code,), (command,) = blocks("format.md", "python"), blocks("format.md", "sh")
    Path("model.py").write_text(code)
    assert irtool(*shlex.split(command)[1:])[::2] == (0, "")


def test_the_page_of_the_passes_is_what_their_docstrings_say(capsys):
    runpy.run_path(str(ROOT / "scripts" / "pass_manuals.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs" / "pass-manuals.md").read_text()
