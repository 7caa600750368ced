"""Builds the HTML report of a lowering or of a check."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from irtool.codegen.emitting import emit_program
from irtool.diagnostics import Diagnostic, Source, UsageError
from irtool.ir.nodes import Function
from irtool.passes.order import require_lowered
from irtool.passes.pipeline import Lowered
from irtool.target.devices import CPU, Target
from irtool.views.page import StageView, page
from irtool.views.pictures import Picture, pictures_of
from irtool.views.traces import function_lines, stage_lines, stage_modules

if TYPE_CHECKING:
    from irtool.check.verdicts import Verdict


def _emitted(functions: Sequence[Function], target: Target, source: Source | None) -> list[StageView]:
    """Return the last stage, unless the passes stopped short of what can be emitted."""
    try:
        for function in functions:
            require_lowered(function, target)
        return [
            StageView("C" if target == CPU else "CUDA", emit_program(list(functions), target).lines, source, "cuda")
        ]
    except (Diagnostic, UsageError):
        return []


def lowering_page(file: str, lowered: Lowered, target: Target) -> str:
    source, (first, *rest) = lowered.start.source, stage_lines(lowered)
    views = [StageView("input", first, source)]
    views += [
        StageView(stage.name, lines, source, seconds=stage.seconds)
        for stage, lines in zip(lowered.stages, rest, strict=True)
    ]
    versions = zip(*(module.functions for module in stage_modules(lowered)), strict=True)
    pictures = [picture for each in versions for picture in pictures_of(each, source, target.warp_size)]
    return page(file, views + _emitted(lowered.module.functions, target, source), pictures)


def check_page(file: str, verdicts: Sequence[Verdict]) -> str:
    views, pictures = list[StageView](), list[Picture]()
    for verdict in verdicts:
        own: list[StageView] = []
        functions: list[tuple[Function, Source | None]] = []
        prefix = f"{verdict.function}: " * (len(verdicts) > 1)
        for at, row in enumerate(verdict.rows):
            stage = row.stage
            findings = [verdict.error] if verdict.error and at == verdict.bad else []
            findings += row.warnings
            note = row.reason or (f"largest error {row.errors.largest:.2g}" if row.errors else "")
            if isinstance(stage.function, Function) and not stage.is_compiled:
                functions.append((stage.function, stage.source))
                shown = StageView("", function_lines(stage.function), stage.source)
            else:
                shown = (_emitted([functions[-1][0]], verdict.target, stage.source) * stage.is_compiled or own[-1:])[0]
            own.append(
                shown._replace(
                    name=prefix + stage.name, seconds=stage.seconds, result=row.status, note=note, findings=findings
                )
            )
        last, source = functions[-1]
        if not verdict.rows[-1].stage.is_compiled:
            own += [view._replace(name=prefix + view.name) for view in _emitted([last], verdict.target, source)]
        views += [own[0]._replace(is_start=True), *own[1:]]
        is_one_text = all(each is source for _, each in functions)
        pictures += pictures_of(
            [each for each, _ in functions], source if is_one_text else None, verdict.target.warp_size
        )
    return page(file, views, pictures)
