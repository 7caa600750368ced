"""What a file holds, before any function is read: its functions, and the names that each sees around it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import field
from functools import cache, partial
from textwrap import dedent
from typing import Final, Literal, NamedTuple

from irtool.diagnostics import Diagnostic, Span, together
from irtool.ir.nodes import Verbatim
from irtool.ir.records import record
from irtool.syntax import expressions as read
from irtool.syntax.context import Context, Definitions, Surroundings, items, plain_name
from irtool.syntax.limits import require_small
from irtool.syntax.parser import parse
from irtool.syntax.tree import Syntax

# Its decorators, its first line, and then the lines that are empty, lie deeper, or close a bracket.
_FUNCTION: Final = (
    r"(?m)\n([ \t]*)@[\w.]*\b{}\b.*(?:\n(?:\1@.*|[ \t]*(?:#.*)?$))*+\n\1def[ \t]+(\w+).*"
    r"(?:\n(?:\1[ \t)\]].*|[ \t]*(?:#.*)?$))*+"
)
_NOT_TIR: Final = (".module_global_infos", ".ExternFunc", ".load_json")


class Piece(NamedTuple):
    """`read` gives a statement. It is put off, so that the functions that nobody asks for cannot fail."""

    read: Callable[[], tuple[Syntax, Surroundings]]
    text: str


@record
class Outline:
    name: str | None = None
    functions: dict[str, Piece] = field(default_factory=dict)
    attrs: list[Piece] = field(default_factory=list)
    """The calls of `I.module_attrs`."""
    others: list[Verbatim] = field(default_factory=list)
    """Relax functions, and what only they need."""
    type_vars: list[Verbatim] = field(default_factory=list)

    def keep(self, called: str, text: str, in_class: bool) -> bool:
        """Keep the text of a statement that calls a dotted name, and tell so, if a Relax function may need it."""
        if called.endswith("TypeVar"):
            self.type_vars.append(verbatim(text.partition("=")[0].strip(), text, "file"))
        elif called.endswith(_NOT_TIR):
            self.others.append(verbatim("", text, "class" if in_class else "file"))
        return called.endswith(("TypeVar", *_NOT_TIR))


def verbatim(
    name: str, text: str, place: Literal["file", "class", "function"], fault: Diagnostic | None = None
) -> Verbatim:
    """The comments that follow it are not part of it."""
    lines = text.strip("\n").split("\n")
    while len(lines) > 1 and lines[-1].lstrip()[:1] in ("", "#"):
        lines.pop()
    return Verbatim(name, dedent("\n".join(lines)), place, fault)


def callee(syntax: Syntax) -> str:
    """Return the dotted name in `a.b` or `a.b(...)`."""
    syntax = syntax.parts[0] if syntax.kind == "call" else syntax
    return syntax.parts if syntax.kind == "name" else ""


def constant(syntax: Syntax, outside: Surroundings) -> object:
    """Read the value of a name that is assigned outside any function."""
    return require_small(read.data(Context("T.", outside._replace(type_vars=())), syntax), syntax.span)


def _without(text: str, functions: list[re.Match[str]]) -> str:
    """Put `pass` in the place of some functions. All else stays at its offset."""
    parts, done = [], 0
    for each in functions:
        parts += [text[done : each.start()], f"\n{each[1]}pass".ljust(len(each[0]))]
        done = each.end()
    return "".join([*parts, text[done:] or "\n"])


def _raise(fault: Diagnostic) -> tuple[Syntax, Surroundings]:
    raise fault


def _parsed(text: str, outline: Outline) -> tuple[list[Syntax], str]:
    """Return the statements and the text that are left without Relax functions, and those with wrong syntax."""
    relax = list(re.finditer(_FUNCTION.format("function"), text)) if ".function" in text else []
    outline.others += [verbatim(each[2], each[0], "function") for each in relax]
    text, faults = _without(text, relax), dict[re.Match[str], Diagnostic]()
    try:
        return parse(text), text
    except Diagnostic as fault:
        if (first := fault).code == "limit":
            raise
    functions = list(re.finditer(_FUNCTION.format("prim_func"), text))
    for each in functions:
        try:
            parse(text, (each.start(), min(each.end() + 1, len(text))))
        except Diagnostic as fault:
            faults[each], outline.functions[each[2]] = fault, Piece(partial(_raise, fault), each[0])
    if len({each[2] for each in functions}) == len(functions):
        with suppress(Diagnostic):
            return parse(rest := _without(text, list(faults))), rest
    raise together([first, *faults.values()])


def is_printed(text: str) -> bool:
    """Tell whether a text starts as TVM's printer starts it."""
    return text.startswith(("\n# from tvm.script import", "\n# from typing import"))


