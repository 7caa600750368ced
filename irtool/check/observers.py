"""What a check learns from watching a run: which inputs it reads, which it cannot take, and what is left open."""

from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np

from irtool.check.dataflow import Dataflow
from irtool.diagnostics import Span
from irtool.interp.accesses import Address
from irtool.interp.grid import TRIAL, Grid
from irtool.interp.numerics import Array
from irtool.interp.observers import Observer
from irtool.interp.points import POSITIONS, Action, Points
from irtool.interp.program import Program
from irtool.interp.write_conflicts import mark
from irtool.ir.nodes import Access, Attr, Block, Buffer, Call, Expr, For, If, Stmt, Var
from irtool.ir.operation import is_op, operator
from irtool.ir.traverse import own_expressions, subexpressions
from irtool.ops.arithmetic import Elementwise
from irtool.ops.atomic import AtomicOp
from irtool.reduction.blocks import Reduction


class Drawn(NamedTuple):
    """What it means that the inputs are irtool's own: a trial is at fault, not the function, if one of `indices` leads
    outside a buffer or one of `params` makes a divisor 0."""

    params: frozenset[Buffer] = frozenset()
    indices: frozenset[Buffer] = frozenset()
    watches_overflow: bool = False


class FirstReads(Observer):
    """Finds, among some parameters that are stored to, those of which an element is read before that."""

    def __init__(self, params: Set[Buffer]) -> None:
        self._params = params
        self.found: set[Buffer] = set()

    def watches(self, access: Access) -> bool:
        return access.buffer.storage in self._params

    def load(self, address: Address) -> bool:
        storage, dtype = address.access.buffer.storage, address.access.dtype
        if storage not in self.found and address.memory.is_unstarted(address.elements, dtype).any():
            self.found.add(storage)
        return False

    def atomic(self, address: Address) -> None:
        self.load(address)


class Preconditions(Observer):
    """`broken` gives, for a trial whose inputs the function cannot take, the place and the reason.

    `overflows` says, if that is watched, whether arithmetic on the inputs left the range of int32 or int64.
    """

    def __init__(self, dataflow: Dataflow, drawn: Drawn) -> None:
        self._dataflow = dataflow
        self._drawn = drawn
        counters = drawn.indices & {stmt.target.buffer.storage for stmt, _ in dataflow.places if is_op(stmt, AtomicOp)}
        self._indices = drawn.indices | dataflow.affected(counters)
        self.broken: dict[int, tuple[Span | None, str]] = {}
        self.overflows = False

    def fault(self, cause: Access | Call | None, span: Span | None, points: Points, flags: Array) -> None:
        if cause is None:
            reason = "this assertion fails"
        elif isinstance(cause, Access) and self._indices & self._dataflow.sources(*cause.indices):
            reason = f"an index is outside `{cause.buffer.name}`"
        elif isinstance(cause, Call) and self._drawn.params & self._dataflow.sources(cause.args[1]):
            reason = "a divisor is 0"
        else:
            return
        trials = points.each(points.values[POSITIONS[TRIAL]][0])[points.each(flags)]
        for trial in np.unique(trials).tolist():
            self.broken.setdefault(trial, (span, reason))

    def on_call(self, call: Call) -> Callable[[list[Array], Points], None] | None:
        dtype, record = call.dtype, operator(call.op)
        can_overflow = call.op in ("+", "-", "*") and dtype.kind == "int" and dtype.bits >= 32
        if not (self._drawn.watches_overflow and can_overflow and isinstance(record, Elementwise)):
            return None
        function = record.on_arrays(np)

        def watch(args: list[Array], points: Points) -> None:
            exact = function(*(arg.astype(np.float64) for arg in args))
            self.overflows |= bool((np.abs(exact) > dtype.highest).any())

        return watch if any(isinstance(each, Buffer) for each in self._dataflow.sources(call)) else None


