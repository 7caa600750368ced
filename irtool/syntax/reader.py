"""Reads a file's functions as they are written, each when it is first asked for. Nothing in the text is executed."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Final

from irtool.diagnostics import Diagnostic, Source, Span, UsageError, count, locate, located_in, suggest, together
from irtool.ir.nodes import Attrs, Body, Buffer, Function, Module, Value, Var, Verbatim
from irtool.ir.traverse import body_uses
from irtool.ir.types import HANDLE, INT32, DType, find_dtype
from irtool.ir.verify import Verifier
from irtool.syntax import buffers, unlinked
from irtool.syntax import expressions as read
from irtool.syntax.context import Context, Definitions, Surroundings, arguments, items, plain_name
from irtool.syntax.limits import MAX_BYTES
from irtool.syntax.outline import Outline, callee, is_printed, outline_printed, outline_script, verbatim
from irtool.syntax.parameter_names import with_authors_names
from irtool.syntax.statements import StatementReader, size_type
from irtool.syntax.tree import Syntax

_LAUNCH: Final = r"\n[ \t]+with \w+\.Kernel\("  # only TileLang's Python has it


class Script:
    def __init__(self, source: Source, definitions: Definitions) -> None:
        self.source = source
        with located_in(source):
            self._outline = _outline(source, definitions)
        self.texts = {name: piece.text for name, piece in self._outline.functions.items()}
        """Of each TIR function."""
        self.relax = [each for each in self._outline.others if each.place == "function"]
        self._read: dict[str, Function | Diagnostic] = {}
        self._omitted: list[Span] = []

    def function(self, name: str) -> Function:
        if name not in self._read:
            try:
                syntax, outside = self._outline.functions[name].read()
                self._read[name] = _function(name, syntax, outside, self._result_of, self._omitted)
            except Diagnostic as fault:
                locate([fault], self.source)
                self._read[name] = fault
        if isinstance(found := self._read[name], Diagnostic):
            raise found
        return found

    def _result_of(self, dotted: str) -> DType | None:
        owner, _, name = dotted.rpartition(".")
        if owner not in ("", "cls", self._outline.name) or not (owner or name in self.texts):
            return None
        result = self._outline.functions[name].read()[0].parts[4] if name in self.texts else None
        return (result and find_dtype(callee(result).rpartition(".")[2])) or INT32

    def module(self, functions: list[Function], faults: dict[str, Diagnostic], is_whole: bool) -> Module:
        """Return some functions as a module. If that `is_whole`, it keeps the text of all that is not TIR."""
        outline, notes, attrs = self._outline, self.source.notes, dict[str, Value]()
        kept: list[Verbatim] = [*outline.type_vars * bool(self.relax), *outline.others] if is_whole else []
        with located_in(self.source):
            for line, outside in (piece.read() for piece in outline.attrs):
                attrs |= read.attributes(Context("T.", outside), arguments(line.parts, "attrs", 1)["attrs"])
        if kept:
            parts = [count(len(self.relax), "Relax function")] * bool(self.relax)
            parts += ["the metadata"] * (len(outline.others) > len(self.relax))
            notes.append(f"{self.source.name}: passed over {' and '.join(parts)}, since irtool reads only TIR")
        if self._omitted:
            notes.append(f"{self.source.place(self._omitted[0][0])} omits a layout, so irtool infers its own")
        kept += [verbatim(name, self.texts[name], "function", fault) for name, fault in faults.items()]
        return Module(outline.name, tuple(functions), attrs, self.source, tuple(kept))


def require_function(name: str, names: Collection[str]) -> str:
    if name not in names:
        advice = suggest(name, names) or f"there are {', '.join(list(names)[:8])}"
        raise UsageError(f"there is no function `{name}`: {advice}")
    return name


def _outline(source: Source, definitions: Definitions) -> Outline:
    if len(source.text) > MAX_BYTES:
        raise Diagnostic("limit", f"{source.name} is longer than {MAX_BYTES >> 20} MB", None)
    if (
        is_printed(source.text)
        and ".Kernel(" not in source.text
        and (found := outline_printed(source.text, definitions))
    ):
        return found
    if source.name.endswith(".py") or (".Kernel(" in source.text and re.search(_LAUNCH, source.text)):
        from irtool.syntax.python import outline_python

        return outline_python(source, definitions)
    return outline_script(source.text, definitions)


@contextmanager
def _collected(faults: list[Diagnostic]) -> Iterator[None]:
    try:
        yield
    except Diagnostic as fault:
        faults.append(fault)


def _function(
    name: str, syntax: Syntax, outside: Surroundings, result_of: Callable[[str], DType | None], omitted: list[Span]
) -> Function:
    decorators, _, type_params, signature, _, lines = syntax.parts
    if len(decorators) != 1 or not callee(decorators[0]).endswith(".prim_func"):
        advice = "its one decorator must be `@T.prim_func`"
        raise Diagnostic("unsupported", f"`{name}` is not a TIR function", syntax.span, help=advice)
    context = Context(callee(decorators[0]).removesuffix("prim_func"), outside, map(plain_name, type_params), result_of)
    options: dict[str, Value] = {}
    if decorators[0].kind == "call":
        given = arguments(decorators[0], "func private check_well_formed s_tir persistent", 0)
        options = {key: read.data(context, value) for key, value in given.items()}

    context.lines = lines
    params = _parameters(context, signature, lines)
    reader = StatementReader(context, params, lines, modern=bool(options.get("s_tir")))
    body: Body = ()
    with _collected(context.faults):
        body = reader.body(lines)
    body = reader.free.hoisted((*reader.root.buffers, *body))
    attrs: Attrs = reader.attrs
    if not reader.modern and (reader.has_blocks or any(key.startswith("tir.") for key in attrs)):
        options["s_tir"] = True
        attrs = {f"tirx{key[3:]}" if key.startswith("tir.") else key: value for key, value in attrs.items()}
    sizes = tuple(size for size in context.sizes if size not in context.matched_sizes or size in body_uses(body))
    pointer_types = tuple(context.pointer_types.items())
    function = Function(name, tuple(params), sizes, attrs, options, body, syntax.span, context.is_linked, pointer_types)
    with _collected(context.faults):
        Verifier().verify(function)
    if context.faults:
        raise together(_fairly(fault, context.untyped) for each in context.faults for fault in (each, *each.others))
    omitted += context.omitted
    return with_authors_names(function, [each.parts for each, _ in signature]) if reader.is_tilelang else function


def _fairly(fault: Diagnostic, untyped: list[Diagnostic]) -> Diagnostic:
    """A type error around a builtin that irtool does not know may be irtool's."""
    start, end = fault.labels[0][0] if fault.code == "type" and fault.labels else (0, 0)
    return next((each for each in untyped if start <= each.labels[0][0][0] < end), fault)


