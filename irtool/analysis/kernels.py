"""Divides a function into kernels and the host code around them, and finds each kernel's launch shape.

A loop bound to `blockIdx`, or a launch, is a kernel. What lies outside those and is not a declaration runs as one
block: of one thread if it binds none. Neighbours of that kind share a kernel if they share on-chip memory.
"""

from collections.abc import Callable, Iterator
from typing import Final

from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir.equal import same_expr
from irtool.ir.loops import LoopNest, perfect_nest
from irtool.ir.nodes import (
    NOTHING,
    Alloc,
    Assert,
    Axis,
    Block,
    Body,
    Buffer,
    Const,
    Expr,
    For,
    Function,
    Let,
    Stmt,
    Symbols,
    Var,
    View,
    While,
    node,
)
from irtool.ir.traverse import (
    body_uses,
    children,
    expressions,
    has_warp_call,
    map_parts,
    own_expressions,
    reads_memory,
    replace,
    substitute,
    unless_same,
    uses,
)

THREAD_AXES: Final = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
BLOCK_AXES: Final = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
GPU_AXES: Final = (*BLOCK_AXES, *THREAD_AXES)
HOST: Final = "host"
"""The scope of a scalar that the host keeps. No kernel can reach it."""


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
        return body_uses(self.body)

    def extent(self, axis: str) -> Expr:
        """Return how many threads or blocks are launched along an axis: what its widest loop needs."""
        first, *rest = [self.width(loop) for loop in self.bindings.get(axis, ())] or [build.ONE]
        for other in rest:
            first = first if same_expr(first, other) else build.binary("max", first, other)
        return first

    def width(self, loop: For) -> Expr:
        """Return a bound loop's extent as the host computes it, with the kernel's own lets written out."""
        if type(loop.stop) is Const or self.body[0] is loop:
            return loop.stop
        return _with_lets_written_out(loop.stop, loop, self.body) or loop.stop

    def varies(self, axis: str) -> bool:
        return build.int_value(self.extent(axis)) != 1

    def thread_variables(self) -> dict[Var, str]:
        """Return the variables that tell a block's threads apart, each with its axis."""
        axes = [axis for axis in self.bindings if axis in THREAD_AXES and self.varies(axis)]
        return {loop.var: axis for axis in axes for loop in self.bindings[axis]}


def _with_lets_written_out(expr: Expr, place: Stmt, body: Body) -> Expr | None:
    """Substitute the lets that are in scope at a statement. Return None if that is not in the body."""
    for at, stmt in enumerate(body):
        found = expr if stmt is place else _with_lets_written_out(expr, place, children(stmt)) if stmt.BODIES else None
        if found:
            for let in reversed(body[:at]):
                found = substitute(found, {let.var: let.value}) if isinstance(let, (Let, Axis)) else found
            return found
    return None


def is_bound(stmt: Stmt) -> bool:
    """Tell whether a statement is a loop over real threads or blocks. Virtual threads are ordinary loops."""
    return type(stmt) is For and stmt.thread in GPU_AXES


def is_serial_loop(stmt: Stmt) -> bool:
    """Tell whether a statement is a loop whose iterations one thread runs."""
    return isinstance(stmt, (For, While)) and not is_bound(stmt)


def is_launch(stmt: Stmt) -> bool:
    return type(stmt) is For and stmt.kind == "launch_thread" and stmt.thread in GPU_AXES


def _find_bindings(body: Body, found: dict[str, list[For]], around: tuple[str, ...] = ()) -> dict[str, list[For]]:
    for stmt in body:
        if type(stmt) is For and stmt.thread in GPU_AXES:
            if build.int_value(stmt.start) != 0 or (build.int_value(stmt.stop) or 0) < 0:
                raise Diagnostic("unsupported", "a loop over threads must count up from 0", stmt.span)
            if has_warp_call(stmt.stop):
                raise Diagnostic("unsupported", "a number of threads cannot come from a warp's lanes", stmt.span)
            if stmt.thread not in around:
                found.setdefault(stmt.thread, []).append(stmt)
            _find_bindings(stmt.body, found, (*around, stmt.thread))
        elif stmt.BODIES:
            _find_bindings(stmt.body if type(stmt) is Block else children(stmt), found, around)
    return found


