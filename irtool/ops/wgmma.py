"""The asynchronous matrix product of a warpgroup, and the descriptors of its factors in shared memory.

See [Hopper](hopper.md) for what orders it.
"""

import re
from typing import Final, Literal

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Buffer, Expr, Stmt, Store
from irtool.ir.operation import Choice, Operand, is_op
from irtool.ir.traverse import walk
from irtool.ir.types import INT32, UINT64, DType, find_dtype
from irtool.ir.verify import require_integer
from irtool.ops.async_copy import COPIES, PRODUCTS, GroupOp
from irtool.ops.mma import PTX_TYPES, TYPE_NAMES, Product, factor_type
from irtool.ops.pointer import AddressOp, Footprint, PointerOp, Statement, pointer, pointer_of
from irtool.ops.tma import BulkCopy, swizzled

WARPGROUP: Final = 128
DESCRIPTOR_SCOPE: Final = "local.descriptor.wgmma"

_FIELD: Final = (1 << 14) - 1
_LEADING, _STRIDE, _MEMORY, _MODE = 16, 32, 52, 62
"""Where a descriptor's fields start. PTX leaves the third unused, and here it numbers the buffer."""
_SUMS: Final = {
    **dict.fromkeys(("f16", "e4m3", "e5m2"), ("f16", "f32")),
    **dict.fromkeys(("bf16", "tf32"), ("f32",)),
    **dict.fromkeys(("s8", "u8"), ("s32",)),
}


def _bits(descriptor: Expr, first: int, mask: int) -> Expr:
    return build.cast(build.binary("&", build.binary(">>", descriptor, first), mask), INT32)


def matrix_address(descriptor: Expr, along: Expr, depth: Expr, size: int, is_k_major: bool) -> Expr:
    """Return the byte address of a factor's element, `along` its M or N and at some `depth` in K.

    A factor is made of core matrices, of 8 rows. A row has 16 bytes, or as many as the swizzle spans.
    """
    start, leading, stride = (build.mul(_bits(descriptor, at, _FIELD), 16) for at in (0, _LEADING, _STRIDE))
    is_plain = build.binary("==", mode := _bits(descriptor, _MODE, 3), 0)
    span = build.select(is_plain, build.const(16, INT32), build.binary(">>", build.const(256, INT32), mode))
    if is_k_major:
        row, byte, down, across = along, build.mul(depth, size), stride, build.select(is_plain, leading, span)
    else:
        row, byte = depth, build.mul(along, size)
        down, across = build.select(is_plain, leading, stride), build.select(is_plain, stride, leading)
    for index, within, step, outer in ((row, build.const(8, INT32), span, down), (byte, span, build.ONE, across)):
        start = build.add(start, build.mul(build.binary("//", index, within), outer))
        start = build.add(start, build.mul(build.binary("%", index, within), step))
    return swizzled(start, span)


def memory_number(descriptor: Expr) -> Expr:
    return _bits(descriptor, _MEMORY, (1 << _MODE - _MEMORY) - 1)


class DescriptorOp(AddressOp):
    """Sets a descriptor, whose fields count 16 bytes, or moves its start."""

    sm: int = 90

    def check(self, stmt: Statement) -> None:
        if stmt.args[0].dtype is not UINT64:
            raise Diagnostic("type", "a descriptor is a uint64", stmt.span)
        for operand, arg in zip(self.operands, stmt.args, strict=True):
            if operand.form == "value":
                require_integer(arg, "an offset", stmt.span)

    def memory(self, stmt: Statement) -> Buffer | None:
        """Return what it has the descriptor point into, if it sets one."""
        if self.position("start") is None:
            return None
        self.require_in(stmt, buffer := pointer_of(self.arg(stmt, "start")).buffer, "shared")
        return buffer.storage

    def as_store(self, stmt: Statement, numbers: dict[Buffer, int]) -> Store:
        def field(value: Expr) -> Expr:
            return build.binary("&", build.cast(value, UINT64), _FIELD)

        if not (memory := self.memory(stmt)):
            moved = build.cast(build.binary(">>", self.arg(stmt, "bytes"), 4), UINT64)
            return Store(stmt.target, build.add(stmt.target, moved), stmt.span)
        start = pointer_of(self.arg(stmt, "start"))
        value = field(build.binary(">>", build.mul(start.offset, start.dtype.bytes), 4))
        for name, at in (("leading", _LEADING), ("stride", _STRIDE)):
            value = build.binary("|", value, build.binary("<<", field(self.arg(stmt, name)), at))
        tags = build.const(numbers[memory] << _MEMORY | stmt.options["swizzle"] << _MODE, UINT64)
        return Store(stmt.target, build.binary("|", value, tags), stmt.span)


