"""wmma: a warp's operations on fragments, which are whole matrices in a layout that the program cannot see."""

from collections.abc import Mapping
from typing import Final, NamedTuple, TypeAlias

from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import Body, Buffer, Match, Stmt
from irtool.ir.operation import Choice, Effect, Operand, Option, Parameter, is_op
from irtool.ir.traverse import loads, own_expressions, walk
from irtool.ir.types import DType
from irtool.ops.mma import PTX_TYPES, LaneLayout, Product, registers
from irtool.ops.pointer import Footprint, PointerOp, Ptx, PtxOperand, Statement, pointer

SCOPES: Final = ("wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator")
ALIGNMENT: Final = 32
"""In bytes, of the start of the memory that fragments are loaded from."""
_SHAPES: Final = ((16, 16, 16), (32, 8, 16), (8, 32, 16))
_SUMS: Final = {
    "float16": ("float16", "float32"),
    "bfloat16": ("float32",),
    "int8": ("int32",),
    "uint8": ("int32",),
    "float64": ("float64",),
}
"""The types of the factors, and for each those of the accumulator."""
_FIRST_SM: Final = {"int8": 72, "uint8": 72, "int32": 72, "bfloat16": 80, "float64": 80}


class FragmentType(NamedTuple):
    """`use` is the position of its scope in `SCOPES`. A factor's `order`, "row" or "col", is how it is loaded."""

    use: int
    shape: tuple[int, int, int]
    dtype: DType
    order: str = ""

    @property
    def product(self) -> Product:
        return Product(*self.shape, self.dtype, self.dtype, self.dtype)

    @property
    def layout(self) -> LaneLayout:
        """The simulator takes the layout of `mma`."""
        return self.product.layouts[self.use]

    @property
    def size(self) -> int:
        return self.layout.rows * self.layout.columns

    @property
    def held(self) -> int:
        """How many scalars a lane holds on a GPU. Those of float16 factors are repeated."""
        return 16 if self.use < 2 and self.dtype.name == "float16" else self.layout.slots

    def registers(self, name: str) -> PtxOperand:
        return registers(name, self.dtype, self.held, is_sum=self.use == 2)


FragmentTypes: TypeAlias = Mapping[Buffer, FragmentType]


def is_wmma_buffer(buffer: Buffer) -> bool:
    return buffer.storage.scope in SCOPES


class WmmaOp(PointerOp):
    """The offset of a fragment counts whole fragments."""

    is_collective = True
    sm: int = 70

    def footprint(self, stmt: Statement, name: str) -> Footprint | None:
        return None

    def first_sm(self, stmt: Statement) -> int:
        return max(_FIRST_SM.get(each.dtype.name, self.sm) for each in stmt.accesses if each.buffer.space == "local")

    def use(self, stmt: Statement, name: str, *uses: int) -> int:
        buffer = self.buffer(stmt, name)
        if buffer.storage.scope not in (scopes := [SCOPES[use] for use in uses]):
            raise self.unsupported(stmt, f"`{buffer.name}`, whose scope is not {' or '.join(scopes)}")
        return SCOPES.index(buffer.storage.scope)

    def ptx_on(self, stmt: Statement, types: FragmentTypes) -> Ptx:
        raise NotImplementedError


class ShapedWmmaOp(WmmaOp):
    """Names the shape of the product that its one fragment is for."""

    uses: tuple[int, ...] = (0, 1, 2)

    def fragment(self, stmt: Statement) -> FragmentType:
        use, dtype = self.use(stmt, "fragment", *self.uses), self.buffer(stmt, "fragment").storage.dtype
        shape = stmt.options["m"], stmt.options["n"], stmt.options["k"]
        types = _SUMS if use < 2 else [each for sums in _SUMS.values() for each in sums]
        if dtype.name not in types or shape not in (((8, 8, 4),) if dtype.name == "float64" else _SHAPES):
            raise self.unsupported(stmt, "{} for m{}n{}k{}".format(dtype, *shape))
        return FragmentType(use, shape, dtype)


class FillFragment(ShapedWmmaOp):
    def check(self, stmt: Statement) -> None:
        super().check(stmt)
        if (value := self.arg(stmt, "value")).dtype.lanes > 1:
            raise Diagnostic("type", f"a fragment is filled with a scalar, not {value.dtype}", stmt.span)


