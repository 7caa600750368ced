"""Pairing another compiler's parameters with the source's."""

import pytest
from helpers import is_blamed, kernel

from irtool import api


def difference(a, b, c, order, shapes=((8,), (8,), (8,))):
    """Return `c = a - b` on the first 8 elements, with the parameters in some order."""
    params = list(zip((a, b, c), shapes, strict=True))
    return kernel(f"for i in range(8):\n    {c}[i] = {a}[i] - {b}[i]", **dict(params[at] for at in order))


def finding(text, source):
    (verdict,) = api.check(api.parse(text), against=api.parse(source))
    return verdict.error


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("X W Y", "X_1 W_1 Y_1"),
        ("X W Y", "var_X W_handle Y_ptr"),
        ("X W Y", "X_handle_1 var_W_2 Y"),
        ("X W Y", "X other Y"),
        ("X_1 W_1 Y", "X W Y"),
        ("X X_1 Y", "X X_1 Y"),
        ("X X_1 Y", "X_1 X_1_1 Y_1"),
        ("X X_1 Y", "X_2 X_1_1 Y_1"),
    ],
)
def test_names_pair_parameters_in_any_order(old, new):
    source, (a, b, c) = difference(*old.split(), (0, 1, 2)), new.split()
    assert finding(difference(a, b, c, (1, 0, 2)), source) is None
    assert finding(difference(b, a, c, (0, 1, 2)), source).code == "mismatch"


def test_shapes_and_types_pair_what_names_do_not():
    shapes = (8,), (16,), (24,)
    assert not is_blamed(difference("p", "q", "r", (2, 0, 1), shapes), difference("A", "B", "C", (0, 1, 2), shapes))
    source = kernel("for i, j in T.grid(2, 4):\n    B[i, j] = A[i, j]", A=((2, 4), "int8"), B=((2, 4), "int32"))
    assert not is_blamed(kernel("for i in range(8):\n    q[i] = p[i]", q=((8,), "int32"), p=((8,), "int8")), source)


def test_position_pairs_the_rest_if_nothing_has_moved():
    source = difference("A", "B", "C", (0, 1, 2))
    assert finding(difference("p", "q", "C", (0, 1, 2)), source) is None
    assert finding(difference("p", "q", "C", (1, 0, 2)), source).code == "mismatch"


def test_an_ambiguous_pairing_is_an_error():
    error = finding(difference("p", "q", "C", (2, 0, 1)), difference("A", "B", "C", (0, 1, 2)))
    assert error.message == "the pairing of parameters is ambiguous: `p` may be the source's `A` or `B`"
    assert error.source.locate(error.labels[0][0][0])[0] == 2


def test_scalars_are_paired_likewise():
    source = kernel("B[0] = A[0] * a + b", A=(1,), B=(1,), a="float32", b="float32")
    params = {"b_1": "float32", "a_1": "float32", "A": (1,), "B": (1,)}
    assert not is_blamed(kernel("B[0] = A[0] * a_1 + b_1", **params), source)
    assert is_blamed(kernel("B[0] = A[0] * b_1 + a_1", **params), source)


def test_renamed_sizes_reach_a_flattened_parameter():
    source = kernel(
        "n = T.int32()\nm = T.int32()\nfor i, j in T.grid(n, m):\n    B[i, j] = A[j]", A=("m",), B=("n", "m")
    )
    body = "n_1 = T.int32()\nm_1 = T.int32()\nfor i in range(n_1 * m_1):\n    out[i] = row[i % m_1]"
    assert finding(kernel(body, out=("n_1 * m_1",), row=("m_1",)), source) is None
