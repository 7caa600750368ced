"""Bulk copies: their boxes, swizzles and descriptors, and the hardware's rules for them."""

import numpy as np
import pytest
from helpers import assert_values, fault, reread, whole_numbers
from hopper_programs import on_hopper, tensor_map

from irtool import api


def run(text, inputs):
    return api.run(reread(api.parse(text)), inputs, "none")


def floats(name, shape, box, swizzle=0, steps=None):
    return tensor_map(name, shape, box, swizzle, kind=7, size=4, steps=steps)


def loading(call, count, shape):
    """Return a kernel that copies to `B` what a load has put in `tile`."""
    body = f"""
        tile = T.alloc_shared(({count + 32},), "float32")
        full = T.alloc_shared((1,), "uint64")
        if tx == 0:
            T.ptx_init_barrier_thread_count(full[0], 1)
            T.ptx_arrive_barrier_expect_tx(full[0], {count * 4})
            {call}
        T.tvm_storage_sync("shared")
        T.mbarrier_wait_parity(full[0], 0)
        for i in range({count // 32}):
            B[i * 32 + tx] = tile[i * 32 + tx]
    """
    return on_hopper(body, 32, A=shape, B=(count,))


def storing(call, after="", wait="T.tma_store_wait(0, T.bool(True))"):
    body = f"""
        tile = T.alloc_shared((32,), "float32")
        tile[tx] = A[tx]
        T.fence_proxy_async()
        T.tvm_storage_sync("shared")
        if tx == 0:
            {call}
            T.tma_store_arrive()
            {wait}
            {after}
    """
    return on_hopper(body, 32, A=(32,), B=(6, 12))


def box_load(descriptor, coordinates, start=0):
    return f"T.tma_load({descriptor}, full[0], T.address_of(tile[{start}]), {coordinates}, 0)"


@pytest.mark.parametrize(("swizzle", "columns"), [(0, 12), (1, 8), (2, 16), (3, 32)])
def test_a_box_is_padded_with_zeros_and_swizzled(swizzle, columns):
    a = whole_numbers((2, 10, 24), low=1, high=999)
    text = loading(box_load(floats("A", a.shape, (1, 16, columns), swizzle), "4, -2, 1"), 16 * columns, a.shape)
    lines = np.pad(a[1], ((2, 4), (0, 12)))[:, 4 : 4 + columns].reshape(-1, 8, 4)
    expected = [line[np.arange(8) ^ at % (1 << swizzle)] for at, line in enumerate(lines)]
    assert_values(run(text, {"A": a}), {"B": np.ravel(expected)})


def test_a_box_may_skip_rows():
    a = whole_numbers((12, 8))
    text = loading(box_load(floats("A", a.shape, (7, 8), steps=(2, 1)), "0, 3"), 32, a.shape)
    assert_values(run(text, {"A": a}), {"B": a[3:10:2].ravel()})


