"""Evaluates Python's expressions: constants as Python does, and the kernel's values into terms."""

import ast
import builtins
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Final

from irtool.diagnostics import Diagnostic, Source, Span, suggest
from irtool.syntax.context import Definitions
from irtool.syntax.frontend import library
from irtool.syntax.frontend.builder import Builder
from irtool.syntax.frontend.constants import OPERATORS, NeedsPython
from irtool.syntax.frontend.declarations import as_type, size_names, type_named
from irtool.syntax.frontend.scalars import choose
from irtool.syntax.frontend.values import (
    Assignment,
    Element,
    Environment,
    Frame,
    Function,
    Imported,
    Layout,
    Missing,
    Reference,
    Region,
    Tensor,
    Term,
    Unknown,
    Variable,
    describe,
)
from irtool.syntax.limits import MAX_DEPTH, too_deep
from irtool.syntax.scopes import offset

ABSENT: Final = object()
"""Stands for no value, where None is one."""
_USUAL: Final = {"T": "T", "tilelang": "tilelang", "math": "math"}
_SKIPPED: Final = "a macro cannot stand behind `and`, `or` or a conditional expression on the kernel's values"
_TYPES: Final = (Imported("T.Tensor"), Imported("T.Buffer"), Imported("T.StridedTensor"))


