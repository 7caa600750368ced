import generators
import numpy as np
import pytest
from helpers import FRAGMENT, assert_values, check, fault, indent, kernel, nest, seeds, tiles, whole_numbers

from irtool import api


def reduction(name, update, extent, thread="", index="0"):
    body = f"vk = T.axis.reduce({extent}, k)\nwith T.init():\n    {name}[{index}] = 0\n{name}[{index}] = {update}"
    return nest([("k", extent, thread)], f'with T.sblock("{name}"):\n{indent(body)}')


@pytest.mark.parametrize("seed", seeds(60))
def test_generated_kernels(seed):
    text, inputs, expected, tolerance = generators.composite(seed)
    check(text, inputs, expected, tolerance, target=("cuda:sm_90", "rocm", "c")[seed % 3])
    if seed % 4 == 0:
        assert api.check(api.parse(text), trials=8)[0].error is None


@pytest.mark.parametrize("thread", ["", "threadIdx.x"])
@pytest.mark.parametrize(
    ("kind", "values", "result"),
    [
        ("argmax", [9, np.nan, 1, np.nan], 1),
        ("argmin", [1, 1, np.nan], 2),
        ("argmax", [-np.inf, -3e38, -np.inf], 1),
        ("argmax", [-np.inf] * 3, 0),
        ("argmin", [2, -0.0, 0.0, 0.0], 1),
        ("variance", [1e20] * 5, 0),
        ("variance", [3e38], 0),
        ("variance", [1, 2, 3, 4], 1.25),
        ("variance", [1, np.inf], np.nan),
    ],
)
def test_special_values(kind, values, result, thread):
    update = f"T.reduce_{kind}(B[0], A[vk]{', vk' * (kind != 'variance')})"
    dtype = "float32" if kind == "variance" else "int32"
    text = kernel(reduction("B", update, len(values), thread), A=(len(values),), B=((1,), dtype))
    check(text, {"A": np.array(values, "float32")}, {"B": [result]})


def test_a_state_merges_and_a_result_is_an_element():
    """The merge stands first in the text, and runs second."""
    parts = nest([("i", 4, "")], reduction("P", "T.reduce_variance(P[i], A[i, vk])", 50, index="i"))
    merge = reduction("B", "T.reduce_variance(B[0], T.state(P[vk]))", 4) + reduction(
        "C", "T.reduce_variance(C[0], P[vk])", 4
    )
    body = "P = T.alloc_buffer(4)\n" + nest([("turn", 2, "")], f"if turn == 1:\n{indent(merge)}else:\n{indent(parts)}")
    a = whole_numbers((4, 50)) + np.arange(4, dtype="float32")[:, None]
    check(kernel(body, A=(4, 50), B=(1,), C=(1,)), {"A": a}, {"B": [a.var()], "C": [a.var(axis=1).var()]}, 1e-5)


def test_threads_merge_their_own_states():
    own = "P = T.alloc_local(1, 'int64')\n" + reduction("P", "T.reduce_argmin(P[0], A[vk, t], vk * 48 + t)", 5)
    merge = "vt = T.axis.reduce(48, t)\nwith T.init():\n    J[0] = 0\nJ[0] = T.reduce_argmin(J[0], T.state(P[0]))"
    body = nest([("t", 48, "threadIdx.x")], f'{own}with T.sblock("J"):\n{indent(merge)}')
    a = whole_numbers((5, 48), "int16", low=-99, high=99)
    check(kernel(body, A=((5, 48), "int16"), J=((1,), "int32")), {"A": a}, {"J": [a.argmin()]})


def test_every_read_sees_the_result_so_far():
    body = """
        J[0] = 0
        for k in range(20):
            J[0] = T.reduce_argmax(J[0], A[k], k)
            if J[0] >= 0:
                B[k] = A[J[0]]
        J[0] = J[0] + 1
    """
    a = whole_numbers(20)
    text = kernel(body, A=(20,), B=(20,), J=((1,), "int32"))
    check(text, {"A": a}, {"B": np.maximum.accumulate(a), "J": [a.argmax() + 1]})
    assert api.check(api.parse(text))[0].error is None


