"""Keeps a fragment in registers where it would spill: narrows its threads, or splits its axes to match its views."""

from itertools import pairwise
from math import prod
from typing import Final

from irtool.analysis.accesses import is_fragment, is_private, written
from irtool.analysis.barriers import has_protocol
from irtool.analysis.effects import accesses_in
from irtool.analysis.thread_groups import Digit
from irtool.ir import build
from irtool.ir.addressing import is_slice, strides_of
from irtool.ir.loops import LoopNest, enclose, is_normalized, parallel_nest
from irtool.ir.nodes import Access, Alloc, Block, Body, Buffer, Expr, For, Match, Stmt, Var, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import (
    Substitution,
    expressions,
    loads,
    map_parts,
    replace,
    rewrite,
    rewrite_accesses,
    substitute_body,
    uses,
    walk,
    without_hints,
)
from irtool.ir.types import INT32
from irtool.layout.fragment_layouts import shape_of, value_of
from irtool.layout.ownership import Fragments
from irtool.layout.tile_nests import TileNest, TileProgram
from irtool.ops.tile import TileMap, TileOp

MAX_SLOTS: Final = 256
"""About as many registers as a thread has."""


def narrowed(program: TileProgram) -> Body:
    """Leave an operation that only sets a fragment up to the narrower range of threads that does the rest with it."""
    body = program.function.body
    changes: dict[Stmt, Body] = {}
    for buffer, operations in program.users.items():
        active = min((each.active for each in operations), key=lambda each: each.mask.bit_count())
        wider = [each for each in operations if each.active.mask != active.mask]
        size = prod(build.int_value(each) or 0 for each in buffer.shape)
        if not active.threads or size > MAX_SLOTS * len(active.threads):
            continue
        if all(each.active.mask & active.mask == active.mask and _only_sets(each, buffer, body) for each in wider):
            for each in wider:
                changes[each.stmt] = build.guarded(each.active.among(active.threads), (each.stmt,), each.stmt.span)
    return rewrite(body, changes.get)


def _only_sets(operation: TileNest, fragment: Buffer, body: Body) -> bool:
    """No barrier would order what it reads, once in a warp partition, with the stores of another."""
    others = [use for use in operation.uses if use.buffer.storage is not fragment and not is_private(use.buffer)]
    if any(use.is_store or is_fragment(use.buffer) for use in others):
        return False
    return written(body).isdisjoint(use.buffer.storage for use in others) or not has_protocol(body)


def without_reshapes(program: TileProgram, fragments: Fragments) -> Body:
    """Give a fragment that is viewed in other shapes the axes of them all, and split the loops over it to match.

    Others of its shape follow it, so that they still agree with it.
    """
    body, statements = program.function.body, walk(program.function.body)
    shared: set[Stmt] = {operation.stmt for operation in program.operations}
    names = {buffer: [buffer] for buffer, alloc in fragments.allocs.items() if not alloc.layout}
    for stmt in statements:
        if isinstance(stmt, (View, Match)) and stmt.buffer.storage in names:
            names[stmt.buffer.storage].append(stmt.buffer)
    for buffer in (buffer for buffer in names if names[buffer][1:] and all(map(_is_reshape, names[buffer]))):
        cuts = sorted({1, *(cut for each in names[buffer] for cut in _cuts(each))})
        if len(cuts) < 2 or any(high % low for low, high in pairwise(cuts)):
            continue
        shape = shape_of(fragments.allocs[buffer])
        alike = [each for each in names if names[each] == [each] and shape_of(fragments.allocs[each]) == shape]
        able = [each for each in (buffer, *alike) if all(_can_split(s, names[each], cuts, shared) for s in statements)]
        if buffer in able:
            return _Splitting({each: names[each] for each in able if _is_reshape(each)}, cuts, shared).run(body)
    return body


def _cuts(buffer: Buffer) -> list[int]:
    """Return how many elements lie below each axis and in all, from the most to 1."""
    sizes = [build.int_value(size) or 0 for size in buffer.shape]
    return [prod(sizes[axis:]) for axis in range(len(sizes) + 1)]


