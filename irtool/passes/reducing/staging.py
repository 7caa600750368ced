"""Stages a reduction in registers: each thread's partial result, an allreduce if threads share it, and one store."""

from typing import Final

from irtool.analysis.kernels import THREAD_AXES, is_bound
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.loops import enclose, perfect_nest, repeat_loops
from irtool.ir.nodes import Access, Alloc, Allreduce, Axis, Block, Body, Buffer, Expr, For, Stmt, Store, Var
from irtool.ir.traverse import replace, splice, uses
from irtool.passes.reducing.blocks import without_init
from irtool.passes.reducing.folding import results_of, started, updated
from irtool.passes.reducing.outputs import Outputs
from irtool.reduction.blocks import Reduction
from irtool.reduction.reducers import Fold, with_flag

_MAX_PARTIALS: Final = 1024
_ONE_SLOT: Final = ((build.ONE,), (build.ZERO,), (build.ZERO,))


def stage(outputs: Outputs, fold: Fold, widths: dict[str, Expr]) -> Body:
    """Return what takes the place of `outputs.root`. `widths` widens thread axes, so that all get the result."""
    block, span = outputs.reduction.block, outputs.reduction.block.span
    outputs.require_fixed(fold.targets, fold.initial)
    if not outputs.is_isolated(fold.initial):
        raise Diagnostic(
            "unsupported",
            f"the loops of the reduction `{block.name}` also use its unfinished result, or change its start",
            span,
            also=[(outputs.root.span, "in this loop")],
            help="move that work out of the loop",
        )
    plain, fold = fold, fold if outputs.guard else with_flag(fold)
    lifted, nest = _lift_loops(outputs, widths)
    others = [loop for loop in outputs.loops if all(loop.var is not each.var for each in lifted)]
    rows = [loop for loop in others if not is_bound(loop)]
    outputs.require_one_round(others)

    fields = list(zip(fold.names, (var.dtype for var in fold.reducer.left), strict=True))
    shape, slot, own_slot = (outputs.shape, outputs.slot, outputs.own_slot) if rows else _ONE_SLOT
    partials = [Buffer(f"{name}_partial", dtype, shape, "local") for name, dtype in fields]
    own = tuple(Access(buffer, own_slot, span) for buffer in partials)

    totals = tuple(build.register(f"{name}_total", dtype) for name, dtype in fields) if outputs.threads else own
    finish = _write_back(outputs, fold, totals)
    if outputs.threads:
        finish = (Allreduce(fold.reducer, own, build.TRUE, totals, tuple(outputs.threads), span), *finish)
    update = _update(block, plain, partials, slot)
    if any(is_bound(loop) and loop.var in outputs.reduction.reduced for loop in others):
        # Started outside its thread loop, it would pass for a reduction that has yet to be split.
        axes = [replace(axis, kind="opaque") if axis.kind == "reduce" else axis for axis in update.axes]
        update = replace(update, axes=tuple(axes))
    body = (
        *(Alloc(buffer, span) for buffer in dict.fromkeys(cell.buffer for cell in own + totals)),
        *repeat_loops(rows, started(fold, own, span)),
        *splice(nest, block, (update,)),
        *repeat_loops([_widened(loop, outputs, widths) for loop in others], finish),
    )
    return enclose(lifted, body)


def _widened(loop: For, outputs: Outputs, widths: dict[str, Expr]) -> For:
    is_widened = loop.thread in widths and loop.var in outputs.reduction.reduced
    return replace(loop, stop=build.cast(widths[loop.thread], loop.var.dtype)) if is_widened else loop


def _lift_loops(outputs: Outputs, widths: dict[str, Expr]) -> tuple[list[For], Body]:
    """Take loops out of the root's perfect nest: those over threads, and those over rows too many for registers."""
    chain, inside = perfect_nest((outputs.root,), lambda loop, _: True)
    is_perfect = inside == (outputs.reduction.block,)
    has_too_many = (outputs.slots or _MAX_PARTIALS + 1) > _MAX_PARTIALS

    in_chain, lifted = {loop.var: loop for loop in chain}, []
    for loop in outputs.loops:
        if loop.thread in THREAD_AXES:
            lifted += [in_chain[loop.var]] if loop.var in in_chain and loop.thread not in widths else []
        elif is_perfect and loop.var in in_chain and (is_bound(loop) or has_too_many):
            lifted.append(in_chain[loop.var])
        elif is_bound(loop):
            message = "each iteration of the reduction's loop launches a kernel, so its state cannot stay in registers"
            raise Diagnostic("unsupported", message, outputs.root.span, help="move the loop over blocks outside it")
        elif has_too_many:
            message = f"a thread would keep more than {_MAX_PARTIALS:,} partial results, or an unknown number"
            raise Diagnostic("limit", message, loop.span, help="move the loops over outputs outside the reduction's")
    return lifted, enclose([loop for loop in chain if loop not in lifted], inside)


def _update(block: Block, fold: Fold, partials: list[Buffer], slot: tuple[Expr, ...]) -> Block:
    """Return the block, updating its partial results. TVM lets a block see loops only through its axes."""
    axes, indices, span = list(block.axes), list(slot), block.body[-1].span
    for at, (index, size) in enumerate(zip(slot, partials[0].shape, strict=True)):
        if index.uses:
            indices[at] = var = Var("slot", index.dtype)
            axes.append(Axis(var, "opaque", build.ZERO, size, index, block.span))
    state = tuple(Access(buffer, tuple(indices), span) for buffer in partials)
    fields = len(fold.operands)
    body = updated(fold, state[:fields], span)
    body += tuple(Store(has_run, build.TRUE, span) for has_run in state[fields:])
    return replace(without_init(block, body), axes=tuple(axes))


def _write_back(outputs: Outputs, fold: Fold, totals: tuple[Access, ...]) -> Body:
    """Store the results: a local one in every thread, and any other in the group's first."""
    span = outputs.reduction.block.body[-1].span
    finish, initial = (tuple(map(outputs.at_output, each)) for each in (fold.finish, fold.initial))
    lets, values = results_of(replace(fold, finish=finish, initial=initial), totals, span)
    by_all, by_first = list[Stmt](), list[Stmt]()
    for target, value in zip(fold.targets, values, strict=False):
        element = Access(target.buffer, tuple(map(outputs.at_output, target.indices)), target.span)
        (by_all if target.buffer.space == "local" else by_first).append(
            Store(element, build.cast(value, element.dtype), target.span or span)
        )
    guard = outputs.guard or totals[-1]
    threads = [*outputs.threads, *_repeating_threads(outputs.reduction)]
    is_first = build.all_of(build.binary("==", thread, 0) for thread in threads)
    if not by_all:
        return build.guarded(build.all_of([is_first, guard]), (*lets, *by_first), span)
    return build.guarded(guard, (*lets, *by_all, *build.guarded(is_first, tuple(by_first), span)), span)


def _repeating_threads(reduction: Reduction) -> list[Var]:
    """Return the variables of thread loops whose threads all do the same reduction."""
    loops = {loop.thread: loop for loop in reduction.loops if loop.thread in THREAD_AXES}  # the innermost of each
    return [loop.var for loop in loops.values() if build.int_value(loop.stop) != 1 and loop.var not in uses(loop)]
