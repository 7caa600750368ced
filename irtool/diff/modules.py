"""Prints two modules for comparison, with the differences that do not count taken out of the second."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from irtool.diagnostics import Source
from irtool.diff.alignment import align, shape
from irtool.ir.nodes import Buffer, Module, Var
from irtool.ir.traverse import replace
from irtool.syntax.printer import Line, head_lines, module_lines, tail_lines
from irtool.workers import spread


class _Printed(NamedTuple):
    """A module that has been read and printed. It is quick to send between processes."""

    head: Module
    """The module without its functions."""
    lines: list[Line]
    """Of the functions, as they stand outside a class."""
    notes: list[str]


def comparable(
    sources: Sequence[Source], read: Callable[[Source], Module], ignore_names: bool, jobs: int
) -> tuple[list[Line], list[Line], list[str]]:
    """Return the lines of two texts, and the notes from reading them. A class around the functions is only layout."""
    if ignore_names:
        a, b = map(read, sources)
        return *_named_alike(a, _like(b, a)), [note for source in sources for note in source.notes]

    def printed(source: Source) -> _Printed:
        module = read(source)
        lines = [
            line._replace(names=tuple(each for each in line.names if isinstance(each[0], (Var, Buffer))))
            for line in module_lines(Module(None, module.functions, {}))
        ]
        return _Printed(replace(module, functions=(), source=None), lines, source.notes)

    first, second = spread(printed, sources, jobs)
    before, after = (
        head_lines(head)
        + [line._replace(depth=line.depth + bool(head.name and line.text)) for line in lines]
        + tail_lines(head)
        for head, lines in ((first.head, first.lines), (_like(second.head, first.head), second.lines))
    )
    return before, after, first.notes + second.notes


def _like(b: Module, a: Module) -> Module:
    return b if a.name is None and b.attrs else replace(b, name=a.name)


def _named_alike(a: Module, b: Module) -> tuple[list[Line], list[Line]]:
    """`b` takes `a`'s names wherever lines match."""
    before, after = module_lines(a), module_lines(b)
    wishes: dict[object, str] = {}
    nameless = [
        [
            line._replace(text=shape(line.text))
            for line in module_lines(module, {own: "x" for line in lines for own, _ in line.names})
        ]
        for module, lines in ((a, before), (b, after))
    ]
    for kind, i, j in align(*nameless).rows:
        if kind not in ("removed", "added") and len(before[i].names) == len(after[j].names):
            wishes |= {own: name for (own, _), (_, name) in zip(after[j].names, before[i].names, strict=True)}
    return before, module_lines(b, wishes)
