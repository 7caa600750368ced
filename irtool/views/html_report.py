"""Builds the HTML report of a lowering or of a check."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from irtool.codegen.emitting import emit_program
from irtool.diagnostics import Diagnostic, Source, UsageError
from irtool.ir.nodes import Function
from irtool.passes.order import require_lowered
from irtool.passes.pipeline import Lowered
from irtool.target.devices import CPU, Target
from irtool.views.page import FindingView, FunctionView, StageView, page
from irtool.views.pictures import pictures_of
from irtool.views.traces import function_lines, stage_lines, stage_modules

if TYPE_CHECKING:
    from irtool.check.verdicts import Verdict


def _emitted(functions: Sequence[Function], target: Target, source: Source | None) -> StageView | None:
    """Return the last stage, unless the passes stopped short of what can be emitted."""
    try:
        for function in functions:
            require_lowered(function, target)
        return StageView("C" if target == CPU else "CUDA", emit_program(list(functions), target).lines, source, "cuda")
    except (Diagnostic, UsageError):
        return None


def lowering_page(file: str, lowered: Lowered, target: Target) -> str:
    source, (first, *rest) = lowered.start.source, stage_lines(lowered)
    stages = [StageView("input", first, source)]
    stages += [
        StageView(stage.name, lines, source, seconds=stage.seconds)
        for stage, lines in zip(lowered.stages, rest, strict=True)
    ]
    stages += filter(None, [_emitted(lowered.module.functions, target, source)])
    versions = zip(*(module.functions for module in stage_modules(lowered)), strict=True)
    pictures = [
        picture
        for functions in versions
        for picture in pictures_of([(each, source) for each in functions], target.warp_size)
    ]
    return page(file, [FunctionView("", stages, pictures)])


def check_page(file: str, verdicts: Sequence[Verdict], is_foreign: bool, max_work: int) -> str:
    """The stages are another compiler's if it `is_foreign`, and then irtool's CUDA for them is beside the point."""
    return page(file, [_checked(verdict, is_foreign, max_work) for verdict in verdicts])


def _checked(verdict: Verdict, is_foreign: bool, max_work: int) -> FunctionView:
    from irtool.views.verdicts import conclusions

    stages, last = list(_checked_stages(verdict, max_work)), verdict.rows[-1].stage
    if not is_foreign and not last.is_compiled and isinstance(last.function, Function):
        emitted = _emitted([last.function], verdict.target, last.source)
        stages += [emitted._replace(result="not run", note="`--backend emu` would run it")] if emitted else []
    versions = [(row.stage.function, row.stage.source) for row in verdict.rows]
    pictures = pictures_of(
        [(each, source) for each, source in versions if isinstance(each, Function)], verdict.target.warp_size
    )
    return FunctionView(verdict.function, stages, pictures, verdict.result, conclusions(verdict))


def _checked_stages(verdict: Verdict, max_work: int) -> Iterator[StageView]:
    from irtool.check.replays import race_timelines
    from irtool.check.user_reference import REFERENCE

    timelines, lines_of = race_timelines(verdict, max_work), cache(function_lines)
    for at, row in enumerate(verdict.rows):
        stage, found = row.stage, [verdict.error] if verdict.error and at == verdict.bad else []
        findings = [
            FindingView(each, first in verdict.gaps, timelines.get(each))
            for first in found + row.warnings
            for each in (first, *first.others)
        ]
        shown = StageView(stage.name, None, stage.source)
        if isinstance(stage.function, Function) and (at or stage.name != REFERENCE):  # that one is Python
            emitted = _emitted([stage.function], verdict.target, stage.source) if stage.is_compiled else None
            shown = emitted or shown._replace(lines=lines_of(stage.function))
        note = row.reason or (f"largest error {row.errors.largest:.2g}" if row.errors else "")
        yield shown._replace(name=stage.name, seconds=stage.seconds, result=row.status, note=note, findings=findings)
