"""Inlines calls of functions and launches of kernels, and gives the builtins of TVM's host code their meanings."""

from collections.abc import Sequence
from typing import Final

from irtool.diagnostics import Diagnostic, count
from irtool.ir import build
from irtool.ir.addressing import element_after, flat_index
from irtool.ir.nodes import (
    Access,
    Alloc,
    Assert,
    Body,
    Buffer,
    Call,
    Const,
    Evaluate,
    Expr,
    For,
    Function,
    Let,
    Stmt,
    Store,
    Var,
)
from irtool.ir.traverse import map_operands, walk
from irtool.ir.types import HANDLE, INT32, INT64, DType
from irtool.link import launches, wide_accesses
from irtool.link.definitions import Definition, Program, WrongCall
from irtool.link.expansions import Expander, record_for
from irtool.link.folding import converted
from irtool.link.frames import Frame
from irtool.link.packed import ERRORS, VALUE, field_key, is_packed, numbered_type
from irtool.link.pointers import NULL, Address, Known, Parameter, Struct
from irtool.link.returns import without_returns
from irtool.ops.tma import DESCRIPTORS
from irtool.ops.unlinked import RETURN, returned

MAX_INLINED: Final = 100_000
MAX_CALL_DEPTH: Final = 16
_PACKED: Final = ("call_packed", "call_cpacked", "call_ffi_kernel", "call_kernel")
_IGNORED: Final = ("__tvm_set_device",)


