"""What the steps of a tile statement may share, and what a thread's own values do to it."""

import numpy as np
import pytest
from helpers import FRAGMENT, check, fault, indent, tiles, whole_numbers

from irtool import api

A = whole_numbers(256)
EACH = "for i in T.parallel({}):\n    {}"


def on_a_tile(statements, scope=FRAGMENT):
    start = f'x = T.alloc_buffer(256, {scope})\nv = T.alloc_buffer(1, "int32", scope="local.var")\nT.copy(A, x)\n'
    return tiles(f"{start}{indent(statements, 0)}T.copy(x, B)", A=(256,), B=(256,))


def blamed(text):
    (verdict,) = api.check(api.parse(text), trials=4)
    return verdict.error and (verdict.bad, verdict.error.code)


@pytest.mark.parametrize("scope", [FRAGMENT, 'scope="shared"'])
@pytest.mark.parametrize(
    ("statement", "place"),
    [
        ("T.copy(x[0:255], x[1:256])", "x[1:256]"),
        ("for k in range(2):\n    T.copy(x[k + 100:k + 201], x[k:k + 101])", "x[k:k + 101]"),
        ("T.fill(x, x[3] + 1)", "x"),
        (EACH.format(255, "x[i + 1] = x[i]"), "x[i + 1]"),
        (EACH.format(256, "x[i] = x[255 - i]"), "x[i]"),
        (EACH.format(256, "x[i] = T.if_then_else(i > 0, x[i - 1], 0.0)"), "x[i]"),
        (EACH.format(256, "x[i // 8] = x[i // 8] + A[i]"), "x[i // 8]"),
    ],
)
def test_steps_that_depend_on_each_other_are_refused(statement, place, scope):
    text = on_a_tile(statement, scope)
    assert fault(api.lower, api.parse(text))[::2] == ("race", place)
    assert blamed(text) == (0, "race")


@pytest.mark.parametrize(
    "statement",
    [
        EACH.format(256, "if A[i] > 0:\n        x[0] = A[i]"),
        EACH.format(256, 'x[T.Cast("int32", A[i] > 0)] += 1'),
        "for k in range(1, 3):\n    T.copy(x[0:100], x[k:k + 100])",
        "v[0] = tx\n" + EACH.format(64, "x[i] = v[0]"),
        "if tx < 32:\n    v[0] = 1\nT.fill(x, v[0])",
    ],
)
def test_check_blames_the_input_for_what_only_a_run_shows(statement):
    assert blamed(on_a_tile(statement)) == (0, "race")


@pytest.mark.parametrize(
    ("statement", "want"),
    [
        ("T.copy(x[0:128], x[128:256])", np.tile(A[:128], 2)),
        ("T.fill(x, x[3])", np.full(256, A[3])),
        (EACH.format(128, "x[i * 2] = x[i * 2 + 1]"), np.repeat(A[1::2], 2)),
        (EACH.format(256, "if i < 128:\n        x[i] += x[i + 128]"), np.r_[A[:128] + A[128:], A[128:]]),
        (EACH.format(256, "if A[i] > 0:\n        x[0] = 7"), np.r_[7, A[1:]]),
        ("v[0] = tx\nv[0] = 2\n" + EACH.format(256, "x[i] += v[0]"), A + 2),
        ("v[0] = tx\n" + EACH.format(256, "v[0] = i\n    x[i] += v[0]"), A + np.arange(256)),
        (
            "if tx >= 32:\n    for k in range(2):\n        v[0] += 1\n" + indent(EACH.format(256, "x[i] += v[0]"), 2),
            A + 3,
        ),
        ("v[0] = tx // 32\nif v[0] == 1:\n" + indent(EACH.format(256, "x[i] += 1")), A + 1),
    ],
)
def test_steps_that_keep_apart(statement, want):
    text = on_a_tile(statement)
    check(text, {"A": A}, {"B": want})
    assert blamed(text) is None


def test_a_crew_that_turns_on_a_thread_s_data_is_refused():
    text = on_a_tile('v[0] = T.Cast("int32", A[tx])\nif v[0] > 0:\n    T.fill(x, 0)')
    assert fault(api.lower, api.parse(text))[::2] == ("unsupported", "T.fill(x, 0)")