@pytest.mark.parametrize(("stride", "first", "offsets"), [(1, 0, (0, 0)), (1, 23, (2, 1)), (2, 4, (1, 2))])
def test_im2col_takes_the_windows_of_a_padded_convolution(stride, first, offsets):
    a = whole_numbers((3, 5, 6, 4), low=1, high=999)
    padded = np.pad(a, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = padded[:, offsets[0] :, offsets[1] :][:, :5:stride, :6:stride]
    n, h, w = np.unravel_index(first, windows.shape[:3])
    numbers = f"4, 6, 5, 3, 4, 16, 96, 480, 1, {stride}, {stride}, 1, -1, -1, -1, -1, 16, 4, 0, 0, 2, 0"
    coordinates = f"0, {w * stride - 1}, {h * stride - 1}, {n}, {offsets[1]}, {offsets[0]}"
    call = box_load(f"T.create_tma_im2col_descriptor(7, 4, A.data, {numbers})", coordinates)
    text = loading(call.replace("tma_load", "tma_load_im2col"), 64, a.shape)
    assert_values(run(text, {"A": a}), {"B": windows.reshape(-1, 4)[first : first + 16].ravel()})


def test_a_load_of_adjacent_bytes():
    a = whole_numbers((4, 24))
    text = loading("T.tma_load(T.address_of(tile[0]), T.address_of(A[1, 4]), full[0], 128, 0)", 32, a.shape)
    assert_values(run(text, {"A": a}), {"B": a.ravel()[28:60]})


@pytest.mark.parametrize("adds", [0, 1])
def test_stores_are_clipped_and_may_add(adds):
    inputs = {"A": whole_numbers(32), "B": whole_numbers((6, 12), seed=1)}
    boxed, flat = inputs["B"].copy(), inputs["B"].copy()
    boxed[3:, 8:] = boxed[3:, 8:] * adds + inputs["A"].reshape(4, 8)[:3, :4]
    flat.ravel()[12:44] = flat.ravel()[12:44] * adds + inputs["A"]
    call = f"T.tma_store({floats('B', (6, 12), (4, 8))}, T.address_of(tile[0]), 8, 3, {adds}, 0)"
    assert_values(run(storing(call), inputs), {"B": boxed})
    call = f"T.tma_store(T.address_of(B[1, 0]), T.address_of(tile[0]), 128, {adds}, 0)"
    assert_values(run(storing(call), inputs), {"B": flat})


def test_a_wait_for_the_reading_does_not_cover_the_target():
    inputs = {"A": whole_numbers(32), "B": whole_numbers((6, 12), seed=1)}
    call, after = "T.tma_store(T.address_of(B[0, 0]), T.address_of(tile[0]), 128, 0, 0)", "B[5, 0] = B[0, 0]"
    assert fault(run, storing(call, after), inputs)[:2] == (
        "race",
        "an asynchronous copy may still be writing `B[0, 0]`",
    )
    assert run(storing(call, after, "T.tma_store_wait(0, T.bool(False))"), inputs).arrays["B"][5, 0] == inputs["A"][0]


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        (box_load(floats("A", (4, 24), (4, 8)), "0, 0", start=8), "illegal", "multiple of 128 bytes"),
        (box_load(floats("A", (4, 22), (4, 8)), "0, 0"), "illegal", "strides must be multiples of 16"),
        (box_load(floats("A", (4, 24), (16, 2)), "0, 0"), "illegal", "multiple of 16 bytes, not 8"),
        (box_load(floats("A", (4, 24), (2, 16), 1), "0, 0"), "illegal", "longer than its swizzle"),
        (box_load(floats("A", (4, 24), (4, 8)), "0"), "illegal", "of this rank"),
        (box_load(floats("A", (8, 24), (4, 8)), "0, 2"), "out-of-bounds", "is outside `A`"),
        (box_load(floats("A", (4, 24), (4, 8), 3), "0, 0"), "unsupported", "shorter than its swizzle"),
        (box_load("T.create_tma_descriptor(7, 2, A.data, 24, 4)", "0, 0"), "unsupported", "of 5 operands"),
        (box_load(floats("A", (4, 24), (4, 8)), "0, 0").replace("full", "tile"), "type", "a barrier is a uint64"),
        (box_load(floats("A", (4, 24), (4, 8)), "0, 0")[:-1] + ", use_2cta=1)", "unsupported", "`use_2cta`"),
        (box_load(floats("A", (4, 24), (4, 8)), "0, 0", "T.Broadcast(0, 2)"), "unsupported", "scattered elements"),
        (f"kept: T.handle = {floats('A', (4, 24), (4, 8))}", "unsupported", "create_tma_descriptor"),
        ("T.tma_load(T.address_of(tile[0]), T.address_of(A[0, 1]), full[0], 128, 0)", "illegal", "multiple of 16"),
    ],
)
def test_what_the_hardware_refuses(call, code, words):
    found, message, _ = fault(run, loading(call, 32, (4, 24)), {"A": whole_numbers((4, 24))})
    assert (found, words in message) == (code, True)


