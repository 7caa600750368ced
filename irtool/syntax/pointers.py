"""Reads pointers: as the operands of operations, and as the members of a buffer that they are made from."""

from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Buffer, Call, Expr, Var
from irtool.ir.types import HANDLE, INT32
from irtool.ops.pointer import access_ptr, data_of
from irtool.ops.tma import DESCRIPTORS
from irtool.ops.unlinked import named
from irtool.syntax import expressions as read
from irtool.syntax import unlinked
from irtool.syntax.context import Context, arguments, positional
from irtool.syntax.tree import Syntax

_POINTERS: Final = ("address_of", "access_ptr", "tvm_access_ptr")
_MASKS: Final = {"r": 1, "w": 2, "rw": 3, "wr": 3}


def elem_offset(buffer: Buffer) -> Expr:
    return buffer.offset or build.const(0, buffer.shape[0].dtype if buffer.shape else INT32)


def pointer(context: Context, syntax: Syntax) -> Expr:
    """Read an operand. One that is made from a handle is left to the linker."""
    name, given = (context.builtin(syntax), positional(syntax)) if _is_builtin(context, syntax) else ("", [])
    if name in ("address_of", "access_ptr") and given and given[0].kind == "index":
        return read.expect(context, given[0], Access, "an element of a buffer")
    if name in DESCRIPTORS and len(given) > 2:
        numbers = (read.expression(context, each) for each in (*given[:2], *given[3:]))
        return build.apply(name, pointer(context, given[2]), *numbers)
    if name == "tvm_access_ptr" and len(given) == 5 and (start := _data(context, given[1], syntax)):
        annotation = given[0]
        if annotation.kind == "call" and context.builtin(annotation) == "type_annotation":
            annotation = arguments(annotation, "dtype", 1)["dtype"]
        offset, extent, mask = (read.expression(context, each) for each in given[2:])
        return access_ptr(start, read.dtype_named(context, annotation), offset, extent, mask)
    if start := _data(context, syntax, syntax):
        return start
    if buffer := access_ptr_owner(context, syntax):
        return access_ptr(data_of(buffer, syntax.span), buffer.dtype, *_reach(context, buffer, syntax))
    if (found := unlinked.operand(context, syntax)).dtype is not HANDLE:
        raise Diagnostic("unsupported", "this is no pointer that irtool knows", syntax.span)
    context.is_linked = False
    return found


def _data(context: Context, syntax: Syntax, whole: Syntax) -> Call | None:
    buffer = _owner(context, syntax, "", ".data")
    return data_of(buffer, whole.span, "." not in syntax.parts) if buffer else None


def _is_builtin(context: Context, syntax: Syntax) -> bool:
    return syntax.kind == "call" and context.builtin(syntax) in (*_POINTERS, *DESCRIPTORS)


def is_tensor_map(context: Context, syntax: Syntax) -> bool:
    """Tell whether the first operand of a bulk copy is one. The address of adjacent bytes is always a call."""
    if syntax.kind == "call":
        return context.builtin(syntax) in DESCRIPTORS
    return syntax.kind == "name" and isinstance(context.names.get(syntax.parts), Var)


def _owner(context: Context, syntax: Syntax, *members: str) -> Buffer | None:
    """Return the buffer, even if it is a view, in `A.member`."""
    name, dot, member = syntax.parts.partition(".") if syntax.kind == "name" else ("", "", "")
    found = context.names.get(name)
    return found if isinstance(found, Buffer) and dot + member in members else None


def access_ptr_owner(context: Context, syntax: Syntax) -> Buffer | None:
    return _owner(context, syntax.parts[0], ".access_ptr") if syntax.kind == "call" else None


def _reach(context: Context, buffer: Buffer, call: Syntax) -> tuple[Expr, Expr, Expr]:
    """Return the offset, the extent and the mask of `A.access_ptr(...)`."""
    given = arguments(call, "access_mask ptr_type content_lanes offset extent", 1)
    if "content_lanes" in given and read.integer(context, given["content_lanes"]) != 1:
        raise Diagnostic("unsupported", "a pointer to several lanes is not supported", given["content_lanes"].span)
    written = given["access_mask"]
    mask = _MASKS.get(written.parts) if written.kind == "literal" else None
    offset = read.expression(context, given["offset"]) if "offset" in given else build.ZERO
    whole = build.mul(buffer.strides[0], buffer.shape[0]) if buffer.strides else build.product(buffer.shape)
    extent = read.expression(context, given["extent"]) if "extent" in given else build.sub(whole, offset)
    return build.add(elem_offset(buffer), offset), extent, build.const(mask or read.integer(context, written), INT32)


def as_builtin(context: Context, buffer: Buffer, call: Syntax) -> Call:
    """Read `A.access_ptr(...)` where it is no operand of an operation."""
    name = unlinked.made(context, f"string:{buffer.dtype}", ())
    annotation = unlinked.made(context, "builtin:type_annotation", (name,), buffer.dtype)
    args = annotation, named(buffer, ".data"), *_reach(context, buffer, call)
    return unlinked.made(context, "builtin:tvm_access_ptr", args)
