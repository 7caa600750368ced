"""wmma: its values at every stage, what lowering makes of its buffers, and its faults."""

import re

import numpy as np
import pytest
from helpers import assert_values, barriers, check, fault, is_blamed, tiles
from matrix_programs import SYNC, WMMA, numbers, scheduled_wmma, wmma

from irtool import api
from irtool.analysis.limits import byte_size
from irtool.ir.nodes import Alloc
from irtool.ir.traverse import walk


@pytest.mark.parametrize(("dtype", "total", "shape"), WMMA)
@pytest.mark.parametrize("orders", ["row col row", "col row col"])
def test_each_type_shape_and_order(dtype, total, shape, orders):
    text, inputs, expected = wmma(dtype, total, shape, orders)
    assert_values(api.run(api.parse(text), inputs, "none"), expected)


def test_a_launch_at_every_stage():
    check(*wmma("float16", "float32", (32, 8, 16)))


def test_a_schedule_s_buffers_shrink_to_one_step_and_keep_their_padding():
    lowered = check(*scheduled_wmma())
    sizes = {
        each.buffer.name: byte_size(each.buffer) for each in walk(lowered.functions[0].body) if type(each) is Alloc
    }
    shared = (31 * 40 + 32) * 2
    assert sizes == {"A_shared": shared, "B_shared": shared, "A_tiles": 512, "B_tiles": 512, "C_tiles": 2048}
    assert barriers(lowered) == ["shared", "shared"]


def test_padding_that_would_misalign_the_rows_is_left_out():
    text, inputs, expected = scheduled_wmma()
    check(text.replace("[[0, 0, 16, 8]]", "[[0, 0, 16, 3]]"), inputs, expected, from_stage=-2)


def test_fragments_that_are_numbered_in_another_way():
    text, inputs, expected = scheduled_wmma()
    for symbol, value in zip("pqr", (2, 1, 3), strict=True):
        text = re.sub(
            rf'"?\b{symbol} \* 32"?|\b{symbol}(?= \* 2|, thread|, annot)',
            lambda found, value=value: str(value * (32 if "32" in found[0] else 1)),
            text.replace("'", '"'),
        )
    text = re.sub(
        r"(\w)\.elem_offset // \w\.strides\[0\] // 16 \* \(\w\.strides\[0\] // 16\)",
        r"\1.elem_offset // \1.strides[0] * \1.strides[0] // 256",
        text,
    )
    check(text, inputs, expected, from_stage=-2)


def test_check_finds_a_fragment_that_is_loaded_in_the_wrong_order():
    source, wrong = (wmma("float16", "float16", (16, 16, 16), f"row {order} row")[0] for order in ("col", "row"))
    assert not is_blamed(source)
    assert is_blamed(wrong, source)


def test_a_product_is_rounded_once():
    text, inputs, _ = wmma("float16", "float16", (16, 16, 16))
    inputs = {"A": np.ones_like(inputs["A"]), "B": np.ones_like(inputs["B"]), "C": np.full_like(inputs["C"], 2048)}
    assert api.run(api.parse(text), inputs).arrays["C"][0, 0, 0] == 2064  # in float16, 2048 + 1 is 2048


FILL = "T.tvm_fill_fragment(c.data, 16, 16, 16, 0, 1)"


def stored(*lines, threads=32, place="T.address_of(tile[0, 0]), 24"):
    """A warp stores ones to shared memory, where the lanes read the transpose."""
    store = f'T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, {place}, "row_major")'
    head = 'c = T.alloc_buffer((256,), scope="wmma.accumulator")', "tile = T.alloc_shared((16, 24))"
    body = [
        *head,
        *(line.replace("STORE", store) for line in lines),
        "for i in range(16):",
        "    if tx < 16:",
        "        B[tx, i] = tile[i, tx]",
    ]
    return api.parse(tiles("\n".join(body), threads, B=(16, 16)))


@pytest.mark.parametrize("barrier", [SYNC, 'T.tvm_storage_sync("warp")'])
def test_a_barrier_orders_a_fragment_s_store(barrier):
    assert_values(api.run(stored(FILL, "STORE", barrier), {}), {"B": np.ones((16, 16))})


