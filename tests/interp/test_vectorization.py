"""Loops whose iterations run at once, as an array axis, give the bits that they give one iteration at a time."""

import random

import numpy as np
import pytest
from helpers import assert_values, fault, indent, kernel, nest, seeds, whole_numbers

from irtool import api
from irtool.interp import loops
from irtool.interp.vectorization import Vectorizer


def as_written(text, inputs, **options):
    return api.run(api.parse(text), inputs, "none", **options).arrays


UPDATES = [
    "B[{i}] = B[{i}] + {x}",
    "B[{i}] = {x} + B[{i}] - {y}",
    "B[{i}] = B[{i}] * {x}",
    "B[{i}] = T.max(B[{i}], {x})",
    "B[{i}] = T.min({x}, B[{i}])",
    "B[{i}] = {x}",
    "B[{i}] = {x} - B[{i}]",
    "B[{i}] = B[{i}] * {y} + {x}",
    "B[{i}] = B[{i}] + {x}\nB[{i}] = B[{i}] + {y}",
    "B[{i}] = B[{i}] + {x}\nC[{j}] = C[{j}] + {y}",
    "B[{i}] = B[{i}] + {x}\nC[{j}] = B[{i}]",
    "B[{i}] = B[{j}] + {x}",
    "u: T.let = B[{i}] + {x}\nv: T.let = C[{i}] + {y}\nB[{i}] = u\nC[{i}] = v",
    "if {x} > B[{i}]:\n    B[{i}] = {x}\n    C[{i}] = {y}",
    "if {x} > {y}:\n    B[{i}] = B[{i}] + {x}\nelse:\n    B[{i}] = B[{i}] * {y}",
    "own = {x}\nfor m in range(7):\n    own = own + A[m, 0]\nB[{i}] = B[{i}] + own",
    "P[{k}] = {x}\nL[{k}] = L[{k}] + P[{k}]",
    "P[{k}] = {x}\nL[{i}] = T.max(L[{i}], P[{k}])",
    "L[{i}] = L[{i}] + {x}\nif {y} > 0:\n    L[{i}] = L[{i}] - {y}",
    "L[{i}] = L[{i}] + {x}\nB[{j}] = L[{k}]",
    "if {x} > 2:\n    B[{i}] = {y}\n    break",
    "if {x} > 0:\n    continue\nL[{i}] = L[{i}] + {y}",
    "n = 0\nwhile n < {i} % 3:\n    n = n + 1\n    C[{j}] = C[{j}] + {x}",
    "B[{i}] = B[{i}] + T.if_then_else(a < 3 and {y} > 0, A[a + 9, b], {x})",
    'with T.sblock("B"):\n    vi = T.axis.spatial(12, a % 5)\n    vk = T.axis.reduce(12, b)\n'
    "    with T.init():\n        B[vi] = 1\n    B[vi] = B[vi] + A[vi, vk]",
]


def drawn_nest(seed):
    draw = random.Random(seed)
    dtype = draw.choice(["float32", "float16", "bfloat16", "int32"])
    indices = ["a", "b", "c", "0", "(a + b) % 12", "a // 2", "I[b]", "(b + t) % 12", "t"]
    fields = {name: draw.choice(indices) for name in "ijk"}
    fields |= {name: f"A[{draw.choice(indices)}, {draw.choice(indices)}]" for name in "xy"}
    body = draw.choice(UPDATES).format(**fields)
    owner = draw.choice("abc")
    for var, outer in (("c", "b"), ("b", "a"), ("a", "t")):
        body = f'P = T.alloc_local((12,), "{dtype}")\n' * (var == owner and "P[" in body) + body
        if draw.random() < 0.25:
            body = f"if ({var} + {draw.choice([outer, 't', '0'])}) % 3 != 1:\n{indent(body)}"
        body = nest([(var, draw.choice([1, 3, 7, 12, f"{outer} + 1"]), "")], body)
    each = nest([("m", 12, "")], "{}")
    body = f'L = T.alloc_local((12,), "{dtype}")\n{each.format("L[m] = 1")}{body}{each.format("O[t, m] = L[m]")}'
    body = nest([("t", draw.choice([1, 4]), draw.choice(["", "threadIdx.x"]))], body)
    row, data = ((12,), dtype), np.random.default_rng(seed).standard_normal((14, 12)) * 3
    data = (data * (np.abs(data) > 0.5)).astype(dtype.replace("bfloat16", "float32"))
    inputs = {"A": data[2:], "B": data[0], "C": data[1], "I": whole_numbers(12, "int32", seed, 0, 11)}
    inputs["O"] = np.zeros((4, 12), data.dtype)
    return kernel(body, A=((12, 12), dtype), B=row, C=row, I=((12,), "int32"), O=((4, 12), dtype)), inputs


