"""Finds the element of a matched buffer that a pointer, given by that buffer's offset and strides, points at."""

from collections.abc import Set

from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import matched_axes, strides_of
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Call, Expr, Intrinsic, Match, Var
from irtool.ir.traverse import substitute
from irtool.ops.mma import REGISTER_SCOPES
from irtool.ops.pointer import PointerOp, pointer_of


def matched_element(analyzer: Simplifier, stmt: Intrinsic[PointerOp], name: str, match: Match) -> Access | None:
    """Return None unless all that the operation touches is proved to lie in the matched buffer."""
    op, buffer, source = stmt.op, match.buffer, match.region.buffer
    given, touched = op.arg(stmt, name), op.footprint(stmt, name)
    if not touched or isinstance(given, Access) or source.base or source.scope in REGISTER_SCOPES:
        return None
    pointer, strides = (
        pointer_of(given).plus(op.offset(stmt, name)),
        [strides_of(source)[at] for at in matched_axes(match)],
    )
    if not (pointer.dtype is touched.dtype is buffer.dtype and strides and build.int_value(strides[-1]) == 1):
        return None
    if not (indices := _indices(analyzer, pointer.offset, match, strides)):
        return None
    counts = [1] * (len(indices) - 1) + [touched.columns]
    if touched.rows > 1:
        pairs = zip(strides[:-1], buffer.strides or strides, strict=False)
        axes = [at for at, pair in enumerate(pairs) if any(_are_equal(touched.stride, each) for each in pair)]
        if not axes:
            return None
        counts[axes[-1]] = touched.rows
    tests = (
        test
        for index, count, size in zip(indices, counts, buffer.shape, strict=True)
        for test in (build.binary(">=", index, 0), build.binary("<=", build.add(index, count), size))
    )
    return Access(buffer, tuple(indices), pointer.span) if all(map(analyzer.proves, tests)) else None


def _are_equal(a: Expr, b: Expr) -> bool:
    return same_expr(a, b) or (build.int_value(a) is not None and build.int_value(a) == build.int_value(b))


def _indices(analyzer: Simplifier, offset: Expr, match: Match, strides: list[Expr]) -> list[Expr]:
    """Take an offset apart as `elem_offset`, a multiple of each stride that the match binds, and a rest."""
    buffer, bound = match.buffer, set(match.binds)
    if buffer.offset not in bound or not _is_affine(offset, bound):
        return []
    zeros = {var: build.const(0, var.dtype) for var in bound}
    rest = substitute(offset, zeros)

    def coefficient(var: Expr | None) -> Expr:
        if not isinstance(var, Var) or var not in bound:
            return build.ZERO
        return analyzer.index(build.sub(substitute(offset, zeros | {var: build.const(1, var.dtype)}), rest))

    if build.int_value(coefficient(buffer.offset)) != 1 or any(size in bound for size in buffer.shape):
        return []
    indices = [coefficient(each) for each in buffer.strides or [None] * len(strides)]
    for axis, stride in enumerate(strides):
        if step := build.int_value(stride):
            indices[axis] = build.add(indices[axis], build.binary("//", rest, step))
            rest = build.binary("%", rest, step)
    return [analyzer.index(index) for index in indices]


def _is_affine(expr: Expr, variables: Set[Var]) -> bool:
    if variables.isdisjoint(expr.uses) or isinstance(expr, Var):
        return True
    if not isinstance(expr, Call) or expr.op not in ("+", "-", "*", "cast"):
        return False
    varying = [arg for arg in expr.args if not variables.isdisjoint(arg.uses)]
    return (expr.op != "*" or len(varying) == 1) and all(_is_affine(arg, variables) for arg in varying)
