"""Gives each buffer of wmma fragments the shape of an array of them, whose last axis is one fragment."""

from collections.abc import Mapping

from irtool.arith.simplifier import Simplifier
from irtool.ir import build
from irtool.ir.addressing import footprint, matched_axes
from irtool.ir.nodes import Access, Body, Buffer, Expr, Intrinsic, Match, Stmt
from irtool.ir.operation import is_op
from irtool.ir.traverse import replace, rewrite, walk
from irtool.ir.types import INT32
from irtool.ops.pointer import Statement, pointer_of
from irtool.ops.wmma import WmmaOp, fragment_types, is_wmma_buffer
from irtool.passes.statements import with_buffers


class FragmentArrays:
    """TVM's intrinsics number the tiles of a matrix row by row. A buffer that is only used so keeps its dimensions."""

    def __init__(self, body: Body, matches: Mapping[Buffer, Match], analyzer: Simplifier) -> None:
        self.analyzer = analyzer
        self.types = fragment_types(body)
        shapes: dict[Buffer, set[tuple[int, int] | None]] = {storage: set() for storage in self.types}
        for stmt in walk(body):
            for name in stmt.op.pointers if is_op(stmt, WmmaOp) else ():
                assert is_op(stmt, WmmaOp)
                if is_wmma_buffer(buffer := stmt.op.buffer(stmt, name)):
                    match = matches.get(buffer)
                    shapes[buffer.storage].add(self._tile_shape(stmt, name, match) if match else None)
        self.tiles = {storage: shape for storage, (shape, *others) in shapes.items() if shape and not others}
        self.arrays = {
            storage: replace(storage, shape=self._shape(storage), strides=(), offset=None) for storage in shapes
        }

    def _tile_shape(self, stmt: Intrinsic[WmmaOp], name: str, match: Match) -> tuple[int, int] | None:
        buffer, source, form = match.buffer, match.region.buffer, self.analyzer.wrapped_form
        rank = len(source.shape)
        if source.base or source.strides or build.int_value(source.offset) not in (0, None) or rank < 2:
            return None
        if matched_axes(match) != [rank - 2, rank - 1] or not (buffer.offset and buffer.strides):
            return None
        rows, columns = (build.int_value(size) or 0 for size in buffer.shape)
        if rows * columns != self.types[source].size or isinstance(stmt.op.arg(stmt, name), Access):
            return None
        rests = (form(build.binary("%", size, by)) for size, by in zip(source.shape[-2:], (rows, columns), strict=True))
        row, column = (build.binary(op, buffer.offset, buffer.strides[0]) for op in ("//", "%"))
        down, across, width = (
            build.binary("//", each, by) for each, by in ((row, rows), (column, columns), (buffer.strides[0], columns))
        )
        is_numbered = form(build.add(build.mul(down, width), across)).key() == form(stmt.op.offset(stmt, name)).key()
        starts_there = build.int_value(pointer_of(stmt.op.arg(stmt, name)).offset) == 0
        is_tiled = is_numbered and starts_there and not any(rest.terms or rest.constant for rest in rests)
        return (rows, columns) if is_tiled else None

    def _in_tiles(self, storage: Buffer, values: tuple[Expr, ...]) -> tuple[Expr, ...]:
        pairs = zip(values[-2:], self.tiles[storage], strict=True)
        return *values[:-2], *(self.analyzer.simplify(build.binary("//", value, by)) for value, by in pairs)

    def _shape(self, storage: Buffer) -> tuple[Expr, ...]:
        size = self.types[storage].size
        if storage in self.tiles:
            return *self._in_tiles(storage, storage.shape), build.const(size, INT32)
        return self.analyzer.index(build.binary("//", footprint(storage), size)), build.const(size, INT32)

    def tile(self, match: Match) -> Access | None:
        """Return the first element of a matched buffer, if that is how its fragment is found."""
        return Access(match.buffer, (build.ZERO,) * 2, match.span) if match.region.buffer in self.tiles else None

    def rewritten(self, body: Body) -> Body:
        """The body must have no matched buffers, and the pointers of tiles must be their first elements."""

        def change(stmt: Stmt) -> Body | None:
            if not is_op(stmt, WmmaOp):
                return None
            new: Statement = stmt
            for name, given in zip(stmt.op.pointers, stmt.accesses, strict=True):
                if (storage := given.buffer.storage) in self.tiles:
                    indices = self._in_tiles(storage, given.indices)
                elif storage in self.arrays:
                    start = pointer_of(stmt.op.arg(stmt, name)).as_type(storage.dtype).offset
                    indices = (
                        build.add(build.binary("//", start, self.types[storage].size), stmt.op.offset(stmt, name)),
                    )
                else:
                    continue
                new = stmt.op.pointing_at(new, name, Access(self.arrays[storage], (*indices, build.ZERO), given.span))
            return (new,)

        return with_buffers(rewrite(body, change), self.arrays)
