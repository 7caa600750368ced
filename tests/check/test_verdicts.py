"""A sound kernel passes and a wrong one fails, whatever its precision, sizes, scalars and indices."""

from pathlib import Path

import numpy as np
import pytest
from helpers import indent, kernel, nest

from irtool import api
from irtool.diagnostics import UsageError

THREADS = [("i", 32, "threadIdx.x")]
INTS = ((32,), "int32")


def verdict(text, source=None, **options):
    (found,) = api.check(api.parse(text), against=source and api.parse(source), **options)
    return found


def code(text, source=None, **options):
    error = verdict(text, source, **options).error
    return error and error.code


def sized(body, **params):
    """Return a kernel whose shapes are expressions in `n` and `m`."""
    signature = ", ".join(f'{name}: T.Buffer(({shape},), "{dtype}")' for name, (shape, dtype) in params.items())
    return f"@T.prim_func(s_tir=True)\ndef main({signature}):\n    n, m = T.int32(), T.int32()\n{indent(body)}"


# Tolerances


@pytest.mark.parametrize(("dtype", "length"), [("bfloat16", 256), ("float16", 2048)])
def test_a_sum_that_climbs_and_then_falls_is_not_exact(dtype, length):
    body = f"O[i] = T.{dtype}(0)\n" + "".join(
        nest([("k", length, "")], f"O[i] {each}[i, k]") for each in ("+= A", "-= C")
    )
    rows = ((4, length), dtype)
    assert code(kernel(nest([("i", 4, "threadIdx.x")], body), A=rows, C=rows, O=((4,), dtype)), passes="none") is None


