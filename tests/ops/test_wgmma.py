"""wgmma takes each element from the place that the PTX manual names."""

import numpy as np
import pytest
from helpers import assert_values, fault, reread, whole_numbers
from hopper_programs import ATTENTION, on_hopper

from irtool import api

SPANS = {0: 16, 1: 128, 2: 64, 3: 32}
NAMES = {"float16": "fp16", "float32": "tf32", "int8": "int8"}
FAR, NEAR = 4096, 1024


def laid_out(matrix, mode, is_k_major):
    """Return the memory of a factor whose rows are along M or N, and its descriptor's leading and stride offsets."""
    span, size = SPANS[mode], matrix.itemsize
    rows = matrix if is_k_major else matrix.T
    chunks = np.ascontiguousarray(rows).reshape(len(rows), -1, 16 // size)
    down, across = (NEAR, 2 * FAR) if is_k_major else (FAR * 2, NEAR)
    memory = np.zeros((1024, 16 // size), matrix.dtype)
    for row, chunk in np.ndindex(chunks.shape[:2]):
        core, within = divmod(chunk, span // 16)
        place = (row // 8 * down + core * across + row % 8 * span) // 16
        memory[place + (within ^ (row % 8 * span // 128))] = chunks[row, chunk]
    leading, stride = (down, across) if not is_k_major and mode == 0 else (across, down)
    return memory.ravel(), f"{mode}, {leading // 16}, {stride // 16}"


def product(dtype="float16", mode=1, is_k_major=True, n=24, scales="1, 1, 1"):
    depth, total = 32 // np.dtype(dtype).itemsize, "int32" if dtype == "int8" else "float32"
    a, b = whole_numbers((64, depth), dtype), whole_numbers((n, depth), dtype, seed=1)
    (left, of_a), (right, of_b) = laid_out(a, mode, is_k_major), laid_out(b, mode, is_k_major)
    types = f'"{NAMES[dtype]}", "{NAMES[dtype]}", "{total}"'
    text = on_hopper(
        f"""
        tile = T.alloc_shared((2, {left.size}), "{dtype}")
        sums = T.alloc_local(({n // 2},), "{total}")
        da = T.alloc_buffer((1,), "uint64", scope="local.descriptor.wgmma")
        db = T.alloc_buffer((1,), "uint64", scope="local.descriptor.wgmma")
        for i, j in T.grid(2, {left.size // 128}):
            tile[i, j * 128 + tx] = X[i, j * 128 + tx]
        for i in range({n // 2}):
            sums[i] = T.{total}(3)
        T.tvm_storage_sync("shared")
        T.initialize_wgmma_descriptor(da[0], T.address_of(tile[0, 0]), {of_a})
        T.initialize_wgmma_descriptor(db[0], T.address_of(tile[0, 0]), {of_b})
        T.warpgroup_arrive()
        T.fence_proxy_async()
        T.ptx_wgmma_ss("m64n{n}k{depth}", {is_k_major}, {is_k_major}, {types}, da.data, 0, db.data, 1024, sums.data, 0, {scales})
        T.warpgroup_commit_batch()
        T.warpgroup_wait(0)
        for i in range({n // 2}):
            C[tx // 32 * 16 + i % 4 // 2 * 8 + tx % 32 // 4, i // 4 * 8 + tx % 4 * 2 + i % 2] = sums[i]
        """,  # noqa: E501
        X=((2, left.size), dtype),
        C=((64, n), total),
    )
    return text, {"X": np.stack([left, right])}, a.astype(total) @ b.astype(total).T


def run(text, inputs):
    return api.run(reread(api.parse(text)), inputs, "none")


@pytest.mark.parametrize("mode", SPANS)
@pytest.mark.parametrize(("dtype", "is_k_major"), [("float16", False), *((each, True) for each in NAMES)])
def test_each_swizzle_and_major_axis(mode, dtype, is_k_major):
    text, inputs, expected = product(dtype, mode, is_k_major)
    assert_values(run(text, inputs), {"C": expected + 3})


@pytest.mark.parametrize(("scales", "sign", "start"), [("0, 1, 1", 1, 0), ("1, 0, 1", -1, 3), ("1, 0, 0", 1, 3)])
def test_the_scales(scales, sign, start):
    text, inputs, expected = product(scales=scales)
    assert_values(run(text, inputs), {"C": sign * expected + start})


def test_a_descriptor_may_be_set_to_one_buffer_and_then_to_another():
    inputs = {name: whole_numbers(shape, "float16") for name, shape in (("Q", (64, 16)), ("K", (48, 16)))}
    inputs["V"] = whole_numbers((16, 48), "float16", low=-1, high=1)
    first = "T.initialize_wgmma_descriptor(db[0], T.address_of(out[0, 0]), 1, 1, 1)\n        T.initialize_wgmma"
    assert_values(run(ATTENTION.replace("T.initialize_wgmma", first, 1), inputs), run(ATTENTION, inputs).arrays)


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("T.ptx_wgmma_ss", "if tx < 96:\n        T.ptx_wgmma_ss", "bad-shuffle"),
        ("db.data, 1024", "db.data, 1024 + tx % 2", "bad-shuffle"),
        ("db.data, 1024", "db.data, 2048", "out-of-bounds"),
        ("T.warpgroup_wait(0)", "T.warpgroup_wait(1)", "race"),
        ("T.fence_proxy_async()", "T.fence_proxy_async()\n    sums[5] = T.float32(0)", "race"),
        ('"fp16", "fp16"', '"fp16", "bf16"', "unsupported"),
        ("m64n24k16", "m64n24k8", "unsupported"),
        ("descriptor(db[0]", "descriptor(da[0]", "unsupported"),
    ],
)
def test_a_misuse(old, new, code):
    text, inputs, _ = product()
    assert fault(run, text.replace(old, new), inputs)[0] == code


def test_only_factors_of_16_bits_are_transposed():
    text, inputs, _ = product("int8")
    assert fault(run, text.replace("True, True", "True, False"), inputs)[0] == "unsupported"


def test_fences_and_waits_go_where_nothing_is_started():
    text = on_hopper("T.fence_proxy_async()\nA[tx] = T.float32(1)\nT.wait_wgmma(0)\nT.tma_store_wait()", A=(128,))
    plain = on_hopper("A[tx] = T.float32(1)", A=(128,))
    assert api.text(api.lower(api.parse(text)).module) == api.text(api.lower(api.parse(plain)).module)
