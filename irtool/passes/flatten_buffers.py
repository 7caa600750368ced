"""Give every buffer one dimension.

An allocation is reshaped. A parameter keeps its shape, and the code uses a flat view of it. Offsets are computed
in 64 bits if the buffer may hold 2^31 elements or more, as one with symbolic sizes may, and otherwise in 32.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 70), "float32")):
        for i in range(280):
            A[i // 70, i % 70] = T.float32(1.0)

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 70), "float32")):
        A_flat = T.decl_buffer((280,), data=A.data)
        for i in range(280):
            A_flat[i] = T.float32(1.0)

It needs blocks to be lowered first.
"""

from irtool.analysis.effects import accesses_in
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import flat_index, footprint, index_type
from irtool.ir.nodes import Access, Alloc, Attr, Body, Buffer, Call, Expr, Function, Stmt, Value, View
from irtool.ir.traverse import Substitution, body_uses, map_body, map_operands, map_parts, replace, walk
from irtool.passes.order import require_blocks_lowered
from irtool.target.devices import Target


def flatten_buffers(function: Function, target: Target) -> Function:
    require_blocks_lowered(function)
    analyzer = Simplifier(function, sees_through_lets=False)
    flat: Substitution = {}

    def flatten(buffer: Buffer, **changes: object) -> Buffer:
        if not _is_flat(buffer):
            size = analyzer.index(footprint(buffer, index_type(buffer)))
            changes |= {"shape": (size,), "strides": (), "offset": None}
        if (new := replace(buffer, **changes)) is not buffer:
            flat[buffer] = new
        return new

    def owner(memory: Value) -> object:
        """Return what now stands for a buffer's memory. A parameter keeps its own."""
        return flat.get(memory, memory) if isinstance(memory, Buffer) and memory not in function.params else memory

    def expression(expr: Expr) -> Expr:
        if flat.keys().isdisjoint(expr.uses):
            return expr
        expr = map_operands(expr, expression)
        if type(expr) is not Access or expr.buffer not in flat:
            return expr
        index = flat_index(expr)
        if isinstance(index, Call) and index.op == "ramp":
            index = build.ramp(analyzer.index(index.args[0]), index.args[1], index.dtype.lanes)
        return Access(flat[expr.buffer], (analyzer.index(index),), expr.span)

    def statement(stmt: Stmt) -> Body:
        if isinstance(stmt, (Alloc, View)):
            return (replace(stmt, buffer=flatten(stmt.buffer, base=owner(stmt.buffer.base))),)
        if isinstance(stmt, Attr):
            stmt = replace(stmt, subject=owner(stmt.subject), value=owner(stmt.value))
        return (analyzer.descend(map_parts(stmt, expression), inside),)

    def inside(body: Body) -> Body:
        return map_body(body, statement)

    indexed = _indexed(function)
    views = [
        View(flatten(param, name=f"{param.name}_flat", base=param, hints={}), function.span)
        for param in function.params
        if isinstance(param, Buffer) and not _is_flat(param) and param in indexed
    ]
    body = inside(function.body)
    return replace(function, body=(*views, *body) if views else body)


def _is_flat(buffer: Buffer) -> bool:
    return len(buffer.shape) == len(buffer.layout) == 1


def _indexed(function: Function) -> set[Buffer]:
    """Return the buffers that are accessed by their own name, and not only through views."""
    statements = walk(function.body)
    if not any(type(stmt) is View for stmt in statements):
        return {symbol for symbol in body_uses(function.body) if isinstance(symbol, Buffer)}
    return {access.buffer for access in accesses_in(statements)}
