"""Operations on regions, which the threads that reach them share. Each is defined by its expansion into loops."""

from collections.abc import Iterable
from typing import ClassVar, Final, NamedTuple

from irtool.diagnostics import Diagnostic, Span, count
from irtool.ir import build
from irtool.ir.addressing import element_of, long_axes, long_extents, region_extents, region_origin, sliced
from irtool.ir.bounds import within_bounds
from irtool.ir.equal import same_exprs, surely
from irtool.ir.nodes import Access, Alloc, Body, Call, Const, Expr, For, Intrinsic, LoopKind, Stmt, Store, Var
from irtool.ir.operation import Effect, Hints, Operand, Option, Selector, StatementOp, is_op, operator
from irtool.ir.traverse import map_parts, replace, rewrite, substituted
from irtool.ir.types import FLOAT32, INT32, DType
from irtool.ops.arithmetic import Combiner, identity_of
from irtool.ops.composite import COMPOSITES, Composite, empty_result

_NEARNESS: Final = {"shared": 1, "local": 2}
HINTS: Final = Hints(
    "coalesced_width disable_tma eviction_policy loop_layout batch nan_propagate prefer_instruction "
    "parallel_loop_layout no_implicit_async_commit_wait tl.pipeline_mbar_phase_expr"
)
SOURCE: Final = Operand("src", "region")
DESTINATION: Final = Operand("dst", "region", "write")
_AS_TILELANG: Final = "sums_in_its_destination"


def sum_type(stmt: Intrinsic[StatementOp], dtype: DType) -> DType:
    if _AS_TILELANG in stmt.options and stmt.target.dtype.is_half:
        return stmt.target.dtype
    return FLOAT32 if dtype.is_narrow_float else dtype


def summed_as_in_tilelang(body: Body) -> Body:
    """TileLang keeps a sum in its destination's 16-bit type, where irtool's own lowering takes float32."""

    def change(stmt: Stmt) -> Body | None:
        if isinstance(stmt, Intrinsic) and any(each.buffer.dtype.is_half for each in stmt.targets):
            return (replace(stmt, options={**stmt.options, _AS_TILELANG: True}),)
        return None

    return rewrite(body, change)


class IterationSpace(NamedTuple):
    """Empty loops over an operation's elements, the one of them that it reduces or scans along, and one iteration.

    With such a loop, the iteration only names a source element and its target, as a store of the one to the other.
    """

    loops: list[For]
    along: For | None
    body: Body


class TileOp(StatementOp):
    def iterations(self, stmt: Intrinsic[StatementOp]) -> IterationSpace:
        raise NotImplementedError

    def line(self, stmt: Intrinsic[StatementOp], space: IterationSpace) -> Body:
        """Return what one iteration of the loops does, but for the one `along`."""
        return space.body

    def as_loops(self, stmt: Intrinsic[StatementOp], kind: LoopKind = "parallel") -> For:
        space = self.iterations(stmt)
        body = self.line(stmt, space)
        for loop in reversed([loop for loop in space.loops if loop is not space.along] or [_once("i", None)]):
            body = (nest := replace(loop, body=body, kind=kind, span=stmt.span),)
        return nest

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        if any(arg.dtype.lanes > 1 for arg in stmt.args):
            raise Diagnostic("type", f"`T.{self.names[0]}` takes buffers of scalars", stmt.span)

    def require_shape(self, stmt: Intrinsic[StatementOp], wanted: list[Expr]) -> None:
        given = long_extents(stmt.target)
        if len(given) != len(wanted) or not all(map(same_size, given, wanted)):
            message = f"`T.{self.names[0]}` gives {shape_text(wanted)} elements here, but its destination has "
            raise Diagnostic("type", message + shape_text(given), stmt.span)


class TileMap(TileOp):
    """Does `each` to every element of its target, with a source region's element or with one value."""

    broadcasts: ClassVar[bool] = False
    """Whether a source region of one element counts as a value."""

    def each(self, target: Access, value: Expr, span: Span | None) -> Stmt:
        return Store(target, value, span)

    def region(self, stmt: Intrinsic[StatementOp]) -> Access | None:
        """Return the source, if it is a region."""
        source, *target = stmt.accesses
        return source if target and (long_axes(source) or not self.broadcasts) else None

    def normalized(self, stmt: Intrinsic[StatementOp]) -> Intrinsic[StatementOp]:
        """TileLang goes by the extents of the operand nearer to the threads."""
        source, target = self.region(stmt), stmt.target
        if source is None:
            value = element_of(stmt.source, {}) if isinstance(stmt.source, Access) else stmt.source
            return map_parts(stmt, lambda arg: arg if arg is target else build.cast(value, target.dtype))
        if _NEARNESS.get(source.buffer.space, 0) >= _NEARNESS.get(target.buffer.space, 0):
            return replace(stmt, args=(source, _resized(target, source, may_shrink=True)))
        return replace(stmt, args=(_resized(source, target, may_shrink=False), target))

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        super().check(stmt)
        if source := self.region(stmt):
            self.require_shape(stmt, long_extents(source))

    def iterations(self, stmt: Intrinsic[StatementOp]) -> IterationSpace:
        source = self.region(stmt)
        loops = list(_loops_over(source or stmt.target, stmt.span).values())
        value, target = _element(source, loops) if source else stmt.source, _element(stmt.target, loops)
        return IterationSpace(loops, None, (self.each(target, build.cast(value, target.dtype), stmt.span),))


