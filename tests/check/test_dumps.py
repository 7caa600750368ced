"""Folders of dumps as a whole build writes them, whole modules, and who is blamed for what."""

import json
from pathlib import Path

import pytest
from helpers import indent, is_blamed, kernel, tiles
from split_modules import CUDA, HOST, KERNEL, LOWERED_LAUNCH, RELAX, SOURCE, module, packed

from irtool import api

BUILD = {
    "Normalize": [RELAX],
    "LegalizeOps": [SOURCE, SOURCE.replace("def scale", "def fused_away"), RELAX],
    "FuseTIR": [SOURCE, RELAX],
    "BindTarget": [SOURCE],
    "SplitHostDevice": [HOST, KERNEL],
    "MakePackedAPI": [packed(), KERNEL],
    "FilterHost": [packed()],
    "FilterDevice": [KERNEL],
    "LowerTVMBuiltin": [packed(LOWERED_LAUNCH)],
    "LowerIntrin": [KERNEL.replace("i * 8 + j", "(i << 3) + j")],
}
NAMES = [f"{at:02}_{name}" for at, name in enumerate(BUILD)]


PRINTED = "# from tvm.script import ir as I\n\n"


def checked(irtool, dumps, *options, head=""):
    Path("dumps").mkdir()
    for at, (name, members) in enumerate(dumps.items()):
        Path(f"dumps/{at:02}_{name}.py").write_text(head + module(*members or ["pass"]))
    status, out, err = irtool("check", "dumps", "--output-format", "json", *options)
    return status, json.loads(out)["functions"], err


def changed(name, old, new, dumps=BUILD):
    assert any(old in each for each in dumps[name])
    return dumps | {name: [each.replace(old, new) for each in dumps[name]]}


@pytest.mark.parametrize("head", ["", PRINTED, PRINTED + "import tvm\nprint(tvm)\n"])
def test_each_function_is_followed_from_its_first_dump_to_its_last(irtool, head):
    status, functions, err = checked(irtool, BUILD, head=head)
    stages = {each["name"]: [stage["name"] for stage in each["stages"]] for each in functions}
    assert (status, stages) == (0, {"scale": NAMES[1:], "fused_away": NAMES[1:2]})
    assert err == "note: dumps: passed over the Relax functions, since irtool reads only TIR\n"


@pytest.mark.parametrize(
    ("name", "old", "new", "code"),
    [
        ("SplitHostDevice", "n, n, 8,", "n, n, 7,", "mismatch"),
        ("MakePackedAPI", "num_args == 3", "num_args == 2", "illegal"),
        ("LowerTVMBuiltin", '"float64", by)', '"float64", by + by)', "mismatch"),
        ("LowerIntrin", "A[(i << 3) + j]", "A[(i << 4) + j]", "out-of-bounds"),
    ],
)
def test_a_fault_in_either_half_is_put_at_its_dump(irtool, name, old, new, code):
    status, (function, _), err = checked(irtool, changed(name, old, new))
    assert (status, function["first_bad"][3:], f"error[{code}]" in err) == (1, name, True)
    assert f"--> dumps/{function['first_bad']}.py:" in err


def test_one_function_of_a_folder(irtool):
    status, functions, _ = checked(irtool, BUILD, "--function", "scale", "-D", "n=3")
    assert (status, [len(each["stages"]) for each in functions]) == (0, [len(NAMES) - 1])


def test_a_build_within_the_build_is_checked_by_itself(irtool):
    def inner(factor):
        own = [each.replace("scale", "folded").replace("* by", f"* {factor}") for each in (SOURCE, packed(), KERNEL)]
        return {f"Bind{factor}": own[:1], f"Pack{factor}": own[1:], f"Empty{factor}": []}

    dumps = {"LegalizeOps": [SOURCE, RELAX], **inner(2), **inner(3), "BindTarget": [SOURCE]}
    status, functions, _ = checked(irtool, dumps)
    stages = [(each["name"], len(each["stages"])) for each in functions]
    assert (status, stages) == (0, [("scale", 2), ("folded", 2), ("folded", 2)])


