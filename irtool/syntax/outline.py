"""What a file holds, before any function is read: its functions, and the names that each sees around it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from irtool.diagnostics import Diagnostic, Span
from irtool.syntax import expressions as read
from irtool.syntax.context import Context, Definitions, Surroundings, items, plain_name
from irtool.syntax.limits import require_small
from irtool.syntax.tree import Syntax

Piece: TypeAlias = Callable[[], tuple[Syntax, Surroundings]]
"""Gives a statement. It is put off, so that the functions that nobody asks for cannot fail."""


@dataclass
class Outline:
    name: str | None = None
    functions: dict[str, Piece] = field(default_factory=dict)
    attrs: list[Piece] = field(default_factory=list)
    """The calls of `I.module_attrs`."""


def callee(syntax: Syntax) -> str:
    """Return the dotted name in `a.b` or `a.b(...)`."""
    syntax = syntax.parts[0] if syntax.kind == "call" else syntax
    return syntax.parts if syntax.kind == "name" else ""


def constant(syntax: Syntax, outside: Surroundings) -> object:
    """Read the value of a name that is assigned outside any function."""
    return require_small(read.data(Context("T.", outside._replace(type_vars=())), syntax), syntax.span)


def outline_script(lines: list[Syntax], definitions: Definitions) -> Outline:
    """Outline a file of TVMScript alone, in which nothing is skipped."""
    outline, spans = Outline(), dict[str, Span]()
    constants: dict[str, object] = {}
    type_vars: list[str] = []

    def assign(target: Syntax, value: Syntax) -> None:
        is_pairwise = target.kind == "sequence" and len(target.parts) == len(items(value))
        pairs = zip(target.parts, items(value), strict=True) if is_pairwise else [(target, value)]
        outside, found = Surroundings(constants, (), definitions), {}
        for name, each in pairs:
            given = definitions.take(plain_name(name))
            found[name.parts] = constant(each, outside) if given is None else given
        constants.update(found)

    def piece(line: Syntax) -> Piece:
        return partial(lambda *parts: parts, line, Surroundings(dict(constants), tuple(type_vars), definitions))

    def visit(lines: list[Syntax], in_class: bool) -> None:
        for line in lines:
            kind, span, parts = line
            if kind == "function":
                if (earlier := spans.setdefault(parts[1], span)) is not span:
                    raise Diagnostic("illegal", f"`{parts[1]}` is defined twice", span, also=[(earlier, "first here")])
                outline.functions[parts[1]] = piece(line)
            elif kind == "module":
                if outline.name:
                    raise Diagnostic("unsupported", "a .tir file may hold only one module", span)
                outline.name = parts[1]
                visit(parts[2], in_class=True)
            elif kind == "assign" and callee(parts[1]).endswith("TypeVar"):
                type_vars.append(plain_name(parts[0]))
            elif kind == "assign" and not in_class:
                assign(*parts)
            elif kind == "expression" and in_class and parts.kind == "call" and callee(parts).endswith(".module_attrs"):
                outline.attrs.append(piece(line))
            elif kind != "nothing" and not (kind == "expression" and parts.kind == "literal"):
                advice = "only in a file named *.py is other code skipped"
                raise Diagnostic("unsupported", "this statement is outside any function", span, help=advice)

    visit(lines, in_class=False)
    return outline
