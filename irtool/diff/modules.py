"""Two modules as lines to compare, with what does not count taken out of the second."""

from irtool.diff.alignment import align, shape
from irtool.ir.nodes import Module
from irtool.ir.traverse import replace
from irtool.syntax.printer import Line, module_lines


def comparable(a: Module, b: Module, ignore_names: bool) -> tuple[list[Line], list[Line]]:
    """A class around the functions is only layout. With `ignore_names`, `b` takes `a`'s wherever lines match."""
    b = b if a.name is None and b.attrs else replace(b, name=a.name)
    before, after = module_lines(a), module_lines(b)
    if not ignore_names:
        return before, after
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
