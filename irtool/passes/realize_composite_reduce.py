"""Turn variance, argmax and argmin into reductions of tuples.

A variance keeps Welford's mean, sum of squared deviations and exact count; an arg reduction keeps the best value and
its index. The state stays in registers, with a slot for each output that is live at once, and threads join theirs in
an allreduce. The destination gets the result at the end, so whatever reads it later sees that.

`T.state(P[i])`, in the place of an element, merges all that `P[i]` has accumulated. `P` then also has its state in
buffers beside it. So does a destination whose running result is read, or that is updated outside a reduction block,
unless each thread is done with one element before it starts the next.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "int32"), J: T.Buffer((1,), "int32")):
        for k in range(100):
            with T.sblock("J"):
                vk = T.axis.reduce(100, k)
                with T.init():
                    J[0] = 0
                J[0] = T.reduce_argmax(J[0], A[vk], vk)

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((100,), "int32"), J: T.Buffer((1,), "int32")):
        J_best_partial = T.alloc_local((1,), "int32")
        J_index_partial = T.alloc_local((1,), "int32")
        J_best_partial[0] = -2147483648
        J_index_partial[0] = 2147483647
        for k in range(100):
            with T.sblock("J"):
                vk = T.axis.reduce(100, k)
                element: T.let[T.int32] = A[vk]
                wins: T.let[T.bool] = element > J_best_partial[0] or element == J_best_partial[0] and vk < J_index_partial[0]
                J_best_partial[0] = T.Select(wins, element, J_best_partial[0])
                J_index_partial[0] = T.Select(wins, vk, J_index_partial[0])
        J[0] = J_index_partial[0]

It refuses two kinds of reduction into one buffer, one that nothing starts, and a `T.state` of another kind or of the
result of a `T.reduce`.
"""

from functools import partial

from irtool.analysis.accesses import collect_accesses
from irtool.analysis.active_threads import ActiveThreads
from irtool.analysis.control import controls
from irtool.analysis.dependence import carriers
from irtool.analysis.kernels import is_bound
from irtool.analysis.tile_statements import may_be_tile
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import without_matches
from irtool.ir.equal import same_exprs
from irtool.ir.nodes import Access, Alloc, Block, Body, Buffer, For, Function, Stmt, Store, View
from irtool.ir.operation import is_op
from irtool.ir.traverse import (
    body_of,
    map_parts,
    reads_memory,
    replace,
    rewrite,
    rewrite_accesses,
    splice,
    targets,
    walk,
    without_hints,
)
from irtool.ops.composite import empty_result
from irtool.ops.tile import FILL, TileOp
from irtool.passes.reducing.blocks import rewrite_reductions
from irtool.passes.reducing.folding import updated
from irtool.passes.reducing.outputs import Outputs
from irtool.passes.reducing.splitting import split_among_threads
from irtool.passes.reducing.staging import stage
from irtool.passes.statements import assign
from irtool.reduction.blocks import Reduction
from irtool.reduction.composites import updates_in
from irtool.reduction.destinations import Destinations, composite_call, destinations_in
from irtool.reduction.recognition import recognise
from irtool.reduction.reducers import Fold, finished
from irtool.target.devices import Target


def realize_composite_reduce(function: Function, target: Target) -> Function:
    function = replace(function, body=without_matches(function.body))
    destinations = Destinations(function, target)
    while True:
        kept, staged = len(destinations.kept), set[Stmt]()
        result = rewrite_reductions(function, partial(_in_registers, destinations=destinations, staged=staged))
        for buffer in destinations_in(result.body):
            destinations.keep(buffer)
        if len(destinations.kept) == kept:  # or else reductions that were staged have more to write
            break
    params = [
        Alloc(each, function.span) for param in function.buffer_params for each in destinations.kept.get(param, ())
    ]
    function = replace(function, body=(*params, *_in_buffers(result.body, destinations, staged)))
    for fields in destinations.kept.values():
        function = _localized(function, fields)
    return function


