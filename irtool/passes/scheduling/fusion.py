"""Joins neighbouring nests that use the same memory, so that a row passes from one to the next inside a kernel."""

from collections.abc import Callable
from itertools import islice, permutations
from typing import Final

from irtool.analysis.accesses import written
from irtool.ir import build
from irtool.ir.equal import same_exprs
from irtool.ir.loops import enclose
from irtool.ir.traverse import substituted
from irtool.passes.scheduling.nests import Nest, Nests

_MAX_TRIES: Final = 120
_MAX_STATEMENTS: Final = 64  # of one kernel, which bounds both its registers and the time to find it


def fused(first: Nest, second: Nest, nests: Nests, is_regular: Callable[[Nest], bool]) -> Nest | None:
    """A map with more loops than the other nest has rows keeps the rest of them, as a pass along each row."""
    fewer, more = sorted((first, second), key=lambda nest: len(nest.rows))
    if first.buffers.isdisjoint(second.buffers) or len(first.body) + len(second.body) > _MAX_STATEMENTS:
        return None
    if more.has_loops and len(more.rows) > len(fewer.rows):
        return None
    extents = tuple(loop.stop for loop in fewer.rows)
    choices = (
        each
        for each in islice(permutations(more.rows, len(extents)), _MAX_TRIES)
        if same_exprs(tuple(loop.stop for loop in each), extents)
    )
    for chosen in choices:
        values = {own.var: build.cast(row.var, own.var.dtype) for own, row in zip(chosen, fewer.rows, strict=True)}
        body = substituted(enclose([loop for loop in more.rows if loop not in chosen], more.body), values)
        nest = Nest(fewer.rows, body + fewer.body if more is first else fewer.body + body)
        if len(nests.independent(nest)) == len(nest.rows) and (not nest.has_loops or is_regular(nest)):
            return nest
    return None


def goes_before(nest: Nest, earlier: Nest) -> bool:
    """A small map, such as a cast of weights, moves out from between the stages of a deeper nest, so that they can join."""
    return (
        not nest.has_loops
        and 0 < len(nest.rows) < len(earlier.rows) + earlier.has_loops
        and written(nest.body).isdisjoint(earlier.buffers)
        and written(earlier.body).isdisjoint(nest.buffers)
    )
