"""The commands that the docs show on the samples work, and print what the docs say. Excerpts and links are right."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "formats/README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_GPU = r"irtool bench|--backend cuda"


def name_of(page):
    return str(page.relative_to(ROOT))


def commands(page):
    """Yield each command, and what follows it if that is its output."""
    for kind, block in re.findall(r"(?ms)^```(sh|console)\n(.*?)^```", page.read_text()):
        for line, output in re.findall(r"(?m)^(?:\$ )?(irtool .*)\n((?:(?!\$ |irtool ).*\n)*)", block):
            if not re.search(NEEDS_A_GPU, line):
                yield line, output if kind == "console" else None


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=name_of)
def test_a_page(irtool, page, request):
    shutil.copytree(ROOT / "samples", "samples")
    shutil.copytree(ROOT / "samples", "kernels", ignore=lambda _, names: set(names) - {"softmax.tir"})
    for line, shown in commands(page):
        arguments = shlex.split(line, comments=True)[1:]
        if not (arguments[0] == "passes" or "samples/" in line or any(Path(each).exists() for each in arguments)):
            continue  # it is about the reader's own files
        for backend in re.findall(r"--backend (\w+)", line):
            request.getfixturevalue(backend)
        status, out, err = irtool(*arguments)
        assert status == ("error[" in (shown or "") or "# exits with 1" in line), (line, err)
        if shown is not None:
            pattern = "(?:.*\n)*".join(map(re.escape, shown.split("[...]\n")))
            assert re.fullmatch(pattern, out + err), f"{line} prints:\n{out}{err}"


def test_excerpts_are_the_samples():
    blocks = [
        each for page in PAGES for each in re.findall(r"(?ms)^```python\n# (samples/\S+)\n(.*?)^```", page.read_text())
    ]
    assert blocks and [path for path, text in blocks if text not in (ROOT / path).read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors, f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}
