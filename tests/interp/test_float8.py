"""The float8 types on the simulator, against their definitions."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import check, fault, kernel, nest, reread
from number_programs import around_ties

from irtool import api
from irtool.interp.numerics import convert, from_memory, to_memory
from irtool.ir.types import FLOAT8S, find_dtype

CODES = np.arange(256, dtype="uint8")
# The bits of the fraction, the bias, and the largest finite value.
DEFINITIONS = {
    "float8_e4m3fn": (3, 7, 448),
    "float8_e4m3": (3, 7, 448),
    "float8_e5m2": (2, 15, 57344),
    "float8_e3m4": (4, 3, 15.5),
    "float8_e4m3fnuz": (3, 8, 240),
    "float8_e4m3b11fnuz": (3, 11, 30),
    "float8_e5m2fnuz": (2, 16, 57344),
}


def magnitudes(name):
    """Return the finite values from 0 up, in the order of their codes."""
    bits, bias, highest = DEFINITIONS[name]
    exponent, fraction = np.arange(128) >> bits, np.arange(128) % 2**bits / 2**bits
    values = np.where(exponent, 1 + fraction, 2 * fraction) * 2.0 ** (exponent - bias)
    return values[values <= highest]


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_ties_go_to_even_and_large_values_saturate(name, source):
    dtype, exact, given = find_dtype(name), magnitudes(name), around_ties(name, source)[:-1]
    distances = np.abs(np.minimum(np.abs(given.astype("float64")), exact[-1])[:, None] - exact)
    is_nearest = distances == distances.min(axis=1, keepdims=True)
    codes = (is_nearest * (2 - np.arange(len(exact)) % 2)).argmax(axis=1)
    is_negative = np.signbit(given) & ((codes > 0) | (not name.endswith("uz")))
    np.testing.assert_array_equal(convert(given, dtype), np.copysign(exact[codes], given))
    np.testing.assert_array_equal(to_memory(convert(given, dtype), dtype), codes + 128 * is_negative)
    assert dtype.highest == exact[-1]


def test_a_scale_factor_takes_the_magnitude_and_rounds_up():
    given = np.array([1, 1.01, -3, 0, np.inf, np.nan], "float32")
    np.testing.assert_array_equal(convert(given, find_dtype("float8_e8m0fnu")), [1, 2, 4, 2.0**-127, 2.0**127, np.nan])


@pytest.mark.parametrize("name", FLOAT8S)
def test_a_copy_through_views_keeps_every_bit(name):
    body = f"""
        X = T.decl_buffer((256,), "{name}", data=A.data)
        Y = T.decl_buffer((256,), "{name}", data=B.data)
        for i in range(256):
            Y[i] = X[i]
    """
    text = kernel(body, A=((256,), "uint8"), B=((256,), "uint8"))
    np.testing.assert_array_equal(api.run(api.parse(text), {"A": CODES}, "none").arrays["B"], CODES)
    assert np.isnan(from_memory(CODES, find_dtype(name))).any()


def test_inputs_travel_as_float32_and_are_rounded():
    text = kernel(nest([("i", 4, "threadIdx.x")], "B[i] = A[i]"), A=((4,), "float8_e5m2"), B=((4,), "float8_e5m2"))
    got = api.run(api.parse(text), {"A": np.array([0.3, 1e6, -np.inf, np.nan], "float32")}).arrays["B"]
    assert got.dtype == np.float32
    np.testing.assert_array_equal(got, [0.3125, 57344, -np.inf, np.nan])


def test_an_unscheduled_quantisation_lowers_and_runs():
    body = """
        for i, j in T.grid(4, 64):
            with T.sblock("quantise"):
                vi, vj = T.axis.remap("SS", [i, j])
                Q[vi, vj] = T.Cast("float8_e4m3fn", A[vi, vj] * T.float32(100.0))
        for i, j in T.grid(4, 64):
            with T.sblock("largest"):
                vi, vj = T.axis.remap("SR", [i, j])
                with T.init():
                    M[vi] = T.min_value("float8_e4m3fn")
                M[vi] = T.max(M[vi], Q[vi, vj])
    """
    text = kernel(body, A=(4, 64), Q=((4, 64), "float8_e4m3fn"), M=((4,), "float8_e4m3fn"))
    A = np.random.default_rng(0).standard_normal((4, 64), "float32") * np.float32([[0.01], [0.1], [1], [10]])
    Q = convert(A * np.float32(100), find_dtype("float8_e4m3fn"))
    check(text, {"A": A}, {"Q": Q, "M": Q.max(axis=1)})


def test_two_float8_types_do_not_mix():
    text = kernel("B[0] = A[0] * B[0]", A=((1,), "float8_e5m2"), B=((1,), "float8_e4m3fn"))
    assert fault(api.parse, text)[:2] == ("type", "cannot mix float8_e5m2 and float8_e4m3fn")


@pytest.mark.parametrize("name", ["float6_e2m3fn", "float6_e3m2fn"])
@pytest.mark.parametrize("is_parameter", [True, False])
def test_types_of_six_bits_are_read_but_not_run(name, is_parameter):
    value = "A[i]" if is_parameter else f'T.Cast("{name}", A[i])'
    body = nest([("i", 8, "threadIdx.x")], f'B[i] = T.Cast("float32", {value} * T.{name}(2{".0" * ("f" in name)}))')
    module = reread(api.parse(text := kernel(body, A=((8,), name if is_parameter else "float32"), B=(8,))))
    assert api.text(module) == text
    for action in (api.run, api.emit):
        with pytest.raises(api.Diagnostic, match=name) as caught:
            action(module)
        assert caught.value.code == "unsupported"


def test_only_float8_values_import_ml_dtypes():
    script = "import sys; from irtool import api; api.emit(api.parse(sys.argv[1])); api.run(api.parse(sys.argv[2]));"
    texts = [kernel("B[0] = 1", B=((1,), dtype)) for dtype in ("float8_e5m2", "bfloat16")]
    subprocess.run([sys.executable, "-c", f"{script} assert 'ml_dtypes' not in sys.modules", *texts], check=True)
