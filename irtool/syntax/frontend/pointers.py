"""The operands that name memory, and TileLang's builtins that take a pointer or an mbarrier."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from irtool.syntax.frontend.builder import Builder
from irtool.syntax.frontend.declarations import pointer_to
from irtool.syntax.frontend.values import Element, Region, Tensor, Term, Variable, describe

READ, WRITE, UPDATE = 1, 2, 3
_WIDE: Final = {"ldg": READ, "lds": READ, "stg": WRITE, "sts": WRITE}
_ACCESSES: Final = {"r": READ, "w": WRITE, "rw": UPDATE}


def place(value: Any) -> Any:
    """A name for an element also stands for the element's place."""
    return value.origin if isinstance(value, Variable) and value.origin else value


def region_of(b: Builder, value: Any) -> Region:
    match place(value):
        case Region() as region:
            return region
        case Tensor() as tensor:
            return Region(tensor, (0,) * len(tensor.type.shape), tensor.type.shape, b.span)
        case Element() as element:
            return Region(element.tensor, element.indices, (1,) * len(element.indices), element.syntax.span)
    raise b.wrong(f"expected a buffer, a slice or an element, not {describe(value)}")


def access_ptr(
    b: Builder, base: Any, access_type: Any = "r", *extents: Any, offset: Any = 0, extent: Any = None
) -> Term:
    region = region_of(b, base)
    if offset != 0 and len(region.starts) != 1:
        raise b.wrong("only a buffer of one dimension takes an offset")
    starts = region.starts if offset == 0 else [b.op("+", region.starts[0], offset)]
    sizes = extents[0] if extents and isinstance(extents[0], list | tuple) else extents
    extent = b.product(sizes or region.extents) if extent is None else extent
    return b.call("access_ptr", b.element(region.tensor, starts), extent, _ACCESSES.get(access_type, access_type))


def buffer_access_ptr(b: Builder, tensor: Tensor, access_mask: Any, *, offset: Any = 0, extent: Any = None) -> Term:
    """`A.access_ptr("r")`, which is TVM's."""
    extent = b.op("-", b.product(tensor.type.shape), offset) if extent is None else extent
    dtype, access = b.call("type_annotation", tensor.type.dtype), _ACCESSES.get(access_mask, access_mask)
    return b.call("tvm_access_ptr", dtype, pointer_to(b, tensor), offset, extent, access)


def first_element(b: Builder, value: Any) -> Element:
    region = region_of(b, value)
    return b.element(region.tensor, region.starts)


def _on_barrier(name: str, b: Builder, mbarrier: Any, *args: Any, **keywords: Any) -> Term:
    return b.call(name, first_element(b, mbarrier), *args, *keywords.values())


def _arrive(b: Builder, mbarrier: Any, cta_id: Any = None) -> Term:
    if cta_id is not None:
        raise b.unsupported("an arrival at another block's barrier")
    return _on_barrier("ptx_arrive_barrier", b, mbarrier)


def _test_all(name: str, b: Builder, buffer: Any) -> Term:
    region = region_of(b, buffer)
    if isinstance(buffer, Region) and any(extent != 1 for extent in region.extents[:-1]):
        raise b.wrong(f"`T.{name}` takes a slice of the last axis only")
    return b.call(name, access_ptr(b, buffer), b.product(region.extents))


def _dp4a(b: Builder, A: Any, B: Any, C: Any) -> Term:
    return b.call("call_extern", "handle", "DP4A", access_ptr(b, A), access_ptr(b, B), access_ptr(b, C, UPDATE))


def _address_of(b: Builder, value: Any) -> Term:
    return b.call("address_of", first_element(b, value))


def _extern(name: str, b: Builder, *args: Any, dtype: Any = None) -> Term:
    given = [pointer_to(b, each) if isinstance(each, Tensor) else each for each in args]
    return b.call(name, *[dtype] * (dtype is not None), *given)


def _wide_access(name: str, access: int, b: Builder, where: Any, *args: Any, pred: Any = None) -> Term:
    """`T.ldg128` and its like."""
    return b.call(name, access_ptr(b, where, access), *(each for each in (*args, pred) if each is not None))


def _ldg(b: Builder, load_or_buf: Any, index: Any = None) -> Any:
    """A load through the read-only cache."""
    return (
        load_or_buf if index is None else b.element(load_or_buf, index if isinstance(index, list | tuple) else [index])
    )


FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {
    "access_ptr": access_ptr,
    "address_of": _address_of,
    **dict.fromkeys(("mbarrier_arrive", "barrier_arrive"), _arrive),
    **dict.fromkeys(("mbarrier_wait_parity", "barrier_wait"), partial(_on_barrier, "mbarrier_wait_parity")),
    "mbarrier_expect_tx": partial(_on_barrier, "mbarrier_expect_tx"),
    "mbarrier_arrive_expect_tx": partial(_on_barrier, "ptx_arrive_barrier_expect_tx"),
    "cp_async_barrier_noinc": partial(_on_barrier, "ptx_cp_async_barrier_noinc"),
    **{name: partial(_test_all, name) for name in ("any_of", "all_of")},
    **{name: partial(_extern, name) for name in ("call_extern", "call_pure_extern")},
    **{
        f"{name}{bits}": partial(_wide_access, f"{name}{bits}", access)
        for name, access in _WIDE.items()
        for bits in (32, 64, 128, 256)
    },
    "dp4a": _dp4a,
    "__ldg": _ldg,
}
