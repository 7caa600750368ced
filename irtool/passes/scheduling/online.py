"""Merges two reductions over a row into one online reduction, which saves a pass over it.

`sum(exp(x - max(x)))` and `sum((x - mean(x)) ** 2)` each wait for an earlier reduction. But both follow from a state
that can be kept while that one runs: a maximum with the sum relative to it, or a mean with the squares around it.
`merge_passes` makes that change. `as_two_passes` undoes it where it was written by hand, element by element, so that
the scheduler can choose.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import pairwise, permutations
from typing import Final

from irtool.analysis.accesses import written
from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.equal import abstracted, same_expr
from irtool.ir.nodes import Access, Block, Body, Buffer, Call, Const, Expr, For, Let, Reducer, Stmt, Store, Var
from irtool.ir.traverse import is_larger, map_parts, replace, substitute
from irtool.ir.types import FLOAT32, FLOAT64, DType
from irtool.passes.scheduling.row_programs import RowProgram, RowStage, RowStmt, registers_set, statements_of
from irtool.passes.statements import emit_let
from irtool.reduction.composites import VARIANCE, merging_fold, state_types
from irtool.reduction.merges import POWERS, rescaled_sum
from irtool.reduction.reducers import Fold, fresh_fields, plain_operators
from irtool.reduction.symbolic_update import SymbolicUpdate

_LARGEST_SCALAR: Final = 40  # nodes
_REALS: Final = (FLOAT32, FLOAT64)


def merge_passes(program: RowProgram) -> RowProgram:
    """Merge each pass that has only such sums into the one before it."""
    items = list(program.items)
    for first, second in pairwise(at for at, item in enumerate(items) if isinstance(item, tuple)):
        earlier, later = items[first], items[second]
        assert isinstance(earlier, tuple) and isinstance(later, tuple)
        merger = _Merger(program, earlier, items[first + 1 : second])
        found = [each for stage in later if (each := merger.online(stage))]
        if len(found) == len(later) and not any(each.is_scan for each in earlier):
            items[second : second + 1] = [store for _, store in found]
            items[first : first + 1] = [*merger.pivots, (*earlier, *(stage for stage, _ in found))]
            cells = [target for stage, _ in found if stage.fold for target in stage.fold.targets]
            new = tuple(cell.buffer for cell in (*cells, *(each.target for each in merger.pivots)))
            return merge_passes(replace(program, items=tuple(items), registers=program.registers + new))
    return program


class _Merger:
    """`earlier` is a pass, and `between` the statements on scalars after it. Those make the `late` registers.

    `pivots` gathers what must come before that pass.
    """

    def __init__(self, program: RowProgram, earlier: tuple[RowStage, ...], between: Sequence[RowStmt]) -> None:
        self.length = program.length
        self.late = registers_set(earlier).union(*map(registers_set, between))
        self.between = between
        self.start = {loop.var: loop.start for loop in program.inner_nest}
        self.stored = set[Buffer]().union(*(written(statements_of(each)) for each in program.passes))
        self.pivots: list[Store] = []
        self.reductions = [
            each
            for fold in (stage.fold for stage in earlier if stage.fold and stage.fold.condition is build.TRUE)
            for each in zip(plain_operators(fold.reducer) or (), fold.targets, fold.operands, strict=False)
        ]

    def online(self, stage: RowStage) -> tuple[RowStage, Store] | None:
        """Return a stage for the earlier pass, and the statement that then gives the sum."""
        fold = stage.fold
        if stage.body or not fold or fold.condition is not build.TRUE or plain_operators(fold.reducer) != ["+"]:
            return None
        (target,), (term,) = fold.targets, fold.operands
        match term:
            case Call(op, (Call("-", (x, peak)),)) if op in POWERS and self._is_result("max", x, self._resolved(peak)):
                made, total = _powers(op, fold, x, peak)
            case Call("*", (Call("-", (x, centre)) as gap, again)) if same_expr(gap, again) and self._is_mean(
                x, centre
            ):
                # Relative to its first element, a row's running mean is small, and so is the error in that.
                pivot = build.register(f"{target.buffer.stem}_pivot", x.dtype)
                self.pivots.append(Store(pivot, self._unless_empty(substitute(x, self.start)), target.span))
                made, total = _squares(
                    fold, build.sub(x, pivot), build.sub(centre, pivot), build.int_value(self.length)
                )
            case _:
                return None
        total = self._unless_empty(total)
        return made, Store(target, build.cast(_sum((*fold.initial, total)), target.dtype), target.span)

    def _unless_empty(self, value: Expr) -> Expr:
        return build.if_then_else(build.binary(">", self.length, 0), value, build.const(0, value.dtype))

    def _resolved(self, scalar: Expr) -> Expr:
        """Return a value in terms of the registers as the earlier pass left them."""
        for stmt in reversed(self.between):
            if isinstance(stmt, Store):
                staged = Var("held", stmt.target.dtype)
                scalar = substitute(abstracted(scalar, [(stmt.target, staged)]), {staged: stmt.value})
            elif registers_set(stmt) & scalar.uses:
                return build.ZERO
            if is_larger(_LARGEST_SCALAR, scalar):
                return build.ZERO
        return scalar

    def _is_result(self, op: str, x: Expr, scalar: Expr) -> bool:
        """Tell whether the earlier pass reduces `x` to a scalar. Then an infinite `x` gives NaN in either form."""
        if x.dtype not in _REALS or not self.late.isdisjoint(x.uses):
            return False
        if isinstance(x, Call) and isinstance(scalar, Call) and x.op == scalar.op == "cast" and op == "max":
            x, scalar = x.args[0], scalar.args[0]
        return any(
            own == op and same_expr(target, scalar) and same_expr(operand, x)
            for own, target, operand in self.reductions
        )

    def _is_mean(self, x: Expr, centre: Expr) -> bool:
        """Around a centre that is no quotient, a sum of whole numbers is exact, and must stay so."""
        if self.stored & x.uses:  # the pivot is read by threads that do not own it
            return False
        match self._resolved(centre):
            case Call("/", (total, count)) if count.uses <= self.length.uses:
                return self._is_result("+", x, total)
            case Call("*", (total, Const(share)) | (Const(share), total)) if 0 < share < 1:
                return self._is_result("+", x, total)
        return False


def _sum(terms: Iterable[Expr]) -> Expr:
    return reduce(build.add, terms)


def _registers(names: Sequence[str], dtypes: Sequence[DType], target: Access) -> tuple[Access, ...]:
    """Return the fields of a state that stands for a target."""
    return tuple(Access(cell.buffer, cell.indices, target.span) for cell in map(build.register, names, dtypes))


def _powers(op: str, plain: Fold, x: Expr, peak: Expr) -> tuple[RowStage, Expr]:
    """The state's maximum is never below the lowest finite number, so elements of minus infinity add 0 and not NaN."""
    (target,), dtype = plain.targets, x.dtype
    lowest, (left, right) = build.const(dtype.lowest, dtype), fresh_fields([dtype, dtype])
    is_kept = build.apply(">=", left[0], right[0])
    lower, higher = (build.select(is_kept, a[1], b[1]) for a, b in ((right, left), (left, right)))
    factor = build.apply(op, build.sub(build.const(0, dtype), build.absolute(build.sub(left[0], right[0]))))
    combined = build.apply("max", left[0], right[0]), build.add(higher, build.mul(lower, factor))
    own, total = _registers([f"{target.buffer.stem}_{suffix}" for suffix in ("peak", "scaled")], [dtype] * 2, target)

    def summary(terms: Sequence[Expr], body: list[Stmt]) -> tuple[Expr, ...]:
        top = emit_let("peak", reduce(partial(build.apply, "max"), terms, lowest), body, target.span)
        return top, _sum(build.apply(op, build.sub(term, top)) for term in terms)

    fold = Fold((own, total), Reducer(left, right, combined, (lowest, build.const(0, dtype))), (x,), build.TRUE, ())
    fold = replace(fold, init_spans=plain.init_spans)
    return RowStage(fold=fold, summary=summary), build.mul(total, build.apply(op, build.sub(own, peak)))