@pytest.mark.parametrize(
    ("module", "code", "words"),
    [
        (lambda: stored(FILL, "STORE"), "race", "two threads race on `tile[0, 1]`"),
        (lambda: stored("STORE", SYNC), "uninitialized", "an undefined value reaches the output `B`"),
        (lambda: stored(FILL, "if tx < 31:", "    STORE", SYNC), "bad-shuffle", "only some of a warp's 32 lanes"),
        (lambda: stored(FILL, "STORE", SYNC, threads=16), "bad-shuffle", "only some of a warp's 32 lanes"),
        (lambda: stored(FILL, "STORE", SYNC, threads=1), "unsupported", "needs a warp"),
        (lambda: stored(FILL, "STORE", place="T.address_of(tile[0, tx % 2 * 8]), 24"), "bad-shuffle", "other operands"),
        (
            lambda: stored(FILL, "STORE", SYNC, place="T.address_of(tile[0, 2]), 24"),
            "out-of-bounds",
            "starts at 8 bytes",
        ),
        (lambda: stored(FILL, "STORE", SYNC, place="tile.data, 22"), "out-of-bounds", "has a stride of 88 bytes"),
        (
            lambda: stored(FILL, "STORE", SYNC, place="T.address_of(tile[1, 0]), 24"),
            "out-of-bounds",
            "is outside `tile`",
        ),
        (lambda: stored(FILL.replace("16, 0,", "16, 1,")), "out-of-bounds", "is outside `c`"),
        (lambda: stored(FILL, "c[0] = T.float32(2.0)"), "unsupported", "cannot be used one by one"),
        (lambda: stored(FILL.replace("16, 16, 16", "32, 8, 16"), "STORE"), "unsupported", "fragments of another type"),
        (lambda: stored(FILL.replace("16, 16, 16", "16, 16, 8")), "unsupported", "float32 for m16n16k8"),
        (lambda: stored(FILL.replace("c.data", "tile.data")), "unsupported", "whose scope is not wmma.matrix_a"),
    ],
)
def test_faults(module, code, words):
    found, message, _ = fault(api.run, module(), {})
    assert (found, words in message) == (code, True), message


def test_an_undefined_row_of_a_factor_spoils_only_that_row():
    body = f"""
    tile = T.alloc_shared((16, 16), "float16")
    out = T.alloc_shared((16, 16))
    a = T.alloc_buffer((256,), "float16", scope="wmma.matrix_a")
    b = T.alloc_buffer((256,), "float16", scope="wmma.matrix_b")
    c = T.alloc_buffer((256,), scope="wmma.accumulator")
    tile[tx // 16, tx % 16] = A[tx // 16, tx % 16]
    {SYNC}
    T.tvm_load_matrix_sync(a.data, 16, 16, 16, 0, tile.data, 16, "row_major")
    T.tvm_fill_fragment(b.data, 16, 16, 16, 0, 1)
    {FILL}
    T.tvm_mma_sync(c.data, 0, a.data, 0, b.data, 0, c.data, 0)
    T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, out.data, 16, "row_major")
    {SYNC}
    B[tx] = out[tx // 16 + FIRST, tx % 16]
    """
    A = numbers((2, 16), "float16")
    good, bad = (api.parse(tiles(body.replace("FIRST", first), 32, A=((2, 16), "float16"), B=(32,))) for first in "01")
    assert_values(api.run(good, {"A": A}), {"B": A.sum(axis=1).repeat(16) + 1})
    assert fault(api.run, bad, {"A": A})[0] == "uninitialized"


@pytest.mark.parametrize(("dtype", "target", "sm"), [("bfloat16", "cuda:sm_75", 80), ("float16", "c", 70)])
def test_a_target_that_lacks_the_instruction(dtype, target, sm):
    code, message, _ = fault(api.emit, api.parse(wmma(dtype, "float32", (16, 16, 16))[0]), target=target)
    assert (code, message) == ("unsupported", f"`T.tvm_load_matrix_sync` needs sm_{sm} or later, not {target}")
