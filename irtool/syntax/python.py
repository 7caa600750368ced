"""Outlines a Python file: finds its kernels, and the constants that they use. Nothing in it is executed."""

import ast
import re
import warnings
from collections import Counter
from functools import partial
from typing import Any, Final, NamedTuple

from irtool.diagnostics import Diagnostic, Source, Span
from irtool.syntax.context import Definitions, Surroundings
from irtool.syntax.limits import MAX_NESTING
from irtool.syntax.outline import Outline, Piece, constant, outline_script, verbatim
from irtool.syntax.parser import parse
from irtool.syntax.scopes import (
    Binding,
    Definition,
    Place,
    Scopes,
    decorators_of,
    dotted_name,
    is_decorated,
    members_in,
    offset,
)
from irtool.syntax.tree import Syntax

_WORD: Final = re.compile(r"[^\W\d]\w*")
_AT: Final = re.compile(r"\s*@")
_TILELANG: Final = ("Kernel", "ClusterKernel", "Tensor", "StridedTensor")
_TVMSCRIPT: Final = ("block", "sblock", "launch_thread", "env_thread", "thread_binding", "match_buffer")
_SAVE: Final = "save the kernel's `.script()` to a file"


class _Unknown(NamedTuple):
    """A value that only running the file would give. `causes` are the names that it lacks."""

    causes: tuple[Binding, ...]


def outline_python(source: Source, definitions: Definitions) -> Outline:
    try:
        with warnings.catch_warnings(action="ignore"):
            scopes = Scopes(ast.parse(source.text))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        # A dump may be indented as a whole, or nest deeper or use newer syntax than this Python reads.
        try:
            return outline_script(source.text, definitions)
        except Diagnostic as fault:
            if fault.code != "syntax" or not (isinstance(error, SyntaxError) and error.lineno):
                raise
            if source.locate(fault.labels[0][0][0])[0] == error.lineno - 1:  # irtool says more about it
                raise
            at = source.line_start(error.lineno - 1) + (error.offset or 1) - 1
            raise Diagnostic(
                "syntax", error.msg.partition(" (detected at")[0].partition(" on line")[0], (at, at + 1)
            ) from None
    return _File(source, scopes, definitions).outline()


def _kernel_names(kernels: list[Place]) -> list[str]:
    """A name that several kernels have starts with as many of the functions and classes around it as tell it apart."""
    paths = [
        (*place.scope.path, place.statement.name if isinstance(place.statement, Definition) else "")
        for place in kernels
    ]
    names = [path[-1] for path in paths]
    for parts in range(2, max(map(len, paths), default=0) + 1):
        times = Counter(names)
        names = ["_".join(path[-parts:]) if times[name] > 1 else name for name, path in zip(names, paths, strict=True)]
    times = Counter(names)
    return [
        f"{name}_line{place.statement.lineno - 1}" if times[name] > 1 else name
        for name, place in zip(names, kernels, strict=True)
    ]


