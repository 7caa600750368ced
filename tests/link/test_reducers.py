import numpy as np
import pytest
from helpers import check, fault, tilelang, whole_numbers

from irtool import api

X = whole_numbers((6, 40), "int32", low=-99, high=99)


def with_reducer(body, kind="sum", size=6, start="T.reducer_init(total)"):
    text = f"""
total = T.sblock_alloc_buffer(({size},), "int32", data=handle, scope="local.reducer")
result = T.sblock_alloc_buffer(({size},), "int32", scope="local.fragment")
{start}
{body}
T.finalize_reducer_v2(total, result)
T.copy(result, Y)"""
    attrs, handle = f'"reducer_info_v2": {{handle: {{"op": "{kind}"}}}}', 'handle = T.handle("int32", "local.reducer")'
    return tilelang(text, 64, attrs, handle, X=((6, 40), "int32"), Y=((size,), "int32"))


def over_x(update):
    return f"for i in T.parallel(6):\n    for j in T.parallel(40):\n        {update}"


@pytest.mark.parametrize(
    ("kind", "ufunc"),
    [("sum", np.add), ("max", np.maximum), ("min", np.minimum), ("bitand", np.bitwise_and), ("bitxor", np.bitwise_xor)],
)
def test_each_kind_reduces_in_registers(kind, ufunc):
    text = with_reducer(over_x("T.reducer_update(total[i], X[i, j])"), kind)
    assert "atomic" not in api.text(check(text, {"X": X}, {"Y": ufunc.reduce(X, axis=1)}))


@pytest.mark.parametrize(
    ("body", "size", "expected"),
    [
        (over_x("T.reducer_update(total[j], X[i, j])"), 40, X.sum(0)),
        (over_x("T.reducer_update(total[1], X[i, j])"), 2, [0, X.sum()]),
        (over_x("if X[i, j] > 0:\n            T.reducer_update(total[i + 1], 1)"), 7, [0, *(X > 0).sum(1)]),
        (over_x("T.reducer_update(total[X[i, j] % 5], 1)"), 5, np.bincount(X.ravel() % 5)),
        (over_x("T.reducer_update(total[j // 8], X[i, j])"), 5, X.reshape(6, 5, 8).sum((0, 2))),
        ("for i in range(6):\n    for j in T.parallel(40):\n        T.reducer_update(total[i], X[i, j])", 6, X.sum(1)),
        ("for i in T.parallel(6):\n    for j in range(40):\n        T.reducer_update(total[i], X[i, j])", 6, X.sum(1)),
        ("T.reducer_update(total[0], tx)", 1, [sum(range(64))]),
    ],
)
def test_each_iteration_counts_once(body, size, expected):
    check(with_reducer(body, size=size), {"X": X}, {"Y": expected})


def test_a_starting_value_counts_once():
    text = with_reducer(over_x("T.reducer_update(total[i], X[i, j])"), start="T.reducer_init(total, 7)")
    check(text, {"X": X}, {"Y": X.sum(1) + 7})


def test_the_older_form_updates_with_plain_stores():
    body = f"""
total = T.sblock_alloc_buffer((6,), "int32", data=handle, scope="local.fragment")
T.fill(total, 0)
{over_x("total[i] = total[i] + X[i, j]")}
T.finalize_reducer(total)
T.copy(total, Y)"""
    attrs, handle = '"reducer_info": {handle: {"op": "sum", "rep": "all"}}', 'handle = T.handle("int32", "local")'
    check(tilelang(body, 64, attrs, handle, X=((6, 40), "int32"), Y=((6,), "int32")), {"X": X}, {"Y": X.sum(1)})


def test_a_kind_that_irtool_lacks_is_unsupported():
    assert fault(api.parse, with_reducer(over_x("T.reducer_update(total[i], 1)"), "product"))[0] == "unsupported"
