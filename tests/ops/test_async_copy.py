"""Asynchronous copies: their values, and the races that a missing wait, commit or barrier leaves."""

import numpy as np
import pytest
from helpers import assert_values, barriers, check, fault, is_blamed, reread, tiles
from matrix_programs import SYNC, pipeline, scoped_pipeline

from irtool import api

STILL_WRITING = "an asynchronous copy may still be writing"


@pytest.mark.parametrize("width", [1, 2, 4])
def test_a_pipeline_of_instructions(width):
    check(*pipeline(width))


@pytest.mark.parametrize(("width", "size"), [(1, 4), (4, 16), (3, 4)])
def test_a_pipeline_in_scopes_gets_its_barriers_and_instructions(width, size):
    lowered = check(*scoped_pipeline(width))
    assert barriers(lowered) == ["shared", "shared"]
    assert f"[%0], [%1], {size}, %2;" in api.emit(lowered)


@pytest.mark.parametrize("target", ["cuda:sm_75", "c"])
def test_a_target_with_no_such_copies_makes_plain_ones(target):
    assert "async" not in api.text(check(*scoped_pipeline(), target=target))
    assert fault(api.emit, api.parse(pipeline()[0]), target=target)[0] == "unsupported"


def test_the_spellings():
    text = pipeline()[0]
    printed = text.replace("ptx_commit_group()", 'ptx.cp("async", "commit_group", "")')
    printed = printed.replace("ptx_wait_group(1)", 'ptx.cp(1, "async", "wait_group", "")')
    older = text.replace("s_tir.cp_async_raw", "ptx_cp_async")
    assert len({api.text(reread(api.parse(each))) for each in (text, printed, older)}) == 1


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("T.ptx_wait_group(1)", "", STILL_WRITING),
        ("T.ptx_wait_group(1)", "T.ptx_wait_group(2)", STILL_WRITING),
        ("T.ptx_wait_group(1)", "T.ptx_wait_group(1 + tx // 63)", STILL_WRITING),
        ("T.ptx_commit_group()  # in the loop", "", STILL_WRITING),
        (f"{SYNC}  # after the wait", "", "two threads race"),
        (f"T.ptx_wait_group(1)\n        {SYNC}", f"{SYNC}\n        T.ptx_wait_group(1)", "two threads race"),
        (f"{SYNC}  # before the next copy", "", "two threads race"),
        ("(i + 1) % 2", "i % 2", STILL_WRITING),
    ],
)
def test_what_a_pipeline_cannot_do_without(old, new, words):
    text, inputs, _ = pipeline()
    assert old in text
    code, message, _ = fault(api.run, api.parse(text.replace(old, new)), inputs)
    assert (code, words in message) == ("race", True), message
    assert is_blamed(text.replace(old, new), text)


@pytest.mark.parametrize(
    ("old", "new"),
    [("T.min(1, 4 - i)", "1"), ('"async_commit_queue_scope"', '"other"'), ('"async_wait_inflight_count"', '"other"')],
)
def test_a_wrong_scope_is_found_before_there_are_barriers(old, new):
    text = scoped_pipeline()[0]
    assert not is_blamed(text)
    (verdict,) = api.check(api.parse(text.replace(old, new)), against=api.parse(text))
    assert verdict.error.message.startswith(STILL_WRITING)


def test_the_emulator_moves_the_data_only_at_the_wait(emu):
    text, inputs, _ = pipeline()
    late = api.parse(text.replace("T.ptx_wait_group(1)", "T.ptx_wait_group(2)"))
    assert fault(api.run, late, inputs, backend=emu)[0] == "uninitialized"


def copied(*lines, offset=0):
    copy = f'T.s_tir.cp_async_raw("float32", row.data, tx * 2, A.data, tx * 2 + {offset}, 8)'
    body = "row = T.alloc_shared((64,))", copy, "T.ptx_commit_group()", *lines, "B[tx] = row[tx * 2]"
    return api.parse(tiles("\n".join(body), 32, A=(66,), B=(32,)))


A, WAIT = np.arange(66, dtype="float32"), "T.ptx_wait_group(0)"


def test_a_thread_needs_no_barrier_for_its_own_copy():
    assert_values(api.run(copied(WAIT, "A[tx * 2] = T.float32(-1.0)"), {"A": A}), {"B": A[:64:2]})


@pytest.mark.parametrize(
    ("lines", "offset", "code", "words"),
    [
        (("A[tx * 2] = T.float32(-1.0)", WAIT), 0, "race", "an asynchronous copy may still be reading `A[0]`"),
        ((SYNC, WAIT, "A[63 - tx * 2] = T.float32(-1.0)"), 0, "race", "two threads race on `A[63]`"),
        ((WAIT,), 1, "out-of-bounds", "is not aligned"),
        ((WAIT,), 4, "out-of-bounds", "is outside `A`"),
    ],
)
def test_faults_at_the_source(lines, offset, code, words):
    with pytest.raises(api.Diagnostic) as caught:
        api.run(copied(*lines, offset=offset), {"A": A})
    found = [(each.code, each.message) for each in (caught.value, *caught.value.others)]
    assert any(own == code and words in message for own, message in found), found


def test_another_queue_is_refused():
    text, inputs, _ = scoped_pipeline()
    assert fault(api.run, api.parse(text.replace('queue_scope": 0', 'queue_scope": 1')), inputs)[0] == "unsupported"
