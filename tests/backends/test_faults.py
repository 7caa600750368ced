"""What compiled code does wrong ends in a diagnostic, and the next run works."""

import numpy as np
import pytest
from helpers import fault, kernel

from irtool import api

LAUNCH = 'tx = T.launch_thread("threadIdx.x", 64)\n'
ZEROS = {"A": np.zeros(64, "int32")}


def far(body, request):
    """A GPU faults only on an address that nothing is mapped at, and its driver maps many megabytes around a buffer."""
    return body.replace("65536", "33554432") if request.node.get_closest_marker("gpu") else body


def module(body, dtype="int32"):
    return api.parse(kernel(body, A=((64,), "int32"), B=((64,), dtype)))


@pytest.fixture(params=["emu", "c", "fake_gpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def compiled(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("B[tx * 65536 + A[tx]] = 1", "out-of-bounds"),
        ('assert A[tx] > 0, "no"\nB[tx] = 1', "illegal"),
        (
            "B[tx] = 0\nwhile A[tx] == 0:\n    B[tx] += 1\n    A[tx] = A[tx] * B[tx]",
            "limit",
        ),
        ("if tx != 9:\n    B[tx] = 1", "uninitialized"),
        ("B[tx] += 1", "uninitialized"),
        ("B[tx] = T.max(B[tx], A[tx])", "uninitialized"),
    ],
    ids=["address", "assertion", "hang", "unwritten", "sum_of_poison", "max_of_poison"],
)
def test_a_fault_is_reported_and_forgotten(body, code, compiled, request):
    limit = 0.5 if code == "limit" else 60  # a GPU that others share can take a second to report a fault
    assert fault(api.run, module(LAUNCH + far(body, request)), ZEROS, backend=compiled, time_limit=limit)[0] == code
    assert api.run(module(LAUNCH + "B[tx] = A[tx] + tx"), ZEROS, backend=compiled).arrays["B"].tolist() == [*range(64)]


def test_an_assertion_on_the_host_is_located(backend):
    text = kernel('assert n > 0, "few"\nassert n < 3, "many"\n' + LAUNCH + "B[tx] = n", B=((64,), "int32"), n="int32")
    code, message, place = fault(api.run, api.parse(text), {"n": np.array(5)}, backend=backend)
    assert (code, message, place.startswith("assert n < 3")) == ("illegal", "this assertion fails", True)


def test_a_value_that_equals_the_poison_is_still_a_value(backend):
    body = LAUNCH + 'if tx != 9:\n    B[tx] = T.Cast("uint8", T.Select(tx % 2 == 0, 255, 90))'
    results = api.run(module(body, "uint8"), ZEROS, backend=backend, allow_unwritten=True)
    assert np.flatnonzero(results.unwritten["B"]).tolist() == [9]
    assert results.arrays["B"][6:11].tolist() == [255, 90, 255, 0, 255]


@pytest.mark.parametrize("name", ["emu", "fake_gpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_fault_points_at_its_own_kernel(name, request):
    loops = [
        f'for {var} in T.thread_binding(64, thread="blockIdx.x"):\n    B[{index}] = 1\n'
        for var, index in (("i", "i"), ("j", "j * 65536 + A[j]"), ("k", "k"))
    ]
    code, _, place = fault(api.run, module(far("".join(loops), request)), ZEROS, backend=request.getfixturevalue(name))
    assert (code, place.startswith("for j")) == ("out-of-bounds", True)


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("B[tx + 1] = 1", "out-of-bounds", "thread 63 of block 0 reaches outside `B`"),
        ("B[tx] = A[tx + 1]", "out-of-bounds", "thread 63 of block 0 reaches outside `A`"),
        ("B[tx - 1] = 1", "out-of-bounds", "`main` writes outside `B`"),
        (
            "S = T.alloc_shared((60,), 'int32')\nS[tx] = 1\nB[tx] = S[tx % 60]",
            "out-of-bounds",
            "thread 63 of block 0 overruns an array, or makes a misaligned access",
        ),
        (
            "if tx > 3:\n    T.tvm_storage_sync('shared')",
            "divergent-barrier",
            "thread 4 of block 0 waits at a barrier that others do not reach",
        ),
        (
            "B[tx] = T.tvm_warp_shuffle(T.uint32(255), tx, 0, 32, 32)",
            "bad-shuffle",
            "thread 63 of block 0 is not in the mask that it gives",
        ),
        (
            "if tx != 40:\n    B[tx] = T.tvm_warp_shuffle(T.uint32(4294967295), tx, 0, 32, 32)\n"
            "T.tvm_storage_sync('shared')",
            "bad-shuffle",
            "thread 32 of block 0 waits for lanes that never make the same call",
        ),
    ],
)
def test_the_emulator_says_who_did_what(body, code, message, emu):
    assert fault(api.run, module(LAUNCH + body), ZEROS, backend=emu)[:2] == (code, message)


def test_the_emulator_shows_a_barrier_that_the_emitter_loses(emu, monkeypatch):
    from irtool.runtime import emu as backend

    text = LAUNCH + "S = T.alloc_shared((64,), 'int32')\nS[tx] = tx\nT.tvm_storage_sync('warp')\nB[tx] = S[tx ^ 1]"
    right = [at ^ 1 for at in range(64)]
    assert api.run(module(text), ZEROS, backend=emu).arrays["B"].tolist() == right
    build = backend.build
    monkeypatch.setattr(backend, "build", lambda text, *rest: build(text.replace("__syncwarp", "(void)"), *rest))
    assert api.run(module(text), ZEROS, backend=emu).arrays["B"].tolist() != right


@pytest.mark.parametrize("name", ["emu", "fake_gpu"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('for b in T.thread_binding(n, thread="blockIdx.y"):\n    B[0] = 1', "blockIdx.y has extent 70,000"),
        (LAUNCH + "S = T.alloc_shared((n,), 'int32')\nS[tx] = 1\nB[tx] = S[tx]", "a block needs 280,000 bytes"),
    ],
)
def test_a_launch_that_is_too_large_at_its_sizes_is_refused(body, message, name, request):
    text = kernel(body, B=((64,), "int32"), n="int32")
    code, said, _ = fault(api.run, api.parse(text), {"n": np.array(70000)}, backend=request.getfixturevalue(name))
    assert (code, said[: len(message)]) == ("limit", message)
