"""What imported names mean, and the members of values: TileLang's language, and the pure parts of Python's library."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from irtool.diagnostics import Span, suggest
from irtool.ir.operation import spelled
from irtool.syntax.frontend import declarations, frames, pointers, scalars, tiles
from irtool.syntax.frontend.builder import Builder
from irtool.syntax.frontend.constants import METHODS, PURE, STRUCTURAL, NeedsPython
from irtool.syntax.frontend.declarations import as_type, pointer_to, type_named
from irtool.syntax.frontend.values import (
    Element,
    Function,
    Imported,
    Layout,
    Region,
    Tensor,
    Term,
    Type,
    Unknown,
    describe,
)

_RENAMED: Final = (
    (r"^tilelang(\.cuda|\.rocm)?\.language\b", "T"),
    (r"^tilelang\.math\.", "tilelang."),
    (r"^tilelang\.(tvm|DataType)\b", lambda found: "tvm" if found[1] == "tvm" else "tvm.DataType"),
    (r"^tvm\.tirx?\b", "tirx"),
    (r"^tirx\.(?!const$)", "T."),  # TileLang's functions of numbers are TVM's
)
_LAYOUT: Final = re.compile(r"(T|tilelang(\.\w+)*)\.(make_\w*layout\w*|Layout|(Partial)?Fragment)")
_POLICY: Final = re.compile(r"(T|tilelang(\.\w+)*)\.GemmWarpPolicy\.(\w+)")
_CLASSES: Final = {"int": int, "float": float, "bool": bool, "str": str, "list": list, "tuple": tuple, "dict": dict}
_PACKAGES: Final = ("tvm", "tvm.runtime", "tirx", "torch", "numpy", "math", "itertools", "functools")
_OBJECTS: Final = re.compile(r"T\.(\w*(Scheduler|Emitter\w*|WS[A-Z]\w*|CUDASourceCodeKernel)|\w+\..*)")
_UNSUPPORTED: Final = ("alloc_", "make_tensor_from_addr", "tcgen05_", "copy_cluster", "tma_gather", "tma_scatter")


def _isinstance(b: Builder, value: Any, classes: Any) -> bool:
    named = classes if isinstance(classes, tuple) else (classes,)
    if not all(isinstance(each, Imported) and each.path in _CLASSES for each in named) or isinstance(value, Imported):
        raise NeedsPython("this `isinstance`", b.span)
    return isinstance(value, tuple(_CLASSES[each.path] for each in named))


def _sum(b: Builder, items: Any, start: Any = 0) -> Any:
    for item in b.budget.apply(list, [items], {}, b.span):
        start = b.op("+", start, item)
    return start


_FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {
    **{
        f"T.{name}": function
        for family in (declarations, frames, pointers, scalars, tiles)
        for name, function in family.FUNCTIONS.items()
    },
    **dict.fromkeys(("tvm.DataType", "tvm.runtime.DataType"), as_type),
    "tirx.const": lambda b, value, dtype=None: value if dtype is None else scalars.cast(b, value, dtype),
    "T.meta_var": lambda _b, value: value,
    "getattr": lambda b, value, name: member(b, value, name),
    "isinstance": _isinstance,
    "sum": _sum,
}
DECORATORS: Final = {"T.macro": True, "T.inline": True, "functools.cache": False, "functools.lru_cache": False}
"""Those that a helper function may have, and whether each makes it a macro."""
_KNOWN: Final = (*PURE, *STRUCTURAL, *_FUNCTIONS, *DECORATORS, "print")


def imported(path: str, name: str, span: Span) -> Any:
    """Return what a full dotted name stands for, which the text calls `name`."""
    for pattern, short in _RENAMED:
        path = re.sub(pattern, short, path)
    module, _, last = path.rpartition(".")
    if module in ("T", "torch", "numpy") and (dtype := type_named(last)) and path not in ("numpy.float", "numpy.int"):
        return dtype
    if (policy := _POLICY.fullmatch(path)) and policy[3] in tiles.POLICIES:
        return tiles.POLICIES[policy[3]]
    if isinstance(PURE.get(path), float):
        return PURE[path]
    if path == "T.WSID":
        return "tl.ws_op_id"
    is_ours = path.partition(".")[0] in ("T", "tilelang") or path in _PACKAGES
    return Imported(path) if is_ours or path in _KNOWN else Unknown(name, span)


def ignores_arguments(b: Builder, callee: Any) -> bool:
    """Tell whether a call bears on no value. Its arguments are then never evaluated, and may be any Python."""
    path = callee.path if isinstance(callee, Imported) else ""
    if path == "T.annotate_layout":
        b.remarks.setdefault("gives a layout, but irtool infers its own", b.span)
    is_hint = path.startswith("T.") and path[2:] in (*declarations.HINTS, "annotate_layout")
    return is_hint or path == "print" or makes_layout(callee)


def makes_layout(callee: Any) -> bool:
    return isinstance(callee, Layout) or (isinstance(callee, Imported) and bool(_LAYOUT.fullmatch(callee.path)))


def call(b: Builder, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    match callee:
        case Function():
            return callee.call(args, keywords)
        case Type():
            return _apply(b, f"T.{callee}", scalars.construct, [callee, *args, *keywords.values()], {})
        case Imported(path) if path in _FUNCTIONS:
            return _apply(b, path, _FUNCTIONS[path], args, keywords)
        case Imported(path) if path in STRUCTURAL:
            return b.budget.apply(STRUCTURAL[path], args, keywords, b.span)
        case Imported(path) if path in PURE:
            return b.budget.apply_pure(path, list(map(b.folded, args)), keywords, b.span)
        case Imported(path) if not path.startswith("T.") or _OBJECTS.fullmatch(path):
            raise NeedsPython(f"`{path}`", b.span)
        case Imported(path) if path[2:] not in spelled() and (near := suggest(path, _FUNCTIONS, closeness=0.9)):
            raise b.wrong(f"unknown name `{path}`", near)
        case Imported(path) if path[2:].startswith(_UNSUPPORTED):
            raise b.unsupported(f"`{path}`")
        case Imported(path):  # it is typed as it is printed, so the reader knows it or refuses it
            return b.call(path[2:], *args, **keywords)
    raise b.wrong(f"{describe(callee)} cannot be called")


def _apply(b: Builder, name: str, function: Callable[..., Any], args: list[Any], keywords: dict[str, Any]) -> Any:
    """Such a function takes what TileLang's takes, and like it fails on an argument of the wrong kind."""
    b.budget.parts([args, keywords], b.span)
    try:
        return function(b, *args, **keywords)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        try:
            inspect.signature(function).bind(b, *args, **keywords)
        except TypeError as mismatch:
            raise b.wrong(f"`{name}` cannot take these arguments: {mismatch}") from None
        raise b.wrong(f"`{name}` cannot take these arguments: {error}") from None


