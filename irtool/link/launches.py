"""Turns the body of a kernel that is split off from its host function back into a launch."""

from collections.abc import Mapping
from typing import Final

from irtool.analysis.kernels import GPU_AXES, is_launch
from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.addressing import footprint
from irtool.ir.nodes import Alloc, Assert, Body, Expr, For, Function, Stmt, Var
from irtool.ir.traverse import Substitution, rewrite, substitute_body, walk
from irtool.ir.types import INT32
from irtool.link.folding import converted

_DYNAMIC: Final = "use_dyn_shared_memory"


def parameters(function: Function) -> list[str]:
    """Return what a launch gives a kernel after its arguments: extents, and the bytes of dynamic shared memory."""
    given = next((value for key, value in function.attrs.items() if key.endswith(".kernel_launch_params")), ())
    return [str(each).removeprefix("tirx.").removeprefix("tir.") for each in given] if isinstance(given, tuple) else []


def is_kernel(function: Function) -> bool:
    return any(key.endswith(".kernel_launch_params") for key in function.attrs)


def launched(body: Body, given: Mapping[str, Expr], span: Span | None) -> Body:
    """As on a GPU, each thread of the launch runs the whole body, whatever extents the body itself states."""
    if unknown := given.keys() - {*GPU_AXES, _DYNAMIC}:
        raise Diagnostic("unsupported", f"a launch with `{min(unknown)}` is not supported", span)
    statements = walk(body)
    stated = {stmt.thread: stmt.var for stmt in statements if isinstance(stmt, For) and is_launch(stmt)}
    axes = [axis for axis in given if axis != _DYNAMIC] or ["threadIdx.x"]
    threads = {axis: stated.get(axis) or Var(axis.replace(".", "_"), INT32) for axis in axes}
    aliases: Substitution = {}

    def unbound(stmt: Stmt) -> Body | None:
        if not (isinstance(stmt, For) and is_launch(stmt)):
            return None
        aliases[stmt.var] = build.cast(threads.get(stmt.thread, build.ZERO), stmt.var.dtype)
        return rewrite(stmt.body, unbound)

    body = substitute_body(rewrite(body, unbound), aliases)
    for axis, var in reversed(threads.items()):
        extent = converted(given.get(axis, build.ONE), var.dtype)
        body = (For(var, build.const(0, var.dtype), extent, body, span, "launch_thread", axis),)
    for alloc in (stmt for stmt in statements if isinstance(stmt, Alloc) and stmt.buffer.scope == "shared.dyn"):
        needed = build.mul(footprint(alloc.buffer), alloc.buffer.dtype.bytes)
        if build.int_value(fits := build.binary("<=", needed, given.get(_DYNAMIC, build.ZERO))) == 0:
            message = f"this launch gives less dynamic shared memory than `{alloc.buffer.name}` takes"
            raise Diagnostic("out-of-bounds", message, span, also=[(alloc.span, "allocated here")])
        body = (Assert(fits, "", span),) * bool(fits.uses) + body
    return body
