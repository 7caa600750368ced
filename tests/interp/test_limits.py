"""A run that would take too long, or too much memory, is refused. One that only looks so is not."""

import gc
import resource
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import fault, in_wide_arithmetic, indent, kernel, nest

from irtool import api
from irtool.interp import budget

OUT = ((64,), "int32")
LAUNCH = 'tx = T.launch_thread("threadIdx.x", 64)\n'
WAITS = {"alone": "", "barrier": 'T.tvm_storage_sync("shared")\n', "named": 'T.tvm_storage_sync("shared", 1, 64)\n'}


def declared(text, **limit):
    return api.run(api.parse(text), {}, "none", **limit).arrays["B"].tolist()


def wide(text, **limit):
    return in_wide_arithmetic(text, {}, **limit)["B"].tolist()


@pytest.fixture(params=[declared, wide])
def run(request):
    return request.param


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize(
    "loops",
    [
        [("b", 1 << 20, "blockIdx.x"), ("k", 1 << 20, "")],
        [("again", 1 << 13, ""), ("b", 1, "blockIdx.x"), ("k", 1 << 13, "")],
        [("b", 1, "blockIdx.x"), ("j", 1 << 13, ""), ("k", 1 << 13, "")],
    ],
    ids=["blocks", "host", "nest"],
)
def test_work_that_the_loops_show_is_refused_before_it_starts(run, loops, wait):
    step = nest(loops[-1:], f"{WAITS[wait]}x = x * 3 + k\nB[tx] = x")
    inner = nest([each for each in loops[:-1] if each[0] == "j"], step)
    text = kernel(nest([each for each in loops[:-1] if each[0] != "j"], f"{LAUNCH}x = 0\n{inner}"), B=OUT)
    code, message, where = fault(run, text)
    assert (code, message[:15], where[:5]) == ("limit", "this would take", "for k")


def test_work_that_no_one_loop_shows_is_counted(run):
    loop = "for k in range(100):\n    B[tx] = B[tx] * 3\n    B[tx] += B[63 - tx]\n"
    short, long = (kernel(nest([("tx", 64, "threadIdx.x")], f"B[tx] = 0\n{loop * times}"), B=OUT) for times in (1, 9))
    assert run(short, max_work=1 << 20) == [0] * 64
    assert fault(run, long, max_work=1 << 20)[:2] == ("limit", "this run has used up its 1,048,576 units of work")


def counting(test, step, wait):
    return kernel(f"{LAUNCH}B[tx] = 1\nwhile {test}:\n{indent(WAITS[wait] + step)}", B=OUT)


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize(
    ("test", "step"),
    [("B[tx] > 0", "B[tx] += 1"), ("B[tx] < 2000", "B[tx] = (B[tx] + 1) % 1000")],
    ids=["away", "round"],
)
def test_a_while_is_refused_once_it_has_used_its_share_of_the_work(run, test, step, wait):
    code, message, where = fault(run, counting(test, step, wait), max_work=128 << 20)
    assert (code, message.endswith("share of 1,048,576 units of work"), where) == ("limit", True, f"while {test}")


@pytest.mark.parametrize("wait", WAITS)
def test_a_while_whose_state_repeats_is_refused_at_once(run, wait):
    text = counting("B[tx] < 9", "B[tx] = T.min(B[tx] + 1, 5)", wait)
    assert fault(run, text)[:2] == ("limit", "this loop never ends: its iterations change nothing")


@pytest.mark.parametrize("wait", WAITS)
def test_a_while_that_first_moves_away_from_its_end_goes_on(run, wait):
    assert run(counting("B[tx] != 0", "B[tx] = (B[tx] + 1) % 3000", wait)) == [0] * 64


def test_a_while_of_a_few_long_iterations_has_the_whole_budget(run):
    text = counting("B[tx] < 2000", 'for k in range(100):\n    B[tx] += 1\n    T.tvm_storage_sync("warp")', "alone")
    assert run(text, max_work=1 << 25) == [2001] * 64