def _squares(plain: Fold, x: Expr, centre: Expr, length: int | None) -> tuple[RowStage, Expr]:
    (target,), dtypes = plain.targets, state_types(VARIANCE, x.dtype, x.dtype, length)
    merging = merging_fold(VARIANCE, target, tuple(build.const(0, each) for each in dtypes))
    mean, squares, count = cells = _registers(merging.field_names, dtypes, target)

    def summary(terms: Sequence[Expr], body: list[Stmt]) -> tuple[Expr, ...]:
        share = build.const(1 / len(terms), x.dtype)  # a power of two
        own = emit_let("mean", _sum(build.mul(term, share) for term in terms), body, target.span)
        gaps = [build.sub(term, own) for term in terms]
        return own, _sum(map(build.mul, gaps, gaps)), build.const(len(terms), dtypes[2])

    gap = build.sub(mean, centre)
    total = build.add(squares, build.mul(build.cast(count, x.dtype), build.mul(gap, gap)))
    fold = replace(merging, targets=cells, operands=(x,), finish=(), init_spans=plain.init_spans)
    return RowStage(fold=fold, summary=summary), total


def as_two_passes(body: Body) -> Body:
    """Split each loop that keeps a running maximum, and rescales a sum of powers from 0 to it, into one for each."""
    made: list[Stmt] = []
    for stmt in body:
        stmt = map_parts(stmt, None, as_two_passes)
        made += (isinstance(stmt, For) and _split(stmt, made)) or (stmt,)
    return tuple(made)


