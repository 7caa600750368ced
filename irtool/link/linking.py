"""Links an entry function with those that it calls."""

from collections.abc import Callable
from typing import Final

from irtool.diagnostics import Diagnostic, Source
from irtool.ir.nodes import Alloc, Body, Buffer, Function, Stmt, TargetSpec, Var, View
from irtool.ir.traverse import Substitution, body_uses, replace, rewrite, substitute_body, walk
from irtool.ir.types import HANDLE
from irtool.ir.verify import Verifier
from irtool.link import packed
from irtool.link.allocated_outputs import with_outputs_as_arguments
from irtool.link.calls import Invocation
from irtool.link.definitions import Definition, Program
from irtool.link.pointers import Parameter
from irtool.link.reducers import without_reducers
from irtool.link.returns import without_returns

_OF_THE_CONVENTION: Final = ("calling_conv", "global_symbol")


def link(entry: Definition, find: Callable[[str], Definition | None], home: Source | None = None) -> Function:
    """Of functions in several files, only those in the one that is `home` keep their spans."""
    function, program = entry.function, Program(find, home or entry.source)
    run, params, attrs = Invocation(program, entry), list(function.params), dict(function.attrs)
    if packed.is_packed(function):
        function = with_outputs_as_arguments(function)
        params, program.sizes, handles = packed.unpacked(function)
        run.values.update(handles.items())
        attrs = {key: value for key, value in attrs.items() if key not in _OF_THE_CONVENTION}
    else:
        run.values.update((each, Parameter(each)) for each in params if isinstance(each, Var) and each.dtype is HANDLE)
    body = _in_device_memory(without_returns(run.body(function.body)), program.passed)
    body = run.expander.with_fixed_turns(without_reducers(body))
    if program.kernels:  # the host's own target is the CPU
        attrs["target"] = program.kernels[0].attrs.get("target", TargetSpec("cuda"))
    params = [program.lifted.get(each, each) if isinstance(each, Var) else each for each in params]
    layouts = [size.uses for param in params if isinstance(param, Buffer) for size in param.layout]
    used = body_uses(body).union(*layouts)
    sizes = tuple(size for size in dict.fromkeys((*function.sizes, *program.sizes)) if size in used)
    span = run.at(function.span)
    linked = Function(function.name, tuple(params), sizes, attrs, function.options, body, span)
    try:
        Verifier().verify(linked)
    except Diagnostic as fault:
        raise Diagnostic("unsupported", f"`{function.name}` cannot be linked: {fault.message}", span) from None
    return linked


def _in_device_memory(body: Body, passed: set[Buffer]) -> Body:
    """All threads reach the same memory through a kernel's argument, whatever scope the host has given it."""
    buffers = [stmt.buffer for stmt in walk(body) if isinstance(stmt, (Alloc, View))]
    moved: Substitution = {}
    for buffer in buffers:
        if buffer.storage in passed and buffer.space != "global":
            moved[buffer] = replace(buffer, scope="global", base=buffer.base and moved[buffer.storage], hints={})
    used = body_uses(body := substitute_body(body, moved))

    def without_unused(stmt: Stmt) -> Body | None:
        is_unused = isinstance(stmt, (Alloc, View)) and stmt.buffer not in used and stmt.buffer.space == "global"
        return () if is_unused else None

    return rewrite(body, without_unused)
