import io
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import kernel
from kernels import DOUBLE

RACE = kernel('tx = T.launch_thread("threadIdx.x", 64)\nB[0] = A[tx]', A=(64,), B=(1,))


def write(name, headers="", text=DOUBLE):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"# irtool{line}\n" for line in headers.splitlines()) + text)


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_missing_golden_fails_and_the_command_shown_writes_it(irtool):
    write("my kernels/a.tir", ": fmt\n[c]: emit --target c")
    before = files()
    status, output, messages = irtool("golden", "my kernels")
    assert (status, output, files()) == (1, "2 failed\n", before)
    command = shlex.split(messages.rpartition("to accept the output: ")[2])
    assert irtool(*command[1:])[:2] == (0, "1 updated\n")
    assert files().keys() - before.keys() == {"my kernels/a.c.golden"}


@pytest.mark.parametrize(
    "header",
    [
        "lower",
        "fmt -D n=4",
        "emit --target cuda:sm_90",
        "lower --diff -p 'simplify,flatten-buffers'",
        "lower --stop-after simplify",
    ],
)
def test_a_golden_is_what_the_command_prints(irtool, header):
    write("a.tir", f": {header}")
    assert irtool("golden", "a.tir", "--update")[0] == 0
    assert Path("a.golden").read_text() == irtool(*shlex.split(header), "a.tir")[1]
    assert irtool("golden", "a.tir") == (0, "1 passed\n", "")


def test_a_mismatch_prints_the_diff_and_writes_nothing(irtool):
    irtool("golden", ".", "--update")
    write("double.tir", text=DOUBLE.replace("2.0", "3.0"))
    before = files()
    status, output, _ = irtool("golden", ".", "-U0")
    assert (status, files()) == (1, before)
    assert [line[0] + line[-4:] for line in output.splitlines()[3:5]] == ["-2.0)", "+3.0)"]


def test_line_ends_and_a_bom_are_no_difference(irtool):
    write("double.tir", ": fmt")
    irtool("golden", ".", "--update")
    for path in (Path("double.tir"), Path("double.golden")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").rstrip())
    assert irtool("golden", ".") == (0, "1 passed\n", "")


@pytest.mark.parametrize("arguments", [["empty"], [".", "-k", "nothing"]])
def test_finding_no_case_fails(irtool, arguments):
    Path("empty").mkdir()
    assert irtool("golden", *arguments)[:2] == (1, "")


def test_one_folder_with_no_case_fails_the_run(irtool):
    Path("empty").mkdir()
    assert irtool("golden", "--update", "double.tir", "empty") == (
        1,
        "1 updated\n",
        "note: wrote double.golden\nerror: there is no case in empty\n",
    )


def test_a_python_file_with_a_header_fails_without_its_golden(irtool):
    write("sub/model.py", ": fmt")
    write("sub/kernel_in_a_string.py", text=f'TEXT = """\n# irtool: fmt\n{DOUBLE}"""\n')
    Path("sub/latin.py").write_bytes(b"# caf\xe9\n")
    assert irtool("golden", "sub")[:2] == (1, "1 failed\n")
    assert irtool("golden", "sub", "--update")[:2] == (0, "1 updated\n")
    assert Path("sub/model.golden").read_text() == irtool("fmt", "double.tir")[1]


def test_linked_folders_are_searched_once(irtool):
    write("real/a.tir")
    Path("suite").mkdir()
    Path("suite/linked").symlink_to("../real")
    Path("real/around").symlink_to("../suite")
    assert irtool("golden", "suite")[:2] == irtool("golden", "suite", "real")[:2] == (1, "1 failed\n")


@pytest.mark.parametrize(
    ("comment", "command"),
    [
        ("# irtool emit --target c", "emit --target c"),
        ("# irtool fmt", "fmt"),
        ("#IRTool : fmt", "fmt"),
        ("# irtool emit double.tir prints CUDA", "lower"),
        ("# irtool lowers this", "lower"),
    ],
)
def test_a_header_as_people_type_it(irtool, comment, command):
    write("double.tir", text=f"{comment}\n{DOUBLE}")
    assert irtool("golden", ".", "--update")[0] == 0
    assert Path("double.golden").read_text() == irtool(*command.split(), "double.tir")[1]


@pytest.mark.parametrize("path", [".", "double.tir"])
def test_orphans_are_listed_and_kept(irtool, path):
    Path("double.gone.golden").write_text("kept")
    status, output, messages = irtool("golden", path, "--update")
    assert (status, output) == (0, "1 updated, 1 orphan\n")
    assert "double.gone.golden is an orphan" in messages
    assert Path("double.gone.golden").read_text() == "kept"


def test_a_race_is_not_blessed(irtool):
    write("race.tir", text=RACE)
    status, _, messages = irtool("golden", "race.tir", "--update")
    assert (status, messages.partition(":")[0], Path("race.golden").exists()) == (1, "error[race]", False)
    write("race.tir", ": lower --no-check", RACE)
    assert irtool("golden", "race.tir", "--update")[0] == 0


@pytest.mark.parametrize("beside", ["", DOUBLE.replace("main", "other")], ids=["alone", "in_a_module"])
def test_a_race_that_is_taken_as_written_is_not_blessed_after_any_pass(irtool, beside):
    body = 'S = T.alloc_shared((64,))\ntx = T.launch_thread("threadIdx.x", 64)\nS[tx] = A[tx]\nB[tx] = S[63 - tx]'
    headers = "[kept]: lower --stop-after flatten-buffers\n[mended]: lower -p default --stop-after flatten-buffers"
    write("sub/race.tir", headers, beside + kernel(body, A=(64,), B=(64,)))
    status, _, messages = irtool("golden", "sub", "--update", "-j1")
    assert (status, messages.partition(":")[0]) == (1, "error[race]")
    assert list(Path("sub").glob("*.golden")) == [Path("sub/race.mended.golden")]


def test_a_wrong_value_from_a_loaded_pass_is_not_blessed(irtool):
    Path("mine.py").write_text(
        "from irtool import api\n\n@api.define_pass\ndef triple(function, target):\n"
        "    text = api.text(api.Module(None, (function,), {}))\n"
        "    return api.parse(text.replace('2.0', '3.0')).functions[0]\n"
    )
    write("double.tir", ": lower -p triple -D n=8")
    assert "irtool golden --load=mine.py --update double.golden" in irtool("golden", ".", "--load", "mine.py")[2]
    status, _, messages = irtool("golden", ".", "--load", "mine.py", "--update")
    assert (status, messages.partition(":")[0], Path("double.golden").exists()) == (1, "error[mismatch]", False)


def test_a_diagnostic_is_stored_only_if_it_is_expected_and_holds_no_path(irtool):
    broken = DOUBLE.replace("A[i]", "C[i]")
    write("sub/bad.tir", ": lower", broken)
    assert "`--expect type`" in irtool("golden", "sub", "--update")[2]
    write("sub/bad.tir", ": lower --expect type", broken)
    assert irtool("golden", "sub", "--update")[0] == 0
    assert Path("sub/bad.golden").read_text() == irtool("lower", "sub/bad.tir")[2].replace("sub/bad.tir", "input")
    write("sub/bad.tir", ": lower --expect type")
    assert irtool("golden", "sub", "--update")[:2] == (1, "1 failed\n")


def test_a_diagnostic_about_a_whole_file_passes_from_any_folder(irtool):
    write("sub/empty.tir", ": fmt --expect syntax", "")
    assert irtool("golden", "sub", "--update")[0] == 0
    assert irtool("golden", str(Path("sub").absolute())) == (0, "1 passed\n", "")


def test_a_failure_names_its_case(irtool):
    write(
        "sub/a.tir", "[early]: emit -p none", RACE.replace("B[0] = A[tx]", 'with T.sblock("B"):\n        B[0] = A[tx]')
    )
    write("sub/b.tir")
    _, output, messages = irtool("golden", "sub", "--output-format=github")
    assert "the case is sub/a.tir[early]" in messages
    assert [line.partition(",")[0] for line in output.splitlines()[:2]] == [f"::error file=sub/{x}.tir" for x in "ab"]


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        (": lower -o out.tir", "a header cannot use -o"),
        (": lower --dump-dir out", "a header cannot use --dump-dir"),
        (": lower --load evil.py", "a header cannot use --load"),
        (": lower; touch out", "not `lower;`"),
        (": lower $(touch out)", "unexpected extra arguments"),
        (": lower -p 'simplify", "no closing quotation"),
        (": lower -p simplfy", "did you mean `simplify`?"),
        (": lower --target z80", "z80"),
        ("[../out]: lower", "a label holds only"),
        (": lower\n: emit", "give each its own label"),
    ],
)
def test_a_bad_header_is_a_located_error(irtool, headers, message):
    write("double.tir", headers)
    before = files()
    status, _, messages = irtool("golden", ".", "--update")
    assert (status, files()) == (1, before)
    assert message in messages
    assert f"--> double.tir:{len(headers.splitlines())}:1" in messages