def _split(loop: For, before: list[Stmt]) -> Body:
    if any(not isinstance(each, (Let, Store)) for each in loop.body) or len(written(loop.body)) != 2:
        return ()
    with suppress(Diagnostic):
        symbolic = SymbolicUpdate(Block("", (), None, None, None, {}, (), (), loop.body, loop.span))
        fields = zip(symbolic.targets, symbolic.state, symbolic.run(loop.body, list(symbolic.state), {}), strict=True)
        fixed = loop.stop.uses.union(*(index.uses for each in symbolic.targets for index in each.indices))
        if len(symbolic.targets) != 2 or fixed & {loop.var, *symbolic.storages} or build.int_value(loop.start) != 0:
            return ()
        for (peak, old_peak, higher), (total, old_total, update) in permutations(fields):
            found = rescaled_sum(old_peak, higher, old_total, update, set(symbolic.state))
            start = _constant_start(total, before) if found and total.dtype in _REALS else None
            if found and not found.weight and start and start.value == 0:
                return _two_loops(loop, peak, total, found.power, found.element, _constant_start(peak, before))
    return ()


def _constant_start(cell: Access, before: list[Stmt]) -> Const | None:
    last = next((stmt for stmt in reversed(before) if cell.buffer.storage in written((stmt,))), None)
    is_fixed = all(isinstance(each, Var) for index in cell.indices for each in index.uses)
    is_set = is_fixed and isinstance(last, Store) and same_expr(last.target, cell)
    return last.value if is_set and isinstance(last, Store) and isinstance(last.value, Const) else None


def _two_loops(loop: For, peak: Access, total: Access, op: str, x: Expr, start: Const | None) -> Body:
    """As written, the sum is NaN if the first maximum is minus infinity. That stays so."""
    span, again = loop.span, Var(loop.var.name, loop.var.dtype)
    first = build.apply("max", peak, substitute(x, {loop.var: loop.start}))
    zero = build.if_then_else(build.binary(">", loop.stop, 0), build.sub(first, first), build.const(0, total.dtype))
    power = build.apply(op, build.sub(substitute(x, {loop.var: again}), peak))
    return (
        *([] if start and abs(start.value) <= total.dtype.highest else [Store(total, zero, span)]),
        replace(loop, body=(Store(peak, build.apply("max", peak, x), span),)),
        replace(loop, var=again, body=(Store(total, build.add(total, power), span),)),
    )