@pytest.mark.parametrize("length", [100, 1000])
def test_on_tiles(length):
    body = 'tx = T.launch_thread("threadIdx.x", 96)\n'
    body += f'x = T.alloc_buffer((3, {length}), "float16", scope="local.fragment")\n'
    body += 'T.copy(A, x)\nT.reduce(x, V, "variance", 1)\nT.reduce(x, J, "argmin", 0)'
    a = whole_numbers((3, length), "float16")
    text = kernel(body, A=(a.shape, "float16"), V=(3,), J=((length,), "int64"))
    check(text, {"A": a}, {"V": a.var(axis=1, dtype="float64"), "J": a.argmin(axis=0)}, 1e-5)


def test_on_an_empty_tile():
    body = 'T.reduce(A[0:3, 1:1], V, "variance", 1)\nT.reduce(A[0:3, 1:1], J, "argmin", 1)'
    text = tiles(body, A=(3, 4), V=(3,), J=((3,), "int32"))
    check(text, {"A": whole_numbers((3, 4))}, {"V": [np.nan] * 3, "J": [2**31 - 1] * 3})
    assert api.check(api.parse(text))[0].error is None


@pytest.mark.parametrize("scope", ["shared", "local.fragment"])
@pytest.mark.parametrize(
    "restart",
    [
        "T.fill(P, 0)",
        "T.copy(A[0:6, 0], P)",
        'T.reduce(A, P, "variance", 1)',
        "T.cumsum(P, P, 0)",
        "Q = T.decl_buffer((2, 3), data=P.data)\nT.fill(Q, 0)",
        'Q = T.decl_buffer(6, "int32", data=P.data)\nfor i in T.parallel(6):\n    Q[i] = 0',
    ],
)
def test_any_other_store_starts_afresh(restart, scope):
    take = "for k in range(10):\n    for i in T.parallel(6):\n        P[i] = T.reduce_variance(P[i], A[i, {}])\n"
    body = f'P = T.alloc_buffer(6, scope="{scope}")\nT.fill(P, 0)\n{take.format("k")}{restart}\n'
    a = whole_numbers((6, 20))
    text = tiles(f"{body}{take.format('k + 10')}T.copy(P, V)", A=a.shape, V=(6,))
    check(text, {"A": a}, {"V": a[:, 10:].var(axis=1)}, 1e-5)


@pytest.mark.parametrize(
    ("statements", "place"),
    [
        ('T.reduce(A, P, "variance", 1)\nV[0] = 0\nV[0] = T.reduce_variance(V[0], T.state(P[1]))', "P[1]"),
        ('Q = T.decl_buffer(8, "int8", data=V.data)\nQ[0] = 0\nV[0] = T.reduce_variance(V[0], A[0, 0])', "Q[0] = 0"),
    ],
)
def test_a_state_that_cannot_be_kept(statements, place):
    text = tiles(f"P = T.alloc_buffer(2, {FRAGMENT})\n{statements}", 1, A=(2, 8), V=(2,))
    assert fault(api.lower, api.parse(text))[::2] == ("unsupported", place)


@pytest.mark.parametrize("thread", ["", "threadIdx.x"])
@pytest.mark.parametrize("last", [1, np.inf])
def test_several_updates_in_one_block(thread, last):
    def take(at):
        return (
            f"V[0] = T.reduce_variance(V[0], A[vk, {at}])\nJ[0] = T.reduce_argmax(J[0], A[vk, {at}], vk * 4 + {at})\n"
        )

    body = "vk = T.axis.reduce(20, k)\nwith T.init():\n    V[0] = 0\n    J[0] = 0\n"
    body += f"{take(0)}if vk % 2 == 0:\n{indent(take(1))}else:\n{indent(take(2))}{take(3)}"
    text = kernel(
        nest([("k", 20, thread)], f'with T.sblock("b"):\n{indent(body)}'), A=(20, 4), V=(1,), J=((1,), "int32")
    )
    a, is_taken = whole_numbers((20, 4)), np.ones((20, 4), bool)
    a[-1, -1], is_taken[1::2, 1], is_taken[::2, 2] = last, False, False
    expected = {"V": [a[is_taken].var() if last == 1 else np.nan], "J": [np.where(is_taken, a, -99).argmax()]}
    check(text, {"A": a}, expected, 1e-5)


