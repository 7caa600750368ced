"""Kernels of TVM's value operators, each with its inputs and with outputs that plain Python has worked out."""

from fractions import Fraction
from math import floor

import numpy as np
from helpers import kernel, whole_numbers

from irtool.interp.float8 import values_of
from irtool.ir.types import find_dtype

LANES = "T.Ramp(0, 1, 4)"
THREADS = 'tx = T.launch_thread("threadIdx.x", 32)\n'


def around_ties(float8, dtype):
    """Return a float8 type's values, the ties between them and their neighbours, and what is out of its range."""
    table = values_of(find_dtype(float8)).astype("float64")
    exact = np.unique(np.abs(table[np.isfinite(table)]))
    ties = ((exact[1:] + exact[:-1]) / 2).astype(dtype)
    beyond = [exact[-1] * 1.02, exact[-1] * 1.2, 1e30, np.inf, 1e-30, 0]
    given = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond], dtype=dtype)
    return np.concatenate([given, -given, [np.nan]], dtype=dtype)


def rows(expressions, dtype, **inputs):
    """Return a kernel that stores each expression to a row of `B`, and its inputs."""
    body = THREADS + "".join(f"B[{at}, tx] = {each}\n" for at, each in enumerate(expressions))
    params = {name: (array.shape, array.dtype.name) for name, array in inputs.items()}
    return kernel(body, **params, B=((len(expressions), 32), dtype)), inputs


def fixed_point():
    X, Y = whole_numbers(32, "int32", 1, -(2**20), 2**20), whole_numbers(32, "int32", 2, 2**30, 2**31 - 1)
    X[:2], Y[:2], S = (4, -4), 2**30, np.arange(32, dtype="int32") % 9 - 2
    calls = ["T.q_multiply_shift(X[tx], Y[tx], 31, S[tx])", "T.q_multiply_shift(X[tx], Y[tx], 31, -2)"]
    calls += [
        f"T.q_multiply_shift_per_axis(X[tx], Y[tx], tx % 4, tx % 3, 31, T.bool({flag}), T.bool(True))"
        for flag in (True, False)
    ]
    shifts = S, [-2] * 32, np.arange(32) % 4 - np.arange(32) % 3, -(np.arange(32) % 3)
    want = [
        [
            floor(int(x) * int(y) * Fraction(2) ** int(s - 31) + Fraction(1, 2))
            for x, y, s in zip(X, Y, row, strict=True)
        ]
        for row in shifts
    ]
    return *rows(calls, "int32", X=X, Y=Y, S=S), {"B": want}


def dot_products():
    X, U = whole_numbers((32, 4), "int8", 1, -128, 127), whole_numbers((32, 4), "uint8", 2, 0, 255)
    calls = [
        f'T.dp4a("int32", X[tx, {LANES}], X[31 - tx, {LANES}], tx)',
        f'T.call_pure_extern("int32", "__dp4a", X[tx, {LANES}], U[tx, {LANES}], 0)',
        'T.call_pure_extern("int32", "__dp4a", Signed[tx], Unsigned[tx], -5)',
    ]
    mixed = (X.astype(int) * U).sum(axis=1)
    want = [(X.astype(int) * X[::-1]).sum(axis=1) + np.arange(32), mixed, mixed - 5]
    return *rows(calls, "int32", X=X, U=U, Signed=X.view("int32")[:, 0], Unsigned=U.view("uint32")[:, 0]), {"B": want}


def halves_of_vectors():
    A = np.arange(128, dtype="float32").reshape(32, 4)
    halves = f'T.vectorhigh("float32x2", A[tx, {LANES}]), T.vectorlow("float32x2", A[tx, {LANES}] * A[tx, {LANES}])'
    text = kernel(f'{THREADS}B[tx, 0:4] = T.vectorcombine("float32x4", {halves})', A=(32, 4), B=(32, 4))
    return text, {"A": A}, {"B": np.hstack([A[:, 2:], A[:, :2] ** 2])}


