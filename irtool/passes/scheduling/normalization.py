"""Normalizes a function for scheduling: serial loops from 0, with no blocks."""

from typing import Final

from irtool.analysis.accesses import written
from irtool.analysis.effects import sources, targets_in
from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import without_matches
from irtool.ir.equal import is_among, same_expr
from irtool.ir.loops import enclose, extent_of, rectangular_nest, trip_count
from irtool.ir.nodes import (
    NOTHING,
    Access,
    Alloc,
    Attr,
    Block,
    Body,
    Buffer,
    Call,
    Expr,
    For,
    Function,
    Let,
    Stmt,
    Store,
    Symbols,
    Var,
    View,
)
from irtool.ir.traverse import (
    Substitution,
    is_larger,
    map_parts,
    reads_memory,
    replace,
    rewrite,
    substitute,
    substitute_body,
    substitute_in,
    uses,
    walk,
)
from irtool.ir.types import FLOAT32
from irtool.ops.composite import empty_result
from irtool.passes.lower_blocks import lower_blocks
from irtool.passes.lower_init_block import lower_init_block
from irtool.passes.scheduling.online import as_two_passes
from irtool.passes.simplify import simplify
from irtool.reduction.destinations import destinations_in
from irtool.target.devices import Target

_LARGEST_INDEX: Final = 40  # nodes of a let that is written out


def normalized_loops(function: Function, target: Target) -> Function | None:
    sizes = frozenset(function.scalars)
    body = rewrite(without_matches(function.body), lambda stmt: _outputs_first(stmt, sizes))
    if any(isinstance(stmt, Block) and stmt.init and destinations_in(stmt.body) for stmt in walk(body)):
        return None
    function = lower_blocks(lower_init_block(replace(function, body=body), target), target)
    function = simplify(replace(function, body=_LoopNormalizer(function).body(function.body)), target)
    function = simplify(replace(function, body=_with_running_sums(function.body, Simplifier(function))), target)
    moved = in_global_memory(as_two_passes(function.body))
    return None if moved is None else replace(function, body=moved)


def _outputs_first(stmt: Stmt, sizes: Symbols) -> Body | None:
    """Write a nest around a reduction block as loops over its outputs, each with its init and its updates."""
    nest, inside = rectangular_nest(stmt)
    if not nest or len(inside) != 1 or not isinstance(block := inside[0], Block):
        return None
    if not block.init or block.where or block.buffers:
        return None
    if any(axis.value.uses and not isinstance(axis.value, Var) for axis in block.axes):
        return None
    reduced, kept = (
        {each for axis in block.axes if (axis.kind == "reduce") == side for each in axis.value.uses}
        for side in (True, False)
    )
    values: Substitution = {axis.var: build.cast(axis.value, axis.var.dtype) for axis in block.axes}
    init, body = substitute_body(block.init, values), substitute_body(block.body, values)
    own = targets_in(walk(body))
    accesses = [access for each in walk(init + body) for access in sources(each)]
    # If a loop starts at a variable, an outer one may be part of the reduction.
    is_whole = reduced <= {loop.var for loop in nest} <= reduced | kept and not any(loop.start.uses for loop in nest)
    may_skip_init = any(_may_be_empty(loop, sizes) for loop in nest if loop.var in reduced)
    has_own_outputs = all(kept <= set(map(_uncast, each.indices)) and not reduced & each.uses for each in own)
    reads_other_outputs = any(each.buffer.storage in written(body) and not is_among(each, own) for each in accesses)
    if reduced & kept or not is_whole or may_skip_init or not has_own_outputs or reads_other_outputs:
        return None
    if any(reduced & uses(each) for each in init) or any(isinstance(each, Block) for each in walk(body)):
        return None
    composites = set(destinations_in(body))
    init = tuple(
        replace(each, value=empty_result(each.target.dtype))
        if isinstance(each, Store) and each.target.buffer in composites
        else each
        for each in init
    )
    if not composites and any(target.dtype.is_narrow_float for target in own):  # lower-init-block widens a sum
        init, body = (), (block,)
    reduction_loops = enclose([loop for loop in nest if loop.var in reduced], body)
    return enclose([loop for loop in nest if loop.var not in reduced], init + reduction_loops)


def _may_be_empty(loop: For, sizes: Symbols) -> bool:
    """A reduction over a symbolic size is taken to have elements."""
    return not loop.stop.uses <= sizes or build.int_value(trip_count(loop)) == 0


def _uncast(index: Expr) -> Expr:
    return index.args[0] if isinstance(index, Call) and index.op == "cast" else index