def _is_reshape(buffer: Buffer) -> bool:
    size, *strides = _cuts(buffer)
    is_dense = strides == list(map(build.int_value, strides_of(buffer)))
    is_whole = size == _cuts(buffer.storage)[0] and build.int_value(buffer.offset or build.ZERO) == 0
    return is_dense and is_whole and buffer.dtype is buffer.storage.dtype


def _digits(buffer: Buffer, cuts: list[int]) -> list[list[Digit]]:
    """Return, for each axis, the digits of its index that are axes of the new shape, highest first."""
    return [
        [Digit(low // least, high // low) for low, high in pairwise(cuts) if least <= low < most][::-1]
        for most, least in pairwise(_cuts(buffer))
    ]


def _is_cut(stmt: Stmt, buffers: list[Buffer], cuts: list[int]) -> bool:
    """Tell whether a statement has a region, or a vector, along an axis that does not stay one axis."""
    return any(
        len(digits) != 1 and (is_slice(index) or index.dtype.lanes > 1 or is_op(stmt, TileOp))
        for access in loads(*expressions(stmt))
        if access.buffer in buffers
        for index, digits in zip(access.indices, _digits(access.buffer, cuts), strict=True)
    )


def _can_split(stmt: Stmt, buffers: list[Buffer], cuts: list[int], shared: set[Stmt]) -> bool:
    if isinstance(stmt, Match):
        return stmt.buffer not in buffers
    is_elementwise = stmt in shared and is_op(stmt, TileMap)
    return is_elementwise or isinstance(stmt, Block) or not _is_cut(stmt, buffers, cuts)


class _Splitting:
    def __init__(self, names: dict[Buffer, list[Buffer]], cuts: list[int], shared: set[Stmt]) -> None:
        self.cuts = cuts
        self.shared = shared
        self.old = [buffer for own in names.values() for buffer in own]
        shape = tuple(build.const(high // low, INT32) for low, high in pairwise(cuts))[::-1]
        self.new = {buffer: replace(buffer, shape=shape, strides=()) for buffer in names}

    def run(self, body: Body) -> Body:
        return rewrite_accesses(rewrite(body, self._statement), self.old, self._access)

    def _statement(self, stmt: Stmt) -> Body | None:
        if isinstance(stmt, (Alloc, View)) and stmt.buffer in self.old:
            return (replace(stmt, buffer=self.new[stmt.buffer]),) if isinstance(stmt, Alloc) else ()
        if isinstance(stmt, Block):
            hintless = without_hints(stmt)
            return (map_parts(hintless, None, lambda body: rewrite(body, self._statement)),)
        if stmt not in self.shared or uses(stmt).isdisjoint(self.old):
            return None
        loop = stmt.op.as_loops(stmt) if is_op(stmt, TileOp) and _is_cut(stmt, self.old, self.cuts) else stmt
        return self._split(parallel_nest(loop)) if isinstance(loop, For) else None

    def _split(self, nest: LoopNest) -> Body:
        accesses = accesses_in(walk(nest.body))
        axes = {
            index: digits
            for access in accesses
            if access.buffer in self.old
            for index, digits in zip(access.indices, _digits(access.buffer, self.cuts), strict=True)
            if digits[1:]
        }
        loops, values = list[For](), Substitution()
        for loop in nest.loops:
            digits, stop = axes.get(loop.var), build.int_value(loop.stop)
            if not digits or not stop or stop % digits[0].stride or not is_normalized(loop):
                loops.append(loop)
                continue
            values[loop.var] = build.const(0, loop.var.dtype)
            for digit in (digits[0]._replace(extent=stop // digits[0].stride), *digits[1:]):
                loops.append(build.loop(Var(loop.var.name, loop.var.dtype), digit.extent, (), loop.span, "parallel"))
                values[loop.var] = build.add(values[loop.var], build.mul(loops[-1].var, digit.stride))
        return enclose(loops, substitute_body(nest.body, values))

    def _access(self, access: Access) -> Expr:
        indices = [
            value_of(digit, index, digits[0].span) if digits[1:] else index
            for index, digits in zip(access.indices, _digits(access.buffer, self.cuts), strict=True)
            for digit in digits
        ]
        return Access(self.new[access.buffer.storage], tuple(indices), access.span)
