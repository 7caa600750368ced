"""TileLang's tile operations and atomics, with the regions that their operands imply."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from irtool.ir.operation import spelled
from irtool.syntax.frontend.builder import Builder
from irtool.syntax.frontend.declarations import allocate
from irtool.syntax.frontend.pointers import READ, UPDATE, WRITE, access_ptr, first_element, place, region_of
from irtool.syntax.frontend.scalars import extreme
from irtool.syntax.frontend.values import Element, Region, Scalar, Tensor, Term

POLICIES: Final = {"Square": 0, "FullRow": 1, "FullCol": 2}
_ORDERS: Final = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")
_HINTS: Final = (
    *("coalesced_width", "disable_tma", "eviction_policy", "prefer_instruction", "loop_layout", "parallel_loop_layout"),
    *("batch", "nan_propagate", "use_tma", "k_pack", "tl.ws_op_id"),
)


def _require_hints(b: Builder, keywords: dict[str, Any]) -> None:
    """Hints choose among TileLang's lowerings. Anything else may change the meaning."""
    for key in {**(keywords.pop("annotations", None) or {}), **keywords}:
        if key not in _HINTS:
            raise b.unsupported(f"the option `{key}`")


def _tile_call(b: Builder, name: str, *args: Any, **keywords: Any) -> Term:
    if name not in spelled():  # the reader would blame its regions
        raise b.unsupported(f"`T.{name}`")
    return b.call(name, *args, **keywords)


def _region(b: Builder, value: Any, access: int, extents: list[Scalar] | None = None) -> Term:
    """Return `T.region(...)`. A slice keeps its own extents, whatever the other operand's are."""
    region = region_of(b, value)
    wanted = region.extents if extents is None or isinstance(place(value), Region) else extents
    if len(wanted) > len(region.starts):
        raise b.wrong(f"`{region.tensor.name}` has fewer dimensions than the other operand", "give both as slices")
    span, b.span = b.span, region.span
    made = b.call(
        "region", b.element(region.tensor, region.starts), access, *[1] * (len(region.starts) - len(wanted)), *wanted
    )
    b.span = span
    return made


def _extents(b: Builder, value: Any) -> list[Scalar] | None:
    return list(region_of(b, value).extents) if isinstance(value, Tensor | Region) else None


def _paired(b: Builder, src: Any, dst: Any) -> tuple[list[Scalar], list[Scalar]]:
    """Return both operands' extents. An element stands for as much as the other operand has, from there on."""
    first, second = _extents(b, src), _extents(b, dst)
    if isinstance(src, Tensor) and isinstance(dst, Tensor):
        shapes = src.type.shape, dst.type.shape
        if len(shapes[0]) != len(shapes[1]) or not all(map(b.equal, *shapes)):
            raise b.wrong(f"`{src.name}` and `{dst.name}` have different shapes", "give one as a slice")
    first, second = first or [1] * len(second or ()), second or [1] * len(first or ())
    if len(first) - first.count(1) != len(second) - second.count(1):
        for axis in range(-min(len(first), len(second)), 0):
            x, y = first[axis], second[axis]
            first[axis] = second[axis] = y if x == 1 else x if y == 1 or b.equal(x, y) else extreme("max", b, x, y)
    return first, second


def _copy(name: str, b: Builder, src: Any, dst: Any, **hints: Any) -> Term | None:
    _require_hints(b, hints)
    if isinstance(src, Term) and isinstance(dst, Element):
        b.store(dst, src)
        return None
    first, second = _paired(b, src, dst)
    return _tile_call(b, name, _region(b, src, READ, first), _region(b, dst, WRITE, second))


def _tma_copy(
    b: Builder, src: Any, dst: Any, *, barrier: Any = None, leader_scope_threads: Any = None, **hints: Any
) -> Term:
    _require_hints(b, hints)
    first, second = _paired(b, src, dst)
    regions = _region(b, src, READ, first), _region(b, dst, WRITE, second)
    barrier = None if barrier is None else first_element(b, barrier)
    return _tile_call(b, "tma_copy", *regions, barrier=barrier, leader_scope_threads=leader_scope_threads)


