"""What the reader knows while it is inside one function: the names in scope, and how `T` is spelled."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from irtool.diagnostics import Diagnostic, Span, count, suggest
from irtool.ir.nodes import Access, Expr, For, Var
from irtool.ir.operation import StatementOp
from irtool.ir.types import DType
from irtool.syntax.limits import MAX_NESTING, too_nested
from irtool.syntax.tree import Syntax


class Definitions:
    """The values of `-D`. Each is for a name from outside a function, or else for a symbolic size."""

    def __init__(self, values: Mapping[str, float | str]) -> None:
        self._values = values
        self.taken: set[str] = set()

    def take(self, name: str) -> float | str | None:
        self.taken.add(name)
        return self._values.get(name)


class Surroundings(NamedTuple):
    """What a function sees of its file. `refusal` explains the use of a name whose value only Python knows."""

    constants: Mapping[str, object]
    type_vars: tuple[str, ...]
    definitions: Definitions
    refusal: Callable[[str, Span], Diagnostic | None] = lambda _name, _span: None


class Context:
    """`result_of` gives the type of a call of a dotted name, if that is one of the module's functions."""

    def __init__(
        self,
        prefix: str,
        outside: Surroundings,
        type_params: Iterable[str] = (),
        result_of: Callable[[str], DType | None] = lambda _name: None,
    ) -> None:
        self.result_of = result_of
        self.is_linked = True
        self.untyped: list[Diagnostic] = []
        """The refusals of the builtins whose types are not known. They stand in for the type errors around them."""
        self.pointer_types: dict[Var, str] = {}
        self.prefixes = ("T.", prefix)
        self.outside = outside
        self.type_vars = {*outside.type_vars, *type_params}
        self.names: dict[str, Any] = dict(outside.constants)
        self.faults: list[Diagnostic] = []
        """The mistakes that reading has gone on after."""
        self.sizes: list[Var] = []
        self.matched_sizes: set[Var] = set()
        """What was declared as a size, but has turned out to be bound by the matches that name it."""
        self.loops: dict[Expr, For] = {}
        self.axis_terms: dict[Expr, int] = {}
        """How long each axis is once the axes that it is bound to are written out."""
        self.lines: list[Syntax] = []
        self.depth = 0
        self.omitted: list[Span] = []
        """Where the text stands for a layout that it does not give."""
        self.hoist: Callable[[Syntax, list[StatementOp]], Access] | None = None
        """Reads an operation that has effects and a result, where statements can stand before it."""
        self.pointee: Callable[[Syntax], Access] | None = None
        """Likewise, reads a pointer as the element that it points at."""
        self._shadowed: list[list[tuple[str, Any]]] = [[]]

    def builtin(self, syntax: Syntax) -> str:
        """Return "axis.remap" for `T.axis.remap` or a call of it, and nothing for anything else."""
        if syntax.kind == "call":
            syntax = syntax.parts[0]
        if syntax.kind == "name":
            name: str = syntax.parts
            for prefix in self.prefixes:
                if name.startswith(prefix):
                    return name[len(prefix) :].removeprefix("tirx.")
        return ""

    def mentions(self, name: str) -> bool:
        """Tell whether a dotted name stands anywhere in the function."""
        return name in names_in(self.lines)

    def define(self, name: Syntax, meaning: object) -> None:
        self._shadowed[-1].append((plain_name(name), self.names.get(name.parts)))
        self.names[name.parts] = meaning

    def new_size(self, name: str, dtype: DType) -> Var:
        """Declare a symbolic size for the whole function."""
        size = self.names[name] = Var(name, dtype)
        self.sizes.append(size)
        return size

    @contextmanager
    def scope(self, span: Span, levels: int = 1) -> Iterator[None]:
        if len(self._shadowed) + levels > MAX_NESTING:
            raise too_nested(span)
        self._shadowed += [[] for _ in range(levels)]
        try:
            yield
        finally:
            for name, meaning in reversed(self._shadowed[-1]):
                if meaning is None:
                    self.names.pop(name, None)
                else:
                    self.names[name] = meaning
            del self._shadowed[-levels:]


def names_in(syntax: Syntax | list[Syntax]) -> Iterator[str]:
    stack: list[object] = [syntax]
    while stack:
        part = stack.pop()
        if isinstance(part, Syntax) and part.kind == "name":
            yield part.parts
        elif isinstance(part, tuple | list):
            stack += reversed(part)


def is_string(syntax: Syntax) -> bool:
    return syntax.kind == "literal" and isinstance(syntax.parts, str)


def plain_name(syntax: Syntax) -> str:
    if syntax.kind != "name" or "." in syntax.parts:
        raise Diagnostic("syntax", "expected a name", syntax.span)
    name: str = syntax.parts
    return name


def items(syntax: Syntax) -> list[Syntax]:
    """Return the items of a tuple or a list. Anything else is its own only item."""
    return syntax.parts if syntax.kind == "sequence" else [syntax]


def positional(call: Syntax) -> list[Syntax]:
    """Return a call's arguments, less the `dtype=` that old TVMScript wanted on every call."""
    given: list[Syntax] = call.parts[1]
    for argument in given:
        if argument.kind == "keyword" and argument.parts[0] != "dtype":
            raise Diagnostic("type", f"`{call.parts[0].parts}` has no parameter `{argument.parts[0]}`", argument.span)
    return [argument for argument in given if argument.kind != "keyword"]


def arguments(call: Syntax, parameters: str, required: int) -> dict[str, Syntax]:
    """Match a call's arguments with parameters, given as names between spaces. `None` counts as left out."""
    callee, given = call.parts
    names = parameters.split()
    bound: dict[str, Syntax] = {}
    for position, argument in enumerate(given):
        if argument.kind == "keyword":
            name, value = argument.parts
            if name not in names:
                message = f"`{callee.parts}` has no parameter `{name}`"
                raise Diagnostic("type", message, argument.span, help=suggest(name, names))
        elif position < len(names):
            name, value = names[position], argument
        else:
            raise Diagnostic("type", f"`{callee.parts}` takes {count(len(names), 'argument')} at most", argument.span)
        if name in bound:
            raise Diagnostic("type", f"`{name}` is given twice", argument.span)
        if value.kind != "name" or value.parts != "None":
            bound[name] = value
    for name in names[:required]:
        if name not in bound:
            raise Diagnostic("type", f"`{callee.parts}` needs its `{name}`", call.span)
    return bound