@pytest.mark.parametrize("command", ["run", "check"])
def test_an_option_raises_the_budget(irtool, command):
    Path("long.tir").write_text(counting("B[tx] < 900", "B[tx] += 1", "alone"))
    (status, _, err), raised = (irtool(command, "long.tir", "--max-work", work) for work in ("1e7", "1e10"))
    assert (status, "help: if it only needs longer, raise --max-work" in err, raised[0]) == (1, True, 0)


@pytest.mark.parametrize(("blocks", "steps"), [(1, 25_000), (1024, 1000)], ids=["long", "wide"])
def test_a_while_may_run_until_a_flag_is_set(run, blocks, steps):
    loop = f"i = 0\ndone = 0\nwhile done == 0:\n    i = i + 1\n    if i == {steps}:\n        done = 1\n"
    text = kernel(nest([("b", blocks, "blockIdx.x")], f"{LAUNCH}{loop}if b == 0:\n    B[tx] = i"), B=OUT)
    assert run(text) == [steps] * 64


def test_the_test_of_a_while_counts_as_traffic():
    stats = api.run(api.parse(counting("B[tx] < 100", "B[tx] += 1", "alone")), stats=True).stats
    assert {each.verb: each.bytes for each in stats.traffic} == {"reads": 199 * 256, "writes": 100 * 256}


@pytest.mark.parametrize(
    "body",
    [
        "".join(f"W{at} = T.alloc_buffer((300000,))\nW{at}[0] = 1\n" for at in range(99)),
        "for i in range(1000):\n    W = T.alloc_buffer((i * 10000 + 1,))\n    W[0] = B[64]",
        "B[0] = 9000000\nn: T.let = B[0]\nW = T.alloc_buffer((n,))\nW[0] = 1",
    ],
    ids=["many", "growing", "from_data"],
)
def test_buffers_must_fit_together(run, body, monkeypatch):
    monkeypatch.setattr(budget, "memory_limit", lambda: 50_000_000)
    code, message, _ = fault(run, kernel(body, B=OUT))
    assert (code, message.endswith("the limit here is 50 MB")) == ("limit", True)


def test_a_check_leaves_out_sizes_of_its_own_that_are_too_large(monkeypatch):
    monkeypatch.setattr(budget, "memory_limit", lambda: 50_000_000)
    text = kernel("W = T.alloc_buffer((n * 10000,))\nW[n] = 1\nB[0] = W[n]", B=(1,), n="int32")
    (verdict,) = api.check(api.parse(text), passes="none")
    assert (verdict.error, verdict.sizes, [each.code for each in verdict.warnings]) == (None, [{"n": 3}], ["limit"])
    assert api.check(api.parse(text), {"n": np.array(69 * 8)})[0].rows[0].status == "refused"


@pytest.mark.parametrize("command", ["run", "check"])
def test_the_memory_limit_follows_the_cap_on_the_process(command):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4_000_000_000,) * 2)

    loops = [("b", 1 << 17, "blockIdx.x"), ("tx", 1024, "threadIdx.x")]
    text = kernel(nest(loops, "B[b, tx] = A[b, tx]"), **dict.fromkeys("ABC", ((1 << 17, 1024), "int32")))
    done = subprocess.run(
        [sys.executable, "-m", "irtool", command, "-"], input=text, capture_output=True, text=True, preexec_fn=cap
    )
    assert (done.returncode, "error[limit]: this run would need at least" in done.stderr) == (1, True)


def test_a_batch_of_blocks_is_freed_without_the_garbage_collector():
    """The command line seldom collects."""
    loops = [("b", 1 << 12, "blockIdx.x"), ("tx", 1024, "threadIdx.x")]
    module = api.parse(kernel(nest(loops, "if b == 0 and tx < 64:\n    B[tx] = 1"), B=OUT))
    gc.disable()
    tracemalloc.start()
    try:
        api.run(module)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept < 4 << 22  # four bytes for each thread
