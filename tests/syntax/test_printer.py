import struct
from importlib.util import find_spec

import pytest
from helpers import SAMPLES, kernel, reread
from kernels import CORNERS

from irtool import api


@pytest.mark.parametrize("name", CORNERS)
def test_every_stage_reads_back(name):
    lowered = api.lower(api.parse(CORNERS[name]), keep_stages=True)
    for module in (lowered.start, *(stage.module for stage in lowered.stages)):
        assert api.text(reread(module)) == api.text(module)


@pytest.mark.parametrize(
    "spelling", ['"inf"', '"-inf"', '"nan"', "-0.0", "0.1 + 0.2", "5e-324", "1.7976931348623157e308"]
)
def test_floats_keep_their_bits(spelling):
    module = reread(api.parse(kernel(f"B[0] = T.float64({spelling})", B=((1,), "float64"))))
    assert struct.pack("d", module.functions[0].body[0].value.value) == struct.pack("d", float(eval(spelling)))


@pytest.mark.parametrize(
    "body",
    [
        "B[0] = T.Add(B[1], 0) + T.Mul(2, 3) + T.Min(1, 2) + T.Div(B[1], 2) + T.FloorDiv(1, 0)",
        "B[0] = B[1] - (B[0] - 1) * -1 + T.BitwiseNot(5)",
        "B[0] = T.LShift(1, 3) + T.RShift(B[1], 0) + T.BitwiseAnd(1, 2) + T.BitwiseOr(1, 2) + T.BitwiseXor(1, 2)",
        "if (B[0] < 1) == (B[1] < 1) and (not B[0] < 2 or T.LT(1, 2)):\n    B[0] = 1",
        "if B[0] < 1:\n    B[0] = 1\nelif B[1] > 0:\n    T.evaluate(0)",
        "for i in T.unroll(2, 9, step=3):\n    for j in range(i):\n        B[0] = j",
        'with T.attr(B.data, "key \\"quoted\\"\\n", {"a": [None, -1e999, T.int64(1)]}):\n    B[0] = 1',
        'with T.launch_thread("threadIdx.x", 2) as tx:\n    B[tx] = 1\n'
        'tx = T.launch_thread("threadIdx.x", 1)\nB[tx] = 2',
        "x: T.int32\nx = B[0]\nx = x + 1\ny: T.int32 = x\nB[1] = y",
        'assert B[0] > 0, ("ValueError", ["too", "small"])',
    ],
)
def test_canonical_text_stays_as_it_is(body):
    text = kernel(body, B=((2,), "int32"))
    assert api.text(reread(api.parse(text))) == text


def test_names_that_clash_are_told_apart():
    body = """
        for i in range(2):
            with T.sblock("outer"):
                v = T.axis.spatial(2, i)
                for i in range(3):
                    B[v, i] = 1
    """
    lowered = api.lower(api.parse(kernel(body, B=(2, 3))), "lower-blocks").module
    assert api.text(reread(lowered)) == kernel("for i, i_1 in T.grid(2, 3):\n    B[i, i_1] = T.float32(1.0)", B=(2, 3))


@pytest.mark.skipif(not find_spec("tvm"), reason="needs the bench extra")
@pytest.mark.parametrize(
    "path",
    [path for path in SAMPLES if "class Module" in path.read_text() and "0_21" not in path.stem],
    ids=lambda path: path.stem,
)
def test_tvm_reads_what_irtool_prints(path):
    import tvm

    module = api.load(path)
    tvm.ir.assert_structural_equal(tvm.script.from_source(api.text(module)), tvm.script.from_source(path.read_text()))
    for stage in api.lower(module, keep_stages=True).stages:
        assert isinstance(tvm.script.from_source(api.text(stage.module)), tvm.IRModule)
