"""Is it the same function, and does it round as well? Rewrites that are sound pass, and their wrong twins do not."""

import numpy as np
import pytest
from helpers import indent, kernel, nest, seeds, tiles

from irtool import api

WIDE = ["both values are in wide arithmetic, in which nothing is rounded"]
WORSE = ["it is the same function, but rounds far worse"]


def rows(body, dtype="float32", length=96, output=None):
    """Return a kernel that takes each row of `A` to an element of `O`. In its body, `F` makes a constant."""
    body = body.replace("F(", f"T.{dtype}(").replace("N", str(length))
    return kernel(nest([("i", 8, "")], body), A=((8, length), dtype), O=((8,), output or dtype))


def verdict(theirs, source, **options):
    (found,) = api.check(api.parse(theirs), against=api.parse(source), **options)
    return found


def forwards(update, start="F(0)", result="s"):
    return f"s = {start}\nfor k in range(N):\n    s = {update}\nO[i] = {result}"


def backwards(update, **parts):
    return forwards(update.replace("[i, k]", "[i, N - 1 - k]"), **parts)


SUM = "s + A[i, k]"
MEAN = f"s = F(0)\nfor k in range(N):\n    s = {SUM}\nm = s / F(N)\n"
TWO_PASSES = MEAN + "v = F(0)\nfor k in range(N):\n    v = v + (A[i, k] - m) * (A[i, k] - m)\nO[i] = v / F(N)"
WELFORD = """m = F(0)
v = F(0)
for k in range(N):
    d = A[i, k] - m
    m = m + d / T.Cast("float32", k + 1)
    v = v + d * (A[i, k] - m)
O[i] = v / F(N)"""
PEAK = 'm = F("-inf")\nfor k in range(N):\n    m = T.max(m, A[i, k])\n'
LOG_SUM_EXP = PEAK + forwards("s + T.exp(A[i, k] - m)", result="m + T.log(s)")
ONLINE = """m = F("-inf")
s = F(0)
for k in range(N):
    p = T.max(m, A[i, k])
    s = s * T.exp(m - p) + T.exp(A[i, k] - p)
    m = p
O[i] = m + T.log(s)"""
BY_POWERS_OF_TWO = LOG_SUM_EXP.replace("T.exp(A[i, k] - m)", "T.exp2((A[i, k] - m) * F(1.4426950408889634))")
SCALED = "s = F(0)\nfor k in range(N):\n    s = s + T.abs(A[i, k])\nO[i] = T.floor({})"
BEST_PART = """best = F("-inf")
for p in range(N // 4):
    s = F(0)
    for k in range(4):
        s = s + A[i, p * 4 + {}] / F(3)
    if s {} best:
        best = s
        O[i] = p"""

SOUND = {
    "reversed_sum": (forwards(SUM), backwards(SUM)),
    "reversed_product": (forwards("s * A[i, k]", "F(1)"), backwards("s * A[i, k]", start="F(1)")),
    "reciprocal": (forwards(SUM, result="s / F(7)"), forwards(SUM, result="s * F(0.14285714285714285)")),
    "hoisted_scale": (forwards("s + A[i, k] * F(0.3)"), forwards(SUM, result="s * F(0.3)")),
    "folded_scales": (forwards(SUM, result="s * F(0.1) * F(10)"), forwards(SUM)),
    "online_softmax": (LOG_SUM_EXP, ONLINE),
    "exp2": (LOG_SUM_EXP, BY_POWERS_OF_TWO),
    "tipping_floor": (SCALED.format("A[i, 0] * F(49) / s * s"), SCALED.format("A[i, 0] * F(49) * (F(1) / s) * s")),
}


@pytest.mark.parametrize("seed", seeds(2))
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_rewrite_passes_either_way(name, dtype, seed):
    first, second = (rows(body, dtype) for body in SOUND[name])
    assert (verdict(first, second, seed=seed).error, verdict(second, first, seed=seed).error) == (None, None)


@pytest.mark.parametrize("seed", seeds(3))
def test_welford_s_method_and_two_passes_agree(seed):
    first, second = rows(TWO_PASSES), rows(WELFORD)
    assert (verdict(first, second, seed=seed).error, verdict(second, first, seed=seed).error) == (None, None)


@pytest.mark.parametrize("seed", seeds(3))
def test_a_tie_that_only_rounding_breaks_may_go_either_way(seed):
    source, theirs = (rows(BEST_PART.format(each, ">"), output="int32") for each in ("k", "3 - k"))
    assert verdict(theirs, source, seed=seed).error is None


def test_an_exact_tie_may_not():
    source, theirs = (rows(BEST_PART.replace("F(3)", "F(2)").format("k", each), output="int32") for each in (">", ">="))
    assert verdict(theirs, source).error.code == "mismatch"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    ("source", "wrong"),
    [
        (forwards("s + T.exp(A[i, k] * F(0.125))"), forwards("s + T.exp(A[i, k] * F(0.125))", "F(0.03125)")),
        (LOG_SUM_EXP, ONLINE.replace("s * T.exp(m - p)", "s")),
        (forwards(SUM), forwards(SUM).replace("range(N)", "range(N - 1)")),
    ],
    ids=["tiny_offset", "no_rescaling", "lost_term"],
)
def test_another_function_is_found_whatever_rounding_hides(source, wrong, dtype):
    assert verdict(rows(wrong, dtype, 512), rows(source, dtype, 512)).error.code == "mismatch"


