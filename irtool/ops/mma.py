"""PTX's `mma`, `ldmatrix` and `stmatrix`, which work on the registers of a warp's lanes."""

import re
from typing import Any, ClassVar, Final, NamedTuple

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Body, Buffer, Call, Expr, Store
from irtool.ir.operation import Choice, Operand, Option
from irtool.ir.types import UINT16, UINT32, DType, find_dtype
from irtool.ops.derived import Derived
from irtool.ops.pointer import LANES, WARP_SCOPE, ElementAt, Footprint, PointerOp, Ptx, PtxOperand, Statement, pointer

LOGICAL_ACCUMULATOR: Final = "m16n8k8.matrixC"
"""The scope of a matrix of m16n8 accumulators. Its indices are a row and a column, but a pointer counts registers."""
REGISTER_SCOPES: Final = ("m16n8k8.matrixA", "m16n8k8.matrixB", LOGICAL_ACCUMULATOR)
"""The scopes in which a pointer counts a lane's registers. Only pointers use the factors."""

PTX_TYPES: Final = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "int8": "s8",
    "uint8": "u8",
    "int32": "s32",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}
TYPE_NAMES: Final = {
    **{name: name for name in (*PTX_TYPES, "int4", "uint4", "int1")},
    **{short: name for name, short in PTX_TYPES.items()},
    "fp16": "float16",
    "fp32": "float32",
    "fp64": "float64",
    "tf32": "float32",
    "s4": "int4",
    "u4": "uint4",
    "b1": "int1",
}
_SHAPES: Final = "m8n8k4 m8n8k16 m8n8k32 m8n8k128 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m16n8k128 m16n8k256"
_FIRST_SM: Final = {
    ("f16", "f16"): {"m16n8k8": 75, "m16n8k16": 80},
    ("f16", "f32"): {"m16n8k8": 75, "m16n8k16": 80},
    ("bf16", "f32"): {"m16n8k8": 80, "m16n8k16": 80},
    ("tf32", "f32"): {"m16n8k4": 80, "m16n8k8": 80},
    ("f64", "f64"): {"m8n8k4": 80},
    **{(kind, "s32"): {"m8n8k16": 75, "m16n8k16": 80, "m16n8k32": 80} for kind in ("s8", "u8")},
    **{(kind, "f32"): {"m16n8k32": 89} for kind in ("e4m3", "e5m2")},
}
"""By the types of a factor and of the accumulator, and then by shape."""


def is_warp_memory(buffer: Buffer) -> bool:
    return buffer.storage.scope in (WARP_SCOPE, *REGISTER_SCOPES)


