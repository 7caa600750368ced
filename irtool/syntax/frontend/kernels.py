"""Goes from the top of a file to one kernel, through the functions around it, and translates that kernel."""

import ast
from functools import cache, cached_property
from typing import Any, Final, NoReturn

from irtool.diagnostics import Diagnostic, Source, Span
from irtool.syntax.context import Definitions, Surroundings
from irtool.syntax.frontend.builder import Builder
from irtool.syntax.frontend.constants import NeedsPython
from irtool.syntax.frontend.declarations import type_named
from irtool.syntax.frontend.expressions import ABSENT, parameters_of
from irtool.syntax.frontend.host_code import HostCode, bindings, held
from irtool.syntax.frontend.statements import Jump, Raised
from irtool.syntax.frontend.values import (
    Assignment,
    Environment,
    Function,
    Imported,
    Tensor,
    Type,
    Unknown,
)
from irtool.syntax.outline import Piece
from irtool.syntax.scopes import Definition, Scopes, dotted_name, is_decorated
from irtool.syntax.tree import Syntax

_FUNCTIONS: Final = (ast.FunctionDef, ast.AsyncFunctionDef)


class Undefined(Diagnostic):
    """With the arguments that were given, Python does not come to the kernel."""


class _Called(Exception):
    """The file calls a function around the kernel."""

    def __init__(self, arguments: dict[str, Any], span: Span) -> None:
        self.arguments = arguments
        self.span = span


def translated(
    source: Source,
    scopes: Scopes,
    definitions: Definitions,
    typed: dict[str, ast.FunctionDef],
    pieces: dict[str, Piece],
) -> dict[str, Piece]:
    """Return a file's pieces with those of its `typed` kernels translated, less the ones that Python passes by."""
    pieces, outside = dict(pieces), Surroundings({}, (), Definitions({}))
    for name, kernel in typed.items():
        translation = Translation(source, scopes, kernel, definitions)
        if len(pieces) > 1 and translation.is_undefined():
            source.notes.append(f"{source.name}: passed over `{name}`, which these arguments leave undefined")
            del pieces[name]
        else:
            pieces[name] = pieces[name]._replace(read=cache(lambda each=translation: (each.function_syntax(), outside)))
    return pieces


