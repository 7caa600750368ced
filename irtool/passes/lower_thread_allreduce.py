"""Turn allreduces into shuffles and shared memory.

A group within a warp needs no memory and no barrier, at any extent. A larger one, or one that straddles warps,
takes one exchange through shared memory and one barrier, in a loop too. A result that only the group's first thread
reads is not sent to the others. Masks come from the block's shape. In a branch that a range of warps takes, those get a
named barrier. If any other branch parts threads that must work together, the allreduce moves out of it, and those
that did not take it give the identity.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        tx = T.launch_thread("threadIdx.x", 64)
        total = T.alloc_local((1,))
        with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0.0)]), "reduce_scope", 0):
            T.tvm_thread_allreduce(T.uint32(1), A[tx], T.bool(True), total[0], tx)
        B[tx] = total[0]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        T.func_attr({"target": T.target({"arch": "sm_80", "kind": "cuda"})})
        tx = T.launch_thread("threadIdx.x", 64)
        total_pieces = T.alloc_shared((2,), annotations={"irtool.self_synchronized": True})
        total = T.alloc_local((1,))
        total[0] = A[tx]
        for step in T.unroll(5):
            total[0] = total[0] + T.tvm_warp_shuffle_xor(T.uint32(4294967295), total[0], 1 << step, 32, 32)
        if tx % 32 == 0:
            total_pieces[tx // 32] = total[0]
        T.tvm_storage_sync("shared")
        total[0] = total_pieces[0]
        total[0] = total[0] + total_pieces[1]
        B[tx] = total[0]

It needs reductions across threads to be lowered first, and every thread axis to be bound around the allreduce.
Only the outermost axis may have a symbolic extent, and only if it is not reduced.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from irtool.analysis.control import conditions
from irtool.analysis.effects import sources, waits
from irtool.analysis.kernels import Kernel, is_serial_loop, map_kernels, outer_threads
from irtool.analysis.limits import check_launch
from irtool.analysis.uniformity import Uniformity
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import is_among, same_expr
from irtool.ir.loops import enclose
from irtool.ir.nodes import Access, Alloc, Allreduce, Attr, Body, Expr, Function, Reducer, Stmt, Store
from irtool.ir.traverse import paths, replace, rewrite, uses, walk
from irtool.passes.order import TooEarly, require_blocks_lowered, require_thread_reductions_lowered
from irtool.passes.warps.allreduce import AllreduceBuilder
from irtool.passes.warps.hoisting import Hoister
from irtool.passes.warps.participants import ParticipantFinder, Participants
from irtool.reduction.reducers import plain_operators, plain_reducer
from irtool.target.devices import Target, with_target

if TYPE_CHECKING:
    from irtool.analysis.warp_specialization import WarpPartitions


def lower_thread_allreduce(
    function: Function,
    target: Target,
    *,
    redux: Annotated[bool, "reduce 32-bit integers with redux.sync, on sm_80 and later"] = True,
) -> Function:
    require_thread_reductions_lowered(function)
    if not any(type(stmt) is Allreduce for stmt in walk(function.body)):
        return function
    lowered = map_kernels(
        function, lambda kernel: _Lowering(function, kernel, target, redux and target.has_redux).run()
    )
    return with_target(lowered, target)


class _Lowering:
    def __init__(self, function: Function, kernel: Kernel, target: Target, redux: bool) -> None:
        self.function = function
        self.kernel = kernel
        self.target = target
        self.redux = redux
        self.analyzer = Simplifier(function)
        self.uniformity = Uniformity(kernel.body)
        self.statements = list(paths(kernel.body))
        self.setup: list[Stmt] = []
        self.convergent: set[Stmt] = set()

    def run(self) -> Body:
        check_launch(self.kernel, self.target)
        lowered: dict[Stmt, Body] = {
            stmt: self._lower(stmt, above) for stmt, above in self.statements if isinstance(stmt, Allreduce)
        }

        def change(stmt: Stmt) -> Body | None:
            if isinstance(stmt, Attr) and stmt.key == "reduce_scope":
                return rewrite(stmt.body, change)
            return lowered.get(stmt)

        if not lowered:
            return self.kernel.body
        body = rewrite(self.kernel.body, change)
        nest, body = outer_threads(Hoister(self.convergent, Uniformity(body), self.analyzer).hoist(body))
        return enclose(nest, (*self.setup, *body))

    def _participants(self, stmt: Allreduce, above: Body) -> Participants:
        finder = ParticipantFinder(self.kernel, stmt, above, self.target.usable_lanes)
        if not finder.sees_whole_block:
            require_blocks_lowered(self.function)
            raise TooEarly("lift-thread-binding", stmt.span, "not all of the block's threads are bound around this")
        self.analyzer.learn(*finder.loops)
        participants = finder.find(self.uniformity)
        if participants.subset and self.target.kind == "cuda" and not participants.group.is_within_warps:
            return replace(
                participants,
                barrier=self.partitions.barrier(participants.subset.mask, participants.subset.block, stmt.span),
            )
        return participants

    @cached_property
    def partitions(self) -> "WarpPartitions":
        from irtool.analysis.warp_specialization import WarpPartitions

        return WarpPartitions(self.kernel.body)

    def _is_for_first(self, stmt: Allreduce) -> bool:
        """Tell whether the results are registers that only the group's first thread ever reads."""
        storages = {result.buffer.storage for result in stmt.results}
        if any(storage.space != "local" for storage in storages):
            return False
        for reader, above in self.statements:
            if not storages.isdisjoint(uses(reader)) and any(
                load.buffer.storage in storages for load in sources(reader)
            ):
                tests = conditions(above, reader)
                if not all(is_among(build.binary("==", thread, 0), tests) for thread in stmt.threads):
                    return False
        return True

    def _lower(self, stmt: Allreduce, above: Body) -> Body:
        participants, span = self._participants(stmt, above), stmt.span
        reducer, identity, values = _contributions(stmt)
        is_in_place = not participants.must_hoist and _can_work_in(stmt.results, values)
        state = stmt.results
        if not is_in_place:
            state = tuple(build.register(f"{a.buffer.name}_total", b.dtype) for a, b in zip(state, values, strict=True))
        builder = AllreduceBuilder(participants, reducer, state, self.analyzer, self.redux, span)
        code = builder.build(any(map(is_serial_loop, above)), to_all=not self._is_for_first(stmt))
        self.setup += builder.setup
        self.convergent.update(each for each in code if participants.subset and waits(each) == "block")

        def copy(targets: Sequence[Access], sources: Sequence[Expr]) -> Body:
            pairs = zip(targets, sources, strict=True)
            return tuple(Store(a, build.cast(b, a.dtype), span) for a, b in pairs if not same_expr(a, b))

        if is_in_place:
            return (*copy(state, values), *code)
        registers: Body = tuple(Alloc(cell.buffer, span) for cell in state)
        if participants.must_hoist:
            registers += copy(state, identity)
            self.convergent.update(registers + code)
        return (*registers, *copy(state, values), *code, *copy(stmt.results, state))


