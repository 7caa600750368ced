"""Replace a division in a loop by a product with a reciprocal that is worked out before it.

A float32 division takes a GPU about ten instructions and a branch, which also keeps the next loads from starting. This
pass is for the last step of a softmax and its like. The divisor must be a register that the loop leaves alone, and come
from a function such as `T.exp`, whose last bits already differ among platforms. So a quotient of exact values stays exact.

The product is within the three roundings that a division is allowed. If the divisor is near either end of the range,
both operands are scaled first, so that its reciprocal is a normal number. Zeros, infinities and NaNs give what the division would.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 32), "float32"), B: T.Buffer((4, 32), "float32")):
        tx = T.launch_thread("threadIdx.x", 32)
        total = T.alloc_local((1,))
        total[0] = T.exp(A[0, tx])
        for i in range(4):
            B[i, tx] = A[i, tx] / total[0]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 32), "float32"), B: T.Buffer((4, 32), "float32")):
        tx = T.launch_thread("threadIdx.x", 32)
        total = T.alloc_local((1,))
        total[0] = T.exp(A[0, tx])
        scale: T.let[T.float32] = T.Select(T.fabs(total[0]) < T.float32(5.421010862427522e-20), T.float32(1.8446744073709552e+19), T.Select(T.fabs(total[0]) > T.float32(1.8446744073709552e+19), T.float32(5.421010862427522e-20), T.float32(1.0)))
        inverse: T.let[T.float32] = T.float32(1.0) / (total[0] * scale)
        for i in range(4):
            B[i, tx] = A[i, tx] * scale * inverse

It needs thread bindings to be lifted first.
"""

from collections.abc import Set
from typing import Final

from irtool.analysis.accesses import written
from irtool.analysis.kernels import Kernel, is_bound, map_kernels
from irtool.ir import build
from irtool.ir.accesses import targets
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Alloc, Body, Call, Expr, For, Function, Let, Stmt, Store, Var
from irtool.ir.target import Target
from irtool.ir.traverse import expressions, map_operands, paths, replace, rewrite, subexpressions, walk
from irtool.ir.types import FLOAT32
from irtool.passes.order import require_blocks_lowered, require_thread_nest

_INEXACT: Final = ("exp", "exp2", "log", "log2", "log10", "log1p", "pow", "tanh", "erf", "sigmoid", "rsqrt")
_EDGE: Final = 2.0**64


def hoist_divisions(function: Function, target: Target) -> Function:
    require_blocks_lowered(function)
    if not any(_divisors(stmt) for stmt in walk(function.body)):
        return function
    inexact = _inexact(function.body)
    return map_kernels(function, lambda kernel: _hoisted(kernel, inexact))


def _divisors(stmt: Stmt) -> list[Access]:
    """Return the registers by which a stored value divides."""
    if type(stmt) is not Store or not stmt.value.dtype.is_float:
        return []
    calls = (each for each in subexpressions(stmt.value) if type(each) is Call and each.op == "/")
    loads = (each for call in calls if type(each := call.args[1]) is Access and each.dtype is FLOAT32)
    return [each for each in loads if each.buffer.space == "local" and not any(at.uses for at in each.indices)]


def _inexact(body: Body) -> set[object]:
    """Return the variables and the memory that a library function's result may reach."""
    flows: list[tuple[object, Expr]] = [
        (symbol, value)
        for stmt in walk(body)
        for symbol in ([stmt.var] if type(stmt) is Let else [each.buffer.storage for each in targets(stmt)])
        for value in expressions(stmt)
        if value.dtype.is_float
    ]
    found: set[object] = {
        symbol for symbol, value in flows if any(type(c) is Call and c.op in _INEXACT for c in subexpressions(value))
    }
    readers: dict[object, list[object]] = {}
    for symbol, value in flows:
        for used in value.uses:
            readers.setdefault(used, []).append(symbol)
    pending = list(found)
    while pending:
        new = set(readers.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _hoisted(kernel: Kernel, inexact: Set[object]) -> Body:
    require_thread_nest(kernel)
    before: dict[Stmt, list[tuple[Access, Let, Let]]] = {}
    changed: dict[Stmt, Stmt] = {}
    changing: dict[Stmt, set[object]] = {}

    def leaves_alone(loop: Stmt, divisor: Access) -> bool:
        if loop not in changing:
            changing[loop] = {*written((loop,)), *(each.buffer for each in walk((loop,)) if type(each) is Alloc)}
        return divisor.buffer.storage not in changing[loop] and not divisor.buffer.base

    for stmt, above in paths(kernel.body):
        loops = [each for each in above if type(each) is For and not is_bound(each)]
        for divisor in (each for each in _divisors(stmt) if each.buffer.storage in inexact) if loops else ():
            if loop := next((each for each in loops if leaves_alone(each, divisor)), None):
                own = before.setdefault(loop, [])
                own += [] if any(same_expr(divisor, each[0]) for each in own) else [_reciprocal(divisor)]
                _, scale, inverse = next(each for each in own if same_expr(divisor, each[0]))
                old = changed.get(stmt, stmt)
                assert isinstance(old, Store)
                changed[stmt] = replace(old, value=_as_product(old.value, divisor, inverse.var, scale.var))

    def change(stmt: Stmt) -> Body | None:
        if isinstance(stmt, For) and stmt in before:
            return (*(let for _, *lets in before[stmt] for let in lets), replace(stmt, body=rewrite(stmt.body, change)))
        return (changed[stmt],) if stmt in changed else None

    return rewrite(kernel.body, change)


def _reciprocal(divisor: Access) -> tuple[Access, Let, Let]:
    one, large, small = (build.const(each, FLOAT32) for each in (1, _EDGE, 1 / _EDGE))
    size, (scale, inverse) = build.absolute(divisor), (Var(name, FLOAT32) for name in ("scale", "inverse"))
    factor = build.select(build.apply("<", size, small), large, build.select(build.apply(">", size, large), small, one))
    reciprocal = build.apply("/", one, build.mul(divisor, scale))
    return divisor, Let(scale, factor, divisor.span), Let(inverse, reciprocal, divisor.span)


def _as_product(expr: Expr, divisor: Access, inverse: Var, scale: Var) -> Expr:
    if divisor.buffer not in expr.uses:
        return expr
    expr = map_operands(expr, lambda each: _as_product(each, divisor, inverse, scale))
    if type(expr) is Call and expr.op == "/" and same_expr(expr.args[1], divisor):
        return build.mul(build.mul(expr.args[0], scale), inverse)
    return expr
