"""Where a buffer's elements lie in its memory."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import gcd, inf
from typing import Final

from irtool.diagnostics import Span
from irtool.ir import build
from irtool.ir.equal import same_expr, same_exprs
from irtool.ir.nodes import Access, Block, Body, Buffer, Call, Const, Expr, Match, Stmt, Var
from irtool.ir.traverse import (
    Substitution,
    map_parts,
    replace,
    rewrite,
    rewrite_accesses,
    substitute_body,
    without_hints,
)
from irtool.ir.types import INT32, INT64, DType, ceil_div

ALIGNMENT: Final = 16
"""In bytes, of the start of a buffer: enough for the widest load."""


def aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


def strides_of(buffer: Buffer) -> tuple[Expr, ...]:
    return buffer.strides or tuple(build.product(buffer.shape[axis + 1 :]) for axis in range(len(buffer.shape)))


def may_alias_itself(buffer: Buffer) -> bool:
    """Tell whether strides may lead two indices to one element. A parameter's symbolic strides do not."""
    axes = [
        (stride, size) for stride, size in zip(buffer.strides, buffer.shape, strict=False) if build.int_value(size) != 1
    ]
    if any(build.int_value(stride) is None for stride, _ in axes):
        return buffer.base is not None and not same_exprs(buffer.strides, strides_of(replace(buffer, strides=())))
    reach: float = 0
    for step, count in sorted((abs(build.int_value(a) or 0), build.int_value(n) or inf) for a, n in axes):
        if step <= reach:
            return True
        reach += step * (count - 1)
    return False


def _widened(expr: Expr, dtype: DType) -> Expr:
    """Convert the terms of a sum, so that the sum itself cannot overflow."""
    if dtype is INT64 and isinstance(expr, Call) and expr.dtype is INT32 and expr.op in ("+", "-", "*"):
        return build.binary(expr.op, *(_widened(arg, dtype) for arg in expr.args))
    return expr if expr.dtype.scalar is INT64 else build.cast(expr, dtype.with_lanes(expr.dtype.lanes))


def footprint(buffer: Buffer, dtype: DType = INT64) -> Expr:
    """Return how many elements of memory a buffer reaches over."""
    sizes = [_widened(size, dtype) for size in buffer.shape]
    reach = build.product(sizes)
    if buffer.strides:
        reach = build.ONE
        for size, stride in zip(sizes, buffer.strides, strict=True):
            reach = build.add(reach, build.mul(build.sub(size, 1), stride))
    return build.add(reach, buffer.offset) if buffer.offset else reach


