"""Flattens the statements around a kernel's waits into instructions with jumps, so threads can be at different ones."""

from collections.abc import Callable, Set
from typing import Literal, NamedTuple

from irtool.analysis.effects import waits
from irtool.analysis.kernels import is_bound
from irtool.diagnostics import Diagnostic
from irtool.ir import nodes as ir
from irtool.ir.operation import is_op
from irtool.ir.traverse import children, walk
from irtool.ops.barrier import MBarrierOp
from irtool.ops.wgmma import uses_async_proxy


class Instruction(NamedTuple):
    """Threads go on to the next one, or else to `target`: those that fail a test, and all at a jump."""

    kind: Literal["run", "wait", "branch", "jump", "enter", "test", "advance"]
    stmt: ir.Stmt
    target: int = 0
    loops: tuple[ir.For | ir.While, ...] = ()


def waits_for_some(stmt: ir.Stmt) -> bool:
    """Tell whether threads wait at a statement for others that may be elsewhere."""
    return waits(stmt) in ("named", "phase")


def joins_some_warps(body: ir.Body) -> bool:
    """Tell whether each thread needs a clock for each other of its block."""
    return any(waits_for_some(stmt) or is_op(stmt, MBarrierOp) or uses_async_proxy(stmt) for stmt in walk(body))


def barrier_id(stmt: ir.Stmt) -> int:
    return stmt.options.get("barrier_id", 0) if isinstance(stmt, ir.Intrinsic) else 0


def holders_of(body: ir.Body, is_wait: Callable[[ir.Stmt], bool]) -> set[ir.Stmt]:
    """Return the statements at which threads wait for others, and all that are around those."""
    found: set[ir.Stmt] = set()
    for stmt in body:
        inner = holders_of(children(stmt), is_wait) if stmt.BODIES else set()
        if inner or is_wait(stmt):
            found |= {stmt, *inner}
    return found


def flattened(body: ir.Body, holders: Set[ir.Stmt]) -> list[Instruction]:
    """A thread that has ended is one past the last instruction."""
    code: list[Instruction] = []

    def add(body: ir.Body, loops: tuple[ir.For | ir.While, ...]) -> None:
        for stmt in body:
            start = len(code)
            if stmt not in holders or not stmt.BODIES:
                code.append(Instruction("wait" if stmt in holders else "run", stmt, start, loops))
            elif isinstance(stmt, (ir.While, ir.For)) and not is_bound(stmt):
                code.extend([Instruction("enter", stmt, 0, loops)] * 2)
                add(stmt.body, (*loops, stmt))
                code.extend([Instruction("advance", stmt), Instruction("jump", stmt, start + 1)])
                code[start + 1] = Instruction("test", stmt, len(code))
            elif isinstance(stmt, ir.Block) and stmt.is_reduction:
                raise Diagnostic("unsupported", "threads cannot wait for each other in a reduction block", stmt.span)
            elif isinstance(stmt, ir.Block) and stmt.where:
                branch(ir.If(stmt.where, (), (), stmt.span), children(stmt), (), loops)
            elif isinstance(stmt, (ir.If, ir.For)):
                branch(stmt, stmt.body, stmt.orelse if isinstance(stmt, ir.If) else (), loops)
            else:
                add(children(stmt), loops)

    def branch(stmt: ir.Stmt, then: ir.Body, otherwise: ir.Body, loops: tuple[ir.For | ir.While, ...]) -> None:
        start = len(code)
        code.append(Instruction("branch", stmt))
        add(then, loops)
        code.append(Instruction("jump", stmt))
        code[start] = Instruction("branch", stmt, middle := len(code), loops)
        add(otherwise, loops)
        code[middle - 1] = Instruction("jump", stmt, len(code))

    add(body, ())
    return code


def resolved(code: list[Instruction], at: int) -> int:
    return resolved(code, code[at].target) if at < len(code) and code[at].kind == "jump" else at
