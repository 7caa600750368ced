"""Elementwise operators on numbers, bits and booleans."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, Final, Literal, TypeAlias

from irtool.ir import build, operation
from irtool.ir.nodes import Expr
from irtool.ir.operation import Operator
from irtool.ir.types import BOOL, INT32, DType

Domain: TypeAlias = Literal["numbers", "integers", "integers or booleans", "floats", "booleans"]

COMPARISON: Final = 4
UNARY: Final = 11

_KINDS: Final[dict[Domain, tuple[str, ...]]] = {
    "numbers": ("int", "uint", "float", "bfloat", "bool"),
    "integers": ("int", "uint"),
    "integers or booleans": ("int", "uint", "bool"),
    "floats": ("float", "bfloat"),
    "booleans": ("bool",),
}


class Elementwise(Operator):
    """Its operands have one type, of its `domain`. Its C text is its helper if it has one, and otherwise its symbol."""

    arity: int = 2
    domain: Domain = "numbers"
    array: str | Callable[..., Any] = ""
    """Its meaning on arrays: a function that takes NumPy first, or the name of NumPy's own, by default its `name`."""
    folding: tuple[str, ...] = ()
    """The spellings under which TVM folds constants."""
    is_lanewise: bool = True
    unifies: bool = True
    """Whether the reader brings two operands to one type."""

    def on_arrays(self, numpy: ModuleType) -> Callable[..., Any]:
        return getattr(numpy, self.array or self.name) if isinstance(self.array, str) else partial(self.array, numpy)

    def result_type(self, args: Sequence[Expr]) -> DType:
        return BOOL.with_lanes(args[0].dtype.lanes) if self.is_test else args[0].dtype

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        first = args[0].dtype
        if first.kind not in _KINDS[self.domain]:
            return f"takes {self.domain}, not {first}"
        for arg in args:
            if arg.dtype is not first:
                return f"cannot mix {first} and {arg.dtype}"
        return "" if result is self.result_type(args) else f"of {first} is not {result}"


class Combiner(Elementwise):
    """An associative and commutative operator. NumPy's `ufunc` reduces an array with it."""

    ufunc: str
    identity: Callable[[DType], float]
    is_idempotent: bool = True

    def on_arrays(self, numpy: ModuleType) -> Callable[..., Any]:
        return super().on_arrays(numpy) if self.array else getattr(numpy, self.ufunc)


class BitCount(Elementwise):
    """Counts some of an integer's bits. An external call may give the count any integer type, its helper's `$To`."""

    arity: int = 1
    domain: Domain = "integers"

    def result_type(self, args: Sequence[Expr]) -> DType:
        return INT32.with_lanes(args[0].dtype.lanes)

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        is_count = result.is_int and result.lanes == args[0].dtype.lanes
        return super().misuse(args, self.result_type(args) if is_count else result)


def combiner(op: str) -> Combiner | None:
    return found if isinstance(found := operation.operator(op), Combiner) else None


def identity_of(op: str, dtype: DType) -> Expr:
    found = combiner(op)
    assert found is not None
    return build.const(found.identity(dtype), dtype)


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a / b
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: Any, b: Any) -> Any:
    return math.fmod(a, b) if isinstance(a, float) else a - _divide(a, b) * b


def _floor_remainder(np: Any, a: Any, b: Any) -> Any:
    """NumPy divides integers by one number ten times as fast as it finds their remainders."""
    return a - a // b * b if b.size == 1 and a.dtype.kind != "f" else np.mod(a, b)


def count_ones(np: Any, a: Any) -> Any:
    return np.bitwise_count(a.view(f"u{a.itemsize}"))


def _leading_zeros(np: Any, a: Any) -> Any:
    bits = a.view(f"u{a.itemsize}")
    for step in range((8 * a.itemsize).bit_length() - 1):
        bits = bits | bits >> (1 << step)
    return np.bitwise_count(~bits)


def _infix(symbol: str, spellings: str, precedence: int, compute: Callable[..., Any]) -> dict[str, Any]:
    names = tuple(spellings.split())
    return {"name": symbol, "symbol": symbol, "spellings": names, "precedence": precedence, "compute": compute}


def _comparison(symbol: str, spelling: str, array: str) -> Elementwise:
    compute = getattr(operator, spelling.lower())
    return Elementwise(**_infix(symbol, spelling, COMPARISON, compute), array=array, is_test=True)


def _extreme(name: Literal["max", "min"]) -> Combiner:
    """A NaN stays, and -0.0 is below 0.0, so that the operands' order never shows."""
    ufunc, wins, sign = ("maximum", ">", 1) if name == "max" else ("minimum", "<", -1)

    def array(np: Any, a: Any, b: Any) -> Any:
        best = getattr(np, ufunc)(a, b)
        if a.dtype.kind != "f" or np.count_nonzero(best == 0) == 0:
            return best
        return np.where((a == 0) & (b == 0), a + b if sign > 0 else -(-a - b), best)

    def worst(dtype: DType) -> float:
        return -sign * math.inf if dtype.is_float else dtype.lowest if sign > 0 else dtype.highest

    loser = "b" if sign > 0 else "a"
    of_floats = f"return a != a || b != b ? ($T)@not_a_number() : a {wins} b || (a == b && signbit({loser})) ? a : b;"
    helpers = {
        name: f"$inline $T $name($T a, $T b) {{ return a {wins} b ? a : b; }}",
        f"{name}:float": f"// Unlike f{name}, this keeps a NaN.\n$inline $T $name($T a, $T b) {{\n  {of_floats}\n}}",
        f"cuda {name}:half": f"$inline $T $name($T a, $T b) {{ return __h{name}_nan(a, b); }}",
        f"cuda {name}:float32": f"""// Unlike f{name}, this keeps a NaN.
$inline float $name(float a, float b) {{
#if __CUDA_ARCH__ >= 800
  asm("{name}.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  {of_floats}
#endif
}}""",
    }
    return Combiner(
        name=name,
        spellings=(name, name.capitalize()),
        folding=(name,),
        summary="A NaN stays, and -0.0 is below 0.0",
        compute=max if sign > 0 else min,
        array=array,
        ufunc=ufunc,
        identity=worst,
        helpers=helpers,
    )


