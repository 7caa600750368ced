"""Reads what TileLang adds: its way to launch threads, to annotate blocks and to declare variables."""

from collections.abc import Iterable
from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Attrs, Body, Expr, Store
from irtool.ir.traverse import replace
from irtool.ops.barrier import ARRIVALS
from irtool.syntax import expressions as read
from irtool.syntax.buffers import Pointer
from irtool.syntax.context import Context, arguments, items
from irtool.syntax.tree import Syntax

_THREADS: Final = "tl.launch_threads"
_START: Final = "tl.local_var_init"
NO_EFFECT: Final = ("fence_proxy_async", "set_max_nreg", "no_set_max_nreg")
"""These matter only to TMA, and to the split of registers between warps."""


def launched_axis(context: Context, call: Syntax, lines: Iterable[Syntax]) -> tuple[str, Syntax]:
    """Return the axis of `T.launch_thread_idx(n)`, and its extent among the lines that follow."""
    axis = read.integer(context, arguments(call, "axis", 1)["axis"])
    for kind, _, inner in lines:
        if kind == "expression" and inner.kind == "call" and context.builtin(inner) in ("sblock_attr", "block_attr"):
            for key, value in (pair for each in inner.parts[1] if each.kind == "mapping" for pair in each.parts):
                if key.parts == _THREADS and axis in range(min(3, len(items(value)))):
                    return f"threadIdx.{'xyz'[axis]}", items(value)[axis]
    raise Diagnostic("illegal", f'no block after this gives the number of threads, as "{_THREADS}"', call.span)


def block_attributes(context: Context, syntax: Syntax) -> Attrs:
    """Read a block's attributes. Those that TileLang keeps for each buffer go to the buffer's allocation."""
    kept = []
    for key, value in syntax.parts if syntax.kind == "mapping" else ():
        if key.parts == "safe_value_map":
            advice = "a tile reads 0 outside a buffer: choose another value with T.if_then_else, in a parallel loop"
            raise Diagnostic("unsupported", "`T.annotate_safe_value` is not supported", key.span, help=advice)
        if key.parts in (ARRIVALS, _START, "layout_map") and value.kind == "mapping":
            for name, each in value.parts:
                pointer = read.expect(context, name, Pointer, "a `T.handle` that a buffer is allocated at")
                if not read.is_omitted(context, each):
                    pointer.annotations[key.parts] = read.data(context, each)
        elif key.parts != _THREADS:
            kept.append((key, value))
    return read.attributes(context, syntax._replace(parts=kept) if syntax.kind == "mapping" else syntax)


def variable(alloc: Alloc) -> tuple[Alloc, Body]:
    """Return a `local.var` as a local buffer, and the store of its first value. TileLang's default is 0."""
    buffer, annotations = replace(alloc.buffer, scope="local"), dict(alloc.annotations)
    start = annotations.pop(_START, 0)
    if not isinstance(start, Expr | int | float) or any(build.int_value(size) != 1 for size in buffer.shape):
        raise Diagnostic("type", "a `local.var` is one number", alloc.span)
    value = build.cast(start, buffer.dtype) if isinstance(start, Expr) else build.const(start, buffer.dtype)
    store = Store(Access(buffer, (build.ZERO,) * len(buffer.shape), alloc.span), value, alloc.span)
    return replace(alloc, buffer=buffer, annotations=annotations), (store,)
