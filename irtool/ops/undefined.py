"""The undefined value, with which TVM fills the padding of a transformed layout."""

from typing import Final

from irtool.ir import build
from irtool.ir.nodes import Body, Call, Expr, Store
from irtool.ir.operation import operator
from irtool.ir.traverse import has_warp_call, replace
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


def defined_part(store: Store) -> Body:
    """Return a store that is made only where its value does not come from a `T.undef` of its own."""
    test, value = _split(store.value)
    if value is store.value or has_warp_call(value):
        return (store,)
    return build.guarded(test, (replace(store, value=value),), store.span)


def _split(expr: Expr) -> tuple[Expr, Expr]:
    """Return where a value is defined, and what it is there. The lanes of a vector that differ in that stay poison."""
    if type(expr) is not Call:
        return build.TRUE, expr
    if expr.op == UNDEF.name:
        return build.FALSE, UNDEF.expand()
    record, is_choice = operator(expr.op), expr.op in ("select", "if_then_else")
    is_strict = expr.op == "broadcast" or (record.is_lanewise and not record.is_lazy)
    if not (expr.args[0].dtype is BOOL if is_choice else is_strict):
        return build.TRUE, expr
    chooser = expr.args[:is_choice]
    tests, values = zip(*map(_split, expr.args[len(chooser) :]), strict=True)
    if chooser + values == expr.args:
        return build.TRUE, expr
    test = build.if_then_else(*chooser, *tests) if is_choice else build.all_of(tests)
    return test, Call(expr.op, chooser + values, expr.dtype)