def _has_grid(bindings: dict[str, list[For]]) -> bool:
    return any(axis in BLOCK_AXES or loops[0].kind == "launch_thread" for axis, loops in bindings.items())


def launches_a_grid(stmt: Stmt) -> bool:
    return _has_grid(_find_bindings((stmt,), {}))


def is_on_host(symbol: object) -> bool:
    return isinstance(symbol, Buffer) and symbol.space == HOST


def _needs_device(expr: Expr) -> bool:
    return (reads_memory(expr) and any(type(s) is Buffer and s.space != HOST for s in expr.uses)) or has_warp_call(expr)


def _steers(stmt: Stmt) -> bool:
    return type(stmt) not in (Let, Axis) and any(map(is_on_host, uses(stmt)))


def divide(body: Body) -> list[Kernel | Stmt]:
    """Divide one body of host code. A statement that comes back may hold more kernels in its own bodies."""
    parts: list[Kernel | Stmt] = []
    unbound: list[tuple[Stmt, bool]] = []
    on_device: set[Var | Buffer] = set()  # lets that read memory, which the host cannot
    for stmt in body:
        bindings = _find_bindings((stmt,), {}) if stmt.BODIES else {}
        if not (_has_grid(bindings) or _steers(stmt)):
            on_host = isinstance(stmt, (Alloc, View, Let, Axis, Assert)) and not any(
                _needs_device(expr) or on_device & expr.uses or expr.dtype.lanes > 1 for expr in expressions(stmt)
            )
            if isinstance(stmt, (Let, Axis)) and not on_host:
                on_device.add(stmt.var)
            unbound.append((stmt, on_host))
            continue
        own = [] if is_bound(stmt) else own_expressions(stmt)
        is_unknown = (on_device and on_device & uses(stmt)) or any(map(_needs_device, own))
        if is_unknown or (isinstance(stmt, While) and not _steers(stmt)):
            message = "this kernel is launched with, or under, a value that is read from the device's memory"
            raise Diagnostic("unsupported", message, stmt.span, help="read the value inside the kernel")
        parts += _single_blocks(unbound, on_device)
        unbound = []
        parts.append(Kernel((stmt,), bindings) if is_bound(stmt) else stmt)
    return parts + _single_blocks(unbound, on_device)


def _single_blocks(run: list[tuple[Stmt, bool]], on_device: set[Var | Buffer]) -> list[Kernel | Stmt]:
    if all(on_host for _, on_host in run):
        return [stmt for stmt, _ in run]
    last_use: dict[Var | Buffer, int] = {}
    shared_symbols = []
    for at, (stmt, on_host) in enumerate(run):
        mentioned = NOTHING if on_host else uses(stmt) | ({stmt.var} if isinstance(stmt, (Let, Axis)) else set())
        shared_symbols.append(
            [s for s in mentioned if s in on_device or (isinstance(s, Buffer) and s.space != "global")]
        )
        last_use |= dict.fromkeys(shared_symbols[-1], at)
    parts: list[Kernel | Stmt] = []
    at = 0
    while at < len(run):
        start = end = at
        while at <= end:
            end = max([end, *(last_use[symbol] for symbol in shared_symbols[at])])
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


def outer_threads(body: Body) -> LoopNest:
    """Return the loops over threads that enclose the whole of a body."""
    return perfect_nest(body, lambda loop, _: is_bound(loop))


def thread_nest(kernel: Kernel) -> LoopNest | None:
    """Return the loops over threads, if each axis has one and they enclose the whole kernel."""
    nest = outer_threads(kernel.body)
    is_whole = len({loop.thread for loop in nest.loops}) == len(nest.loops) and not _find_bindings(nest.body, {})
    return nest if is_whole else None