@pytest.mark.parametrize(
    ("rival", "header"), [("double.x.tir", ""), ("double.x.py", ": fmt"), ("double.py", "[x]: fmt")]
)
def test_two_cases_never_share_a_golden(irtool, rival, header):
    write("double.tir", "[x]: emit")
    write(rival, header)
    assert irtool("golden", ".", "--update")[:2] == (1, "1 updated, 1 failed\n")


def test_review_writes_only_what_is_accepted(irtool, monkeypatch):
    for name in "abcd":
        write(f"many/{name}.tir", ": fmt")
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\ny\nq\n"))
    assert irtool("golden", "many", "--review", "-j1")[0] == 1
    assert list(Path("many").glob("*.golden")) == [Path("many/b.golden")]


def test_processes_and_reports_for_ci(irtool):
    for at in range(20):
        write(f"many/{at:02}.tir", ": fmt")
    irtool("golden", "many", "--update", "-j1")
    write("many/07.tir", text="def <\x01")
    Path("many/11.golden").write_text("old\x1b\n")
    command = [sys.executable, "-m", "irtool", "golden", "many", "--junit-xml=out.xml", "--output-format=github"]
    one, two = (subprocess.run([*command, jobs], capture_output=True, text=True) for jobs in ("-j1", "-j2"))
    assert (one.returncode, one.stdout, one.stderr) == (1, two.stdout, two.stderr)
    annotations = [line.partition(",")[0] for line in one.stdout.splitlines() if line.startswith("::")]
    assert annotations == ["::error file=many/07.tir", "::error file=many/11.tir"]
    cases = ElementTree.parse("out.xml").findall("*/testcase")
    assert (len(cases), [case.get("name") for case in cases if len(case)]) == (20, ["many/07.tir", "many/11.tir"])


def test_pytest_collects_the_cases_only_if_asked(irtool):
    write("double.tir", ": lower\n[c]: emit --target c")
    write("model.py", ": fmt")
    irtool("golden", "double.c.golden", "model.py", "--update")

    def pytest_says(*options):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
        return subprocess.run(command, capture_output=True, text=True).stdout

    assert "no tests ran" in pytest_says()
    said = pytest_says("-o", "irtool_golden=true", "-n2")
    assert "1 failed, 2 passed" in said
    assert "irtool golden --update double.golden" in said