def _whole(name: str, b: Builder, src: Any, dst: Any, *args: Any, **hints: Any) -> Term:
    _require_hints(b, hints)
    return _tile_call(b, name, _region(b, src, READ), _region(b, dst, WRITE), *args)


def _im2col(
    b: Builder,
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    pad: Any,
    **hints: Any,
) -> Term:
    return _whole("im2col", b, img, col, nhw_step, c_step, kernel, stride, dilation, pad, **hints)


def _fill(b: Builder, buffer: Any, value: Any, **hints: Any) -> Term:
    _require_hints(b, hints)
    return b.call("fill", _region(b, buffer, WRITE), value)


def _gemm(
    name: str,
    b: Builder,
    A: Any,
    B: Any,
    C: Any,
    transpose_A: Any = False,
    transpose_B: Any = False,
    policy: Any = 0,
    clear_accum: Any = False,
    **hints: Any,
) -> Term:
    _require_hints(b, hints)
    regions = _region(b, A, READ), _region(b, B, READ), _region(b, C, WRITE if clear_accum is True else UPDATE)
    left, result = region_of(b, A), region_of(b, C)
    if min(len(left.extents), len(result.extents)) < 2:
        raise b.wrong("a matrix has two dimensions at least")
    sizes = [*map(b.folded, (*result.extents[-2:], left.extents[-2 if transpose_A else -1]))]
    if not all(isinstance(size, int) for size in sizes):
        raise b.wrong("the sizes of a matrix product must be constants")
    flags, waits = (bool(transpose_A), bool(transpose_B)), -1 if name == "wgmma_gemm" else None
    return _tile_call(b, name, *regions, *flags, *sizes, policy, clear_accum, 0, *result.starts[-2:], wg_wait=waits)


def _staged(b: Builder, value: Any, scope: str, suffix: str) -> Tensor:
    region = region_of(b, value)
    return allocate(b, region.extents, region.tensor.type.dtype, scope, f"{region.tensor.name}_{suffix}")


def _move(b: Builder, src: Any, dst: Any) -> None:
    if src is not dst and (call := _copy("copy", b, src, dst)):
        b.evaluate(call)


def _scope(b: Builder, value: Any) -> str:
    return region_of(b, value).tensor.type.scope


def _reduce(
    b: Builder, buffer: Any, out: Any, reduce_type: Any, dim: Any, clear: Any, batch: Any = 1, **hints: Any
) -> None:
    """Operands in shared memory go through fragments."""
    source, target = (
        _staged(b, each, "local.fragment", "frag") if _scope(b, each).startswith("shared") else each
        for each in (buffer, out)
    )
    if not clear:
        _move(b, out, target)
    _move(b, buffer, source)
    b.evaluate(_whole("reduce", b, source, target, reduce_type, dim, bool(clear), **hints))
    _move(b, target, out)


def _reduce_by(
    kind: str, b: Builder, buffer: Any, out: Any, dim: Any = -1, clear: Any = True, batch: Any = 1, **hints: Any
) -> None:
    _reduce(b, buffer, out, kind, dim, clear, **hints)


def _scan(name: str, b: Builder, src: Any, dst: Any = None, dim: Any = 0, reverse: Any = False, **hints: Any) -> None:
    """A fragment goes through shared memory."""
    dst = src if dst is None else dst
    staged = _staged(b, src, "shared.dyn", "scan") if _scope(b, src) == "local.fragment" else None
    _move(b, src, staged or src)
    b.evaluate(_whole(name, b, staged or src, staged or dst, dim, bool(reverse), **hints))
    _move(b, staged or dst, dst)


