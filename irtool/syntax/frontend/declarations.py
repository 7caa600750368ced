"""TileLang's types, sizes, allocations, views and annotations."""

import re
from collections.abc import Callable
from typing import Any, Final

from irtool.ir.types import HANDLE
from irtool.syntax.frontend.builder import Builder
from irtool.syntax.frontend.values import (
    Imported,
    Pointer,
    Scalar,
    Tensor,
    TensorType,
    Term,
    Type,
    Variable,
    describe,
)

_TYPE_NAME: Final = re.compile(r"bool|handle|(u?int|[bt]?float)\d+(_e\d+m\d+\w*)?(x\d+)?")


def type_named(name: str) -> Type | None:
    return Type(name) if _TYPE_NAME.fullmatch(Type(name)) else None


def as_type(b: Builder, value: Any) -> Type:
    """TileLang also takes Python's `int`, `float` and `bool`."""
    if isinstance(value, Imported) and (found := type_named(value.path)):
        return found
    if not isinstance(value, str):
        raise b.wrong(f"expected a type, not {describe(value)}")
    return Type(value)


def as_shape(b: Builder, value: Any) -> tuple[Scalar, ...]:
    sizes = tuple(value) if isinstance(value, list | tuple) else (value,)
    for size in sizes:
        if not isinstance(size, int | Term):
            raise b.wrong(f"expected an integer, not {describe(size)}")
    return sizes


