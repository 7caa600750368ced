"""Shows the stages of a lowering as diffs."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from irtool.ir.nodes import Function, Module
from irtool.passes.pipeline import Lowered
from irtool.syntax.printer import Line, module_lines
from irtool.views.diffs import DiffStyle, show_diff
from irtool.views.reports import printable
from irtool.views.styled import Styled, joined, render, wrapped
from irtool.workers import spread


def stage_modules(lowered: Lowered) -> list[Module]:
    """Return the input, and the result of each pass."""
    return [lowered.start, *(stage.module for stage in lowered.stages if stage.module)]


def function_lines(function: Function) -> list[Line]:
    return module_lines(Module(None, (function,), {}))


def stage_lines(lowered: Lowered) -> list[list[Line]]:
    modules = stage_modules(lowered)
    printed = {id(module.functions): module for module in modules}
    lines = {key: module_lines(module) for key, module in printed.items()}
    return [lines[id(module.functions)] for module in modules]


def pass_diff(name: str, before: Sequence[Line], after: Sequence[Line], style: DiffStyle) -> Styled:
    return show_diff(name, (f"before {name}", f"after {name}"), before, after, style)


def pass_diffs(lowered: Lowered, style: DiffStyle, color: bool = False, jobs: int = 1) -> tuple[Styled, list[str]]:
    """Return a diff for each pass that changed something, and the other passes, unless those are shown in place."""
    modules, names = stage_modules(lowered), [stage.name for stage in lowered.stages]
    lines = lru_cache(2)(module_lines)

    def shown(at: int) -> Styled:
        before, after = modules[at : at + 2]
        is_idle = before.functions == after.functions
        text = "" if is_idle else render(pass_diff(names[at], lines(before), lines(after), style), color)
        return [(text, "")] if text else []  # one piece is quick to send between processes

    diffs = list(zip(names, spread(shown, range(len(names)), jobs, 2), strict=True))
    if style.width is None:
        return [piece for _, diff in diffs for piece in diff], [name for name, diff in diffs if not diff]
    parts: list[Styled] = []
    for is_idle, run in groupby(diffs, lambda each: not each[1]):
        if is_idle:
            listed = printable(", ".join(name for name, _ in run))
            parts.append(joined(wrapped([(f"── no change from {listed}", "dim")], style.width, 3)))
        else:
            parts += [diff for _, diff in run]
    return joined(parts)[:-1], []
