"""Turn variance, argmax and argmin into reductions of tuples.

A variance keeps Welford's mean, sum of squared deviations and exact count; an arg reduction keeps the best value and
its index. The state stays in registers, with a slot for each output that is live at once, and threads join theirs in
an allreduce. The destination gets the result at the end, so whatever reads it later sees that.

`T.state(P[i])`, in the place of an element, merges all that `P[i]` has taken in. `P` then also has its state in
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

from irtool.analysis.accesses import sources, targets
from irtool.analysis.composites import updates_in
from irtool.analysis.control import controls
from irtool.analysis.destinations import Destinations, call_of
from irtool.analysis.kernels import is_bound
from irtool.analysis.recognition import recognise
from irtool.analysis.reducers import Fold, finished
from irtool.analysis.reductions import Reduction
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.crews import Crews
from irtool.ir.equal import same_exprs
from irtool.ir.layout import without_matches
from irtool.ir.nodes import Access, Alloc, Block, Body, Buffer, Function, Let, Stmt, Store, Tile, View
from irtool.ir.ops import empty_result
from irtool.ir.target import Target
from irtool.ir.tiles import may_be_tile
from irtool.ir.traverse import map_parts, paths, reads_memory, replace, rewrite, rewrite_accesses, splice, uses, walk
from irtool.passes.blocks import rewrite_reductions
from irtool.passes.lower_cross_thread_reduction import split_among_threads
from irtool.passes.outputs import Outputs
from irtool.passes.staging import fold_into, stage


def realize_composite_reduce(function: Function, target: Target) -> Function:
    function = replace(function, body=without_matches(function.body))
    destinations = Destinations(function, target)
    while True:
        kept, staged = len(destinations.kept), set[Stmt]()
        result = rewrite_reductions(function, partial(_in_registers, destinations=destinations, staged=staged))
        for stmt in walk(result.body):
            if call_of(stmt):
                destinations.keep(targets(stmt)[0].buffer)
        if len(destinations.kept) == kept:  # or else reductions that were staged have more to write
            break
    params = [
        Alloc(each, function.span) for param in function.buffer_params for each in destinations.kept.get(param, ())
    ]
    body = (*params, *_in_buffers(result.body, destinations, staged))
    for fields in destinations.kept.values():
        body = _localized(body, fields)
    return replace(function, body=body)


def _localized(body: Body, fields: tuple[Buffer, ...]) -> Body:
    """Move a state to registers if a thread starts one element of it, and is done with that before the next."""
    users = [(stmt, above) for stmt, above in paths(body) if not stmt.BODIES and not uses(stmt).isdisjoint(fields)]
    (first, around), crews = users[0] if users else (None, ()), Crews(body)
    if not isinstance(first, Store) or first.target.buffer is not fields[0] or fields[0].space == "local":
        return body
    indices, scope = first.target.indices, around[-1] if around else None
    own = next((side for name in scope.BODIES if first in (side := getattr(scope, name))), ()) if scope else body
    for stmt, above in users:
        inside = (*above[len(around) :], stmt)
        accesses = [each for each in (*sources(stmt), *targets(stmt)) if each.buffer.storage in fields]
        if (
            not isinstance(stmt, (Store, Let))
            or inside[0] not in own
            or any(is_bound(each) or may_be_tile(each) for each in inside)
            or any(crews.varying & test.uses for test in controls(inside[:-1]))
            or not all(each.buffer in fields and same_exprs(each.indices, indices) for each in accesses)
        ):
            return body
    if any(reads_memory(index) or index.dtype.lanes > 1 for index in indices):
        return body
    cells = {field: build.register(field.name, field.dtype) for field in fields}
    body = rewrite(body, lambda stmt: () if isinstance(stmt, Alloc) and stmt.buffer in fields else None)
    body = splice(body, first, (*(Alloc(cell.buffer, first.span) for cell in cells.values()), first))
    return rewrite_accesses(body, fields, lambda access: cells[access.buffer])


def _in_registers(reduction: Reduction, destinations: Destinations, staged: set[Stmt]) -> tuple[Stmt, Body] | None:
    """`staged` gathers the stores of results, which must not start their elements afresh."""
    block = reduction.block
    own = [targets(stmt)[0].buffer for stmt in walk(block.body) if call_of(stmt)]
    if not own or (reduction.outermost is block and not reduction.crosses_threads):
        return None
    for buffer in () if block.init else own:
        destinations.keep(buffer)

    def special(fold: Fold) -> Fold | None:
        if not (found := updates_in(fold)):
            return None
        return replace(destinations.fold(fold.targets[0], found, goes_on=not block.init), condition=fold.condition)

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
            own = {targets(each)[0].buffer for each in walk(stmt.body) if call_of(each)}
            block = map_parts(
                replace(stmt, init=(), reads=None, writes=None), None, lambda inner: rewrite(inner, change)
            )
            return (replace(block, init=_in_buffers(stmt.init, destinations, staged, own)),)
        stored = [target for target in targets(stmt) if target.buffer in destinations.kept]
        if not stored or stmt in staged:
            return None
        target, span = stored[0], stmt.span
        if call := call_of(stmt):
            fold, state = destinations.fold(target, [(call, build.TRUE)]), destinations.state_of(target)
            result = build.cast(finished(fold, (), state)[0], target.dtype)
            return (*fold_into(fold.stepper, state, fold.operands, span), Store(target, result, span))
        is_init = isinstance(stmt, Store) and target.buffer in (in_init or ())
        first = Store(target, empty_result(target.dtype), span) if is_init else stmt
        return (first, *(start for each in stored for start in _restart(stmt, each, destinations)))

    return rewrite(body, change)


def _restart(stmt: Stmt, target: Access, destinations: Destinations) -> Body:
    """Empty the state of the elements that a statement stores to."""
    starts = zip(destinations.state_of(target), destinations.identity(target.buffer.storage), strict=True)
    if isinstance(stmt, Tile):
        return tuple(Tile("fill", value, region, stmt.span) for region, value in starts)
    return tuple(Store(cell, build.cast(value, cell.dtype), stmt.span) for cell, value in starts)
