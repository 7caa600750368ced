import random
import shutil
import subprocess
from pathlib import Path

import click
import pytest
from helpers import SAMPLES, kernel
from rich.cells import cell_len

from irtool import api
from irtool.diff.matching import common_runs
from irtool.diff.unified import unified_diff
from irtool.views.styled import render, wrapped

SOFTMAX = str(next(path for path in SAMPLES if path.stem == "softmax"))
LOOP = kernel("for i in range(8):\n    B[i] = A[i] * T.float32(2.0)\nB[0] = A[1]", A=(8,), B=(8,))
needs_patch = pytest.mark.skipif(not shutil.which("patch"), reason="needs patch")


def patched(text, diff):
    Path("patched.tir").write_text(text)
    subprocess.run(["patch", "--silent", "--fuzz=0", "patched.tir"], input=diff, text=True, check=True)
    return Path("patched.tir").read_text()


@pytest.fixture
def diff(irtool, monkeypatch):
    def run(a, b, *options, columns=80):
        monkeypatch.setenv("COLUMNS", str(columns))
        Path("a.tir").write_text(a)
        Path("b.tir").write_text(b)
        status, output, _ = irtool("diff", "a.tir", "b.tir", *options)
        return status, output

    return run


def test_layout_comments_and_old_spellings_are_no_difference(diff):
    old = (
        "@T.prim_func(s_tir=True)\r\ndef main(a: T.handle, b: T.handle):  # old\r\n"
        "  A = T.match_buffer(a, [8])\r\n  B = T.match_buffer(b, 8, dtype='float32')\r\n"
        "  for i in T.serial(0, 8):\r\n    B[i] = (A[i] *\r\n 2)\r\n  B[0] = A[1]\r\n"
    )
    assert diff(LOOP, old) == (0, "")


@needs_patch
@pytest.mark.parametrize("context", ["0", "1", "3"])
def test_the_piped_diff_patches_the_canonical_text(diff, context):
    source = api.load(SOFTMAX)
    lowered = api.text(api.lower(source).module)
    status, output = diff(Path(SOFTMAX).read_text(), lowered, "-U", context)
    assert (status, patched(api.text(source), output)) == (1, lowered)


@needs_patch
def test_the_diffs_of_the_passes_lead_from_the_input_to_the_result(irtool):
    text = api.text(api.load(SOFTMAX))
    for diff in irtool("lower", SOFTMAX, "--diff")[1].split("--- before ")[1:]:
        text = patched(text, f"--- {diff}")
    assert text == irtool("lower", SOFTMAX)[1]


@needs_patch
@pytest.mark.parametrize("size", [1, 3, 40, 3000])
def test_any_two_lists_of_lines(size, irtool):
    draw = random.Random(size)
    for _ in range(10):
        a = [str(draw.randrange(2 * size)) for _ in range(size)]
        b = [line if draw.random() < 0.8 else "new" for line in a if draw.random() < 0.9] + ["end"]
        before, after = ("".join(f"{line}\n" for line in side) for side in (a, b))
        assert patched(before, unified_diff(a, b, ("a", "b"), draw.randrange(4))) == after
        assert all(a[i : i + length] == b[j : j + length] for i, j, length in common_runs(a, b))


def test_indented_and_renamed_lines_are_not_shown_as_edits(diff):
    after = kernel(
        "if A[0] > T.float32(0.0):\n    for j in range(8):\n        B[j] = A[j] * T.float32(2.0)\n    B[0] = A[1]",
        A=(8,),
        B=(8,),
    )
    assert click.unstyle(diff(LOOP, after, "--color=always", "-U0")[1]) == (
        "── a.tir → b.tir ──────────────────────────────── 1 added, 2 renamed, 1 indented\n"
        "renamed: i → j\n"
        "⋯ 2 lines the same\n"
        "  3 +   if A[0] > T.float32(0.0):\n"
        "⋯ 2 lines renamed, 1 line indented\n"
    )


def test_only_the_tokens_that_changed_are_marked(diff):
    output = diff(LOOP, LOOP.replace("2.0", "3.0"), "--color=always")[1]
    assert [part.partition("\x1b")[0] for part in output.split("\x1b[7;3")[1:]] == ["1m2.0", "2m3.0"]


def test_using_another_buffer_is_no_renaming(diff):
    assert "1 changed" in diff(LOOP, LOOP.replace("= A[1]", "= B[1]"), "--color=always")[1]


@pytest.mark.parametrize("columns", [80, 200])
@pytest.mark.parametrize("layout", ["--diff", "--side-by-side"])
def test_nothing_is_wider_than_the_terminal(irtool, monkeypatch, columns, layout):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = click.unstyle(irtool("lower", SOFTMAX, layout, "--color=always")[1]).splitlines()
    assert max(map(len, lines)) == columns


def test_wide_letters_keep_the_columns_in_line(diff):
    before = LOOP.replace("A", "输入数据").replace("B[", "结果[").replace("B:", "结果:")
    rows = diff(before, before.replace("2.0", "3.0"), "-y")[1].splitlines()[1:]
    assert {cell_len(row.partition("│")[0]) for row in rows} == {39}
    assert max(map(cell_len, rows)) <= 80


def test_a_long_call_breaks_between_its_tokens():
    lines = wrapped([("T.shuffle(T.uint32(4294967295))", "")], 24, 2)
    assert [render(line, color=False) for line in lines] == ["T.shuffle(T.uint32(", "  4294967295))"]


def test_a_long_title_wraps(irtool, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    Path(name := "long " * 20 + ".tir").write_text(LOOP)
    assert max(map(len, irtool("diff", "double.tir", name, "-y")[1].splitlines())) <= 80


def test_names_can_be_ignored_but_not_what_they_stand_for(diff):
    symbolic = kernel("for i, j in T.grid(n, n):\n    B[i] = A[j]", A=("n",), B=("n",))
    renamed = kernel("for j, i in T.grid(m, m):\n    Y[j] = X[i]", X=("m",), Y=("m",)).replace("main", "other")
    assert diff(symbolic, renamed)[0] == 1
    assert diff(symbolic, renamed, "--ignore-names") == (0, "")
    status, output = diff(symbolic, renamed.replace("Y[j] = X[i]", "Y[i] = X[j]"), "--ignore-names", "-U0")
    assert (status, output.splitlines()[3:]) == (1, ["-        B[i] = A[j]", "+        B[j] = A[i]"])
