"""Python's operators, builtins and methods on constants, within limits of size and of work."""

import ast
import builtins
import math
import operator
from collections.abc import Callable, Iterable
from itertools import islice, product
from typing import Any, Final

from irtool.diagnostics import Diagnostic, Span
from irtool.syntax.frontend.values import SAVE, Term, Type, describe, parts_of

MAX_STEPS: Final = 300_000
MAX_ITEMS: Final = 10_000
_MAX_BITS: Final = 4096
_CHARACTERS: Final = 100  # so many count as an item

OPERATORS: Final[dict[type[ast.AST], tuple[str, Callable[..., Any]]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.USub: ("-", operator.neg),
    ast.UAdd: ("+", operator.pos),
    ast.Invert: ("~", operator.invert),
    ast.Not: ("not", operator.not_),
    ast.In: ("in", lambda a, b: a in b),
    ast.NotIn: ("in", lambda a, b: a not in b),
}
_FLOAT8S: Final = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
_MATH: Final = "ceil floor trunc sqrt isqrt exp exp2 log log2 log10 pow fabs gcd lcm prod sin cos tanh erf isinf isnan"
PURE: Final[dict[str, Any]] = {
    **{f"math.{name}": getattr(math, name) for name in (*_MATH.split(), "pi", "e", "inf", "nan", "tau")},
    **{name: getattr(builtins, name) for name in ("abs", "all", "any", "bool", "divmod", "float", "int", "max", "min")},
    **{name: getattr(builtins, name) for name in ("range", "round", "set", "sorted", "str")},
    "T.fp8.determine_fp8_type": lambda fp8_format="e4m3": Type(_FLOAT8S[fp8_format]),  # NVIDIA's
    "tilelang.cdiv": lambda a, b: (a + b - 1) // b,
    "tilelang.next_power_of_2": lambda x: 1 << (x - 1).bit_length(),
}
"""These look at their arguments' values, so those must be constants."""
STRUCTURAL: Final[dict[str, Any]] = {
    **{name: getattr(builtins, name) for name in ("dict", "len", "list", "slice", "tuple")},
    "enumerate": lambda items, start=0: list(enumerate(items, start)),
    "reversed": lambda items: list(reversed(items)),
    "itertools.product": lambda *lists: list(islice(product(*lists), MAX_ITEMS + 1)),
    "zip": lambda *lists, strict=False: list(zip(*lists, strict=strict)),
}
"""These only move the items of their arguments."""
METHODS: Final[dict[type, tuple[str, ...]]] = {
    int: ("bit_length", "bit_count"),
    float: ("is_integer",),
    str: (
        "startswith",
        "endswith",
        "lower",
        "upper",
        "strip",
        "split",
        "removeprefix",
        "removesuffix",
        "join",
        "isdigit",
    ),
    list: ("append", "extend", "insert", "pop", "reverse", "copy"),
    dict: ("get", "keys", "values", "items", "update", "pop", "setdefault", "copy"),
}
_VIEWS: Final[tuple[type, ...]] = (type({}.keys()), type({}.values()), type({}.items()))


class NeedsPython(Diagnostic):
    def __init__(self, what: str, span: Span) -> None:
        super().__init__("unsupported", f"{what} is Python code, which irtool never runs", span, help=SAVE)


def _too_large(span: Span) -> Diagnostic:
    message = f"a Python value may have {MAX_ITEMS:,} items at most, and an integer {_MAX_BITS:,} bits"
    return Diagnostic("limit", message, span)


class Budget:
    """Counts the nodes that were evaluated, the items that were looked at and the terms that were written."""

    def __init__(self) -> None:
        self.steps = 0

    def require(self, span: Span) -> None:
        """Only loops and calls make a text take more steps than it is long, so they ask."""
        if self.steps > MAX_STEPS:
            message = f"with its macros and Python loops written out, this takes more than {MAX_STEPS:,} steps"
            raise Diagnostic("limit", message, span, help="a loop over `T.serial` or `T.unroll` is not written out")

    def parts(self, values: Iterable[Any], span: Span) -> list[Any]:
        """Return some values and all that they hold."""
        parts = list(islice(parts_of(*values), MAX_ITEMS + 1))
        size = len(parts) + sum(len(each) for each in parts if isinstance(each, str)) // _CHARACTERS
        self.steps += size
        if size > MAX_ITEMS or any(map(_is_large, parts)):
            raise _too_large(span)
        return parts

    def apply(self, function: Callable[..., Any], args: list[Any], keywords: dict[str, Any], span: Span) -> Any:
        """Call one of Python's own functions."""
        self.parts([args, keywords], span)
        try:
            result = function(*args, **keywords)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise Diagnostic("type", f"Python raises {type(error).__name__} here: {error}", span) from None
        if isinstance(result, complex):
            raise Diagnostic("type", "this is a complex number", span)
        if not isinstance(result, range):  # a loop of the kernel may be longer
            self.parts([result], span)
        return list(result) if isinstance(result, _VIEWS) else result  # type: ignore[call-overload]

    def apply_method(self, owner: Any, name: str, span: Span, args: list[Any], keywords: dict[str, Any]) -> Any:
        if name == "join" and len(owner) > _CHARACTERS:
            raise _too_large(span)
        self.steps += len(owner) // _CHARACTERS if isinstance(owner, str | list | dict) else 0
        return self.apply(getattr(owner, name), args, keywords, span)

    def apply_pure(self, name: str, args: list[Any], keywords: dict[str, Any], span: Span) -> Any:
        self.require_constants(f"Python's `{name}`", [args, keywords], span)
        if name == "round" and any(
            abs(each) > _MAX_BITS for each in (*args[1:], *keywords.values()) if type(each) is int
        ):
            raise _too_large(span)
        if name in ("math.prod", "math.lcm") and sum(map(_bits, parts_of(args, keywords))) > 16 * _MAX_BITS:
            raise _too_large(span)
        return self.apply(PURE[name], args, keywords, span)

    def require_constants(self, what: str, values: Iterable[Any], span: Span) -> None:
        for part in self.parts(values, span):
            if not isinstance(part, int | float | str | list | tuple | set | dict | range | None):
                advice = "use one of TileLang's, such as `T.max` or `T.cast`" if isinstance(part, Term) else ""
                raise Diagnostic("type", f"{what} cannot take {describe(part)}", span, help=advice)

    def operate(self, op: type[ast.AST], operands: list[Any], span: Span) -> Any:
        symbol, function = OPERATORS[op]
        if symbol == "%" and isinstance(operands[0], str):
            raise NeedsPython("formatting with `%`", span)
        if _explodes(symbol, operands[0], operands[-1]):
            raise _too_large(span)
        if symbol not in ("+", "*", "|") and any(isinstance(each, Term) for each in self.parts(operands, span)):
            self.require_constants(f"Python's `{symbol}`", operands, span)
        return self.apply(function, operands, {}, span)


def _bits(value: Any) -> int:
    return value.bit_length() if isinstance(value, int) else 0


def _is_large(value: Any) -> bool:
    if isinstance(value, range):
        return bool(value[MAX_ITEMS:])
    return _bits(value) > _MAX_BITS


def _explodes(symbol: str, a: Any, b: Any) -> bool:
    """Tell whether a result would take long to compute, only to be refused."""
    if symbol == "*":
        pairs = ((a, b), (b, a))
        return any(
            isinstance(x, str | list | tuple) and isinstance(n, int) and len(x) * n > MAX_ITEMS for x, n in pairs
        )
    if not (isinstance(a, int) and isinstance(b, int)):
        return False
    return (symbol == "<<" and b > _MAX_BITS) or (symbol == "**" and (_bits(a) - 1) * b > _MAX_BITS)
