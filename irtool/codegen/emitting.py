"""Picks the language for a target."""

from irtool.codegen.program import Program
from irtool.diagnostics import UsageError
from irtool.ir.nodes import Function
from irtool.ir.target import CPU, ROCM, Target


def emit_program(functions: list[Function], target: Target) -> Program:
    """Return the source of functions that have nothing left to lower."""
    if target == ROCM:
        raise UsageError(f"irtool lowers and simulates for {target}, but emits only for cuda and c")
    if target == CPU:
        from irtool.codegen.c import emit_c

        return emit_c(functions)
    from irtool.codegen.cuda import emit_cuda

    return emit_cuda(functions, target)
