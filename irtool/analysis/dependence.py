"""The dependence test: proves that two accesses touch the same element only in the same iteration of some loops.

Suppose that they do touch the same element, so that their indices are equal. Each equation splits into one for each
digit, and a digit that is the same lone atom on both sides shows that atom to be equal. Either an equation turns out
to be impossible, or the loops whose variables were not shown equal may carry a dependence.

It errs towards dependences. `irtool.analysis.races` errs the other way: it reports only those that it can exhibit.
"""

from collections.abc import Callable, Collection, Iterable, Set
from functools import partial
from itertools import combinations_with_replacement
from typing import Final, TypeVar

from irtool.analysis.accesses import MemoryAccess, collect_accesses, is_private, written
from irtool.analysis.effects import declared_variables
from irtool.arith.analyzer import Analyzer
from irtool.arith.linear import Linear
from irtool.ir import build
from irtool.ir.addressing import flat_index, may_alias_itself
from irtool.ir.equal import same_expr
from irtool.ir.loops import parallel_nest
from irtool.ir.nodes import Access, Buffer, Call, Expr, For, Function, Intrinsic, Var
from irtool.ir.traverse import uses
from irtool.ir.types import INT64
from irtool.ops.atomic import commute
from irtool.ops.tile import TileOp

_A = TypeVar("_A")
_R = TypeVar("_R")


_MAX_ACCESSES: Final = 256  # different ones, of one buffer; comparing more would take too long


def carriers(
    analyzer: Analyzer,
    a: MemoryAccess,
    b: MemoryAccess,
    loops: Collection[Var],
    fixed: Set[object],
    differing: Var | None = None,
) -> set[Var]:
    """Return the variables, of `loops`, that may differ between two accesses that conflict at one element.

    `fixed` variables have one value for both accesses, and `differing` has two.
    """
    if not (a.is_store or b.is_store) or (a.is_store and b.is_store and commute(a.stmt, b.stmt)):
        return set()
    try:
        equal = _Solver(analyzer, a, b, fixed).solve(loops)
    except _Independent:
        return set()
    return set() if differing in equal else set(loops) - equal


def independent_loops(
    analyzer: Analyzer, accesses: Iterable[MemoryAccess], loops: Collection[Var], fixed: Set[object]
) -> set[Var]:
    """Return the variables, of `loops`, that carry no dependence between any two of some accesses."""
    distinct: dict[Buffer, dict[object, MemoryAccess]] = {}  # fused stages make the same access many times over
    for each in accesses:
        distinct.setdefault(each.buffer.storage, {})[each.key] = each
    if any(len(own) > _MAX_ACCESSES for own in distinct.values()):
        return set()
    pairs = (pair for own in distinct.values() for pair in combinations_with_replacement(own.values(), 2))
    return set(loops).difference(*(carriers(analyzer, a, b, loops, fixed) for a, b in pairs))


def has_independent_iterations(stmt: Intrinsic[TileOp] | For) -> bool:
    """Tell whether no iteration of a tile operation or a parallel nest can store to what another one touches."""
    if isinstance(stmt, Intrinsic):
        is_apart = all(
            stmt.target.buffer.storage not in each.uses or same_expr(each, stmt.target) for each in stmt.inputs
        )
        return is_apart and not may_alias_itself(stmt.target.buffer)
    loops = {loop.var for loop in parallel_nest(stmt).loops}
    fixed = {each for each in uses(stmt) if isinstance(each, Var)} - declared_variables((stmt,))
    analyzer = Analyzer(Function("", (), tuple(fixed), {}, {}, ()))
    accesses = collect_accesses((stmt,), {each for each in written((stmt,)) if not is_private(each)}, analyzer)
    return independent_loops(analyzer, accesses, loops, fixed) == loops


def may_overlap(a: Access, b: Access) -> bool:
    """Tell whether two accesses share memory, and no constant index keeps them apart."""
    pairs = [(build.int_value(x), build.int_value(y)) for x, y in zip(a.indices, b.indices, strict=False)]
    is_apart = _are_indexed_alike(a, b) and any(x != y and None not in (x, y) for x, y in pairs)
    return a.buffer.storage is b.buffer.storage and not is_apart


