"""Runs the stages of one function in order, at each set of sizes, and finds the first that is wrong."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, Literal, NamedTuple

from irtool.analysis.indices import index_params
from irtool.analysis.kernels import needs_lowering
from irtool.check.compare import Errors, Tolerance
from irtool.check.experiment import Experiment, drawn_experiment, given_experiment, on_backend, simulator
from irtool.check.sizes import size_sets
from irtool.check.stages import Stage
from irtool.check.trials import draw_trials, one_trial
from irtool.diagnostics import Diagnostic, Source, UsageError, locate, located_in
from irtool.ir.nodes import Function, Var
from irtool.ir.target import Target
from irtool.passes.order import require_lowered
from irtool.progress import part
from irtool.runtime.arguments import Arguments, given_arguments
from irtool.runtime.backends import TIME_LIMIT, find_backend
from irtool.sim.numerics import Array
from irtool.sim.simulator import simulate

_MAX_COMPILED_TRIALS: Final = 32
_CANNOT_RUN: Final = ("syntax", "type", "unsupported")

Status = Literal["source", "ok", "no change", "wrong", "fault", "refused", "skipped", "not run"]


class Settings(NamedTuple):
    """Without `inputs`, the trials are drawn from the seed; `trials` says how many, in the place of the default."""

    inputs: Mapping[str, Array] | None = None
    seed: int = 0
    trials: int | None = None
    tolerance: Tolerance = Tolerance()
    backend: str = "sim"
    time_limit: float = TIME_LIMIT


@dataclass
class Row:
    """`reason` says why a stage was skipped."""

    stage: Stage
    status: Status = "not run"
    errors: Errors | None = None
    is_race_free: bool = False
    reason: str = ""
    warnings: list[Diagnostic] = field(default_factory=list)


@dataclass
class Verdict:
    """`error` is the finding in the first bad row, `bad`. `inputs` are those that it showed on."""

    function: str
    target: Target
    seed: int
    rows: list[Row] = field(default_factory=list)
    sizes: list[dict[str, float]] = field(default_factory=list)
    trials: int = 0
    bad: int | None = None
    error: Diagnostic | None = None
    inputs: dict[str, Array] | None = None

    @property
    def warnings(self) -> list[Diagnostic]:
        return [warning for row in self.rows for warning in row.warnings]

    def warn(self, row: Row, warnings: list[Diagnostic]) -> None:
        """Keep the first of the warnings about each place."""
        locate(warnings, row.stage.source)
        for warning in warnings:
            if _place(warning) not in map(_place, self.warnings):
                row.warnings.append(warning)


def _place(finding: Diagnostic) -> object:
    """A compiler's dumps repeat a line from file to file, so a place goes by its text."""
    text = finding.source.text if finding.source else ""
    return finding.code, *(text[start:end] for (start, end), _ in finding.labels)


StagesAt = Callable[[Mapping[Var, float]], list[Stage]]
"""Gives the stages, the source first, for some sizes. Those of a block's shape must be known to lower it."""


def judge(
    function: Function, source: Source | None, stages_at: StagesAt, target: Target, settings: Settings
) -> Verdict:
    verdict = Verdict(function.name, target, settings.seed)
    with located_in(source):
        sets = size_sets(function) if settings.inputs is None else [given_arguments(function, settings.inputs)]
    for at, arguments in enumerate(sets):
        with part(at, len(sets)):
            run = _Run(verdict, function, stages_at(arguments.scalars), target, settings)
            if verdict.bad != 0:
                run.start(arguments, is_last_chance=at == len(sets) - 1 and not verdict.sizes)
    return verdict


