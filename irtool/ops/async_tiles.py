"""Tile operations that go on while their threads do. Each is a plain one that only a wait puts before what follows."""

from typing import Final, Literal, NamedTuple, TypeAlias

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Attr, Body, Evaluate, Intrinsic, Stmt
from irtool.ir.operation import Effect, Hints, Operand, Option, Parameter, StatementOp, is_op
from irtool.ir.traverse import replace, rewrite, walk
from irtool.ir.types import UINT64
from irtool.ops.async_copy import COMMIT_GROUP
from irtool.ops.matrix import GEMM
from irtool.ops.tile import COPY, DESTINATION, HINTS, SOURCE, IterationSpace, TileOp

Queue: TypeAlias = Literal["mbarrier", "bulk store", "cp.async", "wgmma"]

IN_FLIGHT: Final = "irtool.in_flight"
"""Marks, in a function's definition, the loops of an asynchronous operation. Its value is the queue.

With a false subject it starts nothing, and waits for all in that queue.
"""


class AsyncTileOp(TileOp):
    """Does what `plain` does. An operand beyond those of `plain` is the mbarrier that counts its bytes.

    Without one, it makes a group of its own in its `queue`.
    """

    plain: TileOp
    queue: Queue
    spaces: tuple[str, str] | None = None
    """Those of a copy's source and destination."""

    def as_plain(self, stmt: Intrinsic[StatementOp]) -> Intrinsic[TileOp]:
        own = {each.name for each in self.options} - {each.name for each in self.plain.options}
        options = {name: value for name, value in stmt.options.items() if name not in own}
        return self.plain(*stmt.args[: len(self.plain.operands)], span=stmt.span, **options)

    def barrier(self, stmt: Intrinsic[StatementOp]) -> Access | None:
        return stmt.accesses[-1] if self.queue == "mbarrier" else None

    def effects(self, stmt: Intrinsic[StatementOp]) -> list[Effect]:
        own = self.plain.effects(self.as_plain(stmt))
        return [*own, *super().effects(stmt)[len(own) :]]

    def normalized(self, stmt: Intrinsic[StatementOp]) -> Intrinsic[StatementOp]:
        plain = self.plain.normalized(self.as_plain(stmt))
        args, options = (*plain.args, *stmt.args[len(plain.args) :]), {**stmt.options, **plain.options}
        return replace(stmt, args=args, options=options)

    def check(self, stmt: Intrinsic[StatementOp]) -> None:
        self.plain.check(self.as_plain(stmt))
        if self.spaces and tuple(each.buffer.space for each in stmt.accesses[:2]) != self.spaces:
            message = "`T.{}` copies from {} to {} memory here".format(self.names[0], *self.spaces)
            advice = "a load takes a `barrier`, and a store does not" * (self.names[0] == "tma_copy")
            raise Diagnostic("type", message, stmt.span, help=advice)
        if (barrier := self.barrier(stmt)) and (barrier.dtype is not UINT64 or barrier.buffer.space != "shared"):
            raise Diagnostic("type", "a barrier is a uint64 in shared memory", barrier.span or stmt.span)

    def iterations(self, stmt: Intrinsic[StatementOp]) -> IterationSpace:
        return self.plain.iterations(self.as_plain(stmt))


def _bulk_copy(name: str, summary: str, queue: Queue, spaces: tuple[str, str], *more: Parameter) -> AsyncTileOp:
    return AsyncTileOp(
        name=name,
        spellings=("tma_copy",),
        summary=summary,
        plain=COPY,
        queue=queue,
        spaces=spaces,
        parameters=(SOURCE, DESTINATION, *more, Option("leader_scope_threads", 0), Hints("is_tma_copy"), HINTS),
    )


OPERATIONS: Final = (
    _bulk_copy(
        "tile load",
        "Starts to copy to shared memory. The barrier's current phase ends only after that",
        "mbarrier",
        ("global", "shared"),
        Operand("barrier", "element"),
        Option("emit_arrive", False),
    ),
    _bulk_copy("tile store", "Starts to copy from shared memory, as one group", "bulk store", ("shared", "global")),
    AsyncTileOp(
        name="async_copy",
        summary="Starts to copy to shared memory, and ends a group of `cp.async`",
        plain=COPY,
        queue="cp.async",
        spaces=("global", "shared"),
        parameters=COPY.parameters,
    ),
    AsyncTileOp(
        name="wgmma_gemm",
        spellings=("wgmma_gemm", "wgmma_gemm_py"),
        summary="Starts a `T.gemm`, as one group",
        plain=GEMM,
        queue="wgmma",
        parameters=GEMM.parameters,
    ),
)


class GroupEvent(NamedTuple):
    """The end of a group, or a wait until at most so many are `pending`."""

    queue: Queue
    pending: int | None = None


_COMMITS: Final[dict[str, Queue]] = {
    COMMIT_GROUP.name: "cp.async",
    "tma_store_arrive": "bulk store",
    "warpgroup_commit_batch": "wgmma",
}
_WAITS: Final[dict[str, Queue]] = {
    "ptx_wait_group": "cp.async",
    "tma_store_wait": "bulk store",
    "wait_wgmma": "wgmma",
    "warpgroup_wait": "wgmma",
}


def group_event(stmt: Stmt) -> GroupEvent | None:
    """As in TileLang, a wait whose count is no constant is for all groups."""
    for name in stmt.op.names if isinstance(stmt, Intrinsic) else ():
        if name in _COMMITS:
            return GroupEvent(_COMMITS[name])
        if name in _WAITS and isinstance(stmt, Intrinsic):
            return GroupEvent(_WAITS[name], sum(build.int_value(each) or 0 for each in stmt.args[:1]))
    return None


def has_async_tiles(body: Body) -> bool:
    return any(is_op(stmt, AsyncTileOp) for stmt in walk(body))


def marked_in_flight(body: Body) -> Body:
    """Mark each as the plain operation, after a load of its barrier. A `T.gemm` waits for those before it."""

    def change(stmt: Stmt) -> Body | None:
        if is_op(stmt, AsyncTileOp):
            barrier = [Evaluate(each, stmt.span) for each in [stmt.op.barrier(stmt)] if each]
            return (Attr(True, IN_FLIGHT, stmt.op.queue, (*barrier, stmt.op.as_plain(stmt)), stmt.span),)
        if isinstance(stmt, Intrinsic) and stmt.op is GEMM:
            return Attr(False, IN_FLIGHT, "wgmma", (), stmt.span), stmt
        return None

    return rewrite(body, change) if has_async_tiles(body) else body
