"""Computes the region of a buffer's dimension that a set of accesses touches while some variables stay fixed."""

from collections.abc import Sequence, Set
from math import inf

from irtool.arith.analyzer import Analyzer, Bounds, Facts
from irtool.arith.linear import Linear, number
from irtool.ir import build
from irtool.ir.nodes import Access, Expr, node


@node
class Region:
    """Each index is `base` plus its entry in `offsets`, which lies in `range(extent)`."""

    base: Linear
    offsets: tuple[Linear, ...]
    extent: int

    def separates(self, var: Expr) -> bool:
        """Tell whether two values of a variable, all else being equal, give disjoint regions."""
        return var not in self.base.without(var).uses() and abs(self.base.terms.get(var, 0)) >= self.extent


def in_bounds(access: Access) -> Expr:
    sides = zip(access.indices, access.buffer.shape, strict=True)
    return build.all_of(test for index, size in sides for test in build.in_range(index, size))


def find_region(analyzer: Analyzer, indices: Sequence[tuple[Linear, Facts]], fixed: Set[object]) -> Region | None:
    """Return the region of some indices, each given with its facts, or None if it has no constant extent."""
    parts = []
    for form, facts in indices:
        with analyzer.scope(facts):
            parts.append(_fixed_part(analyzer, form, fixed))
    common = parts[0][0].part(lambda atom: all(base.terms.get(atom) == parts[0][0].terms[atom] for base, _ in parts))
    low, high = inf, -inf
    for (form, facts), (base, slack) in zip(indices, parts, strict=True):
        with analyzer.scope(facts):
            least, greatest = analyzer.bounds(form.plus(common, -1))
        if slack and base.terms == common.terms:
            least, greatest = max(least, slack[0]), min(greatest, slack[1])
        low, high = min(low, least), max(high, greatest)
    if not 0 <= high - low < inf:
        return None
    base = common.shifted(int(low))
    return Region(base, tuple(form.plus(base, -1) for form, _ in indices), int(high - low) + 1)


def _fixed_part(analyzer: Analyzer, form: Linear, fixed: Set[object]) -> tuple[Linear, Bounds | None]:
    """Return the terms that stay fixed. If a quotient had to be split for that, return the rest's bounds too."""
    base = form.part(lambda atom: atom.uses <= fixed)
    for atom, coefficient in form.terms.items():
        parts = analyzer.parts(atom)
        if (divisor := parts.divisor("//")) and coefficient > 0 and atom not in base.terms:
            invariant = parts.left.part(lambda inner: inner.uses <= fixed)
            low, high = analyzer.bounds(parts.left.plus(invariant, -1))
            if invariant.terms and high - low < inf:
                first = analyzer.divide(invariant.shifted(int(low)), parts.right, atom.dtype)
                least, greatest = analyzer.bounds(form.plus(base, -1).without(atom))
                reach = coefficient * -(-(high - low) // divisor)
                shift = coefficient * first.constant
                return base.plus(Linear(first.terms), coefficient), (least + shift, greatest + shift + reach)
    return base, None


def squeeze(analyzer: Analyzer, region: Region, facts: Sequence[Facts]) -> Region:
    """Close the gaps that strides leave in a region: `k * 32` becomes `k`. The result's `base` is not meaningful."""
    offsets, extent, done = region.offsets, region.extent, 1
    while strides := {abs(c) for offset in offsets for c in offset.terms.values() if abs(c) > done}:
        done = stride = min(strides)
        digits, width = [], 1.0
        for offset, known in zip(offsets, facts, strict=True):
            with analyzer.scope(known):
                if found := analyzer.digits(offset, stride):
                    digits.append(found)
                    width = max(width, analyzer.bounds(found[1])[1] + 1)
        if len(digits) == len(offsets) and width < stride:
            done = int(width)
            offsets = tuple(low.plus(high, done) for high, low in digits)
            extent = (extent - 1) // stride * done + done
    return Region(number(0), offsets, extent)