class Translation(HostCode):
    def __init__(self, source: Source, scopes: Scopes, kernel: ast.FunctionDef, definitions: Definitions) -> None:
        super().__init__(
            source, definitions, Builder(each.arg for each in parameters_of(kernel.args) if _is_input(each, kernel))
        )
        self.scopes = scopes
        self.shared = scopes.shared
        self.kernel = kernel
        self._calls_of: dict[ast.AST, _Called] = {}
        self._taken: dict[str, dict[str, Any]] = {}
        """The arguments that -D did not give, by where their values are from."""

    @cached_property
    def _outside(self) -> Environment | Diagnostic:
        try:
            return self._descend(self.scopes.module.body, Environment(takes_definitions=True))
        except Diagnostic as fault:
            return fault

    def is_undefined(self) -> bool:
        """Only a branch or a `return` before it can pass it by, so most need no evaluation to tell."""
        holder = next(filter(self._holds_kernel, self.scopes.module.body))
        exits = (each.lineno for each in ast.walk(holder) if isinstance(each, ast.If | ast.Return))
        return any(line < self.kernel.lineno for line in exits) and isinstance(self._outside, Undefined)

    def function_syntax(self) -> Syntax:
        b, kernel, outside = self.b, self.kernel, self._outside
        if isinstance(outside, Diagnostic):
            raise outside
        b.span, b.refusal, b.budget.steps = self.head(kernel), "", 0
        inputs = [each for each in parameters_of(kernel.args) if _is_input(each, kernel)]
        b.parameters = dict.fromkeys(each.arg for each in inputs)
        names = self._called(kernel, outside, inputs)
        names.is_traced, names.takes_definitions = True, not is_decorated(kernel, "prim_func")
        for each in inputs:
            lacks_type = Diagnostic("type", f"the parameter `{each.arg}` has no type yet", self.span(each))
            is_typed = each.annotation and each.arg not in _declared(kernel)
            value = self.parameter(each.arg, each.annotation, outside) if each.annotation and is_typed else None
            names.names[each.arg] = Assignment(value or Unknown(each.arg, self.span(each), lacks_type))
        self._mark_outputs(self.block(kernel.body, names))
        for each in inputs:
            if b.parameters[each.arg] is None:
                advice = "for example `A: T.Tensor((16,), T.float32)` or `n: T.int32`"
                raise Diagnostic("type", f"the parameter `{each.arg}` has no type", self.span(each), help=advice)
        self._leave_notes()
        return b.function(kernel.name)

    def _mark_outputs(self, jump: Jump | None) -> None:
        b, value = self.b, jump and jump.value
        returned = [] if value is None else list(value) if isinstance(value, tuple | list) else [value]
        if jump and not all(isinstance(each, Tensor) and each in b.outputs for each in returned):
            raise Diagnostic("type", "a kernel can return only the tensors of `T.empty`", self.span(jump.node))
        if returned:
            places = [b.outputs.index(each) - len(b.outputs) for each in returned]
            b.allocations.insert(0, b.node("expression", b.call("func_attr", {"tilelang_out_idx": places}).syntax))

    def _leave_notes(self) -> None:
        notes = [f"{self.source.place(span[0])} {remark}" for remark, span in self.b.remarks.items()]
        for origin, values in self._taken.items():
            shown = ", ".join(
                f"{name}={value if isinstance(value, Type) else repr(value)}" for name, value in values.items()
            )
            notes.append(f"{self.source.name}: took {shown} from {origin}")
        self.source.notes += [note for note in notes if note not in self.source.notes]

    # The way to the kernel

    def _holds_kernel(self, node: ast.AST) -> bool:
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)
        return first <= self.kernel.lineno <= last and any(each is self.kernel for each in ast.walk(node))

    def _descend(self, body: list[ast.stmt], names: Environment) -> Environment:
        """Evaluate what Python would before the kernel, which one of some statements holds. Return what it sees."""
        at = next(at for at, each in enumerate(body) if self._holds_kernel(each))
        if jump := self.block(body[:at], names):
            raise self._undefined_by(jump.node)
        match holder := body[at]:
            case _ if holder is self.kernel and is_decorated(holder, "prim_func"):
                return names
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                itself = names.names[holder.name] = Assignment(Unknown(holder.name, self.head(holder)))
                self._finish(holder, body[at + 1 :], names)
                names.names[holder.name] = itself
                return self._enter(holder, names)
            case ast.If(test, then, otherwise):
                is_then, value = any(map(self._holds_kernel, then)), self.attempt("", test, names)
                is_decided = isinstance(value, int | float | str | None) and "__name__" not in ast.unparse(test)
                if is_decided and bool(value) != is_then:
                    raise self._undefined_by(holder)
                return self._descend(then if is_then else otherwise, names)
        self.forget(holder, names, NeedsPython("this statement", self.head(holder)))
        lists = (parts for each in ast.walk(holder) for _, parts in ast.iter_fields(each) if isinstance(parts, list))
        inner = next(
            parts for parts in lists if any(isinstance(each, ast.stmt) and self._holds_kernel(each) for each in parts)
        )
        return self._descend(inner, names)

    def _enter(self, holder: Definition, names: Environment) -> Environment:
        if holder is self.kernel:
            return names
        inner = (
            Environment(names, takes_definitions=True)
            if isinstance(holder, ast.ClassDef)
            else self._called(holder, names, [])
        )
        method = next(filter(self._holds_kernel, holder.body))
        if isinstance(holder, ast.ClassDef) and isinstance(method, _FUNCTIONS) and method is not self.kernel:
            return self._enter(method, names)  # it does not see the names of its class
        return self._descend(holder.body, inner)

    def _finish(self, holder: Definition, rest: list[ast.stmt], names: Environment) -> None:
        """Go on until a function is called. It may be called unseen, so a name that is assigned again is unknown."""

        def stop(args: list[Any], keywords: dict[str, Any]) -> NoReturn:
            assert isinstance(holder, ast.FunctionDef)
            raise _Called(self.match(holder.name, holder.args, args, keywords), self.b.span)

        if isinstance(holder, ast.FunctionDef) and holder is not self.kernel:
            names.names[holder.name] = Assignment(Function(holder.name, stop))
        reassigned: dict[str, Span] = {}
        for statement in rest:
            before = {name: names.names[name].value for name, _ in bindings(statement) if name in names.names}
            try:
                if self.statement(statement, names, "none"):
                    break
            except _Called as call:
                self._calls_of[holder] = call
                return
            except Raised:
                break
            for name, old in before.items():
                if old is not (new := names.names[name].value) and not (
                    isinstance(old, Imported | Type) and old == new
                ):
                    reassigned[name] = self.head(statement)
        for name, span in reassigned.items():
            self.assign_name(name, Unknown(name, span), names)

    def _undefined_by(self, node: ast.stmt) -> Undefined:
        message = f"with these arguments, Python does not define `{self.kernel.name}`"
        return Undefined("illegal", message, self.head(self.kernel), also=[(self.head(node), "this passes it by")])

    def _called(
        self, function: ast.FunctionDef | ast.AsyncFunctionDef, names: Environment, inputs: list[ast.arg]
    ) -> Environment:
        """Give a function its arguments: from -D, else the file's call, else a default, else its tuner."""
        spec, inner, call = function.args, Environment(names, takes_definitions=True), self._calls_of.get(function)
        defaults = self.defaults(spec, names)
        origins = {
            f"the call on line {call and self.source.locate(call.span[0])[0]}": call.arguments if call else {},
            f"the first configuration of `{function.name}`": {
                name: value
                for name, value in self._first_configuration(function, names).items()
                if defaults.get(name) is None
            },
            f"the defaults of `{function.name}`": defaults,
        }
        for each in (each for each in parameters_of(spec) if each not in inputs):
            name, value = each.arg, self.given(each.arg)
            origin = next((origin for origin, values in origins.items() if name in values), None)
            if value is ABSENT and origin:
                value = origins[origin][name]
                if all(isinstance(part, int | float | str | list | tuple | dict | None) for part in held(value)):
                    self._taken.setdefault(origin, {})[name] = value
            elif value is ABSENT and each in (spec.vararg, spec.kwarg):
                value = () if each is spec.vararg else {}
            elif value is ABSENT:
                value = (
                    Unknown(name, self.span(each)) if name in ("self", "cls") else self.argument(name, self.span(each))
                )
            inner.names[name] = Assignment(value)
        inner.parameters = names.parameters.union(inner.names)
        return inner

    def _first_configuration(
        self, function: ast.FunctionDef | ast.AsyncFunctionDef, names: Environment
    ) -> dict[str, Any]:
        for decorator in function.decorator_list:
            if isinstance(decorator, ast.Call) and dotted_name(decorator).endswith("autotune"):
                for node in [
                    *decorator.args[:1],
                    *(each.value for each in decorator.keywords if each.arg == "configs"),
                ]:
                    configs = self.attempt("", node, names)
                    self.b.budget.steps = 0  # a search space may use them all up
                    match configs:
                        case [dict() as first, *_]:
                            return first
        return {}


def _declared(kernel: ast.FunctionDef) -> set[str]:
    """Return the names that lines such as `A: T.Tensor(...)` give a type."""
    lines = (each for each in kernel.body if isinstance(each, ast.AnnAssign) and each.value is None)
    return {line.target.id for line in lines if isinstance(line.target, ast.Name) and _is_tir_type(line.annotation)}


def _is_tir_type(annotation: ast.expr) -> bool:
    name = dotted_name(annotation.value if isinstance(annotation, ast.Subscript) else annotation)
    module, _, last = name.rpartition(".")
    is_ours = last in ("Tensor", "StridedTensor", "Buffer", "ptr") or type_named(last)
    return bool(module and is_ours) and module not in ("torch", "np", "numpy")


def _is_input(parameter: ast.arg, kernel: ast.FunctionDef) -> bool:
    """In the eager style, the parameters that have none of TileLang's types are fixed when the kernel is compiled."""
    if is_decorated(kernel, "prim_func") or parameter.arg in _declared(kernel):
        return True
    return parameter.annotation is not None and _is_tir_type(parameter.annotation)
