"""Gives TMA and wgmma the form in which the interpreter runs them, and holds a bulk copy to the hardware's rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

from irtool.interp.points import Action, Points
from irtool.ir import build
from irtool.ir.nodes import Access, Attrs, Body, Buffer, Expr, Intrinsic, Stmt, Var, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import replace, rewrite, walk
from irtool.ir.types import INT64
from irtool.ops.async_copy import PRODUCTS, in_queue
from irtool.ops.pointer import data_of, pointer_of
from irtool.ops.tma import BulkCopy
from irtool.ops.wgmma import DescriptorOp, Wgmma, memory_number, uses_async_proxy

if TYPE_CHECKING:
    from irtool.interp.expressions import Translator


def bulk_rules(translator: Translator, stmt: Intrinsic[BulkCopy]) -> Action:
    rules = stmt.op.transfer(stmt, Var("element", INT64)).rules
    tests = [(translator.defined(test, "a bulk copy"), problem) for test, problem in rules if test is not build.TRUE]

    def run(points: Points) -> None:
        for test, problem in tests:
            if (fails := ~test(points)).any():
                raise points.fault("illegal", problem, stmt.span, fails)

    return run


def with_plain_accesses(body: Body, unordered: Attrs) -> Body:
    """A bulk copy is followed by a loop that moves its elements, with the annotations `unordered`.

    A descriptor is a number. A product's factor in shared memory is an element there, with the descriptor as its index.
    """
    statements = walk(body)
    if not any(uses_async_proxy(stmt) or is_op(stmt, DescriptorOp) for stmt in statements):
        return body
    numbers: dict[Buffer, int] = {}
    described: dict[Buffer, dict[Buffer, int]] = {}
    for stmt in statements:
        if is_op(stmt, DescriptorOp) and (memory := stmt.op.memory(stmt)):
            described.setdefault(stmt.target.buffer.storage, {})[memory] = numbers.setdefault(memory, len(numbers))

    def change(stmt: Stmt) -> Body | None:
        if is_op(stmt, BulkCopy):
            views, loop, end = stmt.op.as_loop(stmt)
            return *views, stmt, replace(loop, annotations=unordered), *end
        if is_op(stmt, DescriptorOp):
            return (stmt.op.as_store(stmt, numbers),)
        return _product(stmt, stmt.op.described, described) if is_op(stmt, Wgmma) else None

    return rewrite(body, change)


def _product(stmt: Intrinsic[Wgmma], factors: str, described: dict[Buffer, dict[Buffer, int]]) -> Body:
    """Choose, for each of some factors, among the buffers that its descriptor is ever set to."""
    op, span = stmt.op, stmt.span
    if not factors:
        registers = {name: op.arg(stmt, name) for name in op.pointers if name not in op.described}
        queued: dict[str, Expr] = {
            name: Access(in_queue(each.buffer, PRODUCTS), each.indices, span)
            for name, each in registers.items()
            if isinstance(each, Access)
        }
        return (replace(stmt, args=op.with_args(stmt, queued).args),)
    name, made = factors[0], list[Stmt]()
    if not (memories := described.get(op.buffer(stmt, name).storage)):
        raise op.unsupported(stmt, "a descriptor that `T.initialize_wgmma_descriptor` does not set")
    descriptor = op.descriptor(stmt, name)
    for memory, number in memories.items():
        view = in_queue(pointer_of(data_of(memory, span)).as_type(op.type_of(stmt, name)).element().buffer, PRODUCTS)
        own = replace(stmt, args=op.with_args(stmt, {name: Access(view, (descriptor,), span)}).args)
        test = build.binary("==", memory_number(descriptor), number) if len(memories) > 1 else build.TRUE
        made += View(view, span), *build.guarded(test, _product(own, factors[1:], described), span)
    return tuple(made)
