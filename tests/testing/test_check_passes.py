"""`check_passes`, on a stand-in for TVM's pass manager. tests/compilers has the same against the real ones."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace as Namespace

import pytest
from kernels import DOUBLE

from irtool import api
from irtool.testing import check_passes

SOURCE = api.text(api.parse(DOUBLE, sizes={"n": 4}))


class Same:
    def same_as(self, other):
        return self is other


class Name:
    name_hint = "main"


class Module(Same):
    """It stands for its one function too."""

    def __init__(self, text):
        self.functions, self.script = {Name(): self}, lambda: text


class Context:
    __tvm_ffi_type_info__ = Namespace(
        fields=[Namespace(name="instruments", setter=lambda context, own: setattr(context, "instruments", own))]
    )

    def __init__(self):
        self.instruments = []


class Pass:
    def __init__(self, name, old="", new=""):
        self.name, self.old, self.new = name, old, new

    def __call__(self, module):
        module = Module(module.script().replace(self.old, self.new))
        for instrument in sys.modules["tvm"].transform.PassContext.current().instruments:
            instrument.run_after_pass(module, self)
        return module


SOUND, WRONG = Pass("Sound", "A[i] * T.float32(2.0)", "A[i] + A[i]"), Pass("my/Wrong", "B[i] =", "B[3 - i] =")


@pytest.fixture
def context(monkeypatch, tmp_path):
    context = Context()
    tvm = Namespace(
        IRModule=Module,
        transform=Namespace(Pass=Pass, PassContext=Namespace(current=lambda: context)),
        ir=Namespace(instrument=Namespace(pass_instrument=lambda own: type("Instrument", (own, Same), {}))),
    )
    monkeypatch.setitem(sys.modules, "tvm", tvm)
    monkeypatch.delitem(sys.modules, "tilelang", raising=False)
    monkeypatch.setenv("IRTOOL_KEEP", str(tmp_path))
    return context


def test_each_compilation_is_checked_from_its_own_input(context, tmp_path):
    with check_passes() as verdicts:
        first, other = SOUND(Module(SOURCE)), Module(SOURCE.replace("2.0", "3.0"))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(SOUND, other).result()
        Pass("Idle")(first)
    names = [[row.stage.name for row in each.rows] for each in verdicts]
    assert names == [["000_input", "001_Sound", "002_Idle"], ["000_input", "001_Sound"]]
    assert not any(tmp_path.iterdir())


def test_the_first_bad_pass_is_named_and_its_dumps_are_kept(context, tmp_path):
    with pytest.raises(AssertionError, match="mismatch in `main`, first at 002_my_Wrong"), check_passes():
        Pass("Idle")(WRONG(SOUND(Module(SOURCE))))
    assert len(list(tmp_path.glob("*/compilation-1/dumps/*.py"))) == 4


def test_the_users_instruments_run_and_are_all_that_is_left(context):
    seen, call, own = [], Pass.__call__, Same()
    own.run_after_pass = lambda module, info: seen.append(info.name)
    context.instruments = [own]
    with pytest.raises(KeyError), check_passes():
        SOUND(Module(SOURCE))
        raise KeyError
    assert (seen, context.instruments, Pass.__call__) == (["Sound"], [own], call)


def test_seeing_nothing_is_a_failure(context, monkeypatch):
    with pytest.raises(AssertionError, match="no compilation of `other`"), check_passes(function="other"):
        SOUND(Module(SOURCE))
    with pytest.raises(AssertionError, match="no compilation,"), check_passes(allow_inconclusive=True):
        pass
    monkeypatch.delitem(sys.modules, "tvm")
    with pytest.raises(AssertionError, match="no compilation,"), check_passes():
        pass


def test_tilelangs_caches_are_off_inside(context, monkeypatch):
    class Jit:
        def __init__(self):
            self._kernel_cache, self._call_form_cache = {}, {}

        def __call__(self):
            return self._kernel_cache.setdefault(0, self._kernel_cache.get(0) or WRONG(Module(SOURCE)))

    states, jit = [True], Jit()
    tilelang = Namespace(
        is_cache_enabled=lambda: states[-1],
        disable_cache=lambda: states.append(False),
        enable_cache=lambda: states.append(True),
    )
    monkeypatch.setitem(sys.modules, "tilelang", tilelang)
    monkeypatch.setitem(sys.modules, "tilelang.jit", Namespace(JITImpl=Jit))
    jit()
    with pytest.raises(AssertionError, match="my_Wrong"), check_passes():
        jit()
    assert states == [True, False, True]
