"""Sources at the edge of making sense get a verdict, not a crash."""

import numpy as np
import pytest
from helpers import FRAGMENT, fault, indent, kernel, nest, reread, tiles, whole_numbers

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


def blamed(text, **options):
    """Return the first bad stage, and its fault."""
    (only,) = api.check(api.parse(text), **options)
    return only.error and (only.rows[only.bad].stage.name, only.error.code)


def reduction(row, element, update, init="B[vi] = 0", where="True"):
    lines = [f"vi = T.axis.spatial(4, {row})", f"vk = T.axis.reduce(64, {element})", f"T.where({where})"]
    lines += [f"with T.init():\n        {init}"] * bool(init) + [f"B[vi] = {update}"]
    return "\n    ".join(['with T.sblock("B"):', *lines])


SUM, ARGMAX = "B[vi] + A[vi, vk]", "T.reduce_argmax(B[vi], A[vi, vk], vk)"
PARAMS = {"A": ((4, 64), "int32"), "B": ((4,), "int32")}


@pytest.mark.parametrize("given", ["", "A", "AB"])
@pytest.mark.parametrize(("started", "expected"), [(3, ("input", "uninitialized")), (4, None)])
@pytest.mark.parametrize(
    "update",
    [
        nest([("i", 4, ""), ("k", 64, "threadIdx.x")], reduction("i", "k", ARGMAX, init="")),
        nest([("vi", 4, ""), ("vk", 64, "")], f"B[vi] = {ARGMAX}"),
    ],
    ids=["block", "plain"],
)
def test_a_composite_needs_a_store_to_start_each_element(update, started, expected, given):
    text = kernel(f"for i in range({started}):\n    B[i] = 0\n{update}", **PARAMS)
    assert blamed(text, inputs={name: whole_numbers(*PARAMS[name]) for name in given} or None) == expected


@pytest.mark.parametrize("update", ["B[vi] + A[t, vk]", "T.reduce_argmax(B[vi], A[t, vk], vk)"])
@pytest.mark.parametrize(
    ("axis", "row"), [("threadIdx.x", "t // 2 + s * 2"), ("blockIdx.x", "t // 2 + s * 2"), ("blockIdx.x", "t % 3 + s")]
)
def test_threads_that_share_an_output_with_no_reduce_axis_race_in_the_source(axis, row, update):
    text = kernel(nest([("t", 3, axis), ("k", 64, ""), ("s", 2, "")], reduction(row, "k", update)), **PARAMS)
    assert blamed(text) == ("input", "race")


def test_a_race_that_a_compiler_adds_to_a_reduction_is_not_the_sources():
    source = kernel(nest([("i", 4, "blockIdx.x"), ("k", 64, "threadIdx.x")], reduction("i", "k", SUM)), **PARAMS)
    theirs = 'i = T.launch_thread("blockIdx.x", 4)\nk = T.launch_thread("threadIdx.x", 64)\nB[i] = A[i, k]'
    assert blamed(kernel(theirs, **PARAMS), against=api.parse(source)) == ("lowering", "race")


@pytest.mark.parametrize(("steps", "where"), [("m // 64", "True"), ("2", "k * 32 + t < m - 9")])
@pytest.mark.parametrize("update", [SUM, ARGMAX])
def test_a_reduction_that_its_sizes_leave_empty_may_run_its_init(steps, where, update):
    loops = [("i", 4, "blockIdx.x"), ("k", steps, ""), ("t", 32, "threadIdx.x")]
    body = nest(loops, reduction("i", "(k * 32 + t) % 64", update, where=where))
    text = kernel(f"{body}\n{nest([('i', 4, 'blockIdx.x')], 'C[i] = B[i] + 1')}", **PARAMS, C=PARAMS["B"], m="int32")
    inputs = {name: whole_numbers(*PARAMS[name]) for name in "AB"} | {"m": np.array(5)}
    (only,) = api.check(api.parse(text), inputs)
    assert only.warnings[0].message == "at m=5, this reduction has no element: its T.init() may run or not"
    assert (only.result, [each.message[:3] for each in only.gaps]) == ("inconclusive", ["`B`", "`C`"])


def test_an_empty_reduction_in_a_branch_that_is_not_taken_hides_nothing():
    def text(init):
        long, short = (
            indent(nest([("i", 4, "blockIdx.x"), ("k", steps, "")], reduction("i", "k", SUM, init)))
            for steps in ("m // 64", "m")
        )
        return kernel(f"if m >= 64:\n{long}\nelse:\n{short}", **PARAMS, m="int32")

    inputs = {"A": whole_numbers(*PARAMS["A"]), "m": np.array(5)}
    assert blamed(text("B[vi] = 1"), inputs=inputs, against=api.parse(text("B[vi] = 0"))) == ("lowering", "mismatch")


@pytest.mark.parametrize("kind", ["", "blockIdx.x"])
def test_the_host_has_no_warp(kind):
    loops = [("i", "T.tvm_warp_activemask()", kind), ("b", 2, "blockIdx.y")]
    assert fault(api.emit, api.parse(kernel(nest(loops, "B[b] = 1"), B=(2,))))[0] == "unsupported"


def test_a_fragment_is_no_vector():
    text = tiles(f"x = T.alloc_buffer((16,), {FRAGMENT})\nT.copy(A, x)\nx[0:16] += 1\nT.copy(x, A)", 1, A=(16,))
    assert fault(api.lower, api.parse(text))[::2] == ("unsupported", "x[0:16]")


def test_a_nan_that_python_s_arithmetic_makes_reads_back():
    module = reread(api.parse(kernel("B[0] = 1e999 % 3\nB[0] = B[0] + 1e999 % 3", B=(1,))))
    assert np.isnan(api.run(module).arrays["B"][0])
