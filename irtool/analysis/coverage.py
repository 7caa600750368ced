"""Whether each step of a loop writes all of a buffer's window before it reads any of it."""

from collections.abc import Sequence, Set
from itertools import compress, product
from math import prod
from typing import Final

from irtool.analysis.accesses import Site
from irtool.analysis.control import conditions
from irtool.analysis.kernels import is_bound
from irtool.arith.analyzer import Fact
from irtool.arith.evaluate import NotEvaluable, columns_of, tabulate
from irtool.arith.regions import Window
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.nodes import Expr, For, Var, While
from irtool.ir.traverse import reads_memory
from irtool.ir.types import INT32

_MAX_POINTS: Final = 1 << 15


def is_written_first(
    arithmetic: Simplifier, sites: Sequence[Site], windows: Sequence[Window], loop: For, moving: Set[Var]
) -> bool:
    """Tell, by listing the elements that the first site stores to. `moving` variables vary within one step."""
    first = sites[0]
    depth = first.above.index(loop) + 1
    inner = first.above[depth:]
    together = [site for site in sites if (*site.above, site.stmt)[depth] is (*inner, first.stmt)[0]]
    if any(not site.is_store for site in together) or any(isinstance(stmt, While) for stmt in inner):
        return False
    loops = [
        s for at, s in enumerate(first.above) if isinstance(s, For) and s.var in moving and (at >= depth or is_bound(s))
    ]
    ends = [(build.int_value(each.start), build.int_value(each.stop), each.step) for each in loops]
    ranges = [range(start, stop, step) for start, stop, step in ends if start is not None and stop is not None]
    rows = prod(map(len, ranges))
    if len(ranges) < len(loops) or not 0 < rows <= _MAX_POINTS:
        return False

    around = conditions(first.above[:depth], loop.body[0])
    tests = [
        test
        for test in conditions(first.above, first.stmt)
        if not _spares_all_reads(arithmetic, test, sites, moving, test in around)
    ]
    columns = columns_of((each.var for each in loops), list(product(*ranges)))
    try:
        runs = tabulate(build.all_of(tests), columns, rows)
        offsets = [tabulate(arithmetic.expr(window.offsets[0], INT32), columns, rows) for window in windows]
    except NotEvaluable:
        return False
    stored = set(compress(zip(*offsets, strict=True), runs))
    extents = [window.extent for window in windows]
    return len(stored) >= prod(extents) and stored.issuperset(product(*map(range, extents)))


def _spares_all_reads(
    arithmetic: Simplifier, test: Expr, sites: Sequence[Site], moving: Set[Var], is_outside: bool
) -> bool:
    """Tell whether a test on the store skips only elements that nothing reads: outside the buffer, or all alike."""
    if reads_memory(test):
        return is_outside and moving.isdisjoint(test.uses)

    outer, access = arithmetic.facts, sites[0].access

    def holds(facts: tuple[Fact, ...]) -> bool:
        arithmetic.facts = facts
        return build.int_value(arithmetic.simplify(test)) == 1

    arithmetic.facts = ()
    for index, size in zip(access.indices, access.buffer.shape, strict=True):
        arithmetic.assume(build.all_of(build.in_range(index, size)))
    spared = holds(arithmetic.facts) or (moving.isdisjoint(test.uses) and all(holds(site.facts) for site in sites))
    arithmetic.facts = outer
    return spared
