"""Reads what TileLang adds: its way to launch threads, to annotate blocks and to declare variables."""

from collections.abc import Iterable
from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.bounds import SAFE_VALUE
from irtool.ir.nodes import Access, Alloc, Attr, Attrs, Block, Body, Buffer, Expr, For, Let, Stmt, Store, Value, Var
from irtool.ir.traverse import body_uses, replace, substituted
from irtool.ops.barrier import ARRIVALS
from irtool.ops.reducer import REDUCER_INFO
from irtool.syntax import expressions as read
from irtool.syntax.buffers import Pointer
from irtool.syntax.context import Context, arguments, items
from irtool.syntax.tree import Syntax

_AXES: Final = tuple(f"{unit}.{axis}" for unit in ("blockIdx", "threadIdx") for axis in "xyz")
_THREADS: Final = "tl.launch_threads"
_DEFAULT_THREADS: Final = 128
_START: Final = "tl.local_var_init"
_OF_ALLOCATIONS: Final = (ARRIVALS, _START, "layout_map", REDUCER_INFO, f"{REDUCER_INFO}_v2")
_SAFE_VALUES: Final = "safe_value_map"
_DROPPED: Final = (_THREADS, "tl.non_restrict_params", "tl.ws_schedule", "pragma_import_c")
"""A call of imported C is refused where it stands."""
_NO_EFFECT: Final = ("set_max_nreg", "no_set_max_nreg", "prefetch_tma_descriptor", "warpgroup_fence_operand")
"""These matter only to the split of registers between warps, to a cache, and to the order of nvcc's own code."""


def has_no_effect(context: Context, call: Syntax) -> bool:
    name = context.builtin(call)
    if name == "call_extern" and call.kind == "call" and call.parts[1][1:]:
        return bool(call.parts[1][1].parts == "tl::prefetch_tma_descriptor")
    return name in ("preflattened_buffer", *_NO_EFFECT)


def launched_axis(context: Context, call: Syntax, lines: Iterable[Syntax]) -> tuple[str, Syntax]:
    """Return the axis of `T.launch_thread_idx(n)`, and its extent: the default, unless a later line gives one."""
    axis = read.integer(context, arguments(call, "axis", 1)["axis"])
    if axis not in range(3):
        raise Diagnostic("illegal", "a block has three axes, from 0 to 2", call.span)
    for kind, _, inner in lines:
        if kind == "expression" and inner.kind == "call" and context.builtin(inner) in ("sblock_attr", "block_attr"):
            for key, value in (pair for each in inner.parts[1] if each.kind == "mapping" for pair in each.parts):
                if key.parts == _THREADS and axis < len(items(value)):
                    return f"threadIdx.{'xyz'[axis]}", items(value)[axis]
    return f"threadIdx.{'xyz'[axis]}", Syntax("literal", call.span, 1 if axis else _DEFAULT_THREADS)


def lost_axis(context: Context, around: list[str], lines: list[Syntax], call: Syntax) -> str:
    """Return the axis that a launch has lost in print. TileLang launches blocks, then threads along x, y and z."""
    for between, line in enumerate(lines):
        following = line.parts[1] if line.kind == "assign" else line.parts
        if line.kind not in ("assign", "expression") or context.builtin(following) != "launch_thread":
            break
        if following.kind == "call" and following.parts[1] and (axis := following.parts[1][0].parts) in _AXES:
            return _AXES[_AXES.index(axis) - 1 - between if axis in _AXES[4:] else min(len(around), 2)]
    raise Diagnostic("unsupported", "the text does not say which axis this launches", call.span)


def function_attributes(context: Context, syntax: Syntax) -> Attrs:
    """The arguments of TMA descriptors only repeat the calls that make those."""
    if syntax.kind == "mapping":
        syntax = syntax._replace(parts=[pair for pair in syntax.parts if pair[0].parts != "tma_descriptor_args"])
    return read.attributes(context, syntax)


def block_attributes(context: Context, syntax: Syntax) -> Attrs:
    """Read a block's attributes. Those that TileLang keeps for each buffer go to the buffer's allocation."""
    kept, safe_values = [], list[Value]()
    for key, value in syntax.parts if syntax.kind == "mapping" else ():
        is_by_buffer = value.kind == "mapping" and key.parts in (*_OF_ALLOCATIONS, _SAFE_VALUES)
        for name, each in value.parts if is_by_buffer else ():
            owner = read.value(context, name)
            if key.parts == _SAFE_VALUES:
                safe_values += [(owner, read.expression(context, each))] * isinstance(owner, Buffer)
            elif read.is_omitted(context, each):
                continue
            elif isinstance(owner, Pointer):
                owner.annotations[key.parts.removesuffix("_v2")] = read.data(context, each)
            else:
                raise Diagnostic("type", "expected a `T.handle` that a buffer is allocated at", name.span)
        if not is_by_buffer and key.parts not in _DROPPED:
            kept.append((key, value))
    attrs = read.attributes(context, syntax._replace(parts=kept) if syntax.kind == "mapping" else syntax)
    return {**attrs, _SAFE_VALUES: tuple(safe_values)} if safe_values else attrs


def with_safe_values(block: Block) -> Block:
    """Move each safe value from a block's attributes to a statement, which follows its buffer through rewrites."""
    attrs, body = dict(block.attrs), block.body
    if not isinstance(pairs := attrs.pop(_SAFE_VALUES, None), tuple):
        return block
    for pair in pairs:
        if isinstance(pair, tuple) and len(pair) == 2:
            body = (Attr(pair[0], SAFE_VALUE, pair[1], body, block.span),)
    return replace(block, attrs=attrs, body=body)


def with_early_lets(context: Context, before: list[Stmt], layouts: list[Expr], loop: For) -> Body:
    """`T.Persistent` binds a tile's coordinates before its loop, in terms of the loop's variable. Move them inside."""
    unbound, early = context.names.get(loop.var.name), list[Let]()
    if unbound not in context.sizes or not isinstance(unbound, Var):
        return (loop,)
    while before and isinstance(last := before[-1], Let) and unbound in last.value.uses:
        early.insert(0, last)
        before.pop()
    if (
        not early
        or unbound.dtype is not loop.var.dtype
        or unbound in body_uses(before).union(*(e.uses for e in layouts))
    ):
        before += early
        return (loop,)
    context.matched_sizes.add(unbound)
    return (replace(loop, body=(*substituted(tuple(early), {unbound: loop.var}), *loop.body)),)


def variable(alloc: Alloc) -> tuple[Alloc, Body]:
    """Return a `local.var` as a local buffer, and the store of its first value. TileLang's default is 0."""
    buffer, annotations = replace(alloc.buffer, scope="local"), dict(alloc.annotations)
    start = annotations.pop(_START, 0)
    if not isinstance(start, Expr | int | float) or any(build.int_value(size) != 1 for size in buffer.shape):
        raise Diagnostic("type", "a `local.var` is one number", alloc.span)
    value = build.cast(start, buffer.dtype) if isinstance(start, Expr) else build.const(start, buffer.dtype)
    store = Store(Access(buffer, (build.ZERO,) * len(buffer.shape), alloc.span), value, alloc.span)
    return replace(alloc, buffer=buffer, annotations=annotations), (store,)
