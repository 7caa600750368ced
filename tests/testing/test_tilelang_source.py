"""A tile program keeps its meaning in TileLang's own language, which irtool reads too."""

from pathlib import Path

import pytest

from irtool import api
from irtool.testing.tilelang_source import tilelang_source

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.parametrize("name", ["typed_attention.py", "tile_softmax.tir", "tile_gemm.tir", "typed_pipeline.py"])
def test_it_is_the_same_function(name):
    source = api.load(SAMPLES / name)
    typed = api.parse(tilelang_source(api.text(source)), "typed.py")
    assert [each.result for each in api.check(typed, against=source, trials=2)] == ["ok"]
