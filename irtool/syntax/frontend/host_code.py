"""Evaluates the code around a kernel, where a statement that needs Python only makes some values unknown."""

import ast
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from irtool.diagnostics import Diagnostic
from irtool.syntax.frontend.constants import MAX_ITEMS, NeedsPython
from irtool.syntax.frontend.expressions import ABSENT
from irtool.syntax.frontend.statements import Jump, Loop, Raised, Statements
from irtool.syntax.frontend.values import Environment, Function, Missing, Tensor, Unknown, parts_of
from irtool.syntax.scopes import Definition, is_kernel, names_bound


class HostCode(Statements):
    shared: Collection[str] = ()
    """The names that a `global` or a `nonlocal` statement has."""

    def statement(self, node: ast.stmt, names: Environment, loop: Loop) -> Jump | None:
        if not names.takes_definitions or loop != "none" or self.b.launch:
            return super().statement(node, names, loop)
        try:
            jump = super().statement(node, names, loop)
        except Diagnostic as fault:
            if not self._is_harmless(fault, node, names):
                raise
            self.forget(node, names, fault)
            return Jump(node) if isinstance(node, ast.Return) else None
        for name, each in bindings(node) if self.shared else ():
            if name in self.shared and name in names.names:  # any function may have assigned it since
                self.assign_name(name, Unknown(name, self.span(each)), names)
        return jump

    def _is_harmless(self, fault: Diagnostic, node: ast.stmt, names: Environment) -> bool:
        if not names.is_traced:  # a call at the top of the file may well be for other arguments
            return not isinstance(fault, Raised) or (not names.parent and isinstance(node, ast.Expr | ast.Assign))
        computes = isinstance(node, ast.Assign | ast.Assert) or (isinstance(node, ast.AnnAssign) and node.value)
        values = (each for _, value in _mentioned(node, names) for each in held(value))
        # Code that is given a tensor may be a macro, and add statements.
        return (
            bool(computes)
            and isinstance(fault, NeedsPython | Missing)
            and not any(isinstance(each, Tensor) for each in values)
        )

    def forget(self, node: ast.stmt, names: Environment, fault: Diagnostic) -> None:
        """Nothing is known of the names that a statement may assign, or of the containers that it can reach."""
        if not isinstance(node, ast.Assert | ast.Return):
            for name, value in self._containers(node, names):
                self.changed[id(value)] = value, self.unknown(name, self.head(node), fault)
        for name, each in bindings(node):
            if not (isinstance(each, ast.alias) and self._is_imported(each, node, names)):
                self.assign_name(name, self.unknown(name, self.span(each), fault), names, is_new=True)

    def _is_imported(self, alias: ast.alias, holder: ast.stmt, names: Environment) -> bool:
        """Make an import that is tried, since a kernel cannot be built where TileLang's fails."""
        tried = holder.body if isinstance(holder, ast.Try) else []
        found = [each for each in tried if isinstance(each, ast.Import | ast.ImportFrom) and alias in each.names]
        self.block(list(found), names)
        return bool(found)

    def _containers(self, node: ast.AST, names: Environment) -> Iterator[tuple[str, Any]]:
        for name, value in _mentioned(node, names):
            if self.given(name) is ABSENT:
                yield from ((name, each) for each in held(value) if isinstance(each, list | dict | set))


def held(value: Any) -> Iterator[Any]:
    return islice(parts_of(value), MAX_ITEMS)


def _mentioned(node: ast.AST, names: Environment) -> Iterator[tuple[str, Any]]:
    """Yield the names in some code, and in the functions of the file that it names, with their values."""
    pending, seen = [(node, names)], set[Function]()
    while pending:
        code, scope = pending.pop()
        for name in dict.fromkeys(_handed_out(code)):
            if found := scope.find(name):
                yield name, found.value
                for each in held(found.value):
                    if isinstance(each, Function) and each.node and each.environment and each not in seen:
                        seen.add(each)
                        pending.append((each.node, each.environment))


def _handed_out(node: ast.AST) -> Iterator[str]:
    """A kernel only reads the names around it, and so does an f-string that calls nothing."""
    if isinstance(node, ast.Name):
        yield node.id
    is_text = isinstance(node, ast.JoinedStr) and not any(isinstance(each, ast.Call) for each in ast.walk(node))
    for child in () if is_text or is_kernel(node) else ast.iter_child_nodes(node):
        yield from _handed_out(child)


def bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Yield the names that a statement may assign in its own scope."""
    yield from ((name, node) for name in names_bound(node) if name != "*")
    if not isinstance(node, Definition | ast.Lambda | ast.ListComp | ast.DictComp | ast.SetComp | ast.GeneratorExp):
        for child in ast.iter_child_nodes(node):
            yield from bindings(child)