def test_a_wrong_epsilon_is_found_and_shown_unrounded():
    source, wrong = (rows(forwards("s + A[i, k] * A[i, k]", result=f"T.rsqrt(s + F({each}))")) for each in (1e-3, 1e-4))
    error = verdict(wrong, source).error
    assert (error.code, error.notes[:1]) == ("mismatch", WIDE)


@pytest.mark.parametrize(
    ("source", "worse", "inputs"),
    [
        (forwards(SUM), forwards('T.Cast("float32", T.Cast("float16", s + A[i, k]))'), None),
        (LOG_SUM_EXP, forwards("s + T.exp(A[i, k])", result="T.log(s)"), 100),
        (TWO_PASSES, MEAN + forwards("s + A[i, k] * A[i, k]", result="s / F(N) - m * m"), 1e4),
    ],
    ids=["narrow_sum", "overflow", "cancellation"],
)
def test_the_same_function_may_not_round_far_worse(source, worse, inputs):
    inputs = inputs and {"A": np.random.default_rng(0).normal(inputs, 1, (8, 96)).astype("float32")}
    error = verdict(rows(worse), rows(source), inputs=inputs).error
    assert (error.code, error.notes[:1], verdict(rows(source), rows(worse), inputs=inputs).error) == (
        "mismatch",
        WORSE,
        None,
    )


def test_a_stage_may_be_finite_where_its_source_overflows():
    naive = rows(forwards("s + T.exp(A[i, k])", result="T.log(s)"))
    assert (verdict(rows(LOG_SUM_EXP), naive).result, verdict(naive, rows(LOG_SUM_EXP)).result) == ("ok", "finding")


def test_the_first_stage_is_named_even_if_its_bits_hid_the_change(tmp_path):
    bodies = [
        "O[i] = A[i, 0]",
        "O[i] = A[i, 0] + F(0)",
        *["O[i] = A[i, 0] * (F(1) + F(0.0000000298023223876953125))"] * 2,
    ]
    for at, body in enumerate(bodies):
        (tmp_path / f"{at}_pass.tir").write_text(rows(body) + "\n" * at)
    (found,) = api.check(tmp_path)
    assert (found.bad, found.error.notes[:1]) == (2, WIDE)


def test_an_index_that_needs_its_rounding_is_no_fault_and_is_not_passed_over():
    text = rows('O[i] = A[i, T.Cast("int32", T.ceil(T.Cast("float32", i // 8 + 950) * F(0.1)))]')
    found = verdict(text.replace("O[i] = ", "O[i] = 0 + "), text)
    assert (found.error, "cannot be compared in wide arithmetic" in found.warnings[0].message) == (None, True)


# Atomics

ADD, MAX = (f"T.atomic_{name}_elem_op(T.access_ptr(N[0], 1, 3), A[tx])" for name in ("add", "max"))
DRAW = "T.atomic_add_ret_elem_op(T.access_ptr(N[{}], 1, 3), 1)"


def atomics(body, reverse=False):
    body = f"tx = 63 - t\n{body}" if reverse else f"tx = t\n{body}"
    text = tiles(indent(body, 0), A=((64,), "int32"), N=((64,), "int32"), O=((64,), "int32"))
    return text.replace("tx = T.launch_thread", "t = T.launch_thread")


@pytest.mark.parametrize(
    ("body", "unjudged"),
    [
        (f"{ADD}\nO[tx] = 0", []),
        (f"O[tx] = {DRAW.format('tx')}", []),
        (f"O[tx] = {DRAW.format(0)}", ["O"]),
        (f"O[tx] = 0\nif {DRAW.format(0)} % 2 == 0:\n    O[tx] = 1", ["O"]),
        (f"if t < 32:\n    {ADD}\nelse:\n    {MAX}\nO[tx] = 0", ["N"]),
    ],
    ids=["sum", "own_counter", "ticket", "branch", "two_operators"],
)
def test_what_turns_on_the_order_of_atomics_is_neither_blamed_nor_passed_in_silence(body, unjudged):
    found = verdict(atomics(body, reverse=True), atomics(body))
    messages = [
        f"`{name}` is not compared: it may depend on the order in which threads run this atomic" for name in unjudged
    ]
    assert (found.error, [each.message for each in found.warnings]) == (None, messages)


def test_values_that_agree_in_one_order_are_not_passed_in_silence_either():
    source = atomics(f"O[tx] = {DRAW.format(0)}")
    assert [each.message[:34] for each in verdict(source, source).warnings] == ["`O` is compared for only one order"]


def test_a_counter_is_compared_although_its_tickets_are_not():
    source = atomics(f"O[tx] = {DRAW.format(0)}")
    assert "`N[0]`" in verdict(source.replace("3), 1)", "3), 2)"), source).error.message


def test_a_stage_that_is_right_in_only_one_order_gets_a_warning():
    theirs = atomics(
        f"S = T.alloc_shared((1,), 'int32')\nif tx == 0:\n    S[0] = 0\nT.tvm_storage_sync('shared')\nO[tx] = {DRAW}"
    )
    found = verdict(theirs.replace("N[{}]", "S[0]"), atomics("O[tx] = tx"))
    assert (found.error, found.warnings[0].message[:34]) == (None, "`O` is compared for only one order")


def test_the_order_of_a_float_sum_is_only_rounding():
    def text(index):
        body = f"T.atomic_add_elem_op(T.access_ptr(O[0], 1, 3), T.exp(A[{index}] * T.float32(0.1)))"
        return tiles(body, 1024, A=(1024,), O=(1,))

    found = verdict(text("1023 - tx"), text("tx"))
    assert (found.error, found.warnings) == (None, [])