@pytest.mark.parametrize("seed", seeds(400))
def test_a_drawn_nest_gives_the_bits_of_its_serial_run(seed, monkeypatch):
    text, inputs = drawn_nest(seed)
    monkeypatch.setattr(loops, "_POINTS", (1 << 16, 100, 20)[seed % 3])
    at_once = as_written(text, inputs)
    monkeypatch.setattr(Vectorizer, "plan", lambda self, loop: None)
    for name, want in as_written(text, inputs).items():
        np.testing.assert_array_equal(at_once[name], want, err_msg=text)
        np.testing.assert_array_equal(np.signbit(at_once[name])[want == 0], np.signbit(want)[want == 0], err_msg=text)


@pytest.mark.parametrize("update", UPDATES[:6])
def test_a_long_accumulation_takes_little_more_work_than_it_has_terms(update):
    body = nest([("k", 1 << 16, "")], update.format(i=0, x="A[k]", y="A[0]"))
    a, want = np.resize(np.float32([1, -1, -1]), 1 << 16), {"B": np.ones(1, np.float32)}
    results = as_written(kernel(body, A=a.shape, B=(1,)), {"A": a, **want}, max_work=1 << 18)
    terms = [1 + a.sum(), 1 + (a - 1).sum(), a.prod(), 1, -1, a[-1]]
    assert results["B"].item() == terms[UPDATES.index(update)]


def test_a_fault_in_one_of_many_iterations_names_its_element():
    text = kernel("for i, k in T.grid(8, 9):\n    B[i] = B[i] + A[i, k + i // 7]", A=(8, 9), B=(8,))
    assert fault(as_written, text, {"A": np.ones((8, 9)), "B": np.ones(8)}) == (
        "out-of-bounds",
        "A[7, 9] is outside `A`, whose shape is (8, 9)",
        "A[i, k + i // 7]",
    )


def test_a_term_that_is_poison_spoils_only_its_own_sum():
    body = """
        W = T.alloc_buffer((2, 9))
        S = T.alloc_buffer((2,))
        for k in range(17):
            W[k // 9, k % 9] = 1
        for i in range(2):
            S[i] = 0
            for k in range(9):
                S[i] = S[i] + W[i, k]
        B[0] = S[{}]
    """
    assert as_written(kernel(body.format(0), B=(1,)), {})["B"].item() == 9
    assert fault(as_written, kernel(body.format(1), B=(1,)), {})[0] == "uninitialized"


@pytest.mark.parametrize("threads", ["", "threadIdx.x"])
def test_a_long_argmax_keeps_the_first_of_its_ties(threads):
    update = """
        with T.sblock("J"):
            k = T.axis.reduce(1 << 20, step * 256 + tx)
            with T.init():
                J[0] = -1
                B[0] = T.float32("-inf")
            if A[k] > B[0]:
                J[0] = k
                B[0] = A[k]
    """
    a = np.random.default_rng(0).integers(0, 1000, 1 << 20).astype("float32")
    text = kernel(nest([("step", 4096, ""), ("tx", 256, threads)], update), A=(1 << 20,), B=(1,), J=((1,), "int32"))
    assert as_written(text, {"A": a})["J"].item() == a.argmax()


def test_iterations_that_depend_on_each_other_run_in_order():
    text = kernel("for i, j in T.grid(3, 7):\n    A[i, j + 1] = A[i, j] * 2 + A[(i + 2) % 3, j]", A=((3, 8), "int32"))
    a = np.arange(24, dtype="int32").reshape(3, 8)
    got = as_written(text, {"A": a})["A"]
    for i, j in np.ndindex(3, 7):
        a[i, j + 1] = a[i, j] * 2 + a[i - 1, j]
    assert got.tolist() == a.tolist()


def test_rows_inside_a_loop_over_time_keep_their_own_variables():
    body = """
        for t in range(3):
            if t != 1:
                for i in range(4 - t):
                    own = T.alloc_buffer((1,), scope="local")
                    own[0] = A[i, 0]
                    for k in range(5):
                        own[0] = own[0] + A[i, k]
                        A[i, k] = own[0]
    """
    module, a = api.parse(kernel(body, A=(4, 5))), whole_numbers((4, 5))
    want = a.copy()
    for rows in (4, 2):
        want[:rows] = want[:rows, :1] + want[:rows].cumsum(1)
    assert api.check(module, {"A": a})[0].error is None
    assert_values(api.run(module, {"A": a}, "none"), {"A": want})
