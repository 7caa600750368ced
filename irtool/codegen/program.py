"""An emitted file, with what a caller must know of it."""

from typing import Final, NamedTuple

from irtool.analysis.accesses import written
from irtool.codegen.dialect import Dialect
from irtool.diagnostics import Diagnostic
from irtool.ir.nodes import Assert, Buffer, Expr, Function, Stmt, Var, node
from irtool.ir.traverse import needed_scalars
from irtool.syntax.printer import Line, text_of

INDENT: Final = "  "


@node
class Launch:
    """How to start a kernel. Its expressions are the host's."""

    name: str
    arguments: tuple[Var | Buffer, ...]
    grid: tuple[Expr, ...]
    block: tuple[Expr, ...]
    shared_bytes: Expr
    """Of dynamic shared memory."""
    static_bytes: int


@node
class Entry:
    """What stands for a function: its name, and the type of each parameter.

    In CUDA, `launches` holds each kernel under its first statement. In C, the entry returns the number of the one
    of `assertions` that fails, from 1.
    """

    name: str
    parameters: dict[Var | Buffer, str]
    launches: dict[Stmt, Launch]
    assertions: list[Assert]


class Piece(NamedTuple):
    """The text of some functions, and what it needs at the top of its file. It holds no IR."""

    definitions: list[str]
    types: list[str]
    kernels: list[list[Line]]
    functions: list[list[Line]]
    has_workspace: bool = False


@node
class Program:
    lines: list[Line]
    entries: list[Entry]

    @property
    def text(self) -> str:
        return text_of(self.lines, INDENT)


def paragraphs(*parts: str | list[Line]) -> list[Line]:
    """Put a blank line between parts, but for those that are empty."""
    lines: list[Line] = []
    for part in filter(None, parts):
        if isinstance(part, str):
            part = [Line((len(text) - len(text.lstrip())) // 2, text.lstrip(), None) for text in part.split("\n")]
        lines += [Line(0, "", None), *part]
    return lines[1:]


def new_entry(function: Function, dialect: Dialect, name: str) -> Entry:
    """Return an entry that takes the function's parameters, then its symbolic sizes."""
    stored = written(function.body)
    parameters: dict[Var | Buffer, str] = {}
    for symbol in (*function.params, *needed_scalars(function)):
        if isinstance(symbol, Var) and symbol.dtype.lanes > 1:
            raise Diagnostic("unsupported", f"the parameter `{symbol.name}` is a vector", function.span)
        kind = dialect.type(symbol.dtype)
        parameters[symbol] = kind if isinstance(symbol, Var) else f"{'const ' * (symbol not in stored)}{kind}*"
    return Entry(name, parameters, {}, [])
