"""Divides a function into kernels and the host code around them, and finds each kernel's launch shape.

A loop bound to `blockIdx`, or a launch, is a kernel. What lies outside those and is not a declaration runs as one
block: of one thread if it binds none. Neighbours of that kind share a kernel if they share on-chip memory.
"""

from collections.abc import Callable, Iterator
from typing import Final

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.crews import Crews
from irtool.ir.equal import same_expr
from irtool.ir.nodes import (
    FRAGMENT,
    MBARRIER,
    NOTHING,
    Alloc,
    Allreduce,
    Assert,
    Axis,
    Barrier,
    Block,
    Body,
    Buffer,
    Call,
    Expr,
    For,
    Function,
    Let,
    MBarrier,
    Stmt,
    Store,
    Symbols,
    Tile,
    Var,
    View,
    While,
    node,
)
from irtool.ir.ops import COMPOSITES
from irtool.ir.tiles import is_barrier_buffer, shared_statements
from irtool.ir.traverse import (
    children,
    expressions,
    has_warp_call,
    map_parts,
    reads_memory,
    replace,
    unless_same,
    uses,
    walk,
)

THREAD_AXES: Final = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
BLOCK_AXES: Final = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
GPU_AXES: Final = (*BLOCK_AXES, *THREAD_AXES)


@node
class Kernel:
    """`bindings` holds, for each axis in use, the loops on it that no other on it encloses."""

    body: Body
    bindings: dict[str, list[For]]

    @property
    def span(self) -> Span | None:
        return self.body[0].span

    @property
    def uses(self) -> Symbols:
        return uses(self.body[0]) if len(self.body) == 1 else NOTHING.union(*map(uses, self.body))

    def extent(self, axis: str) -> Expr:
        """Return how many threads or blocks are launched along an axis: what its widest loop needs."""
        first, *rest = [loop.stop for loop in self.bindings.get(axis, ())] or [build.ONE]
        for other in rest:
            first = first if same_expr(first, other) else build.binary("max", first, other)
        return first

    def varies(self, axis: str) -> bool:
        return build.int_value(self.extent(axis)) != 1


def is_bound(stmt: Stmt) -> bool:
    """Tell whether a statement is a loop over real threads or blocks. Virtual threads are ordinary loops."""
    return type(stmt) is For and stmt.thread in GPU_AXES


def is_launch(stmt: Stmt) -> bool:
    return type(stmt) is For and stmt.kind == "launch_thread" and stmt.thread in GPU_AXES


def front_ends(function: Function) -> dict[str, Stmt]:
    """Return the passes for composite reductions, tiles and barrier buffers that have work, and where it starts."""
    found: dict[str, Stmt] = {}
    has_parallel = False
    for stmt in walk(function.body):
        if type(stmt) is Store:
            if type(stmt.value) is Call and stmt.value.op in COMPOSITES:
                found.setdefault("realize-composite-reduce", stmt)
        elif type(stmt) is Alloc and stmt.buffer.scope == FRAGMENT:
            found.setdefault("lower-tile-ops" if stmt.layout else "infer-layouts", stmt)
        elif is_barrier_buffer(stmt):
            found.setdefault("lower-shared-barrier", stmt)
        elif type(stmt) is Tile:
            found.setdefault("lower-tile-ops", stmt)
        elif type(stmt) is For and stmt.kind == "parallel":
            has_parallel = True
    for stmt, _ in shared_statements(function.body, Crews(function.body)) if has_parallel else ():
        found.setdefault("lower-tile-ops", stmt)
    if "infer-layouts" in found:
        found.setdefault("lower-tile-ops", found["infer-layouts"])
    return found


def is_unscheduled(function: Function) -> bool:
    """Tell whether a function has loops, and nothing that speaks of threads."""
    statements = walk(function.body)
    if any(is_bound(stmt) or isinstance(stmt, (Tile, Barrier, MBarrier, Allreduce)) for stmt in statements):
        return False
    scopes = {stmt.buffer.scope for stmt in statements if type(stmt) is Alloc}
    is_plain = scopes.isdisjoint((FRAGMENT, MBARRIER)) and not any(has_warp_call(*expressions(s)) for s in statements)
    return is_plain and any(type(stmt) is For for stmt in statements)


def pending_passes(function: Function) -> set[str]:
    """Return the passes, of those that only some functions need, that have work."""
    return {*front_ends(function), *["schedule-reductions"] * is_unscheduled(function)}


def needs_lowering(function: Function) -> bool:
    """Tell whether a function has work for a front end, or blocks, allreduces or thread loops that are not launches."""
    return any(
        isinstance(stmt, (Block, Allreduce)) or (type(stmt) is For and stmt.thread and not is_launch(stmt))
        for stmt in walk(function.body)
    ) or bool(front_ends(function))


def _find_bindings(body: Body, found: dict[str, list[For]], around: tuple[str, ...] = ()) -> dict[str, list[For]]:
    for stmt in body:
        if type(stmt) is For and stmt.thread in GPU_AXES:
            if build.int_value(stmt.start) != 0 or (build.int_value(stmt.stop) or 0) < 0:
                raise Diagnostic("unsupported", "a loop over threads must count up from 0", stmt.span)
            if stmt.thread not in around:
                found.setdefault(stmt.thread, []).append(stmt)
            _find_bindings(stmt.body, found, (*around, stmt.thread))
        elif stmt.BODIES:
            _find_bindings(stmt.body if type(stmt) is Block else children(stmt), found, around)
    return found


