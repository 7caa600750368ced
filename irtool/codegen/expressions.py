"""Scalar expressions in the C family, with the IR's meaning: integers wrap, `//` rounds down, max keeps NaN."""

import math
import struct
from typing import Final

from irtool.arith.analyzer import INDEX_TYPES
from irtool.arith.simplifier import Simplifier
from irtool.codegen.dialect import Dialect, identifier
from irtool.ir import build
from irtool.ir.addressing import flat_index
from irtool.ir.nodes import Access, Buffer, Call, Const, Expr, Var
from irtool.ir.operation import operator
from irtool.ir.traverse import reads_memory
from irtool.ir.types import FLOAT32, FLOAT64, INT32, INT64, TFLOAT32, UINT32, UINT64, DType
from irtool.ops.arithmetic import BitCount
from irtool.ops.derived import Derived
from irtool.ops.math import Math
from irtool.syntax.spelling import Names

_CONDITIONAL, _PREFIX, ATOM = 1, 12, 13
_LEVELS: Final = {
    "or": 2,
    "and": 3,
    "|": 4,
    "^": 5,
    "&": 6,
    "==": 7,
    "!=": 7,
    "<": 8,
    "<=": 8,
    ">": 8,
    ">=": 8,
    "<<": 9,
    ">>": 9,
    "+": 10,
    "-": 10,
    "*": 11,
    "/": 11,
    "%": 11,
}
_SYMBOLS: Final = {"or": "||", "and": "&&"}
_RING: Final = ("+", "-", "*")
_ON_HALVES: Final = (*_RING, "min", "max", "==", "!=", "<", "<=", ">", ">=")  # CUDA's own `/` is approximate
_SUFFIXES: Final = {INT32: "", UINT32: "u", INT64: "LL", UINT64: "ULL"}

Code = tuple[str, int]
"""An expression's text, and how tightly it binds."""


def _within(code: Code, level: int) -> str:
    return code[0] if code[1] >= level else f"({code[0]})"


def _infix(op: str, left: Code, right: Code) -> Code:
    """Join two operands, with the parentheses that C needs, and those that its readers do."""
    level = _LEVELS[op]
    floor, chains = level, True
    if op in ("|", "^", "&", "<<", ">>"):
        floor = _PREFIX
    elif op in _SYMBOLS:
        floor = _LEVELS["=="]
    elif level < _LEVELS["<<"]:  # a comparison
        floor, chains = _LEVELS["+"], False
    first = _within(left, level if chains and left[1] == level else floor)
    return f"{first} {_SYMBOLS.get(op, op)} {_within(right, max(floor, level + 1))}", level


def _shortest_float32(value: float) -> float:
    try:
        bits = struct.pack("f", value)
    except OverflowError:
        return math.copysign(math.inf, value)
    exact: float = struct.unpack("f", bits)[0]
    shorter = (float(f"{exact:.{digits}g}") for digits in range(1, 10))
    return next((each for each in shorter if abs(each) < 3.4028235677e38 and struct.pack("f", each) == bits), exact)


