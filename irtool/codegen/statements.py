"""Statements in the C family. A language on top of this adds its own, such as launches and barriers."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Final, assert_never

from irtool.arith.simplifier import Simplifier
from irtool.codegen.dialect import Dialect
from irtool.codegen.expressions import ATOM, Code, ExpressionWriter
from irtool.codegen.vectors import lane_of, picked
from irtool.diagnostics import Diagnostic, Span
from irtool.ir import build
from irtool.ir import nodes as ir
from irtool.ir.equal import same_expr
from irtool.ir.operation import StatementOp
from irtool.ir.traverse import loads, reads_memory
from irtool.ir.types import INT32, DType
from irtool.ops.control import exit_flag
from irtool.ops.undefined import defined_part
from irtool.syntax.printer import Line

_COMPOUND: Final = ("+", "-", "*", "/")


def not_lowered(stmt: ir.Stmt) -> Diagnostic:
    return Diagnostic("unsupported", "this must be lowered before it is emitted", stmt.span)


class StatementWriter(ExpressionWriter):
    def __init__(self, dialect: Dialect, arithmetic: Simplifier) -> None:
        super().__init__(dialect, arithmetic)
        self.lines: list[Line] = []
        self.span: Span | None = None
        """Where the statement that is being written came from."""
        self.depth = 1
        self.arrays: dict[ir.Var, ir.Buffer] = {}
        self._declarations: dict[ir.Var | ir.Buffer, int] = {}

    def line(self, text: str) -> None:
        self.lines.append(Line(self.depth, text, self.span))

    @contextmanager
    def braces(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self.depth += 1
        mark = self.names.mark()
        yield
        self.names.release(mark)
        self.depth -= 1
        self.line("}")

    def declare(self, symbol: ir.Var | ir.Buffer, before: str, after: str) -> None:
        self._declarations[symbol] = len(self.lines)
        self.line(f"{before} {self.define(symbol)}{after};")

    def let(self, var: ir.Var, text: str) -> None:
        self.declare(var, f"const {self.dialect.type(var.dtype)}", f" = {text}")

    def finish(self, header: str, span: Span | None) -> list[Line]:
        """Return a function. Each declaration that nothing reads gets a mark, so that no compiler warns of it."""
        for symbol, at in self._declarations.items():
            if not self.is_read(symbol):
                line = self.lines[at]
                self.lines[at] = line._replace(text=self.dialect.unused.format(line.text, self.names.of[symbol]))
        return [Line(0, f"{header} {{", span), *self.lines, Line(0, "}", span)]

    def is_read(self, symbol: ir.Var | ir.Buffer) -> bool:
        return symbol in (self.used if isinstance(symbol, ir.Var) else self.loaded)

    def call(self, call: ir.Call) -> Code:
        return self.code(picked(call, self.arrays)[0]) if call.op == "pick" else super().call(call)

    def body(self, body: ir.Body) -> None:
        outer = self.span
        for stmt in body:
            self.span = stmt.span or outer
            self.statement(stmt)
        self.span = outer

    def statement(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Store() if (guarded := defined_part(stmt)) != (stmt,):
                self.body(guarded)
            case ir.Store(target, value) if value.dtype.lanes > 1:
                self.store_vector(target, value)
            case ir.Store(target, value) if self.is_packed(target.buffer):
                is_shared = "false" if target.buffer.space == "local" else "true"
                self.line(f"{self.in_packed('pack', target, (self.value(value), ATOM), (is_shared, ATOM))[0]};")
            case ir.Store(target, value):
                self.store(target, value)
            case ir.Let(var, value) if var.dtype.lanes > 1:
                self.arrays[var] = self.computed(var.name, value)
            case ir.Let(var, value):
                self.let(var, self.value(value))
                with self.arithmetic.strict():  # it was written to wrap
                    self.arithmetic.learn(stmt)
            case ir.For():
                self.loop(stmt)
            case ir.If():
                self.branch(stmt, self.text(stmt.condition))
            case ir.While(condition):
                self.repeat(stmt, "while ({})", self.text(condition))
            case ir.Attr():
                self.body(stmt.body)
            case ir.Evaluate(value):
                self.line(f"(void)({self.text(lane_of(value, build.ZERO, self.arrays))});")
            case ir.Intrinsic():
                self.intrinsic(stmt)
            case ir.Alloc():
                self.allocate(stmt)
            case ir.Assert() if not stmt.is_assumed:
                self.assertion(stmt)
            case ir.View() | ir.Assert():  # a view's accesses go through its base's pointer
                pass
            case ir.Block() | ir.Axis() | ir.Match() | ir.Allreduce():
                raise not_lowered(stmt)
            case _:
                assert_never(stmt)

    def intrinsic(self, stmt: ir.Intrinsic[StatementOp]) -> None:
        if (plain := stmt.op.expansion(stmt)) is None:
            raise not_lowered(stmt)
        self.body(plain)

    def allocate(self, alloc: ir.Alloc) -> None:
        raise NotImplementedError

    def assertion(self, stmt: ir.Assert) -> None:
        raise NotImplementedError

    def store(self, target: ir.Access, value: ir.Expr) -> None:
        place = self.element(target)
        if (
            isinstance(value, ir.Call)
            and value.op in _COMPOUND
            and value.dtype.is_float
            and not value.dtype.is_narrow_float
            and same_expr(value.args[0], target)
        ):
            self.line(f"{place} {value.op}= {self.value(value.args[1])};")
            self.loaded.update([target.buffer.storage] if target.buffer.space == "global" else [])
        else:
            self.line(f"{place} = {self.value(value)};")

    def branch(self, branch: ir.If, test: str) -> None:
        with self.braces(f"if ({test})"), self.arithmetic.scope():
            self.arithmetic.assume(branch.condition)
            self.side(branch, branch.body)
        if branch.orelse:
            self.lines.pop()
            with self.braces("} else"):
                self.side(branch, branch.orelse)

    def side(self, branch: ir.If, body: ir.Body) -> None:
        self.body(body)

    def loop(self, loop: ir.For) -> None:
        stop = loop.stop
        if reads_memory(stop):  # it is read once
            stop = ir.Var(f"{loop.var.name}_end", stop.dtype)
            self.let(stop, self.text(loop.stop))
        if pragma := self.pragma(loop):
            self.line(pragma)
        start, mark = self.text(loop.start), self.names.mark()
        name = self.define(loop.var)
        test = self.text(build.all_of([build.apply("<", loop.var, stop), self.exit_test(loop)]))
        advance = f"++{name}" if loop.step == 1 else f"{name} += {loop.step}"
        if loop.var.dtype.highest < self.arithmetic.bounds(self.arithmetic.form(stop))[1] + loop.step - 1 < inf:
            end = f"({self.text(stop)})"  # which a whole step could overflow on its way past
            advance = f"{name} = (unsigned long long){end} - {name} > {loop.step} ? {name} + {loop.step} : {end}"
        with self.arithmetic.scope():
            self.arithmetic.learn(loop)
            self.repeat(loop, f"for ({self.dialect.type(loop.var.dtype)} {name} = {start}; {{}}; {advance})", test)
        self.names.release(mark)

    def exit_test(self, loop: ir.For) -> ir.Expr:
        flag = exit_flag(loop)
        return build.negate(flag) if flag and flag.buffer in self.scalars else build.TRUE

    def pragma(self, loop: ir.For) -> str:
        return ""

    def repeat(self, loop: ir.For | ir.While, header: str, test: str) -> None:
        """Write a loop. `header` has "{}" where its test goes."""
        with self.braces(header.replace("{}", test)):
            self.body(loop.body)

    # Vectors are arrays of their lanes.

    def array(self, name: str, dtype: DType) -> ir.Buffer:
        array = ir.Buffer(name, dtype.scalar, (ir.Const(dtype.lanes, INT32),), "local")
        self.declare(array, self.dialect.type(dtype), f"[{dtype.lanes}]")
        return array

    def at_once(self, vector: ir.Expr, guard: ir.Expr, name: str = "") -> ir.Buffer | None:
        """Return an array that holds a vector where the guard holds, if the language can fill it in one step."""
        return None

    def _each_lane(self, target: ir.Access | ir.Var, value: ir.Expr) -> None:
        known: list[tuple[ir.Expr, ir.Buffer]] = []

        def stash(vector: ir.Expr, guard: ir.Expr) -> ir.Buffer | None:
            for other, array in known:
                if same_expr(vector, other):
                    return array
            filled = self.at_once(vector, guard)
            known.extend([(vector, filled)] if filled and guard is build.TRUE else [])
            return filled

        lane = ir.Var("lane", INT32)
        scalar, place = lane_of(value, lane, self.arrays, stash), lane_of(target, lane, self.arrays)
        assert isinstance(place, ir.Access)
        self.loop(build.loop(lane, value.dtype.lanes, (ir.Store(place, scalar),), None, "unroll"))

    def computed(self, name: str, value: ir.Expr) -> ir.Buffer:
        if array := self.at_once(value, build.TRUE, name):
            return array
        var = ir.Var(name, value.dtype)
        self.arrays[var] = self.array(name, value.dtype)
        self._each_lane(var, value)
        return self.arrays[var]

    def store_vector(self, target: ir.Access, value: ir.Expr) -> None:
        if any(load.buffer.storage is target.buffer.storage and not same_expr(load, target) for load in loads(value)):
            result = ir.Var("result", value.dtype)
            self.arrays[result], value = self.computed("result", value), result
        self._each_lane(target, value)
