"""Rewrites TileLang's reducers as tile reductions, or else as atomic updates of shared memory.

    for i, j in parallel(32, 64):            for i, j in parallel(32, 64):
        total[i] += x[i, j]            ->        terms[i, j] = x[i, j]
                                             T.reduce(terms, total, "sum", dim=1, clear=False)

That takes a nest of constant extents, whose variables index the reducer in their own order.
"""

from math import prod
from typing import Final, NamedTuple

from irtool.analysis.active_threads import ActiveThreads
from irtool.analysis.effects import declared_variables
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import constant_difference, sliced, whole
from irtool.ir.equal import same_expr
from irtool.ir.loops import is_normalized, parallel_nest
from irtool.ir.nodes import FRAGMENT, Access, Alloc, Body, Buffer, Call, Expr, For, Intrinsic, Stmt, Store
from irtool.ir.operation import StatementOp, is_op, operations
from irtool.ir.traverse import paths, reads_memory, replace, rewrite, substitute, substituted, walk
from irtool.ir.types import INT32
from irtool.ops.arithmetic import identity_of
from irtool.ops.atomic import AtomicOp
from irtool.ops.reducer import KINDS, NO_KIND, REDUCER_INFO, ReducerOp
from irtool.ops.tile import COPY, FILL

_MOST_TERMS: Final = 1 << 15


class _Update(NamedTuple):
    stmt: Stmt
    above: Body
    target: Access
    value: Expr
    kind: str

    @property
    def nest(self) -> For | None:
        return next((each for each in self.above if isinstance(each, For) and each.kind == "parallel"), None)

    def applied_to(self, target: Access) -> Store:
        return Store(target, build.apply(KINDS[self.kind], target, self.value), self.stmt.span)


def without_reducers(body: Body) -> Body:
    if not any(is_op(stmt, ReducerOp) for stmt in walk(body)):
        return body
    kinds, active_threads = _kinds(body), ActiveThreads(body)
    updates = [update for stmt, above in paths(body) if (update := _update(stmt, above, kinds))]
    scattered = {each.target.buffer for each in updates if not _is_regular(each, active_threads)}
    changes: dict[Stmt, Body] = {}
    around: dict[Stmt | None, list[tuple[Body, Body]]] = {}
    for update in updates:
        if update.target.buffer in scattered:
            changes[update.stmt] = (_atomic(update),)
        elif update.nest and _reduced_axes(update.nest, update.target):
            before, changes[update.stmt], after = _as_reduction(update.nest, update)
            around.setdefault(update.nest, []).append((before, after))
        else:
            changes[update.stmt] = (update.applied_to(update.target),)

    def change(stmt: Stmt) -> Body | None:
        if isinstance(stmt, For) and stmt in around:
            before, after = (sum(parts, ()) for parts in zip(*around[stmt], strict=True))
            return *before, replace(stmt, body=rewrite(stmt.body, change)), *after
        if isinstance(stmt, Alloc) and stmt.buffer in kinds:
            return (replace(stmt, annotations={key: v for key, v in stmt.annotations.items() if key != REDUCER_INFO}),)
        if is_op(stmt, ReducerOp) and stmt.op.action != "update":
            return _start_or_end(stmt, kinds[stmt.accesses[0].buffer])
        return changes.get(stmt)

    moved = {each: replace(each, scope="shared" if each in scattered else FRAGMENT) for each in kinds}
    return substituted(rewrite(body, change), moved)


def _kinds(body: Body) -> dict[Buffer, str]:
    """A reducer's kind is in its annotation, or once TileLang has planned it, in the statement that ends it."""
    statements, kinds = walk(body), dict[Buffer, str]()
    for stmt in statements:
        if isinstance(stmt, Alloc) and isinstance(info := stmt.annotations.get(REDUCER_INFO), dict):
            kinds[stmt.buffer] = str(info.get("op"))
        elif is_op(stmt, ReducerOp) and (number := stmt.options.get("kind", NO_KIND)) in range(len(KINDS)):
            kinds.setdefault(stmt.accesses[0].buffer, list(KINDS)[number])
    for stmt in statements:
        if is_op(stmt, ReducerOp) and kinds.get(buffer := stmt.accesses[0].buffer) not in KINDS:
            advice = f"its `{REDUCER_INFO}` must name one of {', '.join(KINDS)}"
            raise Diagnostic("unsupported", f"`{buffer.name}` is no reducer that irtool knows", stmt.span, help=advice)
    return {buffer: kind for buffer, kind in kinds.items() if kind in KINDS}


