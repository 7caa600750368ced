"""Computes linear normal forms of integer expressions, and their bounds from loop ranges and branch conditions.

Integers wrap, and the rules of `//`, `%` and `<` hold only for values that do not. So an operand of those is put
in normal form only if its bounds fit its type; otherwise it stays one opaque atom. A symbolic size has no upper
bound. Arithmetic on it is taken not to overflow in addresses and guards, but it may in values that are stored:
those are analysed in strict mode.
"""

from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from math import gcd, inf
from typing import Final, NamedTuple, TypeAlias, TypeVar

from irtool.arith.linear import Linear, number
from irtool.ir import build
from irtool.ir.nodes import Axis, Body, Buffer, Call, Const, Expr, For, Function, If, Let, Stmt, Var
from irtool.ir.traverse import is_larger, map_parts, reads_memory, replace
from irtool.ir.types import INT32, INT64, DType

_S = TypeVar("_S", bound=Stmt)

Bounds: TypeAlias = tuple[float, float]
"""The least and the greatest value. Each is an integer, or infinite."""

INDEX_TYPES: Final = (INT32, INT64)
_LARGEST_STRIDE: Final = 1 << 24  # a larger multiple of a symbolic size is a hash, which is meant to wrap
_LARGEST_LET: Final = 64


class Fact(NamedTuple):
    """`low <= form <= high`."""

    form: Linear
    low: float
    high: float


Facts: TypeAlias = tuple[Fact, ...]


class Parts(NamedTuple):
    """The operator and operands of an atom. An opaque atom has no operator."""

    op: str
    left: Linear
    right: Linear

    def divisor(self, op: str) -> int:
        """Return `c` if the atom is `left op c` for a positive constant, and otherwise 0."""
        return max(0, self.right.constant) if self.op == op and not self.right.terms else 0


_OPAQUE: Final = Parts("", number(0), number(0))


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0


def _is_product(atom: Expr) -> bool:
    return type(atom) is Call and atom.op == "*"


def _floordiv(a: float, b: float) -> float:
    return a if abs(a) == inf else (0 if a >= 0 else -1) if b == inf else a // b


