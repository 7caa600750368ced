"""Finds the buffers that composite reductions update, with the types and the storage of each one's state."""

from collections import Counter

from irtool.analysis.kernels import is_bound
from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Block, Body, Buffer, Call, Expr, For, Function, Stmt, Store, While
from irtool.ir.operation import is_op
from irtool.ir.traverse import body_of, paths, reads_memory, replace, targets, walk
from irtool.ir.types import FLOAT64, DType
from irtool.ops.composite import STATE, is_composite
from irtool.ops.tile import TileReduction
from irtool.reduction.composites import (
    MAX_FLOAT32_TERMS,
    Update,
    best_of,
    element_fold,
    field_names,
    merged_folds,
    merging_fold,
    state_types,
    unless_empty,
)
from irtool.reduction.reducers import Fold
from irtool.target.devices import CPU, Target


def composite_call(stmt: Stmt) -> Call | None:
    """Return the composite update that a statement is."""
    return stmt.value if isinstance(stmt, Store) and isinstance(stmt.value, Call) and is_composite(stmt.value) else None


def destinations_in(body: Body) -> list[Buffer]:
    """Return the buffer of each composite update in a body."""
    return [stmt.target.buffer for stmt in walk(body) if isinstance(stmt, Store) and composite_call(stmt)]


def _updates(body: Body) -> list[tuple[Store, Call, Body]]:
    return [
        (stmt, call, above) for stmt, above in paths(body) if isinstance(stmt, Store) and (call := composite_call(stmt))
    ]


def _merged(call: Call) -> Access | None:
    match call.args[1]:
        case Call(op, (Access() as partial,)) if op == STATE.name:
            return partial
    return None


def live_states(body: Body) -> set[Buffer]:
    """Return the destinations whose states must last: `T.state` reads them, or another update goes on with them."""
    updates, counts = _updates(body), Counter(destinations_in(body))
    merged = {partial.buffer for _, call, _ in updates if (partial := _merged(call))}
    repeated = [(stmt, above) for stmt, _, above in updates if counts[stmt.target.buffer] > 1]
    return merged | {stmt.target.buffer for stmt, above in repeated if not _has_own_start(stmt, above, body)}


def _has_own_start(update: Store, above: Body, top: Body) -> bool:
    """Tell whether a store surely starts an update's element, with no other update to its buffer in between."""
    target = update.target
    for stmt, parent in zip((update, *above[::-1]), (*above[::-1], None), strict=True):
        body = body_of(stmt, parent) if parent else top
        for earlier in body[body.index(stmt) :: -1]:
            if destinations_in((earlier,)).count(target.buffer) > (earlier is stmt):
                return False
            if isinstance(earlier, Store) and earlier is not update and same_expr(earlier.target, target):
                return not any(map(reads_memory, target.indices))
    return False


def _runs(above: Body, is_serial: bool = False) -> int | None:
    """Return the most times that loops can update one element; or that one thread can."""
    loops = [each for each in above if isinstance(each, (For, While)) and not (is_serial and is_bound(each))]
    return build.int_product(build.sub(each.stop, each.start) if isinstance(each, For) else None for each in loops)


