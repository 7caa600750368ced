"""What TileLang's printer adds to a function: names, launches and annotations."""

import numpy as np
import pytest
from helpers import check, fault, indent, tilelang, whole_numbers

from irtool import api

X = whole_numbers((6, 10))


def test_a_kernel_has_128_threads_by_default():
    check(tilelang("Y[tx] = tx", threads=0, Y=((128,), "int32")), {}, {"Y": np.arange(128)})


def test_parameters_have_their_authors_names_and_answer_to_the_printed_ones():
    matches = "X_1 = T.match_buffer(X, (6, 10))\nY_1 = T.match_buffer(Y, (6, 10))"
    text = tilelang("T.copy(X_1, Y_1)", X="handle", Y="handle").replace("):\n", f"):\n{indent(matches)}", 1)
    lowered = check(text, {"X_1": X}, {"Y": X, "Y_1": X})
    assert [each.name for each in lowered.functions[0].params] == ["X", "Y"]
    assert list(api.run(lowered, {"X": X, "X_1": X}).outputs) == ["Y"]
    assert fault(api.run, lowered, {"X": X, "X_1": X + 1})[1] == "`X_1` is `X`, but the inputs hold two arrays for it"


@pytest.mark.parametrize(
    "body",
    [
        "T.copy(T.region(X[0, 0], 1, 8, 16), Y)",
        "for i in T.parallel(8):\n    for j in T.parallel(16):\n        Y[i, j] = X[i, j]",
        "for i in range(2):\n    Y[i * 4 + tx // 16, tx % 16] = X[i * 4 + tx // 16, tx % 16]",
    ],
)
def test_a_safe_value_is_read_outside_its_buffer(body):
    text = tilelang(body, attrs='"safe_value_map": {X.data: -7}', X=(6, 10), Y=(8, 16))
    check(text, {"X": X}, {"Y": np.pad(X, [(0, 2), (0, 6)], constant_values=-7)})


def test_a_persistent_loop_takes_the_lets_before_it():
    body = "w = T.int32()\nrow: T.int32 = 5 - w\nfor w in range(6):\n    T.copy(X[row, 0:10], Y[w, 0:10])"
    check(tilelang(body, X=(6, 10), Y=(6, 10)), {"X": X}, {"Y": X[::-1]})


def test_hints_change_nothing():
    attrs = '"layout_map": {Y.data: metadata["tl.Layout"][0]}, "l2_hit_ratio_map": {X.data: T.float32(0.5)}'
    body = 'T.attr({X.data: 2}, "tl.ws_pipeline_depth", 0)\nT.copy(X, Y, prefer_instruction="tma", eviction_policy=1)'
    check(tilelang(body, attrs=attrs, X=(6, 10), Y=(6, 10)), {"X": X}, {"Y": X})


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("T.copy(X, Y, cluster_mask=3)", "unsupported"),
        ("T.gemm_sp(T.region(X[0, 0], 1, 6, 10))", "unsupported"),
        ("T.copy(X, Y, disable_tmas=True)", "type"),
        ('Y[0, 0] = T.Cast("float16", X[0, 0], annotations={"round": "rs"})', "unsupported"),
    ],
)
def test_an_annotation_that_may_have_a_meaning_is_refused(line, code):
    assert fault(api.parse, tilelang(line, X=(6, 10), Y=(6, 10)))[0] == code


def test_a_view_may_name_its_buffer_by_a_handle_and_a_region_may_have_a_name():
    body = """
        tile = T.sblock_alloc_buffer((6, 10), data=flat, scope="local.fragment")
        whole: T.float32x10 = tile[0:6, 0:10]
        T.copy(X, tile)
        flat_1 = T.Buffer((60,), data=flat, strides=(1,), scope="local.fragment")
        T.copy(flat_1, Y)
    """
    attrs, handle = '"layout_map": {flat: metadata["tl.Fragment"][0]}', 'flat = T.handle("float32", "local.fragment")'
    check(tilelang(body, 64, attrs, handle, X=(6, 10), Y=(60,)), {"X": X}, {"Y": X.ravel()})
