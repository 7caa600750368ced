"""TileLang's templates and wide accesses do to threads and memory what their C++ does, with any arguments."""

import numpy as np
import pytest
from helpers import check, fault, kernel, tiles, whole_numbers

from irtool import api

A = whole_numbers((128,))


def pointer(name, offset=0, dtype="float32"):
    return f'T.tvm_access_ptr(T.type_annotation("{dtype}"), {name}.data, {offset}, 1, 3)'


def allreduce(arguments, workspace=128, guard="True"):
    call = f'T.call_extern("float32", "tl::AllReduce<{arguments}", A[tx], {pointer("W")})'
    return tiles(
        f"W = T.alloc_shared(({workspace},))\nB[tx] = 0\nif {guard}:\n    B[tx] = {call}", 128, A=(128,), B=(128,)
    )


def run(text, **inputs):
    return api.run(api.parse(text), inputs or {"A": A}).arrays["B"]


@pytest.mark.parametrize(("threads", "scale"), [(128, 1), (64, 1), (16, 1), (128, 4), (128, 32), (4, 4)])
@pytest.mark.parametrize(("op", "reduce"), [("SumOp", np.sum), ("MaxOp", np.max)])
def test_an_allreduce_combines_the_threads_that_are_a_scale_apart(threads, scale, op, reduce):
    groups = A.reshape(-1, threads // scale, scale)
    expected = np.broadcast_to(reduce(groups, axis=1, keepdims=True), groups.shape).ravel()
    check(allreduce(f"tl::{op}, {threads}, {scale}, 0>::run"), {"A": A}, {"B": expected})


@pytest.mark.parametrize("barrier", ["tl::NamedBarrier<64>>::run", "64>::run_hopper"])
def test_part_of_a_block_reduces_with_named_barriers(barrier):
    text = allreduce(f"tl::SumOp, 64, 1, 64, {barrier}", 64, "tx >= 64")
    np.testing.assert_array_equal(run(text), [0] * 64 + [A[64:].sum()] * 64)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (allreduce("tl::SumOp, 128, 1, 0>::run", 64), "out-of-bounds"),
        (allreduce("tl::SumOp, 64, 1, 0, tl::NamedBarrier<64>>::run", 64, "tx >= 64"), "out-of-bounds"),
        (allreduce("tl::SumOp, 64, 1, 0, tl::NamedBarrier<128>>::run", guard="tx < 64"), "deadlock"),
        (allreduce("tl::SumOp, 32, 1, 0>::run", guard="tx < 16"), "bad-shuffle"),
        (allreduce("tl::MedianOp, 32, 1, 0>::run"), "unsupported"),
    ],
    ids=["short workspace", "lost offset", "wrong count", "absent lanes", "unknown"],
)
def test_a_wrong_argument_shows(text, code):
    found, _, place = fault(run, text)
    assert (found, "tl::AllReduce" in place) == (code, True)


def test_a_workspace_that_is_reused_with_no_barrier_is_a_race():
    text = allreduce("tl::SumOp, 128, 1, 0>::run") + "    W[tx] = 0.5\n"
    assert fault(run, text)[0] == "race"


def test_a_batch_shares_its_barriers():
    name = "tl::AllReduce<tl::SumOp, 128, 1, 0, tl::SyncThreadsBarrier, 2, 128>::run_batch"
    body = f"""
    W, L = T.alloc_shared((256,)), T.alloc_local((2,))
    L[0] = A[tx]
    L[1] = A[tx] * A[tx]
    T.call_extern("handle", "{name}", {pointer("L")}, {pointer("W")})
    B[tx] = L[tx % 2]
    """
    np.testing.assert_array_equal(run(tiles(body, 128, A=(128,), B=(128,))), [A.sum(), (A * A).sum()] * 64)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("axis", "sizes"), [(1, "3, 40, 42, 40"), (0, "3, 40, 42, 40"), (1, "3, 40")])
def test_a_scan_goes_by_the_pitches_that_it_is_given(axis, sizes, reverse):
    name = f"tl::CumSum2D<64, {axis}, {str(reverse).lower()}>::run"
    text = tiles(f'T.call_extern("handle", "{name}", {pointer("A")}, {pointer("B")}, {sizes})', A=(128,), B=(3, 40))
    tile = A[:126].reshape(3, 42)[:, :40] if "42" in sizes else A[:120].reshape(3, 40)
    flip = (lambda each: np.flip(each, axis)) if reverse else (lambda each: each)
    check(text, {"A": A}, {"B": flip(flip(tile).cumsum(axis))})


def test_a_scan_of_one_line_takes_the_first_warp():
    call = f'T.call_extern("handle", "tl::CumMax1D<64, false>::run", {pointer("A")}, {pointer("B")}, 70)'
    check(tiles(call, A=(128,), B=(70,)), {"A": A}, {"B": np.maximum.accumulate(A[:70])})


