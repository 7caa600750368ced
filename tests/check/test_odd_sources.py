"""Sources at the edge of making sense get a verdict, not a crash."""

import pytest
from helpers import fault, kernel, nest

from irtool import api


def verdict(text, **options):
    (only,) = api.check(api.parse(text), **options)
    return only.error and only.error.code


def test_a_fault_before_a_reduction_is_reported_once():
    block = """
        with T.sblock("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            B[vi] = T.reduce_argmax(B[vi], A[vi, vk], vk)
    """
    body = "for i in range(2):\n    B[i] = 0\n" + nest([("i", 3, "blockIdx.x"), ("k", 4, "threadIdx.x")], block)
    assert verdict(kernel(body, A=(2, 4), B=((2,), "int32"))) == "out-of-bounds"


def test_a_reduction_among_no_threads():
    block = """
        with T.sblock("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0
            B[vi] = B[vi] + A[vi, vk]
    """
    assert verdict(kernel(nest([("i", 2, ""), ("k", 0, "threadIdx.x")], block), A=(2, 2), B=(2,))) is None


def test_an_init_with_no_update():
    block = """
        with T.sblock("B"):
            vi = T.axis.spatial(5, tx * 3 + (s * 3 + t) // 2)
            vk = T.axis.reduce(2, (s * 3 + t) % 2)
            T.where(tx * 3 + (s * 3 + t) // 2 < 5)
            with T.init():
                B[vi] = 1
            unused = B[vi] + vk
    """
    assert verdict(kernel(nest([("tx", 2, "threadIdx.x"), ("s", 2, ""), ("t", 3, "")], block), B=(5,))) is None


def test_a_mask_of_64_lanes_is_stored_in_32_bits():
    text = kernel('tx = T.launch_thread("threadIdx.x", 40)\nB[tx] = T.tvm_warp_activemask()', B=((40,), "uint32"))
    assert api.run(api.parse(text), target="rocm").arrays["B"].tolist() == [2**32 - 1] * 40


@pytest.mark.parametrize("statement", ["T.fill(F[0:8], 0)", "T.copy(A[0:8], F[0:8])"])
def test_a_tile_operation_that_no_thread_comes_to(statement):
    body = f"""
        tx = T.launch_thread("threadIdx.x", 32)
        F = T.alloc_buffer((8,), "float32", scope="local.fragment")
        if tx >= 32:
            {statement}
    """
    assert fault(api.lower, api.parse(kernel(body, A=(8,)))) == (
        "unsupported",
        "no thread comes to this tile operation",
        statement,
    )
