"""Runs the stages of one function in order, at each set of sizes, and finds the first that is wrong."""

from collections.abc import Callable, Mapping
from typing import Final

from irtool.analysis.effects import waits
from irtool.analysis.pending import is_unscheduled, needs_lowering
from irtool.check.experiment import Experiment
from irtool.check.gaps import CHOOSE_DATA, Gaps
from irtool.check.patterns import thresholds
from irtool.check.preparation import Setup
from irtool.check.questions import Questions
from irtool.check.runners import interpreter, on_backend
from irtool.check.settings import Settings
from irtool.check.sizes import Sizes
from irtool.check.stages import Stage
from irtool.check.trials import Draw
from irtool.check.verdicts import Row, Status, Verdict
from irtool.diagnostics import Diagnostic, Source, locate, located_in
from irtool.interp.budget import TooLarge
from irtool.interp.interpreter import Options
from irtool.interp.reduction_races import ReductionRaces
from irtool.ir.nodes import Function, Var
from irtool.ir.traverse import replace, rewrite
from irtool.ops.async_tiles import has_async_tiles
from irtool.passes.order import require_lowered
from irtool.progress import part
from irtool.runtime.arguments import Arguments, given_arguments
from irtool.runtime.backends import find_backend
from irtool.target.devices import CPU, Target, is_bound_by_tvm

_MAX_COMPILED_TRIALS: Final = 32
_CANNOT_RUN: Final = ("syntax", "type", "unsupported")


StagesAt = Callable[[Mapping[Var, float]], list[Stage]]
"""Gives the stages, the source first, for some sizes. Those of a block's shape must be known to lower it."""


def judge(
    function: Function, source: Source | None, stages_at: StagesAt, target: Target, settings: Settings, is_foreign: bool
) -> Verdict:
    """The stages are another compiler's if it `is_foreign`."""
    settings.tolerance.validate()
    verdict, sizes = Verdict(function.name, target, settings.seed), None
    given = [function]
    if is_foreign:
        given = list(dict.fromkeys(stage.function for stage in stages_at({}) if isinstance(stage.function, Function)))
    with located_in(source):
        if settings.inputs is None:
            sizes = Sizes(function)
            forms = {stage.function for stage in stages_at(sizes.small.scalars)} if sizes.sizes else set()
            sets = sizes.sets([each for each in forms if isinstance(each, Function)], given)
        else:
            sets = [given_arguments(function, settings.inputs)]
    setup = Setup(function, target, sizes, settings, is_foreign, Draw(constants=tuple(thresholds(given))))
    gaps = Gaps(function)
    for at, arguments in enumerate(sets):
        with part(at, len(sets)):
            run = _Run(verdict, gaps, setup, stages_at, settings)
            if verdict.bad != 0:
                run.start(arguments, is_last_chance=at == len(sets) - 1 and not verdict.sizes)
    if not verdict.error:
        gaps.report(verdict)
    return _unless_a_gap(verdict, not is_foreign and verdict.rows[verdict.bad or 0].stage.function is verdict.error)


def unread(name: str, stage: Stage) -> Verdict:
    """Return the verdict on a function whose source is only the reason why it cannot be run."""
    assert isinstance(stage.function, Diagnostic)
    return _unless_a_gap(Verdict(name, CPU, 0, [Row(stage, "refused")], bad=0, error=stage.function))


def _unless_a_gap(verdict: Verdict, is_refused: bool = False) -> Verdict:
    """What irtool lacks is no finding, and nor is what only its choice of inputs may have caused.

    A lowering that one of its own passes `is_refused` by fails, as it does in `lower`.
    """
    if verdict.error and verdict.bad is not None:
        faults = [verdict.error, *verdict.error.others]
        is_lacking = all(fault.code == "unsupported" for fault in faults) and not is_refused
        if is_lacking or verdict.rows[verdict.bad].status == "inconclusive":
            row, verdict.error.others, verdict.error, verdict.bad = verdict.rows[verdict.bad], [], None, None
            verdict.leave_open(row, faults)
    return verdict