@pytest.mark.parametrize(("dtype", "length"), [("bfloat16", 512), ("float16", 2048)])
@pytest.mark.parametrize("term", ["A[i, k] * T.{}(0.1)", "T.exp(A[i, k] * T.{}(0.01))"])
def test_a_long_half_precision_sum_shows_lost_terms(dtype, length, term):
    def text(taken):
        body = f"O[i] = T.{dtype}(0)\n" + nest([("k", taken, "")], f"O[i] += {term.format(dtype)}")
        return kernel(nest([("i", 4, "")], body), A=((4, length), dtype), O=((4,), dtype))

    assert (code(text(length)), code(text(length // 2), text(length))) == (None, "mismatch")


def test_a_wrong_value_that_the_source_has_too_is_not_put_down_to_a_pass():
    body = "O[i] = A[i]\n" + nest([("k", 64, "")], "O[i] += A[i] * T.float32(0.1)")
    assert verdict(kernel(nest(THREADS, body), A=(32,), O=(32,)), rtol=0).bad == 0


@pytest.mark.parametrize("option", ["--rtol=nan", "--atol=inf"])
def test_a_tolerance_must_be_finite(irtool, option):
    assert irtool("check", "double.tir", option)[0] == 2


@pytest.mark.parametrize(
    "body",
    [
        'O[i] = A[T.Cast("int32", T.floor(T.Cast("float32", i) / T.float32(3)))]',
        "O[i] = A[i]\nif T.exp(A[i] - A[0]) >= T.float32(1):\n    F[i] = T.float32(1)",
    ],
    ids=["index", "branch"],
)
def test_doubt_hides_only_what_depends_on_it(body):
    source, wrong = (kernel(nest(THREADS, each), A=(32,), O=(32,), F=(32,)) for each in (body, "O[i] = 77"))
    assert (code(source), code(wrong, source)) == (None, "mismatch")


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [("A[i] * T.float32(0.142857149) > T.float32(1)", None), ("A[i] / T.float32(7) >= T.float32(1)", "mismatch")],
    ids=["folded", "other_test"],
)
def test_a_branch_that_rounding_tips_is_followed_from_buffer_to_buffer(theirs, expected):
    def text(test):
        body = f"F[i] = 0\nif {test}:\n    F[i] = 1\nO[i] = F[i] * 2"
        return kernel(nest(THREADS, body), A=(32,), O=(32,), F=(32,))

    assert code(text(theirs), text("A[i] / T.float32(7) > T.float32(1)")) == expected


# Sizes and scalars

ROW = ('"n"', "float32")


@pytest.mark.parametrize(
    "text",
    [
        sized("for i in range(n - 4):\n    O[i] = A[i] + A[i + 4]", A=ROW, O=("n - 4", "float32")),
        sized('assert n % 128 == 0, "aligned"\nfor i in range(n):\n    O[i] = A[i]', A=ROW, O=ROW),
        kernel(nest(THREADS, "O[i] = A[i + off]"), A=(64,), O=(32,), off="int32"),
        kernel(nest(THREADS, "O[i] = A[i + off - 10]"), A=(64,), O=(32,), off="int32"),
    ],
    ids=["shape", "assertion", "high_offset", "low_offset"],
)
def test_sizes_are_chosen_to_suit_the_function(text):
    found = verdict(text)
    assert (found.error, len(found.sizes) > 1) == (None, True)


@pytest.mark.parametrize(
    "text",
    [
        sized('assert n == 1000000, "large"\nO[0] = A[0]', A=ROW, O=ROW),
        kernel(nest(THREADS, "O[i] = A[i + off]"), A=(32,), O=(32,), off="int32"),
    ],
    ids=["assertion", "offset"],
)
def test_sizes_that_cannot_be_found_are_asked_for(text):
    with pytest.raises(UsageError, match=r"-D (n|off)=VALUE"):
        verdict(text)


@pytest.mark.parametrize("length", ["n", "named"])
def test_a_size_shrinks_if_its_work_grows_fast(length):
    loops = [("i", length, "blockIdx.x"), ("t", 1024, "threadIdx.x"), ("k", length, "")]
    body = "named: T.let = n\n" + nest(loops, "if t == 0:\n    O[i] = A[k]")
    assert 7 < max(each["n"] for each in verdict(sized(body, A=ROW, O=ROW)).sizes) < 100


def test_threads_that_share_a_loop_out_do_not_multiply_its_work():
    loops = [("t", 512, "threadIdx.x"), ("k", "n", ""), ("u", 512, "threadIdx.x")]
    assert (
        max(each["n"] for each in verdict(sized(nest(loops, "if u == 0:\n    O[k] = A[k]"), A=ROW, O=ROW)).sizes) > 512
    )


def test_sizes_exceed_the_thread_count_of_the_lowered_function():
    source = sized("for i in range(n):\n    O[i] = A[i]", A=ROW, O=ROW)
    one_tile = sized('i = T.launch_thread("threadIdx.x", 128)\nif i < n:\n    O[i] = A[i]', A=ROW, O=ROW)
    assert code(one_tile, source) == "mismatch"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("a * A[i] + b", "b * A[i] + a"),
        ("a * A[i]", "T.abs(a) * A[i]"),
        ("T.Select(f, A[i], a)", "A[i]"),
        ("T.Select(f, A[i], a)", "T.Select(g, A[i], a) + T.Select(f, 0, 0)"),
    ],
)
def test_floats_and_flags_are_varied(right, wrong):
    def text(value):
        body = nest(THREADS, f"O[i] = {value}\nP[i] = T.Select(f and g, a, b)")
        return kernel(body, A=(32,), O=(32,), P=(32,), a="float32", b="float32", f="bool", g="bool")

    assert code(text(wrong), text(right)) == "mismatch"


def test_a_scale_that_must_be_positive_is_no_fault():
    body = nest(THREADS, 'O[i] = A[T.Cast("int32", T.Cast("float32", i) / scale)]')
    assert code(kernel(body, A=(32,), O=(32,), scale="float32")) is None


# Loops


@pytest.mark.parametrize(
    ("loop", "expected"),
    [
        ("while O[i] < 0:\n    O[i] -= 1", "limit"),
        ("while O[i] != 0:\n    O[i] = O[i] // 2", "limit"),
        ("while O[i] < A[i] * A[i] * 50 and O[i] < 3000 * A[i] and A[i] < 9:\n    O[i] += 1", None),
    ],
    ids=["away", "stuck", "long"],
)
def test_an_endless_loop_is_reported(loop, expected):
    text = kernel(nest(THREADS, f"O[i] = A[i]\n{loop}"), A=INTS, O=INTS)
    found = verdict(text, passes="none", trials=2, max_work=1 << 32)
    assert (found.error and found.error.code, found.inputs is None) == (expected, expected is None)


def test_a_wait_that_nothing_ends_is_a_deadlock():
    body = 'i = T.launch_thread("threadIdx.x", 32)\nO[i] = 0\nwhile A[i] < 0:\n    T.evaluate(0)'
    assert code(kernel(body, A=INTS, O=INTS)) == "deadlock"


