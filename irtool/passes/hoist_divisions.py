"""Replace a division in a loop by a product with a reciprocal that is worked out before it.

A float32 division takes a GPU about ten instructions and a branch, which also keeps the next loads from starting. This
pass is for the last stage of a softmax and its like. The divisor must be a register that the loop leaves alone, and a sum
of results of a function such as `T.exp`, whose last bits already differ among platforms. So a quotient of exact values
stays exact. A quotient that is compared or rounded to a whole number stays too.

The product is within the three roundings that a division is allowed. If the divisor is near either end of the range,
both operands are scaled first, so that its reciprocal is a normal number. Zeros, infinities and NaNs give what the division would.

Before:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 32), "float32"), B: T.Buffer((4, 32), "float32")):
        tx = T.launch_thread("threadIdx.x", 32)
        total = T.alloc_local((1,))
        total[0] = T.exp(A[0, tx]) + T.exp(A[1, tx])
        for i in range(4):
            B[i, tx] = A[i, tx] / total[0]

After:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((4, 32), "float32"), B: T.Buffer((4, 32), "float32")):
        tx = T.launch_thread("threadIdx.x", 32)
        total = T.alloc_local((1,))
        total[0] = T.exp(A[0, tx]) + T.exp(A[1, tx])
        scale: T.let[T.float32] = T.Select(T.fabs(total[0]) < T.float32(5.421010862427522e-20), T.float32(1.8446744073709552e+19), T.Select(T.fabs(total[0]) > T.float32(1.8446744073709552e+19), T.float32(5.421010862427522e-20), T.float32(1.0)))
        inverse: T.let[T.float32] = T.float32(1.0) / (total[0] * scale)
        for i in range(4):
            B[i, tx] = A[i, tx] * scale * inverse

It needs thread bindings to be lifted first.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import reduce
from typing import Final

from irtool.analysis.accesses import allocated, written
from irtool.analysis.kernels import Kernel, is_bound, map_kernels
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.nodes import Access, Allreduce, Body, Call, Expr, For, Function, Let, Stmt, Store, Var
from irtool.ir.traverse import map_operands, operands, paths, replace, rewrite, targets, walk
from irtool.ir.types import FLOAT32
from irtool.passes.order import require_blocks_lowered, require_thread_nest
from irtool.target.devices import Target

_INEXACT: Final = ("exp", "exp2", "log", "log2", "log10", "log1p", "pow", "tanh", "erf", "sigmoid", "rsqrt")
_ARITHMETIC: Final = ("+", "-", "*", "/", "cast")
_EDGE: Final = 2.0**64


def hoist_divisions(function: Function, target: Target) -> Function:
    require_blocks_lowered(function)
    if not any(_divisions(stmt) for stmt in walk(function.body)):
        return function
    inexact = _inexact_sums(function.body)
    return map_kernels(function, lambda kernel: _hoisted(kernel, inexact))


def _terms(expr: Expr) -> Iterator[Expr]:
    """Yield a float, and the parts that reach it through arithmetic and choices alone."""
    if expr.dtype.is_float:
        yield expr
        if type(expr) is Call and (expr.op in _ARITHMETIC or expr.op in ("select", "if_then_else")):
            for arg in expr.args:
                yield from _terms(arg)


def _divisions(stmt: Stmt) -> list[Call]:
    """Return the divisions by a register in a stored value."""
    terms = _terms(stmt.value) if type(stmt) is Store else ()
    return [each for each in terms if type(each) is Call and each.op == "/" and _is_register(each.args[1])]


def _is_register(expr: Expr) -> bool:
    is_local = type(expr) is Access and expr.buffer.space == "local" and not any(at.uses for at in expr.indices)
    return is_local and expr.dtype is FLOAT32


def _source(term: Expr) -> object:
    """Return the memory that a term is loaded from, its operator, or else itself."""
    return term.buffer.storage if type(term) is Access else term.op if type(term) is Call else term


def _inexact_sums(body: Body) -> set[object]:
    """Return the variables and the memory that a sum of a library function's results may reach."""
    flows: list[tuple[object, set[object]]] = []
    for stmt in walk(body):
        if isinstance(stmt, (Let, Store, Allreduce)):
            values = (*stmt.values, *stmt.reducer.combined) if isinstance(stmt, Allreduce) else (stmt.value,)
            sources = {_source(term) for value in values for term in _terms(value)}
            symbols = [stmt.var] if isinstance(stmt, Let) else [each.buffer.storage for each in targets(stmt)]
            flows += [(symbol, sources) for symbol in symbols]
    readers: dict[object, set[object]] = {}
    for symbol, sources in flows:
        for source in sources:
            readers.setdefault(source, set()).add(symbol)

    def reached(start: Iterable[object]) -> set[object]:
        found = set(pending := list(start))
        while pending:
            pending += (new := readers.get(pending.pop(), set()) - found)
            found |= new
        return found

    inexact = reached(_INEXACT)
    return reached(symbol for symbol, sources in flows if "+" in sources and sources & inexact)


def _hoisted(kernel: Kernel, inexact: Set[object]) -> Body:
    require_thread_nest(kernel)
    before: dict[Stmt, list[tuple[Access, Let, Let]]] = {}
    changed: dict[Stmt, Stmt] = {}
    changing: dict[Stmt, set[object]] = {}

    def leaves_alone(loop: Stmt, divisor: Access) -> bool:
        if loop not in changing:
            changing[loop] = {*written((loop,)), *allocated((loop,))}
        return divisor.buffer.storage not in changing[loop]

    for stmt, above in paths(kernel.body):
        loops = [each for each in above if type(each) is For and not is_bound(each)]
        products: dict[Expr, tuple[Var, Var]] = {}
        for division in _divisions(stmt) if loops else ():
            divisor = division.args[1]
            assert isinstance(divisor, Access)
            if divisor.buffer in inexact and (loop := next((at for at in loops if leaves_alone(at, divisor)), None)):
                own = before.setdefault(loop, [])
                own += [] if any(same_expr(divisor, each[0]) for each in own) else [_reciprocal(divisor)]
                _, scale, inverse = next(each for each in own if same_expr(divisor, each[0]))
                products[division] = scale.var, inverse.var
        if products and isinstance(stmt, Store):
            changed[stmt] = replace(stmt, value=_with_products(stmt.value, products))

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


def _with_products(expr: Expr, products: Mapping[Expr, tuple[Var, Var]]) -> Expr:
    new = map_operands(expr, lambda each: _with_products(each, products))
    return reduce(build.mul, products[expr], operands(new)[0]) if expr in products else new