class ExpressionWriter:
    """`used` gathers the variables and the memory that the text mentions, and `loaded` the memory that it reads."""

    def __init__(self, dialect: Dialect, arithmetic: Simplifier) -> None:
        self.dialect = dialect
        self.arithmetic = arithmetic
        self.names = Names(dialect.reserved)
        self.used: set[Var | Buffer] = set()
        self.loaded: set[Buffer] = set()
        self.scalars: set[Buffer] = set()
        """Local buffers of one element, which are plain variables."""
        self.viewed: set[Buffer] = set()
        """The memory that has views."""

    def define(self, symbol: Var | Buffer) -> str:
        return self.names.define(symbol, identifier(symbol.name))

    def name(self, symbol: Var | Buffer) -> str:
        self.used.add(symbol)
        return self.names.of[symbol]

    def text(self, expr: Expr) -> str:
        return self.code(expr)[0]

    def value(self, expr: Expr) -> str:
        """Spell a value that is stored, and so may be meant to wrap even at symbolic sizes."""
        with self.arithmetic.strict():
            return self.text(expr)

    def address(self, expr: Expr) -> Code:
        """Spell an index or a size, whose own sum cannot overflow in a program that stays within bounds."""
        with self.arithmetic.strict(False):
            return self._sum(expr, expr.dtype) if expr.dtype in INDEX_TYPES else self.code(expr)

    def code(self, expr: Expr) -> Code:
        if type(expr) is Var:
            return self.name(expr), ATOM
        if type(expr) is Const:
            return self._constant(expr.value, expr.dtype)
        if type(expr) is Access:
            self.loaded.add(expr.buffer.storage)
            code = self.in_packed("unpack", expr) if self.is_packed(expr.buffer) else (self.load(expr), ATOM)
        else:
            assert type(expr) is Call
            code = self.call(expr)
        return self.helped("wrap", (expr.dtype,), code) if expr.dtype.is_int and expr.dtype.bits < 8 else code

    # Memory

    def is_packed(self, buffer: Buffer) -> bool:
        """Elements of less than a byte take a whole one where nothing can tell."""
        return buffer.dtype.bits < 8 and (buffer.space == "global" or buffer.storage in self.viewed)

    def in_packed(self, helper: str, access: Access, *more: Code) -> Code:
        memory = self.name(access.buffer.storage), ATOM
        return self.helped(helper, (access.dtype,), memory, self.address(self.offset(access)), *more)

    def offset(self, access: Access) -> Expr:
        if len(access.buffer.layout) == len(access.indices) == 1:
            return access.indices[0]
        return self.arithmetic.index(flat_index(access))

    def pointer(self, buffer: Buffer) -> str:
        name = self.name(buffer.storage)
        return (
            name
            if buffer.dtype.scalar is buffer.storage.dtype.scalar
            else f"(({self.dialect.type(buffer.dtype)}*){name})"
        )

    def element(self, access: Access) -> str:
        if access.buffer in self.scalars:
            return self.name(access.buffer)
        return f"{self.pointer(access.buffer)}[{self.address(self.offset(access))[0]}]"

    def load(self, access: Access) -> str:
        return self.element(access)

    def place(self, access: Access) -> str:
        """Spell the address of an element."""
        offset = self.offset(access)
        pointer = self.pointer(access.buffer)
        return pointer if build.int_value(offset) == 0 else f"&{pointer}[{self.address(offset)[0]}]"

    # Numbers

    def _constant(self, value: float, dtype: DType) -> Code:
        if dtype.is_bool:
            return ("true" if value else "false"), ATOM
        if dtype.is_narrow_float:
            written = FLOAT64 if dtype.is_minifloat else FLOAT32
            return self.convert(self._constant(value, written), written, dtype)
        if dtype.is_float:
            value = value if dtype is FLOAT64 else _shortest_float32(value)
            text = f"{value!r}{'f' * (dtype is FLOAT32)}"
            if not math.isfinite(value):
                text = f"{'-' * (value < 0)}{self.helped('not_a_number' if math.isnan(value) else 'infinity')[0]}"
                text = text if dtype is FLOAT32 else f"(double){text}"
            return text, _PREFIX if text[0] in "-(" else ATOM
        if dtype not in _SUFFIXES:
            return self._cast((str(value), _PREFIX), dtype)
        if value == dtype.lowest < 0:  # its negation, which C would read first, does not fit
            return f"{int(value) + 1}{_SUFFIXES[dtype]} - 1", _LEVELS["-"]
        is_mask = dtype.kind == "uint" and value >= 255 and bin(int(value)).rstrip("0").count("0") == 1
        return f"{hex(int(value)) if is_mask else value}{_SUFFIXES[dtype]}", _PREFIX if value < 0 else ATOM

    def _cast(self, code: Code, dtype: DType) -> Code:
        return f"({self.dialect.type(dtype)}){_within(code, _PREFIX)}", _PREFIX

    def function(self, name: str, *args: Code) -> Code:
        return f"{name}({', '.join(text for text, _ in args)})", ATOM

    def helped(self, name: str, dtypes: tuple[DType, ...] = (), *args: Code) -> Code:
        return self.function(self.dialect.helper(name, *dtypes), *args)

    def convert(self, code: Code, source: DType, dtype: DType) -> Code:
        if source is dtype:
            return code
        if (source.is_narrow_float and dtype is not FLOAT32) or (
            dtype.is_narrow_float
            and source is not FLOAT32
            and (source, dtype.kind, dtype is TFLOAT32) != (FLOAT64, "float", False)
        ):
            return self.convert(self.convert(code, source, FLOAT32), FLOAT32, dtype)
        if source.is_float and dtype.is_int:
            wide = dtype if dtype.bits >= 32 else INT32
            return self.convert(self.helped("saturate", (source, wide), code), wide, dtype)
        for name, own in (("widen", source), ("narrow", dtype)):
            if own.is_narrow_float and self.dialect.template(name, own):
                return self.helped(name, (own,), code)
        if dtype.is_bool and code[1] < ATOM:  # compilers take a product or a choice that is cast to bool for a slip
            return _infix("!=", code, self._constant(0, source))
        return self._cast(code, dtype)

    def _narrowed(self, code: Code, dtype: DType) -> Code:
        """Undo C's promotion of small integers."""
        return self._cast(code, dtype) if not dtype.is_float and dtype.bits < 32 else code

    def _sum(self, expr: Expr, working: DType) -> Code:
        """Spell sums and products with their terms in a working type."""
        if type(expr) is Call and expr.op in _RING:
            return _infix(expr.op, *(self._sum(arg, working) for arg in expr.args))
        if type(expr) is Const and expr.value >= 0:
            return self._constant(expr.value, working)
        return self.convert(self.code(expr), expr.dtype, working)

    def _bounds(self, expr: Expr) -> tuple[float, float]:
        return self.arithmetic.bounds(self.arithmetic.form(expr))

    def call(self, call: Call) -> Code:
        dtype, record = call.dtype, operator(call.op)
        if isinstance(record, Derived):
            return self.code(record.expand(*call.args))
        op = "fmod" if call.op == "truncmod" and dtype.is_float else record.name
        source = call.args[0].dtype
        if op in _RING and dtype.is_int:
            if (
                dtype in INDEX_TYPES
                and not reads_memory(call)
                and self.arithmetic.fits(self.arithmetic.wrapped_form(call), dtype)
            ):
                return self._sum(call, dtype)
            unsigned = _unsigned(dtype)
            return self.convert(self._sum(call, unsigned), unsigned, dtype)
        if op in ("<<", ">>"):
            return self._shift(call)
        if op in build.DIVISIONS and not dtype.is_float:
            return self._division(call)
        args = [self.code(arg) for arg in call.args]
        match op:
            case "select" | "if_then_else":
                test, then, otherwise = (_within(arg, _LEVELS["=="]) for arg in args)
                return f"{test} ? {then} : {otherwise}", _CONDITIONAL
            case "cast":
                return self.convert(args[0], source, dtype)
            case "reinterpret":
                return self.helped("bits", (source, dtype), *args)
            case "likely" | "ignore_loop_partition" | "tvm_thread_invariant":
                return args[0]
            case "not" | "~":
                return (
                    (f"!{_within(args[0], _PREFIX)}", _PREFIX)
                    if dtype.is_bool
                    else self._narrowed((f"~{_within(args[0], _PREFIX)}", _PREFIX), dtype)
                )
        if isinstance(record, BitCount):
            return self.helped(op, (source, dtype), *args)
        if source.is_half and self.dialect.has_halves and op in _ON_HALVES:
            return self._operation(op, source, args)
        widened = [
            self.convert(code, arg.dtype, _working(arg.dtype)) for code, arg in zip(args, call.args, strict=True)
        ]
        return self.convert(self._operation(op, _working(source), widened), _working(dtype), dtype)

    def _operation(self, op: str, dtype: DType, args: list[Code]) -> Code:
        """Apply an operator to operands of a type that the language computes in."""
        if self.dialect.template(op, dtype):
            return self.helped(op, (dtype,), *args)
        if op == "abs":  # of an unsigned
            return args[0]
        if isinstance(spec := operator(op), Math):
            code = self.function((spec.c or op) + "f" * (dtype is FLOAT32 and not spec.is_test), *args)
            return _infix("!=", code, ("0", ATOM)) if spec.is_test else code
        code = _infix("&" if op == "*" and dtype.is_bool else op, *args)
        return code if spec.is_test or op in _SYMBOLS else self._narrowed(code, dtype)

    # C's own operators are used wherever they give the same. Elsewhere they could trap, or be undefined.

    def _shift(self, call: Call) -> Code:
        op, (a, b), dtype = call.op, call.args, call.dtype
        left, right = self.code(a), self.code(b)
        low, high = self._bounds(b)
        if low < 0 or high >= dtype.bits:
            return self.helped("shift_left" if op == "<<" else "shift_right", (dtype,), left, right)
        least, greatest = self._bounds(a)
        if op == "<<" and (least < 0 or greatest * 2**high > max(dtype.highest, INT32.highest)):
            unsigned = _unsigned(dtype)
            return self.convert(_infix(op, self.convert(left, dtype, unsigned), right), unsigned, dtype)
        return self._narrowed(_infix(op, left, right), dtype)

    def _division(self, call: Call) -> Code:
        op, (a, b), dtype = call.op, call.args, call.dtype
        left, right = self.code(a), self.code(b)
        low, high = self._bounds(b)
        is_quotient, rounds_down = op[0] == "/", op in ("//", "%") and dtype.kind == "int"
        # A value that is divided by zero may be kept and then dropped. An address or a test may not.
        is_positive = low > 0 or (low == 0 < high and not self.arithmetic.is_strict)
        if is_positive and (not rounds_down or self._bounds(a)[0] >= 0):
            return self._narrowed(_infix("/" if is_quotient else "%", left, right), dtype)
        if rounds_down and low == high > 0 and int(low).bit_count() == 1:
            operand = int(low).bit_length() - 1 if is_quotient else int(low) - 1
            return self._narrowed(_infix(">>" if is_quotient else "&", left, self._constant(operand, dtype)), dtype)
        name = f"{'floor' if rounds_down else 'trunc'}_{'div' if is_quotient else 'mod'}"
        return self.helped(name, (dtype,), left, right)


def _working(dtype: DType) -> DType:
    return FLOAT32 if dtype.is_narrow_float else dtype


def _unsigned(dtype: DType) -> DType:
    """Return the type to compute in, since in C only unsigned overflow is defined."""
    return UINT64 if dtype.bits == 64 else UINT32