def _contributions(stmt: Allreduce) -> tuple[Reducer, list[Expr], list[Expr]]:
    """Return the reducer to use, its identity, and what each thread gives. Half-precision sums are widened."""
    if any(value.dtype.lanes > 1 for value in stmt.values):
        advice = "reduce a tuple of their lanes"
        raise Diagnostic("unsupported", "an allreduce of vectors is not supported", stmt.span, help=advice)
    reducer = stmt.reducer
    if operators := plain_operators(reducer):
        reducer = plain_reducer(zip(operators, (value.dtype for value in stmt.values), strict=True))
    identity, values = [], []
    for field, neutral, value in zip(reducer.left, stmt.reducer.identity, stmt.values, strict=True):
        identity.append(build.cast(neutral, field.dtype))
        values.append(build.if_then_else(stmt.predicate, build.cast(value, field.dtype), identity[-1]))
    return reducer, identity, values


def _can_work_in(results: Sequence[Access], values: Sequence[Expr]) -> bool:
    """Tell whether the results can hold the state from the start."""
    for at, (result, value) in enumerate(zip(results, values, strict=True)):
        is_register = result.buffer.space == "local" and not any(index.uses for index in result.indices)
        is_overwritten = any(earlier.buffer.storage in value.uses | result.uses for earlier in results[:at])
        if not is_register or is_overwritten or result.dtype is not value.dtype:
            return False
    return True
