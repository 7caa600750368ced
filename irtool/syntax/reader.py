"""Reads a file's text into a module. Nothing in the text is executed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from irtool.diagnostics import MAX_FAULTS, Diagnostic, Source, Span, UsageError, located_in, suggest, together
from irtool.ir.nodes import Attrs, Body, Buffer, Function, Module, Value, Var
from irtool.ir.types import HANDLE
from irtool.ir.verify import Verifier
from irtool.syntax import buffers
from irtool.syntax import expressions as read
from irtool.syntax.context import Context, Definitions, Surroundings, arguments, items, plain_name
from irtool.syntax.limits import MAX_BYTES
from irtool.syntax.outline import Outline, callee, outline_script
from irtool.syntax.parser import parse
from irtool.syntax.statements import StatementReader, size_type
from irtool.syntax.tree import Syntax


def read_module(source: Source, only: str | None, definitions: Definitions, or_sole: bool = False) -> Module:
    """Read every function, or `only` one. With `or_sole`, a file's sole function is read whatever its name."""
    with located_in(source):
        outline = _outline(source, definitions)
        names = list(outline.functions)
        if not names:
            advice = "a function starts with `@T.prim_func`"
            raise Diagnostic("syntax", f"{source.name} holds no function", (0, 0), help=advice)
        if only and not (or_sole and len(names) == 1):
            names = [require_function(only, names)]
        attrs: dict[str, Value] = {}
        for line, outside in (piece() for piece in outline.attrs):
            attrs |= read.attributes(Context("T.", outside), arguments(line.parts, "attrs", 1)["attrs"])
        functions, faults, omitted = list[Function](), list[Diagnostic](), list[Span]()
        for name in names:
            with _collected(faults):
                functions.append(_function(name, *outline.functions[name](), omitted))
            if len(faults) >= MAX_FAULTS:
                break
        if faults:
            first = together(faults)
            if functions and _is_python(source):
                first.notes.append(f"`--function {functions[0].name}` reads only that kernel")
            raise first
        if omitted:
            source.notes.append(f"{source.place(omitted[0][0])} omits a layout, so irtool infers its own")
        return Module(outline.name, tuple(functions), attrs, source)


def require_function(name: str, names: Collection[str]) -> str:
    if name not in names:
        advice = suggest(name, names) or f"there are {', '.join(list(names)[:8])}"
        raise UsageError(f"there is no function `{name}`: {advice}")
    return name


def _is_python(source: Source) -> bool:
    return source.name.endswith(".py")


def _outline(source: Source, definitions: Definitions) -> Outline:
    if len(source.text) > MAX_BYTES:
        raise Diagnostic("limit", f"{source.name} is longer than {MAX_BYTES >> 20} MB", None)
    if _is_python(source):
        from irtool.syntax.python import outline_python

        return outline_python(source, definitions)
    return outline_script(parse(source), definitions)


@contextmanager
def _collected(faults: list[Diagnostic]) -> Iterator[None]:
    try:
        yield
    except Diagnostic as fault:
        faults.append(fault)


def _function(name: str, syntax: Syntax, outside: Surroundings, omitted: list[Span]) -> Function:
    decorators, _, type_params, signature, lines = syntax.parts
    if len(decorators) != 1 or not callee(decorators[0]).endswith(".prim_func"):
        advice = "its one decorator must be `@T.prim_func`"
        raise Diagnostic("unsupported", f"`{name}` is not a TIR function", syntax.span, help=advice)
    context = Context(callee(decorators[0]).removesuffix("prim_func"), outside, map(plain_name, type_params))
    options: dict[str, Value] = {}
    if decorators[0].kind == "call":
        given = arguments(decorators[0], "func private check_well_formed s_tir persistent", 0)
        options = {key: read.data(context, value) for key, value in given.items()}

    params = _parameters(context, signature, lines)
    reader = StatementReader(context, params, lines, modern=bool(options.get("s_tir")))
    body: Body = ()
    with _collected(context.faults):
        body = reader.body(lines)
    body = (*reader.root.buffers, *body)
    attrs: Attrs = reader.attrs
    if not reader.modern and (reader.has_blocks or any(key.startswith("tir.") for key in attrs)):
        options["s_tir"] = True
        attrs = {f"tirx{key[3:]}" if key.startswith("tir.") else key: value for key, value in attrs.items()}
    function = Function(name, tuple(params), tuple(context.sizes), attrs, options, body, syntax.span)
    with _collected(context.faults):
        Verifier().verify(function)
    if context.faults:
        raise together(context.faults)
    omitted += context.omitted
    return function


def _parameters(
    context: Context, signature: list[tuple[Syntax, Syntax | None]], lines: list[Syntax]
) -> list[Var | Buffer]:
    """Read the signature. A shape may name a later parameter, or a size that the body declares."""
    params: dict[str, Var | Buffer] = {}
    shaped: list[tuple[Syntax, Syntax]] = []
    for position, (name, annotation) in enumerate(signature):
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
            context.define(name, buffers.Handle(position) if var.dtype is HANDLE else var)
    for line in lines:
        if line.kind == "assign":
            for name, value in zip(items(line.parts[0]), items(line.parts[1]), strict=False):
                if (dtype := size_type(context, value)) and not isinstance(context.names.get(plain_name(name)), Var):
                    context.new_size(name.parts, dtype)
    for name, annotation in shaped:
        params[name.parts] = buffers.parameter(context, name.parts, annotation)
        context.define(name, params[name.parts])
    return list(params.values())
