"""Choices, conversions, vectors and external calls. Each has a syntax of its own, with types or lanes in it."""

from collections.abc import Callable, Sequence
from typing import Final

from irtool.ir.nodes import Const, Expr
from irtool.ir.operation import Operator, operator
from irtool.ir.types import DType


class Structural(Operator):
    rule: Callable[[Sequence[Expr], DType], str]

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        return self.rule(args, result)


class Extern(Operator):
    """A call of a function that irtool does not know. Its `Call` has the operator `call_extern:NAME`."""

    arity: int = -1


def external_function(op: str) -> tuple[str, str] | None:
    """Return the kind of external call that a `Call`'s operator stands for, and the function's name."""
    kind, colon, name = op.partition(":")
    if colon and not isinstance(operator(kind), Extern):  # a library function, after its meaning
        kind, _, name = name.partition(":")
    return (kind, name) if colon else None


def _choice(args: Sequence[Expr], result: DType) -> str:
    test, a, b = (arg.dtype for arg in args)
    if not test.is_bool or test.lanes not in (1, result.lanes):
        return f"takes a boolean condition, not {test}"
    return "" if a is b is result else f"cannot mix {a} and {b}"


def _cast(args: Sequence[Expr], result: DType) -> str:
    source = args[0].dtype
    fits = source.lanes == result.lanes and "handle" not in (result.kind, source.kind)
    return "" if fits else f"cannot turn {source} into {result}"


def _reinterpret(args: Sequence[Expr], result: DType) -> str:
    source = args[0].dtype
    fits = source.bits * source.lanes == result.bits * result.lanes and result.is_bool == source.is_bool
    return "" if fits else f"cannot turn {source} into {result}, which has other bits"


def _range(args: Sequence[Expr], result: DType) -> str:
    return "" if args[0].dtype is args[1].dtype is result.scalar and result.is_int else "takes integers of one type"


def _broadcast(args: Sequence[Expr], result: DType) -> str:
    return "" if args[0].dtype is result.scalar else f"takes a scalar, not {args[0].dtype}"


def _concat(args: Sequence[Expr], result: DType) -> str:
    return "" if all(arg.dtype.scalar is result.scalar for arg in args) else "takes values of one type"


def _pick(args: Sequence[Expr], result: DType) -> str:
    lanes = args[0].dtype.lanes
    fits = all(isinstance(lane, Const) and lane.value in range(lanes) for lane in args[1:])
    return "" if fits else f"takes constant lanes below {lanes}"


def _chosen(test: object, a: float, b: float) -> float:
    return a if test else b


OPERATIONS: Final = (
    Structural(
        name="select",
        spellings=("Select",),
        summary="Evaluates both sides",
        arity=3,
        rule=_choice,
        compute=_chosen,
        is_lanewise=True,
    ),
    Structural(
        name="if_then_else", summary="Evaluates the chosen side", arity=3, rule=_choice, compute=_chosen, is_lazy=True
    ),
    Structural(name="cast", spellings=("Cast", "cast"), arity=1, rule=_cast, compute=lambda x: x, is_lanewise=True),
    Structural(name="reinterpret", arity=1, rule=_reinterpret, is_lanewise=True),
    Structural(name="ramp", spellings=("Ramp", "ramp"), arity=2, rule=_range),  # the type gives the lanes
    Structural(name="broadcast", spellings=("Broadcast", "broadcast"), arity=1, rule=_broadcast),
    Structural(name="concat", spellings=("Shuffle",), arity=-1, rule=_concat),  # T.Shuffle's first list
    Structural(name="pick", spellings=("Shuffle",), arity=-1, rule=_pick),
    Structural(
        name="slice", spellings=("region",), summary="An operand of a tile operation", arity=2, rule=_range
    ),  # start:stop, in a region
    *(
        Extern(name=name, summary="A function that is not on this page is read and printed, but not run")
        for name in ("call_extern", "call_pure_extern", "call_llvm_pure_intrin")
    ),
)
