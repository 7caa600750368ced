"""The scopes of a Python file: where its kernels are, and which assignment a name has its value from."""

from __future__ import annotations

import ast
import sys
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TypeAlias

from irtool.diagnostics import Source

_DEFINITIONS: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_END: Final = sys.maxsize  # the last line of a scope's own block, which the functions in it also see
_EAGER: Final = ("T.ClusterKernel", "T.Tensor", "T.StridedTensor", "T.const")
_PLAIN_CODE: Final = (ast.expr, ast.withitem, ast.arguments, ast.alias, ast.keyword, ast.pattern)


@dataclass(eq=False)
class Scope:
    """`path` names the functions and classes that lead to it."""

    parent: Scope | None = None
    path: tuple[str, ...] = ()
    is_class: bool = False
    bindings: dict[str, list[Binding]] = field(default_factory=dict)


Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Place(NamedTuple):
    """A statement. `last_line` ends the block that it is in."""

    statement: ast.stmt
    scope: Scope
    last_line: int
    in_loop: bool

    @property
    def position(self) -> tuple[int, int]:
        return self.statement.lineno, self.statement.col_offset


class Binding(NamedTuple):
    """`value` is what the name is assigned, if the text alone says so."""

    name: str
    node: ast.AST
    place: Place
    value: ast.expr | None = None


def dotted_name(node: ast.AST) -> str:
    """Return the last two parts of the name in `a.b` or `a.b(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    if isinstance(node, ast.Attribute):
        return f"{node.value.id if isinstance(node.value, ast.Name) else ''}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def decorators_of(node: ast.AST) -> list[ast.expr]:
    return node.decorator_list if isinstance(node, Definition) else []


def is_decorated(node: ast.AST, name: str) -> bool:
    return any(dotted_name(each).rpartition(".")[2] == name for each in decorators_of(node))


def members_in(node: ast.AST) -> set[str]:
    """Return the names after the dots, in the likes of `T.copy`."""
    return {
        each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute) and isinstance(each.value, ast.Name)
    }


def is_kernel(node: ast.AST) -> bool:
    """In TileLang's eager style, the function under `@tilelang.jit` is itself the kernel."""
    if is_decorated(node, "prim_func"):
        return True
    is_eager = is_decorated(node, "jit") and not any(is_decorated(each, "prim_func") for each in ast.walk(node))
    return is_eager and any(
        dotted_name(each) in _EAGER or dotted_name(each).endswith(".Kernel") for each in ast.walk(node)
    )


def offset(source: Source, line: int, column: int) -> int:
    """Return a place in a source's text, which has a line before the file's first. Python counts columns in bytes."""
    start = source.line_start(line - 1)
    before = source.text[start : start + column]
    return start + (column if before.isascii() else len(before.encode()[:column].decode()))


