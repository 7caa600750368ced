"""Evaluates Python's statements. In a kernel or a macro, those on the kernel's values become its statements."""

import ast
from functools import lru_cache, partial
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from irtool.diagnostics import Diagnostic, Span
from irtool.syntax.frontend import library
from irtool.syntax.frontend.constants import OPERATORS, NeedsPython
from irtool.syntax.frontend.expressions import ABSENT, Expressions, parameters_of
from irtool.syntax.frontend.values import (
    Assignment,
    Element,
    Environment,
    Frame,
    Imported,
    Reference,
    Region,
    Tensor,
    TensorType,
    Term,
    Type,
    Unknown,
    Variable,
    describe,
)
from irtool.syntax.scopes import is_kernel

MAX_CALLS: Final = 100
_BY_REFERENCE: Final = (Imported("T.Ref"), Imported("T.Var"))

Loop: TypeAlias = Literal["none", "python", "kernel"]
"""Whose the innermost loop is."""


class Jump(NamedTuple):
    node: ast.Return | ast.Break | ast.Continue
    value: Any = None


class Raised(Diagnostic):
    """The file's own code refuses the values that it was given."""


class Statements(Expressions):
    _calls = 0

    def block(self, body: list[ast.stmt], names: Environment, loop: Loop = "none") -> Jump | None:
        for statement in body:
            if jump := self.statement(statement, names, loop):
                return jump
        return None

    def head(self, node: ast.stmt) -> Span:
        """A compound statement's span covers only its first line."""
        start, end = self.span(node)
        return start, min(end, self.source.text.index("\n", start)) if hasattr(node, "body") else end

    def statement(self, node: ast.stmt, names: Environment, loop: Loop) -> Jump | None:
        with self.at(self.head(node)):
            return self._statement(node, names, loop)

    def _statement(self, node: ast.stmt, names: Environment, loop: Loop) -> Jump | None:
        b = self.b
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._discard(self.value(value, names), names)
            case ast.Assign(targets, value):
                self._assignment(targets, value, names)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assignment([target], value, names)
            case ast.AnnAssign(ast.Name(name), annotation):
                if names.is_traced and name in b.parameters and b.parameters[name] is None:
                    names.names[name] = Assignment(self.parameter(name, annotation, names))
            case ast.AugAssign(target, op, value) if type(op) in OPERATORS:
                self._update(target, op, value, names)
            case ast.If(test, then, otherwise):
                return self._branch(self.test(self.value(test, names), names), then, otherwise, names, loop)
            case ast.For(orelse=[]):
                return self._for(node, names)
            case ast.While(orelse=[]):
                return self._while(node, names)
            case ast.With(items, body):
                return self._with(items, body, names, loop)
            case ast.Break() | ast.Continue() if loop == "kernel":
                b.emit("jump", "break" if isinstance(node, ast.Break) else "continue")
            case ast.Break() | ast.Continue() if loop == "python":
                return Jump(node)
            case ast.Return(value):
                return Jump(node, value and self.value(value, names))
            case ast.Assert(test, message):
                self._assert(self.test(self.value(test, names), names), message, names)
            case ast.Raise():
                raise Raised("illegal", "with these arguments, Python raises an exception here", b.span)
            case ast.FunctionDef(name):
                names.names[name] = Assignment(self._definition(node, names))
            case ast.Import() | ast.ImportFrom():
                self._import(node, names)
            case _:
                raise NeedsPython("this statement", b.span)
        return None

    def _discard(self, value: Any, names: Environment) -> None:
        if isinstance(value, Frame) and names.is_traced:
            self.b.hold(value.enter([]))
        elif isinstance(value, Term) and names.is_traced:
            if not isinstance(value, Variable | Element):
                self.b.evaluate(value)
        elif any(
            isinstance(each, Frame | Term) and not isinstance(each, Variable | Element)
            for each in self.b.budget.parts([value], self.b.span)
        ):
            advice = "" if names.is_traced else "a function that holds a kernel's statements needs `@T.macro`"
            raise Diagnostic("illegal", "TileLang would drop this, so it has no effect", self.b.span, help=advice)

    def _assert(self, test: bool | Term, message: ast.expr | None, names: Environment) -> None:
        if test is True:
            return
        text = self.attempt("", message, names) if message else None
        if isinstance(test, Term):
            self.b.emit(
                "assert", [test.syntax, self.b.syntax(text if isinstance(text, str) else "Assertion failed")], test.size
            )
            return
        raise Raised(
            "illegal", "with these arguments, this assertion fails", self.b.span, text if isinstance(text, str) else ""
        )

    # Assignments

    def _assignment(self, targets: list[ast.expr], node: ast.expr, names: Environment) -> None:
        first = targets[0]
        if isinstance(first, ast.Tuple) and isinstance(node, ast.Tuple) and _are_pairs(first, node):
            value: Any = tuple(
                self.value(each, names, _hint(name)) for name, each in zip(first.elts, node.elts, strict=True)
            )
        else:
            value = self.value(node, names, _hint(first))
        if len(targets) > 1 and names.is_traced:
            value = self.b.bound(_hint(first), value)
        for target in targets:
            self.assign(target, value, names)

    def assign(self, target: ast.expr, value: Any, names: Environment, is_new: bool = False) -> None:
        """A target that `is_new` is a loop's, so it never stores to a variable of its name."""
        pairs = list(self.unpack(target, value))
        if len(pairs) > 1 and names.is_traced:  # all are computed before any is stored
            pairs = [(each, self.b.bound(_hint(each), part)) for each, part in pairs]
        for each, part in pairs:
            if isinstance(each, ast.Name):
                self.assign_name(each.id, part, names, is_new)
            elif isinstance(each, ast.Subscript):
                self._store(each, self.value(each.value, names), self.value(each.slice, names), self.known(part), names)
            else:
                raise NeedsPython("this assignment", self.b.span)

    def assign_name(self, name: str, value: Any, names: Environment, is_new: bool = False) -> None:
        b, old = self.b, None if is_new or name == "_" else names.names.get(name)
        if (
            isinstance(value, int | float | Term | Unknown)
            and names.is_traced
            and old
            and (not old.block or old.block.is_open)
        ):
            is_variable = isinstance(old.value, Tensor) and old.value.type.scope == "local.var"
            if is_variable or isinstance(old.value, Reference):
                cell = b.element(old.value, [0]) if is_variable else old.value.element
                b.store(cell, self.known(value))
                return
        if names.takes_definitions and not b.launch and not isinstance(value, Tensor):
            is_open = name not in names.parameters or isinstance(value, Unknown)
            value = given if is_open and (given := self.given(name)) is not ABSENT else value
        names.names[name] = Assignment(b.bound(name, value) if names.is_traced else value, b.control)

    def _store(self, target: ast.Subscript, base: Any, subscript: Any, value: Any, names: Environment) -> None:
        b = self.b
        if isinstance(base, list | dict):
            b.budget.apply(base.__setitem__, [b.folded(subscript), value], {}, b.span)
            return
        if not names.is_traced:
            raise b.wrong("only a kernel or a macro can store to a buffer", "this function needs `@T.macro`")
        with self.at(self.span(target)):
            if not isinstance(place := self.item(base, subscript), Element | Region):
                raise b.wrong(f"{describe(base)} cannot be stored to")
        b.store(place, value)

    def _update(self, target: ast.expr, op: ast.operator, node: ast.expr, names: Environment) -> None:
        b = self.b
        if isinstance(target, ast.Subscript):
            base, subscript = self.value(target.value, names), self.value(target.slice, names)
            with self.at(self.span(target)):
                old = self.known(self.item(base, subscript))
            self._store(target, base, subscript, self._updated(old, op, self.value(node, names)), names)
        elif isinstance(target, ast.Name):
            new = self._updated(old := self.value(target, names), op, self.value(node, names))
            if isinstance(old, Term) or not names.is_traced:
                self.assign_name(target.id, new, names)
            else:
                names.names[target.id] = Assignment(new, b.control)
        else:
            raise NeedsPython("this assignment", b.span)

    def _updated(self, old: Any, op: ast.operator, operand: Any) -> Any:
        """A container changes in place, under all its names."""
        new = self.operate(
            op, old, self.sequence(operand) if isinstance(old, list) and isinstance(op, ast.Add) else operand
        )
        if not isinstance(old, list | dict | set):
            return new
        old.clear()
        (old.extend if isinstance(old, list) else old.update)(new)
        return old

    def parameter(self, name: str, annotation: ast.expr, names: Environment) -> Tensor | Variable:
        kind = self.value(annotation, names)
        kind = Type("handle") if kind == Imported("T.ptr") else kind
        with self.at(self.span(annotation)):
            if not isinstance(kind, TensorType | Type):
                raise self.b.wrong(f"expected the type of `{name}`, such as `T.Tensor((m, n), dtype)` or `T.int32`")
            return self.b.parameter(name, kind)

    # Control flow

    def _stay(self, jump: Jump | None) -> None:
        """Python cannot leave a block by a test that is made only when the kernel runs."""
        if jump:
            word = type(jump.node).__name__.lower()
            what = "a `return`" if word == "return" else f"a `{word}` of a Python loop"
            raise Diagnostic(
                "unsupported", f"{what} cannot stand in a branch or a loop of the kernel", self.span(jump.node)
            )

    def _branch(
        self, test: bool | Term, then: list[ast.stmt], otherwise: list[ast.stmt], names: Environment, loop: Loop
    ) -> Jump | None:
        if not isinstance(test, Term):
            return self.block(then if test else otherwise, names, loop)
        sides = []
        for body in (then, otherwise):
            with self.b.nested() as lines:
                self._stay(self.block(body, names, loop))
            sides.append(lines if body else [])
        self.b.emit("if", (test.syntax, *sides), test.size)
        return None

    def _for(self, node: ast.For, names: Environment) -> Jump | None:
        b, source = self.b, node.iter
        if (
            names.is_traced
            and isinstance(source, ast.Call)
            and self.value_or_unknown(source.func, names) == Imported("range")
        ):
            items = library.call(b, Imported("T.serial"), *self.arguments(source, names))
        elif isinstance(items := self.value(source, names), range) and names.is_traced:
            items = library.call(b, Imported("T.serial"), [items.start, items.stop, items.step], {})
        if isinstance(items, Frame) and items.keyword == "for" and names.is_traced:
            with items.enter(_names(node.target)) as variables:
                self.assign(node.target, variables, names, is_new=True)
                self._stay(self.block(node.body, names, "kernel"))
            return None
        if isinstance(items, Term):
            b.require_known(items)
            raise b.wrong("expected a loop's range, such as `T.serial(n)`")
        for item in self.sequence(items):
            b.budget.require(b.span)
            self.assign(node.target, item, names, is_new=True)
            if (jump := self.block(node.body, names, "python")) and not isinstance(jump.node, ast.Continue):
                return jump if isinstance(jump.node, ast.Return) else None
        return None

    def _while(self, node: ast.While, names: Environment) -> Jump | None:
        b = self.b
        while test := self.test(self.value(node.test, names), names):
            if names.is_traced:
                if test is True and not isinstance(node.test, ast.Constant):
                    raise b.wrong("this test is always true", "count in a `T.alloc_var`")
                with b.nested() as lines:
                    self._stay(self.block(node.body, names, "kernel"))
                b.emit("while", [b.syntax(test), lines])
                break
            b.budget.require(b.span)
            if (jump := self.block(node.body, names, "python")) and not isinstance(jump.node, ast.Continue):
                return jump if isinstance(jump.node, ast.Return) else None
        return None

    def _with(self, items: list[ast.withitem], body: list[ast.stmt], names: Environment, loop: Loop) -> Jump | None:
        if not items:
            return self.block(body, names, loop)
        frame, target = self.value(items[0].context_expr, names), items[0].optional_vars
        if isinstance(frame, Term):
            raise self.b.unsupported(
                f"`with {ast.unparse(getattr(items[0].context_expr, 'func', items[0].context_expr))}`"
            )
        if not (isinstance(frame, Frame) and frame.keyword == "with" and names.is_traced):
            raise self.b.wrong(f"{describe(frame)} cannot follow `with` here")
        with frame.enter(_names(target) if target else []) as variables:
            if target:
                self.assign(target, variables, names, is_new=True)
            return self._with(items[1:], body, names, loop)

    # Functions and imports

    def _definition(self, node: ast.FunctionDef, names: Environment) -> Any:
        if _is_opaque(node):
            return Unknown(node.name, self.b.span)
        is_macro = False
        for decorator in node.decorator_list:
            found = self.attempt("", decorator.func if isinstance(decorator, ast.Call) else decorator, names)
            if not isinstance(found, Imported) or found.path not in library.DECORATORS:
                return Unknown(node.name, self.b.span)
            is_macro |= library.DECORATORS[found.path]
        return self.function(node.name, node, names, is_macro, partial(self._invoke, node))

    def _invoke(self, node: ast.FunctionDef, names: Environment) -> Any:
        b, site, hint = self.b, self.b.span, self.b.hint
        if self._calls >= MAX_CALLS:
            raise Diagnostic("limit", f"macros and functions call each other more than {MAX_CALLS} deep", site)
        self._calls += 1
        try:
            for each in parameters_of(node.args) if names.is_traced else ():
                names.names[each.arg] = Assignment(self._passed(each, names.names[each.arg].value, names))
            jump = self.block(node.body, names)
        except Diagnostic as fault:
            if self._calls == 1 and all(span != site for span, _ in fault.labels):
                fault.labels.append((site, f"in this call of `{node.name}`"))
            raise
        finally:
            self._calls -= 1
        b.hint = hint
        return jump and jump.value

    def _passed(self, parameter: ast.arg, value: Any, names: Environment) -> Any:
        """A macro's argument is computed once, unless it is passed by reference."""
        b, annotation = self.b, parameter.annotation
        if not (annotation and names.parent and self.attempt("", annotation, names.parent) in _BY_REFERENCE):
            return b.bound(parameter.arg, value)
        if not isinstance(value, Element | Region):
            raise b.wrong(f"`{parameter.arg}` takes an element, a slice or a `T.alloc_var`, not {describe(value)}")
        if isinstance(value, Region):
            return Region(
                value.tensor, tuple(b.bound("start", each) for each in value.starts), value.extents, value.span
            )
        return Reference(b.element(value.tensor, [b.bound("index", each) for each in value.indices]))

    def _import(self, node: ast.Import | ast.ImportFrom, names: Environment) -> None:
        prefix = f"{'.' * node.level}{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            if alias.name == "*" and not prefix.startswith(("tilelang.", "typing.")):  # it may assign any name
                for name, (value, _) in list(names.names.items()):
                    if not isinstance(value, Imported):
                        self.assign_name(name, Unknown(name, self.b.span), names)
            elif alias.name != "*":
                name = alias.asname or alias.name.partition(".")[0]
                path = prefix + (alias.name if alias.asname else name)
                self.assign_name(name, library.imported(path, name, self.span(alias)), names, is_new=True)


@lru_cache(maxsize=1024)  # each kernel of a file asks about all of its functions
def _is_opaque(function: ast.FunctionDef) -> bool:
    """A call of a generator, or of another kernel's factory, is not evaluated."""
    return any(is_kernel(each) or isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(function))


def _hint(target: ast.expr) -> str:
    return target.id if isinstance(target, ast.Name) else ""


def _names(target: ast.expr) -> list[str]:
    return [_hint(each) for each in (target.elts if isinstance(target, ast.Tuple | ast.List) else [target])]


def _are_pairs(targets: ast.Tuple, values: ast.Tuple) -> bool:
    parts = (*targets.elts, *values.elts)
    return len(targets.elts) == len(values.elts) and not any(isinstance(each, ast.Starred) for each in parts)
