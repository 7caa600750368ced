"""Copies from global to shared memory that go on while their thread does, and the groups that it waits for."""

from typing import Final, Literal, NamedTuple

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Attr, Body, Buffer, Call, Const, Expr, Stmt, Store
from irtool.ir.operation import Choice, Operand, Option, StatementOp, is_op
from irtool.ir.traverse import paths, replace, rewrite, walk
from irtool.ir.types import BOOL, INT32, DType
from irtool.ir.verify import require_integer
from irtool.ops.pointer import CALL_TYPE, Footprint, PointerOp, Ptx, PtxOperand, Statement, pointer
from irtool.ops.warp import in_ptx

ASYNC_SCOPE: Final = "async_scope"
"""Marks the stores in its body as asynchronous. Only plain copies from global to shared memory can be."""
INSTRUCTION: Final = "cp.async"
"""The value of an `ASYNC_SCOPE` that stands for one instruction."""
SIZES: Final = (4, 8, 16)

COPIES: Final = "cp.async"
BULK_LOADS: Final = "bulk loads"
BULK_SOURCES: Final = "sources of bulk stores"
BULK_TARGETS: Final = "targets of bulk stores"
PRODUCTS: Final = "wgmma"
"""Like the four before it, a queue: the asynchronous accesses that one kind of wait covers."""
_QUEUE: Final = "irtool.queue"

_COMMIT_SCOPE: Final = "async_commit_queue_scope"
_WAIT_SCOPE: Final = "async_wait_queue_scope"
_WAIT_COUNT: Final = "async_wait_inflight_count"
_MOST_PENDING: Final = 8  # groups that emitted code leaves in flight. To wait for more of them is always right