class Destinations:
    """`kept` gives the buffers for the fields of a state that must last beyond one reduction's loops."""

    def __init__(self, function: Function, target: Target) -> None:
        statements = list(paths(function.body))
        updates = _updates(function.body)
        started = {each.buffer.storage for stmt, _ in statements if not composite_call(stmt) for each in targets(stmt)}
        self.firsts: dict[Buffer, tuple[Stmt, str]] = {}
        self.kept: dict[Buffer, tuple[Buffer, ...]] = {}
        self.types: dict[Buffer, tuple[DType, ...]] = {}
        self.views: dict[Buffer, Span | None] = {}
        """The views that are stored through, each with one such store."""
        for stmt, _ in statements:
            self.views |= {each.buffer: stmt.span for each in targets(stmt) if each.buffer.base}
        for stmt, call, _ in updates:
            self._require_sound(stmt, call.op, started)
        for stmt, call, above in updates:
            buffer, element = stmt.target.buffer, call.args[1].dtype
            if not _merged(call):
                is_only = sum(each.target.buffer is buffer for each, _, _ in updates) == 1
                # Only the loops that the element's index does not follow can come back to it.
                iterations = _runs(_revisiting(above, stmt), is_serial=True)
                is_long = iterations > MAX_FLOAT32_TERMS if iterations is not None else target == CPU
                element = FLOAT64 if is_long and not best_of(call.op) else element
                self._widen(stmt, state_types(call.op, buffer.dtype, element, _runs(above) if is_only else None))
        merges = [(stmt, call.op, partial) for stmt, call, _ in updates if (partial := _merged(call))]
        for stmt, op, partial in merges:
            for tile, _ in statements:
                if is_op(tile, TileReduction) and tile.op.combiner == op and tile.target.buffer is partial.buffer:
                    message = f"`T.reduce` keeps no state in `{partial.buffer.name}`, only its result"
                    advice = f"reduce into it with `T.{op}`"
                    raise Diagnostic("unsupported", message, partial.span, also=[(tile.span, "")], help=advice)
            if self.firsts.get(partial.buffer, (stmt, ""))[1] != op:
                message = f"`{partial.buffer.name}` is not the destination of a `T.{op}`, so it has no such state"
                raise Diagnostic("illegal", message, partial.span, help="without T.state, its value is one element")
        for stmt, op, partial in merges * len(merges):
            if partial.buffer in self.types:
                self._widen(stmt, state_types(op, stmt.target.dtype, self.types[partial.buffer][0], None))
        for stmt, _, partial in merges:
            if partial.buffer not in self.types:
                raise Diagnostic("illegal", f"no element ever reaches the state of `{partial.buffer.name}`", stmt.span)
            self.keep(partial.buffer)

    def _require_sound(self, stmt: Store, op: str, started: set[Buffer]) -> None:
        buffer = stmt.target.buffer
        first, kind = self.firsts.setdefault(buffer, (stmt, op))
        if kind != op:
            message = f"`{buffer.name}` is the destination of both `T.{kind}` and `T.{op}`"
            raise Diagnostic("illegal", message, stmt.span, also=[(first.span, "the other")], help="give each a buffer")
        if buffer.storage not in started:
            message = f"nothing starts this reduction into `{buffer.name}`"
            raise Diagnostic("illegal", message, stmt.span, help="store to it first, in `with T.init():`")
        if buffer.base:
            raise Diagnostic("unsupported", f"`T.{op}` cannot reduce into a view", stmt.span)

    def _widen(self, stmt: Store, types: tuple[DType, ...]) -> None:
        buffer = stmt.target.buffer
        known = self.types.get(buffer, types)
        if known[0].kind != types[0].kind:
            message = f"`{buffer.name}` is the index of the best of both {known[0]} and {types[0]} values"
            raise Diagnostic("type", message, stmt.span, help="convert them to one type")
        self.types[buffer] = tuple(max(pair, key=lambda dtype: dtype.bits) for pair in zip(known, types, strict=True))

    def keep(self, buffer: Buffer) -> None:
        """A view that is stored through gets views of the fields, which are laid out as the destination is."""
        if buffer in self.kept:
            return
        views = [view for view in self.views if view.storage is buffer]
        strides, offset = (buffer.strides, buffer.offset) if views else ((), None)
        self.kept[buffer] = tuple(
            Buffer(f"{buffer.stem}_{field}", dtype, buffer.shape, buffer.scope, None, strides, offset)
            for field, dtype in zip(field_names(self.firsts[buffer][1]), self.types[buffer], strict=True)
        )
        for view in views:
            if view.dtype.scalar.bits != buffer.dtype.bits:
                message = f"this would start the reduction into `{buffer.name}` afresh, but has another width"
                raise Diagnostic("unsupported", message, self.views[view], help=f"store to it as {buffer.dtype}")
            self.kept[view] = tuple(
                replace(view, name=f"{each.name}_view", dtype=each.dtype.with_lanes(view.dtype.lanes), base=each)
                for each in self.kept[buffer]
            )

    def state_of(self, element: Access) -> tuple[Access, ...]:
        return tuple(Access(each, element.indices, element.span) for each in self.kept[element.buffer])

    def identity(self, buffer: Buffer) -> tuple[Expr, ...]:
        zeros = tuple(build.const(0, dtype) for dtype in self.types[buffer])
        return merging_fold(self.firsts[buffer][1], Access(buffer, ()), zeros).reducer.identity

    def _fold_of(self, target: Access, call: Call) -> Fold:
        types = self.types[target.buffer]
        if partial := _merged(call):
            return merging_fold(call.op, target, tuple(map(build.cast, self.state_of(partial), types)))
        return element_fold(call.op, target, call.args[1], call.args[-1], types)

    def fold(self, target: Access, updates: list[Update], resumes: bool = False) -> Fold:
        """Return the updates of one element as a fold. One that `resumes` starts from the kept state."""
        fold = merged_folds([(self._fold_of(target, call), test) for call, test in updates])
        if target.buffer in self.kept:
            state = self.state_of(target)
            finish = (*(unless_empty(fold, target) if resumes else fold).finish, *fold.reducer.left)
            fold = replace(fold, targets=(target, *state), finish=finish, initial=state if resumes else ())
        return fold


def _revisiting(above: Body, store: Store) -> Body:
    """Leave out the loops whose variable, or a block's axis that is bound to just that, indexes the target."""
    axes: dict[Expr, Expr] = {axis.var: axis.value for each in above if isinstance(each, Block) for axis in each.axes}
    picking = {axes.get(index, index) for index in store.target.indices}
    return tuple(each for each in above if not (isinstance(each, For) and each.var in picking))