def bit_counts():
    A = np.array([0, *(3**at % 2**64 for at in range(0, 60, 2)), 2**64 - 1], "uint64")
    calls = [
        'T.Cast("uint64", T.call_pure_extern("int32", "__clzll", A[tx]))',
        'T.Cast("uint64", T.call_pure_extern("int32", "__clz", T.Cast("int32", A[tx])))',
        'T.Cast("uint64", T.call_extern("int32", "__popc", T.Cast("uint32", A[tx])))',
        'T.call_pure_extern("uint64", "__popcll", A[tx])',
        "A[tx] ^ T.large_uint_imm(T.uint32(5), T.uint32(2147483648))",
    ]
    want = [
        [64 - a.bit_length(), 32 - (a % 2**32).bit_length(), (a % 2**32).bit_count(), a.bit_count(), a ^ 2**63 + 5]
        for a in A.tolist()
    ]
    return *rows(calls, "uint64", A=A), {"B": np.array(want, "uint64").T}


def library_calls():
    A = np.arange(-16, 16, dtype="float32") / 2
    meanings = {
        '"roundf", A[tx]': np.sign(A) * np.floor(np.abs(A) + 0.5),
        '"nearbyintf", A[tx]': [round(a) for a in A.tolist()],
        '"fmaxf", A[tx], T.float32("nan")': A,
        '"ldexpf", A[tx], tx - 8': A * 2.0 ** (np.arange(32) - 8),
        '"__powf", T.Select(A[tx] < T.float32(0.0), A[tx], T.float32(4.0)), T.float32(2.0)': np.where(
            A < 0, np.nan, 16
        ),
    }
    calls = [f'T.call_pure_extern("float32", {call})' for call in meanings]
    return *rows(calls, "float32", A=A), {"B": list(meanings.values())}


def cuda_shuffles():
    lanes = np.arange(32, dtype="int32")
    calls = [f"T.cuda.__shfl{way}_sync(T.cuda.__activemask(), A[tx], 3, 32)" for way in ("", "_up", "_down", "_xor")]
    want = [[3] * 32, np.where(lanes < 3, lanes, lanes - 3), np.where(lanes > 28, lanes, lanes + 3), lanes ^ 3]
    return *rows(calls, "int32", A=lanes), {"B": want}


def undefined_padding():
    A, B = whole_numbers(20), whole_numbers((2, 32), seed=1)
    padding = 'T.Cast("float32", T.undef())'
    text, _ = rows([f"T.if_then_else(tx < 20, A[tx], {padding}) * T.float32(2.0)", padding], "float32", A=A)
    return text, {"A": A, "B": B}, {"B": [[*2 * A, *B[0, 20:]], B[1]]}


def narrow_types():
    A = whole_numbers(32, low=-6, high=6)
    body = THREADS + 'B[tx] = T.Cast("int4", A[tx]) * T.int4(3)\nC[tx] = T.Cast("uint4", tx) + T.Cast("uint4", D[tx])\n'
    zero = 'T.Cast("tfloat32", A[tx] * T.float32(0.0))'
    body += f'E[tx] = T.Cast("float4_e2m1fn", A[tx]) + T.Cast("float4_e2m1fn", {zero})'
    D = whole_numbers(32, "int8", low=-8, high=7)
    params = {
        name: ((32,), dtype) for name, dtype in zip("BCDE", ("int4", "uint4", "int4", "float4_e2m1fn"), strict=True)
    }
    expected = {"B": (A * 3 + 8) % 16 - 8, "C": (np.arange(32) + D) % 16, "E": np.where(abs(A) == 5, A * 0.8, A)}
    return kernel(body, A=(32,), **params), {"A": A, "D": D}, expected


def random_words():
    """The known answer of Philox4x32-10 for a counter and a key of 0."""
    text, inputs = rows(['T.philox(T.uint64(0), T.uint64(0), T.Cast("uint64", tx % 4))'], "uint32")
    return text, inputs, {"B": [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8] * 8]}


def copies_that_arrive():
    body = (
        THREADS
        + """row = T.alloc_shared((32,))
landed = T.alloc_buffer((1,), "uint64", scope="shared.barrier", annotations={"barrier_init": [32]})
T.ptx_cp_async(T.address_of(row[tx]), T.address_of(A[tx]), 1)
T.ptx_cp_async_barrier_noinc(landed[0])
T.mbarrier_wait_parity(landed[0], 0)
B[tx] = row[31 - tx]"""
    )
    return kernel(body, A=(32,), B=(32,)), {"A": whole_numbers(32)}, {"B": whole_numbers(32)[::-1]}


ALL = (
    copies_that_arrive,
    narrow_types,
    random_words,
    fixed_point,
    dot_products,
    halves_of_vectors,
    bit_counts,
    library_calls,
    cuda_shuffles,
    undefined_padding,
)