class MoveFragment(ShapedWmmaOp):
    """Loads a fragment from a matrix in memory, or stores it there."""

    is_store: bool = False

    def order(self, stmt: Statement) -> str:
        return str(self.chosen(stmt, "layout"))[:3]

    def fragment(self, stmt: Statement) -> FragmentType:
        found = super().fragment(stmt)
        return found._replace(order=self.order(stmt)) if found.use < 2 else found

    def footprint(self, stmt: Statement, name: str) -> Footprint | None:
        if name == "fragment":
            return None
        self.require_space(stmt, name, "shared", "global")
        fragment = self.fragment(stmt)
        rows, columns = fragment.layout[:2] if self.order(stmt) == "row" else fragment.layout[1::-1]
        alignment = min(16, fragment.dtype.bytes_of(columns))
        return Footprint(fragment.dtype, columns, rows, self.arg(stmt, "stride"), alignment)

    def ptx_on(self, stmt: Statement, types: FragmentTypes) -> Ptx:
        fragment, space = self.fragment(stmt), self.buffer(stmt, "matrix").space
        verb = "store.d" if self.is_store else f"load.{'abc'[fragment.use]}"
        suffix = f"{self.order(stmt)}.{fragment.product.shape}.{space}.{PTX_TYPES[fragment.dtype.name]}"
        operands = (fragment.registers("fragment"), PtxOperand("matrix", "address"))[:: -1 if self.is_store else 1]
        return Ptx(f"wmma.{verb}.sync.aligned.{suffix}", (*operands, PtxOperand("stride", "value")))


class MultiplyFragments(WmmaOp):
    def fragments(self, stmt: Statement, types: FragmentTypes) -> list[FragmentType]:
        """Return the types of the result, the two factors and the addend."""
        return [types[self.buffer(stmt, name).storage] for name in "dabc"]

    def ptx_on(self, stmt: Statement, types: FragmentTypes) -> Ptx:
        d, a, b, c = fragments = self.fragments(stmt, types)
        named = ".".join(PTX_TYPES[each.dtype.name] for each in ((d, c) if a.dtype.name == "float16" else fragments))
        mnemonic = f"wmma.mma.sync.aligned.{a.order or 'row'}.{b.order or 'col'}.{a.product.shape}.{named}"
        return Ptx(mnemonic, tuple(each.registers(name) for each, name in zip(fragments, "dabc", strict=True)))


def fragment_types(body: Body) -> dict[Buffer, FragmentType]:
    """Infer the type of each buffer's fragments from its loads, stores and fills. Refuse any other use of one."""
    types: dict[Buffer, FragmentType] = {}
    statements = walk(body)
    for stmt in statements:
        if is_op(stmt, ShapedWmmaOp):
            storage, own = stmt.op.buffer(stmt, "fragment").storage, stmt.op.fragment(stmt)
            known = types.get(storage, own)
            if known.shape != own.shape or len({known.order, own.order} - {""}) > 1:
                raise stmt.op.unsupported(stmt, f"`{storage.name}`, which also holds fragments of another type")
            types[storage] = own if own.order else known
        elif not (is_op(stmt, WmmaOp) or isinstance(stmt, Match)):
            _refuse_elements(stmt)
    for stmt in statements:
        if is_op(stmt, MultiplyFragments):
            _infer_from_product(stmt, stmt.op, types)
    return types


def _refuse_elements(stmt: Stmt) -> None:
    for access in loads(*own_expressions(stmt)):
        if is_wmma_buffer(access.buffer):
            message = f"`{access.buffer.name}` holds wmma fragments, whose elements cannot be used one by one"
            raise Diagnostic("unsupported", message, access.span or stmt.span, help="tensorize this block too")


def _infer_from_product(stmt: Statement, op: MultiplyFragments, types: dict[Buffer, FragmentType]) -> None:
    storages = [op.buffer(stmt, name).storage for name in "dabc"]
    shapes = {types[each].shape for each in storages if each in types}
    if len(shapes) != 1:
        raise op.unsupported(stmt, "fragments of different shapes" if shapes else "fragments that nothing loads")
    for storage, name, use in zip(storages, "dabc", (2, 0, 1, 2), strict=True):
        types.setdefault(storage, FragmentType(op.use(stmt, name, use), min(shapes), storage.dtype))
    d, a, b, c = (each.dtype for each in storages)
    if a is not b or not {c.name, d.name} <= {*_SUMS.get(a.name, ())}:
        raise op.unsupported(stmt, f"{a} times {b} into {d}")


def _parameters(effect: Effect, *rest: Parameter) -> tuple[Parameter, ...]:
    fragment, index = pointer("fragment", effect)
    return fragment, *(Option(name, is_keyword=False) for name in "mnk"), index, *rest


_IN_MEMORY: Final = Operand("stride"), Choice("layout", ("row_major", "col_major"))

OPERATIONS: Final = (
    FillFragment(
        name="tvm_fill_fragment",
        summary="Sets each element of a fragment to one value",
        parameters=_parameters("write", Operand("value")),
    ),
    MoveFragment(
        name="tvm_load_matrix_sync",
        summary="Loads a fragment from shared or global memory",
        parameters=_parameters("write", Operand("matrix", "address"), *_IN_MEMORY),
    ),
    MoveFragment(
        name="tvm_store_matrix_sync",
        summary="Stores an accumulator to shared or global memory",
        parameters=_parameters("read", Operand("matrix", "address", "write"), *_IN_MEMORY),
        uses=(2,),
        is_store=True,
    ),
    MultiplyFragments(
        name="tvm_mma_sync",
        summary="Sets the fragment `d` to `a @ b + c`",
        parameters=(*pointer("d", "write"), *pointer("a"), *pointer("b"), *pointer("c")),
    ),
)
