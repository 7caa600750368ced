"""On generated kernels, every stage and wide arithmetic agree with NumPy, and a check raises no alarm."""

import generators
import numpy as np
import pytest
from helpers import check, in_wide_arithmetic, seeds

from irtool import api

MAKERS = (generators.reduction_block, generators.rows, generators.allreduce, generators.exchange)


@pytest.mark.parametrize("seed", seeds(100))
def test_a_generated_kernel(seed):
    make, target = MAKERS[seed % 4], ("cuda:sm_90", "cuda:sm_75", "rocm")[seed % 3]
    text, inputs, expected, *tolerance = make(1000 + seed)
    # Until it is lowered, a half-precision sum is rounded at every step.
    check(text, inputs, expected, *tolerance, target=target, from_stage=3 * (make is generators.rows))

    module, results = api.parse(text), in_wide_arithmetic(text, inputs)
    for name, want in expected.items():
        np.testing.assert_allclose(results[name], want, rtol=1e-12, atol=1e-12)

    if make is not generators.allreduce:  # whose identity, for T.max, suits only its own inputs
        (verdict,) = api.check(module, target=target, seed=seed)
        assert verdict.error is None, f"{verdict.error}\n{text}"
    (verdict,) = api.check(module, inputs, target=target)
    assert (verdict.error, [each for each in verdict.warnings if each.code == "race"]) == (None, [])
