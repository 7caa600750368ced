"""Matrix products of tiles."""

from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import element_of, long_axes, region_extents
from irtool.ir.nodes import FRAGMENT, Access, Alloc, For, Intrinsic, Let, Store, Var
from irtool.ir.operation import Effect, Hints, Operand, Option, StatementOp
from irtool.ir.traverse import replace
from irtool.ir.types import BOOL, INT32, DType
from irtool.ops.tile import IterationSpace, TileOp, same_size, shape_text, sum_type

_SIZES: Final = ("M", "N", "K")


class MatrixProduct(TileOp):
    """Adds `A @ B` to `C`. Each matrix is the last two axes of a region. Narrow floats are summed in float32."""

    def effects(self, stmt: Intrinsic[StatementOp]) -> list[Effect]:
        return ["read", "read", "write" if build.int_value(stmt.args[3]) else "update", "read"]

    def normalized(self, stmt: Intrinsic[StatementOp]) -> Intrinsic[StatementOp]:
        """The sizes that TileLang prints only repeat the regions'."""
        stmt = replace(stmt, args=(*stmt.args[:3], build.cast(stmt.args[3], BOOL)))
        self.check(stmt)
        return replace(stmt, options={**stmt.options, **dict.fromkeys(_SIZES, 0)})

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        super().check(stmt)
        for region in stmt.accesses:
            if len(region.indices) < 2 or any(axis < len(region.indices) - 2 for axis in long_axes(region)):
                message = f"a matrix must be the last two axes of a region, but this one of `{region.buffer.name}` is "
                raise Diagnostic("type", message + shape_text(region_extents(region)), region.span or stmt.span)
        a, b, c = ([region_extents(region)[axis] for axis in axes] for region, axes in _matrices(stmt))
        if not all(map(same_size, (a[0], b[1], a[1]), (c[0], c[1], b[0]))):
            shapes = map(shape_text, (a, b, c))
            raise Diagnostic("type", "`T.gemm` cannot add {} times {} to {}".format(*shapes), stmt.span)
        for name, extent in zip(_SIZES, (*c, a[1]), strict=True):
            if stmt.options[name] not in (0, build.int_value(extent)):
                message = f"{name} is {stmt.options[name]} here, but {shape_text([extent])} in the regions"
                raise Diagnostic("type", message, stmt.span, help="give `clear_accum` by name")
        dtypes = [region.dtype for region in stmt.accesses]
        if any(each.is_bool for each in dtypes) or len({each.is_float for each in dtypes}) > 1:
            raise Diagnostic("type", "`T.gemm` cannot add {} times {} to {}".format(*dtypes), stmt.span)

    def as_formula(self, stmt: Intrinsic[StatementOp]) -> For | None:
        """Return loops over rows, columns and depth that name the two factors and the addend, and store the total.

        They say what is accessed, and are not meant to be run. There are none unless the shapes are constant, and the
        operands on the chip.
        """
        loops, (left, right, target), dtype = _terms(stmt)
        is_fixed = all(build.int_value(loop.stop) and loop.var.dtype is INT32 for loop in loops)
        if not is_fixed or any(region.buffer.space == "global" for region in stmt.accesses):
            return None
        start = build.if_then_else(stmt.args[3], build.const(0, dtype), build.cast(target, dtype))
        values = build.cast(left, dtype), build.cast(right, dtype), start
        a, b, c = (Let(Var(name, dtype), value, stmt.span) for name, value in zip("abc", values, strict=True))
        total = Let(Var("total", dtype), build.apply("+", c.var, build.apply("*", a.var, b.var)), stmt.span)
        depth = replace(loops[2], body=(a, b, c, total, Store(target, build.cast(total.var, target.dtype), stmt.span)))
        return replace(loops[0], body=(replace(loops[1], body=(depth,)),))

    def iterations(self, stmt: Intrinsic[StatementOp]) -> IterationSpace:
        """A fragment that is wide enough holds its own partial sums, so that the loop over `k` may go outermost."""
        (loops, (left, right, target), dtype), c, span, clears = _terms(stmt), stmt.target, stmt.span, stmt.args[3]
        is_in_place, zero = c.buffer.scope == FRAGMENT and dtype is c.dtype, build.const(0, dtype)
        total = target if is_in_place else build.register(f"{c.buffer.name}_total", dtype)
        product = build.apply("*", build.cast(left, dtype), build.cast(right, dtype))
        summing = replace(loops[2], body=(Store(total, build.apply("+", total, product), span),))
        if is_in_place:
            body = (*build.guarded(clears, (Store(total, zero, span),), span), summing)
        else:
            start = Store(total, build.if_then_else(clears, zero, build.cast(target, dtype)), span)
            body = Alloc(total.buffer, span), start, summing, Store(target, build.cast(total, c.dtype), span)
        return IterationSpace([loop for loop in loops[:2] if not build.is_single(loop)], None, body)


def _terms(stmt: Intrinsic[StatementOp]) -> tuple[list[For], list[Access], DType]:
    """Return empty loops over `i`, `j` and `k`, each operand's element in those, and the type of the sum."""
    (a, a_axes), _, (c, _) = matrices = _matrices(stmt)
    extents = zip("ijk", (*region_extents(c)[-2:], region_extents(a)[a_axes[1]]), strict=True)
    loops = [build.loop(Var(name, size.dtype), size, (), stmt.span) for name, size in extents]
    i, j, k = (build.ZERO if build.is_single(loop) else loop.var for loop in loops)
    elements = [
        element_of(region, dict(zip(axes, offsets, strict=True)))
        for (region, axes), offsets in zip(matrices, ((i, k), (k, j), (i, j)), strict=True)
    ]
    return loops, elements, sum_type(stmt, c.dtype)


def _matrices(stmt: Intrinsic[StatementOp]) -> list[tuple[Access, tuple[int, int]]]:
    """Return each region, with the axes of its matrix's rows and columns."""
    flips = stmt.options["transpose_A"], stmt.options["transpose_B"], False
    lasts = [len(region.indices) - 1 for region in stmt.accesses]
    return [
        (region, (last, last - 1) if flip else (last - 1, last))
        for region, last, flip in zip(stmt.accesses, lasts, flips, strict=True)
    ]


GEMM: Final = MatrixProduct(
    name="gemm",
    spellings=("gemm", "gemm_py"),
    summary="Adds a matrix product to `C`, or with `clear_accum` stores it there",
    parameters=(
        Operand("A", "region"),
        Operand("B", "region"),
        Operand("C", "region", "update"),
        Option("transpose_A", False),
        Option("transpose_B", False),
        *(Option(name, 0) for name in _SIZES),
        Hints("policy"),
        Operand("clear_accum", default=build.FALSE),
        # What follows differs from release to release, but only repeats the regions or tunes the instructions.
        Hints("stride_A stride_B offset_A offset_B k_pack wg_wait mbar row_C column_C"),
        Hints("tl.pipeline_mbar_phase_expr"),
    ),
)
OPERATIONS: Final = (GEMM,)