def _parameters(
    context: Context, signature: list[tuple[Syntax, Syntax | None]], lines: list[Syntax]
) -> list[Var | Buffer]:
    """Read the signature. A shape may name a later parameter, or a size that the body declares."""
    params: dict[str, Var | Buffer] = {}
    shaped: list[tuple[Syntax, Syntax]] = []
    for name, annotation in signature:
        if plain_name(name) in params:
            raise Diagnostic("illegal", f"there are two parameters named `{name.parts}`", name.span)
        if annotation is None:
            advice = 'for example `A: T.Buffer((16,), "float32")` or `n: T.int32`'
            raise Diagnostic("type", f"the parameter `{name.parts}` has no type", name.span, help=advice)
        is_buffer = annotation.kind in ("call", "index") and context.builtin(annotation.parts[0]) == "Buffer"
        params[name.parts] = var = Var(name.parts, HANDLE if is_buffer else read.dtype_named(context, annotation))
        if is_buffer:
            shaped.append((name, annotation))
        else:
            context.define(name, var)
        if text := unlinked.pointer_type(context, annotation):
            context.pointer_types[var] = text
    for line in lines:
        if line.kind == "assign":
            for name, value in zip(items(line.parts[0]), items(line.parts[1]), strict=False):
                if (dtype := size_type(context, value)) and not isinstance(context.names.get(plain_name(name)), Var):
                    context.new_size(name.parts, dtype)
    for name, annotation in shaped:
        params[name.parts] = buffers.parameter(context, name.parts, annotation)
        context.define(name, params[name.parts])
    return list(params.values())
