"""Kernels among other Python code. A constant must be the one that Python would see, or be asked for."""

from pathlib import Path

import pytest
from helpers import fault, indent, kernel

from irtool import api
from irtool.views.reports import report


def store(value, name="main"):
    return kernel(f"B[0] = {value}", B=((1,), "int32")).replace("main", name)


def read(text, **options):
    return api.text(api.parse(text, "model.py", **options))


def shown(text, **options):
    with pytest.raises(api.Diagnostic) as caught:
        read(text, **options)
    return "".join(piece for piece, _ in report(caught.value))


K, INNER = store("N"), indent(store("N"))


def test_other_code_is_skipped_and_never_run(tmp_path):
    witness = tmp_path / "witness"
    before = (
        f"import os, nothing\nopen({str(witness)!r}, 'w')\ntext = f'''{{os.sep!r:>{{3}}}}\n{store(1, 'quoted')}'''\n"
    )
    after = "async def f(*a, **k):\n    return [x async for x in a]\nif __name__ == '__main__':\n    exit(1)\n"
    assert read(before + store(7) + after) == store(7)
    assert not witness.exists()


@pytest.mark.parametrize(
    "text",
    [
        f"N = 8\n{K}",
        f"N: int = 2**3\n{K}",
        f"M = N = 8\n{K}",
        f"M, N = 8, 1\nM, N = N, M\n{K}",
        f"SHAPE = (2, 8)\nM, N = SHAPE\n{K}",
        f"M = 4\nN = M * 2\nM = 0\n{K}N = 1\n",
        f"N = f()\nN = 8\n{K}",
        f"N = 0 or 8\n{K}",
        f"WIDE = True\nN = 8 if WIDE else 4\n{K}",
        f"N = 1 << 70 >> 67\n{K}",
        f"é = 'é'; N = 8\n{K}",
        f"def make():\n{INNER}N = 8\n",
        f"N = 1\ndef make():\n    N = 8\n{INNER}",
        f"N = 8\ndef other(N):\n    N = 1\n{K}",
        f"N = 1\nif __name__ == '__main__':\n    N = 8\n{INNER}",
        f"N = 8\nfor _ in range(2):\n{INNER}",
        f"try:\n    pass\nexcept OSError:\n    N = 8\n{INNER}",
        f"from sizes import *\nN = 8\n{K}",
    ],
)
def test_a_constant_has_python_s_value(text):
    assert read(text) == store(8)


@pytest.mark.parametrize(
    "text",
    [
        f"N = int(input())\n{K}",
        f"from sizes import N\n{K}",
        f"N = 1\nfrom sizes import *\n{K}",
        f"N = 1\nN += 1\n{K}",
        f"N = 1\nif f():\n    N = 2\n{K}",
        f"if f():\n    N = 1\nelse:\n{INNER}",
        f"N = 1\nfor N in f():\n    pass\n{K}",
        f"N = 1\nwhile f():\n{INNER}    N = 2\n",
        f"N = 1\nwith f() as N:\n{INNER}",
        f"N = 1\nf(N := 2)\n{K}",
        f"N = 1\nmatch f():\n    case [N]:\n{indent(K, 2)}",
        f"N = 1\ntry:\n    f()\nexcept OSError as N:\n{INNER}",
        f"N = 1\ndef grow():\n    global N\n    N = 2\n{K}",
        f"N = 1\ndef make(N=2):\n{INNER}",
        f"N = 1\ndef make():\n{INNER}N = 2\n",
        f"def make():\n{INNER}if f():\n    N = 2\n",
        f"*M, N = 1, 2, 3\n{K}",
        f"{K}N = 1\n",
    ],
)
def test_a_variable_is_asked_for(text):
    assert fault(read, text) == ("type", "this kernel depends on the Python variable `N`", "N")
    assert read(text, sizes={"N": 8}) == store(8)


def test_a_list_is_a_constant_only_if_no_other_code_has_it():
    assert read(f"S = [8]\n{store('S[0]')}") == store(8)
    assert fault(read, f"S = [8]\nS.insert(0, 1)\n{store('S[0]')}")[1].endswith("variable `S`")


def test_a_kernel_s_own_names_hide_python_s():
    text = kernel("x = B[0]\nB[0] = x", B=((1,), "int32"))
    assert read(f"x = 3\nB = f()\n{text}") == api.text(api.parse(text))


FACTORY = """\
def make(é, rows, dtype="float16"):
    size = rows * 2

    @T.prim_func(s_tir=True)
    def main(B: T.Buffer((size,), dtype)):
        B[0] = B[é]
"""


