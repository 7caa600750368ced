"""What the calls from one entry function share."""

from collections.abc import Callable
from typing import NamedTuple

from irtool.diagnostics import Diagnostic, Source, Span
from irtool.ir.nodes import Buffer, Function, Var


class WrongCall(Diagnostic):
    """Operands that do not suit what is called. No compiler checks these as it builds its IR."""

    def __init__(self, message: str, span: Span | None) -> None:
        super().__init__("type", message, span)


class Definition(NamedTuple):
    function: Function
    source: Source | None


class Program:
    """`find` gives the function of a name, if there is one."""

    def __init__(self, find: Callable[[str], Definition | None], home: Source | None) -> None:
        self.find = find
        self.home = home
        self.kernels: list[Function] = []
        self.sizes: list[Var] = []
        self.lifted: dict[Var, Buffer] = {}
        """The buffers that stand for handle parameters."""
        self.passed: set[Buffer] = set()
        """The memory that kernels are given."""
        self.freed: set[Buffer] = set()
        self.inlined = 0
        """The statements so far."""