class Expressions:
    def __init__(self, source: Source, definitions: Definitions, builder: Builder) -> None:
        self.source = source
        self.definitions = definitions
        self.b = builder
        self.lacking: list[str] = []
        """The arguments that nothing gave a value."""
        self.changed: dict[int, tuple[Any, Unknown]] = {}
        """The containers, by identity, that Python code may have changed."""
        self._depth = 0

    def span(self, node: Any) -> Span:
        return offset(self.source, node.lineno, node.col_offset), offset(
            self.source, node.end_lineno, node.end_col_offset
        )

    def given(self, name: str) -> Any:
        """Return what -D gives for a name: a number, a type, or any other of Python's literals."""
        if (value := self.definitions.take(name)) is None:
            return ABSENT
        if not isinstance(value, str):
            return value
        try:
            return type_named(value) or ast.literal_eval(value)
        except (SyntaxError, TypeError, ValueError):
            return value

    def known(self, value: Any) -> Any:
        unknown = self.changed[id(value)][1] if id(value) in self.changed else value
        if not isinstance(unknown, Unknown):
            return value
        if unknown.fault and not isinstance(unknown.fault, NeedsPython):
            raise unknown.fault
        raise Missing(unknown, self.b.span, self.lacking)

    @contextmanager
    def at(self, span: Span) -> Iterator[None]:
        """Take a step into a node."""
        b = self.b
        if self._depth > MAX_DEPTH:
            raise too_deep(span)
        outer, b.span = b.span, span
        b.budget.steps += 1
        self._depth += 1
        try:
            yield
        finally:
            b.span = outer
            self._depth -= 1

    def value(self, node: ast.expr, names: Environment, hint: str = "") -> Any:
        """`hint` is the name that the value is for."""
        with self.at(self.span(node)):
            return self.known(self._value(node, names, hint))

    def value_or_unknown(self, node: ast.expr, names: Environment) -> Any:
        with self.at(self.span(node)):
            return self._value(node, names, "")

    def _value(self, node: ast.expr, names: Environment, hint: str) -> Any:
        b = self.b
        match node:
            case ast.Constant(int() | float() | str() | None as constant):
                return constant
            case ast.Name(name):
                return self.load(name, names)
            case ast.Attribute():
                return self._member(node, names)
            case ast.Subscript(base, subscript):
                return self.item(self.value(base, names), self.value(subscript, names))
            case ast.Slice(start, stop, step):
                return slice(*(each and self.value(each, names) for each in (start, stop, step)))
            case ast.Call():
                return self._call(node, names, hint)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return self.operate(op, self.value(left, names), self.value(right, names))
            case ast.UnaryOp(ast.Not(), operand):
                test = self.test(self.value(operand, names), names)
                return b.operator("not", test) if isinstance(test, Term) else not test
            case ast.UnaryOp(op, operand):
                return self.operate(op, self.value(operand, names))
            case ast.BoolOp(op, operands):
                return self._connect(
                    isinstance(op, ast.And), (self.value(each, names) for each in operands), len(operands), names
                )
            case ast.Compare():
                return self._connect(True, self._comparisons(node, names), len(node.ops), names)
            case ast.IfExp(condition, then, otherwise):
                if not isinstance(test := self.test(self.value(condition, names), names), Term):
                    return self.value(then if test else otherwise, names, hint)
                with b.refusing(_SKIPPED):
                    return choose(b, test, self.value(then, names), self.value(otherwise, names))
            case ast.Tuple(items) | ast.List(items):
                return (tuple if isinstance(node, ast.Tuple) else list)(self._items(items, names))
            case ast.Set(items):
                return b.budget.apply_pure("set", [self._items(items, names)], {}, b.span)
            case ast.Dict(keys, values):
                made: dict[Any, Any] = {}
                for key, item in zip(keys, values, strict=True):
                    pairs = [(self.value(key, names), self.value(item, names))] if key else self.value(item, names)
                    b.budget.apply(made.update, [pairs], {}, b.span)
                return made
            case ast.ListComp(item, clauses) | ast.GeneratorExp(item, clauses):
                return [self.value(item, inner, hint) for inner in self._generate(clauses, self._inside(names))]
            case ast.DictComp(key, item, clauses):
                rounds = self._generate(clauses, self._inside(names))
                return b.budget.apply(
                    dict, [[(self.value(key, each), self.value(item, each)) for each in rounds]], {}, b.span
                )
            case ast.Lambda(_, body):
                return self.function("lambda", node, names, names.is_traced, lambda inner: self.value(body, inner))
            case ast.JoinedStr(parts):
                return b.budget.apply("".join, [[self.value(part, names) for part in parts]], {}, b.span)
            case ast.FormattedValue(item, -1, spec):
                value, form = self.value(item, names), self.value(spec, names) if spec else ""
                if isinstance(value, int | float | str) and not re.search(r"\d{4}", form):
                    return b.budget.apply(format, [value, form], {}, b.span)
        raise NeedsPython("this expression", b.span)

    # Names and members

    def load(self, name: str, names: Environment) -> Any:
        b = self.b
        if (found := names.find(name)) is None:
            return self._undefined(name, names)
        match value := found.value:
            case Reference(element):
                return element
            case Tensor() if value.type.scope == "local.var":
                return b.element(value, [0])
            case Term() if not value.block.is_open:
                advice = "keep a value past the end of a loop or a branch in a `T.alloc_var`"
                raise Diagnostic("illegal", f"`{name}` has its value from a block that has ended", b.span, help=advice)
            case Variable():
                return replace(value, syntax=value.syntax._replace(span=b.span))
        return value

    def _undefined(self, name: str, names: Environment) -> Any:
        if (given := self.given(name)) is not ABSENT:
            return given
        if name == "__name__":
            return "kernels"  # as when the file is imported
        if isinstance(found := library.imported(_USUAL.get(name, name), name, self.b.span), Imported):
            return found
        return Unknown(name, self.b.span, self._no_such(name, names))

    def _no_such(self, name: str, names: Environment | None) -> Diagnostic:
        if hasattr(builtins, name):
            return NeedsPython(f"`{name}`", self.b.span)
        known: list[str] = []
        while names:
            known, names = [*known, *names.names], names.parent
        return Diagnostic("type", f"unknown name `{name}`", self.b.span, help=suggest(name, known))

    def _member(self, node: ast.Attribute, names: Environment) -> Any:
        owner = self.value_or_unknown(node.value, names)
        if not isinstance(owner, Unknown | Imported) or (isinstance(owner, Imported) and owner.path == "T"):
            return library.member(self.b, self.known(owner), node.attr)
        if (given := self.given(dotted := self.source.text[slice(*self.b.span)])) is not ABSENT:
            return given
        if isinstance(owner, Imported):
            return library.member(self.b, owner, node.attr, dotted)
        return replace(owner, name=dotted) if dotted == f"{owner.name}.{node.attr}" else owner

    def item(self, base: Any, subscript: Any) -> Any:
        b, subscripts = self.b, tuple(subscript) if isinstance(subscript, tuple | list) else (subscript,)
        if isinstance(base, Element) and base.tensor.type.scope == "local.var" and subscript == 0:
            return base
        if isinstance(base, Tensor):
            return self.access(base, subscripts)
        if isinstance(base, Imported) and base in _TYPES:
            is_shape = not any(isinstance(each, tuple | list | str) for each in subscripts)
            return library.call(b, base, [subscripts] if is_shape else list(subscripts), {})
        if not isinstance(base, tuple | list | dict | str | range):
            raise b.wrong(f"{describe(base)} cannot be indexed")
        if isinstance(subscript := b.folded(subscript), Term):
            advice = "a loop over `range` is one of the kernel, and one over a list or a tuple is written out"
            raise b.wrong(f"an index into {describe(base)} must be a constant", advice)
        return b.budget.apply(base.__getitem__, [subscript], {}, b.span)

    def access(self, tensor: Tensor, subscripts: tuple[Any, ...]) -> Element | Region:
        b = self.b
        if not any(isinstance(each, slice) for each in subscripts):
            return b.element(tensor, subscripts)
        starts, extents = [], []
        for index, size in zip(b.indices(tensor, subscripts), tensor.type.shape, strict=True):
            if isinstance(index, slice) and index.step is not None:
                raise b.wrong("a slice of a buffer cannot have a step")
            starts.append((0 if index.start is None else index.start) if isinstance(index, slice) else index)
            stop = (size if index.stop is None else index.stop) if isinstance(index, slice) else None
            extents.append(1 if stop is None else b.difference(stop, starts[-1]))
        return Region(tensor, tuple(starts), tuple(extents), b.span)

    # Operators

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        b, symbol = self.b, OPERATORS[type(op)][0]
        if symbol != "in" and any(isinstance(each, Term | Region) for each in operands):
            if symbol in ("==", "!=") and None in operands:
                return symbol == "!="
            return b.operator(symbol, *operands)
        for each in operands:
            self._require_value(each)
        if symbol not in ("==", "!=", "in") and any(each is None for each in operands):
            raise b.wrong(f"`{symbol}` cannot take None", "if that is an argument's default, give its value with -D")
        if any(isinstance(each, Tensor) for each in operands) and symbol not in ("==", "!=", "in"):
            raise b.wrong("expected a number or an expression", "index the buffer, in a loop over `T.Parallel`")
        return b.budget.operate(type(op), [b.folded(operands[0]), *operands[1:]], b.span)

    def _require_value(self, value: Any) -> None:
        """A member of TileLang that irtool does not know, or of a layout, may be anything."""
        if isinstance(value, Layout) or (isinstance(value, Imported) and "." in value.path):
            raise NeedsPython(f"the value of {describe(value)}", self.b.span)

    def _comparisons(self, node: ast.Compare, names: Environment) -> Iterator[Any]:
        left = self.value(node.left, names)
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right = self.value(operand, names)
            if isinstance(op, ast.Is | ast.IsNot):
                for each in (left, right):
                    self._require_value(each if isinstance(each, Imported) and each.path[:2] != "T." else None)
                is_same = left is right or (
                    isinstance(left, str | Imported) and type(left) is type(right) and left == right
                )
                yield is_same == isinstance(op, ast.Is)
            else:
                yield self.operate(op, left, right)
            left = right

    def _connect(self, is_and: bool, operands: Iterator[Any], left: int, names: Environment) -> Any:
        """Join with `and` or `or` what is `left` of some operands, each of which is evaluated when it is taken."""
        first = next(operands)
        if left == 1:
            return first
        if not isinstance(test := self.test(first, names), Term):
            return self._connect(is_and, operands, left - 1, names) if test == is_and else first
        with self.b.refusing(_SKIPPED):
            return self.b.operator("and" if is_and else "or", test, self._connect(is_and, operands, left - 1, names))

    def test(self, value: Any, names: Environment) -> bool | Term:
        self._require_value(value)
        if isinstance(value, Tensor | Region | Frame):
            raise self.b.wrong(f"{describe(value)} is neither true nor false")
        if not isinstance(value := self.b.folded(value), Term):
            return bool(value)
        if not names.is_traced:
            raise self.b.wrong("only a kernel or a macro can branch on the kernel's values", "use `T.if_then_else`")
        return value

    # Sequences

    def sequence(self, value: Any) -> list[Any]:
        if isinstance(value, Variable):  # so that `with T.Kernel(n) as (bx,)` works
            return [value]
        if not isinstance(value, tuple | list | dict | str | range):  # a set has no order
            raise self.b.wrong(f"expected a list or a tuple, not {describe(value)}")
        items: list[Any] = self.b.budget.apply(list, [value], {}, self.b.span)
        return items

    def _items(self, items: list[ast.expr], names: Environment) -> list[Any]:
        made: list[Any] = []
        for item in items:
            is_starred = isinstance(item, ast.Starred)
            value = self.value(item.value if isinstance(item, ast.Starred) else item, names)
            made += self.sequence(value) if is_starred else [value]
        return made

    def unpack(self, target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
        """Yield each name or element of an assignment's target with its part of the value."""
        if not isinstance(target, ast.Tuple | ast.List):
            yield target, value
            return
        targets, items = list(target.elts), self.sequence(value)
        for at, each in enumerate(targets):
            if isinstance(each, ast.Starred) and (end := len(items) - len(targets) + at + 1) >= at:
                targets[at], items[at:end] = each.value, [items[at:end]]
        if len(targets) != len(items):
            raise Diagnostic("type", f"{len(targets)} names for {len(items)} values", self.span(target))
        for each, item in zip(targets, items, strict=True):
            yield from self.unpack(each, item)

    def _inside(self, names: Environment) -> Environment:
        return Environment(names, names.is_traced)

    def _generate(self, clauses: list[ast.comprehension], names: Environment) -> Iterator[Environment]:
        if not clauses:
            yield names
            return
        for item in self.sequence(self.value(clauses[0].iter, names)):
            self.b.budget.require(self.b.span)
            for target, part in self.unpack(clauses[0].target, item):
                if not isinstance(target, ast.Name):
                    raise NeedsPython("this comprehension", self.b.span)
                names.names[target.id] = Assignment(part)
            if all(self.test(self.value(each, names), Environment()) for each in clauses[0].ifs):
                yield from self._generate(clauses[1:], names)

    # Calls

    def _call(self, node: ast.Call, names: Environment, hint: str) -> Any:
        b, callee = self.b, self.value_or_unknown(node.func, names)
        if isinstance(callee, Unknown) and (callee.fault is None or isinstance(callee.fault, NeedsPython)):
            where = self.span(node.func)
            raise NeedsPython(f"`{' '.join(self.source.text[slice(*where)].split())}`", where)
        if library.ignores_arguments(b, self.known(callee)):
            return Layout() if library.makes_layout(callee) else None
        args, keywords = self.arguments(node, names)
        b.hint = hint
        if callee == Imported("T.const"):
            return self._constants(*args, **keywords) if len(args) + len(keywords) in (1, 2) else self._constants(None)
        return library.call(b, callee, args, keywords)

    def arguments(self, node: ast.Call, names: Environment) -> tuple[list[Any], dict[str, Any]]:
        args, keywords = self._items(node.args, names), dict[str, Any]()
        for keyword in node.keywords:
            value = self.value(keyword.value, names)
            more = {keyword.arg: value} if keyword.arg else value
            if not isinstance(more, dict) or not all(isinstance(key, str) and key not in keywords for key in more):
                raise Diagnostic("type", "expected keywords that are not given yet", self.span(keyword))
            keywords |= more
        return args, keywords

    def _constants(self, name: Any = None, dtype: Any = "int32", **_others: Any) -> Any:
        """`T.const("M, N")`. TileLang takes these from the tensors of a call."""
        as_type(self.b, dtype)
        return size_names(self.b, name, lambda each: self.argument(each, self.b.span))

    def argument(self, name: str, span: Span) -> Any:
        if (given := self.given(name)) is ABSENT:
            self.lacking.append(name)
            return Unknown(name, span)
        return given

    def defaults(self, spec: ast.arguments, names: Environment) -> dict[str, Any]:
        """One that cannot be evaluated matters only where it is used."""
        positional = [*spec.posonlyargs, *spec.args]
        pairs = [
            *zip(positional[::-1], spec.defaults[::-1], strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        return {each.arg: self.attempt(each.arg, default, names) for each, default in pairs if default}

    def attempt(self, name: str, node: ast.expr, names: Environment) -> Any:
        try:
            with self.b.refusing("this cannot hold a statement"):
                return self.value(node, names)
        except Diagnostic as fault:
            return self.unknown(name, self.span(node), fault)

    def unknown(self, name: str, span: Span, fault: Diagnostic) -> Unknown:
        return fault.unknown if isinstance(fault, Missing) else Unknown(name, span, fault)

    def function(
        self,
        name: str,
        node: ast.FunctionDef | ast.Lambda,
        names: Environment,
        is_traced: bool,
        body: Callable[[Environment], Any],
    ) -> Function:
        defaults = self.defaults(node.args, names)

        def call(args: list[Any], keywords: dict[str, Any]) -> Any:
            self.b.budget.require(self.b.span)
            bound = defaults | self.match(name, node.args, args, keywords)
            inner = Environment(names, is_traced)
            for each in parameters_of(node.args):
                if each.arg not in bound:
                    raise self.b.wrong(f"`{name}` needs its `{each.arg}`")
                inner.names[each.arg] = Assignment(bound[each.arg])
            return body(inner)

        return Function(name, call, node, names)

    def match(self, name: str, spec: ast.arguments, args: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        bound: dict[str, Any] = dict(zip(positional, args, strict=False))
        if spec.vararg:
            bound[spec.vararg.arg] = tuple(args[len(positional) :])
        elif len(args) > len(positional):
            raise self.b.wrong(f"`{name}` takes {len(positional)} arguments at most")
        named, others = [each.arg for each in (*spec.args, *spec.kwonlyargs)], dict[str, Any]()
        for key, value in keywords.items():
            if key in bound and key in named:
                raise self.b.wrong(f"`{key}` is given twice")
            if key not in named and not spec.kwarg:
                raise self.b.wrong(f"`{name}` has no parameter `{key}`", suggest(key, named))
            (bound if key in named else others)[key] = value
        return bound | ({spec.kwarg.arg: others} if spec.kwarg else {})


def parameters_of(spec: ast.arguments) -> list[ast.arg]:
    return [each for each in (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg) if each]
