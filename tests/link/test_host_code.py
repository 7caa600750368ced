"""A module that is split into host and device functions runs from its host function."""

import numpy as np
import pytest
from helpers import fault, reread, whole_numbers
from split_modules import HOST, KERNEL, LAUNCH, LOWERED_LAUNCH, module, packed

from irtool import api
from irtool.diagnostics import Source

A = whole_numbers((5, 8))
HOSTS = {"plain": HOST, "packed": packed(), "on a stack": packed(LOWERED_LAUNCH)}


def run(*functions, **options):
    return api.run(api.parse(module(*functions)), {"A": A, "by": np.float32(3)}, **options).arrays["B"]


def as_written(text):
    return api.text(api.whole(api.read(Source("dump", text), None, {}, links=False)))


@pytest.mark.parametrize("host", HOSTS)
def test_it_runs_and_its_linked_text_reads_back(host):
    np.testing.assert_array_equal(run(HOSTS[host], KERNEL), 3 * A)
    (function,) = reread(api.parse(module(HOSTS[host], KERNEL))).functions
    assert [each.name for each in (*function.params, *function.sizes)] == ["A", "B", "by", "n"]


def test_it_is_emitted(emu):
    np.testing.assert_array_equal(run(packed(LOWERED_LAUNCH), KERNEL, backend=emu), 3 * A)


@pytest.mark.parametrize("host", HOSTS)
def test_as_written_it_keeps_its_calls_and_pointer_types(host):
    text = as_written(module(HOSTS[host], KERNEL))
    assert as_written(text) == text
    assert ('A_ptr: T.handle("float32", "global")' in text, '"scale_kernel"' in text) == (True, True)
    np.testing.assert_array_equal(api.run(api.parse(text), {"A": A, "by": np.float32(3)}).arrays["B"], 3 * A)


def test_a_kernel_alone_takes_buffers():
    inputs = {"A": A.ravel(), "by": np.float32(2), "n": np.int32(5)}
    np.testing.assert_array_equal(api.run(api.parse(KERNEL), inputs).arrays["B"], 2 * A.ravel())


def test_the_launch_decides_the_extents_and_not_the_kernel():
    assert fault(run, HOST.replace("n, n, 8,", "n, n, 9,"), KERNEL)[0] == "out-of-bounds"
    assert fault(run, HOST.replace("n, n, 8,", "n, n - 1, 8,"), KERNEL)[0] == "uninitialized"


def test_a_kernel_s_thread_loops_are_one_launch():
    """Outside a kernel function, the second loop would be a launch of its own, after all of the first."""
    first, _, _ = KERNEL.partition("        j = T.launch")
    body = """        with T.launch_thread("threadIdx.x", 8) as j:
            B[i * 8 + j] = A[i * 8 + j]
    with T.launch_thread("threadIdx.x", 8) as j:
        B[7 - j] = B[7 - j] * by
"""
    assert fault(run, HOST, first + body)[0] == "race"


def test_arguments_in_the_wrong_order_are_not_put_right():
    swapped = LOWERED_LAUNCH.replace("15, A.data", "15, B.data")
    assert fault(run, packed(swapped), KERNEL)[0] == "uninitialized"


def test_an_assertion_of_the_convention_is_run():
    assert fault(run, packed('assert n == 4, "rows"\n' + LAUNCH), KERNEL)[:2] == ("illegal", "this assertion fails")


def test_a_size_may_be_named_before_it_is_unpacked():
    early = packed().replace("    by: T.let", "    n = T.int32()\n    C = T.Buffer((n + 1,))\n    by: T.let")
    np.testing.assert_array_equal(run(early.replace("n: T.let[T.int32] =", "n ="), KERNEL), 3 * A)


WORKSPACE = """
W = T.decl_buffer((n * 8,), data=T.TVMBackendAllocWorkspace(2, 0, T.Cast("uint64", n * {}), 2, 32))
{}
{}
{}
"""
FIRST, SECOND = LAUNCH.replace("B.data", "W.data"), LAUNCH.replace("A.data", "W.data")
FREE = "if T.TVMBackendFreeWorkspace(2, 0, W.data) != 0:\n    T.tvm_throw_last_error()"


def test_a_workspace_has_the_bytes_that_are_asked_for_until_it_is_freed():
    np.testing.assert_array_equal(run(packed(WORKSPACE.format(32, FIRST, SECOND, FREE)), KERNEL), 9 * A)
    assert fault(run, packed(WORKSPACE.format(28, FIRST, SECOND, FREE)), KERNEL)[0] == "out-of-bounds"
    message = "`W` is used after its memory is freed"
    assert fault(run, packed(WORKSPACE.format(32, FIRST, FREE, SECOND)), KERNEL)[:2] == ("illegal", message)


def test_all_threads_share_what_the_host_passes_whatever_its_scope():
    kernel = KERNEL.replace("B[i * 8 + j] = A[i * 8 + j] * by", "A[0] = T.float32(j)\n        B[i * 8 + j] = A[0]")
    host = HOST.replace("    T.call_ffi", "    S = T.alloc_local((1,))\n    T.call_ffi").replace("A.data", "S.data")
    assert fault(run, host, kernel)[0] == "race"


@pytest.mark.parametrize(("size", "fits"), [(32, True), (28, False)])
def test_dynamic_shared_memory_must_fit_in_what_the_launch_gives(size, fits):
    kernel = KERNEL.replace('"threadIdx.x"]', '"threadIdx.x", "tirx.use_dyn_shared_memory"]').replace(
        "B[i * 8 + j] = A[i * 8 + j] * by",
        'S = T.alloc_buffer((8,), scope="shared.dyn")\n        S[j] = A[i * 8 + j]\n        B[i * 8 + j] = S[j] * by',
    )
    host = HOST.replace("n, n, 8,", f"n, n, 8, {size},")
    if fits:
        np.testing.assert_array_equal(run(host, kernel), 3 * A)
    else:
        assert fault(run, host, kernel)[0] == "out-of-bounds"


def test_an_argument_that_is_stored_under_a_branch_is_not_taken_as_known():
    store = "T.tvm_struct_set(stack, 5, 15, T.int64(8))"
    launch = LOWERED_LAUNCH.replace(store, f"{store}\nif n > 3:\n    {store.replace('(8)', '(4)')}")
    assert fault(run, packed(launch), KERNEL)[0] == "unsupported"


def test_a_host_without_its_kernel_says_so():
    assert fault(run, packed())[:2] == ("unsupported", "this calls `scale_kernel`, which is not among the functions")
