"""Reductions of expressions, and of the numbers that give extents and shapes."""

import re
from collections.abc import Callable, Iterator
from typing import Final

from irtool.ir import build
from irtool.ir.nodes import Block, Body, Call, Const, Expr, Function, Stmt, Store
from irtool.ir.traverse import map_body, map_inputs, map_operands, operands, replace, rewrite
from irtool.passes.simplify import simplify
from irtool.shrink.statements import Chosen
from irtool.target.devices import CPU

_NUMBER: Final = re.compile(r"(?<![\w.])(?<!\de[+-])\d+(?![\w.])")
_SMALL: Final = 8


def values(function: Function, chosen: Chosen) -> Function:
    """Store 0, which frees all that the value was computed from."""

    def change(stmt: Stmt) -> Body | None:
        if isinstance(stmt, Store) and stmt.value.uses and chosen():
            return (replace(stmt, value=build.const(0, stmt.value.dtype)),)
        return None

    return replace(function, body=rewrite(function.body, change))


def constants(function: Function, chosen: Chosen) -> Function:
    """Put 0 for a term, or else 1. A condition is first made true."""

    def options(expr: Expr) -> list[Expr]:
        if type(expr) is Const or expr.dtype.kind == "handle":
            return []
        return [build.const(value, expr.dtype) for value in ((1, 0) if expr.dtype.is_bool else (0, 1))]

    return _with_terms(function, chosen, options)


def parts(function: Function, chosen: Chosen) -> Function:
    """Put for a term one of the largest inside it that have its type."""

    def inner(expr: Expr, whole: Expr) -> Iterator[Expr]:
        for operand in operands(expr):
            yield from [operand] if operand.dtype is whole.dtype else inner(operand, whole)

    return _with_terms(function, chosen, lambda expr: list(inner(expr, expr)))


def _with_terms(function: Function, chosen: Chosen, options: Callable[[Expr], list[Expr]]) -> Function:
    def term(expr: Expr) -> Expr:
        for option in options(expr):
            if chosen():
                return option
        return _folded(new) if (new := map_operands(expr, term)) is not expr else expr

    def change(stmt: Stmt) -> Body:
        if not isinstance(stmt, Block):
            return (map_inputs(stmt, term, inside),)
        where = stmt.where and term(stmt.where)  # its regions are only hints
        stmt = replace(stmt, where=None if build.int_value(where) == 1 else where)
        return (replace(stmt, axes=inside(stmt.axes), init=inside(stmt.init), body=inside(stmt.body)),)

    def inside(body: Body) -> Body:
        return map_body(body, change)

    return replace(function, body=inside(function.body))


def _folded(expr: Expr) -> Expr:
    match expr:
        case Call("+" | "-" | "*" | "//" | "%" as op, (a, b)):
            return build.fold(op, a, b) or expr
        case Call("cast", (value,)):
            return build.cast(value, expr.dtype)
    return expr


def arithmetic(function: Function, chosen: Chosen) -> Function:
    """Run the pass `simplify`."""
    return simplify(function, CPU) if function.is_linked and chosen() else function


def equal_numbers(text: str, chosen: Chosen) -> str:
    """Lower all the places of a number together, so that a shape, an extent and a guard still agree.

    Halving all from some number up also keeps the ratios of a tiling.
    """
    found = sorted({int(each) for each in _NUMBER.findall(text)} - {0, 1}, reverse=True)
    halves = [{each: each // 2 for each in found if each >= least} for least in found[:0:-1] if least >= _SMALL]
    for change in (*halves, *({number: less} for number in found for less in _less(number))):
        if chosen():
            return _with_numbers(text, change)
    return text


def _with_numbers(text: str, change: dict[int, int]) -> str:
    return _NUMBER.sub(lambda match: str(change.get(int(match[0]), match[0])), text)


def numbers(text: str, chosen: Chosen) -> str:
    for match in _NUMBER.finditer(text):
        for less in _less(int(match[0])):
            if chosen():
                return f"{text[: match.start()]}{less}{text[match.end() :]}"
    return text


def _less(number: int) -> list[int]:
    options = [2] * (number > _SMALL) + [number // 2, number - max(1, number // 4)]
    return list(dict.fromkeys(options)) if number > 1 else []
