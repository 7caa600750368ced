"""irtool.testing and the test for `shrink` against the real TVM 0.27. `make test-compilers` runs these."""

import shlex
import sys
from pathlib import Path

import pytest

from irtool.testing import check_kernel, check_passes

tvm = pytest.importorskip("tvm", reason="it needs TVM: see `make test-compilers`")

SAMPLES = Path(__file__).parents[2] / "samples"
RAGGED = SAMPLES / "row_sum_ragged.tir"  # LowerCrossThreadReduction loses the guard of its last rows
TARGET = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, "llvm")


@pytest.fixture(autouse=True)
def kept_files(tmp_path, monkeypatch):
    monkeypatch.setenv("IRTOOL_KEEP", str(tmp_path))


def row_sum(rows):
    return tvm.script.from_source(RAGGED.read_text().replace("10", str(rows)))


def test_a_module_and_a_function_against_a_reference():
    check_kernel(row_sum(10), reference=lambda A: A.sum(1))
    check_kernel(row_sum(12)["main"], reference=lambda A: A.sum(1), own_compiler=True, target=TARGET)
    with pytest.raises(AssertionError, match=r"first at input: .* but the reference gives"):
        check_kernel(row_sum(10)["main"], reference=lambda A: A[:, 1:].sum(1))


def test_a_sound_compilation():
    with check_passes() as verdicts:
        tvm.compile(row_sum(12), TARGET)
    assert [(each.result, len(each.rows) > 60) for each in verdicts] == [("ok", True)]


def test_a_miscompile(irtool):
    with pytest.raises(AssertionError, match=r"out-of-bounds .* \d+_s_tir.LowerCrossThreadReduction") as failure:  # noqa: SIM117
        with check_passes():
            tvm.compile(row_sum(12), TARGET)
            tvm.compile(row_sum(10), TARGET)
    status, _, err = irtool(*shlex.split(str(failure.value).partition("To repeat it: irtool")[2]))
    assert (status, "compilation-2" in err) == (1, True)
    with pytest.raises(AssertionError, match="LowerCrossThreadReduction"):
        check_kernel(row_sum(10), own_compiler=True)


def test_a_pass_of_ones_own_by_itself():
    @tvm.transform.module_pass(opt_level=0, name="Subtract")
    def subtract(module, context):
        return tvm.script.from_source(module.script().replace("B[v_i0] + A", "B[v_i0] - A"))

    with pytest.raises(AssertionError, match="mismatch in `main`, first at 001_Subtract"), check_passes():
        subtract(row_sum(12))


def test_the_users_context_stays_in_force():
    @tvm.ir.instrument.pass_instrument
    class Log:
        def enter_pass_ctx(self):
            events.append("enter")

        def exit_pass_ctx(self):
            events.append("exit")

        def run_after_pass(self, module, info):
            events.append(info.name)

    def context():
        timer = tvm.ir.instrument.PassTimingInstrument()
        return tvm.transform.PassContext(
            instruments=[Log(), timer], disabled_pass=["tirx.UnrollLoop"], config={"tirx.disable_cse_tir": True}
        )

    events = []
    with context():
        tvm.compile(row_sum(12), TARGET)
    alone, events = events, []
    with context() as outer:
        with check_passes() as verdicts:
            tvm.compile(row_sum(12), TARGET)
        assert len(outer.instruments) == 2
        assert "ThreadSync" in tvm.ir.instrument.PassTimingInstrument.render()
    assert events == alone
    assert [row.stage.name.partition("_")[2] for row in verdicts[0].rows[1:]] == alone[1:-1]
    events = []
    with check_passes(), context():
        tvm.compile(row_sum(12), TARGET)
    assert events == alone


def test_a_relax_model():
    builder = tvm.relax.BlockBuilder()
    x = tvm.relax.Var("x", tvm.relax.TensorType((4, 64), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            y = builder.emit_output(tvm.relax.op.nn.softmax(x))
        builder.emit_func_output(y)
    with check_passes() as verdicts:
        tvm.compile(builder.get(), TARGET)
    assert [each.function for each in verdicts] == ["softmax"]


def test_no_compilation():
    with pytest.raises(AssertionError, match="saw no compilation"), check_passes():
        row_sum(12)


def test_shrinking_a_source(irtool):
    test = shlex.join([sys.executable, "-m", "irtool.testing.miscompiles", "tvm", "--at", "LowerCrossThreadReduction"])
    assert irtool("shrink", str(RAGGED), "--test", test, "-o", "small.tir")[0] == 0
    assert len(Path("small.tir").read_text().splitlines()) <= 14
    check_kernel("small.tir")
    with pytest.raises(AssertionError, match="LowerCrossThreadReduction"):
        check_kernel(tvm.script.from_source(Path("small.tir").read_text()), own_compiler=True)
