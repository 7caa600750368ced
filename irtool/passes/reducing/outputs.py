"""Computes the output elements that a thread updates in one run of a reduction's loops, and loops over them.

Starting a reduction and finishing it are both loops over those elements. Usually each loop either picks the
output or is reduced, and those that pick it are simply repeated. A thread loop may do both if its digits do, as in
`t // 8` and `t % 8`. Any other mixture gets a table, with a slot for each element that the loops can reach.
"""

from collections.abc import Iterable, Set
from itertools import product, starmap

from irtool.analysis.accesses import MemoryAccess, reads_local, written
from irtool.analysis.control import conditions, controls
from irtool.analysis.dependence import carriers, may_overlap
from irtool.analysis.effects import sources, targets_in
from irtool.analysis.kernels import is_bound
from irtool.analysis.thread_groups import digit_of
from irtool.arith.regions import find_region
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import surely
from irtool.ir.nodes import NOTHING, Access, Alloc, Body, Buffer, Call, Const, Expr, For, Stmt, Var, While
from irtool.ir.traverse import (
    Substitution,
    children,
    loads,
    reads_memory,
    replace,
    substitute,
    substitute_body,
    uses,
    walk,
)
from irtool.ir.types import INT32
from irtool.reduction.blocks import Reduction


class Outputs:
    """The outputs of one run of `root`, which is the block or a statement around it.

    `loops` visit them. `shape` is that of an array with a slot for each; `slot` indexes it in the block, and
    `own_slot` inside `loops`. `guard` says there whether the block ever updates the element; None if only running
    the loops can tell. `threads` are the thread variables, or their digits, that are reduced.
    """

    def __init__(self, reduction: Reduction, root: Stmt) -> None:
        self.reduction = reduction
        self.root = root
        self.path = () if root is reduction.block else reduction.above[reduction.above.index(root) :]
        self._inside = {root, *walk(children(root))}
        inner = [self._resolved(stmt) for stmt in self.path if isinstance(stmt, For)]
        serial = [loop for loop in inner if not is_bound(loop)]
        rows = [loop for loop in serial if loop.var in reduction.spatial and not build.is_single(loop)]
        self.reduction_loops = [loop for loop in serial if loop not in rows]
        """The serial loops that revisit each output."""
        self.loops = [loop for loop in inner if loop not in self.reduction_loops]
        self._first: Substitution = {}
        self._table: Substitution = {}
        reducing: list[Expr] = [loop.var for loop in reduction.thread_loops]
        self._varying = {*reducing, *(loop.var for loop in self.reduction_loops)}

        digits = self._reduced_digits()
        is_mixed = any(loop.var in reduction.reduced or self._varies(loop.start, loop.stop) for loop in rows)
        if digits is None or is_mixed or (rows and self._may_conflict(rows)):
            self.threads = reducing
            self._varying.update(loop.var for loop in rows)
            self._make_table([loop for loop in inner if is_bound(loop)])
            return
        self.threads = digits
        for loop in self.reduction_loops:
            self._first[loop.var] = substitute(loop.start, self._first)
        self.shape: tuple[Expr, ...] = tuple(build.sub(loop.stop, loop.start) for loop in rows)
        self.slot: tuple[Expr, ...] = tuple(build.sub(loop.var, loop.start) for loop in rows)
        self.own_slot = self.slot
        self.guard: Expr | None = self._find_guard()

    def _inlined(self, expr: Expr) -> Expr:
        """Write out axes and lets, but not those before `root` that read memory, which may since have changed."""
        reduction, values = self.reduction, {}
        for var in expr.uses:
            if isinstance(var, Var) and var in reduction.named:
                if not reads_memory(reduction.values[var]):
                    values[var] = reduction.values[var]
                elif reduction.named[var] in self._inside:
                    values[var] = build.cast(self._inlined(reduction.named[var].value), var.dtype)
        return substitute(expr, values)

    @property
    def _predicates(self) -> list[Expr]:
        """The conditions, inside `root`, under which the block runs."""
        block = self.reduction.block
        return list(map(self._inlined, conditions(self.path, block) + build.clauses(block.where)))

    def _resolved(self, loop: For) -> For:
        return replace(loop, start=self._inlined(loop.start), stop=self._inlined(loop.stop))

    def _varies(self, *exprs: Expr) -> bool:
        """Tell whether values may differ between the updates of one output."""
        for value in map(self.reduction.resolve, exprs):
            is_threads_own = self.reduction.thread_loops and reads_local(value)
            is_rewritten = reads_memory(value) and written((self.root,)) & value.uses
            if self._varying & value.uses or is_threads_own or is_rewritten:
                return True
        return False

    @property
    def slots(self) -> int | None:
        return build.int_product(self.shape)

    def at_output(self, expr: Expr) -> Expr:
        """Rewrite an expression of the block for use inside `loops`, as it is at the output's first update."""
        in_loops = self._inlined(substitute(expr, self._table))
        return self.reduction.analyzer.value(substitute(in_loops, self._first))

    def body_at_output(self, body: Body) -> Body:
        known = [var for var in (*self.reduction.values, *self._first) if any(var in uses(stmt) for stmt in body)]
        return substitute_body(body, {var: self.at_output(var) for var in known if isinstance(var, Var)})

    def _depends_on(self, expr: Expr, loops: Set[object]) -> bool:
        """Tell whether an expression depends on some loops other than through the spatial axes."""
        spatial = {axis.var for axis in self.reduction.spatial_axes}
        return any(loops & self.reduction.resolve(var).uses for var in expr.uses - spatial if isinstance(var, Var))

    def require_fixed(self, targets: Iterable[Access], initial: Iterable[Expr]) -> None:
        """Refuse targets that vary with the reduction, and initial values that do if its first iteration is unknown."""
        block = self.reduction.block
        revisiting = self.reduction.reduced | {loop.var for loop in self.reduction_loops if not build.is_single(loop)}
        for target in targets:
            if self._depends_on(target, revisiting):
                message = f"the element that `{block.name}` reduces into moves with its reduction"
                raise Diagnostic("illegal", message, target.span, help="index it with spatial axes only")
        if not self.guard and any(self._depends_on(value, self._varying) for value in initial):
            message = f"the T.init() of `{block.name}` depends on its reduction's loops"
            raise Diagnostic("unsupported", message, block.span, help="write it with spatial axes only")

    def require_one_round(self, loops: Iterable[For]) -> None:
        """Refuse to keep state outside a loop whose threads each take several of its iterations."""
        for loop in loops:
            outer = (
                next(each for each in self.reduction.loops if each.thread == loop.thread) if is_bound(loop) else loop
            )
            if outer.var is not loop.var and not surely(loop.stop, "<=", outer.stop):
                message = f"this loop of a reduction is wider than the one around it on {loop.thread}"
                raise Diagnostic("unsupported", message, loop.span, help="give both loops the same extent")

    def is_isolated(self, needs: Iterable[Expr]) -> bool:
        """Tell whether the rest of `root` keeps off the outputs, and leaves what `needs` read as it was."""
        block = self.reduction.flat_block
        pairs = zip(self.path, (*self.path[1:], self.reduction.block), strict=False)
        others = walk(child for parent, on_path in pairs for child in children(parent) if child is not on_path)
        outputs = targets_in(walk(block.init + block.body))
        tests = controls((*self.path, block))
        foreign_stores = targets_in(others)
        foreign = [*foreign_stores, *loads(*tests), *(load for stmt in others for load in sources(stmt))]
        needed = loads(*map(self._inlined, (*needs, *outputs)))
        allocated = {stmt.buffer for stmt in (*others, *block.buffers) if isinstance(stmt, Alloc)}
        if any(access.buffer.storage in allocated for access in needed):
            return False
        return not any(starmap(may_overlap, (*product(foreign, outputs), *product(foreign_stores, needed))))

    def _reduced_digits(self) -> list[Expr] | None:
        """Return what is reduced of each thread loop, or None if that is not a matter of digits."""
        reduction, found = self.reduction, list[Expr]()
        for loop in reduction.thread_loops:
            var, extent = loop.var, build.int_value(loop.stop) or 0
            self._first[var] = Const(0, var.dtype)
            if var not in reduction.spatial:
                found.append(var)
                continue
            forms = [reduction.analyzer.form(reduction.values[axis.var]) for axis in reduction.spatial_axes]
            atom, *more = {atom for form in forms for atom in form.terms if var in atom.uses} or {var}
            if more or not (match := digit_of(atom, {var: extent})):
                return None
            row = match[1]
            self._first[var] = build.cast(build.mul(atom, row.stride), var.dtype)
            if row.stride > 1:
                found.append(build.binary("%", var, row.stride))
            if row.span < extent:
                found.append(build.binary("//", var, row.span))
        return found

    def _find_guard(self) -> Expr | None:
        """If no update can run unless the first does, return the condition of the first."""
        reduction, analyzer = self.reduction, self.reduction.analyzer
        if any(isinstance(stmt, While) for stmt in self.path):
            return None
        starts = [loop.start for loop in self.reduction_loops if self._varies(loop.start)]
        if any(reads_memory(start) or not analyzer.grows_with(analyzer.form(start), self._varying) for start in starts):
            return None
        ranges = [build.binary("<", loop.start, loop.stop) for loop in self.reduction_loops]
        kept, looping = [], {*reduction.named, *(loop.var for loop in reduction.loops)}
        for test in (*ranges, *self._predicates):
            first = analyzer.simplify(substitute(test, self._first))
            is_varying = self._varies(test)
            if is_varying and build.int_value(first) != 1 and not self._is_monotone(test):
                return None
            # A symbolic size of 0 leaves the initial value, as an empty sum does.
            is_on_sizes = first.uses and looping.isdisjoint(first.uses) and not reads_memory(first)
            if not (is_on_sizes and (is_varying or test in ranges)):
                kept.append(first)
        return analyzer.simplify(build.all_of(kept))

    def _is_monotone(self, test: Expr) -> bool:
        analyzer = self.reduction.analyzer
        if not isinstance(test, Call) or reads_memory(self.reduction.resolve(test)) or not (gap := analyzer.gap(test)):
            return False
        signs = {"<": [1], ">": [-1]}.get(test.op[0], [1, -1])
        return all(analyzer.grows_with(gap, self._varying, sign) for sign in signs)

    def _carriers(self, loops: Set[Var], others: Set[object]) -> set[Var]:
        """Return those loops of which two iterations may reach one output, as `others` vary too."""
        reduction, analyzer = self.reduction, self.reduction.analyzer
        values = tuple(reduction.values[axis.var] for axis in reduction.spatial_axes)
        element = Access(Buffer("output", INT32, tuple(axis.stop for axis in reduction.spatial_axes)), values)
        forms = tuple(map(analyzer.form, values))
        with analyzer.scope():
            for test in self._predicates:
                if not reduction.reduced & test.uses:  # such as the guard of a ragged split
                    analyzer.assume(test)
            ref = MemoryAccess(element, True, reduction.block, (), (), analyzer.facts, forms)
        fixed = {var for var in element.uses if isinstance(var, Var)} - others - loops
        return carriers(analyzer, ref, ref, loops, fixed)

    def _may_conflict(self, rows: list[For]) -> bool:
        """Tell whether two iterations of the loops over outputs may reach the same one, in a thread or in two."""
        parallel = {loop.var for loop in self.reduction.loops if is_bound(loop)}
        return bool(self._carriers({loop.var for loop in rows}, parallel))

    def _require_independent(self, parallel: list[For]) -> None:
        """Refuse threads or blocks that are not reduced, and yet may meet at an output as the other loops run."""
        reduction = self.reduction
        values = [reduction.values[axis.var] for axis in reduction.spatial_axes]
        mixed = NOTHING.union(*(value.uses for value in values if self._varying & value.uses))
        suspects = {loop.var: loop.thread for loop in parallel if loop.var in mixed and not build.is_single(loop)}
        if axes := [suspects[var] for var in self._carriers(suspects.keys(), self._varying)]:
            message = f"iterations along {min(axes)} run at once, and may update the same element"
            raise Diagnostic(
                "unsupported", message, reduction.block.span, help="give each output to one thread or block"
            )

    def _make_table(self, bound: list[For]) -> None:
        reduction, analyzer = self.reduction, self.reduction.analyzer
        self._require_independent(
            [loop for loop in reduction.loops if is_bound(loop) and loop.var not in self._varying]
        )
        self.loops, self.guard = bound, None
        self._first = {loop.var: loop.start for loop in self.reduction_loops if build.is_single(loop)}
        shape, slot, own_slot = [], [], []
        for axis in reduction.spatial_axes:
            value = reduction.values[axis.var]
            if not self._varies(value):
                continue
            fixed = {symbol for symbol in value.uses if not isinstance(symbol, Buffer)} - self._varying
            region = find_region(analyzer, [(analyzer.form(value), ())], fixed)
            base, extent = self._inlined(axis.start), self._inlined(build.sub(axis.stop, axis.start))
            if region and region.extent <= (build.int_value(extent) or region.extent):
                base, extent = analyzer.expr(region.base, value.dtype), Const(region.extent, INT32)
            counter = Var(f"{axis.var.name}_slot", extent.dtype)
            self.loops.append(build.loop(counter, extent, (), axis.span))
            self._table[axis.var] = build.cast(build.add(base, counter), axis.var.dtype)
            self._first[axis.var] = self._table[axis.var]  # a loop that is its own axis may be met through another
            shape.append(extent)
            slot.append(analyzer.index(build.sub(self._inlined(axis.var), base)))
            own_slot.append(counter)
        self.shape, self.slot, self.own_slot = tuple(shape), tuple(slot), tuple(own_slot)
