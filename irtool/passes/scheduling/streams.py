"""The elements of global memory that a program's passes touch at every step, and so can move many at a time."""

from collections.abc import Callable, Iterable, Iterator, Set
from math import gcd
from typing import Final

from irtool.analysis.accesses import written
from irtool.analysis.destinations import call_of
from irtool.analysis.linear import Linear
from irtool.analysis.reducers import Fold
from irtool.analysis.simplifier import Simplifier
from irtool.ir.accesses import sources, sure_loads, targets
from irtool.ir.equal import same_expr
from irtool.ir.layout import flat_index
from irtool.ir.nodes import Access, Body, Buffer, Evaluate, Expr, Let, Stmt, Store, Var, node
from irtool.ir.traverse import expressions, is_larger, replace, rewrite_accesses, substitute, walk
from irtool.ir.types import INT64
from irtool.passes.scheduling.programs import Program, Visit, position_in

_LARGEST_VALUE: Final = 200  # nodes


@node
class Stream:
    """`offset` is the element's in its buffer. If the line goes through neighbours, `base` is that of the first.

    Of the sweeps by their numbers, `fetching` start with a read of it, and `storing` store to it.
    """

    access: Access
    offset: Linear
    base: Linear | None
    using: list[int]
    fetching: list[int]
    storing: list[int]

    def follows(self, var: Var) -> bool:
        """Tell whether a loop goes through neighbouring elements."""
        return var not in self.offset.plus(Linear({var: 1}), -1).uses()

    def alignment(self, var: Var) -> int:
        """Return what the offset at a loop's first step is a multiple of."""
        return divisor_of(self.offset.plus(Linear({var: 1}), -1))


def divisor_of(form: Linear) -> int:
    return gcd(1 << 30, form.constant, *form.terms.values())


def statements_of(sweep: tuple[Visit, ...]) -> Body:
    return tuple(stmt for each in sweep for stmt in each.statements)


def find_streams(program: Program, arithmetic: Simplifier, fixed: Set[object]) -> list[Stream]:
    """A stream's first use in a sweep must be certain, and it must be the only use of a buffer that is stored to."""
    loops = (*program.rows, *program.line)
    known, line = fixed | {loop.var for loop in loops}, {loop.var for loop in program.line}
    for loop in loops:
        arithmetic.learn(loop)
    arithmetic.facts = ()
    position = arithmetic.wrapped_form(position_in(program.line))
    sweeps = list(map(statements_of, program.sweeps))
    stored, spoiled, found = set[Buffer]().union(*map(written, sweeps)), set[Buffer](), list[Stream]()
    for number, body in enumerate(sweeps):
        for stmt, access, is_store, is_sure in _accesses(body):
            storage, indices = access.buffer.storage, {each for index in access.indices for each in index.uses}
            stream = next((each for each in found if same_expr(each.access, access)), None)
            is_plain = access.buffer.space == "global" and access.dtype.lanes == 1 and indices <= known
            is_held = stream and number in stream.using and not is_store
            if not (is_plain and indices & line and (is_sure or is_held)) or call_of(stmt):
                spoiled.add(storage)
                continue
            if stream is None:
                if any(each.access.buffer.storage is storage for each in found):
                    spoiled.add(storage)
                offset = arithmetic.wrapped_form(flat_index(access, INT64))
                base = offset.plus(position, -1)
                found.append(stream := Stream(access, offset, None if line & base.uses() else base, [], [], []))
            if number not in stream.using:
                stream.using.append(number)
                if not is_store:
                    stream.fetching.append(number)
            if is_store:
                stream.storing.append(number)
    return [each for each in found if each.access.buffer.storage not in spoiled & stored]


def _accesses(body: Body) -> Iterator[tuple[Stmt, Access, bool, bool]]:
    """Yield each access with its statement, whether it is a store, and whether it is sure to be made."""
    for top in body:
        sure = sure_loads(top)
        for stmt in walk((top,)):
            yield from ((stmt, each, False, stmt is top and each in sure) for each in sources(stmt))
            yield from ((stmt, each, True, stmt is top) for each in targets(stmt))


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
            changing = {each.target.buffer.storage for each in stored}.union(*map(_registers_set, steps[at:]))
            if value is not None and not value.uses & changing:
                steps = [_with_value(step, buffer, value) for step in steps]
                stored = [each for each in stored if each.target.buffer is not buffer]
    return replace(program, steps=tuple(step for step in steps if step != ()))


def _visits(step: object) -> tuple[Visit, ...]:
    return step if isinstance(step, tuple) else ()


def _is_only(store: Store, stored: list[Store], private: Set[Buffer]) -> bool:
    return store.target.buffer in private and sum(each.target.buffer is store.target.buffer for each in stored) == 1


def _registers_set(step: Stmt | tuple[Visit, ...]) -> set[Buffer]:
    if isinstance(step, tuple):
        return {target.buffer for each in step if each.fold for target in each.fold.targets}
    return written((step,))


def _without_lets(store: Stmt, body: Body) -> Expr | None:
    assert isinstance(store, Store)
    value = store.value
    for stmt in reversed(body):
        value = substitute(value, {stmt.var: stmt.value}) if isinstance(stmt, Let) else value
        if is_larger(_LARGEST_VALUE, value):
            return None
    return value


def _with_value(step: Stmt | tuple[Visit, ...], buffer: Buffer, value: Expr) -> Stmt | tuple[Visit, ...]:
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
