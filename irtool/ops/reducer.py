"""TileLang's reducers: fragments that the iterations of parallel loops update together."""

from typing import Final, Literal

from irtool.ir import build
from irtool.ir.nodes import Intrinsic
from irtool.ir.operation import Hints, Operand, Option, StatementOp
from irtool.ir.traverse import replace

REDUCER_INFO: Final = "reducer_info"
"""Annotates a reducer's allocation with its kind, as in `{"op": "sum"}`."""
KINDS: Final = {"sum": "+", "max": "max", "min": "min", "bitand": "&", "bitor": "|", "bitxor": "^"}
"""In the order of TileLang's numbers for them."""
NO_KIND: Final = -1


class ReducerOp(StatementOp):
    """Its first operand is the reducer."""

    is_linked = False
    action: Literal["init", "update", "finalize"]

    def normalized(self, stmt: Intrinsic[StatementOp]) -> Intrinsic[StatementOp]:
        reducer, *rest = stmt.args
        values = rest if self.action == "finalize" else [build.cast(each, reducer.dtype) for each in rest]
        return replace(stmt, args=(reducer, *values))


_WHOLE: Final = Operand("reducer", "region", "update")

OPERATIONS: Final = (
    *(
        ReducerOp(
            name="reducer_init" + " from a value" * len(start),
            spellings=("reducer_init",),
            summary="Starts each element at the identity, or at a value",
            action="init",
            parameters=(Operand("reducer", "region", "write"), *start),
        )
        for start in ((), (Operand("init"),))
    ),
    ReducerOp(
        name="reducer_update",
        summary="Combines a value with an element, once for each iteration",
        action="update",
        parameters=(Operand("element", "element", "update"), Operand("value")),
    ),
    ReducerOp(
        name="finalize_reducer",
        summary="Ends the updates",
        action="finalize",
        parameters=(_WHOLE, Option("kind", NO_KIND), Hints("threads scale plan batch")),
    ),
    ReducerOp(
        name="finalize_reducer_v2",
        summary="Ends the updates, and copies the result",
        action="finalize",
        parameters=(_WHOLE, Operand("dst", "region", "write"), Hints("batch")),
    ),
)
