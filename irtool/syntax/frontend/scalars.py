"""TileLang's functions of numbers and its warp builtins, where they differ from what it prints."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Final

from irtool.syntax.frontend.builder import Builder
from irtool.syntax.frontend.declarations import as_shape, as_type
from irtool.syntax.frontend.values import Function, Imported, Term, Type

_FULL_MASK: Final = 0xFFFFFFFF
_WARP: Final = 32


def _are_integers(*values: Any) -> bool:
    return all(isinstance(each, int) for each in values)


def ceildiv(b: Builder, lhs: Any, rhs: Any) -> Any:
    """TVM's, which is exact only for a positive divisor."""
    return b.op("//", b.op("-", b.op("+", lhs, rhs), 1), rhs)


def extreme(name: str, b: Builder, x: Any, y: Any, *more: Any) -> Any:
    if _are_integers(x, y, *more):
        return (max if name == "max" else min)(x, y, *more)
    return reduce(partial(b.call, name), (y, *more), x)


def _clamp(b: Builder, dst: Any, min_val: Any, max_val: Any) -> Any:
    return extreme("min", b, extreme("max", b, dst, min_val), max_val)


def construct(b: Builder, dtype: Type, *values: Any) -> Term:
    """`T.float16(x)`. With no value it is a symbolic size, and with several a vector."""
    if not values:
        return b.size(b.hint or "n", dtype)
    if len(values) > 1:
        return b.call("Shuffle", values, list(range(len(values))))
    return b.call(b.dtype(dtype).name, values[0]) if isinstance(values[0], str) else cast(b, values[0], dtype)


def cast(b: Builder, value: Any, dtype: Any, round: Any = "", sat: Any = True, rbits: Any = None) -> Term:
    if round or not sat:
        raise b.unsupported("a cast that chooses its rounding")
    target = b.dtype(as_type(b, dtype))
    if isinstance(value, int | float) and (target.is_float or target.lowest <= value <= target.highest):
        return b.call(target.name, value if target.is_float or target.is_bool else int(value))
    return b.call("cast", value, target.name)


def _reinterpret(b: Builder, *args: Any, **keywords: Any) -> Term:
    """The type may come first, as it once did."""
    given = [*args, *keywords.values()]
    dtype, value = given if isinstance(given[0], str | Imported) else given[::-1]
    return b.call("reinterpret", as_type(b, dtype), value)


def choose(b: Builder, cond: Any, t: Any, f: Any) -> Any:
    test = b.folded(cond)
    if isinstance(test, Term):
        return b.call("if_then_else", test, t, f)
    if _are_integers(t, f):
        return t if test else f
    return cast(b, t if test else f, b.require_known(b.call("if_then_else", True, t, f)).dtype.name)


def _exp(b: Builder, x: Any) -> Term:
    return b.call("exp", x if b.read(x).dtype.is_float else cast(b, x, "float32"))


def _pow(b: Builder, x: Any, y: Any) -> Term:
    if isinstance(y := b.folded(y), int) and y >= 0:
        return b.call("pow_of_int", x, y) if y else cast(b, 1, b.read(x).dtype.name)
    return b.call("pow", x, y)


def _round(b: Builder, x: Any, rounding_mode: Any = "ties-to-even") -> Term:
    if rounding_mode not in ("ties-to-even", "ties-away-from-zero"):
        raise b.wrong(f"there is no rounding mode `{rounding_mode}`")
    return b.call("round" if rounding_mode == "ties-to-even" else "round_ties_away_from_zero", x)


def _limit(name: str, b: Builder, dtype: Any) -> Term:
    return b.call(name, as_type(b, dtype))


def _coordinates(b: Builder, index: Any, shape: Any) -> list[Any]:
    coordinates: list[Any] = []
    for extent in reversed(as_shape(b, shape)):
        coordinates.insert(0, b.op("%", index, extent))
        index = b.op("//", index, extent)
    return coordinates


def _comm_reducer(b: Builder, combiner: Any, identity: Any) -> Term:
    if not isinstance(combiner, Function):
        raise b.wrong("expected a lambda")
    with b.nested(), b.refusing("a reducer's combiner cannot hold a statement"):
        operands = [b.variable(side, b.read(each).dtype) for side in "xy" for each in identity]
        result = b.syntax(combiner.call(list(operands), {}))
    return b.call(
        "comm_reducer", Term(b.node("lambda", ([each.syntax for each in operands], result)), b.root, 1), identity
    )


def _mask(b: Builder, mask: Any) -> Any:
    return cast(b, mask, "uint32") if isinstance(mask, int) else mask


def _shuffle(name: str, b: Builder, value: Any, delta: Any, width: Any = _WARP, mask: Any = _FULL_MASK) -> Term:
    return b.call(name, _mask(b, mask), value, delta, width)


