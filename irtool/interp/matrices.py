"""Translates the matrix instructions. Each lane moves its own elements, and a warp's product is one NumPy call."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Final

import numpy as np

from irtool.diagnostics import Diagnostic
from irtool.interp import accesses
from irtool.interp.expressions import Translator
from irtool.interp.numerics import Array
from irtool.interp.points import Action, Evaluator, Points, Values, mapped
from irtool.interp.products import multiplied
from irtool.ir import build
from irtool.ir.nodes import Access, Expr, Intrinsic, Var
from irtool.ir.types import BOOL, FLOAT32, INT32, INT64, UINT64, DType
from irtool.ops.mma import ACCUMULATOR_TILE, LOGICAL_ACCUMULATOR, LaneLayout, LoadMatrix, Mma, StoreMatrix
from irtool.ops.pointer import LANES, PointerOp
from irtool.ops.wgmma import WARPGROUP, Wgmma, matrix_address
from irtool.ops.wmma import FillFragment, MoveFragment, MultiplyFragments, WmmaOp

_LANE: Final = np.arange(LANES)
_TF32_BITS: Final = np.uint32(0xFFFF_E000)


def translate(translator: Translator, stmt: Intrinsic[PointerOp]) -> Action:
    """Each pointer must be an element of a flat view."""
    instruction = _Instruction(translator, stmt)
    match op := stmt.op:
        case FillFragment():
            action = instruction.fill(op)
        case MoveFragment():
            action = instruction.move(op)
        case MultiplyFragments():
            fragments = op.fragments(stmt, translator.state.program.fragment_types)
            action = instruction.multiply("dabc", [each.layout for each in fragments])
        case Mma():
            a, b, c = op.product(stmt).layouts
            action = instruction.multiply("cabc", [c, a, b, c], bool(stmt.options["saturate"]))
        case LoadMatrix():
            action = instruction.load_matrices(op)
        case StoreMatrix():
            action = instruction.store_matrices(op)
        case Wgmma():
            action = instruction.multiply_in_warpgroup(op)
        case _:
            raise AssertionError(f"{op.name} is no matrix instruction")

    def run(points: Points) -> None:
        instruction.require_whole_warps(points)
        translator.state.budget.spend(instruction.work, points.size, stmt.span)
        action(points)

    return run


class _Operand:
    """`count` elements for each lane, at offsets from a pointer. Their values have the shape (count, threads)."""

    def __init__(self, translator: Translator, first: Access, count: int, start: Expr | None = None) -> None:
        self.count, self.offsets = count, Var("offsets", INT64.with_lanes(count))
        index = build.add(build.cast(start or first.indices[0], self.offsets.dtype), self.offsets)
        self.access = Access(first.buffer, (index,), first.span)
        self.translator = translator

    def _bind(self, points: Points, offsets: Array) -> None:
        points.values[self.offsets] = offsets if self.count > 1 else offsets[0], None

    def loader(self, offsets_of: Callable[[Points], Array]) -> Evaluator:
        load = self.translator.value(self.access)

        def run(points: Points) -> Values:
            self._bind(points, offsets_of(points))
            (data, poison), shape = load(points), (self.count, points.size)
            return np.broadcast_to(data, shape), None if poison is None else np.broadcast_to(poison, shape)

        return run

    def storer(self, offsets_of: Callable[[Points], Array]) -> Callable[[Points, Values], None]:
        store = accesses.storer(self.translator, self.access)

        def run(points: Points, values: Values) -> None:
            self._bind(points, offsets_of(points))
            store(points, values if self.count > 1 else mapped(values, lambda each: each.reshape(-1)))

        return run


class _Instruction:
    def __init__(self, translator: Translator, stmt: Intrinsic[PointerOp]) -> None:
        self.translator, self.stmt, self.op = translator, stmt, stmt.op
        self.arithmetic = translator.state.arithmetic
        self.work = 0
        """As in a statement for each element that a lane moves."""
        self._alike: list[Callable[[Points], Array]] = []
        """What must have one value in all of a warp's lanes."""

    def _fault(self, points: Points, problem: str, flags: Array) -> Diagnostic:
        return points.fault("bad-shuffle", f"`T.{self.op.names[0]}` {problem}", self.stmt.span, flags)

    def require_whole_warps(self, points: Points) -> None:
        grid = points.grid
        if grid.extents["threadIdx.x"] == 1 and grid.block_size % LANES:
            message = f"`T.{self.op.names[0]}` needs a warp, but this kernel has no loop over threadIdx.x"
            raise Diagnostic("unsupported", message, self.stmt.span)
        is_whole = points.is_everyone and grid.block_size % LANES == 0
        if not is_whole and (is_short := np.bincount(points.warps)[points.warps] != LANES).any():
            raise self._fault(points, f"is reached by only some of a warp's {LANES} lanes", is_short)
        for value_of in self._alike:
            by_warp = points.each(value_of(points)).reshape(-1, LANES)
            if (differs := by_warp != by_warp[:, :1]).any():
                raise self._fault(points, "has other operands in some of a warp's lanes", differs.ravel())

    def _first(self, name: str) -> Access:
        return self.stmt.accesses[self.op.pointers.index(name)]

    def _operand(self, name: str, count: int, start: Expr | None = None) -> _Operand:
        self.work += count
        if isinstance(self.op, WmmaOp):
            self._alike.append(self.translator.index(self._first(name).indices[0]))
        return _Operand(self.translator, self._first(name), count, start)

    def _registers(self, name: str, count: int) -> tuple[_Operand, Callable[[Points], Array]]:
        """Of a wmma fragment, each lane's copy of the buffer holds only that lane's part."""
        first, slots = self._first(name), np.arange(count)[:, None]
        if first.buffer.storage.scope != LOGICAL_ACCUMULATOR:
            return self._operand(name, count), lambda points: slots
        if len(shape := first.buffer.storage.shape) != 2:
            raise self.op.unsupported(self.stmt, f"a `{LOGICAL_ACCUMULATOR}` that is no matrix")
        start_of, columns_of, tile = *map(self.translator.index, (first.indices[0], shape[1])), ACCUMULATOR_TILE

        def in_matrix(points: Points) -> Array:
            (number, slot), columns = divmod(start_of(points) + slots, tile.slots), columns_of(points)
            (down, across), (row, column) = divmod(number, columns // tile.columns), tile.position(points.lanes, slot)
            return np.asarray((down * tile.rows + row) * columns + across * tile.columns + column)

        return self._operand(name, count, build.ZERO), in_matrix

    def _loader(self, name: str, count: int) -> Evaluator:
        operand, offsets_of = self._registers(name, count)
        return operand.loader(offsets_of)

    def _storer(self, name: str, count: int) -> Callable[[Points, Values], None]:
        operand, offsets_of = self._registers(name, count)
        return operand.storer(offsets_of)

    def _aligner(self, name: str) -> Callable[[Points], None]:
        first, touched = self._first(name), self.op.footprint(self.stmt, name)
        assert touched is not None
        size, findings = touched.dtype.bytes, self.translator.state.findings
        parts = {"starts at": (first.indices[0], touched.alignment), "has a stride of": (touched.stride, 16)}
        checks = [(what, self.translator.index(expr), unit) for what, (expr, unit) in parts.items()]

        def check(points: Points) -> None:
            for what, value_of, unit in checks:
                if (flags := (values := value_of(points) * size) % unit != 0).any():
                    bytes_ = points.at(values, points.first(flags))
                    message = (
                        f"this matrix in `{first.buffer.name}` {what} {bytes_} bytes, which is no multiple of {unit}"
                    )
                    advice = "a GPU faults on that"
                    findings.add(points.fault("out-of-bounds", message, self.stmt.span, flags, help=advice))

        return check

    def fill(self, op: FillFragment) -> Action:
        fragment = op.fragment(self.stmt)
        value_of = self.translator.value(build.cast(op.arg(self.stmt, "value"), fragment.dtype))
        store = self._storer("fragment", fragment.layout.slots)
        return lambda points: store(points, value_of(points))

    def move(self, op: MoveFragment) -> Action:
        layout, stride_of = op.fragment(self.stmt).layout, self.translator.index(op.arg(self.stmt, "stride"))
        major, minor = _positions(layout)[:: 1 if op.order(self.stmt) == "row" else -1]
        matrix, check = self._operand("matrix", layout.slots), self._aligner("matrix")
        self._alike.append(stride_of)

        def offsets_of(points: Points) -> Array:
            check(points)
            return np.asarray(major[:, points.lanes] * stride_of(points) + minor[:, points.lanes])

        if op.is_store:
            load, store = self._loader("fragment", layout.slots), matrix.storer(offsets_of)
        else:
            load, store = matrix.loader(offsets_of), self._storer("fragment", layout.slots)
        return lambda points: store(points, load(points))

    def load_matrices(self, op: LoadMatrix) -> Action:
        """A row counts as read by the lane that points at it."""
        layout, is_transposed, touched = (
            op.layout(self.stmt),
            self.stmt.options["trans"],
            op.footprint(self.stmt, "src"),
        )
        rows, check = layout.rows * layout.columns // touched.columns, self._aligner("src")
        load = self.translator.value(self._row("src", touched.columns))
        store = self._storer("dst", layout.slots)

        def run(points: Points) -> None:
            pointing = points.where(points.lanes < rows)
            check(pointing)

            def spread(values: Array) -> Array:
                matrices = np.broadcast_to(values, (touched.columns, pointing.size)).T.reshape(
                    -1, rows, touched.columns
                )
                return _by_lane(matrices.swapaxes(1, 2) if is_transposed else matrices, layout)

            store(points, mapped(load(pointing), spread))

        return run

    def store_matrices(self, op: StoreMatrix) -> Action:
        """A row counts as written by the lane that points at it."""
        layout, columns, check = op.layout(self.stmt), op.footprint(self.stmt, "dst").columns, self._aligner("dst")
        values_of = self.translator.value(build.pick(tuple(op.elements(self.stmt)), range(layout.slots)))
        store = accesses.storer(self.translator, self._row("dst", columns))
        self.work += layout.slots

        def rows(values: Array) -> Array:
            matrices = _by_warp(values, layout)
            return (matrices.swapaxes(1, 2) if self.stmt.options["trans"] else matrices).reshape(-1, columns).T

        def run(points: Points) -> None:
            check(pointing := points.where(points.lanes < layout.rows * layout.columns // columns))
            store(pointing, mapped(values_of(points), rows))

        return run

    def _row(self, name: str, columns: int) -> Access:
        first = self._first(name)
        return Access(first.buffer, (build.ramp(first.indices[0], build.ONE, columns),), first.span)

    def _described(self, op: Wgmma, name: str, layout: LaneLayout) -> Evaluator:
        """The operand is an element of shared memory whose index is the descriptor. Each lane loads as for `mma`."""
        first, along, depth, descriptor = self._first(name), Var("along", INT32), Var("depth", INT32), Var("d", UINT64)
        descriptor_of, size = self.translator.defined(first.indices[0], "a descriptor"), first.dtype.bytes
        address_of = self.translator.index(
            matrix_address(descriptor, along, depth, size, op.is_k_major(self.stmt, name))
        )
        rows, depths = (each.astype(np.int32) for each in _positions(layout)[:: 1 if name == "a" else -1])
        self._alike.append(descriptor_of)

        def offsets_of(points: Points) -> Array:
            above = (
                (points.ids % points.grid.block_size % WARPGROUP // LANES * layout.rows).astype(np.int32)
                if name == "a"
                else 0
            )
            points.values[along], points.values[depth] = (
                (rows[:, points.lanes] + above, None),
                (depths[:, points.lanes], None),
            )
            points.values[descriptor] = descriptor_of(points), None
            return address_of(points) // size

        return self._operand(name, layout.slots, build.ZERO).loader(offsets_of)

    def multiply_in_warpgroup(self, op: Wgmma) -> Action:
        a, b, c = op.product(self.stmt).layouts
        left = self._described(op, "a", a) if "a" in op.described else self._loader("a", a.slots)
        right, load_sums = self._described(op, "b", b), self._loader("c", c.slots)
        accumulates = self.translator.defined(build.cast(op.arg(self.stmt, "accumulates"), BOOL), "a product's scale")
        self._alike.append(accumulates)

        def negated(points: Points) -> Values:
            data, poison = right(points)
            return -data, poison

        def sums(points: Points) -> Values:
            values, are_kept = load_sums(points), accumulates(points)
            return (
                values if are_kept.all() else mapped(values, lambda each: np.where(are_kept, each, each.dtype.type(0)))
            )

        action = self.multiply("cabc", [c, a, b, c], loads=[left, negated if op.is_negated(self.stmt) else right, sums])

        def run(points: Points) -> None:
            groups = points.ids - points.ids % points.grid.block_size % WARPGROUP
            if (is_short := np.bincount(groups)[groups] != WARPGROUP).any():
                raise self._fault(points, f"is reached by only some of a warpgroup's {WARPGROUP} threads", is_short)
            action(points)

        return run

    def multiply(
        self, names: str, layouts: list[LaneLayout], saturates: bool = False, loads: Sequence[Evaluator] = ()
    ) -> Action:
        """The names and layouts are those of the result, the two factors and the addend, which `loads` may give."""
        store, dtype = self._storer(names[0], layouts[0].slots), self._first(names[0]).dtype
        loads = loads or [self._loader(name, layout.slots) for name, layout in zip(names[1:], layouts[1:], strict=True)]
        is_truncated = self._first("a").dtype is FLOAT32 and not self.arithmetic.is_wide

        def multiply(a: Array, b: Array, c: Array) -> Array:
            if is_truncated:
                a, b = ((each.view(np.uint32) & _TF32_BITS).view(np.float32) for each in (a, b))
            return self.arithmetic.matmul(a, b, c, dtype) if dtype.is_float else _of_integers(a, b, c, dtype, saturates)

        def run(points: Points) -> None:
            pairs = zip(loads, layouts[1:], strict=True)
            given = [mapped(load(points), partial(_by_warp, layout=layout)) for load, layout in pairs]
            store(points, mapped(multiplied(multiply, *given), partial(_by_lane, layout=layouts[0])))

        return run


def _of_integers(a: Array, b: Array, c: Array, dtype: DType, saturates: bool) -> Array:
    """Sums of so few products of bytes are exact in float32, which NumPy multiplies far sooner."""
    total = (a.astype(np.float32) @ b.astype(np.float32)).astype(np.int64) + c
    return np.asarray(np.clip(total, dtype.lowest, dtype.highest) if saturates else total).astype(c.dtype)


@cache
def _positions(layout: LaneLayout) -> tuple[Array, Array]:
    """Return the row and the column for each slot and lane."""
    return layout.position(_LANE, np.arange(layout.slots)[:, None])


def _by_warp(values: Array, layout: LaneLayout) -> Array:
    """Gather what the lanes hold into a matrix for each warp."""
    matrices = np.empty((values.shape[1] // LANES, layout.rows, layout.columns), values.dtype)
    matrices[:, *_positions(layout)] = values.reshape(layout.slots, -1, LANES).swapaxes(0, 1)
    return matrices


def _by_lane(matrices: Array, layout: LaneLayout) -> Array:
    return np.asarray(matrices[:, *_positions(layout)].swapaxes(0, 1).reshape(layout.slots, -1))
