"""Operators that are only read and printed. Linking resolves them, or refuses the function that holds one."""

from typing import Final

from irtool.ir import build
from irtool.ir.nodes import Access, Buffer, Call, Evaluate, Expr, Stmt
from irtool.ir.operation import Operator, operator
from irtool.ir.types import HANDLE

HOLE: Final = "\0"
RETURN: Final = "builtin:return"


class Unlinked(Operator):
    """The operator of its `Call` is its name, and after a colon the text that its summary describes."""

    arity: int = -1

    @property
    def names(self) -> tuple[str, ...]:
        return ()


OPERATIONS: Final = (
    Unlinked(name="builtin", summary="A name after `T.` that has no record of its own"),
    Unlinked(name="function", summary="The dotted name of one of the module's functions"),
    Unlinked(name="string", summary="A string"),
    Unlinked(name="verbatim", summary="Any other text, with a `HOLE` for each operand"),
    Unlinked(name="buffer", summary="What follows the name of its operand's buffer: nothing, or `.data`"),
    Unlinked(name="let", summary="Nothing. Its operands are a variable, its value, and an expression of it"),
)


def is_unlinked(call: Call) -> bool:
    return isinstance(operator(call.op), Unlinked)


def named(buffer: Buffer, member: str) -> Call:
    return Call(f"buffer:{member}", (Access(buffer, (build.ZERO,) * len(buffer.shape)),), HANDLE)


def returned(stmt: Stmt) -> tuple[Expr, ...] | None:
    """Return the value of a `return`, if it has one, or None for any other statement."""
    return stmt.value.args if type(stmt) is Evaluate and type(stmt.value) is Call and stmt.value.op == RETURN else None
