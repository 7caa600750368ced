"""TileLang's spellings of `cp.async`, `ldmatrix` and `stmatrix`."""

import numpy as np
import pytest
from helpers import assert_values, check, fault, is_blamed, kernel, reread, tiles, whole_numbers
from hopper_programs import on_hopper

from irtool import api

HALVES = ((32, 8), "float16")
ENDS = 'T.tvm_access_ptr(T.type_annotation("float16"), row.data, tx * 8, 1, 2), T.access_ptr(A[tx, 0], 1, 1)'


def copying(call):
    body = f"""
        row = T.alloc_shared((256,), "float16")
        {call}
        T.ptx_commit_group()
        T.ptx_wait_group(0)
        for i in range(8):
            B[tx, i] = row[tx * 8 + i]
    """
    return tiles(body, 32, A=HALVES, B=HALVES)


@pytest.mark.parametrize("operands", [f"{ENDS}, 8", f'"float16", {ENDS}, 16', f"{ENDS}, 16", f"{ENDS}, 8, tx < 32"])
def test_a_copy_counts_elements_or_bytes(operands):
    a = whole_numbers(*HALVES)
    assert "[%0], [%1], 16" in api.emit(check(copying(f"T.ptx_cp_async({operands})"), {"A": a}, {"B": a}))


@pytest.mark.parametrize(
    ("operands", "code"), [(f'"float16", {ENDS}, 8', "uninitialized"), (f"{ENDS}, 3", "unsupported")]
)
def test_another_count(operands, code):
    assert fault(api.run, api.parse(copying(f"T.ptx_cp_async({operands})")), {"A": whole_numbers(*HALVES)})[0] == code


def test_a_kernel_without_its_host_has_flat_parameters():
    text = """
@T.prim_func
def main(Keep: T.handle("int8", "global"), A: T.handle("float16", "global"), B: T.handle("float16", "global")):
    Keep_1 = T.decl_buffer((32,), "int8", data=Keep)
    B_1 = T.decl_buffer((256,), "float16", data=B)
    tx = T.launch_thread("threadIdx.x", 32)
    row = T.alloc_shared((256,), "float16")
    A_1 = T.Buffer((tx * 8 + 1,), "float16", data=A)
    T.ptx_cp_async(T.address_of(row[tx * 8]), T.address_of(A_1[tx * 8]), 8, Keep_1[tx] != T.int8(0))
    T.ptx_commit_group()
    T.ptx_wait_group(0)
    B_1[tx * 8:tx * 8 + 8] = row[tx * 8:tx * 8 + 8]
"""
    body = "for i, j in T.grid(32, 8):\n    B[i, j] = T.if_then_else(Keep[i], A[i, j], T.float16(0))"
    source = kernel(body, Keep=((32,), "bool"), A=HALVES, B=HALVES)
    assert not is_blamed(text, source)
    assert is_blamed(text.replace("!=", "=="), source)


def moving(count, loads_transposed, stores_transposed, word="T.pack_b16(x[{0}], x[{0} + 1])"):
    words = ", ".join(word.format(2 * at) for at in range(count))
    body = f"""
        tile = T.alloc_shared((2, 32, 8), "float16")
        x = T.alloc_local((8,), "float16")
        for i in range(8):
            tile[0, tx, i] = A[tx, i]
            tile[1, tx, i] = T.float16(0)
        T.tvm_storage_sync("shared")
        T.ptx_ldmatrix({loads_transposed}, {count}, T.address_of(tile[0, tx, 0]), T.address_of(x[0]))
        T.ptx_stmatrix({stores_transposed}, {count}, T.address_of(tile[1, tx, 0]), {words})
        T.tvm_storage_sync("shared")
        for i in range(8):
            B[tx, i] = tile[1, tx, i]
    """
    return reread(api.parse(on_hopper(body, 32, A=HALVES, B=HALVES)))


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize(("load", "store"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_stmatrix_undoes_ldmatrix(count, load, store):
    a = whole_numbers(*HALVES)
    matrices = a.reshape(4, 8, 8) * (np.arange(4) < count)[:, None, None]
    expected = matrices.swapaxes(1, 2) if load != store else matrices
    assert_values(api.run(moving(count, load, store), {"A": a}), {"B": expected.reshape(32, 8)})


def test_stmatrix_takes_any_word_and_is_not_emitted():
    a, module = whole_numbers(*HALVES), moving(4, 0, 0, "T.pack_b16(x[{0} + 1], x[{0}]) | T.uint32(0) * T.uint32(tx)")
    assert_values(api.run(module, {"A": a}), {"B": a.reshape(-1, 2)[:, ::-1].reshape(32, 8)})
    assert fault(api.emit, module)[0] == "unsupported"