def _update(stmt: Stmt, above: Body, kinds: dict[Buffer, str]) -> _Update | None:
    if is_op(stmt, ReducerOp) and stmt.op.action == "update":
        return _Update(stmt, above, stmt.target, stmt.args[1], kinds[stmt.target.buffer])
    match stmt:
        case Store(target, Call(op, (a, b))) if op == KINDS.get(kind := kinds.get(target.buffer, "")):
            for own, value in ((a, b), (b, a)):
                if same_expr(own, target) and target.buffer not in value.uses:
                    return _Update(stmt, above, target, value, kind)
    return None


def _is_regular(update: _Update, active_threads: ActiveThreads) -> bool:
    """Tell whether a nest updates a region, each element from a fixed set of iterations. One alone must be uniform."""
    if update.nest is None:
        is_varying = active_threads.may_vary(update.value) or active_threads.may_vary(update.target)
        return (
            not is_varying
            and active_threads.is_fixed(update.stmt, update.above)
            and _is_for_all(update, active_threads)
        )
    loops, inner = parallel_nest(update.nest).loops, declared_variables((update.nest,))
    extents = [build.int_value(loop.stop) or 0 for loop in loops]
    if not all(map(is_normalized, loops)) or not 0 < prod(extents) <= _MOST_TERMS:
        return False
    kept = [loop for loop in loops if loop.var in update.target.uses]
    for index, size in zip(update.target.indices, update.target.buffer.shape, strict=True):
        if inner.isdisjoint(index.uses) and not reads_memory(index) and not active_threads.may_vary(index):
            if index.uses and update.stmt not in loops[-1].body:  # a guard may keep it inside the reducer
                return False
        elif (
            not kept
            or (offset := constant_difference(index, kept[0].var)) is None
            or not 0 <= offset <= (build.int_value(size) or 0) - extents[loops.index(kept.pop(0))]
        ):
            return False
    return True


def _is_for_all(update: _Update, active_threads: ActiveThreads) -> bool:
    active = active_threads.of(update.stmt, update.above)
    return active.mask.bit_count() == active.block


def _reduced_axes(nest: For, target: Access) -> list[int]:
    loops = parallel_nest(nest).loops
    return [axis for axis, loop in enumerate(loops) if loop.var not in target.uses and not build.is_single(loop)]


def _as_reduction(nest: For, update: _Update) -> tuple[Body, Body, Body]:
    """Return what goes before the nest, in the place of the update, and after the nest."""
    loops, target, span = parallel_nest(nest).loops, update.target, update.stmt.span
    shape = [build.cast(loop.stop, INT32) for loop in loops]
    terms = Buffer(f"{target.buffer.name}_terms", target.dtype, tuple(shape), FRAGMENT)
    own, before = Access(terms, tuple(loop.var for loop in loops), span), list[Stmt]([Alloc(terms, span)])
    if update.stmt in loops[-1].body:
        store = Store(own, update.value, span)
    else:
        before.append(FILL(whole(terms, span), identity_of(KINDS[update.kind], target.dtype), span=span))
        store = update.applied_to(own)
    extents = [next((loop.stop for loop in loops if loop.var in index.uses), build.ONE) for index in target.indices]
    first = substitute(target, {loop.var: build.const(0, loop.var.dtype) for loop in loops})
    assert isinstance(first, Access)
    reduce, after = operations()[f"reduce {update.kind}"], list[Stmt]()
    assert isinstance(reduce, StatementOp)
    last, *others = _reduced_axes(nest, target)
    for axis in reversed(others):
        del shape[axis]
        fewer = Buffer(terms.name, terms.dtype, tuple(shape), FRAGMENT)
        after += Alloc(fewer, span), reduce(whole(terms, span), whole(fewer, span), span=span, dim=axis)
        terms = fewer
    after.append(reduce(whole(terms, span), sliced(first, extents), span=span, dim=last, clear=False))
    return tuple(before), (store,), tuple(after)


def _atomic(update: _Update) -> Stmt:
    atomics = (each for each in operations().values() if isinstance(each, AtomicOp) and not each.has_result)
    if atomic := next((each for each in atomics if each.combiner == KINDS[update.kind]), None):
        return atomic(update.target, update.value, span=update.stmt.span)
    message = f"a `{update.kind}` reducer is supported only where the variables of a parallel nest index it, in order"
    raise Diagnostic("unsupported", message, update.stmt.span)


def _start_or_end(stmt: Intrinsic[ReducerOp], kind: str) -> Body:
    reducer, *rest = stmt.args
    if stmt.op.action == "init":
        return (FILL(reducer, rest[0] if rest else identity_of(KINDS[kind], reducer.dtype), span=stmt.span),)
    return tuple(COPY(reducer, destination, span=stmt.span) for destination in rest)
