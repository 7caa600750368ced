"""Whole pipelines give NumPy's values, and none of their waits, commits, fences and barriers can go."""

import re

import numpy as np
import pytest
from helpers import assert_values, fault, reread, whole_numbers
from hopper_programs import AMPERE_GEMM, ATTENTION, GEMM, without

from irtool import api

KERNELS = {"gemm": GEMM, "attention": ATTENTION, "ampere": AMPERE_GEMM}


def inputs_for(text):
    params = api.parse(text).functions[0].buffer_params[:-1]
    shapes = {each.name: tuple(size.value for size in each.shape) for each in params}
    return {name: whole_numbers(shape, "float16", at, -2, 2) for at, (name, shape) in enumerate(shapes.items())}


def run(text):
    return api.run(reread(api.parse(text)), inputs_for(text), "none")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GEMM, lambda a, b: a @ b.T),
        (ATTENTION, lambda q, k, v: (np.maximum(q @ k.T, 0) @ v.T)[:50]),
        (AMPERE_GEMM, lambda a, b: np.pad(a @ b.T, ((0, 0), (0, 1)))),
    ],
    ids=KERNELS,
)
def test_a_pipeline_gives_its_values(text, expected):
    assert_values(run(text), {"C": expected(*(each.astype(np.float32) for each in inputs_for(text).values()))})


@pytest.mark.parametrize(
    ("name", "label"), [(name, label) for name, text in KERNELS.items() for label in re.findall("  # (.*)", text)]
)
def test_each_synchronization_is_needed(name, label):
    assert fault(run, without(KERNELS[name], label))[0] in ("race", "deadlock")


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("proxy fence", "the async proxy may not see the last store to `out[0]`"),
        ("wait for the store", "a block may end while an asynchronous copy is still reading `out`"),
        ("register fence", "an asynchronous product takes `sums[0]` with no fence before it"),
        ("wait for the product", "an asynchronous product may still be reading `a[0]`"),
    ],
)
def test_the_report_says_what_is_missing(label, message):
    assert fault(run, without(GEMM, label))[:2] == ("race", message)


def test_a_barrier_of_the_block_does_not_wait_for_a_load():
    text = ATTENTION.replace("T.mbarrier_wait_parity(full[0], k % 2)", 'T.tvm_storage_sync("shared")')
    assert fault(run, text)[:2] == ("race", "an asynchronous copy may still be writing `b[0]`")


def test_one_thread_may_wait_for_a_load_if_a_barrier_follows():
    wait = "T.mbarrier_wait_parity(full[0], k % 2)"
    alone = f"if tx == 5:\n                {wait}\n            "
    sound = ATTENTION.replace(wait, f'{alone}T.tvm_storage_sync("shared")')
    assert_values(run(sound), {"C": run(ATTENTION).arrays["C"]})
    assert fault(run, ATTENTION.replace(wait, f'T.tvm_storage_sync("shared")\n            {alone}'))[0] == "race"


def test_one_thread_of_a_warpgroup_may_release_a_stage():
    arrival = "T.ptx_arrive_barrier(empty[k % 2])"
    text = GEMM.replace("empty[s], 128", "empty[s], 1").replace(arrival, f"if tx == 70:\n                {arrival}")
    assert_values(run(text), {"C": run(GEMM).arrays["C"]})


def test_a_product_may_stay_in_flight_if_its_stage_is_released_later():
    late = GEMM.replace("T.warpgroup_wait(0)", "T.warpgroup_wait(1)").replace(
        "T.ptx_stmatrix", "T.warpgroup_wait(0)\n        T.ptx_stmatrix"
    )
    assert fault(run, late)[:2] == ("race", "an asynchronous product may still be reading `a[0]`")
    sound = late.replace(
        "T.ptx_arrive_barrier(empty[k", "if k > 0:\n                T.ptx_arrive_barrier(empty[(k - 1)"
    )
    assert_values(run(sound), {"C": run(GEMM).arrays["C"]})


@pytest.mark.parametrize(("size", "note"), [(4096, "1,536 bytes fewer"), (2048, None)])
def test_a_wrong_count_of_bytes_is_found(size, note):
    with pytest.raises(api.Diagnostic) as caught:
        run(GEMM.replace("2560", str(size)))
    assert caught.value.code == ("deadlock" if note else "race")
    assert (
        not note or f"phase 0 of `full` has had 1 of its 1 arrivals, and {note} than it expects" in caught.value.notes
    )


def test_copies_that_signal_an_mbarrier_end_with_its_phase():
    setup = """landed = T.alloc_shared((1,), "uint64")
    if tx == 0:
        T.ptx_init_barrier_thread_count(landed[0], 64)
    T.tvm_storage_sync("shared")
    for i"""
    wait = "T.mbarrier_wait_parity(landed[0], k % 2)"
    text = without(without(without(AMPERE_GEMM, "first commit"), "commit"), "wait").replace("for i", setup, 1)
    signalled = f"T.ptx_cp_async_barrier_noinc(landed[0])\n        {wait}\n        T.tvm_storage_sync"
    text = without(text, "after the wait").replace('T.tvm_storage_sync("shared")  #', f'{signalled}("shared")  #')
    assert_values(run(text), {"C": run(AMPERE_GEMM).arrays["C"]})
    assert fault(run, text.replace(wait, "pass"))[0] == "race"


def test_check_takes_a_pipeline_as_it_is_and_emit_refuses_it():
    (verdict,) = api.check(api.parse(GEMM))
    assert verdict.error is None
    assert not verdict.gaps
    assert fault(api.emit, api.parse(GEMM))[0] == "unsupported"
    assert fault(api.lower, api.parse(GEMM), "insert-barriers")[0] == "unsupported"


def test_a_proxy_fence_belongs_after_the_wait_for_a_copy():
    store, fence = re.findall(r"a\[0, i // 4.*", ATTENTION)[0], "T.fence_proxy_async()  # fence of the queries"
    element = "T.address_of(Q[tx // 2, i * 8 + tx % 2 * 4])"
    copy = f"if i < 2:\n                T.ptx_cp_async(T.address_of(a[0, i * 512 + tx * 4]), {element}, 4)"

    def with_order(*lines):
        return ATTENTION.replace(store, copy).replace(fence, "\n        ".join(("T.ptx_commit_group()", *lines)))

    assert not run(with_order("T.ptx_wait_group(0)", fence)).warnings
    assert {each.code for each in run(with_order(fence, "T.ptx_wait_group(0)")).warnings} == {"race"}
    assert fault(run, with_order("T.ptx_wait_group(0)"))[0] == "race"
