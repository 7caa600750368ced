"""Local scalars with which the host steers its launches."""

import numpy as np
import pytest
from helpers import check, fault, indent, kernel, nest

from irtool import api

ADD = "A[b, t] = A[b, t] + width"
SWEEP = nest([("b", "8 // width", "blockIdx.x"), ("t", 2, "threadIdx.x")], ADD)
LAUNCH = f'b = T.launch_thread("blockIdx.x", 8 // width)\nt = T.launch_thread("threadIdx.x", 2)\n{ADD}'
THRICE = [("i", 3, "")]
STEERED = {
    "while": f"width = 1\nwhile width < 8:\n{indent(SWEEP)}    width = width * 2",
    "for": "width = 1\n" + nest(THRICE, f"if i > 0:\n    width = width * 2\nif width < 9:\n{indent(LAUNCH)}"),
    "set once": 'count = T.alloc_local((1,), "int32")\ncount[0] = 3\n'
    + nest([("i", "count[0]", "")], f"width: T.let = 1 << i\n{SWEEP}"),
    "through a let": "step = 0\n" + nest(THRICE, f"width: T.let = 1 << step\nstep = step + 1\n{SWEEP}"),
}
WANT = np.repeat([[7], [7], [3], [3], [1], [1], [1], [1]], 2, axis=1)


@pytest.mark.parametrize("target", ["cuda", "c"])
@pytest.mark.parametrize("name", STEERED)
def test_a_scalar_steers_launches(name, target):
    check(kernel(STEERED[name], A=(8, 2)), {"A": np.zeros((8, 2))}, {"A": WANT}, target=target)


def test_a_scalar_that_comes_from_the_device_cannot():
    text = kernel(f'width = 1\nwidth = T.Cast("int32", A[0, 0])\n{SWEEP}', A=(8, 2))
    assert fault(api.lower, api.parse(text))[1] == "the number of threads must be known before the kernel starts"


def test_a_kernel_cannot_read_the_hosts_memory():
    body = 'n = T.alloc_buffer((1,), "int32", scope="host")\nn[0] = 1\n' + nest([("b", 2, "blockIdx.x")], "A[b] = n[0]")
    assert fault(api.run, api.parse(kernel(body, A=(2,))))[:2] == (
        "illegal",
        "a kernel cannot reach `n`, which is the host's",
    )