def test_a_name_that_a_relax_pass_gives_to_another_function_starts_anew(irtool):
    other = SOURCE.replace("* by", "+ by")
    dumps = {"First": [SOURCE, RELAX], "DeadCodeElimination": [RELAX], "LegalizeOps": [other, RELAX], "Last": [other]}
    status, functions, _ = checked(irtool, dumps)
    assert (status, [len(each["stages"]) for each in functions]) == (0, [1, 2])


def test_a_function_that_a_tir_pass_loses_is_not_ok(irtool):
    status, (function,), _ = checked(irtool, {"First": [SOURCE], "Second": [SOURCE], "Loses": [KERNEL]})
    assert (status, function["stages"][-1]["reason"]) == (4, "there is no function `scale` here")


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ("T.cuda.multiply(A[i, j], by)", "inconclusive"),
        ("T.Mull(A[i, j], by)", "inconclusive"),
        ("T.Mul(A[i, j], by, rounding=0)", "inconclusive"),
        ("A[i, j] * factor", "finding"),
    ],
)
def test_what_irtool_lacks_is_not_blamed_on_a_pass(irtool, new, verdict):
    dumps = changed("Second", "A[i, j] * by", new, {name: [SOURCE] for name in ("First", "Second", "Third")})
    _, (function,), _ = checked(irtool, dumps)
    assert (function["verdict"], function["first_bad"]) == (verdict, "01_Second" if verdict == "finding" else None)


def test_a_printed_text_that_has_been_given_a_constant():
    text = PRINTED + "WIDTH = 8\n" + SOURCE.replace(", 8)", ", WIDTH)")
    assert api.text(api.parse(text)) == api.text(api.parse(SOURCE))


def test_a_hint_may_name_a_let_that_is_defined_later(irtool):
    block = 'row = T.int32()\nwith T.sblock(""):\n    T.reads(A[row, 0:8])\n    row = i\n    B[row, j] = A[row, j] * by'
    hinted = SOURCE.replace("            B[i, j] = A[i, j] * by\n", indent(block, 3))
    status, (function,), _ = checked(irtool, {"First": [SOURCE], "Second": [hinted], "Third": [SOURCE]})
    assert (status, function["stages"][1]["result"]) == (0, "ok")


def test_a_fault_that_the_source_has_is_the_source_s(irtool):
    dumps = {name: [each.replace("A[i, j]", "A[i, j + 1]") for each in BUILD[name]] for name in list(BUILD)[3:]}
    assert checked(irtool, dumps)[1][0]["first_bad"] == "00_BindTarget"


def test_tvm_evaluates_only_the_chosen_side_of_a_select(irtool):
    guarded = SOURCE.replace("A[i, j] * by", "T.if_then_else(j < 7, A[i, j + 1], by)")
    selected = guarded.replace("if_then_else", "Select")
    assert checked(irtool, {"First": [guarded], "Second": [selected], "Third": [selected]})[0] == 0
    Path("alone.tir").write_text(selected)
    assert irtool("check", "alone.tir")[0] == 1


@pytest.mark.parametrize(("index", "is_needed"), [("31 - tx", True), ("tx", False)])
def test_a_warp_barrier_that_tvm_s_kernel_needs_gets_a_note(irtool, index, is_needed):
    body = f'S = T.alloc_shared((32,))\nS[tx] = A[tx]\nT.tvm_storage_sync("warp")\nB[tx] = S[{index}]'
    text = tiles(body, 32, A=(32,), B=(32,))
    Path("own.tir").write_text(text)
    Path("tvm.tir").write_text(text.replace("    tx =", indent(f'T.func_attr({{"target": {CUDA}}})') + "    tx ="))
    status, _, err = irtool("check", "tvm.tir")
    assert (status, err.startswith("warning[race]: TVM emits no warp barrier")) == (0, is_needed)
    assert irtool("check", "own.tir")[::2] == (0, "")


