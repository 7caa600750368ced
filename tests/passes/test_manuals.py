import pytest
from helpers import CHAIN, SAMPLES, fault

from irtool import api
from irtool.passes.registry import DEFAULT_CHAIN, find_pass, parse_passes
from irtool.target.devices import Target

SOFTMAX = next(path for path in SAMPLES if path.stem == "softmax")


@pytest.mark.parametrize("name", DEFAULT_CHAIN)
def test_the_example_is_what_the_pass_does(name):
    manual = find_pass(name)
    assert api.text(api.lower(api.parse(manual.example("Before")), name).module) == manual.example("After")


def test_names_ignore_case_and_dashes():
    steps = parse_passes("LowerThreadAllreduce{redux=False}, none, insert_barriers", {Target()})
    assert list(map(str, steps)) == ["lower-thread-allreduce{redux=false}", "insert-barriers"]


@pytest.mark.parametrize("text", ["", "simplfy", "simplify{fast=true}", "insert-barriers{warp=7}", "simplify{", "a,,b"])
def test_a_bad_list_is_a_usage_error(text):
    with pytest.raises(api.UsageError):
        parse_passes(text, {Target()})


@pytest.mark.parametrize(
    ("done", "early", "needed"),
    [
        (0, "lower-thread-allreduce", "lower-cross-thread-reduction"),
        (0, "lower-init-block", "lower-cross-thread-reduction"),
        (0, "flatten-buffers", "lower-cross-thread-reduction"),
        (2, "lift-thread-binding", "lower-blocks"),
        (4, "compact-buffers", "lift-thread-binding"),
        (4, "privatize-buffers", "lift-thread-binding"),
        (5, "insert-barriers", "lower-thread-allreduce"),
    ],
)
def test_a_pass_run_too_early_names_the_one_that_it_needs(done, early, needed):
    code, message, _ = fault(api.lower, api.load(SOFTMAX), ",".join([*CHAIN[:done], early]))
    assert (code, message) == ("illegal", f"{early} must come after {needed}")


def test_emitting_too_early_names_the_pass_that_it_needs():
    assert fault(api.emit, api.load(SOFTMAX), ",".join(CHAIN[:10]))[1] == "emitting must come after insert-barriers"


def test_the_two_reduction_passes_work_without_the_others():
    module = api.load(SOFTMAX)
    early = api.run(module, passes="lower-cross-thread-reduction,lower-thread-allreduce")
    chain = ",".join(name for name in CHAIN if name not in ("hoist-divisions", "serialize-threads"))
    assert (early.arrays["B"] == api.run(module, passes=chain).arrays["B"]).all()