class Wgmma(PointerOp):
    """Each of the four warps adds 16 rows of the product, which its lanes hold as they do for `mma`."""

    is_collective = True
    sm: int = 90
    described: str
    """The factors that are in shared memory. `NAME_moved` is added to the descriptor of each."""

    def product(self, stmt: Statement) -> Product:
        """Return one warp's part."""
        shape, names = self.chosen(stmt, "shape"), [TYPE_NAMES[str(self.chosen(stmt, f"{x}_type"))] for x in "abc"]
        (_, n, k), (a, b, c) = map(int, re.findall(r"\d+", str(shape))), map(find_dtype, names)
        is_pair = a and b and (a is b or (a.bits == b.bits == 8 and a.is_float == b.is_float)) and k * a.bytes == 32
        if not (a and b and c and is_pair and PTX_TYPES.get(c.name) in _SUMS.get(factor_type(a), ())):
            raise self.unsupported(stmt, "{} for {} times {} into {}".format(shape, *names))
        if a.bits != 16 and not all(self.is_k_major(stmt, name) for name in self.described):
            raise self.unsupported(stmt, f"a transposed factor of {a}")
        return Product(16, n, k, a, b, c)

    def is_k_major(self, stmt: Statement, name: str) -> bool:
        return bool(stmt.options[f"{name}_is_k_major"])

    def is_negated(self, stmt: Statement) -> bool:
        return stmt.options["scale_a"] != stmt.options["scale_b"]

    def type_of(self, stmt: Statement, name: str) -> DType:
        return self.product(stmt)[3:]["abc".index(name)]

    def footprint(self, stmt: Statement, name: str) -> Footprint:
        if name in self.described:
            if (buffer := self.buffer(stmt, name)).dtype is not UINT64 or buffer.space != "local":
                raise self.unsupported(stmt, f"`{buffer.name}`, which is no descriptor")
            return Footprint(UINT64, 1)
        self.require_space(stmt, name, "local")
        return Footprint(self.type_of(stmt, name), self.product(stmt).layouts["abc".index(name)].slots)

    def check(self, stmt: Statement) -> None:
        super().check(stmt)
        for name in self.described:
            require_integer(self.arg(stmt, f"{name}_moved"), "an offset", stmt.span)

    def descriptor(self, stmt: Statement, name: str) -> Expr:
        """Its pointers must be elements."""
        own = self.arg(stmt, name)
        assert isinstance(own, Access)
        return build.add(own, build.cast(self.arg(stmt, f"{name}_moved"), UINT64))


def uses_async_proxy(stmt: Stmt) -> bool:
    return is_op(stmt, Wgmma) or is_op(stmt, BulkCopy)


def idle_waits(body: Body) -> list[Stmt]:
    """Return the fences, commits and waits of TMA and wgmma, if a body starts neither."""
    statements = walk(body)
    found: list[Stmt] = [stmt for stmt in statements if is_op(stmt, GroupOp) and COPIES not in stmt.op.queues]
    return [] if found and any(map(uses_async_proxy, statements)) else found


def _wgmma(suffix: str, described: str, where: str) -> Wgmma:
    factors = [
        (Operand(name, "address"), Operand(f"{name}_moved")) if name in described else pointer(name) for name in "ab"
    ]
    return Wgmma(
        name=f"ptx_wgmma_{suffix}",
        summary=f"Starts to add a matrix product to a warpgroup's accumulators, with the left factor in {where}",
        described=described,
        parameters=(
            Choice("shape", tuple(f"m64n{n}k{k}" for k in (8, 16, 32) for n in range(8, 257, 8))),
            *(Choice(f"{name}_is_k_major", (False, True)) for name in described),
            *(Choice(f"{name}_type", tuple(TYPE_NAMES)) for name in "abc"),
            *factors[0],
            *factors[1],
            *pointer("c", "update"),
            Operand("accumulates"),
            *(Choice(f"scale_{name}", (0, 1)) for name in "ab"),
        ),
    )


def _group(name: str, action: Literal["commit", "wait", "fence"], summary: str, *spellings: str) -> GroupOp:
    parameters = (Operand("pending"),) * (action == "wait")
    names = (name, *spellings)
    return GroupOp(
        name=name, spellings=names, summary=summary, sm=0, action=action, queues=(PRODUCTS,), parameters=parameters
    )


WGMMA_FENCE: Final = _group("warpgroup_arrive", "fence", "Orders a thread's uses of registers before later products")

OPERATIONS: Final = (
    DescriptorOp(
        name="initialize_wgmma_descriptor",
        summary="Describes a factor in shared memory",
        parameters=(
            Operand("descriptor", "element", "write"),
            Operand("start", "address"),
            Choice("swizzle", (0, 1, 2, 3)),
            Operand("leading"),
            Operand("stride"),
        ),
    ),
    DescriptorOp(
        name="increase_descriptor_offset",
        summary="Moves a descriptor's start",
        parameters=(Operand("descriptor", "element", "update"), Operand("bytes")),
    ),
    _wgmma("ss", "ab", "shared memory"),
    _wgmma("rs", "b", "registers"),
    WGMMA_FENCE,
    _group("warpgroup_commit_batch", "commit", "Ends a group of a warpgroup's products"),
    _group("warpgroup_wait", "wait", "Waits for all but so many of its latest groups", "wait_wgmma"),
)