def outline_printed(text: str, definitions: Definitions) -> Outline | None:
    """Outline a module as TVM prints it, and parse no function yet. Of a build's dumps, few functions change.

    Return None if anything but declarations of sizes stands around the functions.
    """
    functions = list(re.finditer(_FUNCTION.format("prim_func"), text))
    rest, own = _without(text, functions), Definitions({})
    with suppress(Diagnostic):
        outline = outline_script(rest, own)
        if not (own.taken or outline.functions) and len({each[2] for each in functions}) == len(functions):
            outside = Surroundings({}, tuple(each.name for each in outline.type_vars), definitions)

            def parsed(function: re.Match[str]) -> tuple[Syntax, Surroundings]:
                return parse(text, (function.start(), min(function.end() + 1, len(text))))[0], outside

            outline.functions = {each[2]: Piece(cache(partial(parsed, each)), each[0]) for each in functions}
            return outline
    return None


def outline_script(text: str, definitions: Definitions) -> Outline:
    """Outline a file of TVMScript alone."""
    outline, spans = Outline(), dict[str, Span]()
    statements, text = _parsed(text, outline)
    constants: dict[str, object] = {}
    type_vars: list[str] = []

    def start(line: Syntax) -> int:
        first = line.parts[0][0] if line.kind in ("function", "module") and line.parts[0] else line
        return text.rfind("\n", 0, first.span[0])

    def assign(target: Syntax, value: Syntax) -> None:
        is_pairwise = target.kind == "sequence" and len(target.parts) == len(items(value))
        pairs = zip(target.parts, items(value), strict=True) if is_pairwise else [(target, value)]
        outside, found = Surroundings(constants, (), definitions), {}
        for name, each in pairs:
            given = definitions.take(plain_name(name))
            found[name.parts] = constant(each, outside) if given is None else given
        constants.update(found)

    def piece(line: Syntax, own: str) -> Piece:
        outside = Surroundings(dict(constants), tuple(type_vars), definitions)
        return Piece(lambda: (line, outside), own)

    def visit(lines: list[Syntax], last: int, in_class: bool) -> None:
        for line, end in zip(lines, [*map(start, lines[1:]), last], strict=False):
            (kind, span, parts), own = line, text[start(line) : end]
            called = callee(parts[1] if kind == "assign" else parts) if kind in ("assign", "expression") else ""
            if kind == "function":
                if (earlier := spans.setdefault(parts[1], span)) is not span or parts[1] in outline.functions:
                    raise Diagnostic("illegal", f"`{parts[1]}` is defined twice", span, also=[(earlier, "first here")])
                outline.functions[parts[1]] = piece(line, own)
            elif kind == "module":
                if outline.name:
                    raise Diagnostic("unsupported", "a .tir file may hold only one module", span)
                outline.name = parts[1]
                visit(parts[2], end, in_class=True)
            elif outline.keep(called, own, in_class):
                type_vars.extend([plain_name(parts[0])] if kind == "assign" and called.endswith("TypeVar") else [])
            elif kind == "assign" and not in_class:
                assign(*parts)
            elif kind == "expression" and in_class and parts.kind == "call" and called.endswith(".module_attrs"):
                outline.attrs.append(piece(line, own))
            elif kind != "nothing" and not (kind == "expression" and parts.kind == "literal"):
                advice = "only in a file named *.py is other code skipped"
                raise Diagnostic("unsupported", "this statement is outside any function", span, help=advice)

    visit(statements, len(text), in_class=False)
    return outline
