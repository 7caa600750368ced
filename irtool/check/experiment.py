"""One set of sizes with its trials, what the source means on them, and the running of a stage against that."""

from collections.abc import Callable, Mapping

import numpy as np

from irtool.analysis.accesses import written
from irtool.check.compare import Errors, Tolerance, compare
from irtool.check.matching import match_arguments
from irtool.check.trials import Trials, one_trial
from irtool.diagnostics import Diagnostic, Span, count
from irtool.ir.nodes import Buffer, Function, Store, Var
from irtool.ir.traverse import walk
from irtool.ir.types import ceil_div
from irtool.progress import advance
from irtool.runtime.arguments import Arguments
from irtool.runtime.backends import Backend, Job
from irtool.sim.budget import TooLarge
from irtool.sim.numerics import Array
from irtool.sim.reference.evaluator import Expected, evaluate_function
from irtool.sim.reference.space import Drawn
from irtool.sim.simulator import Contents, Outcome, simulate
from irtool.target.devices import Target

Runner = Callable[[Function, Mapping[Var, float], Mapping[Buffer, Array], int], Outcome]
"""Runs a function on so many trials."""


class Experiment:
    """`rejection` is where and why the source cannot take its inputs, if that is so of every trial."""

    def __init__(
        self, source: Function, arguments: Arguments, trials: Trials, warp_size: int, drawn: Drawn | None
    ) -> None:
        self.source = source
        self.scalars, _, self.chosen = arguments
        self.is_drawn = drawn is not None
        meaning = evaluate_function(source, self.scalars, trials.arrays, len(trials.patterns), warp_size, drawn)
        self.overflows, self.empty = meaning.overflows, meaning.empty
        usable = [at for at in range(len(trials.patterns)) if at not in meaning.unusable]
        self.dropped = meaning.unusable if usable else {}
        self.rejection = None if usable else meaning.unusable[0]
        kept = usable if usable and meaning.unusable else slice(None)
        self.patterns: list[str] = np.array(trials.patterns)[kept].tolist()
        stable = np.zeros(len(trials.patterns), np.bool_)
        self.is_judged = {param: ~meaning.unstable.get(param, stable)[kept] & bool(usable) for param in meaning.params}
        self.inputs = {
            param: array[kept] for param, array in trials.arrays.items() if meaning.params[param].is_input or not drawn
        }
        stored = written(source.body)
        self.expected = {
            param: each._replace(
                value=each.value[kept],
                slack=each.slack[kept],
                is_written=each.is_written[kept],
                is_input=param in self.inputs,
            )
            for param, each in meaning.params.items()
            if param in stored
        }

    def run(
        self, stage: Function, runner: Runner, tolerance: Tolerance, most: int | None = None
    ) -> tuple[Errors, list[Diagnostic]]:
        """Return the stage's errors, and its findings: a wrong value first, if there is one. A fault is raised."""
        match, taken = (
            match_arguments(self.source, self.scalars, stage),
            min(len(self.patterns), most or len(self.patterns)),
        )
        arrays = {
            own: self.inputs[param][:taken].reshape(taken, *shape)
            for param, (own, shape) in match.params.items()
            if param in self.inputs
        }
        try:
            contents, findings = runner(stage, match.scalars, arrays, taken)
        except Diagnostic as fault:
            if taken > 1 and not isinstance(
                fault, TooLarge
            ):  # report what its trial shows alone, as `irtool run` would
                try:
                    runner(stage, match.scalars, {own: array[fault.trial, None] for own, array in arrays.items()}, 1)
                except Diagnostic as alone:
                    alone.trial = fault.trial
                    raise alone from None
            raise
        for warning in findings:
            warning.times = ceil_div(warning.times, taken)
        errors, stored = Errors(), written(stage.body)
        for param, (own, _) in match.params.items():
            if param not in self.expected and own not in stored:
                continue
            want = self.expected[param] if param in self.expected else self._untouched(param)
            want = want._replace(value=want.value[:taken], slack=want.slack[:taken], is_written=want.is_written[:taken])
            got = Contents(*(array.reshape(want.value.shape) for array in contents[own]))
            more, mismatch = compare(param, got, want, self.is_judged[param][:taken], tolerance, last_store(stage, own))
            errors = errors.joined(more)
            if mismatch:
                return errors, [mismatch, *findings]
        return errors, findings

    def _untouched(self, param: Buffer) -> Expected:
        values = self.inputs[param]
        return Expected(values, np.zeros(values.shape), np.zeros(values.shape, np.bool_), True)

    def gaps(self, tolerance: Tolerance) -> list[Diagnostic]:
        """Return warnings of what this experiment cannot vouch for."""
        found = []
        for span, reason in dict.fromkeys(self.dropped.values()):
            patterns = count(list(self.dropped.values()).count((span, reason)), "trial")
            found.append(Diagnostic("illegal", f"{patterns} had to be left out, since {reason}", span, is_warning=True))
        for block in self.empty:
            sizes = ", ".join(f"{var.name}={value}" for var, value in self.scalars.items() if var.dtype.is_int)
            message = f"at {sizes}, this reduction has no element: its T.init() may run or not"
            note = "its outputs, and what is computed from them, are not compared at those sizes"
            found.append(warning := Diagnostic("uninitialized", message, block.span, is_warning=True))
            warning.notes.append(note)
        for param, want in () if self.empty else self.expected.items():
            span = last_store(self.source, param)
            if missing := int((~want.is_written.max(axis=0)).sum()) * (param not in self.inputs):
                message = (
                    f"{missing:,} of the {count(want.value[0].size, 'element')} of `{param.name}` are never written"
                )
                found.append(Diagnostic("uninitialized", message, span, is_warning=True))
            is_bounded = (tolerance.allowed(param, want) < np.inf)[self.is_judged[param]].any(axis=0)
            if blind := int((want.is_written.max(axis=0) & ~is_bounded).sum()):
                message = (
                    f"{count(blind, 'element')} of `{param.name}` cannot be compared: rounding could make them anything"
                )
                found.append(Diagnostic("limit", message, span, help="choose the data with --inputs", is_warning=True))
        return found


def last_store(function: Function, param: Buffer) -> Span | None:
    stores = [
        stmt.target for stmt in walk(function.body) if isinstance(stmt, Store) and stmt.target.buffer.storage is param
    ]
    return (stores and stores[-1].span) or function.span


def given_experiment(source: Function, arguments: Arguments, warp_size: int) -> Experiment:
    return Experiment(source, arguments, one_trial(arguments), warp_size, None)


def simulator(target: Target, judges_races: bool, is_source: bool) -> Runner:
    def run(function: Function, scalars: Mapping[Var, float], arrays: Mapping[Buffer, Array], trials: int) -> Outcome:
        return simulate(function, target, scalars, arrays, trials, judges_races, judges_reductions=is_source)

    return run


def on_backend(backend: Backend, target: Target, time_limit: float) -> Runner:
    """Run the trials one at a time."""

    def run(function: Function, scalars: Mapping[Var, float], arrays: Mapping[Buffer, Array], trials: int) -> Outcome:
        results = []
        for trial in range(trials):
            advance(trial / trials)
            try:
                own = {param: array[trial, ...] for param, array in arrays.items()}
                results.append(backend.run(Job(function, target, scalars, own, time_limit)).contents)
            except Diagnostic as fault:
                fault.trial = trial
                raise
        return Outcome(
            {
                param: Contents(*map(np.stack, zip(*(each[param] for each in results), strict=True)))
                for param in results[0]
            },
            [],
        )

    return run