def as_tensor(b: Builder, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise b.wrong(f"expected a buffer, not {describe(value)}")
    return value


def size_names(b: Builder, text: Any, make: Callable[[str], Any]) -> Any:
    """Return what "n" stands for, or a tuple for "m, n"."""
    if not isinstance(text, str) or not (names := text.replace(",", " ").split()):
        raise b.wrong('expected names, such as "m, n"')
    return make(names[0]) if len(names) == 1 else tuple(map(make, names))


def _dynamic(b: Builder, name: Any, dtype: Any = "int32") -> Any:
    return size_names(b, name, lambda each: b.size(each, as_type(b, dtype)))


def _typed(b: Builder, kind: TensorType, data: Any) -> TensorType | Tensor:
    """Return an annotation, or with `data` a view."""
    if data is None:
        return kind
    if not isinstance(data, Pointer):
        raise b.unsupported("a tensor at an address that is not a buffer's `.data`")
    kind.scope = data.tensor.type.scope
    view, call = b.tensor(b.fresh(b.hint or f"{data.tensor.name}_view", b.block), kind, b.block, "Buffer", data)
    b.emit("assign", b.assignment(view.name, call).parts)
    return view


def _tensor(b: Builder, shape: Any, dtype: Any = "float32", data: Any = None, scope: Any = None) -> Any:
    if dtype == Imported("T.ptr"):
        raise b.unsupported("a tensor of pointers")
    return _typed(b, TensorType(as_shape(b, shape), as_type(b, dtype), scope or "global"), data)


def _strided(
    b: Builder, shape: Any, strides: Any, dtype: Any = "float32", scope: Any = None, *, data: Any = None
) -> Any:
    kind = TensorType(as_shape(b, shape), as_type(b, dtype), scope or "global", as_shape(b, strides or ()))
    return _typed(b, kind, data)


def _buffer(
    b: Builder, shape: Any, dtype: Any = "float32", data: Any = None, strides: Any = None, *, scope: Any = None
) -> Any:
    return _strided(b, shape, strides, dtype, scope, data=data)


def _make_tensor(b: Builder, ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Any:
    """The tensor takes the place of the pointer among the parameters."""
    name = ptr.syntax.parts if isinstance(ptr, Variable) else ""
    if not (annotation := b.parameters.get(name)) or annotation.parts != f"T.{HANDLE.name}":
        raise b.unsupported("a tensor at an address other than a parameter that has no tensor yet")
    return b.parameter(name, _strided(b, shape, strides, dtype))


def _empty(b: Builder, *shape: Any, dtype: Any = "float32") -> Tensor:
    sizes, *rest = shape if isinstance(shape[0], list | tuple) else (shape,)
    kind = TensorType(as_shape(b, sizes), as_type(b, *rest or [dtype]))
    b.outputs.append(as_tensor(b, b.parameter(b.fresh(b.hint or "out", b.root), kind)))
    return b.outputs[-1]


def _view(b: Builder, src: Any, shape: Any = None, dtype: Any = None, strides: Any = None) -> Any:
    base = as_tensor(b, src).type
    shape, dtype = base.shape if shape is None else as_shape(b, shape), as_type(b, dtype or base.dtype)
    before, after = (
        b.product([*sizes, b.dtype(name).bits * b.dtype(name).lanes])
        for sizes, name in ((base.shape, base.dtype), (shape, dtype))
    )
    if isinstance(difference := b.difference(before, after), int) and difference:
        raise b.wrong(f"this view does not have the size of `{src.name}`")
    if base.strides and strides is None:
        raise b.unsupported("a view of a strided tensor, without strides of its own,")
    return _strided(b, shape, strides, dtype, data=pointer_to(b, src))


def pointer_to(b: Builder, tensor: Tensor) -> Pointer:
    return Pointer(b.syntax(tensor)._replace(parts=f"{tensor.name}.data"), tensor.block, 1, tensor)


def allocate(b: Builder, shape: Any, dtype: Any, scope: Any, hint: str = "", **attrs: Any) -> Tensor:
    """Allocate a buffer for the whole launch. `attrs` are what the launch's attributes say about it."""
    if b.refusal:
        b.emit("nothing", None)
    kind, launch = TensorType(as_shape(b, shape), as_type(b, dtype), scope), b.launch
    block = launch.block if launch else b.root
    name, handle = b.fresh(hint or b.hint or "buffer", block), None
    if attrs:
        handle = b.named(b.fresh(f"{name}_data", block), HANDLE, block)
        b.launched().handles.append(b.assignment(handle.syntax.parts, b.call("handle", kind.dtype, scope)))
        for key, value in attrs.items():
            b.launched().attrs.setdefault(key, {})[handle] = value
    tensor, call = b.tensor(name, kind, block, "sblock_alloc_buffer", handle)
    if call.block.depth > block.depth:
        raise b.wrong("a buffer's shape cannot depend on a variable of the kernel")
    (launch.allocations if launch else b.allocations).append(b.assignment(name, call))
    return tensor


def _allocator(default: str) -> Callable[..., Tensor]:
    def allocator(b: Builder, shape: Any, dtype: Any = "float32", scope: Any = default) -> Tensor:
        return allocate(b, shape, dtype, "shared" if default == "shared.dyn" and dtype == "bool" else scope)

    return allocator


def _alloc_var(b: Builder, dtype: Any, *more: Any, scope: Any = "local.var", init: Any = None) -> Tensor:
    if len(more) > 2:
        raise b.wrong("`T.alloc_var` takes a type, a first value and a scope")
    for each in more:
        init, scope = (init, each) if isinstance(each, str) else (each, scope)
    tensor = allocate(b, 1, dtype, scope)
    if init is not None:
        b.store(b.element(tensor, [0]), init)
    return tensor


def _alloc_barrier(b: Builder, arrive_count: Any) -> Tensor:
    counts = [b.folded(each) for each in as_shape(b, arrive_count)]
    return allocate(b, len(counts), "uint64", "shared.barrier", barrier_init=counts)


def _alloc_reducer(b: Builder, shape: Any, dtype: Any, op: Any = "sum", replication: Any = None) -> Tensor:
    if replication is None:
        return allocate(b, shape, dtype, "local.reducer", reducer_info_v2={"op": op})
    return allocate(b, shape, dtype, "local.fragment", reducer_info={"op": op, "rep": replication})


def _annotate_safe_value(b: Builder, safe_value_map: dict[Any, Any]) -> None:
    for tensor, value in dict(safe_value_map).items():
        if as_tensor(b, tensor).block is not b.root:
            raise b.unsupported("a safe value for a buffer that the launch itself declares")
        b.launched().attrs.setdefault("safe_value_map", {})[pointer_to(b, tensor)] = value


def _use_swizzle(b: Builder, panel_size: Any, order: Any = "row", enable: Any = True) -> Term | None:
    pattern = b.call("tvm_tuple", f"rasterization2D{order.capitalize()}", panel_size)
    return b.call("attr", None, "threadblock_swizzle_pattern", pattern) if enable else None


def _import_source(b: Builder, source: Any = None) -> None:
    if source is not None:
        b.launched().attrs["pragma_import_c"] = source


HINTS: Final = (
    *("annotate_l2_hit_ratio", "annotate_restrict_buffers", "annotate_min_blocks_per_sm", "annotate_compile_flags"),
    *("annotate_pass_configs", "annotate_producer_reg_dealloc", "annotate_consumer_reg_alloc"),
    *("annotate_ws_pipeline_depth", "annotate_ws_schedule"),
)
"""These tune TileLang's own lowering. Their arguments need no value."""

FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {
    **dict.fromkeys(("dynamic", "symbolic", "Var"), _dynamic),
    **dict.fromkeys(("make_tensor", "match_buffer", "Tensor.from_ptr"), _make_tensor),
    **dict.fromkeys(("view", "reshape"), _view),
    **dict.fromkeys(("dtype", "get_tvm_dtype"), as_type),
    "Tensor": _tensor,
    "StridedTensor": _strided,
    "Buffer": _buffer,
    "empty": _empty,
    "alloc_shared": _allocator("shared.dyn"),
    "alloc_fragment": _allocator("local.fragment"),
    "alloc_local": _allocator("local"),
    **dict.fromkeys(("alloc_global", "alloc_buffer", "sblock_alloc_buffer"), _allocator("global")),
    "alloc_var": _alloc_var,
    "alloc_barrier": _alloc_barrier,
    "alloc_reducer": _alloc_reducer,
    "annotate_safe_value": _annotate_safe_value,
    "use_swizzle": _use_swizzle,
    "import_source": _import_source,
}
