"""Reads the numbered mbarriers of TileLang 0.1.7 and 0.1.8 as the elements of a buffer."""

from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import MBARRIER, Access, Alloc, Buffer, Expr
from irtool.ir.types import INT32, UINT64
from irtool.ops.barrier import ARRIVALS
from irtool.syntax import expressions as read
from irtool.syntax.context import Context, arguments, positional
from irtool.syntax.tree import Syntax

DECLARATIONS: Final = ("create_list_of_mbarrier", "create_barriers")
_LIST: Final = "mbarrier"
"""The name in TileLang's CUDA. In 0.1.8 its last dumps allocate a buffer of that name."""


def declaration(context: Context, call: Syntax) -> Alloc:
    """The first gives each barrier's count of arrivals. After the second, statements set them up."""
    if context.builtin(call) == "create_barriers":
        length, scope, annotations = read.integer(context, arguments(call, "count", 1)["count"]), "shared", {}
    else:
        counts = tuple(read.integer(context, each) for each in positional(call))
        length, scope, annotations = len(counts), MBARRIER, {ARRIVALS: counts}
        prefix = call.parts[0].parts.removesuffix("create_list_of_mbarrier")
        has_loads = context.mentions(f"{prefix}tma_load") or context.mentions(f"{prefix}tma_load_im2col")
        if has_loads and not context.mentions(f"{prefix}mbarrier_expect_tx"):
            message = "these barriers get their bytes and their final counts only from InjectTmaBarrier"
            raise Diagnostic("unsupported", message, call.span)
    buffer = context.names[_LIST] = Buffer(_LIST, UINT64, (build.const(length, INT32),), scope)
    return Alloc(buffer, call.span, annotations)


def numbered(context: Context, syntax: Syntax) -> Expr | None:
    """Read `T.get_mbarrier(i)`, or a bare number. Where there is no list yet, that stands for no barrier."""
    if syntax.kind == "call" and context.builtin(syntax) == "get_mbarrier":
        syntax = arguments(syntax, "number", 1)["number"]
    elif syntax.kind != "literal":
        return None
    number = read.expression(context, syntax)
    return Access(found, (number,), syntax.span) if isinstance(found := context.names.get(_LIST), Buffer) else number