class _LoopNormalizer:
    """Makes loops count from 0. It also writes out the lets that are only indices or bounds, and drops annotations."""

    def __init__(self, function: Function) -> None:
        self.values: Substitution = {}
        self.changing = written(function.body)
        loops = [stmt for stmt in walk(function.body) if isinstance(stmt, For)]
        self.bounds = NOTHING.union(*(each.uses for loop in loops for each in (loop.start, loop.stop)))

    def body(self, body: Body) -> Body:
        return rewrite(body, self._statement)

    def _statement(self, stmt: Stmt) -> Body:
        stmt = substitute_in(stmt, self.values)
        if isinstance(stmt, Attr):
            return self.body(stmt.body)
        if isinstance(stmt, Let) and stmt.var.dtype.is_int and not is_larger(_LARGEST_INDEX, stmt.value):
            if not reads_memory(stmt.value) or (stmt.var in self.bounds and self.changing.isdisjoint(stmt.value.uses)):
                self.values[stmt.var] = stmt.value
                return ()
        elif isinstance(stmt, For):
            stmt = replace(stmt, kind="serial", thread="", annotations={})
            if self.changing.isdisjoint(stmt.start.uses) and stmt.var.dtype.kind == "int" and stmt.var.dtype.bits >= 32:
                var = Var(stmt.var.name, stmt.var.dtype)
                self.values[stmt.var] = build.add(stmt.start, build.mul(var, stmt.step))
                stmt = build.loop(var, trip_count(stmt), stmt.body, stmt.span)
        return (map_parts(stmt, None, self.body),)


def _with_running_sums(body: Body, analyzer: Simplifier) -> Body:
    """Turn `B[0] = x`, then `B[k + 1] = B[k] + y(k)` for each k, into a sum that runs in a variable."""
    made: list[Stmt] = []
    for stmt in body:
        stmt = analyzer.descend(stmt, lambda inner: _with_running_sums(inner, analyzer))
        if made and (found := _running_sum(made[-1], stmt, analyzer)):
            made[-1:] = found
        else:
            made.append(stmt)
    return tuple(made)


def _running_sum(first: Stmt, loop: Stmt, analyzer: Simplifier) -> Body | None:
    match first, loop:
        case Store(), For(var, start, _, (Store(target, Call("+", sides)),)) if build.int_value(start) == 0:
            assert isinstance(first, Store) and isinstance(loop, For)

            def at(expr: Expr, iteration: Expr) -> Expr:
                return analyzer.simplify(substitute(expr, {var: iteration}))

            before, ahead = build.const(-1, var.dtype), Var(var.name, var.dtype)
            if (
                target.dtype.lanes > 1
                or var not in target.uses
                or target.buffer.storage in loop.stop.uses
                or not same_expr(at(target, before), at(first.target, var))
            ):
                return None
            for last, term in (sides, sides[::-1]):
                if not same_expr(at(target, build.sub(var, 1)), at(last, var)) or target.buffer.storage in term.uses:
                    continue
                total = build.register(
                    f"{target.buffer.stem}_sum", FLOAT32 if target.dtype.is_narrow_float else target.dtype
                )
                add = Store(total, build.add(total, build.cast(term, total.dtype)), loop.span)
                keep: Stmt = Store(target, build.cast(total, target.dtype), loop.span)
                (keep,), initial = substitute_body((keep,), {var: build.sub(ahead, 1)}), build.const(0, total.dtype)
                if same_expr(at(term, before), at(first.value, var)):
                    iteration = (*substitute_body((add,), {var: build.sub(ahead, 1)}), keep)
                else:  # an exclusive sum, whose loads then line up with its stores
                    adding = build.guarded(build.binary("<", var, loop.stop), (add,), loop.span)
                    iteration, initial = (
                        (keep, *substitute_body(adding, {var: ahead})),
                        build.cast(first.value, total.dtype),
                    )
                count = analyzer.index(build.add(loop.stop, 1))
                if not is_among(count, target.buffer.shape):  # which has room for the first
                    count = analyzer.index(build.add(extent_of(loop), 1))
                sums = build.loop(ahead, count, iteration, loop.span)
                return Alloc(total.buffer, first.span), Store(total, initial, first.span), sums
    return None


def in_global_memory(body: Body) -> Body | None:
    """Move what a body declares to where its kernels can share it. A layout that reads memory cannot be moved."""
    made: list[Stmt] = []
    moved: Substitution = {}
    for stmt in body:
        if isinstance(stmt, Alloc) and stmt.buffer.space != "global":
            moved[stmt.buffer] = replace(stmt.buffer, scope="global", hints={})
        (stmt,) = substitute_body((stmt,), moved)
        if isinstance(stmt, Let) and reads_memory(stmt.value):  # which the host cannot
            cell = moved[stmt.var] = Access(
                Buffer(stmt.var.name, stmt.var.dtype, (build.ONE,)), (build.ZERO,), stmt.span
            )
            made += [Alloc(cell.buffer, stmt.span), Store(cell, stmt.value, stmt.span)]
        else:
            made.append(stmt)
    buffers = (stmt.buffer for stmt in walk(made) if isinstance(stmt, (Alloc, View)))
    return None if any(reads_memory(each) for buffer in buffers for each in buffer.layout) else tuple(made)
