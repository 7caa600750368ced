"""The samples, through every stage, against NumPy."""

import numpy as np
import pytest
from cases import sample
from helpers import SAMPLES, barriers, check

from irtool import api

BLOCK_BARRIERS = {
    "argmax": 1,
    "argmax_logits": 1,
    "column_sum": 1,
    "layer_norm_one_pass": 1,
    "tile_gemm": 2,
    "tile_pipeline": 2,
    "tile_softmax": 0,
    "gemv_float16": 1,
    "layer_norm": 2,
    "matmul": 2,
    "row_sum_lowered_by_tvm": 4,
    "row_sum_ragged": 0,
    "row_sum_symbolic": 1,
    "row_sum_tvm_0_21": 1,
    "softmax": 2,
    "softmax_plain": 2,
    "softmax_three_kernels": 0,
}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_every_stage_computes_the_right_values(path):
    lowered = check(*sample(path))
    assert barriers(lowered).count("shared") == BLOCK_BARRIERS[path.stem]
    assert "warp" not in barriers(lowered) or path.stem.endswith("by_tvm")


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_lowering_twice_changes_nothing(path):
    once = api.lower(api.load(path)).module
    assert api.text(api.lower(once).module) == api.text(once)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_lowering_resumes_from_the_text_of_any_stage(path):
    lowered = api.lower(api.load(path), keep_stages=True)
    want = api.run(lowered.module)
    for module in dict.fromkeys(stage.module for stage in lowered.stages):
        got = api.run(api.parse(api.text(module)))
        for name in want.outputs:
            np.testing.assert_array_equal(got.arrays[name], want.arrays[name])