@pytest.mark.parametrize(("test", "has_workspace"), [("k >= 0", False), ("tx == k % 2", True)])
def test_a_state_is_in_registers_unless_threads_take_turns_with_it(test, has_workspace):
    body = f"V[i] = 0\nfor k in range(9):\n    if {test}:\n        V[i] = T.reduce_variance(V[i], A[i, k])"
    text = kernel(nest([("i", 3, "blockIdx.x"), ("tx", 1 + has_workspace, "threadIdx.x")], body), A=(3, 9), V=(3,))
    a = whole_numbers((3, 9))
    assert ("alloc_buffer" in api.text(check(text, {"A": a}, {"V": a.var(axis=1)}, 1e-5))) == has_workspace


def test_threads_that_update_one_state_at_once_are_refused():
    update = "V[0] = T.reduce_variance(V[0], A[tx])"
    assert (
        fault(api.lower, api.parse(kernel(nest([("tx", 64, "threadIdx.x")], f"V[0] = 0\n{update}"), A=(64,), V=(1,))))[
            0
        ]
        == "race"
    )


def test_more_elements_than_a_float32_can_count(c):
    count = 3 << 23
    update = 'T.reduce_variance(B[0], T.Cast("float32", vk // (2 << 23)) * A[0])'
    module = api.parse(kernel(reduction("B", update, count), A=(1,), B=(1,)))
    assert_values(api.run(module, {"A": np.array([3], "float32")}, backend=c), {"B": [2]}, 1e-6)


def test_check_finds_the_formula_that_skips_an_element():
    source = kernel(reduction("B", "T.reduce_variance(B[0], A[vk])", 500), A=(500,), B=(1,))
    wrong = api.lower(api.parse(source.replace("range(500)", "range(499)"))).module
    assert api.check(wrong, against=api.parse(source))[0].error.code == "mismatch"


@pytest.mark.parametrize(
    ("statements", "code", "place"),
    [
        ("J[0] = T.reduce_argmax(J[0], A[k], A[k])", "type", "A[k]"),
        ("J[0] = T.reduce_argmax(J[0], A[k])", "type", "T.reduce_argmax(J[0], A[k])"),
        ("B[0] = T.reduce_argmax(B[0], A[k], k)", "type", "T.reduce_argmax(B[0], A[k], k)"),
        ("J[0] = T.reduce_variance(J[0], A[k])", "type", "T.reduce_variance(J[0], A[k])"),
        ("B[0] = T.reduce_variance(B[1], A[k])", "illegal", "B[1]"),
        ("B[0] = T.reduce_variance(B[0], A[k]) + 1", "syntax", "T.reduce_variance"),
        ("B[0] = T.reduce_variance(B[0], T.state(A[k]))", "illegal", "A[k]"),
        ("A[0] = T.reduce_variance(A[0], B[0])", "illegal", "A[0] = T.reduce_variance(A[0], B[0])"),
        (
            "J[0] = T.reduce_argmax(J[0], k, k)\nJ[1] = T.reduce_argmin(J[1], k, k)",
            "illegal",
            "J[1] = T.reduce_argmin(J[1], k, k)",
        ),
    ],
)
def test_misuse(statements, code, place):
    text = kernel("B[0] = 0\nJ[0] = 0\n" + nest([("k", 4, "")], statements), A=(4,), B=(2,), J=((2,), "int32"))
    assert fault(lambda: api.lower(api.parse(text)))[::2] == (code, place)
