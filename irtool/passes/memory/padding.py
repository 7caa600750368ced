"""Computes the strides for TVM's `buffer_dim_align`, which pads rows to avoid bank conflicts."""

from typing import Final, NamedTuple

from irtool.ir import build
from irtool.ir.nodes import Attrs, Const, Expr
from irtool.ir.types import INT32

PADDING: Final = "buffer_dim_align"


class Padding(NamedTuple):
    """The stride of `axis`, in the block's output number `output`, must be `offset` modulo `factor`."""

    output: int
    axis: int
    factor: int
    offset: int


def paddings_in(attrs: Attrs) -> list[Padding]:
    wishes, found = attrs.get(PADDING), []
    for wish in wishes if isinstance(wishes, tuple) else ():
        if isinstance(wish, tuple) and len(wish) == 4 and all(isinstance(each, int) and each >= 0 for each in wish):
            found.append(Padding._make(wish))
    return [padding for padding in found if padding.factor]


def padded_strides(shape: tuple[Expr, ...], paddings: list[Padding]) -> tuple[Expr, ...]:
    sizes = [build.int_value(size) for size in shape]
    if not paddings or None in sizes:
        return ()
    strides, stride = [], 1
    for axis in reversed(range(len(shape))):
        for padding in paddings:
            stride += (padding.offset - stride) % padding.factor if padding.axis == axis else 0
        strides.append(Const(stride, INT32))
        stride *= sizes[axis] or 1
    return tuple(reversed(strides))
