"""Whether two threads of a block can meet at one element.

Suppose that two accesses do touch the same element, so that their indices are equal. Each equation splits into
one for each digit, and a digit that is the same lone atom on both sides shows that atom to be equal. Either an
equation turns out to be impossible, or the thread variables not shown equal are the axes along which they may meet.
"""

from collections.abc import Mapping, Set

from irtool.analysis.accesses import Site
from irtool.analysis.uniformity import UNIFORM, Axes
from irtool.arith.analyzer import Analyzer, Bounds
from irtool.arith.linear import Linear
from irtool.ir.addressing import flat_index
from irtool.ir.nodes import Call, Expr, Var
from irtool.ir.types import INT64


class _Apart(Exception):
    """The accesses never touch the same element."""


def conflict(
    arithmetic: Analyzer,
    a: Site,
    b: Site,
    threads: Mapping[Var, str],
    fixed: Set[object],
    differing: Var | None = None,
) -> Axes:
    """Return the axes along which two threads may differ and still meet.

    `fixed` variables have one value for both accesses, and `differing` has two.
    """
    if not (a.is_store or b.is_store):
        return UNIFORM
    outer = arithmetic.facts
    try:
        equal = _Solver(arithmetic, a, b, fixed).solve(threads)
    except _Apart:
        return UNIFORM
    finally:
        arithmetic.facts = outer
    return (
        UNIFORM
        if differing and differing in equal
        else frozenset(axis for var, axis in threads.items() if var not in equal)
    )


class _Solver:
    def __init__(self, arithmetic: Analyzer, a: Site, b: Site, fixed: Set[object]) -> None:
        self.arithmetic = arithmetic
        self.sites = (a, b)
        self.equal: set[object] = set(fixed)

    def solve(self, threads: Mapping[Var, str]) -> set[object]:
        for var in threads:
            first, second = self._bounds(Linear({var: 1}), Linear({var: 1}))
            if first[0] == first[1] == second[0] == second[1]:
                self.equal.add(var)
        equations = self._equations()
        known = -1
        while known < len(self.equal) and not self.equal.issuperset(threads):
            known = len(self.equal)
            for left, right in equations:
                self._equate(left, right)
            if known == len(self.equal):
                self._join_digits()
        return self.equal

    def _join_digits(self) -> None:
        """If `x % c` and `x // c` are equal then so is `x`, in whichever dimensions they stand."""
        arithmetic = self.arithmetic
        for atom in [each for each in self.equal if isinstance(each, Call) and each.op == "%"]:
            op, whole, base = arithmetic.parts.get(atom, ("", Linear({}), Linear({})))
            quotients = []
            for site in self.sites if op else ():
                arithmetic.facts = site.facts
                quotients.append(arithmetic.divide(whole, base, atom.dtype))
            is_same = op and quotients[0].key() == quotients[1].key()
            if is_same and all(map(self._is_equal, (*base.terms, *quotients[0].terms))):
                self._equate(whole, whole)

    def _equations(self) -> list[tuple[Linear, Linear]]:
        a, b = self.sites
        alike = a.access.buffer is b.access.buffer
        equations = list(zip(a.forms, b.forms, strict=True)) if alike else []
        # Offsets relate two views, and they join the digits that a fused loop spreads over dimensions.
        is_fused = any(atom in self.arithmetic.parts for form in a.forms for atom in form.terms)
        if (
            is_fused or not alike
        ) and a.access.dtype is b.access.dtype is a.access.buffer.dtype is b.access.buffer.dtype:
            offsets = []
            for site in self.sites:
                self.arithmetic.facts = site.facts
                offsets.append(self.arithmetic.recombined(self.arithmetic.form(flat_index(site.access, INT64)), INT64))
            equations.append((offsets[0], offsets[1]))
        return equations

    def _bounds(self, left: Linear, right: Linear) -> tuple[Bounds, Bounds]:
        self.arithmetic.facts = self.sites[0].facts
        first = self.arithmetic.bounds(left)
        self.arithmetic.facts = self.sites[1].facts
        return first, self.arithmetic.bounds(right)

    def _is_equal(self, atom: Expr) -> bool:
        return atom in self.equal or (bool(atom.uses) and atom.uses <= self.equal)

    def _equate(self, left: Linear, right: Linear) -> None:
        shared = left.part(lambda atom: right.terms.get(atom) == left.terms[atom] and self._is_equal(atom))
        left, right = left.plus(shared, -1), right.plus(shared, -1)
        first, second = self._bounds(left, right)
        if first[1] < second[0] or second[1] < first[0]:
            raise _Apart
        if len(left.terms) == 1 and left.terms == right.terms and left.constant == right.constant:
            self.equal.update(left.terms)
            return
        for base in sorted({abs(c) for form in (left, right) for c in form.terms.values()} - {1}):
            digits = []
            for form, site in zip((left, right), self.sites, strict=True):
                self.arithmetic.facts = site.facts
                digits.append(self.arithmetic.digits(form, base))
            if digits[0] and digits[1]:
                self._equate(digits[0][0], digits[1][0])
                self._equate(digits[0][1], digits[1][1])
                return
