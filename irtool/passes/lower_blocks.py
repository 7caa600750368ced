"""Replace each block with its body.

Axes give way to their values, a predicate becomes an `if`, matched buffers become the buffers that they stand for,
and a block's buffers become ordinary allocations. A block's attributes go with it, but for `buffer_dim_align`,
which moves to the buffer that it pads.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "float32"), B: T.Buffer((100,), "float32")):
        for i, j in T.grid(4, 32):
            with T.sblock("B"):
                v = T.axis.spatial(100, i * 32 + j)
                T.where(i * 32 + j < 100)
                B[v] = A[v] + A[v]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "float32"), B: T.Buffer((100,), "float32")):
        for i, j in T.grid(4, 32):
            if i * 32 + j < 100:
                B[i * 32 + j] = A[i * 32 + j] + A[i * 32 + j]

It needs every `T.init()` to be lowered first.
"""

from irtool.analysis.effects import targets_in
from irtool.ir import build
from irtool.ir.addressing import inline_matches
from irtool.ir.nodes import Alloc, Block, Body, Buffer, Function, Let, Stmt, Value
from irtool.ir.traverse import Substitution, map_body, reads_memory, replace, substitute, substitute_in, walk
from irtool.passes.memory.padding import PADDING, paddings_in
from irtool.passes.order import require_inits_lowered
from irtool.target.devices import Target


def lower_blocks(function: Function, target: Target) -> Function:
    require_inits_lowered(function)
    paddings = _paddings(function)
    values: Substitution = {}

    def lower(stmt: Stmt) -> Body:
        if isinstance(stmt, Alloc):
            padding = {PADDING: paddings[stmt.buffer]} if stmt.buffer in paddings else {}
            stmt = replace(
                stmt, of_block=False, annotations={**stmt.annotations, **padding} if padding else stmt.annotations
            )
        if not isinstance(stmt, Block):
            return (substitute_in(stmt, values, inside),)
        block, lets = inline_matches(stmt), []
        for axis in block.axes:
            value = build.cast(substitute(axis.value, values), axis.var.dtype)
            if reads_memory(value):  # the body may change it
                lets.append(Let(axis.var, value, axis.span))
            else:
                values[axis.var] = value
        body = (*lets, *inside(block.buffers + block.body))
        return build.guarded(substitute(block.where, values), body, block.span) if block.where else body

    def inside(body: Body) -> Body:
        return map_body(body, lower)

    return replace(function, body=inside(function.body))


def _paddings(function: Function) -> dict[Buffer, tuple[Value, ...]]:
    found: dict[Buffer, tuple[Value, ...]] = {}
    for block in walk(function.body):
        if isinstance(block, Block) and (paddings := paddings_in(block.attrs)):
            outputs = list(dict.fromkeys(each.buffer for each in targets_in(walk(block.body))))
            for padding in paddings:
                for buffer in outputs[padding.output : padding.output + 1]:
                    found[buffer] = (*found.get(buffer, ()), tuple(padding))
    return found
