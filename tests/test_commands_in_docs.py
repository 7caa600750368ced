"""The commands that the docs show on the samples work, and print what the docs say."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_MORE = r"irtool bench|\.npz|--backend"  # a GPU, the reader's own arrays, or a compiler


def commands(page):
    """Yield each command, and what follows it if that is its output."""
    for kind, block in re.findall(r"(?ms)^```(sh|console)\n(.*?)^```", page.read_text()):
        for line, output in re.findall(r"(?m)^(?:\$ )?(irtool .*)\n((?:(?!\$ |irtool ).*\n)*)", block):
            if "samples/" in line and not re.search(NEEDS_MORE, line):
                yield shlex.split(line, comments=True)[1:], output if kind == "console" else None


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.stem)
def test_a_page(irtool, page):
    shutil.copytree(ROOT / "samples", "samples")
    for arguments, shown in commands(page):
        status, out, err = irtool(*arguments)
        assert status == ("error[" in (shown or "")), (arguments, err)
        if shown is not None:
            start, is_cut, _ = shown.partition("[...]\n")
            assert (out + err)[: len(start) if is_cut else None] == start


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
