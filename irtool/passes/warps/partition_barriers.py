"""Narrows a block barrier in a branch on the thread's number to that branch's threads, as TileLang means it."""

from functools import cache, partial

from irtool.analysis.effects import waits
from irtool.analysis.kernels import Kernel, map_kernels
from irtool.analysis.warp_specialization import WarpPartitions
from irtool.ir.nodes import Body, Function, If, Stmt
from irtool.ir.traverse import paths, rewrite
from irtool.target.devices import Target


def with_partition_barriers(function: Function, target: Target) -> Function:
    """Only CUDA has named barriers. Elsewhere the barrier goes, and insert-barriers orders the branch's statements."""

    def narrowed(kernel: Kernel) -> Body:
        partitions, changes = cache(partial(WarpPartitions, kernel.body)), dict[Stmt, Body]()
        for stmt, above in paths(kernel.body):
            if waits(stmt) == "block" and any(isinstance(outer, If) for outer in above):
                active = partitions().active(stmt)
                if 0 < active.mask.bit_count() < active.block and partitions().active_threads.is_fixed(stmt, above):
                    changes[stmt] = (
                        (partitions().barrier(active.mask, active.block, stmt.span),) if target.kind == "cuda" else ()
                    )
        return rewrite(kernel.body, changes.get)

    return map_kernels(function, narrowed)
