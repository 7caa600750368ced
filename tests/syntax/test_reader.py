import numpy as np
import pytest
from helpers import SAMPLES, check, fault, kernel, whole_numbers
from kernels import CORNERS
from lark.lexer import BasicLexer, LexerThread

from irtool import api
from irtool.syntax.lexer import Lexer
from irtool.syntax.parser import _parser


def test_old_hand_written_spelling_becomes_the_current_one():
    assert api.text(api.parse(CORNERS["old_style"])) == (
        "@T.prim_func(check_well_formed=False, private=True, s_tir=True)\n"
        'def row_sum(A: T.Buffer((6, 64), "float32"), B: T.Buffer((6,), "float32", offset_factor=1)):\n'
        '    T.func_attr({"mine": [1, 2.5], "target": T.target("cuda -arch=sm_86", host="llvm"), '
        '"tirx.noalias": T.bool(True)})\n'
        "    for i, ko in T.grid(6, 2):\n"
        '        for ki in T.thread_binding(32, thread="threadIdx.x"):\n'
        '            with T.sblock("B"):\n'
        "                vi = T.axis.spatial(6, i)\n"
        "                vk = T.axis.reduce(64, ko * 32 + ki)\n"
        "                T.reads(A[vi, 0:64])\n"
        "                T.writes(B[vi])\n"
        '                T.sblock_attr({"note": "kept"})\n'
        "                row = T.match_buffer(A[vi, 0:64], (64,), offset_factor=1)\n"
        "                with T.init():\n"
        "                    B[vi] = T.float32(0.0)\n"
        "                B[vi] = B[vi] + row[vk]\n"
    )


@pytest.mark.parametrize(("text", "shape"), [(CORNERS["old_style"], (6, 64)), (CORNERS["old_lowered"], (2, 32))])
def test_old_spellings_run(text, shape):
    a = whole_numbers(shape)
    check(text, {"A": a}, {"B": a.sum(axis=1)})


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace("    ", "  "),
        lambda text: "".join(f"      {line}  \n" for line in text.splitlines()),
        lambda text: text.replace("\n", "  # é\n\n").replace('"""Sums rows."""', ""),
        lambda text: text.replace("ko * 32 + ki", "ko * 32 \\\n + ki").rstrip(),
        lambda text: text.replace("T.", "tir."),
    ],
    ids=["crlf", "bom", "tabs", "two_spaces", "indented", "comments", "backslash", "alias"],
)
def test_files_as_people_save_them(change):
    assert api.text(api.parse(change(CORNERS["old_style"]))) == api.text(api.parse(CORNERS["old_style"]))


@pytest.mark.parametrize(
    "header",
    [
        'n = TypeVar("n")\n@T.prim_func\ndef main(A: T.Buffer((n * 2,), "int32")):\n',
        '@T.prim_func\ndef main[n](A: T.Buffer((n * 2,), "int32")):\n',
        '@T.prim_func\ndef main(A: T.Buffer(("n * 2",), "int32")):\n',
        '@T.prim_func\ndef main(A: T.Buffer[(n * 2,), "int32"], n: T.int64):\n',
        '@T.prim_func\ndef main(a: T.handle):\n    n = T.var("int32")\n    A = T.match_buffer(a, n * 2, "int32")\n',
    ],
)
def test_symbolic_sizes_come_from_the_inputs(header):
    check(header + "    A[0] = n\n", {"A": np.zeros(6, "int32")}, {"A": [3, 0, 0, 0, 0, 0]})


@pytest.mark.parametrize(
    "expression",
    [
        "-2 ** 3 - -i",
        "i - (j - 1) * -j",
        "i | j ^ 5 & i << 2",
        "~i // 2 % 3",
        "1 if 0 < i < j else 2",
        "not i < 2 or j > 1 and i == j",
    ],
)
def test_operators_group_as_in_python(expression):
    text = kernel(f"for i, j in T.grid(4, 4):\n    B[i, j] = {expression}", B=((4, 4), "int32"))
    check(text, {}, {"B": [[eval(expression, {"i": i, "j": j}) for j in range(4)] for i in range(4)]})


def test_a_name_that_is_assigned_again_is_a_variable():
    body = "total = T.float32(0)\nfor i in range(4):\n    total += A[i]\nB[0] = total"
    check(kernel(body, A=(4,), B=(1,)), {"A": np.float32([1, 2, 3, 4])}, {"B": [10]})


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ('B[0] = B[1].astype("float16").astype("float32")', 'B[0] = T.Cast("float32", T.Cast("float16", B[1]))'),
        ('B[0] = T.float32(float("-inf"))', 'B[0] = T.float32("-inf")'),
        (
            "B[0] = T.Select(H[0] < 0.1, B[0], B[1])",
            'B[0] = T.Select(T.Cast("float32", H[0]) < T.float32(0.1), B[0], B[1])',
        ),
        ('T.attr({"k": 1})\nB[0] = B[1]', 'with T.attr(0, "k", 1):\n    B[0] = B[1]'),
        (
            "for i in T.serial(N, unroll=False):\n    B[i] = B[0]",
            'for i in T.serial(2, annotations={"disable_unroll": True}):\n    B[i] = B[0]',
        ),
        (
            "for i in range(2):\n    C = T.sblock_alloc_buffer(2)\n    C[i] = B[0]",
            "C = T.sblock_alloc_buffer((2,))\nfor i in range(2):\n    C[i] = B[0]",
        ),
        (
            "blockIdx_y = T.int32()\nT.launch_thread(blockIdx_y, 2)\nB[blockIdx_y] = B[0]",
            'blockIdx_y = T.int32()\nblockIdx_y_1 = T.launch_thread("blockIdx.y", 2)\nB[blockIdx_y_1] = B[0]',
        ),
    ],
)
def test_other_spellings(typed, printed):
    params = {"B": (2,), "H": ((1,), "float16")}
    assert api.text(api.parse("N = 2\n" + kernel(typed, **params))) == kernel(printed, **params)