def _reducer_init(b: Builder, reducer: Any, init: Any = None) -> Term:
    first = [] if init is None else [b.call("cast", init, region_of(b, reducer).tensor.type.dtype)]
    return _tile_call(b, "reducer_init", _region(b, reducer, WRITE), *first)


def _reducer_update(b: Builder, target: Any, value: Any) -> Term:
    return b.call("reducer_update", target, b.call("cast", value, region_of(b, target).tensor.type.dtype))


def _finalize_reducer(b: Builder, reducer: Any, dst: Any = None, batch: Any = 1, **hints: Any) -> Term:
    _require_hints(b, hints)
    if dst is None:
        return _tile_call(b, "finalize_reducer", _region(b, reducer, WRITE))
    return _tile_call(b, "finalize_reducer_v2", _region(b, reducer, UPDATE), _region(b, dst, WRITE))


def _order(b: Builder, name: Any) -> int:
    if name not in _ORDERS:
        raise b.wrong(f"there is no memory order `{name}`", f"it is one of {', '.join(_ORDERS)}")
    return _ORDERS.index(name)


def _atomic(
    kind: str, b: Builder, dst: Any, value: Any, memory_order: Any = None, return_prev: Any = False, **hints: Any
) -> Term:
    _require_hints(b, hints)
    order = _order(b, memory_order or "relaxed")
    if not (_extents(b, dst) or _extents(b, value)):
        return b.call(f"atomic_{kind}{'_ret' * bool(return_prev)}_elem_op", access_ptr(b, dst, UPDATE), value, order)
    if return_prev:
        raise b.wrong("only an atomic on one element gives its old value")
    source = _region(b, value, READ) if _extents(b, value) else value
    return b.call(
        f"atomic{kind}", source, _region(b, dst, WRITE, _paired(b, value, dst)[1]), memory_order=order or None
    )


def _vector_atomic(lanes: int, b: Builder, dst: Any, value: Any, return_prev: Any = False) -> Term:
    name = f"atomic_addx{lanes}{'_ret' * bool(return_prev)}_elem_op"
    return b.call(name, access_ptr(b, dst, UPDATE), access_ptr(b, value, READ))


def _atomic_load(b: Builder, src: Any, memory_order: Any = "seq_cst") -> Term:
    return b.call("atomic_load_elem_op", access_ptr(b, src, READ), _order(b, memory_order))


def _atomic_store(b: Builder, dst: Any, src: Any, memory_order: Any = "seq_cst") -> Term:
    return b.call("atomic_store_elem_op", access_ptr(b, dst, WRITE), src, _order(b, memory_order))


FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {
    **{name: partial(_copy, name) for name in ("copy", "async_copy")},
    "tma_copy": _tma_copy,
    "transpose": partial(_whole, "transpose"),
    **dict.fromkeys(("im2col", "c2d_im2col"), _im2col),
    "fill": _fill,
    "clear": lambda b, buffer, **hints: _fill(b, buffer, 0, **hints),
    **{name: partial(_gemm, name) for name in ("gemm", "wgmma_gemm")},
    "reduce": _reduce,
    **{f"reduce_{kind}": partial(_reduce_by, kind) for kind in ("sum", "max", "min", "absmax")},
    **{f"reduce_{kind}": partial(_reduce_by, kind) for kind in ("bitand", "bitor", "bitxor")},
    "reduce_abssum": lambda b, buffer, out, dim=-1, batch=1, **hints: _reduce_by(
        "abssum", b, buffer, out, dim, **hints
    ),
    **{name: partial(_scan, name) for name in ("cumsum", "cummax")},
    "reducer_init": _reducer_init,
    "reducer_update": _reducer_update,
    "finalize_reducer": _finalize_reducer,
    **{f"atomic_{kind}": partial(_atomic, kind) for kind in ("add", "max", "min", "or")},
    **{f"atomic_addx{lanes}": partial(_vector_atomic, lanes) for lanes in (2, 4)},
    "atomic_load": _atomic_load,
    "atomic_store": _atomic_store,
}