_BITS: Final = "integers or booleans"

OPERATIONS: Final = (
    Combiner(
        **_infix("or", "Or", 1, operator.or_), domain="booleans", is_lazy=True, ufunc="logical_or", identity=lambda _: 0
    ),
    Combiner(
        **_infix("and", "And", 2, operator.and_),
        domain="booleans",
        is_lazy=True,
        ufunc="logical_and",
        identity=lambda _: 1,
    ),
    Elementwise(**_infix("not", "Not", 3, operator.not_), arity=1, domain="booleans", array="logical_not"),
    _comparison("==", "EQ", "equal"),
    _comparison("!=", "NE", "not_equal"),
    _comparison("<", "LT", "less"),
    _comparison("<=", "LE", "less_equal"),
    _comparison(">", "GT", "greater"),
    _comparison(">=", "GE", "greater_equal"),
    Combiner(
        **_infix("|", "BitwiseOr bitwise_or", 5, operator.or_), domain=_BITS, ufunc="bitwise_or", identity=lambda _: 0
    ),
    Combiner(
        **_infix("^", "BitwiseXor bitwise_xor", 6, operator.xor),
        domain=_BITS,
        ufunc="bitwise_xor",
        identity=lambda _: 0,
        is_idempotent=False,
    ),
    Combiner(
        **_infix("&", "BitwiseAnd bitwise_and", 7, operator.and_),
        domain=_BITS,
        ufunc="bitwise_and",
        identity=lambda _: -1,
    ),
    Elementwise(
        **_infix("<<", "LShift shift_left", 8, lambda a, b: a << b if 0 <= b < 64 else 0),
        domain="integers",
        array="left_shift",
    ),
    Elementwise(
        **_infix(">>", "RShift shift_right", 8, lambda a, b: a >> (b if b >= 0 else 64)),
        domain="integers",
        array="right_shift",
    ),
    Combiner(**_infix("+", "Add", 9, operator.add), ufunc="add", identity=lambda _: 0, is_idempotent=False),
    Elementwise(**_infix("-", "Sub", 9, operator.sub), array="subtract"),
    Combiner(**_infix("*", "Mul", 10, operator.mul), ufunc="multiply", identity=lambda _: 1, is_idempotent=False),
    Elementwise(
        **_infix("/", "Div truncdiv div", 10, _divide),
        folding=("truncdiv", "div"),
        summary="Integers round towards zero",
        array=lambda np, a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    ),
    Elementwise(
        **_infix("//", "FloorDiv floordiv", 10, operator.floordiv),
        folding=("floordiv",),
        summary="Rounds down",
        domain="integers",
        array="floor_divide",
    ),
    Elementwise(
        **_infix("%", "FloorMod floormod", 10, operator.mod),
        folding=("floormod",),
        summary="Has the divisor's sign",
        domain="integers",
        array=_floor_remainder,
    ),
    Elementwise(**_infix("~", "BitwiseNot bitwise_not", UNARY, operator.invert), arity=1, domain=_BITS, array="invert"),
    Elementwise(
        name="truncmod",
        spellings=("truncmod", "Mod"),
        summary="Has the dividend's sign",
        compute=_remainder,
        array="fmod",
    ),
    _extreme("max"),
    _extreme("min"),
    Elementwise(
        name="abs",
        arity=1,
        domain="integers",
        compute=abs,
        helpers={"abs:int": "$inline $T $name($T a) { return a < 0 ? ($T)(0 - ($U)a) : a; }"},
    ),
    Elementwise(
        name="popcount",
        arity=1,
        domain="integers",
        array=count_ones,
        helpers={
            "popcount": "$inline $T $name($T a) {\n  return ($T)@count_bits((unsigned long long)a << (64 - $bits));\n}"
        },
    ),
    BitCount(
        name="clz",
        summary="The zeros above the highest set bit, as an int32. For 0 it is the type's width",
        array=_leading_zeros,
        helpers={
            "c clz": """$inline $To $name($T a) {
  $To zeros = $bits;
  for ($Bits rest = ($Bits)a; rest; rest >>= 1) --zeros;
  return zeros;
}""",
            "cuda clz": """$inline $To $name($T a) {
#ifdef __CUDA_ARCH__
  return ($To)(__clzll(($Bits)a) - (64 - $bits));
#else
  return ($To)(a ? __builtin_clzll(($Bits)a) - (64 - $bits) : $bits);
#endif
}""",
        },
    ),
    *(
        Elementwise(name=name, summary="Its operand", arity=1, domain="booleans", compute=bool, array=lambda _, a: a)
        for name in ("likely", "ignore_loop_partition")
    ),
    Elementwise(
        name="tvm_thread_invariant",
        summary="Its operand, which must be the same in all of a block's threads",
        arity=1,
        compute=lambda a: a,
        array=lambda _, a: a,
    ),
)
