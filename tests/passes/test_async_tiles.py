import numpy as np
import pytest
from helpers import FRAGMENT, SAMPLES, assert_values, barriers, check, fault, is_blamed, reread, tiles, whole_numbers

from irtool import api

A = whole_numbers((5, 64))
PIPELINE = f"""
tile = T.alloc_shared((2, 64))
total = T.alloc_buffer((64,), {FRAGMENT})
full = T.alloc_buffer((2,), "uint64", scope="shared.barrier", annotations={{"barrier_init": [32, 32]}})
empty = T.alloc_buffer((2,), "uint64", scope="shared.barrier", annotations={{"barrier_init": [64, 64]}})
if tx < 64:
    T.fill(total, 0)
    for k in range(5):
        T.mbarrier_wait_parity(full[k % 2], k // 2 % 2)
        for i in T.parallel(64):
            total[i] = total[i] + tile[k % 2, i]
        T.ptx_arrive_barrier(empty[k % 2])
    T.copy(total, B)
else:
    for k in range(5):
        T.mbarrier_wait_parity(empty[k % 2], 1 - k // 2 % 2)
        T.tma_copy(A[k, 0:64], tile[k % 2, 0:64], barrier=full[k % 2])
        T.ptx_arrive_barrier(full[k % 2])
"""
LOAD, ARRIVAL = "barrier=full[k % 2])", "T.ptx_arrive_barrier(full[k % 2])"


def pipeline(*changes):
    text = PIPELINE
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return tiles(text, 96, A=(5, 64), B=(64,))


@pytest.mark.parametrize(
    "changes",
    [
        (),
        (("[32, 32]", "[1, 1]"), (ARRIVAL, f"if T.tl_shuffle_elect(32):\n            {ARRIVAL}")),
        (("[32, 32]", "[1, 1]"), (ARRIVAL, ""), (LOAD, "barrier=full[k % 2], emit_arrive=1)")),
        ((LOAD, "barrier=full[k % 2], leader_scope_threads=32)"),),
    ],
)
def test_a_pipeline_of_bulk_loads(changes):
    check(pipeline(*changes), {"A": A}, {"B": A.sum(0)})


def test_a_load_needs_no_barrier_if_all_its_threads_arrive():
    assert not barriers(api.lower(api.parse(pipeline()), "lower-async-tiles").module)


def test_barriers_can_be_set_up_before_the_copies_are_lowered():
    lowered = api.lower(api.parse(pipeline()), "lower-shared-barrier", "cuda:sm_90").module
    assert "T.tma_copy" in api.text(lowered)
    assert_values(api.run(reread(lowered), {"A": A}, "none"), {"B": A.sum(0)})


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        (("full[k % 2], k // 2 % 2)", "full[k % 2], 1 - k // 2 % 2)"), {"race"}),
        (("full[k % 2], k // 2 % 2)", "full[k % 2], 0)"), {"race", "deadlock"}),
        (("1 - k // 2 % 2", "k // 2 % 2"), {"deadlock"}),
        (("[32, 32]", "[33, 33]"), {"deadlock"}),
        (("[64, 64]", "[32, 32]"), {"race", "deadlock"}),
        (("T.mbarrier_wait_parity(empty[k % 2], 1 - k // 2 % 2)", ""), {"race", "deadlock"}),
        (("tile[k % 2, 0:64]", "tile[0, 0:64]"), {"race"}),
        ((LOAD, "barrier=full[1 - k % 2])"), {"race"}),
    ],
)
def test_a_mistake_in_the_protocol_is_reported(change, codes):
    assert fault(api.run, api.parse(pipeline(change)), {"A": A})[0] in codes
    assert is_blamed(pipeline(change))


ONE_ROLE = """
tile = T.alloc_shared((64,))
full = T.alloc_buffer((1,), "uint64", scope="shared.barrier", annotations={{"barrier_init": [64]}})
{}
T.copy(tile, B)
"""


