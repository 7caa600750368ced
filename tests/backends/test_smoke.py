"""One kernel of each kind on a GPU, compared with the simulator. `make gpu-smoke` starts with these."""

import pytest
from cases import CASES, simulated, skip_if_too_new
from helpers import assert_values

from irtool import api

KINDS = {name.partition("-")[0]: name for name in reversed(CASES)}
CHOSEN = [*KINDS.values(), "sample-softmax", "sample-tile_pipeline", "corner-much_shared_memory", "corner-host_loop"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted(set(CHOSEN)))
def test_the_gpu_agrees_with_the_simulator(name, gpu):
    text, inputs, _, tolerance = CASES[name]()
    skip_if_too_new(text, gpu)
    assert_values(api.run(api.parse(text), inputs, backend=gpu), simulated(text, inputs)[2], tolerance)
