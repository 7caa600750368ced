"""One set of cases on every backend that is present."""

import pytest
from cases import CASES, skip_if_too_new, uses_warps
from helpers import assert_values, check, fault

from irtool import api
from irtool.codegen.c_dialect import c_dialect
from irtool.codegen.cuda_dialect import cuda_dialect
from irtool.codegen.dialect import Dialect
from irtool.runtime import remote


@pytest.mark.parametrize("name", CASES)
def test_values(name, backend):
    text, inputs, expected, tolerance = CASES[name]()
    skip_if_too_new(text, backend)
    if backend == "c" and uses_warps(text):
        assert fault(api.run, api.parse(text), inputs, backend=backend)[0] == "unsupported"
    else:
        assert_values(api.run(api.parse(text), inputs, backend=backend), expected, tolerance)


@pytest.mark.parametrize("name", ["warp_reductions-int32", "sample-tile_pipeline", "corner-much_shared_memory"])
def test_a_case_for_a_newer_card_is_skipped_on_an_older(name, fake_gpu, monkeypatch):
    monkeypatch.setenv("STAND_IN_SM", "75")
    remote.stop()
    skip_if_too_new(CASES["sample-softmax"]()[0], fake_gpu)
    with pytest.raises(pytest.skip.Exception, match="sm_"):
        skip_if_too_new(CASES[name]()[0], fake_gpu)


@pytest.mark.parametrize("name", ["sample-softmax", "sample-matmul", "allreduce-3", "corner-values_across_barriers"])
def test_every_stage_for_a_cpu_reads_back_and_runs(name):
    text, inputs, expected, tolerance = CASES[name]()
    assert "thread" not in api.text(check(text, inputs, expected, tolerance, target="c"))


@pytest.mark.parametrize(("target", "dialect"), [("cuda:sm_90", cuda_dialect), ("c", c_dialect)])
def test_the_cases_reach_every_helper(target, dialect, monkeypatch):
    used, helper = set(), Dialect.helper

    def spy(self, name, *dtypes):
        used.add(self.template(name, *dtypes))
        return helper(self, name, *dtypes)

    monkeypatch.setattr(Dialect, "helper", spy)
    for text, *_ in (make() for make in CASES.values()):
        if target != "c" or not uses_warps(text):
            api.emit(api.parse(text), target=target)
    assert [key for key, text in dialect().helpers.items() if text not in used] == []
