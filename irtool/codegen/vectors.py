"""Turns vector expressions into the expression of one lane."""

from collections.abc import Callable

from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import flat_index
from irtool.ir.nodes import Access, Buffer, Call, Const, Expr, Var
from irtool.ir.operation import operator
from irtool.ir.traverse import replace
from irtool.ir.types import INT32
from irtool.ops.derived import Derived

Stash = Callable[[Expr, Expr], Buffer | None]
"""Given a vector and the test that guards it, returns an array that holds its lanes, if it is worth one."""


def lane_of(
    expr: Expr, lane: Expr, arrays: dict[Var, Buffer], stash: Stash | None = None, guard: Expr = build.TRUE
) -> Expr:
    """Return one lane of a vector. `arrays` holds the lanes of vector variables."""
    if expr.dtype.lanes == 1:
        return expr
    if isinstance(expr, Var):
        return Access(arrays[expr], (lane,))
    if stash and (array := stash(expr, guard)):
        return Access(array, (lane,))
    if isinstance(expr, Access):
        return _element(expr, lane, arrays)
    assert isinstance(expr, Call)
    op, args = expr.op, expr.args
    if isinstance(record := operator(op), Derived):
        return lane_of(record.expand(*args), lane, arrays, stash, guard)
    if op == "broadcast":
        return args[0]
    if op == "ramp":
        return build.add(args[0], build.mul(build.cast(lane, args[1].dtype), args[1]))
    if op == "pick":
        *rest, chosen = picked(expr, arrays)
        for number, other in reversed(list(enumerate(rest))):
            chosen = build.select(build.binary("==", lane, number), other, chosen)
        return chosen
    guards = [guard] * len(args)
    if op == "if_then_else" and args[0].dtype.lanes == 1:
        guards[1:] = [build.all_of([guard, test]) for test in (args[0], build.negate(args[0]))]
    return Call(
        op,
        tuple(lane_of(arg, lane, arrays, stash, test) for arg, test in zip(args, guards, strict=True)),
        expr.dtype.scalar,
    )


def picked(pick: Call, arrays: dict[Var, Buffer]) -> list[Expr]:
    """Return the lanes that a `T.Shuffle` picks."""
    joined, *numbers = pick.args
    assert isinstance(joined, Call)
    places = [(value, Const(at, INT32)) for value in joined.args for at in range(value.dtype.lanes)]
    return [lane_of(*places[build.int_value(number) or 0], arrays) for number in numbers]


def _element(access: Access, lane: Expr, arrays: dict[Var, Buffer]) -> Access:
    buffer, width = access.buffer, access.buffer.dtype.lanes
    which = build.binary("//", lane, width) if access.dtype is not buffer.dtype else lane
    element = Access(buffer, tuple(lane_of(index, which, arrays) for index in access.indices), access.span)
    if width == 1:
        return element
    scalars = replace(buffer, dtype=buffer.dtype.scalar, base=buffer, shape=(build.ONE,), strides=(), offset=None)
    part = lane if access.dtype is buffer.dtype else build.binary("%", lane, width)
    return Access(scalars, (build.add(build.mul(flat_index(element), width), part),), access.span)


def wide_start(access: Access, arithmetic: Simplifier) -> Access | None:
    """Return a vector's first element, if its lanes are adjacent in shared or global memory and it is aligned."""
    lanes, buffer = access.dtype.lanes, access.buffer
    if buffer.space == "local" or lanes.bit_count() != 1 or buffer.dtype.bits < 8:
        return None
    if access.dtype is not buffer.dtype:
        match flat_index(access):
            case Call("ramp", (base, Const(1))):
                remainder = arithmetic.wrapped_form(base).split(lanes // buffer.dtype.lanes)[1]
                if remainder.terms or remainder.constant:
                    return None
            case _:
                return None
    return _element(access, build.ZERO, {})
