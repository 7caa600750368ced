"""The elements of global memory that a program's passes touch at every step, and so can move many at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import groupby, takewhile
from math import gcd
from typing import Final

from irtool.analysis.accesses import MemoryAccess, collect_accesses, written
from irtool.analysis.effects import may_fault
from irtool.arith.analyzer import Facts
from irtool.arith.linear import Linear
from irtool.arith.regions import in_bounds
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import flat_index
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Body, Buffer, Evaluate, Expr, If, Let, Stmt, Store, Var, node
from irtool.ir.traverse import expressions, is_larger, loads, replace, rewrite_accesses, substitute, walk
from irtool.ir.types import INT64
from irtool.passes.scheduling.programs import Program, Step, Visit, position_in, registers_set, statements_of
from irtool.reduction.destinations import call_of
from irtool.reduction.reducers import Fold

_LARGEST_VALUE: Final = 200  # nodes


@node
class Stream:
    """`offset` is the element's in its buffer. If the line goes through neighbours, `base` is that of the first.

    Of the sweeps by their numbers, `fetching` start with a read of it, and `storing` store to it. It is read only
    where `guard` holds.
    """

    access: Access
    offset: Linear
    base: Linear | None
    using: list[int]
    fetching: list[int]
    storing: list[int]
    guard: Expr = build.TRUE

    @property
    def has_sure_start(self) -> bool:
        """Whether a row may work out where it starts, even if its guard never holds."""
        return self.guard is build.TRUE or not any(map(may_fault, self.offset.terms))

    def follows(self, var: Var) -> bool:
        """Tell whether a loop goes through neighbouring elements."""
        return var not in self.offset.plus(Linear({var: 1}), -1).uses()

    def alignment(self, var: Var) -> int:
        """Return what the offset at a loop's first step is a multiple of."""
        return divisor_of(self.offset.plus(Linear({var: 1}), -1))


def divisor_of(form: Linear) -> int:
    return gcd(1 << 30, form.constant, *form.terms.values())


def find_streams(program: Program, arithmetic: Simplifier, fixed: Set[object]) -> list[Stream]:
    """A stream must be the only use of a buffer that is stored to, and then its first use in a sweep must be certain.

    `fixed` holds what an index may depend on besides the loops' variables.
    """
    loops = (*program.rows, *program.line)
    line = {loop.var for loop in program.line}
    known = fixed | {loop.var for loop in loops}
    with arithmetic.scope():
        arithmetic.learn(*loops)
        ranges = arithmetic.facts
    position = arithmetic.wrapped_form(position_in(program.line))
    sweeps = list(map(statements_of, program.sweeps))
    stored, spoiled, found = set[Buffer]().union(*map(written, sweeps)), set[Buffer](), list[Stream]()
    unfetched, guards = list[Access](), dict[Stream, Expr]()
    for number, body in enumerate(sweeps):
        for made, tests in _accesses(body):
            access, is_store, storage = made.access, made.is_store, made.buffer.storage
            stream = next((each for each in found if same_expr(each.access, access)), None)
            is_plain = access.buffer.space == "global" and access.dtype.lanes == 1 and not call_of(made.stmt)
            is_held = stream and number in stream.using and not is_store and guards[stream] is build.TRUE
            guard: Expr | None = build.TRUE if is_held or tests == [] else None
            if guard is None and tests and storage not in stored:
                guard = _fetch_guard(access, tests, known, line, arithmetic, ranges)
            if not (guard and is_plain and _is_regular(access.indices, known, line) and line & access.uses):
                spoiled.add(storage)
                unfetched.append(access)
                continue
            if stream is None:
                if any(each.access.buffer.storage is storage for each in found):
                    spoiled.add(storage)
                offset = arithmetic.wrapped_form(flat_index(access, INT64))
                base = offset.plus(position, -1)
                found.append(stream := Stream(access, offset, None if line & base.uses() else base, [], [], []))
            guards[stream] = _either(guards.get(stream, guard), guard)
            if number not in stream.using:
                stream.using.append(number)
                if not is_store:
                    stream.fetching.append(number)
            if is_store:
                stream.storing.append(number)
    return [
        replace(each, guard=guards[each])
        for each in found
        if each.access.buffer.storage not in spoiled & stored
        and (guards[each] is build.TRUE or not any(same_expr(each.access, other) for other in unfetched))
    ]