class AlongAxis(TileOp):
    """Applies the operator `combiner` along the axis `dim` of its source."""

    combiner: str
    is_absolute: bool = False
    keeps_axis: ClassVar[bool]

    def normalized(self, stmt: Intrinsic[StatementOp]) -> Intrinsic[StatementOp]:
        axis, rank = stmt.options["dim"], len(stmt.accesses[0].indices)
        return replace(stmt, options={**stmt.options, "dim": axis + rank}) if -rank <= axis < 0 else stmt

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        super().check(stmt)
        source, axis = stmt.accesses[0], stmt.options["dim"]
        if axis not in range(len(source.indices)):
            message = (
                f"`{source.buffer.name}` has {count(len(source.indices), 'dimension')}, so there is no axis {axis}"
            )
            raise Diagnostic("type", message, stmt.span)
        extents = region_extents(source)
        self.require_shape(stmt, [extents[at] for at in long_axes(source) if self.keeps_axis or at != axis])

    def iterations(self, stmt: Intrinsic[StatementOp]) -> IterationSpace:
        by_axis = _loops_over(stmt.accesses[0], stmt.span)
        loops, along = list(by_axis.values()), by_axis.get(stmt.options["dim"])
        target = _element(stmt.target, [loop for loop in loops if self.keeps_axis or loop is not along])
        return IterationSpace(loops, along, (Store(target, _element(stmt.accesses[0], loops), stmt.span),))

    def accumulator(self, stmt: Intrinsic[StatementOp]) -> DType:
        """Return the type that it works in: its destination's, unless that is a narrow float."""
        source, target = stmt.source.dtype, stmt.target.dtype
        is_wider = source.is_float and target.is_float and source.bits > target.bits
        return sum_type(stmt, source if is_wider else target)

    def taken_in(self, stmt: Intrinsic[StatementOp], element: Expr) -> Expr:
        value = build.cast(element, self.accumulator(stmt))
        return build.absolute(value) if self.is_absolute else value

    def line(self, stmt: Intrinsic[StatementOp], space: IterationSpace) -> Body:
        (named,), span, op = space.body, stmt.span, operator(self.combiner)
        assert isinstance(named, Store)
        along, target = space.along or _once("k", span), named.target
        dtype = target.dtype if isinstance(op, Composite) else self.accumulator(stmt)
        total = build.register(f"{target.buffer.name}_total", dtype)
        if isinstance(op, Composite):
            start: Expr = empty_result(dtype)
            update = Call(op.name, (total, named.value, *[build.cast(along.var, dtype)] * bool(op.best)), dtype)
        else:
            start, update = identity_of(op.name, dtype), build.apply(op.name, total, self.taken_in(stmt, named.value))
        result = build.apply(op.name, build.cast(target, dtype), total) if stmt.reads_target else total
        step, finish = Store(total, update, span), Store(target, build.cast(result, target.dtype), span)
        rest = self.repeated(stmt, replace(along, kind="serial"), step, finish)
        return Alloc(total.buffer, span), Store(total, start, span), *rest

    def repeated(self, stmt: Intrinsic[StatementOp], along: For, step: Store, finish: Store) -> Body:
        raise NotImplementedError


class TileReduction(AlongAxis):
    keeps_axis = False

    def effects(self, stmt: Intrinsic[StatementOp]) -> list[Effect]:
        return ["read", "write" if stmt.options["clear"] else "update"]

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        super().check(stmt)
        op, kind, problem = operator(self.combiner), self.name.removeprefix("reduce "), ""
        if isinstance(op, Composite) and stmt.reads_target:
            problem = f"`{kind}` cannot go on from the destination's value: `clear` must be true"
        elif isinstance(op, Composite) and not op.gives(stmt.target.dtype):
            problem = f"the result of `{kind}` cannot be {stmt.target.dtype}"
        elif isinstance(op, Combiner) and op.domain != "numbers" and any(arg.dtype.is_float for arg in stmt.args):
            problem = f"`{kind}` takes {op.domain}"
        if problem:
            raise Diagnostic("type", problem, stmt.span)

    def repeated(self, stmt: Intrinsic[StatementOp], along: For, step: Store, finish: Store) -> Body:
        return replace(along, body=(step,)), finish


