"""Reads a file's text into a module. Nothing in the text is executed."""

from irtool.diagnostics import Diagnostic, Source, Span, located_in
from irtool.ir.nodes import Attrs, Buffer, Function, Module, Value, Var
from irtool.ir.types import HANDLE
from irtool.ir.verify import Verifier
from irtool.syntax import buffers
from irtool.syntax import expressions as read
from irtool.syntax.context import Context, arguments, items, plain_name
from irtool.syntax.parser import parse
from irtool.syntax.statements import StatementReader, size_type
from irtool.syntax.tree import Syntax


def read_module(source: Source) -> Module:
    with located_in(source):
        reader = _ModuleReader()
        reader.read(parse(source), in_class=False)
        if not reader.functions:
            advice = "a function starts with `@T.prim_func`"
            raise Diagnostic("syntax", f"{source.name} holds no function", (0, 0), help=advice)
        if reader.omitted:
            source.notes.append(f"{source.place(reader.omitted[0][0])} omits a layout, so irtool infers its own")
        return Module(reader.name, tuple(reader.functions.values()), reader.attrs, source)


def _callee(syntax: Syntax) -> str:
    """Return the dotted name in `a.b` or `a.b(...)`."""
    syntax = syntax.parts[0] if syntax.kind == "call" else syntax
    return syntax.parts if syntax.kind == "name" else ""


class _ModuleReader:
    def __init__(self) -> None:
        self.name: str | None = None
        self.functions: dict[str, Function] = {}
        self.attrs: dict[str, Value] = {}
        self.type_vars: list[str] = []
        self.omitted: list[Span] = []
        self.constants: dict[str, Value] = {}

    def read(self, lines: list[Syntax], in_class: bool) -> None:
        for kind, span, parts in lines:
            if kind == "function":
                function = _function(Syntax(kind, span, parts), self.type_vars, self.constants, self.omitted)
                if earlier := self.functions.get(function.name):
                    message = f"`{function.name}` is defined twice"
                    raise Diagnostic("illegal", message, span, also=[(earlier.span, "first here")])
                self.functions[function.name] = function
            elif kind == "module":
                if self.name:
                    raise Diagnostic("unsupported", "a file may hold only one module", span)
                self.name = parts[1]
                self.read(parts[2], in_class=True)
            elif kind == "assign" and _callee(parts[1]).endswith("TypeVar"):
                self.type_vars.append(plain_name(parts[0]))
            elif kind == "assign" and not in_class:
                self.constants[plain_name(parts[0])] = read.data(Context("T.", (), self.constants), parts[1])
            elif (
                kind == "expression" and in_class and parts.kind == "call" and _callee(parts).endswith(".module_attrs")
            ):
                self.attrs |= read.attributes(Context("T.", (), self.constants), arguments(parts, "attrs", 1)["attrs"])
            elif kind != "nothing" and not (kind == "expression" and parts.kind == "literal"):
                advice = "a file holds `@T.prim_func` functions, bare or in one `@I.ir_module` class"
                raise Diagnostic("unsupported", "this statement is outside any function", span, help=advice)


def _function(syntax: Syntax, type_vars: list[str], constants: Attrs, omitted: list[Span]) -> Function:
    decorators, name, type_params, signature, lines = syntax.parts
    if len(decorators) != 1 or not _callee(decorators[0]).endswith(".prim_func"):
        advice = "its one decorator must be `@T.prim_func`"
        raise Diagnostic("unsupported", f"`{name}` is not a TIR function", syntax.span, help=advice)
    context = Context(
        _callee(decorators[0]).removesuffix("prim_func"), [*type_vars, *map(plain_name, type_params)], constants
    )
    options: dict[str, Value] = {}
    if decorators[0].kind == "call":
        given = arguments(decorators[0], "func private check_well_formed s_tir persistent", 0)
        options = {key: read.data(context, value) for key, value in given.items()}

    params = _parameters(context, signature, lines)
    reader = StatementReader(context, params, lines, modern=bool(options.get("s_tir")))
    body = reader.body(lines)
    body = (*reader.root.buffers, *body)
    attrs: Attrs = reader.attrs
    if not reader.modern and (reader.has_blocks or any(key.startswith("tir.") for key in attrs)):
        options["s_tir"] = True
        attrs = {f"tirx{key[3:]}" if key.startswith("tir.") else key: value for key, value in attrs.items()}
    function = Function(name, tuple(params), tuple(context.sizes), attrs, options, body, syntax.span)
    Verifier().verify(function)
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
