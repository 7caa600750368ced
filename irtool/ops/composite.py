"""Updates of variance, argmax and argmin, whose state is more than their result."""

import math
from collections.abc import Sequence
from typing import Final, TypeGuard

from irtool.ir.nodes import Call, Const, Expr
from irtool.ir.operation import Operator, operator
from irtool.ir.types import INT32, INT64, DType


class Composite(Operator):
    """It is the whole value of a store, and takes that store's target, an element and perhaps the element's index."""

    arity: int = -1
    best: str = ""
    """"max" or "min", if the result is the index of the best element."""

    def gives(self, dtype: DType) -> bool:
        return dtype in (INT32, INT64) if self.best else dtype.is_float

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        if any(arg.dtype.lanes > 1 for arg in args):
            return "takes scalars"
        if not self.gives(result):
            return f"gives {'an int32 or an int64' if self.best else 'a float'}, which cannot be stored as {result}"
        if self.best and is_state(args[1]):
            return "" if len(args) == 2 else "takes no index with a `T.state`, which has its own"
        return "needs the element's index" if self.best and len(args) != 3 else ""


STATE: Final = Operator(name="state", arity=1, summary="All that another composite reduction has taken in")
COMPOSITES: Final = (
    Composite(name="reduce_variance", summary="The variance of the elements so far"),
    Composite(name="reduce_argmax", best="max", summary="The index of the first greatest element so far"),
    Composite(name="reduce_argmin", best="min", summary="The index of the first least element so far"),
)

OPERATIONS: Final = (*COMPOSITES, STATE)


def is_composite(expr: Expr) -> TypeGuard[Call]:
    return type(expr) is Call and isinstance(operator(expr.op), Composite)


def is_state(expr: Expr) -> TypeGuard[Call]:
    return type(expr) is Call and expr.op == STATE.name


def empty_result(dtype: DType) -> Const:
    """Return the variance, or the index of the best, of no elements."""
    return Const(math.nan if dtype.is_float else dtype.highest, dtype)
