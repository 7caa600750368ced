"""Keep in registers what all readers already have.

After an allreduce each thread of the group holds the result. Schedules still pass it on through shared memory,
where one thread writes it and the rest wait at a barrier to read it. If the value is the same in all of those
threads, each can keep its own copy, and the barrier is not needed.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        for tx in T.thread_binding(64, thread="threadIdx.x"):
            total = T.alloc_local((1,))
            mean = T.alloc_shared((1,))
            with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0.0)]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), A[tx], T.bool(True), total[0], tx)
            if tx == 0:
                mean[0] = total[0] / T.float32(64.0)
            B[tx] = A[tx] - mean[0]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        for tx in T.thread_binding(64, thread="threadIdx.x"):
            total = T.alloc_local((1,))
            mean = T.alloc_local((1,))
            with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0.0)]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), A[tx], T.bool(True), total[0], tx)
            mean[0] = total[0] / T.float32(64.0)
            B[tx] = A[tx] - mean[0]

It needs thread bindings to be lifted first, and leaves alone kernels that are already launches, or whose threads signal
each other.
"""

from itertools import groupby

from irtool.analysis.accesses import MemoryAccess, collect_accesses, viewed
from irtool.analysis.barriers import has_protocol
from irtool.analysis.control import controls
from irtool.analysis.dependence import carriers
from irtool.analysis.kernels import THREAD_AXES, Kernel, kernels
from irtool.analysis.uniformity import Uniformity
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.nodes import Alloc, Body, Buffer, Call, Const, Expr, Function, If, Stmt, Store, Var
from irtool.ir.traverse import Substitution, expressions, reads_memory, replace, rewrite, substitute_body, walk
from irtool.passes.order import require_blocks_lowered, require_thread_nest
from irtool.target.devices import Target


def privatize_buffers(function: Function, target: Target) -> Function:
    require_blocks_lowered(function)
    shared = {
        stmt.buffer
        for stmt in walk(function.body)
        if type(stmt) is Alloc and stmt.buffer.space == "shared" and not stmt.annotations
    }
    shared -= viewed(function.body)
    if not shared:
        return function
    found = kernels(function.body)
    used = [shared & kernel.uses for kernel in found]
    unguard: dict[Stmt, Expr] = {}
    private: Substitution = {}
    for kernel, buffers in zip(found, used, strict=True):
        own = {buffer for buffer in buffers if sum(buffer in each for each in used) == 1}
        for buffer, stores in _private_stores(function, kernel, own).items():
            private[buffer] = replace(buffer, scope="local", name=buffer.stem)
            unguard |= stores

    def loosen(stmt: Stmt) -> Body | None:
        if not isinstance(stmt, If) or unguard.keys().isdisjoint(stmt.body):
            return None
        runs = groupby(stmt.body, key=lambda store: unguard.get(store, stmt.condition))
        return tuple(new for test, run in runs for new in build.guarded(test, tuple(run), stmt.span))

    return replace(function, body=substitute_body(rewrite(function.body, loosen), private)) if private else function


def _private_stores(function: Function, kernel: Kernel, buffers: set[Buffer]) -> dict[Buffer, dict[Stmt, Expr]]:
    """Return the buffers that can be private, and for each of their stores the guard that it then needs."""
    nest, _ = require_thread_nest(kernel)
    if not buffers or any(loop.kind == "launch_thread" for loop in nest) or has_protocol(kernel.body):
        return {}
    analyzer, uniformity = Simplifier(function), Uniformity(kernel.body)
    threads = kernel.thread_variables()
    fixed = {loop.var for loop in nest if loop.thread not in THREAD_AXES}
    all_refs = collect_accesses(kernel.body, buffers, analyzer)
    found = {}
    for buffer in buffers:
        refs = [ref for ref in all_refs if ref.buffer is buffer]
        stores = [ref for ref in refs if ref.is_store]
        if not stores or len({tuple(form.key() for form in ref.forms) for ref in refs}) > 1:
            continue
        guards: dict[Stmt, Expr] = {}
        for store in stores:
            chosen, rest = _first_threads(store, threads)
            differing = uniformity.of(rest, *controls(store.above[:-1]), *expressions(store.stmt)) if chosen else chosen
            along = (threads[var] for ref in refs for var in carriers(analyzer, store, ref, threads, fixed))
            if not chosen or not chosen.isdisjoint(differing) or not chosen.issuperset(along):
                break
            guards[store.stmt] = rest
        else:
            found[buffer] = guards
    return found


def _first_threads(store: MemoryAccess, threads: dict[Var, str]) -> tuple[set[str], Expr]:
    """Return the axes on which only thread 0 makes a store, and the rest of its guard."""
    branch = store.above[-1] if store.above else None
    if not isinstance(branch, If) or branch.orelse or not all(isinstance(stmt, Store) for stmt in branch.body):
        return set(), build.TRUE
    axes, rest = set(), []
    for clause in build.clauses(branch.condition):
        match clause:
            case Call("==", (Var() as var, Const(0))) if var in threads:
                axes.add(threads[var])
            case _:
                rest.append(clause)
    guard = build.all_of(rest)
    return set() if reads_memory(guard) else axes, guard