MADE = 'T.call_packed("__tvm_tensormap_create_tiled", A_desc, 7, 2, A, 24, 4, 4, 96, 8, 4, 1, 1, 0, 0, 2, 0)'
SPLIT = f"""
@I.ir_module
class Module:
    @T.prim_func
    def main(A_handle: T.handle, B: T.Buffer((32,), "float32")):
        A_desc = T.handle("uint8x128", "grid_constant")
        A = T.handle("float32", "global")
        T.func_attr({{"target": T.target("cuda -arch=sm_90"), "tma_descriptor_args": {{A_desc: [A_desc, 7, 2, A]}}}})
        A_1 = T.match_buffer(A_handle, (4, 24), data=A)
        A_desc = T.tvm_stack_alloca("tvm_ffi_any", 16)
        {MADE}
        Module.kernel(A_desc, B.data)

    @T.prim_func
    def kernel(A_desc: T.handle("uint8x128", "grid_constant"), B: T.handle("float32", "global")):
        B_1 = T.decl_buffer((32,), data=B)
        tx = T.launch_thread("threadIdx.x", 32)
        tile = T.alloc_shared((32,), "float32")
        full = T.alloc_buffer((1,), "uint64", scope="shared.barrier")
        if T.tl_shuffle_elect(0):
            T.prefetch_tma_descriptor(A_desc)
            T.ptx_init_barrier_thread_count(full[0], 1)
            T.ptx_arrive_barrier_expect_tx(full[0], 128)
            T.tma_load(A_desc, full[0], T.address_of(tile[0]), 8, 0, 0)
        T.tvm_storage_sync("shared")
        T.mbarrier_wait_parity(full[0], 0)
        B_1[tx] = tile[tx]
"""
_FULL = 'full = T.alloc_buffer((1,), "uint64", scope="shared.barrier")'
OLDER = (
    SPLIT.replace(f'A_desc = T.tvm_stack_alloca("tvm_ffi_any", 16)\n        {MADE}', "LET")
    .replace("LET", f'with T.LetStmt(T.tvm_stack_alloca("tvm_ffi_any", 16), var=A_desc):\n            {MADE}')
    .replace(_FULL, "T.create_barriers(1)")
    .replace("full[0]", "T.get_mbarrier(0)")
    .replace("T.prefetch_tma_descriptor(", 'T.call_extern("handle", "tl::prefetch_tma_descriptor", ')
)


def test_a_descriptor_may_be_made_from_widened_constants():
    a = whole_numbers((4, 24))
    text = SPLIT.replace("A_desc, 7, 2, A, 24", 'A_desc, T.Cast("int64", 7), T.Cast("int64", 2), A, 24')
    assert_values(run(text, {"A_1": a}), {"B": a[:, 8:16].ravel()})


@pytest.mark.parametrize("text", [SPLIT, OLDER], ids=["0.1.16", "0.1.7"])
def test_the_host_makes_the_descriptor(text):
    a = whole_numbers((4, 24))
    assert_values(run(text, {"A_1": a}), {"B": a[:, 8:16].ravel()})
    assert fault(run, text.replace("T.mbarrier_wait_parity(", "pass  # "), {"A_1": a})[0] == "race"
    assert fault(api.parse, text.replace(MADE, "pass"))[0] == "unsupported"


def test_the_stages_of_an_older_release_before_its_barriers_count_bytes():
    a, listed = whole_numbers((4, 24)), OLDER.replace("T.create_barriers(1)", "T.create_list_of_mbarrier(1)")
    assert fault(api.parse, listed)[0] == "unsupported"
    call = box_load(floats("A", a.shape, (4, 8)), "8, 0").replace("full[0]", "0")
    body = f'tile = T.alloc_shared((32,))\nif tx == 0:\n    {call}\nT.tvm_storage_sync("shared")\nB[tx] = tile[tx]'
    assert_values(run(on_hopper(body, 32, A=a.shape, B=(32,)), {"A": a}), {"B": a[:, 8:16].ravel()})
