"""irtool.testing and the test for `shrink` against the real TileLang 0.1.16. `make test-compilers` runs these."""

import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from irtool import api
from irtool.testing import check_kernel, check_passes
from irtool.testing.tilelang_source import tilelang_source

tilelang = pytest.importorskip("tilelang", reason="it needs TileLang: see `make test-compilers`")

SAMPLES = Path(__file__).parents[2] / "samples"
TARGET = {"kind": "cuda", "arch": "sm_80"}
SHORT_LOOP = """
import tilelang.language as T


def short_loop(length=40):
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=64):
            f = T.alloc_fragment((128,), "float32")
            T.clear(f)
            for i in T.Parallel(length):
                f[i] = 3
            for i in T.Parallel(128):
                Y[i] = f[i] + X[i]

    return main
"""  # unless the length is 128, the second loop inherits the guard of the first

attention = runpy.run_path(str(SAMPLES / "typed_attention.py"))["attention"]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="tilelang.compile needs nvcc")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("IRTOOL_KEEP", str(tmp_path))
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", '{"kind": "cuda", "arch": "sm_80"}')


@pytest.fixture
def short_loop(tmp_path):
    (path := tmp_path / "short_loop.py").write_text(SHORT_LOOP)
    return runpy.run_path(str(path))["short_loop"]


def softmax_attention(Q, K, V):
    scores = Q @ K.swapaxes(1, 2) / np.sqrt(Q.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ V


def lower(function):
    with tilelang.tvm.target.Target(TARGET) as target:
        tilelang.lower(function, target=target)


def test_attention():
    check_kernel(attention.get_tir(heads=2, length=96), reference=softmax_attention)
    with pytest.raises(AssertionError, match="but the reference gives"):
        check_kernel(attention, sizes={"length": 96, "causal": True}, reference=softmax_attention)


@needs_nvcc
def test_attention_as_tilelang_compiled_it():
    (verdict,) = check_kernel(attention(heads=2, length=96), reference=softmax_attention)
    assert any(row.stage.name.endswith("tl.ThreadSync") for row in verdict.rows)


def test_an_eager_kernel_with_tensors():
    import torch

    def reference(A, B, bias):
        seen.append(A.dtype)
        return torch.relu(A @ B + bias)

    kernel, seen = runpy.run_path(str(SAMPLES / "typed_gemm.py"))["linear_relu"], []
    sizes, bias = {"M": 70, "N": 64, "K": 40, "dtype": "bfloat16"}, torch.randn(64, dtype=torch.bfloat16)
    check_kernel(kernel, sizes=sizes, inputs={"bias": bias}, reference=reference, tensors=True)
    assert seen[0] == torch.bfloat16


def test_a_sound_lowering_and_a_miscompile(short_loop):
    with check_passes() as verdicts:
        lower(short_loop(128))
    assert [(each.result, len(each.rows) > 60) for each in verdicts] == [("ok", True)]
    with pytest.raises(AssertionError, match=r"tl.LowerTileOp: `Y\[40\]` is never written"), check_passes():
        lower(short_loop())
    check_kernel(short_loop())
    with pytest.raises(AssertionError, match=r"tl.LowerTileOp"):
        check_kernel(short_loop(), own_compiler=True)


@needs_nvcc
def test_no_cache_hides_a_miscompile(short_loop):
    jit = tilelang.jit(out_idx=[1])(short_loop)
    for compile_one in (lambda length: tilelang.compile(short_loop(length)), jit):
        kernel = compile_one(40)
        with pytest.raises(AssertionError, match=r"tl.LowerTileOp"), check_passes():
            compile_one(128)
            compile_one(40)
        assert tilelang.is_cache_enabled()
    with pytest.raises(AssertionError, match=r"tl.LowerTileOp"):
        check_kernel(kernel)


@needs_nvcc
def test_tilelangs_own_configuration_and_threads(short_loop, tmp_path):
    config = {"tl.enable_dump_ir": True, "tl.dump_ir_path": str(tmp_path / "own")}
    with check_passes() as verdicts:
        tilelang.par_compile([short_loop(128)], out_idx=[1], pass_configs=config)
    assert len(list((tmp_path / "own").iterdir())) == len(verdicts[0].rows) - 1


@pytest.mark.parametrize("name", ["typed_attention.py", "tile_softmax.tir", "tile_gemm.tir", "typed_pipeline.py"])
def test_tilelang_reads_a_candidate_as_the_same_function(name, tmp_path):
    module = api.read(api.read_source(SAMPLES / name), None, {}, links=False)
    (path := tmp_path / "candidate.py").write_text(tilelang_source(api.text(module)))
    printed = api.parse(runpy.run_path(str(path))[module.functions[0].name].script())
    assert [each.result for each in api.check(printed, against=api.load(SAMPLES / name))] == ["ok"]


def test_shrinking_a_source(irtool):
    Path("kernel.py").write_text(SHORT_LOOP)
    test = shlex.join([sys.executable, "-m", "irtool.testing.miscompiles", "tilelang", "--at", "LowerTileOp"])
    assert irtool("shrink", "kernel.py", "--test", test, "-o", "small.tir")[0] == 0
    assert "128" not in Path("small.tir").read_text()
    check_kernel("small.tir")
