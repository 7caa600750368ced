"""Reads the statements of one function."""

import re
from dataclasses import field

from irtool.diagnostics import MAX_FAULTS, Diagnostic, Span, count
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.bounds import TILELANG_ROOT
from irtool.ir.records import record
from irtool.ir.traverse import replace, substitute, uses
from irtool.ir.types import HANDLE, INT32, DType, find_dtype
from irtool.ops.composite import Composite
from irtool.ops.control import JUMPS
from irtool.ops.unlinked import RETURN
from irtool.syntax import barrier_lists, buffers, tiles, unlinked
from irtool.syntax import expressions as read
from irtool.syntax.coercion import convert, typed
from irtool.syntax.composites import composite
from irtool.syntax.context import Context, arguments, items, names_in, plain_name, positional
from irtool.syntax.free_buffers import FreeBuffers
from irtool.syntax.intrinsics import Hoisting, intrinsic
from irtool.syntax.limits import require_small
from irtool.syntax.lines import Assignments, nested
from irtool.syntax.loops import block_axes, bounds, loop_nest, stepped_loop, thread_axis
from irtool.syntax.tree import Syntax

_AXIS_NAME = re.compile(r"(blockIdx|threadIdx)_([xyz])")
_OPENERS = ("launch_thread", "attr")  # written without `with`, these hold for the rest of the body


@record
class _Header:
    """The parts of a block that are written as if they were statements of its body."""

    axes: list[ir.Axis] = field(default_factory=list)
    where: list[ir.Expr] = field(default_factory=list)
    hints: dict[str, tuple[ir.Access, ...]] = field(default_factory=dict)
    attrs: dict[str, ir.Value] = field(default_factory=dict)
    buffers: list[ir.Alloc | ir.Match] = field(default_factory=list)
    init: ir.Body = ()


@record
class _Thread:
    """What `T.env_thread` returns, and the variable that its launches share."""

    tag: str
    var: ir.Var | None = None


def size_type(context: Context, syntax: Syntax) -> DType | None:
    """Return the type in `T.int32()` or `T.var("int32")`, which declare a symbolic size."""
    if syntax.kind != "call":
        return None
    name = context.builtin(syntax)
    if name == "var":
        return read.dtype_named(context, arguments(syntax, "dtype", 1)["dtype"])
    return find_dtype(name) if all(argument.kind == "keyword" for argument in syntax.parts[1]) else None


def _is_sliced(syntax: Syntax) -> bool:
    return syntax.kind == "index" and any(part.kind == "slice" for part in syntax.parts[1])


