"""Tells the mbarriers that a kernel sets up itself from those that a later pass will."""

from irtool.ir.nodes import MBARRIER, Alloc, Function, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import Substitution, replace, substitute_body, walk
from irtool.ops.barrier import MBarrierOp


def with_plain_mbarriers(function: Function) -> Function:
    """TileLang keeps the scope of a barrier buffer after it has lowered that. Make it plain shared memory."""
    statements = walk(function.body)
    started = {s.accesses[0].buffer.storage for s in statements if is_op(s, MBarrierOp) and s.op.action == "init"}
    plain: Substitution = {}
    for buffer in (stmt.buffer for stmt in statements if isinstance(stmt, (Alloc, View))):
        if buffer.storage in started and buffer.storage.scope == MBARRIER:
            plain[buffer] = replace(buffer, scope="shared", base=buffer.base and plain[buffer.storage])
    return replace(function, body=substitute_body(function.body, plain)) if plain else function
