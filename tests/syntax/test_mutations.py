"""Damaged text gets a right result or a located diagnostic, and generated IR reads back from its text."""

import pytest
from fuzzing import MAKERS, mutated, outcome
from helpers import reread, seeds

from irtool import api


@pytest.mark.parametrize("batch", seeds(20))
def test_mutated_text(batch):
    for seed in range(20 * batch, 20 * batch + 20):
        print("seed", seed)
        outcome(*mutated(seed))


@pytest.mark.parametrize("seed", seeds(4 * len(MAKERS)))
def test_every_stage_of_a_generated_kernel_reads_back(seed):
    lowered = api.lower(api.parse(MAKERS[seed % len(MAKERS)](seed)[0]), target="cuda:sm_90", keep_stages=True)
    for module in dict.fromkeys([lowered.start, *(stage.module for stage in lowered.stages)]):
        reread(module)
