"""Fixed-point arithmetic, packed dot products and halves of vectors. They run, and are emitted, as their expansions."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Final

from irtool.ir import build
from irtool.ir.nodes import Call, Expr
from irtool.ir.operation import Operator
from irtool.ir.types import BOOL, INT32, INT64, UINT32, UINT64, DType


class Derived(Operator):
    """Unlike a macro, it stays in the IR. `takes` says, for a message, which operands `accepts` is true of."""

    expand: Callable[..., Expr]
    accepts: Callable[..., bool]
    takes: str
    result: Callable[..., DType]
    """Like `accepts`, it is given the operands' types."""
    optional: tuple[Expr, ...] = ()
    """The values of its last operands, where they are left out."""
    states_type: bool = False
    """Whether TVM prints the result's type before the operands."""

    def result_type(self, args: Sequence[Expr]) -> DType:
        return self.result(*(arg.dtype for arg in args))

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        if not self.accepts(*(arg.dtype for arg in args)):
            return f"takes {self.takes}, not {', '.join(arg.dtype.name for arg in args)}"
        return "" if result is self.result_type(args) else f"gives {self.result_type(args)}, not {result}"


def _multiply_shift(x: Expr, y: Expr, left: Expr, right: Expr) -> Expr:
    """Return (x << left) * y >> right, in 64 bits, with ties rounded up."""
    wide = INT64.with_lanes(x.dtype.lanes)
    x, y, left, right = (build.cast(each, wide) for each in (x, y, left, right))
    half = build.binary("<<", build.const(1, wide), build.sub(right, 1))
    total = build.add(build.mul(build.binary("<<", x, left), y), half)
    return build.cast(build.binary(">>", total, right), INT32.with_lanes(wide.lanes))


def _q_multiply_shift(x: Expr, y: Expr, q: Expr, shift: Expr) -> Expr:
    return _multiply_shift(x, y, build.binary("max", shift, 0), build.sub(q, build.binary("min", shift, 0)))


def _per_axis(x: Expr, y: Expr, left: Expr, right: Expr, q: Expr, shifts_left: Expr, _: Expr) -> Expr:
    is_wanted = build.cast(shifts_left, BOOL.with_lanes(shifts_left.dtype.lanes))
    left = build.cast(left, INT64.with_lanes(x.dtype.lanes))
    return _multiply_shift(x, y, build.select(is_wanted, left, build.const(0, left.dtype)), build.add(right, q))


def _fixed_point(name: str, summary: str, expand: Callable[..., Expr], numbers: int, flags: int = 0) -> Derived:
    def accepts(*types: DType) -> bool:
        are_whole = all(each.is_int or (each.is_bool and at >= numbers) for at, each in enumerate(types))
        return are_whole and all(each.lanes in (1, types[0].lanes) for each in types)

    return Derived(
        name=name,
        summary=summary,
        arity=numbers + flags,
        expand=expand,
        accepts=accepts,
        takes="integers",
        result=lambda x, *_: INT32.with_lanes(x.lanes),
        is_lanewise=True,
    )


def _bytes(packed: Expr) -> list[Expr]:
    """Return the lanes of a vector, or the bytes of a word, which have its signedness."""
    if packed.dtype.lanes > 1:
        return [build.pick((packed,), [lane]) for lane in range(4)]
    return [build.binary(">>", build.binary("<<", packed, 24 - 8 * at), 24) for at in range(4)]


def _dot(a: Expr, b: Expr, start: Expr) -> Expr:
    pairs = zip(_bytes(a), _bytes(b), strict=True)
    products = (build.mul(build.cast(x, INT32), build.cast(y, INT32)) for x, y in pairs)
    return reduce(build.add, products, build.cast(start, INT32))


def _unsigned_words(call: Call) -> str:
    has_word = any(arg.dtype is UINT32 for arg in call.args[:2])
    return "of uint32, whose bytes are signed on some of TVM's targets," * has_word


def _dot_product(name: str, spelling: str, gap: Callable[[Call], str]) -> Derived:
    def is_packed(dtype: DType) -> bool:
        return dtype in (INT32, UINT32) or (dtype.is_int and dtype.bits == 8 and dtype.lanes == 4)

    return Derived(
        name=name,
        spellings=(spelling,),
        summary="The dot product of two vectors of four 8-bit integers, plus an int32",
        arity=3,
        expand=_dot,
        accepts=lambda a, b, start: is_packed(a) and is_packed(b) and start.is_int and start.lanes == 1,
        takes="two vectors of four 8-bit integers, and an integer",
        result=lambda *_: INT32,
        optional=(build.ZERO,),
        gap=gap,
        states_type=True,
    )


def _half(name: str, summary: str, which: int) -> Derived:
    def expand(vector: Expr) -> Expr:
        lanes = vector.dtype.lanes // 2
        return build.pick((vector,), range(which * lanes, (which + 1) * lanes))

    return Derived(
        name=name,
        summary=summary,
        arity=1,
        expand=expand,
        accepts=lambda vector: vector.lanes % 2 == 0,
        takes="a vector with an even number of lanes",
        result=lambda vector: vector.with_lanes(max(1, vector.lanes // 2)),
        states_type=True,
    )


def _large_uint(low: Expr, high: Expr) -> Expr:
    return build.binary("|", build.binary("<<", build.cast(high, UINT64), 32), build.cast(low, UINT64))


OPERATIONS: Final = (
    _fixed_point("q_multiply_shift", "Of (x, y, q, s): x * y * 2^(s - q), with ties rounded up", _q_multiply_shift, 4),
    _fixed_point(
        "q_multiply_shift_per_axis",
        "Of (x, y, left, right, q, shifts_left, shifts_right): the same, with s = left * shifts_left - right",
        _per_axis,
        5,
        flags=2,
    ),
    _dot_product("dp4a", "dp4a", _unsigned_words),
    _dot_product("__dp4a", "call_pure_extern:__dp4a", lambda _: ""),
    _half("vectorlow", "The first half of a vector's lanes", 0),
    _half("vectorhigh", "The second half", 1),
    Derived(
        name="vectorcombine",
        summary="Two vectors, end to end",
        arity=2,
        expand=lambda a, b: build.pick((a, b), range(a.dtype.lanes + b.dtype.lanes)),
        accepts=lambda a, b: a.scalar is b.scalar and a.lanes + b.lanes <= 64,
        takes="vectors of one type, with 64 lanes at most",
        result=lambda a, b: a.with_lanes(a.lanes + b.lanes),
        states_type=True,
    ),
    Derived(
        name="large_uint_imm",
        summary="A uint64, from its low and its high 32 bits",
        arity=2,
        expand=_large_uint,
        accepts=lambda low, high: low is high is UINT32,
        takes="two uint32",
        result=lambda *_: UINT64,
    ),
)
