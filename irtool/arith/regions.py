"""The part of a dimension that accesses touch while some variables stay fixed."""

from collections.abc import Sequence, Set
from math import inf

from irtool.arith.analyzer import Analyzer, Bounds, Fact
from irtool.arith.linear import Linear, number
from irtool.ir.nodes import Expr, node


@node
class Window:
    """Each index is `base` plus its entry in `offsets`, which lies in `range(extent)`."""

    base: Linear
    offsets: tuple[Linear, ...]
    extent: int

    def separates(self, var: Expr) -> bool:
        """Tell whether two values of a variable, all else being equal, give windows that cannot meet."""
        alone = all(atom is var or var not in atom.uses for atom in self.base.terms)
        return alone and abs(self.base.terms.get(var, 0)) >= self.extent


Index = tuple[Linear, tuple[Fact, ...]]


def find_window(arithmetic: Analyzer, indices: Sequence[Index], fixed: Set[object]) -> Window | None:
    """Return the window of some indices, each given with its facts, or None if it has no constant extent."""
    outer = arithmetic.facts
    parts = []
    for form, facts in indices:
        arithmetic.facts = facts
        parts.append(_fixed_part(arithmetic, form, fixed))
    common = parts[0][0].part(lambda atom: all(base.terms.get(atom) == parts[0][0].terms[atom] for base, _ in parts))
    low, high = inf, -inf
    for (form, facts), (base, slack) in zip(indices, parts, strict=True):
        arithmetic.facts = facts
        rest = form.plus(common, -1)
        least, greatest = arithmetic.bounds(rest)
        if slack and base.terms == common.terms:
            least, greatest = max(least, slack[0]), min(greatest, slack[1])
        low, high = min(low, least), max(high, greatest)
    arithmetic.facts = outer
    if not 0 <= high - low < inf:
        return None
    base = common.shifted(int(low))
    return Window(base, tuple(form.plus(base, -1) for form, _ in indices), int(high - low) + 1)


def _fixed_part(arithmetic: Analyzer, form: Linear, fixed: Set[object]) -> tuple[Linear, Bounds | None]:
    """Return the terms that stay fixed. If a quotient had to be parted for that, return the rest's bounds too."""
    base = form.part(lambda atom: atom.uses <= fixed)
    for atom, coefficient in form.terms.items():
        op, dividend, divisor = arithmetic.parts.get(atom, ("", form, form))
        if op == "//" and coefficient > 0 and atom not in base.terms and not divisor.terms and divisor.constant > 0:
            still = dividend.part(lambda inner: inner.uses <= fixed)
            low, high = arithmetic.bounds(dividend.plus(still, -1))
            if still.terms and high - low < inf:
                first = arithmetic.divide(still.shifted(int(low)), divisor, atom.dtype)
                least, greatest = arithmetic.bounds(form.plus(base, -1).plus(Linear({atom: 1}, 0), -coefficient))
                reach = coefficient * -(-(high - low) // divisor.constant)
                shift = coefficient * first.constant
                return base.plus(Linear(first.terms), coefficient), (least + shift, greatest + shift + reach)
    return base, None


def squeeze(arithmetic: Analyzer, window: Window, facts: Sequence[tuple[Fact, ...]]) -> Window:
    """Close the gaps that strides leave in a window: `k * 32` becomes `k`. The result's `base` is not meaningful."""
    outer, offsets, extent, done = arithmetic.facts, window.offsets, window.extent, 1
    while strides := {abs(c) for offset in offsets for c in offset.terms.values() if abs(c) > done}:
        done = stride = min(strides)
        digits, width = [], 1.0
        for offset, known in zip(offsets, facts, strict=True):
            arithmetic.facts = known
            if found := arithmetic.digits(offset, stride):
                digits.append(found)
                width = max(width, arithmetic.bounds(found[1])[1] + 1)
        if len(digits) == len(offsets) and width < stride:
            done = int(width)
            offsets = tuple(low.plus(high, done) for high, low in digits)
            extent = (extent - 1) // stride * done + done
    arithmetic.facts = outer
    return Window(number(0), offsets, extent)
