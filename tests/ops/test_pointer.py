"""Pointers in all their spellings, and the variables that a matched buffer binds."""

import numpy as np
import pytest
from helpers import assert_values, check, fault, kernel, reread, tiles, whole_numbers

from irtool import api

A = whole_numbers((8, 32))
COPY = """
row = T.alloc_shared((128,))
{}
T.ptx_cp_async("float32", row.data, tx * 4, {}, 16)
T.ptx_commit_group()
T.ptx_wait_group(0)
for i in range(4):
    B[tx * 4 + i] = row[tx * 4 + i]
"""


@pytest.mark.parametrize(
    ("declaration", "pointer"),
    [
        ("", "A.data, 64 + tx * 4"),
        ("", "A, 64 + tx * 4"),
        ("", "T.address_of(A[2, 0]), tx * 4"),
        ("", "T.address_of(A[2 + tx // 8, tx % 8 * 4]), 0"),
        ("", 'A.access_ptr("r", offset=64), tx * 4'),
        ("", 'T.tvm_access_ptr(T.type_annotation("float32"), A.data, 64 + tx * 4, 4, 1), 0'),
        ("", 'T.tvm_access_ptr(T.type_annotation("uint8"), A, 256, 512, 1), tx * 16'),
        ("V = T.decl_buffer((4, 32), data=A.data, elem_offset=64)", "V.data, V.elem_offset + tx * 4"),
        ("V = T.decl_buffer((4, 32), data=A.data, elem_offset=64)", 'V.access_ptr("r"), tx * 4'),
        ('V = T.decl_buffer((64,), "float32x4", data=A.data)', "V.data, 16 + tx"),
        ("V = T.decl_buffer((128,), data=T.address_of(A[2, 0]))", "V.data, tx * 4"),
        ('p: T.handle("float32") = T.address_of(A[2, 0])', "p, tx * 4"),
    ],
)
def test_the_ways_to_write_one_address(declaration, pointer):
    check(tiles(COPY.format(declaration, pointer), 32, A=(8, 32), B=(128,)), {"A": A}, {"B": A[2:6].ravel()})


def in_blocks(outer, inner, value):
    body = f"""
    for tx in T.thread_binding(2, thread="threadIdx.x"):
        with T.sblock("outer"):
            {outer}
            for j in range(4):
                with T.sblock("inner"):
                    T.reads(M[1:3, j * 4:j * 4 + 4])
                    {inner}
                    B[tx, j] = {value}
    """
    return kernel(body, A=(8, 32), B=(2, 4))


OUTER = 'M = T.match_buffer(A[tx * 4:tx * 4 + 4, 8:24], (4, 16), strides=("s0", "s1"), offset_factor=1)'
INNER = 'N = T.match_buffer(M[1:3, j * 4:j * 4 + 4], (2, 4), strides=("t0", "t1"), offset_factor=1)'


def test_a_match_of_a_region_of_a_match():
    check(in_blocks(OUTER, INNER, "N[1, 3]"), {"A": A}, {"B": A[2::4, 11:24:4]})


@pytest.mark.parametrize("outer", [OUTER, "M = T.match_buffer(A[tx * 4:tx * 4 + 4, 8:24], (4, 16))"])
def test_a_match_binds_the_strides_and_the_offset_of_the_memory(outer):
    text = in_blocks(outer, INNER, 'T.Cast("float32", N.elem_offset * 100 + N.strides[0] * N.strides[1])')
    offsets = (np.arange(2)[:, None] * 4 + 1) * 32 + 8 + np.arange(4) * 4
    check(text, {"A": A}, {"B": offsets * 100 + 32})


def test_a_match_binds_variables_that_are_declared_as_sizes():
    body = """
    rows, step, start = T.int32(), T.int32(), T.int32()
    for tx in T.thread_binding(2, thread="threadIdx.x"):
        with T.sblock("first"):
            M = T.match_buffer(A[tx:tx + 3, 4:8], (rows, 4), strides=(step, 1), elem_offset=start)
            B[tx, 0] = rows * 1000 + step + start
        with T.sblock("second"):
            M = T.match_buffer(A[0:2, 0:4], (rows, 4))
            B[tx, 1] = rows
    """
    text = kernel(body, A=(8, 32), B=((2, 2), "int32"))
    assert not api.parse(text).functions[0].sizes
    check(text, {"A": A}, {"B": [[3036, 2], [3068, 2]]})


def test_a_size_that_has_a_value_is_not_bound_again():
    body = """
    for tx in T.thread_binding(1, thread="threadIdx.x"):
        with T.sblock("row"):
            M = T.match_buffer(A[1:2, 0:n], (1, n), strides=(n, 1))
            B[0] = M[0, n - 1]
    """
    check(kernel(body, A=(8, "n"), B=(1,)), {"A": A}, {"B": [A[1, 31]]})


def test_a_parameter_s_offset_is_symbolic_if_it_is_asked_for():
    text = """
@T.prim_func(s_tir=True)
def main(a: T.handle, B: T.Buffer((1,), "int32")):
    A = T.match_buffer(a, (4,), offset_factor=1)
    B[0] = A.elem_offset
"""
    module = reread(api.parse(text))
    assert_values(api.run(module, {"A": A[0, :4], "A_elem_offset": np.array(3)}, "none"), {"B": [3]})


def test_what_is_no_pointer_is_refused():
    assert fault(api.parse, tiles(COPY.format("", "3, 0"), 32, B=(128,)))[::2] == ("unsupported", "3")


@pytest.mark.parametrize("start", ["A", "A.data"])
def test_a_buffer_and_its_data_print_as_written(start):
    """TVM tells the two apart."""
    module = api.parse(tiles(COPY.format("", f"{start}, tx * 4"), 32, A=(8, 32), B=(128,)))
    assert f", {start}, tx * 4, 16)" in api.text(reread(module))