class _Run:
    """All the stages at one set of sizes."""

    def __init__(self, verdict: Verdict, gaps: Gaps, setup: Setup, stages_at: StagesAt, settings: Settings) -> None:
        self.verdict = verdict
        self.gaps = gaps
        self.setup = setup
        self.function = setup.function
        self.stages_at = stages_at
        self.target = setup.target
        self.settings = settings
        self.stages: list[Stage] = []
        self.deferred: list[tuple[int, Function]] = []
        """The stages that have not been asked the first question, since the last one that was."""

    def _lay_out(self, arguments: Arguments) -> None:
        stages, backend = self.stages_at(arguments.scalars), self.settings.backend
        if backend != "sim" and isinstance(stages[-1].function, Function):
            with located_in(stages[-1].source):
                require_lowered(stages[-1].function, self.target)
            stages = [*stages, stages[-1]._replace(name=f"backend {backend}", is_compiled=True, seconds=None)]
        self.stages = stages
        self.verdict.rows += [Row(stage) for stage in stages[len(self.verdict.rows) :]]

    def start(self, arguments: Arguments, is_last_chance: bool) -> None:
        verdict = self.verdict
        self._lay_out(arguments)
        try:
            with part(0, len(self.stages) + 1, "source"):
                experiment = self.setup.experiment(arguments)
        except Diagnostic as fault:
            if fault.code == "limit" and verdict.sizes:  # irtool chose these sizes, and has checked others
                fault.help = "raise --max-work, or choose the sizes with -D"
                fault.message = f"{' '.join(self.setup.options())} is left out: {fault.message}"
                verdict.leave_open(verdict.rows[0], [fault])
            elif min(arguments.chosen.values(), default=0) >= 0 or fault.code not in ("out-of-bounds", "limit", "race"):
                self._blame_source(fault)  # a stride or a scale need not suit a negative value
            return
        if self.setup.arguments is not arguments:
            self._lay_out(self.setup.arguments)
        if experiment.rejection and experiment.is_drawn:
            span, reason = experiment.rejection
            if not is_last_chance:
                return
            if "divisor" in reason or (self.setup.indices and "index" in reason):
                message = f"nothing is compared: on all the inputs that irtool drew, {reason}"
                verdict.leave_open(verdict.rows[0], [Diagnostic("limit", message, span, help=CHOOSE_DATA)])
                return
        if experiment.chosen in verdict.sizes:
            return
        verdict.sizes.append(experiment.chosen)
        if self._ask(experiment) and experiment.is_drawn:
            try:
                tame = self.setup.experiment(self.setup.arguments, is_tame=True)
            except Diagnostic:  # the source need not take these
                return
            if not tame.rejection:
                self._ask(tame)

    def _ask(self, experiment: Experiment) -> bool:
        """Tell whether nothing was found, and some element is left unjudged."""
        verdict, questions = self.verdict, Questions(experiment, self.settings.tolerance)
        verdict.trials += len(experiment.patterns)
        self.deferred.clear()
        self._stages(questions)
        reference, may_race = self.settings.reference, verdict.error and verdict.error.code == "race"
        has_values = not (verdict.bad == 0 or may_race or experiment.rejection)
        if reference and has_values and (finding := reference.compare(experiment)):
            self._conclude(0, finding, experiment)
        if verdict.error or experiment.rejection:
            return False
        self._note_warp_barriers(experiment)
        verdict.warn(verdict.rows[0], experiment.warnings() + questions.unordered(has_agreed=True))
        verdict.leave_open(verdict.rows[0], questions.unordered(has_agreed=False))
        return self.gaps.add(questions) or bool(reference and reference.is_open(experiment))

    def _note_warp_barriers(self, experiment: Experiment) -> None:
        """Say so if TVM's last stage needs a warp barrier, for which its code generator emits nothing."""
        stage, row = self.stages[-1], self.verdict.rows[len(self.stages) - 1]
        function, is_given = stage.function, self.setup.is_foreign or stage.function is self.function
        if isinstance(function, Diagnostic) or not (is_given and is_bound_by_tvm(function) and row.status != "skipped"):
            return
        body = rewrite(function.body, lambda stmt: () if waits(stmt) == "warp" else None)
        try:
            if body is not function.body:
                experiment.run(replace(function, body=body), interpreter(self.target, Options(self.settings.max_work)))
        except Diagnostic as race:
            race.message, race.is_warning, race.others = f"TVM emits no warp barrier, so {race.message}", True, []
            race.help = "its CUDA is right only while the warp's lanes run in step, which no GPU since sm_70 promises"
            self.verdict.warn(row, [race] * (race.code == "race"))

    def _blame_source(self, fault: Diagnostic) -> None:
        setup = self.setup
        is_of_a_trial = fault.code not in _CANNOT_RUN and not isinstance(fault, TooLarge)
        if setup.trials and is_of_a_trial:
            self.verdict.inputs = setup.describe(fault, *setup.trials)
        elif setup.options():
            fault.notes.append(f"the sizes were {' '.join(setup.options())}")
        self._fail(0, "fault" if setup.trials and is_of_a_trial else "refused", fault)

    def _fail(self, at: int, status: Status, finding: Diagnostic) -> None:
        verdict = self.verdict
        locate([finding], self.stages[at].source)
        verdict.bad, verdict.error = at, finding
        if not (at and self.setup.is_foreign) and self.setup.is_the_draws(finding):
            status, finding.others = "inconclusive", []
            finding.code, finding.help = "limit", CHOOSE_DATA
            finding.message = f"on the indices that irtool drew, {finding.message}"
        verdict.rows[at].status = status
        for row, stage in zip(verdict.rows, self.stages, strict=False):
            row.stage = stage
        verdict.rows[at + 1 :] = [Row(row.stage) for row in verdict.rows[at + 1 :]]

    def _stages(self, questions: Questions) -> None:
        stages, rows, experiment = self.stages, self.verdict.rows, questions.experiment
        # The source needs no run in its declared types if a later stage vouches for it.
        runnable = [stage.function for stage in stages if isinstance(stage.function, Function)]
        is_source = needs_lowering(self.function) or is_unscheduled(self.function)
        is_vouched_for = is_source and runnable[-1] is not runnable[0] and not experiment.rejection
        is_vouched_for &= not has_async_tiles(self.function.body)  # whose missing waits lowering would mend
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
                finding = self._stage(at, questions)
            if finding and self._catch_up(questions, is_suspect=finding.code == "mismatch"):
                return
            if finding:
                # A right stage vouches for the source's values. A race in it shows later, or a pass refuses it.
                is_suspect = is_vouched_for and (not last or finding.code in ("race", "unsupported"))
                earlier = self._stage(0, questions) if is_suspect and not isinstance(finding, TooLarge) else None
                is_inherited = earlier and self._is_inherited(finding, earlier)
                self._conclude(*((0, earlier) if earlier and is_inherited else (at, finding)), experiment)
                return
            last = stage if rows[at].status == "ok" else last
        self._catch_up(questions, is_suspect=False)

    def _is_inherited(self, finding: Diagnostic, of_source: Diagnostic) -> bool:
        """Before it is lowered, a sum rounds more, and so may miss the user's tolerance for a reason of its own."""
        return finding.message == of_source.message if of_source.code == "mismatch" else of_source.code != "limit"

    def _asks_more(self, stage: Stage, before: Stage) -> bool:
        is_lowered = isinstance(stage.function, Function) and not needs_lowering(stage.function)
        return stage.is_compiled or (stage.judges_races > before.judges_races and is_lowered)

    def _stage(self, at: int, questions: Questions) -> Diagnostic | None:
        """Run one stage, fill in its row, and return what is wrong with it."""
        stage, row, settings = self.stages[at], self.verdict.rows[at], self.settings
        if stage.is_compiled:
            runner = on_backend(find_backend(settings.backend), self.target, settings.time_limit, _MAX_COMPILED_TRIALS)
        else:
            judges_schedule = stage.judges_schedule or not at
            observers = [ReductionRaces()] if judges_schedule else []
            options = Options(judges_races=stage.judges_races, observers=observers, max_work=settings.max_work)
            runner = interpreter(self.target, options._replace(judges_schedule=judges_schedule))
        try:
            if isinstance(stage.function, Diagnostic):
                raise stage.function
            errors, finding, warnings, is_deferred = questions.ask(stage.function, runner, stage.is_compiled)
        except Diagnostic as fault:
            if not (stage.is_optional and (fault.code in _CANNOT_RUN or fault is stage.function)):
                return fault
            row.status, row.reason = "skipped", fault.message
            if self.verdict.rows[at - 1].status != "skipped":
                advice = "check the dumps without it, or accept the rest with --allow-inconclusive"
                gap = Diagnostic("unsupported", f"{stage.name} is skipped: {fault.message}", None, help=advice)
                gap.labels, gap.source = fault.labels[:1], fault.source
                self.verdict.leave_open(row, [gap])
            return None
        row.status, row.errors = "ok", errors.joined(row.errors or errors)
        row.is_race_free = stage.judges_races and not stage.is_compiled and not needs_lowering(stage.function)
        self.verdict.warn(row, warnings)
        if is_deferred:
            self.deferred.append((at, stage.function))
        elif at and not (finding or stage.is_compiled):
            self.deferred.clear()
        return finding

    def _catch_up(self, questions: Questions, is_suspect: bool) -> bool:
        """Ask the first question of the last stage that was spared it, and if there is cause, of each in turn."""

        def ask(at: int, function: Function) -> Diagnostic | None:
            (errors, finding, warnings, _), row = questions.same_function(function), self.verdict.rows[at]
            self.verdict.warn(row, warnings)
            row.errors = errors if finding else row.errors
            return finding

        last = ask(*self.deferred[-1]) if self.deferred else None
        for at, function in self.deferred if last or is_suspect else ():
            if finding := last if at == self.deferred[-1][0] else ask(at, function):
                self._conclude(at, finding, questions.experiment)
                return True
        return False

    def _conclude(self, at: int, finding: Diagnostic, experiment: Experiment) -> None:
        verdict, stage = self.verdict, self.stages[at]
        if finding is stage.function or finding.code in _CANNOT_RUN or isinstance(finding, TooLarge):
            self._fail(at, "refused", finding)
            return
        if at:
            finding.notes.append(f"this first shows {'on the' if stage.is_compiled else 'after'} {stage.name}")
        if at and finding.code == "race" and not any(row.is_race_free for row in verdict.rows[:at]):
            finding.notes[-1] += ", but missing barriers are not judged before that"
        verdict.inputs = self.setup.describe(finding, experiment.inputs, experiment.patterns)
        self._fail(at, "wrong" if finding.code == "mismatch" else "fault", finding)
        verdict.rows[at].is_race_free &= finding.code == "mismatch"
