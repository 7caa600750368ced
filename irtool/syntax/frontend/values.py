"""What a name may stand for, beside Python's own numbers, strings and containers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from irtool.diagnostics import Diagnostic, Span
from irtool.syntax.tree import Syntax

SAVE: Final = "save the kernel's `.script()` to a file"
_ALIASES: Final = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "boolean": "bool",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "uint": "uint32",
    "ulong": "uint64",
}


class Type(str):
    """A data type. As in TileLang, it equals its name."""

    def __new__(cls, name: str) -> Type:
        return super().__new__(cls, _ALIASES.get(name, name))


@dataclass(eq=False)
class Block:
    """The statements of a function, a loop or a branch. What it declares has no value once it is closed."""

    depth: int
    lines: list[Syntax] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    is_open: bool = True


@dataclass(eq=False)
class Term:
    """An expression that has its value only when the kernel runs. `block` declares its innermost variable."""

    syntax: Syntax
    block: Block
    size: int


Scalar: TypeAlias = Term | int


@dataclass(eq=False)
class Element(Term):
    tensor: Tensor
    indices: tuple[Scalar, ...]


@dataclass(eq=False)
class Variable(Term):
    """One that was bound to an element keeps that as its `origin`, where a tile operation starts."""

    origin: Element | None = None


@dataclass(eq=False)
class Pointer(Term):
    """`A.data`."""

    tensor: Tensor


@dataclass(eq=False)
class TensorType:
    shape: tuple[Scalar, ...]
    dtype: Type
    scope: str = "global"
    strides: tuple[Scalar, ...] = ()


@dataclass(eq=False)
class Tensor:
    name: str
    type: TensorType
    block: Block


@dataclass(eq=False)
class Region:
    """`A[i, 0:n]`. One that `is_named` was assigned, so its elements may have changed since."""

    tensor: Tensor
    starts: tuple[Scalar, ...]
    extents: tuple[Scalar, ...]
    span: Span
    is_named: bool = False


@dataclass(eq=False)
class Reference:
    """A macro's parameter of the type `T.Ref`: to assign it is to store to the caller's element."""

    element: Element


@dataclass(frozen=True)
class Imported:
    """A module or a member of one, by its full name. TileLang's language is `T`, and a builtin has no module."""

    path: str


@dataclass(eq=False)
class Function:
    """A function of the file, with its `node`, or a method of a value."""

    name: str
    call: Callable[[list[Any], dict[str, Any]], Any]
    node: ast.AST | None = None
    environment: Environment | None = None


@dataclass(eq=False)
class Frame:
    """What follows `for ... in`, or `with`. Assigned, or alone on a line, it holds for the rest of its block.

    `enter` takes names for its variables, and gives their values.
    """

    keyword: Literal["for", "with"]
    enter: Callable[[list[str]], AbstractContextManager[Any]]


class Layout:
    """It never changes what a kernel computes, so nothing is known of it."""


@dataclass(eq=False)
class Unknown:
    """A value that only running the file would give, because of a `fault` or because it comes from outside."""

    name: str
    span: Span
    fault: Diagnostic | None = None


class Missing(Diagnostic):
    """The use of an unknown value. `options` are all that -D has yet to give."""

    def __init__(self, unknown: Unknown, span: Span, options: list[str]) -> None:
        name, fault = unknown.name, unknown.fault
        origin = (fault.labels[0][0], fault.message) if fault else (unknown.span, f"`{name}` comes from here")
        flags = " ".join(f"-D {each}=VALUE" for each in dict.fromkeys([name, *options]))
        advice = f"irtool never runs the file: give its value with {flags}" + f", or {SAVE}" * bool(fault)
        message = f"this kernel depends on the Python variable `{name}`"
        super().__init__("type", message, span, also=[origin] * (origin[0] != span), help=advice)
        self.unknown = unknown


class Assignment(NamedTuple):
    """`block` is the loop or the branch that it was made in."""

    value: Any
    block: Block | None = None


@dataclass(eq=False)
class Environment:
    """The names of one call of a function, or of the file.

    Where it `is_traced`, in a kernel or a macro, `if`, `for` and assignments become statements of the kernel. Where
    it `takes_definitions`, on the way from the file to the kernel, -D replaces what is assigned, but for `parameters`.
    """

    parent: Environment | None = None
    is_traced: bool = False
    takes_definitions: bool = False
    names: dict[str, Assignment] = field(default_factory=dict)
    parameters: frozenset[str] = frozenset()

    def find(self, name: str) -> Assignment | None:
        scope: Environment | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        return scope.names[name] if scope else None


def parts_of(*values: Any) -> Iterator[Any]:
    """Yield some values, and all that their containers hold. A list may hold itself, so this may never end."""
    stack = list(values)
    while stack:
        yield (value := stack.pop())
        if isinstance(value, list | tuple | set | dict):
            stack += value
        if isinstance(value, dict):
            stack += value.values()


def describe(value: Any) -> str:
    match value:
        case Term():
            return "a value of the running kernel"
        case Tensor(name):
            return f"the buffer `{name}`"
        case Imported(path):
            return f"`{path}`"
        case Frame(keyword):
            return f"what follows `{keyword}`"
        case None:
            return "None"
    kind = type(value).__name__.lower()
    return f"{'an' if kind[0] in 'aeiou' else 'a'} {kind}"