def _localized(function: Function, fields: tuple[Buffer, ...]) -> Function:
    """Move a state to registers if a thread starts an element of its own, and is done with that before the next."""
    if fields[0].base or fields[0].space == "local":
        return function
    analyzer, active_threads = Simplifier(function), ActiveThreads(function.body)
    first, *rest = collect_accesses(function.body, set(fields), analyzer)
    if not isinstance(start := first.stmt, Store) or not first.is_store or start.value.uses:
        return function
    indices, own = first.access.indices, body_of(start, first.above[-1]) if first.above else function.body
    for ref in (first, *rest):
        inside = (*ref.above[len(first.above) :], ref.stmt)
        if (
            inside[0] not in own
            or any(is_bound(each) or may_be_tile(each) for each in inside)
            or any(map(active_threads.may_vary, controls(inside[:-1])))
            or ref.buffer not in fields
            or not same_exprs(ref.access.indices, indices)
        ):
            return function
    if not any(map(is_bound, first.above)) and any(
        map(is_bound, walk(own[own.index(start) : own.index(inside[0]) + 1]))
    ):
        return function  # another kernel runs in between
    loops = [loop for loop in first.above if isinstance(loop, For)]
    at_once = {loop.var for loop in loops if is_bound(loop) or may_be_tile(loop)}
    fixed = {*function.sizes, *function.params, *(loop.var for loop in loops if loop.var not in at_once)}
    is_plain = not any(reads_memory(index) or index.dtype.lanes > 1 for index in indices)
    if not is_plain or carriers(analyzer, first, first, at_once, fixed):
        return function
    cells = {field: build.register(field.name, field.dtype) for field in fields}
    body = rewrite(function.body, lambda stmt: () if isinstance(stmt, Alloc) and stmt.buffer in fields else None)
    body = splice(body, start, (*(Alloc(cell.buffer, start.span) for cell in cells.values()), start))
    return replace(function, body=rewrite_accesses(body, fields, lambda access: cells[access.buffer]))


def _in_registers(reduction: Reduction, destinations: Destinations, staged: set[Stmt]) -> tuple[Stmt, Body] | None:
    """`staged` gathers the stores of results, which must not start their elements afresh."""
    block = reduction.block
    own = destinations_in(block.body)
    if not own or (reduction.outermost is block and not reduction.crosses_threads):
        return None
    for buffer in () if block.init else own:
        destinations.keep(buffer)

    def special(fold: Fold) -> Fold | None:
        if not (found := updates_in(fold)):
            return None
        return replace(destinations.fold(fold.targets[0], found, resumes=not block.init), condition=fold.condition)

    try:
        fold = recognise(block, reduction.position, special)
        if reduction.crosses_threads:
            root, body = split_among_threads(reduction, fold)
        else:
            root, body = reduction.outermost, stage(Outputs(reduction, reduction.outermost), fold, {})
    except Diagnostic:
        if reduction.crosses_threads:
            raise
        return None
    staged.update(set(walk(body)) - set(walk((root,))))
    return root, body


def _in_buffers(body: Body, destinations: Destinations, staged: set[Stmt], in_init: set[Buffer] | None = None) -> Body:
    """Give the destinations that keep their state its buffers, and keep both up at every store."""

    def change(stmt: Stmt) -> Body | None:
        if isinstance(stmt, (Alloc, View)) and stmt.buffer in destinations.kept:
            return (stmt, *(replace(stmt, buffer=each) for each in destinations.kept[stmt.buffer]))
        if isinstance(stmt, Block) and destinations.kept:
            own = set(destinations_in(stmt.body))
            block = map_parts(replace(without_hints(stmt), init=()), None, lambda inner: rewrite(inner, change))
            return (replace(block, init=_in_buffers(stmt.init, destinations, staged, own)),)
        stored = [target for target in targets(stmt) if target.buffer in destinations.kept]
        if not stored or stmt in staged:
            return None
        target, span = stored[0], stmt.span
        if call := composite_call(stmt):
            fold, state = destinations.fold(target, [(call, build.TRUE)]), destinations.state_of(target)
            result = build.cast(finished(fold, (), state)[0], target.dtype)
            return (*updated(fold, state, span), Store(target, result, span))
        is_init = isinstance(stmt, Store) and target.buffer in (in_init or ())
        first = Store(target, empty_result(target.dtype), span) if is_init else stmt
        return (first, *(start for each in stored for start in _restart(stmt, each, destinations)))

    return rewrite(body, change)


def _restart(stmt: Stmt, target: Access, destinations: Destinations) -> Body:
    """Empty the state of the elements that a statement stores to."""
    state, identity = destinations.state_of(target), destinations.identity(target.buffer.storage)
    if is_op(stmt, TileOp):
        return tuple(FILL(region, value, span=stmt.span) for region, value in zip(state, identity, strict=True))
    return assign(state, identity, stmt.span)
