"""Layouts of fragments and of loops, against the place of every element."""

from itertools import product
from math import prod

import pytest
from helpers import FRAGMENT, tiles

from irtool import api
from irtool.arith.evaluate import Points
from irtool.ir import build
from irtool.ir.nodes import Alloc, Buffer
from irtool.ir.types import FLOAT32, INT32
from irtool.layout.fragment_layouts import as_fragment, default_layout, verified
from irtool.layout.loop_layouts import best_loop_layout
from irtool.layout.ownership import Fragments
from irtool.layout.tile_nests import TileProgram

SHAPES = [(1,), (100,), (4, 64), (7, 30), (3, 5, 8)]


def locations(fragment, shape):
    """Return each copy of each element, with its thread and its slot."""
    points = Points(
        dict(zip((*fragment.indices, fragment.replica), map(range, (*shape, fragment.replicas)), strict=True))
    )
    return dict(zip(points.all, points.rows([fragment.thread, fragment.slot]), strict=True))


def program_of(text):
    return TileProgram(api.parse(tiles(text, A=(8, 64), B=(8, 64))).functions[0], 32)


@pytest.mark.parametrize(("shape", "threads", "vector"), list(product(SHAPES, [32, 96], [1, 4])))
def test_a_default_layout_gives_each_copy_a_slot_of_its_own_and_reads_back(shape, threads, vector):
    layout = default_layout(shape, threads, vector, frozenset(), 32)
    fragment = as_fragment(layout)
    found = set(locations(fragment, shape).values())
    assert len(found) == prod(shape) * fragment.replicas
    assert found <= set(product(range(threads), range(layout.slots)))
    buffer = Buffer("x", FLOAT32, tuple(build.const(size, INT32) for size in shape), "local.fragment")
    read, slots = verified(Alloc(buffer, layout=fragment), threads)
    assert slots <= layout.slots
    assert {thread for thread, _ in found} <= {thread for thread, _ in locations(as_fragment(read), shape).values()}


def test_neighbouring_threads_hold_neighbouring_vectors():
    found = locations(as_fragment(default_layout((4, 256), 64, 4, frozenset(), 32)), (4, 256))
    assert [found[0, column, 0][0] for column in range(256)] == [column // 4 for column in range(256)]


@pytest.mark.parametrize(
    ("use", "spilled"),
    [
        ("T.copy(x, B)", []),
        ("B[0, tx] = x[0, tx]", ["x"]),
        ("if tx < 32:\n  T.copy(x, B)", ["x"]),
    ],
)
def test_a_fragment_spills_if_other_threads_need_its_elements(use, spilled):
    program = program_of(f"x = T.alloc_buffer((8, 64), {FRAGMENT})\nT.copy(A, x)\n{use}")
    assert [buffer.name for buffer in Fragments(program).spilled] == spilled


@pytest.mark.parametrize(("index", "mismatches"), [("i, j", 0), ("j, i", 1), ("7 - i, j", 1)])
def test_a_loop_follows_the_fragment_that_it_stores_to(index, mismatches):
    allocs = "".join(f"{name} = T.alloc_buffer((8, 8), {FRAGMENT})\n" for name in "xy")
    program = program_of(f"{allocs}for i in T.parallel(8):\n for j in T.parallel(8):\n  y[i, j] = x[{index}]")
    layouts = dict.fromkeys(program.users, default_layout((8, 8), 64, 1, frozenset(), 32))
    loop_layout, mismatched, _ = best_loop_layout(program.operations[0], layouts)
    assert loop_layout.anchor.buffer.name == "y"
    assert [use.buffer.name for use in mismatched] == ["x"] * mismatches
