"""Copies of tiles that put the elements in another order."""

from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import element_of, long_axes, region_extents
from irtool.ir.nodes import Access, Expr, For, Intrinsic, Store, Var
from irtool.ir.operation import Operand, StatementOp
from irtool.ir.verify import require_integer
from irtool.ops.tile import DESTINATION, HINTS, SOURCE, IterationSpace, TileOp, same_size, shape_text


class Rearrangement(TileOp):
    def value(self, stmt: Intrinsic[StatementOp], offsets: dict[int, Expr]) -> Expr:
        """Return what goes to the element at some offsets, by axis, from the destination's first."""
        raise NotImplementedError

    def iterations(self, stmt: Intrinsic[StatementOp]) -> IterationSpace:
        extents, loops = region_extents(stmt.target), dict[int, For]()
        for axis in long_axes(stmt.target):
            loops[axis] = build.loop(Var("ij"[len(loops) % 2], extents[axis].dtype), extents[axis], (), stmt.span)
        offsets: dict[int, Expr] = {
            axis: loops[axis].var if axis in loops else build.ZERO for axis in range(len(extents))
        }
        target = element_of(stmt.target, offsets)
        store = Store(target, build.cast(self.value(stmt, offsets), target.dtype), stmt.span)
        return IterationSpace(list(loops.values()), None, (store,))


class Transposition(Rearrangement):
    """Swaps the last two axes."""

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        super().check(stmt)
        source, target = map(region_extents, stmt.accesses)
        swapped = (*source[:-2], *source[-2:][::-1])
        if len(source) < 2 or len(source) != len(target) or not all(map(same_size, swapped, target)):
            message = f"`T.transpose` cannot take {shape_text(source)} elements to {shape_text(target)}"
            raise Diagnostic("type", message, stmt.span)

    def value(self, stmt: Intrinsic[StatementOp], offsets: dict[int, Expr]) -> Expr:
        *outer, row, column = offsets.values()
        return element_of(stmt.accesses[0], dict(enumerate((*outer, column, row))))


class ImageToColumns(Rearrangement):
    """A row is a pixel of the output, and a column a tap of the filter with a channel. The images are NHWC."""

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        super().check(stmt)
        images, rank = stmt.accesses[0], len(stmt.target.indices)
        if len(images.indices) != 4 or rank < 2 or any(axis < rank - 2 for axis in long_axes(stmt.target)):
            raise Diagnostic("type", "`T.im2col` takes images of four dimensions to a matrix", stmt.span)
        for arg, operand in zip(stmt.args[2:], self.operands[2:], strict=True):
            require_integer(arg, f"`{operand.name}`", stmt.span)

    def value(self, stmt: Intrinsic[StatementOp], offsets: dict[int, Expr]) -> Expr:
        images, (*steps, taps, stride, dilation, padding) = stmt.accesses[0], stmt.args[2:]
        (_, *sides, channels), margin = images.buffer.shape, build.mul(padding, 2)
        tile = zip(steps, region_extents(stmt.target)[-2:], list(offsets.values())[-2:], strict=True)
        row, column = (build.add(build.mul(step, extent), offset) for step, extent, offset in tile)
        reach = build.add(build.mul(build.sub(taps, 1), dilation), 1)
        outputs = [
            build.add(build.binary("//", build.sub(build.add(side, margin), reach), stride), 1) for side in sides
        ]
        (image, *pixel), (*tap, channel) = _digits(row, *outputs), _digits(column, taps, channels)
        y, x = (
            build.sub(build.add(build.mul(at, stride), build.mul(own, dilation)), padding)
            for at, own in zip(pixel, tap, strict=True)
        )
        is_inside = build.all_of([*build.in_range(y, sides[0]), *build.in_range(x, sides[1])])
        element = Access(images.buffer, (image, y, x, channel), images.span)
        return build.if_then_else(is_inside, element, build.const(0, element.dtype))


def _digits(number: Expr, middle: Expr, last: Expr) -> tuple[Expr, Expr, Expr]:
    rest = build.binary("//", number, last)
    return build.binary("//", rest, middle), build.binary("%", rest, middle), build.binary("%", number, last)


OPERATIONS: Final = (
    Transposition(
        name="transpose", summary="Copies, and swaps the last two axes", parameters=(SOURCE, DESTINATION, HINTS)
    ),
    ImageToColumns(
        name="im2col",
        spellings=("im2col", "c2d_im2col"),
        summary="Gathers one tile of a convolution's matrix of patches",
        parameters=(
            Operand("img", "region"),
            Operand("col", "region", "write"),
            *(Operand(name) for name in ("nhw_step", "c_step", "kernel", "stride", "dilation", "pad")),
            HINTS,
        ),
    ),
)
