"""Judges one function at each set of sizes: runs its source, has its stages searched, and lays the blame."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from irtool.analysis.effects import waits
from irtool.check.experiment import Experiment
from irtool.check.gaps import CHOOSE_DATA, Gaps
from irtool.check.patterns import thresholds
from irtool.check.preparation import Setup
from irtool.check.questions import Questions
from irtool.check.runners import interpreter
from irtool.check.sampling import most_work, sample_for
from irtool.check.settings import Settings
from irtool.check.sizes import Sizes
from irtool.check.stage_search import CANNOT_RUN, StageSearch
from irtool.check.stages import Stage
from irtool.check.trials import Draw
from irtool.check.verdicts import Row, Status, Verdict
from irtool.diagnostics import Diagnostic, Source, locate, located_in
from irtool.interp.budget import TooLarge
from irtool.ir.nodes import Function, Var
from irtool.ir.traverse import replace, rewrite
from irtool.passes.order import require_lowered
from irtool.progress import part
from irtool.runtime.arguments import Arguments, given_arguments
from irtool.target.devices import CPU, Target, is_bound_by_tvm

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
        self.work = 0
        """An estimate for one trial of one stage."""

    def _lay_out(self, arguments: Arguments) -> None:
        stages, backend = self.stages_at(arguments.scalars), self.settings.backend
        if backend != "sim" and isinstance(stages[-1].function, Function):
            with located_in(stages[-1].source):
                require_lowered(stages[-1].function, self.target)
            stages = [*stages, stages[-1]._replace(name=f"backend {backend}", is_compiled=True, seconds=None)]
        self.stages = stages
        self.verdict.rows += [Row(stage) for stage in stages[len(self.verdict.rows) :]]

    def _plan(self, arguments: Arguments) -> None:
        """Estimate the work, and take a sample if that is too much. Only the simulator can run one."""
        functions = [*dict.fromkeys(each.function for each in self.stages if isinstance(each.function, Function))]
        functions, settings, self.setup.sample = [self.function, *functions], self.settings, None
        with suppress(Diagnostic):  # which the run will report
            self.work = most_work(functions, arguments.scalars)
            if settings.backend == "sim" and not settings.reference:
                self.setup.sample = sample_for(functions, arguments.scalars, self.work, settings.max_work)
        self.work = self.setup.sample.work if self.setup.sample else self.work

    def start(self, arguments: Arguments, is_last_chance: bool) -> None:
        verdict = self.verdict
        self._lay_out(arguments)
        self._plan(arguments)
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
        if bad := StageSearch(verdict, self.stages, questions, self.settings, self.work).first_bad():
            self._conclude(*bad, experiment)
        reference, may_race = self.settings.reference, verdict.error and verdict.error.code == "race"
        has_values = not (verdict.bad == 0 or may_race or experiment.rejection)
        if reference and has_values and (finding := reference.compare(experiment)):
            self._conclude(0, finding, experiment)
        if verdict.error or experiment.rejection:
            return False
        self._note_warp_barriers(experiment)
        verdict.leave_open(verdict.rows[0], [experiment.part.gap(experiment.expected)] if experiment.part else [])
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
                experiment.run(replace(function, body=body), interpreter(self.target, experiment.declared))
        except Diagnostic as race:
            race.message, race.is_warning, race.others = f"TVM emits no warp barrier, so {race.message}", True, []
            race.help = "its CUDA is right only while the warp's lanes run in step, which no GPU since sm_70 promises"
            self.verdict.warn(row, [race] * (race.code == "race"))

    def _blame_source(self, fault: Diagnostic) -> None:
        setup = self.setup
        is_of_a_trial = fault.code not in CANNOT_RUN and not isinstance(fault, TooLarge)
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

    def _conclude(self, at: int, finding: Diagnostic, experiment: Experiment) -> None:
        verdict, stage = self.verdict, self.stages[at]
        if finding is stage.function or finding.code in CANNOT_RUN or isinstance(finding, TooLarge):
            self._fail(at, "refused", finding)
            return
        if at:
            finding.notes.append(f"this first shows {'on the' if stage.is_compiled else 'after'} {stage.name}")
        if at and finding.code == "race" and not any(row.is_race_free for row in verdict.rows[:at]):
            finding.notes[-1] += ", but missing barriers are not judged before that"
        verdict.inputs = self.setup.describe(finding, experiment.inputs, experiment.patterns)
        self._fail(at, "wrong" if finding.code == "mismatch" else "fault", finding)
        verdict.rows[at].is_race_free &= finding.code == "mismatch"
