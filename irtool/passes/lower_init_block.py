"""Run each `T.init()` once, before the first update.

Where it can, the init goes in front of the reduction's loops. If something else in those loops could tell, it stays
in the block and runs on their first iteration; if the first iteration is not always the first to run, a flag for each element
remembers. A half-precision sum accumulates in float32 instead, and is rounded once.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 8), "float32"), B: T.Buffer((4,), "float32")):
        for k, i in T.grid(8, 4):
            with T.sblock("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = T.float32(0.0)
                B[vi] = B[vi] + A[vi, vk]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 8), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            B[i] = T.float32(0.0)
        for k, i in T.grid(8, 4):
            with T.sblock("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                B[vi] = B[vi] + A[vi, vk]

It needs reductions across threads to be lowered first.
"""

from contextlib import suppress
from typing import Final

from irtool.analysis.kernels import BLOCK_AXES, is_bound
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.loops import repeat_loops
from irtool.ir.nodes import Access, Alloc, Body, Buffer, Function, If, Stmt, Store
from irtool.ir.traverse import expressions_in, splice, walk
from irtool.ir.types import BOOL
from irtool.passes.order import require_thread_reductions_lowered
from irtool.passes.reducing.blocks import rewrite_reductions, without_init
from irtool.passes.reducing.outputs import Outputs
from irtool.passes.reducing.staging import stage
from irtool.reduction.blocks import Reduction
from irtool.reduction.recognition import recognise
from irtool.reduction.reducers import plain_operators
from irtool.target.devices import Target

_MAX_FLAGS: Final = 1 << 16


def lower_init_block(function: Function, target: Target) -> Function:
    return rewrite_reductions(function, _lower)


def _lower(reduction: Reduction) -> tuple[Stmt, Body] | None:
    if reduction.crosses_threads:
        require_thread_reductions_lowered(reduction.function)
    block, root = reduction.flat_block, reduction.outermost
    if staged := _half_precision_sum(reduction):
        return root, staged
    if not block.init:
        return None
    if root is reduction.block:
        return root, (without_init(block, block.init + block.body),)
    outputs = Outputs(reduction, root)
    before: Body = ()
    first: Body = ()
    if outputs.guard and outputs.is_isolated(expressions_in(walk(block.init))):
        start = build.guarded(outputs.guard, outputs.body_at_output(block.init), block.init[0].span)
        before = repeat_loops(outputs.loops, start)
    elif outputs.guard:
        is_first = build.all_of(build.binary("==", loop.var, loop.start) for loop in outputs.reduction_loops)
        first = build.guarded(is_first, block.init, block.init[0].span)
    else:
        before, first = _with_flags(outputs)
    return root, (*before, *splice((root,), reduction.block, (without_init(block, first + block.body),)))


def _half_precision_sum(reduction: Reduction) -> Body | None:
    is_serial = reduction.outermost is not reduction.block and not reduction.thread_loops
    if is_serial and any(target.dtype.is_narrow_float for target in reduction.targets):
        with suppress(Diagnostic):  # what cannot be kept in registers stays as written
            fold = recognise(reduction.flat_block, reduction.position)
            if "+" in (plain_operators(fold.reducer) or ()):
                return stage(Outputs(reduction, reduction.outermost), fold, {})
    return None


def _with_flags(outputs: Outputs) -> tuple[Body, Body]:
    """Return statements that clear a flag for each output, and those that run the init if its flag is clear."""
    block = outputs.reduction.flat_block
    span = block.init[0].span
    if (outputs.slots or _MAX_FLAGS + 1) > _MAX_FLAGS or any(loop.thread in BLOCK_AXES for loop in outputs.loops):
        message = f"cannot tell which update of an element of `{block.name}` is its first"
        raise Diagnostic("unsupported", message, span, help="move the loops over outputs outside the reduction's")
    outputs.require_one_round(outputs.loops)
    name = next((target.buffer.name for target in outputs.reduction.targets), "block")
    flags = Buffer(f"{name}_started", BOOL, outputs.shape, "local")
    clear = Store(Access(flags, outputs.own_slot, span), build.FALSE, span)
    flag = Access(flags, outputs.slot, span)
    before = (Alloc(flags, span), *repeat_loops([loop for loop in outputs.loops if not is_bound(loop)], (clear,)))
    return before, (If(build.negate(flag), (Store(flag, build.TRUE, span), *block.init), (), span),)