def _has_grid(bindings: dict[str, list[For]]) -> bool:
    return any(axis in BLOCK_AXES or loops[0].kind == "launch_thread" for axis, loops in bindings.items())


def divide(body: Body) -> list[Kernel | Stmt]:
    """Divide one body of host code. A statement that comes back may hold more kernels in its own bodies."""
    parts: list[Kernel | Stmt] = []
    loose: list[tuple[Stmt, bool]] = []
    on_device: set[Var | Buffer] = set()  # lets that read memory, which the host cannot
    for stmt in body:
        bindings = _find_bindings((stmt,), {}) if stmt.BODIES else {}
        if not _has_grid(bindings):
            on_host = isinstance(stmt, (Alloc, View, Let, Axis, Assert)) and not any(
                reads_memory(expr) or on_device & expr.uses or expr.dtype.lanes > 1 or has_warp_call(expr)
                for expr in expressions(stmt)
            )
            if isinstance(stmt, (Let, Axis)) and not on_host:
                on_device.add(stmt.var)
            loose.append((stmt, on_host))
            continue
        own = [] if is_bound(stmt) else [stmt.where] if isinstance(stmt, Block) else expressions(stmt)
        if on_device & uses(stmt) or isinstance(stmt, While) or any(expr and reads_memory(expr) for expr in own):
            message = "this kernel is launched with, or under, a value that is read from the device's memory"
            raise Diagnostic("unsupported", message, stmt.span, help="read the value inside the kernel")
        parts += _single_blocks(loose, on_device)
        loose = []
        parts.append(Kernel((stmt,), bindings) if is_bound(stmt) else stmt)
    return parts + _single_blocks(loose, on_device)


def _single_blocks(run: list[tuple[Stmt, bool]], on_device: set[Var | Buffer]) -> list[Kernel | Stmt]:
    if all(on_host for _, on_host in run):
        return [stmt for stmt, _ in run]
    last_use: dict[Var | Buffer, int] = {}
    ties = []
    for at, (stmt, on_host) in enumerate(run):
        mentioned = NOTHING if on_host else uses(stmt) | ({stmt.var} if isinstance(stmt, (Let, Axis)) else set())
        ties.append([s for s in mentioned if s in on_device or (isinstance(s, Buffer) and s.space != "global")])
        last_use |= dict.fromkeys(ties[-1], at)
    parts: list[Kernel | Stmt] = []
    at = 0
    while at < len(run):
        start = end = at
        while at <= end:
            end = max([end, *(last_use[symbol] for symbol in ties[at])])
            at += 1
        # A declaration in the middle of a kernel goes before it, since later ones may need it too.
        parts += [stmt for stmt, on_host in run[start:at] if on_host]
        if body := tuple(stmt for stmt, on_host in run[start:at] if not on_host):
            bindings = _find_bindings(body, {})
            if not bindings and parts and isinstance(previous := parts[-1], Kernel) and not previous.bindings:
                parts[-1] = Kernel(previous.body + body, {})
            else:
                parts.append(Kernel(body, bindings))
    return parts


def _parts(body: Body) -> Iterator[Kernel | Stmt]:
    for part in divide(body):
        yield part
        for name in () if isinstance(part, Kernel) else part.BODIES:
            yield from _parts(getattr(part, name))


def kernels(body: Body) -> list[Kernel]:
    return [part for part in _parts(body) if isinstance(part, Kernel)]


def host_statements(body: Body) -> list[Stmt]:
    return [part for part in _parts(body) if isinstance(part, Stmt)]


def map_kernels(
    function: Function, change: Callable[[Kernel], Body], on_host: Callable[[Stmt], None] | None = None
) -> Function:
    """Rewrite each kernel. `on_host` is shown each host statement before the kernels that it governs."""

    def host(body: Body) -> Body:
        made: list[Stmt] = []
        changed = False
        for part in divide(body):
            if isinstance(part, Kernel):
                new, old = change(part), part.body
            else:
                if on_host:
                    on_host(part)
                new, old = (map_parts(part, None, host) if part.BODIES else part,), (part,)
            changed = changed or unless_same(old, list(new)) is not old
            made += new
        return tuple(made) if changed else body

    return replace(function, body=host(function.body))


def outer_threads(body: Body) -> tuple[list[For], Body]:
    """Return the loops over threads that enclose the whole of a body, and what is inside them."""
    nest = []
    while len(body) == 1 and type(loop := body[0]) is For and loop.thread in GPU_AXES:
        nest.append(loop)
        body = loop.body
    return nest, body


def thread_nest(kernel: Kernel) -> tuple[list[For], Body] | None:
    """Return the loops over threads and their body, if each axis has one loop and they enclose the whole kernel."""
    nest, body = outer_threads(kernel.body)
    is_whole = len({loop.thread for loop in nest}) == len(nest) and not _find_bindings(body, {})
    return (nest, body) if is_whole else None


def enclose(nest: list[For], body: Body) -> Body:
    """Put a body inside loops, given outermost first, in the place of their own."""
    for loop in reversed(nest):
        body = (replace(loop, body=unless_same(loop.body, list(body))),)
    return body
