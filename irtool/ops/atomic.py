"""Atomic updates of shared or global memory: of one element, perhaps giving its old value, or of a tile."""

from typing import Final

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Expr, Intrinsic, Let, Stmt, Store, Var
from irtool.ir.operation import Hints, Operand, Option, StatementOp, is_op, misuse
from irtool.ir.traverse import replace
from irtool.ops.tile import HINTS, TileMap

_TYPES: Final = ("int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64")
_MEMORY_ORDER: Final = Option("memory_order", 0, is_keyword=False)


class AtomicOp(StatementOp):
    """Applies `combiner` to an element and a value. A third operand, if it has one, gets what the element held."""

    combiner: str

    def normalized(self, stmt: Intrinsic[StatementOp]) -> Intrinsic[StatementOp]:
        element, value, *old = stmt.args
        return replace(stmt, args=(element, build.cast(value, element.dtype), *old))

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        _check_target(stmt, self.combiner)
        if any(arg.dtype is not stmt.target.dtype for arg in stmt.args):
            raise Diagnostic("type", f"`T.{self.name}` takes {stmt.target.dtype} here", stmt.span)

    def expansion(self, stmt: Intrinsic[StatementOp]) -> Body:
        (element, *results), old = stmt.targets, Var("old", stmt.target.dtype)
        update = Store(element, build.apply(self.combiner, old, stmt.source), stmt.span)
        return Let(old, element, stmt.span), update, *(Store(each, old, stmt.span) for each in results)


class TileAtomic(TileMap):
    element: AtomicOp
    broadcasts = True

    def each(self, target: Access, value: Expr, span: Span | None) -> Stmt:
        return self.element(target, value, span=span)

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        super().check(stmt)
        _check_target(stmt, self.element.combiner)


def commute(first: Stmt, second: Stmt) -> bool:
    """Tell whether two statements are atomics that may meet at an element in any order.

    Old values show that order. One statement's runs have none anyway, but two statements follow each other.
    """
    if not (is_op(first, AtomicOp) and is_op(second, AtomicOp)):
        return False
    return first is second or (first.op is second.op and len(first.targets) == 1)


def _check_target(stmt: Intrinsic[StatementOp], op: str) -> None:
    target, name = stmt.target, f"`T.{stmt.op.name}`"
    if target.buffer.space == "local":
        raise Diagnostic(
            "type", f"{name} updates shared or global memory, but `{target.buffer.name}` is local", stmt.span
        )
    if target.dtype.name not in _TYPES or misuse(op, (target, target), target.dtype):
        raise Diagnostic("unsupported", f"{name} cannot update {target.dtype}", target.span or stmt.span)
    if stmt.options["memory_order"]:
        message = "an atomic that orders other accesses is not supported"
        raise Diagnostic("unsupported", message, stmt.span, help='only the memory order "relaxed" is')


def _helpers(name: str, op: str) -> dict[str, str]:
    head, native = "__device__ inline $T $name($T* cell, $T value) {\n", f"atomic{name.capitalize()}"
    helpers = {f"cuda atomic_{name}": f"{head}  return {native}(cell, value);\n}}"}
    if op not in ("max", "min"):  # CUDA has no signed form of 64 bits, and needs none
        return helpers | {f"cuda atomic_{name}:int64": f"{head}  return ($T){native}(($U*)cell, ($U)value);\n}}"}
    by_swapping = f"""{head}  for ($T old = *cell;;) {{
    const $T best = @{op}(old, value);
    $Bits expected, wanted;
    memcpy(&expected, &old, sizeof old);
    memcpy(&wanted, &best, sizeof best);
    const $Bits seen = atomicCAS(($Bits*)cell, expected, wanted);
    if (seen == expected) return old;
    memcpy((void*)&old, &seen, sizeof old);
  }}
}}"""
    return helpers | {f"cuda atomic_{name}:{kind}": by_swapping for kind in ("float", "half")}


def _atomics(name: str, op: str) -> tuple[AtomicOp, AtomicOp, TileAtomic]:
    operands, call = (Operand("dst", "pointer", "atomic"), Operand("value")), f"@atomic_{name}({{dst}}, {{value}});"
    extern = f"call_extern:Atomic{name.capitalize()}"  # as TileLang 0.1.7 prints it
    element = AtomicOp(
        name=f"atomic_{name}_elem_op",
        spellings=(f"atomic_{name}_elem_op", extern),
        summary="Updates an element atomically",
        combiner=op,
        parameters=(*operands, _MEMORY_ORDER),
        cuda=call,
        helpers=_helpers(name, op),
    )
    returning = AtomicOp(
        name=f"atomic_{name}_ret_elem_op",
        spellings=(f"atomic_{name}_ret_elem_op", f"{extern}Ret"),
        summary="Updates an element atomically, and gives its old value",
        combiner=op,
        parameters=(*operands, _MEMORY_ORDER, Operand("old", "result", "write")),
        cuda=f"{{old}} = {call}",
    )
    regions = Operand("src", "region or value"), Operand("dst", "region", "atomic")
    tile = TileAtomic(
        name=f"atomic{name}",
        summary="Updates each element of a region atomically",
        element=element,
        parameters=(*regions, Hints("use_tma"), Option("memory_order", 0), HINTS),
    )
    return element, returning, tile


OPERATIONS: Final = (*_atomics("add", "+"), *_atomics("max", "max"), *_atomics("min", "min"), *_atomics("or", "|"))