class Analyzer:
    """What is known of one function's integers, at one point in it. `scope` and `descend` move that point."""

    def __init__(self, function: Function, sees_through_lets: bool = True) -> None:
        self.sees_through_lets = sees_through_lets
        self._facts: Facts = ()
        self._strict = False
        self._parts: dict[Expr, Parts] = {}
        self._ranges: dict[Expr, Bounds] = {}
        self._values: dict[Expr, Linear] = {}
        self._derived: dict[Expr, Bounds] = {}
        self._derived_under: object = None
        self._atoms: dict[object, Expr] = {}
        for var in function.scalars:
            if var.dtype in INDEX_TYPES:
                self._ranges[var] = (-inf, inf)
        for param in function.params:
            if isinstance(param, Buffer):
                self._ranges.update((size, (0, inf)) for size in param.shape if type(size) is Var)

    # Context

    @property
    def facts(self) -> Facts:
        """What holds at the current point. `scope` can return there."""
        return self._facts

    @property
    def is_strict(self) -> bool:
        return self._strict

    @contextmanager
    def scope(self, facts: Facts | None = None) -> Iterator[None]:
        """Start from the given facts, or else the current ones, and afterwards drop those learned meanwhile."""
        outer = self._facts
        self._facts = outer if facts is None else facts
        try:
            yield
        finally:
            self._facts = outer

    @contextmanager
    def strict(self, is_strict: bool = True) -> Iterator[None]:
        """Allow, or rule out, that arithmetic on symbolic sizes overflows."""
        outer, self._strict = self._strict, is_strict
        try:
            yield
        finally:
            self._strict = outer

    def learn(self, *statements: Stmt) -> None:
        """Record the ranges of loops and the values of lets."""
        for stmt in statements:
            if type(stmt) is For:
                self._enter(stmt)
            elif isinstance(stmt, (Let, Axis)) and stmt.var.dtype in INDEX_TYPES and not reads_memory(stmt.value):
                with self.strict(self._strict or not self.sees_through_lets):
                    form = self.form(stmt.value)
                self.limit(stmt.var, *self.bounds(form))
                # Lets that each use the last twice would, written out, double in size with every one.
                if self.sees_through_lets and not is_larger(_LARGEST_LET, *form.terms):
                    self._values[stmt.var] = form

    def descend(self, stmt: _S, on_body: Callable[[Body], Body]) -> _S:
        """Learn from a statement, and rewrite its bodies with the facts that hold in each."""
        facts = self._facts
        if isinstance(stmt, If):
            self.assume(stmt.condition)
            body, orelse = on_body(stmt.body), stmt.orelse
            if orelse:
                self._facts = facts
                self.assume(build.negate(stmt.condition))
                orelse = on_body(orelse)
            stmt = replace(stmt, body=body, orelse=orelse)
        else:
            self.learn(stmt)
            stmt = map_parts(stmt, None, on_body) if stmt.BODIES else stmt
        self._facts = facts
        return stmt

    def _enter(self, loop: For) -> None:
        if type(loop.start) is Const and type(loop.stop) is Const:  # as most loops are
            low, high = loop.start.value, loop.stop.value - 1
        else:
            stop = self.form(loop.stop)
            low, high = self.bounds(self.form(loop.start))[0], self.bounds(stop)[1] - 1
            if stop.terms:
                self._facts += (Fact(Linear({loop.var: 1}).plus(Linear(stop.terms), -1), -inf, stop.constant - 1),)
                high = inf if high >= INT32.highest - 1 else high
        self.limit(loop.var, -inf if low <= INT32.lowest else low, max(low, high))

    def limit(self, var: Var, low: float, high: float) -> None:
        self._ranges[var] = (low, high)
        self._derived.clear()

    def assume(self, test: Expr) -> None:
        for clause in build.clauses(test):
            if type(clause) is Call and (gap := self.gap(clause)) and gap.terms:
                low, high = _WHEN_TRUE[clause.op]
                if clause.op == "!=":  # of use only at the end of a range
                    least, greatest = self.bounds(gap)
                    low, high = 1 if least == 0 else -inf, -1 if greatest == 0 else inf
                self._facts += (Fact(Linear(gap.terms), low - gap.constant, high - gap.constant),)

    # Queries

    def parts(self, atom: Expr | None) -> Parts:
        return self._parts.get(atom, _OPAQUE) if atom else _OPAQUE

    def gap(self, test: Call) -> Linear | None:
        """Return the left side less the right, if the test compares integers and reads no memory."""
        if test.op in _WHEN_TRUE and test.args[0].dtype in INDEX_TYPES and not reads_memory(test):
            return self.form(test.args[0]).plus(self.form(test.args[1]), -1)
        return None

    def decide(self, op: str, gap: Linear) -> bool | None:
        """Tell whether `gap op 0` always holds, never holds, or neither."""
        low, high = self.bounds(gap)
        least, greatest = _WHEN_TRUE["==" if op == "!=" else op]
        if least <= low and high <= greatest:
            return op != "!="
        return op == "!=" if high < least or low > greatest else None

    def bounds(self, form: Linear) -> Bounds:
        if not form.terms:
            return form.constant, form.constant
        low, high = self._interval(form)
        if len(form.terms) > 1:
            for fact in self._facts:
                if len(fact.form.terms) > 1 and (factor := form.multiple_of(fact.form)):
                    rest = self._interval(form.plus(fact.form, -factor))
                    ends = sorted((fact.low * factor, fact.high * factor))
                    low, high = max(low, rest[0] + ends[0]), min(high, rest[1] + ends[1])
        return low, high

    def _interval(self, form: Linear) -> Bounds:
        low: float = form.constant
        high = low
        for atom, coefficient in form.terms.items():
            least, greatest = self._ranges.get(atom) or self._atom_bounds(atom)
            for known, at_least, at_most in self._facts:
                if atom in known.terms and len(known.terms) == 1:
                    scale = known.terms[atom]
                    if scale < 0:
                        at_least, at_most, scale = -at_most, -at_least, -scale
                    least, greatest = max(least, -_floordiv(-at_least, scale)), min(greatest, _floordiv(at_most, scale))
            if coefficient < 0:
                least, greatest = greatest, least
            low += coefficient * least
            high += coefficient * greatest
        return low, high

    def _atom_bounds(self, atom: Expr) -> Bounds:
        if self._derived_under is not self._facts:
            self._derived, self._derived_under = {}, self._facts
        if atom not in self._derived:
            self._derived[atom] = self._derive_bounds(atom)
        return self._derived[atom]

    def _derive_bounds(self, atom: Expr) -> Bounds:
        if type(atom) is Call and atom.op == "<<" and type(atom.args[0]) is Const:
            base, (low, high) = atom.args[0].value, self.bounds(self.form(atom.args[1]))
            if base > 0 and low >= 0 and high < 64 and base * 2**high <= atom.dtype.highest:
                return base * 2**low, base * 2**high
        if atom not in self._parts:
            narrower = atom.args[0] if type(atom) is Call and atom.op == "cast" else atom
            dtype = (
                narrower.dtype if not narrower.dtype.is_float and narrower.dtype.bits < atom.dtype.bits else atom.dtype
            )
            return dtype.lowest, dtype.highest
        op, left, right = self._parts[atom]
        (a, b), (c, d) = self.bounds(left), self.bounds(right)
        if op in ("min", "max"):
            return (min(a, c), min(b, d)) if op == "min" else (max(a, c), max(b, d))
        if op == "*":
            corners = [_times(x, y) for x in (a, b) for y in (c, d)]
        elif c < 0 or d < 1:
            return (atom.dtype.lowest, atom.dtype.highest) if max(-a, b, -c, d) < inf else (-inf, inf)
        elif op == "%":
            return 0, min(d - 1, b) if a >= 0 else d - 1
        else:
            corners = [_floordiv(x, y) for x in (a, b) for y in (max(c, 1), d)]
        return min(corners), max(corners)

    def grows_with(self, form: Linear, variables: Set[object], sign: int = 1) -> bool:
        """Tell whether a form never falls as the variables rise; with a negative `sign`, whether it never rises."""
        for atom, coefficient in form.terms.items():
            if not variables.isdisjoint(atom.uses):
                op, a, b = parts = self.parts(atom)
                direction = sign if coefficient > 0 else -sign
                if op in ("min", "max") or parts.divisor("//"):
                    if not (self.grows_with(a, variables, direction) and self.grows_with(b, variables, direction)):
                        return False
                elif type(atom) is not Var or direction < 0:
                    return False
        return True

    # Normal forms

    def form(self, expr: Expr) -> Linear:
        """Return the value of an integer expression."""
        form = self.wrapped_form(expr)
        return form if type(expr) is not Call or self.fits(form, expr.dtype) else Linear({expr: 1})

    def fits(self, form: Linear, dtype: DType) -> bool:
        low, high = self.bounds(form)
        if high - low == inf:
            has_room = abs(form.constant) <= dtype.highest // 2
            return has_room and not self._strict and all(abs(each) <= _LARGEST_STRIDE for each in form.terms.values())
        return dtype.lowest <= low and high <= dtype.highest

    def wrapped_form(self, expr: Expr) -> Linear:
        """Return a form that equals the expression once it is wrapped to the expression's type."""
        if type(expr) is Var:
            low, high = self._ranges.get(expr, (0, 1))
            return number(int(low)) if low == high else self._values.get(expr) or Linear({expr: 1})
        if type(expr) is Const:
            return Linear({}, int(expr.value))
        if type(expr) is not Call or expr.dtype not in INDEX_TYPES:
            return Linear({expr: 1})
        op, args, dtype = expr.op, expr.args, expr.dtype
        if op == "+" or op == "-":
            return self.wrapped_form(args[0]).plus(self.wrapped_form(args[1]), 1 if op == "+" else -1)
        if op == "*":
            return self.multiply(self.wrapped_form(args[0]), self.wrapped_form(args[1]), dtype)
        if op == "cast" and args[0].dtype in INDEX_TYPES:
            return self.form(args[0])
        if op in ("//", "%", "/", "truncmod", "min", "max", "<<", ">>", "&"):
            return self._nonlinear(op, self.form(args[0]), self.form(args[1]), dtype) or Linear({expr: 1})
        return Linear({expr: 1})

    def _nonlinear(self, op: str, a: Linear, b: Linear, dtype: DType) -> Linear | None:
        constant = -1 if b.terms else b.constant
        if op in ("<<", ">>") and 0 <= constant < dtype.bits - 1:
            return a.times(1 << constant) if op == "<<" else self.divide(a, number(1 << constant), dtype)
        if op == "&" and 0 <= constant < dtype.highest and not constant & constant + 1:
            return self.modulo(a, number(constant + 1), dtype)
        if op == "//" or (op == "/" and constant > 0 and self.bounds(a)[0] >= 0):
            return self.divide(a, b, dtype)
        if op == "%" or (op == "truncmod" and constant > 0 and self.bounds(a)[0] >= 0):
            return self.modulo(a, b, dtype)
        if op in ("min", "max"):
            low, high = self.bounds(a.plus(b, -1))
            return self._atom(op, a, b, dtype) if low < 0 < high else a if (high <= 0) == (op == "min") else b
        return None

    def multiply(self, a: Linear, b: Linear, dtype: DType) -> Linear:
        if a.terms and b.terms:
            return self._atom("*", a, b, dtype)
        return a.times(b.constant) if a.terms else b.times(a.constant)

    def divide(self, a: Linear, b: Linear, dtype: DType) -> Linear:
        divisor = b.constant
        if b.terms or divisor < 1:
            return found[0] if (found := self._symbolic_digits(a, b)) else self._atom("//", a, b, dtype)
        high, low, reduced = self._reduce(a, divisor)
        if reduced:
            return high
        if finer := self._factor(low, divisor):
            return high.plus(self.divide(finer[1], number(divisor // finer[0]), dtype))
        parts = self.parts(low.lone_atom())
        if (by := parts.divisor("%")) and by % divisor == 0:  # y % (c * d) // c is y // c % d
            return high.plus(self.modulo(self.divide(parts.left, b, dtype), number(by // divisor), dtype))
        for atom, coefficient in low.terms.items():  # (x + y // c) // d is (x * c + y) // (c * d)
            by = self.parts(atom).divisor("//")
            if coefficient == 1 and 0 < by * divisor <= INT32.highest:
                merged = low.without(atom).times(by).plus(self.parts(atom).left)
                if self.fits(merged, dtype) and atom.dtype.bits <= dtype.bits:
                    return high.plus(self.divide(merged, number(by * divisor), dtype))
        return high.plus(self._atom("//", low, b, dtype)) if self.fits(low, dtype) else self._atom("//", a, b, dtype)

    def modulo(self, a: Linear, b: Linear, dtype: DType) -> Linear:
        divisor = b.constant
        if b.terms or divisor < 1:
            return found[1] if (found := self._symbolic_digits(a, b)) else self._atom("%", a, b, dtype)
        for atom, coefficient in a.terms.items():  # y % (c * d) % d is y % d
            if (by := self.parts(atom).divisor("%")) and by * coefficient % divisor == 0:
                unwrapped = a.without(atom).plus(self.parts(atom).left, coefficient)
                if self.fits(unwrapped, dtype) and atom.dtype.bits <= dtype.bits:
                    return self.modulo(unwrapped, b, dtype)
        _, low, reduced = self._reduce(a, divisor)
        if reduced:
            return low
        if finer := self._factor(low, divisor):
            factor, upper, lower = finer
            return lower.plus(self.modulo(upper, number(divisor // factor), dtype), factor)
        return self._atom("%", low if self.fits(low, dtype) else a, b, dtype)

    def digits(self, form: Linear, base: int) -> tuple[Linear, Linear] | None:
        """Return `form // base` and `form % base`, if they take no division."""
        high, low, reduced = self._reduce(form, base)
        return (high, low) if reduced else None

    def _symbolic_digits(self, form: Linear, base: Linear) -> tuple[Linear, Linear] | None:
        """Return `i` and `k` of `i * base + k`, where `0 <= k < base`."""
        for atom, coefficient in form.terms.items():
            op, a, b = self.parts(atom)
            if op == "*" and base.key() in (a.key(), b.key()):
                low = form.without(atom)
                least, greatest = self.bounds(low)
                if least == greatest == 0 or least >= 0 > self.bounds(low.plus(base, -1))[1]:
                    return (a if b.key() == base.key() else b).times(coefficient), low
        return None

    def _reduce(self, form: Linear, base: int) -> tuple[Linear, Linear, bool]:
        high, low = form.split(base)
        least, greatest = self.bounds(low)
        if greatest - least >= base or least // base != greatest // base:
            return high, low, False
        carry = int(least // base)
        return high.shifted(carry), low.shifted(-carry * base), True

    def _factor(self, form: Linear, divisor: int) -> tuple[int, Linear, Linear] | None:
        """Find the largest factor of the divisor at which the form splits into digits."""
        for factor in sorted({gcd(coefficient, divisor) for coefficient in form.terms.values()} - {1}, reverse=True):
            if found := self.digits(form, factor):
                return factor, *found
        return None

    def _atom(self, op: str, a: Linear, b: Linear, dtype: DType) -> Linear:
        if dtype is INT64 and self.is_narrow(a) and self.is_narrow(b):
            reach = self._reach(a) * self._reach(b) if op == "*" else 0
            dtype = INT32 if reach <= INT32.highest else dtype
        key = (op, a.key(), b.key(), dtype)
        atom = self._atoms.get(key)
        if atom is None:
            atom = self._atoms[key] = Call(op, (self.expr(a, dtype), self.expr(b, dtype)), dtype)
            self._parts[atom] = Parts(op, a, b)
        return Linear({atom: 1})

    # Back to expressions

    def is_narrow(self, form: Linear) -> bool:
        """Tell whether a form can be computed in 32 bits, whatever the order of its terms."""
        return all(atom.dtype is INT32 for atom in form.terms) and self._reach(form) <= INT32.highest

    def _reach(self, form: Linear) -> float:
        ends = [max(map(abs, self._interval(Linear({atom: c})))) for atom, c in form.terms.items()]
        return abs(form.constant) + sum(ends)

    def recombined(self, form: Linear, dtype: DType) -> Linear:
        """Turn `x // c * c + x % c` back into `x`."""
        for atom, coefficient in form.terms.items():
            op, x, c = self.parts(atom)
            if op == "%":
                whole = self.multiply(self.divide(x, c, atom.dtype), c, dtype)
                if whole.terms and form.multiple_of(whole) == coefficient:
                    rest = form.plus(whole.plus(Linear({atom: 1})), -coefficient)
                    return self.recombined(rest.plus(x, coefficient), dtype)
        return form

    def expr(self, form: Linear, dtype: DType) -> Expr:
        """Write a form as a person would: large strides first, then what is subtracted, then the constant."""
        terms = list(form.terms.items())
        if len(terms) > 1:
            terms.sort(key=lambda term: (term[1] < 0, not _is_product(term[0]), -abs(term[1])))
        constant = dtype.wrap(form.constant)
        total: Expr | None = None
        if not terms or terms[0][1] < 0:
            total, constant = Const(constant, dtype), 0
        for atom, coefficient in terms:
            term = build.cast(atom, dtype)
            if abs(coefficient) != 1:
                term = Call("*", (term, Const(dtype.wrap(abs(coefficient)), dtype)), dtype)
            total = Call("+" if coefficient > 0 else "-", (total, term), dtype) if total else term
        assert total is not None
        if constant:
            is_added = constant > 0 or constant == dtype.lowest  # which has no negation
            return Call("+" if is_added else "-", (total, Const(constant if is_added else -constant, dtype)), dtype)
        return total


_WHEN_TRUE: Final[dict[str, Bounds]] = {
    "<": (-inf, -1),
    "<=": (-inf, 0),
    ">": (1, inf),
    ">=": (0, inf),
    "==": (0, 0),
    "!=": (-inf, inf),
}
