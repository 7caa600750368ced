"""The operators: how each is spelled, what it takes, and what it computes on Python numbers."""

import math
import operator
from collections.abc import Callable
from typing import Any, Final, Literal, TypeAlias

from irtool.ir.nodes import Const, Expr, node
from irtool.ir.types import BOOL, DType

Operands: TypeAlias = Literal["numbers", "integers", "bits", "floats", "booleans", "special"]


@node
class Operator:
    """`name` is its `T.name(...)` spelling. Unless `operands` is "special", all have one type of that family."""

    name: str
    arity: int
    operands: Operands
    compute: Callable[..., Any] | None = None
    symbol: str = ""
    precedence: int = 0
    is_test: bool = False


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a / b
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: Any, b: Any) -> Any:
    return math.fmod(a, b) if isinstance(a, float) else a - _divide(a, b) * b


COMPARISON: Final = 4
UNARY: Final = 11

_MATH = {
    **{name: getattr(math, name) for name in ("exp", "exp2", "log2", "log10", "log1p", "sqrt", "fabs", "erf")},
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(math, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc")},
    "log": lambda x: math.log(x) if x else -math.inf,
    "round": round,
    "nearbyint": round,
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
}
_MATH_OF_TWO = ("pow", "fmod", "atan2", "hypot", "copysign")
MATH: Final = frozenset((*_MATH, *_MATH_OF_TWO))
FLOAT_TESTS: Final = ("isnan", "isinf", "isfinite")

SHUFFLES: Final = tuple(f"tvm_warp_shuffle{way}" for way in ("", "_up", "_down", "_xor"))
"""Each takes a mask, a value, a lane or distance, a width and the warp's size."""

REDUX: Final = {
    f"__reduce_{name}_sync": op
    for name, op in {"add": "+", "min": "min", "max": "max", "and": "&", "or": "|", "xor": "^"}.items()
}
"""CUDA's one-instruction reductions of a mask's lanes, and the operator that each applies."""

ELECT: Final = "ptx_elect_sync"
"""Is true in one of a mask's lanes."""
LAZY: Final = ("if_then_else", "and", "or")
"""These evaluate their later operands only where the first calls for it."""
COMPOSITES: Final = ("reduce_variance", "reduce_argmax", "reduce_argmin")
"""Each is the whole value of a store, and takes that store's target, an element and perhaps its index."""
STATE: Final = "state"
"""In the place of an element, it stands for all that another composite reduction has taken in."""
IDENTITIES: Final[dict[str, Callable[[DType], float]]] = {
    **dict.fromkeys(("+", "|", "^", "or"), lambda dtype: 0),
    **dict.fromkeys(("*", "and"), lambda dtype: 1),
    "&": lambda dtype: -1,
    "max": lambda dtype: -math.inf if dtype.is_float else dtype.lowest,
    "min": lambda dtype: math.inf if dtype.is_float else dtype.highest,
}
EXTERN: Final = ("call_extern", "call_pure_extern")
"""A call of a function that irtool does not know has the operator `call_extern:NAME`."""

OPERATORS: Final[dict[str, Operator]] = {
    "or": Operator("Or", 2, "booleans", operator.or_, "or", 1),
    "and": Operator("And", 2, "booleans", operator.and_, "and", 2),
    "not": Operator("Not", 1, "booleans", operator.not_, "not", 3),
    "==": Operator("EQ", 2, "numbers", operator.eq, "==", COMPARISON, True),
    "!=": Operator("NE", 2, "numbers", operator.ne, "!=", COMPARISON, True),
    "<": Operator("LT", 2, "numbers", operator.lt, "<", COMPARISON, True),
    "<=": Operator("LE", 2, "numbers", operator.le, "<=", COMPARISON, True),
    ">": Operator("GT", 2, "numbers", operator.gt, ">", COMPARISON, True),
    ">=": Operator("GE", 2, "numbers", operator.ge, ">=", COMPARISON, True),
    "|": Operator("bitwise_or", 2, "bits", operator.or_, "|", 5),
    "^": Operator("bitwise_xor", 2, "bits", operator.xor, "^", 6),
    "&": Operator("bitwise_and", 2, "bits", operator.and_, "&", 7),
    "<<": Operator("shift_left", 2, "integers", lambda a, b: a << b if 0 <= b < 64 else 0, "<<", 8),
    ">>": Operator("shift_right", 2, "integers", lambda a, b: a >> (b if b >= 0 else 64), ">>", 8),
    "+": Operator("Add", 2, "numbers", operator.add, "+", 9),
    "-": Operator("Sub", 2, "numbers", operator.sub, "-", 9),
    "*": Operator("Mul", 2, "numbers", operator.mul, "*", 10),
    "/": Operator("Div", 2, "numbers", _divide, "/", 10),
    "//": Operator("FloorDiv", 2, "integers", operator.floordiv, "//", 10),
    "%": Operator("FloorMod", 2, "integers", operator.mod, "%", 10),
    "~": Operator("bitwise_not", 1, "bits", operator.invert, "~", UNARY),
    "truncmod": Operator("truncmod", 2, "numbers", _remainder),
    "min": Operator("min", 2, "numbers", min),
    "max": Operator("max", 2, "numbers", max),
    "abs": Operator("abs", 1, "integers", abs),
    "popcount": Operator("popcount", 1, "integers"),
    **{name: Operator(name, 1, "floats", getattr(math, name), is_test=True) for name in FLOAT_TESTS},
    "likely": Operator("likely", 1, "booleans", bool),
    **{name: Operator(name, 1, "floats", compute) for name, compute in _MATH.items()},
    **{name: Operator(name, 2, "floats", getattr(math, name)) for name in _MATH_OF_TWO},
    "select": Operator("Select", 3, "special", lambda test, a, b: a if test else b),
    "if_then_else": Operator("if_then_else", 3, "special", lambda test, a, b: a if test else b),
    "cast": Operator("Cast", 1, "special", lambda value: value),
    "reinterpret": Operator("reinterpret", 1, "special"),
    "ramp": Operator("Ramp", 2, "special"),  # base and stride; the type gives the lanes
    "broadcast": Operator("Broadcast", 1, "special"),
    "concat": Operator("concat", -1, "special"),  # T.Shuffle's first list, and with "pick" its second
    "pick": Operator("Shuffle", -1, "special"),
    "slice": Operator("slice", 2, "special"),  # start:stop, in a region
    "tvm_warp_activemask": Operator("tvm_warp_activemask", 0, "special"),
    **{name: Operator(name, 5, "special") for name in SHUFFLES},
    **{name: Operator(name, 2, "special") for name in REDUX},
    ELECT: Operator(ELECT, 1, "special"),
    **{name: Operator(name, -1, "special") for name in COMPOSITES},
    STATE: Operator(STATE, 1, "special"),
}

WARP_OPERATORS: Final = frozenset(("tvm_warp_activemask", ELECT, *SHUFFLES, *REDUX))

_FAMILIES = {
    "numbers": ("int", "uint", "float", "bfloat", "bool"),
    "integers": ("int", "uint"),
    "bits": ("int", "uint", "bool"),
    "floats": ("float", "bfloat"),
    "booleans": ("bool",),
}


def misuse(op: str, args: tuple[Expr, ...], result: DType) -> str:
    """Say what is wrong with the types of a call, or nothing."""
    spec = OPERATORS.get(op)
    if spec is None:
        return "" if op.partition(":")[0] in EXTERN else f"there is no operator `{op}`"
    if spec.arity not in (-1, len(args)):
        problem = f"takes {spec.arity} operands, not {len(args)}"
    elif spec.operands == "special":
        problem = _special_misuse(op, args, result)
    else:
        first, last = args[0].dtype, args[-1].dtype
        if first.kind not in _FAMILIES[spec.operands]:
            problem = f"takes {spec.operands.replace('bits', 'integers or booleans')}, not {first}"
        elif first is not last:
            problem = f"cannot mix {first} and {last}"
        elif result is not (BOOL.with_lanes(first.lanes) if spec.is_test else first):
            problem = f"of {first} is not {result}"
        else:
            return ""
    return problem and f"`{spec.symbol or 'T.' + spec.name}` {problem}"


def _special_misuse(op: str, args: tuple[Expr, ...], result: DType) -> str:
    types = [arg.dtype for arg in args]
    match op:
        case "select" | "if_then_else":
            if not types[0].is_bool or types[0].lanes not in (1, result.lanes):
                return f"takes a boolean condition, not {types[0]}"
            return "" if types[1] is types[2] is result else f"cannot mix {types[1]} and {types[2]}"
        case "cast":
            fits = types[0].lanes == result.lanes and "handle" not in (result.kind, types[0].kind)
            return "" if fits else f"cannot turn {types[0]} into {result}"
        case "reinterpret":
            fits = types[0].bytes == result.bytes and result.is_bool == types[0].is_bool
            return "" if fits else f"cannot turn {types[0]} into {result}, which has other bits"
        case "ramp" | "slice":
            return "" if types[0] is types[1] is result.scalar and result.is_int else "takes integers of one type"
        case "broadcast":
            return "" if types[0] is result.scalar else f"takes a scalar, not {types[0]}"
        case "concat":
            return "" if all(each.scalar is result.scalar for each in types) else "takes values of one type"
        case "pick":
            fits = all(isinstance(lane, Const) and lane.value in range(types[0].lanes) for lane in args[1:])
            return "" if fits else f"takes constant lanes below {types[0].lanes}"
        case "tvm_warp_activemask" | "state":
            return ""
        case "ptx_elect_sync":
            return "" if types[0].is_int and types[0].lanes == 1 else "takes an integer mask"
    if op in COMPOSITES:
        return _composite_misuse(op, args, result)
    if not all(each.is_int and each.lanes == 1 for each in (types[0], *types[2:])):
        return "takes integers for its mask, lane and width"
    if op in REDUX and not (result.is_int and result.bytes == result.scalar.bytes == 4):
        return f"takes a 32-bit integer, not {result}"
    return "" if types[1] is result else f"of {types[1]} is not {result}"


def _composite_misuse(op: str, args: tuple[Expr, ...], result: DType) -> str:
    if any(arg.dtype.lanes > 1 for arg in args):
        return "takes scalars"
    if op == "reduce_variance":
        return "" if result.is_float else f"gives a float, which cannot be stored as {result}"
    if result.name not in ("int32", "int64"):
        return f"gives an int32 or an int64, which cannot be stored as {result}"
    if getattr(args[1], "op", "") == STATE:
        return "" if len(args) == 2 else "takes no index with a `T.state`, which has its own"
    return "" if len(args) == 3 else "needs the element's index"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def empty_result(dtype: DType) -> Const:
    """Return the variance, or the index of the best, of no elements."""
    return Const(math.nan if dtype.is_float else dtype.highest, dtype)


def is_composite(expr: Expr) -> bool:
    return getattr(expr, "op", "") in COMPOSITES


def compute(op: str, values: list[Any], result: DType) -> float:
    """Apply an operator that has a `compute` to scalars. Floats are not rounded to their type."""
    function = OPERATORS[op].compute
    assert function is not None
    if result.is_bool:
        return int(not values[0] if op == "~" else bool(function(*values)))
    return float(function(*values)) if result.is_float else result.wrap(int(function(*values)))