class AsyncCopy(PointerOp):
    """If it has a predicate and that is false, it reads nothing and stores zeros."""

    sm: int = 80
    has_type: bool = True

    def element_type(self, stmt: Statement) -> DType:
        return self.buffer(stmt, "src").dtype.scalar

    def size(self, stmt: Statement) -> int:
        return SIZES[stmt.options["bytes"]]

    def predicate(self, stmt: Statement) -> Expr:
        given = build.TRUE if self.position("predicate") is None else self.arg(stmt, "predicate")
        return build.cast(given, BOOL)

    def check(self, stmt: Statement) -> None:
        super().check(stmt)
        if self.position("predicate") is not None and (given := self.arg(stmt, "predicate")).dtype is not BOOL:
            require_integer(given, "a predicate that is no bool", stmt.span)

    def footprint(self, stmt: Statement, name: str) -> Footprint:
        dtype, size = self.element_type(stmt), self.size(stmt)
        self.require_space(stmt, name, "shared" if name == "dst" else "global")
        if size < dtype.bytes:
            raise self.unsupported(stmt, f"a part of a {dtype}")
        return Footprint(dtype, size // dtype.bytes, alignment=size)

    def as_store(self, stmt: Statement) -> Attr:
        """Its pointers must be elements of its own type."""
        lanes = self.footprint(stmt, "dst").columns

        def vector(first: Access) -> Access:
            *outer, last = first.indices
            return (
                Access(first.buffer, (*outer, build.ramp(last, build.ONE, lanes)), first.span) if lanes > 1 else first
            )

        target, source = map(vector, stmt.accesses)
        value = build.if_then_else(self.predicate(stmt), source, build.const(0, source.dtype))
        mark = INSTRUCTION if self.size(stmt) in SIZES else 1
        return Attr(0, ASYNC_SCOPE, mark, (Store(target, value, stmt.span),), stmt.span)

    def ptx(self, stmt: Statement) -> Ptx:
        size, predicate = self.size(stmt), self.predicate(stmt)
        if size not in SIZES:
            raise self.unsupported(stmt, f"{size} bytes in emitted code")
        mnemonic = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global"
        operands = PtxOperand("dst", "address"), PtxOperand("src", "address"), PtxOperand("bytes", "constant", size)
        if build.int_value(predicate):
            return Ptx(mnemonic, operands)
        read = build.select(predicate, Const(size, INT32), build.ZERO)
        return Ptx(mnemonic, (*operands, PtxOperand("bytes_read", "value")), {"bytes_read": read})


class CountedCopy(AsyncCopy):
    """TileLang's counts elements, and only one until the loop around it is vectorized.

    With a type before its operands, it is TileLang's version of TVM's builtin, which counts bytes. In 0.1.8 both
    count bytes, which shows where so many elements would be more than an instruction copies.
    """

    def typed(self, stmt: Statement) -> Statement:
        return stmt

    def element_type(self, stmt: Statement) -> DType:
        if (dtype := self.pointee(stmt, "src")).lanes > 1:
            raise self.unsupported(stmt, f"a pointer to {dtype}")
        return dtype

    def size(self, stmt: Statement) -> int:
        count = stmt.options["count"]
        size = self.element_type(stmt).bytes_of(count)
        size = count if stmt.options.get(CALL_TYPE) or size > SIZES[-1] else size
        if size not in (1, 2, *SIZES):
            raise self.unsupported(stmt, f"a count of {count}")
        return size


class GroupOp(StatementOp):
    """A commit ends the group of what a thread has started since the last. A wait leaves so many groups in flight.

    A fence orders a thread's ordinary accesses before those that are started later.
    """

    sm: int = 80
    action: Literal["commit", "wait", "fence"]
    queues: tuple[str, ...] = (COPIES,)

    def covered(self, stmt: Statement) -> tuple[str, ...]:
        return self.queues

    def check(self, stmt: Statement) -> None:
        for count in stmt.args:
            require_integer(count, "a number of groups", stmt.span)


def _copy(name: str, *more: Operand) -> AsyncCopy:
    return AsyncCopy(
        name=name,
        spellings=("s_tir.cp_async_raw", "ptx_cp_async"),
        summary="Starts to copy 4, 8 or 16 bytes from global to shared memory" + ", or else zeros" * len(more),
        parameters=(*pointer("dst", "write"), *pointer("src"), Choice("bytes", SIZES), *more),
    )


def _counted(name: str, *more: Operand) -> CountedCopy:
    return CountedCopy(
        name=name,
        spellings=("ptx_cp_async",),
        summary="TileLang's, which counts elements. With a type before its operands, it counts bytes",
        parameters=(pointer("dst", "write")[0], pointer("src")[0], Option("count", is_keyword=False), *more),
    )


CP_ASYNC: Final = _copy("cp.async")
PREDICATED_CP_ASYNC: Final = _copy("predicated cp.async", Operand("predicate"))
COMMIT_GROUP: Final = GroupOp(
    name="ptx.cp.async_.commit_group",
    spellings=("ptx.cp.async_.commit_group", "ptx_commit_group", "ptx.cp:async.commit_group"),
    summary="Ends a group of a thread's copies",
    action="commit",
    cuda="@cp_async_commit();",
    helpers={
        "cuda cp_async_commit": in_ptx("""void $name() { asm volatile("cp.async.commit_group;" ::: "memory"); }""")
    },
)
_WAITS: Final = "".join(
    f"""  {"else " * bool(count)}{f"if (pending <= {count}) " * (count < _MOST_PENDING)}"""
    f"""asm volatile("cp.async.wait_group {count};" ::: "memory");\n"""
    for count in range(_MOST_PENDING + 1)
)
WAIT_GROUP: Final = GroupOp(
    name="ptx.cp.async_.wait_group",
    spellings=("ptx.cp.async_.wait_group", "ptx_wait_group", "ptx.cp:async.wait_group"),
    summary="Waits for all but so many of a thread's latest groups",
    action="wait",
    parameters=(Operand("pending"),),
    cuda="@cp_async_wait({pending});",
    helpers={"cuda cp_async_wait": in_ptx(f"void $name(int pending) {{\n{_WAITS}}}")},
)
OPERATIONS: Final = (
    CP_ASYNC,
    PREDICATED_CP_ASYNC,
    _counted("counted cp.async"),
    _counted("predicated counted cp.async", Operand("predicate")),
    COMMIT_GROUP,
    WAIT_GROUP,
)


def in_queue(view: Buffer, queue: str) -> Buffer:
    """Return a view through which each access is made by the async proxy, as those of TMA and wgmma are."""
    return replace(view, hints={_QUEUE: queue})


def queue_of(access: Access) -> str:
    """Return nothing for an access that is not through such a view."""
    return str(access.buffer.hints.get(_QUEUE, ""))


class Copy(NamedTuple):
    source: Access
    predicate: Expr


def copy_in(stmt: Stmt) -> Copy | None:
    """Take apart a store to shared memory of a load from global memory, or of that or else zeros."""
    if type(stmt) is not Store or stmt.target.buffer.space != "shared":
        return None
    match stmt.value:
        case Access(buffer) as source if buffer.space == "global":
            return Copy(source, build.TRUE)
        case Call("if_then_else", (test, Access(buffer) as source, otherwise)):
            zero = otherwise.args[0] if isinstance(otherwise, Call) and otherwise.op == "broadcast" else otherwise
            is_zero = isinstance(zero, Const) and str(zero.value) in ("0", "0.0")
            return Copy(source, test) if buffer.space == "global" and is_zero and test.dtype is BOOL else None
    return None


def is_async_scope(stmt: Stmt) -> bool:
    return type(stmt) is Attr and stmt.key == ASYNC_SCOPE


def is_asynchronous(stmt: Stmt, above: Body) -> bool:
    """Tell whether a statement starts a copy."""
    return is_op(stmt, AsyncCopy) or (copy_in(stmt) is not None and any(map(is_async_scope, above)))


def has_async_copies(body: Body) -> bool:
    is_marked = any(is_op(stmt, AsyncCopy) or is_async_scope(stmt) for stmt in walk(body))
    return is_marked and any(is_asynchronous(*place) for place in paths(body))


def is_queue_scope(stmt: Stmt) -> bool:
    return type(stmt) is Attr and stmt.key in (_COMMIT_SCOPE, _WAIT_SCOPE, _WAIT_COUNT)


def without_queue_scopes(body: Body) -> Body:
    """Put a commit after each commit scope's body, and a wait before that of each wait scope."""

    def change(stmt: Stmt) -> Body | None:
        if not isinstance(stmt, Attr) or not is_queue_scope(stmt):
            return None
        value = Const(stmt.value, INT32) if isinstance(stmt.value, int) else stmt.value
        if (
            not isinstance(value, Expr)
            or not value.dtype.is_int
            or (stmt.key != _WAIT_COUNT and build.int_value(value) != 0)
        ):
            raise Diagnostic("unsupported", "CUDA has one queue of asynchronous copies, whose number is 0", stmt.span)
        inner = rewrite(stmt.body, change)
        if stmt.key == _COMMIT_SCOPE:
            return *inner, COMMIT_GROUP(span=stmt.span)
        return (WAIT_GROUP(value, span=stmt.span), *inner) if stmt.key == _WAIT_COUNT else inner

    return rewrite(body, change) if has_async_copies(body) else body