def _are_indexed_alike(a: Access, b: Access) -> bool:
    """Tell whether two accesses touch one element only if all their indices are equal."""
    return a.buffer is b.buffer and not (a.buffer.strides and may_alias_itself(a.buffer))


class _Independent(Exception):
    """The accesses never touch the same element."""


class _Solver:
    def __init__(self, analyzer: Analyzer, a: MemoryAccess, b: MemoryAccess, fixed: Set[object]) -> None:
        self.analyzer = analyzer
        self.accesses = (a, b)
        self.equal: set[object] = set(fixed)

    def solve(self, loops: Collection[Var]) -> set[object]:
        for var in loops:
            first, second = self._on_both(self.analyzer.bounds, Linear({var: 1}), Linear({var: 1}))
            if first[0] == first[1] == second[0] == second[1]:
                self.equal.add(var)
        equations = self._equations()
        known = -1
        while known < len(self.equal) and not self.equal.issuperset(loops):
            known = len(self.equal)
            for left, right in equations:
                self._equate(left, right)
            if known == len(self.equal):
                self._join_digits()
        return self.equal

    def _on_both(self, query: Callable[[_A], _R], first: _A, second: _A) -> tuple[_R, _R]:
        """Ask something of each side, under the facts that hold at its access."""
        if self.accesses[0].facts is self.accesses[1].facts is self.analyzer.facts:
            return query(first), query(second)
        with self.analyzer.scope(self.accesses[0].facts):
            answer = query(first)
        with self.analyzer.scope(self.accesses[1].facts):
            return answer, query(second)

    def _join_digits(self) -> None:
        """If `x % c` and `x // c` are equal then so is `x`, in whichever dimensions they stand."""
        for atom in [each for each in self.equal if isinstance(each, Call)]:
            op, whole, base = self.analyzer.parts(atom)
            if op == "%":
                first, second = self._on_both(partial(self.analyzer.divide, b=base, dtype=atom.dtype), whole, whole)
                if first.key() == second.key() and all(map(self._is_equal, (*base.terms, *first.terms))):
                    self._equate(whole, whole)

    def _equations(self) -> list[tuple[Linear, Linear]]:
        a, b = self.accesses
        alike = _are_indexed_alike(a.access, b.access)
        equations = list(zip(a.forms, b.forms, strict=True)) if alike else []
        # Offsets relate two views, and they join the digits that a fused loop spreads over dimensions.
        is_fused = any(self.analyzer.parts(atom).op for form in a.forms for atom in form.terms)
        if (
            is_fused or not alike
        ) and a.access.dtype is b.access.dtype is a.access.buffer.dtype is b.access.buffer.dtype:
            equations.append(self._on_both(self._offset, a.access, b.access))
        return equations

    def _offset(self, access: Access) -> Linear:
        return self.analyzer.recombined(self.analyzer.form(flat_index(access, INT64)), INT64)

    def _is_equal(self, atom: Expr) -> bool:
        return atom in self.equal or (bool(atom.uses) and atom.uses <= self.equal)

    def _equate(self, left: Linear, right: Linear) -> None:
        shared = left.part(lambda atom: right.terms.get(atom) == left.terms[atom] and self._is_equal(atom))
        left, right = left.plus(shared, -1), right.plus(shared, -1)
        first, second = self._on_both(self.analyzer.bounds, left, right)
        if first[1] < second[0] or second[1] < first[0]:
            raise _Independent
        if len(left.terms) == 1 and left.terms == right.terms and left.constant == right.constant:
            self.equal.update(left.terms)
            return
        for base in sorted({abs(c) for form in (left, right) for c in form.terms.values()} - {1}):
            digits = self._on_both(partial(self.analyzer.digits, base=base), left, right)
            if digits[0] and digits[1]:
                self._equate(digits[0][0], digits[1][0])
                self._equate(digits[0][1], digits[1][1])
                return
