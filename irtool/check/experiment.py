"""One set of sizes with its trials, what the source means on them, and the two questions that a stage must answer.

1. Is it the same function? In wide arithmetic, it may differ from the source only as reordering and folding explain.
2. Does it round as well? In the declared types, it may not be far further from the wide result than the source can be.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Final, NamedTuple

import numpy as np

from irtool.analysis.accesses import written
from irtool.check.compare import Allowance, Arrays, Errors, Expected, Tolerance, mismatch, summary, typical
from irtool.check.dataflow import Dataflow
from irtool.check.matching import match_arguments
from irtool.check.noise import Reordering, Rounding, folded_constants, has_jumps, least_error, unit
from irtool.check.observers import AtomicOrder, Drawn
from irtool.check.reference import run_source
from irtool.check.runners import Runner, interpreter
from irtool.check.trials import Trials
from irtool.diagnostics import Diagnostic, Span, count
from irtool.interp.arithmetic import DECLARED, WIDE, Arithmetic
from irtool.interp.budget import WHILE_SHARE, TooLarge
from irtool.interp.interpreter import Contents, Options
from irtool.interp.numerics import Array, convert, differs
from irtool.interp.program import program_of
from irtool.ir.nodes import Buffer, Function, Store
from irtool.ir.traverse import walk
from irtool.ir.types import ceil_div
from irtool.runtime.arguments import Arguments, shape_of
from irtool.runtime.backends import MAX_WORK
from irtool.target.devices import Target

_SAME: Final = 2.0**-40  # a relative difference in wide arithmetic that needs no explanation
_NEAR: Final = 32  # roundings of a float32 or a float64 that need none, once the function is known to be the same
_PATIENCE: Final = 5  # samples that explain nothing, before a difference is a finding
_PATIENCE_WITH_JUMPS: Final = 16  # each sample tips a tie only about every other time

Outputs = dict[Buffer, Contents]
"""A stage's buffers, by the source's parameters and in their shapes."""


class Result(NamedTuple):
    """A wrong value comes first among the findings. If it `is_deferred`, the first question has not been asked."""

    errors: Errors
    findings: list[Diagnostic]
    is_deferred: bool = False


class Experiment:
    """`rejection` is where and why the source cannot take its inputs, if that is so of every trial."""

    def __init__(
        self,
        source: Function,
        arguments: Arguments,
        trials: Trials,
        target: Target,
        drawn: Drawn | None = None,
        max_work: int = MAX_WORK,
        arithmetic: Arithmetic = WIDE,
    ) -> None:
        self.source, self.target, self.is_drawn = source, target, drawn is not None
        self.scalars, _, self.chosen = arguments
        self.options = Options(max_work, arithmetic, on_target=False, judges_races=False)
        self.reference = run_source(
            source, target, self.scalars, trials.arrays, len(trials.patterns), drawn, self.options
        )
        self.overflows, (_, kept, dropped, inputs, *_) = self.reference.overflows, self.reference
        self.rejection = None if kept else dropped[0]
        chosen = kept if kept and dropped else slice(None)
        self.patterns: list[str] = np.array(trials.patterns)[chosen].tolist()
        self.inputs = {param: array[chosen] for param, array in trials.arrays.items() if param in inputs}
        self.expected = dict(self.reference.expected)
        self._rounding = cache(self._rounding_allowance)
        self._passed: tuple[Outputs, Errors] | None = None
        """What the last stage gave in the declared types."""
        self._excused: dict[Buffer, int] = {}

    def run(self, stage: Function, runner: Runner, tolerance: Tolerance, is_compiled: bool = False) -> Result:
        """Raise the stage's fault, if it has one. Compiled code can answer only the second question."""
        taken = min(len(self.patterns), runner.most or len(self.patterns))
        got, warnings = self._declared(stage, runner, taken)
        if self._passed and _are_alike(got, self._passed[0], taken):
            return Result(self._passed[1], warnings, is_deferred=not is_compiled)
        if not is_compiled and (result := self.same_function(stage, tolerance, got)).findings:
            if not result.findings[0].is_warning:
                return result._replace(findings=result.findings + warnings)
            warnings += result.findings
        errors = {param: self.expected[param].at(slice(taken)).distance(each, False) for param, each in got.items()}
        allowance = self._rounding(is_compiled, tolerance, frozenset(got))
        if stage is self.source and tolerance == Tolerance():
            allowance.widen(errors, list(range(taken)))
        finding = self._judge(stage, got, errors, allowance, states_tolerance=True)
        if finding and not is_compiled and tolerance == Tolerance() and self.options.arithmetic.is_wide:
            finding.notes.append("it is the same function as the source, but it rounds far worse")
        if is_compiled:
            self._note_excused(errors, allowance)
        found = summary(errors, allowance.allowed)
        self._passed = None if finding else (got, found)
        return Result(found, [finding, *warnings] if finding else warnings)

    def same_function(self, stage: Function, tolerance: Tolerance, declared: Outputs | None = None) -> Result:
        """Ask the first question. With the user's own tolerance, only integers are asked it."""
        programs, every = (program_of(self.source), program_of(stage)), list(range(len(self.patterns)))
        asked = [each for each in self._outputs(stage) if tolerance == Tolerance() or not each.dtype.is_float]
        if stage is self.source or not asked or not self.options.arithmetic.is_wide:
            return Result(Errors(), [])
        has_floats = [program.has_floats for program in programs]
        order = AtomicOrder(programs[1])
        must_run = has_floats[1] or order.has_atomics or not declared
        try:
            got = (
                self._interpreted(stage, self.options._replace(observers=[order]), every)
                if must_run
                else declared or {}
            )
        except Diagnostic as fault:
            fault.message = f"only in wide arithmetic, so that the stage's rounding alone is judged: {fault.message}"
            fault.is_warning, fault.others = True, []
            return Result(Errors(), [fault])
        unordered = Dataflow(programs[1].body).blamed(order.found) if order.found else {}
        warnings = [
            _unordered(f"`{own.name}` is compared for only one order", unordered[own])
            for own in self._outputs(stage).values()
            if own in unordered
        ]
        errors = {param: self.expected[param].distance(got[param]) for param in asked}
        if not any(error.any() for error in errors.values()):
            return Result(Errors(), warnings)
        constants = folded_constants(*programs)
        centres = {param: self.expected[param] for param in asked}
        own = {each: Expected(got[each].values, ~got[each].unwritten, centres[each].is_input) for each in asked}
        samplers = [
            partial(self._sample, function, centre, lambda seed: Reordering(seed, constants))
            for function, centre, is_real in zip((self.source, stage), (centres, own), has_floats, strict=True)
            if is_real
        ]
        floor = {
            each: np.maximum(want.size, typical(want.size)) * (_SAME * each.dtype.is_float)
            for each, want in centres.items()
        }
        allowance = Allowance(floor, samplers, _patience(self.source, stage))
        finding = self._judge(stage, got, errors, allowance, states_tolerance=False)
        if finding and not (declared and _are_alike(got, declared, finding.trial + 1, finding.trial)):
            finding.notes.append("both values are in wide arithmetic, in which nothing is rounded")
        self._note_excused(errors, allowance)
        return Result(summary(errors, allowance.allowed), [finding] if finding else warnings)

    def _rounding_allowance(self, is_compiled: bool, tolerance: Tolerance, params: frozenset[Buffer]) -> Allowance:
        """Compiled code has answered no first question, so there whole numbers must be exact if the source's are."""

        def floor(param: Buffer) -> Array:
            want, dtype = self.expected[param], param.dtype
            if not dtype.is_float:
                return np.full(want.value.shape, np.inf if tolerance != Tolerance() and not is_compiled else 0.0)
            if tolerance != Tolerance():
                return (tolerance.atol or 0) + (tolerance.rtol or 0) * want.size
            near = want.size * (unit(dtype) * (2 if is_compiled or dtype.is_half else _NEAR)) + least_error(dtype)
            return near * (want.value != np.rint(want.value)) if is_compiled else near

        def arithmetic(seed: int) -> Arithmetic:
            return DECLARED if seed == 2 else Rounding(seed, 2 if is_compiled else 8, spares_exact=is_compiled)

        sampled = {each: self.expected[each] for each in params if tolerance == Tolerance() or not each.dtype.is_float}
        sampler, floors = (
            partial(self._sample, self.source, sampled, arithmetic),
            {each: floor(each) for each in params},
        )
        return Allowance(floors, [sampler], _patience(self.source) * bool(sampled), pools=True)

    def _sample(
        self,
        function: Function,
        centres: Mapping[Buffer, Expected],
        arithmetic: Callable[[int], Arithmetic],
        seed: int,
        trials: list[int],
    ) -> Arrays:
        """In a trial that the errors lead into a fault, any output may be anything."""
        work = min(self.options.max_work, WHILE_SHARE * (8 * self.reference.work + (1 << 24)))
        try:
            got = self._interpreted(function, self.options._replace(arithmetic=arithmetic(seed), max_work=work), trials)
        except TooLarge:
            return {}
        except Diagnostic as fault:
            moved = {param: np.zeros((len(trials), *centre.value.shape[1:])) for param, centre in centres.items()}
            for each in moved.values():
                each[fault.trial] = np.inf
            return moved
        chosen = trials if len(trials) < len(self.patterns) else slice(None)
        return {param: centre.at(chosen).distance(got[param]) for param, centre in centres.items() if param in got}

    # Running

    def _outputs(self, stage: Function) -> dict[Buffer, Buffer]:
        """Return the source's parameters that are to be compared, each with the stage's own."""
        found, stored = {}, written(stage.body)
        for param, (own, _) in match_arguments(self.source, self.scalars, stage).params.items():
            if param not in self.reference.unsettled and (param in self.reference.expected or own in stored):
                found[param] = own
        return found

    def _run(self, stage: Function, runner: Runner, trials: slice | list[int]) -> tuple[Outputs, list[Diagnostic]]:
        match, taken = match_arguments(self.source, self.scalars, stage), len(np.array(self.patterns)[trials])
        arrays = {
            own: self.inputs[param][trials].reshape(taken, *shape)
            for param, (own, shape) in match.params.items()
            if param in self.inputs
        }
        outcome, outputs = runner.run(stage, match.scalars, arrays, taken), {}
        for param, own in self._outputs(stage).items():
            if param not in self.expected:  # the source leaves it alone
                given = self.inputs.get(param)
                shape = (len(self.patterns), *shape_of(self.source, param, self.scalars))
                values = np.zeros(shape) if given is None else convert(given, param.dtype)
                self.expected[param] = Expected(values, np.zeros(shape, np.bool_), given is not None)
            shape = (taken, *self.expected[param].value.shape[1:])
            outputs[param] = Contents(*(array.reshape(shape) for array in outcome.contents[own]))
        return outputs, outcome.warnings

    def _interpreted(self, stage: Function, options: Options, trials: list[int]) -> Outputs:
        chosen = trials if len(trials) < len(self.patterns) else slice(None)
        return self._run(stage, interpreter(self.target, options), chosen)[0]

    def _declared(self, stage: Function, runner: Runner, taken: int) -> tuple[Outputs, list[Diagnostic]]:
        try:
            got, warnings = self._run(stage, runner, slice(taken))
        except Diagnostic as fault:
            if taken > 1 and fault.code != "limit":  # report what its trial shows alone, as `irtool run` would
                try:
                    self._run(stage, runner, [fault.trial])
                except Diagnostic as alone:
                    alone.trial = fault.trial
                    raise alone from None
            raise
        for warning in warnings:
            warning.times = ceil_div(warning.times, taken)
        return got, warnings

    # Findings

    def _judge(
        self, stage: Function, got: Outputs, errors: Arrays, allowance: Allowance, states_tolerance: bool
    ) -> Diagnostic | None:
        if (trial := allowance.first_wrong(errors)) is None:
            return None
        bounds = {param: allowance.allowed[param][trial] for param in errors}
        param = next(each for each in errors if (errors[each][trial] > bounds[each]).any())
        wrong, want = errors[param][trial] > bounds[param], self.expected[param]
        own, span = Contents(*(array[trial] for array in got[param])), last_store(stage, self._outputs(stage)[param])
        finding = mismatch(param, own, Expected(want.value[trial], want.is_written[trial], want.is_input), wrong, span)
        bound, error = (np.asarray(each)[wrong][0] for each in (bounds[param], errors[param][trial]))
        finding.message += f", to within {bound:.2g}" * bool(states_tolerance and bound and error < np.inf)
        finding.trial = trial
        return finding

    def _note_excused(self, errors: Arrays, allowance: Allowance) -> None:
        for param in errors:
            if blind := int(np.isinf(allowance.allowed[param][: len(errors[param])]).all(axis=0).sum()):
                self._excused[param] = max(blind, self._excused.get(param, 0))

    def gaps(self) -> list[Diagnostic]:
        """Return warnings of what this experiment cannot vouch for."""
        found, dropped = [], list(self.reference.dropped.values())
        for span, reason in dict.fromkeys(dropped):
            patterns = count(dropped.count((span, reason)), "trial")
            found.append(Diagnostic("illegal", f"{patterns} had to be left out, since {reason}", span, is_warning=True))
        for block in self.reference.empty:
            sizes = ", ".join(f"{var.name}={value}" for var, value in self.scalars.items() if var.dtype.is_int)
            message = f"at {sizes}, this reduction has no element: its T.init() may run or not"
            note = "its outputs, and what is computed from them, are not compared at those sizes"
            found.append(warning := Diagnostic("uninitialized", message, block.span, is_warning=True))
            warning.notes.append(note)
        if not self.options.arithmetic.is_wide:
            message = "this function runs only in its declared types, so nothing is compared in wide arithmetic"
            found.append(Diagnostic("limit", message, self.source.span, is_warning=True))
        for param, want in () if self.reference.empty else self.reference.expected.items():
            span = last_store(self.source, param)
            if missing := int((~want.is_written.max(axis=0)).sum()) * (param not in self.inputs):
                elements = count(want.value[0].size, "element")
                message = f"{missing:,} of the {elements} of `{param.name}` are never written"
                found.append(Diagnostic("uninitialized", message, span, is_warning=True))
            if param in self.reference.unordered:
                found.append(_unordered(f"`{param.name}` is not compared", self.reference.unordered[param]))
            if blind := self._excused.get(param):
                elements = count(blind, "element")
                message = f"{elements} of `{param.name}` cannot be compared: rounding could make them anything"
                found.append(Diagnostic("limit", message, span, help="choose the data with --inputs", is_warning=True))
        return found


def _unordered(consequence: str, span: Span | None) -> Diagnostic:
    message = f"{consequence}: it may depend on the order in which threads run this atomic"
    return Diagnostic("race", message, span, is_warning=True)


def _patience(*functions: Function) -> int:
    programs = [program for program in map(program_of, functions) if program.has_floats]
    return _PATIENCE_WITH_JUMPS if any(map(has_jumps, programs)) else _PATIENCE * bool(programs)


def _are_alike(a: Outputs, b: Outputs, stop: int, start: int = 0) -> bool:
    """Tell whether two runs gave the same in some trials."""
    return a.keys() == b.keys() and not any(
        differs(x[start:stop], y[start:stop]).any() for param in a for x, y in zip(a[param], b[param], strict=True)
    )


def last_store(function: Function, param: Buffer) -> Span | None:
    stores = [
        stmt.target for stmt in walk(function.body) if isinstance(stmt, Store) and stmt.target.buffer.storage is param
    ]
    return (stores and stores[-1].span) or function.span