def test_all_that_a_kernel_lacks_is_asked_for_at_once():
    assert shown(FACTORY) == (
        "error[type]: this kernel depends on the Python variable `rows`\n"
        " --> model.py:5:27\n"
        "  |\n"
        '1 | def make(é, rows, dtype="float16"):\n'
        "  |             ---- `rows` comes from here\n"
        "...\n"
        "5 |     def main(B: T.Buffer((size,), dtype)):\n"
        "  |                           ^^^^\n"
        "  = help: irtool never runs the file: give a number or a type's name with "
        "-D rows=VALUE -D dtype=VALUE -D é=VALUE\n"
    )
    assert read(FACTORY, sizes={"rows": 4, "dtype": "int8", "é": 1}) == kernel("B[0] = B[1]", B=((8,), "int8"))


@pytest.mark.parametrize("name", ["model.py", "model.tir"])
def test_a_given_value_replaces_a_constant_or_an_unknown_name(name):
    module = api.parse(f"M, L = 1, 1\nN = M * 2\n{store('N + free + L')}", name, sizes={"M": 3, "free": 1})
    assert api.text(module) == store(8)
    with pytest.raises(api.UsageError, match="no symbolic size `Q`"):
        api.parse(f"N = 1\n{K}", name, sizes={"Q": 3})


def test_a_member_can_be_given():
    text = f"args = parse()\n{store('args.n')}"
    assert fault(read, text)[1:] == ("this kernel depends on the Python variable `args.n`", "args.n")
    assert read(text, sizes={"args.n": 8}) == store(8)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"def f(): pass\n{store('f(1)')}", ("unsupported", "`f` is Python code, which irtool never runs", "f")),
        (store("T.max(*pair)"), ("unsupported", "unexpected `*`", "*")),
        (f"def f(*a):\n    1 +* 2\n{K}", ("syntax", "invalid syntax", "*")),
        (store("B[0"), ("syntax", "this `[` is never closed", "[")),
        ("print(1)\n", ("syntax", "model.py holds no function", "")),
    ],
)
def test_what_cannot_be_read_is_located(text, expected):
    assert fault(read, text) == expected


def module(name, *members):
    return f"@I.ir_module\nclass {name}:\n" + "\n".join(map(indent, members))


def test_a_module_keeps_its_name_and_attributes():
    attrs, relax = 'I.module_attrs({"a": 1})', "@R.function\ndef graph(x):\n    return x"
    read_back = api.parse(f"print(1)\n{module('Net', attrs, relax, store(1))}", "model.py")
    assert api.text(read_back) == api.text(api.parse(module("Net", attrs, relax, store(1))))
    assert read_back.source.notes == ["model.py: passed over 1 Relax function, since irtool reads only TIR"]


def test_kernels_of_one_name_are_told_apart():
    text = f"def test():\n{indent(module('Before', store(1), store(2, 'own')) + module('After', store(3)))}"
    text += store(4, "twice") + store(5, "twice")
    names = [function.name for function in api.parse(text, "model.py").functions]
    assert names == ["Before_main", "own", "After_main", "twice_line17", "twice_line20"]
    assert read(text, function="After_main") == store(3, "After_main")


def test_only_the_chosen_kernel_must_be_readable():
    text = store("[x for x in y]", "odd") + store(1)
    assert "= note: `--function main` reads only that kernel" in shown(text)
    assert read(text, function="main") == store(1)


@pytest.mark.parametrize(
    "text", [indent(store(1)), '@T.prim_func\ndef main[n](A: T.Buffer((n,), "int32")):\n    A[0] = n\n']
)
def test_a_dump_need_not_suit_this_python(text):
    assert read(text) == api.text(api.parse(text))


@pytest.mark.parametrize(
    "command",
    ["fmt {0}", "lower {0}", "emit {0}", "run {0}", "check {0}", "check {0} --against {0}", "diff {0} {0}"],
)
def test_every_command_takes_a_variable(irtool, command):
    Path("my model.py").write_text(f"def make(N):\n{INNER}")
    Path("plain.tir").write_text(store(8))
    arguments = [word.format("my model.py") for word in command.split()]
    assert irtool(*arguments)[0] == 1
    assert irtool(*arguments, "-D", "N=8")[:2] == irtool(*command.format("plain.tir").split())[:2]


def test_a_python_file_has_goldens(irtool):
    Path("model.py").write_text(f"# irtool: fmt -D N=8\ndef make(N):\n{INNER}")
    Path("double.tir").rename("unrelated.py")
    assert irtool("golden", "--update", "model.py")[:2] == (0, "1 updated\n")
    assert Path("model.golden").read_text() == store(8)
    assert irtool("golden", ".")[:2] == (0, "1 passed\n")
    assert irtool("golden", "unrelated.py")[0] == 2


@pytest.mark.parametrize("decorator", ["@\\\nT.prim_func(s_tir=True)", "@(\n    T.prim_func(s_tir=True)\n)"])
def test_a_decorator_may_start_on_the_line_after_its_sign(decorator):
    assert read("N = 8\n" + K.replace("@T.prim_func(s_tir=True)", decorator)) == store(8)
