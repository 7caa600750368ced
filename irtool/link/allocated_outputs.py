"""Turns the outputs that a packed function allocates, as TileLang's do with `out_idx`, into its last arguments.

Such a function takes one more tensor, the anchor, which only names the device. It keeps the new tensors in an array of
its own, and in the end hands them to its caller.
"""

from typing import Final

from irtool.ir import build
from irtool.ir.nodes import Assert, Body, Call, Const, Expr, Function, Let, Stmt, Var
from irtool.ir.traverse import expressions, replace, rewrite, subexpressions, uses
from irtool.ir.types import HANDLE, INT32

_MARK: Final = "tilelang_callee_allocated_outputs"
_STORAGE: Final = "callee_allocated_output_"
_GET: Final = "builtin:tvm_struct_get"


def with_outputs_as_arguments(function: Function) -> Function:
    if _MARK not in function.attrs:
        return function
    arguments, counted = function.params[1:3]
    first = next((each for each in function.body if isinstance(each, Assert) and counted in uses(each)), None)
    totals = [build.int_value(each) for each in subexpressions(first.condition) if type(each) is Const] if first else []
    if not (totals and totals[0] and isinstance(arguments, Var)):
        return function
    anchor, gone = totals[0] - 1, set[object](function.params[3:])  # the last takes the result

    def reads_anchor(expr: Expr) -> bool:
        is_field = type(expr) is Call and expr.op == _GET and expr.args[0] is arguments
        return is_field and type(expr) is Call and build.int_value(expr.args[1]) == anchor

    def change(stmt: Stmt) -> Body | None:
        terms = list(subexpressions(*expressions(stmt)))
        is_of_the_convention = any(map(reads_anchor, terms)) or not gone.isdisjoint(terms)
        match stmt:
            case Let(_, Call("builtin:handle_add_byte_offset", (Call(op, (storage, Const(at), *rest)), _))) if (
                op == _GET and storage in gone
            ):
                return (replace(stmt, value=Call(_GET, (arguments, build.const(anchor + at, INT32), *rest), HANDLE)),)
            case Let(var) if is_of_the_convention and var.name == "dev_id":
                return (replace(stmt, value=build.const(0, var.dtype)),)
            case Let(var) if is_of_the_convention or var.name.startswith(_STORAGE):
                gone.add(var)
                return ()
        return () if is_of_the_convention or stmt is first else None

    return replace(function, body=rewrite(function.body, change))