class Scopes:
    """Whatever may give a name another value counts against it, so a value that is found is the one Python has."""

    def __init__(self, module: ast.Module) -> None:
        self.kernels: list[Place] = []
        self.members: list[Place] = []
        """The other statements that stand directly in a class."""
        self.module = module
        self.shared: set[str] = set()
        """The names that a `global` or a `nonlocal` statement has."""
        self._mentioned: set[str] = set()  # outside kernels
        self.outermost = Scope()
        self._block(module.body, self.outermost, in_loop=False, is_whole=True)

    def _block(self, body: list[ast.stmt], scope: Scope, in_loop: bool, is_whole: bool = False) -> None:
        last_line = _END if is_whole or not body else body[-1].end_lineno or 0
        for statement in body:
            place = Place(statement, scope, last_line, in_loop)
            if isinstance(statement, ast.FunctionDef) and is_kernel(statement):
                self.kernels.append(place)
                self._bind(Binding(statement.name, statement, place))
                continue
            self.members += [place] * scope.is_class
            self._statement(statement, place)

    def _statement(self, node: ast.AST, place: Place) -> None:
        """Visit a statement, or one of its handlers or cases."""
        values = {} if place.scope.is_class else dict(_assigned(node))
        inner, in_loop = place.scope, place.in_loop or isinstance(node, ast.For | ast.AsyncFor | ast.While)
        if isinstance(node, _DEFINITIONS):
            inner = Scope(place.scope, (*place.scope.path, node.name), isinstance(node, ast.ClassDef))
        if isinstance(node, ast.Global | ast.Nonlocal):
            self.shared.update(node.names)
        for name in names_bound(node):
            self._bind(Binding(name, node, place))
        for child in ast.iter_child_nodes(node):
            for each in ast.walk(child) if isinstance(child, _PLAIN_CODE) else ():
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load):
                    self._mentioned.add(each.id)
                for name in names_bound(each):
                    owner = place._replace(scope=inner) if isinstance(each, ast.arg) else place
                    self._bind(Binding(name, each, owner, values.get(each)))
        for _, parts in ast.iter_fields(node):
            if isinstance(parts, list) and parts and isinstance(parts[0], ast.stmt):
                self._block(parts, inner, in_loop, is_whole=inner is not place.scope)
            elif isinstance(parts, list) and parts and isinstance(parts[0], ast.ExceptHandler | ast.match_case):
                for part in parts:
                    header = ast.copy_location(ast.Pass(), part.pattern if isinstance(part, ast.match_case) else part)
                    self._statement(part, place._replace(statement=header))

    def _bind(self, binding: Binding) -> None:
        binding.place.scope.bindings.setdefault(binding.name, []).append(binding)

    def find(self, name: str, place: Place) -> Binding | None:
        """Return the binding that a statement sees. It has no value if it may see another."""
        scope: Scope | None = place.scope
        is_in_order = not place.in_loop  # so a later line cannot have run yet
        while scope and name not in scope.bindings:
            is_in_order &= scope.is_class
            scope = scope.parent
        if scope is None:
            return None
        bindings = scope.bindings[name]
        earlier = bisect_left(bindings, place.position, key=lambda each: each.place.position)
        binding = bindings[max(0, earlier - 1)]
        if earlier:
            has_run = place.statement.lineno <= binding.place.last_line
        else:  # a function may be called once the rest of the file has run
            has_run = scope is not place.scope and not is_in_order and binding.place.last_line == _END
        is_certain = (
            has_run
            and (is_in_order or len(bindings) == 1)
            and name not in self.shared
            and not any(each.place.position > binding.place.position for each in scope.bindings.get("*", ()))
            and not (name in self._mentioned and binding.value and _is_mutable(binding.value))
        )
        return binding if is_certain else binding._replace(value=None)


def names_bound(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name) | ast.MatchMapping(rest=str(name)):
            yield name
        case ast.alias(module, alias):
            yield alias or module.partition(".")[0]
        case _ if isinstance(node, Definition | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            yield node.name


def _assigned(node: ast.AST) -> Iterator[tuple[ast.AST, ast.expr]]:
    """Yield the targets of a plain assignment, each with its value."""
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield target, value
                if isinstance(target, ast.Tuple | ast.List):
                    yield from _unpacked(target.elts, value)
        case ast.AnnAssign(target, _, ast.expr() as value):
            yield target, value


def _unpacked(targets: list[ast.expr], value: ast.expr) -> Iterator[tuple[ast.AST, ast.expr]]:
    parts = value.elts if isinstance(value, ast.Tuple | ast.List) else None
    if not any(isinstance(each, ast.Starred) for each in (*targets, *(parts or ()))):
        for at, target in enumerate(targets):
            yield target, parts[at] if parts and at < len(parts) else ast.Subscript(value, ast.Constant(at), ast.Load())


def _is_mutable(value: ast.expr) -> bool:
    return any(isinstance(each, ast.List | ast.Dict) for each in ast.walk(value))
