"""Split reductions among their threads.

As written, every thread of a block whose reduce axes are bound to threads updates the same element, which is a
race. Here each accumulates in a register, the group combines the registers, and its first thread writes the result;
all of them do if the result is local. Idle threads hold the identity. The row's guards go with the write, and an
initial value that is not an identity is combined once, at the end. Half-precision sums accumulate in float32.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "float32"), B: T.Buffer((1,), "float32")):
        for k in range(4):
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                with T.sblock("B"):
                    vk = T.axis.reduce(100, k * 32 + tx)
                    T.where(k * 32 + tx < 100)
                    with T.init():
                        B[0] = T.float32(0.0)
                    B[0] = B[0] + A[vk]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "float32"), B: T.Buffer((1,), "float32")):
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            B_partial = T.alloc_local((1,))
            B_total = T.alloc_local((1,))
            B_partial[0] = T.float32(0.0)
            for k in range(4):
                with T.sblock("B"):
                    vk = T.axis.reduce(100, k * 32 + tx)
                    T.where(k * 32 + tx < 100)
                    B_partial[0] = B_partial[0] + A[vk]
            with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0.0)]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), B_partial[0], T.bool(True), B_total[0], tx)
            if tx == 0:
                B[0] = B_total[0]

It refuses a reduction across blocks, an update that cannot be reordered, and loops in which other
statements use the unfinished result.
"""

from irtool.ir.nodes import Body, Function, Stmt
from irtool.passes.reducing.blocks import rewrite_reductions
from irtool.passes.reducing.splitting import split_among_threads
from irtool.reduction.blocks import Reduction
from irtool.reduction.recognition import recognise
from irtool.target.devices import Target


def lower_cross_thread_reduction(function: Function, target: Target) -> Function:
    return rewrite_reductions(function, _lower)


def _lower(reduction: Reduction) -> tuple[Stmt, Body] | None:
    if not reduction.crosses_threads:
        return None
    return split_among_threads(reduction, recognise(reduction.flat_block, reduction.position))