class TileScan(AlongAxis):
    keeps_axis = True

    def repeated(self, stmt: Intrinsic[StatementOp], along: For, step: Store, finish: Store) -> Body:
        once = replace(_once("once", stmt.span), body=(step,))  # as a reduction, its terms may be added in any order
        mirror = {along.var: build.sub(build.sub(along.stop, 1), along.var)} if stmt.options["reverse"] else {}
        return (replace(along, body=substituted((once, finish), mirror)),)


def _reduction(kind: str, combiner: str, is_absolute: bool = False) -> TileReduction:
    return TileReduction(
        name=f"reduce {kind}",
        spellings=("reduce",),
        summary="Reduces along an axis",
        parameters=(SOURCE, DESTINATION, Selector("kind", kind), Option("dim"), Option("clear", True), HINTS),
        combiner=combiner,
        is_absolute=is_absolute,
    )


COPY: Final = TileMap(name="copy", summary="Copies, and converts", parameters=(SOURCE, DESTINATION, HINTS))
FILL: Final = TileMap(
    name="fill",
    summary="Stores one value to each element",
    parameters=(Operand("buffer", "region", "write"), Operand("value")),
)

OPERATIONS: Final = (
    COPY,
    FILL,
    _reduction("sum", "+"),
    _reduction("abssum", "+", is_absolute=True),
    _reduction("max", "max"),
    _reduction("absmax", "max", is_absolute=True),
    _reduction("min", "min"),
    _reduction("bitand", "&"),
    _reduction("bitor", "|"),
    _reduction("bitxor", "^"),
    *(_reduction(each.name.removeprefix("reduce_"), each.name) for each in COMPOSITES),
    *(
        TileScan(
            name=f"cum{kind}",
            summary="Running sums, or maxima, along an axis",
            parameters=(SOURCE, DESTINATION, Option("dim"), Option("reverse", False), HINTS),
            combiner=combiner,
        )
        for kind, combiner in (("sum", "+"), ("max", "max"))
    ),
)


def for_one_thread(body: Body) -> Body:
    """Turn each tile operation and parallel loop of a body into serial loops."""

    def change(stmt: Stmt) -> Body | None:
        if is_op(stmt, TileOp):
            return within_bounds((stmt.op.as_loops(stmt, "serial"),))
        if isinstance(stmt, For) and stmt.kind == "parallel":
            return (replace(stmt, kind="serial", body=for_one_thread(stmt.body)),)
        return None

    return rewrite(body, change)


def _once(name: str, span: Span | None) -> For:
    return build.loop(Var(name, INT32), 1, (), span)


def _loops_over(region: Access, span: Span | None) -> dict[int, For]:
    extents, axes = region_extents(region), long_axes(region)
    names = "ijkl" if len(axes) <= 4 else "i" * len(axes)
    return {
        axis: build.loop(Var(name, extents[axis].dtype), extents[axis], (), span, "parallel")
        for axis, name in zip(axes, names, strict=False)
    }


def _element(region: Access, loops: list[For]) -> Access:
    return element_of(region, {axis: loop.var for axis, loop in zip(long_axes(region), loops, strict=True)})


def same_size(a: Expr, b: Expr) -> bool:
    """Two symbolic extents are taken at their word."""
    return bool(a.uses and b.uses) or surely(a, "==", b)


def shape_text(extents: Iterable[Expr]) -> str:
    return " x ".join(str(each.value) if isinstance(each, Const) else "?" for each in extents) or "1"


def _resized(region: Access, model: Access, may_shrink: bool) -> Access:
    """An axis that cannot follow the model stays as it is."""
    origin, extents, wanted = region_origin(region), list(region_extents(region)), long_extents(model)
    if len(axes := long_axes(region)) != len(wanted) or same_exprs(tuple(long_extents(region)), tuple(wanted)):
        return region
    for axis, extent in zip(axes, wanted, strict=True):
        is_shorter = build.int_value(build.binary("<", extent, extents[axis]))
        fits = build.int_value(build.binary("<=", build.add(origin[axis], extent), region.buffer.shape[axis]))
        if may_shrink if is_shorter else fits or region.buffer.space == "global" or extent.uses:
            extents[axis] = extent
    return sliced(Access(region.buffer, origin, region.span), extents)
