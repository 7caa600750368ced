import re
import textwrap

import numpy as np
import pytest
import tile_programs
from helpers import barriers, check, fault, kernel, seeds, whole_numbers

from irtool import api

A = whole_numbers(64)


def barrier(name, *counts):
    annotations = {"barrier_init": list(counts)}
    return f'{name} = T.alloc_buffer({len(counts)}, "uint64", scope="shared.barrier", annotations={annotations})\n'


def program(declarations, body, threads=128):
    start = f'tx = T.launch_thread("threadIdx.x", {threads})\nS = T.alloc_shared(64)\n'
    return kernel(start + declarations + textwrap.dedent(body), A=(64,), B=(64,))


def handoff(count=64, parity=0, is_early=False):
    give = ["S[tx - 64] = A[tx - 64]", "T.ptx_arrive_barrier(b[0])"][:: -1 if is_early else 1]
    body = f"if tx < 64:\n    T.mbarrier_wait_parity(b[0], {parity})\n    B[tx] = S[63 - tx]\n"
    body += f"else:\n    {give[0]}\n    {give[1]}"
    return program(barrier("b", count), body)


@pytest.mark.parametrize("seed", seeds(12))
def test_generated_pipelines(seed):
    text, inputs, expected = tile_programs.handover(seed)
    lowered = check(text, inputs, expected, target=("cuda:sm_80", "cuda:sm_90")[seed % 2])
    assert api.text(lowered).count('sync("shared")') == 1
    assert api.check(api.parse(text), trials=4)[0].error is None


@pytest.mark.parametrize(
    ("mistake", "code"),
    [({"count": 65}, "deadlock"), ({"count": 40}, "race"), ({"parity": 1}, "race"), ({"is_early": True}, "race")],
)
def test_a_mistake_in_the_protocol_is_kept_and_reported(mistake, code):
    check(handoff(), {"A": A}, {"B": A[::-1]})
    with pytest.raises(api.Diagnostic) as caught:
        api.run(api.parse(handoff(**mistake)), {"A": A})
    assert code in {each.code for each in (caught.value, *caught.value.others)}


def test_a_deadlock_says_how_far_the_phase_came(emu):
    with pytest.raises(api.Diagnostic) as caught:
        api.run(api.parse(handoff(65)), {"A": A})
    assert caught.value.notes == ["phase 0 of `b` has had 64 of its 65 arrivals"]
    with pytest.raises(api.Diagnostic) as caught:
        api.run(api.parse(handoff(65)), {"A": A}, backend=emu)
    assert caught.value.code == "deadlock"


def test_a_wait_that_skips_a_phase_orders_nothing():
    body = """
        if tx < 64:
            T.ptx_arrive_barrier(b[0])
            T.mbarrier_wait_parity(b[0], 0)
            S[tx] = A[tx]
            T.ptx_arrive_barrier(b[0])
        else:
            T.mbarrier_wait_parity(b[0], 1)
            B[tx - 64] = S[tx - 64]
    """
    assert fault(api.run, api.parse(program(barrier("b", 64), body)), {"A": A})[0] == "race"


def test_an_arrival_and_a_wait_by_all_stand_for_a_barrier():
    body = "S[tx] = A[tx]\nT.ptx_arrive_barrier(b[0])\nT.mbarrier_wait_parity(b[0], 0)\nB[tx] = S[63 - tx]"
    assert barriers(check(program(barrier("b", 64), body, 64), {"A": A}, {"B": A[::-1]})) == ["shared"]


def test_a_block_barrier_goes_before_both_roles():
    body = """
        if tx < 64:
            S[tx] = A[tx]
        if tx >= 32 and tx < 96:
            T.mbarrier_wait_parity(b[0], 0)
        if tx >= 96:
            B[tx - 96] = S[127 - tx]
            B[tx - 64] = S[159 - tx]
            T.ptx_arrive_barrier(b[0])
    """
    check(program(barrier("b", 32), body), {"A": A}, {"B": np.r_[A[31::-1], A[:31:-1]]}, from_stage=-1)


@pytest.mark.parametrize(
    ("options", "target", "leader", "has_fence"),
    [
        ("", "cuda:sm_80", "ty * 16 + tx < 1", False),
        ("", "cuda:sm_90", "ty * 16 + tx < 32:\n            if T.ptx_elect_sync(T.uint32(4294967295))", True),
        ("{elect=false}", "cuda:sm_90", "ty * 16 + tx < 1", True),
    ],
)
def test_one_thread_sets_up_all_in_their_order(options, target, leader, has_fence):
    inner = barrier("a", 3, 4) + "T.ptx_arrive_barrier(a[1])\nT.ptx_arrive_barrier(z[0])\nB[0] = 1"
    body = 'tx = T.launch_thread("threadIdx.x", 16)\nty = T.launch_thread("threadIdx.y", 4)\n'
    body += 'z = T.alloc_buffer(7, "uint64", scope="shared.barrier")\nif tx + ty == 0:\n    with T.sblock("inner"):\n'
    module = api.parse(kernel(body + textwrap.indent(inner, " " * 8), B=(1,)))
    once = api.lower(module, f"lower-shared-barrier{options}", target).module
    text = api.text(once)
    assert re.findall(r"thread_count\((.*)\)", text) == ["z[0], 7", "a[0], 3", "a[1], 4"]
    assert (f"if {leader}:" in text.replace("    if T", "        if T"), "fence" in text) == (True, has_fence)
    assert api.text(api.lower(once, "lower-shared-barrier").module) == text
    assert api.run(once).arrays["B"] == [1]


@pytest.mark.parametrize(
    ("declaration", "body", "target", "code"),
    [
        (barrier("b", 0), "", None, "illegal"),
        (barrier("b", 1 << 20), "", None, "illegal"),
        (barrier("b", 1).replace("uint64", "int32"), "", None, "type"),
        (barrier("b", 1).replace("(1,", "(2,"), "", None, "type"),
        (barrier("b", 1), "", "cuda:sm_75", "unsupported"),
        (barrier("b", 1), "", "rocm", "unsupported"),
        (barrier("b", 1), "b[0] = 0", None, "illegal"),
        (
            'b = T.alloc_buffer(32, "uint64", scope="shared.barrier")\n',
            "T.ptx_arrive_barrier(b[1])",
            None,
            "out-of-bounds",
        ),
        ("", f"for k in range(2):\n    {barrier('b', 1)}", None, "illegal"),
    ],
)
def test_what_is_refused(declaration, body, target, code):
    assert fault(api.lower, api.parse(program(declaration, body)), None, target)[0] == code


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ("1, 64", "2, 64", None),
        ("1, 128", "1, 128", None),
        ("1, 64", "1, 64", "race"),
        ("1, 128", "2, 128", "deadlock"),
    ],
)
def test_named_barriers(first, second, code):
    body = f"""
        if tx < 64:
            T.tvm_storage_sync("shared", {first})
            B[tx] = {"S[tx]" if first == second == "1, 128" else "A[tx]"}
        else:
            S[tx - 64] = A[tx - 64]
            T.tvm_storage_sync("shared", {second})
    """
    (verdict,) = api.check(api.parse(program("", body)))
    assert (verdict.error and verdict.error.code) == code
