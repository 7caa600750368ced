"""Small mistakes of the kinds that passes make, put into lowered kernels one at a time."""

from irtool.analysis.kernels import is_bound
from irtool.ir import build
from irtool.ir.nodes import Call, For, If, Store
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


KINDS = (changed_shuffles, shortened_loops, dropped_guards, swapped_combiners)


def mutants(lowered, kind):
    """Yield each module with one mistake of a kind, and the statement that it is in."""
    (function,) = lowered.functions
    for stmt in walk(function.body):
        for new in kind(stmt):
            yield replace(lowered, functions=(replace(function, body=splice(function.body, stmt, new)),)), stmt