@pytest.mark.parametrize("test", ["mode == 1", "mode != 11", "mode > 0"])
def test_both_sides_of_a_test_on_a_scalar_are_tried(test):
    source = tiles(f"B[tx] = T.if_then_else({test}, A[tx] + 1.0, A[tx] + 2.0)", A=(64,), B=(64,), mode="int32")
    assert [is_blamed(source.replace(old, "3.0"), source) for old in ("1.0", "2.0", "none")] == [True, True, False]


def test_the_ends_of_rows_are_drawn_in_order():
    body = """
    i = T.launch_thread("blockIdx.x", 6)
    for k in range(ends[i + 1] - ends[i]):
        B[ends[i] + k] = T.float32(i)
    """
    assert api.check(api.parse(kernel(body, ends=((7,), "int32"), B=(40,))))[0].result == "ok"


def test_a_function_that_needs_sizes_stops_no_other(irtool):
    picky = kernel("assert n * n == 2\nB[0] = 1", B=(1,), n="int32")
    Path("model.tir").write_text(module(picky, SOURCE))
    status, out, err = irtool("check", "model.tir")
    assert [line.split()[:2] for line in out.splitlines()[-2:]] == [["main", "inconclusive"], ["scale", "ok"]]
    assert (status, "-D n=VALUE" in err) == (4, True)


UNKNOWN = kernel("T.cuda.nanosleep(5)", B=(1,)).replace("def main", "def unknown")
BROKEN = kernel("B[0] = 1 +", B=(1,)).replace("def main", "def broken")


@pytest.mark.parametrize("suffix", ["tir", "py"])
def test_a_module_ends_with_a_line_for_each_function(irtool, suffix):
    Path(f"model.{suffix}").write_text(module(UNKNOWN, RELAX, SOURCE))
    status, out, err = irtool("check", f"model.{suffix}")
    assert [line.split()[:2] for line in out.splitlines()[-2:]] == [["scale", "ok"], ["unknown", "inconclusive"]]
    assert (status, f"note: model.{suffix}: passed over 1 Relax function" in err) == (4, True)


def test_a_mistake_in_one_function_is_a_finding_and_stops_no_other(irtool):
    Path("model.tir").write_text(module(BROKEN, SOURCE))
    status, out, err = irtool("check", "model.tir")
    assert [line.split()[:3] for line in out.splitlines()[-2:]][1] == ["broken", "finding", "syntax"]
    assert (status, out.splitlines()[-2].split()[:2], "model.tir:5" in err) == (1, ["scale", "ok"], True)


@pytest.mark.parametrize("command", ["fmt", "lower"])
def test_what_is_not_read_is_kept_as_it_is(irtool, command):
    infos, metadata = 'I.module_global_infos({"vdevice": [I.vdevice("cuda")]})', 'metadata = tvm.ir.load_json("{}")'
    Path("model.tir").write_text(f'n = TypeVar("n")\n{metadata}\n' + module(infos, RELAX, SOURCE.replace('"n"', "n")))
    status, out, err = irtool(command, "model.tir")
    assert (status, [each in out for each in (indent(RELAX), infos, metadata, "TypeVar")]) == (0, [True] * 4)
    assert err == "note: model.tir: passed over 1 Relax function and the metadata, since irtool reads only TIR\n"
    Path("again.tir").write_text(out)
    assert irtool("fmt", "again.tir")[1] == out

    Path("model.tir").write_text(module(BROKEN, SOURCE))
    status, out, err = irtool(command, "model.tir")
    assert (status, indent(BROKEN) in out, "def scale(" in out, err[:13]) == (1, True, True, "error[syntax]")
    assert irtool("run", "model.tir", "--function", "scale")[0] == 0


def test_a_piece_that_tilelang_simplifies_by_itself_is_passed_over(irtool):
    piece = SOURCE[: SOURCE.index("def ")] + "def _gemm():\n    outer = T.int32()\n    T.evaluate(outer)\n"
    dumps = {"BindTarget": [SOURCE], "LetInline": [piece], "LowerTileOp": [SOURCE]}
    status, functions, _ = checked(irtool, dumps)
    assert (status, len(functions)) == (0, 1)
