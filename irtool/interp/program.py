"""What the interpreter works out about a function before it runs. It serves any number of runs."""

from functools import cached_property, lru_cache

from irtool.analysis.kernels import THREAD_AXES
from irtool.interp.definitions import defined
from irtool.interp.vectorization import Vectorizer
from irtool.ir.nodes import Alloc, Allreduce, Block, Body, Buffer, Expr, Function, Stmt, View
from irtool.ir.traverse import own_expressions, paths, subexpressions, walk
from irtool.ops.mma import LOGICAL_ACCUMULATOR
from irtool.ops.pointer import WARP_SCOPE
from irtool.ops.wmma import FragmentTypes, fragment_types
from irtool.reduction.blocks import find_reductions


class Program:
    """`function` is as written. In `body`, tile operations are loops, and no block matches a buffer."""

    def __init__(self, function: Function) -> None:
        self.function = function
        meaning = defined(function)
        self.body = meaning.body
        self.statements = walk(self.body)
        self.allocations = [stmt for stmt in self.statements if isinstance(stmt, Alloc)]
        self.views: dict[Buffer, list[Buffer]] = {}
        for view in (stmt.buffer for stmt in self.statements if isinstance(stmt, View)):
            self.views.setdefault(view.storage, []).append(view)
        self.reductions = {reduction.block: reduction for reduction in find_reductions(meaning)}
        self.restarts: dict[Stmt, list[Block]] = {}
        """The reductions that each run of a statement starts afresh."""
        self.shared_along: dict[Buffer, set[str]] = {}
        """The local buffers that threads reduce into, and the axes whose threads therefore see one copy."""
        for block, reduction in self.reductions.items():
            self.restarts.setdefault(reduction.outermost, []).append(block)
            axes = {loop.thread for loop in reduction.thread_loops} & set(THREAD_AXES)
            for target in reduction.targets if axes and reduction.crosses_threads else ():
                self.shared_along.setdefault(target.buffer.storage, set()).update(axes)
        self.in_warps = {
            alloc.buffer for alloc in self.allocations if alloc.buffer.scope in (WARP_SCOPE, LOGICAL_ACCUMULATOR)
        }
        """The buffers of which each warp has one copy."""
        self.vectorizer = Vectorizer(self.reductions, {*self.views, *self.shared_along, *self.in_warps})

    @cached_property
    def fragment_types(self) -> FragmentTypes:
        return fragment_types(self.body)

    @cached_property
    def around_allreduces(self) -> dict[Stmt, Body]:
        return {stmt: above for stmt, above in paths(self.body) if isinstance(stmt, Allreduce)}

    @cached_property
    def expressions(self) -> list[Expr]:
        """All that it evaluates, down to the leaves."""
        reducers = [stmt.reducer for stmt in self.statements if isinstance(stmt, Allreduce)]
        roots = [expr for stmt in self.statements for expr in own_expressions(stmt)]
        return list(subexpressions(*roots, *(expr for each in reducers for expr in (*each.combined, *each.identity))))

    @cached_property
    def has_floats(self) -> bool:
        return any(expr.dtype.is_float for expr in self.expressions)

    def unit(self, buffer: Buffer) -> int | None:
        """Return the bits of the narrowest type that a buffer's memory is used as, if there are several."""
        types = {each.dtype.scalar for each in (buffer, *self.views.get(buffer, ()))}
        return min(each.bits for each in types) if len(types) > 1 else None


@lru_cache(maxsize=16)
def program_of(function: Function) -> Program:
    """A check runs each function many times."""
    return Program(function)
