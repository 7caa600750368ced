"""The work and the memory that one run of the interpreter may take.

Work is counted in runs of one statement in one thread, so a limit falls at the same place on every machine.
"""

import os
import resource
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from irtool.arith.evaluate import NotEvaluable, evaluate
from irtool.diagnostics import Diagnostic, Span
from irtool.ir.addressing import footprint
from irtool.ir.nodes import Alloc, Body, Buffer, Expr, For, Function, If, Let, Var
from irtool.ir.traverse import children, walk

MAX_ELEMENTS: Final = 1 << 27
"""Of one simulated buffer."""
RAISE_IT: Final = "if it only needs longer, raise --max-work"
_OR_RAISE: Final = ", or raise --max-work"
WHILE_SHARE: Final = 128  # of the budget: no one can tell beforehand that such a loop is too long
_OVERHEAD: Final = 1 << 11  # a statement's calls of NumPy take as long as its work for so many threads


class TooLarge(Diagnostic):
    """A run is past a limit, though nothing need be wrong with its function."""

    def __init__(self, message: str, span: Span | None, remedy: str = "") -> None:
        super().__init__("limit", message, span, help=f"try the same schedule at a smaller size{remedy}")


def require_fits(buffer: Buffer, count: int, span: Span | None, limit: int = MAX_ELEMENTS) -> None:
    if count > limit:
        raise TooLarge(f"`{buffer.name}` takes {count:,} elements here, and this backend's limit is {limit:,}", span)


def memory_limit() -> int:
    """An eighth of what the process may have is left for Python, and for arrays that do not last."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    return (machine if cap == resource.RLIM_INFINITY else min(machine, cap)) * 7 // 8


class Budget:
    def __init__(self, max_work: int) -> None:
        self.max_work = max_work
        self.of_a_while = max_work // WHILE_SHARE
        """What one run of a `while` may take."""
        self.spent = 0
        self.repeats = 1
        """How often the loops around the running statement come to it, if no branch stops them."""
        self.batches = 1.0
        """How many such batches of blocks the running launch has."""
        self._room = self._limit = memory_limit()
        self._held: dict[object, int] = {}
        self._lengths: dict[int, int] = {}

    def spend(self, statements: int, threads: int, span: Span | None) -> None:
        self.spent += statements * (threads + _OVERHEAD)
        if self.spent > self.max_work:
            raise TooLarge(f"this run has used up its {self.max_work:,} units of work", span, _OR_RAISE)

    def foresee(self, body: Body, iterations: int, threads: int, span: Span | None) -> None:
        """Refuse a loop or a launch before it starts, if all its runs together would go past the limit."""
        if id(body) not in self._lengths:
            self._lengths[id(body)] = max(1, len(walk(body)))
        work = self._lengths[id(body)] * self.repeats * iterations * (int(threads * self.batches) + _OVERHEAD)
        if work > self.max_work:
            message = f"this would take {work:,} units of work, and the limit is {self.max_work:,}"
            raise TooLarge(message, span, _OR_RAISE)

    def hold(self, owner: object, size: int, span: Span | None) -> None:
        """Count some bytes, in the place of those that their owner had."""
        self._room += self._held.get(owner, 0) - size
        self._held[owner] = size
        if self._room < 0:
            needed, limit = (f"{each / 1e6:,.0f} MB" for each in (self._limit - self._room, self._limit))
            raise TooLarge(f"this run would need at least {needed} of memory, and the limit here is {limit}", span)


def global_sizes(function: Function, scalars: Mapping[Var, float]) -> dict[Buffer, tuple[int, Span | None]]:
    """Return the length and the place of each global buffer whose size the IR shows, in any loops' last iteration."""
    found: dict[Buffer, tuple[int, Span | None]] = {}
    values = dict(scalars)

    def value_of(expr: Expr) -> int:
        return int(evaluate(expr, values))

    def visit(body: Body) -> None:
        for stmt in body:
            with suppress(NotEvaluable):
                match stmt:
                    case Alloc(buffer) if buffer.space == "global":
                        found[buffer] = max(0, value_of(footprint(buffer))) * buffer.dtype.lanes, stmt.span
                    case Let(var, value) if var.dtype.is_int:
                        values[var] = value_of(value)
                    case If():
                        visit(stmt.body if value_of(stmt.condition) else stmt.orelse)
                    case For(var, start, stop) if not stmt.thread:
                        if steps := range(value_of(start), value_of(stop), stmt.step):
                            values[var] = steps[-1]
                            visit(stmt.body)
                    case _ if stmt.BODIES:
                        visit(children(stmt))

    visit(tuple(Alloc(param, function.span) for param in function.buffer_params))
    if any(isinstance(stmt, Alloc) and stmt.buffer.space == "global" for stmt in walk(function.body)):
        visit(function.body)
    return found
