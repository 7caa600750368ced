"""The faults of TileLang that the manual lists, from the dumps that are kept of each."""

import re
from pathlib import Path

import pytest

from irtool import api

ROOT = Path(__file__).parents[2]
LISTED = re.findall(r"^\| `(\w+)` \| `tl\.(\w+)` \| `([\w-]+)` \|", (ROOT / "docs/known-faults.md").read_text(), re.M)


def test_every_folder_is_listed():
    folders = {path.parent.name for path in ROOT.glob("samples/dumps/*/000_*")}
    assert {name for name, _, _ in LISTED} == folders != set()


@pytest.mark.parametrize(("name", "bad_pass", "code"), LISTED)
def test_the_pass_and_the_finding_are_as_listed(name, bad_pass, code):
    (verdict,) = api.check(ROOT / "samples/dumps" / name)
    assert (verdict.rows[verdict.bad].stage.name.rpartition(".")[2], verdict.error.code) == (bad_pass, code)
