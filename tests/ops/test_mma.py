"""`mma`, `ldmatrix` and warp memory: their values at every stage, their spellings and their faults."""

import numpy as np
import pytest
from helpers import assert_values, check, fault, is_blamed, kernel, reread, tiles
from matrix_programs import MMA, SYNC, in_warp_memory, ldmatrix, logical_accumulators, mma

from irtool import api


@pytest.mark.parametrize(("dtype", "total", "shape"), MMA)
def test_each_type_and_shape(dtype, total, shape):
    check(*mma(dtype, total, shape))


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_ldmatrix(count, is_transposed):
    check(*ldmatrix(count, is_transposed))


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_warp_memory_becomes_each_lane_s_registers(dtype):
    lowered = api.text(check(*in_warp_memory(dtype)))
    assert f'a = T.alloc_local(({8 if dtype == "float16" else 16},), "{dtype}")' in lowered


def test_accumulators_that_are_indexed_as_a_matrix():
    check(*logical_accumulators())


def test_a_float32_factor_keeps_ten_bits_of_its_fraction():
    text, inputs, _ = mma("float32", "float32", (16, 8, 4))
    inputs = {"A": np.full((16, 4), 1 + 2**-10 + 2**-11, "f"), "B": np.ones((4, 8), "f"), "C": 0 * inputs["C"]}
    assert_values(api.run(api.parse(text), inputs), {"C": np.full((16, 8), 4 + 2**-8)})


@pytest.mark.parametrize(("saturates", "want"), [(False, -(2**31) + 15), (True, 2**31 - 1)])
@pytest.mark.parametrize("where", ["sim", "emu"])
def test_integers_wrap_unless_they_saturate(saturates, want, where, request):
    text = mma("int8", "int32", (8, 8, 16))[0].replace("False", str(saturates))
    inputs = {"A": np.ones((8, 16), "int8"), "B": np.ones((16, 8), "int8"), "C": np.full((8, 8), 2**31 - 1, "int32")}
    results = api.run(api.parse(text), inputs, backend=request.getfixturevalue(where))
    assert_values(results, {"C": np.full((8, 8), want)})


def test_the_spellings_before_tvm_0_27():
    new = in_warp_memory("float16")[0].replace("ldmatrix(", 'ldmatrix("float16", ')
    old = new.replace("ptx_legacy.mma(", 'ptx_mma("float32", ').replace("ptx_legacy.ldmatrix", "ptx_ldmatrix")
    old = old.replace("cuda.mma_fill_legacy(", 'mma_fill("float32", ').replace("cuda.mma_store_legacy(", "mma_store(")
    assert api.text(reread(api.parse(old))) == api.text(api.parse(new))


def test_check_finds_a_matrix_that_is_not_transposed():
    source = in_warp_memory("float16")[0]
    assert not is_blamed(source)
    assert is_blamed(source.replace("ldmatrix(True", "ldmatrix(False"), source)


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (SYNC, "", "race", "two threads race on `tile"),
        ("% 32 * 8)", "% 31 * 8 + 4)", "out-of-bounds", "starts at 8 bytes"),
        ("% 32 * 8)", "% 32 * 8 + 8)", "out-of-bounds", "is outside `tile`"),
        ("own.data, 0", "own.data, 1", "out-of-bounds", "is outside `own`"),
        ("tile.data", "A.data", "unsupported", "not in shared memory"),
        ('".b16"', '".b8"', "unsupported", "`.b8` is not supported as `type`"),
        ('".b16", own.data, 0, ', "", "unsupported", "with 4 operands is not supported"),
    ],
)
def test_faults_of_ldmatrix(old, new, code, words):
    text, inputs, _ = ldmatrix(4, False)
    found, message, _ = fault(lambda: api.run(api.parse(text.replace(old, new)), inputs))
    assert (found, words in message) == (code, True), message


def test_lanes_that_point_at_no_row_may_point_anywhere():
    text, inputs, expected = ldmatrix(1, False)
    assert_values(api.run(api.parse(text.replace("% 32 * 8)", "% 32 * 8 + tx // 8 * 999)")), inputs), expected)


@pytest.mark.parametrize(
    ("old", "new"), [("m16n8k16", "m8n8k4"), ('"col"', '"row"'), ('"float16", "float32",\n', '"s4", "float32",\n')]
)
def test_an_instruction_with_no_layout_here_is_read_but_not_run(old, new):
    text, inputs, _ = mma("float16", "float32", (16, 8, 16))
    assert fault(api.run, reread(api.parse(text.replace(old, new))), inputs)[0] == "unsupported"


def test_a_lane_reads_another_s_warp_memory_which_only_runs():
    body = """
    ty = T.launch_thread("threadIdx.y", 2)
    held = T.alloc_buffer((32,), scope="warp")
    held[tx] = A[ty, tx]
    B[ty, tx] = held[31 - tx]
    """
    module, A = api.parse(tiles(body, 32, A=(2, 32), B=(2, 32))), np.arange(64, dtype="f").reshape(2, 32)
    assert_values(api.run(module, {"A": A}, "none"), {"B": A[:, ::-1]})
    assert fault(api.lower, module)[::2] == ("unsupported", "held[31 - tx]")


def test_an_update_of_warp_memory_outside_the_loop_over_lanes_is_made_once():
    body = """
    held = T.alloc_buffer((32,), scope="warp")
    for bx in T.thread_binding(1, thread="blockIdx.x"):
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            held[tx] = A[tx]
        for k in range(32):
            held[0] = held[0] + A[k]
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            B[tx] = held[tx]
    """
    A = np.arange(32, dtype="f")
    assert_values(api.run(api.parse(kernel(body, A=(32,), B=(32,))), {"A": A}, "none"), {"B": [A.sum(), *A[1:]]})
