"""Linear combinations of atoms: the normal form of index arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from math import gcd
from typing import Final

from irtool.ir.nodes import NOTHING, Expr, Symbols, Var


class Linear:
    """`constant + sum(coefficient * atom)`, over the integers. An atom is whatever is not itself such a sum."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: dict[Expr, int], constant: int = 0) -> None:
        self.terms: Final = terms
        self.constant: Final = constant

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        terms = self.terms
        if other.terms:
            terms = dict(terms)
            for atom, coefficient in other.terms.items():
                total = terms[atom] = terms.get(atom, 0) + coefficient * factor
                if not total:
                    del terms[atom]
        return Linear(terms, self.constant + other.constant * factor)

    def shifted(self, amount: int) -> Linear:
        return Linear(self.terms, self.constant + amount)

    def times(self, factor: int) -> Linear:
        terms = {atom: coefficient * factor for atom, coefficient in self.terms.items()} if factor else {}
        return Linear(terms, self.constant * factor)

    def split(self, modulus: int) -> tuple[Linear, Linear]:
        """Return `high` and `low` such that this is `high * modulus + low`, with all that divides in `high`."""
        high, low = {}, {}
        for atom, coefficient in self.terms.items():
            if coefficient % modulus:
                low[atom] = coefficient
            else:
                high[atom] = coefficient // modulus
        return Linear(high, self.constant // modulus), Linear(low, self.constant % modulus)

    def part(self, keep: Callable[[Expr], bool]) -> Linear:
        """Return some of the terms, without the constant."""
        return Linear({atom: coefficient for atom, coefficient in self.terms.items() if keep(atom)})

    def without(self, atom: Expr) -> Linear:
        return Linear({other: factor for other, factor in self.terms.items() if other is not atom}, self.constant)

    def multiple_of(self, other: Linear) -> int:
        """Return `k` if these terms include `k` times all of the other's, and otherwise 0."""
        factor = 0
        for atom, coefficient in other.terms.items():
            ratio, rest = divmod(self.terms.get(atom, 0), coefficient)
            if rest or not ratio or factor not in (0, ratio):
                return 0
            factor = ratio
        return factor

    def lone_atom(self) -> Expr | None:
        """Return the atom if this is nothing but one."""
        if len(self.terms) == 1 and not self.constant:
            ((atom, coefficient),) = self.terms.items()
            return atom if coefficient == 1 else None
        return None

    @property
    def alignment(self) -> int:
        """A power of two that every value is a multiple of."""
        return gcd(1 << 30, self.constant, *self.terms.values())

    def start_along(self, var: Var) -> Linear | None:
        """Return the value where a variable is 0, if each step of that adds just 1."""
        start = self.plus(Linear({var: 1}), -1)
        return None if var in start.uses() else start

    def key(self) -> object:
        return frozenset(self.terms.items()), self.constant

    def uses(self) -> Symbols:
        return NOTHING.union(*[atom.uses for atom in self.terms])


def number(value: int) -> Linear:
    return Linear({}, value)
