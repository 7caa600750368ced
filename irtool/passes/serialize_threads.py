"""Turn launches into ordinary loops, for a CPU.

A kernel is cut at each barrier, and every piece gets loops over the block's threads. Loops and branches that hold a
barrier stay outside those. So does a loop over global memory that all threads run alike: what neighbouring threads
read together on a GPU is then read in order. A thread's value that lives across a cut gets a slot for each thread,
and a guard on the thread's number becomes its loop's bound.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((60,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        row = T.alloc_shared((64,))
        own: T.let[T.float32] = A[tx]
        row[tx] = own
        T.tvm_storage_sync("shared")
        if tx < 60:
            B[tx] = row[63 - tx] - own

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((60,), "float32")):
        own = T.alloc_local((64,))
        row = T.alloc_local((64,))
        for tx in range(64):
            own[tx] = A[tx]
            row[tx] = own[tx]
        for tx in range(60):
            B[tx] = row[63 - tx] - own[tx]

It needs barriers to be inserted first. It refuses shuffles.
"""

from collections import Counter

from irtool.analysis.control import controls
from irtool.analysis.effects import tests_of, waits
from irtool.analysis.kernels import THREAD_AXES, Kernel, is_launch, map_kernels, outer_threads
from irtool.analysis.limits import check_instructions
from irtool.analysis.uniformity import Uniformity
from irtool.arith.linear import Linear
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.loops import enclose, repeat_loops
from irtool.ir.nodes import (
    NOTHING,
    Alloc,
    Attr,
    Body,
    Buffer,
    Call,
    Expr,
    For,
    Function,
    If,
    Intrinsic,
    Let,
    Stmt,
    Symbols,
    Var,
    View,
    While,
)
from irtool.ir.operation import is_op
from irtool.ir.traverse import (
    body_uses,
    children,
    expressions,
    expressions_in,
    map_parts,
    paths,
    replace,
    rewrite,
    subexpressions,
    substitute,
    uses,
    walk,
)
from irtool.ir.types import INT64
from irtool.ops.barrier import BarrierOp
from irtool.ops.control import exit_flag
from irtool.passes.lift_thread_binding import lift_thread_binding
from irtool.passes.memory.thread_storage import ThreadStorage
from irtool.passes.order import require_launches, require_thread_nest
from irtool.passes.simplify import simplify
from irtool.passes.warps.hoisting import Hoister
from irtool.target.devices import CPU, Target


def serialize_threads(function: Function, target: Target) -> Function:
    require_launches(function)
    check_instructions(function, CPU)
    if not any(is_launch(stmt) or is_op(stmt, BarrierOp) for stmt in walk(function.body)):
        return function
    function = lift_thread_binding(replace(function, body=_without_attrs(function.body)), target)
    analyzer = Simplifier(function)
    function = map_kernels(function, lambda kernel: _BarrierFission(kernel, analyzer).run(), analyzer.learn)
    used = NOTHING.union(*[expr.uses for expr in expressions_in(walk(function.body))])
    body = rewrite(
        function.body, lambda s: () if isinstance(s, (Alloc, View)) and s.buffer.storage not in used else None
    )
    return simplify(replace(function, body=body), target)


def _without_attrs(body: Body) -> Body:
    return rewrite(body, lambda stmt: _without_attrs(stmt.body) if type(stmt) is Attr else None)


def _expanded(body: Body) -> Body:
    """Threads take turns within a piece, so its atomics can be plain loads and stores.

    They must stay whole until the kernel is cut, since only an atomic shows that its result differs among threads.
    """
    return rewrite(body, lambda stmt: stmt.op.expansion(stmt) if type(stmt) is Intrinsic else None)


def _with_layouts(symbols: Symbols) -> Symbols:
    """Add the variables that say where a view lies."""
    return symbols.union(*[size.uses for each in symbols if isinstance(each, Buffer) for size in each.layout])


def _uniformity(body: Body) -> Uniformity:
    """Threads agree on when to leave a loop that holds a block barrier: they must."""
    uniformity = Uniformity(body)
    for stmt, above in paths(body):
        is_loop = type(stmt) is While or (type(stmt) is For and stmt.step == 1 and not uniformity.of(stmt.start))
        if is_loop and any(waits(each) == "block" for each in children(stmt)) and not uniformity.of(*controls(above)):
            uniformity.assume_uniform(tests_of(stmt))
    return uniformity


