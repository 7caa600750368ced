"""TileLang's builtins that move several elements through a pointer, as loads, stores and atomics of those elements."""

import re
from collections.abc import Sequence
from typing import Final

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Buffer, Call, Expr, Let, Stmt, Store, Var, View
from irtool.ir.operation import StatementOp, operations
from irtool.ir.types import INT32, UINT32, DType
from irtool.link.pointers import Address

NAMES: Final = re.compile(r"(ldg|stg|lds|sts)(32|64|128|256)|atomic_addx[24]_elem_op|ptx_st_bulk_shared")


def expanded(name: str, start: Address, args: Sequence[Expr], span: Span | None) -> tuple[Body, Expr]:
    """Return the statements that a builtin stands for, and then its value. `args` follow the pointer."""
    dtype, made = start.dtype.scalar, list[Stmt]()
    memory = Buffer(start.storage.name, dtype, (start.capacity(dtype),), start.storage.scope, start.storage)
    first = start.elements(dtype, span)

    def elements(lanes: int, after: Expr = build.ZERO) -> Access:
        index = build.add(first, after)
        return Access(memory, (build.ramp(index, build.ONE, lanes) if lanes > 1 else index,), span)

    value: Expr = build.ZERO
    match name[:3], args:
        case "ldg" | "lds", ([] | [_]) if int(name[3:]) >= dtype.bits:
            loaded = _as(elements(int(name[3:]) // dtype.bits), word_type(name))
            value = build.if_then_else(build.all_of(args), loaded, build.const(0, loaded.dtype))
        case "stg" | "sts", (words, *tests) if int(name[3:]) == words.dtype.bytes * 8 >= dtype.bits:
            target = elements(int(name[3:]) // dtype.bits)
            # The value is an argument, so it is computed whatever the predicate says.
            made.append(Let(stored := Var("stored", target.dtype), _as(words, target.dtype), span))
            made += build.guarded(build.all_of(tests), (Store(target, stored, span),), span)
        case "ato", (terms, *order) if terms.dtype.scalar is dtype and not any(map(build.int_value, order)):
            atomic = operations()["atomic_add_elem_op"]
            assert isinstance(atomic, StatementOp)
            for lane in range(terms.dtype.lanes):
                made.append(atomic(elements(1, build.const(lane, INT32)), build.pick((terms,), [lane]), span=span))
        case "ptx", (size, zero) if build.int_value(zero) == 0:
            at, count = Var("i", size.dtype), build.binary("//", size, dtype.bytes)
            made.append(build.loop(at, count, (Store(elements(1, at), build.const(0, dtype), span),), span))
        case _:
            raise Diagnostic("unsupported", f"`T.{name}` is not supported with these operands", span)
    return (View(memory, span), *made), value


def word_type(name: str) -> DType:
    return UINT32.with_lanes(int(name[3:]) // 32)


def _as(value: Expr, dtype: DType) -> Expr:
    """The bits go through as they are, and so does a float that was only reinterpreted on its way."""
    while isinstance(value, Call) and value.op == "reinterpret":
        value = value.args[0]
    return value if value.dtype is dtype else Call("reinterpret", (value,), dtype)
