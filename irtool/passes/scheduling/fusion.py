"""Fuses adjacent loop nests that use the same memory, so that a row passes between them inside a kernel."""

from collections.abc import Callable
from itertools import islice, permutations
from typing import Final

from irtool.analysis.accesses import written
from irtool.ir import build
from irtool.ir.equal import same_exprs
from irtool.ir.loops import LoopNest, enclose
from irtool.ir.traverse import substituted
from irtool.passes.scheduling.nests import NestAnalysis, buffers_in, has_inner_loops

_MAX_TRIES: Final = 120
_MAX_STATEMENTS: Final = 64  # of one kernel, which bounds both its registers and the time to find it


def fused(
    first: LoopNest, second: LoopNest, nests: NestAnalysis, is_regular: Callable[[LoopNest], bool]
) -> LoopNest | None:
    """A map with more loops than the other nest has rows keeps the rest of them, as a pass over each row."""
    fewer, more = sorted((first, second), key=lambda nest: len(nest.loops))
    if buffers_in(first).isdisjoint(buffers_in(second)) or len(first.body) + len(second.body) > _MAX_STATEMENTS:
        return None
    if has_inner_loops(more) and len(more.loops) > len(fewer.loops):
        return None
    extents = tuple(loop.stop for loop in fewer.loops)
    orders = (
        each
        for each in islice(permutations(more.loops, len(extents)), _MAX_TRIES)
        if same_exprs(tuple(loop.stop for loop in each), extents)
    )
    for chosen in orders:
        values = {own.var: build.cast(row.var, own.var.dtype) for own, row in zip(chosen, fewer.loops, strict=True)}
        body = substituted(enclose([loop for loop in more.loops if loop not in chosen], more.body), values)
        nest = LoopNest(fewer.loops, body + fewer.body if more is first else fewer.body + body)
        if len(nests.independent(nest)) == len(nest.loops) and (not has_inner_loops(nest) or is_regular(nest)):
            return nest
    return None


def goes_before(nest: LoopNest, earlier: LoopNest) -> bool:
    """A small map, such as a cast of weights, moves out from between the stages of a deeper nest, so that they can join."""
    return (
        not has_inner_loops(nest)
        and 0 < len(nest.loops) < len(earlier.loops) + has_inner_loops(earlier)
        and written(nest.body).isdisjoint(buffers_in(earlier))
        and written(earlier.body).isdisjoint(buffers_in(nest))
    )
