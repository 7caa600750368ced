"""The reader's limits, and its going on after a mistake."""

import pytest
from helpers import fault, indent, kernel

from irtool import api

DEEP = "this expression is more than 1,000 operators deep"
LONG = "written out, this expression has more than 100,000 terms"
NESTED = "statements are nested more than 200 deep"


def doubling(first, step, last):
    return "\n".join([first, *(step.format(at + 1, at) for at in range(60)), last])


BODIES = {
    "sum": ("B[0] = " + "1 + " * 100_002 + "1", LONG),
    "signs": ("B[0] = " + "-" * 30_000 + "1", DEEP),
    "powers": ("B[0] = " + "1 ** " * 30_000 + "1", DEEP),
    "comparisons": ("B[0] = " + "B[0] < " * 30_000 + "1", DEEP),
    "conjunction": ("B[0] = T.all(" + "B[0] < 1, " * 2000 + ")", DEEP),
    "lists": ('T.func_attr({"a": ' + "[" * 30_000 + "]" * 30_000 + "})", DEEP),
    "quoted_size": ('C = T.alloc_local("' + "n + " * 30_000 + '1")', DEEP),
    "predicates": ('with T.sblock("b"):\n' + "    T.where(B[0] < 1)\n" * 3000, DEEP),
    "elifs": ("if B[0] < 1: pass\n" + "elif B[0] < 1: pass\n" * 300, NESTED),
    "attributes": ("T.attr({" + "".join(f'"k{at}": 1, ' for at in range(300)) + "})\nB[0] = 1", NESTED),
    "macros": (doubling("a0 = T.meta_var(B[0])", "a{0} = T.meta_var(a{1} + a{1})", "B[0] = a60"), LONG),
    "divisors": ("B[0] = " + "T.ceildiv(B[0], " * 60 + "B[1]" + ")" * 60, LONG),
    "axes": (
        'with T.sblock("b"):\n' + indent(doubling("a0 = T.axis.S(2, 0)", "a{0} = T.axis.S(2, a{1} * a{1})", "pass")),
        LONG,
    ),
    "rank": (f"C = T.alloc_local({(1,) * 33})", "a buffer may have 32 dimensions at most"),
}


@pytest.mark.parametrize("name", BODIES)
def test_past_a_limit(name):
    body, message = BODIES[name]
    assert fault(api.parse, kernel(body, B=((2,), "int32")))[:2] == ("limit", message)


def test_wrappers_that_mean_nothing_cost_no_depth():
    wrapped = kernel("T.evaluate(" * 30_000 + "(" * 30_000 + "B[0]" + ")" * 60_000, B=(1,))
    assert api.text(api.parse(wrapped)) == kernel("T.evaluate(B[0])", B=(1,))


def test_constants_cannot_double_for_ever():
    assert fault(api.parse, doubling("a0 = 1", "a{0} = (a{1}, a{1})", kernel("pass")))[:2] == ("limit", LONG)


def test_a_file_is_not_read_past_its_limit():
    with pytest.raises(api.Diagnostic, match="longer than 16 MB"):
        api.load("/dev/zero")


def mistakes(text):
    with pytest.raises(api.Diagnostic) as caught:
        api.parse(text)
    errors = [caught.value, *caught.value.others]
    return [(error.source.locate(error.labels[0][0][0])[0], error.message) for error in errors]


def test_mistakes_are_reported_in_order_and_bring_no_others():
    body = """
        B[B[0]] = 1
        for i in range(2):
            x = T.exq(B[i])
            B[i] = x
        B[0] = 1 + (C[0] + 1)
        B[1] = C[1]
        for j in rang(2):
            B[j] = 1
        B[0] = i
    """
    assert mistakes(kernel(body, B=(2,)) + kernel("B[0, 0] = 1", B=(2,)).replace("main", "next")) == [
        (3, "an index must be an integer, not float32"),
        (5, "unknown name `T.exq`"),
        (7, "unknown name `C`"),
        (9, "expected a loop's range, such as range(n) or T.grid(n, m)"),
        (11, "unknown name `i`"),
        (14, "`B` has 1 dimension"),
    ]


def test_each_function_s_first_syntax_error_is_reported():
    bodies = ("B[0] = 1 +\nB[0] = )", "B[0] = 1\n\n# fine", "B[0] = (1", "for i in range(2)\n    pass")
    text = "@I.ir_module\nclass Module:\n" + "".join(indent(kernel(body, B=(2,))) for body in bodies)
    assert mistakes(text) == [(5, "this line ends too early"), (14, "this `(` is never closed"), (17, "expected `:`")]


@pytest.mark.parametrize("line", ["B[0, 0] = 1", "B[B[0]] = 1"])
def test_ten_mistakes_are_enough(line):
    assert [number for number, _ in mistakes(kernel(f"{line}\n" * 50, B=(2,)))] == list(range(3, 13))
