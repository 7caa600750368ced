"""Whether two threads of a block can meet at one element.

Suppose that two accesses do touch the same element, so that their indices are equal. Each equation splits into
one for each digit, and a digit that is the same lone atom on both sides shows that atom to be equal. Either an
equation turns out to be impossible, or the thread variables not shown equal are the axes along which they may meet.
"""

from collections.abc import Callable, Mapping, Set
from functools import partial
from typing import TypeVar

from irtool.analysis.accesses import Site
from irtool.analysis.uniformity import UNIFORM, Axes
from irtool.arith.analyzer import Analyzer
from irtool.arith.linear import Linear
from irtool.ir.addressing import flat_index
from irtool.ir.nodes import Access, Call, Expr, Var
from irtool.ir.types import INT64

_A = TypeVar("_A")
_R = TypeVar("_R")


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
    try:
        equal = _Solver(arithmetic, a, b, fixed).solve(threads)
    except _Apart:
        return UNIFORM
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
            first, second = self._on_both(self.arithmetic.bounds, Linear({var: 1}), Linear({var: 1}))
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

    def _on_both(self, query: Callable[[_A], _R], first: _A, second: _A) -> tuple[_R, _R]:
        """Ask something of each side, under the facts that hold at its access."""
        with self.arithmetic.scope(self.sites[0].facts):
            answer = query(first)
        with self.arithmetic.scope(self.sites[1].facts):
            return answer, query(second)

    def _join_digits(self) -> None:
        """If `x % c` and `x // c` are equal then so is `x`, in whichever dimensions they stand."""
        for atom in [each for each in self.equal if isinstance(each, Call)]:
            op, whole, base = self.arithmetic.parts(atom)
            if op == "%":
                first, second = self._on_both(partial(self.arithmetic.divide, b=base, dtype=atom.dtype), whole, whole)
                if first.key() == second.key() and all(map(self._is_equal, (*base.terms, *first.terms))):
                    self._equate(whole, whole)

    def _equations(self) -> list[tuple[Linear, Linear]]:
        a, b = self.sites
        alike = a.access.buffer is b.access.buffer
        equations = list(zip(a.forms, b.forms, strict=True)) if alike else []
        # Offsets relate two views, and they join the digits that a fused loop spreads over dimensions.
        is_fused = any(self.arithmetic.parts(atom).op for form in a.forms for atom in form.terms)
        if (
            is_fused or not alike
        ) and a.access.dtype is b.access.dtype is a.access.buffer.dtype is b.access.buffer.dtype:
            equations.append(self._on_both(self._offset, a.access, b.access))
        return equations

    def _offset(self, access: Access) -> Linear:
        return self.arithmetic.recombined(self.arithmetic.form(flat_index(access, INT64)), INT64)

    def _is_equal(self, atom: Expr) -> bool:
        return atom in self.equal or (bool(atom.uses) and atom.uses <= self.equal)

    def _equate(self, left: Linear, right: Linear) -> None:
        shared = left.part(lambda atom: right.terms.get(atom) == left.terms[atom] and self._is_equal(atom))
        left, right = left.plus(shared, -1), right.plus(shared, -1)
        first, second = self._on_both(self.arithmetic.bounds, left, right)
        if first[1] < second[0] or second[1] < first[0]:
            raise _Apart
        if len(left.terms) == 1 and left.terms == right.terms and left.constant == right.constant:
            self.equal.update(left.terms)
            return
        for base in sorted({abs(c) for form in (left, right) for c in form.terms.values()} - {1}):
            digits = self._on_both(partial(self.arithmetic.digits, base=base), left, right)
            if digits[0] and digits[1]:
                self._equate(digits[0][0], digits[1][0])
                self._equate(digits[0][1], digits[1][1])
                return
