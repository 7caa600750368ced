"""The statements around a kernel's waits as a flat list of steps, so that threads can stand at different ones."""

from collections.abc import Callable, Set
from typing import Literal, NamedTuple

from irtool.analysis.effects import waits
from irtool.diagnostics import Diagnostic
from irtool.ir import nodes as ir
from irtool.ir.traverse import children


class Step(NamedTuple):
    """Threads go on to the next step, or else to `target`: those that fail a test, and all at a jump."""

    kind: Literal["run", "wait", "branch", "jump", "enter", "test", "advance", "end"]
    stmt: ir.Stmt | None = None
    target: int = 0
    loops: tuple[ir.For | ir.While, ...] = ()


def waits_for_some(stmt: ir.Stmt) -> bool:
    """Tell whether threads wait at a statement for others that may be elsewhere."""
    return waits(stmt) in ("named", "phase")


def barrier_id(stmt: ir.Stmt | None) -> int:
    return stmt.options.get("barrier_id", 0) if isinstance(stmt, ir.Intrinsic) else 0


def holders_of(body: ir.Body, is_wait: Callable[[ir.Stmt], bool]) -> set[ir.Stmt]:
    """Return the statements at which threads wait for others, and all that are around those."""
    found: set[ir.Stmt] = set()
    for stmt in body:
        inner = holders_of(children(stmt), is_wait) if stmt.BODIES else set()
        if inner or is_wait(stmt):
            found |= {stmt, *inner}
    return found


def lay_out(body: ir.Body, holders: Set[ir.Stmt]) -> list[Step]:
    steps: list[Step] = []

    def add(body: ir.Body, loops: tuple[ir.For | ir.While, ...]) -> None:
        for stmt in body:
            start = len(steps)
            if stmt not in holders or not stmt.BODIES:
                steps.append(Step("wait" if stmt in holders else "run", stmt, 0, loops))
            elif isinstance(stmt, ir.While) or (
                isinstance(stmt, ir.For) and not stmt.thread.startswith(("thread", "block"))
            ):
                steps.extend([Step("enter", stmt, 0, loops), Step("test")])
                add(stmt.body, (*loops, stmt))
                steps.extend([Step("advance", stmt), Step("jump", None, start + 1)])
                steps[start + 1] = Step("test", stmt, len(steps))
            elif isinstance(stmt, ir.Block) and stmt.is_reduction:
                raise Diagnostic("unsupported", "threads cannot wait for each other in a reduction block", stmt.span)
            elif isinstance(stmt, ir.Block) and stmt.where:
                steps.append(Step("branch"))
                add(children(stmt), loops)
                steps[start] = Step("branch", ir.If(stmt.where, (), (), stmt.span), len(steps))
            elif isinstance(stmt, (ir.If, ir.For)):
                steps.append(Step("branch"))
                add(stmt.body, loops)
                steps.append(Step("jump"))
                steps[start] = Step("branch", stmt, middle := len(steps))
                add(getattr(stmt, "orelse", ()), loops)
                steps[middle - 1] = Step("jump", None, len(steps))
            else:
                add(children(stmt), loops)

    add(body, ())
    return [*steps, Step("end")]


def resolved(steps: list[Step], at: int) -> int:
    return resolved(steps, steps[at].target) if steps[at].kind == "jump" else at