def _shuffle_from(b: Builder, value: Any, srcLane: Any, width: Any = _WARP, mask: Any = _FULL_MASK) -> Term:
    return _shuffle("shfl_sync", b, value, srcLane, width, mask)


def _vote(name: str, b: Builder, predicate: Any, mask: Any = _FULL_MASK) -> Term:
    return b.call(name, _mask(b, mask), predicate)


def _match(name: str, b: Builder, value: Any, mask: Any = _FULL_MASK) -> Term:
    return _vote(name, b, value, mask)


def _position(name: str, b: Builder, warp_size: Any = None, warps_per_group: Any = None) -> Term:
    return b.call(name, *(each for each in (warp_size, warps_per_group) if each is not None))


def _rounded(name: str, arity: int, b: Builder, *args: Any, rounding_mode: Any = "rn") -> Term:
    return b.call(name, *args, *[rounding_mode] * (len(args) == arity))


def _sync_threads(b: Builder, barrier_id: Any = None, arrive_count: Any = None) -> Term:
    return b.call("tvm_storage_sync", "shared", *(each for each in (barrier_id, arrive_count) if each is not None))


def _rng_init(
    b: Builder, seed: Any, seq: Any = None, off: Any = 0, generator: Any = "curandStatePhilox4_32_10_t"
) -> Term:
    if seq is None:
        launch = b.launched()
        seq = b.op("+", launch.threads[0], b.op("*", launch.blocks[0], launch.thread_extents[0]))
    return b.call("rng_init", seed, seq, off, generator)


def _rng_rand_float(b: Builder, bit: Any = 32, dist: Any = "uniform") -> Term:
    if bit != 32:
        raise b.unsupported(f"a random float of {bit} bits")
    return b.call("rng_rand_float", dist)


def _device_assert(b: Builder, condition: Any, msg: Any = "", no_stack_info: Any = False) -> None:
    b.emit("assert", [b.syntax(condition), b.syntax(msg)])


def _print(b: Builder, *_args: Any, **_keywords: Any) -> None:
    b.remarks.setdefault("prints, which irtool passes over", b.span)


def _operator(symbol: str, b: Builder, x: Any, y: Any) -> Any:
    return b.op(symbol, x, y)


_IEEE: Final = {"add": 2, "sub": 2, "mul": 2, "fdiv": 2, "fmaf": 3, "frcp": 1, "fsqrt": 1}
_OPERATORS: Final = {"floordiv": "//", "floormod": "%", "shift_left": "<<", "shift_right": ">>"}

FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {
    **dict.fromkeys(("ceildiv", "cdiv"), ceildiv),
    **{name: partial(_operator, symbol) for name, symbol in _OPERATORS.items()},
    **{name: partial(extreme, name) for name in ("max", "min")},
    **{name: partial(_limit, name) for name in ("infinity", "max_value", "min_value")},
    "align_up": lambda b, x, y: b.op("*", ceildiv(b, x, y), y),
    "clamp": _clamp,
    "cast": cast,
    "Cast": lambda b, dtype, value: b.call("Cast", as_type(b, dtype), value),
    **dict.fromkeys(("IntImm", "FloatImm"), lambda b, dtype, value: cast(b, value, dtype)),
    "reinterpret": _reinterpret,
    "if_then_else": choose,
    "exp": _exp,
    "pow": _pow,
    "round": _round,
    "index_to_coordinates": _coordinates,
    "comm_reducer": _comm_reducer,
    "evaluate": lambda b, value: b.evaluate(b.call("evaluate", value)),
    **{f"shfl_{way}": partial(_shuffle, f"shfl_{way}_sync") for way in ("xor", "up", "down")},
    "shfl_sync": _shuffle_from,
    **{f"{name}_sync": partial(_vote, f"{name}_sync") for name in ("any", "all", "ballot")},
    **{name: partial(_match, name) for name in ("match_any_sync", "match_all_sync")},
    **{
        name: partial(_position, name)
        for name in ("get_lane_idx", "get_warp_idx", "get_warp_idx_sync", "get_warp_group_idx")
    },
    **{f"ieee_{name}": partial(_rounded, f"ieee_{name}", arity) for name, arity in _IEEE.items()},
    "shuffle_elect": lambda b, thread_extent: b.call("tl_shuffle_elect", thread_extent),
    "sync_threads": _sync_threads,
    "inc_max_nreg": lambda b, reg_count: b.call("set_max_nreg", reg_count, 1),
    "dec_max_nreg": lambda b, reg_count: b.call("set_max_nreg", reg_count, 0),
    "disable_warp_group_reg_alloc": lambda b: b.call("no_set_max_nreg"),
    "tma_store_wait": lambda b, count=0, read=True: b.call("tma_store_wait", count, read),
    "rng_init": _rng_init,
    "rng_rand_float": _rng_rand_float,
    "device_assert": _device_assert,
    "print": _print,
}