def resized(count: Expr, old: DType, new: DType) -> Expr:
    """Return how many whole elements of one type fit in so many of another."""
    common = gcd(old_bits := old.bits * old.lanes, new_bits := new.bits * new.lanes)
    return build.binary("//", build.mul(count, old_bits // common), new_bits // common)


def index_type(buffer: Buffer) -> DType:
    """Return the narrowest type that is sure to hold the offset of every element."""
    if len(buffer.layout) == 1 and buffer.shape and buffer.shape[0].dtype is INT32 and buffer.dtype.lanes == 1:
        return INT32 if type(buffer.shape[0]) is not Call else INT64
    elements = build.int_value(footprint(buffer)) if buffer.space == "global" else 0
    return INT32 if elements is not None and elements * buffer.dtype.lanes <= INT32.highest else INT64


def flat_index(access: Access, dtype: DType | None = None) -> Expr:
    """Return the offset of an access, in elements."""
    buffer = access.buffer
    dtype = dtype or index_type(buffer)
    match access.indices:
        case (*outer, Call("ramp", (base, stride), vector)):
            first = flat_index(Access(buffer, (*outer, base)), dtype)
            return build.ramp(first, build.mul(stride, strides_of(buffer)[-1]), vector.lanes)
    offset: Expr = build.const(0, dtype)
    for axis, index in enumerate(access.indices):
        term = _widened(index, dtype)
        if buffer.strides:
            offset = build.add(offset, build.mul(term, _widened(buffer.strides[axis], dtype)))
        else:
            offset = build.add(build.mul(offset, _widened(buffer.shape[axis], dtype)), term) if axis else term
    return build.add(offset, buffer.offset) if buffer.offset else offset


def is_slice(index: Expr) -> bool:
    return isinstance(index, Call) and index.op == "slice"


def region_origin(region: Access) -> tuple[Expr, ...]:
    return tuple(index.args[0] if isinstance(index, Call) and is_slice(index) else index for index in region.indices)


def region_extents(region: Access) -> tuple[Expr, ...]:
    def extent(index: Expr) -> Expr:
        if not (isinstance(index, Call) and is_slice(index)):
            return build.ONE
        start, stop = index.args
        if (length := constant_difference(stop, start)) is not None:
            return Const(length, index.dtype)
        is_sum = isinstance(stop, Call) and stop.op == "+" and same_expr(stop.args[0], start)
        return stop.args[1] if isinstance(stop, Call) and is_sum else build.sub(stop, start)

    return tuple(map(extent, region.indices))


def long_axes(region: Access) -> list[int]:
    return [axis for axis, extent in enumerate(region_extents(region)) if build.int_value(extent) != 1]


def long_extents(region: Access) -> list[Expr]:
    return [extent for extent in region_extents(region) if build.int_value(extent) != 1]


def element_of(region: Access, offsets: Mapping[int, Expr]) -> Access:
    """Return the element at some offsets, by axis, from a region's first."""
    origin = region_origin(region)
    indices = (build.add(start, offsets[axis]) if axis in offsets else start for axis, start in enumerate(origin))
    return Access(region.buffer, tuple(indices), region.span)


def element_after(first: Access, count: Expr) -> Access:
    """Return the element that comes so many after another, in row-major order."""
    indices = list(first.indices)
    for axis in range(len(indices) - 1, 0, -1) if build.int_value(count) != 0 else ():
        position, size = build.add(indices[axis], count), first.buffer.shape[axis]
        indices[axis], count = build.binary("%", position, size), build.binary("//", position, size)
    indices[:1] = [build.add(index, count) for index in indices[:1]]
    return Access(first.buffer, tuple(indices), first.span)


def sliced(first: Access, extents: Sequence[Expr]) -> Access:
    """Return the region that starts at an element."""

    def index(start: Expr, extent: Expr) -> Expr:
        stop = build.add(start, extent)
        return (
            start if build.int_value(extent) == 1 else Call("slice", (build.cast(start, stop.dtype), stop), stop.dtype)
        )

    return Access(first.buffer, tuple(map(index, first.indices, extents)), first.span)


def whole(buffer: Buffer, span: Span | None) -> Access:
    return sliced(Access(buffer, tuple(build.const(0, size.dtype) for size in buffer.shape), span), buffer.shape)


def constant_difference(a: Expr, b: Expr) -> int | None:
    """Return `a - b` if all but a constant cancels."""
    terms: list[tuple[Expr, int]] = []

    def gather(expr: Expr, factor: int) -> int:
        match expr:
            case Const(int(number)):
                return factor * number
            case Call("+" | "-" as op, (left, right)):
                return gather(left, factor) + gather(right, factor if op == "+" else -factor)
            case Call("*", (inner, Const(int(number)))) | Call("*", (Const(int(number)), inner)):
                return gather(inner, factor * number)
        terms.append((expr, factor))
        return 0

    constant = gather(a, 1) + gather(b, -1)
    left_over = any(sum(factor for other, factor in terms if same_expr(term, other)) for term, _ in terms)
    return None if left_over else constant


def matched_axes(match: Match) -> list[int]:
    """Return the source's axis for each of a matched buffer's: the region's slices or, as in TVM, its last ones."""
    indices, rank = match.region.indices, len(match.buffer.shape)
    axes = [axis for axis, index in enumerate(indices) if is_slice(index)]
    return axes if len(axes) == rank else list(range(len(indices) - rank, len(indices)))


def _bound_values(match: Match) -> Substitution:
    buffer, region, axes = match.buffer, match.region, matched_axes(match)
    if not match.binds:
        return {}
    extents, strides = region_extents(region), strides_of(region.buffer)
    pairs = [
        *zip(buffer.shape, (extents[axis] for axis in axes), strict=True),
        *zip(buffer.strides, (strides[axis] for axis in axes), strict=False),
        *([(buffer.offset, flat_index(element_of(region, {})))] if buffer.offset else []),
    ]
    return {
        var: build.cast(value, var.dtype) for var, value in pairs[::-1] if isinstance(var, Var) and var in match.binds
    }


def _in_source(match: Match, access: Access) -> Access:
    """An access to a matched buffer may itself be a region."""
    indices = list(region_origin(match.region))
    for axis, index in zip(matched_axes(match), access.indices, strict=True):
        if isinstance(index, Call) and is_slice(index):
            start, stop = (build.add(indices[axis], end) for end in index.args)
            indices[axis] = Call("slice", (start, stop), stop.dtype)
        else:
            indices[axis] = build.add(indices[axis], index)
    return Access(match.region.buffer, tuple(indices), access.span)


def inline_matches(block: Block) -> Block:
    """Rewrite the accesses to a block's matched buffers as accesses to the buffers that they stand for."""
    match = next((each for each in block.buffers if isinstance(each, Match)), None)
    if match is None:
        return block
    rest = replace(without_hints(block), buffers=tuple(each for each in block.buffers if each is not match))
    (inlined,) = rewrite_accesses(
        substitute_body((rest,), _bound_values(match)), [match.buffer], partial(_in_source, match)
    )
    assert isinstance(inlined, Block)
    return inline_matches(inlined)


def is_unit_ramp(access: Access) -> bool:
    last = access.indices[-1] if access.indices else None
    return isinstance(last, Call) and last.op == "ramp" and build.int_value(last.args[1]) == 1


def without_matches(body: Body) -> Body:
    def change(stmt: Stmt) -> Body | None:
        return (map_parts(inline_matches(stmt), None, without_matches),) if isinstance(stmt, Block) else None

    return rewrite(body, change)