class _File:
    def __init__(self, source: Source, scopes: Scopes, definitions: Definitions) -> None:
        self.source = source
        self.scopes = scopes
        self.definitions = definitions
        self._values: dict[ast.AST, object] = {}

    def outline(self) -> Outline:
        kernels = self.scopes.kernels
        outline = Outline(functions=self._pieces(dict(zip(_kernel_names(kernels), kernels, strict=True))))
        relax = [place for place in self.scopes.members if is_decorated(place.statement, "function")]
        classes = {place.scope for place in kernels or relax if place.scope.is_class}
        if len(classes) == 1:
            outline.name = next(iter(classes)).path[-1]
        for place in (place for place in self.scopes.members if place.scope in classes):
            match place.statement:
                case ast.Expr(ast.Call() as call) if outline.name and dotted_name(call).endswith(".module_attrs"):
                    outline.attrs.append(self._piece(place))
                case ast.Expr(call) | ast.Assign(_, call) if outline.name:
                    outline.keep(dotted_name(call), self._piece(place).text, in_class=True)
                case ast.FunctionDef(name) if place in relax:
                    outline.others.append(verbatim(name, self._piece(place).text, "function"))
        for bindings in self.scopes.outermost.bindings.values() if outline.others else ():
            if value := bindings[-1].value:
                outline.keep(dotted_name(value), self._piece(bindings[-1].place).text, in_class=False)
        return outline

    def _pieces(self, kernels: dict[str, Place]) -> dict[str, Piece]:
        pieces = {name: self._piece(place) for name, place in kernels.items()}
        typed = {
            name: place.statement
            for name, place in kernels.items()
            if isinstance(place.statement, ast.FunctionDef) and self._is_tilelang(place.statement)
        }
        if not typed:
            return pieces
        from irtool.syntax.frontend.kernels import translated

        return translated(self.source, self.scopes, self.definitions, typed, pieces)

    def _is_tilelang(self, kernel: ast.FunctionDef) -> bool:
        """Tell whether a kernel is in TileLang's own language, which only becomes TVMScript when it is printed."""
        members = members_in(kernel)
        if not (is_decorated(kernel, "prim_func") and members.isdisjoint(_TILELANG)):
            return True
        # Its launch may be in a macro.
        macros = {
            each.func.id for each in ast.walk(kernel) if isinstance(each, ast.Call) and isinstance(each.func, ast.Name)
        }
        return ".Kernel(" in self.source.text and bool(macros - {"range", "float"}) and members.isdisjoint(_TVMSCRIPT)

    def _piece(self, place: Place) -> Piece:
        statement = place.statement
        decorators = decorators_of(statement)
        first = min([statement.lineno, *(each.lineno for each in decorators)])
        while decorators and first > 2 and not _AT.match(self.source.text, self.source.line_start(first - 1)):
            first -= 1  # a decorator may start on a line after its `@`
        # The source's text has a line before the file's first.
        span = (self.source.line_start(first - 1) - 1, self.source.line_start(statement.end_lineno or first))
        return Piece(partial(self._read, place, span), self.source.text[slice(*span)])

    def _read(self, place: Place, span: Span) -> tuple[Syntax, Surroundings]:
        statement = place.statement
        try:
            syntax = parse(self.source.text, span)[0]
        except Diagnostic as fault:
            if fault.code == "syntax":  # Python has read it
                fault.code, fault.help = "unsupported", f"this is Python that irtool never runs: {_SAVE}"
            raise
        assigned = {
            name.id
            for each in ast.walk(statement)
            if isinstance(each, ast.Assign)
            for target in each.targets
            for name in (target.elts if isinstance(target, ast.Tuple | ast.List) else [target])
            if isinstance(name, ast.Name)
        }
        words = set(_WORD.findall(self.source.text, *span)) - assigned  # a size in quotes has names too
        outside, unknown = self._surroundings(words, place, 0)
        return syntax, outside._replace(refusal=partial(self._refusal, unknown, statement))

    def _surroundings(self, names: set[str], place: Place, depth: int) -> tuple[Surroundings, dict[str, _Unknown]]:
        constants, type_vars, unknown = dict[str, object](), [], {}
        for name in sorted(names):
            if (binding := self.scopes.find(name, place)) is None:
                continue
            if binding.value and dotted_name(binding.value).endswith("TypeVar"):
                type_vars.append(name)
            elif (given := self.definitions.take(name)) is not None:
                constants[name] = given
            elif isinstance(value := self._value(binding, depth), _Unknown):
                unknown[name] = value
            else:
                constants[name] = value
        return Surroundings(constants, tuple(type_vars), self.definitions), unknown

    def _value(self, binding: Binding, depth: int) -> object:
        if binding.value is None or depth > MAX_NESTING:
            return _Unknown((binding,))
        if binding.node not in self._values:
            self._values[binding.node] = _Unknown((binding,))  # while it is being found, and if it is not
            outside, unknown = self._surroundings(set(_operands(binding.value)), binding.place, depth + 1)
            causes = dict.fromkeys(cause for each in unknown.values() for cause in each.causes)
            if causes and not any(isinstance(each, ast.Call | ast.Attribute) for each in ast.walk(binding.value)):
                self._values[binding.node] = _Unknown(tuple(causes))
            elif not causes:
                try:
                    (line,) = parse(Source("", f"({ast.unparse(binding.value)})").text)
                    if (value := constant(line.parts, outside)) is not None:
                        self._values[binding.node] = value
                except (Diagnostic, RecursionError, ValueError):
                    pass  # it is more than arithmetic
        return self._values[binding.node]

    def _refusal(self, unknown: dict[str, _Unknown], kernel: ast.stmt, name: str, span: Span) -> Diagnostic | None:
        head = name.partition(".")[0]
        if head not in unknown:
            return None
        cause = unknown[head].causes[0]
        also = [(self._span(cause.node), f"`{cause.name}` comes from here")]
        if self.source.text.startswith("(", span[1]):
            message = f"`{name}` is Python code, which irtool never runs"
            return Diagnostic("unsupported", message, span, also=also, help=_SAVE)
        own = {each.id for each in ast.walk(kernel) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        own |= {each.arg for each in ast.walk(kernel) if isinstance(each, ast.arg)}
        lacking = [each.name for each in unknown[head].causes] if head == name else [name]
        lacking += [
            each.name
            for used in _operands(kernel)
            if used in unknown and used not in own
            for each in unknown[used].causes
        ]
        options = " ".join(f"-D {each}=VALUE" for each in dict.fromkeys(lacking))
        message = f"this kernel depends on the Python variable `{lacking[0]}`"
        advice = f"irtool never runs the file: give a number or a type's name with {options}"
        return Diagnostic("type", message, span, also=also, help=advice)

    def _span(self, node: Any) -> Span:
        """Return the first word of a node."""
        start = offset(self.source, node.lineno, node.col_offset)
        word = _WORD.match(self.source.text, start)
        return start, word.end() if word else start + 1


def _operands(node: ast.AST) -> dict[str, None]:
    """Return the names whose own values are used, not their members or their results, in the order of the text."""
    nodes = list(ast.walk(node))
    owners = {
        each.func if isinstance(each, ast.Call) else each.value
        for each in nodes
        if isinstance(each, ast.Call | ast.Attribute)
    }
    names = [each for each in nodes if isinstance(each, ast.Name) and each not in owners]
    return dict.fromkeys(each.id for each in sorted(names, key=lambda each: (each.lineno, each.col_offset)))
