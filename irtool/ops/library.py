"""Calls of the C, CUDA and LLVM math libraries. Only the functions that TVM has no operator for have records here.

A library's `Call` has the operator `MEANING:KIND:NAME`, as in `exp:call_pure_extern:expf`. So it has the
record of its meaning, and is printed as it was written.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Final

from irtool.ir.nodes import Call, Const, Expr
from irtool.ir.operation import misuse, operations, operator
from irtool.ir.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from irtool.ops import math as math_family
from irtool.ops.arithmetic import BitCount, count_ones
from irtool.ops.math import Math


def _round_away(np: Any, x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) == 0.5, whole + np.sign(x), np.rint(x))


def _only(*names: str) -> tuple[str, ...]:
    return tuple(f"call_pure_extern:{name}" for name in names)


OPERATIONS: Final = (
    *(
        Math(name=name, spellings=_only(name, f"{name}f", half), summary="Drops a NaN", arity=2, is_exact=True)
        for name, half in (("fmax", "__hmax"), ("fmin", "__hmin"))
    ),
    Math(
        name="round_away",
        spellings=_only("round", "roundf"),
        summary="Ties go away from zero",
        compute=lambda x: math.trunc(x) + math.copysign(abs(x) % 1 >= 0.5, x),
        array=_round_away,
        c="round",
        is_exact=True,
    ),
    Math(name="expm1", spellings=_only("expm1", "expm1f"), summary="exp(x) - 1", compute=math.expm1),
    Math(
        name="fast_pow",
        spellings=_only("__powf"),
        summary="exp2(y * log2(x)), so a negative `x` gives NaN",
        arity=2,
        array=lambda np, x, y: np.exp2(y * np.log2(x.astype(float))),
        helpers={"fast_pow:float32": "$inline float $name(float x, float y) { return exp2(y * log2((double)x)); }"},
    ),
    Math(
        name="fmuladd",
        spellings=("call_llvm_pure_intrin:llvm.fmuladd",),
        summary="x * y + z, which LLVM may fuse",
        arity=3,
        array=lambda _, x, y, z: x * y + z,
        helpers={"fmuladd:float": "$inline $T $name($T x, $T y, $T z) { return x * y + z; }"},
    ),
    BitCount(
        name="popc",
        spellings=_only("__popc", "__popcll"),
        summary="Counts the bits that are set",
        array=count_ones,
        helpers={"popc": "$inline $To $name($T a) { return ($To)@count_bits(($Bits)a); }"},
    ),
)

_HALVES: Final = (FLOAT16, BFLOAT16)
_FLOATS: Final = (*_HALVES, FLOAT32, FLOAT64)
_INTEGERS: Final = (INT32, UINT32, INT64, UINT64)
_APPROXIMATED: Final = "exp exp10 log log2 log10 sin cos tan tanh"  # by CUDA's `__expf` and its like
_RENAMED: Final = {"round": "round_away", "rint": "nearbyint"}


@cache
def _functions() -> dict[str, tuple[str, tuple[DType, ...]]]:
    """Return, for each function, the operator that it computes, and the types that its first operand may have."""
    own = [op.name for op in math_family.OPERATIONS if not op.is_test and op.name != "sigmoid"]
    found: dict[str, tuple[str, tuple[DType, ...]]] = {}
    for name in (*own, "rint", "expm1", "fmax", "fmin"):
        op = _RENAMED.get(name, name)
        found[name] = op, (FLOAT32, FLOAT64)
        found[f"{name}f"] = op, (FLOAT32,)
        found[f"h{name}"] = op, _HALVES
        found[f"llvm.{name}"] = op, _FLOATS
    found |= {f"__{name}f": (name, (FLOAT32,)) for name in _APPROXIMATED.split()}
    in_halves = {"__habs": "fabs", "__hmax": "fmax", "__hmin": "fmin", "__hfma": "fma"}
    found |= {name: (op, _HALVES) for name, op in in_halves.items()}
    in_llvm = {"maxnum": "fmax", "minnum": "fmin", "roundeven": "nearbyint", "fmuladd": "fmuladd"}
    found |= {f"llvm.{name}": (op, _FLOATS) for name, op in in_llvm.items()}
    for op in ("clz", "popc"):
        found |= {f"__{op}": (op, (INT32, UINT32)), f"__{op}ll": (op, (INT64, UINT64))}
    return found | {"__powf": ("fast_pow", (FLOAT32,)), "llvm.ctpop": ("popcount", _INTEGERS)}


def library_call(kind: str, name: str, args: Sequence[Expr], dtype: DType) -> Call | None:
    """Return an external call with its meaning, if the function is known and C would convert none of its operands."""
    op, types = _functions().get(name, (name, None))
    if types is None:  # one whose record is spelled as just this call
        op = next((each.name for each in operations().values() if f"call_pure_extern:{name}" in each.names), "")
    if not op or not args:
        return None
    if name.startswith("llvm.") and type(args[0]) is Const and len(args) == operator(op).arity + 1:
        args = args[1:]  # older TVM puts the number of operands first
    fits = (types is None or args[0].dtype.scalar in types) and not misuse(op, tuple(args), dtype)
    return Call(f"{op}:{kind}:{name}", tuple(args), dtype) if fits else None