class _Run:
    """All the stages at one set of sizes."""

    def __init__(
        self, verdict: Verdict, function: Function, stages: list[Stage], target: Target, settings: Settings
    ) -> None:
        self.verdict = verdict
        self.function = function
        self.stages = stages
        self.target = target
        self.settings = settings
        if settings.backend != "sim" and isinstance(stages[-1].function, Function):
            with located_in(stages[-1].source):
                require_lowered(stages[-1].function, target)
            stages = self.stages = [
                *stages,
                stages[-1]._replace(name=f"backend {settings.backend}", is_compiled=True, seconds=None),
            ]
        verdict.rows += [Row(stage) for stage in stages[len(verdict.rows) :]]

    def start(self, arguments: Arguments, is_last_chance: bool) -> None:
        verdict, settings, source, warp_size = self.verdict, self.settings, self.stages[0].source, self.target.warp_size
        try:
            with part(0, len(self.stages) + 1, "reference"):
                if settings.inputs is None:
                    experiment = drawn_experiment(self.function, arguments, warp_size, settings.seed, settings.trials)
                else:
                    experiment = given_experiment(self.function, arguments, warp_size)
        except Diagnostic as fault:
            self._blame_source(fault, arguments)
            return
        if experiment.rejection and experiment.is_drawn:
            span, reason = experiment.rejection
            if not is_last_chance:
                return
            if index_params(self.function) and "index" in reason:
                line = f" on line {source.locate(span[0])[0]}" if source and span else ""
                raise UsageError(f"on all the inputs that irtool drew, {reason}{line}: give some with --inputs")
        verdict.sizes.append(experiment.chosen)
        verdict.trials += len(experiment.patterns)
        self._stages(experiment)
        if not (verdict.error or experiment.rejection):
            verdict.warn(verdict.rows[0], experiment.gaps(settings.tolerance))

    def _blame_source(self, fault: Diagnostic, arguments: Arguments) -> None:
        """The reference evaluator finds that an index is out of bounds, and the simulator says more."""
        if fault.code == "out-of-bounds":
            settings = self.settings
            trials = (
                draw_trials(self.function, arguments.scalars, settings.seed, settings.trials, 1)
                if settings.inputs is None
                else one_trial(arguments)
            )
            try:
                simulate(self.function, self.target, arguments.scalars, trials.arrays, len(trials.patterns), False)
            except Diagnostic as located:
                fault = located if located.code != "limit" else fault
        fault.notes += _sizes_note(arguments.chosen)
        self._fail(0, "fault" if fault.code == "out-of-bounds" else "refused", fault)

    def _fail(self, at: int, status: Status, finding: Diagnostic) -> None:
        verdict = self.verdict
        locate([finding], self.stages[at].source)
        verdict.bad, verdict.error = at, finding
        verdict.rows[at].status = status
        for row, stage in zip(verdict.rows, self.stages, strict=False):
            row.stage = stage
        verdict.rows[at + 1 :] = [Row(row.stage) for row in verdict.rows[at + 1 :]]

    def _stages(self, experiment: Experiment) -> None:
        stages, rows = self.stages, self.verdict.rows
        # The source needs no run of its own if a later stage vouches for it. Before it is lowered, that is slow.
        runnable = [stage.function for stage in stages if isinstance(stage.function, Function)]
        is_vouched_for = needs_lowering(self.function) and runnable[-1] is not runnable[0] and not experiment.rejection
        last: Stage | None = None
        for at, stage in enumerate(stages[: self.verdict.bad]):
            if (
                at
                and isinstance(stage.function, Function)
                and stage.function is stages[at - 1].function
                and not self._asks_more(stage, stages[at - 1])
            ):
                rows[at].status = "no change" if rows[at - 1].status != "skipped" else "skipped"
                rows[at].reason = rows[at - 1].reason
                continue
            if at == 0 and is_vouched_for:
                rows[0].status = "source"
                continue
            with part(at + 1, len(stages) + 1, stage.name):
                finding = self._stage(at, experiment)
            if finding:
                earlier = (
                    self._stage(0, experiment) if is_vouched_for and not last and finding.code != "mismatch" else None
                )
                self._conclude(
                    *((0, earlier) if earlier and earlier.code not in ("mismatch", "limit") else (at, finding)),
                    experiment,
                )
                return
            last = stage if rows[at].status == "ok" else last

    def _asks_more(self, stage: Stage, before: Stage) -> bool:
        is_lowered = isinstance(stage.function, Function) and not needs_lowering(stage.function)
        return stage.is_compiled or (stage.judges_races > before.judges_races and is_lowered)

    def _stage(self, at: int, experiment: Experiment) -> Diagnostic | None:
        """Run one stage, fill in its row, and return what is wrong with it."""
        stage, row, settings = self.stages[at], self.verdict.rows[at], self.settings
        runner, most = simulator(self.target, stage.judges_races), None
        if stage.is_compiled:
            runner, most = (
                on_backend(find_backend(settings.backend), self.target, settings.time_limit),
                _MAX_COMPILED_TRIALS,
            )
        try:
            if isinstance(stage.function, Diagnostic):
                raise stage.function
            errors, findings = experiment.run(stage.function, runner, settings.tolerance, most)
        except Diagnostic as fault:
            if not (stage.is_optional and (fault.code in _CANNOT_RUN or fault is stage.function)):
                return fault
            row.status, row.reason = "skipped", fault.message
            return None
        row.status, row.errors = "ok", errors.joined(row.errors or errors)
        row.is_race_free = stage.judges_races and not stage.is_compiled and not needs_lowering(stage.function)
        self.verdict.warn(row, [each for each in findings if each.is_warning])
        return next((each for each in findings if not each.is_warning), None)

    def _conclude(self, at: int, finding: Diagnostic, experiment: Experiment) -> None:
        verdict, stage = self.verdict, self.stages[at]
        if finding is stage.function or finding.code in _CANNOT_RUN:
            self._fail(at, "refused", finding)
            return
        if at:
            finding.notes.append(f"this first shows {'on the' if stage.is_compiled else 'after'} {stage.name}")
        if at and finding.code == "race" and not any(row.is_race_free for row in verdict.rows[:at]):
            finding.notes[-1] += ", but races are not judged before that"
        if experiment.is_drawn:
            sizes = "".join(f" -D {name}={value}" for name, value in experiment.chosen.items())
            finding.notes.append(
                f"the inputs were {experiment.patterns[finding.trial]}, from --seed {verdict.seed}{sizes}"
            )
        verdict.inputs = experiment.inputs_of(finding.trial)
        self._fail(at, "wrong" if finding.code == "mismatch" else "fault", finding)
        verdict.rows[at].is_race_free &= finding.code == "mismatch"


def _sizes_note(chosen: Mapping[str, float]) -> list[str]:
    return [f"the sizes were {' '.join(f'-D {name}={value}' for name, value in chosen.items())}"] * bool(chosen)
