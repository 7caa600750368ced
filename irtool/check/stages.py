"""Where the stages of a check come from: irtool's own passes, or files that another compiler wrote."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Final, NamedTuple

from irtool.diagnostics import Diagnostic, Source
from irtool.ir.addressing import footprint
from irtool.ir.nodes import Function, Module, View
from irtool.ir.traverse import Substitution, replace, substitute_body, walk
from irtool.passes.pipeline import is_finished, lowering
from irtool.passes.registry import CPU_ONLY, Step
from irtool.target.devices import Target

INPUT: Final = "input"
LOWERED: Final = "lowering"
"""The name of the one stage that is all of another compiler's work."""
_ADDS_BARRIERS: Final = re.compile("thread_?sync|insert-barriers", re.IGNORECASE)


class Stage(NamedTuple):
    """A function, and the text that its spans are in. In the place of a function there may be the reason for none.

    A stage `is_optional` if it is another compiler's, and so may be beyond what irtool can run. One that
    `is_compiled` runs on the chosen backend.
    """

    name: str
    function: Function | Diagnostic
    source: Source | None
    judges_races: bool = True
    is_optional: bool = False
    is_compiled: bool = False
    seconds: float | None = None
    """That its pass took."""
    judges_schedule: bool = False
    """Whether to look for the races that no barrier would mend, even while others are not judged."""


def _with_races(stages: list[Stage], otherwise: int) -> list[Stage]:
    """Judge races from the last pass that adds barriers on, or else from the stage `otherwise`."""
    first = max((at for at, stage in enumerate(stages) if _ADDS_BARRIERS.search(stage.name)), default=otherwise)
    return [stage._replace(judges_races=at >= first) for at, stage in enumerate(stages)]


def own_stages(
    function: Function, source: Source | None, steps: Sequence[Step], target: Target, only_if_needed: bool
) -> list[Stage]:
    stages = [Stage(INPUT, function, source)]
    if only_if_needed and is_finished(function, target):  # it is taken as written
        steps = [step for step in steps if step.what.name in CPU_ONLY]
    try:
        for step, result, seconds in lowering(function, steps, target):
            stages.append(Stage(str(step), result, source, seconds=seconds))
    except Diagnostic as refusal:
        done = len(stages) - 1
        return _with_races([*stages, Stage(str(steps[done]) if done < len(steps) else "limits", refusal, source)], 0)
    return _with_races(stages, 0)


def _with_whole_views(function: Function) -> Function:
    """TVM gives the flat view of a strided buffer its first extent times its first stride, which may be too short.

    No code depends on that length, so let such a view reach over all of the buffer.
    """
    whole: Substitution = {
        view: replace(view, shape=(footprint(view.storage, view.shape[0].dtype),))
        for view in (stmt.buffer for stmt in walk(function.body) if isinstance(stmt, View))
        if len(view.storage.strides) > 1 and len(view.shape) == 1 and view.dtype is view.storage.dtype
    }
    return replace(function, body=substitute_body(function.body, whole)) if whole else function


def dumped_stages(name: str, dumps: Sequence[tuple[str, Module | Diagnostic]]) -> list[Stage]:
    """Pick one function out of each dump. The first dump is the source."""
    stages, mended = [], cache(_with_whole_views)
    for at, (title, dump) in enumerate(dumps):
        if isinstance(dump, Diagnostic):
            # An undefined name or a wrong type is the compiler's mistake. Anything else may be a gap in irtool.
            stages.append(Stage(title, dump, dump.source, is_optional=len(dumps) > 2 and dump.code != "type"))
            continue
        # In a pipeline's dumps, a lone function of another name is only the device's part.
        found = [each for each in dump.functions if each.name == name or (len(dumps) == 2 and len(dump.functions) == 1)]
        missing = Diagnostic("unsupported", f"there is no function `{name}` here", None)
        function = missing if not found else mended(found[0]) if at else found[0]
        stages.append(Stage(title, function, dump.source, is_optional=at > 0 and len(dumps) > 2, judges_schedule=True))
    return _with_races(stages, max(at for at, stage in enumerate(stages) if isinstance(stage.function, Function)))
