"""Writes the matrix instructions and the asynchronous copies, as calls of helpers that hold their PTX."""

from irtool.arith.simplifier import Simplifier
from irtool.codegen.cuda_statements import ThreadWriter
from irtool.codegen.dialect import Dialect
from irtool.codegen.ptx import helper_name, helper_text, parameters_of
from irtool.codegen.vectors import wide_start
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.addressing import flat_index, footprint
from irtool.ir.operation import is_op
from irtool.ir.traverse import paths, walk
from irtool.ir.types import INT32
from irtool.ops.async_copy import PREDICATED_CP_ASYNC, SIZES, WAIT_GROUP, copy_in, is_asynchronous
from irtool.ops.pointer import PointerOp, Statement
from irtool.ops.wmma import FillFragment, WmmaOp, fragment_types


class InstructionWriter(ThreadWriter):
    """A buffer of wmma fragments is an array of the elements that one lane holds of each."""

    def __init__(self, dialect: Dialect, arithmetic: Simplifier, body: ir.Body) -> None:
        super().__init__(dialect, arithmetic)
        self.fragments = fragment_types(body)
        has_waits = any(type(stmt) is ir.Intrinsic and stmt.op is WAIT_GROUP for stmt in walk(body))
        self._copies = {stmt for stmt, above in (paths(body) if has_waits else ()) if is_asynchronous(stmt, above)}

    def held_length(self, buffer: ir.Buffer) -> int | None:
        """Return how many scalars a lane holds of a buffer of fragments."""
        fragment = self.fragments.get(buffer)
        return fragment and (build.int_value(build.ceil_div(footprint(buffer), fragment.size)) or 1) * fragment.held

    def statement(self, stmt: ir.Stmt) -> None:
        if isinstance(stmt, ir.Store) and stmt in self._copies:
            stmt = self._as_instruction(stmt) or stmt
        if is_op(stmt, FillFragment):
            self._fill(stmt)
        elif is_op(stmt, PointerOp):
            self._instruction(stmt)
        else:
            super().statement(stmt)

    def _as_instruction(self, store: ir.Store) -> Statement | None:
        copy, size = copy_in(store), store.target.dtype.bytes
        if copy is None or size not in SIZES:
            return None
        ends = [
            each if each.dtype.lanes == 1 else wide_start(each, self.arithmetic) for each in (store.target, copy.source)
        ]
        if not (ends[0] and ends[1]):
            return None
        args = ends[0], build.ZERO, ends[1], build.ZERO, copy.predicate
        return PREDICATED_CP_ASYNC(*args, span=store.span, bytes=SIZES.index(size))

    def _held(self, first: ir.Access, slot: ir.Expr = build.ZERO) -> ir.Access:
        """Return where a lane holds the start of what a pointer points at."""
        storage = first.buffer.storage
        if not (fragment := self.fragments.get(storage)):
            return first
        index = build.add(build.mul(build.binary("//", flat_index(first), fragment.size), fragment.held), slot)
        held = ir.Buffer(storage.name, storage.dtype, (build.ONE,), storage.scope, storage)
        return ir.Access(held, (self.arithmetic.index(index),), first.span)

    def _fill(self, stmt: ir.Intrinsic[FillFragment]) -> None:
        fragment, slot = stmt.op.fragment(stmt), ir.Var("slot", INT32)
        self.arithmetic.limit(slot, 0, fragment.held - 1)
        store = ir.Store(
            self._held(stmt.target, slot), build.cast(stmt.op.arg(stmt, "value"), fragment.dtype), stmt.span
        )
        self.loop(build.loop(slot, fragment.held, (store,), stmt.span, "unroll"))

    def _instruction(self, stmt: ir.Intrinsic[PointerOp]) -> None:
        op, pointers = stmt.op, dict(zip(stmt.op.pointers, stmt.accesses, strict=True))
        ptx = op.ptx_on(stmt, self.fragments) if isinstance(op, WmmaOp) else op.ptx(stmt)
        written = {each.name for each in op.operands if each.effect != "read"}
        shared = {name for name, first in pointers.items() if first.buffer.space == "shared"}
        name, values = helper_name(ptx), ptx.values or {}
        self.dialect.helpers.setdefault(name, helper_text(ptx, written, shared))
        self.loaded.update(first.buffer.storage for first in pointers.values())
        arguments = (
            self.place(self._held(pointers[each.name]))
            if each.name in pointers
            else self.text(values.get(each.name) or op.arg(stmt, each.name))
            for each in parameters_of(ptx)
        )
        self.line(f"{self.dialect.helper(name)}({', '.join(arguments)});")
