"""Checks each pass's preconditions. Text carries no history, so they are judged from the IR."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from irtool.analysis.kernels import Kernel, is_bound, is_launch, kernels, thread_nest
from irtool.analysis.pending import front_ends
from irtool.diagnostics import Diagnostic, Span
from irtool.ir.loops import LoopNest
from irtool.ir.nodes import Allreduce, Block, For, Function, Stmt
from irtool.ir.traverse import walk
from irtool.passes.registry import DEFAULT_CHAIN
from irtool.reduction.blocks import find_reductions
from irtool.target.devices import CPU, Target


class TooEarly(Diagnostic):
    def __init__(self, needed: str, span: Span | None, label: str) -> None:
        advice = f"put {needed} earlier in --passes; `irtool passes` shows the default order"
        super().__init__("illegal", f"must come after {needed}", span, label, help=advice)


@contextmanager
def running(subject: str) -> Iterator[None]:
    """Say what it is that came too early."""
    try:
        yield
    except TooEarly as error:
        error.message = f"{subject} {error.message}"
        raise


def require_front_ends(pending: Mapping[str, Stmt], before: str | None = None) -> None:
    """`pending` holds those that have work. A user's own pass depends on none, and barrier buffers only on jumps."""
    if before is None or before in DEFAULT_CHAIN:
        earlier = DEFAULT_CHAIN[: DEFAULT_CHAIN.index(before) if before else None]
        for name in ("lower-jumps",) if before == "lower-shared-barrier" else earlier:
            if name in pending:
                raise TooEarly(name, pending[name].span, "this is left to it")


def require_thread_reductions_lowered(function: Function) -> None:
    for reduction in find_reductions(function):
        if reduction.crosses_threads:
            raise TooEarly("lower-cross-thread-reduction", reduction.block.span, "this block reduces across threads")


def require_inits_lowered(function: Function) -> None:
    require_thread_reductions_lowered(function)
    for stmt in walk(function.body):
        if type(stmt) is Block and stmt.init:
            raise TooEarly("lower-init-block", stmt.span, "this block has a T.init()")


def require_blocks_lowered(function: Function) -> None:
    for stmt in walk(function.body):
        if type(stmt) is Block:
            require_inits_lowered(function)
            raise TooEarly("lower-blocks", stmt.span, "this is still a block")


def require_allreduces_lowered(function: Function) -> None:
    for stmt in walk(function.body):
        if isinstance(stmt, (Block, Allreduce)):
            require_blocks_lowered(function)
            raise TooEarly("lower-thread-allreduce", stmt.span, "this is still an allreduce")


def require_thread_nest(kernel: Kernel) -> LoopNest:
    nest = thread_nest(kernel)
    if nest is None:
        raise TooEarly("lift-thread-binding", kernel.span, "this kernel's thread loops are not yet one nest around it")
    return nest


def require_launches(function: Function) -> None:
    require_allreduces_lowered(function)
    for stmt in walk(function.body):
        if type(stmt) is For and stmt.thread and not is_launch(stmt):
            is_lifted = is_bound(stmt) and all(map(thread_nest, kernels(function.body)))
            raise TooEarly(
                "insert-barriers" if is_lifted else "lift-thread-binding", stmt.span, "this is not yet a launch"
            )


def require_lowered(function: Function, target: Target) -> None:
    """Refuse to emit a function that the chosen passes left unfinished."""
    with running("emitting"):
        require_front_ends(front_ends(function))
        require_launches(function)
        for stmt in walk(function.body) if target == CPU else ():
            if is_launch(stmt):
                raise TooEarly("serialize-threads", stmt.span, "this is still a launch")
