"""Bulk copies between global and shared memory by the Tensor Memory Accelerator, and the proxy fence.

See [Hopper](hopper.md) for what orders them.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple

from irtool.diagnostics import Diagnostic, count
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Call, Expr, For, Let, Store, Var, View
from irtool.ir.operation import Choice, Effect, Operand, Option, StatementOp, operations
from irtool.ir.types import INT64, DType, find_dtype
from irtool.ir.verify import require_integer
from irtool.ops.async_copy import BULK_LOADS, BULK_SOURCES, BULK_TARGETS, PRODUCTS, GroupOp, in_queue
from irtool.ops.barrier import COMPLETE_BYTES
from irtool.ops.pointer import AddressOp, Pointer, PointerPart, Statement, pointer_of

TENSOR_MAP: Final = "tensor_map"
"""The name of an operand that is one."""
MAX_BOX: Final = 256

_TYPES: Final = ("uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64", "bfloat16")
"""In the order of `CUtensorMapDataType`."""
_SPANS: Final = (16, 32, 64, 128)
"""The bytes over which each `CUtensorMapSwizzle` permutes. The first is none."""

Rule = tuple[Expr, str]
"""A test, and what is wrong if it fails."""


def swizzled(address: Expr, span: Expr) -> Expr:
    """Exchange the 16-byte chunks of a byte address in shared memory, by the number of its 128-byte line."""
    line = build.binary("&", build.binary(">>", address, 7), build.sub(build.binary("//", span, 16), 1))
    return build.binary("^", address, build.mul(line, 16))


def _is_multiple(value: Expr, of: int) -> Expr:
    return build.binary("==", build.binary("%", value, of), 0)


def _wide(values: Sequence[Expr]) -> list[Expr]:
    return [build.cast(each, INT64) for each in values]


class TensorMap(NamedTuple):
    """The arguments of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`. The innermost axis comes first.

    `strides` are in bytes. An im2col map has the `lower` and `upper` corners, and its `box` is channels and pixels.
    """

    start: Pointer
    dtype: DType
    shape: list[Expr]
    strides: list[Expr]
    box: list[int]
    steps: list[int]
    span: int
    lower: list[Expr]
    upper: list[Expr]

    @property
    def extents(self) -> list[int]:
        """Those of what lies in shared memory. A step along the innermost axis is ignored."""
        steps = [1, 1] if self.lower else [1, *self.steps[1:]]
        return [-(-length // step) for length, step in zip(self.box, steps, strict=True)]

    @property
    def rules(self) -> list[Rule]:
        row, most = self.box[0] * self.dtype.bytes, (MAX_BOX, 1024) if self.lower else (MAX_BOX,) * len(self.box)
        facts = {
            f"a box has at most {MAX_BOX} elements along an axis": all(map(int.__le__, self.box, most)),
            f"a box's rows must be a multiple of 16 bytes, not {row}": row % 16 == 0,
            f"a box's rows of {row} bytes are longer than its swizzle of {self.span}": not 16 < self.span < row,
        }
        return [
            *((build.TRUE if holds else build.FALSE, problem) for problem, holds in facts.items()),
            *(
                (_is_multiple(each, 16), "a tensor's strides must be multiples of 16 bytes")
                for each in self.strides[1:]
            ),
        ]

    def position(self, first: Sequence[Expr], number: Expr) -> list[Expr]:
        """Return the coordinates of the box's element of some number. For im2col, the offsets follow the `first`."""
        places = []
        for extent in self.extents:
            places.append(build.binary("%", number, extent))
            number = build.binary("//", number, extent)
        if self.lower:
            return [build.add(first[0], places[0]), *self._pixel(first[1:], places[1])]
        steps = [1, *self.steps[1:]]
        return [build.add(at, build.mul(place, step)) for at, place, step in zip(first, places, steps, strict=True)]

    def _pixel(self, first: Sequence[Expr], moves: Expr) -> list[Expr]:
        """The window moves from the first pixel to the upper corner, and then starts again at the lower."""
        found, rank = [], len(self.lower)
        for axis, (lower, upper) in enumerate(zip(self.lower, self.upper, strict=True)):
            last, step = build.add(build.sub(self.shape[axis + 1], 1), upper), self.steps[axis + 1]
            left, each = (build.add(build.binary("//", build.sub(last, at), step), 1) for at in (first[axis], lower))
            later, stays = build.sub(moves, left), build.binary("<", moves, left)
            wrapped = build.add(lower, build.mul(build.binary("%", later, each), step))
            at = build.select(stays, build.add(first[axis], build.mul(moves, step)), wrapped)
            found.append(build.add(at, first[rank + 1 + axis]))
            moves = build.select(stays, build.const(0, INT64), build.add(build.binary("//", later, each), 1))
        return [*found, build.add(first[rank], moves)]


class Descriptor(PointerPart):
    """Its first operand is the tensor's pointer, which is written third."""

    arity: int = -1
    creator: str
    """The function with which the host makes one."""
    is_im2col: bool = False

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        return "" if all(arg.dtype.is_int and arg.dtype.lanes == 1 for arg in args[1:]) else "takes integers"

    def decoded(self, call: Call, op: AddressOp, stmt: Statement) -> TensorMap:
        rank = build.int_value(call.args[2]) or 0
        if not 1 + 2 * self.is_im2col <= rank <= 5 or len(call.args) != 7 + 4 * rank + (rank - 2) * self.is_im2col:
            raise op.unsupported(stmt, f"a descriptor of {count(len(call.args), 'operand')}")
        shape, strides, third = (call.args[3 + at * rank :][:rank] for at in range(3))
        rest, corners = call.args[3 + 3 * rank : -4], (rank - 2) * self.is_im2col
        box, steps = (rest[:-3:-1], third) if self.is_im2col else (third, rest)
        lengths, moves = ([build.int_value(each) or 0 for each in part] for part in (box, steps))
        kind, interleave, swizzle, _, fill = map(build.int_value, (call.args[1], *call.args[-4:]))
        dtype = find_dtype(_TYPES[kind]) if kind is not None and 0 <= kind < len(_TYPES) else None
        if not dtype or swizzle is None or not 0 <= swizzle < len(_SPANS) or (interleave, fill) != (0, 0):
            raise op.unsupported(stmt, "a descriptor with this type, interleave, swizzle or fill")
        if min(*lengths, *moves) < 1:
            raise op.unsupported(stmt, "a box whose extents and steps are not positive constants")
        if swizzle and lengths[0] * dtype.bytes < _SPANS[swizzle]:
            raise op.unsupported(stmt, "a box whose rows are shorter than its swizzle")
        lower, upper = _wide(rest[:corners]), _wide(rest[corners : 2 * corners])
        start = pointer_of(call.args[0])
        return TensorMap(start, dtype, _wide(shape), _wide(strides), lengths, moves, _SPANS[swizzle], lower, upper)


DESCRIPTORS: Final = {
    each.name: each
    for each in (
        Descriptor(
            name="create_tma_descriptor",
            summary="A tensor map: a type, a rank, a pointer, and the rest of `cuTensorMapEncodeTiled`'s arguments",
            creator="__tvm_tensormap_create_tiled",
        ),
        Descriptor(
            name="create_tma_im2col_descriptor",
            summary="The same for `cuTensorMapEncodeIm2col`",
            creator="__tvm_tensormap_create_im2col",
            is_im2col=True,
        ),
    )
}


class Transfer(NamedTuple):
    """`length` elements. One of them lies at `in_shared`, and at `in_global` if it `is_inside` the tensor."""

    length: Expr
    in_shared: Pointer
    in_global: Pointer
    is_inside: Expr
    rules: list[Rule]
    lets: Body = ()


class BulkCopy(AddressOp):
    """A load has a barrier, which counts its bytes. A store belongs to a group of its thread's, and may add."""

    sm: int = 90
    is_im2col: bool = False

    @property
    def is_load(self) -> bool:
        return self.position("barrier") is not None

    def adds(self, stmt: Statement) -> bool:
        return bool(stmt.options.get("reduce"))

    def check(self, stmt: Statement) -> None:
        if self.is_load and isinstance(barrier := self.arg(stmt, "barrier"), Access):
            COMPLETE_BYTES.check(COMPLETE_BYTES(barrier, build.ZERO, span=stmt.span))
        for number in self.listed(stmt) if self.variadic else (self.arg(stmt, "bytes"),):
            require_integer(number, "a coordinate or a size", stmt.span)

    def _ends(self, stmt: Statement, start: Pointer, dtype: DType | None) -> tuple[Pointer, Pointer]:
        """What is only moved keeps the type that shared memory has, if that is as wide."""
        shared = pointer_of(self.arg(stmt, "shared"))
        self.require_in(stmt, shared.buffer, "shared")
        self.require_in(stmt, start.buffer, "global")
        own = shared.dtype.scalar
        dtype = dtype if dtype and (self.adds(stmt) or dtype.bits != own.bits) else own
        return shared.as_type(dtype), start.as_type(dtype)

    def transfer(self, stmt: Statement, number: Var) -> Transfer:
        """Describe the element of some number."""
        if self.variadic:
            return self._of_box(stmt, number)
        shared, start = self._ends(stmt, pointer_of(self.arg(stmt, "global")), None)
        size, unit = build.cast(self.arg(stmt, "bytes"), INT64), shared.dtype.bytes
        rules = [(_is_multiple(size, 16), "a bulk copy moves a multiple of 16 bytes")]
        rules += [_aligned(each, 16) for each in (shared, start)]
        return Transfer(build.binary("//", size, unit), shared.plus(number), start.plus(number), build.TRUE, rules)

    def _of_box(self, stmt: Statement, number: Var) -> Transfer:
        given, first = self.arg(stmt, TENSOR_MAP), _wide(self.listed(stmt))
        if not isinstance(given, Call) or not (record := DESCRIPTORS.get(given.op)):
            raise self.unsupported(stmt, "a descriptor that irtool does not see made")
        tensor = record.decoded(given, self, stmt)
        if record.is_im2col != self.is_im2col or len(first) != len(tensor.shape) + len(tensor.lower):
            raise Diagnostic("illegal", f"this descriptor is not for `T.{self.names[0]}` of this rank", stmt.span)
        shared, start = self._ends(stmt, tensor.start, tensor.dtype)
        unit, span = shared.dtype.bytes, stmt.span
        lets = tuple(Let(Var("coordinate", INT64), each, span) for each in tensor.position(first, number))
        offset: Expr = lets[0].var
        for let, stride in zip(lets[1:], tensor.strides[1:], strict=True):
            offset = build.add(offset, build.mul(let.var, build.binary("//", stride, unit)))
        tests = (test for let, size in zip(lets, tensor.shape, strict=True) for test in build.in_range(let.var, size))
        address = swizzled(build.mul(shared.plus(number).offset, unit), build.const(tensor.span, INT64))
        rules = [*tensor.rules, _aligned(shared, 128), _aligned(start, 16)]
        if not self.is_load:
            rules += [(build.binary(">=", each, 0), "a store's box cannot start before its tensor") for each in first]
        length = build.product(build.const(each, INT64) for each in tensor.extents)
        in_shared = shared._replace(offset=build.binary("//", address, unit))
        return Transfer(length, in_shared, start.plus(offset), build.all_of(tests), rules, lets)

    def as_loop(self, stmt: Statement) -> tuple[Body, For, Body]:
        """Return the views that it needs, a loop over its elements, and what signals its end.

        Outside the tensor a load gives zeros, and a store does nothing. A load that has no barrier yet ends at once.
        """
        moved, span = self.transfer(stmt, number := Var("element", INT64)), stmt.span
        queues = (BULK_LOADS, BULK_LOADS) if self.is_load else (BULK_SOURCES, BULK_TARGETS)
        is_plain = self.is_load and not isinstance(self.arg(stmt, "barrier"), Access)
        queues = ("", "") if is_plain else queues
        shared, outer = map(_element, (moved.in_shared, moved.in_global), queues, (stmt, stmt))
        end: Body = ()
        if self.is_load:
            body: Body = (Store(shared, build.if_then_else(moved.is_inside, outer, build.const(0, outer.dtype)), span),)
            end = (COMPLETE_BYTES(self.arg(stmt, "barrier"), build.mul(moved.length, shared.dtype.bytes), span=span),)
        else:
            atomic = operations()["atomic_add_elem_op"]
            assert isinstance(atomic, StatementOp)
            store = atomic(outer, shared, span=span) if self.adds(stmt) else Store(outer, shared, span)
            body = build.guarded(moved.is_inside, (store,), span)
        views = View(shared.buffer, span), View(outer.buffer, span)
        return views, build.loop(number, moved.length, (*moved.lets, *body), span), () if is_plain else end


def _aligned(start: Pointer, to: int) -> Rule:
    problem = f"a bulk copy's address in `{start.buffer.name}` must be a multiple of {to} bytes"
    return _is_multiple(build.mul(start.offset, start.dtype.bytes), to), problem


def _element(pointer: Pointer, queue: str, stmt: Statement) -> Access:
    element = pointer.element()
    return Access(in_queue(element.buffer, queue), element.indices, stmt.span)


class StoreWait(GroupOp):
    def covered(self, stmt: Statement) -> tuple[str, ...]:
        return (BULK_SOURCES,) if stmt.options["read"] else self.queues


def _address(name: str, effect: Effect = "read") -> Operand:
    return Operand(name, "address", effect)


_BARRIER: Final = Operand("barrier", "element")
_EVICTION: Final = Choice("eviction", (0, 1, 2))
_REDUCE: Final = Choice("reduce", (0, 1))
_BOX_LOAD: Final = (_address(TENSOR_MAP), _BARRIER, _address("shared", "write"), Operand("coordinates"), _EVICTION)
_STORES: Final = (BULK_SOURCES, BULK_TARGETS)

PROXY_FENCE: Final = GroupOp(
    name="fence_proxy_async",
    summary="Orders the stores to shared memory that a thread has seen before later accesses by TMA and wgmma",
    sm=0,
    action="fence",
    queues=(BULK_LOADS, BULK_SOURCES, PRODUCTS),
)

OPERATIONS: Final = (
    *DESCRIPTORS.values(),
    BulkCopy(
        name="tma_load",
        summary="Starts to copy a box of a tensor to shared memory. The barrier counts its bytes",
        parameters=_BOX_LOAD,
        variadic="coordinates",
    ),
    BulkCopy(
        name="tma_load_im2col",
        summary="The same for the channels of a run of pixels. The filter's offsets follow the coordinates",
        parameters=_BOX_LOAD,
        variadic="coordinates",
        is_im2col=True,
    ),
    BulkCopy(
        name="tma_load of bytes",
        spellings=("tma_load",),
        summary="The same for adjacent bytes",
        parameters=(_address("shared", "write"), _address("global"), _BARRIER, Operand("bytes"), _EVICTION),
    ),
    BulkCopy(
        name="tma_store",
        summary="Starts to copy or add shared memory to a box of a tensor, or to adjacent bytes",
        parameters=(_address(TENSOR_MAP, "write"), _address("shared"), Operand("coordinates"), _REDUCE, _EVICTION),
        variadic="coordinates",
    ),
    BulkCopy(
        name="tma_store of bytes",
        spellings=("tma_store",),
        summary="Starts to copy or add shared memory to a box of a tensor, or to adjacent bytes",
        parameters=(_address("global", "write"), _address("shared"), Operand("bytes"), _REDUCE, _EVICTION),
    ),
    GroupOp(
        name="tma_store_arrive", summary="Ends a group of a thread's stores", sm=0, action="commit", queues=_STORES
    ),
    StoreWait(
        name="tma_store_wait",
        summary="Waits for all but so many of its latest groups: with `read`, only until they have read shared memory",
        sm=0,
        action="wait",
        queues=_STORES,
        parameters=(Operand("count", default=build.ZERO), Option("read", True)),
    ),
    PROXY_FENCE,
)
