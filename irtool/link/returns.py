"""Expands `return` into branches. In a loop over threads it ends the thread, and elsewhere the function."""

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Alloc, Body, For, If, Stmt, Store, Var, While
from irtool.ir.traverse import map_parts, replace, rewrite, walk
from irtool.ir.types import BOOL, INT32
from irtool.ops.control import JUMPS, without_jumps
from irtool.ops.unlinked import returned


def _may_return(*body: Stmt) -> bool:
    return any(returned(stmt) is not None for stmt in walk(body))


def _is_thread(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.thread.startswith(("blockIdx", "threadIdx"))


def without_returns(body: Body, in_thread: bool = False) -> Body:
    """A `return` is a `continue` in a loop that runs the body once, after a `break` from each loop around it."""
    if not _may_return(*body):
        return body
    flag, span = build.register("returned", BOOL), body[0].span
    ends = _ends(body)

    def jumps(body: Body, in_loop: bool) -> Body:
        def change(stmt: Stmt) -> Body | None:
            leave = JUMPS["break" if in_loop else "continue"](span=stmt.span)
            if returned(stmt) is not None:
                return (Store(flag, build.TRUE, stmt.span), leave) if in_loop else (leave,)
            if not isinstance(stmt, (For, While)) or not _may_return(stmt):
                return None
            if not _is_thread(stmt):
                return map_parts(stmt, None, lambda inner: jumps(inner, True)), If(flag, (leave,), (), stmt.span)
            if in_thread and stmt not in ends:
                message = "a thread cannot return from a loop over threads that more of its kernel follows"
                raise Diagnostic("unsupported", message, stmt.span, help="use `if`")
            return (replace(stmt, body=without_returns(stmt.body, in_thread=True)),)

        return rewrite(body, change)

    (once,) = without_jumps((build.loop(Var("once", INT32), 1, jumps(body, False), span),))
    assert isinstance(once, For)
    is_flagged = any(isinstance(stmt, Store) and stmt.target is flag for stmt in walk(once.body))
    return (Alloc(flag.buffer, span), Store(flag, build.FALSE, span)) * is_flagged + once.body


def _ends(body: Body) -> list[Stmt]:
    """Return the last statement of a body, and the last ones in that, if it is no loop."""
    last = body[-1:]
    inner = [] if not last or isinstance(last[0], (For, While)) else [getattr(last[0], each) for each in last[0].BODIES]
    return [*last, *(stmt for each in inner for stmt in _ends(each))]
