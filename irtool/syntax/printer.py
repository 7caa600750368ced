"""Prints IR as TVM 0.27 spells it. What it prints reads back as the same IR."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple, assert_never

from irtool.diagnostics import Span
from irtool.ir import nodes as ir
from irtool.ir.build import int_value
from irtool.ir.equal import same_expr
from irtool.ir.loops import is_normalized, is_rectangular, perfect_nest
from irtool.ir.operation import Choice, Hints, Operand, Option, Selector, StatementOp
from irtool.ir.traverse import replace, walk
from irtool.ir.types import FLOAT32, INT32
from irtool.ops.pointer import CALL_TYPE, CALL_TYPES
from irtool.ops.unlinked import returned
from irtool.syntax.spelling import Speller, quote

_OWN_NAMES: Final[Mapping[object, str]] = {}


class Line(NamedTuple):
    """A printed line, the place in the user's text that it came from, and all that it gives a name to."""

    depth: int
    text: str
    span: Span | None
    names: tuple[tuple[object, str], ...] = ()


def print_module(module: ir.Module) -> str:
    return text_of(module_lines(module))


def text_of(lines: Iterable[Line], indent: str = "    ") -> str:
    return "".join([f"{indent * line.depth}{line.text}\n" for line in lines])


def print_function(function: ir.Function) -> str:
    return print_module(ir.Module(None, (function,), {}))


def module_lines(module: ir.Module, wishes: Mapping[object, str] = _OWN_NAMES) -> list[Line]:
    """`wishes` gives other names to variables, buffers, blocks and functions."""
    lines = head_lines(module)
    for function in module.functions:
        if function is not module.functions[0]:
            lines.append(Line(0, "", None))
        _Printer(lines, 1 if module.name else 0, wishes).function(function)
    return lines + tail_lines(module)


def head_lines(module: ir.Module) -> list[Line]:
    """Return what comes before a module's functions."""
    lines = [line for each in module.verbatim if each.place == "file" for line in _verbatim(each, 0)]
    if module.name:
        lines += [Line(0, "@I.ir_module", None), Line(0, f"class {module.name}:", None)]
    if module.attrs:
        lines.append(Line(1, f"I.module_attrs({Speller().value(module.attrs)})", None))
    return lines + [line for each in module.verbatim if each.place == "class" for line in _verbatim(each, 1)]


def tail_lines(module: ir.Module) -> list[Line]:
    """Return the functions that are kept as text."""
    functions = (_verbatim(each, int(bool(module.name))) for each in module.verbatim if each.place == "function")
    return [line for lines in functions for line in (Line(0, "", None), *lines)]


def _verbatim(part: ir.Verbatim, depth: int) -> list[Line]:
    return [Line(depth * bool(text), text, None) for text in part.text.split("\n")]


def _tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({listed[0]},)" if len(listed) == 1 else f"({', '.join(listed)})"


