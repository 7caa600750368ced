"""Finds the elements that a pointer operand reaches, and rewrites pointers as the elements that they point at."""

from collections.abc import Callable
from typing import NamedTuple

from irtool.arith.analyzer import Analyzer
from irtool.ir import build
from irtool.ir.addressing import element_of, strides_of
from irtool.ir.nodes import Access, Body, Buffer, Expr, For, Intrinsic, Stmt, Var, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import map_parts, replace, rewrite
from irtool.ir.types import INT32
from irtool.ops.pointer import LANES, AddressOp, Footprint, Pointer, PointerOp, Statement, is_element, pointer_of
from irtool.ops.wmma import FragmentTypes, ShapedWmmaOp


class Reach(NamedTuple):
    """`access` is any element that the operand `first` reaches, as its own variables go over their `ranges`.

    The buffer may get another shape only if the reach `is_box`: a range of the last axis, and perhaps of `row_axis`.
    """

    first: Access
    access: Access
    ranges: dict[Var, range]
    is_box: bool = False
    row_axis: int | None = None
    alignment: int = 1


def row_axis(analyzer: Analyzer, buffer: Buffer, stride: Expr) -> int | None:
    """Return the axis, other than the last, that has some stride."""
    wanted = analyzer.wrapped_form(stride).key()
    for axis, own in enumerate(strides_of(buffer)[:-1]):
        if build.int_value(buffer.shape[axis]) != 1 and analyzer.wrapped_form(own).key() == wanted:
            return axis
    return None


def has_plain_rows(buffer: Buffer, touched: Footprint) -> bool:
    """Tell whether a footprint's columns are neighbours along a buffer's last axis."""
    return buffer.dtype is touched.dtype and bool(buffer.shape) and build.int_value(strides_of(buffer)[-1]) == 1


def any_element(access: Access) -> Access:
    return Access(access.buffer, tuple(Var("any", INT32) for _ in access.indices), access.span)


def reach_of(analyzer: Analyzer | None, stmt: Intrinsic[AddressOp], first: Access) -> Reach:
    """Where it cannot tell, or has no analyzer, the reach is the whole of the memory."""
    op, buffer = stmt.op, first.buffer
    anywhere = Reach(first, any_element(first), {})
    if not (analyzer and buffer.shape and isinstance(op, PointerOp) and op.is_resolved(stmt)):
        return anywhere
    touched, last = op.footprint(stmt, op.pointers[stmt.accesses.index(first)]), len(buffer.shape) - 1
    if touched is None:  # a fragment is a whole row, if its buffer is an array of those
        size = op.fragment(stmt).size if isinstance(op, ShapedWmmaOp) else build.int_value(buffer.shape[-1])
        if not (
            last and size and build.int_value(buffer.shape[-1]) == size and build.int_value(first.indices[-1]) == 0
        ):
            return anywhere
        touched = Footprint(buffer.dtype, size)
    axis = row_axis(analyzer, buffer, touched.stride) if touched.rows > 1 else None
    if not has_plain_rows(buffer, touched) or (last and touched.rows > 1 and axis is None):
        return anywhere
    row, column = Var("row", INT32), Var("column", INT32)
    ranges = {row: range(touched.rows), column: range(touched.columns)}
    for var, values in ranges.items():
        analyzer.limit(var, 0, len(values) - 1)
    access = _element(first, axis, touched.stride, row if touched.rows > 1 else build.ZERO, column)
    for at in {last, axis or 0} - {0}:  # a footprint may go on in the next row
        size = build.int_value(buffer.shape[at])
        if size is not None and analyzer.bounds(analyzer.form(access.indices[at]))[1] >= size:
            return anywhere
    return Reach(first, access, ranges, touched.rows == 1 or axis is not None, axis, touched.alignment)


def _element(first: Access, axis: int | None, stride: Expr, row: Expr, column: Expr) -> Access:
    last = len(first.indices) - 1
    if axis is None:
        return element_of(first, {last: build.add(build.mul(row, stride), column)})
    return element_of(first, {axis: row, last: column})


def flat_pointer(stmt: Intrinsic[PointerOp], name: str, types: FragmentTypes) -> Pointer:
    """Return a pointer operand with its offset, in the type that its operation uses it as."""
    op = stmt.op
    start, offset = pointer_of(op.arg(stmt, name)), op.offset(stmt, name)
    if touched := op.footprint(stmt, name):
        return start.plus(offset).as_type(touched.dtype)
    fragment = types[start.buffer.storage]
    return start.as_type(fragment.dtype).plus(build.mul(offset, fragment.size))


def with_elements(
    body: Body, element_for: Callable[[Intrinsic[PointerOp], str], Access], analyzer: Analyzer | None = None
) -> Body:
    """Put an element in the place of each pointer, declare the views that are new, and expand TVM's macros.

    With no analyzer, the elements must be in flat buffers.
    """

    def inside(body: Body, lane: Var | None) -> Body:
        def change(stmt: Stmt) -> Body | None:
            if isinstance(stmt, For) and stmt.thread == "threadIdx.x":
                return (map_parts(stmt, None, lambda inner: inside(inner, stmt.var)),)
            if not is_op(stmt, PointerOp):
                return None
            op, new = stmt.op, stmt.op.typed(stmt)
            for name in op.pointers:
                new = op.pointing_at(new, name, element_for(stmt, name))
            known = {each.buffer for each in stmt.accesses}
            buffers = dict.fromkeys(
                each.buffer for each in new.accesses if each.buffer.base and each.buffer not in known
            )
            views = tuple(View(buffer, stmt.span) for buffer in buffers)
            return *views, *(_expanded(op, new, lane, analyzer) if op.is_macro(stmt) else (new,))

        return rewrite(body, change)

    return inside(body, None)


def _expanded(op: PointerOp, stmt: Statement, lane: Var | None, analyzer: Analyzer | None) -> Body:
    def element(name: str, row: Expr, column: Expr) -> Access:
        first, touched = op.arg(stmt, name), op.footprint(stmt, name)
        assert is_element(first) and touched
        axis = row_axis(analyzer, first.buffer, touched.stride) if analyzer and touched.rows > 1 else None
        return _element(first, axis, touched.stride, row, column)

    if lane:
        return op.in_lane(stmt, lane, element)
    return (over_lanes(stmt, lambda own: op.in_lane(stmt, own, element)),)


def over_lanes(stmt: Stmt, body_for: Callable[[Var], Body], lanes: int = LANES) -> For:
    """Return a loop over a warp's lanes, for a statement that is outside any."""
    lane = Var("lane", INT32)
    return replace(build.loop(lane, lanes, body_for(lane), stmt.span, "thread_binding"), thread="threadIdx.x")