# Other compilers

COPY = kernel(nest(THREADS, "O[i] = A[i]"), A=INTS, O=INTS)


@pytest.mark.parametrize(
    ("dumps", "bad"),
    [
        ([COPY.replace("int32", "int64")] * 2, None),
        (["garbage(", "garbage(("], None),
        ([COPY + "\n", COPY.replace("A[i]", "A[zz]")], 2),
        ([COPY + "\n", COPY.replace("A[i]", "A[zz]").replace("    for", "    zz = T.int32()\n    for")], 2),
        ([COPY + "\n", kernel('T.call_packed("main_kernel")')], None),
    ],
    ids=["other_types", "unreadable", "unknown_name", "free_variable", "host_code"],
)
def test_a_folder_passes_only_if_its_dumps_were_checked(tmp_path, dumps, bad):
    for at, text in enumerate([COPY, *dumps]):
        (tmp_path / f"{at}_pass.tir").write_text(text)
    (verdict,) = api.check(tmp_path)
    assert (verdict.bad, verdict.result) == (bad, "finding" if bad else "inconclusive")


@pytest.mark.parametrize(("index", "expected"), [("j * 8 + i", None), ("j * 8 + i + 1", "out-of-bounds")])
def test_a_flat_view_reaches_over_all_of_a_strided_parameter(index, expected):
    def text(start, value):
        plain = kernel(f"{start}\nfor i, j in T.grid(8, 16):\n    O[i, j] = {value}", A=(8, 16), O=(8, 16))
        return plain.replace('"float32"', '"float32", strides=(1, 8)', 1)

    assert code(text("V = T.decl_buffer((8,), data=A.data)", f"V[{index}]"), text("", "A[i, j]")) == expected


@pytest.mark.parametrize(
    ("source", "theirs", "expected"),
    [
        ("A[i] * 4 // 2", "A[i] * 2", None),
        ("(A[i] * A[i] * 3 + 1) % 3", "1", None),
        ("A[i] * 4 // 2", 'T.Cast("int32", T.Cast("int16", A[i])) * 2', "mismatch"),
    ],
)
def test_another_compiler_may_assume_that_nothing_overflows(source, theirs, expected):
    assert code(*(kernel(nest(THREADS, f"O[i] = {each}"), A=INTS, O=INTS) for each in (theirs, source))) == expected


# Indices


@pytest.mark.parametrize(
    "text",
    [
        kernel(nest(THREADS, "O[I[i] // 8, I[i] % 8] = A[i]"), I=INTS, A=(32,), O=(4, 8)),
        sized(nest([("i", "n", "blockIdx.x")], "O[I[i]] = A[i]"), I=('"n"', "int32"), A=ROW, O=('"m"', "float32")),
        kernel(nest(THREADS, 'O[i] = C[T.Cast("int32", A[i])]'), A=(32,), C=(32,), O=(32,)),
        kernel(nest(THREADS, "O[i] = A[i] // (C[i] + 1)"), A=INTS, C=INTS, O=INTS),
    ],
    ids=["pages", "open_sizes", "float_index", "divisor"],
)
def test_inputs_are_drawn_to_suit_their_use(text):
    assert code(text) is None


@pytest.mark.parametrize(("store", "room", "result"), [("+=", 64, "finding"), ("=", 16, "inconclusive")])
def test_a_race_on_repeated_indices_is_a_finding_only_if_the_scatter_accumulates(store, room, result):
    text = kernel(nest(THREADS, f"O[I[i]] {store} A[i]"), I=INTS, A=(32,), O=(room,))
    found = verdict(text)
    assert (found.result, "repeated indices for `I`" in (found.error or found.gaps[0]).notes[-1]) == (result, True)
    assert code(text.replace('T.thread_binding(32, thread="threadIdx.x")', "range(32)")) is None


def test_the_inputs_of_a_fault_in_the_source_are_saved(irtool):
    Path("bad.tir").write_text(kernel(nest(THREADS, "O[i] = A[i + 1]"), A=(32,), O=(32,)))
    assert (irtool("check", "bad.tir", "--save", "bad.npz")[0], np.load("bad.npz")["A"].shape) == (1, (32,))
    assert irtool("run", "bad.tir", "--inputs", "bad.npz")[2].startswith("error[out-of-bounds]")
