"""The undefined value, with which TVM fills the padding of a transformed layout."""

from typing import Final

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.nodes import Body, Call, Expr, Store
from irtool.ir.operation import operator
from irtool.ir.traverse import has_warp_call, replace, rewrite
from irtool.ir.types import BOOL, INT32
from irtool.ops.derived import Derived

UNDEF: Final = Derived(
    name="undef",
    summary="Poison. Storing it to a parameter leaves the element as it was",
    arity=0,
    expand=lambda: build.ZERO,
    accepts=lambda: True,
    takes="nothing",
    result=lambda: INT32,
)
OPERATIONS: Final = (UNDEF,)


def without_undefined_stores(body: Body) -> Body:
    """For passes that move a store's value, whose poison would then reach an output by another way."""
    return rewrite(body, lambda stmt: defined_part(stmt) if type(stmt) is Store else None)


def defined_part(store: Store) -> Body:
    """Return a store that is made only where its value does not come from a `T.undef` of its own."""
    test, value = _split(store.value, store.span)
    if value is store.value or has_warp_call(value):
        return (store,)
    return build.guarded(test, (replace(store, value=value),), store.span)


def _split(expr: Expr, span: Span | None) -> tuple[Expr, Expr]:
    """Return where a value is defined, and what it is there."""
    if type(expr) is not Call:
        return build.TRUE, expr
    if expr.op == UNDEF.name:
        return build.FALSE, UNDEF.expand()
    record, is_choice = operator(expr.op), expr.op in ("select", "if_then_else")
    if not (is_choice or expr.op == "broadcast" or (record.is_lanewise and not record.is_lazy)):
        return build.TRUE, expr
    chooser = expr.args[:is_choice]
    tests, values = zip(*(_split(arg, span) for arg in expr.args[len(chooser) :]), strict=True)
    if chooser + values == expr.args:
        return build.TRUE, expr
    if is_choice and chooser[0].dtype is not BOOL:
        raise Diagnostic("unsupported", "a store of `T.undef()` in only some lanes of a vector is not supported", span)
    test = build.if_then_else(*chooser, *tests) if is_choice else build.all_of(tests)
    return test, Call(expr.op, chooser + values, expr.dtype)