class Invocation(Frame):
    """One call of a function, or with no `caller` the run of the entry function."""

    def __init__(self, program: Program, definition: Definition, caller: "Invocation | None" = None) -> None:
        fallback = caller.span if caller else None
        super().__init__(definition.function, lambda span: span if definition.source is program.home else fallback)
        self.program = program
        self.caller = caller
        self.stack: tuple[Function, ...] = (*(caller.stack if caller else ()), self.function)
        self.span = fallback or self.at(self.function.span)
        self.result: Access | None = None
        self.threads: dict[str, Var] = {}
        self.expander = Expander(self)
        self.is_in_kernel: bool = bool(caller and caller.is_in_kernel) or launches.is_kernel(self.function)

    @property
    def unbound(self) -> set[Var]:
        params = [*self.function.buffer_params, *self.program.lifted.values()] if not self.caller else []
        given = (size.uses for param in params for size in param.layout)
        return {size for size in self.function.sizes if size not in self.values}.difference(*given)

    def lifted(self, parameter: Parameter, buffer: Buffer) -> Buffer:
        if parameter.var in self.program.lifted:
            raise self.refusal(
                f"`{parameter.var.name}` is given to several functions before a buffer is declared at it"
            )
        self.program.lifted[parameter.var] = buffer
        return buffer

    def returning(self, values: tuple[Expr, ...]) -> Body:
        leave = Evaluate(Call(RETURN, (), INT32), self.span)
        if self.result and values:
            return Store(self.result, build.cast(values[0], self.result.dtype), self.span), leave
        if not self.caller and any(build.int_value(each) != 0 for each in values):
            raise self.refusal("only a function that another calls may return a value", "store it in a buffer")
        return (leave,)

    # Builtins

    def value(self, expr: Expr) -> Known:
        match expr:
            case Call("not", (Const() as test,)):
                return build.negate(test)
            case Call("reinterpret", (Const(0),)) if expr.dtype is HANDLE:
                return NULL
        return super().value(expr)

    def call(self, call: Call) -> Known:
        kind, _, name = call.op.partition(":")
        if record := record_for(name if kind == "builtin" else call.op):
            return self.expander.expanded(record, call.args)
        match kind, name, call.args:
            case "buffer", _, (Access(buffer),):
                if (start := self.start_of(buffer)).storage in self.program.freed:
                    raise Diagnostic("illegal", f"`{buffer.name}` is used after its memory is freed", self.span)
                return start
            case "function", _, args:
                return self._invoke(name.rpartition(".")[2], args, call)
            case "call_extern" | "call_pure_extern", _, args:
                if name.startswith("tl::") and args:
                    return self._template(name, args, call)
                return self._invoke(name, args, call) if self.program.find(name) else map_operands(call, self.expr)
            case "builtin", _, args:
                return self._builtin(name.removeprefix("tvm_"), args, call)
        raise self.refusal(f"`{name}` has no value" if kind == "verbatim" else "a string has no value here")

    def _builtin(self, name: str, args: tuple[Expr, ...], call: Call) -> Known:
        match name, args:
            case "isnullptr", (pointer,) if not isinstance(known := self.value(pointer), (Expr, Parameter)):
                return build.const(known is NULL, call.dtype)
            case "reinterpret", (_, pointer):
                return NULL if build.int_value(pointer) == 0 else self.value(pointer)
            case "address_of" | "access_ptr", (Access() as element, *_) if isinstance(
                own := self.expr(element), Access
            ):
                return Address(own.buffer.storage, flat_index(own), own.buffer.dtype.bytes, own.buffer.dtype)
            case "access_ptr", (unit, pointer, offset, *_) if isinstance(start := self.value(pointer), Address):
                return start.moved(self.expr(offset), unit.dtype.bytes)._replace(pointee=unit.dtype)
            case "handle_add_byte_offset", (pointer, offset) if isinstance(start := self.value(pointer), Address):
                return start.moved(self.expr(offset), 1)
            case "ignore_loop_partition", (test,):
                return self.expr(test)
            case "start_profile_intrinsic" | "end_profile_intrinsic", _:
                return build.ZERO
            case "atomic_addx2_elem_op" | "atomic_addx4_elem_op", (
                pointer,
                Call("builtin:access_ptr", (Access() as first, *_)),
            ):
                lanes = range(int(name.removeprefix("atomic_addx")[0]))
                terms = build.pick(tuple(element_after(first, Const(at, INT32)) for at in lanes), lanes)
                return self._builtin(name, (pointer, terms), call)
            case _, (pointer, *rest) if wide_accesses.NAMES.fullmatch(name):
                if isinstance(start := self.value(pointer), Address):
                    body, value = wide_accesses.expanded(name, start, [*map(self.expr, rest)], self.span)
                    self.run_before(body)
                    return value
            case "max2" | "min2" | "add2" | "sub2" | "mul2", (a, b):
                op = {"add2": "+", "sub2": "-", "mul2": "*"}.get(name, name[:3])
                if a.dtype is not b.dtype:
                    raise WrongCall(f"`T.{name}` cannot mix {a.dtype} and {b.dtype}", self.span)
                return build.apply(op, self.expr(a), self.expr(b))
            case "stack_alloca", _:
                return Struct()
            case "struct_get", (pointer, index, field, _) if isinstance(struct := self.value(pointer), Struct):
                known = self.field(struct, field_key(self.expr(index), field))
                return converted(known, call.dtype) if isinstance(known, Expr) else known
            case "struct_set", (pointer, index, field, value) if isinstance(struct := self.value(pointer), Struct):
                if key := field_key(self.expr(index), field):
                    struct[key], struct.set_in[key] = self.value(value), self.branch
                    return build.ZERO
            case "TVMBackendAllocWorkspace", (_, _, size, code, bits):
                return self._workspace(self.expr(size), numbered_type(*map(build.int_value, (code, bits))))
            case "TVMBackendFreeWorkspace", (_, _, pointer) if isinstance(start := self.value(pointer), Address):
                self.program.freed.add(start.storage)
                return build.ZERO
            case "throw_last_error", ():
                self.run_before((Assert(build.FALSE, "", self.span),))
                return build.ZERO
            case _, (Call(callee), *rest) if name.removesuffix("_lowered") in _PACKED and callee.startswith("string:"):
                if (callee := callee.removeprefix("string:")) in _IGNORED:
                    return build.ZERO
                if callee.startswith(ERRORS):
                    return self._builtin("throw_last_error", (), call)
                given = self._unstacked(*rest) if name.endswith("_lowered") else rest
                if record := next((each for each in DESCRIPTORS.values() if each.creator == callee), None):
                    self.make_tensor_map(record.name, [*map(self._argument, given)])
                    return build.ZERO
                return self._invoke(callee, given, call)
        raise self.refusal(f"`T.{call.op.partition(':')[2]}` is not supported")

    def _workspace(self, size: Expr, dtype: DType | None) -> Address:
        if dtype is None:
            raise self.refusal("this workspace has a type that irtool does not know")
        memory = Buffer("workspace", dtype, (build.binary("//", converted(size, INT64), dtype.bytes),))
        self.run_before((Alloc(memory, self.span),))
        return Address(memory)

    def _unstacked(self, *args: Expr) -> list[Known]:
        match args:
            case (stack, Const(int(first)), Const(int(last)), *_) if isinstance(struct := self.value(stack), Struct):
                return [self.field(struct, (at, VALUE)) for at in range(first, last)]
        raise self.refusal("this call's arguments are not on a stack that irtool knows")

    # Calls

    def _template(self, name: str, args: tuple[Expr, ...], call: Call) -> Known:
        from irtool.link.templates import template

        values = [self.value(each) for each in args]
        dtype = values[0].dtype if isinstance(values[0], (Address, Expr)) else None
        if not (model := dtype and template(name, dtype, len(args))):
            raise self.refusal(f"the external function `{name}` is unknown")
        return self._invoke(name, [*values, self.thread("threadIdx.x")], call, model)

    def thread(self, axis: str) -> Expr:
        if axis in self.threads:
            return build.cast(self.expr(self.threads[axis]), INT32)
        return self.caller.thread(axis) if self.caller else build.ZERO

    def statement(self, stmt: Stmt) -> Body:
        if isinstance(stmt, For) and stmt.thread:
            self.threads[stmt.thread] = stmt.var
        self.expander.enter(stmt)
        return self.expander.leave(stmt, super().statement(stmt))

    def _invoke(self, name: str, args: Sequence[Known], call: Call, model: Definition | None = None) -> Known:
        """The arguments of a `model` are evaluated already."""
        program, definition = self.program, model or self.program.find(name)
        if definition is None:
            raise self.refusal(f"this calls `{name}`, which is not among the functions", "check the folder of dumps")
        callee, function = Invocation(program, definition, self), definition.function
        statements = walk(function.body)
        program.inlined += 1 + len(statements)
        if is_packed(function):
            raise self.refusal(f"`{name}` takes packed arguments, which only the function that is run may")
        if function in self.stack:
            raise self.refusal(f"`{name}` calls itself, which is not supported")
        if program.inlined > MAX_INLINED or len(self.stack) > MAX_CALL_DEPTH:
            message = f"calls may inline {MAX_INLINED:,} statements, and be {MAX_CALL_DEPTH} deep"
            raise Diagnostic("limit", message, self.span)
        values = [each if model else self._argument(each) for each in args if not _is_keyword(each)]
        axes = launches.parameters(function)
        if len(values) != (wanted := len(function.params) + len(axes)):
            raise WrongCall(f"`{name}` takes {count(wanted, 'argument')}, not {len(values)}", self.span)
        start = callee.bind(values[: len(function.params)])
        if any(map(returned, statements)):
            callee.result = build.register(f"{function.name}_result", call.dtype)
            start += (Alloc(callee.result.buffer, self.span),)
        body = without_returns(callee.body(function.body), callee.is_in_kernel)
        program.sizes += callee.unbound
        if launches.is_kernel(function):
            program.kernels.append(function)
            program.passed.update(each.storage for each in values if isinstance(each, Address))
            extents = zip(axes, values[len(function.params) :], strict=True)
            body = launches.launched(body, {axis: self._number(extent, None) for axis, extent in extents}, self.span)
        self.run_before(start + body)
        return callee.result or build.ZERO

    def _argument(self, argument: Known) -> Known:
        return self.value(argument) if isinstance(argument, Expr) else argument

    def _number(self, value: Known, like: Var | None) -> Expr:
        if not isinstance(value, Expr) or value.dtype is HANDLE:
            raise WrongCall(f"`{like.name if like else 'an extent'}` takes a number, not a pointer", self.span)
        return converted(value, like.dtype) if like else value

    def bind(self, values: Sequence[Known]) -> Body:
        """Give the parameters their values, the numbers first. Return the statements that this takes."""
        made: Body = ()
        pairs = sorted(zip(self.function.params, values, strict=True), key=lambda pair: isinstance(pair[0], Buffer))
        for param, value in pairs:
            if isinstance(param, Buffer):
                made += self.declare(param, value)
            elif param.dtype is HANDLE:
                self.values[param] = value
            elif isinstance(number := self._number(value, param), (Const, Var)):
                self.values[param] = number
            else:
                self.values[param] = var = Var(param.name, param.dtype)
                made += (Let(var, number, self.span),)
        return made


def _is_keyword(argument: Known) -> bool:
    return isinstance(argument, Call) and argument.op.startswith("verbatim:") and "=" in argument.op