class LaneLayout(NamedTuple):
    """How a warp holds a matrix, by the PTX manual. A register holds `packed` neighbours in a row.

    A register of all lanes is a tile of 8 rows, with four lanes to a row. The tiles go down first, and then across.
    One that `is_transposed` holds the matrix's transpose that way, as the right factor is held.
    """

    rows: int
    columns: int
    packed: int
    is_transposed: bool = False

    @property
    def slots(self) -> int:
        """How many elements each lane holds."""
        return self.rows * self.columns // LANES

    def position(self, lane: Any, slot: Any) -> tuple[Any, Any]:
        """Return the row and the column of what some lanes hold in some slots, for integers or for arrays."""
        register, within = divmod(slot, self.packed)
        across, down = divmod(register, (self.columns if self.is_transposed else self.rows) // 8)
        row, column = down * 8 + lane // 4, (across * 4 + lane % 4) * self.packed + within
        return (column, row) if self.is_transposed else (row, column)

    def indices(self, lane: Expr, slot: int) -> tuple[Expr, Expr]:
        """Like `position`, for a lane that is an expression."""
        group, member = _divided(lane, 4)
        by_group, by_member, first = (self.position(each, at) for each, at in ((4, 0), (1, 0), (0, slot)))
        row, column = (
            build.add(build.add(build.mul(group, by_group[axis]), build.mul(member, by_member[axis])), first[axis])
            for axis in (0, 1)
        )
        return row, column

    def holder(self, row: Expr, column: Expr) -> tuple[Expr, Expr]:
        """The inverse of `indices`, where it is not transposed."""
        (down, group), (pair, within) = _divided(row, 8), _divided(column, self.packed)
        across, member = _divided(pair, 4)
        register = build.add(build.mul(across, self.rows // 8), down)
        return build.add(build.mul(group, 4), member), build.add(build.mul(register, self.packed), within)


def _divided(value: Expr, by: int) -> tuple[Expr, Expr]:
    return build.binary("//", value, by), build.binary("%", value, by)


ACCUMULATOR_TILE: Final = LaneLayout(16, 8, 2)
"""A `LOGICAL_ACCUMULATOR` is made of these, row by row."""


class Product(NamedTuple):
    """Adds an m x k matrix of `a` times a k x n matrix of `b` to an m x n matrix of `c`."""

    m: int
    n: int
    k: int
    a: DType
    b: DType
    c: DType

    @property
    def shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def layouts(self) -> tuple[LaneLayout, LaneLayout, LaneLayout]:
        m, n, k, packed = self.m, self.n, self.k, max(1, 4 // self.a.bytes)
        return LaneLayout(m, k, packed), LaneLayout(k, n, packed, True), LaneLayout(m, n, 2)


def factor_type(dtype: DType) -> str:
    """Return PTX's name for the type of a factor. Of a float32 it reads only the first 10 bits of the fraction."""
    return PTX_TYPES.get(dtype.name, "").replace("f32", "tf32")


def registers(name: str, dtype: DType, count: int, is_sum: bool = False) -> PtxOperand:
    """Return the registers that hold some scalars. Those of factors and of narrow types are plain words."""
    is_typed = dtype.bits == 64 or (is_sum and dtype.name == "float32")
    return PtxOperand(name, "registers", count if is_typed else dtype.bytes_of(count) // 4, dtype if is_typed else None)


class Mma(PointerOp):
    is_collective = True

    def product(self, stmt: Statement) -> Product:
        shape, layouts = str(self.chosen(stmt, "shape")), [self.chosen(stmt, f"{each}_layout") for each in "ab"]
        names = [TYPE_NAMES[str(self.chosen(stmt, f"{each}_type"))] for each in "abc"]
        a, b, c = map(find_dtype, names)
        if not (a and b and c and layouts == ["row", "col"] and _first_sm(shape, a, b, c)):
            factors = " times ".join(f"{order} {name}" for order, name in zip(layouts, names, strict=False))
            raise self.unsupported(stmt, f"{shape} for {factors} into {names[2]}")
        if stmt.options["saturate"] and c.is_float:
            raise self.unsupported(stmt, "floats that saturate")
        m, n, k = map(int, re.findall(r"\d+", shape))
        return Product(m, n, k, a, b, c)

    def first_sm(self, stmt: Statement) -> int:
        product = self.product(stmt)
        return _first_sm(product.shape, product.a, product.b, product.c)

    def footprint(self, stmt: Statement, name: str) -> Footprint:
        self.require_space(stmt, name, "local")
        product, at = self.product(stmt), "abc".index(name)
        return Footprint((product.a, product.b, product.c)[at], product.layouts[at].slots)

    def ptx(self, stmt: Statement) -> Ptx:
        product = self.product(stmt)
        total, factors = PTX_TYPES[product.c.name], f"{factor_type(product.a)}.{factor_type(product.b)}"
        a, b, c = (registers(name, *self.footprint(stmt, name)[:2], is_sum=name == "c") for name in "abc")
        saturation = ".satfinite" * stmt.options["saturate"]
        return Ptx(f"mma.sync.aligned.{product.shape}.row.col{saturation}.{total}.{factors}.{total}", (c, a, b, c))


def _first_sm(shape: str, a: DType, b: DType, c: DType) -> int:
    """Return 0 if there is no such instruction."""
    found = [_FIRST_SM.get((factor_type(each), PTX_TYPES.get(c.name, "")), {}).get(shape, 0) for each in (a, b)]
    return min(found) if a is b or a.bits == b.bits == 8 else 0


def loaded_layout(count: int, element_bytes: int, is_transposed: bool) -> LaneLayout:
    """Return how `ldmatrix` gives out its matrices: each under the last or, if they are transposed, beside it."""
    if is_transposed:
        return LaneLayout(8, 8 * count, 2)
    return LaneLayout(8 * count, 16 // element_bytes, 4 // element_bytes)


class MoveMatrix(PointerOp):
    """Lane `8 * i + r` points at row `r` of matrix `i`, which is 16 bytes. Its operand `rows` is in shared memory."""

    is_collective = True
    rows: str = "src"

    def element_type(self, stmt: Statement) -> DType:
        """Whatever shared memory holds, pairs of bytes are transposed."""
        dtype = self.pointee(stmt, self.rows).scalar
        return dtype if dtype.bits == 16 or (dtype.bits in (8, 32) and not stmt.options["trans"]) else UINT16

    def layout(self, stmt: Statement) -> LaneLayout:
        """Return how the lanes hold the matrices, with one under the other, or beside it if they are transposed."""
        size, rows = self.element_type(stmt).bytes, 8 * int(self.chosen(stmt, "count"))
        return LaneLayout(8, rows, 2) if stmt.options["trans"] else LaneLayout(rows, 16 // size, 4 // size)

    def footprint(self, stmt: Statement, name: str) -> Footprint:
        self.require_space(stmt, name, "shared" if name == self.rows else "local")
        dtype = self.element_type(stmt)
        if name == self.rows:
            return Footprint(dtype, 16 // dtype.bytes, alignment=16)
        return Footprint(dtype, self.layout(stmt).slots)


class LoadMatrix(MoveMatrix):
    def ptx(self, stmt: Statement) -> Ptx:
        count, way = int(self.chosen(stmt, "count")), ".trans" * stmt.options["trans"]
        operands = PtxOperand("dst", "registers", count), PtxOperand("src", "address")
        return Ptx(f"ldmatrix.sync.aligned.m8n8.x{count}{way}.shared.b16", operands)


def _packed(low: Expr, high: Expr) -> Expr:
    low, high = (build.cast(Call("reinterpret", (each,), UINT16), UINT32) for each in (low, high))
    return build.binary("|", low, build.binary("<<", high, 16))


PACK: Final = Derived(
    name="pack_b16",
    summary="A uint32 with the bits of two values, the first in its lower half",
    arity=2,
    expand=_packed,
    accepts=lambda *types: all(each.bits == 16 and each.lanes == 1 for each in types),
    takes="scalars of 16 bits",
    result=lambda *_: UINT32,
)


class StoreMatrix(MoveMatrix):
    """Each lane gives a word for each matrix."""

    def element_type(self, stmt: Statement) -> DType:
        dtype = self.pointee(stmt, self.rows).scalar
        return dtype if dtype.bits == 16 else UINT16

    def check(self, stmt: Statement) -> None:
        words = self.listed(stmt)
        if len(words) != self.chosen(stmt, "count") or any(each.dtype.bytes != 4 for each in words):
            raise Diagnostic("type", "`T.ptx_stmatrix` takes 32 bits for each matrix", stmt.span)

    def elements(self, stmt: Statement) -> list[Expr]:
        """Return what a lane holds. A value that was only packed goes through as it is."""
        dtype, found = self.element_type(stmt), list[Expr]()
        for word in self.listed(stmt):
            if isinstance(word, Call) and word.op == PACK.name and all(each.dtype is dtype for each in word.args):
                found += word.args
            else:
                halves = (build.binary(">>", Call("reinterpret", (word,), UINT32), at) for at in (0, 16))
                found += [Call("reinterpret", (build.cast(half, UINT16),), dtype) for half in halves]
        return found


class LegacyLoadMatrix(LoadMatrix):
    """PTX cannot transpose bytes. For those, TVM's `src_offset` is a stride, and a lane gathers two right factors."""

    has_type: bool = True

    def element_type(self, stmt: Statement) -> DType:
        return self.buffer(stmt, "dst").dtype.scalar

    def normalized(self, stmt: Statement) -> Statement:
        """TVM does read this with no type, and takes it to be int8."""
        return stmt

    def is_macro(self, stmt: Statement) -> bool:
        return bool(stmt.options["trans"]) and self.element_type(stmt).bits == 8

    def has_offset(self, stmt: Statement, name: str) -> bool:
        return name == "dst" or not self.is_macro(stmt)

    def footprint(self, stmt: Statement, name: str) -> Footprint:
        dtype, count = self.element_type(stmt), int(self.chosen(stmt, "count"))
        if dtype.bits > (16 if stmt.options["trans"] else 32) or (self.is_macro(stmt) and count != 4):
            raise self.unsupported(stmt, f"these matrices of {dtype}")
        touched = super().footprint(stmt, name)
        if name == "src" and self.is_macro(stmt):
            return Footprint(dtype, 16, 32, self.arg(stmt, "src_offset"))
        return touched if name == "src" else Footprint(dtype, count * 4 // dtype.bytes)

    def in_lane(self, stmt: Statement, lane: Expr, element: ElementAt) -> Body:
        stores = []
        for slot in range(16):
            row, column = LaneLayout(32, 8, 4, True).indices(lane, slot % 8)
            source = element("src", row, build.add(column, slot // 8 * 8))
            stores.append(Store(element("dst", build.ZERO, build.const(slot, lane.dtype)), source, stmt.span))
        return tuple(stores)


class AccumulatorMacro(PointerOp):
    """One of TVM's loops over a lane's accumulators. In warp memory, each lane's follow those of the lane before."""

    has_type: bool = True

    def slots(self, stmt: Statement) -> int:
        raise NotImplementedError

    def element_type(self, stmt: Statement) -> DType:
        return self.buffer(stmt, "c").dtype.scalar

    def is_macro(self, stmt: Statement) -> bool:
        return True

    def is_in_warp_memory(self, stmt: Statement) -> bool:
        return self.buffer(stmt, "c").storage.scope == WARP_SCOPE

    def footprint(self, stmt: Statement, name: str) -> Footprint:
        self.require_space(stmt, name, "local")
        dtype, slots = self.element_type(stmt), self.slots(stmt)
        if self.buffer(stmt, name).storage.scope == LOGICAL_ACCUMULATOR:
            raise self.unsupported(stmt, f"the scope `{LOGICAL_ACCUMULATOR}`")
        rows = LANES if self.is_in_warp_memory(stmt) else 1
        return Footprint(dtype, slots, rows, build.const(slots, build.ZERO.dtype))

    def accumulators(self, stmt: Statement, lane: Expr, element: ElementAt) -> list[Access]:
        row = lane if self.is_in_warp_memory(stmt) else build.ZERO
        return [element("c", row, build.const(slot, lane.dtype)) for slot in range(self.slots(stmt))]


class FillAccumulators(AccumulatorMacro):
    def slots(self, stmt: Statement) -> int:
        if not 0 < stmt.options["local_size"] <= 256:
            raise self.unsupported(stmt, f"{stmt.options['local_size']} registers")
        return stmt.options["local_size"]

    def in_lane(self, stmt: Statement, lane: Expr, element: ElementAt) -> Body:
        return tuple(
            Store(each, build.const(0, each.dtype), stmt.span) for each in self.accumulators(stmt, lane, element)
        )


class StoreAccumulators(AccumulatorMacro):
    LAYOUT: ClassVar[LaneLayout] = LaneLayout(16, 16, 2)

    def slots(self, stmt: Statement) -> int:
        if (stmt.options["m"], stmt.options["n"]) != self.LAYOUT[:2]:
            raise self.unsupported(stmt, "a matrix that is not 16 x 16")
        return self.LAYOUT.slots

    def footprint(self, stmt: Statement, name: str) -> Footprint:
        if name == "c":
            return super().footprint(stmt, name)
        self.require_space(stmt, name, "shared", "global")
        return Footprint(self.buffer(stmt, name).dtype.scalar, 16, 16, self.arg(stmt, "stride"))

    def in_lane(self, stmt: Statement, lane: Expr, element: ElementAt) -> Body:
        values = self.accumulators(stmt, lane, element)
        targets = [element("dst", *self.LAYOUT.indices(lane, slot)) for slot in range(len(values))]
        pairs = zip(targets, values, strict=True)
        return tuple(Store(target, build.cast(value, target.dtype), stmt.span) for target, value in pairs)


def _macros(suffix: str, *older: str) -> tuple[FillAccumulators, StoreAccumulators]:
    fill = FillAccumulators(
        name=f"cuda.mma_fill{suffix}",
        spellings=(f"cuda.mma_fill{suffix}", *older[:1]),
        summary="Zeroes a lane's accumulators",
        parameters=(Option("local_size", is_keyword=False), *pointer("c", "write")),
    )
    store = StoreAccumulators(
        name=f"cuda.mma_store{suffix}",
        spellings=(f"cuda.mma_store{suffix}", *older[1:]),
        summary="Stores a lane's accumulators to their places in a 16 x 16 matrix",
        parameters=(
            *(Option(name, is_keyword=False) for name in "mn"),
            Operand("dst", "address", "write"),
            *pointer("c"),
            Operand("stride"),
        ),
    )
    return fill, store


_MATRICES: Final = Choice("trans", (False, True)), Choice("count", (1, 2, 4))

OPERATIONS: Final = (
    Mma(
        name="ptx_legacy.mma",
        spellings=("ptx_legacy.mma", "ptx_mma"),
        summary="Adds a matrix product to the accumulators of a warp's lanes",
        sm=75,
        parameters=(
            Choice("shape", tuple(_SHAPES.split())),
            *(Choice(f"{name}_layout", ("row", "col")) for name in "ab"),
            *(Choice(f"{name}_type", tuple(TYPE_NAMES)) for name in "abc"),
            *pointer("a"),
            *pointer("b"),
            *pointer("c", "update"),
            Choice("saturate", (False, True)),
        ),
    ),
    LegacyLoadMatrix(
        name="ptx_legacy.ldmatrix",
        spellings=("ptx_legacy.ldmatrix", "ptx_ldmatrix"),
        summary="Loads matrices of 8 rows of 16 bytes from shared memory, in the lanes' layout",
        sm=75,
        parameters=(
            *_MATRICES,
            Choice("type", (".b16",)),
            *pointer("dst", "write"),
            *pointer("src"),
        ),
    ),
    LoadMatrix(
        name="ptx_ldmatrix",
        summary="The same, as TileLang spells it",
        sm=75,
        parameters=(*_MATRICES, pointer("src")[0], pointer("dst", "write")[0]),
    ),
    StoreMatrix(
        name="ptx_stmatrix",
        summary="Stores such matrices, from a word of each lane for each",
        sm=90,
        rows="dst",
        variadic="words",
        parameters=(*_MATRICES, pointer("dst", "write")[0], Operand("words")),
    ),
    PACK,
    *_macros("_legacy", "mma_fill", "mma_store"),
    *_macros(""),
)
