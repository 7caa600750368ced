"""Follows values through a function: what an expression is computed from, and what memory a value can reach."""

from collections.abc import Iterable, Mapping

from irtool.diagnostics import Span
from irtool.ir.nodes import Axis, Body, Buffer, Expr, For, Intrinsic, Let, Var
from irtool.ir.traverse import own_expressions, paths, targets


class Dataflow:
    def __init__(self, body: Body) -> None:
        self.places = list(paths(body))
        self.loops = {stmt.var: stmt for stmt, _ in self.places if isinstance(stmt, For)}
        self._sources: dict[Var | Buffer, set[Var | Buffer]] = {}
        for stmt, _ in self.places:
            if isinstance(stmt, (Let, Axis)):
                self._sources[stmt.var] = self.sources(stmt.value)
            elif isinstance(stmt, For):
                self._sources[stmt.var] = {stmt.var} | self.sources(stmt.start)

    def sources(self, *exprs: Expr) -> set[Var | Buffer]:
        """Return the loop variables, sizes and buffers that expressions are computed from."""
        return {source for expr in exprs for symbol in expr.uses for source in self._sources.get(symbol, (symbol,))}

    def blamed(self, causes: Mapping[Buffer, Span | None]) -> dict[Buffer, Span | None]:
        """Return all the memory that some other affects, each with the place that the latter is blamed on."""
        return {each: span for storage, span in causes.items() for each in self.affected([storage])}

    def affected(self, storages: Iterable[Buffer]) -> set[Buffer]:
        """Return some memory, and all whose contents may depend on it: by value, by address or through a branch."""
        found, known = set(storages), 0
        while known < len(found):
            known = len(found)
            for stmt, above in self.places:
                for target in targets(stmt):
                    operands = stmt.inputs if isinstance(stmt, Intrinsic) else own_expressions(stmt)
                    tests = (test for each in above for test in own_expressions(each))
                    if not found.isdisjoint(self.sources(target, *operands, *tests)):
                        found.add(target.buffer.storage)
        return found