def _is_regular(exprs: Sequence[Expr], known: Set[object], line: Set[Var]) -> bool:
    """Tell whether expressions depend only on what is known, and on no memory that changes along the line."""
    return all(each.uses <= known for each in exprs) and not any(line & each.uses for each in loads(*exprs))


def _either(a: Expr, b: Expr) -> Expr:
    return build.TRUE if build.TRUE in (a, b) else a if same_expr(a, b) else build.apply("or", a, b)


def _fetch_guard(
    access: Access,
    clauses: list[Expr],
    known: Set[object],
    line: Set[Var],
    arithmetic: Simplifier,
    ranges: Facts,
) -> Expr | None:
    """Return the test under which a masked load can be made early.

    From the first clause that depends on the line's data on, they are left out, if the element is there all the same.
    """

    early = list(takewhile(lambda clause: _is_regular([clause], known, line), clauses))
    if early != clauses and (access.buffer.base or any(map(may_fault, access.indices))):
        return None
    guard = build.all_of(early)
    with arithmetic.scope(ranges):
        arithmetic.assume(guard)
        return guard if early == clauses or arithmetic.proves(in_bounds(access)) else None


def _accesses(body: Body) -> Iterator[tuple[MemoryAccess, list[Expr] | None]]:
    """Yield each access with its conditions, a statement's unguarded loads first.

    A load in a loop has None for those, as has a store that is in anything.
    """
    for _, own in groupby(collect_accesses(body), key=lambda each: each.stmt):
        for each in sorted(own, key=lambda each: (each.is_store, bool(each.guards))):
            is_simple = all(isinstance(outer, If) and not each.is_store for outer in each.above)
            yield each, each.conditions if is_simple else None


def recomputed(program: Program, private: Set[Buffer]) -> Program:
    """Work a private buffer's elements out again wherever they are read, if what they come from stays as it is."""
    steps = list(program.steps)
    stored = [stmt for sweep in program.sweeps for stmt in walk(statements_of(sweep)) if isinstance(stmt, Store)]
    for at in range(len(steps)):
        for store in [stmt for each in _visits(steps[at]) if not each.is_scan for stmt in each.body]:
            if not (isinstance(store, Store) and _is_only(store, stored, private)):
                continue
            buffer = store.target.buffer
            (own,) = [each for each in _visits(steps[at]) if buffer in written(each.body)]
            value = _without_lets(next(stmt for stmt in own.body if buffer in written((stmt,))), own.body)
            changing = {each.target.buffer.storage for each in stored}.union(*map(registers_set, steps[at:]))
            if value is not None and not value.uses & changing:
                steps = [_with_value(step, buffer, value) for step in steps]
                stored = [each for each in stored if each.target.buffer is not buffer]
    return replace(program, steps=tuple(step for step in steps if step != ()))


def _visits(step: object) -> tuple[Visit, ...]:
    return step if isinstance(step, tuple) else ()


def _is_only(store: Store, stored: list[Store], private: Set[Buffer]) -> bool:
    return store.target.buffer in private and sum(each.target.buffer is store.target.buffer for each in stored) == 1


def _without_lets(store: Stmt, body: Body) -> Expr | None:
    assert isinstance(store, Store)
    value = store.value
    for stmt in reversed(body):
        value = substitute(value, {stmt.var: stmt.value}) if isinstance(stmt, Let) else value
        if is_larger(_LARGEST_VALUE, value):
            return None
    return value


def _with_value(step: Step, buffer: Buffer, value: Expr) -> Step:
    def change(each: Visit) -> Visit:
        body = tuple(stmt for stmt in each.body if not (isinstance(stmt, Store) and stmt.target.buffer is buffer))
        body = rewrite_accesses(body, [buffer], lambda _: value) if written(body) else ()
        return replace(each, body=body, fold=each.fold and with_accesses(each.fold, [buffer], lambda _: value))

    return tuple(new for new in map(change, step) if new.body or new.fold) if isinstance(step, tuple) else step


def with_accesses(fold: Fold, buffers: Iterable[Buffer], change: Callable[[Access], Expr]) -> Fold:
    """Rewrite the loads in what a fold takes in."""
    statements = rewrite_accesses(tuple(map(Evaluate, (fold.condition, *fold.operands))), buffers, change)
    condition, *operands = (expressions(stmt)[0] for stmt in statements)
    return replace(fold, condition=condition, operands=tuple(operands))