def test_views_share_memory():
    body = "column = A[0:3, 1]\nflat = A.view(-1)\nfor i in range(3):\n    B[i] = column[i] + flat[i]"
    check(kernel(body, A=(3, 2), B=(3,)), {"A": np.float32([[1, 2], [3, 4], [5, 6]])}, {"B": [3, 6, 9]})


@pytest.mark.parametrize("argument", ["1", '"float32"'])
def test_a_buffer_of_no_dimensions_has_a_view_of_one(argument):
    text = kernel(f"flat = B.view({argument})\nflat[0] = A[1]", A=(2,), B=())
    check(text, {"A": np.float32([1, 2])}, {"B": 2})


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("B[0] = A[0, 0", ("syntax", "this `[` is never closed", "[")),
        ("B[0] = 1 +", ("syntax", "this line ends too early", "\n")),
        ("B[0] = 1)", ("syntax", "unexpected `)`", ")")),
        ("B[0] = $", ("syntax", "unexpected character `$`", "$")),
        ('T.evaluate("oops)', ("syntax", "this string is never closed", '"oops)')),
        ("for i in range(2)\n    B[i] = 1", ("syntax", "expected `:`", "\n")),
        ("if True:\nB[0] = 1", ("syntax", "expected an indented body after this line", ":")),
        ("B[0] = 1\n  B[1] = 1", ("syntax", "unexpected indentation", "B")),
        ("if True:\n    B[0] = 1\n  B[1] = 1", ("syntax", "this line's indentation matches no line above it", "B")),
        ("T.where(True)", ("syntax", "`T.where` cannot stand here", "T.where")),
        ("B[0] = Aa[0, 0]", ("type", "unknown name `Aa`", "Aa")),
        ("B[0] = T.exq(B[1])", ("type", "unknown name `T.exq`", "T.exq")),
        ("B[0] = A[0]", ("type", "`A` has 2 dimensions", "A[0]")),
        ("B[0] = A", ("type", "expected a number or an expression", "A")),
        ("B[B[0]] = 1", ("type", "an index must be an integer, not float32", "B[B[0]]")),
        ("B[0] = B[1] % 2", ("type", "`%` takes integers, not float32", "B[1] % 2")),
        ("J[0] = J[1] / 2", ("type", "`/` of integers is ambiguous", "J[1] / 2")),
        ("J[0] = B[0]", ("type", "`J` takes int32 here, not float32", "J[0] = B[0]")),
        ("J[0] = T.uint8(256)", ("type", "this number does not fit in uint8", "T.uint8(256)")),
        ("if B[0]:\n    B[0] = 1", ("type", "a condition must be a bool, not float32", "if B[0]")),
        ('C = T.alloc_local(4, "flaot32")', ("type", "unknown type `flaot32`", '"flaot32"')),
        ("for i in range(2):\n    i = 1", ("illegal", "`i` cannot be assigned", "i")),
        ("T.cuda.trap(A)", ("unsupported", "`T.cuda.trap` is not supported", "T.cuda.trap(A)")),
        ("return 1", ("unsupported", "only a function that another calls may return a value", "return 1")),
        ('B[0] = __import__("os")', ("type", "unknown name `__import__`", "__import__")),
    ],
)
def test_bad_input_gets_a_located_diagnostic(line, expected):
    assert fault(api.parse, kernel(line, A=(2, 2), B=(2,), J=((2,), "int32"))) == expected


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(api.Diagnostic) as caught:
        api.parse(kernel('for i in T.thread_bindng(2, thread="threadIdx.x"):\n    B[i] = 1', B=(2,)))
    assert caught.value.help == "did you mean `T.thread_binding`?"


def test_depth_is_limited():
    def sum_of(terms):
        return kernel("B[0] = " + " + ".join(["B[1]"] * terms), B=(2,))

    check(sum_of(900), {"B": np.float32([0, 1])}, {"B": [900, 1]})
    assert fault(api.parse, sum_of(50_000))[0] == "limit"
    deep = "".join(" " * depth + "if True:\n" for depth in range(300)) + " " * 300 + "B[0] = 1"
    assert fault(api.parse, kernel(deep, B=(2,)))[0] == "limit"


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_our_lexer_agrees_with_lark_s(path):
    def tokens(lexer):
        stream = LexerThread.from_text(lexer(_parser().lexer_conf), path.read_text() + "a->b \\\n - 'c' \t").lex(None)
        return [(token.type, token.value, token.start_pos, token.end_pos) for token in stream]

    assert tokens(Lexer) == tokens(BasicLexer)


@pytest.mark.parametrize(
    "call", ["T.Cast(wide, A[0])", "T.cast(A[0], wide)", "T.Cast(B.dtype, A[0])", "T.Cast(T.float32, A[0])"]
)
def test_a_conversion_s_type_may_be_a_name(call):
    def read(value):
        return api.text(api.parse('wide = "float32"\n' + kernel(f"B[0] = {value}", A=((1,), "float16"), B=(1,))))

    assert read(call) == read('T.Cast("float32", A[0])')


def test_keywords_may_come_in_any_order():
    def read(arguments):
        body = f'ready = T.alloc_buffer(1, "uint64", scope="shared.barrier")\nT.mbarrier_wait_parity({arguments})'
        return api.text(api.parse(kernel(body)))

    assert read("parity=0, barrier=ready[0]") == read("ready[0], 0")