@pytest.mark.parametrize(
    ("start", "wait"),
    [
        ("T.tma_copy(A, tile, barrier=full[0])\nT.ptx_arrive_barrier(full[0])", "T.mbarrier_wait_parity(full[0], 0)"),
        ("T.async_copy(A, tile)\nT.ptx_commit_group()\nT.ptx_wait_group(2)", "T.ptx_wait_group(1)"),
    ],
)
def test_the_issuer_must_wait_too(start, wait):
    check(tiles(ONE_ROLE.format(f"{start}\n{wait}"), A=(64,), B=(64,)), {"A": A[0]}, {"B": A[0]})
    text = tiles(ONE_ROLE.format(start), A=(64,), B=(64,))
    code, message, _ = fault(api.run, api.parse(text), {"A": A[0]})
    assert (code, message.endswith("copy may still be writing `tile[0]`"), is_blamed(text)) == ("race", True, True)


def products(last):
    body = f"""
        a = T.alloc_shared((8, 8))
        c = T.alloc_buffer((8, 8), {FRAGMENT})
        T.copy(A, a)
        T.wgmma_gemm(a, a, c, clear_accum=True)
        T.wgmma_gemm(a, a, c, transpose_B=True)
        {last}
        T.copy(c, C)
    """
    return tiles(body, A=(8, 8), C=(8, 8))


def test_a_plain_product_waits_for_asynchronous_ones():
    a = whole_numbers((8, 8))
    check(products("T.gemm(a, a, c)"), {"A": a}, {"C": 2 * a @ a + a @ a.T})


@pytest.mark.parametrize(("last", "what"), [("", "writing `c[0, 0]`"), ("T.fill(a, 0)", "reading `a[0, 0]`")])
def test_the_operands_of_a_product_are_busy_until_its_wait(last, what):
    found = fault(api.run, api.parse(products(last)), {"A": np.ones((8, 8), "float32")})
    assert found[:2] == ("race", f"an asynchronous matrix product may still be {what}")


def test_a_load_needs_its_barrier():
    assert fault(api.parse, tiles(ONE_ROLE.format("T.tma_copy(A, tile)"), A=(64,), B=(64,)))[0] == "type"


def test_a_wait_leaves_the_latest_products_in_flight():
    a = whole_numbers((8, 8))
    check(products("T.wait_wgmma(0)"), {"A": a}, {"C": a @ a + a @ a.T})
    assert fault(api.run, api.parse(products("T.wait_wgmma(1)")), {"A": a})[0] == "race"


@pytest.mark.parametrize("pending", [0, 1])
def test_a_bulk_store_reads_its_tile_until_the_wait(pending):
    body = f"""
        tile = T.alloc_shared((64,))
        for k in range(5):
            T.copy(A[k, 0:64], tile)
            T.tma_copy(tile, B[k, 0:64])
            T.tma_store_wait({pending}, T.bool(True))
    """
    text = tiles(body, A=(5, 64), B=(5, 64))
    if pending:
        assert (
            fault(api.run, api.parse(text), {"A": A})[1] == "an asynchronous bulk copy may still be reading `tile[0]`"
        )
    else:
        check(text, {"A": A}, {"B": A})


SAMPLE = (SAMPLES[0].parent / "typed_pipeline.py").read_text()


def test_the_sample():
    a, b = whole_numbers((128, 160), "float16"), whole_numbers((160, 64), "float16", 1)
    results = api.run(api.parse(SAMPLE, "sample.py"), {"A": a, "B": b})
    assert_values(results, {"C": a.astype("float32") @ b})


def test_an_arrival_before_the_wait_hands_back_tiles_that_are_in_use():
    lines = SAMPLE.splitlines()
    at = next(at for at, line in enumerate(lines) if "wait_wgmma" in line)
    lines[at : at + 2] = lines[at + 1], lines[at]
    code, message, _ = fault(api.run, api.parse("\n".join(lines), "sample.py"))
    assert (code, message) == ("race", "an asynchronous matrix product may still be reading `a[0, 0, 0]`")
