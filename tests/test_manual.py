"""The code in the pages on input files and the Python interface runs as shown, and generated pages are current."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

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


@pytest.mark.parametrize(
    ("script", "page"),
    [("pass_manuals", "pass-manuals"), ("operation_table", "operations"), ("option_tables", "options")],
)
def test_a_generated_page_is_current(script, page, capsys):
    runpy.run_path(str(ROOT / "scripts" / f"{script}.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs" / f"{page}.md").read_text(), "run `make docs`"
