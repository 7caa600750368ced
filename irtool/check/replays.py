"""Runs the first bad stage again, on the inputs that showed its races, to record their timelines."""

from contextlib import suppress

from irtool.check.matching import match_arguments
from irtool.check.runners import interpreter
from irtool.check.verdicts import Verdict
from irtool.diagnostics import Diagnostic
from irtool.interp.interpreter import Options
from irtool.interp.timelines import Finished, Timeline, TimelineRecorder
from irtool.ir.nodes import Function
from irtool.runtime.arguments import given_arguments


def race_timelines(verdict: Verdict, max_work: int) -> dict[Diagnostic, Timeline]:
    """A race that is not between two accesses, such as a missing register fence, has none."""
    if not verdict.error or verdict.bad is None or verdict.inputs is None:
        return {}
    findings = (verdict.error, *verdict.error.others)
    races = [each for each in findings if each.code == "race" and len(each.threads) == len(each.labels) == 2]
    source, stage = verdict.rows[0].stage.function, verdict.rows[verdict.bad].stage
    if not (races and isinstance(source, Function) and isinstance(stage.function, Function)):
        return {}
    recorder = TimelineRecorder(stage.function, races)
    options = Options(max_work, judges_races=stage.judges_races, observers=[recorder], judges_schedule=True)
    with suppress(Finished, Diagnostic):
        scalars, arrays, _ = given_arguments(source, verdict.inputs)
        match = match_arguments(source, scalars, stage.function)
        own = {new: arrays[old].reshape(1, *shape) for old, (new, shape) in match.params.items() if old in arrays}
        interpreter(verdict.target, options).run(stage.function, match.scalars, own, 1)
    return recorder.timelines