class EmptyReductions(Observer):
    """Finds the reductions with an init that their symbolic sizes leave no element."""

    def __init__(self, program: Program, dataflow: Dataflow) -> None:
        self._dataflow = dataflow
        self._outermost = {
            block: loop for block, each in program.reductions.items() if block.init and (loop := self._sized_loop(each))
        }
        self._reached: set[Stmt] = set()

    @property
    def found(self) -> list[Block]:
        return [
            block for block, loop in self._outermost.items() if loop in self._reached and block not in self._reached
        ]

    def _sized_loop(self, reduction: Reduction) -> For | None:
        """Return the outermost reduced loop, if symbolic sizes alone decide a bound or a test in it."""
        if not (loops := [loop for loop in reduction.loops if loop.var in reduction.reduced]):
            return None
        inside = (*reduction.above[reduction.above.index(loops[0]) :], reduction.block)
        exprs = [expr for stmt in inside if not isinstance(stmt, Attr) for expr in own_expressions(stmt)]
        tests: list[Expr] = [each for each in subexpressions(*exprs) if each in exprs or each.dtype.is_bool]
        for rest in (self._dataflow.sources(test) - reduction.reduced for test in tests):
            if rest and all(isinstance(each, Var) and each not in self._dataflow.loops for each in rest):
                return loops[0]
        return None

    def around(self, stmt: Stmt, action: Action) -> Action:
        def run(points: Points) -> None:
            self._reached.add(stmt)
            action(points)

        return run if stmt in self._outermost.values() else action

    def reduce(self, reduction: Reduction, elements: Callable[[Points], Array], points: Points) -> None:
        self._reached.add(reduction.block)


class Coverage(Observer):
    """Finds the sides of the branches on data that no trial takes. Each goes by the place of its first statement."""

    def __init__(self, dataflow: Dataflow) -> None:
        branches = [stmt for stmt, _ in dataflow.places if isinstance(stmt, If)]
        on_data = [each for each in branches if any(isinstance(at, Buffer) for at in dataflow.sources(each.condition))]
        self._starts = {side[0] for each in on_data for side in (each.body, each.orelse) if side}
        self.unreached = {stmt.span for stmt in self._starts if stmt.span}

    def around(self, stmt: Stmt, action: Action) -> Action:
        def run(points: Points) -> None:
            self.unreached.discard(stmt.span)
            action(points)

        return run if stmt in self._starts else action


class AtomicOrder(Observer):
    """Finds the memory whose contents turn on the order of atomics: that of their old values, where several threads
    update one element, and such an element itself if their operators differ. `found` says which atomic is the cause."""

    def __init__(self, program: Program) -> None:
        self._atomics = {stmt.target: stmt for stmt in program.statements if is_op(stmt, AtomicOp)}
        self.has_atomics = bool(self._atomics)
        self._threads: dict[Buffer, Array] = {}
        """For each element, 0 if no atomic of this launch has updated it, one more than its only thread, or -1."""
        self._reached: dict[Access, Array] = {}
        self.found: dict[Buffer, Span | None] = {}

    def watches(self, access: Access) -> bool:
        return access in self._atomics

    def atomic(self, address: Address) -> None:
        access, memory, points = address.access, address.memory, address.points
        if access not in self._reached:
            self._reached[access] = np.zeros(memory.length, np.bool_)
            self._threads.setdefault(access.buffer.storage, np.zeros(memory.length, np.int64))
        units, own = np.broadcast_arrays(
            memory.units(address.elements, access.dtype)[0], points.ids + points.grid.start + 1
        )
        self._reached[access][units] = True
        mark(self._threads[access.buffer.storage], units, own)

    def enter(self, grid: Grid) -> None:
        self._conclude("shared")

    def leave(self) -> None:
        self._conclude("shared", "global")

    def _conclude(self, *spaces: str) -> None:
        for storage in [each for each in self._threads if each.space in spaces]:
            is_contended = self._threads.pop(storage) < 0
            own = [access for access in self._reached if access.buffer.storage is storage]
            met = [(self._atomics[access], self._reached.pop(access) & is_contended) for access in own]
            for stmt, places in ((stmt, places) for stmt, places in met if places.any()):
                is_mixed = any(other.op.combiner != stmt.op.combiner and (places & at).any() for other, at in met)
                for target in stmt.targets[not is_mixed :]:
                    self.found.setdefault(target.buffer.storage, stmt.span)
