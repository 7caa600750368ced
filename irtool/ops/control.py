"""`break` and `continue`, and their expansion into branches and flags."""

from collections.abc import Iterator
from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Block, Body, Call, For, If, Intrinsic, Stmt, Store, While
from irtool.ir.operation import StatementOp, is_op
from irtool.ir.traverse import children, map_parts, replace, rewrite, walk
from irtool.ir.types import BOOL


class JumpOp(StatementOp):
    """Ends the iteration of the nearest loop around it, and if it `leaves` also that loop."""

    leaves: bool


JUMPS: Final = {
    "break": JumpOp(name="break", spellings=("break_loop", "loop_break"), summary="Also written `break`", leaves=True),
    "continue": JumpOp(name="continue", spellings=("continue_loop",), summary="Also written `continue`", leaves=False),
}
OPERATIONS: Final = tuple(JUMPS.values())


def without_jumps(body: Body) -> Body:
    if not any(is_op(stmt, JumpOp) for stmt in walk(body)):
        return body
    for jump in _jumps(body):
        raise Diagnostic("illegal", f"this `{jump.op.name}` is not in a loop", jump.span)
    return _in_loops(body)


def exit_flag(loop: For) -> Access | None:
    """Return the variable that guards a whole body, as a `break` leaves it. Once it is set, the loop does nothing."""
    match loop.body:
        case (If(condition, _, ()),):
            match build.clauses(condition)[0]:
                case Call("not", (Access(buffer, indices) as flag,)) if buffer.space == "local":
                    return None if any(index.uses for index in indices) else flag
    return None


def _jumps(body: Body) -> Iterator[Intrinsic[JumpOp]]:
    """Yield the jumps that no loop within a body is around."""
    for stmt in body:
        if is_op(stmt, JumpOp):
            yield stmt
        elif not isinstance(stmt, (For, While)):
            yield from _jumps(children(stmt))


def _in_loops(body: Body) -> Body:
    def change(stmt: Stmt) -> Body | None:
        if not isinstance(stmt, (For, While)):
            return None
        return _Expansion(replace(stmt, body=_in_loops(stmt.body))).run()

    return rewrite(body, change)


class _Expansion:
    """`done` is set by a `break`, and `skipped` by a `continue` that branches alone cannot express."""

    def __init__(self, loop: For | While) -> None:
        self.loop = loop
        self.done, self.skipped = build.register("done", BOOL), build.register("skipped", BOOL)
        self.sets_skipped = False

    def run(self) -> Body:
        loop = self.loop
        exit_ = next((jump for jump in _jumps(loop.body) if jump.op.leaves), None)
        if exit_ and isinstance(loop, For) and loop.kind not in ("serial", "unroll"):
            message = "`break` cannot leave a loop whose iterations run at once"
            raise Diagnostic("illegal", message, exit_.span, also=[(loop.span, "this loop")], help="use `if`")
        body = self._body(loop.body, is_last=True)
        body = (*self._declared(self.skipped), *body) if self.sets_skipped else body
        if not exit_:
            return (replace(loop, body=body),)
        goes_on = build.negate(self.done)
        if isinstance(loop, While):
            return *self._declared(self.done), replace(
                loop, condition=build.all_of([goes_on, loop.condition]), body=body
            )
        return *self._declared(self.done), replace(loop, body=build.guarded(goes_on, body, loop.span))

    def _declared(self, flag: Access) -> Body:
        return Alloc(flag.buffer, self.loop.span), Store(flag, build.FALSE, self.loop.span)

    def _body(self, body: Body, is_last: bool) -> Body:
        """`is_last` says that the iteration ends with this body."""
        at = next((at for at, stmt in enumerate(body) if any(_jumps((stmt,)))), None)
        if at is None:
            return body
        before, stmt, rest = body[:at], body[at], body[at + 1 :]
        if is_op(stmt, JumpOp):
            if not stmt.op.leaves and is_last:
                return before
            self.sets_skipped |= not stmt.op.leaves
            return *before, Store(self.done if stmt.op.leaves else self.skipped, build.TRUE, stmt.span)
        if isinstance(stmt, Block) and stmt.is_reduction:
            message = "a reduction block's iterations have no order, so none can be left early"
            raise Diagnostic("illegal", message, next(_jumps((stmt,))).span, help="use `if`, or a plain loop")
        if isinstance(stmt, If) and _always_jumps(stmt.body):
            stmt, rest = replace(stmt, orelse=stmt.orelse + rest), ()
        elif isinstance(stmt, If) and _always_jumps(stmt.orelse):
            stmt, rest = replace(stmt, body=stmt.body + rest), ()
        flags = dict.fromkeys(self.done if jump.op.leaves else self.skipped for jump in _jumps((stmt,)))
        stmt = map_parts(stmt, None, lambda inner: self._body(inner, is_last and not rest))
        goes_on = build.all_of(map(build.negate, flags))
        return *before, stmt, *build.guarded(goes_on, self._body(rest, is_last), stmt.span)


def _always_jumps(body: Body) -> bool:
    return any(is_op(stmt, JumpOp) for stmt in body)