class _Printer(Speller):
    def __init__(self, lines: list[Line], depth: int, wishes: Mapping[object, str]) -> None:
        super().__init__()
        self.wishes = wishes
        self.named: tuple[tuple[object, str], ...] = ()
        self.lines = lines
        self.depth = depth
        self.loops: dict[ir.Expr, ir.For] = {}
        self.reducer: ir.Value = None
        self.pointer_types: dict[ir.Var, str] = {}
        self.threads: dict[ir.Var, str] = {}
        """The variables that several launches share, with their axes."""

    def line(self, text: str, span: Span | None) -> None:
        self.lines.append(Line(self.depth, text, span, self.named))
        self.named = ()

    def define(self, symbol: ir.Var | ir.Buffer) -> str:
        name = self.names.define(symbol, self.wishes.get(symbol, symbol.name))
        self.named += ((symbol, name),)
        return name

    def type_of(self, var: ir.Var) -> str:
        return self.pointer_types.get(var) or f"T.{var.dtype}"

    def title(self, node: ir.Function | ir.Block) -> str:
        self.named += ((node, name := self.wishes.get(node, node.name)),)
        return name

    def function(self, function: ir.Function) -> None:
        span, self.pointer_types = function.span, dict(function.pointer_types)
        options = ", ".join(f"{key}={self.value(value)}" for key, value in sorted(function.options.items()))
        self.line(f"@T.prim_func({options})" if options else "@T.prim_func", span)
        for symbol in (*function.params, *function.sizes):
            self.define(symbol)
        known: set[object] = set()
        params, matches = [], []
        for param in function.params:
            name = self.name(param)
            if isinstance(param, ir.Var):
                params.append(f"{name}: {self.type_of(param)}")
                known.add(param)
            elif _fits_signature(param):
                shape = []
                for size in param.shape:  # quotes introduce a name
                    shape.append(self.expr(size) if size.uses <= known else quote(self.expr(size)))
                    known |= size.uses
                params.append(f"{name}: T.Buffer({self.layout(param, shape, always_typed=True)})")
            else:
                handle = self.names.define(object(), f"var_{name}")
                params.append(f"{handle}: T.handle")
                matches.append(f"{name} = T.match_buffer({handle}, {self.layout(param)})")
        values = [] if function.is_linked else [each for stmt in walk(function.body) for each in returned(stmt) or ()]
        result = f" -> T.{values[0].dtype}" if values else ""
        self.line(f"def {self.title(function)}({', '.join(params)}){result}:", span)

        header = []
        if function.sizes:
            types = ", ".join(f"T.{size.dtype}()" for size in function.sizes)
            header.append(f"{self.exprs(function.sizes)} = {types}")
        if function.attrs:
            header.append(f"T.func_attr({self.value(function.attrs)})")
        statements = [] if function.is_linked else walk(function.body)
        launches = Counter((each.var, each.thread) for each in statements if isinstance(each, ir.For) and each.thread)
        self.threads = dict(launch for launch, times in launches.items() if times > 1)
        for var, axis in self.threads.items():
            dtype = f', "{var.dtype}"' * (var.dtype is not INT32)
            matches.append(f"{self.define(var)} = T.env_thread({quote(axis)}{dtype})")
        self.depth += 1
        for text in header + matches:
            self.line(text, span)
        self.body(function.body, span)

    def layout(
        self,
        buffer: ir.Buffer,
        shape: list[str] | None = None,
        always_typed: bool = False,
        data: str = "",
        scope: str = "global",
    ) -> str:
        """Spell the arguments that describe a buffer. `scope` is the one that goes without saying."""
        parts = [_tuple(shape or map(self.expr, buffer.shape))]
        if always_typed or buffer.dtype is not FLOAT32:
            parts.append(f'"{buffer.dtype}"')
        if data:
            parts.append(f"data={data}")
        if buffer.strides:
            parts.append(f"strides={_tuple(map(self.expr, buffer.strides))}")
        if buffer.offset:
            parts.append(f"elem_offset={self.expr(buffer.offset)}")
        if buffer.scope != scope:
            parts.append(f"scope={quote(buffer.scope)}")
        return ", ".join(parts + [f"{key}={self.value(value)}" for key, value in buffer.hints.items()])

    def body(self, body: ir.Body, span: Span | None) -> None:
        if not body:
            self.line("T.evaluate(0)", span)
        for stmt in body:
            self.stmt(stmt, stmt is body[-1])

    def nested(self, header: str, body: ir.Body, span: Span | None, mark: int | None = None) -> None:
        """Print an indented body. The names that it defines, and those defined since `mark`, end with it."""
        mark = self.names.mark() if mark is None else mark
        self.line(f"{header}:", span)
        self.depth += 1
        self.body(body, span)
        self.depth -= 1
        self.names.release(mark)

    def stmt(self, stmt: ir.Stmt, is_last: bool) -> None:
        span = stmt.span
        match stmt:
            case ir.Store():
                self.line(f"{self.target(stmt.target)} = {self.expr(stmt.value)}", span)
            case ir.For():
                self.loop(stmt, is_last)
            case ir.If():
                self.branch("if", stmt)
            case ir.Let(var, value):
                annotation = self.type_of(var) if stmt.boxed else f"T.let[{self.type_of(var)}]"
                self.line(f"{self.define(var)}: {annotation} = {self.expr(value)}", span)
            case ir.Alloc(buffer) if ir.SCALAR in buffer.hints:
                self.line(f"{self.define(buffer)}: T.{buffer.dtype}", span)
            case ir.Alloc():
                self.allocation(stmt)
            case ir.View(buffer):
                data = self.value(stmt.pointer or buffer.base)
                self.line(f"{self.define(buffer)} = T.decl_buffer({self.layout(buffer, data=data)})", span)
            case ir.Match():
                self.match(stmt)
            case ir.Block():
                self.block(stmt)
            case ir.Intrinsic(op):
                result = f"{self.expr(stmt.args[-1])} = " if op.has_result else ""
                self.line(f"{result}T.{op.names[0]}({', '.join(self.arguments(stmt))})", span)
            case ir.Allreduce(reducer) if reducer is not self.reducer:
                self.stmt(ir.Attr(reducer, "reduce_scope", 0, (stmt,), span), is_last)
            case ir.Allreduce(_, values, predicate, results, threads):
                operands = self.exprs((*values, predicate, *results, *threads))
                self.line(f"T.tvm_thread_allreduce(T.uint32({len(values)}), {operands})", span)
            case ir.Attr(subject, key, value, body):
                outer = self.reducer
                self.reducer = subject if key == "reduce_scope" else outer
                self.nested(f"with T.attr({self.value(subject)}, {quote(key)}, {self.value(value)})", body, span)
                self.reducer = outer
            case ir.While(condition, body):
                self.nested(f"while {self.expr(condition)}", body, span)
            case ir.Assert(condition) if stmt.is_assumed:
                self.line(f"T.assume({self.expr(condition)})", span)
            case ir.Assert(condition, message):
                text = _tuple(map(self.value, message)) if isinstance(message, tuple) else self.value(message)
                self.line(f"assert {self.expr(condition)}, {text}", span)
            case ir.Evaluate(ir.Call(args=values)) if returned(stmt) is not None:
                self.line(f"return {self.exprs(values)}".rstrip(), span)
            case ir.Evaluate(value):
                self.line(f"T.evaluate({self.value(value)})", span)
            case ir.Axis():
                self.axes((stmt,))
            case _:
                assert_never(stmt)

    def arguments(self, stmt: ir.Intrinsic[StatementOp]) -> Iterator[str]:
        args = iter(stmt.args)
        if stmt.options.get(CALL_TYPE):
            yield quote(CALL_TYPES[stmt.options[CALL_TYPE]])
        for parameter in stmt.op.parameters:
            match parameter:
                case Operand(_, "address"):
                    yield self.address(next(args))
                case Choice(name, values):
                    chosen = values[stmt.options[name]]
                    yield f"T.bool({chosen})" if isinstance(chosen, bool) else self.value(chosen)
                case Operand(_, "pointer"):
                    yield f"T.access_ptr({self.expr(next(args))}, 1, 3)"
                case Operand(name, form, _, default) if form != "result":
                    arg = next(args)
                    if not (default and same_expr(arg, default)):
                        yield f"{name}=" * bool(default) + self.expr(arg)
                case Selector(_, text):
                    yield quote(text)
                case Option(name, default, is_keyword) if (value := stmt.options[name]) != default:
                    yield f"{name}=" * is_keyword + str(bool(value) if isinstance(default, bool) else value)
                case Operand() | Option() | Hints():
                    pass
                case _:
                    assert_never(parameter)

    def match(self, stmt: ir.Match) -> None:
        """Quotes introduce the variables that it binds. After that, they go by their places in the buffer."""
        buffer, name = stmt.buffer, self.define(stmt.buffer)
        places = [(buffer.offset, "elem_offset")]
        for member, sizes in (("strides", buffer.strides), ("shape", buffer.shape)):
            places += [(size, f"{member}[{axis}]") for axis, size in enumerate(sizes)]
        is_implied = buffer.offset in stmt.binds and bool(buffer.hints.get("offset_factor"))
        for var in stmt.binds:
            if var in buffer.strides and var not in buffer.shape:
                self.names.of[var] = quote(self.define(var))
            elif not (is_implied and var is buffer.offset):  # TVM takes no quotes for these
                self.line(f"{self.define(var)} = T.{var.dtype}()", stmt.span)
        layout = self.layout(replace(buffer, offset=None) if is_implied else buffer)
        self.line(f"{name} = T.match_buffer({self.expr(stmt.region)}, {layout})", stmt.span)
        self.names.of |= {size: f"{name}.{member}" for size, member in places if size in stmt.binds}

    def allocation(self, alloc: ir.Alloc) -> None:
        buffer = alloc.buffer
        if alloc.of_block:
            call = f"T.sblock_alloc_buffer({self.layout(buffer)}"
        elif buffer.scope in ("local", "shared"):
            call = f"T.alloc_{buffer.scope}({self.layout(buffer, scope=buffer.scope)}"
        else:
            call = f"T.alloc_buffer({self.layout(buffer)}"
        annotations = f", annotations={self.value(alloc.annotations)}" if alloc.annotations else ""
        call += f", layout={self.fragment(alloc.layout)}" if alloc.layout else ""
        self.line(f"{self.define(buffer)} = {call}{annotations})", alloc.span)

    def branch(self, keyword: str, stmt: ir.If) -> None:
        self.nested(f"{keyword} {self.expr(stmt.condition)}", stmt.body, stmt.span)
        match stmt.orelse:
            case (ir.If() as chained,):
                self.branch("elif", chained)
            case (_, *_):
                self.nested("else", stmt.orelse, stmt.span)

    def loop(self, loop: ir.For, is_last: bool) -> None:
        mark = self.names.mark()
        if loop.var in self.threads:
            self.nested(f"with T.launch_thread({self.exprs((loop.var, loop.stop))})", loop.body, loop.span)
            return
        if loop.kind == "launch_thread":
            call = f"T.launch_thread({quote(loop.thread)}, {self.expr(loop.stop)})"
            if is_last:
                self.line(f"{self.define(loop.var)} = {call}", loop.span)
                self.body(loop.body, loop.span)
            else:
                self.nested(f"with {call} as {self.define(loop.var)}", loop.body, loop.span, mark)
            return
        nest = perfect_nest((loop,), _fits_grid).loops or (loop,)
        call = f"T.grid({self.exprs(each.stop for each in nest)})" if len(nest) > 1 else self.loop_range(loop)
        self.loops.update((each.var, each) for each in nest)
        self.nested(
            f"for {', '.join([self.define(each.var) for each in nest])} in {call}", nest[-1].body, loop.span, mark
        )

    def loop_range(self, loop: ir.For) -> str:
        parts = [self.expr(loop.stop)]
        if int_value(loop.start) != 0 or loop.step != 1:
            parts.insert(0, self.expr(loop.start))
        is_range = loop.kind == "serial" and not loop.annotations
        if loop.step != 1:
            parts.append(f"{'' if is_range else 'step='}{loop.step}")
        if loop.thread:
            parts.append(f"thread={quote(loop.thread)}")
        if loop.annotations:
            parts.append(f"annotations={self.value(loop.annotations)}")
        return f"{'range' if is_range else 'T.' + loop.kind}({', '.join(parts)})"

    def block(self, block: ir.Block) -> None:
        mark, span = self.names.mark(), block.span
        self.line(f"with T.sblock({quote(self.title(block))}):", span)
        self.depth += 1
        self.axes(block.axes)
        if block.where:
            self.line(f"T.where({self.expr(block.where)})", span)
        hints = {"reads": block.reads, "writes": block.writes}
        own = {declaration.buffer for declaration in block.buffers}
        hints_name_own = any(region.buffer in own for regions in hints.values() for region in regions or ())
        for declaration in block.buffers if hints_name_own else ():
            self.stmt(declaration, False)
        for name, regions in hints.items():
            if regions is not None:
                self.line(f"T.{name}({self.exprs(regions)})", span)
        if block.attrs:
            self.line(f"T.sblock_attr({self.value(block.attrs)})", span)
        for declaration in () if hints_name_own else block.buffers:
            self.stmt(declaration, False)
        if block.init:
            self.nested("with T.init()", block.init, block.init[0].span)
        self.body(block.body, span)
        self.depth -= 1
        self.names.release(mark)

    def axes(self, axes: tuple[ir.Axis, ...]) -> None:
        at = 0
        while at < len(axes):
            end = at
            while (
                end < len(axes)
                and self.is_whole_loop(axes[end])
                and all(a.value is not axes[end].value for a in axes[at:end])
            ):
                end += 1
            run = axes[at : max(end, at + 1)]
            axis = run[0]
            if len(run) > 1:
                kinds = "".join(each.kind[0].upper() for each in run)
                call = f'T.axis.remap("{kinds}", [{self.exprs(each.value for each in run)}])'
            else:
                domain = (
                    self.expr(axis.stop) if int_value(axis.start) == 0 else f"({self.exprs((axis.start, axis.stop))})"
                )
                call = f"T.axis.{axis.kind}({domain}, {self.expr(axis.value)})"
            self.line(f"{', '.join([self.define(each.var) for each in run])} = {call}", axis.span)
            at += len(run)

    def is_whole_loop(self, axis: ir.Axis) -> bool:
        loop = self.loops.get(axis.value)
        if loop is None or axis.kind not in ("spatial", "reduce"):
            return False
        return same_expr(loop.start, axis.start) and same_expr(loop.stop, axis.stop)


def _fits_grid(loop: ir.For, outer: tuple[ir.For, ...]) -> bool:
    return loop.kind == "serial" and not loop.annotations and is_normalized(loop) and is_rectangular(loop, outer)


def _fits_signature(buffer: ir.Buffer) -> bool:
    """TVM lets a signature introduce only int32 names, and only in shapes."""
    in_shape = [symbol for size in buffer.shape for symbol in size.uses]
    return all(symbol.dtype is INT32 for symbol in in_shape) and not any(
        e.uses for e in buffer.layout[len(buffer.shape) :]
    )
