"""tfloat32 and the types of less than a byte, on the simulator and in emitted code."""

import shutil

import numpy as np
import pytest
from helpers import FRAGMENT, assert_values, check, fault, is_blamed, tiles, whole_numbers

from irtool import api

BACKENDS = ["sim", *["emu", "c"] * bool(shutil.which("c++"))]
FLOAT4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], "float32")


def everywhere(text, inputs, expected):
    check(text, inputs, expected)
    for backend in BACKENDS:
        assert_values(api.run(api.parse(text), inputs, backend=backend), expected)
    assert not is_blamed(text)


@pytest.mark.parametrize(("name", "lowest", "size"), [("int4", -8, 16), ("uint4", 0, 16), ("int2", -2, 4)])
def test_integers_wrap(name, lowest, size):
    x = whole_numbers((33,), "int8", low=lowest, high=lowest + size - 1)
    body = f'Y[tx] = X[tx] * X[32 - tx] + T.Cast("{name}", tx)\nZ[tx] = T.Cast("int32", X[tx] + X[tx])'
    text = tiles(body, 33, X=((33,), name), Y=((33,), name), Z=((33,), "int32"))
    wide = x.astype(int)
    expected = {"Y": wide * wide[::-1] + np.arange(33), "Z": 2 * wide}
    everywhere(text, {"X": x}, {key: (value - lowest) % size + lowest for key, value in expected.items()})


def test_an_input_must_fit():
    text = tiles("Y[tx] = X[tx]", 2, X=((2,), "int4"), Y=((2,), "int4"))
    assert fault(api.run, api.parse(text), {"X": np.array([1, 8])})[1] == "`X` is int4, which holds only -8 to 7"


def test_float4_saturates_and_takes_ties_to_even():
    x = np.array([0.25, 0.26, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 5.1, 100, np.inf, -2.5, -np.inf], "float32")
    text = tiles("T.copy(X, Y)", X=(13,), Y=((13,), "float4_e2m1fn"))
    everywhere(text, {"X": x}, {"Y": [0, 0.5, 1, 1, 2, 2, 4, 4, 6, 6, 6, -2, -6]})


def test_tfloat32_takes_ties_away_from_zero():
    x = (1 + np.array([1, 2, 3, 6, -2], "float32") * 2.0**-12) * np.array([1, 1, 1, -1, 1], "float32")
    body = 'x: T.custom[tfloat32] = T.Cast("custom[tfloat32]", X[tx])\nY[tx] = x * T.custom[tfloat32](1.0)'
    text = tiles(body, 5, X=(5,), Y=((5,), "custom[tfloat32]"))
    everywhere(text, {"X": x}, {"Y": [1, 1 + 2**-10, 1 + 2**-10, -1 - 2**-9, 1 - 2**-11]})


@pytest.mark.parametrize("scope", ["", "shared", "local"])
def test_memory_is_packed_from_the_low_bits_up(scope):
    x, own = whole_numbers((8,), "uint8", low=0, high=255), "own" if scope else "X"
    stage = f'own = T.alloc_buffer((8,), "uint8", scope="{scope}")\nT.copy(X, own)\n' * bool(scope)
    body = f'{stage}halves = T.decl_buffer((16,), "float4_e2m1fn", data={own}.data, scope="{scope}")\n'
    text = tiles(f'{body}Y[tx] = T.Cast("float32", halves[tx])', 16, X=((8,), "uint8"), Y=(16,))
    codes = np.stack([x & 15, x >> 4], 1).ravel()
    everywhere(text, {"X": x}, {"Y": FLOAT4[codes & 7] * np.where(codes & 8, -1, 1)})


def test_threads_store_to_the_parts_of_one_word():
    body = """
        parts = T.alloc_shared((32,), "uint4")
        words = T.decl_buffer((4,), "uint32", data=parts.data, scope="shared")
        parts[tx] = T.Cast("uint4", tx + tx // 16)
        T.copy(words, Y)
    """
    everywhere(tiles(body, 32, Y=((4,), "uint32")), {}, {"Y": [0x76543210, 0xFEDCBA98, 0x87654321, 0x0FEDCBA9]})


def test_a_product_of_int4():
    a = whole_numbers((16, 32), "int8", low=-8, high=7)
    body = f"""
        a = T.alloc_shared((16, 32), "int4")
        c = T.alloc_buffer((16, 16), "int32", {FRAGMENT})
        T.copy(A, a)
        T.gemm(a, a, c, transpose_B=True, clear_accum=True)
        T.copy(c, C)
    """
    everywhere(tiles(body, A=((16, 32), "int4"), C=((16, 16), "int32")), {"A": a}, {"C": a.astype(int) @ a.T})


def test_a_float8_may_be_infinite():
    text = tiles('Y[tx] = T.infinity("float8_e5m2")', 1, Y=((1,), "float8_e5m2"))
    check(text, {}, {"Y": [np.inf]})