class StatementReader:
    """`modern` says that the function is marked `s_tir=True`, under which some older spellings changed meaning."""

    def __init__(self, context: Context, params: list[ir.Var | ir.Buffer], lines: list[Syntax], modern: bool) -> None:
        self.context = context
        self.params = params
        self.lines = lines
        self.modern = modern
        self.attrs: dict[str, ir.Value] = {}
        self.has_blocks = any(
            line.kind == "with" and context.builtin(line.parts[0]) in ("block", "sblock") for line in nested(lines)
        )
        self.is_tilelang = False
        self._assignments = Assignments(lines)
        self._reducer: ir.Reducer | None = None
        self._launched: dict[ir.Var, str] = {}
        self._axes: list[str] = []
        """Of the launches around the line being read."""
        self.free = FreeBuffers(context, lines)
        self._hoisting = Hoisting(context)
        context.hoist, context.pointee = self._hoisting.result_of, self._hoisting.pointee
        self.root = _Header()
        """The block that is implied around the whole function."""
        self._innermost = self.root

    def body(self, lines: list[Syntax], header: _Header | None = None) -> ir.Body:
        """Read some lines. After a mistake, go on with the next, unless it may need a name that was not defined."""
        context, made, hoisting = self.context, list[ir.Stmt](), self._hoisting
        outer = len(hoisting.pending)
        for at, (kind, span, parts) in enumerate(lines):
            try:
                if kind == "declare" and parts[2] and context.builtin(parts[2]) == "launch_thread_idx":
                    return (*made, *self._tile_thread(parts[0], parts[2], lines[at + 1 :], span))
                if kind in ("expression", "assign"):
                    target, value = parts if kind == "assign" else (None, parts)
                    if context.builtin(value) in _OPENERS and value.kind == "call":
                        return (*made, *hoisting.before(self._with(value, target, lines[at + 1 :], span, None), outer))
                new = self._statement(lines, at, header)
                if kind == "for" and isinstance(new[0], ir.For):
                    new = tiles.with_early_lets(context, made, self._layouts(), new[0])
                made += hoisting.before(new, outer) if len(hoisting.pending) > outer else new
            except Diagnostic as fault:
                if fault.code == "limit" or len(context.faults) >= MAX_FAULTS:
                    raise
                context.faults.append(fault)
                context.depth, hoisting.pending[outer:] = 0, []
                if kind == "declare" or (kind == "assign" and parts[0].kind != "index"):
                    break
                if kind == "expression" and context.builtin(parts) in _OPENERS:
                    break
        return tuple(made)

    def _statement(self, lines: list[Syntax], at: int, header: _Header | None) -> ir.Body:
        context, (kind, span, parts) = self.context, lines[at]
        if kind == "assign" and parts[0].kind == "index":
            return (self._store(read.expect(context, parts[0], ir.Access, "an element of a buffer"), parts[1], span),)
        if kind in ("assign", "declare"):
            return self._assign(lines, at, header)
        if kind == "expression":
            return self._command(parts, header, lines is self.lines)
        if kind == "with":
            return self._with(parts[0], parts[1], parts[2], span, header)
        if kind == "for":
            return (self._for(parts[0], parts[1], parts[2], span),)
        if kind == "if":
            return (ir.If(self._condition(parts[0]), self._scoped(parts[1], span), self._scoped(parts[2], span), span),)
        if kind == "while":
            return (ir.While(self._condition(parts[0]), self._scoped(parts[1], span), span),)
        if kind == "assert":
            message = read.data(context, parts[1]) if parts[1] else ""
            return (ir.Assert(self._condition(parts[0]), message, span),)
        if kind == "jump":
            return (JUMPS[parts](span=span),)
        if kind == "return":
            values = (read.expression(context, parts),) if parts else ()
            return (ir.Evaluate(unlinked.made(context, RETURN, values, INT32), span),)
        if kind != "nothing":
            raise Diagnostic("unsupported", f"a {kind} inside a function is not supported", span)
        return ()

    def _condition(self, syntax: Syntax) -> ir.Expr:
        test = read.expression(self.context, syntax)
        return build.binary("!=", test, 0) if test.dtype.is_int else test

    def _scoped(self, lines: list[Syntax], span: Span, *names: tuple[Syntax, object]) -> ir.Body:
        with self.context.scope(span, max(1, len(names))):
            for name, meaning in names:
                self.context.define(name, meaning)
            return self.body(lines)

    def _store(self, place: ir.Access, value: Syntax, span: Span) -> ir.Stmt:
        if (ops := read.statement_ops(self.context, value)) and ops[0].has_result:
            pending = len(self._hoisting.pending)
            stmt = intrinsic(self.context, value, ops, lambda _: place)
            if place.buffer.scope == "local" and place.dtype is stmt.target.dtype:
                return replace(stmt, span=span)
            del self._hoisting.pending[pending:]  # the call is read again, as a part of an expression
        if value.kind == "call" and isinstance(op := read.spelled_operator(self.context.builtin(value)), Composite):
            return ir.Store(place, composite(self.context, op, place, value), span)
        return ir.Store(place, convert(read.operand(self.context, value), place.dtype, value.span), span)

    def _for(self, names: list[Syntax], call: Syntax, lines: list[Syntax], span: Span) -> ir.Stmt:
        if stepped := stepped_loop(self.context, names, call, span):
            loop, index = stepped
            return replace(loop, body=(index, *self._scoped(lines, span, (names[0], index.var))))
        nest = loop_nest(self.context, names, call, span)
        body = self._scoped(lines, span, *zip(names, (loop.var for loop in nest), strict=True))
        for loop in reversed(nest):
            body = (replace(loop, body=body),)
        return body[0]

    # `with`, and the calls that may stand in for it

    def _with(
        self, call: Syntax, name: Syntax | None, lines: list[Syntax], span: Span, header: _Header | None
    ) -> ir.Body:
        context = self.context
        builtin = context.builtin(call) if call.kind == "call" else ""
        if builtin in ("sblock", "block"):
            return (tiles.with_safe_values(self._block(call, lines, span)),)
        if builtin == "init" and header:
            header.init += self._scoped(lines, span)
            return ()
        if builtin == "launch_thread":
            return (self._launch(call, name, lines, span),)
        if builtin == "attr":
            return self._attr(call, lines, span)
        bound = arguments(call, "value type_annotation var", 1) if builtin == "LetStmt" else {}
        if "var" in bound and isinstance(context.names.get(plain_name(bound["var"])), buffers.Pointer):
            # Up to 0.1.9, TileLang uses a TMA descriptor after the let that makes it.
            return *self._let(bound["var"], None, bound["value"], span), *self._scoped(lines, span)
        with context.scope(span):
            if bound:
                declared = self._let(name or bound.get("var", call), bound.get("type_annotation"), bound["value"], span)
            elif name and builtin in ("allocate", "decl_buffer"):
                declared = self._declare(name, call, None, False) or ()
            else:
                read.value(context, call)
                raise Diagnostic("syntax", "this cannot follow `with`", call.span)
            return (*declared, *self.body(lines))

    def _block(self, call: Syntax, lines: list[Syntax], span: Span) -> ir.Block:
        bound = arguments(call, "name no_realize", 0)
        name = read.string(self.context, bound["name"]) if "name" in bound else ""
        self.is_tilelang |= name == TILELANG_ROOT
        outer = self._innermost
        header = self._innermost = _Header()
        with self.context.scope(span):
            body = self.body(lines, header)
        self._innermost = outer
        where = require_small(build.all_of(header.where), span)
        for axis in reversed(header.axes):  # the predicate is tested before the axes exist
            where = substitute(where, {axis.var: build.cast(axis.value, axis.var.dtype)})
        reads, writes = header.hints.get("reads"), header.hints.get("writes")
        predicate = None if where is build.TRUE else where
        return ir.Block(
            name,
            tuple(header.axes),
            predicate,
            reads,
            writes,
            header.attrs,
            tuple(header.buffers),
            header.init,
            body,
            span,
        )

    def _launch(self, call: Syntax, name: Syntax | None, lines: list[Syntax], span: Span) -> ir.For:
        bound = arguments(call, "thread extent", 2)
        thread = read.value(self.context, bound["thread"])
        if isinstance(thread, _Thread):
            tag, name = thread.tag, bound["thread"]
        elif isinstance(thread, ir.Var) and thread in self._launched:
            tag, name = self._launched[thread], bound["thread"]
        elif isinstance(thread, ir.Var) and (axis := _AXIS_NAME.match(thread.name)):
            # Where an attribute names a thread before its launch, TVM prints only the variable.
            tag, name = ".".join(axis.groups()), bound["thread"]
        elif isinstance(thread, ir.Var):
            tag, name = tiles.lost_axis(self.context, self._axes, lines, call), bound["thread"]
        else:
            tag = thread_axis(self.context, bound["thread"])
        start, stop = bounds(self.context, None, bound["extent"])
        var = ir.Var(plain_name(name) if name else tag.replace(".", "_"), stop.dtype)
        if isinstance(thread, _Thread):
            if thread.var and thread.var.dtype is var.dtype:
                var, self.context.is_linked = thread.var, False  # linking gives each launch its own
            thread.var, self._launched[var] = var, tag
        self._axes.append(tag)
        body = self._scoped(lines, span, *([(name, var)] if name else []))
        self._axes.pop()
        return ir.For(var, start, stop, body, span, "launch_thread", tag)

    def _tile_thread(self, name: Syntax, call: Syntax, lines: list[Syntax], span: Span) -> ir.Body:
        """Read `tx = T.launch_thread_idx(0)`, whose extent is an attribute of the block that follows."""
        axis, extents = tiles.launched_axis(self.context, call, nested(lines))
        start, stop = bounds(self.context, None, extents)
        var = ir.Var(plain_name(name), stop.dtype)
        body = self._scoped(lines, span, (name, var))
        is_idle = axis != "threadIdx.x" and build.int_value(stop) == 1 and not any(var in uses(stmt) for stmt in body)
        return body if is_idle else (ir.For(var, start, stop, body, span, "launch_thread", axis),)

    def _attr(self, call: Syntax, lines: list[Syntax], span: Span) -> ir.Body:
        if len(call.parts[1]) == 1 and call.parts[1][0].kind == "mapping":
            attrs = read.attributes(self.context, call.parts[1][0])
            with self.context.scope(span, max(1, len(attrs))):
                body = self.body(lines)
            for key, value in reversed(list(attrs.items())):
                body = (ir.Attr(0, key, value, body, span),)
            return body
        bound = arguments(call, "node attr_key value", 0)
        if len(call.parts[1]) < 3 or "attr_key" not in bound:
            raise Diagnostic("type", "`T.attr` takes a node, a key and a value", call.span)
        subject, value = (read.data(self.context, bound[part]) if part in bound else None for part in ("node", "value"))
        key = read.string(self.context, bound["attr_key"])
        outer = self._reducer
        if key == "reduce_scope" and isinstance(subject, ir.Reducer):
            self._reducer = subject
        body = self._scoped(lines, span)
        self._reducer = outer
        match body:
            case (ir.Allreduce(reducer),) if key == "reduce_scope" and value == 0 and reducer is subject:
                return body  # the printer writes this scope around every allreduce
        return (ir.Attr(subject, key, value, body, span),)

    # Calls on a line of their own

    def _command(self, call: Syntax, header: _Header | None, at_top: bool) -> ir.Body:
        context = self.context
        while call.kind == "call" and context.builtin(call) == "evaluate":
            call, header, at_top = arguments(call, "value", 1)["value"], None, False
        if call.kind == "literal" or tiles.has_no_effect(context, call):
            return ()
        builtin = context.builtin(call) if call.kind == "call" else ""
        if builtin in barrier_lists.DECLARATIONS:
            return (barrier_lists.declaration(context, call),)
        if builtin == "assume":
            return (ir.Assert(read.expression(context, arguments(call, "cond", 1)["cond"]), "", call.span, True),)
        if builtin == "tvm_thread_allreduce":
            return (self._allreduce(call),)
        if builtin == "func_attr" and at_top:
            self.attrs |= tiles.function_attributes(context, arguments(call, "attrs", 1)["attrs"])
        elif header and builtin == "where":
            header.where.append(read.expression(context, arguments(call, "predicate", 1)["predicate"]))
        elif header and builtin in ("reads", "writes"):
            named = (item for argument in positional(call) for item in items(argument))
            regions = [read.region(context, item) for item in named if not self.free.is_early(item)]
            header.hints[builtin] = (*header.hints.get(builtin, ()), *regions)
        elif header and builtin in ("sblock_attr", "block_attr"):
            header.attrs |= tiles.block_attributes(context, arguments(call, "attrs", 1)["attrs"])
        elif (candidates := read.statement_ops(context, call)) and not candidates[0].has_result:
            return (intrinsic(context, call, candidates),)
        else:
            return (ir.Evaluate(read.expression(context, call), call.span),)
        return ()

    def _allreduce(self, call: Syntax) -> ir.Allreduce:
        context, given = self.context, positional(call)
        if self._reducer is None:
            advice = 'put it inside `with T.attr(T.comm_reducer(...), "reduce_scope", 0):`'
            raise Diagnostic("illegal", "this allreduce has no reducer", call.span, help=advice)
        fields = len(self._reducer.left)
        if len(given) < 2 * fields + 2 or read.integer(context, given[0]) != fields:
            message = f"expected the count {fields}, that many values, a predicate, that many results, and the threads"
            raise Diagnostic("type", message, call.span)
        values = tuple(read.expression(context, each) for each in given[1 : fields + 1])
        results = tuple(self._result(each) for each in given[fields + 2 : 2 * fields + 2])
        threads = tuple(read.expression(context, each) for each in given[2 * fields + 2 :])
        return ir.Allreduce(
            self._reducer, values, read.expression(context, given[fields + 1]), results, threads, call.span
        )

    def _result(self, syntax: Syntax) -> ir.Access:
        if isinstance(whole := read.value(self.context, syntax), ir.Buffer):
            return ir.Access(whole, (build.ZERO,) * len(whole.shape), syntax.span)
        return read.expect(self.context, syntax, ir.Access, "an element of a buffer, to hold the result")

    # Assignments to names

    def _assign(self, lines: list[Syntax], at: int, header: _Header | None) -> ir.Body:
        kind, span, parts = lines[at]
        target, annotation, value = parts if kind == "declare" else (parts[0], None, parts[1])
        if header and value and value.kind == "call" and self.context.builtin(value).startswith("axis."):
            header.axes += block_axes(self.context, items(target), value, span)
            return ()
        if value and value.kind == "name" and target.parts == "cls" and value.parts not in self.context.names:
            return ()  # the module
        if (
            self.is_tilelang
            and annotation
            and value
            and _is_sliced(value)
            and target.parts not in names_in(lines[at + 1 :])
        ):
            return ()  # TileLang writes out each use of a region's name, and leaves a let that is no vector's load
        names, values = items(target), items(value) if target.kind == "sequence" and value else [value]
        if len(names) != len(values):
            if value:
                read.value(self.context, value)
            raise Diagnostic("type", f"{count(len(names), 'name')} for {count(len(values), 'value')}", span)
        if len(names) > 1 and any(
            self.context.names.get(plain_name(name)) not in (None, *self.context.sizes) for name in names
        ):
            raise Diagnostic("unsupported", "names in use must be assigned one at a time", span)
        made: ir.Body = ()
        for name, each in zip(names, values, strict=True):
            declared = self._declare(name, each, header, lines is self.lines) if each and each.kind == "call" else None
            if self.modern and each and _is_sliced(each) and not annotation:
                view = buffers.sliced(self.context, plain_name(name), each)
                self.context.define(name, view.buffer)
                declared = (view,)
            if declared is None:
                is_reused = self._assignments.follow(plain_name(name), lines, at)
                declared = self._variable(name, annotation, each, span, is_reused)
            made += declared
        return made

    def _declare(self, target: Syntax, call: Syntax, header: _Header | None, at_top: bool) -> ir.Body | None:
        """Read the declaration of a buffer, a size or a thread. Return None if the call is none of those."""
        context, name, builtin = self.context, plain_name(target), self.context.builtin(call)
        owner, _, method = call.parts[0].parts.rpartition(".") if call.parts[0].kind == "name" else ("", "", "")
        made: ir.Alloc | ir.View | ir.Match | tuple[ir.Var, ir.Buffer]
        if builtin == "allocate" and self.free.is_repeated(target, call):
            return ()
        if builtin in buffers.ALLOCATORS:
            is_old = builtin == "alloc_buffer" and not self.modern and bool(header or (at_top and self.has_blocks))
            made = self.free.allocation(target, call, of_block=is_old or builtin == "sblock_alloc_buffer")
        elif builtin in ("decl_buffer", "Buffer") and self.free.declares(target, call):
            return ()
        elif builtin in ("decl_buffer", "Buffer"):
            made = buffers.declaration(context, name, call)
        elif builtin == "match_buffer":
            made = buffers.match(context, name, call)
        elif method == "view" and isinstance(context.names.get(owner), ir.Buffer):
            made = buffers.reshaped(context, name, context.names[owner], call)
        elif builtin == "handle" and len(call.parts[1]) == 2:
            context.define(target, buffers.Pointer())
            return ()
        elif builtin == "meta_var":
            context.define(target, require_small(read.value(context, arguments(call, "value", 1)["value"]), call.span))
            return ()
        elif builtin == "env_thread":
            context.define(
                target, _Thread(thread_axis(self.context, arguments(call, "thread_tag dtype", 1)["thread_tag"]))
            )
            return ()
        elif dtype := size_type(context, call):
            if not at_top:  # those at the top are known before the signature is read
                context.sizes.append(ir.Var(name, dtype))
                context.define(target, context.sizes[-1])
            return ()
        else:
            return None
        if isinstance(made, tuple):
            handle, buffer = made
            if handle.dtype is not HANDLE or handle not in self.params:
                raise Diagnostic("type", "expected a T.handle parameter that has no buffer yet", call.span)
            context.names[handle.name] = self.params[self.params.index(handle)] = buffer
            context.define(target, buffer)
            return ()
        start: ir.Body = ()
        if isinstance(made, ir.Alloc) and made.buffer.scope == "local.var":
            made, start = tiles.variable(made)
        context.define(target, made.buffer)
        start += self.free.views(made.buffer)
        if isinstance(made, ir.Match) and not header:
            raise Diagnostic("syntax", "a region can be matched only directly inside a block", call.span)
        if isinstance(made, ir.Match) or (isinstance(made, ir.Alloc) and made.of_block and not at_top):
            self._innermost.buffers.append(made)
            return start
        return (made, *start)

    def _variable(
        self, name: Syntax, annotation: Syntax | None, value: Syntax | None, span: Span, is_reused: bool
    ) -> ir.Body:
        """Read `x = value`: a let, unless `x` is assigned again, which takes a local buffer."""
        context = self.context
        known = context.names.get(name.parts)
        if known in context.sizes and value and not any(known in each.uses for each in self._layouts()):
            return self._let(name, annotation, value, span)  # TVM declares a let that a hint or a shape names early
        if isinstance(known, buffers.Pointer) and value:  # TileLang declares a handle that an attribute names early
            return self._let(name, annotation, value, span)
        if known is not None and annotation is None and value:
            if not isinstance(known, ir.Access):
                raise Diagnostic("illegal", f"`{name.parts}` cannot be assigned", name.span, help="choose a new name")
            return (self._store(ir.Access(known.buffer, known.indices, name.span), value, span),)
        if value and not is_reused:
            return self._let(name, annotation, value, span, boxed=self.modern)
        dtype = self._annotated_type(annotation) or read.expression(context, value or name).dtype
        buffer = ir.Buffer(name.parts, dtype, (build.ONE,), "local", hints={ir.SCALAR: True})
        cell = ir.Access(buffer, (build.ZERO,))
        first = (self._store(cell, value, span),) if value else ()
        context.define(name, cell)
        return (ir.Alloc(buffer, span), *first)

    def _layouts(self) -> list[ir.Expr]:
        return [size for param in self.params if isinstance(param, ir.Buffer) for size in param.layout]

    def _let(self, name: Syntax, annotation: Syntax | None, syntax: Syntax, span: Span, boxed: bool = False) -> ir.Body:
        value, dtype = read.operand(self.context, syntax), self._annotated_type(annotation)
        value = convert(value, dtype, syntax.span) if dtype else typed(value, syntax.span)
        var = ir.Var(plain_name(name), dtype or value.dtype)
        self.context.define(name, var)
        if (written := self._type_in(annotation)) and (text := unlinked.pointer_type(self.context, written)):
            self.context.pointer_types[var] = text
        return (ir.Let(var, value, span, boxed and not self._is_let(annotation)),)

    def _is_let(self, annotation: Syntax | None) -> bool:
        return bool(
            annotation
            and self.context.builtin(annotation.parts[0] if annotation.kind == "index" else annotation) == "let"
        )

    def _type_in(self, annotation: Syntax | None) -> Syntax | None:
        if annotation and self._is_let(annotation):
            return annotation.parts[1][0] if annotation.kind == "index" else None
        return annotation

    def _annotated_type(self, annotation: Syntax | None) -> DType | None:
        written = self._type_in(annotation)
        return written and read.dtype_named(self.context, written)