def _method(b: Builder, name: str, function: Callable[..., Any], owner: Any) -> Function:
    return Function(name, lambda args, keywords: _apply(b, name, function, [owner, *args], keywords))


def member(b: Builder, value: Any, name: str, dotted: str = "") -> Any:
    match value, name:
        case Imported(path), _:
            return imported(f"{path}.{name}", dotted or name, b.span)
        case Layout(), _:
            return value
        case Tensor(), "shape" | "dtype":
            return getattr(value.type, name)
        case Tensor(), "strides":
            shape = value.type.shape
            return value.type.strides or tuple(b.product(shape[axis + 1 :]) for axis in range(len(shape)))
        case Tensor(), "data":
            return pointer_to(b, value)
        case Tensor(), "scope":
            return _method(b, name, lambda _b, tensor: tensor.type.scope, value)
        case Tensor(), "access_ptr":
            return _method(b, name, pointers.buffer_access_ptr, value)
        case Element() | Region(), "buffer":
            return value.tensor
        case Element(), "indices":
            return value.indices
        case Term(), "dtype":
            return Type(b.require_known(value).dtype.name)
        case Term() | Region() | int(), "astype":
            return _method(b, name, scalars.cast, value)
        case int(), "value":  # TileLang has a constant of TVM's for a size, and for `T.ceildiv` of two numbers
            return value
        case int(), "dtype":
            return Type("int32")
        case Type(), "bits" | "lanes" | "bytes" | "itemsize":
            return getattr(b.dtype(value), name.replace("itemsize", "bytes"))
        case Type(), "with_lanes":
            return _method(b, name, lambda b, dtype, lanes: Type(b.dtype(dtype).with_lanes(lanes).name), value)
    if any(isinstance(value, kind) and name in names for kind, names in METHODS.items()):
        return Function(name, partial(b.budget.apply_method, value, name, b.span))
    if isinstance(value, Term):
        b.require_known(value)
    raise NeedsPython(f"`.{name}` of {describe(value)}", b.span)