@pytest.mark.parametrize(("name", "reduce"), [("Any", np.any), ("All", np.all)])
def test_a_search_goes_through_consecutive_elements(name, reduce):
    flags = whole_numbers((128,), low=0, high=1)
    text = tiles(
        f'B[tx] = T.call_extern("bool", "tl::{name}", {pointer("A", "tx * 2")}, 2)', A=(128,), B=((64,), "bool")
    )
    check(text, {"A": flags}, {"B": reduce(flags.reshape(64, 2), axis=1)})


@pytest.mark.parametrize("bits", [32, 128])
def test_predicated_loads_give_zeros_and_predicated_stores_nothing(bits):
    lanes = bits // 32
    load = f"T.ldg{bits}({pointer('A', f'tx * {lanes}')}, tx < 20)"
    text = tiles(f"T.stg{bits}({pointer('B', f'tx * {lanes}')}, {load}, tx < 32)", A=(20 * lanes,), B=(32 * lanes,))
    check(text, {"A": A[: 20 * lanes]}, {"B": np.pad(A[: 20 * lanes], (0, 12 * lanes))})
    assert fault(run, text.replace("tx < 20", "tx < 20 or tx > 40"), A=A[: 20 * lanes])[0] == "out-of-bounds"


def test_a_vector_atomic_adds_to_adjacent_elements():
    text = tiles(f"T.atomic_addx2_elem_op({pointer('B', 'tx % 2 * 2')}, A[tx * 2:tx * 2 + 2])", A=(128,), B=(4,))
    check(text, {"A": A, "B": np.zeros(4, "float32")}, {"B": A.reshape(32, 4).sum(axis=0)})


def test_atomics_through_pointers_at_different_offsets_do_not_meet():
    call = f"T.atomic_add_ret_elem_op({pointer('N', 'K[tx]', 'int32')}, 1)"
    ints = dict.fromkeys("KNB", ((64,), "int32"))
    order = np.random.default_rng(0).permutation(64).astype("int32")
    check(tiles(f"B[tx] = {call}", **ints), {"K": order, "N": np.arange(64, dtype="int32")}, {"B": order})


def test_a_bulk_clear_is_its_thread_s_store():
    body = """
    S = T.alloc_shared((64,))
    if tx == 0:
        T.ptx_st_bulk_shared(S.data, 256, T.uint64(0))
    {}
    B[tx] = S[tx] + A[tx]
    """
    np.testing.assert_array_equal(run(tiles(body.format('T.tvm_storage_sync("shared")'), A=(128,), B=(64,))), A[:64])
    assert fault(run, tiles(body.format("pass"), A=(128,), B=(64,)))[0] == "race"


def test_threads_that_store_nans_of_different_bits_store_one_value():
    nans = (np.arange(64, dtype="uint32") + 0x7FC00000).view("float32")
    assert np.isnan(run(tiles("B[0] = A[tx]", A=(64,), B=(1,)), A=nans)).all()


EARLY = {
    "by a block's attributes": """
        with T.sblock("root"):
            L = T.Buffer((2,), scope="local")
            V = T.Buffer((1, 2), data=L.data, scope="local")
            T.reads(L[0])
            T.sblock_attr({"layout_map": {L: metadata["tl.Fragment"][0]}})
            tx = T.launch_thread("threadIdx.x", 128)
            with T.sblock("inner"):
                L = T.sblock_alloc_buffer((2,), data=L.data, scope="local")
                L[1] = A[tx]
                B[tx] = V[0, 1]
        """,
    "by a view": """
        L = T.handle("float32", "local")
        V = T.decl_buffer((2,), data=L, scope="local")
        tx = T.launch_thread("threadIdx.x", 128)
        L = T.allocate([2], "float32", "local")
        V[1] = A[tx]
        B[tx] = V[1]
        """,
    "after its scope": """
        tx = T.launch_thread("threadIdx.x", 128)
        with T.attr(0, "scope", 0):
            S = T.alloc_buffer((128,), scope="shared")
            S[tx] = A[tx]
        S = T.Buffer((128,), scope="shared")
        B[tx] = S[tx]
        """,
    "with its axes lost": """
        b, t = T.int32(), T.int32()
        T.launch_thread(b, 2)
        T.launch_thread(t, 64)
        y = T.launch_thread("threadIdx.y", 1)
        B[b * 64 + t] = T.tvm_warp_shuffle(T.uint32(4294967295), A[b * 64 + t], t % 32, 32, 32)
        """,
}


@pytest.mark.parametrize("how", EARLY)
def test_what_a_printer_names_outside_its_scope(how):
    np.testing.assert_array_equal(run(kernel(EARLY[how], A=(128,), B=(128,))), A)
