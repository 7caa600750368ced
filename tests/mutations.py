"""Small mistakes of the kinds that passes make, put into kernels one at a time."""

from irtool.analysis.kernels import is_bound
from irtool.ir import build
from irtool.ir.nodes import Access, Call, Const, For, If, Let, Store
from irtool.ir.operation import is_op, operator
from irtool.ir.traverse import expressions, map_operands, map_parts, replace, splice, subexpressions, walk
from irtool.ops.barrier import BarrierOp
from irtool.ops.warp import REDUCTION_WITH, Shuffle, WarpReduction

OTHER_COMBINER = {
    "+": "max",
    "max": "min",
    "min": "max",
    "*": "+",
    "&": "|",
    "|": "&",
    "^": "|",
    "and": "or",
    "or": "and",
}
OTHER_OPERATOR = {"+": "-", "-": "+", "*": "+", "/": "*", "max": "min", "min": "max"}
OTHER_OPERATOR |= {"exp": "exp2", "log": "log2", "rsqrt": "sqrt", "round": "floor"}
OTHER_TEST = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "=="}


def _with_expr(stmt, old, new):
    def change(expr):
        return new if expr is old else map_operands(expr, change)

    return (map_parts(stmt, change),)


def _calls(stmt):
    return [expr for expr in subexpressions(*expressions(stmt)) if isinstance(expr, Call)]


def removed_barriers(stmt):
    return [()] if is_op(stmt, BarrierOp) else []


def changed_shuffles(stmt):
    for call in (call for call in _calls(stmt) if isinstance(operator(call.op), Shuffle)):
        mask, value, distance, *rest = call.args
        # Not one more: the distances 2, 3, 5, 9 and 17 make as good a butterfly.
        for other in (
            (build.add(distance, 1),)
            if call.op == "tvm_warp_shuffle"
            else (build.mul(distance, 2), build.binary("//", distance, 2))
        ):
            yield _with_expr(stmt, call, Call(call.op, (mask, value, other, *rest), call.dtype))


def shortened_loops(stmt):
    if isinstance(stmt, For) and not is_bound(stmt):
        yield (replace(stmt, stop=build.sub(stmt.stop, 1)),)
        yield (replace(stmt, start=build.add(stmt.start, 1)),)


def dropped_guards(stmt):
    if isinstance(stmt, If):
        clauses = build.clauses(stmt.condition)
        for dropped in clauses:
            yield (replace(stmt, condition=build.all_of(each for each in clauses if each is not dropped)),)


def swapped_combiners(stmt):
    """Those in a store that updates its own target."""
    for call in _calls(stmt) if isinstance(stmt, Store) and stmt.target.buffer in stmt.value.uses else ():
        if isinstance(op := operator(call.op), WarpReduction):
            yield _with_expr(stmt, call, Call(REDUCTION_WITH[OTHER_COMBINER[op.combiner]].name, call.args, call.dtype))
        elif call is stmt.value and call.op in OTHER_COMBINER:
            yield _with_expr(stmt, call, build.apply(OTHER_COMBINER[call.op], *call.args))
        elif call is stmt.value and call.op == "select":
            yield _with_expr(stmt, call, build.select(call.args[0], call.args[2], call.args[1]))


def _replaced(stmt, change):
    for expr in subexpressions(*expressions(stmt)) if isinstance(stmt, (Store, Let, If)) else ():
        yield from (_with_expr(stmt, expr, new) for new in change(expr))


def changed_constants(stmt):
    def change(expr):
        if isinstance(expr, Const) and expr.dtype.is_float and abs(expr.value) < 1e30:
            yield from (build.const(each, expr.dtype) for each in (expr.value * 1.1 or 1, -expr.value / 2 or -1))

    return _replaced(stmt, change)


def changed_operators(stmt):
    def change(expr):
        if isinstance(expr, Call) and expr.op in OTHER_OPERATOR and expr.args[0].dtype.is_float:
            yield Call(OTHER_OPERATOR[expr.op], expr.args, expr.dtype)
        if isinstance(expr, Call) and expr.dtype.is_float and expr.args[0].dtype is expr.dtype:
            yield expr.args[0]

    return _replaced(stmt, change)


def changed_indices(stmt):
    """Each stays inside its buffer, so only values can show it."""

    def change(expr):
        for axis, size in enumerate(expr.buffer.shape) if isinstance(expr, Access) else ():
            for index in (build.const(0, size.dtype), build.binary("%", build.add(expr.indices[axis], 1), size)):
                yield Access(expr.buffer, (*expr.indices[:axis], index, *expr.indices[axis + 1 :]), expr.span)

    return _replaced(stmt, change)


def changed_guards(stmt):
    def change(expr):
        if isinstance(expr, Call) and expr.op in OTHER_TEST:
            yield from (Call(OTHER_TEST[expr.op], expr.args, expr.dtype), build.TRUE)

    return _replaced(stmt, change)


SOURCE_KINDS = (changed_constants, changed_operators, changed_indices, changed_guards, shortened_loops)
KINDS = (changed_shuffles, shortened_loops, dropped_guards, swapped_combiners)


def mutants(lowered, kind):
    """Yield each module with one mistake of a kind, and the statement that it is in."""
    (function,) = lowered.functions
    for stmt in walk(function.body):
        for new in kind(stmt):
            yield replace(lowered, functions=(replace(function, body=splice(function.body, stmt, new)),)), stmt
