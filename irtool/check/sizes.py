"""Values for the sizes that a check is not given: below the number of threads, above it, and equal to it."""

from itertools import cycle
from math import prod
from typing import Final

from irtool.analysis.kernels import THREAD_AXES, kernels
from irtool.ir import build
from irtool.ir.nodes import Function
from irtool.runtime.arguments import Arguments, default_scalars, sizes_of_blocks

_SMALL: Final = (3, 5, 7)
_MAX_VARIED: Final = 3


def block_size(function: Function) -> int:
    """Return the most threads that a block has, as far as that is constant."""
    shapes = [[build.int_value(kernel.extent(axis)) or 1 for axis in THREAD_AXES] for kernel in kernels(function.body)]
    return max(map(prod, shapes), default=1)


def size_sets(function: Function) -> list[Arguments]:
    small = default_scalars(function, cycle(_SMALL))
    sizes = [name for name, value in small.chosen.items() if isinstance(value, int)]
    if not sizes:
        return [small]
    threads, of_blocks = max(block_size(function), 32), {var.name for var in sizes_of_blocks(function)}

    def with_values(values: dict[str, int]) -> Arguments:
        return default_scalars(
            function,
            (min(values.get(name, int(small.chosen[name])), 32 if name in of_blocks else 1 << 20) for name in sizes),
        )

    ragged = [with_values({name: 2 * threads + 5}) for name in sizes[-_MAX_VARIED:]]
    even = dict.fromkeys(sizes, 32 if len(sizes) <= _MAX_VARIED else 8) | {sizes[-1]: threads}
    return [small, *ragged, with_values(even)]