class _BarrierFission:
    def __init__(self, kernel: Kernel, analyzer: Simplifier) -> None:
        self.analyzer = analyzer
        self.nest, self.body = require_thread_nest(kernel)
        serial = [replace(loop, kind="serial", thread="") for loop in self.nest]
        axes = {loop.thread: each for loop, each in zip(self.nest, serial, strict=True)}
        self.blocks = [loop for axis, loop in axes.items() if axis not in THREAD_AXES]
        self.threads = [axes[axis] for axis in reversed(THREAD_AXES) if axis in axes]
        self.uniformity = _uniformity(kernel.body)
        self.pieces: set[Stmt] = set()
        self.users: Counter[Var | Buffer] = Counter()
        """How many pieces, and statements around pieces, mention each symbol."""
        self.own: set[Var | Buffer] = set()
        """What is declared for each thread."""

    def run(self) -> Body:
        if not self.threads:
            body = rewrite(self.body, lambda stmt: () if is_op(stmt, BarrierOp) else None)
            return enclose(self.blocks, _expanded(body))
        barriers: set[Stmt] = {stmt for stmt in walk(self.body) if is_op(stmt, BarrierOp)}
        self.analyzer.learn(*self.nest)
        body = Hoister(barriers, self.uniformity, self.analyzer).hoist(enclose(self.nest, self.body))
        self.uniformity = _uniformity(body)
        self.own = {loop.var for loop in self.threads}
        body = self._cut(outer_threads(body).body)
        slots = ThreadStorage(self.threads, body, {symbol for symbol in self.own if self.users[symbol] > 1})
        body = self._with_loops(body, slots)
        has_threads = build.all_of(build.binary(">", loop.stop, 0) for loop in self.threads)
        return build.guarded(has_threads, enclose(self.blocks, (*slots.declarations, *body)), self.nest[0].span)

    def _stays_outside(self, stmt: Stmt) -> bool:
        if not stmt.BODIES or self.uniformity.of(*tests_of(stmt)):
            return False
        is_loop = isinstance(stmt, For) and stmt.kind != "vectorized" and not exit_flag(stmt)
        if is_loop and any(isinstance(symbol, Buffer) and symbol.space == "global" for symbol in uses(stmt)):
            return True
        return any(is_op(inner, BarrierOp) or self._stays_outside(inner) for inner in children(stmt))

    def _cut(self, body: Body) -> Body:
        """Gather what threads run between cuts into pieces. An allocation waits for the first piece that uses it."""
        made: list[Stmt] = []
        run: list[Stmt] = []
        waiting: list[Alloc] = []

        def cut() -> None:
            if run:
                mentioned = body_uses(run)
                allocs = [alloc for alloc in waiting if alloc.buffer in mentioned]
                waiting[:] = [alloc for alloc in waiting if alloc not in allocs]
                self.users.update(_with_layouts(mentioned) | {stmt.var for stmt in run if type(stmt) is Let})
                made.append(If(build.TRUE, (*allocs, *run), (), run[0].span))
                self.pieces.add(made[-1])
                run.clear()

        for stmt in body:
            if type(stmt) is Alloc:
                waiting.append(stmt)
                self.own.add(stmt.buffer)
            elif (
                type(stmt) is Let
                and not self.uniformity.of(stmt.value)
                and all(isinstance(s, Var) and s not in self.own for s in stmt.value.uses)
            ):
                made.append(stmt)
            elif is_op(stmt, BarrierOp):
                cut()
            elif self._stays_outside(stmt):
                cut()
                self.users.update(2 * [symbol for test in expressions(stmt) for symbol in _with_layouts(test.uses)])
                made.append(map_parts(stmt, None, self._cut))
            else:
                self.own.update([stmt.var] if type(stmt) is Let else [])
                run.append(stmt)
        cut()
        self.users.update(2 * [alloc.buffer for alloc in waiting])
        return tuple(made)

    def _with_loops(self, body: Body, slots: ThreadStorage) -> Body:
        first = {loop.var: loop.start for loop in self.threads}

        def change(stmt: Stmt) -> Body:
            if isinstance(stmt, If) and stmt in self.pieces:
                return self._loops(slots.body(_expanded(stmt.body)))
            # All threads agree on this statement's own expressions, so the first one speaks for them.
            stmt = map_parts(stmt, lambda expr: substitute(slots.expr(expr), first))
            return (self.analyzer.descend(stmt, lambda inner: rewrite(inner, change)),)

        return rewrite(body, change)

    def _loops(self, piece: Body) -> Body:
        loops = {loop.var: loop for loop in self.threads}
        if len(piece) == 1 and isinstance(branch := piece[0], If) and not branch.orelse:
            tests = [test for test in build.clauses(branch.condition) if not self._shortens(loops, test)]
            piece = build.guarded(build.all_of(tests), branch.body, branch.span)
        return repeat_loops(list(loops.values()), piece) if piece else ()

    def _shortens(self, loops: dict[Var, For], test: Expr) -> bool:
        """Make a test such as `tx == 0` or `k * 32 + tx < n` the end of a thread's loop, if it can be."""
        if type(test) is not Call or not (gap := self.analyzer.gap(test)):
            return False
        if any(
            type(each) is Call and each.op in build.DIVISIONS and each.args[1].uses for each in subexpressions(test)
        ):
            return False  # an earlier test may keep the divisor from 0
        for var, loop in loops.items():
            room = Linear({var: 1}).plus(gap, -1)
            if loops.keys().isdisjoint(room.uses()) and (
                test.op == "<" or (test.op == "==" and gap.lone_atom() is var)
            ):
                end = build.ONE if test.op == "==" else self.analyzer.expr(room, self.analyzer.narrowest(INT64, room))
                loops[var] = replace(
                    loop, stop=build.cast(build.binary("min", loop.stop, build.binary("max", end, 0)), var.dtype)
                )
                return True
        return False
