"""Classifies the loops around a reduction block as spatial, which pick the output, or reduced."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from irtool.analysis.accesses import reads_local, written
from irtool.analysis.control import controls
from irtool.analysis.effects import targets_in
from irtool.analysis.kernels import THREAD_AXES, is_bound, is_serial_loop
from irtool.analysis.uniformity import Uniformity
from irtool.arith.simplifier import Simplifier
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import inline_matches
from irtool.ir.nodes import (
    NOTHING,
    Access,
    Axis,
    Block,
    Body,
    Expr,
    For,
    Function,
    Let,
    Stmt,
    Store,
    Symbols,
    Var,
)
from irtool.ir.traverse import children, loads, reads_memory, substitute, uses, walk


class Reduction:
    """A block with reduce axes or an init. `above` holds the statements around it, outermost first."""

    def __init__(
        self, function: Function, block: Block, above: Body, values: dict[Var, Expr], named: dict[Var, Let | Axis]
    ) -> None:
        self.function = function
        self.block = block
        self.above = above
        self.loops = [stmt for stmt in above if isinstance(stmt, For)]
        self.named = named | {axis.var: axis for axis in block.axes}
        self.values = dict(values)
        """Each axis and let in scope, in terms of the loops."""
        for axis in block.axes:
            self.values[axis.var] = build.cast(self.resolve(axis.value), axis.var.dtype)
        self.reduce_axes = [axis for axis in block.axes if axis.kind == "reduce"]
        self.spatial_axes = [axis for axis in block.axes if axis.kind != "reduce"]
        if self._feeding(self.reduce_axes) & self._feeding(self.spatial_axes):  # perhaps only as written
            self.values |= {axis.var: self.analyzer.simplify(self.values[axis.var]) for axis in block.axes}
        self.reduced = self._feeding(self.reduce_axes)
        """The loop variables that iterate over the elements of one output."""
        if not block.init and all(axis.var in target.uses for axis in self.reduce_axes for target in self.targets):
            self.reduced = NOTHING  # each iteration has an element of its own, whatever its axis is called
        self.spatial_axes += self._unnamed_rows()
        self.spatial = self._feeding(self.spatial_axes)
        """The loop variables that pick the output."""
        self._add_tile_loops()
        if self.reduced and any(target.buffer.space != "local" for target in self.targets):
            self.reduced |= self._unnamed_contributors()
        self._require_pure_axes()

    def _add_tile_loops(self) -> None:
        """Count as reduced a loop that moves a reduced loop's start, unless something uses each of its results."""
        for loop in reversed(self.loops):
            starts = [each.start for each in self.loops if each.var in self.reduced and each.start.uses]
            if not is_bound(loop) and loop.var in self._uses(starts) - self.spatial:
                own, outputs = walk((self.block,)), {target.buffer.storage for target in self.targets}
                if not any(outputs & uses(stmt) for stmt in walk(loop.body) if not stmt.BODIES and stmt not in own):
                    self.reduced |= {loop.var}

    def _require_pure_axes(self) -> None:
        """Refuse axes that the loops reach only through memory, which hides which loops are reduced."""
        serial = list(filter(is_serial_loop, self.above))
        for axis in (*self.reduce_axes, *self.spatial_axes):
            value, repeated = self.values[axis.var], serial[:1] if axis.kind == "reduce" else [self.outermost]
            if reads_memory(value) and (reads_local(value) or written(tuple(repeated)) & value.uses):
                message = f"the axis `{axis.var.name}` of a reduction is read from memory that its loops write"
                raise Diagnostic("unsupported", message, axis.span, help="compute it from the loops themselves")

    def _unnamed_rows(self) -> list[Axis]:
        """Return an axis for each loop that picks the output directly, or through an outer block."""
        unnamed = self._uses(self.targets) - self._feeding(self.spatial_axes) - self.reduced
        rows = [loop for loop in self.loops if loop.var in unnamed]
        self.values |= {loop.var: loop.var for loop in rows}
        return [Axis(loop.var, "opaque", loop.start, loop.stop, loop.var, loop.span) for loop in rows]

    def _unnamed_contributors(self) -> Symbols:
        """Find threads that share an output and take different elements, though no reduce axis is bound to them."""
        others = {loop.var for loop in self.loops if loop.thread in THREAD_AXES} - self.spatial - self.reduced
        if not others:
            return NOTHING
        dividing = [test for test in controls((*self.above, self.block)) if self._uses([test]) & self.reduced]
        dividing += [bound for loop in self.loops if loop.var in self.reduced for bound in (loop.start, loop.stop)]
        operands = [stmt.value for stmt in walk(self.block.body) if isinstance(stmt, (Let, Store))]
        found = self._uses(dividing + operands) & others
        if own := [load for load in loads(*map(self.resolve, operands)) if load.buffer.space == "local"]:
            named = {loop.thread for loop in self.loops if loop.var not in others}
            axes = Uniformity(self.above[:1]).of(*own) - named
            found |= {loop.var for loop in self.loops if loop.var in others and loop.thread in axes}
        return found

    def _uses(self, exprs: Iterable[Expr]) -> Symbols:
        return NOTHING.union(*[self.resolve(expr).uses for expr in exprs])

    @cached_property
    def flat_block(self) -> Block:
        return inline_matches(self.block)

    @cached_property
    def targets(self) -> list[Access]:
        return targets_in(walk(self.flat_block.body))

    @property
    def crosses_threads(self) -> bool:
        """Whether threads must combine their parts. A local buffer that each of them starts holds only its own."""
        if not self.thread_loops:
            return False
        if self.block.init or any(target.buffer.space != "local" for target in self.targets):
            return True
        own = walk((self.block,))
        starts = [stmt for stmt in walk(self.thread_loops[-1].body) if stmt not in own and not stmt.BODIES]
        return bool({target.buffer.storage for target in self.targets} - written(tuple(starts)))

    def resolve(self, expr: Expr) -> Expr:
        return substitute(expr, self.values)

    def _feeding(self, axes: list[Axis]) -> Symbols:
        return self._uses(axis.var for axis in axes) & {loop.var for loop in self.loops}

    @cached_property
    def analyzer(self) -> Simplifier:
        analyzer = Simplifier(self.function)
        for loop in self.loops:
            analyzer.learn(For(loop.var, self.resolve(loop.start), self.resolve(loop.stop), ()))
        return analyzer

    @property
    def thread_loops(self) -> list[For]:
        """The loops over threads or blocks that are reduced."""
        found = [loop for loop in self.loops if loop.var in self.reduced and is_bound(loop)]
        return [loop for loop in found if loop.thread in THREAD_AXES or build.int_value(loop.stop) != 1]

    @property
    def outermost(self) -> Stmt:
        """The outermost serial loop that is reduced, or else the block. Each run of it starts the outputs afresh."""
        return next((loop for loop in self.loops if loop.var in self.reduced and not is_bound(loop)), self.block)

    @property
    def position(self) -> Expr:
        """The position of an element among those of its output."""
        position: Expr = build.ZERO
        for axis in self.reduce_axes:
            position = build.add(build.mul(position, build.sub(axis.stop, axis.start)), build.sub(axis.var, axis.start))
        count = build.product(build.sub(axis.stop, axis.start) for axis in self.reduce_axes)
        dividing = self._uses((*(loop.start for loop in self.loops), *controls((*self.above, self.block))))
        unnamed = self.reduced - self._feeding(self.reduce_axes) - dividing
        for loop in reversed(self.thread_loops):  # threads that no axis tells apart come in their loops' order
            if loop.var in unnamed and self.outermost in walk(loop.body):
                position, count = build.add(build.mul(loop.var, count), position), build.mul(count, loop.stop)
            elif loop.var in unnamed:
                position, count = build.add(build.mul(position, loop.stop), loop.var), build.mul(count, loop.stop)
        return position


def find_reductions(function: Function) -> Iterator[Reduction]:
    """Yield a function's reductions, outer ones first."""
    values: dict[Var, Expr] = {}
    named: dict[Var, Let | Axis] = {}

    def visit(body: Body, above: Body) -> Iterator[Reduction]:
        for stmt in body:
            if isinstance(stmt, Block):
                if stmt.is_reduction:
                    yield Reduction(function, stmt, above, values, named)
                if not any(inner.BODIES for inner in stmt.init + stmt.body):
                    continue
            if isinstance(stmt, (Let, Axis)):
                named[stmt.var] = stmt
                values[stmt.var] = build.cast(substitute(stmt.value, values), stmt.var.dtype)
            elif stmt.BODIES:
                yield from visit(children(stmt), (*above, stmt))

    return visit(function.body, ())
