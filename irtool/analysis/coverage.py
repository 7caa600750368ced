"""Tests whether a buffer is privatizable in a loop: each iteration writes all of a region before it reads any of it."""

from collections.abc import Sequence, Set
from itertools import product
from math import prod
from typing import Final

from irtool.analysis.accesses import MemoryAccess
from irtool.analysis.control import conditions
from irtool.analysis.kernels import is_bound
from irtool.arith.analyzer import Facts
from irtool.arith.evaluate import NotEvaluable, Points, constant_range
from irtool.arith.regions import Region, in_bounds
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.nodes import Expr, For, Var, While
from irtool.ir.traverse import reads_memory
from irtool.ir.types import INT32

_MAX_POINTS: Final = 1 << 15


def is_written_first(
    analyzer: Simplifier, refs: Sequence[MemoryAccess], regions: Sequence[Region], loop: For, varying: Set[Var]
) -> bool:
    """Tell, by listing the elements that the first access stores to. `varying` variables vary within one iteration."""
    first = refs[0]
    depth = first.above.index(loop) + 1
    inner = first.above[depth:]
    together = [ref for ref in refs if (*ref.above, ref.stmt)[depth] is (*inner, first.stmt)[0]]
    if any(not ref.is_store for ref in together) or any(isinstance(stmt, While) for stmt in inner):
        return False
    loops = [
        s
        for at, s in enumerate(first.above)
        if isinstance(s, For) and s.var in varying and (at >= depth or is_bound(s))
    ]
    ranges = {each.var: constant_range(each) or range(0) for each in loops} | (
        first.reach.ranges if first.reach else {}
    )
    if not 0 < prod(map(len, ranges.values())) <= _MAX_POINTS:
        return False

    around = conditions(first.above[:depth], loop.body[0])
    tests = [test for test in first.conditions if not _skips_only_unread(analyzer, test, refs, varying, test in around)]
    try:
        stored = set(Points(ranges).rows([analyzer.expr(region.offsets[0], INT32) for region in regions], tests))
    except NotEvaluable:
        return False
    extents = [region.extent for region in regions]
    return len(stored) >= prod(extents) and stored.issuperset(product(*map(range, extents)))


def _skips_only_unread(
    analyzer: Simplifier, test: Expr, refs: Sequence[MemoryAccess], varying: Set[Var], is_outside: bool
) -> bool:
    """Tell whether a test on the store skips only elements that nothing reads: outside the buffer, or all alike."""
    if reads_memory(test):
        return is_outside and varying.isdisjoint(test.uses)

    def holds(facts: Facts, given: Expr = build.TRUE) -> bool:
        with analyzer.scope(facts):
            analyzer.assume(given)
            return analyzer.proves(test)

    if holds((), in_bounds(refs[0].access)):
        return True
    return varying.isdisjoint(test.uses) and all(holds(ref.facts) for ref in refs)
